//! Starts one job and watches it, on a connection of its own, so that the node is never held up.

use super::course::{Course, Service};
use super::logged;
use crate::inbox::wall_clock;
use fleet_model::UnitName;
use fleet_model::readiness::{ActiveState, SubState};
use fleet_model::trigger::{End, Run};
use futures_util::StreamExt;
use serde::Serialize;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;
use zbus::{Connection, DynamicType, Message, MessageStream, ObjectPath, Variant};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const JOB: &str = "org.freedesktop.systemd1.Job";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

/// A reload may spend 90 s in generators, and systemd answers nobody meanwhile.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// After this long with no signal systemd is asked, since it sends none while it re-executes.
const SILENCE: Duration = Duration::from_secs(2);

type Result<T> = std::result::Result<T, String>;
type Properties<'a> = HashMap<&'a str, Variant<'a>>;

pub struct Watch {
    bus: Connection,
    messages: MessageStream,
    /// Those that came during a call, in order.
    unread: VecDeque<Message>,
    unit: UnitName,
    path: String,
    service: Service,
    course: Course,
}

impl Watch {
    pub async fn open(unit: &UnitName) -> Result<Self> {
        let builder = zbus::connection::Builder::system().method_timeout(CALL_TIMEOUT);
        let bus = builder.build().await.map_err(words)?;
        let mut watch = Self {
            messages: MessageStream::from(&bus),
            bus,
            unread: VecDeque::new(),
            unit: unit.clone(),
            path: String::new(),
            service: Service::default(),
            course: Course::default(),
        };
        // systemd would drop the unit, and its result, as soon as it has finished.
        watch.manager("RefUnit", &unit.as_str()).await?;
        let body = watch.manager("GetUnit", &unit.as_str()).await?.body();
        watch.path = body.deserialize::<ObjectPath>().map_err(words)?.to_string();
        // Within a rule's quotes, the backslashes of a name are plain text.
        for rule in [
            format!("interface='{MANAGER}',member='JobRemoved',arg2='{unit}'"),
            format!("interface='{PROPERTIES}',path='{}'", watch.path),
        ] {
            let (bus, path) = ("org.freedesktop.DBus", "/org/freedesktop/DBus");
            let rule = format!("type='signal',sender='{SYSTEMD}',{rule}");
            watch.call([bus, path, bus, "AddMatch"], &rule).await?;
        }
        watch.manager("Subscribe", &()).await?;
        let now = watch.look().await?;
        watch
            .unread
            .retain(|it| it.recv_position() > now.recv_position());
        watch.take_all(&now)?;
        Ok(watch)
    }

    /// Starts the job, or joins the run that is under way.
    pub async fn start(&mut self, boot_id: String) -> Result<Run> {
        let (unit, before) = (self.unit.clone(), self.service.clone());
        if before.remains() {
            return Err(format!(
                "{unit} is still active from its last run, by RemainAfterExit=, so a start would \
                 do nothing; stop it first, or use `fleetctl restart`"
            ));
        }
        if before.job != 0 && self.is_stop(before.job).await {
            return Err(format!("{unit} is being stopped; try again"));
        }
        let (job, since_us) = match before.is_running() {
            true => (before.job, before.began_us),
            false => {
                let now = u64::try_from(wall_clock().as_micros()).unwrap_or_default();
                (self.queue_start().await?, now)
            }
        };
        self.course = Course::new(job, before.is_running());
        Ok(Run {
            boot_id,
            job,
            since_us,
            joined: before.is_running() || job == before.job,
        })
    }

    /// Takes up a run that an earlier watch began. Says how it ended, if it has.
    pub fn resume(&mut self, run: &Run) -> Option<End> {
        self.course = Course::new(run.job, self.service.is_running());
        logged::end(&self.unit, run)
    }

    /// Waits for the run's end, or gives `None` once it is no longer wanted.
    pub async fn end(&mut self, run: &Run, is_wanted: impl Fn() -> bool) -> Result<Option<End>> {
        while is_wanted() {
            let next = match self.unread.pop_front() {
                Some(message) => Ok(Some(Ok(message))),
                None => tokio::time::timeout(SILENCE, self.messages.next()).await,
            };
            let end = match next {
                Ok(Some(message)) => self.take_signal(&message.map_err(words)?),
                Ok(None) => return Err("the system bus went away".into()),
                Err(_) => self.catch_up(run).await?,
            };
            if end.is_some() {
                return Ok(end);
            }
        }
        Ok(None)
    }

