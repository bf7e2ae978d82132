//! Works out how one run of a job ends, from what systemd says about it. No I/O.

use crate::systemd::failure::describe_end;
use fleet_model::readiness::{ActiveState, SubState};
use fleet_model::trigger::End;
use nix::libc::CLD_EXITED;

/// A service's properties, as systemd last gave them.
#[derive(Clone, Debug, Default)]
pub struct Service {
    pub state: ActiveState,
    pub sub: SubState,
    /// 0 if it has none.
    pub job: u32,
    pub main_pid: u32,
    /// When it last left `inactive`, in microseconds since 1970.
    pub left_inactive_us: u64,
    /// When its conditions were last checked, or 0.
    pub checked_us: u64,
    pub exit: Exit,
}

/// systemd's `Result`, with the `waitid` code and status of the main process.
#[derive(Clone, Debug, Default)]
pub struct Exit {
    pub result: String,
    pub code: i32,
    pub status: i32,
}

impl Service {
    /// Whether a run is under way. The pause before a `Restart=` lies between two.
    pub fn is_running(&self) -> bool {
        self.state.is_running() && self.sub == SubState::Other
    }

    /// A time before the first line that the present run has logged. systemd forks before it notes
    /// the new state, so that may be later than the line. It checks the conditions before it forks.
    pub fn began_us(&self) -> u64 {
        match self.checked_us {
            0 => self.left_inactive_us,
            checked => checked.min(self.left_inactive_us),
        }
    }

    /// It has ended, and `RemainAfterExit=` keeps it active.
    pub fn remains(&self) -> bool {
        self.sub == SubState::Exited
    }
}

impl Exit {
    pub fn end(&self) -> End {
        let Self { result, code, .. } = self;
        let number = u8::try_from(self.status).unwrap_or(1);
        // Where another command failed, the main process says nothing about the cause.
        let (status, cause) = match (result.as_str(), describe_end(result, *code, self.status)) {
            ("success", _) => return End::Succeeded,
            ("exec-condition", _) => return End::Skipped,
            (_, Some(end)) if *code == CLD_EXITED => (number, format!("{result}, {end}")),
            (_, Some(end)) => (number.saturating_add(128), format!("{result}, {end}")),
            (_, None) => (1, result.clone()),
        };
        End::Failed { status, cause }
    }
}

/// The first run that ends after the start was asked for. What `Restart=` does next is another.
#[derive(Debug, Default)]
pub struct Course {
    /// The start job.
    job: u32,
    began: bool,
    /// A stop came while its program ran. systemd calls that a success if the program obeys.
    cut: bool,
}

impl Course {
    pub fn new(job: u32, began: bool) -> Self {
        let cut = false;
        Self { job, began, cut }
    }

    pub fn changed(&mut self, service: &Service) -> Option<End> {
        self.cut |= service.state == ActiveState::Deactivating
            && service.main_pid != 0
            && ![0, self.job].contains(&service.job);
        if service.is_running() {
            self.began = true;
            return None;
        }
        self.began.then(|| match self.cut {
            true => stopped(),
            false => service.exit.end(),
        })
    }

    /// systemd tells of a unit's state before it tells of the end of its job.
    pub fn job_ended(&mut self, id: u32, result: &str, service: &Service) -> Option<End> {
        match result {
            _ if id != self.job => None,
            "canceled" if self.began => {
                self.cut = true;
                None
            }
            _ if self.began => None,
            "done" | "skipped" => Some(End::Skipped),
            "failed" if service.state == ActiveState::Failed => Some(service.exit.end()),
            result => Some(not_run(result)),
        }
    }

    /// Whether the run has come and gone with no word of it.
    pub fn was_missed(&self, service: &Service) -> bool {
        !self.began && !service.is_running() && (self.job == 0 || service.job != self.job)
    }
}

pub fn stopped() -> End {
    failed("it was stopped before its end")
}

/// For a start job that ended with this result before anything ran.
pub fn not_run(result: &str) -> End {
    match result {
        "dependency" => failed("a unit that it requires failed to start"),
        "assert" => failed(
            "one of its Assert settings does not hold, or fleet holds it back because it is \
             leaving or may have moved",
        ),
        "canceled" => stopped(),
        result => failed(&format!("its start job ended with the result {result}")),
    }
}

fn failed(cause: &str) -> End {
    let (status, cause) = (1, cause.to_owned());
    End::Failed { status, cause }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nix::libc::CLD_KILLED;

    const JOB: u32 = 7;

    fn service(active: &str, sub: &str, result: &str) -> Service {
        Service {
            state: ActiveState::of(active),
            sub: SubState::of(sub),
            exit: Exit {
                result: result.into(),
                ..Exit::default()
            },
            ..Service::default()
        }
    }

    #[test]
    fn the_status_is_the_programs_only_where_the_program_is_the_cause() {
        for (result, code, status, expected) in [
            ("exit-code", CLD_EXITED, 42, (42, "exit-code, status 42")),
            ("signal", CLD_KILLED, 9, (137, "signal, SIGKILL")),
            ("exit-code", CLD_EXITED, 0, (1, "exit-code")),
            ("exit-code", CLD_KILLED, 15, (1, "exit-code")),
            ("timeout", CLD_KILLED, 15, (1, "timeout")),
        ] {
            let result = result.into();
            let exit = Exit {
                result,
                code,
                status,
            };
            let (status, cause) = (expected.0, expected.1.into());
            assert_eq!(exit.end(), End::Failed { status, cause });
        }
    }

    #[test]
    fn a_run_begins_before_systemd_forks() {
        for (checked_us, left_inactive_us, began) in [(5, 9, 5), (0, 9, 9), (12, 9, 9)] {
            let service = Service {
                checked_us,
                left_inactive_us,
                ..Service::default()
            };
            assert_eq!(service.began_us(), began);
        }
    }

    #[test]
    fn what_an_earlier_run_left_is_not_this_ones_end() {
        let mut course = Course::new(JOB, false);
        for earlier in [
            service("failed", "failed", "exit-code"),
            service("activating", "auto-restart", "exit-code"),
        ] {
            assert_eq!(course.changed(&earlier), None);
            assert_eq!(course.job_ended(JOB - 1, "failed", &earlier), None);
        }
        let running = service("active", "running", "success");
        assert_eq!(course.changed(&running), None);
        assert_eq!(course.job_ended(JOB, "done", &running), None);
        let over = service("active", "exited", "success");
        assert_eq!(course.changed(&over), Some(End::Succeeded));
    }

    #[test]
    fn a_run_is_missed_only_once_its_job_is_gone() {
        let (course, mut idle) = (Course::new(JOB, false), service("inactive", "dead", ""));
        assert!(course.was_missed(&idle));
        idle.job = JOB;
        assert!(!course.was_missed(&idle));
    }
}
