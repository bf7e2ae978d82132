//! Releases on one machine.

use super::{document, running, service, verdicts};
use fleet_lab::{Lab, scenarios, wait_until};

scenarios![
    #[main]
    a_release_goes_back_as_one,
    wait_gives_the_verdict_of_a_release_and_ships_nothing,
    a_new_secret_spoils_no_release_and_going_back_forgets_no_migration,
    failures_never_push_out_the_good_release_which_may_have_waited_for_secrets,
    a_release_is_followed_through_a_canary_a_timeout_and_a_restart,
];

fn migration(version: u32) -> String {
    format!(
        "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo {version} >>/root/migrated'\n\
         [X-Fleet]\nRunOnce=yes\n"
    )
}

fn a_release_goes_back_as_one(lab: &Lab) {
    let a = lab.host("a");
    let web = |version, count: u32| {
        let rules =
            format!("Instances={count}\nStartAfter=migrate.service\nArtifact=code\nSecret=key");
        a.put("app/code/main", format!("code {version}"));
        a.put("app/migrate.service", migration(version));
        a.put("app/app-web@.service", service(version, &rules));
    };
    a.run("printf leaked | fleetctl secret set key");
    web(1, 3);
    a.put("app/app-old.service", service(1, ""));
    a.run("fleetctl apply app --message 'the first'");
    web(2, 2);
    a.run("rm app/app-old.service");
    a.put("app/app-cache.service", service(2, ""));
    a.put(
        "app/app-web@.service.d/cache.conf",
        "[Unit]\nRequires=app-cache.service\n",
    );
    a.run("fleetctl apply --prune app").says("Release 2 of app");
    a.run("printf fresh | fleetctl secret set key");
    let second = "app-cache=2 app-web@1=2 app-web@2=2";
    assert_eq!(running(&a, "app-*.service"), second);

    a.run("fleetctl rollback --release app --dry-run")
        .says("Would go back to release 1")
        .says("create   app-old.service");
    assert_eq!(running(&a, "app-*.service"), second);
    a.run("fleetctl rollback --release app -m 'the cache is wrong'");

    let first = "app-old=1 app-web@1=1 app-web@2=1 app-web@3=1";
    assert_eq!(running(&a, "app-*.service"), first);
    assert!(
        a.property("migrate.service", "ExecStart")
            .contains("echo 1")
    );
    assert_eq!(
        a.out("cat /var/lib/fleet-artifacts/app-web@3.service/main"),
        "code 1"
    );
    let pid = a.property("app-web@3.service", "MainPID");
    let key = format!("cat /proc/{pid}/root/run/credentials/app-web@3.service/key");
    assert_eq!(a.out(key), "fresh");
    assert_eq!(a.out("xargs <migrated"), "1 2");
    assert_eq!(verdicts(&a), "done done done");
    a.run("fleetctl releases app")
        .says("current, back to 1")
        .says("user:root")
        .says("the cache is wrong");
    a.run("fleetctl history app-web")
        .says("text,drop-in:cache.conf,artifact:code@")
        .says("secret:key");
    a.run("fleetctl history app-web --diff")
        .says("+Requires=app-cache.service");
}

fn wait_gives_the_verdict_of_a_release_and_ships_nothing(lab: &Lab) {
    let a = lab.host("a");
    let release = |version, options: &str| {
        a.put("app/web.service", service(version, ""));
        a.try_run(format!("fleetctl apply app {options}"))
    };
    let tries = || {
        a.journal("web.service")
            .matches("starting version 9")
            .count()
    };
    assert_eq!(
        document(&release(9, "-o json").failed())["verdict"],
        "failed"
    );
    a.fails("fleetctl wait --release app").says("web.service");
    a.fails("fleetctl wait web");
    release(1, "").succeeded();
    a.run("fleetctl apply --check app");

    release(9, "--no-block").succeeded();
    for _ in ["during", "after"] {
        let waited = a.fails("fleetctl wait --release app -o json");
        let said = document(&waited.says("starting version 9"));
        assert_eq!(
            (&said["verdict"], &said["release"]),
            (&"rolled-back".into(), &3.into())
        );
    }
    a.fails("fleetctl apply --check app")
        .says("+Environment=V=9");
    assert_eq!((running(&a, "web*"), tries()), ("web=1".into(), 2));
    a.fails("fleetctl wait web").says("starting version 9");
    a.run("fleetctl restart --no-block web; fleetctl wait web");

    release(2, "").succeeded();
    a.fails("fleetctl wait --release app --number 3")
        .says("starting version 9");
    a.run("fleetctl wait --release app; fleetctl wait web");
    assert_eq!(verdicts(&a), "failed done rolled-back done");
    a.run("fleetctl rollback --release app")
        .says("back to release 2");

    release(1, "").succeeded();
    a.run("mv app/web.service app/www@.service; fleetctl apply app; fleetctl apply --check app");
    a.fails("fleetctl apply --check --prune app")
        .says("destroy  web.service");
    assert_eq!(running(&a, "web*"), "web=1");
}

