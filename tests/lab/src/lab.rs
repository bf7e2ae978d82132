//! A switch, and all that is plugged into it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::net::{Net, address};
use crate::process::Job;
use crate::scratch::Scratch;
use crate::{Etcd, EtcdOptions, Host, Image, Must, Pki, Suite, lock};

/// The world of one scenario. Dropping it removes everything in it.
pub struct Lab {
    suite: Suite,
    image: Mutex<Image>,
    pub(crate) switch: Arc<Net>,
    hosts: Mutex<Vec<Host>>,
    etcds: Mutex<Vec<Etcd>>,
    scratch: Scratch,
}

impl Lab {
    pub fn new(suite: Suite) -> Self {
        let scratch = Scratch::new();
        let switch = Net::new();
        // Without an address of its own, a bridge takes another one whenever a port is added.
        switch.ip(&format!(
            "link set lo up
             link add switch address 02:00:00:00:00:01 type bridge
             addr add {}/24 dev switch
             link set switch up\n",
            address(1)
        ));
        let lab = Self {
            suite,
            image: Mutex::new(Image::debian(suite)),
            switch: Arc::new(switch),
            hosts: Mutex::default(),
            etcds: Mutex::default(),
            scratch,
        };
        lab.outside();
        lab
    }

    pub fn suite(&self) -> Suite {
        self.suite
    }

    /// This lab's Debian, without the package.
    pub fn image(&self) -> Image {
        lock(&self.image).clone()
    }

    /// Adds Debian packages to [`image`](Self::image), and so to all hosts made from now on.
    pub fn add_packages(&self, packages: &[&str]) {
        let mut image = lock(&self.image);
        *image = image.with(packages);
    }

    /// A booted host with the package and its default configuration.
    #[track_caller]
    pub fn host(&self, name: &str) -> Host {
        self.boot(name, &self.image().with_fleet())
    }

    /// A booted host without the package.
    #[track_caller]
    pub fn bare_host(&self, name: &str) -> Host {
        self.boot(name, &self.image())
    }

    /// A booted host from any image.
    #[track_caller]
    pub fn boot(&self, name: &str, image: &Image) -> Host {
        self.add_host(name, image).boot().clone()
    }

    /// A host that is still off.
    pub fn add_host(&self, name: &str, image: &Image) -> Host {
        let mut hosts = lock(&self.hosts);
        let host = Host::new(&self.scratch, &self.switch, name, hosts.len(), image);
        hosts.push(host.clone());
        host
    }

    pub(crate) fn host_count(&self) -> usize {
        lock(&self.hosts).len()
    }

    /// A running etcd of one member.
    #[track_caller]
    pub fn etcd(&self) -> Etcd {
        self.etcd_with(EtcdOptions::default())
    }

    #[track_caller]
    pub fn etcd_with(&self, options: EtcdOptions) -> Etcd {
        let mut etcds = lock(&self.etcds);
        let taken: usize = etcds.iter().map(|etcd| etcd.members().len()).sum();
        let etcd = Etcd::new(self, taken + 1, options);
        etcds.push(etcd.clone());
        etcd
    }

    /// A new certificate authority.
    pub fn pki(&self) -> Pki {
        Pki::new(self.folder("pki"))
    }

    /// Starts sshd on `hosts`, and lets root on each log in to all by name or address with the
    /// key `/root/.ssh/id_ed25519`. Known hosts are left to the caller.
    #[track_caller]
    pub fn start_ssh(&self, hosts: &[Host]) {
        let Some(first) = hosts.first() else { return };
        first.run("mkdir -p .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519");
        let (key, public) = (
            first.read(".ssh/id_ed25519"),
            first.read(".ssh/id_ed25519.pub"),
        );
        let names: String = hosts
            .iter()
            .map(|host| format!("{} {}\n", host.ip(), host.name()))
            .collect();
        for host in hosts {
            host.put(".ssh/id_ed25519", &key)
                .put(".ssh/authorized_keys", &public);
            host.put("/etc/hosts", format!("127.0.0.1 localhost\n{names}"));
            host.run(
                "chmod -R go= .ssh
                 rm /etc/ssh/ssh_host_*
                 ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
                 systemctl -q enable --now ssh.service",
            );
        }
    }

    /// Starts a shell command with this machine's files and the switch's network, at 10.77.0.1.
    #[track_caller]
    pub fn spawn_on_switch(&self, script: impl AsRef<str>) -> Job {
        let mut command = self.switch.command(&self.outside());
        command
            .args(["sh", "-c", script.as_ref()])
            .env("no_proxy", "*");
        Job::start(format!("switch# {}", script.as_ref()), &mut command, b"")
    }

    /// Runs `work` with the switch's network, so that it can open sockets to hosts and etcd.
    pub fn on_switch<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.switch.enter(work)
    }

    /// A new folder on this machine that goes with the lab.
    pub fn folder(&self, name: &str) -> PathBuf {
        let folder = tempfile::Builder::new()
            .prefix(name)
            .tempdir_in(&self.scratch.dir);
        folder.must("create a folder").keep()
    }

    /// The journals and failed units of all hosts.
    pub fn report(&self) -> String {
        let report = |host: &Host| {
            catch_unwind(AssertUnwindSafe(|| host.report()))
                .unwrap_or_else(|_| format!("==== {} does not answer\n", host.name()))
        };
        lock(&self.hosts).iter().map(report).collect()
    }

    /// The cgroup of the lab's processes that belong to no host.
    pub(crate) fn outside(&self) -> PathBuf {
        self.scratch.cgroup("outside")
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // The sweeper would kill them too, but only their parent can reap them.
        for host in lock(&self.hosts).iter() {
            let _ = catch_unwind(AssertUnwindSafe(|| host.power_cut()));
        }
        lock(&self.etcds).iter().for_each(Etcd::kill);
    }
}

impl Host {
    /// Installs the .deb under test with `dpkg -i`, on the running host.
    #[track_caller]
    pub fn install_fleet(&self) -> crate::Output {
        self.upload(package(), "/var/tmp/fleet-node.deb")
            .run("dpkg -i /var/tmp/fleet-node.deb")
    }
}

/// The .deb under test.
#[track_caller]
pub fn package() -> PathBuf {
    path_from("FLEET_PACKAGE")
}

/// The .deb of the last release, for scenarios with `previous_release` in their names.
#[track_caller]
pub fn previous_package() -> PathBuf {
    path_from("FLEET_PREVIOUS_PACKAGE")
}

/// The .rpm under test, for scenarios marked `#[rpm]`.
#[track_caller]
pub fn rpm() -> PathBuf {
    path_from("FLEET_RPM")
}

/// The folder with fleet 1.0's `fleetd` and `fleetctl`, for scenarios marked `#[peer]`.
#[track_caller]
pub fn peer() -> PathBuf {
    path_from("FLEET_PEER")
}

/// The folder with PyPI's fleet clients, for scenarios with `pypi` in their names.
#[track_caller]
pub fn pypi() -> PathBuf {
    path_from("FLEET_PYPI")
}

#[track_caller]
fn path_from(variable: &str) -> PathBuf {
    let Some(path) = std::env::var_os(variable) else {
        panic!("{variable} is not set; see tests/README.md");
    };
    std::fs::canonicalize(&path).must(format_args!("find {variable}={}", path.display()))
}
