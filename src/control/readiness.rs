//! The ready signal: through which load each target table is complete.
//!
//! `LoadProgress` has a row for each target and each set of constants. The view `LoadReady` takes the lowest of a
//! target's rows, since a job only ever writes loads above the one in its own row.

use anyhow::Result;
use itertools::Itertools;

use super::{Control, Load};
use crate::{
    catalog::Catalog,
    problem,
    server::Server,
    sql::{ColumnDef, ObjectName, Params, Size, SqlType, Statement, ddl, text_literal, thrown::LOADS_RESET},
    state::{Filling, State},
};

const HISTORY_FROM: &str = "HistoryFromLoadID";
const SOURCE_DATABASE: &str = "SourceDatabase";

pub struct Readiness<'a>(pub &'a Control);

/// A table whose signal moves to the run's load.
pub struct Ready {
    pub control_id: i64,
    pub target: String,
}

/// A shared target that lacks all rows of one of the job's databases.
pub struct Uncopied {
    pub target: ObjectName,
    pub database: String,
}

impl Readiness<'_> {
    /// Returns the names of the table, of the view, and of the view by database.
    pub fn objects(&self) -> [ObjectName; 3] {
        ["LoadProgress", "LoadReady", "LoadReadyByDatabase"].map(|name| self.0.table.sibling(name))
    }

    /// Returns the name of `LoadProgress`.
    fn progress(&self) -> ObjectName {
        let [progress, ..] = self.objects();
        progress
    }

    /// Creates the table and the views, or gives those of an earlier format the columns that they lack. Only a job with
    /// `databases` needs the view by database.
    pub async fn create(&self, target: &Server, catalog: &Catalog) -> Result<()> {
        let [table, view, by_database] = self.objects();
        let query = |keys: &str| {
            format!(
                "SELECT {keys}, MIN(CompleteThroughLoadID) AS CompleteThroughLoadID, \
                 CASE WHEN COUNT(CurrentToUtc) = COUNT(*) THEN MIN(CurrentToUtc) END AS CurrentToUtc, \
                 CASE WHEN COUNT({HISTORY_FROM}) = COUNT(*) THEN MAX({HISTORY_FROM}) END AS {HISTORY_FROM} FROM {} \
                 GROUP BY {keys}",
                table.quoted()
            )
        };
        let existing = catalog.table(&table);
        let mut changes = Vec::new();
        let unless_there = |name: &ObjectName, create: String| {
            let is_missing = catalog.table(name).is_none();
            is_missing.then(|| format!("IF OBJECT_ID({}) IS NULL {create}", text_literal(&name.quoted())))
        };
        let columns = "TargetTable nvarchar(520) NOT NULL, Constants nvarchar(4000) NOT NULL, \
            ControlTable nvarchar(520) NOT NULL, ControlID int NOT NULL, CompleteThroughLoadID int NOT NULL, \
            CurrentToUtc datetime2(3) NULL";
        changes.extend(unless_there(&table, format!("CREATE TABLE {} ({columns})", table.quoted())));
        let added = [(HISTORY_FROM, SqlType::Int), (SOURCE_DATABASE, SqlType::NChar(Size::Var(128)))];
        let missing = added.into_iter().filter(|(name, _)| existing.is_none_or(|table| table.column(name).is_none()));
        changes.extend(missing.map(|(name, ty)| ddl::ensure_column(&table, &ColumnDef::nullable(name, ty))));
        changes.extend(unless_there(&view, ddl::define_view("CREATE", &view, &query("TargetTable"))));
        if catalog.table(&view).is_some_and(|view| view.column(HISTORY_FROM).is_none()) {
            changes.push(catalog.database.dialect.alter_view(&view, &query("TargetTable")));
        }
        if self.0.has_databases {
            let unindexed = ["ControlID", "TargetTable"]
                .into_iter()
                .filter(|column| existing.is_none_or(|table| !table.has_index_led_by(column)));
            changes.extend(unindexed.map(|column| ddl::ensure_index(&table, &[column])));
            changes.extend(unless_there(
                &by_database,
                ddl::define_view("CREATE", &by_database, &query("TargetTable, SourceDatabase")),
            ));
        }
        let refused = problem::control::cannot_create_signal(&table, &view);
        self.0.define(target, changes.into_iter().map_into().collect(), refused).await
    }

    /// Returns the statements that hold a table's signal below this load, before the load writes a row.
    pub fn register(
        &self,
        load: &Load,
        control_id: i64,
        target: &ObjectName,
        state: &State,
        params: &mut Params,
    ) -> String {
        let progress = self.progress().quoted();
        let load = load.id;
        let layout = state.layout();
        let constants = layout.shaping.constants.iter().map(|(name, value)| format!("{name} = {value}")).join(", ");
        let control = params.bind(self.0.table.quoted());
        let name = params.bind(target.to_string());
        let constants = params.bind(constants);
        let history_from = layout.history_range.first_load().map_or("NULL".to_owned(), |load| load.to_string());
        let complete = if state.fills().iter().any(|fill| fill.with == Filling::LoadOne) { 0 } else { load - 1 };
        let database = params.bind(self.0.source_database());
        let rows = format!("SELECT 1 FROM {progress} WHERE TargetTable = {name}");
        let update = format!(
            "UPDATE {progress} SET ControlTable = {control}, ControlID = {control_id}, \
             {SOURCE_DATABASE} = {database}, Constants = {constants}, {HISTORY_FROM} = {history_from} \
             WHERE TargetTable = {name}"
        );
        // The first update is a seek. The second takes over the place of an earlier control row for the same rows.
        format!(
            "IF EXISTS ({rows}) AND NOT EXISTS ({rows} AND CompleteThroughLoadID < {load}) \
             THROW {LOADS_RESET}, 'LoadReady is ahead of this load, so its rows could be skipped; if \
             LoadWindowControl was reset, reseed it above LoadReady with DBCC CHECKIDENT', 1;
             {update} AND ControlTable = {control} AND ControlID = {control_id};
             IF @@ROWCOUNT = 0 BEGIN
             {update} AND (Constants = {constants} OR ControlTable = {control} AND {SOURCE_DATABASE} IS NULL \
             AND {database} IS NULL);
             IF @@ROWCOUNT = 0 INSERT INTO {progress} (TargetTable, Constants, ControlTable, ControlID, \
             {SOURCE_DATABASE}, CompleteThroughLoadID, {HISTORY_FROM})
             VALUES ({name}, {constants}, {control}, {control_id}, {database}, {complete}, {history_from});
             END;\n"
        )
    }

    /// Returns the statements that move the signal of these tables, which the run has released.
    pub(super) fn advance(&self, load: &Load, tables: &[Ready]) -> Statement {
        let progress = self.progress().quoted();
        let control = self.0.table.quoted();
        let mut params = Params::default();
        let control_param = params.bind(control.as_str());
        let is_latest = self.0.is_latest(load, &mut params);
        let by_target = tables.iter().map(|table| (table.target.as_str(), table.control_id)).into_group_map();
        let mut updates = by_target.into_iter().sorted().map(|(target, ids)| {
            format!(
                "UPDATE {progress} SET CompleteThroughLoadID = {}, CurrentToUtc = (SELECT c.CurrentToUtc \
                 FROM {control} AS c WHERE c.ID = ControlID)
                 WHERE ControlTable = {control_param} AND ControlID IN ({}) AND TargetTable = {};\n",
                load.id,
                ids.iter().join(", "),
                params.bind(target),
            )
        });
        let text = format!("IF {is_latest} BEGIN\n{}{}END;", self.drop_stand_ins(&control_param), updates.join(""));
        params.finish(text)
    }

    /// Returns the statements that keep these targets from being current to any time. Each target gets a row that
    /// stands in for the missing databases. That row holds no load back, since their rows will come with a later load.
    pub(super) fn stand_in_for(&self, targets: &[Uncopied]) -> Vec<Statement> {
        let progress = self.progress().quoted();
        let mut statements = Vec::new();
        for (i, targets) in targets.chunks(500).enumerate() {
            let mut params = Params::default();
            let control_param = params.bind(self.0.table.quoted());
            let mut script = if i == 0 { self.drop_stand_ins(&control_param) } else { String::new() };
            for Uncopied { target, database } in targets {
                let target = params.bind(target.to_string());
                let database = params.bind(database.as_str());
                script += &format!(
                    "INSERT INTO {progress} (TargetTable, Constants, ControlTable, ControlID, {SOURCE_DATABASE}, \
                     CompleteThroughLoadID, {HISTORY_FROM})
                     SELECT TargetTable, N'not copied yet', {control_param}, 0, {database}, \
                     MAX(CompleteThroughLoadID), MAX({HISTORY_FROM}) FROM {progress}
                     WHERE ControlTable = {control_param} AND LOWER(TargetTable) = LOWER({target}) \
                     GROUP BY TargetTable;\n"
                );
            }
            statements.push(params.finish(script));
        }
        statements
    }

    /// Returns the statement that takes a database's name out of the rows that stand in for it. Other databases may be
    /// missing too, so the rows stay until the next run.
    pub(super) fn unname_stand_ins(&self, catalog: &Catalog, database: &str) -> Option<Statement> {
        let progress = self.progress();
        catalog.table(&progress)?.column(SOURCE_DATABASE)?;
        let mut params = Params::default();
        let control_param = params.bind(self.0.table.quoted());
        let database = params.bind(database);
        Some(params.finish(format!(
            "UPDATE {} SET {SOURCE_DATABASE} = NULL WHERE ControlID = 0 AND ControlTable = {control_param} \
             AND LOWER({SOURCE_DATABASE}) = LOWER({database});",
            progress.quoted()
        )))
    }

    /// `control_param` is the parameter that holds the control table's name.
    fn drop_stand_ins(&self, control_param: &str) -> String {
        let rows = format!("FROM {} WHERE ControlID = 0 AND ControlTable = {control_param}", self.progress().quoted());
        format!("IF EXISTS (SELECT 1 {rows}) DELETE {rows};\n")
    }

    /// Returns the statement that makes these control rows current to no time. `control_ids` is a list of ids, or a
    /// query for them.
    pub(super) fn withdraw(&self, control_ids: &str, params: &mut Params) -> String {
        let progress = self.progress().quoted();
        let control = params.bind(self.0.table.quoted());
        format!(
            "UPDATE {progress} SET CurrentToUtc = NULL WHERE ControlTable = {control} \
             AND ControlID IN ({control_ids}) AND CurrentToUtc IS NOT NULL;\n"
        )
    }

    /// Returns the statement that deletes the rows of these control rows in `LoadProgress`, if they can have any.
    pub fn release_rows(&self, catalog: &Catalog, control_ids: &[i64]) -> Option<Statement> {
        let progress = self.progress();
        if control_ids.is_empty() || catalog.table(&progress).is_none() {
            return None;
        }
        let mut params = Params::default();
        let control = params.bind(self.0.table.quoted());
        let ids = control_ids.iter().join(", ");
        let rows = format!("FROM {} WHERE ControlTable = {control} AND ControlID IN ({ids})", progress.quoted());
        Some(params.finish(format!("IF EXISTS (SELECT 1 {rows}) DELETE {rows};")))
    }

    /// Returns the statement that deletes the job's row for a target in `LoadProgress`. It is empty if there is no such
    /// table.
    pub fn release(&self, catalog: &Catalog, target: &ObjectName, params: &mut Params) -> String {
        let progress = self.progress();
        let control = params.bind(self.0.table.quoted());
        let target = params.bind(target.to_string());
        let Some(table) = catalog.table(&progress) else { return String::new() };
        let mut rows = format!("FROM {} WHERE ControlTable = {control} AND TargetTable = {target}", progress.quoted());
        if let Some(database) = self.0.source_database()
            && table.column(SOURCE_DATABASE).is_some()
        {
            rows += &format!(" AND {SOURCE_DATABASE} = {}", params.bind(database));
        }
        format!("IF EXISTS (SELECT 1 {rows}) DELETE {rows};\n")
    }
}
