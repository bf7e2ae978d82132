//! Constant requests from `hey`, sent from the switch.

use nix::sys::signal::Signal;

use crate::{Job, Lab};

/// Each client waits this long for an answer, which is longer than `ForwardWaitSec=`.
const PATIENCE_SECS: u32 = 40;
pub const CLIENTS: usize = 4;
const REQUESTS_A_SECOND_EACH: u32 = 10;

pub struct Load(Job);

/// What became of the requests.
#[derive(Debug)]
pub struct Tally {
    /// With the status 200.
    pub answered: usize,
    pub lost: usize,
    /// hey's own report.
    pub report: String,
}

impl Lab {
    /// Begins to ask for the URL, each time on a new connection.
    #[track_caller]
    pub fn load(&self, url: &str) -> Load {
        Load(self.spawn_on_switch(format!(
            "exec hey -z 20m -c {CLIENTS} -q {REQUESTS_A_SECOND_EACH} -t {PATIENCE_SECS} \
             -disable-keepalive {url}"
        )))
    }
}

impl Load {
    /// Waits for the requests that are in flight.
    #[track_caller]
    pub fn stop(mut self) -> Tally {
        assert!(self.0.is_running(), "hey has ended: {}", self.0.stderr());
        self.0.signal(Signal::SIGINT);
        let report = self.0.wait().stdout;
        let (_, counts) = (report.split_once("Status code distribution:"))
            .unwrap_or_else(|| panic!("hey gave no report:\n{report}"));
        let (statuses, errors) = counts
            .split_once("Error distribution:")
            .unwrap_or((counts, ""));
        let number = |word: Option<&str>| word?.trim_matches(['[', ']']).parse::<usize>().ok();
        let (mut answered, mut lost) = (0, 0);
        // A line reads `[STATUS] COUNT responses`, or `[COUNT] ERROR`.
        for mut words in statuses.lines().map(str::split_whitespace) {
            match (number(words.next()), number(words.next())) {
                (Some(200), Some(count)) => answered += count,
                (_, count) => lost += count.unwrap_or(0),
            }
        }
        lost += (errors.lines())
            .filter_map(|line| number(line.split_whitespace().next()))
            .sum::<usize>();
        Tally {
            answered,
            lost,
            report,
        }
    }

    #[track_caller]
    pub fn assert_none_lost(self) {
        let tally = self.stop();
        assert!(tally.lost == 0 && tally.answered > 0, "{}", tally.report);
        println!("{} requests, none lost", tally.answered);
    }
}
