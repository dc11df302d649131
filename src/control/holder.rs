//! `StagecopyLocks`: who last took each job's lock, and what that run is at work on.
//!
//! The row is written in the request that takes the lock, and is never cleared. It means something only while the lock
//! is held.

use anyhow::Result;
use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::{Control, LockName};
use crate::{
    server::{Blocker, Server, Work},
    sql::{Params, text_literal},
};

#[derive(Debug, Clone, Default, Serialize)]
pub struct Holder {
    /// This and the next three are `None` if the holder has not said who it is. A job's first run cannot do so before
    /// it has created the control tables.
    pub command: Option<String>,
    pub host: Option<String>,
    pub process_id: Option<i64>,
    pub started: Option<DateTime<Utc>>,
    pub tables: Vec<Task>,
}

/// What a run is doing to one table.
#[derive(Debug, Clone, Serialize)]
pub struct Task {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// It is `None` for a step that concerns all tables.
    pub name: Option<String>,
    pub step: String,
    pub since: DateTime<Utc>,
    pub blocked_by: Option<Blocker>,
}

/// A task as the column `Activity` has it. Its time is relative, since only the target's clock is the same for a run
/// and for `status`.
#[derive(Serialize, Deserialize)]
struct StoredTask {
    database: Option<String>,
    table: Option<String>,
    step: String,
    /// The step had been under way for this long when the row was written.
    milliseconds: i64,
    blocker: Option<Blocker>,
}

#[derive(Deserialize)]
struct HolderRow {
    command: String,
    host: String,
    process_id: i64,
    started: NaiveDateTime,
    activity: Option<String>,
    activity_at: Option<NaiveDateTime>,
}

impl Holder {
    /// Names the holder for a message, as in "`run` on etl1 (process 4711, since 2026-03-02 10:30:00 UTC)".
    pub fn summary(&self) -> Option<String> {
        let command = self.command.as_ref()?;
        let host = self.host.as_ref()?;
        let process = self.process_id?;
        Some(format!("`{command}` on {host} (process {process}, since {} UTC)", self.started?.format("%F %T")))
    }
}

impl Control {
    /// Wraps `script`, so that it runs only if the table is there and the login may see it.
    fn if_holders_exist(&self, script: &str) -> String {
        format!("IF OBJECT_ID({}) IS NOT NULL BEGIN\n{script}END;\n", text_literal(&self.holders.quoted()))
    }

    fn own_row_condition(&self, target: &Server) -> String {
        format!("LockName = N'{}'", LockName::of(target, &self.table))
    }

    /// Returns the statements that put this process in the place of the last holder.
    pub(super) fn replace_holder(&self, target: &Server, command: &str, params: &mut Params) -> String {
        let update = format!(
            "UPDATE {} SET Command = N'{command}', HostName = {}, ProcessID = {}, StartedUtc = SYSUTCDATETIME(), \
             Activity = NULL WHERE {};\n",
            self.holders.quoted(),
            params.bind(host_name()),
            params.bind(i64::from(std::process::id())),
            self.own_row_condition(target)
        );
        self.if_holders_exist(&(update + &self.add_holder(target, command, params)))
    }

    /// Returns the statement that names this process as the holder, unless there is one.
    pub(super) fn add_holder(&self, target: &Server, command: &str, params: &mut Params) -> String {
        let holders = self.holders.quoted();
        format!(
            "IF NOT EXISTS (SELECT 1 FROM {holders} WHERE {}) INSERT INTO {holders} (LockName, ControlTable, \
             Command, HostName, ProcessID, StartedUtc) VALUES (N'{}', {}, N'{command}', {}, {}, SYSUTCDATETIME());\n",
            self.own_row_condition(target),
            LockName::of(target, &self.table),
            params.bind(self.table.quoted()),
            params.bind(host_name()),
            params.bind(i64::from(std::process::id()))
        )
    }

    /// Stores what this process is at work on. Changes nothing if another process has taken the lock since.
    pub async fn record_work(&self, target: &Server, work: &[Work]) -> Result<()> {
        let stored = work.iter().cloned().map(|Work { database, table, step, since, blocker }| StoredTask {
            database,
            table,
            step,
            milliseconds: since.elapsed().as_millis() as i64,
            blocker,
        });
        let mut params = Params::default();
        let update = format!(
            "UPDATE {} SET Activity = {}, ActivityUtc = SYSUTCDATETIME() WHERE {} AND HostName = {} \
             AND ProcessID = {};\n",
            self.holders.quoted(),
            params.bind(serde_json::to_string(&stored.collect::<Vec<_>>())?),
            self.own_row_condition(target),
            params.bind(host_name()),
            params.bind(i64::from(std::process::id()))
        );
        Ok(target.connect().await?.execute(params.finish(self.if_holders_exist(&update))).await?)
    }

    /// Reads who last took the lock. The caller has to know that the lock is still held.
    pub async fn holder(&self, target: &Server) -> Result<Holder> {
        let query = format!(
            "SELECT Command AS command, HostName AS host, ProcessID AS process_id, StartedUtc AS started, \
             Activity AS activity, ActivityUtc AS activity_at FROM {} WHERE {};\n",
            self.holders.quoted(),
            self.own_row_condition(target)
        );
        let Some(row) = target.connect().await?.records::<HolderRow>(self.if_holders_exist(&query)).await?.pop() else {
            return Ok(Holder::default());
        };
        let stored: Vec<StoredTask> =
            row.activity.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        let written = row.activity_at.unwrap_or(row.started).and_utc();
        let task = |StoredTask { database, table, step, milliseconds, blocker }| Task {
            database,
            name: table,
            step,
            since: written - TimeDelta::milliseconds(milliseconds),
            blocked_by: blocker,
        };
        Ok(Holder {
            command: Some(row.command),
            host: Some(row.host),
            process_id: Some(row.process_id),
            started: Some(row.started.and_utc()),
            tables: stored.into_iter().map(task).collect(),
        })
    }
}

fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}
