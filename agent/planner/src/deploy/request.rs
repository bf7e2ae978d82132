//! Checks an `apply`, `scale` or `rollback`, and says what must be read to decide it.

use super::release::{Back, Intent};
use super::{Ask, Deployment, Stored, Versions, deploy_above, family, keeping_one_up};
use crate::change::Refusal;
use fleet_model::deploy::{Apply, Named, Rollback, Rollout, Scale, Stage};
use fleet_model::secret::SecretName;
use fleet_model::{Content, Rules, Unit, UnitName, ValidContent, Warning, WayIn, limits, release};
use std::collections::{BTreeMap, BTreeSet};

/// Bytes of records that one request may come to, once its templates are expanded.
const EXPANDED: usize = limits::REQUEST_BODY;
/// What a record takes besides its content.
const RECORD: usize = 512;

pub struct Request {
    pub ask: Ask,
    /// The units to read, each template with its instances.
    pub names: BTreeSet<UnitName>,
    /// The rollout that it begins or joins.
    pub rollout: String,
    pub dry_run: bool,
    /// See [`deploy_keeping_one_up`](super::deploy_keeping_one_up).
    pub keep_one_up: bool,
    /// For the log.
    pub what: String,
    pub release: Intent,
    warnings: Vec<Warning>,
}

/// What becomes of the rollout's record.
#[derive(Debug, PartialEq, Eq)]
pub enum RolloutEdit {
    Keep,
    Put(Box<Rollout>),
    Delete,
}

impl Request {
    /// A prune also needs [`Request::add_owned`].
    pub fn apply(apply: Apply) -> Result<Self, Refusal> {
        let owner = apply.name;
        if !is_directory_name(&owner) {
            return Err(Refusal::Invalid(format!(
                "{owner:?} cannot name a directory of units; choose a name with --name"
            )));
        }
        let (mut sources, mut warnings) = (BTreeMap::new(), Vec::new());
        for (name, content) in apply.units {
            let valid = ValidContent::new(&name, content, WayIn::Apply)
                .map_err(|why| Refusal::Invalid(format!("{name}: {why}")))?;
            Warning::gather(&mut warnings, valid.warnings().iter().cloned());
            sources.insert(name, valid.into_content());
        }
        // A sidekick may have as many instances as the largest count.
        let count = |(name, it): (_, &Content)| Rules::of(name, &it.file()).update.instances;
        let most = sources.iter().filter_map(count).max().unwrap_or(0);
        let instances = |name: &UnitName| if name.is_template() { most } else { 0 };
        check_size((sources.iter()).map(|(name, it)| size(it, instances(name))))?;
        Ok(Self {
            names: sources.keys().cloned().collect(),
            rollout: owner.clone(),
            dry_run: apply.dry_run,
            keep_one_up: false,
            what: format!("apply {owner}"),
            ask: Ask::Apply {
                owner,
                sources,
                prune: apply.prune,
            },
            release: intent(apply.message, None)?,
            warnings,
        })
    }

    /// `units` are the directory's, and those that its releases name. The content was checked when
    /// it was applied, and keeps the rules that it was read under then.
    pub fn rollback_release(
        rollback: release::Rollback,
        back: Back,
        units: BTreeMap<UnitName, Unit>,
    ) -> Result<Self, Refusal> {
        let (owner, sources) = (rollback.name, back.files(&units));
        let mut request = Self {
            names: sources.keys().cloned().collect(),
            rollout: owner.clone(),
            dry_run: rollback.dry_run,
            keep_one_up: false,
            what: format!("roll {owner} back to release {}", back.number),
            ask: Ask::Apply {
                owner,
                sources,
                prune: true,
            },
            release: intent(rollback.message, Some(back))?,
            warnings: Vec::new(),
        };
        request.add_owned(units.into_iter());
        Ok(request)
    }

