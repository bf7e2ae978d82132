//! Makes a store of one member out of given records, for `init` and `restore`.

use super::pending::enable_units;
use super::session::{Session, wait};
use crate::cluster::authority::{Authority, new_key, new_serial};
use crate::cluster::etcd_unit::{self, Member};
use crate::cluster::files::{self, Enrolled};
use crate::cluster::{identity, records};
use crate::daemon::pause;
use crate::schema::{AUTHORITY, REVISION_BASE, SEATS, decode, encode};
use crate::store::{Etcd, Op, Range, Revision, Store, Txn};
use crate::system::{run, systemctl};
use anyhow::{Context, Result, bail};
use fleet_model::UnknownFields;
use fleet_model::cluster::{Enrolment, FORMAT, Seat, Seats};
use std::collections::BTreeMap;
use std::fs::File;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

const START_TIME: Duration = Duration::from_secs(30);

/// The keys of a store that have no lease, and their values.
pub struct Contents {
    pub revision: Revision,
    pub records: BTreeMap<String, Vec<u8>>,
}

impl Contents {
    pub fn of(store: &dyn Store) -> Result<Self> {
        let listing = store.read(&[Range::Prefix(String::new())])?;
        let lasting = listing.entries.into_iter().filter(|it| it.lease.is_none());
        Ok(Self {
            revision: listing.revision,
            records: lasting.map(|it| (it.key, it.value)).collect(),
        })
    }
}

/// Gives the machine a key, unless it has one, and a certificate. Returns what it will know once it
/// is the store's only member.
pub fn identify(
    session: &Session,
    (authority, seal): (&Authority, &str),
    address: IpAddr,
    generation: u64,
) -> Result<Enrolled> {
    if !Path::new(files::KEY).exists() {
        files::write(files::KEY, new_key()?.serialize_pem().as_bytes())?;
    }
    files::write_trust(authority.machines_root(), authority.clients_root(), seal)?;
    let enrolled = Enrolled {
        format: FORMAT,
        machine: session.id.clone(),
        address,
        store: true,
        generation,
        members: vec![address],
        certificate: authority.terms(new_serial()?),
        spare_serial: new_serial()?,
        unknown: UnknownFields::default(),
    };
    identity::certify(authority, &enrolled)?;
    Ok(enrolled)
}

/// Keeps the agent from running until the result is dropped. It then starts with the cluster's socket.
pub fn pause_agent() -> Result<File> {
    enable_units()?;
    pause::begin()
}

/// An empty etcd that only this machine can reach, so that no agent meets it half filled.
pub struct NewStore {
    member: Member,
    store: Etcd,
}

impl NewStore {
    pub fn start(session: &Session, authority: &Authority, address: IpAddr) -> Result<Self> {
        let member = Member {
            listen: Ipv4Addr::LOCALHOST.into(),
            ..Member::new(address, None, &[])?
        };
        etcd_unit::provide(authority, &[])?;
        member.configure()?;
        let store = session.store(&[member.listen], address)?;
        let started = systemctl(&["restart", etcd_unit::UNIT]).and_then(|_| {
            wait(START_TIME, || {
                Ok(etcd_unit::is_running() && store.read(&[]).map(|_| true)?)
            })
        });
        if !matches!(started, Ok(true)) {
            let log = [
                "--unit",
                etcd_unit::UNIT,
                "--lines=100",
                "--output=cat",
                "--quiet",
            ];
            let log = run("journalctl", &log).unwrap_or_default();
            // A stack trace follows the line that has the cause.
            let has_cause = |line: &&str| line.contains("\"error\":") || line.contains("Failed at");
            let cause = log.lines().rfind(has_cause).or(log.lines().next_back());
            let cause = started
                .err()
                .map_or(cause.unwrap_or_default().into(), |it| it.to_string());
            bail!(
                "etcd did not start: {cause:.400}\nSee `journalctl -u fleet-etcd`, mend the cause, \
                 and run this command again"
            );
        }
        Ok(Self { member, store })
    }

    /// Fills it, and makes it the machine's store. Its next start opens it to others.
    pub fn commit(
        self,
        authority: &Authority,
        enrolled: &Enrolled,
        contents: Contents,
    ) -> Result<()> {
        let Self { member, store } = self;
        let seat = store.members()?.pop().context("etcd lists no member")?;
        let id = Some(seat.member);
        let records = with_cluster(contents, authority, enrolled, seat)?;
        etcd_unit::provide(
            authority,
            &records::revoked_in(records.keys().map(|it| &**it)),
        )?;
        fill(&store, records)?;
        let listen = member.address;
        Member {
            id,
            listen,
            ..member
        }
        .configure()?;
        enrolled.save()
    }
}

fn with_cluster(
    Contents {
        revision,
        mut records,
    }: Contents,
    authority: &Authority,
    enrolled: &Enrolled,
    seat: Seat,
) -> Result<BTreeMap<String, Vec<u8>>> {
    let (key, mut own) = (
        records::enrolment_key(&enrolled.machine),
        identity::enrolment(enrolled)?,
    );
    if let Some(Ok(old)) = records.get(&key).map(|it| decode::<Enrolment>(&key, it)) {
        own.certificates.splice(..0, old.certificates);
    }
    let machine = Some(enrolled.machine.clone());
    let seats = Seats {
        format: FORMAT,
        generation: enrolled.generation,
        seats: vec![Seat { machine, ..seat }],
        unknown: UnknownFields::default(),
    };
    records.extend([
        (key, encode(&own)),
        (SEATS.into(), encode(&seats)),
        (AUTHORITY.into(), encode(authority.sealed())),
        (REVISION_BASE.into(), encode(&revision)),
    ]);
    Ok(records)
}

fn fill(store: &dyn Store, records: BTreeMap<String, Vec<u8>>) -> Result<()> {
    let limits = store.limits();
    let size = |(key, value): &(String, Vec<u8>)| key.len() + value.len();
    let mut records = records.into_iter().peekable();
    while let Some(first) = records.next() {
        let Some(mut room) = limits.bytes.checked_sub(size(&first)) else {
            bail!(
                "the record {} is too large for etcd; let a rollout of that unit end, or make the \
                 unit smaller",
                first.0
            );
        };
        let mut ops = vec![Op::Put(first.0, first.1)];
        while let Some(next) = records.next_if(|it| ops.len() < limits.ops && size(it) <= room) {
            room -= size(&next);
            ops.push(Op::Put(next.0, next.1));
        }
        let guards = Vec::new();
        store.commit(&Txn { guards, ops })?;
    }
    Ok(())
}
