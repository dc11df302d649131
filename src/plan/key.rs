//! Finds the columns that identify a row.

use crate::{
    catalog::Table,
    job::suggest,
    problem::{self, Problem},
    sql::{ColumnDef, ColumnName, Size, SqlType},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyOrigin {
    /// The job file's `key`.
    Stated,
    /// A unique index of the source, on columns that are not nullable.
    Index,
    /// The key of the last run, which no index enforces any more.
    Earlier,
    /// A column named `ID`, which has yet to prove unique.
    PlainId,
    None,
}

/// Returns the key and where it comes from. `columns` are the copied columns, and `earlier` is the key of the last run.
pub fn find_key(
    table: &Table,
    columns: &[&ColumnDef],
    stated: Option<&[ColumnName]>,
    earlier: &[ColumnName],
    try_plain_id: bool,
) -> Result<(Vec<ColumnName>, KeyOrigin), Problem> {
    // A case-sensitive source can have both `a` and `A`, so a column that has been found goes by its exact spelling.
    let position = |name: &ColumnName| columns.iter().position(|c| c.name.as_str() == name.as_str());
    let copied = |name: &ColumnName| {
        let found = table.column(name).and_then(|found| position(&found.def.name));
        let Some(i) = found else {
            let hint = suggest(name, columns.iter().map(|c| &c.name));
            return Err(problem::names::column_not_copied("key column", name, &hint));
        };
        match &columns[i].ty {
            SqlType::Char(Size::Max) | SqlType::NChar(Size::Max) => Ok(columns[i].name.clone()),
            ty if ty.key_bytes().is_some() => Ok(columns[i].name.clone()),
            ty => Err(problem::keys::unsortable(name, ty)),
        }
    };
    let all_copied = |names: &[ColumnName]| names.iter().map(copied).collect::<Result<Vec<_>, _>>();
    if let Some(stated) = stated {
        if let Some((_, twice)) = stated.iter().enumerate().find(|(i, name)| stated[..*i].contains(name)) {
            return Err(problem::keys::listed_twice(twice));
        }
        return Ok((all_copied(stated)?, if stated.is_empty() { KeyOrigin::None } else { KeyOrigin::Stated }));
    }
    let unique = table.indexes.iter().filter(|index| index.unique && !index.filtered);
    let enforced = unique
        .filter_map(|index| all_copied(&index.columns).ok())
        .find(|key| key.iter().filter_map(position).all(|i| !columns[i].nullable));
    if let Some(key) = enforced {
        return Ok((key, KeyOrigin::Index));
    }
    // Without its key the table would be reloaded whole, which wipes the target's own columns.
    if !earlier.is_empty() {
        let key = all_copied(earlier).map_err(|cause| problem::keys::lost(&cause))?;
        return Ok((key, KeyOrigin::Earlier));
    }
    if try_plain_id && let Ok(key) = all_copied(&["ID".into()]) {
        return Ok((key, KeyOrigin::PlainId));
    }
    Ok((Vec::new(), KeyOrigin::None))
}
