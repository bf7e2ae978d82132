//! The packages: install, upgrade, removal and purge.

use fleet_lab::{Host, Lab, holds_for, quickstart, rpm, scenarios, secs};

scenarios![
    #[main]
    dpkg_is_all_it_takes_on_a_minimal_host,
    #[main]
    the_quickstart_survives_a_power_cut,
    #[main]
    an_upgrade_restarts_the_agent_and_no_unit,
    an_upgrade_leaves_a_stopped_agent_stopped,
    #[main]
    removal_stops_units_and_a_reinstall_brings_them_back,
    removal_spares_a_unit_that_hides_one_of_ours,
    a_purge_leaves_nothing,
    a_separate_var_puts_the_snapshot_in_etc,
    #[rpm]
    the_rpm_runs_upgrades_and_removes,
    #[rpm]
    the_rpm_leaves_enabling_to_the_presets,
    the_deb_has_the_notices_of_the_linked_crates,
    #[long]
    needrestart_restarts_no_fenced_unit,
];

const EXAMPLES: &str = "/usr/share/doc/fleet-node/examples";

/// Each stop command leaves a line, and the first is slow.
const CAREFUL: &str = "\
[Service]
ExecStart=/bin/sleep infinity
ExecStop=/bin/sh -c 'sleep 1; echo first >>/var/stops'
ExecStop=/bin/sh -c 'echo second >>/var/stops'
ExecStopPost=/bin/sh -c 'echo last >>/var/stops'
";

fn start_careful(host: &Host) -> String {
    host.put("careful.service", CAREFUL)
        .run("fleetctl start careful.service");
    host.invocation_id("careful.service")
}

fn assert_removed_cleanly(host: &Host) {
    assert_eq!(host.read("/var/stops"), "first\nsecond\nlast\n");
    assert_eq!(
        host.out("systemctl list-units --all --no-legend 'careful*'"),
        ""
    );
    assert_eq!(host.active_units("fleet*"), [""; 0]);
    assert_eq!(host.out("systemctl --failed --no-legend"), "");
    assert!(!host.exists("/run/fleet") && !host.exists("/run/fleet.sock"));
}

fn dpkg_is_all_it_takes_on_a_minimal_host(lab: &Lab) {
    let host = lab.boot("a", &lab.image().minimal());
    host.fails("command -v curl || test -e /bin/kill");
    host.install_fleet();

    assert_eq!(
        host.out("stat -c '%a %U:%G' /run/fleet.sock"),
        "660 root:fleet"
    );
    host.run(format!("fleetctl start {EXAMPLES}/*.service"));
    assert_eq!(
        host.active_units("hello*"),
        ["hello-sidekick.service", "hello.service"]
    );
    host.run("systemctl reload fleet.service");
    assert_eq!(
        host.out("systemd-analyze verify --man=no /lib/systemd/system/fleet* 2>&1"),
        ""
    );

    host.run("useradd outsider; useradd -G fleet member");
    host.fails("runuser -u outsider fleetctl list-units");
    host.run("runuser -u member fleetctl list-units")
        .says("hello.service");
}

fn the_quickstart_survives_a_power_cut(lab: &Lab) {
    quickstart(lab, |_| ());
}

fn an_upgrade_restarts_the_agent_and_no_unit(lab: &Lab) {
    let host = lab.host("a");
    host.run("echo '# edited' >>/etc/fleet/fleet.conf");
    let unit = start_careful(&host);
    let (agent, socket) = (
        host.invocation_id("fleet.service"),
        host.invocation_id("fleet.socket"),
    );

    host.install_fleet().says("over (");

    assert_ne!(host.invocation_id("fleet.service"), agent);
    assert_eq!(host.invocation_id("fleet.socket"), socket);
    host.wait_for("fleetctl list-units | grep 'careful.*running'");
    holds_for(secs(2), "the unit is undisturbed", || {
        host.invocation_id("careful.service") == unit && !host.exists("/var/stops")
    });
    assert!(host.read("/etc/fleet/fleet.conf").ends_with("# edited\n"));
}

fn an_upgrade_leaves_a_stopped_agent_stopped(lab: &Lab) {
    let host = lab.host("a");
    let unit = start_careful(&host);
    host.run("systemctl stop fleet.socket fleet.service");

    host.install_fleet();

    assert!(!host.is_active("fleet.socket") && !host.is_active("fleet.service"));
    assert!(host.is_active("careful.service"));
    assert_eq!(host.invocation_id("careful.service"), unit);
}

fn removal_stops_units_and_a_reinstall_brings_them_back(lab: &Lab) {
    let host = lab.host("a");
    start_careful(&host);
    host.put("careful-idle@.service", CAREFUL)
        .run("fleetctl load careful-idle@1.service");

    host.run("dpkg -r fleet-node").says("careful.service");
    assert_removed_cleanly(&host);

    host.install_fleet();
    host.wait_active("careful.service");
    assert!(host.is_loaded("careful-idle@1.service") && !host.is_active("careful-idle@1.service"));
}

