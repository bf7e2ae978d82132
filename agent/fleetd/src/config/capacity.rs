//! What the machine offers to `ReserveMemory=` and `ReserveCPU=`.

use super::Config;
use fleet_model::Resources;
use nix::unistd::{SysconfVar, sysconf};

impl Config {
    /// As configured, or else all of the machine's memory and every processor that is online.
    pub fn effective_capacity(&self) -> Resources {
        let measure = |name| {
            sysconf(name)
                .ok()
                .flatten()
                .and_then(|n| u64::try_from(n).ok())
                .unwrap_or(0)
        };
        let or = |configured, measured| {
            if configured == 0 {
                measured
            } else {
                configured
            }
        };
        let memory =
            measure(SysconfVar::_PHYS_PAGES).saturating_mul(measure(SysconfVar::PAGE_SIZE));
        Resources {
            memory: or(self.capacity.memory, memory),
            cpu: or(
                self.capacity.cpu,
                measure(SysconfVar::_NPROCESSORS_ONLN) * 1000,
            ),
        }
    }
}
