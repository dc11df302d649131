//! `LoadWindowControl`, with a row for each run, and the log, with a row for each table in it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use chrono::{DateTime, FixedOffset, NaiveDateTime, Utc};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Control, Load, Publication, Readiness, Ready, Uncopied};
use crate::{
    catalog::{Catalog, Table},
    problem::{Code, Message},
    server::{Server, SourceCost},
    sql::{Params, SqlType, Statement, within_datetime},
    state::ControlRow,
};

/// What a run did with one table.
pub struct Outcome<'a> {
    pub control_id: Option<i64>,
    pub name: &'a str,
    pub mode: Option<String>,
    pub status: &'a str,
    /// These count the rows read, inserted, updated and deleted.
    pub rows: [u64; 4],
    pub milliseconds: u64,
    pub source_milliseconds: u64,
    pub error: Option<&'a Message>,
    pub notes: &'a [String],
    /// The table's view moves to this load.
    pub is_published: bool,
    /// A round of `run --every` leaves a table out of the log if it has nothing new to say.
    pub is_logged: bool,
}

impl Outcome<'_> {
    /// Lists the counts and the times, in the order of the log's columns.
    fn figures(&self) -> String {
        format!("{}, {}, {}", self.rows.iter().join(", "), self.milliseconds, self.source_milliseconds)
    }
}

/// What a run as a whole leaves behind.
#[derive(Default)]
pub struct Closing<'a> {
    pub outcome: &'a str,
    pub source_cost: SourceCost,
    pub ready: &'a [Ready],
    pub uncopied: &'a [Uncopied],
    /// This earlier round changed nothing, and the row of this one takes its place.
    pub replaces: Option<i64>,
    /// Some control rows may have been dropped in the middle of their work.
    pub is_cut_off: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct PastRun {
    pub id: i64,
    #[serde(deserialize_with = "utc")]
    pub started: Option<DateTime<Utc>>,
    #[serde(deserialize_with = "utc")]
    pub finished: Option<DateTime<Utc>>,
    pub outcome: String,
    pub source_milliseconds: Option<u64>,
    pub source_cpu_milliseconds: Option<u64>,
    pub source_logical_reads: Option<u64>,
}

/// What the log says of a table in one run.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedRun {
    #[serde(skip_serializing)]
    pub source_name: String,
    #[serde(skip_serializing)]
    pub source_database: Option<String>,
    pub rows_read: u64,
    pub rows_inserted: u64,
    pub rows_updated: u64,
    pub rows_deleted: u64,
    pub milliseconds: u64,
    pub source_milliseconds: Option<u64>,
}

/// Writes and reads the runs of one control table.
pub struct RunLog<'a>(pub &'a Control);

