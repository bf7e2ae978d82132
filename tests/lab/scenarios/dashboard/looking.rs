//! What the page shows, and how it keeps up.

use super::browser::Browser;
use super::web;
use fleet_lab::{Lab, previous_package, quote, scenarios, secs, wait_eq, wait_until};
use serde_json::json;

scenarios![
    #[long]
    it_follows_the_cluster_and_says_when_it_has_lost_it,
    #[long]
    hostile_text_stays_text_at_any_width_and_in_the_dark,
    #[long]
    ten_thousand_units_are_drawn_a_page_at_a_time,
    #[long]
    a_machine_of_the_previous_release_has_logs_and_no_graphs,
    #[long]
    the_example_cluster_has_a_failed_unit_and_a_paused_rollout,
];

fn it_follows_the_cluster_and_says_when_it_has_lost_it(lab: &Lab) {
    let hosts = lab.own_cluster(3);
    let [a, b, c] = [0, 1, 2].map(|at| &hosts[at]);
    a.wait_members("a b c");
    let dashboard = lab.dashboard(a, "night --role logs");
    let browser = Browser::start(lab);
    browser.open(&dashboard.url);
    browser.wait_for(".heading", "All is well 3 of 3 machines present");

    let broken = "[Service]\nExecStart=/bin/sh -c 'echo no such table; exit 7'\n";
    a.put("bad.service", broken).try_run("fleetctl start bad");
    browser.wait_for("h1", "1 problem needs attention");
    assert_eq!(browser.eval("document.title"), "(1) Overview · fleet");
    browser.click("ul[@class='panel problems']", "bad.service");
    browser.wait_for(".notice", "status 7");
    browser.wait_for(".log", "no such table");
    a.run("fleetctl destroy bad");
    browser.wait_for("main", "does not exist");

    // The log and the graphs follow a unit that moves.
    a.put("web.service", web("v1", ""))
        .run("fleetctl start web");
    browser.open(&format!("{}#/units/web.service", dashboard.url));
    let home = || hosts.iter().find(|it| it.is_active("web.service")).unwrap();
    let said = || format!("{} sh: web.service is v1", home().name());
    let (first, drained) = (said(), home().name());
    browser.wait_for(".log", &first);
    a.run(format!(
        "fleetctl drain {drained}; fleetctl undrain {drained}"
    ));
    browser.wait_for(".log", &said());
    assert_eq!(browser.text(".log").matches(&first).count(), 1);
    browser.wait_for(".graph li", &format!("{} 0%", home().name()));
    browser.wait_for(".graph li", "iB");
    let line = "document.querySelector('.graph [data-series]').getAttribute('d').includes('L')";
    wait_eq("a line in the graph", true, || browser.eval(line));

    // fleetctl turns to another agent, and then etcd loses its quorum.
    browser.press("1");
    a.power_cut();
    browser.wait_for(".machine .title", "absent");
    b.power_cut();
    browser.wait_for(".lost", "Lost the cluster");
    assert_eq!(browser.text("h1"), "The cluster's state is not known");
    a.boot();
    b.boot();
    c.wait_for("fleetctl health");
    browser.wait_for("h1", "All is well");
    wait_eq("the banner goes", "", || browser.text(".lost"));

    drop(dashboard);
    browser.wait_for(".lost", "fleetctl dashboard does not answer");
    browser.assert_no_errors();
}

