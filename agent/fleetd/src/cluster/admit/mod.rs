//! The cluster's side of a join, which any machine serves. See [`wire`].

mod enrol;

use super::files::{self, Enrolled};
use super::wire::{self, Answer, Application, Opening, OwnUnit, Refusal, Whereabouts};
use super::{records, restored};
use crate::http::limit::Limiter;
use crate::http::server::Io;
use crate::log::{self, Topic};
use crate::shared::{Shared, lock};
use crate::store::Store;
use futures_util::future::join_all;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// For the first line, which anybody may send.
const OPENING_TIME: Duration = Duration::from_secs(5);
/// For the rest, in which the machine tries the store's ports.
const JOIN_TIME: Duration = Duration::from_secs(60);
const DIAL_TIME: Duration = Duration::from_secs(3);
const MOST_PORTS: usize = 4;

static LIMITER: Mutex<Limiter> = Mutex::new(Limiter::new());
/// Joins that use the store at once, however many addresses they come from.
static TURNS: Semaphore = Semaphore::const_new(2);

/// What a client's certificate shows it to be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    Stranger,
    Machine,
    /// It has the name [`ANNOUNCER`](super::authority::ANNOUNCER).
    Announcer,
}

pub async fn serve(shared: Arc<Shared>, stream: Box<dyn Io>, from: SocketAddr, client: Client) {
    let (mut stream, from) = (BufReader::new(stream), from.ip().to_canonical());
    let opening = timeout(
        OPENING_TIME,
        wire::receive(&mut stream, wire::OPENING_LIMIT),
    );
    // An error here is the client's: it hung up, fell silent, or speaks something else.
    match opening.await {
        Ok(Ok(Opening::Join(application))) => {
            let _ = timeout(JOIN_TIME, join(shared, &mut stream, *application, from)).await;
        }
        Ok(Ok(Opening::Whereabouts)) if client >= Client::Machine => {
            let known = Enrolled::load().ok().flatten().map(|it| Whereabouts {
                generation: it.generation,
                members: it.members,
            });
            let _ = wire::send(&mut stream, &known).await;
        }
        Ok(Ok(question)) if client == Client::Announcer => {
            let generation = blocking(move || Ok(answer_restore(&*shared.store, question)?));
            let _ = wire::send(&mut stream, &generation.await.ok()).await;
        }
        _ => {}
    }
}

/// The steward does the rest once it reads the new store.
fn answer_restore(store: &dyn Store, question: Opening) -> anyhow::Result<u64> {
    if let (Opening::Restored(address), Some(enrolled)) = (question, Enrolled::load()?) {
        let (etcd, servers) = (super::etcd(store)?, vec![super::client::server(address)]);
        if let Some(later) = restored::look(&etcd.runtime(), &enrolled, servers)? {
            etcd.set_endpoints(files::etcd_at(&later.members, enrolled.address).endpoints);
        }
    }
    Ok(records::seats(store)?.0.generation)
}

async fn join(
    shared: Arc<Shared>,
    stream: &mut BufReader<Box<dyn Io>>,
    application: Application,
    from: IpAddr,
) -> io::Result<()> {
    let charged = lock(&LIMITER).charge(from, crate::inbox::now());
    if let Err(wait) = charged {
        let seconds = wait.as_secs() + 1;
        let why = format!("too many tries from {from} have failed; try again in {seconds} s");
        return wire::send(stream, &Answer::<()>::Err(why.into())).await;
    }
    let who = format!("{:.64} ({from})", application.hostname);
    let refused = |refusal: &Refusal| {
        log::warning(
            Topic::Request,
            format!("{who} may not join: {}", refusal.message),
        )
        .send();
    };
    let application = Arc::new(application);
    let cleared = async {
        let (shared, asked) = (shared.clone(), application.clone());
        let holds_token = move || lock(&LIMITER).refund(from);
        let cleared = blocking(move || enrol::check(&*shared.store, &asked, holds_token)).await?;
        dial_back(&application).await.map(|()| cleared)
    };
    let cleared = cleared.await.inspect_err(refused);
    wire::send(stream, &cleared).await?;
    if cleared.is_err() {
        return Ok(());
    }
    let units: Vec<OwnUnit> = wire::receive(stream, wire::LINE_LIMIT).await?;
    let (id, token) = (application.machine.clone(), application.token.clone());
    let admitted = blocking(move || enrol::admit(&*shared.store, &application, &units)).await;
    if admitted.as_ref().inspect_err(|it| refused(it)).is_ok() {
        let message = format!("{who} joined as machine {id}, with the token {token}");
        log::info(Topic::Request, message).send();
    }
    wire::send(stream, &admitted).await
}

/// A member whose ports are closed would never catch up, or would serve nobody.
async fn dial_back(application: &Application) -> Answer<()> {
    let dial = |port: &u16| {
        let target = SocketAddr::new(application.address, *port);
        async move { (reach(target).await.err()).map(|why| format!("{target} ({why})")) }
    };
    let closed = join_all(application.ports.iter().take(MOST_PORTS).map(dial)).await;
    let closed = Vec::from_iter(closed.into_iter().flatten());
    if closed.is_empty() {
        return Ok(());
    }
    Err(Refusal::from(format!(
        "the cluster cannot reach this machine at {}; open that in the firewall, give another \
         --address, or join with --no-store",
        closed.join(" and ")
    )))
}

/// Connects, or says in a few words why not.
pub async fn reach(target: SocketAddr) -> Result<TcpStream, String> {
    match timeout(DIAL_TIME, TcpStream::connect(target)).await {
        Ok(connected) => connected.map_err(|error| error.kind().to_string()),
        Err(_) => Err(format!("no answer within {DIAL_TIME:?}")),
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Answer<T> + Send + 'static,
) -> Answer<T> {
    let turn = TURNS.acquire().await;
    let (sender, answer) = tokio::sync::oneshot::channel();
    // Boxed, so that it shares tokio's task code with the API's requests.
    let task: Box<dyn FnOnce() + Send> = Box::new(move || {
        let _turn = turn;
        let _ = sender.send(work());
    });
    tokio::task::spawn_blocking(task);
    (answer.await).unwrap_or_else(|_| Err(anyhow::anyhow!("its agent is stopping").into()))
}
