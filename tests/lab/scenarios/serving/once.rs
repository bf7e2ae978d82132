//! `RunOnce=`, with an app that starts after it.

use super::{QUICK_CHECK, cluster, cure, front, machine, make_sick, server, wait_listed};
use fleet_lab::{Cluster, Host, Lab, scenarios, wait_until};

scenarios![
    #[main]
    a_migration_runs_once_for_each_version_before_the_app_rolls,
    a_failed_first_run_is_repeated_by_hand,
    a_run_that_is_lost_with_its_machine_waits_for_a_person,
    nothing_but_a_release_or_a_person_runs_a_version,
    a_release_that_renames_its_job_can_go_back,
    trigger_does_not_run_the_version_before_one_that_waits,
    #[long]
    a_release_loses_nothing_to_a_rolling_reboot_or_an_outage,
];

/// The job notes its version on its machine's disk. It fails while `/run/fail` exists, and waits
/// while `/run/wait` does.
fn release(host: &Host, version: &str) {
    let job = format!(
        "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo {version} >>/root/runs; sync; \
         while [ -e /run/wait ]; do sleep .1; done; \
         if [ -e /run/fail ]; then echo no such table; exit 3; fi'\n[X-Fleet]\nRunOnce=yes\n"
    );
    host.put("app/migrate.service", job);
    let rules = "Instances=2\nPort=auto\nStartAfter=migrate.service";
    host.put("app/web@.service", server(version, rules));
}

fn runs(hosts: &[Host]) -> String {
    let on = hosts.iter().filter(|it| it.is_on());
    let all = String::from_iter(on.map(|it| it.out("touch runs; cat runs") + "\n"));
    let mut versions = Vec::from_iter(all.split_whitespace());
    versions.sort();
    versions.join(" ")
}

fn versions(host: &Host) -> String {
    host.out("for at in $(fleetctl endpoints web | cut -d ' ' -f 1); do curl -s $at; done | cut -d ' ' -f 2 | xargs")
}

fn home(cluster: &Cluster) -> &Host {
    let found = cluster
        .hosts
        .iter()
        .find(|it| it.is_loaded("migrate.service"));
    found.expect("the job is on a machine")
}

fn a_migration_runs_once_for_each_version_before_the_app_rolls(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let (hosts, [a, _]) = (&cluster.hosts, cluster.hosts());
    let everywhere = |command| hosts.iter().for_each(|it| drop(it.run(command)));
    release(a, "v1");
    a.run("fleetctl apply app");

    everywhere("touch /run/wait");
    release(a, "v2");
    let apply = a.spawn("fleetctl apply app");
    home(&cluster).wait_for("grep v2 runs");
    home(&cluster).run("systemctl restart fleet");
    assert_eq!(versions(a), "v1 v1");
    everywhere("rm /run/wait");
    apply.wait().succeeded().says("Waiting for migrate.service");
    assert_eq!(versions(a), "v2 v2");

    everywhere("touch /run/fail");
    let servers =
        || Vec::from_iter(["web@1", "web@2"].map(|it| cluster.host_of(it).invocation_id(it)));
    let before = servers();
    release(a, "v3");
    a.fails("fleetctl apply app")
        .says("no such table")
        .says("status 3");
    assert_eq!((servers(), versions(a)), (before, "v2 v2".into()));
    everywhere("rm /run/fail");
    a.fails("fleetctl trigger migrate")
        .says("apply the release again");

    let first = home(&cluster);
    a.run(format!(
        "fleetctl drain {0} && fleetctl undrain {0}",
        first.name()
    ));
    assert!(home(&cluster) != first);
    a.run("fleetctl rollback migrate --to 1 && fleetctl restart migrate");
    home(&cluster).reboot();
    a.wait_machines(2);
    a.wait_for("fleetctl explain migrate | grep 'Readiness.*done'");
    home(&cluster).run("systemctl start migrate");
    assert_eq!(runs(hosts), "v1 v2 v3");

    // A version that has failed gets another attempt with the next release that has it.
    a.run("fleetctl apply app");
    assert_eq!(
        (runs(hosts), versions(a)),
        ("v1 v2 v3 v3".into(), "v3 v3".into())
    );
    a.run("fleetctl trigger migrate && fleetctl health");
    assert_eq!(runs(hosts), "v1 v2 v3 v3 v3");
}

fn a_failed_first_run_is_repeated_by_hand(lab: &Lab) {
    let hosts = [machine(lab)];
    let [host] = &hosts;
    release(host, "v1");
    host.run("touch /run/fail");
    host.fails("fleetctl apply app")
        .says("fleetctl trigger migrate.service");
    host.fails("fleetctl trigger migrate").says("no such table");
    host.reboot();
    host.fails("fleetctl apply app").says("its one run failed");
    assert_eq!(
        (runs(&hosts), host.active_units("web@*").len()),
        ("v1 v1".into(), 0)
    );

    host.run("fleetctl trigger migrate");
    wait_listed(host, "web", "web@1 web@2");

    let export = host.run("fleetctl export").stdout;
    let other = lab.host("b");
    super::prepare(&other);
    other
        .put("export", export)
        .run("fleetctl import --no-placement export");
    wait_listed(&other, "web", "web@1 web@2");
    assert!(!other.exists("runs"));

    host.run("fleetctl destroy migrate && fleetctl apply app");
    assert_eq!(runs(&hosts), "v1 v1 v1 v1");
}

