//! The rows of the `Processing` table.

use anyhow::{Result, ensure};
use chrono::NaiveDateTime;
use itertools::Itertools;
use serde::Deserialize;

use super::{Control, Load};
use crate::{
    catalog::Catalog,
    plan::Planned,
    problem::{self, Problem},
    server::{ResultSet, Server, scalar},
    sql::{ColumnName, ObjectName, Params, Row},
    state::{ControlRow, ControlRows, SourceIdentity, State},
};

const FORMAT_VERSION: i64 = 5;
/// From this format on, a row has a token only while a run holds it.
const RELEASES_TOKENS: i64 = 3;

impl Control {
    /// Reads the rows from a table that may be missing, or may lack some columns.
    pub async fn peek(&self, target: &Server, catalog: &Catalog) -> Result<ControlRows> {
        match catalog.table(&self.table) {
            Some(table) => self.select(target, |column| table.column(column).is_some()).await,
            None => Ok(ControlRows::new(self.table.clone(), Vec::new())),
        }
    }

    pub async fn read(&self, target: &Server) -> Result<ControlRows> {
        self.select(target, |_| true).await
    }

    /// Reads only the columns that say which source each target belongs to. Every format has those.
    pub(super) async fn read_owners(&self, target: &Server) -> Result<ControlRows> {
        self.select(target, |column| ["ID", "SourceObject", "SourceName", "IsDeleted", "SyncState"].contains(&column))
            .await
    }

    /// Another tool's table, or one in an earlier format, lacks some of our columns.
    async fn select(&self, target: &Server, exists: impl Fn(&str) -> bool) -> Result<ControlRows> {
        self.select_after(target, String::new(), Params::default(), exists).await
    }

    /// `script` runs first, in the same request.
    async fn select_after(
        &self,
        target: &Server,
        script: String,
        mut params: Params,
        exists: impl Fn(&str) -> bool,
    ) -> Result<ControlRows> {
        let plain = PLAIN_COLUMNS
            .iter()
            .filter(|(column, _)| exists(column))
            .map(|(column, field)| format!("{column} AS {field}"));
        // The driver cannot read every code page.
        let text = TEXT_COLUMNS.iter().filter(|(column, _)| exists(column));
        let text = text.map(|(column, field)| format!("CAST({column} AS nvarchar(520)) AS {field}"));
        let own = if exists("SourceDatabase") { self.source_database() } else { None };
        let all = format!("SELECT {} FROM {}", plain.chain(text).join(", "), self.table.quoted());
        // An OR or an ORDER BY would invite the server to scan the rows of all databases.
        let query = match own {
            Some(name) => format!(
                "{all} WHERE SourceDatabase = {} UNION ALL {all} WHERE SourceDatabase IS NULL",
                params.bind(name)
            ),
            None => all,
        };
        let result = target.connect().await?.results(params.finish(script + &query)).await?.pop().unwrap_or_default();
        let all: Vec<_> = result.rows.iter().map(|row| self.parse(&result, row)).try_collect()?;
        let (mut rows, of_others): (Vec<_>, Vec<_>) = all.into_iter().partition(|row| self.has(row));
        rows.sort_by_key(|row| row.id);
        let mut rows = ControlRows::new(self.table.clone(), rows);
        if !self.has_databases {
            let copied = of_others.into_iter().filter(|row| !row.switched_off && row.state.is_some());
            rows.databases_left_behind = copied.filter_map(|row| row.database).unique().collect();
        }
        Ok(rows)
    }

