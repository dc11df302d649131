//! Mode `full`, and the slices of mode `tail`: rows are replaced in one transaction, so readers
//! see all of the old ones or all of the new.

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::{
    compare::Sums,
    plan::DeleteRules,
    problem,
    server::Recovery,
    sql::{Key, KeyRange, Params, Side, Slice, Summing, read::Selection, write::WorkTable},
    steps::{attempt::Attempt, conflicts, guards, tally::Effect},
    transfer::{Limit, Locking, MAX_LIVE_ROWS, Reader, TargetTransaction},
};

const MAX_TANGLED_ROWS: usize = 200_000;

#[derive(Debug, Clone, Copy)]
pub struct Replaced {
    pub rows: u64,
    /// Rows that other tables may reference were left for the key check.
    pub left_deletes: bool,
}

pub async fn replace_table(attempt: &Attempt, target_is_empty: bool) -> Result<Replaced> {
    if !target_is_empty || attempt.fallbacks.resolves_conflicts {
        return replace_if_changed(attempt, None).await;
    }
    attempt.step("bulk-copy new rows");
    let mut feed = attempt.source().rows(&Selection::default(), &KeyRange::default());
    if !feed.has_more().await? {
        return Ok(Replaced { rows: 0, left_deletes: false });
    }
    let _right_to_write = attempt.right_to_write().await;
    let is_shared = !attempt.to.mapping.added.constants.is_empty();
    let _no_escalation = if is_shared { attempt.prevent_escalation_if_large().await? } else { None };
    let (transaction, rows, _) = TargetTransaction::insert(
        &attempt.run.servers.target,
        &attempt.opening_script(),
        &attempt.to,
        &mut feed,
        Limit::NONE,
        Locking::Table,
    )
    .await?;
    attempt.commit(transaction, Effect::FirstLoad).await?;
    attempt.table().add_read(rows);
    Ok(Replaced { rows, left_deletes: false })
}

pub async fn replace_if_changed(attempt: &Attempt, slice: Option<&Slice>) -> Result<Replaced> {
    if let Some(rows) = unchanged_rows(attempt, slice).await? {
        return Ok(Replaced { rows, left_deletes: false });
    }
    let left_deletes = attempt.deletes_last() || !attempt.to.blocking_keys().is_empty();
    Ok(Replaced { rows: replace(attempt, slice).await?, left_deletes })
}

/// Returns the number of rows in the slice, if both sides have the same rows there. Summing up both sides costs less
/// than rewriting one, and does not disturb the target's readers.
pub async fn unchanged_rows(attempt: &Attempt, slice: Option<&Slice>) -> Result<Option<u64>> {
    let rows = |side| Slice::inside(slice, &attempt.to.mapping, side);
    let equal = equal_rows(attempt, &rows(Side::Source), &rows(Side::Target), |_| true).await?;
    if let Some(rows) = equal {
        attempt.table().add_read(rows);
    }
    Ok(equal)
}

/// Returns the number of selected rows, if both sides have as many. If `compares_values` is true for that number, their
/// sums have to be equal too.
pub async fn equal_rows(
    attempt: &Attempt,
    in_source: &Selection,
    in_target: &Selection,
    compares_values: impl Fn(u64) -> bool,
) -> Result<Option<u64>> {
    let source = attempt.source();
    let target = attempt.target();
    let (rows, target_rows) = tokio::try_join!(source.count(in_source), target.count(in_target))?;
    if rows != target_rows || rows == 0 || !compares_values(rows) {
        return Ok((rows == target_rows).then_some(rows));
    }
    let selection = |side| if side == Side::Source { in_source } else { in_target };
    let sums =
        |reader: &Reader| reader.select(selection(reader.side)).sums(Summing::Rows(attempt.plan().row_hash), None);
    let sums = Sums::of(&source, &target, sums).await?;
    Ok(sums.differing_buckets.is_empty().then_some(rows))
}

/// Replaces a slice, or with `None` the table, and returns its number of rows. With a key, only the rows that differ
/// are written. Without one, all rows are.
pub async fn replace(attempt: &Attempt, slice: Option<&Slice>) -> Result<u64> {
    let _right_to_write = attempt.right_to_write().await;
    let may_untangle = attempt.fallbacks.resolves_conflicts && attempt.plan().is_keyed();
    match replace_in_order(attempt, slice).await {
        Err(error) if may_untangle && Recovery::of(&error) == Recovery::ResolveConflict => {
            untangle_differences(attempt).await
        }
        result => result,
    }
}

/// Hands every key that differs to `conflicts::resolve`, which also writes in one transaction.
async fn untangle_differences(attempt: &Attempt) -> Result<u64> {
    let keys = conflicts::differing_keys(attempt, MAX_TANGLED_ROWS).await?;
    ensure!(keys.len() <= MAX_TANGLED_ROWS, problem::constraints::too_many_rows(MAX_TANGLED_ROWS));
    conflicts::resolve(attempt, &attempt.to.mapping.key, keys).await?;
    let rows = attempt.source().count(&Selection::default()).await?;
    attempt.table().add_read(rows);
    Ok(rows)
}

