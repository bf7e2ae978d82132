//! What a planned stop takes down with it counts against the budget.

use crate::world::{World, service};
use fleet_model::State;
use fleet_model::deploy::Stage;

/// The instances have `setting`, and are stopped with `root` if that is given.
fn web(setting: &str, root: &str, rules: &str) -> (&'static str, String) {
    let text = service("v1", rules);
    (
        "web@",
        format!("[Unit]\nX-FallsWith={root}\n{setting}\n{text}"),
    )
}

/// Ready in no time, so that its own pace protects nobody.
fn quick(program: &str, rules: &str) -> String {
    service(program, &format!("ReadySec=0\n{rules}"))
}

fn falling(world: &World) -> Vec<&str> {
    let plans = world.store.plans.iter();
    let fallen = plans.filter(|(_, it)| it.travel.as_ref().is_some_and(|it| !it.falls.is_empty()));
    fallen.map(|(name, _)| name.stem()).collect()
}

#[test]
fn each_kind_of_dependency_is_counted() {
    for (root, own, theirs, falls) in [
        ("db", "", "Requires=db.service", true),
        ("db", "", "BindsTo=db.service", true),
        ("db", "", "PartOf=db.service", true),
        ("db", "", "Requisite=db.service", true),
        ("db", "", "StopPropagatedFrom=db.service", true),
        ("db", "[Unit]\nPropagatesStopTo=web@1.service", "", true),
        (
            "db",
            "[Unit]\nPropagatesStopTo=own.target",
            "PartOf=own.target",
            true,
        ),
        (
            "db",
            "[Install]\nAlias=sql.service",
            "Requires=sql.service",
            true,
        ),
        ("srv.mount", "", "RequiresMountsFor=/srv/a", true),
        ("srv.mount", "", "[Service]\nWorkingDirectory=/srv", true),
        (
            "srv.automount",
            "",
            "[Service]\nWorkingDirectory=/srv",
            true,
        ),
        ("db.socket", "", "Requires=db.service", true),
        ("db", "", "Wants=db.service\nAfter=db.service", false),
        ("db", "[Install]\nRequiredBy=web@1.service", "", false),
        ("db.target", "", "PartOf=db.target", false),
        ("db.slice", "", "[Service]\nSlice=db.slice", false),
    ] {
        for is_older in [false, true] {
            let mut world = World::new(1);
            world.set_older("m1", is_older);
            for program in ["v1", "v2"] {
                world.run(7);
                let text = format!("{own}\n{}", service(program, ""));
                world.apply(&[(root, text), web(theirs, "", "Instances=1")]);
            }
            world.settle();
            let falls = falls || (is_older && !theirs.starts_with("Wants"));
            assert_eq!(
                falling(&world).len(),
                usize::from(falls),
                "{root} {own} {theirs} {is_older}"
            );
        }
    }
}

#[test]
fn two_units_that_each_take_an_instance_down_go_one_after_the_other() {
    let mut world = World::new(2);
    for program in ["v1", "v2"] {
        let bound = |root: &str| {
            let setting = format!("Requires={root}.service");
            web(
                &setting,
                &format!("{root}.service"),
                &format!("MachineOf={root}.service"),
            )
            .1
        };
        let roots = [("a", quick(program, "")), ("b", quick(program, ""))];
        world.apply(&[&roots[..], &[("web@1", bound("a")), ("web@2", bound("b"))]].concat());
        world.run(20);
    }
    assert_eq!((world.stage(), world.most_down), (Some(Stage::Done), 1));
    assert_eq!(falling(&world), [""; 0]);
}

#[test]
fn instances_that_must_fall_together_go_machine_by_machine() {
    let mut world = World::new(3);
    world.checks_budget = false;
    for program in ["v1", "v2"] {
        let mount = quick(program, "Global=true\nUpdateBatch=3");
        let web = web("RequiresMountsFor=/srv", "srv.mount", "Instances=6");
        world.apply(&[("srv.mount", mount), web]);
        world.run(30);
    }
    assert_eq!((world.stage(), world.most_down), (Some(Stage::Done), 2));
    assert_eq!(world.up("srv"), ["v2 m1", "v2 m2", "v2 m3"]);
}