impl RunLog<'_> {
    /// Adds the row of a new run, whose window goes from `from` to `end`. If the job's last run is still marked as
    /// running, it is marked as interrupted.
    pub async fn open(
        &self,
        target: &Server,
        catalog: &Catalog,
        from: Option<NaiveDateTime>,
        end: DateTime<FixedOffset>,
    ) -> Result<Load> {
        let windows = self.0.windows.quoted();
        let token = uuid::Uuid::new_v4().to_string();
        let numbers_itself =
            catalog.table(&self.0.windows).and_then(|table| table.column("LoadID")).is_none_or(|id| id.def.identity);
        let (id_column, id) = if numbers_itself {
            ("", String::new())
        } else {
            ("LoadID, ", format!("(SELECT COALESCE(MAX(LoadID), 0) + 1 FROM {windows}), "))
        };
        let mut params = Params::default();
        // A job's first run has taken the lock before there was a table to say so.
        let holder = self.0.add_holder(target, "run", &mut params);
        let ours = params.bind(self.0.table.quoted());
        let run = params.bind(token.as_str());
        let from = params.bind(from.map_or(DateTime::UNIX_EPOCH.naive_utc(), within_datetime));
        let to = params.bind(end.naive_local());
        let text = format!(
            "{holder}UPDATE {windows} SET Outcome = 'interrupted' WHERE Outcome = 'running'
             AND LoadID = (SELECT TOP (1) LoadID FROM {windows} WHERE ControlTable = {ours} ORDER BY LoadID DESC);
             INSERT INTO {windows} ({id_column}LoadFrom, LoadTo, Outcome, ControlTable, RunToken, StartedUtc)
             SELECT {id}CAST({from} AS datetime), CAST({to} AS datetime), 'running', {ours}, {run}, SYSUTCDATETIME();
             SELECT TOP (1) LoadID FROM {windows} WHERE RunToken = {run} ORDER BY LoadID DESC;"
        );
        let id = target.connect().await?.value(params.finish(text)).await?;
        Ok(Load { id, token, began: end.to_utc() })
    }

    /// Writes each table's result, and the run's. Doing so twice changes nothing.
    pub async fn close(&self, target: &Server, load: &Load, tables: &[Outcome<'_>], run: &Closing<'_>) -> Result<()> {
        let mut connection = target.connect().await?;
        let windows = self.0.windows.quoted();
        let id = load.id;
        let if_closed = format!("SELECT 1 FROM {windows} WHERE LoadID = {id} AND FinishedUtc IS NOT NULL");
        if !connection.begin(&if_closed).await?.is_empty() {
            return Ok(());
        }
        for statement in self.results(load, tables) {
            connection.execute(statement).await?;
        }
        for tables in run.ready.chunks(500) {
            connection.execute(Readiness(self.0).advance(load, tables)).await?;
        }
        for statement in Readiness(self.0).stand_in_for(run.uncopied) {
            connection.execute(statement).await?;
        }
        connection.commit(&self.closing_script(load, run)).await?;
        Ok(())
    }

    /// Returns the statements that end the run's own row.
    fn closing_script(&self, load: &Load, run: &Closing<'_>) -> String {
        let Load { id, token, .. } = load;
        let Closing { outcome, source_cost, .. } = run;
        let windows = self.0.windows.quoted();
        let millis = |seconds: f64| (seconds * 1000.0) as u64;
        let or_null = |figure: Option<u64>| figure.map_or("NULL".to_owned(), |figure| figure.to_string());
        let time = millis(source_cost.source_seconds);
        let cpu = or_null(source_cost.source_cpu_seconds.map(millis));
        let reads = or_null(source_cost.source_logical_reads);
        let mut close = format!(
            "UPDATE {windows} SET Outcome = '{outcome}', FinishedUtc = SYSUTCDATETIME(), SourceMilliseconds = {time}, \
             SourceCpuMilliseconds = {cpu}, SourceLogicalReads = {reads} WHERE LoadID = {id};\n"
        );
        if let Some(earlier) = run.replaces {
            close += &format!("DELETE FROM {windows} WHERE LoadID = {earlier};\n");
        }
        if run.is_cut_off {
            close += &format!(
                "UPDATE {} SET RunToken = NULL, LastOutcome = 'interrupted' WHERE RunToken LIKE '{token}%';\n",
                self.0.table.quoted()
            );
        }
        close
    }

    /// Writes the results of one of the job's databases. Doing so twice changes nothing, provided that its tables have
    /// control rows.
    pub async fn close_database(&self, target: &Server, load: &Load, tables: &[Outcome<'_>]) -> Result<()> {
        let mut connection = target.connect().await?;
        let held = match tables.iter().find_map(|table| table.control_id) {
            Some(row) => {
                format!("SELECT 1 FROM {} WHERE ID = {row} AND RunToken LIKE '{}%'", self.0.table.quoted(), load.token)
            }
            None => "SELECT 1".to_owned(),
        };
        let statements = self.results(load, tables);
        if let [Statement { text, params }] = statements.as_slice() {
            let text = format!("BEGIN TRANSACTION;\nIF EXISTS ({held}) BEGIN\n{text}END;\nCOMMIT TRANSACTION;");
            return Ok(connection.execute(Statement { text, params: params.clone() }).await?);
        }
        if !connection.begin(&held).await?.is_empty() {
            for statement in statements {
                connection.execute(statement).await?;
            }
        }
        connection.commit("").await?;
        Ok(())
    }

    /// Returns the statements that release the tables' control rows, log them, and move their views.
    fn results(&self, load: &Load, tables: &[Outcome<'_>]) -> Vec<Statement> {
        tables.chunks(250).filter_map(|tables| self.results_request(load, tables)).collect()
    }

    /// Works like [`Self::results`], for as many tables as fit into one request. Returns `None` if there is nothing to
    /// write.
    fn results_request(&self, load: &Load, tables: &[Outcome<'_>]) -> Option<Statement> {
        let Load { id, token, .. } = load;
        let control = self.0.table.quoted();
        let log = self.0.log.quoted();
        let mut params = Params::default();
        let database = params.bind(self.0.source_database());
        let mut entries = Vec::new();
        // The control rows with the same status, error and notes are released by one statement.
        let mut rows_by_result: BTreeMap<_, Vec<i64>> = BTreeMap::new();
        for table in tables {
            let status = table.status;
            let error = params.bind(table.error.map(|error| error.text.as_str()));
            let notes = params.bind((!table.notes.is_empty()).then(|| table.notes.join("\n")));
            if table.is_logged {
                let name = params.bind(table.name);
                let mode = params.bind(table.mode.clone());
                let figures = table.figures();
                let code = table.error.map_or("NULL".to_owned(), |error| format!("'{}'", error.code));
                entries.push(format!(
                    "({id}, {database}, {name}, {mode}, '{status}', {figures}, {error}, {code}, {notes})"
                ));
            }
            if let Some(row) = table.control_id {
                rows_by_result.entry((status, error, notes)).or_default().push(row);
            }
        }
        let mut script = String::new();
        for ((status, error, notes), rows) in rows_by_result {
            let turn = if status == "ok" { ", LastTurnUtc = NULL" } else { "" };
            // Once the token is cleared, a commit of this run that is still on its way fails.
            script += &format!(
                "UPDATE {control} SET RunToken = NULL, LastOutcome = '{status}', LastError = {error}, \
                 LastNotes = {notes}{turn} WHERE ID IN ({}) AND RunToken LIKE '{token}%';\n",
                rows.iter().join(", ")
            );
        }
        if !entries.is_empty() {
            script += &format!(
                "INSERT INTO {log} (LoadID, SourceDatabase, SourceName, Mode, Outcome, RowsRead, RowsInserted, \
                 RowsUpdated, RowsDeleted, Milliseconds, SourceMilliseconds, Error, ErrorCode, Notes) VALUES {};\n",
                entries.join(", ")
            );
        }
        let published =
            tables.iter().filter(|table| table.is_published).filter_map(|table| table.control_id).collect_vec();
        if !published.is_empty() {
            script += &Publication(self.0).advance(load, &published, &mut params);
        }
        if script.is_empty() { None } else { Some(params.finish(script)) }
    }

    /// Records a run that failed before it had taken these control rows over.
    pub async fn record_failure(
        &self,
        target: &Server,
        catalog: &Catalog,
        rows: &[&ControlRow],
        error: &Message,
    ) -> Result<()> {
        // The source has not said what time it is, so the run's window is empty.
        let from = within_datetime(
            rows.iter().filter_map(|row| row.processed_to).min().unwrap_or(DateTime::UNIX_EPOCH.naive_utc()),
        );
        let load = self.open(target, catalog, Some(from), from.and_utc().into()).await?;
        self.record_unstarted(target, &load, &rows.iter().map(|row| row.id).collect_vec(), error).await?;
        let outcome = if error.code == Code::OutOfTime { "unfinished" } else { "failed" };
        self.close(target, &load, &[], &Closing { outcome, ..Closing::default() }).await
    }

    /// Says in these control rows why the run did not begin on them.
    pub async fn record_unstarted(&self, target: &Server, load: &Load, ids: &[i64], error: &Message) -> Result<()> {
        for ids in ids.chunks(2000) {
            let mut params = Params::default();
            let text = format!(
                "UPDATE {} SET RunToken = NULL, LastOutcome = '{}', LastError = {}, LastNotes = NULL \
                 WHERE ID IN ({}) AND {}",
                self.0.table.quoted(),
                if error.code == Code::OutOfTime { "unfinished" } else { "not started" },
                params.bind(error.text.as_str()),
                ids.iter().join(", "),
                self.0.is_latest(load, &mut params)
            );
            target.connect().await?.execute(params.finish(text)).await?;
        }
        Ok(())
    }

    /// Deletes the log of runs that began longer ago than `retention`, a little at a time.
    pub async fn prune_log(&self, target: &Server, retention: Duration) -> Result<()> {
        let log = self.0.log.quoted();
        let minutes = retention.as_secs().div_ceil(60);
        // The rows of still older runs may have been deleted from `LoadWindowControl`.
        let last_old = format!(
            "SELECT MAX(LoadID) FROM {} WHERE StartedUtc < DATEADD(minute, -{minutes}, SYSUTCDATETIME())",
            self.0.windows.quoted()
        );
        let delete = format!(
            "DELETE FROM {log} WHERE LogID IN (SELECT TOP (2000) LogID FROM {log} WHERE LoadID <= ({last_old}) \
             ORDER BY LogID); SELECT @@ROWCOUNT;"
        );
        let mut connection = target.connect().await?;
        while connection.value::<u64>(delete.as_str()).await? == 2000 {}
        Ok(())
    }

    /// Returns the last load after `known` and before `load` that is on record as having ended longer ago than
    /// `retention`, or else `known`. A load with no row may be of any age, since rounds and users delete rows.
    pub async fn last_load_before(&self, target: &Server, retention: Duration, known: i64, load: &Load) -> Result<i64> {
        // The cutoff moves in steps, so that runs which follow each other closely do not each have a few versions to
        // delete.
        let step = (retention / 100).min(Duration::from_secs(3600)).as_millis().max(1) as i64;
        let cutoff = (target.read_time().await? - retention).timestamp_millis() / step * step;
        let mut params = Params::default();
        let cutoff = params.bind_moment(
            DateTime::from_timestamp_millis(cutoff).unwrap_or_default().naive_utc(),
            &SqlType::DateTime2(3),
        );
        let windows = self.0.windows.quoted();
        let ended = "COALESCE(FinishedUtc, StartedUtc)";
        let own = load.id;
        let text = format!(
            "DECLARE @young bigint = (SELECT TOP (1) LoadID FROM {windows} WHERE LoadID > {known} \
             AND (LoadID = {own} OR {ended} >= {cutoff}) ORDER BY LoadID);
             SELECT MAX(LoadID) FROM {windows} WHERE LoadID > {known} AND LoadID < @young AND {ended} < {cutoff};"
        );
        Ok(target.connect().await?.value::<Option<i64>>(params.finish(text)).await?.unwrap_or(known))
    }

    /// Returns the newest entry of each table, of which there are `tables`. Only the end of the log is read, however
    /// long the log is.
    pub async fn last_logged(&self, target: &Server, catalog: &Catalog, tables: usize) -> Result<Vec<LoggedRun>> {
        let Some(table) = catalog.table(&self.0.log) else { return Ok(Vec::new()) };
        let log = self.0.log.quoted();
        let cost = later_columns(table);
        let newest = 50_000.max(2 * tables);
        let keys = if table.column("SourceDatabase").is_some() { "SourceDatabase, SourceName" } else { "SourceName" };
        let query = format!(
            "SELECT SourceName AS source_name, RowsRead AS rows_read, RowsInserted AS rows_inserted, \
             RowsUpdated AS rows_updated, RowsDeleted AS rows_deleted, Milliseconds AS milliseconds{cost} FROM {log} \
             WHERE LogID IN (SELECT MAX(LogID) FROM (SELECT TOP ({newest}) LogID, {keys} FROM {log} \
             ORDER BY LogID DESC) AS newest GROUP BY {keys})"
        );
        Ok(target.connect().await?.records(query).await?)
    }

    /// Returns the last five runs, the newest first.
    pub async fn recent_runs(&self, target: &Server, catalog: &Catalog) -> Result<Vec<PastRun>> {
        let table = catalog.table(&self.0.windows).filter(|table| table.column("FinishedUtc").is_some());
        let Some(cost) = table.map(later_columns) else { return Ok(Vec::new()) };
        let mut params = Params::default();
        let text = format!(
            "SELECT TOP (5) LoadID AS id, StartedUtc AS started, FinishedUtc AS finished, \
             CAST(Outcome AS nvarchar(20)) AS outcome{cost} FROM {} WHERE ControlTable = {} ORDER BY LoadID DESC",
            self.0.windows.quoted(),
            params.bind(self.0.table.quoted())
        );
        Ok(target.connect().await?.records(params.finish(text)).await?)
    }
}

/// Returns the end of a select list, with those of the later columns that the table has. A table that no run of this
/// release has written lacks them.
fn later_columns(table: &Table) -> String {
    let columns = [
        ("SourceDatabase", "source_database"),
        ("SourceMilliseconds", "source_milliseconds"),
        ("SourceCpuMilliseconds", "source_cpu_milliseconds"),
        ("SourceLogicalReads", "source_logical_reads"),
    ];
    columns
        .iter()
        .filter(|(column, _)| table.column(column).is_some())
        .map(|(column, field)| format!(", {column} AS {field}"))
        .join("")
}

fn utc<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    Ok(Option::<NaiveDateTime>::deserialize(input)?.map(|at| at.and_utc()))
}
