//! A run's hold on one control row.

use anyhow::Result;
use chrono::NaiveDateTime;
use serde::Deserialize;
use uuid::Uuid;

use super::{Control, Readiness};
use crate::{
    problem,
    server::Server,
    sql::{ObjectName, Params, Row, Statement, thrown},
    state::{CutOffs, State, Time},
};

/// Every writing transaction passes its fence before it commits. That locks the control row and
/// fails if a later run, or a later attempt of this run, has taken the row over.
#[derive(Debug, Clone)]
pub struct Fence {
    control: Control,
    id: i64,
    /// This is the run's UUID. An attempt adds a slash and its own UUID, so the run's token matches all of its
    /// attempts.
    token: String,
    /// The table may have a row in `LoadProgress`.
    signals_readiness: bool,
}

impl Fence {
    pub fn new(control: &Control, id: i64, run_token: &str, signals_readiness: bool) -> Self {
        Self { control: control.clone(), id, token: run_token.to_owned(), signals_readiness }
    }

    pub fn id(&self) -> i64 {
        self.id
    }

    /// Returns the statements that update the control row, or throw if its token does not begin with this fence's.
    fn update(&self, assignments: &str) -> String {
        let table = self.control.table.quoted();
        let id = self.id;
        let token = &self.token;
        format!(
            "UPDATE {table} SET {assignments} WHERE ID = {id} AND RunToken LIKE '{token}%';\n\
             IF @@ROWCOUNT = 0 THROW {}, 'this run lost its lock and another has taken over, \
             so it wrote nothing more', 1;\n",
            thrown::LOCK_LOST
        )
    }

    pub fn check(&self) -> String {
        self.update("RunToken = RunToken")
    }

    /// Begins an attempt at the table. Returns the attempt's fence, the stored state, and the last row of the query
    /// `probe`. A commit of an earlier attempt that is still on its way has either landed by now or will fail, so the
    /// state and that row stay true.
    pub async fn start(&self, target: &Server, probe: Statement) -> Result<(Self, State, Option<Row>)> {
        let run = Self { token: self.token.split('/').take(1).collect(), ..self.clone() };
        let attempt = Self { token: format!("{}/{}", run.token, Uuid::new_v4()), ..self.clone() };
        let update = run.update(&format!(
            "RunToken = '{}', StartedDT = COALESCE(StartedDT, GETDATE()), LastTurnUtc = SYSUTCDATETIME()",
            attempt.token
        ));
        let table = self.control.table.quoted();
        let id = self.id;
        let text = format!(
            "{update}SELECT SyncState AS json, CurrentToUtc AS current_to FROM {table} WHERE ID = {id};\n{}",
            probe.text
        );
        let mut results = target.connect().await?.results(Statement { text, ..probe }).await?;
        let probed = results.pop().and_then(|mut result| result.rows.pop());
        let Stored { json, current_to } =
            results.pop().unwrap_or_default().records()?.pop().ok_or_else(problem::control::row_gone)?;
        let state = match json {
            Some(json) => State::parse(&json, current_to.map(|at| at.and_utc()))?,
            None => State::default(),
        };
        Ok((attempt, state, probed))
    }

    /// Returns the statements that store a state, in the run that began at `now`.
    pub fn save(&self, state: &State, now: Time) -> Statement {
        let mut params = Params::default();
        let text = self.save_among(state, now, &mut params);
        params.finish(text)
    }

    /// Works like [`Self::save`], as a part of a longer request.
    pub fn save_among(&self, state: &State, now: Time, params: &mut Params) -> String {
        // Another database may have emptied a column since the table was admitted. See `withdraw_namesakes`.
        self.store(state, "Reload IS NULL", finished(state, now), params)
    }

    /// Returns the statements that store the state with which a table begins a run. That state owes whatever `reload`
    /// has asked for, so the request is cleared.
    pub fn admit(&self, state: &State, now: Time) -> Statement {
        let mut params = Params::default();
        let shape = params.bind(state.layout().source_shape.as_ref().map(|id| id.0.as_str()));
        let more = format!(", Reload = NULL, SourceShape = {shape}{}", finished(state, now));
        let text = self.store(state, "1 = 1", &more, &mut params);
        params.finish(text)
    }

    /// Returns the statements that store the state of a table which is refused, and has lost rows.
    pub fn withdraw(&self, state: &State) -> Statement {
        let mut params = Params::default();
        let text = self.store(state, "1 = 1", "", &mut params);
        params.finish(text)
    }

    /// Returns the statements for when this table has lost values in the job's other databases. In each of those it is
    /// current to no time until it has been compared.
    pub fn withdraw_namesakes(&self, table: &ObjectName) -> Statement {
        let mut params = Params::default();
        let control = self.control.table.quoted();
        let namesakes = format!("LOWER(SourceName) = LOWER({}) AND ID <> {}", params.bind(table.quoted()), self.id);
        let mut text =
            format!("UPDATE {control} SET CurrentToUtc = NULL, Reload = COALESCE(Reload, N'[]') WHERE {namesakes};\n");
        if self.signals_readiness {
            text +=
                &Readiness(&self.control).withdraw(&format!("SELECT ID FROM {control} WHERE {namesakes}"), &mut params);
        }
        params.finish(text)
    }

    /// `None` clears the count, once the step has got to its end.
    pub fn save_cut_offs(&self, cut_offs: Option<&CutOffs>) -> Statement {
        let mut params = Params::default();
        let json = params.bind(cut_offs.map(|cut_offs| serde_json::to_string(cut_offs).expect("it is a plain struct")));
        params.finish(self.update(&format!("CutOffs = {json}")))
    }

    /// The row keeps the time that the state is current to only if the SQL condition `is_valid` holds for it. `more`
    /// has further assignments, each with its leading comma.
    fn store(&self, state: &State, is_valid: &str, more: &str, params: &mut Params) -> String {
        let json = params.bind(serde_json::to_string(state).expect("it has only text for keys"));
        let current_to = params.bind(state.current_to().map(|at| at.naive_utc()));
        let mut text = self.update(&format!(
            "SyncState = {json}, CurrentToUtc = CASE WHEN {is_valid} THEN CAST({current_to} AS datetime2(3)) END{more}"
        ));
        if self.signals_readiness && state.current_to().is_none() {
            text += &Readiness(&self.control).withdraw(&self.id.to_string(), params);
        }
        text
    }
}

/// Returns the assignments that mark the row as finished, if the state is current.
fn finished(state: &State, now: Time) -> &'static str {
    if state.is_current(now) { ", StartedDT = ISNULL(StartedDT, GETDATE()), FinishedDT = GETDATE()" } else { "" }
}

#[derive(Deserialize)]
struct Stored {
    json: Option<String>,
    current_to: Option<NaiveDateTime>,
}
