//! What comes next, for states that are written down here.

use chrono::TimeDelta;
use itertools::Itertools;

use super::*;
use crate::{
    job::{Deletes, Mode, Period},
    sql::{Key, KeyRange, Literal},
};

fn at(hours: i64) -> Time {
    "2026-01-01T00:00:00Z".parse::<Time>().unwrap() + TimeDelta::hours(hours)
}

fn watermark(now: Time) -> Watermark {
    Watermark::reached(&clock(&now.to_rfc3339(), None), None)
}

fn hours(hours: u64) -> Period {
    Period(TimeDelta::hours(hours as i64))
}

fn key(id: i64) -> Key {
    Key(vec![Literal::Int(id)])
}

fn rules(mode: Mode) -> Rules {
    Rules { mode, is_keyed: true, audit: Some(hours(24)), least_rows: 10_000, ..Rules::default() }
}

/// A table of 240,000 rows that was loaded at hour 0.
fn loaded(rules: Rules) -> State {
    let mut state = State::default();
    state.admitted(Layout::default(), rules, at(0));
    state.began_load(watermark(at(0)), AppendMarks::default(), vec![KeyRange::default()]);
    state.loaded_through(0, key(240_000), 240_000).unwrap();
    state.loaded(watermark(at(0)));
    state
}

#[test]
fn what_a_run_does_with_a_table() {
    let keyless_tail = Rules { is_keyed: false, ..rules(Mode::Tail) };
    // The four expectations are for a target that is empty, is complete, has another plan, or was restored.
    for (rules, expected) in [
        (
            rules(Mode::Timestamp),
            ["first load", "changes, check keys", "changes, compare every row", "compare every row"],
        ),
        (rules(Mode::ChangeTracking), ["first load", "changes", "changes, compare every row", "compare every row"]),
        (rules(Mode::Compare), ["first load", "compare every row", "compare every row", "compare every row"]),
        (rules(Mode::Full), ["replace", "replace, check keys", "replace", "replace"]),
        (keyless_tail, ["replace", "changes", "replace", "replace"]),
    ] {
        let now = at(1);
        let mut states = [(); 4].map(|()| loaded(rules));
        states[0].found_no_rows();
        states[2].starts_over(None);
        states[3].starts_over(Some(watermark(now)));
        assert_eq!(states.map(|state| state.steps(now).map(Step::name).join(", ")), expected, "{rules:?}");
    }
}

#[test]
fn which_sweeps_are_due() {
    use Budget::*;
    for (delete_check, now, audit, keys) in [
        (0, at(0) + TimeDelta::minutes(1), None, Some(ToTheEnd)),
        (0, at(12), Some(Rows(120_000)), Some(ToTheEnd)),
        (0, at(24), Some(ToTheEnd), Some(ToTheEnd)),
        (48, at(1), None, None),
        (6, at(3), Some(Rows(30_000)), Some(Rows(120_000))),
        (6, at(6), Some(Rows(60_000)), Some(ToTheEnd)),
    ] {
        let state = loaded(Rules { delete_check: hours(delete_check), ..rules(Mode::Timestamp) });
        let expected = [audit.map(|due| Step::Sweep(Sweep::Audit, due)), keys.map(|due| Step::Sweep(Sweep::Keys, due))];
        assert_eq!([Work::Audit, Work::Check].map(|work| state.next(work, now)), expected, "{delete_check} {now}");
    }
}

#[test]
fn an_audit_reads_each_row_once_in_its_period_however_often_runs_come() {
    let mut state = loaded(rules(Mode::ChangeTracking));
    let mut read = 0;
    for now in (1..=3 * 24 * 60).map(|minute| at(0) + TimeDelta::minutes(minute)) {
        while let Some(Step::Sweep(sweep, budget)) = state.next(Work::Audit, now) {
            state.sweeps(sweep, budget, now);
            let done = state.cursor(sweep).unwrap().1;
            let rows = if let Budget::Rows(rows) = budget { rows.min(240_000 - done) } else { 240_000 - done };
            let last = (done + rows < 240_000).then(|| key((done + rows) as i64));
            state.compared_through(sweep, last, rows, GoneKeys::default(), now).unwrap();
            read += rows;
        }
    }
    assert_eq!(read, 3 * 240_000);
}

#[test]
fn a_cursor_that_does_not_advance_is_an_error() {
    let mut state = loaded(rules(Mode::Timestamp));
    state.sweeps(Sweep::Keys, Budget::ToTheEnd, at(1));
    let mut compare = || state.compared_through(Sweep::Keys, Some(key(5)), 1, GoneKeys::default(), at(1));
    assert!(compare().is_ok() && compare().is_err());
}

#[test]
fn kept_rows_owe_a_key_check_once_deletes_are_mirrored() {
    let mut state = loaded(Rules { deletes: Deletes::Keep, ..rules(Mode::ChangeTracking) });
    assert_eq!(state.next(Work::Check, at(1)), None);
    state.admitted(Layout::default(), rules(Mode::ChangeTracking), at(1));
    assert_eq!(state.next(Work::Check, at(1)), Some(Step::Sweep(Sweep::Keys, Budget::ToTheEnd)));
}

#[test]
fn the_stored_state_does_not_grow_with_the_deletes() {
    let mut state = loaded(rules(Mode::Timestamp));
    for run in 1..=100 {
        let mut gone = GoneKeys::default();
        gone.extend((0..5000).map(|id| key(run * 5000 + id)));
        state.sweeps(Sweep::Keys, Budget::ToTheEnd, at(run));
        state.compared_through(Sweep::Keys, Some(key(run * 5000 + 4999)), 0, gone, at(run)).unwrap();
    }
    assert_eq!(state.pending_deletes().iter().map(|set| set.finds.rows).sum::<u64>(), 500_000);
    assert!(serde_json::to_string(&state).unwrap().len() < 600_000);
}
