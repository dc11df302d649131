//! What a table's settings ask of every run.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::job::{Deletes, Mode, Period};

/// The start of a run, by the source's clock. Every time in a state is one of these.
pub type Time = DateTime<Utc>;

/// The kinds of work that take turns. Among equals, the earlier one goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Changes,
    Deletes,
    /// A key check, or a compare that is owed.
    Check,
    /// This brings the rows that the table's children were found to need. No state records it.
    CatchUp,
    Audit,
    /// This makes an index. The table is current without it, as it is without its audit.
    Build,
    /// This deletes the versions that have outlived `history_retention`.
    Prune,
}

impl Work {
    pub const ALL: [Self; 7] =
        [Self::Changes, Self::Deletes, Self::Check, Self::CatchUp, Self::Audit, Self::Build, Self::Prune];
}

/// The rules are stored with the state, so that `status` can tell what comes next without the source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub mode: Mode,
    pub is_keyed: bool,
    pub deletes: Deletes,
    /// Zero means every run.
    pub delete_check: Period,
    pub audit: Option<Period>,
    /// A pass that is spread over a period waits until this many rows are due.
    pub least_rows: u64,
    /// The table has no more than `least_rows` rows, so every run can audit it whole.
    pub is_small: bool,
    /// The runs are rounds, which follow each other within seconds. A small table is then not audited in each of them.
    #[serde(default)]
    pub is_in_rounds: bool,
}

impl Rules {
    /// Says whether rows that may be incomplete are replaced, since they cannot be compared by key.
    pub fn replaces_rows(&self) -> bool {
        self.mode == Mode::Full || !self.is_keyed
    }

    /// Says whether rows are compared by their hashes alone.
    pub fn is_bag(&self) -> bool {
        self.mode == Mode::Compare && !self.is_keyed
    }

    pub fn follows_deletes(&self) -> bool {
        self.deletes != Deletes::Keep
    }

    /// Returns `None` if the keys need no regular check.
    pub fn key_period(&self) -> Option<TimeDelta> {
        if !self.is_keyed {
            return None;
        }
        match self.mode {
            Mode::ChangeTracking => None,
            Mode::Compare => Some(TimeDelta::zero()),
            _ => Some(self.delete_check.0),
        }
    }

    /// Returns `None` if the audit is off, or the mode leaves it nothing to find.
    pub fn audit_period(&self) -> Option<TimeDelta> {
        if self.replaces_rows() || self.mode == Mode::Compare {
            return None;
        }
        let Period(period) = self.audit?;
        if !self.is_small {
            Some(period)
        } else if self.is_in_rounds {
            Some(period.min(TimeDelta::minutes(30)))
        } else {
            Some(TimeDelta::zero())
        }
    }
}