async fn replace_in_order(attempt: &Attempt, slice: Option<&Slice>) -> Result<u64> {
    let to = &attempt.to;
    let keyed = attempt.plan().is_keyed();
    ensure!(
        keyed || to.referenced_by.is_empty(),
        problem::keys::needed_by_children(&to.referenced_by.iter().map(|key| &key.child).join(", "))
    );
    attempt.step("create work table");
    let work = WorkTable::new(&to.mapping, 0);
    let mut transaction = attempt.begin(&[&work]).await?;
    attempt.step("bulk-copy modified rows");
    let mut feed = attempt.source().rows(&Slice::inside(slice, &to.mapping, Side::Source), &KeyRange::default());
    let rows = transaction.stage(&work, &mut feed).await?;
    let mut absent: u64 = transaction.connection.value(work.count_absent(slice)).await?;
    if keyed && absent > 0 {
        absent = absent.saturating_sub(stage_moved_rows(attempt, &mut transaction, &work, slice).await?);
    }
    if attempt.fallbacks.resolves_conflicts {
        fetch_parents(attempt, &mut transaction, &work).await?;
    }

    let mut params = Params::default();
    let script = if to.follows_deletes() && !attempt.deletes_last() {
        authorize_replacing(attempt, &mut transaction, &work, slice, rows, absent).await?;
        to.replace(&work, slice, &mut params)
    } else if to.references_itself() {
        to.upsert_new_rows_first(&work)
    } else {
        to.upsert(&work)
    };
    attempt.step("update, and drop the work table");
    let counts = transaction.run(to, &script, params).await?;
    let replaced = if keyed { 0 } else { counts.inserted.min(counts.deleted) };
    attempt.commit(transaction, Effect::Replacement(replaced)).await?;
    attempt.table().add_read(rows);
    Ok(rows)
}

/// Fails if a guard refuses to delete the `absent` rows of the target, which `staged` rows are to replace.
async fn authorize_replacing(
    attempt: &Attempt,
    transaction: &mut TargetTransaction,
    work: &WorkTable<'_>,
    slice: Option<&Slice>,
    staged: u64,
    absent: u64,
) -> Result<()> {
    let keyed = attempt.plan().is_keyed();
    if absent > 0 {
        guards::obey(attempt, DeleteRules::refuse_cascade(attempt.to.may_cascade()))?;
    }
    let rules = guards::rules(attempt);
    if !keyed && rules.may_hold_foreign_rows() {
        let foreign: u64 = transaction.connection.value(work.count_unlike(slice)).await?;
        if foreign > 0 {
            guards::obey(attempt, rules.allow_any(foreign, &[]))?;
        }
    }
    // Without a key, an update cannot be told from a delete and an insert, so only a net loss counts.
    let gone = if keyed { absent } else { absent.saturating_sub(staged) };
    match slice {
        Some(_) => guards::authorize_partial_deletes(attempt, gone, &[]).await,
        None => guards::authorize_deletes(attempt, gone, &[]).await,
    }
}

/// Stages the rows that the target has in the slice, and that the source has elsewhere. Returns their number.
async fn stage_moved_rows(
    attempt: &Attempt,
    transaction: &mut TargetTransaction,
    work: &WorkTable<'_>,
    slice: Option<&Slice>,
) -> Result<u64> {
    let absent = Slice::inside(slice, work.mapping, Side::Target).and(&work.lacks_row());
    let target = attempt.target().keys_only();
    let mut rest = KeyRange::default();
    let mut moved = 0;
    loop {
        let keys = transaction.connection.rows(target.select(&absent).within(&rest).page(MAX_LIVE_ROWS)).await?;
        let keys = keys.iter().map(Key::whole).collect_vec();
        moved += transaction.stage(work, &mut attempt.source().rows_with_keys(&keys)).await?;
        if keys.len() < MAX_LIVE_ROWS {
            return Ok(moved);
        }
        rest = KeyRange::after(keys.last().cloned());
    }
}

/// Copies the parents that the staged rows need, and that came after their table was read.
pub(super) async fn fetch_parents(
    attempt: &Attempt,
    transaction: &mut TargetTransaction,
    work: &WorkTable<'_>,
) -> Result<()> {
    for key in attempt.to.references.iter().filter(|key| key.parent != key.child) {
        let key = &work.mapping.without_constants(key);
        let Some(parent) = attempt.run.writable(&key.parent) else { continue };
        let parent = attempt.relative(parent);
        if !parent.plan().is_keyed() {
            continue;
        }
        let Some(in_child) = work.mapping.positions(&key.child_columns) else { continue };
        let Some(in_parent) = parent.to.mapping.positions(&key.parent_columns) else { continue };
        let mut previous = Vec::new();
        loop {
            let missing = transaction.connection.rows(work.missing_parents(key, &in_child, MAX_LIVE_ROWS)).await?;
            let missing = missing.iter().map(Key::whole).collect_vec();
            if missing.is_empty() {
                break;
            }
            // A parent that is still missing after it was fetched would be asked for without end.
            let is_stuck = previous.first().is_some_and(|fetched| missing.contains(fetched));
            ensure!(!is_stuck, problem::constraints::parents_missing(key, &missing));
            conflicts::resolve(&parent, &in_parent, missing.clone()).await?;
            previous = missing;
        }
    }
    Ok(())
}
