//! A setting that applies to no table of its entry is a mistake. A misspelt `exclude_columns` would
//! let the column out, and a `deleted_column` without marks would have rows deleted for good.

use crate::{
    catalog::Table,
    job::{Deletes, Mode, Settings, suggest},
    problem::{self, Problem},
    sql::ColumnName,
};

/// `stated` has the settings of one entry, and each of the entry's `tables` comes with the settings from all entries.
/// `elsewhere` are the columns that other databases of the job have in this entry's tables.
pub fn refuse(stated: &Settings, tables: &[(&Table, &Settings)], elsewhere: &[&ColumnName]) -> Result<(), Problem> {
    // Names are compared exactly, since the other databases were asked about each spelling that a refused table has.
    let is_elsewhere = |name: &ColumnName| elsewhere.iter().any(|other| other.as_str() == name.as_str());
    let mut named = stated.named_columns().filter(|(_, name)| !is_elsewhere(name));
    if let Some((setting, name)) = named.find(|(_, name)| tables.iter().all(|(table, _)| table.column(name).is_none()))
    {
        let hint = suggest(name, tables.iter().flat_map(|(table, _)| &table.columns).map(|c| &c.def.name));
        return Err(problem::names::no_such_column(setting, name, &hint));
    }

    let marks_rows = tables.iter().any(|(_, settings)| settings.deletes == Some(Deletes::Mark));
    if stated.deleted_column.is_some() && !marks_rows {
        return Err(problem::names::idle_setting("deleted_column", "deletes = \"mark\""));
    }
    let has_mode_tail = tables.iter().any(|(_, settings)| settings.mode == Some(Mode::Tail));
    if stated.tail.is_some() && !has_mode_tail {
        return Err(problem::names::idle_setting("tail", "mode = \"tail\""));
    }
    if stated.tail_column.is_some() && !has_mode_tail {
        return Err(problem::names::idle_setting("tail_column", "mode = \"tail\""));
    }
    Ok(())
}