    /// Fails only if the row cannot even be named, or is of a later format.
    fn parse(&self, result: &ResultSet, row: &Row) -> Result<ControlRow> {
        let Heading { id, source_object, source_name, source_database, format_version } =
            result.record(row).map_err(|error| problem::control::unreadable(&self.table, &error.to_string()))?;
        let version = format_version.unwrap_or(0);
        ensure!(version <= FORMAT_VERSION, problem::control::newer_format(&self.table, id, version, FORMAT_VERSION));
        let text = source_name.or(source_object).unwrap_or_default();
        let name = text.parse::<ObjectName>();
        let mut parsed =
            ControlRow { id, name: name.clone().unwrap_or(ObjectName::new("dbo", text)), ..ControlRow::default() };
        let filled = result
            .record(row)
            .map_err(|error| problem::control::value_unreadable(&error.to_string()))
            .and_then(|details: Details| details.fill(&mut parsed));
        parsed.is_held &= version >= RELEASES_TOKENS;
        parsed.is_mendable &= name.is_ok();
        parsed.is_one_of_many = source_database.is_some();
        parsed.database = source_database.or(parsed.source.as_ref().map(|source| source.database.clone()));
        let name = name.map_err(|why| problem::control::value_unreadable(&why));
        parsed.damage = name.and(filled).err().map(|damage| problem::control::in_row(damage, &self.table, id));
        if parsed.is_half_forgotten() {
            parsed.damage = Some(problem::forget::half_forgotten());
            parsed.is_mendable = false;
        }
        Ok(parsed)
    }

    /// Adds a row for each of these tables.
    pub async fn register(&self, target: &Server, tables: &[&Planned], source: &SourceIdentity) -> Result<()> {
        for tables in tables.chunks(300) {
            let mut params = Params::default();
            let database = params.bind(self.source_database());
            let source = params.bind(serde_json::to_string(source)?);
            let mut values = tables.iter().map(|table| {
                let kind = if table.plan().is_some_and(|plan| plan.source.is_view) { "View" } else { "Table" };
                let name = params.bind(table.name.quoted());
                format!(
                    "({}, {}, LEFT({name}, 255), '{kind}', {name}, GETDATE(), 'stagecopy', GETDATE(), 'stagecopy', \
                     0, {database}, {source})",
                    table.relations.group, table.sequence
                )
            });
            let text = format!(
                "INSERT INTO {} (GroupSequence, ObjectSequence, SourceObject, SourceObjectType, SourceName, \
                 InsertDT, InsertedBy, UpdateDT, UpdatedBy, IsDeleted, SourceDatabase, SourceIdentity) VALUES {}",
                self.table.quoted(),
                values.join(", ")
            );
            target.connect().await?.execute(params.finish(text)).await?;
        }
        Ok(())
    }

    /// Takes these rows over from any earlier run, and opens their next window. A run that has lost
    /// its lock cannot take them from a later one, or loads would be written out of order.
    ///
    /// Returns all rows as they are then, when no earlier run can change them any more.
    pub async fn take_over(
        &self,
        target: &Server,
        ids: &[i64],
        load: &Load,
        end: NaiveDateTime,
        source: &SourceIdentity,
    ) -> Result<ControlRows> {
        let was_cut_off = format!("RunToken IS NOT NULL AND FinishedDT IS NULL AND FormatVersion >= {RELEASES_TOKENS}");
        let mut params = Params::default();
        let update = format!(
            "UPDATE {} SET PrevProcessingDT = {CURRENT_TO}, ProcessingDT = CAST({} AS datetime), StartedDT = NULL, \
             FinishedDT = NULL, RunToken = {}, SourceIdentity = {}, SourceDatabase = {}, \
             FormatVersion = {FORMAT_VERSION}, UpdateDT = GETDATE(), UpdatedBy = 'stagecopy', \
             LastOutcome = CASE WHEN {was_cut_off} THEN 'interrupted' ELSE LastOutcome END, \
             LastRunUtc = CAST({} AS datetime2(7)) WHERE {}",
            self.table.quoted(),
            params.bind(end),
            params.bind(load.token.as_str()),
            params.bind(serde_json::to_string(source)?),
            params.bind(self.source_database()),
            params.bind(format!("{:.27}", load.began.format("%FT%T%.9f").to_string())),
            self.is_latest(load, &mut params)
        );
        let script = ids.chunks(2000).map(|ids| format!("{update} AND ID IN ({});\n", ids.iter().join(", "))).collect();
        self.select_after(target, script, params, |_| true).await
    }

