//! Faults in a host's network.

use crate::Host;

const INBOUND: &str = "in iifname eth0";
const OUTBOUND: &str = "out oifname eth0";

impl Host {
    /// Silently drops all that it sends and receives, until [`heal`](Self::heal), across boots.
    pub fn cut(&self) {
        self.drop_packets(&[INBOUND, OUTBOUND]);
    }

    /// Drops only what it receives.
    pub fn cut_inbound(&self) {
        self.drop_packets(&[INBOUND]);
    }

    /// Drops only what it sends.
    pub fn cut_outbound(&self) {
        self.drop_packets(&[OUTBOUND]);
    }

    /// Drops what it sends once that has come to `bytes`, which can be in the middle of a request.
    pub fn cut_after(&self, bytes: usize) {
        self.drop_packets(&[&format!("{OUTBOUND} quota over {bytes} bytes")]);
    }

    /// Drops only its traffic with one address, such as an etcd member's.
    pub fn cut_from(&self, ip: &str) {
        self.drop_packets(&[&format!("in ip saddr {ip}")]);
        self.drop_packets(&[&format!("out ip daddr {ip}")]);
    }

    /// Drops what other hosts send to one TCP port, as a firewall would.
    pub fn close_port(&self, port: u16) {
        self.drop_packets(&[&format!("{INBOUND} tcp dport {port}")]);
    }

    pub fn heal(&self) {
        self.0.net.nft("add table inet cut; delete table inet cut");
    }

    fn drop_packets(&self, matches: &[&str]) {
        let rules = matches
            .iter()
            .map(|rule| format!("add rule inet cut {rule} drop; "));
        self.0.net.nft(&format!(
            "add table inet cut; \
             add chain inet cut in {{ type filter hook input priority 0; }}; \
             add chain inet cut out {{ type filter hook output priority 0; }}; {}",
            rules.collect::<String>()
        ));
    }
}
