//! A connection to one member: logging in, and telling a slow member from a dead one.

use super::EtcdSettings;
use super::fault::{Fault, Kind};
use super::version::Version;
use crate::schema::REVISION_BASE;
use crate::store::Revision;
use etcd_client::{Client, GetOptions, LeaseKeepAliveStream, LeaseKeeper};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long to wait for a request, in multiples of `etcd_request_timeout`.
#[derive(Clone, Copy)]
pub struct Patience {
    /// For a sign of life, once the answer is late.
    silent: u32,
    /// For the answer, from a member that shows signs of life.
    busy: u32,
}

impl Patience {
    /// A page may be large, and waits for the writes before it.
    pub const READ: Self = Self {
        silent: 1,
        busy: 10,
    };
    /// Giving up on a write leaves its outcome unknown, and a busy disk can stall a member whole.
    pub const WRITE: Self = Self {
        silent: 3,
        busy: 10,
    };
    /// Granting and revoking go to disk, but are safe to repeat elsewhere.
    pub const LEASE: Self = Self { silent: 1, busy: 5 };
    /// A renewal writes nothing, and is worth little when late.
    pub const RENEWAL: Self = Self { silent: 1, busy: 2 };
}

/// How many request timeouts the handshakes, the login and the first read may take together.
const DIAL_TIMEOUTS: u32 = 2;
/// A fresh token can lapse too, if an admin changes a role just then.
const LOGINS_PER_REQUEST: u32 = 2;

/// Both ends of a stream that renews one lease.
pub type Renewals = (LeaseKeeper, LeaseKeepAliveStream);

pub struct Link {
    pub endpoint: String,
    settings: Arc<EtcdSettings>,
    client: Client,
    /// `None` if the member does not tell. All releases with a known fault do.
    version: Option<Version>,
    /// Added to etcd's revisions. A unit's serial numbers come from them, so they must not fall
    /// when `fleetd init` or `restore` moves the records into a new etcd.
    pub base: Revision,
    /// That of the last renewal. A new stream for each would cost a further round trip.
    pub renewals: Mutex<Option<Renewals>>,
    abandoned: watch::Sender<bool>,
}

impl Link {
    /// Succeeds only with a member that is part of a working majority, so that a write is not
    /// lost to one that merely accepts connections.
    pub async fn dial(settings: Arc<EtcdSettings>, endpoint: String) -> Result<Self, Fault> {
        let limit = settings.timeout.saturating_mul(DIAL_TIMEOUTS);
        let mut link = Self::open(settings, endpoint).await?;
        let greet = async {
            link.log_in().await?;
            link.read_current().await?;
            Ok::<_, Fault>((link.version().await?, link.read_base().await?))
        };
        match timeout(limit, greet).await {
            Ok(Ok(found)) => {
                (link.version, link.base) = found;
                Ok(link)
            }
            Ok(Err(fault)) if fault.kind == Kind::Broken => Err(link.with_tls_advice(fault)),
            Ok(Err(fault)) => Err(fault),
            Err(_) => Err(no_answer(limit)),
        }
    }

    /// Sends nothing yet: the first request makes the connection.
    pub async fn open(settings: Arc<EtcdSettings>, endpoint: String) -> Result<Self, Fault> {
        let options = settings
            .options(&endpoint)
            .map_err(|cause| Fault::new(Kind::Refused, cause))?;
        Ok(Self {
            client: Client::connect([&endpoint], Some(options)).await?,
            endpoint,
            settings,
            version: None,
            base: 0,
            renewals: Mutex::default(),
            abandoned: watch::Sender::new(false),
        })
    }

