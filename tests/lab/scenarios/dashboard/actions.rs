//! The buttons, their confirmations, and the roles that have them.

use super::browser::{Browser, ENTER, ESCAPE, TAB};
use super::web;
use fleet_lab::{Host, Lab, holds_for, scenarios, secs, wait_eq, wait_until};

scenarios![
    #[long]
    each_action_is_confirmed_and_then_carried_out,
    #[long]
    a_role_is_offered_only_what_it_may_do,
];

/// The version of each instance that runs, as its process has it.
fn versions(hosts: &[Host]) -> String {
    let ask = "for pid in $(systemctl show -p MainPID --value --state running 'web@*'); do
                   tr '\\0' '\\n' </proc/$pid/environ | sed -n s/^VERSION=//p
               done";
    let all = String::from_iter(hosts.iter().map(|host| host.out(ask) + " "));
    let mut all = Vec::from_iter(all.split_whitespace());
    all.sort();
    all.join(" ")
}

#[track_caller]
fn confirm(browser: &Browser, verb: &str, promise: &str) {
    browser.wait_for("dialog", promise);
    browser.click("dialog", verb);
    wait_eq("the dialog closes", "", || browser.text("dialog[open]"));
}

fn each_action_is_confirmed_and_then_carried_out(lab: &Lab) {
    let hosts = lab.own_cluster(2);
    let a = &hosts[0];
    let apply = |version| {
        a.put("app/web@.service", web(version, "Instances=2\nCanary=1"));
        a.run("fleetctl apply app");
    };
    apply("v1");
    let keeper = web("v1", "[Service]\nStateDirectory=db");
    a.put("db.service", keeper).run("fleetctl start db.service");
    let home = hosts.iter().find(|it| it.is_active("db.service")).unwrap();
    let other = hosts.iter().find(|it| it.name() != home.name()).unwrap();
    let dashboard = lab.dashboard(a, "night --role operate");
    let browser = Browser::start(lab);
    let go = |place: &str| browser.open(&format!("{}#/{place}", dashboard.url));
    let settle = |expected: &str| {
        wait_eq("the versions that run", expected, || versions(&hosts));
        a.run("fleetctl wait web@.service");
    };

    // By keyboard alone. Neither Escape nor a second Enter confirms.
    let before = home.invocation_id("db.service");
    go("");
    browser.wait_for("h1", "All is well");
    browser.press(&format!("/db{ENTER}{ENTER}"));
    browser.wait_for(".heading", "db.service ready wanted launched Restart");
    browser.press(TAB);
    for cancel in [ESCAPE, ENTER] {
        browser.press(ENTER);
        browser.wait_for("dialog :enabled", "Cancel Restart");
        browser.press(cancel);
        wait_eq("the dialog closes", "", || browser.text("dialog[open]"));
    }
    let is_untouched = || home.property("db.service", "InvocationID") == before;
    holds_for(secs(2), "nothing restarts", is_untouched);
    browser.press(ENTER);
    browser.wait_for("dialog :enabled", "Cancel Restart");
    browser.press(&format!("{TAB}{ENTER}"));
    wait_until("it restarts", || !is_untouched());

    let runs = || {
        let ask = "systemctl show -p InvocationID --value 'web@*'";
        String::from_iter(hosts.iter().map(|host| host.out(ask) + " "))
    };
    let before = runs();
    go("units/web@.service");
    browser.click("main", "Restart");
    confirm(&browser, "Restart", "no more at a time than UpdateBatch=");
    wait_until("both restart", || {
        runs().split_whitespace().all(|it| !before.contains(it))
    });
    settle("v1 v1");

    apply("v2");
    go("");
    browser.wait_for("main", "app paused 1 of 2 updated");
    browser.click("main", "Promote");
    confirm(&browser, "Promote", "past its canaries");
    settle("v2 v2");

    // A colleague applies another version while each question is open.
    apply("v3");
    browser.click("main", "Promote");
    browser.wait_for("dialog :enabled", "Cancel Promote");
    apply("v4");
    browser.click("dialog", "Promote");
    browser.wait_for("dialog", "Nothing was done");
    assert_eq!(versions(&hosts), "v2 v4");
    browser.press(ENTER);
    wait_eq("the dialog closes", "", || browser.text("dialog[open]"));
    a.run("fleetctl rollback web@.service --to 2");
    settle("v2 v2");

    apply("v5");
    browser.click("main", "Roll back");
    browser.wait_for("dialog", "-Environment=VERSION=v5");
    apply("v6");
    browser.click("dialog", "Roll back");
    browser.wait_for("dialog", "-Environment=VERSION=v6");
    confirm(&browser, "Roll back", "+Environment=VERSION=v2");
    settle("v2 v2");

    go("units/web@.service?tab=history");
    browser.click("main", "Roll back to 1");
    confirm(&browser, "Roll back", "+Environment=VERSION=v1");
    settle("v1 v1");

    go("rollouts/app");
    browser.click("main", "Roll back to 2");
    confirm(&browser, "Roll back", "+Environment=VERSION=v2");
    settle("v2 v2");

    go("units/web@.service");
    browser.click("main", "Scale");
    browser.wait_for("dialog", "No unit would change");
    browser.eval("document.activeElement.select()");
    browser.press("x");
    browser.wait_for("dialog", "Give a whole number");
    assert_eq!(browser.text("dialog button:disabled"), "Scale");
    browser.eval("document.activeElement.select()");
    browser.press("3");
    confirm(&browser, "Scale", "create web@3.service on");
    settle("v2 v2 v2");

    go(&format!("machines/{}", home.machine_id()));
    browser.wait_for("main", "db.service");
    browser.click("main", "Drain");
    browser.wait_for("dialog", "db.service has StateDirectory=");
    let promise = format!("move db.service to {}", other.name());
    confirm(&browser, "Drain", &promise);
    other.wait_active("db.service");
    browser.wait_for("main", "No units.");
    browser.click("main", "Undrain");
    confirm(&browser, "Undrain", "It takes units again");
    assert!(!a.out("fleetctl machines").contains("drained"));

    go("events?show=asked");
    browser.wait_for(".events", "night");
    browser.assert_no_errors();
}