fn a_release_is_followed_through_a_canary_a_timeout_and_a_restart(lab: &Lab) {
    let a = lab.host("a");
    let write = |version| {
        a.put(
            "app/web@.service",
            service(version, "Instances=2\nCanary=1"),
        )
    };
    write(1).run("fleetctl apply app; touch /run/slow");

    let timed = write(2).fails("fleetctl apply app --timeout 1 -o json");
    assert_eq!(document(&timed.says("goes on"))["verdict"], "timed-out");
    let wait = a.spawn("fleetctl wait --release app -o json");
    wait_until("it follows the rollout", || {
        wait.stderr().contains("Updating")
    });
    a.run("systemctl restart fleet; rm /run/slow");
    assert_eq!(document(&wait.wait().succeeded())["verdict"], "paused");
    assert_eq!(running(&a, "web*"), "web@1=2 web@2=1");
    assert_eq!(verdicts(&a), "done paused");
    a.fails("fleetctl apply --check app")
        .says("until its rollout is over");

    let spared = a.invocation_id("web@2.service");
    a.run("fleetctl rollback --release app --no-block; fleetctl wait web");
    assert_eq!(running(&a, "web*"), "web@1=1 web@2=1");
    assert_eq!(a.invocation_id("web@2.service"), spared);
    assert_eq!(verdicts(&a), "done overtaken done");

    a.put("one.service", service(1, "")).run("touch /run/slow");
    a.fails("fleetctl start one --timeout 0.5")
        .says("Timed out");
    a.run("rm /run/slow; fleetctl wait one");
    assert!(a.is_active("one.service"));
}

fn a_new_secret_spoils_no_release_and_going_back_forgets_no_migration(lab: &Lab) {
    let a = lab.host("a");
    let web = |version| {
        a.put(
            "app/web@.service",
            service(version, "Instances=2\nCanary=1\nSecret=key"),
        )
    };
    web(1).run("echo one | fleetctl secret set key; fleetctl apply app");
    a.put("app/migrate.service", migration(2));
    web(2).run("fleetctl apply app").says("Paused");
    a.run("echo two | fleetctl secret set key; fleetctl promote web; fleetctl wait --release app");
    assert_eq!(verdicts(&a), "done done");

    a.run("fleetctl rollback --release app");
    assert!(!a.is_loaded("migrate.service"));
    a.run("fleetctl apply app");
    assert_eq!(a.read("migrated"), "2\n");
}

fn failures_never_push_out_the_good_release_which_may_have_waited_for_secrets(lab: &Lab) {
    let a = lab.host("a");
    let web = |version, more: &str| {
        a.put(
            "app/web.service",
            service(version, &format!("Secret=a\nSecret=b\n{more}")),
        )
    };
    web(1, "")
        .fails("fleetctl apply app")
        .says("fleetctl secret set");
    a.run("echo 1 | fleetctl secret set a; echo 1 | fleetctl secret set b; fleetctl wait --release app");
    for number in 1..=11 {
        web(9, &format!("[Service]\nNice={number}")).fails("fleetctl apply app");
    }
    assert_eq!(verdicts(&a), format!("done{}", " rolled-back".repeat(9)));
    a.put("web.service", service(2, ""))
        .run("fleetctl start --replace web; fleetctl rollback --release app");
    assert_eq!(running(&a, "web.service"), "web=1");
    a.run("fleetctl destroy web");
    a.fails("fleetctl releases app").says("has no releases");
}
