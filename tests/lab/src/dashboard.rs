//! `fleetctl dashboard` as an operator runs it: on a computer of their own.

use std::process::Command;

use crate::process::tool;
use crate::{Host, Job, Lab, Must, package, quote, secs, wait_until};

/// Production gets a history and a rollout that waits, and one unit fails.
const SETUP: &str = r#"set -e
cp -r /usr/share/doc/fleet-node/examples/shop shop
echo Canary=1 >>'shop/{{ENV}}-web@.service'
sed -i /^ReadyTimeoutSec=/d 'shop/{{ENV}}-web@.service'
fleetctl set-metadata a role=db
fleetctl set-metadata b role=backup
head -c 24 /dev/urandom | base32 -w 0 | fleetctl secret set prod-db-password
fleetctl apply --name prod --vars shop/prod.vars --message 'Open the shop' shop
sed -i 's/Welcome to/Hello from/' shop/app/page.txt
sed -i 's/^Restart=on-failure/Restart=always/' 'shop/{{ENV}}-web@.service'
fleetctl apply --name prod --vars shop/prod.vars --message 'A new greeting' shop
fleetctl start --no-block mailer.service
"#;
const MAILER: &str = "[Unit]\nDescription=A unit that fails, to have something to look into\n\n\
    [Service]\nExecStart=/bin/sh -c 'echo \"cannot read /etc/mailer.conf\" >&2; exit 78'\n";

/// It serves on the loopback of the switch's network, until it is dropped.
pub struct Dashboard {
    /// With the token, and a slash after it.
    pub url: String,
    _job: Job,
}

impl Lab {
    /// The three machines that `tests/run --dashboard` shows.
    #[track_caller]
    pub fn example_cluster(&self) -> Vec<Host> {
        self.add_packages(&["python3", "redis-server"]);
        let hosts = self.own_cluster(3);
        hosts[0].put("mailer.service", MAILER);
        hosts[0].run_within(secs(300), SETUP);
        hosts
    }

    /// Runs the package's `fleetctl` with a credential that `admin` makes from these arguments of
    /// `fleetctl access add`.
    #[track_caller]
    pub fn dashboard(&self, admin: &Host, access: &str) -> Dashboard {
        let file = self.folder("credential").join("credential.json");
        let credential = admin.run(format!("fleetctl access add {access}")).stdout;
        std::fs::write(&file, credential).must("store a credential");
        tool(Command::new("chmod").arg("600").arg(&file));
        self.dashboard_with(&format!("--credentials={}", file.display()))
    }

    /// Through a host's own socket, for a cluster that issues no credentials.
    #[track_caller]
    pub fn dashboard_of(&self, host: &Host) -> Dashboard {
        let root = format!("/proc/{}/root", host.pid());
        self.dashboard_with(&format!("--endpoint=unix://{root}/run/fleet.sock"))
    }

    #[track_caller]
    fn dashboard_with(&self, option: &str) -> Dashboard {
        let folder = self.folder("dashboard");
        tool(
            Command::new("dpkg-deb")
                .arg("-x")
                .arg(package())
                .arg(&folder),
        );
        let program = quote(&folder.join("usr/bin/fleetctl").to_string_lossy());
        let mut job = self.spawn_on_switch(format!("exec {program} {} dashboard", quote(option)));
        wait_until("the dashboard prints its address", || {
            assert!(job.is_running(), "the dashboard ended: {}", job.stderr());
            job.stdout().ends_with('\n')
        });
        Dashboard {
            url: job.stdout().trim().to_owned(),
            _job: job,
        }
    }
}
