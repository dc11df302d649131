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

/// Two tables with the target's layout. One takes the new rows, and the other the partitions that are switched out.
struct Twins {
    incoming: ObjectName,
    outgoing: ObjectName,
}

impl Twins {
    fn of(table: &Table) -> Self {
        let twin = |way| table.name.sibling(format!("stagecopy_{way}_{}", table.id));
        Self { incoming: twin("in"), outgoing: twin("out") }
    }

    fn drop_script(&self) -> String {
        switch::drop_twin(&self.incoming) + &switch::drop_twin(&self.outgoing)
    }
}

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
    let twins = Twins::of(table);
    let catalog = &attempt.run.survey.target;
    if catalog.table(&twins.incoming).is_some() || catalog.table(&twins.outgoing).is_some() {
        run_fenced(attempt, twins.drop_script()).await?;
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
        run_fenced(attempt, twins.drop_script()).await.ok();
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
    twins: &Twins,
) -> Result<bool> {
    let to = &attempt.to;
    let incoming = &twins.incoming;
    let (first, slice) = widen_to_partition(attempt, slice, partitioning).await?;
    if replace::unchanged_rows(attempt, slice.as_ref()).await?.is_some() {
        return Ok(true);
    }

    let _right_to_write = attempt.right_to_write().await;
    let rows = load_twin(attempt, slice.as_ref(), partitioning, twins).await?;

    let old_rows = attempt.target().count(&Slice::inside(slice.as_ref(), &to.mapping, Side::Target)).await?;
    let gone = if attempt.plan().is_keyed() {
        count_gone(attempt, &switch::absent(&to.mapping, incoming, slice.as_ref())).await?
    } else {
        Some(old_rows.saturating_sub(rows))
    };
    let Some(gone) = gone else {
        run_fenced(attempt, twins.drop_script()).await?;
        return Ok(false);
    };
    guards::authorize_partial_deletes(attempt, gone, &[]).await?;
    attempt.step(format_args!("switch partitions {first} to {}, and drop the work table", partitioning.partitions));
    let mut transaction = attempt.begin(&[]).await?;
    // If the partitioning column is not in the key, a row can have moved into the slice from an earlier partition.
    if let Some(slice) = &slice
        && attempt.plan().is_keyed()
        && !to.mapping.key.contains(&slice.column)
    {
        let mut moved = switch::delete_moved(&to.mapping, incoming, slice);
        moved.text = to.with_triggers_disabled(&moved.text);
        transaction.connection.execute(moved).await?;
    }
    transaction.defer(switch::switch(&table.name, incoming, &twins.outgoing, first..=partitioning.partitions));
    transaction.defer(twins.drop_script());
    attempt.commit(transaction, Effect::Change).await?;
    attempt.table().add_read(rows);
    attempt.table().add_written(
        Counts { inserted: rows, updated: 0, deleted: old_rows },
        Effect::Replacement(old_rows.saturating_sub(gone)),
    );
    Ok(true)
}

/// Returns the number of the partition in which the slice begins, and the slice from the start of that partition on.
/// That slice is `None` if it is the whole table.
async fn widen_to_partition(
    attempt: &Attempt,
    slice: &Slice,
    partitioning: &Partitioning,
) -> Result<(u64, Option<Slice>)> {
    let query = switch::first_partition(&attempt.to.mapping, slice, &partitioning.function, partitioning.function_id);
    let row = attempt.run.servers.target.connect().await?.row(query).await?;
    let boundary = Literal::from(&row[1]);
    if boundary == Literal::Null {
        return Ok((1, None));
    }
    let widened = Slice { column: slice.column, from: boundary, inclusive: partitioning.range_right };
    Ok((scalar(&row[0])?, Some(widened)))
}

/// Creates the twins, and loads the source's slice into the incoming one. Returns the number of rows.
async fn load_twin(
    attempt: &Attempt,
    slice: Option<&Slice>,
    partitioning: &Partitioning,
    twins: &Twins,
) -> Result<u64> {
    let target = &attempt.run.servers.target;
    let to = &attempt.to;
    let layout = &partitioning.layout;
    let Twins { incoming, outgoing } = twins;
    attempt.step("create work table");
    run_fenced(attempt, twins.drop_script() + &layout.create_twin(incoming) + &layout.create_twin(outgoing)).await?;
    attempt.step("bulk-copy modified rows");
    let mut feed = attempt.source().rows(&Slice::inside(slice, &to.mapping, Side::Source), &KeyRange::default());
    let (mut transaction, rows, _) = TargetTransaction::insert(
        target,
        &attempt.opening_script(),
        &to.twin(incoming),
        &mut feed,
        Limit::NONE,
        Locking::Table,
    )
    .await?;
    transaction.defer(layout.constrain_twin(incoming, &to.references.iter().collect_vec()));
    transaction.commit(&attempt.fence.check()).await?;
    Ok(rows)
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

async fn run_fenced(attempt: &Attempt, script: String) -> Result<()> {
    let mut transaction = attempt.begin(&[]).await?;
    transaction.defer(script);
    attempt.commit(transaction, Effect::Change).await
}
