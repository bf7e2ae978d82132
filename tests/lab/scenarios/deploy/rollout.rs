//! Rolling updates, judged by what the units themselves write down.

use fleet_lab::{Host, Lab, scenarios, wait_until};

scenarios![
    #[main]
    a_rollout_goes_one_at_a_time_and_back_when_one_fails,
    a_rollout_outlives_its_client_and_its_leader,
    a_version_that_exits_cleanly_and_for_good_fails_its_rollout,
    a_version_that_no_machine_takes_is_not_shown_with_the_old_journal,
    an_apply_that_is_taken_over_does_not_succeed,
    ten_versions_are_kept_and_can_be_gone_back_to,
];

/// Notes each start and stop. While `/root/doomed-NAME-VERSION` exists, it dies soon after starting.
const NOTE: &str = r#"#!/bin/sh
note() { echo "$(date +%s%3N) $1 $2 $3" >>/root/notes; }
trap 'note down "$@"; exit 0' TERM
note up "$@"
if [ -e "/root/doomed-$1-$2" ]; then sleep 0.3; note down "$@"; echo "version $2 is doomed"; exit 1; fi
sleep infinity & wait
"#;
const READY_MS: u64 = 2000;

/// `KillMode=mixed` keeps the stop signal from the `date` that notes the stop.
fn noting(version: u32, rules: &str) -> String {
    format!(
        "[Service]\nExecStart=/usr/local/bin/note %N {version}\nKillMode=mixed\nRestart=always\n[X-Fleet]\nReadySec={READY_MS}ms\n{rules}\n"
    )
}

/// Time, `up` or `down`, `UNIT` and version, for the units that begin with `prefix`.
fn notes(hosts: &[Host], prefix: &str) -> Vec<(u64, String, String, u32)> {
    let mut notes = Vec::new();
    for host in hosts {
        for line in host.out("cat /root/notes 2>/dev/null || true").lines() {
            let [time, what, unit, version] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            if unit.starts_with(prefix) {
                notes.push((
                    time.parse().unwrap(),
                    what.into(),
                    format!("{unit} on {}", host.name()),
                    version.parse().unwrap(),
                ));
            }
        }
    }
    notes.sort();
    notes
}

/// Checks that once all three copies were up, none went down until the one before had been up
/// for `ReadySec=`, and returns each copy's versions.
fn paced_versions(hosts: &[Host], prefix: &str) -> Vec<String> {
    let notes = notes(hosts, prefix);
    let mut versions = std::collections::BTreeMap::<&str, Vec<u32>>::new();
    for (at, (time, what, copy, version)) in notes.iter().enumerate() {
        if what == "up" {
            versions.entry(copy).or_default().push(*version);
        } else if let Some((since, last, other, _)) =
            notes[3..at].last().filter(|note| note.2 != *copy)
        {
            // The shell writes its note a moment after systemd calls it active.
            assert!(
                last == "up" && time - since > READY_MS / 2,
                "{copy} went down too soon after {other}: {notes:#?}"
            );
        }
    }
    let digits = |mut versions: Vec<u32>| {
        versions.dedup();
        versions.iter().map(u32::to_string).collect()
    };
    versions.into_values().map(digits).collect()
}

fn a_rollout_goes_one_at_a_time_and_back_when_one_fails(lab: &Lab) {
    let a = lab.host("a");
    let hosts = std::slice::from_ref(&a);
    a.put_executable("/usr/local/bin/note", NOTE);
    let apply = |version| {
        a.put("app/web@.service", noting(version, "Instances=3"));
        a.put(
            "app/side@.service",
            noting(version, "MachineOf=web@%i.service"),
        );
        a.try_run("fleetctl apply app")
    };
    apply(1).succeeded();
    apply(2).succeeded().says("Rolled out: 3 of 3");
    a.run("touch doomed-web@2-3");
    apply(3)
        .failed()
        .says("web@2.service")
        .says("version 3 is doomed")
        .says("back on their earlier version");

    assert_eq!(paced_versions(hosts, "web"), ["1232", "1232", "12"]);
    assert_eq!(paced_versions(hosts, "side"), ["1232", "1232", "12"]);
    assert_eq!(
        notes(hosts, "web@3").len(),
        3,
        "the third instance was left alone"
    );
    a.run("fleetctl cat web@.service").says("%N 2");
    a.run("fleetctl history web").says("failed");
}

