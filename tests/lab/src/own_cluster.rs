//! Hosts that make a cluster of their own, with `fleetd init` and `fleetd join`.

use crate::{Host, Lab, wait_eq};

/// Debian's etcdctl, with the host's own certificate.
const ETCDCTL: &str = "etcdctl --cacert /var/lib/fleet/cluster/public/ca.pem \
                       --cert /var/lib/fleet/cluster/public/machine.pem \
                       --key /var/lib/fleet/cluster/machine.key";

impl Lab {
    /// Booted hosts with the package and Debian's etcd, and no file edited. They are named `a`,
    /// `b`, `c` and so on, after those that the lab has already.
    #[track_caller]
    pub fn machines(&self, count: usize) -> Vec<Host> {
        let image = self.image().with(&["etcd-server", "etcd-client"]);
        let (image, names) = (image.with_fleet(), ('a'..='z').skip(self.host_count()));
        let add = |name: char| self.add_host(&name.to_string(), &image).power_on().clone();
        let hosts = Vec::from_iter(names.take(count).map(add));
        for host in &hosts {
            host.wait_booted();
        }
        hosts
    }

    /// `size` such hosts in a cluster that the first has made.
    #[track_caller]
    pub fn own_cluster(&self, size: usize) -> Vec<Host> {
        let hosts = self.machines(size);
        hosts[0].found_cluster("", &hosts[1..]);
        hosts
    }
}

impl Host {
    /// Runs `fleetd init` with these options, and has the others join.
    #[track_caller]
    pub fn found_cluster(&self, options: &str, others: &[Host]) {
        self.run(format!("fleetd init {options}"));
        for other in others {
            other.run(self.join_line(""));
        }
    }

    /// What `fleetctl token` prints with these options.
    #[track_caller]
    pub fn join_line(&self, options: &str) -> String {
        self.run(format!("fleetctl token {options}")).text()
    }

    /// The command line that asks the member on `member`, from this host.
    pub fn etcdctl(&self, member: &Host) -> String {
        format!("{ETCDCTL} --endpoints https://{}:7421", member.ip())
    }

    /// Waits until its own member of etcd lists just these voters, such as `a b c`, and no learner.
    #[track_caller]
    pub fn wait_members(&self, names: &str) {
        let list = format!(
            r#"{} member list | awk -F ', ' '{{ print $3 ($6 == "true" ? "?" : "") }}' | sort | xargs"#,
            self.etcdctl(self)
        );
        wait_eq("the members of etcd", names, || self.out(&list));
    }
}
