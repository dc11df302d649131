//! A table name in the job file that has never matched is likely misspelt. The data that its entry or `except` was
//! meant to withhold would then be copied. So the tables that the name may be meant for wait until it is corrected.

use super::TablePlan;
use crate::{
    job::{Job, Pattern},
    problem::{self, Problem},
    state::{ControlRows, HistoryRange, SourceTable, State},
};

#[derive(Debug, Clone)]
pub enum Unmatched {
    Entry {
        name: Pattern,
        /// The entry has a setting that keeps columns, values or rows from being copied.
        withholds: bool,
    },
    Except(Pattern),
}

impl Unmatched {
    /// Lists every name of the job file that has to match a table. A pattern in `except` need not.
    pub fn candidates(job: &Job) -> Vec<Self> {
        let entries = job.entries.iter();
        let entries =
            entries.map(|entry| Self::Entry { name: entry.name.clone(), withholds: entry.settings.withholds() });
        entries.chain(job.excepted_tables().cloned().map(Self::Except)).collect()
    }

    pub fn name(&self) -> &Pattern {
        let (Self::Entry { name, .. } | Self::Except(name)) = self;
        name
    }

    /// Says why a table has to wait for this name to be corrected, if it does. `state` is that of its present target.
    pub(super) fn holds_back(
        &self,
        plan: &TablePlan,
        rows: &ControlRows,
        state: Option<&State>,
        was_excepted: bool,
    ) -> Option<Problem> {
        match self {
            Self::Except(name) => {
                (state.is_none() || was_excepted).then(|| problem::names::held_by_except(&name.to_string()))
            }
            Self::Entry { name, withholds } => {
                let reads_the_same = state.is_some_and(|state| state.layout().fingerprint == Some(plan.fingerprint()));
                let is_held = *withholds && !reads_the_same || has_other_settings(plan, rows);
                is_held.then(|| problem::names::held_by_entry(name))
            }
        }
    }
}

/// Says whether a table that was copied before would now be written differently, as happens when it loses its entry.
fn has_other_settings(plan: &TablePlan, rows: &ControlRows) -> bool {
    let Some(row) = rows.find(&plan.source.name) else { return false };
    if row.state.as_ref().is_none_or(State::is_adopted) {
        return false;
    }
    // The row has a state, so if that is not the state of this target, the table has got another target.
    let (Some(state), Some(earlier)) = (row.state_of(&plan.mapping().target), &plan.earlier) else { return true };
    let now = plan.layout(HistoryRange::Unknown);
    let key = |source: Option<&SourceTable>| source.map(|table| table.key.clone());
    state.rules().deletes != plan.settings.deletes.unwrap_or_default()
        || state.layout().shaping.fingerprint().ne(now.shaping.fingerprint())
        || earlier.shaping.load_column != now.shaping.load_column
        || key(earlier.source.as_ref()) != key(now.source.as_ref())
}
