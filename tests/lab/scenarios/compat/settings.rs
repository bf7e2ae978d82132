//! fleet.conf on a running host: overrides, reloads, bad values, and the etcd password.

use fleet_lab::{Host, Lab, scenarios, wait_eq};
use serde_json::Value;

use super::{SLEEPER, extend_service, placed, rows};

scenarios![
    #[main]
    a_reload_applies_good_settings_and_refuses_bad_ones,
    #[main]
    another_file_and_variables_outlast_a_reload,
    #[main]
    the_password_comes_from_a_credential_and_is_never_logged,
];

const CONF: &str = "/etc/fleet/fleet.conf";
/// As fleet 1.0's users send it. Unlike `systemctl reload`, it does not wait.
const SIGHUP: &str = "systemctl kill --kill-who=main --signal=HUP fleet";

#[track_caller]
fn wait_metadata(host: &Host, expected: &str) {
    wait_eq("the machine's metadata", expected, || {
        host.out("fleetctl list-machines --no-legend --fields=metadata")
    });
}

fn a_reload_applies_good_settings_and_refuses_bad_ones(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 1, |_| "agent_ttl=30s".into());
    let ([a], etcd) = (cluster.hosts(), &cluster.etcd);
    a.put("web.service", SLEEPER)
        .put("ssd.service", placed("MachineMetadata=disk=ssd"))
        .run("fleetctl start web; fleetctl start --no-block ssd");
    let runs = || ["web.service", "fleet.service"].map(|unit| a.invocation_id(unit));
    let before = runs();
    let logged = |text| a.journal("fleet.service").matches(text).count();

    a.configure(etcd, "agent_ttl=30s\nmetadata=disk=ssd")
        .run(SIGHUP);
    a.wait_active("ssd.service");
    assert_eq!(logged("Reloading configuration"), 1);

    a.configure(etcd, "agent_ttl=47s\nmetadata=disk=ssd\nenable_grpc=true")
        .run("systemctl reload fleet");
    wait_eq("whether etcd has a lease of 47 s", true, || {
        let leases = etcd.ctl(&["lease", "list"]).stdout;
        let ttl = |id| etcd.ctl(&["lease", "timetolive", id]).stdout;
        leases
            .lines()
            .skip(1)
            .any(|id| ttl(id).contains("TTL(47s)"))
    });
    assert_eq!(logged("enable_grpc"), 1);

    a.put(CONF, "metadata=disk=none\n\nagent_ttl=30\n");
    a.fails("systemctl reload fleet");
    let complaint = format!("{CONF}:3: agent_ttl: \"30\" is not a duration");
    a.run("journalctl --sync; journalctl -u fleet")
        .says(&complaint);
    a.fails("fleetd check-config").says(&complaint);
    a.run(SIGHUP);
    wait_eq("refusals", 2, || logged("keeping the old settings"));
    assert_eq!(rows(a, "list-machines", "metadata"), ["disk=ssd"]);

    // Signals that arrive while the agent starts afresh must not end it.
    a.configure(etcd, "agent_ttl=30s\nmetadata=disk=ssd,new=1");
    let pid = a.property("fleet.service", "MainPID");
    a.run(format!(
        "for _ in $(seq 100); do kill -HUP {pid}; sleep 0.005; done"
    ));
    wait_metadata(a, "disk=ssd,new=1");

    a.run(format!("kill -USR1 {pid}"));
    let dump = a.wait_for("journalctl -u fleet -a -o cat | grep TargetStates");
    let dump: Value = serde_json::from_str(&dump.stdout).expect("one line of JSON");
    let cache = |part: &str| dump[part]["Cache"].clone();
    assert_eq!(cache("Agent")["TargetStates"]["web.service"], "launched");
    assert_eq!(
        cache("UnitStatePublisher")["web.service"]["SubState"],
        "running"
    );

    // The machine holds units, so another cluster's etcd must stop none.
    let other = lab.etcd();
    a.configure(&other, "").run("systemctl reload fleet");
    a.wait_for("systemctl status fleet | grep 'On hold'")
        .says(other.member(0).ip());
    assert_eq!(runs(), before);
}

