//! A look at the rows of one table's target, before a run changes it.

use anyhow::Result;

use super::{Servers, Survey};
use crate::{
    catalog::Table,
    plan::TablePlan,
    sql::{ColumnName, Side, read::Selection},
    state::{Filling, State},
    transfer::Reader,
};

pub struct Inspection<'a> {
    pub survey: &'a Survey,
    pub servers: &'a Servers,
    pub plan: &'a TablePlan,
    /// It is `None` for a target that we meet for the first time.
    pub state: Option<&'a State>,
}

impl Inspection<'_> {
    /// Returns the target as the catalog has it. Unlike in `plan.target`, its columns are not renamed yet.
    pub fn target(&self) -> Option<&Table> {
        self.survey.target.table(&self.plan.mapping().target)
    }

    pub fn histories(&self) -> impl Iterator<Item = &Table> {
        self.plan.histories.iter().filter_map(|name| self.survey.target.table(name))
    }

    /// Reads the job's rows in the target or a history, marked ones too.
    pub fn rows_in(&self, table: &Table) -> Reader {
        let owed_fills = self.state.map_or(&[][..], State::fills);
        // A constant can select the job's rows only once its column is there and filled.
        let is_filled = |name: &ColumnName| {
            let mut fills = self.plan.changes.fills.iter().chain(owed_fills);
            table.column(name).is_some() && !fills.any(|fill| fill.with == Filling::Constant && fill.column == *name)
        };
        let mut mapping = self.plan.mapping().rows_in(&table.name, is_filled);
        mapping.columns.clone_from(&self.plan.unchanged.columns);
        self.servers.reader(Side::Target, self.plan, &mapping.into())
    }

    pub async fn has_values(&self, table: &Table, column: &str) -> Result<bool> {
        Ok(table.column(column).is_some() && self.rows_in(table).has_rows(&Selection::with_value(column)).await?)
    }

    /// Returns the name that a column has until the run renames it.
    pub fn present_name(&self, column: &ColumnName) -> ColumnName {
        self.plan.changes.renames.old_name(column)
    }
}
