//! Applying a directory: what the store keeps of it, and what goes over HTTP for it.

use crate::api::{Explained, Receipt};
use crate::asked::Author;
use crate::sparse::Empty;
use crate::{Content, Hash, MachineId, Reason, Serial, State, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

#[allow(deprecated)]
pub use crate::compat::Book;

/// How many versions of a unit are kept, the current one included.
pub const VERSIONS_KEPT: u32 = 10;

/// What is noted about a unit that its machine need not know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeployMetadata {
    /// The name of the directory that `apply` made it from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// How many versions came before this one.
    #[serde(skip_serializing_if = "is_zero")]
    pub earlier: u32,
    /// When this version was stored, in seconds since the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored_at: Option<u64>,
    /// Read it with [`DeployMetadata::stored_by`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Box<Author>>,
    /// Of a template: how many numbered instances are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// An instance that takes its content, and so its history, from its template.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub derived: bool,
    /// A job that `apply` loaded for a timer, for a path unit or as a handler. Removing what
    /// starts it must not run the job.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub triggered: bool,
    /// A directory owns it, and a command for this unit alone stored this version. So no release has it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub by_itself: bool,
    /// The same of the version that its rollout would go back to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub previous_by_itself: bool,
    /// The start that a rollback asked of a job with `RunOnce=`. It runs nothing, and the version
    /// counts as done. The machine gets this too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waived_start: Option<Serial>,
    /// Only in an assignment: see [`Assignment::is_companion`](crate::Assignment::is_companion).
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub companion: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolling: Option<Box<Rolling>>,
    #[serde(flatten)]
    pub unknown: crate::UnknownFields,
}

impl DeployMetadata {
    /// Who stored this version, if that is known.
    pub fn stored_by(&self) -> Option<String> {
        let author = self.author.as_ref()?;
        (author.version.checked_sub(1) == Some(self.earlier)).then(|| author.by.clone())
    }
}

pub(crate) fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl Empty for DeployMetadata {
    fn empty() -> &'static Self {
        static EMPTY: LazyLock<DeployMetadata> = LazyLock::new(DeployMetadata::default);
        &EMPTY
    }
}

/// A unit's part in a rollout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rolling {
    pub rollout: String,
    /// The rollout's [`Rollout::since`].
    pub since: Serial,
    /// The unit's serial then. A later write, other than a start, takes it out of the rollout.
    pub serial: Serial,
    /// It had a machine, so it waits for its turn, and its failure stops the rollout.
    pub paced: bool,
    /// What it goes back to; `None` once it has.
    pub previous: Option<Previous>,
    /// That is too large for this record, and is stored under `previous/NAME`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub previous_apart: bool,
    #[serde(flatten)]
    pub unknown: crate::UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Previous {
    pub content: Content,
    /// With its old counters back, a copy that was never updated is not restarted.
    pub start: Serial,
    pub stop: Serial,
    #[serde(flatten)]
    pub unknown: crate::UnknownFields,
}

/// A version that a unit has had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past {
    pub content: Content,
    pub stored_at: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_by: Option<String>,
    /// Its rollout failed.
    pub failed: bool,
    /// Only to tell versions apart. They are not in `content`, so no rollback brings them back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: crate::secret::Pins,
}

/// The latest rollout of one directory, or of one unit that no directory owns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// The write that began it, which tells it from earlier ones of the same name.
    pub since: Serial,
    /// The last request that gave it a version to roll out.
    #[serde(default)]
    pub asked: Serial,
    pub stage: Stage,
    /// Counts instances with their sidekicks, and for a global unit machines.
    #[serde(default)]
    pub total: usize,
    /// How many of `total` are through.
    #[serde(default)]
    pub done: usize,
    /// The first few that are being changed now.
    #[serde(default)]
    pub current: Vec<Copy>,
    #[serde(default)]
    pub failure: Option<Failure>,
    /// A machine on hold whose copies it cannot change. It goes on with the others, and then waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<MachineId>,
    /// Why it can go no further without help. It goes on by itself once that is mended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<Blocked>,
    /// The first few whose change waits for a running job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaiting_job: Vec<Copy>,
    /// The first few whose machines are fetching the new code. No copy has its turn until then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fetching: Vec<Copy>,
    /// The first few whose change has cut a running job short.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cut: Vec<Copy>,
    /// The templates and global units that pause, and after how many instances, or 0 once it has
    /// paused. `promote` takes one out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub canaries: BTreeMap<UnitName, u32>,
    /// Those of them that have paused, once nothing else is left to do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paused: Vec<UnitName>,
    /// The templates and units that get an earlier version again. They wait for no other unit.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub returning: BTreeSet<UnitName>,
    /// It only restarts its units, and so has nothing to go back to. A failure holds it up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restart: bool,
    /// The unit of a `StartAfter=` that the next update waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaiting_unit: Option<UnitName>,
    #[serde(flatten)]
    pub unknown: crate::UnknownFields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", schemars(rename = "RolloutStage"))]
pub enum Stage {
    Rolling,
    Done,
    /// Nothing more is updated, and the units are about to get their old versions back.
    Failed,
    GoingBack,
    RolledBack,
    #[serde(untagged)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Other(crate::UnknownWord),
}

impl Stage {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::RolledBack)
    }
}

/// A unit on a machine, or on none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "RolloutCopy"))]
pub struct Copy {
    pub unit: UnitName,
    pub machine: Option<MachineId>,
}

/// The copy that failed a rollout or a release, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    #[serde(flatten)]
    pub copy: Copy,
    pub reason: Reason,
    /// When the engine stored it, in milliseconds since the epoch.
    #[serde(default)]
    pub at_ms: u64,
    #[serde(flatten)]
    pub unknown: crate::UnknownFields,
}

