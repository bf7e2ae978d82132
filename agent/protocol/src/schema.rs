//! The keys of the store, and how records are written under them. Format 1.
//!
//! | Key | Record | Writer |
//! |---|---|---|
//! | `meta` | [`Meta`] | the first agent |
//! | `leader`, `leader/serving` | the leader's `MachineId`, leased; see [`seat`](crate::seat) | the engine |
//! | `units/NAME` | `Unit` | the API |
//! | `peers/PEER/FOLLOWER` | empty; an index of `MachineOf=` | the API |
//! | `staged/BATCH/PART`, `commits/BATCH` | a batch too large for one transaction | the API |
//! | `staging` | that batch's name, leased until its commit; holds off other writes | the API |
//! | `history/NAME/VERSION` | `Past`, a version that the unit has had | the API |
//! | `previous/NAME` | `Previous`, if it does not fit in the unit's record | whoever writes that record |
//! | `releases/NAME`, `releases/NAME/UNIT/NUMBER` | a directory's `Releases`, and each `Source` in the release that changed it | the API |
//! | `rollouts/NAME` | `Rollout` | the API begins it, and the engine carries it on |
//! | `events/ID` | the `Event`s of one pass, up to that id | the engine |
//! | `asked` | `Asked`, the latest request that changed something | the API |
//! | `rebalance` | `Rebalance` | the API; the engine deletes it |
//! | `reboot` | `Reboot` | the API begins it, the engine carries it on, and the machine in hand answers |
//! | `plans/NAME` | `Plan` | the engine |
//! | `status/NAME/MACHINE` | `Status` | the machine |
//! | `partings/NAME` | `Parting`, what outlasts a status | whoever deletes an assignment; the engine deletes it after its unit |
//! | `endpoints/NAME/MACHINE` | `Endpoint`, while the copy is ready | the machine; the engine deletes those of a lost one |
//! | `runs/NAME` | `Runs`, of a job with `RunOnce=` | the machine that has the job; the API deletes it with the unit |
//! | `artifacts/SHA256` | `ArtifactRecord` | the API; its holders; the first holder of all deletes it |
//! | `pieces/SHA256/NUMBER` | raw bytes of an archive, where machines have no TLS | a holder |
//! | `machines/MACHINE` | `Machine`, leased | the machine |
//! | `overrides/MACHINE` | `Overrides` | the API |
//! | `node/MACHINE/units/NAME` | `Assignment` | the engine; the machine deletes it |
//! | `node/MACHINE/open` | empty; the assignments are half written | the engine |
//! | `node/MACHINE/hold` | `Hold` | by stage |
//! | `node/MACHINE/reboot` | a stage; it tells the machine to read that record | the engine |
//! | `node/MACHINE/receipt` | [`Receipt`] | the machine |
//! | `node/MACHINE/asks/LEASE`, `.../answers/LEASE` | see `ask`; leased | the API; the machine |
//!
//! A store that has had a secret also has these; see [`secrets`](crate::secrets). Each names its own format.
//!
//! | Key | Record | Writer |
//! |---|---|---|
//! | `secrets/key` | `ClusterKey` | whoever writes a value or a holder |
//! | `secrets/names/NAME` | `Current` | the API |
//! | `secrets/values/NAME/GENERATION` | `Value` | the API; a holder encrypts it anew, and the leader's agent deletes it |
//! | `secrets/machines/MACHINE`, `secrets/recovery/RECIPIENT` | `Holder` | a machine that holds the key |
//! | `secrets/asks/MACHINE` | a `Holder` with no keys | the machine; whoever answers deletes it |
//! | `node/MACHINE/secrets` | `Call` | whoever has work for the machine |
//!
//! A cluster that `fleetd init` made also has these. Each record names its own format.
//!
//! | Key | Record | Writer |
//! |---|---|---|
//! | `cluster/authority` | the roots, and their sealed keys | `fleetd init` |
//! | `cluster/revision` | a number that is added to etcd's revisions | `fleetd init` and `restore` |
//! | `cluster/seats` | `Seats` | the first present machine with a vote |
//! | `cluster/machines/MACHINE` | `Enrolment` | whoever admits or removes it; the machine |
//! | `cluster/revoked/SERIAL` | `Revocation` | whoever removes a machine |
//! | `cluster/tokens/ID` | `TokenRecord` | the API; whoever admits a machine |
//! | `cluster/access/NAME` | `CredentialRecord` | the API |

