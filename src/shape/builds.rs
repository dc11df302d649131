//! The changes that read a whole table, and so come after its rows: its storage and its indexes.

use itertools::Itertools;

use super::{
    Actual, Diff, KeyChange,
    desired::{FromSource, TargetShape},
    indexes::{self, Indexing, WantedIndex},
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

/// Adds the rebuild that gives the target its storage, and returns the storage that is to be recorded for the job.
/// If the job has set a storage and the setting is taken out, the target goes back to no compression.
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
    // A key that this run replaces has a name that is not yet known, so the rebuild is left to the next run.
    if diff.key_change == KeyChange::None && diff.changes.builds.is_empty() {
        let best_mode = best_build_mode(actual, diff);
        let rebuilding = Rebuilding { table, database, has_own_key: diff.has_own_key, best_mode };
        rebuilding.add_build(wanted, &mut diff.changes)?;
    }
    // A storage that is being taken back stays on record until the target has been rebuilt.
    Ok(stated.or((table.compression != wanted).then_some(wanted)))
}

/// Returns the indexes, the storage and the view that the job has kept on the target so far. The record is asked before
/// this database's own layout, since another of the job's databases may have run after this one.
fn kept_so_far<'a>(actual: &'a Actual) -> Option<&'a Reporting> {
    actual.neighbours.of_databases().map(|claim| &claim.reporting).or(actual.earlier.map(|layout| &layout.reporting))
}

/// Adds the builds that create, rebuild and drop our indexes, on the target and on its histories.
pub(super) fn follow_indexes(actual: &Actual, desired: &TargetShape, diff: &mut Diff) {
    let neighbours = actual.neighbours;
    let database = &actual.catalog.database;
    let existing = actual.target();
    let is_published = desired.view.is_some() || neighbours.active().any(|claim| claim.reporting.view.is_some());
    let tested = if is_published { diff.mapping.added.columns().collect_vec() } else { Vec::new() };
    let (on_target, remarks) = indexes::of_source(desired, diff, &tested);
    diff.changes.remarks.extend(remarks);
    let on_history = if desired.view.is_some() { Vec::from_iter(indexes::of_history(diff)) } else { Vec::new() };

    let left_alone = match kept_so_far(actual) {
        Some(reporting) if desired.indexes == FromSource::NotKnownYet => reporting.indexes.clone(),
        _ => Vec::new(),
    };
    let spared = neighbours.active().flat_map(|claim| &claim.reporting.indexes).chain(&left_alone).collect_vec();
    let others_set_storage = neighbours.active().any(|claim| claim.reporting.storage.is_some());
    let is_columnstore = existing.is_some_and(|table| table.compression == Compression::Columnstore)
        || desired.storage == FromSource::Wanted(Compression::Columnstore);
    let target = Indexing {
        name: actual.name,
        existing,
        database,
        wanted: &on_target,
        spared: &spared,
        // Not every release builds online on a columnstore.
        best_mode: if is_columnstore { BuildMode::Offline } else { best_build_mode(actual, diff) },
        compresses: diff.reporting.storage.is_some() && !others_set_storage,
    };
    let first_index_build = diff.changes.builds.len();
    target.follow(&mut diff.changes);
    // The catalog does not show whether the statistics are still to be updated. If they are, the state owes more builds
    // than the catalog calls for.
    let is_first_load =
        actual.state.is_none_or(|state| !state.is_loaded() || state.builds_owed() > diff.changes.builds.len());
    if desired.indexes != FromSource::Unset && is_first_load && database.dialect.updates_statistics() {
        diff.changes.builds.insert(first_index_build, build::update_statistics(actual.name).into());
    }

    follow_history_indexes(actual, &target, &on_history, diff);
    if !desired.constants.is_empty() {
        let wanted = on_target.iter().chain(&on_history).map(|wanted| &wanted.tag);
        diff.reporting.indexes = left_alone.iter().chain(wanted).unique().cloned().collect();
    }
}

/// Gives the job's own history the `wanted` indexes. Any other history only loses those that are in a change's way.
fn follow_history_indexes(actual: &Actual, target: &Indexing, wanted: &[WantedIndex], diff: &mut Diff) {
    let own_history = diff.mapping.added.history.as_ref().map(|history| &history.table);
    for name in diff.histories.iter().map(|table| &table.name).chain(own_history).unique() {
        let existing = actual.catalog.table(name);
        let history =
            Indexing { name, existing, wanted, best_mode: BuildMode::Resumable, compresses: false, ..*target };
        if Some(name) == own_history {
            history.follow(&mut diff.changes);
        } else {
            history.drop_those_in_the_way(&mut diff.changes);
        }
    }
}

/// While a build is paused, the server refuses every other change to its table. So each paused build of ours either
/// becomes the first build of this run, or is aborted.
pub(super) fn follow_paused(actual: &Actual, desired: &TargetShape, diff: &mut Diff) {
    let has_own_rebuild =
        diff.reporting.storage.is_some() || actual.earlier_reporting().is_some_and(|kept| kept.storage.is_some());
    let is_not_known = desired.indexes == FromSource::NotKnownYet || desired.storage == FromSource::NotKnownYet;
    let others_may_want_it = is_not_known || actual.neighbours.active().next().is_some();
    let changes = &mut diff.changes;
    for table in actual.target().into_iter().chain(actual.histories) {
        let is_clustered = |name: &String| table.indexes.iter().any(|index| index.clustered && index.name == *name);
        let is_ours = |name: &&String| indexes::is_ours(name) || has_own_rebuild && is_clustered(name);
        for index in table.paused_builds.iter().filter(is_ours) {
            let abort = build::abort(&table.name, index);
            if !changes.ddl.is_empty() || !changes.clearing.is_empty() {
                changes.aborts.push(abort);
            } else if let Some(position) = changes.builds.iter().position(|build| build.resumes(&table.name, index)) {
                let resuming = changes.builds.remove(position);
                changes.builds.insert(0, resuming);
                changes.aborts_before_ddl.push(abort);
            } else if changes.builds.is_empty() && others_may_want_it {
                changes.aborts_before_ddl.push(abort);
            } else {
                changes.aborts.push(abort);
            }
        }
    }
}

/// Returns the best build mode that the target allows. While a resumable build is paused, no statement can change the
/// table's definition, and some writes have to do that.
fn best_build_mode(actual: &Actual, diff: &Diff) -> BuildMode {
    let Some(table) = &diff.target else { return BuildMode::Resumable };
    let has_foreign_keys =
        actual.catalog.foreign_keys.iter().any(|key| key.child == table.name || key.parent == table.name);
    if has_foreign_keys || !table.triggers.is_empty() || table.partitioned_on.is_some() {
        BuildMode::Online
    } else {
        BuildMode::Resumable
    }
}
