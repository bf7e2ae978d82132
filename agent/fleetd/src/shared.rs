//! What the API, the engine and the node have in common.

use crate::config::Config;
use crate::metrics::Metrics;
use crate::store::Store;
use fleet_model::{Machine, MachineId, Status, UnitName};
use fleet_planner::converge::Report;
pub use fleet_protocol::member::Standing;
use std::collections::{BTreeMap, btree_map};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub struct Shared {
    pub id: MachineId,
    pub store: Arc<dyn Store>,
    pub metrics: Metrics,
    pub activity: Activity,
    pub artifacts: crate::artifacts::Keeper,
    /// The API's socket on TCP, if it has one that other machines can reach.
    pub tcp_socket: std::sync::OnceLock<std::net::SocketAddr>,
    /// Signalled when the status line may have changed.
    pub changed: tokio::sync::Notify,
    pub(crate) secrets: crate::secrets::duties::Keeper,
    config: Mutex<Arc<Config>>,
    local: Mutex<Local>,
    local_changed: Condvar,
}

/// What this machine knows of itself without the store.
#[derive(Clone, Debug, Default)]
pub struct Local {
    pub standing: Standing,
    pub machine: Machine,
    pub units: Statuses,
    pub hold: Option<fleet_model::HoldCause>,
    pub leading: bool,
    /// Why systemd cannot be reached, if it cannot.
    pub systemd_trouble: Option<String>,
}

/// Those of the node's last report, which has no need of a second copy.
#[derive(Clone, Debug, Default)]
pub struct Statuses(pub Arc<Report>);

impl Deref for Statuses {
    type Target = BTreeMap<UnitName, Status>;

    fn deref(&self) -> &Self::Target {
        &self.0.units
    }
}

impl DerefMut for Statuses {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut Arc::make_mut(&mut self.0).units
    }
}

impl<'a> IntoIterator for &'a Statuses {
    type Item = (&'a UnitName, &'a Status);
    type IntoIter = btree_map::Iter<'a, UnitName, Status>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Shared {
    pub fn new(id: MachineId, store: Arc<dyn Store>, config: Config) -> Self {
        let metrics = Metrics::default();
        Self {
            id,
            store: metrics.meter(store),
            metrics,
            activity: Activity::default(),
            artifacts: Default::default(),
            tcp_socket: Default::default(),
            changed: tokio::sync::Notify::new(),
            secrets: Default::default(),
            config: Mutex::new(Arc::new(config)),
            local: Mutex::default(),
            local_changed: Condvar::new(),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        lock(&self.config).clone()
    }

    pub fn place_settings(&self) -> fleet_planner::place::Settings {
        let config = self.config();
        fleet_planner::place::Settings {
            alone: config.etcd.is_none(),
            agent_ttl: config.agent_ttl,
            fence_grace: config.fence_grace,
        }
    }

    pub fn set_config(&self, config: Config) {
        *lock(&self.config) = Arc::new(config);
    }

    pub fn local(&self) -> MutexGuard<'_, Local> {
        lock(&self.local)
    }

    pub fn set_standing(&self, standing: Standing) {
        self.update(|local| local.standing = standing);
        self.local_changed.notify_all();
    }

    pub fn update(&self, change: impl FnOnce(&mut Local)) {
        change(&mut self.local());
        self.changed.notify_one();
    }

    /// The standing, once it is no longer `Starting` or `patience` has run out.
    pub fn standing(&self, patience: Duration) -> Standing {
        let starting = |local: &mut Local| local.standing == Standing::Starting;
        let waited = self
            .local_changed
            .wait_timeout_while(self.local(), patience, starting);
        let (local, _) = waited.unwrap_or_else(PoisonError::into_inner);
        local.standing.clone()
    }
}

/// Whether the agent has work in hand, which decides when it may exit.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<(usize, Instant)>>);

/// The agent is busy for as long as one of these lives.
pub struct Busy(Activity);

impl Default for Activity {
    fn default() -> Self {
        Self(Arc::new(Mutex::new((0, Instant::now()))))
    }
}

impl Activity {
    pub fn begin(&self) -> Busy {
        lock(&self.0).0 += 1;
        Busy(self.clone())
    }

    /// Zero while the agent is busy.
    pub fn idle_for(&self) -> Duration {
        match *lock(&self.0) {
            (0, since) => since.elapsed(),
            _ => Duration::ZERO,
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = lock(&self.0.0);
        *activity = (activity.0 - 1, Instant::now());
    }
}

/// A panic ends the process, so a poisoned lock is never met outside tests.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
