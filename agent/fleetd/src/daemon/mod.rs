//! The agent as a service: start-up, notifications, signals, and the exit when idle.

mod heap;
mod late_var;
pub(crate) mod pause;
mod reload;
mod sockets;
mod start;
mod status;

pub use late_var::move_snapshot;
pub use reload::{check as check_settings, request as request_reload};
pub(crate) use start::machine_id;
pub use start::{Failure, configuration};

use crate::agent::Agent;
use crate::api;
use crate::ask::FloodGuard;
use crate::hostname::HostnameWatch;
use crate::log::{self, Topic};
use crate::shared::Shared;
use crate::systemd::Manager;
use sd_notify::NotifyState;
use sockets::Sockets;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// `EX_CONFIG`. `fleet.service` is not restarted after it.
const EXIT_SETTINGS: u8 = 78;
/// How long each part of an orderly stop may take. Cutting one short loses nothing.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
enum Ending {
    Stopped,
    Idle,
    /// Settings changed that the loops were built on.
    Reexecute,
}

pub fn run(config_path: Option<&Path>) -> ExitCode {
    let sockets = Sockets::inherit();
    let program = std::env::current_exe();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let ending = runtime.map_err(Failure::from).and_then(|runtime| {
        let ending = runtime.block_on(serve(config_path, &sockets));
        // Loops that are still in a call go with the process.
        std::mem::forget(runtime);
        ending
    });
    // The mask, and any signal that it holds back, outlast `exec`.
    let _ = reload::deferred_signals().thread_block();
    let failure = match (ending, program) {
        (Ok(Ending::Stopped | Ending::Idle), _) => return ExitCode::SUCCESS,
        (Ok(Ending::Reexecute), Ok(program)) => match sockets.keep_across_exec() {
            Ok(()) => Command::new(program)
                .args(std::env::args_os().skip(1))
                .exec()
                .into(),
            Err(error) => error.into(),
        },
        (Ok(Ending::Reexecute), Err(error)) => error.into(),
        (Err(failure), _) => failure,
    };
    log::error(Topic::Agent, &failure).send();
    notify(NotifyState::Status(
        &failure.to_string().replace(char::is_control, " "),
    ));
    sockets.turn_away(&failure.to_string());
    match failure {
        Failure::Settings(_) => ExitCode::from(EXIT_SETTINGS),
        Failure::Passing(_) => ExitCode::FAILURE,
    }
}

async fn serve(config_path: Option<&Path>, sockets: &Sockets) -> Result<Ending, Failure> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut dump = signal(SignalKind::user_defined1())?;
    // Before SIGTERM gets a handler, so that a stop need not wait for it.
    let unpaused = pause::wait();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let _ = reload::deferred_signals().thread_unblock();

    let config = configuration(config_path)?;
    log::set_verbose(config.verbosity > 0);
    // Until the process ends, since its loops may outlast this function.
    std::mem::forget(start::sole_agent()?);
    drop(unpaused);
    let mut hostname = HostnameWatch::new();
    let (id, machine) = start::identity()?;
    start::check_enrolment(&config, &id)?;
    let systemd = Manager::new(
        tokio::runtime::Handle::current(),
        config.units_directory.clone(),
    );
    let shared = Arc::new(Shared::new(id, start::store(&config)?, config));
    if let Some(address) = sockets.public_tcp() {
        shared.tcp_socket.get_or_init(|| address);
    }
    let agent = Agent::start(&shared, Path::new("/"), machine, Box::new(systemd))?;
    let (stop_api, api_stopped) = tokio::sync::watch::channel(false);
    let api = tokio::spawn(api::serve(shared.clone(), sockets.copies()?, api_stopped));
    reload::answer("");
    notify(NotifyState::Ready);

    let (store, watchdog) = (shared.store.describe(), sd_notify::watchdog_enabled());
    let (mut shown, mut ping_at) = (String::new(), Instant::now());
    let mut trim_at: Option<Instant> = None;
    let mut floods = FloodGuard::default();
    let (ending, why) = loop {
        floods.follow(&shared);
        let line = status::line(&store, &shared.local());
        if line != shown {
            notify(NotifyState::Status(&line));
            shown = line;
        }
        let idle_in = idle_in(&shared).filter(|_| !sockets.is_empty());
        if idle_in == Some(Duration::ZERO) {
            break (Ending::Idle, "Idle; fleet.socket starts the agent again");
        }
        tokio::select! {
            () = shared.changed.notified() => {
                trim_at.get_or_insert_with(|| Instant::now() + heap::TRIM_DELAY);
            }
            () = floods.tick() => {}
            name = hostname.changed() => agent.renamed(name),
            () = sleep_until(trim_at.unwrap_or_else(Instant::now)), if trim_at.is_some() => {
                trim_at = None;
                heap::trim();
            }
            () = sleep(idle_in.unwrap_or_default()), if idle_in.is_some() => {}
            () = sleep_until(ping_at), if watchdog.is_some() => {
                ping_at = Instant::now() + watchdog.unwrap_or_default() / 2;
                // Requests that change nothing leave freed memory too.
                if watchdog.is_some_and(|it| shared.activity.idle_for() < it) {
                    heap::trim();
                }
                if !agent.is_hung() {
                    notify(NotifyState::Watchdog);
                }
            }
            _ = hangup.recv() => if !reload::apply(config_path, &shared, &agent) {
                break (Ending::Reexecute, "Starting afresh with new settings");
            },
            _ = dump.recv() => drop(writeln!(std::io::stdout(), "{}", crate::fleet1::dump(&shared))),
            _ = terminate.recv() => break (Ending::Stopped, "Stopped"),
            _ = interrupt.recv() => break (Ending::Stopped, "Stopped"),
        }
    };
    log::info(
        Topic::Agent,
        format_args!("{why}; units are left as they are"),
    )
    .send();
    notify(NotifyState::Status(&format!("{why}; using {store}")));
    if ending != Ending::Reexecute {
        notify(NotifyState::Stopping);
    }
    stop_api.send_replace(true);
    let _ = timeout(STOP_PATIENCE, api).await;
    // A request that came in at the last moment has left work that nothing else would wake us for.
    let interrupted = ending == Ending::Idle && idle_in(&shared) != Some(Duration::ZERO);
    let _ = timeout(STOP_PATIENCE, agent.stop()).await;
    if interrupted {
        return Err(Failure::Passing(
            "a request arrived as the agent went idle; starting again".into(),
        ));
    }
    Ok(ending)
}

/// How long until the agent has been idle for long enough, if it may exit at all.
fn idle_in(shared: &Shared) -> Option<Duration> {
    let config = shared.config();
    let may_exit = config.etcd.is_none() && !config.idle_timeout.is_zero();
    may_exit.then(|| {
        config
            .idle_timeout
            .saturating_sub(shared.activity.idle_for())
    })
}

/// Outside a service there is nobody to tell.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}