fn hostile_text_stays_text_at_any_width_and_in_the_dark(lab: &Lab) {
    const HOSTILE: &str = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>";
    const NAME: &str = r"a\x2fb:c.service";
    let a = &lab.own_cluster(1)[0];
    let long = "w".repeat(300);
    let said = format!("{HOSTILE}\n\x1b[2J\u{202e}end\n{long}\n");
    let unit = format!(
        "[Unit]\nDescription={HOSTILE} {long}\n\
         [Service]\nExecStart=/bin/sh -c 'cat /root/said; exec sleep infinity'\n[X-Fleet]\nReadySec=0\n"
    );
    a.put("said", said).put(&format!("app/{NAME}"), unit);
    a.put(
        &format!("app/{}.service", &long[..200]),
        "[Service]\nExecStart=/bin/false\n",
    );
    a.try_run(format!("fleetctl apply -m {} app", quote(HOSTILE)));
    a.run("fleetctl set-metadata a 'note=<img/src=x>'");
    let dashboard = lab.dashboard(a, "night --role admin");
    let browser = Browser::start(lab);

    browser.open(&format!("{}#/units", dashboard.url));
    browser.click("main", NAME);
    browser.click("main", "Logs");
    browser.wait_for(".log", r"\u{1b}[2J\u{202e}end");
    browser.press("/onerror");
    browser.reload();
    browser.wait_for(".log", HOSTILE);
    assert!(!browser.text(".log").contains("[2J"), "the filter is lost");

    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false});
    browser.emulate("setDeviceMetricsOverride", phone);
    let unit = "units/a%5Cx2fb%3Ac.service";
    for (place, text) in [
        ("", "attention"),
        ("units", "unhealthy"),
        (unit, HOSTILE),
        (&format!("{unit}?tab=history"), HOSTILE),
        ("machines", "present"),
        (&format!("machines/{}", a.machine_id()), "note=<img/src=x>"),
        ("rollouts/app", HOSTILE),
        ("events", NAME),
        ("units/%3Cimg%20src=x%3E", "<img src=x>"),
        ("constructor/%", "No such page"),
    ] {
        browser.open(&format!("{}#/{place}", dashboard.url));
        browser.reload();
        browser.wait_for("main", text);
        let injected = "document.querySelectorAll('main img, body script').length";
        assert_eq!(browser.eval(injected), 0, "{place}");
        let overflow = "Math.max(...[...document.querySelectorAll('html, nav, .panel')]
                            .map(it => it.scrollWidth - it.clientWidth))";
        assert_eq!(browser.eval(overflow), 0, "{place} is wider than a phone");
    }

    let is_dark_on_light = |scheme: &str| {
        let feature = json!({"name": "prefers-color-scheme", "value": scheme});
        browser.emulate("setEmulatedMedia", json!({"features": [feature]}));
        let red = |of| format!("parseInt(getComputedStyle(document.body).{of}.slice(4))");
        browser.eval(&format!("{} < {}", red("color"), red("backgroundColor")))
    };
    assert_eq!(["light", "dark"].map(is_dark_on_light), [true, false]);
    browser.assert_no_errors();
}

fn ten_thousand_units_are_drawn_a_page_at_a_time(lab: &Lab) {
    let a = &lab.own_cluster(1)[0];
    a.put("web@.service", web("v1", ""));
    let submit = "seq -f web@%g.service 10000 | xargs -n 1000 fleetctl submit web@.service";
    a.run_within(secs(600), submit);
    let dashboard = lab.dashboard(a, "night --role read");
    let browser = Browser::start(lab);
    let rows = || browser.eval("document.querySelectorAll('tbody tr').length");

    browser.open(&format!("{}#/units", dashboard.url));
    browser.wait_for(".pager", "1–100 of 10,000");
    assert_eq!(rows(), 100);
    browser.click("main", "Next");
    browser.wait_for("tbody tr:first-child", "web@101.service");

    // What needs attention comes first, wherever its name sorts.
    browser.click("main", "Previous");
    a.put("zzz.service", "[Service]\nExecStart=/bin/false\n");
    a.try_run("fleetctl start zzz");
    browser.wait_for("tbody tr:first-child", "zzz.service");

    browser.press("/@9999");
    wait_until("one row is left", || rows() == 1);
    browser.wait_for("tbody", "web@9999.service");
    browser.assert_no_errors();
}

fn a_machine_of_the_previous_release_has_logs_and_no_graphs(lab: &Lab) {
    let image = lab.image().with_package(&previous_package());
    let cluster = lab.cluster_of(&image, &lab.etcd(), 2, |_| "agent_ttl=30s".into());
    let [a, old] = cluster.hosts();
    a.install_fleet();
    let pinned = format!("MachineID={}", old.machine_id());
    a.put("web.service", web("v1", &pinned));
    a.run("fleetctl start web");
    let dashboard = lab.dashboard_of(a);
    let browser = Browser::start(lab);

    browser.open(&format!("{}#/units/web.service", dashboard.url));
    browser.wait_for(".heading", "ready");
    browser.wait_for(".log", "b sh: web.service is v1");
    browser.wait_for(".notice", "No sample from b");
    browser.assert_no_errors();
}

fn the_example_cluster_has_a_failed_unit_and_a_paused_rollout(lab: &Lab) {
    let hosts = lab.example_cluster();
    let dashboard = lab.dashboard(&hosts[0], "you --role admin");
    let browser = Browser::start(lab);
    browser.open(&dashboard.url);
    browser.wait_for(".problems", "mailer.service");
    browser.wait_for("main", "prod paused");
    browser.assert_no_errors();
}
