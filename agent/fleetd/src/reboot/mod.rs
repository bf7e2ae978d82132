//! A machine's part in a rolling reboot. It has a thread only while it has a duty.

mod command;
pub mod quorum;

use crate::log::{self, Topic};
use crate::schema::Key;
use crate::shared::{Shared, Standing, lock};
use crate::store::{self, Outcome};
use fleet_model::reboot::{Answer, Reboot};
use fleet_planner::place::reboot::{Duty, duty};
use fleet_protocol::reboot::{call_key, put};
use fleet_protocol::view::{View, at};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Between looks at a command that runs, or at a store that does not answer.
const PAUSE: Duration = Duration::from_millis(250);
/// Between surveys of etcd's members.
const QUORUM_PAUSE: Duration = Duration::from_secs(1);

/// Counts the calls. The thread of an earlier one ends.
static CALLS: AtomicU64 = AtomicU64::new(0);
/// The id of the reboot for which systemd has been told. It also makes the threads take turns.
static TOLD: Mutex<Option<u64>> = Mutex::new(None);

/// An answer, with its detail.
type Said = (Answer, String);
const DONE: Said = (Answer::Done, String::new());

/// Sees to this machine's duty, if the key calls it to one.
pub fn notice(shared: &Arc<Shared>, key: &str) {
    if key != call_key(&shared.id) {
        return;
    }
    let (shared, call) = (shared.clone(), CALLS.fetch_add(1, Ordering::Relaxed) + 1);
    let work = move || {
        let _busy = shared.activity.begin();
        while CALLS.load(Ordering::Relaxed) == call {
            match attend(&shared) {
                Ok(None) => return,
                Ok(Some(pause)) => std::thread::sleep(pause),
                Err(error) => {
                    log::debug(Topic::Store, error);
                    std::thread::sleep(QUORUM_PAUSE);
                }
            }
        }
    };
    let thread = std::thread::Builder::new().name("reboot".into());
    if let Err(error) = thread.spawn(Box::new(work) as Box<dyn FnOnce() + Send>) {
        log::warning(
            Topic::Agent,
            format_args!("cannot see to the reboot: {error}"),
        )
        .send();
    }
}

/// Does what the record asks for now, and says how soon to look again.
fn attend(shared: &Shared) -> store::Result<Option<Duration>> {
    let mut told = lock(&TOLD);
    let boot_id = {
        let local = shared.local();
        // Until then the store may be a restored one, or lack the statuses of this boot.
        if local.standing != Standing::Joined || local.hold.is_some() {
            return Ok(Some(PAUSE));
        }
        local.machine.boot_id.clone()
    };
    let view = View::from(shared.store.read(&[at(Key::Reboot)])?);
    let Ok(Some(old)) = view.get::<Reboot>(&Key::Reboot) else {
        return Ok(None);
    };
    let mut new = old.clone();
    let (said, pause) = match duty(&old, &shared.id, &boot_id) {
        None => return Ok(None),
        Some(Duty::JudgeQuorum) => (Some(quorum::judge(shared)), QUORUM_PAUSE),
        Some(Duty::Run(text)) => (command::run(&old, text, &mut new.output), PAUSE),
        Some(Duty::Reboot) if *told == Some(old.id) => (Some(DONE), PAUSE),
        Some(Duty::Reboot) => match quorum::judge(shared) {
            (Answer::Done, _) => {
                let said = reboot();
                *told = (said == DONE).then_some(old.id);
                (Some(said), PAUSE)
            }
            needed => (Some(needed), PAUSE),
        },
        Some(Duty::Report) => (Some(DONE), PAUSE),
    };
    if let Some((answer, detail)) = said {
        (new.answer, new.detail) = (Some(answer), detail);
    }
    let is_late = new != old && shared.store.commit(&put(&view, &new))? == Outcome::Conflict;
    Ok(Some(if is_late { Duration::ZERO } else { pause }))
}

/// Safe to repeat within one boot.
fn reboot() -> Said {
    log::info(Topic::Agent, "rebooting, as `fleetctl reboot` asked").send();
    match succeed("systemctl", &["reboot"]) {
        // The shutdown may have ended `systemctl` itself, or an earlier call have begun it.
        Err(why) if says("systemctl", &["is-system-running"]) != "stopping" => {
            (Answer::Failed, format!("it refused to reboot: {why}"))
        }
        _ => DONE,
    }
}

pub(crate) fn succeed(program: &str, words: &[&str]) -> Result<(), String> {
    match output(program, words) {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        Err(error) => Err(format!("cannot run {program}: {error}")),
    }
}

/// Its standard output, whatever its exit status.
fn says(program: &str, words: &[&str]) -> String {
    let stdout = output(program, words)
        .map(|it| it.stdout)
        .unwrap_or_default();
    String::from_utf8_lossy(&stdout).trim().to_owned()
}

fn output(program: &str, words: &[&str]) -> std::io::Result<Output> {
    let mut command = Command::new(program);
    // The agent's own variables would let the child speak for it to systemd.
    command.env_clear();
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(words).output()
}
