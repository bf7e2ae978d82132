//! The checker passes histories that only look bad, and names the promise that a bad one breaks.

use fleet_lab::{Lab, scenarios};

use super::check;
use super::clients::{DOOMED, FENCED, GLOBAL, JOB, PINNED, RELEASE, WEB};
use super::faults::Kind;
use super::history::{Answer, Boot, Fault, History, Record, Run, Span, Verb, Write};

scenarios![
    the_checker_tells_good_histories_from_bad,
    the_checker_knows_harm_from_a_paced_change,
    the_checker_knows_when_all_is_not_well,
    the_checker_knows_a_release_that_is_out_of_order,
];

const PLAIN: &[&str] = &["plain.service"];
const END: f64 = 1000.0;

/// A unit is started on host 0 at 100, and replaced at 200.
fn good(units: &'static [&'static str]) -> History {
    let mut history = History {
        listed: [(units[0].to_owned(), 0)].into(),
        last_change: 205.0,
        end: END,
        ..History::default()
    };
    for (version, sent) in [(1, 100.0), (2, 200.0)] {
        history.writes.push(Write {
            verb: Verb::Start,
            units,
            version,
            sent,
            returned: Some(sent + 5.0),
            acknowledged: true,
            said: format!("Unit {} launched on a", units[0]),
        });
        history.records.push(Record {
            unit: units[0].to_owned(),
            version: Some(version),
            launched: true,
            by_rollout: false,
            seen: sent + 1.0,
        });
        history.runs.push(Run {
            unit: units[0].to_owned(),
            version,
            first: sent + 4.0,
            last: END,
            ..Run::default()
        });
    }
    stop(&mut history.runs[0], 202.0);
    history
}

fn stop(run: &mut Run, time: f64) {
    run.stops = vec![(time, run.version)];
    run.ends = vec![(time + 1.0, run.version)];
    run.last = time + 1.0;
}

fn span(from: f64, to: f64) -> Span {
    Span { host: 0, from, to }
}

/// The last run stops at `stopped`, and has a successor on `host` from 500.
fn succeed(history: &mut History, host: usize, stopped: f64) {
    let mut next = history.runs[1].clone();
    (next.host, next.first) = (host, 500.0);
    stop(&mut history.runs[1], stopped);
    history.listed = [(next.unit.clone(), host)].into();
    history.runs.push(next);
}

/// Host 0 is absent from 490 to 520, with no fault to explain it.
fn fail_over(history: &mut History, stopped: f64) {
    history.absences.push(span(490.0, 520.0));
    succeed(history, 1, stopped);
}

/// Host 0 loses power at 495, and has `active` units after a boot without a network.
fn boot(history: &mut History, active: &[&str]) {
    succeed(history, 0, 494.0);
    (history.runs[1].stops, history.runs[1].ends) = (Vec::new(), Vec::new());
    let (kind, span) = (Kind::LonelyBoot, span(495.0, 499.0));
    history.faults.push(Fault { kind, span });
    let active = active.iter().map(ToString::to_string).collect();
    history.boots.push(Boot { span, active });
}

/// A third command, at 490, which changes nothing in the store.
fn command(history: &mut History, verb: Verb, version: u32, acknowledged: bool) {
    history.writes.push(Write {
        verb,
        version,
        sent: 490.0,
        returned: Some(491.0),
        acknowledged,
        said: String::new(),
        ..history.writes[1]
    });
}

#[track_caller]
fn breaks(promises: &[&str], units: &'static [&'static str], change: impl FnOnce(&mut History)) {
    let mut history = good(units);
    change(&mut history);
    let mut found = check::safety(&history);
    found.extend(check::rest(&history));
    let mut broken: Vec<_> = found.iter().map(|violation| violation.promise).collect();
    broken.dedup();
    assert_eq!(broken, promises, "{found:#?}");
}

