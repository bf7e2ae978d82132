//! Refuses a key that does not fit its unit: the unit's type, its settings, or the other keys.

use super::{KeyTable, Rules, RulesError};
use crate::quadlet;
use crate::readiness::Role;
use crate::serving::Probe;
use crate::{UnitFile, UnitName, UpdateRules};
use fleet_generator::helper;

const CHECK_KEYS: [&str; 5] = [
    "CheckPort",
    "CheckSec",
    "CheckTimeoutSec",
    "CheckFailures",
    "CheckRestart",
];
/// What a socket can listen on, besides a stream.
const NO_STREAMS: [&str; 7] = [
    "ListenDatagram",
    "ListenSequentialPacket",
    "ListenFIFO",
    "ListenSpecial",
    "ListenNetlink",
    "ListenMessageQueue",
    "ListenUSBFunction",
];

type Fit = Result<(), RulesError>;

impl KeyTable<'_> {
    /// For a file that has passed [`KeyTable::validate`].
    pub fn check_fit(self, name: &UnitName, file: &UnitFile) -> Fit {
        if self.used_in(file).all(|key| key.needs.is_none())
            && quadlet::Kind::of(name, file).is_none()
        {
            return Ok(());
        }
        // A template is judged by an instance, in which `Port=80%i` has a value.
        let sample = name.is_template().then(|| name.with_instance("1").ok());
        let rules = self.rules(sample.flatten().as_ref().unwrap_or(name), file);
        let unit = Unit { name, file, rules };
        quadlet::check_fit(file, &unit.rules)?;
        unit.ports()?;
        unit.check()?;
        unit.forwarding()?;
        unit.assets()?;
        unit.secrets()?;
        unit.order()
    }
}

struct Unit<'a> {
    name: &'a UnitName,
    file: &'a UnitFile,
    rules: Rules,
}

fn refuse_if(is_wrong: bool, key: &'static str, why: &str) -> Fit {
    match is_wrong {
        false => Ok(()),
        true => Err(RulesError::Key {
            key,
            item: None,
            message: format!("{key}= {why}"),
        }),
    }
}