    /// Makes a prune cover those of `units` that its directory owns.
    pub fn add_owned(&mut self, units: impl Iterator<Item = (UnitName, Unit)>) {
        if let Ask::Apply { owner, .. } = &self.ask {
            let owned = units.filter(|(_, unit)| unit.book.owner.as_ref() == Some(owner));
            self.names.extend(owned.map(|(name, _)| name));
        }
    }

    /// `templates` are all that the store has.
    pub fn scale(scale: Scale, templates: &BTreeMap<UnitName, Unit>) -> Result<Self, Refusal> {
        let (template, count) = (scale.template, scale.count);
        if !template.is_template() {
            let like = format!("{}@.{}", template.prefix(), template.kind());
            return Err(Refusal::Invalid(format!(
                "{template} is not a template; scale one such as {like}"
            )));
        }
        if count > limits::INSTANCES {
            return Err(Refusal::Invalid(format!(
                "{count} exceeds the limit of {} instances",
                limits::INSTANCES
            )));
        }
        let unit = (templates.get(&template)).ok_or_else(|| Refusal::no_such_unit(&template))?;
        let mut names = family(templates, &template);
        let members = Vec::from_iter(names.iter().filter_map(|name| templates.get(name)));
        check_size(members.iter().map(|it| size(&it.content(), count)))?;
        // Any template of another directory may set the number that one of its followers has.
        let owners = members.iter().map(|member| &member.book.owner);
        let others =
            BTreeSet::from_iter(owners.filter(|it| it.is_some() && **it != unit.book.owner));
        let theirs = templates
            .iter()
            .filter(|(_, it)| others.contains(&it.book.owner));
        names.extend(theirs.map(|(name, _)| name.clone()));
        Ok(Self {
            names,
            rollout: rollout_of(&template, unit),
            dry_run: scale.dry_run,
            keep_one_up: false,
            what: format!("scale {template} to {count}"),
            ask: Ask::Scale { template, count },
            release: Intent::default(),
            warnings: Vec::new(),
        })
    }

    pub fn rollback(rollback: Rollback, versions: &Versions) -> Result<Self, Refusal> {
        let unit = rollback.unit;
        if versions.name != unit {
            let template = &versions.name;
            return Err(Refusal::Conflict(format!(
                "{unit} takes its versions from {template}; roll that back"
            )));
        }
        let (version, content) = versions.pick(rollback.version)?;
        Ok(Self {
            names: BTreeSet::from([unit.clone()]),
            rollout: rollout_of(&unit, &versions.unit),
            dry_run: rollback.dry_run,
            keep_one_up: false,
            what: format!("roll {unit} back to version {version}"),
            ask: Ask::Rollback { unit, content },
            release: Intent::default(),
            warnings: Vec::new(),
        })
    }

    /// `stored` is the named unit's record. Instances can do without their template's.
    pub fn promote(named: Named, stored: Option<&Unit>) -> Self {
        let (unit, what) = (named.unit.clone(), format!("promote {}", named.unit));
        Self::about(named, stored, what, Ask::Promote { unit })
    }

    pub fn restart(named: Named, stored: Option<&Unit>) -> Self {
        let (unit, what) = (
            named.unit.clone(),
            format!("restart {} in turns", named.unit),
        );
        Self::about(named, stored, what, Ask::Restart { unit })
    }

    /// `units` are those of its users that the rollout is to change.
    pub fn secret(
        secret: &SecretName,
        rollout: String,
        units: BTreeSet<UnitName>,
        is_back: bool,
    ) -> Self {
        Self {
            names: units.clone(),
            rollout,
            dry_run: false,
            keep_one_up: false,
            what: format!("roll out the secret {secret}"),
            ask: Ask::Secret {
                secret: secret.clone(),
                units,
                is_back,
            },
            release: Intent::default(),
            warnings: Vec::new(),
        }
    }