fn the_checker_tells_good_histories_from_bad(_: &Lab) {
    breaks(&[], PLAIN, |_| {});
    breaks(&[], PLAIN, |h| fail_over(h, 525.0));
    breaks(&[], &[FENCED], |h| succeed(h, 0, 400.0));
    breaks(&[], &[PINNED], |h| boot(h, &[PINNED]));
    breaks(&[], PLAIN, |h| command(h, Verb::Destroy, 2, false));
    breaks(&[], PLAIN, |h| {
        // It failed at 151, and took effect at 201.
        let late = &mut h.writes[1];
        (late.sent, late.returned, late.acknowledged) = (150.0, Some(151.0), false);
    });

    breaks(&["writes"], PLAIN, |h| command(h, Verb::Destroy, 2, true));
    breaks(&["writes"], PLAIN, |h| command(h, Verb::Apply, 3, true));
    breaks(&["writes"], PLAIN, |h| _ = h.writes.pop());
    breaks(&["P1"], PLAIN, |h| h.runs[1].alone = Some(204.0));
    breaks(&["P2"], PLAIN, |h| h.runs[0].ends.clear());
    breaks(&["P2"], PLAIN, |h| h.runs[0].ends[0].1 = 2);
    breaks(&["P2"], PLAIN, |h| h.runs[0].stops.push((202.5, 1)));
    breaks(&["P3"], PLAIN, |h| succeed(h, 1, 495.0));
    breaks(&["P3"], PLAIN, |h| fail_over(h, 700.0));
    breaks(&["P3"], &[PINNED], |h| fail_over(h, 525.0));
    breaks(&["P4"], PLAIN, |h| {
        command(h, Verb::Start, 2, true);
        succeed(h, 0, 495.0);
    });
    breaks(&[], PLAIN, |h| {
        h.drains.push(span(490.0, 520.0));
        succeed(h, 1, 495.0);
    });
    breaks(&["P3"], &[PINNED], |h| {
        h.drains.push(span(490.0, 520.0));
        succeed(h, 1, 495.0);
    });
    breaks(&["P5"], PLAIN, |h| h.listed.clear());
    breaks(&["P5"], PLAIN, |h| h.writes[1].returned = None);
    breaks(&["P5"], PLAIN, |h| h.runs[1].first = 300.0);
    breaks(&["P5"], &[FENCED], |h| {
        stop(&mut h.runs[1], 400.0);
        h.listed.clear();
    });
    breaks(&["P6"], &[PINNED], |h| boot(h, &[]));
    breaks(&["P6"], PLAIN, |h| boot(h, PLAIN));
    breaks(&["P7"], &[FENCED], |h| fail_over(h, 525.0));
    breaks(&["P7"], PLAIN, |h| {
        h.runs[0].host = 1;
        stop(&mut h.runs[0], 204.0);
    });
    breaks(&["P8"], PLAIN, |h| h.last_change = END - 1.0);
}

/// A second instance beside the first, on host 1. It stops at `stopped` for the new version.
fn sibling(history: &mut History, stopped: f64) {
    for index in 0..2 {
        let (mut record, mut run) = (history.records[index].clone(), history.runs[index].clone());
        (record.unit, run.unit, run.host) = (WEB[1].into(), WEB[1].into(), 1);
        match index {
            0 => stop(&mut run, stopped),
            _ => run.first = stopped + 2.0,
        }
        history.records.push(record);
        history.runs.push(run);
    }
    history.listed.insert((WEB[1].to_owned(), 1));
}

/// The first version comes back at 490, by a rollout.
fn go_back(history: &mut History) {
    let mut record = history.records[0].clone();
    (record.by_rollout, record.seen) = (true, 490.5);
    history.records.push(record);
    succeed(history, 0, 495.0);
    history.runs[2].version = 1;
}

/// The second version is one that fails.
fn doom(history: &mut History) {
    (history.writes[1].version, history.records[1].version) = (DOOMED, Some(DOOMED));
    history.runs[1].version = DOOMED;
}

fn the_checker_knows_harm_from_a_paced_change(_: &Lab) {
    // The first instance is down from 202, and has started again at 204.
    breaks(&[], WEB, |h| sibling(h, 207.0));
    breaks(&["P9"], WEB, |h| sibling(h, 203.0));
    breaks(&["P9"], WEB, |h| sibling(h, 204.2));
    breaks(&[], WEB, |h| {
        sibling(h, 203.0);
        h.absences.push(span(202.5, 203.5));
    });
    breaks(&["P9"], WEB, |h| {
        sibling(h, 203.0);
        let elsewhere = Span {
            host: 2,
            ..span(202.5, 203.5)
        };
        h.absences.push(elsewhere);
    });

    breaks(&["P9"], PLAIN, go_back);
    breaks(&[], PLAIN, |h| {
        go_back(h);
        command(h, Verb::Rollback, 2, true);
    });
    breaks(&["writes"], PLAIN, |h| command(h, Verb::Rollback, 2, true));
    // A version that comes back with no rollout needs a rollback at that very time.
    for (sent, broken) in [(490.0, &[][..]), (300.0, &["writes"])] {
        breaks(broken, PLAIN, |h| {
            command(h, Verb::Rollback, 2, false);
            (h.writes[2].sent, h.writes[2].returned) = (sent, Some(sent + 1.0));
            go_back(h);
            h.records[2].by_rollout = false;
        });
    }
    breaks(&[], PLAIN, |h| {
        doom(h);
        go_back(h);
    });
    breaks(&["P9"], PLAIN, doom);
}