impl Unit<'_> {
    fn is_set(&self, section: &str, key: &str) -> bool {
        let last = self.file.values(section, key).last();
        last.is_some_and(|it| !it.is_empty())
    }

    fn is_daemon(&self) -> bool {
        let stays = crate::readiness::remains_after_exit(self.file);
        self.name.kind() == "service" && (stays || Role::of(self.name, self.file) != Role::Job)
    }

    fn has_room_for_a_helper(&self, key: &'static str) -> Fit {
        let why = format!(
            "needs a unit name of at most {} bytes; shorten it",
            helper::MAX_OWNER
        );
        refuse_if(self.name.as_str().len() > helper::MAX_OWNER, key, &why)
    }

    fn ports(&self) -> Fit {
        let ports = &self.rules.serving.ports;
        if ports.is_empty() {
            return Ok(());
        }
        if self.name.kind() == "socket" {
            let why = "cannot be auto in a socket; give the number of its ListenStream=";
            return refuse_if(ports.iter().any(|it| it.number.is_none()), "Port", why);
        }
        let why = "works only in a socket, or in a service that keeps running; move it there";
        refuse_if(!self.is_daemon(), "Port", why)?;
        let is_cut_off = self.file.is_on("Service", "PrivateNetwork")
            && !self.is_set("Service", "NetworkNamespacePath")
            && !self.is_set("Service", "Sockets");
        let why = "cannot be reached with PrivateNetwork=yes; remove one of them, or name the \
                   socket that has the port in Sockets=";
        refuse_if(is_cut_off, "Port", why)?;
        self.has_room_for_a_helper("Port")
    }

    fn check(&self) -> Fit {
        let serving = &self.rules.serving;
        let Some(probe) = &serving.probe else {
            let why = "has no effect without Check=; add that, or remove this line";
            let mut keys = CHECK_KEYS.into_iter();
            return keys.try_for_each(|key| refuse_if(self.is_set(super::SECTION, key), key, why));
        };
        let why = "works only in a service that keeps running; move it there";
        refuse_if(!self.is_daemon(), "Check", why)?;
        let lacks_port = serving.ports.is_empty() && !matches!(probe, Probe::Exec { .. });
        refuse_if(lacks_port, "Check", "needs a port to ask; add Port=")?;
        for root in ["RootDirectory", "RootImage"] {
            let why = format!("cannot run a command inside {root}=; use Check=http or Check=tcp");
            let is_exec = matches!(probe, Probe::Exec { .. });
            refuse_if(is_exec && self.is_set("Service", root), "Check", &why)?;
        }
        if let Some(name) = &serving.check_port {
            let why = format!("names no port of this unit; add Port={name}:NUMBER");
            refuse_if(!serving.has_port(Some(name)), "CheckPort", &why)?;
        }
        self.has_room_for_a_helper("Check")
    }

    fn forwarding(&self) -> Fit {
        let serving = &self.rules.serving;
        let why = "works only in a service; move it there";
        let is_misplaced = !serving.discover.is_empty() && self.name.kind() != "service";
        refuse_if(is_misplaced, "Discover", why)?;
        let Some(target) = &serving.forward_to else {
            let why = "has no effect without ForwardTo=; move it to the socket that has that";
            let mut keys = ["ForwardWaitSec", "ProxyProtocol"].into_iter();
            return keys.try_for_each(|key| refuse_if(self.is_set(super::SECTION, key), key, why));
        };
        let refuse = |is_wrong, why: &str| refuse_if(is_wrong, "ForwardTo", why);
        refuse(
            self.name.kind() != "socket",
            "works only in a .socket unit; move it to one",
        )?;
        refuse(
            self.is_set("Socket", "Service") || self.file.is_on("Socket", "Accept"),
            "takes the place of the socket's service; remove Service= and Accept=",
        )?;
        refuse(
            !self.is_set("Socket", "ListenStream")
                || NO_STREAMS.iter().any(|key| self.is_set("Socket", key)),
            "carries streams only; give the socket a ListenStream=, and no other kind",
        )?;
        refuse(
            target.covers(self.name),
            "names this socket; name the unit that is to get the connections",
        )?;
        self.has_room_for_a_helper("ForwardTo")
    }

    fn assets(&self) -> Fit {
        let (assets, why) = (&self.rules.assets, "works only in a service; move it there");
        let is_misplaced = self.name.kind() != "service";
        refuse_if(is_misplaced && assets.artifact.is_some(), "Artifact", why)?;
        refuse_if(is_misplaced && !assets.configs.is_empty(), "Config", why)
    }

    fn secrets(&self) -> Fit {
        for secret in &self.rules.assets.secrets {
            let key = (secret.variable.as_ref()).map_or("Secret", |_| "SecretEnvironment");
            let why = "works only in a service; move it there";
            refuse_if(self.name.kind() != "service", key, why)?;
            let mut files = self.rules.update.files.iter();
            let is_taken = files.any(|it| UpdateRules::credential(it) == secret.credential());
            refuse_if(is_taken, key, "has the same name as a File=; rename one")?;
        }
        Ok(())
    }

    fn order(&self) -> Fit {
        let is_oneshot = self.file.values("Service", "Type").last() == Some("oneshot");
        let why = "works only in a service with Type=oneshot; add that, or remove this line";
        refuse_if(self.rules.start.once && !is_oneshot, "RunOnce", why)?;
        let restart = self.file.values("Service", "Restart").last();
        let restarts = restart.is_some_and(|it| !matches!(it, "" | "no"));
        let why = "allows one attempt; remove Restart=, and order the job with StartAfter=";
        refuse_if(self.rules.start.once && restarts, "RunOnce", why)?;
        let has_copies =
            self.name.is_template() || self.name.instance().is_some() || self.rules.global;
        let why = "needs several copies; name the file like web@.service, or remove this line";
        refuse_if(self.rules.update.canary > 0 && !has_copies, "Canary", why)
    }
}
