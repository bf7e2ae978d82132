//! A timer with `Persistent=true` takes its last run to its next machine.

use super::{apply_on, notes, wait_notes};
use fleet_lab::{Cluster, Host, Lab, holds_for, scenarios, secs, wait_eq, wait_until};

scenarios![
    #[main]
    a_timer_repeats_no_run_on_its_next_machine,
    a_timer_makes_up_for_a_run_that_fell_between_machines,
];

const JOB: &str = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/root/notes'\n";

fn now(host: &Host) -> u64 {
    host.out("date +%s").trim().parse().unwrap()
}

/// It is due once, at this second since the epoch.
fn timer(due: u64) -> String {
    format!("[Timer]\nOnCalendar=@{due}\nPersistent=true\nAccuracySec=1ms\n")
}

/// As if the machine had last had the timer before it was due.
fn age_stamp(host: &Host) {
    host.run("mkdir -p /var/lib/systemd/timers");
    host.run("touch -d '2 days ago' /var/lib/systemd/timers/stamp-bill.timer");
}

#[track_caller]
fn arrives_and_does_not_run<'a>(cluster: &'a Cluster, from: &Host) -> &'a Host {
    wait_until("the timer is on another machine", || {
        cluster.running("bill.timer").iter().any(|it| *it != from)
    });
    let host = cluster.host_of("bill.timer");
    holds_for(secs(1), "the job does not run", || notes(host).is_empty());
    host
}

fn a_timer_repeats_no_run_on_its_next_machine(lab: &Lab) {
    let cluster = lab.cluster(3);
    let [a, b, c] = cluster.hosts();
    [a, b, c].into_iter().for_each(age_stamp);
    a.put("d/bill.service", JOB)
        .put("d/bill.timer", timer(now(a) - 3600));
    apply_on(a, "b c");
    wait_notes(a, ["ran"]);
    cluster.etcd.wait_quiet(secs(1));

    a.power_cut();
    let second = arrives_and_does_not_run(&cluster, a);

    second.run(format!("fleetctl drain {}", second.name()));
    let third = arrives_and_does_not_run(&cluster, second);

    age_stamp(second);
    second.run(format!("fleetctl undrain {}", second.name()));
    third.shut_down();
    arrives_and_does_not_run(&cluster, third);
}

fn a_timer_makes_up_for_a_run_that_fell_between_machines(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("d/bill.service", JOB)
        .put("d/bill.timer", timer(now(a) + 86_400));
    apply_on(a, "b");
    a.run("fleetctl unload bill.timer bill.service; fleetctl drain a");
    // Whichever machine leads now has only the store to go by.
    for host in [a, b] {
        host.run("systemctl restart fleet");
    }

    let due = now(a) + 1;
    wait_until("the timer is overdue", || now(a) > due);
    a.put("d/bill.timer", timer(due)).run("fleetctl apply d");
    wait_notes(b, ["ran"]);

    a.run("fleetctl undrain a; fleetctl unload bill.timer bill.service");
    a.run("fleetctl destroy bill.timer bill.service");
    let left = || {
        Vec::from_iter(
            cluster
                .etcd
                .keys()
                .into_iter()
                .filter(|it| it.contains("bill")),
        )
    };
    wait_eq("the keys of the destroyed units", [""; 0], left);
}