/// `health` on host 0 exits with 0 at `time`.
fn all_well(history: &mut History, time: f64) {
    history.answers.push(Answer {
        span: span(time, time + 0.5),
        all_well: true,
        said: String::new(),
    });
}

fn the_checker_knows_when_all_is_not_well(_: &Lab) {
    let during = |kind, host| {
        move |history: &mut History| {
            let span = Span {
                host,
                ..span(300.0, 330.0)
            };
            history.faults.push(Fault { kind, span });
            all_well(history, 320.0);
        }
    };
    breaks(&[], PLAIN, |h| all_well(h, 320.0));
    breaks(&[], PLAIN, during(Kind::Partition, 1));
    for kind in [
        Kind::Partition,
        Kind::FullDisk,
        Kind::FullEtcd,
        Kind::StalledEtcdFollower,
    ] {
        breaks(&["P10"], PLAIN, during(kind, 0));
    }
    // It is wanted from 101, and runs from 104.
    breaks(&["P10"], PLAIN, |h| all_well(h, 102.0));
    let fenced_off = |history: &mut History| {
        let (kind, span) = (Kind::FrozenAgent, span(395.0, 490.0));
        history.faults.push(Fault { kind, span });
        succeed(history, 0, 400.0);
        all_well(history, 420.0);
    };
    breaks(&[], &[FENCED], fenced_off);
    breaks(&["P10"], &[FENCED], |h| {
        fenced_off(h);
        h.absences.push(span(410.0, 495.0));
    });
    let mut history = good(&[GLOBAL]);
    history.absences.push(span(310.0, 400.0));
    all_well(&mut history, 320.0);
    let found = check::safety(&history);
    assert!(
        matches!(&found[..], [only] if only.promise == "P10"),
        "{found:#?}"
    );

    breaks(&["P5"], PLAIN, |h| {
        all_well(h, 990.0);
        h.answers[0].all_well = false;
    });
}

/// The job of each version succeeds before the instance changes. That serves on port 61000.
fn release(history: &mut History) {
    for index in 0..2 {
        let (version, sent) = (history.writes[index].version, history.writes[index].sent);
        history.writes[index].units = &RELEASE[..2];
        history.runs[index].port = Some(61_000);
        let mut record = history.records[index].clone();
        record.unit = JOB.into();
        history.records.push(record);
        history.jobs.push(Run {
            unit: JOB.into(),
            version,
            first: sent + 1.0,
            last: sent + 1.5,
            succeeded: Some(sent + 1.5),
            ..Run::default()
        });
    }
    history.endpoints = [(0, 61_000)].into();
    history.lists = vec![("a file".into(), history.endpoints.clone())];
}

/// The second version's job runs again at 495.
fn run_job_again(history: &mut History) {
    let mut job = history.jobs[1].clone();
    (job.first, job.last, job.succeeded) = (495.0, 496.0, Some(496.0));
    history.jobs.push(job);
}

#[track_caller]
fn release_breaks(promises: &[&str], change: impl FnOnce(&mut History)) {
    breaks(promises, &RELEASE[1..2], |history| {
        release(history);
        change(history);
    });
}

fn the_checker_knows_a_release_that_is_out_of_order(_: &Lab) {
    release_breaks(&[], |_| {});

    let repeated = |is_asked, was_lost| {
        move |history: &mut History| {
            if is_asked {
                command(history, Verb::Apply, 2, true);
            }
            if was_lost {
                history.absences.push(span(201.6, 220.0));
            }
            run_job_again(history);
        }
    };
    release_breaks(&[], repeated(true, true));
    release_breaks(&["once"], repeated(false, true));
    release_breaks(&["once"], repeated(true, false));
    release_breaks(&["order", "once"], |h| _ = h.jobs.pop());

    release_breaks(&["order"], |h| h.jobs[0].succeeded = Some(105.0));
    release_breaks(&["order"], |h| h.jobs[1].succeeded = Some(203.0));
    release_breaks(&[], |h| {
        h.jobs[1].succeeded = Some(203.0);
        h.drains.push(span(200.0, 220.0));
    });

    release_breaks(&["endpoints"], |h| h.endpoints.clear());
    release_breaks(&["endpoints"], |h| _ = h.lists[0].1.insert((1, 61_000)));
    release_breaks(&["endpoints"], |h| h.runs[0].stopped_listed = true);
    let cut_off = |host| {
        move |history: &mut History| {
            history.runs[0].stopped_listed = true;
            let (kind, span) = (
                Kind::Partition,
                Span {
                    host,
                    ..span(196.0, 201.0)
                },
            );
            history.faults.push(Fault { kind, span });
        }
    };
    release_breaks(&[], cut_off(0));
    release_breaks(&["endpoints"], cut_off(1));
}
