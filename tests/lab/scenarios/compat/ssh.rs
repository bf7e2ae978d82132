//! `ssh`, `status`, `journal` and `--tunnel` from a workstation, through real sshds.

use fleet_lab::{Host, Lab, quote, scenarios, wait_until};

use super::{SLEEPER, add_socket, placed};

scenarios![
    #[main]
    a_workstation_reaches_units_over_ssh
];

/// The workstation is `desk`, and the tunnel leads to `a`. Units that are visited run on `b`.
struct Site {
    desk: Host,
    a: Host,
    b: Host,
    /// `fleetctl` with the tunnel.
    ctl: String,
}

fn a_workstation_reaches_units_over_ssh(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 2, |host| {
        add_socket(host, "fleet-tcp", "ListenStream=127.0.0.1:49153");
        "api_allow_unauthenticated=true\nagent_ttl=30s".into()
    });
    let [a, b] = cluster.hosts().map(Host::clone);
    let desk = lab.host("desk");
    lab.start_ssh(&[a.clone(), b.clone(), desk.clone()]);
    for host in [&a, &b] {
        host.put("/etc/sudoers.d/core", "core ALL=NOPASSWD: ALL\n")
            .run(
                "useradd -m -p '*' -s /bin/bash -G fleet core
                 install -o core -m 700 -d ~core/.ssh
                 install -o core -m 600 .ssh/authorized_keys ~core/.ssh",
            );
    }
    let ctl = format!("fleetctl --tunnel={}", a.ip());
    let site = Site { desk, a, b, ctl };

    known_hosts(&site);
    batches_through_the_tunnel(&site);
    ssh_status_and_journal(&site);
    names_stay_text(&site);
}

fn known_hosts(Site { desk, a, ctl, .. }: &Site) {
    let (list, file) = (format!("{ctl} list-machines"), ".fleetctl/known_hosts");
    let refusal = "Host key verification failed";
    desk.fails(format!("echo no | {list}")).says(refusal);
    assert_eq!(desk.read(file), "");

    desk.run(format!("echo yes | {list}")).says("name=b");
    assert!(desk.read(file).starts_with(a.ip()));
    desk.run(&list).says("name=b");

    a.run(
        "rm /etc/ssh/ssh_host_*
         ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
         systemctl restart ssh",
    );
    let stale = desk.read(file);
    desk.fails(format!("echo yes | {list}")).says(refusal);
    desk.run(format!("{list} --strict-host-key-checking=false"));
    assert_eq!(desk.read(file), stale);

    desk.put(file, "").run(format!("echo yes | {list}"));
}

fn batches_through_the_tunnel(Site { desk, a, b, ctl }: &Site) {
    desk.put("job@.service", SLEEPER);
    let ten: String = (1..=10).map(|n| format!(" job@{n}")).collect();
    for units in [" job@0", &ten] {
        let started = desk.run(format!("{ctl} start{units}"));
        assert!(!started.stderr.contains("Error"), "{started}");
    }
    let running = || a.active_units("job@*").len() + b.active_units("job@*").len();
    assert_eq!(running(), 11);

    // The address is the tunnel host's own.
    desk.run(format!(
        "{ctl} --endpoint=http://127.0.0.1:49153 destroy job@0{ten}"
    ));
    assert_eq!(running(), 0);
}

fn greeter() -> String {
    placed("MachineMetadata=name=b").replace("ExecStart", "ExecStartPre=/bin/echo Ahoy\nExecStart")
}

fn ssh_status_and_journal(Site { desk, a, b, ctl }: &Site) {
    desk.put("hello.service", greeter())
        .run(format!("{ctl} start hello"));

    let first = desk.run(format!("echo yes | {ctl} ssh hello 'echo $USER; uname -n'"));
    assert_eq!(first.stdout, "core\nb\n");
    let by_id = format!("{ctl} ssh {} uname -n", &a.machine_id()[..8]);
    assert_eq!(desk.run(by_id).text(), "a");
    let piped = desk.run(format!("echo through | {ctl} ssh hello cat"));
    assert_eq!(piped.text(), "through");
    assert_eq!(desk.try_run(format!("{ctl} ssh hello exit 7")).code, 7);

    let pid = b.property("hello.service", "MainPID");
    desk.run(format!("{ctl} status hello"))
        .says("Active: active")
        .says(&format!("Main PID: {pid}"));
    desk.wait_for(format!("{ctl} journal --sudo hello | grep Ahoy"));
    let follower = desk.spawn(format!("{ctl} journal --sudo -f --output=cat hello"));
    wait_until("it follows", || follower.stdout().contains("Ahoy"));
    desk.run(format!("{ctl} restart hello"));
    wait_until("it shows the second start", || {
        follower.stdout().matches("Ahoy").count() == 2
    });
    drop(follower);

    // With no tunnel: locally on the member itself, and over ssh for the other.
    a.put("all.service", placed("Global=true"))
        .run("fleetctl start all");
    let both = a.run("echo yes | fleetctl status all");
    assert_eq!(both.stdout.matches("Active: active").count(), 2, "{both}");
    a.run("fleetctl stop hello");
    assert_eq!(a.try_run("fleetctl status hello").code, 3);
}

/// A shell would drop the backslashes, and any program would take the leading dash for an option.
fn names_stay_text(Site { desk, b, ctl, .. }: &Site) {
    let name = r"-oProxyCommand\x3did\\:@-H.service";
    let word = quote(name);
    desk.put(name, greeter())
        .run(format!("{ctl} start -- {word}"));
    let pid = b.property(name, "MainPID");

    desk.run(format!("{ctl} status -- {word}"))
        .says(&format!("Main PID: {pid}"));
    desk.wait_for(format!("{ctl} journal --sudo -- {word} | grep Ahoy"));
    let host = desk.run(format!("{ctl} ssh --unit={word} uname -n"));
    assert_eq!(host.text(), "b");

    let syntax = "x;touch mark;$(touch mark).service";
    desk.put(syntax, greeter());
    for command in ["start", "status", "journal", "ssh"] {
        desk.fails(format!("{ctl} {command} {}", quote(syntax)));
    }
    assert!(!b.exists("/home/core/mark") && !desk.exists("mark"));
}
