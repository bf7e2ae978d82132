//! `MachineOf=`.

use crate::rig::{NOWHERE, Rig, name};
use fleet_model::{Reason, Rule, State, limits};

#[test]
fn a_group_goes_where_every_member_fits_with_peers_first() {
    for key in ["MachineOf", "X-ConditionMachineOf"] {
        let mut rig = Rig::new(1);
        rig.join("m2", "disk=ssd");
        rig.start(
            "a@1",
            &format!("{key}=b@%i.service\nMachineMetadata=disk=ssd"),
        );
        rig.want("b@1", &format!("{key}=c.service"), State::Loaded);
        rig.start("c", "");
        let order: Vec<_> = rig
            .place()
            .decisions
            .into_iter()
            .map(|one| one.name)
            .collect();
        assert_eq!(order, ["c", "b@1", "a@1"].map(name));
        assert_eq!([rig.on("a@1"), rig.on("b@1"), rig.on("c")], [["m2"]; 3]);
        rig.finish();
    }
}

#[test]
fn a_peer_goes_alone_if_no_machine_suits_the_group() {
    let mut rig = Rig::new(1);
    rig.start("main", "");
    rig.start("side", "MachineOf=main.service\nMachineMetadata=disk=ssd");
    rig.place();
    rig.join("m2", "disk=ssd");
    rig.place();
    assert_eq!(rig.on("main"), ["m1"]);
    assert_eq!(
        rig.excluded("side")[0],
        (
            Rule::Peer {
                peer: "main.service".into()
            },
            1
        )
    );
    rig.finish();
}

#[test]
fn a_follower_says_what_its_peer_lacks() {
    let mut rig = Rig::new(1);
    rig.start("side", "MachineOf=main.service");
    rig.place();
    assert_eq!(
        rig.why("side"),
        Some(Reason::PeerAbsent {
            peer: "main.service".into()
        })
    );
    rig.want("main", "MachineID=m2", State::Inactive);
    rig.place();
    assert_eq!(
        rig.why("side"),
        Some(Reason::PeerInactive { peer: name("main") })
    );
    rig.start("main", "MachineID=m2");
    rig.place();
    assert_eq!(
        rig.why("side"),
        Some(Reason::PeerPending { peer: name("main") })
    );
    rig.join("m2", "");
    rig.place();
    assert_eq!(rig.on("side"), ["m2"]);
    rig.finish();
}

#[test]
fn a_circle_is_never_placed() {
    let mut rig = Rig::new(1);
    for (unit, peer) in [("a", "b"), ("b", "a"), ("c", "c")] {
        rig.start(unit, &format!("MachineOf={peer}.service"));
    }
    rig.place();
    assert_eq!(
        ["a", "b", "c"].map(|unit| rig.why(unit).unwrap()),
        [const { Reason::PeerCycle }; 3]
    );
    rig.finish();
}

#[test]
fn followers_leave_with_their_peer_but_not_it_with_them() {
    let mut rig = Rig::new(1);
    rig.start("a", "");
    rig.start("b", "MachineOf=a.service");
    rig.start("c", "MachineOf=b.service");
    rig.place();
    rig.destroy("b");
    rig.place();
    assert_eq!([rig.on("a"), rig.on("c")], [vec!["m1"], vec![]]);
    rig.finish();
}

#[test]
fn a_group_moves_only_when_all_of_it_has_stopped() {
    let mut rig = Rig::new(2);
    rig.start("main", "");
    rig.start("side", "MachineOf=main.service");
    rig.place();
    rig.start("main", "MachineID=m2");
    rig.place();
    rig.give_back("m1", "main");
    rig.place();
    assert_eq!(rig.on("main"), NOWHERE);
    rig.confirm();
    assert_eq!([rig.on("main"), rig.on("side")], [["m2"]; 2]);
    rig.finish();
}

#[test]
fn a_global_peer_or_a_glob_only_narrows_the_choice() {
    for peer in ["log.service", "l*"] {
        let mut rig = Rig::new(1);
        rig.join("m2", "log=yes");
        rig.start("a", &format!("MachineOf={peer}"));
        rig.place();
        assert_eq!(rig.why("a"), Some(Reason::PeerAbsent { peer: peer.into() }));
        rig.start("log", "Global=true\nMachineMetadata=log=yes");
        rig.place();
        assert!(rig.assignment("m2", "a").movable);
        rig.join("m1", "log=yes");
        rig.join("m2", "");
        rig.place();
        rig.confirm();
        assert_eq!(rig.on("a"), ["m1"]);
        rig.finish();
    }
}

#[test]
fn a_follower_goes_ahead_once_its_global_peer_is_back() {
    let mut rig = Rig::new(1);
    rig.start("log", "Global=true");
    rig.place();
    rig.destroy("log");
    rig.place();
    rig.start("log", "Global=true");
    rig.start("a", "MachineOf=log.service");
    rig.place();
    assert!(rig.why("a").unwrap().is_transient());
    rig.confirm();
    assert_eq!(rig.on("a"), ["m1"]);
    rig.finish();
}

#[test]
fn one_member_decides_how_the_group_fails_over() {
    let mut rig = Rig::new(1);
    rig.start("main", "");
    for (failover, terms) in [
        ("no", (false, false)),
        ("fenced", (true, true)),
        ("yes", (true, false)),
    ] {
        rig.start(
            "side",
            &format!("MachineOf=main.service\nFailover={failover}"),
        );
        rig.place();
        let main = rig.assignment("m1", "main");
        assert_eq!((main.movable, main.fenced), terms);
    }
    rig.finish();
}

#[test]
fn a_group_past_the_limit_waits_until_it_shrinks() {
    let mut rig = Rig::new(1);
    rig.start("main", "");
    for number in 0..limits::GROUP {
        rig.start(&format!("side@{number}"), "MachineOf=main.service");
    }
    rig.place();
    assert_eq!(
        rig.why("main"),
        Some(Reason::GroupTooLarge {
            size: limits::GROUP + 1
        })
    );
    rig.destroy("side@0");
    rig.place();
    assert_eq!(rig.assignments.len(), limits::GROUP);
    rig.finish();
}