    /// For requests whose caller sets its own time limit.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn prefix(&self) -> &str {
        &self.settings.prefix
    }

    /// Whether several reads may go to this member as one transaction.
    pub fn takes_read_transactions(&self) -> bool {
        self.version
            .and_then(Version::read_transaction_fault)
            .is_none()
    }

    /// [`read_current`](Self::read_current), within the time that a renewal has.
    pub async fn prove_current(&self) -> Result<(), Fault> {
        self.ask(Patience::RENEWAL, |_| self.read_current()).await
    }

    /// Completes once a majority has confirmed the leader, and this member has applied all that was
    /// committed until then. It writes nothing.
    pub async fn read_current(&self) -> Result<(), Fault> {
        self.touch(GetOptions::new()).await
    }

    /// Sends one request, and again after logging in if the token has lapsed.
    pub async fn ask<T, F>(
        &self,
        patience: Patience,
        send: impl Fn(Client) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut logins = 0;
        loop {
            match self.wait(patience, send(self.client.clone())).await {
                Err(fault) if fault.kind == Kind::Token && logins < LOGINS_PER_REQUEST => {}
                answer => return answer,
            }
            logins += 1;
            self.wait(Patience::LEASE, self.log_in())
                .await
                .map_err(|fault| match fault.kind {
                    // It is the login that broke. The request itself was turned away.
                    Kind::Broken => Fault::new(Kind::NotTaken, fault.cause),
                    _ => fault,
                })?;
        }
    }

    /// Ends the watches that were made on this link.
    pub fn abandon(&self) {
        self.abandoned.send_replace(true);
    }

    pub fn is_abandoned(&self) -> bool {
        *self.abandoned.borrow()
    }

    /// Completes when the link is abandoned or dropped.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let mut abandoned = self.abandoned.subscribe();
        async move {
            let _ = abandoned.wait_for(|abandoned| *abandoned).await;
        }
    }

    async fn wait<T>(
        &self,
        patience: Patience,
        answer: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let limit = self.settings.timeout.saturating_mul(patience.busy);
        tokio::select! {
            biased;
            answer = answer => answer,
            fault = self.death(patience) => Err(fault),
            () = sleep(limit) => Err(no_answer(limit)),
        }
    }

    /// Completes once the member fails a read that needs neither its disk nor its peers.
    async fn death(&self, patience: Patience) -> Fault {
        let pause = self.settings.timeout / 2;
        let limit = self.settings.timeout.saturating_mul(patience.silent);
        loop {
            sleep(pause).await;
            match timeout(limit, self.touch(GetOptions::new().with_serializable())).await {
                Ok(Err(fault)) if fault.blames_member() => {
                    return Fault::new(Kind::Broken, fault.cause);
                }
                Ok(_) => {}
                Err(_) => return no_answer(pause.saturating_add(limit)),
            }
        }
    }

    async fn touch(&self, options: GetOptions) -> Result<(), Fault> {
        let key = self.settings.prefix.as_str();
        let options = Some(options.with_count_only());
        self.client.kv_client().get(key, options).await?;
        Ok(())
    }

    async fn read_base(&self) -> Result<Revision, Fault> {
        if !self.settings.own {
            return Ok(0);
        }
        let key = format!("{}{REVISION_BASE}", self.settings.prefix);
        let answer = self.client.kv_client().get(key, None).await?;
        let base = answer
            .kvs()
            .first()
            .map(|it| serde_json::from_slice(it.value()));
        let damaged = |_| Fault::new(Kind::Refused, format!("its {REVISION_BASE} is no number"));
        base.unwrap_or(Ok(0)).map_err(damaged)
    }

    async fn version(&self) -> Result<Option<Version>, Fault> {
        match self.client().status().await.map_err(Fault::from) {
            Ok(status) => Ok(Version::parse(status.version())),
            Err(fault) if fault.blames_member() => Err(fault),
            Err(_) => Ok(None),
        }
    }

    pub async fn log_in(&self) -> Result<(), Fault> {
        let Some(user) = self.settings.username.clone() else {
            return Ok(());
        };
        let password = self.settings.password.clone().unwrap_or_default();
        // Clones of a client share its token.
        let mut client = self.client.clone();
        let login = client.update_user(Some((user, password))).await;
        match login.map_err(Fault::from) {
            // Agents get their passwords first, and etcd starts to ask for them afterwards.
            Err(fault) if fault.cause == "authentication is not enabled" => {
                Ok(client.update_user(None).await?)
            }
            login => login,
        }
    }

    /// A server that dislikes the client's side of TLS often just hangs up.
    fn with_tls_advice(&self, fault: Fault) -> Fault {
        if !fault.cause.starts_with("the connection failed") {
            return fault;
        }
        let advice = if self.endpoint.starts_with("https:") {
            "if etcd asks for a client certificate, check etcd_certfile and etcd_keyfile"
        } else {
            "if etcd serves TLS, use an https:// URL"
        };
        Fault::new(fault.kind, format!("{fault}; {advice}"))
    }
}

pub fn no_answer(limit: Duration) -> Fault {
    Fault::new(Kind::Broken, format!("no answer within {limit:?}"))
}
