//! Replaces the newest partitions of a table: the rows go into a twin table, with minimal
//! logging, and one short transaction trades the partitions.

use anyhow::Result;
use itertools::Itertools;

use super::replace;
use crate::{
    catalog::{Partitioning, Table},
    server::{Recovery, scalar},
    sql::{Key, KeyRange, Literal, ObjectName, Side, Slice, read::Selection, switch},
    steps::{attempt::Attempt, guards, tally::Effect},
    transfer::{Counts, Limit, Locking, TargetTransaction},
};

/// Returns false if the slice has to be replaced row by row instead.
pub async fn switch_partitions(attempt: &Attempt, slice: &Slice) -> Result<bool> {
    let plan = attempt.plan();
    let to = &attempt.to;
    let column = &to.mapping.columns[slice.column];
    // In a case-sensitive target, the partitions of `a` are not those of `A`.
    let name = column.target.name.as_str();
    let Some(table) = plan.target.as_ref().filter(|table| table.partitioned_on.as_deref() == Some(name)) else {
        return Ok(false);
    };
    let twins = ["in", "out"].map(|way| table.name.sibling(format!("stagecopy_{way}_{}", table.id)));
    if twins.iter().any(|twin| attempt.run.survey.target.table(twin).is_some()) {
        run_fenced(attempt, drop_twins(&twins)).await?;
    }

    // A switch replaces whole rows, unseen by triggers and by foreign keys that point at them.
    let rows_are_ours = table.columns.len() == to.mapping.columns.len()
        && to.mapping.added.is_empty()
        && plan.destination.follows_deletes()
        && !guards::rules(attempt).may_hold_foreign_rows();
    let unwatched = to.referenced_by.is_empty() && !to.fires_triggers;
    if !rows_are_ours || !unwatched || column.source.ty != column.target.ty || attempt.fallbacks.resolves_conflicts {
        return Ok(false);
    }
    let Some(partitioning) = Partitioning::read(&attempt.run.servers.target, table).await? else { return Ok(false) };
    let error = match load_and_switch(attempt, slice, table, &partitioning, &twins).await {
        Ok(switched) => return Ok(switched),
        Err(error) => error,
    };
    if Recovery::of(&error) != Recovery::Retry {
        // Whatever stays behind is dropped by the next run.
        run_fenced(attempt, drop_twins(&twins)).await.ok();
    }
    if !Recovery::is_plain_refusal(&error) {
        return Err(error);
    }
    attempt
        .table()
        .note(format!("the slice was replaced row by row, because the partition switch was refused: {error:#}"));
    Ok(false)
}

async fn load_and_switch(
    attempt: &Attempt,
    slice: &Slice,
    table: &Table,
    partitioning: &Partitioning,
    twins: &[ObjectName; 2],
) -> Result<bool> {
    let target = &attempt.run.servers.target;
    let to = &attempt.to;
    let layout = &partitioning.layout;
    let [incoming, outgoing] = twins;
    // The slice grows to the start of its first partition.
    let first = target
        .connect()
        .await?
        .row(switch::first_partition(&to.mapping, slice, &partitioning.function, partitioning.function_id))
        .await?;
    let boundary = Some(Literal::from(&first[1])).filter(|value| *value != Literal::Null);
    let first = if boundary.is_some() { scalar(&first[0])? } else { 1 };
    let slice = boundary.map(|from| Slice { column: slice.column, from, inclusive: partitioning.range_right });
    if replace::unchanged_rows(attempt, slice.as_ref()).await?.is_some() {
        return Ok(true);
    }

    let _turn = attempt.right_to_write().await;
    attempt.step("create work table");
    run_fenced(attempt, drop_twins(twins) + &layout.create_twin(incoming) + &layout.create_twin(outgoing)).await?;
    attempt.step("bulk-copy modified rows");
    let mut feed =
        attempt.source().rows(&Slice::inside(slice.as_ref(), &to.mapping, Side::Source), &KeyRange::default());
    let (mut transaction, rows, _) =
        TargetTransaction::insert(target, &attempt.guard(), &to.twin(incoming), &mut feed, Limit::NONE, Locking::Table)
            .await?;
    transaction.defer(layout.constrain_twin(incoming, &to.references.iter().collect_vec()));
    transaction.commit(&attempt.fence.check()).await?;

    let held = attempt.target().count(&Slice::inside(slice.as_ref(), &to.mapping, Side::Target)).await?;
    let gone = match attempt.plan().is_keyed() {
        true => match count_gone(attempt, &switch::absent(&to.mapping, incoming, slice.as_ref())).await? {
            Some(gone) => gone,
            None => return run_fenced(attempt, drop_twins(twins)).await.map(|()| false),
        },
        false => held.saturating_sub(rows),
    };
    guards::authorize_partial_deletes(attempt, gone, &[]).await?;
    attempt.step(format_args!("switch partitions {first} to {}, and drop the work table", partitioning.partitions));
    let mut transaction = attempt.begin(&[]).await?;
    if let Some(slice) =
        slice.as_ref().filter(|slice| attempt.plan().is_keyed() && !to.mapping.key.contains(&slice.column))
    {
        let mut moved = switch::delete_moved(&to.mapping, incoming, slice);
        moved.text = to.with_triggers_disabled(&moved.text);
        transaction.connection.execute(moved).await?;
    }
    transaction
        .defer(switch::switch(&table.name, incoming, outgoing, first..=partitioning.partitions) + &drop_twins(twins));
    attempt.commit(transaction, Effect::Change).await?;
    attempt.table().add_read(rows);
    attempt.table().add_written(
        Counts { inserted: rows, updated: 0, deleted: held },
        Effect::Replacement(held.saturating_sub(gone)),
    );
    Ok(true)
}

/// Counts the rows that a switch would delete. Returns `None` if one of them must not go yet, or
/// has only moved out of the slice.
async fn count_gone(attempt: &Attempt, absent: &Selection) -> Result<Option<u64>> {
    let mut feed = attempt.target().keys_only().rows(absent, &KeyRange::default());
    let mut gone = 0;
    let source = attempt.source().keys_only();
    while let Some(keys) = attempt.next_batch(&mut feed).await? {
        let keys = keys.iter().map(Key::whole).collect_vec();
        if attempt.deletes_last() || source.rows_with_keys(&keys).has_more().await? {
            return Ok(None);
        }
        gone += keys.len() as u64;
    }
    Ok(Some(gone))
}

fn drop_twins(twins: &[ObjectName; 2]) -> String {
    twins.iter().map(switch::drop_twin).collect()
}

async fn run_fenced(attempt: &Attempt, script: String) -> Result<()> {
    let mut transaction = attempt.begin(&[]).await?;
    transaction.defer(script);
    attempt.commit(transaction, Effect::Change).await
}
