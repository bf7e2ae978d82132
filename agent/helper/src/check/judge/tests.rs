use super::*;

const SECOND: Duration = Duration::from_secs(1);
const RULES: Rules = Rules {
    interval: SECOND,
    failures: 2,
    ready_timeout: None,
    count_to: 0,
    restart: false,
};

/// A judge whose attempts take no time, and come when it asks for them.
struct Story {
    judge: Judge,
    now: Instant,
    wants_restart: bool,
}

impl Story {
    fn new(rules: Rules) -> Self {
        Self::after(rules, Memory::default())
    }

    fn after(rules: Rules, memory: Memory) -> Self {
        let now = Instant::now();
        Self {
            judge: Judge::new(rules, Duration::from_millis(250), memory, now),
            now,
            wants_restart: false,
        }
    }

    /// Takes `+` for a pass and `-` for a failure, and returns the verdict after them.
    fn play(&mut self, outcomes: &str) -> String {
        for outcome in outcomes.chars() {
            assert!(!self.wants_restart);
            let outcome = if outcome == '+' {
                Ok(())
            } else {
                Err("no".to_owned())
            };
            let next = self.judge.observe(outcome, self.now);
            (self.now, self.wants_restart) = (next.unwrap_or(self.now), next.is_none());
        }
        self.judge.verdict().to_string()
    }

    /// Repeats an outcome, and returns how many milliseconds that went on.
    fn until(&mut self, outcome: &str, done: fn(&Self) -> bool) -> u128 {
        let began = self.now;
        for _ in 0..10_000 {
            let at = self.now;
            self.play(outcome);
            if done(self) {
                return (at - began).as_millis();
            }
        }
        panic!("it never happens");
    }

    fn until_passing(&mut self) -> u128 {
        self.until("+", |story| story.judge.verdict().state == State::Passing)
    }

    fn until_restart(&mut self) -> u128 {
        let took = self.until("-", |story| story.wants_restart);
        *self = Self::after(self.judge.rules, self.judge.memory_for_restart());
        took
    }
}

#[test]
fn a_starting_copy_is_tried_often_and_its_failures_do_not_count() {
    for (interval, expected) in [
        (1000, [20, 40, 80, 160, 250, 250]),
        (50, [20, 40, 50, 50, 50, 50]),
    ] {
        let interval = Duration::from_millis(interval);
        let mut story = Story::new(Rules {
            interval,
            count_to: 9,
            restart: true,
            ..RULES
        });
        let pauses = [(); 6].map(|()| {
            let before = story.now;
            assert_eq!(story.play("-"), "waiting: no");
            (story.now - before).as_millis()
        });
        assert_eq!(pauses, expected);
        assert_eq!(story.play("+"), "passing");
    }
}

#[test]
fn a_copy_that_is_not_ready_in_time_fails_and_can_recover() {
    let mut story = Story::new(Rules {
        ready_timeout: Some(SECOND * 3),
        ..RULES
    });
    assert_eq!(
        story.until("-", |story| story.judge.verdict().state == State::Failing),
        3000
    );
    assert_eq!(story.play("-"), "failing: not ready within 3 s: no");
    assert_eq!(story.now - story.judge.began, SECOND * 5);
    assert_eq!(story.play("+"), "passing");
    assert_eq!(story.play("--"), "failing: no");
    assert_eq!(story.play("+"), "passing");
}

#[test]
fn only_failures_in_a_row_make_it_failing() {
    let mut story = Story::new(RULES);
    assert_eq!(story.play("+-+-+-"), "passing");
    assert_eq!(story.play("-"), "failing: no");
}

#[test]
fn each_further_spell_needs_a_longer_run_of_passes_until_that_is_forgotten() {
    let mut story = Story::new(RULES);
    let proofs = [(); 8].map(|()| {
        story.play("+--");
        story.until_passing() / 1000
    });
    assert_eq!(proofs, [0, 2, 4, 8, 16, 32, 60, 60]);
    assert_eq!(story.play(&format!("--{}-", "+".repeat(59))), "failing: no");
    assert_eq!(story.until_passing(), 60_000);
    story.play(&"+".repeat(600));
    assert_eq!(story.play("--+"), "passing");
}

#[test]
fn the_total_rises_by_runs_and_only_so_far_in_one_spell() {
    let mut story = Story::new(Rules {
        count_to: 3,
        ..RULES
    });
    assert_eq!(story.play("+--"), "failing (1): no");
    assert_eq!(story.play("-"), "failing (1): no");
    assert_eq!(story.play("-"), "failing (2): no");
    assert_eq!(story.play("--------"), "failing (3): no");
    assert_eq!(story.play("+"), "passing (3)");
    assert_eq!(story.play("--"), "failing (4): no");
}

#[test]
fn restarts_come_ever_later_until_that_is_forgotten() {
    let mut story = Story::new(Rules {
        failures: 1,
        restart: true,
        ..RULES
    });
    let pauses = [(); 9].map(|()| {
        story.play("+");
        story.until_restart() / 1000
    });
    assert_eq!(pauses, [0, 5, 10, 20, 40, 80, 160, 300, 300]);
    story.play(&"+".repeat(601));
    assert_eq!(story.judge.memory(story.now).restarts, 0);
    assert_eq!(story.until_restart(), 0);
}

#[test]
fn a_copy_that_passes_during_the_pause_is_not_restarted() {
    let memory = Memory {
        restarts: 1,
        ..Memory::default()
    };
    let mut story = Story::after(
        Rules {
            restart: true,
            ..RULES
        },
        memory,
    );
    assert_eq!(story.play("+----++++++++-+"), "passing");
    assert_eq!(story.play("-----++"), "failing: no");
    assert_eq!(story.play("+"), "passing");
    assert!(!story.wants_restart);
}

#[test]
fn after_a_restart_it_is_failing_but_has_the_whole_time_to_start() {
    let ready_timeout = Some(SECOND * 60);
    let mut story = Story::new(Rules {
        ready_timeout,
        count_to: 2,
        restart: true,
        ..RULES
    });
    story.play("+");
    story.until_restart();
    assert_eq!(story.play(""), "failing (1): no");
    assert!(!story.judge.has_passed());
    assert_eq!(story.until_restart(), 65_000);
    assert_eq!(story.play(""), "failing (2): not ready within 60 s: no");
    assert_eq!(story.play("-+"), "passing (2)");
}

#[test]
fn new_rules_apply_to_a_spell_that_has_begun() {
    let hasty = Rules {
        ready_timeout: Some(Duration::ZERO),
        ..RULES
    };
    let mut story = Story::new(hasty);
    assert!(story.play("-").starts_with("failing"));
    story.judge.set_rules(RULES, story.now);
    assert_eq!(story.play("-"), "waiting: no");

    assert_eq!(story.play("+--"), "failing: no");
    let restart = true;
    story.judge.set_rules(Rules { restart, ..RULES }, story.now);
    story.play("-");
    assert!(story.wants_restart);
}
