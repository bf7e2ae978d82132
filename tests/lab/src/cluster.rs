//! Hosts that run the package and share an etcd.

use std::time::Duration;

use crate::{Etcd, Host, Image, Lab, secs, wait_eq};

/// The `agent_ttl` of clusters: short to keep scenarios short, long enough for a busy machine.
pub const AGENT_TTL: Duration = secs(6);

pub struct Cluster {
    pub etcd: Etcd,
    /// Named `a`, `b`, `c` and so on, in the order of their machine ids.
    pub hosts: Vec<Host>,
}

impl Lab {
    /// `size` booted hosts that see each other through an etcd of one member. Each has the
    /// metadata `name=NAME`.
    #[track_caller]
    pub fn cluster(&self, size: usize) -> Cluster {
        self.cluster_with(&self.etcd(), size, |_| String::new())
    }

    /// [`cluster`](Self::cluster) on a given etcd. `prepare` sees each host before its first boot
    /// and returns lines for its fleet.conf, which replace the usual ones with the same keys.
    #[track_caller]
    pub fn cluster_with(
        &self,
        etcd: &Etcd,
        size: usize,
        prepare: impl Fn(&Host) -> String,
    ) -> Cluster {
        self.cluster_of(&self.image().with_fleet(), etcd, size, prepare)
    }

    /// [`cluster_with`](Self::cluster_with) on any image that has fleet-node.
    #[track_caller]
    pub fn cluster_of(
        &self,
        image: &Image,
        etcd: &Etcd,
        size: usize,
        prepare: impl Fn(&Host) -> String,
    ) -> Cluster {
        let names = ('a'..='z').take(size);
        let hosts: Vec<_> = names
            .map(|name| self.add_host(&name.to_string(), image))
            .collect();
        for host in &hosts {
            host.configure(etcd, &prepare(host)).power_on();
        }
        for host in &hosts {
            host.wait_booted();
        }
        let cluster = Cluster {
            etcd: etcd.clone(),
            hosts,
        };
        for host in &cluster.hosts {
            host.wait_machines(size);
        }
        cluster
    }
}

impl Host {
    /// Writes a fleet.conf for `etcd`. The lines in `extra` replace those with the same keys.
    #[track_caller]
    pub fn configure(&self, etcd: &Etcd, extra: &str) -> &Self {
        let usual = format!(
            "{}agent_ttl={}s\npublic_ip={}\nmetadata=name={}\n",
            etcd.conf_for(self),
            AGENT_TTL.as_secs(),
            self.ip(),
            self.name()
        );
        let key = |line: &str| line.split('=').next().unwrap_or("").trim().to_owned();
        let kept = usual
            .lines()
            .filter(|line| !extra.lines().any(|other| key(other) == key(line)));
        let conf: String = kept
            .chain(extra.lines())
            .map(|line| format!("{line}\n"))
            .collect();
        self.put("/etc/fleet/fleet.conf", conf)
    }

    /// Waits until its fleetctl lists exactly `count` machines.
    #[track_caller]
    pub fn wait_machines(&self, count: usize) {
        let what = format!("the number of machines that {} lists", self.name());
        wait_eq(&what, Ok::<_, String>(count), || {
            let list = self.try_run("fleetctl list-machines --no-legend");
            if list.ok() {
                Ok(list.stdout.lines().count())
            } else {
                Err(list.stderr)
            }
        });
    }
}

impl AsRef<[Host]> for Cluster {
    fn as_ref(&self) -> &[Host] {
        &self.hosts
    }
}

impl Cluster {
    /// The hosts, for `let [a, b, c] = cluster.hosts();`.
    #[track_caller]
    pub fn hosts<const N: usize>(&self) -> [&Host; N] {
        assert_eq!(self.hosts.len(), N, "the cluster has another size");
        std::array::from_fn(|index| &self.hosts[index])
    }

    /// The hosts that are on and whose systemd has `unit` active.
    pub fn running(&self, unit: &str) -> Vec<&Host> {
        self.hosts
            .iter()
            .filter(|host| host.is_on() && host.is_active(unit))
            .collect()
    }

    /// Waits until `unit` is active on exactly one host, and returns that.
    #[track_caller]
    pub fn host_of(&self, unit: &str) -> &Host {
        let mut hosts = Vec::new();
        wait_eq(&format!("the number of hosts that run {unit}"), 1, || {
            hosts = self.running(unit);
            hosts.len()
        });
        hosts[0]
    }
}