use crate::store::{self, Op};
use fleet_model::artifact::Sha256;
use fleet_model::{MachineId, UnitName};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::fmt;

/// The format of every record in the store.
pub const FORMAT: u32 = 1;

pub const UNITS: &str = "units/";
pub const PEERS: &str = "peers/";
pub const STAGED: &str = "staged/";
pub const STAGING: &str = "staging";
pub const COMMITS: &str = "commits/";
pub const HISTORY: &str = "history/";
pub const PREVIOUS: &str = "previous/";
pub const RELEASES: &str = "releases/";
pub const ROLLOUTS: &str = "rollouts/";
pub const EVENTS: &str = "events/";
pub const ASKED: &str = "asked";
pub const PLANS: &str = "plans/";
pub const STATUS: &str = "status/";
pub const PARTINGS: &str = "partings/";
pub const ENDPOINTS: &str = "endpoints/";
pub const RUNS: &str = "runs/";
pub const ARTIFACTS: &str = "artifacts/";
pub const PIECES: &str = "pieces/";
pub const MACHINES: &str = "machines/";
pub const OVERRIDES: &str = "overrides/";
pub const NODES: &str = "node/";

pub const CLUSTER: &str = "cluster/";
pub const AUTHORITY: &str = "cluster/authority";
pub const REVISION_BASE: &str = "cluster/revision";
pub const SEATS: &str = "cluster/seats";
pub const ENROLMENTS: &str = "cluster/machines/";
pub const REVOKED: &str = "cluster/revoked/";
pub const TOKENS: &str = "cluster/tokens/";
pub const ACCESS: &str = "cluster/access/";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    pub format: u32,
    pub cluster: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// Rises with each write of status. A store that shows a lower one has been restored.
    pub number: u64,
    /// The machine's `fence_grace`, which the engine needs once the machine is gone.
    pub fence_grace_ms: u64,
    /// The machine has published a hold. It tells a damaged hold from a stray value at that key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_hold: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Meta,
    Leader,
    Rebalance,
    Reboot,
    Unit(UnitName),
    Peer { peer: UnitName, follower: UnitName },
    Commit(String),
    Past(UnitName, u32),
    Previous(UnitName),
    Releases(String),
    Source(String, UnitName, u32),
    Rollout(String),
    Plan(UnitName),
    Status(UnitName, MachineId),
    Parting(UnitName),
    Endpoint(UnitName, MachineId),
    Runs(UnitName),
    Machine(MachineId),
    Overrides(MachineId),
    Assignment(MachineId, UnitName),
    Open(MachineId),
    Hold(MachineId),
    Receipt(MachineId),
}

impl Key {
    /// `None` for a key that this release does not know.
    pub fn parse(key: &str) -> Option<Self> {
        let (mut parts, mut count) = ([""; 4], 0);
        for part in key.split('/') {
            *parts.get_mut(count)? = part;
            count += 1;
        }
        Some(match parts[..count] {
            ["meta"] => Self::Meta,
            ["rebalance"] => Self::Rebalance,
            ["reboot"] => Self::Reboot,
            ["leader"] | ["leader", "serving"] => Self::Leader,
            ["units", name] => Self::Unit(name.parse().ok()?),
            ["peers", peer, follower] => Self::Peer {
                peer: peer.parse().ok()?,
                follower: follower.parse().ok()?,
            },
            ["commits", batch] => Self::Commit(batch.to_owned()),
            ["history", name, version] => Self::Past(name.parse().ok()?, version.parse().ok()?),
            ["previous", name] => Self::Previous(name.parse().ok()?),
            ["releases", name] => Self::Releases(name.to_owned()),
            ["releases", name, unit, number] => {
                Self::Source(name.to_owned(), unit.parse().ok()?, number.parse().ok()?)
            }
            ["rollouts", name] => Self::Rollout(name.to_owned()),
            ["plans", name] => Self::Plan(name.parse().ok()?),
            ["status", name, id] => Self::Status(name.parse().ok()?, id.parse().ok()?),
            ["partings", name] => Self::Parting(name.parse().ok()?),
            ["endpoints", name, id] => Self::Endpoint(name.parse().ok()?, id.parse().ok()?),
            ["runs", name] => Self::Runs(name.parse().ok()?),
            ["machines", id] => Self::Machine(id.parse().ok()?),
            ["overrides", id] => Self::Overrides(id.parse().ok()?),
            ["node", id, "units", name] => Self::Assignment(id.parse().ok()?, name.parse().ok()?),
            ["node", id, "open"] => Self::Open(id.parse().ok()?),
            ["node", id, "hold"] => Self::Hold(id.parse().ok()?),
            ["node", id, "receipt"] => Self::Receipt(id.parse().ok()?),
            _ => return None,
        })
    }

