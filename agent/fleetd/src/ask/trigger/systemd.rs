//! Starts one job and watches it, on a connection of its own, so that the node is never held up.

use super::course::{Course, Service};
use super::logged;
use crate::inbox::wall_clock;
use crate::systemd::bus::{Bus, MANAGER, MANAGER_PATH, PROPERTIES, SERVICE, UNIT, unit_path};
use crate::systemd::failure::failure;
use crate::systemd::{self, jobs};
use fleet_model::UnitName;
use fleet_model::readiness::{ActiveState, SubState};
use fleet_model::trigger::{End, Run};
use futures_util::StreamExt;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;
use zbus::{Message, MessageStream, ObjectPath, Variant};

const JOB: &str = "org.freedesktop.systemd1.Job";

/// After this long with no signal systemd is asked, since it sends none while it re-executes.
const SILENCE: Duration = Duration::from_secs(2);

type Result<T> = std::result::Result<T, String>;
type Properties<'a> = HashMap<&'a str, Variant<'a>>;

pub struct Watch {
    bus: Bus,
    messages: Messages,
    unit: UnitName,
    service: Service,
    course: Course,
}

struct Messages {
    stream: MessageStream,
    /// Those that came during a call, in order.
    unread: VecDeque<Message>,
}

impl Messages {
    /// A stream that is not drained would stall the call.
    async fn during<T>(&mut self, call: impl Future<Output = systemd::Result<T>>) -> Result<T> {
        let mut call = std::pin::pin!(call);
        loop {
            tokio::select! {
                biased;
                Some(Ok(message)) = self.stream.next() => self.unread.push_back(message),
                reply = &mut call => return reply.map_err(|fault| fault.to_string()),
            }
        }
    }
}

impl Watch {
    pub async fn open(unit: &UnitName) -> Result<Self> {
        let bus = Bus::connect().await.map_err(|fault| fault.to_string())?;
        let mut messages = Messages {
            stream: MessageStream::from(&bus.0),
            unread: VecDeque::new(),
        };
        let path = unit_path(unit.as_str());
        let subscribe = async {
            // systemd would drop the unit, and its result, as soon as it has finished.
            bus.manager("RefUnit", &unit.as_str()).await?;
            // Within a rule's quotes, the backslashes of a name are plain text.
            for rule in [
                format!("interface='{MANAGER}',member='JobRemoved',arg2='{unit}'"),
                format!("interface='{PROPERTIES}',path='{path}'"),
            ] {
                let rule = format!("type='signal',sender='{SERVICE}',{rule}");
                bus.add_match(&rule).await?;
            }
            bus.manager("Subscribe", &()).await?;
            bus.get_all(&path).await
        };
        let now = messages.during(subscribe).await?;
        (messages.unread).retain(|it| it.recv_position() > now.recv_position());
        let mut watch = Self {
            bus,
            messages,
            unit: unit.clone(),
            service: Service::default(),
            course: Course::default(),
        };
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
            true => (before.job, before.began_us()),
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
            let next = match self.messages.unread.pop_front() {
                Some(message) => Ok(Some(Ok(message))),
                None => tokio::time::timeout(SILENCE, self.messages.stream.next()).await,
            };
            let end = match next {
                Ok(Some(message)) => self.take_signal(&message.map_err(words)?),
                Ok(None) => return Err("the system bus went away".into()),
                Err(_) => self.catch_up(run).await?,
            };
            if let Some(end) = end {
                return Ok(Some(self.with_failed_command(end).await));
            }
        }
        Ok(None)
    }

    /// Signals tell only of the main process, and the cause may be another command.
    async fn with_failed_command(&mut self, end: End) -> End {
        let result = &self.service.exit.result;
        if end == self.service.exit.end()
            && let End::Failed { status, .. } = end
            && let Ok(Some(cause)) = self.messages.during(failure(&self.bus, &self.unit)).await
            // `Restart=` may have begun another run.
            && cause.starts_with(result)
        {
            return End::Failed { status, cause };
        }
        end
    }

    async fn catch_up(&mut self, run: &Run) -> Result<Option<End>> {
        let path = unit_path(self.unit.as_str());
        let now = self.messages.during(self.bus.get_all(&path)).await?;
        let is_earlier = |it: &mut Message| it.recv_position() < now.recv_position();
        while self.messages.unread.front_mut().is_some_and(is_earlier) {
            let end = self
                .messages
                .unread
                .pop_front()
                .and_then(|it| self.take_signal(&it));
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
        let (bus, unit) = (&self.bus, self.unit.as_str());
        let start = async {
            // A run by hand is not held to the start limit.
            jobs::reset_failed(bus, unit).await?;
            // Any other mode would cancel a stop that the node has queued.
            jobs::queue(bus, "StartUnit", unit, "fail").await
        };
        let queued = self.messages.during(start).await;
        queued.map_err(|why| format!("systemd did not start {unit}: {why}"))
    }

    /// A job that has ended meanwhile is none.
    async fn is_stop(&mut self, job: u32) -> bool {
        let path = format!("{MANAGER_PATH}/job/{job}");
        let kind = self.bus.get::<String>(&path, JOB, "JobType");
        self.messages
            .during(kind)
            .await
            .is_ok_and(|it| it == "stop")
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
}

fn update(service: &mut Service, properties: &Properties) {
    for (name, value) in properties {
        match (*name, value) {
            ("ActiveState", Variant::Str(word)) => service.state = ActiveState::of(word.as_str()),
            ("SubState", Variant::Str(word)) => service.sub = SubState::of(word.as_str()),
            ("MainPID", Variant::U32(pid)) => service.main_pid = *pid,
            ("InactiveExitTimestamp", Variant::U64(at)) => service.left_inactive_us = *at,
            ("ConditionTimestamp", Variant::U64(at)) => service.checked_us = *at,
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
    systemd::Fault::from(error.into()).to_string()
}