    fn about(
        Named { unit, dry_run }: Named,
        stored: Option<&Unit>,
        what: String,
        ask: Ask,
    ) -> Self {
        Self {
            rollout: stored.map_or_else(|| unit.to_string(), |it| rollout_of(&unit, it)),
            names: BTreeSet::from([unit]),
            dry_run,
            keep_one_up: false,
            what,
            ask,
            release: Intent::default(),
            warnings: Vec::new(),
        }
    }

    pub fn decide(&self, stored: &Stored) -> Result<(Deployment, RolloutEdit), Refusal> {
        // It was there when the request was checked.
        if let Ask::Scale { template: name, .. } | Ask::Rollback { unit: name, .. } = &self.ask
            && !stored.units.contains_key(name)
        {
            return Err(Refusal::no_such_unit(name));
        }
        if let Some(Stage::Other(stage)) = stored.rollout.as_ref().map(|it| it.stage) {
            return Err(Refusal::Conflict(format!(
                "a newer release has put the rollout of {} into the stage {stage:?}, which this \
                 agent does not know; use an upgraded machine",
                self.rollout
            )));
        }
        let back = self.release.back.as_ref();
        let deployment = match self.keep_one_up {
            true => keeping_one_up(stored, &self.ask, back),
            false => deploy_above(stored, &self.ask, back, 0),
        };
        let mut deployment = deployment.map_err(Refusal::Conflict)?;
        // A template also goes to the instances that it already has.
        let units = deployment.units.values().flatten();
        let written = units.filter(|unit| unit.serial == stored.serial);
        check_size(written.map(|unit| size(&unit.content(), 0)))?;
        Warning::gather(&mut deployment.warnings, self.warnings.iter().cloned());
        let edit = self.rollout_edit(stored.rollout.as_ref(), &deployment);
        Ok((deployment, edit))
    }

    fn rollout_edit(&self, old: Option<&Rollout>, deployment: &Deployment) -> RolloutEdit {
        let units = &deployment.units;
        let none_left = !units.is_empty() && units.values().all(Option::is_none);
        let is_apply = matches!(
            self.ask,
            Ask::Apply { .. } | Ask::Secret { is_back: true, .. }
        );
        match (old, &deployment.rollout) {
            (_, Some(new)) if Some(new) != old => RolloutEdit::Put(Box::new(new.clone())),
            (Some(_), _) if none_left => RolloutEdit::Delete,
            // The files no longer ask for what failed, so `health` has nothing to report.
            (Some(old), None) if is_apply && old.stage == Stage::RolledBack => RolloutEdit::Delete,
            _ => RolloutEdit::Keep,
        }
    }
}

fn intent(message: Option<String>, back: Option<Back>) -> Result<Intent, Refusal> {
    release::check_message(message.as_deref().unwrap_or_default()).map_err(Refusal::Invalid)?;
    Ok(Intent {
        message: message.filter(|it| !it.is_empty()),
        back,
        unrecorded: false,
    })
}

/// It becomes part of a key in the store.
fn is_directory_name(name: &str) -> bool {
    (1..=200).contains(&name.len()) && !name.contains(|c: char| c == '/' || c.is_control())
}

pub(super) fn rollout_of(name: &UnitName, unit: &Unit) -> String {
    // An edited export can give a unit any owner.
    let owner = unit.book.owner.clone().filter(|it| is_directory_name(it));
    owner.unwrap_or_else(|| name.to_string())
}

fn size(content: &Content, instances: u32) -> usize {
    let one = RECORD + content.text.as_str().len() + content.extras.size();
    one.saturating_mul(1 + instances as usize)
}

fn check_size(sizes: impl Iterator<Item = usize>) -> Result<(), Refusal> {
    if sizes.fold(0, usize::saturating_add) > EXPANDED {
        return Err(Refusal::Invalid(format!(
            "with their instances these units exceed the limit of {} MiB; use fewer instances, or \
             several directories",
            EXPANDED >> 20
        )));
    }
    Ok(())
}
