//! Reads that would give a wrong copy, or harm the source. Each is refused before any write.

use itertools::Itertools;

use crate::{
    catalog::{Catalog, Column, Database, Special, Table},
    job::Settings,
    problem::{self, Problem, source::AsSeen},
    sql::{ColumnName, Side, SqlType, TableMapping},
};

/// A sort does not copy long values, so a locking read keeps every row locked until it ends.
pub fn refuse_locking_sort(table: &Table, mapping: &TableMapping, source: &Database) -> Result<(), Problem> {
    let locks = !source.has_read_committed_snapshot && table.special != Some(Special::MemoryOptimized);
    let key = mapping.key_columns().map(|c| c.source.name.as_str()).collect_vec();
    let sorts = !key.is_empty() && !table.is_ordered_by(&key);
    if locks && sorts && mapping.has_long_values() && table.estimated_rows > 50_000 {
        return Err(problem::source::locking_sort(&table.name, &key));
    }
    Ok(())
}

/// A snapshot's one connection reads a page at a time, and without an index each page sorts the whole table.
pub fn refuse_repeated_sort(table: &Table, mapping: &TableMapping) -> Result<(), Problem> {
    let key = mapping.key_columns().map(|c| c.source.name.as_str()).collect_vec();
    if !key.is_empty() && !table.is_ordered_by(&key) && table.estimated_rows > 1_000_000 {
        return Err(problem::source::repeated_sort(&table.name, &key));
    }
    Ok(())
}

pub fn refuse_without_snapshots(table: &Table, source: &Database) -> Result<(), Problem> {
    if table.special == Some(Special::MemoryOptimized) {
        Err(problem::source::memory_optimized_in_snapshot())
    } else if !source.allows_snapshot {
        Err(problem::source::snapshots_not_allowed(&source.name))
    } else {
        Ok(())
    }
}

/// Fails if masking or row-level security would change what this login reads, on either side.
pub fn refuse_hidden_data(
    catalog: &Catalog,
    source: &Table,
    target: Option<&Table>,
    settings: &Settings,
    copied: &[&Column],
) -> Result<(), Problem> {
    if !catalog.database.shows_everything {
        return Err(problem::source::policies_hidden(AsSeen::Setting));
    }
    refuse_masks_and_filters(Side::Source, source, copied.iter().map(|c| &c.def.name))?;
    if source.is_view
        && let Some(table) = catalog.table_that_hides_data()
    {
        return Err(problem::source::may_read_hidden_data(&table.name, "view", AsSeen::Setting));
    }
    let Some(target) = target else { return Ok(()) };
    refuse_masks_and_filters(Side::Target, target, copied.iter().map(|c| settings.target_name(&c.def.name)))
}

fn refuse_masks_and_filters<'a>(
    side: Side,
    table: &Table,
    copied: impl Iterator<Item = &'a ColumnName>,
) -> Result<(), Problem> {
    // A column that is computed from a masked one comes out masked too.
    let any_masked = table.columns.iter().any(|c| c.masked);
    let is_masked = |c: &&Column| c.masked || (any_masked && c.generated && c.def.ty != SqlType::RowVersion);
    let masked = copied.filter_map(|name| table.column(name)).filter(is_masked).map(|c| &c.def.name).join(", ");
    if !masked.is_empty() {
        return Err(problem::source::masked(side, &masked));
    }
    if table.filtered { Err(problem::source::filtered(side)) } else { Ok(()) }
}
