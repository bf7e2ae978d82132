//! Which units a drain leaves for the job that follows it.

use super::rig::*;
use crate::api::callers_group;
use fleet_model::moves::{Follow, Origin};

#[test]
fn only_a_job_holds_units_back_and_a_global_peer_joins_none() {
    let rig = Rig::new();
    let job = ["Service Type=oneshot", "X-Fleet MachineOf=all.service"];
    rig.change("load", "all.service", &["X-Fleet Global=true"]);
    rig.change("load", "job.service", &job);
    rig.change("load", "job.timer", &["X-Fleet MachineOf=job.service"]);
    rig.change("load", "web.service", &["X-Fleet MachineOf=all.service"]);
    rig.change("load", "db.service", SLEEP);
    rig.change("load", "side.service", &["X-Fleet MachineOf=db.service"]);
    let group = |caller: &str, needs: &[&str]| {
        let follow = Follow {
            caller: Some(Origin {
                name: name(caller),
                from: id("m1"),
            }),
            needs: needs.iter().copied().map(name).collect(),
            ..Follow::default()
        };
        let group = callers_group::read(&*rig.shared.store, &follow).unwrap();
        Vec::from_iter(group.iter().map(ToString::to_string)).join(" ")
    };
    assert_eq!(group("job.service", &[]), "job.service job.timer");
    assert_eq!(
        group("job.service", &["db.service"]),
        "db.service job.service job.timer side.service"
    );
    assert_eq!(group("db.service", &[]), "");
    assert_eq!(group("cron.service", &["db.service"]), "");
}
