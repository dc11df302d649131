//! The ready signal: through which load each target table is complete.
//!
//! `LoadProgress` has a row for each target and each set of constants. The view `LoadReady` takes
//! the lowest of a target's rows, since a job only ever writes loads above its own row's.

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

    /// Creates them, or gives those of an earlier format the columns that they lack. Only `databases` needs the last.
    pub async fn create(&self, target: &Server, catalog: &Catalog) -> Result<()> {
        let [table, view, by_database] = self.objects();
        let query = |keys: &str| {
            format!(
                "SELECT {keys}, MIN(CompleteThroughLoadID) AS CompleteThroughLoadID, \
             CASE WHEN COUNT(CurrentToUtc) = COUNT(*) THEN MIN(CurrentToUtc) END AS CurrentToUtc, \
             CASE WHEN COUNT({HISTORY_FROM}) = COUNT(*) THEN MAX({HISTORY_FROM}) END AS {HISTORY_FROM} FROM {} GROUP BY {keys}",
                table.quoted()
            )
        };
        let held = catalog.table(&table);
        let mut changes = Vec::new();
        let unless_there = |name: &ObjectName, create: String| {
            catalog
                .table(name)
                .is_none()
                .then(|| format!("IF OBJECT_ID({}) IS NULL {create}", text_literal(&name.quoted())))
        };
        let columns = "TargetTable nvarchar(520) NOT NULL, Constants nvarchar(4000) NOT NULL, ControlTable nvarchar(520) NOT NULL, \
             ControlID int NOT NULL, CompleteThroughLoadID int NOT NULL, CurrentToUtc datetime2(3) NULL";
        changes.extend(unless_there(&table, format!("CREATE TABLE {} ({columns})", table.quoted())));
        let added = [(HISTORY_FROM, SqlType::Int), (SOURCE_DATABASE, SqlType::NChar(Size::Var(128)))];
        let missing = added.into_iter().filter(|(name, _)| held.is_none_or(|table| table.column(name).is_none()));
        changes.extend(missing.map(|(name, ty)| ddl::ensure_column(&table, &ColumnDef::nullable(name, ty))));
        changes.extend(unless_there(&view, ddl::define_view("CREATE", &view, &query("TargetTable"))));
        let is_outdated = catalog.table(&view).is_some_and(|held| held.column(HISTORY_FROM).is_none());
        changes.extend(is_outdated.then(|| catalog.database.dialect.alter_view(&view, &query("TargetTable"))));
        if self.0.has_databases {
            let unindexed = ["ControlID", "TargetTable"]
                .into_iter()
                .filter(|column| held.is_none_or(|table| !table.has_index_led_by(column)));
            changes.extend(unindexed.map(|column| ddl::ensure_index(&table, &[column])));
            changes.extend(unless_there(
                &by_database,
                ddl::define_view("CREATE", &by_database, &query("TargetTable, SourceDatabase")),
            ));
        }
        let refused = problem::control::cannot_create_signal(&table, &view);
        self.0.define(target, changes.into_iter().map_into().collect(), refused).await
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
        let ([progress, ..], load, layout) = (self.objects().map(|name| name.quoted()), load.id, state.layout());
        let constants = layout.shaping.constants.iter().map(|(name, value)| format!("{name} = {value}")).join(", ");
        let [control, name, constants] =
            [self.0.table.quoted(), target.to_string(), constants].map(|text| params.bind(text));
        let history_from = layout.history_range.first_load().map_or("NULL".to_owned(), |load| load.to_string());
        let complete = if state.fills().iter().any(|fill| fill.with == Filling::FirstLoad) { 0 } else { load - 1 };
        let database = params.bind(self.0.source_database());
        let rows = format!("SELECT 1 FROM {progress} WHERE TargetTable = {name}");
        let update = format!(
            "UPDATE {progress} SET ControlTable = {control}, ControlID = {control_id}, {SOURCE_DATABASE} = {database}, Constants = {constants}, \
             {HISTORY_FROM} = {history_from} WHERE TargetTable = {name}"
        );
        // The first update is a seek. The second takes over the place of an earlier control row for the same rows.
        format!(
            "IF EXISTS ({rows}) AND NOT EXISTS ({rows} AND CompleteThroughLoadID < {load}) THROW {LOADS_RESET}, 'LoadReady is ahead of this load, so \
             its rows could be skipped; if LoadWindowControl was reset, reseed it above LoadReady with DBCC CHECKIDENT', 1;
             {update} AND ControlTable = {control} AND ControlID = {control_id};
             IF @@ROWCOUNT = 0 BEGIN
             {update} AND (Constants = {constants} OR ControlTable = {control} AND {SOURCE_DATABASE} IS NULL AND {database} IS NULL);
             IF @@ROWCOUNT = 0 INSERT INTO {progress} (TargetTable, Constants, ControlTable, ControlID, {SOURCE_DATABASE}, CompleteThroughLoadID, {HISTORY_FROM})
             VALUES ({name}, {constants}, {control}, {control_id}, {database}, {complete}, {history_from});
             END;\n"
        )
    }

    /// Moves the signal of these tables, which the run has released.
    pub(super) fn advance(&self, load: &Load, tables: &[Ready]) -> Statement {
        let ([progress, ..], control, mut params) =
            (self.objects().map(|name| name.quoted()), self.0.table.quoted(), Params::default());
        let ours = params.bind(control.as_str());
        let is_latest = self.0.is_latest(load, &mut params);
        let by_target = tables.iter().map(|table| (table.target.as_str(), table.control_id)).into_group_map();
        let mut updates = by_target.into_iter().sorted().map(|(target, ids)| {
            format!(
                "UPDATE {progress} SET CompleteThroughLoadID = {}, CurrentToUtc = (SELECT c.CurrentToUtc FROM {control} AS c WHERE c.ID = ControlID)
                 WHERE ControlTable = {ours} AND ControlID IN ({}) AND TargetTable = {};\n",
                load.id,
                ids.iter().join(", "),
                params.bind(target),
            )
        });
        let text = format!("IF {is_latest} BEGIN\n{}{}END;", self.drop_stand_ins(&ours), updates.join(""));
        params.finish(text)
    }

    /// Writes the statements that keep these targets from being current to any time. Each gets a row that stands in for
    /// the missing databases. It holds no load back, since their rows will come with a later one.
    pub(super) fn stand_in_for(&self, targets: &[Uncopied]) -> Vec<Statement> {
        let [progress, ..] = self.objects().map(|name| name.quoted());
        let statement = |(i, targets): (usize, &[Uncopied])| {
            let mut params = Params::default();
            let ours = params.bind(self.0.table.quoted());
            let mut script = if i == 0 { self.drop_stand_ins(&ours) } else { String::new() };
            for Uncopied { target, database } in targets {
                let target = params.bind(target.to_string());
                let database = params.bind(database.as_str());
                script += &format!(
                    "INSERT INTO {progress} (TargetTable, Constants, ControlTable, ControlID, {SOURCE_DATABASE}, CompleteThroughLoadID, {HISTORY_FROM})
                     SELECT TargetTable, N'not copied yet', {ours}, 0, {database}, MAX(CompleteThroughLoadID), MAX({HISTORY_FROM}) FROM {progress}
                     WHERE ControlTable = {ours} AND LOWER(TargetTable) = LOWER({target}) GROUP BY TargetTable;\n"
                );
            }
            params.finish(script)
        };
        targets.chunks(500).enumerate().map(statement).collect()
    }

    /// Writes the statement that takes a database's name out of the rows that stand in for it. Other databases may be
    /// missing too, so the rows stay until the next run.
    pub(super) fn unname_stand_ins(&self, catalog: &Catalog, database: &str) -> Option<Statement> {
        let [progress, ..] = self.objects();
        catalog.table(&progress)?.column(SOURCE_DATABASE)?;
        let mut params = Params::default();
        let ours = params.bind(self.0.table.quoted());
        let database = params.bind(database);
        Some(params.finish(format!(
            "UPDATE {} SET {SOURCE_DATABASE} = NULL WHERE ControlID = 0 AND ControlTable = {ours} AND LOWER({SOURCE_DATABASE}) = LOWER({database});",
            progress.quoted()
        )))
    }

    /// `ours` is the parameter that holds the control table's name.
    fn drop_stand_ins(&self, ours: &str) -> String {
        let rows = format!("FROM {} WHERE ControlID = 0 AND ControlTable = {ours}", self.objects()[0].quoted());
        format!("IF EXISTS (SELECT 1 {rows}) DELETE {rows};\n")
    }

    /// `control_ids` is a list of ids, or a query for them.
    pub(super) fn withdraw(&self, control_ids: &str, params: &mut Params) -> String {
        let ([progress, ..], control) = (self.objects().map(|name| name.quoted()), params.bind(self.0.table.quoted()));
        format!(
            "UPDATE {progress} SET CurrentToUtc = NULL WHERE ControlTable = {control} AND ControlID IN ({control_ids}) AND CurrentToUtc IS NOT NULL;\n"
        )
    }

    /// Writes the statement that gives up all places of these control rows, if they can have any.
    pub fn release_rows(&self, catalog: &Catalog, control_ids: &[i64]) -> Option<Statement> {
        let [progress, ..] = self.objects();
        if control_ids.is_empty() || catalog.table(&progress).is_none() {
            return None;
        }
        let mut params = Params::default();
        let control = params.bind(self.0.table.quoted());
        let ids = control_ids.iter().join(", ");
        let rows = format!("FROM {} WHERE ControlTable = {control} AND ControlID IN ({ids})", progress.quoted());
        Some(params.finish(format!("IF EXISTS (SELECT 1 {rows}) DELETE {rows};")))
    }

    /// Writes the statement that gives up the job's place for a target, if it has any places.
    pub fn release(&self, catalog: &Catalog, target: &ObjectName, params: &mut Params) -> String {
        let ([progress, ..], control, target) =
            (self.objects(), params.bind(self.0.table.quoted()), params.bind(target.to_string()));
        let has_databases = catalog.table(&progress).is_some_and(|table| table.column(SOURCE_DATABASE).is_some());
        let own = self
            .0
            .source_database()
            .filter(|_| has_databases)
            .map(|name| format!(" AND {SOURCE_DATABASE} = {}", params.bind(name)));
        let rows = format!(
            "FROM {} WHERE ControlTable = {control} AND TargetTable = {target}{}",
            progress.quoted(),
            own.unwrap_or_default()
        );
        catalog.table(&progress).map(|_| format!("IF EXISTS (SELECT 1 {rows}) DELETE {rows};\n")).unwrap_or_default()
    }
}
