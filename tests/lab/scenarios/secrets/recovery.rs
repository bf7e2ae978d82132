//! Backups and exports, on machines that have never had the key.

use super::{set, start, value_in, wait_holders, wait_value};
use fleet_lab::{Lab, scenarios};

scenarios![
    #[long]
    an_export_of_secrets_opens_with_the_recovery_key,
    #[long]
    a_backup_of_secrets_opens_on_new_machines,
    #[long]
    secrets_that_nobody_can_open_can_be_set_again,
];

/// As Debian's `age-keygen` wrote it. It guards nothing but these scenarios.
const IDENTITY: &str = "\
# created: 2026-12-31T16:26:03Z
# public key: age1adstcu62dfkesmx8pwl4w5gnh0yyne66ezl4r8dnzcf7jqpdryeqjd7674
AGE-SECRET-KEY-1TVSR2WCD8NJMWPZ6SK9RPLRRYEX4SX3J4Y2KNKLECNVD07D4L7TSZ42MCM
";
const RECIPIENT: &str = "age1adstcu62dfkesmx8pwl4w5gnh0yyne66ezl4r8dnzcf7jqpdryeqjd7674";

fn an_export_of_secrets_opens_with_the_recovery_key(lab: &Lab) {
    let (old, new) = (lab.host("a"), lab.host("b"));
    old.run("fleetctl export").says("\"format\": 1");
    old.run(format!("fleetctl secret add-recovery {RECIPIENT}"));
    set(&old, "word", "one");
    start(&old, "app", "word", "");
    let export = old.run("fleetctl export").says("\"format\": 3").stdout;
    old.run(format!("fleetctl secret remove-recovery {RECIPIENT}"));
    assert!(!old.run("fleetctl export").stdout.contains(RECIPIENT));

    new.put("export", export).put("key", IDENTITY);
    new.fails("fleetctl secret recover key")
        .says("opens nothing here");
    new.run("fleetctl import --no-placement export")
        .says("fleetctl secret recover");
    new.wait_for("fleetctl explain app | grep 'no machine that is present has its key'");
    new.run("fleetctl secret recover key");
    wait_value(&new, "app.service", "one");
    wait_holders(&new, &[&new]);
    new.run("fleetctl secret list").says(RECIPIENT);
}

fn a_backup_of_secrets_opens_on_new_machines(lab: &Lab) {
    let hosts = lab.machines(3);
    let (old, x, y) = (&hosts[0], &hosts[1], &hosts[2]);
    old.run("fleetd init");
    set(old, "word", "one");
    old.run(format!("fleetctl secret add-recovery {RECIPIENT}"));
    start(old, "app", "word", "Global=true");
    old.run("fleetd backup saved");
    x.put("backup", old.read("saved")).put("key", IDENTITY);
    old.power_cut();

    x.run("fleetd restore backup")
        .says("fleetctl secret recover");
    x.run(format!("fleetctl forget-machine {}", old.machine_id()));
    y.run(x.join_line(""));
    x.run("fleetctl secret list").says("locked");
    assert!(!x.is_active("app.service"));
    x.run("fleetctl secret recover - <key");
    wait_value(x, "app.service", "one");
    wait_value(y, "app.service", "one");
    x.wait_for("fleetctl health");
}

fn secrets_that_nobody_can_open_can_be_set_again(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    b.shut_down();
    set(a, "kept", "old");
    set(a, "word", "one");
    a.shut_down();
    b.boot().wait_for("fleetctl secret list | grep locked");

    set(b, "word", "two");
    start(b, "app", "word", "");
    assert_eq!(value_in(b, "app.service"), "two");
    // The machine that returns brings the rest under the new key.
    a.boot();
    start(b, "later", "word", &super::on(a));
    b.wait_for("test $(fleetctl export | grep -o '\"key\": \"age1.*\"' | sort -u | wc -l) = 1");
    start(b, "other", "kept", &super::on(b));
    assert_eq!(value_in(b, "other.service"), "old");
}
