//! Collects the scenarios of all themes and runs each in a lab of its own.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use inventory;
use libtest_mimic::{Arguments, Failed, Trial};

use crate::{Lab, Suite};

/// Scenarios mostly wait, so more run at once than a small machine has cores.
const SIDE_BY_SIDE: usize = 3;
const SLOWEST: usize = 30;

/// Lists the scenarios of a theme: functions that take a `&Lab`, each after its marks, if any.
///
/// ```text
/// scenarios![survives_a_reload, #[main] survives_a_power_cut, #[long] #[peer] migrates];
/// ```
#[macro_export]
macro_rules! scenarios {
    ($($(#[$mark:ident])* $story:ident),* $(,)?) => {$(
        $crate::runner::inventory::submit! {
            $crate::runner::Scenario::new(concat!(module_path!(), "::", stringify!($story)), $story)
                $(.$mark())*
        }
    )*};
}

pub struct Scenario {
    path: &'static str,
    story: fn(&Lab),
    main: bool,
    long: bool,
    peer: bool,
    rpm: bool,
}

inventory::collect!(Scenario);

impl Scenario {
    pub const fn new(path: &'static str, story: fn(&Lab)) -> Self {
        Self {
            path,
            story,
            main: false,
            long: false,
            peer: false,
            rpm: false,
        }
    }

    /// Under `--all` it runs on Debian 13 too.
    pub const fn main(self) -> Self {
        Self { main: true, ..self }
    }

    /// It runs only under `--all`, or when asked for by name.
    pub const fn long(self) -> Self {
        Self { long: true, ..self }
    }

    /// It needs fleet 1.0's programs in `FLEET_PEER`.
    pub const fn peer(self) -> Self {
        Self { peer: true, ..self }
    }

    /// It needs the .rpm, which `tests/run` builds only then.
    pub const fn rpm(self) -> Self {
        Self { rpm: true, ..self }
    }

    fn trial(&'static self, suite: Suite) -> Trial {
        let name = self
            .path
            .split_once("::")
            .map_or(self.path, |(_program, name)| name);
        let name = match suite {
            Suite::Bookworm => name.to_owned(),
            other => format!("{name}@{}", other.name()),
        };
        let trial = Trial::test(name.clone(), move || {
            let began = Instant::now();
            let outcome = play(self.story, suite);
            TIMES.lock().unwrap().push((began.elapsed(), name));
            outcome
        });
        if self.rpm {
            trial.with_kind("rpm")
        } else {
            trial
        }
    }
}

/// The `main` of the scenario program. It takes libtest's arguments, and `FLEET_ALL=1` for `--all`.
pub fn main() -> ExitCode {
    let mut args = Arguments::from_args();
    args.test_threads.get_or_insert(SIDE_BY_SIDE);
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let (all, suite) = (is_set("FLEET_ALL"), Suite::from_env());

    let (mut trials, mut not_run) = (Vec::new(), Vec::new());
    for scenario in inventory::iter::<Scenario> {
        if scenario.long && !all && args.filter.is_none() {
            continue;
        }
        let also = (all && scenario.main && suite != Suite::Trixie).then_some(Suite::Trixie);
        let runnable = !scenario.peer || is_set("FLEET_PEER");
        let list = if runnable { &mut trials } else { &mut not_run };
        list.extend(
            [suite]
                .into_iter()
                .chain(also)
                .map(|suite| scenario.trial(suite)),
        );
    }
    for list in [&mut trials, &mut not_run] {
        list.retain(|trial| !args.is_filtered_out(trial));
        list.sort_by(|a, b| a.name().cmp(b.name()));
    }
    if trials.is_empty() && not_run.is_empty() {
        eprintln!("No scenario matches. `tests/run --list` shows them all.");
        return ExitCode::FAILURE;
    }

    record_panics();
    let result = libtest_mimic::run(&args, trials);
    for trial in &not_run {
        println!("not run, since FLEET_PEER is unset: {}", trial.name());
    }
    print_slowest();
    result.exit_code()
}

static TIMES: Mutex<Vec<(Duration, String)>> = Mutex::new(Vec::new());

/// So that whoever adds a scenario sees which others to mark as long.
fn print_slowest() {
    let mut times = TIMES.lock().unwrap();
    times.sort();
    println!("The slowest:");
    for (time, name) in times.iter().rev().take(SLOWEST) {
        println!("{:5} s  {name}", time.as_secs());
    }
}

thread_local! {
    /// The panics of the scenario on this thread; `None` on threads that play none.
    static PANICS: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Keeps each panic, with its line, for the report of its own scenario.
fn record_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.with_borrow_mut(|panics| match panics {
            Some(panics) => panics.push_str(&format!("{panic}\n")),
            None => print(panic),
        });
    }));
}

fn play(story: fn(&Lab), suite: Suite) -> Result<(), Failed> {
    PANICS.set(Some(String::new()));
    let report = match catch_unwind(|| Lab::new(suite)) {
        Ok(lab) => catch_unwind(AssertUnwindSafe(|| story(&lab))).map_err(|_| lab.report()),
        Err(_) => Err(String::new()),
    };
    let panics = PANICS.take().unwrap_or_default();
    report.map_err(|report| format!("{panics}\n{report}").into())
}
