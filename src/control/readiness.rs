//! The ready signal: through which load each target table is complete.
//!
//! `LoadProgress` has a row for each target and each set of constants. The view `LoadReady` takes
//! the lowest of a target's rows, since a job only ever writes loads above its own row's.

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{Control, Load, lock};
use crate::{
    catalog::Catalog,
    server::Server,
    sql::{ObjectName, Params, text_literal},
    state::{Filling, State},
};

const HISTORY_FROM: &str = "HistoryFromLoadID";

pub struct Readiness<'a>(pub &'a Control);

impl Readiness<'_> {
    /// Returns the names of the table and of the view.
    pub fn objects(&self) -> [ObjectName; 2] {
        ["LoadProgress", "LoadReady"].map(|name| self.0.table.sibling(name))
    }

    /// Creates the two, or gives those of format 2 the column that they lack.
    pub async fn create(&self, target: &Server, catalog: &Catalog) -> Result<()> {
        let [table, view] = self.objects();
        let query = format!(
            "SELECT TargetTable, MIN(CompleteThroughLoadID) AS CompleteThroughLoadID, \
             CASE WHEN COUNT(CurrentToUtc) = COUNT(*) THEN MIN(CurrentToUtc) END AS CurrentToUtc, \
             CASE WHEN COUNT({HISTORY_FROM}) = COUNT(*) THEN MAX({HISTORY_FROM}) END AS {HISTORY_FROM} FROM {} GROUP BY TargetTable",
            table.quoted()
        );
        let columns = format!(
            "TargetTable nvarchar(520) NOT NULL, Constants nvarchar(4000) NOT NULL, ControlTable nvarchar(520) NOT NULL, \
             ControlID int NOT NULL, CompleteThroughLoadID int NOT NULL, CurrentToUtc datetime2(3) NULL, {HISTORY_FROM} int NULL"
        );
        let definitions = [
            (
                &table,
                format!("CREATE TABLE {} ({columns})", table.quoted()),
                format!("ALTER TABLE {} ADD {HISTORY_FROM} int NULL;", table.quoted()),
            ),
            (
                &view,
                format!("CREATE VIEW {} AS {query}", view.quoted()),
                catalog.database.dialect.alter_view(&view, &query),
            ),
        ];
        for (name, create, alter) in definitions {
            let id = format!("OBJECT_ID({})", text_literal(&name.quoted()));
            let change = match catalog.table(name) {
                None => format!("IF {id} IS NULL EXEC ({})", text_literal(&create)),
                Some(held) if held.column(HISTORY_FROM).is_some() => continue,
                Some(_) => format!(
                    "IF NOT EXISTS (SELECT 1 FROM sys.columns WHERE object_id = {id} AND name = '{HISTORY_FROM}') BEGIN {alter} END"
                ),
            };
            let mut connection = target.connect().await?;
            connection.begin("").await?;
            lock::take(&mut connection, target, &self.0.windows, "Transaction", 60_000).await?;
            let refused =
                || format!("cannot create {name}; the login needs CREATE TABLE, CREATE VIEW, and ALTER on the schema");
            connection.execute(change).await.with_context(refused)?;
            connection.commit("").await?;
        }
        Ok(())
    }

    /// Writes the statements that hold a table's signal below this load, before the load writes a row.
    pub fn register(
        &self,
        load: &Load,
        control_id: i64,
        target: &ObjectName,
        state: &State,
        params: &mut Params,
    ) -> String {
        let ([progress, _], load, layout) = (self.objects().map(|name| name.quoted()), load.id, state.layout());
        let constants = layout.shape.constants.iter().map(|(name, value)| format!("{name} = {value}")).join(", ");
        let [control, name, constants] =
            [self.0.table.quoted(), target.to_string(), constants].map(|text| params.bind(text));
        let history_from = layout.past.first_load().map_or("NULL".to_owned(), |load| load.to_string());
        let complete = if state.fills().iter().any(|fill| fill.with == Filling::FirstLoad) { 0 } else { load - 1 };
        format!(
            "IF (SELECT MIN(CompleteThroughLoadID) FROM {progress} WHERE TargetTable = {name}) >= {load} THROW 50003, \
             'LoadReady is ahead of this load, so its rows could be skipped; if LoadWindowControl was reset, reseed it above LoadReady with DBCC CHECKIDENT', 1;
             UPDATE {progress} SET ControlTable = {control}, ControlID = {control_id}, Constants = {constants}, {HISTORY_FROM} = {history_from}
             WHERE TargetTable = {name} AND (ControlTable = {control} OR Constants = {constants});
             IF @@ROWCOUNT = 0 INSERT INTO {progress} (TargetTable, Constants, ControlTable, ControlID, CompleteThroughLoadID, {HISTORY_FROM})
             VALUES ({name}, {constants}, {control}, {control_id}, {complete}, {history_from});\n"
        )
    }

    /// Writes the statement that moves the signal of one table, if the one before it has changed a row.
    pub(super) fn advance(&self, load: &Load, control_id: i64, target: &str, params: &mut Params) -> String {
        let ([progress, _], control) = (self.objects().map(|name| name.quoted()), self.0.table.quoted());
        format!(
            "IF @@ROWCOUNT = 1 UPDATE {progress} SET CompleteThroughLoadID = {}, CurrentToUtc = (SELECT CurrentToUtc FROM {control} WHERE ID = {control_id})
             WHERE ControlTable = {} AND ControlID = {control_id} AND TargetTable = {};\n",
            load.id,
            params.bind(control.as_str()),
            params.bind(target),
        )
    }

    pub(super) fn withdraw(&self, control_id: i64, params: &mut Params) -> String {
        let ([progress, _], control) = (self.objects().map(|name| name.quoted()), params.bind(self.0.table.quoted()));
        format!(
            "UPDATE {progress} SET CurrentToUtc = NULL WHERE ControlTable = {control} AND ControlID = {control_id} AND CurrentToUtc IS NOT NULL;\n"
        )
    }

    /// Writes the statement that gives up the job's place for a target, if it has any places.
    pub fn release(&self, catalog: &Catalog, target: &ObjectName, params: &mut Params) -> String {
        let ([progress, _], control, target) =
            (self.objects(), params.bind(self.0.table.quoted()), params.bind(target.to_string()));
        let rows = format!("FROM {} WHERE ControlTable = {control} AND TargetTable = {target}", progress.quoted());
        catalog.table(&progress).map(|_| format!("IF EXISTS (SELECT 1 {rows}) DELETE {rows};\n")).unwrap_or_default()
    }
}