fn a_role_is_offered_only_what_it_may_do(lab: &Lab) {
    let a = &lab.own_cluster(1)[0];
    for version in ["v1", "v2"] {
        a.put("app/web@.service", web(version, "Instances=1"));
        a.put("app/db.service", web(version, ""));
        a.run("fleetctl apply app");
    }
    let browser = Browser::start(lab);
    let machine = format!("machines/{}", a.machine_id());
    let places = [
        ("units/web@.service?tab=history", "Version 1"),
        ("units/db.service", "wanted launched"),
        ("rollouts/app", "Release 1"),
        (&machine, "Reserved memory"),
    ];
    let (of_web, of_db) = ("Restart Scale Roll back to 1", "Restart");
    for (access, offers, log) in [
        ("r --role read", ["", "", "", ""], "does not cover"),
        ("l --role logs", ["", "", "", ""], "db.service is v2"),
        (
            "w --role operate --units 'web*'",
            [of_web, "", "", ""],
            "does not cover",
        ),
        (
            "o --role operate",
            [of_web, of_db, "Roll back to 1", "Drain"],
            "db.service is v2",
        ),
    ] {
        let dashboard = lab.dashboard(a, access);
        for ((place, loaded), offer) in places.iter().zip(offers) {
            browser.open(&format!("{}#/{place}", dashboard.url));
            browser.wait_for("main", loaded);
            wait_eq(access, offer, || browser.text("main button"));
            assert_eq!(
                browser.text(".diff").is_empty(),
                offer != of_web,
                "{access}"
            );
        }
        browser.open(&format!("{}#/units/db.service?tab=logs", dashboard.url));
        browser.wait_for("main", log);

        // What the page does not offer, the agent refuses.
        let body = r#"'{"action": "restart", "unit": "db.service"}'"#;
        let act =
            format!("fetch('api/act', {{method: 'POST', body: {body}}}).then(it => it.status)");
        let status = if offers[1] == of_db { 200 } else { 403 };
        assert_eq!(browser.eval(&act), status, "{access}");
    }
    browser.assert_no_errors();
}
