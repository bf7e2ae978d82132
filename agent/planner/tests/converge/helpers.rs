//! An assignment that renders to more than one unit.

use crate::rig::{Rig, name};
use fleet_model::readiness::Readiness;
use fleet_model::{Assignment, UnitName, UnitText};

/// A unit with `X-Check=` gets a helper with that value in its text.
fn check(owner: &UnitName, assignment: &Assignment) -> Vec<(UnitName, UnitText)> {
    let file = assignment.unit.text.file();
    let helper = |value| {
        let text = UnitText::stored(format!("[Service]\nExecStart=/bin/check {value}\n"));
        (name(&format!("check-{owner}")), text)
    };
    file.values("Unit", "X-Check").map(helper).collect()
}

fn with_checked_web() -> Rig {
    let mut rig = Rig::default();
    rig.helpers = Some(check);
    rig.restart_agent();
    rig.launch("web", "[Unit]\nX-Check=1");
    rig.pass(10_000);
    assert_eq!(rig.actions(), "start check-web.service, start web.service");
    rig
}

#[test]
fn a_set_is_reported_as_its_owner_and_is_as_well_as_its_worst_unit() {
    let mut rig = with_checked_web();
    assert_eq!(
        Vec::from_iter(rig.last().report.units.keys()),
        [&name("web")]
    );
    assert_eq!(rig.last().holdings, [name("web")].into());
    assert_eq!(rig.readiness("web"), Readiness::Ready);
    rig.fail("check-web");
    rig.pass(100);
    assert!(matches!(rig.readiness("web"), Readiness::Unhealthy(_)));
}

#[test]
fn a_helper_goes_when_its_owner_no_longer_asks_for_it() {
    let mut rig = with_checked_web();
    rig.launch("web", "");
    rig.pass(10_000);
    assert!(rig.actions().contains("stop check-web.service"));
    assert_eq!(rig.machine.snapshot.len(), 1);
    assert_eq!(rig.readiness("web"), Readiness::Ready);
}

#[test]
fn a_set_is_released_only_when_all_of_it_is_gone_wherever_the_agent_dies() {
    for turns in 0..15 {
        let mut rig = with_checked_web();
        rig.withdraw("web");
        rig.take_turns(turns);
        assert!(!rig.has_released("web") || rig.machine.snapshot.is_empty());
        rig.restart_agent();
        rig.pass(1_000);
        assert_eq!(rig.actions(), "stop check-web.service, stop web.service");
        assert_eq!(rig.last().report.released, [name("web")].into());
        assert!(rig.machine.snapshot.is_empty());
    }
}
