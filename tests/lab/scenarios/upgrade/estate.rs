//! Units of every sort, put there by the previous release, and what must stay true of them.

use std::collections::BTreeSet;

use fleet_lab::{Host, package, secs, wait_eq, wait_until};
use serde_json::Value;

use crate::cluster::evidence::{Active, active, undisturbed};

/// The two releases' clients, which each host keeps whatever is installed.
pub const OLD: &str = "/opt/old/fleetctl";
pub const NEW: &str = "/opt/new/usr/bin/fleetctl";
pub const INSTANCES: usize = 7;

const IDLE: &str = "[Service]\nExecStart=/bin/sleep infinity\n";
/// The units that run all along. `app-global` is on each machine.
const STEADY: &str = "app-[!w]*";
const WEB: &str = "app-web@*";

/// The third version notes each start, and then waits to be let through.
fn web(version: u32) -> String {
    let gate = "ExecStartPre=/bin/sh -c 'echo %n >>/root/starts; \
                until [ -e /run/go-%n ]; do sleep 0.2; done'\nTimeoutStartSec=infinity\n";
    format!(
        "{IDLE}Environment=VERSION={version}\n{}\
         [X-Fleet]\nInstances={INSTANCES}\nReadySec=1\nFile=app.key\n",
        if version == 3 { gate } else { "" }
    )
}

pub struct Estate<'a> {
    hosts: &'a [Host],
    steady: BTreeSet<Active>,
    /// What the previous release printed before the last rollout.
    export: String,
    history: Value,
    events: Vec<Value>,
    /// The instances that have had the third version.
    updated: usize,
}

impl<'a> Estate<'a> {
    pub fn fill(hosts: &'a [Host]) -> Self {
        for host in hosts {
            host.upload(package(), "new.deb")
                .run("dpkg -x new.deb /opt/new; install -D -t /opt/old /usr/bin/fleetctl");
        }
        let a = &hosts[0];
        let rules = |rules: &str| format!("{IDLE}[X-Fleet]\n{rules}\n");
        let pinned = format!("MachineID={}", a.machine_id());
        a.put("app/app.key", "sesame")
            .put("app/app-web@.service.d/nice.conf", "[Service]\nNice=3\n")
            .put("app/app-global.service", rules("Global=true"))
            .put("app/app-tick.timer", "[Timer]\nOnActiveSec=1d\n")
            .put(
                "app/app-tick.service",
                "[Service]\nType=oneshot\nExecStart=/bin/true\n",
            )
            .put("app-fenced.service", rules("Failover=fenced"))
            .put("app-side.service", rules("MachineOf=app-fenced.service"))
            .put("app-pinned.service", rules(&pinned))
            .put("app-loaded.service", IDLE)
            .put("app-stored.service", IDLE);
        a.run(format!(
            "fleetctl set-metadata {} rack=7; fleetctl start app-fenced app-side app-pinned
             fleetctl load app-loaded; fleetctl submit app-stored",
            a.machine_id()
        ));
        for version in [1, 2] {
            a.put("app/app-web@.service", web(version))
                .run("fleetctl apply app");
        }
        let estate = Self {
            hosts,
            steady: active(&hosts, STEADY),
            export: a.run("fleetctl export").stdout,
            history: json(&a.run("fleetctl history app-web@ -o json").stdout),
            events: events(a, OLD),
            updated: 0,
        };
        assert_eq!(estate.steady.len(), 4 + hosts.len(), "{:?}", estate.steady);
        estate
    }

    pub fn first_export(&self) -> &str {
        &self.export
    }

    /// Uses `fleetctl` for each sort of request against the agent of `host`.
    pub fn drive(&self, host: &Host, fleetctl: &str) {
        let run = |args: &str| host.run(format!("{fleetctl} {args}"));
        host.wait_for(format!("{fleetctl} list-units 2>&1 | {{ ! grep stale; }}"));
        let job = "[Service]\nType=oneshot\nExecStart=/bin/true\n";
        host.put("errand.service", IDLE)
            .put(
                "chores/chore@.service",
                format!("{IDLE}[X-Fleet]\nInstances=1\nReadySec=0\n"),
            )
            .put("job.service", job);
        run("start errand job");
        self.holder("errand.service");
        run("restart errand");
        run("explain errand").says("errand.service");
        run("cat errand").says("sleep infinity");
        run("stop errand");
        run("destroy errand job");
        run("apply chores");
        run("scale chore@ 2");
        self.holder("chore@2.service");
        run("destroy chore@1 chore@2 chore@");
        run("list-units --fields=unit,active,reason").says("app-fenced.service");
        run("list-unit-files").says("app-stored.service");
        run("list-machines").says("rack=7");
        run("rebalance --dry-run");
        // Whether all is well depends on the rollout, but the answer must be understood.
        let health = host.try_run(format!("{fleetctl} health -o json"));
        assert!(json(&health.stdout).is_object(), "{health}");
        assert!(active(&self.hosts, "chore@*").is_empty());
        undisturbed(&self.hosts, STEADY, &self.steady, secs(0));
    }