fn a_rollout_outlives_its_client_and_its_leader(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 3, |host| {
        host.put_executable("/usr/local/bin/note", NOTE);
        String::new()
    });
    let (hosts, a) = (&cluster.hosts[..], &cluster.hosts[0]);
    let kill_the_leader_once = |version| {
        wait_until("the first instance has the version", || {
            notes(hosts, "web").iter().any(|note| note.3 == version)
        });
        let leads = |host: &&Host| {
            host.property("fleet.service", "StatusText")
                .contains("running the engine")
        };
        let leader = hosts.iter().find(leads).expect("a machine leads");
        // It must not win again.
        leader.run("sed -i /disable_engine/d /etc/fleet/fleet.conf; echo disable_engine=true >>/etc/fleet/fleet.conf; systemctl kill -s KILL fleet");
    };
    let write = |version| {
        a.put("app/web@.service", noting(version, "Instances=3"));
        a.put("app/all.service", noting(version.min(2), "Global=true"));
    };
    write(1);
    a.run("fleetctl apply app");

    write(2);
    a.run("fleetctl apply --no-block app");
    kill_the_leader_once(2);
    a.wait_for("fleetctl apply app");
    assert_eq!(paced_versions(hosts, "all"), ["12"; 3]);

    write(3);
    cluster.host_of("web@3.service").run("touch doomed-web@3-3");
    let apply = a.spawn("fleetctl apply app");
    kill_the_leader_once(3);
    apply
        .wait_within(fleet_lab::secs(120))
        .failed()
        .says("version 3 is doomed");
    assert_eq!(paced_versions(hosts, "web"), ["1232"; 3]);
}

fn a_version_that_exits_cleanly_and_for_good_fails_its_rollout(lab: &Lab) {
    let a = lab.host("a");
    a.put("app/one.service", super::sleeper("[X-Fleet]\nReadySec=1"));
    a.run("fleetctl apply app");
    a.put(
        "app/one.service",
        "[Service]\nExecStart=/bin/true\nRestart=on-failure\n",
    );
    a.fails("fleetctl apply app").says("did not stay active");
    assert!(a.property("one.service", "ExecStart").contains("sleep"));
}

fn a_version_that_no_machine_takes_is_not_shown_with_the_old_journal(lab: &Lab) {
    let a = lab.host("a");
    let talker = "[Service]\nExecStart=/bin/sh -c 'echo $((6 * 7)) answers; exec sleep infinity'\n";
    a.put("app/one.service", talker).run("fleetctl apply app");
    a.wait_for("journalctl -u one | grep '42 answers'");

    a.put(
        "app/one.service",
        format!("{talker}Nice=1\n[X-Fleet]\nMachineMetadata=role=db\n"),
    );
    let said = a.fails("fleetctl apply app").says("no machine is eligible");

    assert!(!said.stderr.contains("42 answers"), "{said}");
    assert!(!said.stdout.contains("Restoring"), "{said}");
}

fn an_apply_that_is_taken_over_does_not_succeed(lab: &Lab) {
    let a = lab.host("a");
    a.put("app/one.service", super::sleeper("[X-Fleet]\nReadySec=0"));
    a.run("fleetctl apply app");
    a.put(
        "app/one.service",
        super::sleeper("Nice=1\n[X-Fleet]\nReadySec=1h"),
    );
    let apply = a.spawn("fleetctl apply app");
    a.wait_property("one.service", "Nice", "1");

    a.run("fleetctl rollback one");
    apply.wait().failed().says("taken the rollout over");
    assert_eq!(a.property("one.service", "Nice"), "0");
}

fn ten_versions_are_kept_and_can_be_gone_back_to(lab: &Lab) {
    let a = lab.host("a");
    let version = || a.property("one.service", "Description");
    for number in 1..=12 {
        a.put(
            "one.service",
            super::sleeper(&format!(
                "[Unit]\nDescription=v{number}\n[X-Fleet]\nReadySec=0"
            )),
        );
        a.run("fleetctl start --replace one.service");
    }
    assert_eq!(
        a.out("fleetctl history one | cut -f1 | xargs"),
        "VERSION 12 11 10 9 8 7 6 5 4 3"
    );

    a.fails("fleetctl rollback one --to 2").says("no version 2");
    a.run("fleetctl rollback one --to 3");
    assert_eq!(version(), "v3");
    a.run("fleetctl rollback one");
    assert_eq!(version(), "v12");

    a.run("fleetctl destroy one && fleetctl start one.service");
    assert_eq!(a.out("fleetctl history one | cut -f1 | xargs"), "VERSION 1");
    a.fails("fleetctl rollback one").says("no earlier version");
}
