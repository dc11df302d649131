//! Whoever masks or excludes a column wants its plain values out of the target. This finds where they are, and which
//! of them the source could not bring back.

use anyhow::Result;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::{inspection::Inspection, siblings::RetiredRows};
use crate::{
    catalog::Table,
    job::Deletes,
    problem::Hazard,
    shape::Emptied,
    sql::{ColumnMapping, ColumnName, read::Selection, same_name},
    state::{Fill, Filling, HistoryRange},
};

/// What a run would have to empty in a table's target and its histories.
#[derive(Default)]
pub struct Emptying {
    pub hazards: Vec<Hazard>,
    /// Each of these empties a column in the rows of a retired database, if its hazard is accepted.
    pub fills: Vec<(Hazard, Fill)>,
    /// The new value of `Layout::masked_in_retired`.
    pub masked_in_retired: Option<String>,
}

/// A column in which retired databases may have left values that have to go.
struct Suspect<'a> {
    column: &'a ColumnMapping,
    /// The rows of the retired databases that may have such values.
    retired: Vec<&'a RetiredRows>,
    /// The run drops the column and adds it again, which empties it in the rows of all databases.
    is_dropped: bool,
}

impl Inspection<'_> {
    pub async fn emptying(&self) -> Result<Emptying> {
        let mut emptying = Emptying::default();
        for emptied in &self.plan.changes.emptied {
            if self.is_irreplaceable(emptied).await? {
                let Emptied { column, expression, was_computed, is_dropped } = emptied.clone();
                emptying.hazards.push(if is_dropped && self.plan.has_many_databases {
                    Hazard::RetypedForAll { column, expression }
                } else if was_computed {
                    Hazard::VersionsRetyped(column)
                } else {
                    Hazard::PlainValues { column, expression }
                });
            }
        }
        let retired = self.retired_rows().await?;
        self.find_excluded_values(&retired, &mut emptying).await?;
        self.find_plain_values_of_retired(&retired, &mut emptying).await?;
        Ok(emptying)
    }

    fn target_and_histories(&self) -> impl Iterator<Item = &Table> {
        self.target().into_iter().chain(self.histories())
    }

    /// Says whether a column has values in an earlier load, or in a row that the source no longer has.
    async fn is_irreplaceable(&self, emptied: &Emptied) -> Result<bool> {
        let Some(state) = self.state else { return Ok(false) };
        let layout = state.layout();
        let column = self.present_name(&emptied.column);
        let keeps_history = layout.history_range != HistoryRange::NotKept && layout.shaping.history.is_some();
        let keeps_rows =
            [state.rules().deletes, self.plan.settings.deletes.unwrap_or_default()].contains(&Deletes::Keep);
        let any_row_may_be_irreplaceable = keeps_history || keeps_rows || state.is_inherited();
        let deleted_column = self.plan.earlier.as_ref().and_then(|earlier| earlier.shaping.deleted_column.as_ref());
        let mark = deleted_column.map(|mark| self.present_name(mark));
        for table in self.target_and_histories().filter(|table| table.column(&column).is_some()) {
            let is_target = table.name.same_as(&self.plan.mapping().target);
            let mut at_stake = Selection::with_value(&column);
            if is_target && !any_row_may_be_irreplaceable {
                // The source can bring back all rows of the target but the marked ones.
                let Some(mark) = mark.as_ref().and_then(|mark| table.column(mark)) else { continue };
                at_stake = at_stake.and(&format!("{} IS NOT NULL", mark.def.in_read()));
            }
            let mut rows = self.rows_in(table);
            if emptied.is_dropped {
                // Dropping the column empties it for all who share the table, so no constant narrows the search.
                rows = rows.with_mapping(rows.mapping.rows_in(&table.name, |_| false));
            }
            if rows.has_rows(&at_stake).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns what the job's retired databases have left in the target, if a column may have to be emptied there.
    async fn retired_rows(&self) -> Result<Vec<RetiredRows>> {
        let plan = self.plan;
        let may_empty = !plan.settings.expressions.is_empty()
            || !plan.changes.emptied.is_empty()
            || plan.newly_excluded().next().is_some();
        if !plan.has_many_databases || !may_empty {
            return Ok(Vec::new());
        }
        let mut retired =
            self.servers.siblings.retired_rows(&self.survey.control, &self.servers.target, &plan.source.name).await?;
        // Rows that another job has taken over are no longer ours to change.
        let other_jobs = plan
            .neighbours
            .iter()
            .filter(|claim| !claim.is_retired && !claim.owner.control_table.same_as(&self.survey.control.table));
        retired.retain(|rows| {
            same_name(&rows.target, &plan.mapping().target.quoted())
                && !rows.constants.is_empty()
                && rows.constants != plan.shaping.constants
                && rows.constants.keys().all(|name| plan.mapping().added.is_constant(name))
                && other_jobs.clone().all(|claim| claim.is_apart_from(&rows.constants))
        });
        Ok(retired)
    }

    /// Returns the fill that empties a column in a retired database's rows, unless it is empty there.
    async fn fill_for(&self, retired: &RetiredRows, table: &Table, column: &ColumnName) -> Result<Option<Fill>> {
        let own = self.rows_in(table);
        let present_name = self.present_name(column);
        let rows = own.with_mapping(self.plan.mapping().rows_with(&table.name, &retired.constants));
        let can_be_read =
            table.column(&present_name).is_some() && retired.constants.keys().all(|name| table.column(name).is_some());
        if !can_be_read || !rows.has_rows(&Selection::with_value(&present_name)).await? {
            return Ok(None);
        }
        Ok(Some(Fill { of_retired: Some(retired.constants.clone()), ..Fill::new(&table.name, column, Filling::Null) }))
    }

    async fn find_excluded_values(&self, retired: &[RetiredRows], emptying: &mut Emptying) -> Result<()> {
        for table in self.target_and_histories().collect_vec() {
            for column in self.plan.newly_excluded().collect_vec() {
                let mut fills = Vec::new();
                let mut databases = Vec::new();
                for rows in retired {
                    if let Some(fill) = self.fill_for(rows, table, column).await? {
                        fills.push(fill);
                        databases.push(rows.database.clone());
                    }
                }
                if !fills.is_empty() || self.has_values(table, column).await? {
                    let hazard = Hazard::ExcludedValues {
                        column: column.clone(),
                        table: table.name.clone(),
                        retired: databases,
                    };
                    emptying.fills.extend(fills.into_iter().map(|fill| (hazard.clone(), fill)));
                    emptying.hazards.push(hazard);
                }
            }
        }
        Ok(())
    }

    /// A database may be retired before or after a mask is set. So the search goes by what each database has copied,
    /// and not by what has changed since the last run.
    async fn find_plain_values_of_retired(&self, retired: &[RetiredRows], emptying: &mut Emptying) -> Result<()> {
        let suspects = self.suspects(retired);
        emptying.masked_in_retired = hash_of(&suspects);
        let was_searched =
            self.state.is_some_and(|state| state.layout().masked_in_retired == emptying.masked_in_retired);

        for Suspect { column, retired, is_dropped } in suspects {
            if was_searched && !is_dropped {
                continue;
            }
            let mut fills = Vec::new();
            let mut databases = Vec::new();
            for rows in retired {
                for table in self.target_and_histories().collect_vec() {
                    if let Some(fill) = self.fill_for(rows, table, &column.target.name).await? {
                        fills.push(fill);
                        databases.push(rows.database.clone());
                    }
                }
            }
            if fills.is_empty() {
                continue;
            }
            databases.dedup();
            let hazard = Hazard::RetiredValues { column: column.target.name.clone(), databases };
            emptying.fills.extend(fills.into_iter().map(|fill| (hazard.clone(), fill)));
            emptying.hazards.push(hazard);
        }
        Ok(())
    }

    fn suspects<'a>(&'a self, retired: &'a [RetiredRows]) -> Vec<Suspect<'a>> {
        let plan = self.plan;
        let mut suspects = Vec::new();
        for column in &plan.mapping().columns {
            let is_masked = plan.settings.expressions.get(&column.source.name).is_some();
            let is_dropped =
                plan.changes.emptied.iter().any(|emptied| emptied.is_dropped && emptied.column == column.target.name);
            let retired = retired
                .iter()
                .filter(|rows| is_dropped || is_masked && rows.has_plain(&column.source.name))
                .collect_vec();
            if !retired.is_empty() {
                suspects.push(Suspect { column, retired, is_dropped });
            }
        }
        suspects
    }
}

/// The state stores this hash, so that later runs need not search the same columns of the same databases again.
fn hash_of(suspects: &[Suspect]) -> Option<String> {
    if suspects.is_empty() {
        return None;
    }
    let mut lines = suspects.iter().map(|Suspect { column, retired, .. }| {
        let databases = retired.iter().map(|rows| &rows.database).join(" ");
        format!("{} {databases}", column.source.name)
    });
    Some(format!("{:016x}", xxh3_64(lines.join("\n").as_bytes())))
}