    pub fn begin_rollout(&mut self) {
        self.hosts[0]
            .put("app/app-web@.service", web(3))
            .run("fleetctl apply --no-block app");
        self.at_gate();
    }

    /// Lets the instance that is starting finish, and waits for the next.
    pub fn let_one_through(&mut self) {
        let (host, unit) = self.at_gate();
        host.put(&format!("/run/go-{unit}"), "").wait_active(&unit);
        self.updated += 1;
        if self.updated < INSTANCES {
            self.at_gate();
        }
    }

    pub fn finish_rollout(&mut self) {
        while self.updated < INSTANCES {
            self.let_one_through();
        }
        self.hosts[0].run("fleetctl apply app");
        self.assert_version(3);
        let starts: String = self.hosts.iter().map(|it| it.read("starts")).collect();
        assert_eq!(starts.lines().count(), INSTANCES, "{starts}");
    }

    /// Goes back to a version that only the previous release's history has.
    pub fn roll_back(&self, host: &Host) {
        host.run("fleetctl rollback app-web@");
        self.assert_version(2);
    }

    /// All that the previous release showed is still there, but for what the rollout changed.
    pub fn assert_whole(&self, host: &Host, fleetctl: &str) {
        let run = |args: &str| json(&host.run(format!("{fleetctl} {args}")).stdout);
        let history = run("history app-web@ -o json");
        let hashes = |history: &Value| -> BTreeSet<_> {
            let versions = history.as_array().or(history["versions"].as_array());
            let versions = versions.expect("a history is a list").iter();
            versions.map(|it| it["hash"].to_string()).collect()
        };
        let (before, now) = (hashes(&self.history), hashes(&history));
        assert!(before.len() == 2 && before.is_subset(&now), "{history}");
        let now = events(host, fleetctl);
        let last = self.events.last().expect("the deploys made events");
        assert!(now.iter().any(|event| has(event, last)), "{last} is gone");
        let export = run("export");
        let before = json(&self.export);
        assert!(
            has(&steady_part(&export), &steady_part(&before)),
            "{before:#}\n{export:#}"
        );
    }

    /// A machine that has nothing gets all of `export`.
    pub fn assert_imports(&self, host: &Host, export: &str) {
        host.put("export.json", export);
        host.run("fleetctl import --no-placement export.json");
        wait_eq("the instances that run", INSTANCES, || {
            host.active_units(WEB).len()
        });
        let key = host.run("cat /run/credentials/app-web@1.service/app.key");
        assert_eq!(key.text(), "sesame");
        assert_eq!(host.property("app-web@1.service", "Nice"), "3");
        let list = "fleetctl list-unit-files --no-legend -l --fields=unit,hash,dstate";
        assert_eq!(host.run(list).text(), self.hosts[0].run(list).text());
        host.power_cut();
    }

    pub fn wait_all_running(&self) {
        wait_eq("the units that run", self.steady.len() + INSTANCES, || {
            active(&self.hosts, "app-*").len()
        });
    }

    /// Waits until an instance is starting, when all others must be up.
    fn at_gate(&self) -> (&'a Host, String) {
        let list = format!("systemctl list-units --plain --no-legend --state=start-pre '{WEB}'");
        let mut found = None;
        wait_until("an instance is at the gate", || {
            found = self.hosts.iter().find_map(|host| {
                Some((host, host.out(&list).split_whitespace().next()?.to_owned()))
            });
            found.is_some()
        });
        assert_eq!(active(&self.hosts, WEB).len(), INSTANCES - 1);
        found.expect("just waited for")
    }

    #[track_caller]
    fn holder(&self, unit: &str) -> &Host {
        let holder = self.hosts.iter().find(|host| host.is_active(unit));
        holder.unwrap_or_else(|| panic!("{unit} runs nowhere"))
    }

    #[track_caller]
    fn assert_version(&self, version: u32) {
        for unit in (1..=INSTANCES).map(|n| format!("app-web@{n}.service")) {
            let environment = self.holder(&unit).property(&unit, "Environment");
            assert_eq!(environment, format!("VERSION={version}"), "{unit}");
        }
        undisturbed(&self.hosts, STEADY, &self.steady, secs(0));
    }
}

#[track_caller]
fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

fn events(host: &Host, fleetctl: &str) -> Vec<Value> {
    let events = host.run(format!("{fleetctl} events -o json")).stdout;
    events.lines().map(json).collect()
}

/// An export's machines, and its units but for the one that rolls out.
fn steady_part(export: &Value) -> Value {
    let units = export["units"].as_array().expect("an export lists units");
    let steady = units.iter().filter(|unit| {
        let name = unit["name"].as_str().expect("a unit has a name");
        !name.starts_with("app-web@")
    });
    Value::from(vec![steady.cloned().collect(), export["machines"].clone()])
}

/// Whether `new` has all of `old`. Objects may have gained fields.
fn has(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old.iter().all(|(key, it)| has(&new[key], it)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| has(new, old))
        }
        _ => new == old,
    }
}
