//! The changes that read a whole table, and so come after its rows: its storage and its indexes.

use itertools::Itertools;

use super::{
    Actual, Diff, KeyChange,
    desired::{FromSource, TargetShape},
    indexes::{self, Indexing},
    storage::{self, Rebuilding},
};
use crate::{
    problem::Refusal,
    sql::{
        Compression,
        build::{self, BuildMode},
    },
    state::Reporting,
};

/// Returns the storage that the job has a say on. One that it has set is taken back with the setting.
pub(super) fn follow_storage(
    actual: &Actual,
    desired: &TargetShape,
    diff: &mut Diff,
) -> Result<Option<Compression>, Refusal> {
    let database = &actual.catalog.database;
    let earlier = kept_so_far(actual).and_then(|reporting| reporting.storage);
    let stated = desired.storage.wanted().copied();
    let wanted = match desired.storage {
        FromSource::Wanted(storage) => storage,
        FromSource::Unset if earlier.is_some() => Compression::None,
        FromSource::Unset | FromSource::NotKnownYet => return Ok(earlier),
    };
    if wanted == Compression::Columnstore {
        storage::refuse_columnstore(database, diff.mapping.columns.iter().map(|c| &c.target))?;
    }
    let Some(table) = &diff.target else { return Ok(stated) };
    let mut others = actual.neighbours.active().filter_map(|claim| Some((claim, claim.reporting.storage?)));
    if let Some((claim, theirs)) = others.find(|&(_, theirs)| theirs != wanted) {
        if stated.is_some() {
            let job = &claim.owner.control_table;
            diff.changes
                .remarks
                .push(format!("its storage stays as it is, since the job of {job} wants it to be {theirs}"));
        }
        return Ok(stated);
    }
    // A key that this run replaces has a name that is not yet known, so the next run sees to the storage.
    if diff.key_change == KeyChange::None && diff.changes.builds.is_empty() {
        let best = best_build_mode(actual, diff);
        Rebuilding { table, database, has_own_key: diff.has_own_key, best }.to(wanted, &mut diff.changes)?;
    }
    Ok(stated.or((table.compression != wanted).then_some(wanted)))
}

/// The record is ahead of a database's own layout, since another of the job's databases may have run since.
fn kept_so_far<'a>(actual: &'a Actual) -> Option<&'a Reporting> {
    actual.neighbours.of_databases().map(|claim| &claim.reporting).or(actual.earlier.map(|layout| &layout.reporting))
}

pub(super) fn follow_indexes(actual: &Actual, desired: &TargetShape, diff: &mut Diff) {
    let neighbours = actual.neighbours;
    let database = &actual.catalog.database;
    let held = actual.target();
    let is_published = desired.view.is_some() || neighbours.active().any(|claim| claim.reporting.view.is_some());
    let tested = if is_published { diff.mapping.added.columns().collect_vec() } else { Vec::new() };
    let (on_target, remarks) = indexes::of_source(desired, diff, &tested);
    diff.changes.remarks.extend(remarks);
    let on_history = Vec::from_iter(desired.view.as_ref().and_then(|_| indexes::of_history(diff)));

    let left_alone = match kept_so_far(actual) {
        Some(reporting) if desired.indexes == FromSource::NotKnownYet => reporting.indexes.clone(),
        _ => Vec::new(),
    };
    let spared = neighbours.active().flat_map(|claim| &claim.reporting.indexes).chain(&left_alone).collect_vec();
    let is_disputed = neighbours.active().any(|claim| claim.reporting.storage.is_some());
    let is_columnstore = [held.map(|table| table.compression), desired.storage.wanted().copied()]
        .contains(&Some(Compression::Columnstore));
    let target = Indexing {
        name: actual.name,
        held,
        database,
        wanted: &on_target,
        spared: &spared,
        // Not every release builds online on a columnstore.
        best: if is_columnstore { BuildMode::Offline } else { best_build_mode(actual, diff) },
        compresses: diff.reporting.storage.is_some() && !is_disputed,
    };
    let first = diff.changes.builds.len();
    target.follow(&mut diff.changes);
    // The catalog does not show that statistics are owed, but then the last run owed one build more than it shows.
    let is_first_load =
        actual.state.is_none_or(|state| !state.is_loaded() || state.builds_owed() > diff.changes.builds.len());
    if desired.indexes != FromSource::Unset && is_first_load && database.dialect.updates_statistics() {
        diff.changes.builds.insert(first, build::update_statistics(actual.name).into());
    }

    let own_history = diff.mapping.added.history.as_ref().map(|history| &history.table);
    for name in diff.histories.iter().map(|table| &table.name).chain(own_history).unique() {
        let held = actual.catalog.table(name);
        let history =
            Indexing { name, held, wanted: &on_history, best: BuildMode::Resumable, compresses: false, ..target };
        if Some(name) == own_history {
            history.follow(&mut diff.changes);
        } else {
            history.make_way(&mut diff.changes);
        }
    }
    if !desired.constants.is_empty() {
        let wanted = on_target.iter().chain(&on_history).map(|wanted| &wanted.tag);
        diff.reporting.indexes = left_alone.iter().chain(wanted).unique().cloned().collect();
    }
}

/// While a build is paused, the server refuses every other change to its table. So each of ours is either the first
/// thing that this run goes on with, or is given up.
pub(super) fn follow_paused(actual: &Actual, desired: &TargetShape, diff: &mut Diff) {
    let has_own_rebuild =
        diff.reporting.storage.is_some() || actual.earlier_reporting().is_some_and(|kept| kept.storage.is_some());
    let is_not_known = desired.indexes == FromSource::NotKnownYet || desired.storage == FromSource::NotKnownYet;
    let may_be_anothers = is_not_known || actual.neighbours.active().next().is_some();
    let changes = &mut diff.changes;
    for table in actual.target().into_iter().chain(actual.histories) {
        let is_clustered = |name: &String| table.indexes.iter().any(|index| index.clustered && index.name == *name);
        let is_ours = |name: &&String| indexes::is_ours(name) || has_own_rebuild && is_clustered(name);
        for index in table.paused_builds.iter().filter(is_ours) {
            let abort = build::abort(&table.name, index);
            match changes.builds.iter().position(|build| build.resumes(&table.name, index)) {
                _ if !changes.ddl.is_empty() || !changes.clearing.is_empty() => changes.aborts.push(abort),
                Some(place) => {
                    changes.builds[..=place].rotate_right(1);
                    changes.aborts_before_ddl.push(abort);
                }
                None if changes.builds.is_empty() && may_be_anothers => changes.aborts_before_ddl.push(abort),
                None => changes.aborts.push(abort),
            }
        }
    }
}

/// A paused build lets no other statement change the table's definition, and some writes have to.
fn best_build_mode(actual: &Actual, diff: &Diff) -> BuildMode {
    let Some(table) = &diff.target else { return BuildMode::Resumable };
    let has_keys = actual.catalog.foreign_keys.iter().any(|key| [&key.child, &key.parent].contains(&&table.name));
    if has_keys || !table.triggers.is_empty() || table.partitioned_on.is_some() {
        BuildMode::Online
    } else {
        BuildMode::Resumable
    }
}
