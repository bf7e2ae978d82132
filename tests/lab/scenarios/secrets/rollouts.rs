//! What setting a secret does to the units that name it.

use super::{SLEEPER, runs, set, start, try_set, user_of, value_in, wait_value};
use fleet_lab::{Host, Lab, scenarios, wait_eq};

scenarios![
    a_changed_secret_rolls_out_like_a_version,
    a_missing_secret_stops_nothing_and_is_waited_for,
    #[long]
    a_limited_credential_gets_no_secret_of_other_units,
];

const USERS: [&str; 4] = [
    "web@1.service",
    "web@2.service",
    "blog.service",
    "lone.service",
];
const MIGRATION: &str = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo $VALUE >>/root/ran'\n\
                         [X-Fleet]\nRunOnce=yes\nSecretEnvironment=VALUE=word\n";
/// Notes each start and stop, to show that the instances take turns.
const DIARY: &str = "[Service]\nExecStartPost=/bin/sh -c 'echo up >>/root/diary'\n\
                     ExecStop=/bin/sh -c 'echo down >>/root/diary'\n";

#[track_caller]
fn assert_values(host: &Host, expected: &str) {
    assert_eq!(USERS.map(|it| value_in(host, it)), [expected; 4]);
}

fn a_changed_secret_rolls_out_like_a_version(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let wait_kept = |count: usize| {
        let kept = || {
            cluster
                .etcd
                .keys()
                .into_iter()
                .filter(|it| it.contains("/secrets/values/"))
        };
        wait_eq("the generations in etcd", count, || kept().count());
    };
    set(a, "word", "one");
    a.put(
        "shop/web@.service",
        user_of("word", "Instances=2\nStartAfter=migrate.service") + DIARY,
    )
    .put("shop/migrate.service", MIGRATION)
    .put("shop/other.service", SLEEPER)
    .put("blog/blog.service", user_of("word", ""));
    a.run("fleetctl apply shop; fleetctl apply blog");
    a.put("blog/blog.service.d/nice.conf", "[Service]\nNice=1\n");
    a.run("fleetctl apply blog; rm diary");
    start(a, "lone", "word", "");
    let other = a.invocation_id("other.service");

    set(a, "word", "two\n").says("Rolled out");
    assert_values(a, "two");
    assert_eq!(a.out("xargs <diary"), "down up down up");
    wait_kept(1);
    let before = runs(a, USERS);
    set(a, "word", "two").says("has that value already");
    a.run("fleetctl apply shop").says("Nothing to change");
    assert_eq!(runs(a, USERS), before);

    try_set(a, "word", "bad")
        .failed()
        .says("back on their earlier version");
    assert_values(a, "two");
    a.run("fleetctl secret list").says("blog.service(behind)");
    wait_kept(2);
    let before = runs(a, USERS);
    set(a, "word", "two");
    a.wait_for("fleetctl health");
    assert_eq!(runs(a, USERS), before);
    wait_kept(1);

    // The version before is that of the first apply, with the secret of today.
    a.run("fleetctl rollback blog");
    assert_eq!(a.property("blog.service", "Nice"), "0");
    a.run("fleetctl rollback --release blog --to 2; fleetctl wait --release shop");
    a.fails("fleetctl rollback --release shop")
        .says("no good release that differs");
    assert_eq!(a.property("blog.service", "Nice"), "1");
    assert_values(a, "two");
    assert_eq!(a.out("cat ran"), "one");
    assert_eq!(a.invocation_id("other.service"), other);
    a.run("fleetctl trigger --force migrate");
    assert_eq!(a.out("xargs <ran"), "one two");

    a.fails("fleetctl secret remove word")
        .says("uses the secret");
    a.run(
        "fleetctl destroy web@.service web@1 web@2 migrate blog lone; fleetctl secret remove word",
    );
    wait_kept(0);
    a.wait_for("! ls /var/lib/fleet/secrets | grep word");
}

fn a_missing_secret_stops_nothing_and_is_waited_for(lab: &Lab) {
    let a = lab.host("a");
    a.put("new.service", user_of("first", "Secret=second"));
    a.fails("fleetctl start new")
        .says("fleetctl secret set second");
    a.run("fleetctl secret list").says("missing");
    set(&a, "second", "2").says("still waits for `fleetctl secret set first`");
    assert!(!a.is_active("new.service"));
    set(&a, "first", "1");
    assert_eq!(value_in(&a, "new.service"), "1");

    let (units, rules) = (
        ["web@1.service", "web@2.service"],
        "Instances=2\nPort=auto\nCheck=exec true",
    );
    a.put("d/web@.service", user_of("first", rules))
        .run("fleetctl apply d");
    let before = runs(&a, units);
    a.put("d/web@.service", user_of("third", rules));
    a.fails("fleetctl apply d")
        .says("fleetctl secret set third");
    a.fails("fleetctl health").says("third");
    a.fails("fleetctl secret remove first");
    assert_eq!(runs(&a, units), before);
    assert_eq!(a.out("fleetctl endpoints web@.service | wc -l"), "2");

    set(&a, "third --no-block", "3");
    units.iter().for_each(|it| wait_value(&a, it, "3"));
    a.wait_for("fleetctl health");
}

fn a_limited_credential_gets_no_secret_of_other_units(lab: &Lab) {
    let a = &lab.own_cluster(1)[0];
    a.run("fleetctl access add ci --role deploy --units 'shop-*' >ci.json");
    let ci = |line: &str| a.try_run(format!("export FLEETCTL_CREDENTIALS=ci.json; {line}"));
    for name in ["bank", "unused", "shared"] {
        set(a, name, "theirs");
    }
    start(a, "bank", "bank", "Secret=shared");
    start(a, "shop-mail", "shared", "");

    for name in ["bank", "unused", "absent"] {
        a.put("d/shop-web.service", user_of(name, ""));
        for line in [
            "fleetctl apply d",
            "fleetctl apply --dry-run d",
            "fleetctl start d/shop-web.service",
            &format!("echo mine | fleetctl secret set {name}"),
            &format!("fleetctl secret remove {name}"),
        ] {
            ci(line).failed().says("is limited to some units");
        }
    }
    ci("echo mine | fleetctl secret set shared")
        .failed()
        .says("is limited");
    assert!(!a.is_loaded("shop-web.service"));

    a.put("d/shop-web.service", user_of("shop-db", "Secret=shared"));
    ci("echo one | fleetctl secret set shop-db && fleetctl apply d").succeeded();
    ci("echo two | fleetctl secret set shop-db").succeeded();
    assert_eq!(value_in(a, "shop-web.service"), "two");
    assert_eq!(value_in(a, "bank.service"), "theirs");
}
