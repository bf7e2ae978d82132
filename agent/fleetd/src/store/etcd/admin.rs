//! Changing etcd's members, and keeping its files small. Only a cluster's own etcd gets this.

use super::fault::{Fault, Kind};
use super::link::{Link, Patience, no_answer};
use super::{Etcd, EtcdSettings};
use crate::store::{Error, Result};
use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, MemberAddOptions,
};
use fleet_model::cluster::{CLIENT_PORT, PEER_PORT, Seat, address_in, url};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

/// For a change of members, or a question to one.
const BRIEF: Duration = Duration::from_secs(10);
/// For work on a member's whole file.
const LENGTHY: Duration = Duration::from_secs(300);

/// What a member says of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemberStatus {
    pub is_leader: bool,
    /// Of its file, in bytes.
    pub size: u64,
    pub in_use: u64,
    /// etcd's alarm says that some member is full.
    pub full: bool,
    revision: i64,
}

type Answer<T> = BoxFuture<'static, std::result::Result<T, etcd_client::Error>>;

impl Etcd {
    /// The members as they are now, with no machine named.
    pub fn members(&self) -> Result<Vec<Seat>> {
        let list = self.repeatable(|link| async move {
            // A member answers from its own copy of the list, which this brings up to date.
            link.prove_current().await?;
            let list = |mut client: Client| async move { Ok(client.member_list().await?) };
            link.ask(Patience::RENEWAL, list).await
        })?;
        let seat = |member: &etcd_client::Member| {
            let address = member.peer_urls().iter().find_map(|it| address_in(it));
            let address = address.ok_or_else(|| {
                Error::Refused(format!(
                    "etcd's member {:x} was not added by fleet-node; remove it",
                    member.id()
                ))
            })?;
            Ok(Seat {
                machine: None,
                address,
                member: member.id(),
                voter: !member.is_learner(),
            })
        };
        list.members().iter().map(seat).collect()
    }

    /// The voting members that serve a current read. It answers within seconds.
    pub fn serving(&self) -> BTreeSet<IpAddr> {
        // What is decided on this is rare and final, so a busy member gets more time than usual.
        let mut settings = EtcdSettings::clone(&self.settings());
        settings.timeout = settings.timeout.saturating_mul(3);
        let health = self.run(super::health::survey(settings.into()));
        let voters = health.into_iter().flat_map(|it| it.voters);
        let urls = voters.filter(|it| it.serves).flat_map(|it| it.urls);
        urls.filter_map(|url| address_in(&url)).collect()
    }

    /// `via` is a member that serves, here and below.
    pub fn add_learner(&self, via: IpAddr, address: IpAddr) -> Result<()> {
        let (urls, learner) = (
            [url(address, PEER_PORT)],
            MemberAddOptions::new().with_is_learner(),
        );
        self.ask_member(via, BRIEF, |mut client| {
            async move { client.member_add(urls, Some(learner)).await.map(drop) }.boxed()
        })
    }

    pub fn promote(&self, via: IpAddr, member: u64) -> Result<()> {
        self.ask_member(via, BRIEF, move |mut client| {
            async move { client.member_promote(member).await.map(drop) }.boxed()
        })
    }

    /// A leader that is removed leaves the others to an election, so it hands over first.
    pub fn remove_member(&self, via: &Seat, seat: &Seat, is_serving: bool) -> Result<()> {
        let (successor, member) = (via.member, seat.member);
        if is_serving && self.status_of(seat.address)?.is_leader {
            self.ask_member(seat.address, BRIEF, move |mut client| {
                async move { client.move_leader(successor).await.map(drop) }.boxed()
            })?;
        }
        self.ask_member(via.address, BRIEF, move |mut client| {
            async move { client.member_remove(member).await.map(drop) }.boxed()
        })
    }

    pub fn status_of(&self, member: IpAddr) -> Result<MemberStatus> {
        let status = |mut client: Client| async move {
            let status = client.status().await?;
            let header = status.header();
            Ok(MemberStatus {
                is_leader: header.is_some_and(|it| it.member_id() == status.leader()),
                size: status.db_size().cast_unsigned(),
                in_use: status.raft_used_db_size().cast_unsigned(),
                full: super::health::has_alarm(&status, "NOSPACE"),
                revision: header.map_or(0, |it| it.revision()),
            })
        };
        self.ask_member(member, BRIEF, move |client| status(client).boxed())
    }

    /// Drops all history, where etcd's own compaction keeps the last minutes.
    pub fn compact(&self, via: IpAddr) -> Result<()> {
        let revision = self.status_of(via)?.revision;
        let options = Some(CompactionOptions::new().with_physical());
        let compact = move |mut client: Client| async move {
            match client.compact(revision, options).await {
                Err(error) if !error.to_string().contains("has been compacted") => Err(error),
                _ => Ok(()),
            }
        };
        self.ask_member(via, LENGTHY, |client| compact(client).boxed())
    }

    /// The member serves nobody meanwhile.
    pub fn defragment(&self, member: IpAddr) -> Result<()> {
        self.ask_member(member, LENGTHY, |mut client| {
            async move { client.defragment().await.map(drop) }.boxed()
        })
    }

    /// Lets a full etcd take writes again.
    ///
    /// etcd 3.4 notes its place in the log only with a write. A member that restarted before the next
    /// would apply what the alarm had refused, and differ from the others for good. So one follows.
    pub fn disarm(&self, via: IpAddr) -> Result<()> {
        let key = format!("{}recovered", self.settings().prefix);
        let disarm = |mut client: Client| async move {
            let raised = client
                .alarm(AlarmAction::Get, AlarmType::Nospace, None)
                .await?;
            for alarm in raised.alarms() {
                let mut of = AlarmOptions::new();
                of.with_member(alarm.member_id());
                (client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(of))).await?;
            }
            client.put(&*key, "", None).await?;
            client.delete(key, None).await.map(drop)
        };
        self.ask_member(via, BRIEF, move |client| disarm(client).boxed())
    }

    /// On a connection of its own, so that no refusal is taken for a fault of the member in use.
    fn ask_member<T: Send + 'static>(
        &self,
        member: IpAddr,
        limit: Duration,
        request: impl FnOnce(Client) -> Answer<T> + Send + 'static,
    ) -> Result<T> {
        let request: Box<dyn FnOnce(Client) -> Answer<T> + Send> = Box::new(request);
        let (settings, endpoint) = (Arc::clone(&self.settings()), url(member, CLIENT_PORT));
        let failed = |fault: Fault| Error::Unavailable(format!("etcd at {endpoint}: {fault}"));
        let link = Link::open(settings, endpoint.clone());
        let ask = async move { Ok(request(link.await?.client()).await?) };
        let answer = self.run(async move { tokio::time::timeout(limit, ask).await });
        let answer =
            answer.ok_or_else(|| failed(Fault::new(Kind::Broken, "fleetd is stopping")))?;
        answer
            .unwrap_or_else(|_| Err(no_answer(limit)))
            .map_err(failed)
    }
}
