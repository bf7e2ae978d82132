use crate::mock::{Reply::*, *};
use serde_json::json;
use std::{fs::File, process::Command};

#[test]
fn machines_are_padded_with_tabs_and_holds_go_to_stderr() {
    let agent = Agent::new([machines(), hold(&[])]);
    let ran = agent.run("list-machines");
    assert_eq!(
        ran.out,
        "MACHINE\t\tIP\t\tMETADATA\na1b2c3d4...\t127.0.0.1\taz=b,region=us\nffff0000...\t-\t\t-\n"
    );
    ran.says(0, &["machine a1b2c3d4... is on hold", "accept-store"]);
    let out = agent
        .run("list-m -l --no-legend --fields=hostname,hold,machine")
        .out;
    assert_eq!(out, format!("one\tolder-store\t{A}\n-\t-\t\t{B}\n"));
}

#[test]
fn units_follow_page_tokens_and_show_reasons_on_request() {
    let first = (
        "/state",
        Json(json!({"states": [state("a.service", A)], "nextPageToken": "Z+=="})),
    );
    let last = ("/state", Json(json!({"states": [state("b.service", B)]})));
    let agent = Agent::new([first, last, machines(), pending("a2.service")]);
    let table = "UNIT\t\tMACHINE\t\t\tACTIVE\tSUB\n\
                 a.service\ta1b2c3d4.../127.0.0.1\tactive\trunning\n\
                 b.service\tffff0000...\t\tactive\trunning\n";
    agent.run("list-units").is(0, table, "");
    assert_eq!(
        agent.routes()[1],
        "/state?all=true&nextPageToken=Z%2B%3D%3D"
    );
    let table = "a2.service\t-\tthe cause\nb.service\t0123456\t-\n";
    agent
        .run("list-units --no-legend --fields unit,hash,reason")
        .is(0, table, "");
}

#[test]
fn the_hash_of_a_unit_file_is_that_of_what_cat_prints() {
    let units = [unit("a.service", "launched"), global("g.service")];
    let agent = Agent::new([
        ("/units", Json(json!({"units": units}))),
        found(&units),
        machines(),
    ]);
    agent.run("cat a").is(0, SERVICE, "");
    let sum = run(&mut Command::new("sha1sum"), SERVICE).out;
    let out = agent.run("list-unit-files").out;
    let rows: Vec<_> = out.lines().collect();
    assert_eq!(rows[0], "UNIT\t\tHASH\tDSTATE\t\tSTATE\t\tTARGET");
    assert_eq!(
        rows[1],
        format!(
            "a.service\t{}\tlaunched\tlaunched\ta1b2c3d4.../127.0.0.1",
            &sum[..7]
        )
    );
    assert!(rows[2].ends_with("\tlaunched\t-\t\tglobal"), "{out}");
    agent.run("cat b").is(1, "", "Unit b.service not found\n");
    agent
        .run("cat a b")
        .is(1, "", "One unit file must be provided\n");
}

#[test]
fn a_stale_table_is_printed_with_a_warning() {
    let agent = Agent::new([("/state", Stale(json!({"states": [state("a.service", A)]})))]);
    let ran = agent.run("list-units --fields=unit");
    assert_eq!(
        ran.says(0, &["stale", "etcd is down"]).out,
        "UNIT\na.service\n"
    );
}

#[test]
fn control_characters_are_escaped_except_by_cat_into_a_pipe() {
    let mut unit = unit("a.service", "inactive");
    unit["options"] = json!([{"section": "Unit", "name": "Description", "value": "a\x1b[2Jb"}]);
    let agent = Agent::new([
        ("/units", Json(json!({"units": [unit]}))),
        found(&[unit]),
        ("/state", Error(500, "x\x1b[2J")),
    ]);
    agent
        .run("list-unit-files --fields=desc")
        .is(0, "DESC\na\\u{1b}[2Jb\n", "");
    agent.run("list-units").says(1, &["x\\u{1b}[2J"]);
    agent
        .run("cat a")
        .is(0, "[Unit]\nDescription=a\x1b[2Jb\n", "");
    let mut on_terminal = Command::new("script");
    let line = format!(
        "fleetctl --endpoint=unix://{} cat a",
        agent.path("sock").display()
    );
    on_terminal.args(["-qec", &line, "/dev/null"]);
    on_terminal.envs(
        agent
            .command("")
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    assert!(
        run(&mut on_terminal, "")
            .out
            .contains("Description=a\\u{1b}[2Jb\r\n")
    );
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let agent = Agent::new([machines()]);
    let (_, closed) = std::io::pipe().unwrap();
    run(agent.command("list-machines").stdout(closed), "").is(0, "", "");
    let full = File::options().write(true).open("/dev/full").unwrap();
    run(agent.command("list-machines").stdout(full), "").says(1, &["No space left"]);
}