/// A copy that a rollout waits for, and why it waits in vain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Blocked {
    pub copy: Copy,
    pub reason: Reason,
    #[serde(flatten)]
    pub unknown: crate::UnknownFields,
}

impl Blocked {
    pub fn new(copy: Copy, reason: Reason) -> Self {
        Self {
            copy,
            reason,
            unknown: Default::default(),
        }
    }
}

impl Rollout {
    pub fn new(since: Serial, asked: Serial) -> Self {
        Self {
            since,
            asked,
            stage: Stage::Rolling,
            total: 0,
            done: 0,
            current: Vec::new(),
            failure: None,
            held: None,
            blocked: None,
            awaiting_job: Vec::new(),
            fetching: Vec::new(),
            cut: Vec::new(),
            canaries: BTreeMap::new(),
            paused: Vec::new(),
            returning: BTreeSet::new(),
            restart: false,
            awaiting_unit: None,
            unknown: Default::default(),
        }
    }

    /// Whether it changes nothing more until someone helps.
    pub fn is_stalled(&self) -> bool {
        self.blocked.is_some() || !self.paused.is_empty() || self.stalled_by().is_some()
    }

    /// The machine on hold, once nothing else is left to do.
    pub fn stalled_by(&self) -> Option<&MachineId> {
        self.held.as_ref().filter(|_| self.done == self.total)
    }
}

/// `POST /apply`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Apply {
    /// The directory's name.
    pub name: String,
    pub units: BTreeMap<UnitName, Content>,
    /// Destroys the directory's units that are not in `units`.
    #[serde(default)]
    pub prune: bool,
    /// Writes nothing, and says more of each change.
    #[serde(default)]
    pub dry_run: bool,
    /// For the release that it makes; up to 4,096 bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// `POST /scale`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Scale {
    pub template: UnitName,
    pub count: u32,
    #[serde(default)]
    pub dry_run: bool,
}

/// `POST /rollback`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    pub unit: UnitName,
    /// Without it, the latest version that differs from the current one and did not fail.
    #[serde(default)]
    pub version: Option<u32>,
    #[serde(default)]
    pub dry_run: bool,
}

/// `POST /promote` and `POST /rolling-restart`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Named {
    /// A template, or a unit.
    pub unit: UnitName,
    #[serde(default)]
    pub dry_run: bool,
}

/// The answer to a request that may begin a rollout.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Deployed {
    pub changes: Vec<Change>,
    /// For `POST /wait`: every unit that the request covers, changed or not.
    pub receipts: Vec<Receipt>,
    /// The rollout to follow, which an earlier request may have begun.
    pub rollout: Option<String>,
    /// If the rollout's own comes to differ from this, a later request has taken it over.
    pub asked: Option<Serial>,
    /// The templates and global units whose rollout is to pause, and after how many copies.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub canaries: BTreeMap<UnitName, u32>,
    /// Units that were not destroyed yet, because an outgoing version needs them or `keepOneUp`
    /// keeps them. The same request destroys them once the rollout is done.
    #[serde(default)]
    pub spared: Vec<UnitName>,
    /// Up to 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<crate::Warning>,
    /// Of an apply that is no dry run, and of a release's rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<crate::release::Stamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schema", schemars(rename = "DeployedChange"))]
pub struct Change {
    pub name: UnitName,
    pub action: Action,
    /// The desired state afterwards.
    pub state: Option<State>,
    /// In a dry run: the text and drop-ins that differ, for a unit that has a file of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub texts: Vec<TextChange>,
    /// The names of the files of `File=` and `Config=`, and the paths of `Artifact=`, that differ.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// In a dry run: where it would be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineId>,
    /// In a dry run: why it would run nowhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Explained>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Create,
    /// A new version, and so a restart wherever it runs.
    Restart,
    /// A change that restarts nothing.
    Update,
    Start,
    Load,
    Destroy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TextChange {
    /// Relative to the directory.
    pub path: String,
    pub before: String,
    pub after: String,
}

/// `GET /history/NAME`, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct History {
    /// The template, if an instance was asked about that takes its content from one.
    pub unit: UnitName,
    pub versions: Vec<Version>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub version: u32,
    pub hash: Hash,
    /// In seconds since the epoch.
    pub stored_at: Option<u64>,
    /// Absent for a version that an older release stored, or that a failed rollout went back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_by: Option<String>,
    pub current: bool,
    /// Its rollout failed.
    pub failed: bool,
    pub drop_ins: Vec<String>,
    pub files: Vec<String>,
    /// How it differs from the version before it, if that is kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<Difference>,
    /// The first kept version with the very same content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_as: Option<u32>,
    /// The archive of each path that `Artifact=` names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub artifacts: BTreeMap<String, crate::artifact::Sha256>,
    /// With `?diff=true`: its text and drop-ins that differ from the last kept version before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub texts: Vec<TextChange>,
}

/// One thing that was added, changed or removed between two versions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Difference {
    pub part: Part,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Text,
    DropIn,
    File,
    Config,
    Artifact,
    Secret,
    /// Another Quadlet file, which a container or a pod names.
    Quadlet,
    /// The lines that keep a trigger with its unit.
    Trigger,
    /// The same texts, read under the rules of another release.
    Rules,
    #[serde(untagged)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Other(crate::UnknownWord),
}

/// `GET /rollouts/NAME`: the latest rollout of a directory, or of a unit that no directory owns.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RolloutState {
    pub revision: u64,
    /// Some machine runs the engine, without which the rollout stands still.
    pub engine: bool,
    #[serde(flatten)]
    pub rollout: Rollout,
}
