//! What `init` and `join` refuse, and that nothing is left behind then.

use super::{assert_no_trace, machines};
use fleet_lab::{Host, Lab, scenarios};

scenarios![
    each_refusal_has_its_cause_and_spends_no_token,
    #[long]
    a_clock_that_is_far_off_is_named,
    #[long]
    guessing_at_tokens_is_slowed_down,
];

#[track_caller]
fn refused(host: &Host, command: &str, words: &[&str]) {
    let refusal = words
        .iter()
        .fold(host.fails(command), |it, word| it.says(word));
    assert!(!refusal.stderr.contains("fleet1."), "{refusal}");
    assert_no_trace(host);
}

/// The line with the first digit of its token's secret changed.
fn mistyped(line: &str) -> String {
    let mut parts = Vec::from_iter(line.rsplitn(3, '.').map(String::from));
    let other = if parts[1].starts_with('0') { "1" } else { "0" };
    parts[1].replace_range(..1, other);
    parts.reverse();
    parts.join(".")
}

fn each_refusal_has_its_cause_and_spends_no_token(lab: &Lab) {
    let [a, stranger, new] = machines(lab);
    let bare = lab.host("bare");
    refused(&bare, "fleetd init", &["apt install etcd-server"]);
    new.run("mkdir /var/lib/fleet-etcd; mount -t tmpfs -o size=4m tmpfs /var/lib/fleet-etcd");
    new.fails("fleetd init").says("make room");
    new.run("umount /var/lib/fleet-etcd; rmdir /var/lib/fleet-etcd");
    a.run("fleetd init");
    a.fails("fleetctl access add lost --role admin >/dev/full")
        .says("revoked again");
    stranger.run("fleetd init");
    let (line, brief) = (a.join_line(""), a.join_line("--expires 1s"));
    refused(&bare, &line, &["apt install etcd-server", "--no-store"]);

    refused(
        &new,
        &mistyped(&line),
        &["does not know this token", "fleetctl token"],
    );
    refused(&new, &line[..line.len() - 3], &["cut short"]);
    refused(
        &new,
        &line.replace(a.ip(), stranger.ip()),
        &["not of the cluster that the token pins"],
    );
    refused(
        &new,
        &line.replace(a.ip(), bare.ip()),
        &["connection refused", "port 7420"],
    );
    stranger.fails(&line).says("in another cluster");

    for (host, port, words) in [
        (&a, 7420, "no answer"),
        (&a, 7421, "cannot reach the store"),
        (&new, 7422, "cannot reach this machine"),
    ] {
        host.close_port(port);
        refused(&new, &line, &[words, &format!(":{port}"), "firewall"]);
        host.heal();
    }
    refused(&new, &brief, &["expired at", "fleetctl token"]);
    let as_twin = |id: &str| new.run(format!("echo {id} >/etc/machine-id"));
    as_twin(a.machine_id());
    new.fails(&line)
        .says("is in use by a")
        .says("/etc/machine-id");
    as_twin(new.machine_id());
    assert_no_trace(&new);
    a.run("fleetctl health").says("Machines: 1 present");

    let utf16 = format!("\u{feff}{line}\r\n");
    new.put(
        "line",
        Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    new.run("fleetd join --token-file line");
    new.run(&line).says("already");
    refused(
        &bare,
        &format!("{line} --no-store"),
        &["used up, last by c"],
    );
    bare.run(a.join_line("") + " --no-store");
    a.run("fleetctl health").says("Machines: 3 present");
    a.wait_members("a");
}

fn a_clock_that_is_far_off_is_named(lab: &Lab) {
    lab.add_packages(&["faketime"]);
    let [a, b] = machines(lab);
    a.run("fleetd init");
    let line = a.join_line("");
    let at = |offset| format!("FAKETIME_DONT_FAKE_MONOTONIC=1 faketime -f {offset} {line}");
    for (offset, words) in [
        ("+20m", "ahead of"),
        ("-20m", "behind"),
        ("+1y", "expires at"),
        ("-1y", "is valid from"),
    ] {
        refused(&b, &at(offset), &["clock says", words, "timedatectl"]);
    }
    b.run(at("+1m"));
}

fn guessing_at_tokens_is_slowed_down(lab: &Lab) {
    let [a, b, c] = machines(lab);
    a.run("fleetd init");
    let line = a.join_line("");
    let tries = b.out(format!(
        "for _ in $(seq 60); do {} 2>&1; done",
        mistyped(&line)
    ));
    assert!(
        tries.contains("does not know") && tries.contains("too many tries"),
        "{tries}"
    );
    c.run(&line);
}
