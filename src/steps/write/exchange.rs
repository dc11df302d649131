//! One transaction on a table with no key: it inserts the rows that are missing, and deletes those that are too many.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::replace::fetch_parents;
use crate::{
    compare::Surplus,
    problem,
    sql::{Duplicates, Row, TableMapping, Value, read::Selection, write::WorkTable},
    state::State,
    steps::{attempt::Attempt, guards, tally::Effect},
    transfer::{Feed, Limit, Locking, MAX_LIVE_ROWS, TargetTransaction},
};

/// The surplus is staged in parts of this many hashes.
const STAGED_HASHES: usize = 50_000;

/// `within` selects the rows of the target that contain the surplus. The caller has checked the net loss.
pub async fn exchange(
    attempt: &Attempt,
    state: &mut State,
    missing: Vec<Row>,
    surplus: &[Surplus],
    within: &Selection,
) -> Result<()> {
    let to = &attempt.to;
    let going = surplus.iter().map(|surplus| surplus.going).sum::<u64>();
    if going > 0 {
        let children = to.referenced_by.iter().map(|key| &key.child).join(", ");
        ensure!(children.is_empty(), problem::keys::needed_by_children(&children));
        guards::obey(attempt, guards::rules(attempt).allow_any(going, &[]))?;
    }
    let effect = Effect::Replacement(going.min(missing.len() as u64));
    let mut missing = Feed::from(missing);
    let _right_to_write = attempt.right_to_write().await;
    if going == 0 && !attempt.fallbacks.resolves_conflicts && !missing.is_a_handful() {
        attempt.step("bulk-copy new rows");
        let target = &attempt.run.servers.target;
        let (transaction, ..) =
            TargetTransaction::insert(target, &attempt.opening_script(), to, &mut missing, Limit::NONE, Locking::Rows)
                .await?;
        return attempt.commit_with(state, transaction, effect, |_| Ok(())).await;
    }

    // Each delete is a scan, so its batch is large. Even so, it must not lock reports out of the whole table.
    let _no_escalation = if going > MAX_LIVE_ROWS as u64 { attempt.prevent_escalation().await? } else { None };
    let transaction = write_by_work_tables(attempt, &mut missing, surplus, going, within).await?;
    attempt.commit_with(state, transaction, effect, |_| Ok(())).await
}

/// Returns the transaction before its commit. `going` is the number of rows that `surplus` deletes.
async fn write_by_work_tables(
    attempt: &Attempt,
    missing: &mut Feed,
    surplus: &[Surplus],
    going: u64,
    within: &Selection,
) -> Result<TargetTransaction> {
    let to = &attempt.to;
    attempt.step("create work table");
    let listed = TableMapping::of_surplus();
    let rows = WorkTable::new(&to.mapping, 0);
    let hashes = WorkTable::new(&listed, 1);
    let mut transaction = attempt.begin(&[&rows, &hashes]).await?;
    attempt.step("bulk-copy modified rows");
    transaction.stage(&rows, missing).await?;
    if attempt.fallbacks.resolves_conflicts {
        fetch_parents(attempt, &mut transaction, &rows).await?;
    }
    let as_row = |surplus: &Surplus| vec![Value::I64(Some(surplus.hash)), Value::I64(Some(surplus.staying as i64))];
    for surplus in surplus.chunks(STAGED_HASHES) {
        transaction.stage(&hashes, &mut surplus.iter().map(as_row).collect_vec().into()).await?;
    }
    attempt.step("update, and drop the work table");
    let some_stay = surplus.iter().any(|surplus| surplus.staying > 0);
    let duplicates = if some_stay { Duplicates::SomeStay } else { Duplicates::AllGo };
    let script = if going > 0 {
        to.exchange(&rows, &hashes, attempt.plan().row_hash, within, duplicates)
    } else {
        to.insert(&rows)
    };
    transaction.run(to, &script, within.params.clone()).await?;
    Ok(transaction)
}