    pub fn put(&self, record: &impl Serialize) -> Op {
        Op::Put(self.to_string(), encode(record))
    }

    pub fn delete(&self) -> Op {
        Op::Delete(self.to_string())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Meta => write!(f, "meta"),
            Self::Rebalance => write!(f, "rebalance"),
            Self::Reboot => write!(f, "reboot"),
            Self::Leader => write!(f, "leader"),
            Self::Unit(name) => write!(f, "{UNITS}{name}"),
            Self::Peer { peer, follower } => write!(f, "{PEERS}{peer}/{follower}"),
            Self::Commit(batch) => write!(f, "{COMMITS}{batch}"),
            Self::Past(name, version) => write!(f, "{HISTORY}{name}/{version}"),
            Self::Previous(name) => write!(f, "{PREVIOUS}{name}"),
            Self::Releases(name) => write!(f, "{RELEASES}{name}"),
            Self::Source(name, unit, number) => write!(f, "{RELEASES}{name}/{unit}/{number}"),
            Self::Rollout(name) => write!(f, "{ROLLOUTS}{name}"),
            Self::Plan(name) => write!(f, "{PLANS}{name}"),
            Self::Status(name, id) => write!(f, "{STATUS}{name}/{id}"),
            Self::Parting(name) => write!(f, "{PARTINGS}{name}"),
            Self::Endpoint(name, id) => write!(f, "{ENDPOINTS}{name}/{id}"),
            Self::Runs(name) => write!(f, "{RUNS}{name}"),
            Self::Machine(id) => write!(f, "{MACHINES}{id}"),
            Self::Overrides(id) => write!(f, "{OVERRIDES}{id}"),
            Self::Assignment(id, name) => write!(f, "{NODES}{id}/units/{name}"),
            Self::Open(id) => write!(f, "{NODES}{id}/open"),
            Self::Hold(id) => write!(f, "{NODES}{id}/hold"),
            Self::Receipt(id) => write!(f, "{NODES}{id}/receipt"),
        }
    }
}

/// The key of a credential of `fleetctl`.
pub fn access_key(name: &str) -> String {
    format!("{ACCESS}{name}")
}

pub fn artifact_key(sha256: Sha256) -> String {
    format!("{ARTIFACTS}{sha256}")
}

pub fn piece_key(sha256: Sha256, number: u32) -> String {
    format!("{PIECES}{sha256}/{number}")
}

/// The prefix of all that one machine watches.
pub fn node_prefix(id: &MachineId) -> String {
    format!("{NODES}{id}/")
}

/// The prefix of every machine's status for one unit.
pub fn status_prefix(name: &UnitName) -> String {
    format!("{STATUS}{name}/")
}

/// The prefix of the endpoints of a unit, or of a template's instances and their namesakes of
/// other types.
pub fn endpoints_prefix(name: &UnitName) -> String {
    match name.is_template() {
        true => format!("{ENDPOINTS}{}", name.stem()),
        false => format!("{ENDPOINTS}{name}/"),
    }
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("records have only string keys, so they always serialize")
}

pub fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> store::Result<T> {
    serde_json::from_slice(value).map_err(|error| {
        store::Error::Refused(format!(
            "the store's record {key} cannot be read ({error}); restore or delete that key"
        ))
    })
}

/// The `format` of a JSON object, whatever shape a later release has given to the rest.
pub fn format_of(json: &[u8]) -> Option<u32> {
    let object: serde_json::Value = serde_json::from_slice(json).ok()?;
    object.get("format")?.as_u64()?.try_into().ok()
}
