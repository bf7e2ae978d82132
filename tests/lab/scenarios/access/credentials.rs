//! Credentials and tokens of a cluster that `fleetd init` has made.

use super::SLEEPER;
use fleet_lab::{Host, Job, Lab, holds_for, scenarios, secs, wait_until, wait_within};
use std::time::Instant;

scenarios![
    #[main]
    a_credential_works_from_a_laptop_until_it_is_revoked,
    each_role_can_use_its_commands_and_no_more,
    #[long]
    a_machine_that_is_cut_off_serves_no_credential,
    #[long]
    tokens_are_listed_and_revoked,
];

const TICKER: &str = "[Service]\nExecStart=/bin/sh -c 'while echo tick; do sleep 0.1; done'\n";

/// One machine, or three that each have a vote in the store.
fn own_cluster<const N: usize>(lab: &Lab) -> [Host; N] {
    let hosts = lab.own_cluster(N);
    hosts[0].wait_members(&Vec::from_iter(hosts.iter().map(Host::name)).join(" "));
    std::array::from_fn(|index| hosts[index].clone())
}

/// Makes the credential on `admin`, and returns the command that uses it on `user`.
#[track_caller]
fn add(admin: &Host, user: &Host, name: &str, options: &str) -> String {
    let file = admin
        .run(format!("fleetctl access add {name} {options}"))
        .stdout;
    user.put(&format!("{name}.json"), file);
    format!("fleetctl --credentials={name}.json")
}

fn only(host: &Host) -> String {
    format!("--endpoint=https://{}:7420", host.ip())
}

/// Follows the ticker's log, and returns once that comes.
#[track_caller]
fn follow(user: &Host, fleetctl: &str) -> Job {
    let job = user.spawn(format!("{fleetctl} journal -f ticker"));
    wait_until("the log comes", || job.stdout().contains("tick"));
    job
}

fn a_credential_works_from_a_laptop_until_it_is_revoked(lab: &Lab) {
    let ([a, b, c], laptop) = (&own_cluster(lab), lab.host("laptop"));
    let ci = add(a, &laptop, "ci", "--role=deploy");
    laptop.put(
        "ticker.service",
        format!("{TICKER}[X-Fleet]\nMachineID={}\n", b.machine_id()),
    );
    laptop.run(format!("{ci} start ticker"));
    assert!(b.is_active("ticker.service"));
    laptop
        .run(format!("{ci} status ticker"))
        .says("active (running)");
    laptop
        .run(format!("{ci} history ticker"))
        .says("credential:ci");

    opens_the_api_and_not_etcd(a, &laptop.read("ci.json"));

    let log = follow(&laptop, &format!("{ci} {}", only(b)));
    let events = laptop.spawn(format!("{ci} {} events -f", only(c)));
    wait_until("events come", || {
        events.stdout().contains("credential:ci asked: start")
    });
    let mut streams = [log, events];
    a.run("fleetctl access revoke ci");
    let took = wait_within(secs(2), "both streams end", || {
        !streams.iter_mut().any(Job::is_running)
    });
    eprintln!("the revocation ended both commands in {took:?}");
    for stream in streams {
        stream
            .wait()
            .failed()
            .says("the credential ci has been revoked");
    }
    laptop.run("cp ci.json old.json");
    let ci = add(a, &laptop, "ci", "--role=read");
    for host in [a, b, c] {
        laptop
            .fails(format!(
                "fleetctl --credentials=old.json {} list-units",
                only(host)
            ))
            .says("revoked");
    }

    // A machine with its cable out is silent: it does not refuse the connection.
    let first = laptop.out("grep -m1 -o 'https://[0-9.]*' ci.json");
    let is_first = |host: &&&Host| first.ends_with(&format!("/{}", host.ip()));
    let hosts = [a, b, c];
    hosts.iter().find(is_first).expect("an endpoint").cut();
    laptop.wait_for(format!("{ci} list-unit-files | grep ticker"));
    let began = Instant::now();
    laptop
        .run(format!("{ci} --debug list-machines"))
        .says(&format!("GET {first}:7420/"));
    let took = began.elapsed();
    eprintln!("with the first endpoint silent, a command took {took:?}");
    assert!(took < secs(3));
}

#[track_caller]
fn opens_the_api_and_not_etcd(host: &Host, credentials: &str) {
    let file: serde_json::Value = serde_json::from_str(credentials).expect("JSON");
    for part in ["authority", "certificate", "key"] {
        host.put(&format!("{part}.pem"), file[part].as_str().expect("PEM"));
    }
    let identity = "--cacert authority.pem --cert certificate.pem --key key.pem";
    host.run(format!(
        "curl -fsS {identity} https://{}:7420/metrics",
        host.ip()
    ))
    .says("fleet_api_request");
    // The later options win, so the two commands differ only in whose certificate they bring.
    let list = format!("{} --command-timeout=1s member list", host.etcdctl(host));
    host.run(&list);
    host.fails(format!("{list} {identity}"));
}