fn a_run_that_is_lost_with_its_machine_waits_for_a_person(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, _] = cluster.hosts();
    cluster
        .hosts
        .iter()
        .for_each(|it| drop(it.run("touch /run/wait")));
    release(a, "v1");
    a.run("fleetctl apply --no-block app");
    wait_until("the job has begun", || runs(&cluster.hosts) == "v1");
    let lost = home(&cluster);
    let other = crate::cluster::other_than(&cluster, lost);
    other.run("rm /run/wait");

    lost.power_cut();
    other.wait_for("fleetctl health | grep 'migrate.service.*the outcome is unknown'");
    assert_eq!(
        (runs(&cluster.hosts), other.active_units("web@*").len()),
        (String::new(), 0)
    );

    other.run("fleetctl trigger migrate");
    wait_listed(other, "web", "web@1 web@2");
}

fn nothing_but_a_release_or_a_person_runs_a_version(lab: &Lab) {
    let hosts = [machine(lab)];
    let [host] = &hosts;
    release(host, "v1");
    host.put("app/migrate.timer", "[Timer]\nOnCalendar=daily\n");
    host.fails("fleetctl apply app")
        .says("migrate.service has RunOnce=");
    host.run("rm app/migrate.timer app/web@.service; touch /run/fail");
    host.fails("fleetctl apply app");

    // The job ends with no agent to shut its gate.
    release(host, "v2");
    host.run("rm app/web@.service /run/fail; touch /run/wait; fleetctl apply --no-block app");
    host.wait_for("grep v2 runs");
    host.run("systemctl stop fleet.socket fleet.service; rm /run/wait");
    host.wait_inactive("migrate.service");
    host.run("systemctl start migrate; systemctl start fleet.socket");
    host.wait_for("fleetctl health");
    host.run("fleetctl rollback migrate --to 1 && fleetctl health");
    host.reboot().run("fleetctl health");
    assert_eq!(runs(&hosts), "v1 v2");

    release(host, "v3");
    host.put(
        "app/migrate.service.d/if.conf",
        "[Unit]\nConditionPathExists=/root/now\n",
    );
    host.run("rm app/web@.service; fleetctl apply app");
    host.run("fleetctl explain migrate").says("skipped");
    host.run("touch now; fleetctl restart migrate; fleetctl restart migrate");
    assert_eq!(runs(&hosts), "v1 v2 v3");
}

fn a_release_that_renames_its_job_can_go_back(lab: &Lab) {
    let host = machine(lab);
    release(&host, "v1");
    host.run("fleetctl apply app");
    release(&host, "v2");
    host.run("mv app/migrate.service app/next.service; sed -i s/migrate/next/ app/web@.service");
    host.fails("touch /run/fail; fleetctl apply --prune app");
    host.run("fleetctl restart web@1");
    wait_listed(&host, "web", "web@1 web@2");
    assert_eq!(versions(&host), "v1 v1");
}

fn trigger_does_not_run_the_version_before_one_that_waits(lab: &Lab) {
    let hosts = [machine(lab)];
    let [host] = &hosts;
    let order = "[X-Fleet]\nStartAfter=db.service\n";
    host.put("app/db.service", server("v1", QUICK_CHECK))
        .put("app/migrate.service.d/db.conf", order);
    release(host, "v1");
    host.run("fleetctl apply app");
    make_sick(host, "db");
    wait_listed(host, "db", "");
    release(host, "v2");
    host.fails("fleetctl apply app").says("db.service");
    host.fails("fleetctl trigger migrate")
        .says("waits for its turn");
    assert_eq!(runs(&hosts), "v1");

    host.run("sed -i s/=migrate/=migrat/ app/web@.service");
    cure(host, "db");
    wait_listed(host, "db", "db");
    host.fails("fleetctl apply app")
        .says("StartAfter=migrat.service names no unit");
}

fn a_release_loses_nothing_to_a_rolling_reboot_or_an_outage(lab: &Lab) {
    let cluster = cluster(lab, 3);
    let (hosts, [a, b, c]) = (&cluster.hosts, cluster.hosts());
    a.put("app/front.socket", front("ForwardTo=web@.service"));
    release(a, "v1");
    a.run("fleetctl apply app");
    let load = lab.load(&format!("http://{}/slow/0.2", a.ip()));

    release(a, "v2");
    let both =
        a.spawn("fleetctl reboot --no-block b c; fleetctl apply app; fleetctl reboot --follow");
    b.await_reboot();
    c.await_reboot();
    both.wait().succeeded();
    assert_eq!(versions(a), "v2 v2");

    a.run("fleetctl rebalance");
    hosts.iter().for_each(|it| drop(it.run("touch /run/wait")));
    release(a, "v3");
    a.run("fleetctl apply --no-block app");
    wait_until("the migration runs", || runs(hosts).contains("v3"));
    cluster.etcd.kill();
    hosts.iter().for_each(|it| drop(it.run("rm /run/wait")));
    home(&cluster).wait_inactive("migrate.service");
    home(&cluster).run("systemctl restart fleet");
    cluster.etcd.start();
    a.wait_for("fleetctl health");
    assert_eq!(versions(a), "v3 v3");
    load.assert_none_lost();
    assert_eq!(runs(hosts), "v1 v2 v3");
}