    async fn catch_up(&mut self, run: &Run) -> Result<Option<End>> {
        let now = self.look().await?;
        let is_earlier = |it: &mut Message| it.recv_position() < now.recv_position();
        while self.unread.front_mut().is_some_and(is_earlier) {
            let end = self.unread.pop_front().and_then(|it| self.take_signal(&it));
            if end.is_some() {
                return Ok(end);
            }
        }
        self.take_all(&now)?;
        if !self.course.was_missed(&self.service) {
            return Ok(self.course.changed(&self.service));
        }
        let cause = "it ended while the agent was away, and the journal does not say how".into();
        Ok(logged::end(&self.unit, run).or(Some(End::Lost { cause })))
    }

    async fn queue_start(&mut self) -> Result<u32> {
        let unit = self.unit.clone();
        // A run by hand is not held to the start limit.
        self.manager("ResetFailedUnit", &unit.as_str()).await?;
        // Any other mode would cancel a stop that the node has queued.
        let queued = self.manager("StartUnit", &(unit.as_str(), "fail")).await;
        let body = queued
            .map_err(|why| format!("systemd did not start {unit}: {why}"))?
            .body();
        let path: ObjectPath = body.deserialize().map_err(words)?;
        let id = path.as_str().rsplit('/').next();
        id.and_then(|id| id.parse().ok())
            .ok_or_else(|| format!("StartUnit answered with {path}, which is no job"))
    }

    /// A job that has ended meanwhile is none.
    async fn is_stop(&mut self, job: u32) -> bool {
        let path = format!("{MANAGER_PATH}/job/{job}");
        let reply = self.call([SYSTEMD, &path, PROPERTIES, "Get"], &(JOB, "JobType"));
        reply.await.is_ok_and(|reply| {
            matches!(reply.body().deserialize(), Ok(Variant::Str(kind)) if kind.as_str() == "stop")
        })
    }

    /// All of the unit's properties at one instant.
    async fn look(&mut self) -> Result<Message> {
        let path = self.path.clone();
        self.call([SYSTEMD, &path, PROPERTIES, "GetAll"], &"").await
    }

    fn take_all(&mut self, reply: &Message) -> Result<()> {
        let body = reply.body();
        update(&mut self.service, &body.deserialize().map_err(words)?);
        Ok(())
    }

    fn take_signal(&mut self, message: &Message) -> Option<End> {
        let (header, body) = (message.header(), message.body());
        // The bus checks the sender of a broadcast against our rules. Any user can address us.
        if header.destination().is_some() {
            return None;
        }
        match header.member()?.as_str() {
            "JobRemoved" => {
                let (id, _, _, result): (u32, ObjectPath, &str, &str) = body.deserialize().ok()?;
                self.course.job_ended(id, result, &self.service)
            }
            "PropertiesChanged" => {
                let (interface, changed, _): (&str, Properties, Vec<&str>) =
                    body.deserialize().ok()?;
                update(&mut self.service, &changed);
                // Each change comes as the service's properties, and then the unit's.
                (interface == UNIT).then(|| self.course.changed(&self.service))?
            }
            _ => None,
        }
    }

    async fn manager(
        &mut self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        self.call([SYSTEMD, MANAGER_PATH, MANAGER, method], body)
            .await
    }

    /// A stream that is not drained would stall the call.
    async fn call(
        &mut self,
        [to, path, interface, method]: [&str; 4],
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        let call = (self.bus).call_method(Some(to), path, Some(interface), method, body);
        let mut call = std::pin::pin!(call);
        loop {
            tokio::select! {
                biased;
                Some(Ok(message)) = self.messages.next() => self.unread.push_back(message),
                reply = &mut call => return reply.map_err(words),
            }
        }
    }
}

fn update(service: &mut Service, properties: &Properties) {
    for (name, value) in properties {
        match (*name, value) {
            ("ActiveState", Variant::Str(word)) => service.state = ActiveState::of(word.as_str()),
            ("SubState", Variant::Str(word)) => service.sub = SubState::of(word.as_str()),
            ("MainPID", Variant::U32(pid)) => service.main_pid = *pid,
            ("InactiveExitTimestamp", Variant::U64(at)) => service.began_us = *at,
            ("Result", Variant::Str(word)) => service.exit.result = word.to_string(),
            ("ExecMainCode", Variant::I32(code)) => service.exit.code = *code,
            ("ExecMainStatus", Variant::I32(status)) => service.exit.status = *status,
            ("Job", Variant::Structure(job)) => {
                if let Some(Variant::U32(id)) = job.fields().first() {
                    service.job = *id;
                }
            }
            _ => {}
        }
    }
}

fn words(error: impl Into<zbus::Error>) -> String {
    crate::systemd::Fault::from(error.into()).to_string()
}
