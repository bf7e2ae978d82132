//! What a deployment tells its client.

use crate::rig::name;
use fleet_model::deploy::Action;
use fleet_model::{Machine, Plan, State, Unit, UnitText, feature};
use fleet_planner::change::Changed;
use fleet_planner::deploy::{
    Deployment, Stored, add_older_machines_restarts, copies_changing_in_place, report,
};

#[test]
fn a_changed_slice_restarts_only_on_an_older_machine() {
    let slice = name("shop.slice");
    let text = |tasks: u32| UnitText::stored(format!("[Slice]\nTasksMax={tasks}\n"));
    let before = Unit::new(text(1), State::Launched, 1);
    let after = before.set(&text(2), State::Launched, 2);
    let stored = Stored {
        secrets: Default::default(),
        units: [(slice.clone(), before.clone())].into(),
        placed: [slice.clone()].into(),
        rollout_name: String::new(),
        rollout: None,
        serial: 2,
    };
    let plan = Plan {
        machines: vec!["m1".parse().unwrap()],
        ..Plan::default()
    };
    let changed = Changed::unchanged(&slice, Some(before), plan).to(&slice, Some(after));
    let changes = [(slice, changed)].into();
    let said = |features: &[&str]| {
        let machine = Machine {
            features: features.iter().map(ToString::to_string).collect(),
            ..Machine::default()
        };
        let mut report = report(&stored, &Deployment::default(), &changes, false);
        let copies = copies_changing_in_place(&changes);
        add_older_machines_restarts(&mut report, &copies, |_| Some(machine.clone()));
        (report.changes.remove(0).action, report.warnings.len())
    };
    assert_eq!(said(&[feature::COMPANIONS]), (Action::Update, 0));
    assert_eq!(said(&[]), (Action::Restart, 1));
}
