//! Units of every type, and with every name that systemd takes.

use super::{Machine, ONCE, SLEEPER, UNIT_DIRECTORY, awake_host, careful, whole_life};
use fleet_lab::{Lab, quote, scenarios, wait_eq};

scenarios![
    #[main]
    each_type_starts_boots_and_leaves,
    #[main]
    odd_names_stay_text,
];

fn each_type_starts_boots_and_leaves(lab: &Lab) {
    let host = awake_host(lab);
    let launched = [
        (
            "app.timer",
            "[Timer]\nOnActiveSec=100ms\nAccuracySec=1ms\nUnit=timed.service\n",
        ),
        (
            "app.socket",
            "[Socket]\nListenFIFO=/run/app.fifo\nService=called.service\n",
        ),
        (
            "app.path",
            "[Path]\nPathExists=/run/app.flag\nUnit=watched.service\n",
        ),
        ("app.target", "[Unit]\nWants=sliced.service\n"),
        ("app.slice", "[Unit]\nDescription=The app\n"),
        (
            "srv-app.mount",
            "[Mount]\nWhat=tmpfs\nWhere=/srv/app\nType=tmpfs\n",
        ),
    ];
    for (unit, text) in launched {
        host.put(unit, text);
    }
    host.put("timed.service", ONCE)
        .put("called.service", SLEEPER)
        .put("watched.service", SLEEPER)
        .put("sliced.service", format!("{SLEEPER}Slice=app.slice\n"));
    let launched = launched.map(|(unit, _)| unit);
    let all_work = |timer_runs: &str| {
        for unit in launched {
            host.wait_active(unit);
        }
        wait_eq("the timer's service", timer_runs, || host.diary("timed"));
        assert!(!host.is_active("called.service") && !host.is_active("watched.service"));
        host.run("mountpoint /srv/app; echo >/run/app.fifo; touch /run/app.flag");
        for unit in ["called.service", "watched.service", "sliced.service"] {
            host.wait_active(unit);
        }
        assert_eq!(host.property("app.slice", "Description"), "The app");
    };

    host.run(format!(
        "fleetctl load *.service; fleetctl start {}",
        launched.join(" ")
    ));
    all_work("ran");

    host.boot_without_agent("");
    all_work("ran ran");
    host.fails("journalctl -b | grep 'ordering cycle'");

    host.unmask_agent();
    host.run(format!("fleetctl destroy *.service {}", launched.join(" ")));
    for unit in launched.iter().chain(&["called.service", "sliced.service"]) {
        assert_eq!(host.remains_of(unit), "");
    }
    host.fails("mountpoint /srv/app");
}

fn odd_names_stay_text(lab: &Lab) {
    let host = awake_host(lab);
    let of_length = |length: usize| format!("{}.service", "n".repeat(length - ".service".len()));
    // From 254 bytes on, the name leaves no room for the ".d" of a drop-in directory.
    let names = [
        of_length(253),
        of_length(255),
        r"disk@dev-disk-by\x2dlabel-a\x20b.service".to_owned(),
        r"back\slash\.service".to_owned(),
        "-dash:colon..dots.service".to_owned(),
    ];
    for (index, name) in names.iter().enumerate() {
        host.put(name, careful("1").replace("%N", &index.to_string()));
    }
    let words = names.each_ref().map(|name| quote(name)).join(" ");

    host.run(format!("fleetctl start -- {words}"));
    for name in &names {
        assert!(host.is_active(name), "{name}");
        assert_eq!(host.listed(name, "sub"), "running");
        assert_eq!(host.property(name, "NeedDaemonReload"), "no");
        host.run(format!("fleetctl status -- {}", quote(name)))
            .says("active (running)");
    }

    host.boot_without_agent("rm /root/*.diary");
    names.iter().for_each(|name| host.wait_active(name));
    host.unmask_agent();
    host.kill_agent();
    host.run(format!("fleetctl destroy -- {words}"));
    for (index, name) in names.iter().enumerate() {
        assert_eq!(host.diary(&index.to_string()), whole_life("1"), "{name}");
        assert_eq!(host.remains_of(name), "");
    }
    assert_eq!(host.out(format!("find {UNIT_DIRECTORY} -name '*.tmp'")), "");

    host.fails(format!("fleetctl start {}", of_length(256)))
        .says("255");
}
