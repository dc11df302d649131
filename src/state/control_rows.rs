//! The rows of the control table, as values.

use std::collections::HashMap;

use chrono::NaiveDateTime;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{CutOffs, State, Time, Work};
use crate::{
    catalog::Database,
    job::Endpoint,
    problem::Problem,
    sql::{ObjectName, same_name},
};

#[derive(Debug, Clone, Default)]
pub struct ControlRow {
    pub id: i64,
    pub name: ObjectName,
    /// This is its source database, if that is known.
    pub database: Option<String>,
    /// A job with `databases` has last run on it.
    pub is_one_of_many: bool,
    pub group: i32,
    pub sequence: i32,
    pub switched_off: bool,
    /// When we added the row, in the target's local time. It is `None` for a row of another tool.
    pub registered: Option<NaiveDateTime>,
    /// A row of another tool is current to this time, which is in the source's local time.
    pub processed_to: Option<NaiveDateTime>,
    pub source: Option<SourceIdentity>,
    pub state: Option<State>,
    pub current_to: Option<Time>,
    /// This is the start of the last run that the table was part of.
    pub last_run: Option<Time>,
    /// That run has not written its result: it is still under way, or was killed.
    pub is_held: bool,
    /// This is set if `reload` has asked for a compare, and lists the hazards that the user has accepted.
    pub reload: Option<Vec<String>>,
    /// This is when a run last began on the table without making it current.
    pub last_turn: Option<Time>,
    pub cut_offs: Option<CutOffs>,
    pub last_outcome: Option<String>,
    pub last_error: Option<String>,
    pub notes: Vec<String>,
    /// This says why the row cannot be used. The damage fails the row's own table, and no other.
    pub damage: Option<Problem>,
    /// The damage lies in the JSON, which `reload` takes away.
    pub is_mendable: bool,
}

impl ControlRow {
    pub fn belongs_to(&self, source: &SourceIdentity) -> bool {
        self.source.as_ref().is_none_or(|stored| stored.is(source))
    }

    /// Says whether the table's last run has ended, and left nothing undone.
    pub fn is_settled(&self) -> bool {
        matches!(self.last_outcome.as_deref(), Some("ok" | "waiting")) && !self.is_held && self.reload.is_none()
    }

    /// Says whether the last run left the table alone, because of `every`.
    pub fn has_waited(&self) -> bool {
        self.last_outcome.as_deref() == Some("waiting") && !self.is_held
    }

    /// Says whether `forget` has begun on the table. Its rows and its history are then incomplete.
    pub fn is_half_forgotten(&self) -> bool {
        self.last_outcome.as_deref() == Some("forgetting")
    }

    /// Lists the work that the last run had no time for. A table that failed has had its turn, and one that waited
    /// needed none.
    pub fn passed_over(&self) -> Vec<Work> {
        let has_failed = self.last_outcome.as_deref() == Some("failed") && !self.is_held;
        if has_failed || self.has_waited() {
            return Vec::new();
        }
        match (&self.state, self.last_run) {
            (Some(state), Some(last_run)) => state.passed_over(last_run),
            _ => Vec::new(),
        }
    }

    /// The stored state, if it describes this target.
    pub fn state_of(&self, target: &ObjectName) -> Option<&State> {
        self.state.as_ref().filter(|state| same_name(&state.layout().target, &target.quoted()))
    }
}

#[derive(Debug, Default)]
pub struct ControlRows {
    pub table: ObjectName,
    /// The job has one source now, and has copied these databases too without having retired them.
    pub databases_left_behind: Vec<String>,
    rows: Vec<ControlRow>,
    /// These are positions in `rows`, by the table's name in lower case.
    positions: HashMap<ObjectName, Vec<usize>>,
}

impl ControlRows {
    pub fn new(table: ObjectName, rows: Vec<ControlRow>) -> Self {
        let positions = rows.iter().enumerate().map(|(i, row)| (row.name.folded(), i)).into_group_map();
        Self { table, databases_left_behind: Vec::new(), rows, positions }
    }

    pub fn iter(&self) -> std::slice::Iter<'_, ControlRow> {
        self.rows.iter()
    }

    /// Finds the row of a source table. Among several, it prefers one with the exact spelling, then one that is not
    /// switched off, and then one that has a state.
    pub fn find(&self, name: &ObjectName) -> Option<&ControlRow> {
        let rows = self.positions.get(&name.folded())?.iter().map(|&i| &self.rows[i]);
        rows.min_by_key(|row| (row.name != *name, row.switched_off, row.state.is_none()))
    }
}

/// Which database a control row belongs to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceIdentity {
    pub server: String,
    pub address: String,
    pub database: String,
}

impl SourceIdentity {
    pub fn new(endpoint: &Endpoint, database: &Database) -> Self {
        Self { server: database.server.clone(), address: endpoint.address.to_string(), database: database.name.clone() }
    }

    /// A failover changes the server's name and a new alias its address, but neither changes both.
    pub fn is(&self, other: &Self) -> bool {
        same_name(&self.database, &other.database)
            && (same_name(&self.server, &other.server) || same_name(&self.address, &other.address))
    }
}