fn each_role_can_use_its_commands_and_no_more(lab: &Lab) {
    let [a] = &own_cluster(lab);
    let [read, logs, operate, deploy, admin] = ["read", "logs", "operate", "deploy", "admin"]
        .map(|role| add(a, a, role, &format!("--role={role}")));
    let all = |fleetctl: &str, commands: &str| {
        for command in commands.split(", ") {
            a.run(format!("{fleetctl} {command}"));
        }
    };
    let none = |fleetctl: &str, commands: &str, words: &str| {
        for command in commands.split(", ") {
            a.fails(format!("{fleetctl} {command}")).says(words);
        }
    };
    let web = |version| {
        format!("{SLEEPER}Nice={version}\n[X-Fleet]\nInstances=2\nCanary=1\nReadySec=0\n")
    };
    a.put("app/web@.service", web(1)).put("db.service", SLEEPER);
    a.put(
        "job.service",
        "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo $((6*7))answer'\n",
    );
    all(
        &deploy,
        "apply app, load job, submit db, destroy db, start db",
    );
    a.put("app/web@.service", web(2));
    all(&deploy, "apply app");
    none(
        &deploy,
        "run true, reboot a, export, token, access list",
        "needs the role admin",
    );

    all(
        &operate,
        "promote web, stop db, start db, restart db, unload db, load db, trigger job, \
        scale web 3, start web@9, rollback web, restart --rolling web, rebalance, \
        drain --no-block a, undrain a",
    );
    none(
        &operate,
        "apply app, destroy db, start web@x",
        "needs the role deploy",
    );

    a.run(format!("{logs} journal job")).says("42answer");
    a.run(format!("{logs} explain job")).says("42answer");
    none(
        &logs,
        "stop db, trigger job, drain a",
        "needs the role operate",
    );

    all(
        &read,
        "list-units, list-unit-files, list-machines, cat db, history db, events, health, \
        status web@1, drain --dry-run a, rebalance --dry-run",
    );
    let explained = a
        .run(format!("{read} explain job"))
        .says("needs the role logs");
    assert!(!explained.text().contains("42answer"));
    none(&read, "journal job", "needs the role logs");

    all(&admin, "run true, export, token, access revoke deploy");

    let web = add(a, a, "web", "--role=operate --units=web@");
    all(&web, "restart web@1, journal web@1, scale web 2");
    none(
        &web,
        "start db, journal job, trigger job, drain a, rebalance",
        "limited to the units web@.service",
    );
    assert!(!a.is_active("db.service"));
}

fn a_machine_that_is_cut_off_serves_no_credential(lab: &Lab) {
    let ([a, b, c], laptop) = (&own_cluster(lab), lab.host("laptop"));
    let ci = add(a, &laptop, "ci", "--role=logs");
    let at_c = format!("{ci} {}", only(c));
    a.put(
        "ticker.service",
        format!("{TICKER}[X-Fleet]\nMachineID={}\n", c.machine_id()),
    );
    a.run("fleetctl start ticker");
    // Its own log needs no store, so only the check of the credential can stop this.
    let log = follow(&laptop, &at_c);

    c.cut_from(a.ip());
    c.cut_from(b.ip());
    let cut = Instant::now();
    wait_until("the promised time and fleetctl's sorting are over", || {
        cut.elapsed() > secs(2) + secs(1) / 2
    });
    let last = log.stdout();
    holds_for(secs(3), "no more of the log comes", || log.stdout() == last);
    laptop
        .fails(format!("{at_c} list-units"))
        .says("cannot tell whether the credential ci still stands");
    laptop.wait_for(format!("{ci} list-unit-files | grep ticker"));
    c.heal();
    wait_until("the log goes on", || log.stdout() != last);

    let brief = add(a, &laptop, "brief", "--role=logs --expires=5s");
    follow(&laptop, &brief)
        .wait_within(secs(7))
        .failed()
        .says("has expired");
}

fn tokens_are_listed_and_revoked(lab: &Lab) {
    let ([a], b) = (&own_cluster(lab), lab.host("b"));
    b.fails("fleetctl token").says("fleetd init");
    b.fails("fleetctl access add ci --role=read")
        .says("fleetd init");

    let line = a.out("fleetctl token --uses=2 --expires=10min");
    let id = a.out("fleetctl token list | awk '$2 == \"valid\" && $3 == \"0/2\" {print $1}'");
    assert!(
        line.starts_with(&format!("fleetd join {} fleet1.{id}.", a.ip())),
        "{line}"
    );
    a.run(format!("fleetctl token revoke {id}"));
    b.fails(format!("{line} --no-store")).says("revoked");
    assert!(!a.out("fleetctl token list").contains(&id));
    a.wait_for(format!(
        "fleetctl events | grep 'user:root asked: revoke the token {id}'"
    ));
}
