//! The rows that a mode chooses. `run` copies them, and `plan` counts them.

use crate::{
    plan::TablePlan,
    server::ClockReading,
    sql::{Key, KeyRange, read::Selection},
    state::{State, Watermark, Window},
    steps::attempt::Attempt,
    transfer::Reader,
};

/// All that a mode may look at in order to choose its rows.
pub struct Sides<'a> {
    pub plan: &'a TablePlan,
    pub clock: &'a ClockReading,
    pub source: Reader,
    pub target: Reader,
}

impl<'a> Sides<'a> {
    pub(super) fn of(attempt: &'a Attempt) -> Self {
        Self {
            plan: attempt.plan(),
            clock: &attempt.run.survey.clock,
            source: attempt.source(),
            target: attempt.target(),
        }
    }
}

/// Returns the watermark, and the pass that is under way from it, or else a new one.
pub(super) fn take_up(attempt: &Attempt, state: &State, last_key: Option<Key>) -> (Watermark, Window) {
    let leads_to = attempt.reached(state);
    let window =
        state.window().cloned().unwrap_or(Window { leads_to, last_key, parts: 0, part: 0, after: None, rows: 0 });
    (*state.watermark().expect("a loaded table has one"), window)
}

pub struct Reads {
    /// This says in a few words which rows they are.
    pub summary: String,
    pub parts: Vec<(Selection, KeyRange)>,
}

impl Reads {
    pub fn all(summary: &str) -> Self {
        Self { summary: summary.to_owned(), parts: vec![Default::default()] }
    }
}
