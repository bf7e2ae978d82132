//! What a unit's text says about the life that it should lead.

use super::change::{Kind, Row};
use super::observed::Reached;
use fleet_model::readiness::{Role, can_reload, remains_after_exit};
use fleet_model::{Rules, UnitFile, UnitName};
use std::time::Duration;

/// With `ReadySec=0`, a crash loop would otherwise be ready in each of its runs.
const SHORTEST_WHOLE_RUN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct Nature {
    pub role: Role,
    kind: Kind,
    /// A oneshot that does not stay active.
    pub ends_with_its_job: bool,
    /// No oneshot, but nothing in its text says that it is a daemon.
    pub may_run_to_an_end: bool,
    /// A timer whose last run systemd keeps on the disk.
    pub is_persistent: bool,
    /// `FinishSec=`.
    pub finish_time: Duration,
    /// How long it must stay up to be ready.
    pub ready_time: Duration,
    /// `MoveAfterFailures=`, or 0.
    pub move_after_failures: u32,
    /// `RunOnce=`.
    pub runs_once: bool,
    pub can_reload: bool,
    has_condition: bool,
    has_exec_condition: bool,
}

impl Nature {
    pub fn of(name: &UnitName, file: &UnitFile, rules: &Rules) -> Self {
        let role = Role::of(name, file);
        let mut options = file.options().iter();
        let last = |key| file.values("Service", key).last().unwrap_or_default();
        Self {
            role,
            kind: Kind::of(name, role),
            ends_with_its_job: last("Type") == "oneshot" && !remains_after_exit(file),
            may_run_to_an_end: name.kind() == "service"
                && role == Role::Lasting
                && matches!(last("Type"), "" | "simple" | "exec" | "idle")
                && last("Restart") != "always"
                && !rules.update.finish.is_zero()
                && !remains_after_exit(file),
            is_persistent: file.is_on("Timer", "Persistent") && has_calendar(file),
            finish_time: rules.update.finish,
            ready_time: match role {
                Role::Trigger => Duration::ZERO,
                Role::Job | Role::Lasting => rules.update.ready,
            },
            move_after_failures: rules.demands.move_after_failures.unwrap_or(0),
            runs_once: rules.start.once,
            can_reload: can_reload(file),
            has_condition: options
                .any(|option| option.section == "Unit" && option.name.starts_with("Condition")),
            has_exec_condition: file.values("Service", "ExecCondition").next().is_some(),
        }
    }

    pub fn row(&self) -> Row {
        self.kind.row()
    }

    /// How long it must stay up after a failure to be ready again.
    pub fn recovery_time(&self) -> Duration {
        self.ready_time.max(SHORTEST_WHOLE_RUN)
    }

    /// Whether a start that ended well, and left the unit inactive, was stopped by a condition.
    pub fn was_skipped(&self, reached: Option<Reached>) -> bool {
        // A job that runs to its end is never active either.
        let by_exec_condition = self.has_exec_condition && self.role != Role::Job;
        match reached {
            Some(Reached::Nothing) => true,
            Some(Reached::Activating) => by_exec_condition,
            Some(Reached::Active) => false,
            // With no evidence, a version gets the benefit of the doubt.
            None => self.has_condition || by_exec_condition,
        }
    }
}

/// Of a timer. An empty value resets the list.
pub(super) fn has_calendar(file: &UnitFile) -> bool {
    let last = file.values("Timer", "OnCalendar").last();
    last.is_some_and(|it| !it.is_empty())
}
