//! Which stores a machine believes.

use crate::rig::name;
use fleet_model::HoldCause::{Imported, OlderStore, OtherCluster};
use fleet_model::HoldStage::{Accepted, Held, Released};
use fleet_model::{Hold, HoldCause, HoldStage};
use fleet_planner::trust::{Membership, StoreObservation, Trust, judge};

const OURS: StoreObservation = StoreObservation {
    cluster: "ours",
    receipt: 7,
    hold: None,
    rewound: false,
};
const OTHER: StoreObservation = StoreObservation {
    cluster: "other",
    receipt: 0,
    ..OURS
};
const OLDER: StoreObservation = StoreObservation { receipt: 6, ..OURS };

fn member() -> Membership {
    Membership {
        cluster: Some("ours".into()),
        receipt: 7,
        hold: None,
    }
}

fn hold(cause: HoldCause, stage: HoldStage) -> Hold {
    Hold {
        cause,
        stage,
        units: [name("a")].into(),
        receipt: 8,
        unknown: Default::default(),
    }
}

fn with_a_unit(store: StoreObservation) -> Trust {
    judge(&member(), store, &[name("a")].into())
}

#[test]
fn its_own_store_is_followed_even_after_a_lost_reply() {
    assert_eq!(with_a_unit(OURS), Trust::Follow);
    assert_eq!(
        with_a_unit(StoreObservation { receipt: 8, ..OURS }),
        Trust::Follow
    );
}

#[test]
fn a_foreign_or_older_store_puts_the_machine_on_hold() {
    let rewound = StoreObservation {
        rewound: true,
        ..OURS
    };
    for (store, cause) in [
        (OTHER, OtherCluster),
        (OLDER, OlderStore),
        (rewound, OlderStore),
    ] {
        assert_eq!(with_a_unit(store), Trust::Publish(hold(cause, Held)));
    }
}

#[test]
fn a_machine_that_holds_nothing_needs_no_operator() {
    assert_eq!(judge(&member(), OTHER, &[].into()), Trust::Follow);
    let accepted = Hold {
        units: [].into(),
        ..hold(OlderStore, Accepted)
    };
    assert_eq!(
        judge(&member(), OLDER, &[].into()),
        Trust::Publish(accepted)
    );
}

#[test]
fn only_the_release_of_this_hold_ends_it() {
    let (accepted, released) = (hold(OlderStore, Accepted), hold(OlderStore, Released));
    assert_eq!(
        with_a_unit(StoreObservation {
            hold: Some(&accepted),
            ..OURS
        }),
        Trust::Wait(OlderStore)
    );
    assert_eq!(
        with_a_unit(StoreObservation {
            hold: Some(&released),
            ..OURS
        }),
        Trust::Adopt
    );
    let again = Trust::Publish(hold(OlderStore, Held));
    assert_eq!(
        with_a_unit(StoreObservation {
            hold: Some(&released),
            ..OLDER
        }),
        again
    );
    let on_hold = Membership {
        hold: Some(OlderStore),
        ..member()
    };
    assert_eq!(judge(&on_hold, OURS, &[name("a")].into()), again);
}

#[test]
fn an_import_holds_a_machine_before_it_has_joined() {
    let (held, released) = (hold(Imported, Held), hold(Imported, Released));
    assert_eq!(
        with_a_unit(StoreObservation {
            hold: Some(&held),
            ..OTHER
        }),
        Trust::Wait(Imported)
    );
    assert_eq!(
        with_a_unit(StoreObservation {
            hold: Some(&released),
            ..OTHER
        }),
        Trust::Adopt
    );
}

#[test]
fn an_import_does_not_speak_for_a_unit_that_it_lacks() {
    let released = hold(Imported, Released);
    let store = StoreObservation {
        hold: Some(&released),
        ..OTHER
    };
    let units = [name("a"), name("newer")].into();
    let trust = judge(&member(), store, &units);
    let own = hold(OtherCluster, Held);
    assert_eq!(trust, Trust::Publish(Hold { units, ..own }));
}
