//! A stop runs every stop command of the text that was started, whatever happens meanwhile.

use super::{Machine, awake_host, careful, whole_life};
use fleet_lab::{Host, Job, Lab, holds_for, scenarios, secs};

scenarios![
    #[main]
    a_stop_finishes,
    #[main]
    a_stop_outlasts_a_reload,
    #[main]
    a_stop_outlasts_the_agent,
    a_unit_that_is_leaving_cannot_be_started,
];

/// Each way to end a unit: the unit's stem, and the command.
const ENDINGS: [(&str, &str); 5] = [
    ("stopped", "fleetctl stop stopped"),
    ("unloaded", "fleetctl unload unloaded"),
    ("destroyed", "fleetctl destroy destroyed"),
    (
        "hurried",
        "fleetctl stop --no-block hurried && fleetctl destroy hurried",
    ),
    ("replaced", "fleetctl start --replace new/replaced"),
];

/// Ends a unit in each way, and lets `disturb` happen during their first stop commands.
fn end_units(lab: &Lab, disturb: fn(&Host)) {
    let host = awake_host(lab);
    for (stem, _) in ENDINGS {
        host.put(&format!("{stem}.service"), careful("old"));
        host.hold(stem);
    }
    host.put("new/replaced.service", careful("new"));
    host.run("fleetctl start *.service");

    // Each command looks at the diary the moment that it returns.
    let mut commands = ENDINGS
        .map(|(stem, command)| host.spawn(format!("({command}) >&2 && xargs <{stem}.diary")));
    for (stem, _) in ENDINGS {
        host.wait_property(&format!("{stem}.service"), "SubState", "stop");
    }
    disturb(&host);
    holds_for(secs(1), "all the commands wait", || {
        commands.iter_mut().all(Job::is_running)
    });
    host.run("rm /run/*.hold");

    let [ended @ .., replaced] = commands.map(|command| command.wait().succeeded());
    for command in ended {
        assert_eq!(command.text(), whole_life("old"), "{command}");
    }
    assert_eq!(replaced.text(), whole_life("old") + " start-new");
    assert!(host.is_loaded("stopped.service"));
    for unit in ["unloaded.service", "destroyed.service", "hurried.service"] {
        assert_eq!(host.remains_of(unit), "");
    }
    assert_eq!(
        host.out("fleetctl list-unit-files --no-legend --fields=unit,dstate,state | xargs"),
        "replaced.service launched launched stopped.service loaded loaded \
         unloaded.service inactive inactive"
    );

    host.run("fleetctl destroy replaced");
    assert_eq!(
        host.diary("replaced"),
        format!("{} {}", whole_life("old"), whole_life("new"))
    );
}

fn a_stop_finishes(lab: &Lab) {
    end_units(lab, |_| ());
}

fn a_stop_outlasts_a_reload(lab: &Lab) {
    end_units(lab, |host| {
        host.run("systemctl daemon-reload; systemctl daemon-reexec");
    });
}

fn a_stop_outlasts_the_agent(lab: &Lab) {
    end_units(lab, |host| {
        host.kill_agent();
        host.run("systemctl daemon-reload");
    });
}

fn a_unit_that_is_leaving_cannot_be_started(lab: &Lab) {
    let host = awake_host(lab);
    host.put("web.service", careful("old"));
    host.run("fleetctl start web").says("launched");
    host.hold("web");
    host.run("fleetctl destroy --no-block web");
    host.wait_property("web.service", "SubState", "stop");

    host.fails("systemctl start --no-block web.service");

    // The stop ends while there is no agent to follow it up.
    host.run("systemctl stop fleet.socket fleet.service");
    host.release("web");
    host.wait_inactive("web.service");
    host.fails("systemctl start web.service").says("ssertion");

    host.put("web.service", careful("new"));
    host.run("systemctl start fleet.socket; fleetctl start web");
    assert_eq!(host.diary("web"), whole_life("old") + " start-new");
}
