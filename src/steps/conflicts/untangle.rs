//! Writes the gathered changes to several tables in one transaction, in whichever order the constraints allow.

use anyhow::{Result, anyhow};
use itertools::Itertools;

use super::gather::TableWrites;
use crate::{
    server::{Dialect, Recovery},
    sql::{ForeignKey, Params, write::WorkTable},
    steps::{attempt::Attempt, tally::Effect},
    transfer::{Counts, TargetTransaction},
};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Order {
    /// This frees unique values before new rows take them.
    UpdatesFirst,
    /// This adds parents before rows of the same table move to them.
    InsertsFirst,
    /// No order works, so the foreign keys are off until the end, and then checked in full.
    Suspended,
}

/// Tries each order until one is accepted. If all are refused, the inner error is the last refusal. Suspending foreign
/// keys locks whole tables, so the caller does not allow it for a set that is known to be incomplete.
pub async fn apply(origin: &Attempt, changes: &[TableWrites], may_suspend: bool) -> Result<Result<()>> {
    let still_referenced = || anyhow!("rows that are gone from the source are still referenced");
    let mut refusal = still_referenced();
    for order in [Order::UpdatesFirst, Order::InsertsFirst, Order::Suspended] {
        if order == Order::Suspended && !may_suspend {
            break;
        }
        refusal = match apply_in(origin, changes, order).await {
            Ok(true) => return Ok(Ok(())),
            Ok(false) => still_referenced(),
            Err(error) if Recovery::of(&error) == Recovery::ResolveConflict => error,
            Err(error) => return Err(error),
        };
        origin.step(format_args!("{order:?} was refused: {refusal:#}"));
    }
    Ok(Err(refusal))
}

/// One table's part of the transaction.
struct Part<'a> {
    changes: &'a TableWrites,
    rows: WorkTable<'a>,
    keys: WorkTable<'a>,
    /// These foreign keys point at the table, and are not suspended.
    blocking_keys: Vec<&'a ForeignKey>,
    counts: Counts,
}

impl Part<'_> {
    fn upsert_script(&self, order: Order, suspended: &[&ForeignKey], dialect: Dialect) -> String {
        let to = &self.changes.table.to;
        let may_rewrite = to.referenced_by.iter().all(|key| suspended.contains(&key)) && !to.has_own_columns;
        match order {
            Order::InsertsFirst => to.upsert_new_rows_first(&self.rows),
            Order::Suspended if !dialect.swaps_unique_values() && may_rewrite => to.rewrite(&self.rows),
            _ => to.upsert(&self.rows),
        }
    }
}

/// Returns false, and changes nothing, if a row could not be deleted.
async fn apply_in(origin: &Attempt, changes: &[TableWrites], order: Order) -> Result<bool> {
    let run = &origin.run;
    let dialect = run.survey.target.database.dialect;
    let suspended = if order == Order::Suspended { keys_to_suspend(origin, changes) } else { Vec::new() };
    let (suspend, resume): (String, String) = suspended.iter().map(|key| dialect.disable_and_enable(key)).unzip();

    let key_mappings = changes.iter().map(|c| c.table.to.mapping.keys_only()).collect_vec();
    let mut parts = Vec::new();
    for (i, (changes, keys)) in changes.iter().zip(&key_mappings).enumerate() {
        let to = &changes.table.to;
        let blocking_keys = to.blocking_keys().into_iter().filter(|key| !suspended.contains(key)).collect();
        parts.push(Part {
            changes,
            rows: WorkTable::new(&to.mapping, 2 * i),
            keys: WorkTable::new(keys, 2 * i + 1),
            blocking_keys,
            counts: Counts::default(),
        });
    }
    let opening = changes.iter().map(|changes| changes.table.opening_script()).join("");
    let work_tables = parts.iter().flat_map(|part| [&part.rows, &part.keys]).collect_vec();
    let mut transaction = TargetTransaction::begin_with(&run.servers.target, &opening, &work_tables).await?;
    for part in &parts {
        transaction.stage(&part.rows, &mut part.changes.upserts.clone().into()).await?;
        transaction.stage(&part.keys, &mut part.changes.deletes.clone().into()).await?;
    }
    transaction.defer(suspend);
    transaction.flush().await?;

    delete(&mut transaction, &mut parts).await?;
    for part in parts.iter_mut().filter(|part| !part.changes.upserts.is_empty()) {
        let script = part.upsert_script(order, &suspended, dialect);
        part.counts += transaction.run(&part.changes.table.to, &script, Params::default()).await?;
    }
    // The upserts may have moved children away from rows that could not be deleted before.
    delete(&mut transaction, &mut parts).await?;
    if has_deletes_left(&mut transaction, &parts).await? {
        return Ok(false);
    }

    transaction.defer(resume);
    transaction.commit(&parts.iter().map(|part| part.changes.table.fence.check()).join("")).await?;
    for part in &parts {
        part.changes.table.table().add_written(part.counts, Effect::Change);
    }
    Ok(true)
}

/// Lists the foreign keys from and to these tables, except those of a child that this run may not write.
fn keys_to_suspend<'a>(origin: &Attempt, changes: &'a [TableWrites]) -> Vec<&'a ForeignKey> {
    let touching = changes.iter().flat_map(|c| c.table.to.references.iter().chain(&c.table.to.referenced_by));
    touching.filter(|key| origin.run.writable(&key.child).is_some()).unique_by(|key| (&key.child, &key.name)).collect()
}

async fn has_deletes_left(transaction: &mut TargetTransaction, parts: &[Part<'_>]) -> Result<bool> {
    for part in parts.iter().filter(|part| !part.changes.deletes.is_empty()) {
        let remaining = part.keys.mapping.added.statement(&part.keys.remaining(), Params::default());
        if transaction.connection.maybe_row(remaining).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Deletes what nothing references, children first, until that frees no more rows.
async fn delete(transaction: &mut TargetTransaction, parts: &mut [Part<'_>]) -> Result<()> {
    loop {
        let mut freed = 0;
        for part in parts.iter_mut().rev().filter(|part| part.counts.deleted < part.changes.deletes.len() as u64) {
            let to = &part.changes.table.to;
            let counts = transaction.run(to, &to.delete(&part.keys, &part.blocking_keys), Params::default()).await?;
            part.counts += counts;
            freed += counts.deleted;
        }
        if freed == 0 {
            return Ok(());
        }
    }
}
