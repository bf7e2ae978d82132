//! Which requests are taken, and what they are told.

use super::{Roll, machines, request, serve};
use crate::rig::{Rig, id, name};
use fleet_model::reboot::{Answer, Reboot, Request};
use fleet_planner::change::Refusal;
use fleet_planner::place::reboot::{Admitted, Earlier, admit, preview};
use fleet_planner::quorum::Member;

fn ask(
    rig: &Rig,
    request: &Request,
    earlier: Option<(&Reboot, bool)>,
) -> Result<Admitted, Refusal> {
    let earlier = earlier.map(|(reboot, is_untouched)| Earlier {
        reboot: reboot.clone(),
        is_untouched,
    });
    let etcd = Member {
        name: "e".into(),
        addresses: vec![[10, 0, 0, 3].into()],
        serves: true,
    };
    admit(
        &rig.cluster,
        request,
        earlier,
        (&id("m1"), 1),
        Some(&[etcd]),
    )
}

#[track_caller]
fn refused(outcome: Result<Admitted, Refusal>, words: &str) {
    let refusal = format!("{:?}", outcome.unwrap_err());
    assert!(refusal.contains(words), "{refusal}");
}

#[test]
fn a_refusal_names_the_machine_and_the_cause() {
    let mut rig = machines(3);
    refused(
        ask(&rig, &request(&["m9"], None), None),
        "m9 is not present",
    );
    refused(
        ask(&rig, &request(&[], None), None),
        "host-m3 (m3) cannot be rebooted: etcd would lose",
    );
    refused(
        ask(&rig, &request(&["m1"], Some(" ")), None),
        "must not be empty",
    );
    refused(ask(&rig, &Request::default(), None), "give either");
    rig.join("m4", "");
    refused(ask(&rig, &request(&["m1"], None), None), "machine m4 lacks");
}

#[test]
fn the_preview_has_the_asked_machine_last_and_names_what_is_down() {
    let mut rig = machines(2);
    serve(&mut rig, "db@1", "MachineID=m1");
    serve(&mut rig, "db@2", "MachineID=m2");
    serve(&mut rig, "picky", "Conflicts=db@2.service");
    rig.fails("db@2", 0, false);
    let preview = preview(&rig.cluster, &ask(&rig, &request(&[], None), None).unwrap());
    let down: Vec<_> = preview.machines.into_iter().map(|it| it.down).collect();
    assert_eq!(down, [[name("db@2")], [name("db@1")]]);
    assert!(preview.warnings[0].contains("no other machine takes picky.service"));
    assert!(preview.warnings[1].contains("db@2.service is already down on machine host-m2 (m2)"));
}

#[test]
fn a_request_joins_only_a_reboot_that_does_all_it_asks() {
    let Roll { rig, reboot, .. } = Roll::new(machines(2), &["m1"], Some("a"));
    let again = |machines, before| ask(&rig, &request(machines, before), Some((&reboot, true)));
    assert!(matches!(
        again(&["m1"], Some("a")),
        Ok(Admitted::Running(_))
    ));
    refused(again(&["m1"], Some("b")), "is under way");
    refused(again(&[], Some("a")), "is under way");
}

#[test]
fn a_drain_that_a_failure_left_is_taken_over_unless_someone_has_touched_it() {
    let mut roll = Roll::new(machines(1), &["m1"], Some("false"));
    roll.answer(Answer::Done);
    roll.answer(Answer::Failed);
    for is_untouched in [true, false] {
        let earlier = Some((&roll.reboot, is_untouched));
        let Ok(Admitted::New(next)) = ask(&roll.rig, &request(&["m1"], None), earlier) else {
            panic!("the request is not taken");
        };
        assert_eq!(next.machines[0].undrain, is_untouched);
        assert_ne!(next.id, roll.reboot.id);
    }
}
