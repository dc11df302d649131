//! A setting that applies to no table of its entry is a mistake. A misspelt `exclude_columns` would
//! let the column out, and a `deleted_column` without marks would have rows deleted for good.

use crate::{
    catalog::Table,
    job::{Deletes, Mode, Settings, suggest},
    problem::{self, Problem},
    sql::ColumnName,
};

/// `stated` is one entry, and each of its `tables` comes with all of its settings. Other databases of the job have the columns `elsewhere`
/// in tables of this entry.
pub fn refuse(stated: &Settings, tables: &[(&Table, &Settings)], elsewhere: &[&ColumnName]) -> Result<(), Problem> {
    // The other databases have been asked for each spelling, and only for those of the tables that were refused.
    let is_elsewhere = |name: &ColumnName| elsewhere.iter().any(|other| other.as_str() == name.as_str());
    let mut named = stated.named_columns().filter(|(_, name)| !is_elsewhere(name));
    if let Some((setting, name)) = named.find(|(_, name)| tables.iter().all(|(table, _)| table.column(name).is_none()))
    {
        let hint = suggest(name, tables.iter().flat_map(|(table, _)| &table.columns).map(|c| &c.def.name));
        return Err(problem::names::no_such_column(setting, name, &hint));
    }

    let any = |test: fn(&Settings) -> bool| tables.iter().any(|(_, settings)| test(settings));
    let tails = any(|settings| settings.mode == Some(Mode::Tail));
    let needs = [
        (
            "deleted_column",
            stated.deleted_column.is_some(),
            any(|s| s.deletes == Some(Deletes::Mark)),
            "deletes = \"mark\"",
        ),
        ("tail", stated.tail.is_some(), tails, "mode = \"tail\""),
        ("tail_column", stated.tail_column.is_some(), tails, "mode = \"tail\""),
    ];
    match needs.iter().find(|(_, is_stated, applies, _)| *is_stated && !applies) {
        Some((setting, .., needed)) => Err(problem::names::idle_setting(setting, needed)),
        None => Ok(()),
    }
}