    /// Has the next run compare a table, and lets that run pass the hazards named in `accepted`. If `mended` lacks the
    /// source or the state, that is cleared in the stored row too. The table is switched on.
    pub async fn ask_for_reload(&self, target: &Server, mended: &ControlRow, accepted: &[String]) -> Result<()> {
        let mut params = Params::default();
        let without_source = if mended.source.is_none() { ", SourceIdentity = NULL" } else { "" };
        let without_state = if mended.state.is_none() && mended.processed_to.is_none() {
            ", SyncState = NULL, PrevProcessingDT = NULL, FinishedDT = NULL, CurrentToUtc = NULL"
        } else {
            ""
        };
        let text = format!(
            "UPDATE {} SET Reload = {}, CutOffs = NULL, IsDeleted = 0, UpdateDT = GETDATE(), \
             UpdatedBy = 'stagecopy'{without_source}{without_state} WHERE ID = {}",
            self.table.quoted(),
            params.bind(serde_json::to_string(accepted)?),
            mended.id
        );
        Ok(target.connect().await?.execute(params.finish(text)).await?)
    }

    /// Returns the tables in which a run has met a source column of this name, in any database. Each table comes with
    /// all the columns that were met in it.
    pub async fn tables_with_column(
        &self,
        target: &Server,
        column: &ColumnName,
    ) -> Result<Vec<(ObjectName, Vec<ColumnName>)>> {
        let mut params = Params::default();
        // In the state's JSON, a column that was met is a key with a number, and one that a setting names is a key with
        // text. So the query first removes the keys with text. The state's own fields are keys too, so each match is
        // parsed to make sure.
        let key = params.bind(serde_json::to_string(column)? + ":");
        let query = format!(
            "SELECT SourceName, SyncState FROM {0} WHERE ID IN (SELECT MAX(ID) FROM {0} \
             WHERE CHARINDEX(LOWER({key}), REPLACE(LOWER(SyncState), LOWER({key}) + N'\"', N'')) > 0 \
             GROUP BY SourceName)",
            self.table.quoted()
        );
        let mut tables = Vec::new();
        for row in target.connect().await?.rows(params.finish(query)).await? {
            let Ok(state) = State::parse(&scalar::<String>(&row[1])?, None) else { continue };
            let Some(source) = &state.layout().source else { continue };
            let met = source.read.keys().chain(source.excluded.keys()).map(ColumnName::from).collect_vec();
            if let Ok(table) = scalar::<String>(&row[0])?.parse()
                && met.contains(column)
            {
                tables.push((table, met));
            }
        }
        Ok(tables)
    }

    /// Returns the states of a table's retired rows, each with the start of its last run. With a `database`, those of a
    /// job's other databases are left out.
    pub async fn retired_states(
        &self,
        target: &Server,
        table: &ObjectName,
        database: Option<&str>,
    ) -> Result<Vec<(Option<NaiveDateTime>, State)>> {
        let mut params = Params::default();
        let all = format!(
            "SELECT LastRunUtc, SyncState FROM {} WHERE IsDeleted = 1 AND SyncState IS NOT NULL \
             AND ISNULL(LastOutcome, '') <> 'forgetting' AND LOWER(SourceName) = LOWER({})",
            self.table.quoted(),
            params.bind(table.quoted())
        );
        let query = match database {
            Some(name) => {
                format!("{all} AND SourceDatabase = {} UNION ALL {all} AND SourceDatabase IS NULL", params.bind(name))
            }
            None => all,
        };
        let mut states = Vec::new();
        for row in target.connect().await?.rows(params.finish(query)).await? {
            if let Ok(state) = State::parse(&scalar::<String>(&row[1])?, None) {
                states.push((scalar(&row[0])?, state));
            }
        }
        Ok(states)
    }

    /// Returns the states of these rows, by their ids. A damaged one is left out.
    pub async fn states(&self, target: &Server, ids: &[i64]) -> Result<Vec<(i64, State)>> {
        let query = format!(
            "SELECT ID, SyncState FROM {} WHERE ID IN ({}) AND SyncState IS NOT NULL",
            self.table.quoted(),
            ids.iter().join(", ")
        );
        let mut states = Vec::new();
        for row in target.connect().await?.rows(query).await? {
            if let Ok(state) = State::parse(&scalar::<String>(&row[1])?, None) {
                states.push((scalar(&row[0])?, state));
            }
        }
        Ok(states)
    }
}