#[test]
fn a_rollout_lasts_until_what_fell_is_ready_again() {
    let mut world = World::new(1);
    for program in ["v1", "v2"] {
        world.run(7);
        let mut web = web("Requires=z.service", "z.service", "Instances=1");
        web.1 += "ReadySec=5";
        world.apply(&[("z", quick(program, "")), web]);
    }
    // `z` is ready after 7 seconds here, and `web@1` began a second after it.
    world.run(7);
    assert_eq!(
        (world.stage(), falling(&world)),
        (Some(Stage::Rolling), vec!["web@1"])
    );
    world.run(1);
    assert_eq!(world.stage(), Some(Stage::Done));
}

#[test]
fn a_job_that_has_ended_takes_nothing_down() {
    let mut world = World::new(2);
    for program in ["gpu1", "gpu2"] {
        world.run(7);
        let web = web("Requires=job.service", "", "Instances=1\nMachineID=m2");
        world.apply(&[("job", service(program, "MachineID=m2")), web]);
    }
    world.settle();
    assert_eq!(
        (world.stage(), falling(&world)),
        (Some(Stage::Rolling), vec![])
    );
}

#[test]
fn a_drain_moves_instances_one_by_one_before_the_unit_that_they_would_fall_with() {
    let mut world = World::new(1);
    world.apply(&[
        ("db", service("v1", "")),
        web("PartOf=db.service", "db.service", "Instances=3"),
    ]);
    world.run(7);
    world.join("m2");
    world.drain("m1", true);
    world.run(40);
    assert_eq!(world.up(""), ["v1 m2"; 4]);
    assert_eq!(world.most_down, 1);
}

#[test]
fn a_drain_does_not_wait_for_instances_that_cannot_go_first() {
    for rules in [
        "MachineID=m1",
        "MachineMetadata=role=web",
        "[Install]\nRequiredBy=db.service",
    ] {
        let mut world = World::new(1);
        world.checks_budget = false;
        let web = web(
            "PartOf=db.service",
            "db.service",
            &format!("Instances=3\n{rules}"),
        );
        world.apply(&[("db", service("v1", "")), web]);
        world.run(7);
        world.join("m2");
        world.set_metadata("m2", "role", "db");
        world.drain("m1", true);
        world.run(40);
        assert_eq!(world.up("db"), ["v1 m2"], "{rules}");
        assert_eq!(falling(&world), [""; 0]);
    }
}

#[test]
fn a_global_trigger_and_its_unit_change_together_on_one_machine_at_a_time() {
    let mut world = World::new(3);
    let files = |socket, program| {
        [
            ("web.socket", service(socket, "Global=true")),
            ("web", service(program, "")),
        ]
    };
    world.apply(&files("v1", "v1"));
    world.run(7);
    world.apply(&files("v2", "v2"));
    for _ in 0..30 {
        world.run(1);
        let updated = |unit: &str| {
            let all = world.store.assignments.iter();
            let new = all
                .filter(|(key, it)| key.1.as_str() == unit && it.unit.text.as_str().contains("v2"));
            new.map(|(key, _)| key.0.clone()).collect::<Vec<_>>()
        };
        assert_eq!(updated("web.socket"), updated("web.service"));
    }
    assert_eq!(world.stage(), Some(Stage::Done));
    assert_eq!(world.store.units["web.service"].desired, State::Loaded);
}

#[test]
fn going_back_ends_though_what_fell_is_never_ready() {
    for machines in [1, 2] {
        let mut world = World::new(machines);
        world.checks_budget = false;
        for program in ["v1", "bad"] {
            world.run(7);
            let (name, web) = web("Requires=z.service", "z.service", "Global=true");
            let web = (name.trim_end_matches('@'), web.replace("/v1", "/hang"));
            world.apply(&[("z", service(program, "Global=true")), web]);
        }
        while world.stage() != Some(Stage::GoingBack) {
            world.run(1);
        }
        // The time of `web` begins when `z` is ready again.
        world.run(38);
        assert_eq!(
            (world.stage(), falling(&world)),
            (Some(Stage::GoingBack), vec!["web"])
        );
        world.run(10);
        assert_eq!(world.stage(), Some(Stage::RolledBack), "{machines}");
    }
}
