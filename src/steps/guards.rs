//! Applies the rules for deletes, with the numbers of this run.

use anyhow::{Result, anyhow};

use super::attempt::Attempt;
use crate::{
    catalog::count_rows,
    plan::DeleteRules,
    problem::Problem,
    sql::{Key, Side, read::Selection},
};

pub(super) fn rules(attempt: &Attempt) -> DeleteRules<'_> {
    attempt.plan().delete_rules(attempt.table().tally().is_inherited)
}

/// Fails if a rule has refused. The refusal is recorded, so that the deletes of the table's parents are held too.
pub(super) fn obey(attempt: &Attempt, verdict: Result<(), Problem>) -> Result<()> {
    verdict.map_err(|why| {
        attempt.table().tally().deletes_refused = true;
        anyhow!(why)
    })
}

/// Fails unless this run may delete `rows` more rows of the table.
pub(super) async fn authorize_deletes(attempt: &Attempt, rows: u64, sample: &[Key]) -> Result<()> {
    if rows == 0 {
        return Ok(());
    }
    let rules = rules(attempt);
    obey(attempt, rules.allow_any(rows, sample))?;
    let total = attempt.table().tally().lost + rows;
    // If the limit allows this many for a table of any size, the table need not be counted.
    if rules.limit().allows(total, 0) || attempt.run.options.allow_mass_delete {
        return Ok(());
    }
    obey(attempt, rules.allow_count(total, rows_before_deletes(attempt, total).await?))
}

/// Works like [`authorize_deletes`], for rows that were found in only a part of the table. It goes by the loss of the
/// whole table, or an emptied source would cost the target this part before the guard noticed.
pub(super) async fn authorize_partial_deletes(attempt: &Attempt, rows: u64, sample: &[Key]) -> Result<()> {
    if rows == 0 || attempt.run.options.allow_mass_delete {
        return authorize_deletes(attempt, rows, sample).await;
    }
    authorize_deletes(attempt, rows.max(surplus(attempt).await?), sample).await
}

/// Fails unless a table with no key may shrink to the source's size. An update looks like a delete and an insert there,
/// so only the net loss counts. `source_rows` is the size that a read of the whole source has found.
pub(super) async fn authorize_net_loss(attempt: &Attempt, source_rows: Option<u64>) -> Result<()> {
    if attempt.run.options.allow_mass_delete {
        return Ok(());
    }
    let before = attempt.table().tally().baseline.rows_before_deletes.unwrap_or(0);
    let now = match source_rows {
        Some(rows) => rows,
        None => count(attempt, Side::Source).await?,
    };
    obey(attempt, rules(attempt).allow_count(before.saturating_sub(now), before))
}

/// Counts how many more rows the target has than the source.
pub(super) async fn surplus(attempt: &Attempt) -> Result<u64> {
    let (source_rows, target_rows) = tokio::try_join!(count(attempt, Side::Source), count(attempt, Side::Target))?;
    Ok(target_rows.saturating_sub(source_rows))
}

/// Says whether the catalog has the number of the job's rows on this side, so that no scan is needed.
pub(super) fn is_in_catalog(attempt: &Attempt, side: Side) -> bool {
    let plan = attempt.plan();
    plan.sees_all_rows(side) && plan.target.is_some() && attempt.run.survey.source.database.dialect.has_exact_catalog()
}

/// Counts the job's rows on one side. Rows that are marked as deleted count only if the job no longer marks deletes,
/// and so has to remove them.
pub(super) async fn count(attempt: &Attempt, side: Side) -> Result<u64> {
    let (reader, table) = match side {
        Side::Source => (attempt.source(), Some(&attempt.plan().source)),
        Side::Target if attempt.to.marks_deletes() => (attempt.target(), None),
        Side::Target => (attempt.target().with_marked_rows(), attempt.plan().target.as_ref()),
    };
    match table {
        Some(table) if is_in_catalog(attempt, side) => count_rows(&reader.server, table).await,
        _ => reader.count(&Selection::default()).await,
    }
}

/// Finds the table's size before these deletes fell due, since new rows must not dilute their share.
async fn rows_before_deletes(attempt: &Attempt, deletes: u64) -> Result<u64> {
    let known = attempt.table().tally().baseline.rows_before_deletes;
    if let Some(rows) = known.filter(|&rows| rows >= deletes) {
        return Ok(rows);
    }
    let target_rows = count(attempt, Side::Target).await?;
    let mut tally = attempt.table().tally();
    let with_new_rows = target_rows + tally.lost;
    let without_new_rows = with_new_rows.saturating_sub(tally.baseline.gained);
    // If new rows are among the deletes, the size from before them says nothing.
    let rows = if without_new_rows >= deletes { without_new_rows } else { with_new_rows };
    tally.baseline.rows_before_deletes = Some(rows);
    Ok(rows)
}
