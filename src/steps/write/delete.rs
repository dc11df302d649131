//! Deletes rows by their keys. The caller has passed the guards.

use std::collections::HashSet;

use anyhow::Result;
use futures_util::future::try_join_all;
use itertools::Itertools;

use super::repair;
use crate::{
    problem::Refusal,
    sql::{
        Key, Params, Row,
        write::{WorkTable, counted},
    },
    steps::{attempt::Attempt, conflicts, tally::Effect},
    transfer::MAX_LIVE_ROWS,
};

/// A batch whose keys have up to this many values is sent as parameters, and not by a bulk load.
const FEW_VALUES: usize = 100;

/// Asks the source for these keys again, and returns those that it does not have. A locking scan
/// can miss a row, and a row can come back.
pub async fn confirm_gone(attempt: &Attempt, mut keys: Vec<Row>) -> Result<Vec<Row>> {
    let mut feed = attempt.source().rows_with_keys(&keys.iter().map(Key::whole).collect_vec());
    let mut found = HashSet::new();
    while let Some(rows) = attempt.next_batch(&mut feed).await? {
        found.extend(rows.iter().map(|row| attempt.to.mapping.key_of(row)));
        // If the source spells the key differently now, this renames the row, and no delete hits it.
        repair(attempt, rows.into()).await?;
    }
    keys.retain(|key| !found.contains(&Key::whole(key)));
    Ok(keys)
}

/// Deletes the rows with these keys. A row that is still referenced stays, and does not stop the others. The refusal
/// that is returned says why it stayed.
pub async fn delete(attempt: &Attempt, keys: Vec<Row>) -> Result<Option<Refusal>> {
    let mut blocked = None;
    // If nothing references the table, no conflict can arise, and so its batches can be deleted side by side.
    let streams = if attempt.to.blocking_keys().is_empty() { attempt.more_streams() } else { Vec::new() };
    for keys in keys.chunks(MAX_LIVE_ROWS * (streams.len() + 1)) {
        let _right_to_write = attempt.right_to_write().await;
        let referenced =
            try_join_all(keys.chunks(MAX_LIVE_ROWS).map(|keys| delete_batch(attempt, keys))).await?.concat();
        if !referenced.is_empty()
            && let Err(error) =
                conflicts::resolve(attempt, &attempt.to.mapping.key, referenced.iter().map(Key::whole).collect()).await
        {
            blocked.get_or_insert(error.downcast()?);
        }
    }
    Ok(blocked)
}

/// Returns the keys that had to stay.
async fn delete_batch(attempt: &Attempt, keys: &[Row]) -> Result<Vec<Row>> {
    let to = &attempt.to;
    let mapping = attempt.to.mapping.keys_only();
    let work = WorkTable::for_batch(&mapping, keys.len());
    let script = work.bounds() + &to.delete(&work, &to.blocking_keys());
    if keys.len() * mapping.key.len() <= FEW_VALUES {
        return delete_few(attempt, &work, &script, keys).await;
    }
    let mut transaction = attempt.begin(&[&work]).await?;
    transaction.stage(&work, &mut keys.to_vec().into()).await?;
    let deleted = transaction.run(to, &script, Params::default()).await?.deleted;
    let mut referenced = Vec::new();
    if deleted < keys.len() as u64 {
        let remaining = mapping.added.statement(&(work.bounds() + &work.remaining()), Params::default());
        referenced = transaction.connection.rows(remaining).await?;
    }
    attempt.commit(transaction, Effect::Change).await?;
    Ok(referenced)
}

/// Deletes in one request, where a bulk load takes seven. Returns the keys that had to stay.
async fn delete_few(attempt: &Attempt, work: &WorkTable<'_>, script: &str, keys: &[Row]) -> Result<Vec<Row>> {
    let mut params = Params::default();
    let fill = work.insert_keys(&keys.iter().map(Key::whole).collect_vec(), &mut params);
    let script = counted(&format!(
        "{}{fill}{script}{}{}{}",
        work.create(),
        attempt.fence.check(),
        work.remaining(),
        work.drop()
    ));
    let transaction = format!("BEGIN TRANSACTION;\n{}{script}COMMIT TRANSACTION;", attempt.opening_script());
    let statement = work.mapping.added.statement(&transaction, params);
    let mut results = attempt.run.servers.target.connect().await?.results(statement).await?;
    let counts = results.pop().unwrap_or_default().records()?.pop().unwrap_or_default();
    attempt.table().add_written(counts, Effect::Change);
    Ok(results.pop().unwrap_or_default().rows)
}
