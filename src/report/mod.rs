//! What a run did, for people to read. No decision of a run depends on it.

mod progress;

use chrono::{DateTime, Utc};
pub use progress::Progress;
use serde::Serialize;

use crate::{control::Outcome, job::Mode, server::Receipt};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    Failed,
    Skipped,
    /// The time ran out first, or a signal came.
    Unfinished,
}

impl Status {
    pub fn ok_if(ok: bool) -> Self {
        if ok { Self::Ok } else { Self::Failed }
    }

    pub fn word(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub status: Status,
    /// It is `None` for a one-off copy.
    pub run: Option<RunId>,
    pub tables: Vec<TableReport>,
    /// What stopped the run as a whole.
    pub error: Option<String>,
    pub seconds: f64,
    #[serde(flatten)]
    pub receipt: Receipt,
    /// Round trips to both servers.
    pub requests: u64,
    /// This counts the bytes sent to and received from both servers.
    pub bytes: u64,
}

/// This tells one run from all others.
#[derive(Debug, Serialize)]
pub struct RunId {
    pub job: String,
    pub source: String,
    pub target: String,
    pub started: DateTime<Utc>,
    pub load_id: i64,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct TableReport {
    pub name: String,
    pub target: String,
    pub mode: Option<Mode>,
    pub status: Status,
    /// Source rows that the mode chose.
    pub read: u64,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    /// Source rows that the audit compared.
    pub audited: u64,
    /// New rows that wait for the next run, since they are stamped after the start of this one.
    pub deferred: u64,
    /// It says whether the run has moved the table's view, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<bool>,
    pub seconds: f64,
    pub source_seconds: f64,
    /// A table that was skipped has one too, unless it is switched off.
    pub error: Option<String>,
    pub notes: Vec<String>,
}

impl TableReport {
    pub fn outcome(&self, control_id: Option<i64>) -> Outcome<'_> {
        Outcome {
            control_id,
            is_ready: false,
            is_published: false,
            name: &self.name,
            target: &self.target,
            mode: self.mode.map(|mode| mode.to_string()),
            status: self.status.word(),
            rows: [self.read, self.inserted, self.updated, self.deleted],
            milliseconds: (self.seconds * 1000.0) as u64,
            source_milliseconds: (self.source_seconds * 1000.0) as u64,
            error: self.error.as_deref(),
            notes: &self.notes,
        }
    }
}
