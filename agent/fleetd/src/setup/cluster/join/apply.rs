//! The joining machine's side of [`wire`].

use crate::cluster::admit::reach;
use crate::cluster::client::{self, Connection};
use crate::cluster::wire::{self, Admitted, Answer, Application, Cleared, Opening, OwnUnit};
use crate::cluster::{files, identity, now};
use crate::setup::cluster::args::Invitation;
use crate::setup::cluster::machine;
use crate::setup::cluster::pending::Pending;
use crate::setup::cluster::session::Session;
use anyhow::{Error, Result, anyhow, bail};
use fleet_model::cluster::{CLIENT_PORT, PEER_PORT};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};
use tokio::time::timeout;

/// For one answer, which may wait behind other joins and an election.
const ANSWER_TIME: Duration = Duration::from_secs(20);
/// After this no further server is tried. They all use the same store.
const TRYING_TIME: Duration = Duration::from_secs(8);

pub struct Applicant<'a> {
    pub session: &'a Session,
    pub invitation: &'a Invitation,
    pub address: Option<IpAddr>,
    pub store: bool,
    pub attempt: String,
    pub key: rcgen::KeyPair,
    pub units: Vec<OwnUnit>,
    pub secrets: fleet_model::secret::Pins,
}

pub struct Failure {
    pub error: Error,
    /// An answer was lost, so the token may be spent on this key.
    pub may_be_admitted: bool,
}

enum Setback {
    Final(Error),
    /// Another server may do better.
    OfServer(String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Applicant<'_> {
    /// Returns the machine's address too.
    pub async fn apply(&self) -> Result<(IpAddr, Admitted), Failure> {
        let mut may_be_admitted = false;
        let applied = self.try_servers(&mut may_be_admitted).await;
        applied.map_err(|error| Failure {
            error,
            may_be_admitted,
        })
    }

    async fn try_servers(&self, may_be_admitted: &mut bool) -> Result<(IpAddr, Admitted)> {
        let connector = &client::connector(&self.invitation.token.pin, None)?;
        let (began, mut setbacks) = (Instant::now(), BTreeMap::new());
        'servers: while began.elapsed() < TRYING_TIME {
            let untried =
                (self.invitation.servers.iter()).filter(|it| !setbacks.contains_key(it.as_str()));
            let dial = |server| async move { (server, client::connect(connector, server).await) };
            let mut dialling = FuturesUnordered::from_iter(untried.map(|it: &String| dial(it)));
            let (server, connection) = loop {
                match dialling.next().await {
                    Some((server, Ok(connection))) => break (server, connection),
                    Some((server, Err(why))) => drop(setbacks.insert(server, why)),
                    None => break 'servers,
                }
            };
            drop(dialling);
            match self.converse(connection, may_be_admitted).await {
                Ok(admitted) => return Ok(admitted),
                Err(Setback::Final(error)) => return Err(error.context("cannot join")),
                Err(Setback::OfServer(why)) => drop(setbacks.insert(server, why)),
            }
        }
        let mut servers_by_cause: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (server, why) in setbacks {
            servers_by_cause.entry(why).or_default().push(server);
        }
        let each = servers_by_cause.iter();
        let each =
            each.map(|(why, servers)| format!("cannot join through {}: {why}", servers.join(", ")));
        bail!("{}", Vec::from_iter(each).join("\n"))
    }

    async fn converse(
        &self,
        mut connection: Connection,
        may_be_admitted: &mut bool,
    ) -> Result<(IpAddr, Admitted), Setback> {
        let source = connection.get_ref().get_ref().0.local_addr().ok();
        let source = || source.map(|it| it.ip().to_canonical());
        let address = machine::address(self.session, self.address, source)?;
        let listeners = machine::claim_ports(address, self.store)?;
        let ports = listeners
            .iter()
            .filter_map(|it| Some(it.local_addr().ok()?.port()));
        let application = Application {
            token: self.invitation.token.id.clone(),
            secret: self.invitation.token.secret.clone(),
            attempt: self.attempt.clone(),
            machine: self.session.id.clone(),
            hostname: crate::hostname::current(),
            address,
            names: identity::names(address),
            public_key: identity::public_key(&self.key),
            store: self.store,
            ports: ports.collect(),
            secrets: self.secrets.clone(),
            time: now(),
        };
        let cleared: Cleared = ask(&mut connection, &Opening::Join(application.into())).await?;
        drop(listeners);
        self.check_members(&cleared.members).await?;

        let attempt = self.attempt.clone();
        Pending::Join { attempt }.save()?;
        files::write(files::KEY, self.key.serialize_pem().as_bytes())?;
        let admitted = ask(&mut connection, &self.units).await;
        *may_be_admitted |= matches!(admitted, Err(Setback::OfServer(_)));
        Ok((address, admitted?))
    }

    /// A member that is down must not keep its successor from joining.
    async fn check_members(&self, members: &[IpAddr]) -> Result<()> {
        let try_port = |port| {
            join_all(members.iter().map(move |member| async move {
                let target = SocketAddr::new(*member, port);
                (reach(target).await.err()).map(|why| format!("{target} ({why})"))
            }))
        };
        let peer_port = if self.store { PEER_PORT } else { CLIENT_PORT };
        let (clients, peers) = tokio::join!(try_port(CLIENT_PORT), try_port(peer_port));
        let closed: Vec<&String> = match clients.iter().all(Option::is_some) {
            true => clients.iter().flatten().collect(),
            false => {
                let of_running = peers.iter().zip(&clients).filter(|(_, it)| it.is_none());
                of_running.filter_map(|(peer, _)| peer.as_ref()).collect()
            }
        };
        if closed.is_empty() {
            return Ok(());
        }
        let closed = Vec::from_iter(closed.into_iter().cloned()).join(" and ");
        bail!("this machine cannot reach the store at {closed}; open that in the firewall there")
    }
}

async fn ask<T: DeserializeOwned>(
    connection: &mut Connection,
    message: &impl Serialize,
) -> Result<T, Setback> {
    let exchange = async {
        wire::send(connection, message).await?;
        wire::receive::<Answer<T>>(connection, wire::LINE_LIMIT).await
    };
    let answer = timeout(ANSWER_TIME, exchange).await;
    match answer.unwrap_or_else(|late| Err(late.into())) {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(refusal)) => {
            // It may quote what other machines call themselves.
            let why = refusal.message.replace(char::is_control, " ");
            Err(match refusal.try_elsewhere {
                true => Setback::OfServer(format!("{why}; see `fleetctl health` there")),
                false => Setback::Final(anyhow!(why)),
            })
        }
        Err(error) => Err(Setback::OfServer(format!(
            "no answer ({error}); run this command again"
        ))),
    }
}
