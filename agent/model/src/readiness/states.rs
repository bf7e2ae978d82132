//! systemd's words for a unit's state, as types. Both adapters read them through these: the one
//! for systemd itself, and the one for the statuses of older machines.

use crate::Status;

/// systemd's `ActiveState`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ActiveState {
    #[default]
    Inactive,
    Activating,
    /// Also while it reloads.
    Active,
    Deactivating,
    Failed,
    /// Any other, such as `maintenance`. The unit may have processes.
    Other,
}

impl ActiveState {
    pub fn of(word: &str) -> Self {
        match word {
            "inactive" => Self::Inactive,
            "activating" => Self::Activating,
            "active" | "reloading" | "refreshing" => Self::Active,
            "deactivating" => Self::Deactivating,
            "failed" => Self::Failed,
            _ => Self::Other,
        }
    }

    /// It is up, or on its way up or down.
    pub fn is_running(self) -> bool {
        !matches!(self, Self::Inactive | Self::Failed)
    }
}

/// A service's `SubState`, where it says more than its [`ActiveState`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SubState {
    /// It has ended, and `Restart=` will run it again.
    AwaitsRestart,
    /// It has ended, and `RemainAfterExit=` keeps it active.
    Exited,
    #[default]
    Other,
}

impl SubState {
    pub fn of(word: &str) -> Self {
        match word {
            "exited" => Self::Exited,
            // systemd 254 has four of these.
            _ if word.contains("auto-restart") => Self::AwaitsRestart,
            _ => Self::Other,
        }
    }
}

/// systemd's `LoadState`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoadState {
    Loaded,
    #[default]
    NotFound,
    Masked,
    Error,
    /// Any other, such as `bad-setting`.
    Other,
}

impl LoadState {
    pub fn of(word: &str) -> Self {
        match word {
            "loaded" => Self::Loaded,
            "not-found" => Self::NotFound,
            "masked" => Self::Masked,
            "error" => Self::Error,
            _ => Self::Other,
        }
    }
}

/// For counting and showing what runs. Whether a copy serves is [`Status::readiness`].
impl Status {
    /// `None` if the machine does not hold the unit.
    pub fn state(&self) -> Option<ActiveState> {
        (!self.active.is_empty()).then(|| ActiveState::of(&self.active))
    }

    pub fn is_up(&self) -> bool {
        self.state() == Some(ActiveState::Active)
    }

    /// It is up, or on its way up or down.
    pub fn is_running(&self) -> bool {
        self.state().is_some_and(ActiveState::is_running)
    }

    /// The machine holds it, and it does not run.
    pub fn has_ended(&self) -> bool {
        self.state().is_some_and(|state| !state.is_running())
    }
}
