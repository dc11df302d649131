//! What a run did, for people to read. No decision on a row depends on it.

mod listing;
mod progress;

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

use chrono::{DateTime, Utc};
use itertools::Itertools;
pub(crate) use listing::is_a_line;
pub use listing::{Line, Listing, PerDatabase};
pub use progress::{Progress, Terminal};
use serde::Serialize;

use crate::{
    control::Outcome,
    job::Mode,
    problem::{Message, with_code},
    server::{Error, SourceCost},
};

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
    /// The table's `every` has not passed since its last run, so the table was left alone.
    Waiting,
}

impl Status {
    pub fn ok_if(ok: bool) -> Self {
        if ok { Self::Ok } else { Self::Failed }
    }

    pub fn is_done(self) -> bool {
        matches!(self, Self::Ok | Self::Waiting)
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
    #[serde(flatten, serialize_with = "with_code")]
    pub error: Option<Message>,
    pub seconds: f64,
    #[serde(flatten)]
    pub source_cost: SourceCost,
    /// Round trips to both servers.
    pub requests: u64,
    /// This counts the bytes sent to and received from both servers.
    pub bytes: u64,
}

impl Report {
    pub fn seen_messages(&self) -> HashSet<SeenMessage> {
        let mut seen: HashSet<_> = self.tables.iter().filter_map(TableReport::seen_message).collect();
        if let Some(error) = &self.error {
            seen.insert(SeenMessage::of(error));
        }
        seen
    }

    /// Says whether a round has changed a row, or has other errors and warnings than the last round's `known` ones.
    pub fn is_news(&self, known: &HashSet<SeenMessage>) -> bool {
        self.tables.iter().any(TableReport::has_written) || self.seen_messages() != *known
    }
}

/// The hash of an error or a note, by which `run --every` tells of each only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SeenMessage(u64);

impl SeenMessage {
    /// The error of a server that is down has other words from one try to the next, so only the server's name counts.
    pub fn of_run(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(Error::Connect { server, .. }) => Self::of(server),
            _ => Self::of(format!("{error:#}")),
        }
    }

    fn of(what: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(what))
    }
}

/// What tells one run from all others.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// The id of the table's control row, if the run has taken that row over.
    #[serde(skip)]
    pub control_id: Option<i64>,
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
    /// Whether the run has moved the table's published view to this load, if the table has such a view.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<bool>,
    pub seconds: f64,
    pub source_seconds: f64,
    /// Why the table failed or is unfinished. A skipped table has a reason here too, unless it is switched off.
    #[serde(flatten, serialize_with = "with_code")]
    pub error: Option<Message>,
    pub notes: Vec<String>,
}

is_a_line!(TableReport);

impl TableReport {
    pub fn has_written(&self) -> bool {
        self.inserted + self.updated + self.deleted > 0
    }

    /// Adds the rows, the time and the notes of an earlier pass in the same run.
    pub fn add(&mut self, earlier: Self) {
        self.read += earlier.read;
        self.inserted += earlier.inserted;
        self.updated += earlier.updated;
        self.deleted += earlier.deleted;
        self.audited += earlier.audited;
        self.seconds += earlier.seconds;
        self.source_seconds += earlier.source_seconds;
        self.notes = earlier.notes.into_iter().chain(self.notes.drain(..)).unique().collect();
    }

    /// Returns a hash of what there is to say of the table beyond its rows, if anything.
    pub fn seen_message(&self) -> Option<SeenMessage> {
        let all = (&self.database, &self.name, self.status.word(), &self.error, &self.notes);
        (!self.status.is_done() || !self.notes.is_empty()).then(|| SeenMessage::of(all))
    }

    /// `known` are the errors and warnings of the last round, under `run --every`.
    pub fn outcome(&self, known: Option<&HashSet<SeenMessage>>) -> Outcome<'_> {
        Outcome {
            control_id: self.control_id,
            is_published: self.published == Some(true),
            is_logged: known.is_none_or(|known| {
                self.has_written() || self.seen_message().is_some_and(|seen_message| !known.contains(&seen_message))
            }),
            name: &self.name,
            mode: self.mode.map(|mode| mode.to_string()),
            status: self.status.word(),
            rows: [self.read, self.inserted, self.updated, self.deleted],
            milliseconds: (self.seconds * 1000.0) as u64,
            source_milliseconds: (self.source_seconds * 1000.0) as u64,
            error: self.error.as_ref(),
            notes: &self.notes,
        }
    }
}
