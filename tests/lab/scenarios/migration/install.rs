//! `fleetd install` and `uninstall`.

use super::by_hand::{Registry, etcd_v2, old_host};
use super::{assert_undisturbed, processes, service, wait_adopted};
use fleet_lab::{Host, Lab, package, rpm, scenarios};

scenarios![
    #[main]
    installs_upgrades_and_uninstalls,
    installs_over_fleet_1,
    refuses_beside_the_package,
    trades_places_with_the_package,
    #[rpm]
    outlives_the_rpm,
    #[long]
    cargo_install_from_git_runs_the_main_job,
];

const FLEETD: &str = "/root/.cargo/bin/fleetd";

/// Puts the package's three programs where cargo would.
fn unpack(host: &Host) {
    host.upload(package(), "/var/tmp/package.deb").run(
        "dpkg-deb -x /var/tmp/package.deb /var/tmp/package
         mkdir -p .cargo/bin
         cd /var/tmp/package
         cp usr/bin/* $(find . -name fleet-generator -type f) /root/.cargo/bin",
    );
}

/// Installs, and shows that a group runs and survives a boot with no agent and no `~/.cargo`.
fn run_the_main_job(host: &Host) {
    host.run(format!("umask 077; {FLEETD} install; mv .cargo cargo"));
    host.put("app.service", service(""))
        .put("app-side.service", service("MachineOf=app.service"))
        .run("fleetctl start app app-side; useradd -G fleet member");
    host.run("runuser -u member fleetctl list-units")
        .says("app-side");

    host.run("mv /opt/fleet-node /opt/away");
    host.power_cut().power_on();
    host.wait_active("app.service");
    host.wait_active("app-side.service");
    host.run("mv /opt/away /opt/fleet-node; mv cargo .cargo");
    host.wait_active("fleet.service");
}

fn installs_upgrades_and_uninstalls(lab: &Lab) {
    let hosts = [lab.bare_host("a")];
    let [a] = &hosts;
    unpack(a);
    a.run("mv .cargo/bin/fleet-generator .");
    a.fails(format!("{FLEETD} install"))
        .says("install all the programs");
    a.run("mv fleet-generator .cargo/bin");
    run_the_main_job(a);

    let (before, agent) = (processes(&hosts), a.invocation_id("fleet.service"));
    a.run(format!(
        "echo '# edited' >>/etc/fleet/fleet.conf; {FLEETD} install"
    ));
    assert_ne!(a.invocation_id("fleet.service"), agent);
    assert_undisturbed(&hosts, &before);

    let careful = "[Service]\nExecStart=/bin/sleep infinity\n\
                   ExecStop=/bin/sleep 1\nExecStop=/bin/touch /var/stopped\n";
    a.put("careful.service", careful)
        .run("fleetctl start careful; fleetd uninstall");
    assert!(a.exists("/var/stopped"));
    assert_eq!(
        a.out("systemctl list-units --all --no-legend 'app*' 'careful*' 'fleet*'"),
        ""
    );
    let left = a.out("find /etc /opt /run /usr /var/lib -name '*fleet*' -prune");
    assert_eq!(left, "/etc/fleet\n/var/lib/fleet");

    a.run(format!("{FLEETD} install"));
    a.wait_active("careful.service");
    assert!(a.read("/etc/fleet/fleet.conf").ends_with("# edited\n"));
}

fn installs_over_fleet_1(lab: &Lab) {
    let etcd = etcd_v2(lab, false);
    let hosts = [old_host(lab, "a", &etcd, "/etc/systemd/system")];
    let [a] = &hosts;
    let old = Registry::new(&etcd, a);
    old.launch(a, "app.service", "");
    let before = processes(&hosts);
    unpack(a);

    let old_units = "cd /etc/systemd/system; tail fleet*";
    let (files, daemon) = (a.out(old_units), a.invocation_id("fleet.service"));
    a.run(format!("{FLEETD} install; {FLEETD} uninstall"));
    assert_eq!(a.out(old_units), files);
    assert_eq!(a.invocation_id("fleet.service"), daemon);

    a.run(format!("{FLEETD} install; {FLEETD} install"))
        .says("retire-fleet1");
    a.run(format!("fleetd retire-fleet1; fleetctl import {}", old.url));

    wait_adopted(&hosts);
    assert_undisturbed(&hosts, &before);
}

fn refuses_beside_the_package(lab: &Lab) {
    let a = lab.host("a");
    unpack(&a);
    a.fails(format!("{FLEETD} install"))
        .says("the package fleet-node is installed");
    a.fails(format!("{FLEETD} uninstall"))
        .says("package manager");
    assert!(!a.exists("/etc/systemd/system/fleet.service") && a.is_active("fleet.socket"));
}

fn trades_places_with_the_package(lab: &Lab) {
    let hosts = [lab.host("a")];
    let [a] = &hosts;
    let enabled = "systemctl is-enabled fleet.socket fleet.service";
    unpack(a);
    a.put("app.service", service("")).run(format!(
        "dpkg -r fleet-node; {FLEETD} install; fleetctl start app"
    ));
    let before = processes(&hosts);

    a.run("dpkg -P fleet-node; systemctl restart fleet.service");
    a.run("/opt/fleet-node/bin/fleetctl list-unit-files")
        .says("app.service");
    assert_eq!(a.out(enabled), "enabled\nenabled");

    a.run(format!("dpkg -i /var/tmp/package.deb; {FLEETD} uninstall"));
    let agent = a.property("fleet.service", "MainPID");
    assert_eq!(
        a.out(format!("readlink /proc/{agent}/exe")),
        "/usr/bin/fleetd"
    );
    assert_eq!(a.out(enabled), "enabled\nenabled");
    a.run("/usr/bin/fleetctl list-unit-files")
        .says("app.service");
    assert_undisturbed(&hosts, &before);
}

fn outlives_the_rpm(lab: &Lab) {
    let hosts = [lab.boot("a", &lab.image().with(&["rpm"]))];
    let [a] = &hosts;
    let (rpm_command, conf) = ("rpm --force-debian --nodeps", "/etc/fleet/fleet.conf");
    unpack(a);
    a.put("app.service", service(""))
        .run(format!("{FLEETD} install; fleetctl start app"));
    let before = processes(&hosts);
    a.upload(rpm(), "fleet-node.rpm")
        .run(format!("{rpm_command} -i fleet-node.rpm"));
    a.put(conf, "metadata=role=web\n");

    a.run(format!(
        "{rpm_command} -e fleet-node; systemctl restart fleet.service"
    ));

    a.wait_for("fleetctl list-machines | grep role=web");
    assert_undisturbed(&hosts, &before);
}

fn cargo_install_from_git_runs_the_main_job(lab: &Lab) {
    let a = lab.bare_host("a");
    let root = std::env::var("FLEET_CARGO_ROOT").expect("tests/run sets FLEET_CARGO_ROOT");
    for name in ["fleetd", "fleetctl", "fleet-generator", "fleet-helper"] {
        a.upload(format!("{root}/bin/{name}"), &format!(".cargo/bin/{name}"));
    }
    run_the_main_job(&a);
}
