//! Keeps a column that is excluded or masked from getting out because a name has changed.

use itertools::Itertools;

use crate::{
    catalog::{Column, Table},
    job::{Job, Settings},
    problem::{self, Hazard, Problem},
    sql::{ColumnName, TableMapping, names_in_plain_query},
    state::{ControlRows, Shaping, SourceTable},
};

/// Fails if a column that would be copied may be one that the last run excluded.
pub fn refuse_renamed_column(table: &Table, settings: &Settings, earlier: &SourceTable) -> Result<(), Problem> {
    let (excluded, copied): (Vec<_>, Vec<_>) = table.columns.iter().partition(|c| settings.excludes(&c.def.name));
    let is_new = |name: &ColumnName| !earlier.read.keys().chain(earlier.excluded.keys()).any(|known| name == known);
    let ids_hold = has_same_column_ids(table, earlier);
    for (name, &id) in earlier.excluded.iter().filter(|(name, _)| settings.excludes(name)) {
        let suspects = match table.columns.iter().find(|c| ids_hold && c.id == id) {
            Some(same) if settings.excludes(&same.def.name) => continue,
            Some(renamed) => renamed.def.name.to_string(),
            None if table.column(name).is_some() || excluded.iter().any(|c| is_new(&c.def.name)) => continue,
            // The table was rebuilt, or the values were moved, so any new column may hold them.
            None => copied.iter().map(|c| &c.def.name).filter(|name| is_new(name)).join(" or "),
        };
        if !suspects.is_empty() {
            return Err(problem::columns::excluded_column_renamed(name, &suspects));
        }
    }
    Ok(())
}

/// Says whether each column still has the id that it had in the last run. An altered view numbers its columns anew.
fn has_same_column_ids(table: &Table, earlier: &SourceTable) -> bool {
    table.id == earlier.object_id && !table.is_view
}

/// Fails if a column that has an expression was renamed in the source, and would be copied as it is under its new name.
pub fn refuse_renamed_mask(table: &Table, settings: &Settings, earlier: &SourceTable) -> Result<(), Problem> {
    if !has_same_column_ids(table, earlier) {
        return Ok(());
    }
    let is_withheld = |name: &str| settings.excludes(name) || settings.expressions.get(name).is_some();
    let masked = earlier.read.iter().filter(|(name, _)| settings.expressions.get(name).is_some());
    for (name, &id) in masked {
        let same = table.columns.iter().find(|c| c.id == id && !c.is_added_by_expression());
        if let Some(renamed) = same.filter(|c| !is_withheld(&c.def.name)) {
            return Err(problem::columns::masked_column_renamed(name, &renamed.def.name));
        }
    }
    Ok(())
}

/// Finds what a table that is new to the job would let out, if the job has copied it under another name.
pub fn withheld_before_renaming(table: &Table, settings: &Settings, job: &Job, rows: &ControlRows) -> Option<Hazard> {
    rows.iter().filter(|row| !row.name.same_as(&table.name)).find_map(|former| {
        let layout = former.state.as_ref()?.layout();
        let source = layout.source.as_ref()?;
        let is_same_object = source.object_id == table.id;
        if !is_same_object && !source.earlier_objects.contains(&table.id) {
            return None;
        }
        let was_withheld = |c: &Column| {
            let is_same_column = |(name, &id): (&String, &i64)| c.def.name == *name || is_same_object && id == c.id;
            let mut masked = source.read.iter().filter(|(name, _)| layout.shaping.expression(name).is_some());
            source.excluded.iter().any(is_same_column) || masked.any(is_same_column)
        };
        let is_plain = |c: &Column| !settings.excludes(&c.def.name) && settings.expressions.get(&c.def.name).is_none();
        let let_out = table.columns.iter().filter(|c| is_plain(c) && was_withheld(c));
        let mut withheld = let_out.map(|c| format!("the column {}", c.def.name)).collect_vec();
        if settings.filter.is_none() && job.settings_of(&former.name).is_some_and(|theirs| theirs.filter.is_some()) {
            withheld.push("the rows that `where` leaves out".to_owned());
        }
        let withheld = withheld.join(" and ");
        (!withheld.is_empty()).then(|| Hazard::TableRenamed { former: former.name.clone(), withheld })
    })
}

/// Finds the columns whose expression has gone to a new name, as it does when the column's name is misspelt.
pub fn moved_masks(earlier: &Shaping, now: &Shaping, mapping: &TableMapping) -> Vec<Hazard> {
    let mut hazards = Vec::new();
    for (column, hash) in earlier.expressions.iter().filter(|(column, _)| !now.expressions.contains_key(*column)) {
        let Some(plain) = mapping.source_position(column) else { continue };
        let moved =
            now.expressions.iter().find(|&(name, other)| other == hash && !earlier.expressions.contains_key(name));
        if let Some((to, _)) = moved {
            hazards.push(Hazard::MaskMoved { column: mapping.columns[plain].source.name.clone(), to: to.clone() });
        }
    }
    hazards
}

/// Finds the expressions that were probably meant to mask a column, and would add a new one instead. Such an expression
/// reads a column that is copied as it is, and has a name that is one typo away from that column's name. If the target
/// has the new column already, the user has accepted it.
pub fn misspelt_masks(
    source: &Table,
    settings: &Settings,
    mapping: &TableMapping,
    target: Option<&Table>,
) -> Vec<Hazard> {
    let has_expression = |column: &str| settings.expressions.get(column).is_some();
    let mut hazards = Vec::new();
    for (name, expression) in settings.expressions.iter() {
        let is_added = source.column(name).is_some_and(Column::is_added_by_expression);
        if !is_added || target.is_some_and(|target| target.column(settings.target_name(name)).is_some()) {
            continue;
        }
        let read = names_in_plain_query(&expression.0).unwrap_or_default();
        let plain = mapping.columns.iter().map(|c| &c.source.name).filter(|column| !has_expression(column));
        let meant = plain.filter(|column| read.contains(&column.to_lowercase()) && is_typo_of(name, column));
        hazards.extend(meant.map(|column| Hazard::MaskMisspelt { column: column.clone(), name: name.clone() }));
    }
    hazards
}

/// Short names do not count, since all are close to each other. Nor does a number at the end, as in `Email2`.
fn is_typo_of(typed: &str, name: &str) -> bool {
    let typed = typed.to_lowercase();
    let name = name.to_lowercase();
    let stem = |text: &str| text.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
    name.chars().count() >= 3 && stem(&typed) != stem(&name) && strsim::damerau_levenshtein(&typed, &name) == 1
}

/// Says whether a table that lacks the excluded column `name` would copy one that is much like it, as `EmailAddress` is
/// like `Email`. `theirs` are the columns of the same table in a database that has `name`.
pub fn may_have_under_another_name(table: &Table, settings: &Settings, name: &str, theirs: &[ColumnName]) -> bool {
    let is_alike = |own: &str| {
        let own = own.to_lowercase();
        let name = name.to_lowercase();
        own.len().min(name.len()) >= 3 && (own.contains(&name) || name.contains(&own) || is_typo_of(&own, &name))
    };
    let mut only_here = table.columns.iter().map(|c| &c.def.name).filter(|own| !theirs.contains(own));
    settings.excludes(name) && only_here.any(|own| is_alike(own) && !settings.excludes(own))
}