fn removal_spares_a_unit_that_hides_one_of_ours(lab: &Lab) {
    let host = lab.host("a");
    start_careful(&host);
    host.put("/etc/systemd/system/careful.service", CAREFUL);
    host.run("systemctl daemon-reload");

    host.run("dpkg -r fleet-node");

    assert!(host.is_active("careful.service") && !host.exists("/var/stops"));
}

fn a_purge_leaves_nothing(lab: &Lab) {
    let host = lab.host("a");
    start_careful(&host);

    host.run("dpkg -P fleet-node");
    assert_removed_cleanly(&host);
    assert_eq!(host.out("find /etc /run /usr /var/lib -name '*fleet*'"), "");

    host.install_fleet();
    assert_eq!(host.run("fleetctl list-unit-files --no-legend").text(), "");
}

fn a_separate_var_puts_the_snapshot_in_etc(lab: &Lab) {
    let host = lab.bare_host("a");
    host.put("/etc/fstab", "/srv/fleet /var/lib/fleet none bind 0 0\n");
    host.run("mkdir /srv/fleet /var/lib/fleet; mount /var/lib/fleet");
    host.install_fleet();
    start_careful(&host);

    host.run("systemctl mask fleet.service");
    host.power_cut().boot().wait_active("careful.service");

    host.run("dpkg -P fleet-node");
    assert_eq!(host.out("find /etc/fleet /var/lib/fleet/*"), "");
}

fn the_rpm_runs_upgrades_and_removes(lab: &Lab) {
    let host = lab.boot("a", &lab.image().with(&["rpm"]));
    // On Debian, rpm's database does not know that systemd and libc are installed.
    let rpm_command = "rpm --force-debian --nodeps";
    host.upload(rpm(), "fleet-node.rpm")
        .run(format!("{rpm_command} -i fleet-node.rpm"));
    host.run(format!("fleetctl start {EXAMPLES}/*.service"));
    start_careful(&host);

    host.power_cut().boot();
    for unit in [
        "hello.service",
        "hello-sidekick.service",
        "careful.service",
        "fleet.service",
    ] {
        host.wait_active(unit);
    }

    let (unit, agent) = (
        host.invocation_id("careful.service"),
        host.invocation_id("fleet.service"),
    );
    host.run(format!("{rpm_command} --reinstall fleet-node.rpm"));
    assert_ne!(host.invocation_id("fleet.service"), agent);
    assert_eq!(host.invocation_id("careful.service"), unit);

    host.run(format!("{rpm_command} -e fleet-node"));
    assert_removed_cleanly(&host);
}

fn the_rpm_leaves_enabling_to_the_presets(lab: &Lab) {
    let host = lab.boot("a", &lab.image().with(&["rpm"]));
    // Fedora's last word on every unit that its own presets do not name.
    let preset = "/usr/lib/systemd/system-preset/99-default-disable.preset";
    host.put(preset, "disable *\n")
        .upload(rpm(), "fleet-node.rpm")
        .run("rpm --force-debian --nodeps -i fleet-node.rpm");

    let enabled = host.out("systemctl is-enabled fleet.socket fleet.service");
    assert_eq!(enabled, "disabled\ndisabled");
    assert_eq!(host.active_units("fleet*"), [""; 0]);
    assert_has_notices(
        &host,
        "cat /usr/share/licenses/fleet-node*/THIRD-PARTY-NOTICES",
    );

    host.run("systemctl enable --now fleet.socket fleet.service");
    start_careful(&host);
}

fn the_deb_has_the_notices_of_the_linked_crates(lab: &Lab) {
    let host = lab.host("a");
    assert_has_notices(
        &host,
        "zcat /usr/share/doc/fleet-node/THIRD-PARTY-NOTICES.gz",
    );
}

/// A crate that can panic leaves the paths of its source in the program, which names it whatever
/// cargo has told the packaging.
#[track_caller]
fn assert_has_notices(host: &Host, print: &str) {
    let notices = host.run(print).stdout;
    let linked = host.out(
        "grep -ahoP '/registry/src/[^/]+/\\K[\\w-]+-[0-9]+\\.[0-9]+\\.[^/]+' /usr/bin/fleet* | sort -u",
    );
    assert!(linked.contains("tokio-"), "{linked}");
    let headings = notices.replace(' ', "-");
    let lacks = |it: &&str| !headings.contains(&format!("\n{it}-("));
    assert_eq!(Vec::from_iter(linked.lines().filter(lacks)), [""; 0]);
    assert!(notices.contains("Permission is hereby granted"));
}

fn needrestart_restarts_no_fenced_unit(lab: &Lab) {
    lab.add_packages(&["needrestart"]);
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let fenced = format!("{CAREFUL}[X-Fleet]\nFailover=fenced\n");
    a.put("careful.service", fenced)
        .run("fleetctl start careful");
    let run = a.invocation_id("careful.service");
    a.install_fleet();

    a.run("needrestart -l -r a").says("fleet-lease.service");

    assert_eq!(a.invocation_id("careful.service"), run);
    assert!(a.is_active("careful.service") && !a.exists("/var/stops"));
}