/// This is the end of the last window that was finished.
const CURRENT_TO: &str = "CASE WHEN FinishedDT IS NULL THEN PrevProcessingDT ELSE ProcessingDT END";

/// Each column, and the field of [`Heading`] or [`Details`] that it is read into.
const PLAIN_COLUMNS: [(&str, &str); 20] = [
    ("ID", "id"),
    ("SourceName", "source_name"),
    ("SourceDatabase", "source_database"),
    ("FormatVersion", "format_version"),
    ("GroupSequence", "group_sequence"),
    ("ObjectSequence", "object_sequence"),
    ("PrevProcessingDT", "window_from"),
    ("ProcessingDT", "window_to"),
    ("FinishedDT", "finished"),
    ("InsertDT", "inserted_at"),
    ("IsDeleted", "switched_off"),
    ("SourceIdentity", "source_identity"),
    ("SyncState", "sync_state"),
    ("CurrentToUtc", "current_to"),
    ("LastTurnUtc", "last_turn"),
    ("LastRunUtc", "last_run"),
    ("Reload", "reload"),
    ("CutOffs", "cut_offs"),
    ("LastError", "last_error"),
    ("LastNotes", "notes"),
];
const TEXT_COLUMNS: [(&str, &str); 4] = [
    ("SourceObject", "source_object"),
    ("InsertedBy", "inserted_by"),
    ("LastOutcome", "last_outcome"),
    ("RunToken", "run_token"),
];

/// The columns that say which row this is.
#[derive(Deserialize)]
struct Heading {
    id: i64,
    source_object: Option<String>,
    source_name: Option<String>,
    source_database: Option<String>,
    format_version: Option<i64>,
}

#[derive(Deserialize)]
struct Details {
    group_sequence: Option<i32>,
    object_sequence: Option<i32>,
    window_from: Option<NaiveDateTime>,
    window_to: Option<NaiveDateTime>,
    finished: Option<NaiveDateTime>,
    inserted_at: Option<NaiveDateTime>,
    inserted_by: Option<String>,
    switched_off: Option<bool>,
    source_identity: Option<String>,
    sync_state: Option<String>,
    current_to: Option<NaiveDateTime>,
    last_turn: Option<NaiveDateTime>,
    last_run: Option<NaiveDateTime>,
    run_token: Option<String>,
    reload: Option<String>,
    cut_offs: Option<String>,
    last_outcome: Option<String>,
    last_error: Option<String>,
    notes: Option<String>,
}

impl Details {
    /// The plain columns come first, so that a row with damaged JSON can still be switched off.
    fn fill(self, row: &mut ControlRow) -> Result<(), Problem> {
        row.group = self.group_sequence.unwrap_or(0);
        row.sequence = self.object_sequence.unwrap_or(0);
        row.switched_off = self.switched_off == Some(true);
        let is_ours = self.inserted_by.as_deref() == Some("stagecopy");
        row.registered = if is_ours { self.inserted_at } else { None };
        row.processed_to = if self.finished.is_some() { self.window_to } else { self.window_from };
        row.current_to = self.current_to.map(|at| at.and_utc());
        row.last_turn = self.last_turn.map(|at| at.and_utc());
        row.last_outcome = self.last_outcome;
        row.last_error = self.last_error;
        row.notes = self.notes.unwrap_or_default().lines().map(str::to_owned).collect();
        row.last_run = self.last_run.map(|at| at.and_utc());
        row.is_held = self.run_token.is_some();
        row.reload = self.reload.map(|json| serde_json::from_str(&json).unwrap_or_default());
        row.cut_offs = self.cut_offs.and_then(|json| serde_json::from_str(&json).ok());
        let source = self
            .source_identity
            .map(|json| serde_json::from_str(&json).map_err(|_| problem::control::source_damaged()))
            .transpose();
        let state = self.sync_state.map(|json| State::parse(&json, row.current_to)).transpose();
        let damage = source.as_ref().err().or(state.as_ref().err()).cloned();
        if state.is_err() {
            row.processed_to = None;
        }
        row.source = source.unwrap_or_default();
        row.state = state.unwrap_or_default();
        row.is_mendable = damage.is_some();
        damage.map_or(Ok(()), Err)
    }
}