fn another_file_and_variables_outlast_a_reload(lab: &Lab) {
    let host = lab.add_host("a", &lab.image().with_fleet());
    extend_service(
        &host,
        "ExecStart=\nExecStart=/usr/bin/fleetd -config /opt/fleet.conf\n\
         Environment=FLEET_PUBLIC_IP=10.77.0.99 FLEET_IDLE_TIMEOUT=0",
    );
    let conf = |more| format!("public_ip=10.77.0.50\n{more}\n");
    host.put(CONF, "not a setting\n")
        .put("/opt/fleet.conf", conf("metadata=from=opt"))
        .boot();
    let machine = || rows(&host, "list-machines", "ip,metadata");
    wait_eq("the machine", ["10.77.0.99 from=opt"], machine);

    host.put("/opt/fleet.conf", conf("metadata=a=1\nfence_grace=5s"))
        .run("systemctl reload fleet");
    wait_eq("the machine", ["10.77.0.99 a=1"], machine);

    // A key that is taken out goes back to its default.
    host.put("/opt/fleet.conf", conf(""))
        .run("systemctl reload fleet");
    wait_eq("the machine", ["10.77.0.99 -"], machine);

    host.put(CONF, "")
        .put("/opt/fleet.conf", conf("token_limit=many"))
        .fails("systemctl reload fleet");
    host.fails("systemctl restart fleet");
    host.fails("fleetctl list-machines")
        .says("/opt/fleet.conf:2: token_limit");
    host.fails("FLEET_AGENT_TTL=soon fleetd check-config")
        .says("FLEET_AGENT_TTL");
}

fn the_password_comes_from_a_credential_and_is_never_logged(lab: &Lab) {
    let etcd = lab.etcd();
    for step in [
        "user add root:hush-root",
        "user grant-role root root",
        "user add fleet:hush-right",
        "user grant-role fleet root",
        "auth enable",
    ] {
        etcd.ctl(&step.split(' ').collect::<Vec<_>>());
    }
    let login = "etcd_username=fleet\nverbosity=2\nagent_ttl=30s\netcd_request_timeout=5";
    let cluster = lab.cluster_with(&etcd, 1, |host| {
        host.put("/etc/fleet/password", "hush-right\n");
        extend_service(host, "LoadCredential=etcd_password:/etc/fleet/password");
        login.into()
    });
    let [a] = cluster.hosts();
    let reload_with = |more: &str| {
        a.configure(&etcd, &format!("{login}\n{more}"))
            .try_run("systemctl reload fleet")
    };
    a.put(
        "web.service",
        format!("{SLEEPER}Environment=KEY=hush-unit\n"),
    )
    .run("fleetctl start web");

    reload_with("metadata=step=1").succeeded();
    wait_metadata(a, "step=1");
    reload_with("etcd_password=hush-wrong").succeeded();
    a.fails("fleetctl destroy web").says("etcd_password");
    reload_with("etcd_password hush-typo").failed();
    reload_with("etcd_servers=http://fleet:hush-url@10.77.0.1:2379").failed();
    reload_with("metadata=step=2").succeeded();
    wait_metadata(a, "step=2");
    a.run("systemctl kill --kill-who=main --signal=USR1 fleet");
    a.wait_for("journalctl -u fleet -a | grep TargetStates");

    let told = a.run(
        "systemctl status -l fleet; journalctl --sync; journalctl -a -o export
         curl -sS --unix-socket /run/fleet.sock http://fleet/metrics",
    );
    let told = told.says("asked: start web.service").stdout;
    let leaks: Vec<_> = told.lines().filter(|line| line.contains("hush")).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
}
