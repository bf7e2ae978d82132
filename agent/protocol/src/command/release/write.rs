//! What a deployment writes of releases, in the same change as its units.

use super::archive::Archive;
use super::starts;
use crate::command::{Context, Planned, Result, readable_units};
use crate::schema::Key;
use crate::store::{Op, Txn};
use crate::view::{View, at};
use fleet_model::release::{Release, Releases, Stamp, Verdict};
use fleet_model::{Content, UnitName};
use fleet_planner::deploy::release::{self, Effect, Sources, Starts};
use fleet_planner::deploy::{Ask, Request, Stored};
use std::collections::{BTreeMap, BTreeSet};

struct Writer<'a> {
    context: Context<'a>,
    archive: Archive,
    request: &'a Request,
    stored: &'a Stored,
    by: Option<&'a str>,
}

/// Adds to `txn`, which has the request's other writes.
pub fn record(
    context: Context,
    view: &View,
    (request, by): (&Request, Option<&str>),
    stored: &Stored,
    (txn, planned): (&mut Txn, &mut Planned),
) -> Result<()> {
    let intent = &request.release;
    if intent.unrecorded || (request.dry_run && intent.back.is_none()) {
        return Ok(());
    }
    let archive = match Archive::open(view, &request.rollout) {
        // What makes no release can do without the list.
        Err(_) if !matches!(request.ask, Ask::Apply { .. }) => return Ok(()),
        archive => archive?,
    };
    let writer = Writer {
        context,
        archive,
        request,
        stored,
        by,
    };
    let ops = match &request.ask {
        Ask::Apply { sources, prune, .. } if sources.is_empty() && intent.back.is_none() => {
            match prune {
                true => writer.forget(view, planned),
                false => writer.between(planned, txn)?,
            }
        }
        Ask::Apply { sources, prune, .. } => {
            writer.apply(&writer.next(sources, *prune)?, planned, txn)?
        }
        _ => writer.between(planned, txn)?,
    };
    txn.guards.push(view.unchanged(&writer.key()));
    txn.ops.extend(ops);
    Ok(())
}

impl Writer<'_> {
    fn key(&self) -> Key {
        Key::Releases(self.archive.name.clone())
    }

    fn judged(&self) -> Result<Releases> {
        (self.archive).judged(self.context, self.stored.rollout.as_ref())
    }

    fn put(&self, list: &Releases) -> Option<Op> {
        (*list != self.archive.list).then(|| self.key().put(list))
    }

    /// The directory is gone, and its files and artifacts must not stay in the store for ever.
    fn forget(&self, view: &View, planned: &mut Planned) -> Vec<Op> {
        planned.forgotten = self.archive.known();
        self.archive.deletion(view)
    }

    /// For a request that makes no release. It may still change what a verdict is read from.
    fn between(&self, planned: &Planned, txn: &Txn) -> Result<Vec<Op>> {
        if txn.ops.is_empty() {
            return Ok(Vec::new());
        }
        let mut list = self.judged()?;
        let current = list.current().map(|it| it.number);
        if matches!(self.request.ask, Ask::Rollback { .. })
            && let Some(release) = (list.releases.iter_mut()).find(|it| Some(it.number) == current)
        {
            release.unit_rolled_back = true;
        }
        // A new secret joins the rollout of a release, and takes nothing from it.
        if let (Ask::Secret { .. }, Some(asked)) = (&self.request.ask, planned.report.asked) {
            let open = list
                .releases
                .iter_mut()
                .filter(|it| !it.verdict.is_final() && it.verdict != Verdict::GoingBack);
            open.for_each(|it| it.asked = it.asked.map(|_| asked));
        }
        release::close(&mut list, planned.report.asked, false);
        Ok(Vec::from_iter(self.put(&list)))
    }

    fn next(&self, files: &BTreeMap<UnitName, Content>, prune: bool) -> Result<Sources> {
        if let Some(back) = &self.request.release.back {
            return Ok(back.sources.clone());
        }
        let others = self.archive.numbers.keys();
        let others = others.filter(|name| !prune && !files.contains_key(*name));
        let others = self.context.read(others.cloned().map(Key::Unit).map(at))?;
        let owner = &self.archive.name;
        Ok(release::sources(owner, files, readable_units(&others)))
    }

    fn apply(&self, next: &Sources, planned: &mut Planned, txn: &Txn) -> Result<Vec<Op>> {
        let (archive, report) = (&self.archive, &mut planned.report);
        let (latest, damaged) = archive.readable_sources(self.context, u32::MAX)?;
        let edits = release::edits(&latest, &damaged.into_keys().collect(), next);
        let mut list = self.judged()?;
        let effect = release::effect(&list, &latest, &edits, report);
        let rollback_to = self.request.release.back.as_ref().map(|it| it.number);
        match effect {
            Effect::NewRelease => {
                release::close(&mut list, report.asked, true);
                let release = Release {
                    number: archive.last_number().saturating_add(1),
                    stored_at: self.context.since_epoch.as_secs(),
                    stored_by: self.by.map(str::to_owned),
                    message: self.request.release.message.clone(),
                    rollback_to,
                    serial: self.stored.serial,
                    ..Release::default()
                };
                release::add(&mut list, release, report);
            }
            // The stops that it asks for are still to come, so it is too early for a verdict.
            Effect::Finishes => {
                list.clone_from(&archive.list);
                let last = list.releases.last_mut();
                last.into_iter()
                    .for_each(|it| release::note_destroyed(it, report));
            }
            Effect::Nothing => {
                let is_mended = self.mend(&mut list)?;
                match txn.ops.is_empty() && !is_mended {
                    true => list.clone_from(&archive.list),
                    false => release::close(&mut list, report.asked, false),
                }
            }
        }
        report.release = list.releases.last().map(|it| Stamp {
            number: it.number,
            is_new: effect == Effect::NewRelease,
            is_open: !it.verdict.is_final(),
            rollback_to,
        });
        Ok(match effect {
            Effect::NewRelease => self.with_sources(&list, &edits, next),
            _ => Vec::from_iter(self.put(&list)),
        })
    }

    /// An `apply` of the same files succeeds once the cause of a failed start is gone, and so the
    /// release is good after all.
    fn mend(&self, list: &mut Releases) -> Result<bool> {
        let failed = |it: &Release| it.verdict == Verdict::Failed;
        let stored = self.archive.list.releases.last().filter(|it| failed(it));
        let Some((stored, release)) = stored.zip(list.releases.last_mut()) else {
            return Ok(false);
        };
        let is_mended = starts::of(self.context, &self.archive, stored)? == Starts::Reached;
        if is_mended {
            (release.verdict, release.failure) = (Verdict::Done, None);
        }
        Ok(is_mended)
    }

    /// A large change is rolled forward in this order, so the list never names a release in part.
    fn with_sources(&self, list: &Releases, edits: &Sources, next: &Sources) -> Vec<Op> {
        let archive = &self.archive;
        let newest = list.releases.last().map_or(0, |it| it.number);
        let puts = (edits.iter()).map(|(unit, source)| archive.key(unit, newest).put(source));
        let mut ops = Vec::from_iter(puts.chain(self.put(list)));
        for (unit, numbers) in &archive.numbers {
            let is_edited = edits.contains_key(unit);
            let numbers = numbers.iter().copied().chain(is_edited.then_some(newest));
            let is_gone = !is_edited && !next.contains_key(unit);
            let unneeded = release::unneeded(&BTreeSet::from_iter(numbers), list, is_gone);
            ops.extend((unneeded.into_iter()).map(|it| archive.key(unit, it).delete()));
        }
        ops
    }
}
