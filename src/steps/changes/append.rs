//! Mode `append`: the rows above the highest key copied.

use anyhow::Result;

use super::{Reads, Sides, reads::take_up};
use crate::{
    compare::{Depth, TableSize},
    sql::{Key, KeyRange, read::Selection},
    state::{AppendMarks, Budget, State, Step, Window, Work},
    steps::{
        attempt::Attempt,
        progress::Flow,
        sweep::Repairs,
        write::{self, Cursor},
    },
};

pub fn choose(sides: &Sides, last_key: Option<Key>) -> Reads {
    let rows = sides.plan.deferral(sides.clock).tag(Selection::default());
    Reads { summary: "above the highest key".to_owned(), parts: vec![(rows, KeyRange::after(last_key))] }
}

/// The first part of the mode's window copies the rows above the target's highest key.
const NEW_ROWS: usize = 0;
/// The second part checks the keys that were handed out lately.
const RECENT_KEYS: usize = 1;

pub async fn copy(attempt: &Attempt, state: &mut State, last_key: Option<Key>) -> Result<Flow> {
    let source = attempt.source();
    let now = attempt.run.start();
    let (_, window) = take_up(attempt, state, None);
    let window = Window { parts: 2, ..window };
    let mut marks = state.append_marks();
    let highest = source.key(source.read().last_key()).await?;
    let handed_out_by = attempt.run.servers.source.read_time().await?.to_utc();
    if highest != marks.highest && marks.highest.is_some() {
        let above = source.read().within(&KeyRange::after(marks.highest.clone())).any_row();
        if source.row(above).await?.is_none() {
            // The highest keys were deleted. They may be handed out again, so they have to go from the target now.
            marks = AppendMarks::default();
            state.owes_key_check();
        }
    }
    if window.part == NEW_ROWS {
        state.enters_window(Window { after: None, ..window.clone() });
        for (rows, range) in choose(&Sides::of(attempt), last_key).parts {
            if write::insert(attempt, &rows, range, Cursor::Window(state)).await? == Flow::TurnIsOver {
                return Ok(Flow::TurnIsOver);
            }
        }
    }

    // A lower key can commit after a higher one. The key check finds it. Between two key checks, the keys that were
    // handed out lately are checked here.
    if !matches!(state.next(Work::Check, now), Some(Step::Sweep(_, Budget::ToTheEnd))) {
        let after = match &window.after {
            Some(key) if window.part == RECENT_KEYS => Some(key.clone()),
            _ => marks.settled.clone(),
        };
        state.enters_window(Window { part: RECENT_KEYS, after: after.clone(), ..window.clone() });
        let repairs = Repairs::new(attempt, Depth::Keys, KeyRange::after(after), Selection::default(), TableSize::Any);
        if repairs.repair_in_window(state).await? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
    }
    let horizon = window.leads_to.safe - attempt.plan().settings.overlap();
    if let Some((key, _)) = marks.settling.take_if(|(_, handed_out)| *handed_out < horizon) {
        marks.settled = Some(key);
    }
    let settling = marks.settling.or(highest.clone().map(|key| (key, handed_out_by)));
    state.copied(window.leads_to, AppendMarks { highest, settling, ..marks }, now);
    Ok(Flow::GoesOn)
}
