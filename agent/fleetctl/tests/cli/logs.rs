//! `logs`, with answers that are hard to get from real machines.

use crate::mock::{Reply::*, *};
use serde_json::{Value, json};

/// Each copy is the number of its machine, and its name.
fn overview(machines: std::ops::Range<usize>, copies: &[(usize, String)]) -> Reply {
    let machine = |n: usize| {
        let hostname = if n == 0 {
            "one".into()
        } else {
            format!("m{n}")
        };
        json!({"id": format!("{n:032x}"), "hostname": hostname, "present": true, "units": 1,
            "reserved": {}, "capacity": {}})
    };
    let copies = copies.iter().map(|(n, unit)| {
        json!({"unit": unit, "machine": machine(*n), "desiredState": "launched",
            "readiness": "ready", "restarts": 0})
    });
    let machines = Value::from_iter(machines.map(machine));
    Json(json!({"machines": machines, "units": Value::from_iter(copies)}))
}

fn web_on(machines: std::ops::Range<usize>) -> Vec<(usize, String)> {
    machines.map(|n| (n, "web.service".into())).collect()
}

fn agent(pages: impl IntoIterator<Item = Reply>) -> Agent {
    agent_with([overview(0..1, &web_on(0..1))], pages)
}

fn agent_with(
    overviews: impl IntoIterator<Item = Reply>,
    pages: impl IntoIterator<Item = Reply>,
) -> Agent {
    let cluster = overviews.into_iter().map(|it| ("/overview", it));
    let cluster = cluster.chain([("/events", Json(json!({"events": []})))]);
    let pages = pages.into_iter().map(|page| ("/search-logs", page));
    Agent::new(cluster.chain(pages))
}

fn line(message: &str) -> Value {
    json!({"unit": "web.service", "identifier": "sh", "message": message})
}

#[test]
fn a_log_that_breaks_off_fails_after_its_lines_which_stay_text() {
    let agent = agent([
        Json(json!({"cursor": "1", "more": true})),
        Json(json!({"lines": [line("\x1b[2J")], "cursor": "2", "more": true})),
        Error(504, "it is silent"),
    ]);
    agent.run("logs --since -1h web").is(
        1,
        "1970-01-01T00:00:00Z one web.service sh: \\u{1b}[2J\n",
        "No answer from one: it is silent (HTTP 504)\n",
    );
    let searches = agent.bodies("/search-logs");
    let cursors = Vec::from_iter(searches.iter().map(|it| it["after"].as_str()));
    assert_eq!(cursors, [None, Some("1"), Some("2")]);
}

#[test]
fn wrong_options_are_refused_before_any_request() {
    let agent = agent([]);
    for (options, code, cause) in [
        ("--since soon", 2, "give an age such as 90s"),
        ("--priority loud", 2, "emerg, alert"),
        ("-n 10001", 2, "10000"),
        ("-f --until 1h", 2, "cannot be used with"),
        ("web[", 2, "is not a pattern"),
        ("--since 1h --until 2h", 1, "must not be later"),
        ("--grep=", 1, "from 1 to 1024 bytes"),
    ] {
        agent.run(&format!("logs {options}")).says(code, &[cause]);
    }
    assert_eq!(agent.routes(), [""; 0]);
}

#[test]
fn a_search_that_every_machine_refuses_is_one_error() {
    let refusals = [(); 2].map(|()| Error(400, "Bad pattern"));
    let agent = agent_with([overview(0..2, &web_on(0..2))], refusals);
    let error = "Cannot search the logs: Bad pattern (HTTP 400)\n";
    agent.run("logs --grep (").is(1, "", error);
}

#[test]
fn an_owner_of_no_unit_is_an_error() {
    let error = "No unit has the owner \"shpo\"; see `fleetctl ps`\n";
    let agent = agent_with([overview(0..1, &[])], []);
    agent.run("logs --owner shpo").is(1, "", error);
}

#[test]
fn lo_still_means_load() {
    for (typed, command) in [("lo", "load"), ("loa", "load"), ("log", "logs")] {
        let help = agent([]).run(&format!("{typed} --help")).out;
        assert!(help.contains(&format!("fleetctl {command} ")), "{help}");
    }
}

#[test]
fn following_begins_through_a_passing_failure_and_not_through_a_refusal() {
    for (code, message, goes_on) in [
        (404, "it is not present", true),
        (502, "it cannot be reached", true),
        (504, "it is silent", true),
        (403, "it needs a role", false),
        (409, "upgrade it", false),
        (400, "Bad pattern", false),
        (502, "machine one: journalctl failed: no PCRE2", false),
    ] {
        let page = Json(json!({"lines": [line("back")], "cursor": "1"}));
        let ran = agent([Error(code, message), page, Error(403, "revoked")]).run("logs -f -o cat");
        assert_eq!(ran.says(1, &[message]).out == "back\n", goes_on, "{ran:?}");
    }
}

#[test]
fn a_search_that_leaves_out_machines_says_so_and_one_machine_is_searched_whole() {
    let many = Vec::from_iter((0..201).map(|n| (0, format!("web@{n}.service"))));
    let agent = |machines, copies| agent_with([overview(0..machines, copies)], [Json(json!({}))]);
    let (one, everywhere) = (web_on(0..1), web_on(0..65));
    for (machines, copies) in [(65, &one), (2, &many)] {
        let ran = agent(machines, copies).run("logs");
        ran.says(0, &["may be missing", "--machine"]);
    }
    agent(64, &one).run("logs").is(0, "", "");
    agent(65, &everywhere).run("logs").is(0, "", "");
    let agent = agent(2, &many);
    agent.run("logs --machine m1").is(0, "", "");
    assert_eq!(
        agent.bodies("/search-logs")[0]["units"]
            .as_array()
            .unwrap()
            .len(),
        201
    );
}

#[test]
fn machines_that_copies_have_left_do_not_count_towards_the_limit() {
    let overviews = [0..60, 60..120, 60..120].map(|it| overview(0..120, &web_on(it)));
    let overviews = overviews.into_iter().chain([Error(403, "revoked")]);
    let ran = agent_with(overviews, [Json(json!({}))]).run("logs -f");
    ran.says(1, &["revoked"]);
}

#[test]
fn a_forgotten_machine_is_asked_no_more() {
    let overviews = [overview(0..1, &web_on(0..1)), overview(1..2, &[])];
    let agent = agent_with(
        overviews,
        [Json(json!({})), Error(404, "it is not present")],
    );
    let mut follower = agent.command("logs -f").spawn().unwrap();
    // Each overview is a fifth of a second after the last, and each retry a second.
    let mut searches_after = |overviews| {
        let count = |route| {
            agent
                .routes()
                .iter()
                .filter(|it| it.starts_with(route))
                .count()
        };
        while count("/overview") < overviews && follower.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        count("/search-logs")
    };
    let (early, late) = (searches_after(15), searches_after(25));
    follower.kill().unwrap();
    let said = String::from_utf8(follower.wait_with_output().unwrap().stderr).unwrap();
    assert_eq!(early, late);
    assert!(said.contains("one, which is forgotten"), "{said}");
}
