//! A pass is a cursor and the time at which it began. Nothing but a new plan starts one over.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::sql::{Key, KeyRange, Stuck};

/// The passes that compare the two sides. They differ in their columns, and in when they are due.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sweep {
    Compare,
    Keys,
    Audit,
}

/// How far a pass has to get in this run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Budget {
    ToTheEnd,
    Rows(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Pass {
    pub began: Time,
    /// These keys are left.
    pub rest: KeyRange,
    /// This many rows have been compared.
    pub compared: u64,
    /// A pass has become owed since this one began, so this one does not settle that debt.
    pub is_outdated: bool,
}

/// One sweep's passes, one after the other.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Passes {
    /// The sweep's period runs from this time, which is `None` until a pass has ended.
    pub done_to: Option<Time>,
    pub pass: Option<Pass>,
    /// A whole pass is due, whatever the period says.
    pub is_owed: bool,
    /// This is what the current run has compared of a pass that an earlier run began. If the same run begins the next
    /// pass, that pass need not compare those keys again.
    #[serde(skip)]
    seen: Option<Seen>,
}

/// The run that began at `at` has compared the keys after `after`, and has counted `rows` rows there.
#[derive(Debug, Clone, PartialEq)]
struct Seen {
    at: Time,
    after: Key,
    rows: u64,
}

/// How fast a sweep has to go.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// One pass is spread over this time. With `None`, a pass is made only when one is owed.
    pub period: Option<TimeDelta>,
    /// This is the size of the table.
    pub rows: u64,
    /// Fewer rows than this are not worth a turn.
    pub least_rows: u64,
}

impl Passes {
    pub fn new(done_to: Option<Time>, pass: Option<Pass>) -> Self {
        Self { done_to, pass, is_owed: false, seen: None }
    }

    pub fn done(at: Time) -> Self {
        Self::new(Some(at), None)
    }

    pub fn owed() -> Self {
        Self::owed_with(None)
    }

    /// Unlike [`Self::owe`], it lets a pass that is under way count as the one that is owed.
    pub fn owed_with(pass: Option<Pass>) -> Self {
        Self { is_owed: true, ..Self::new(None, pass) }
    }

    pub fn compared(&self) -> u64 {
        self.pass.as_ref().map_or(0, |pass| pass.compared)
    }

    /// Returns the time up to which the sweep has done all that is asked of it.
    pub fn good_until(&self, pace: Pace) -> Option<Time> {
        if self.is_owed {
            return self.done_to;
        }
        let Some(period) = pace.period else { return Some(Time::MAX_UTC) };
        // A pass is good for the same share of its period as it has compared of the rows, and for `least_rows` more.
        let share = (self.compared() + pace.least_rows) as f64 / pace.rows.max(1) as f64;
        let share_of_period = period.to_std().ok()?.mul_f64(share.min(1.0));
        Some(self.done_to? + TimeDelta::from_std(share_of_period).ok()?)
    }

    /// A pass never runs ahead of its period, so each row is read once in it, however often runs come.
    pub fn due(&self, pace: Pace, now: Time) -> Option<Budget> {
        if self.is_owed {
            return Some(Budget::ToTheEnd);
        }
        let period = pace.period?;
        let Some(done_to) = self.done_to else { return Some(Budget::ToTheEnd) };
        // After a clock has gone back, `done_to` lies in the future. If that is by a period or more, a pass is due.
        let age = (now - done_to).abs();
        if age.is_zero() {
            None
        } else if age >= period {
            Some(Budget::ToTheEnd)
        } else if self.good_until(pace) < Some(now) {
            let due_by_now = (pace.rows as f64 * age.as_seconds_f64() / period.as_seconds_f64()).ceil() as u64;
            Some(Budget::Rows(due_by_now.saturating_sub(self.compared()).max(1)))
        } else {
            None
        }
    }

    /// Makes a whole pass due. One that is under way goes on, but does not count as that pass.
    pub fn owe(&mut self) {
        self.is_owed = true;
        self.seen = None;
        if let Some(pass) = &mut self.pass {
            pass.is_outdated = true;
        }
    }

    /// Goes on with the pass, or begins one. Returns the keys that are left.
    pub fn take_up(&mut self, budget: Budget, now: Time) -> KeyRange {
        let seen = self.seen.take().filter(|seen| seen.at == now);
        if let Some(pass) = &self.pass {
            if let Some(after) = &pass.rest.after {
                self.seen = seen;
                if self.seen.is_none() && pass.began != now && pass.rest.through.is_none() {
                    self.seen = Some(Seen { at: now, after: after.clone(), rows: 0 });
                }
                return pass.rest.clone();
            }
            // A pass whose cursor has not moved begins anew, unless this run began it and it still counts.
            if pass.began == now && !pass.is_outdated {
                return pass.rest.clone();
            }
        }
        let mut pass = Pass { began: now, rest: KeyRange::default(), compared: 0, is_outdated: false };
        if budget == Budget::ToTheEnd
            && let Some(seen) = seen
        {
            pass.rest.through = Some(seen.after);
            pass.compared = seen.rows;
        }
        self.pass.insert(pass).rest.clone()
    }

    /// Counts a chunk's rows, and moves the cursor to its last key unless that is the end.
    pub fn advance(&mut self, through: Option<Key>, rows: u64) -> Result<(), Stuck> {
        let pass = self.pass.as_mut().expect("it was taken up");
        pass.compared += rows;
        if let Some(seen) = &mut self.seen {
            seen.rows += rows;
        }
        match through {
            Some(key) => pass.rest.advance(key),
            None => Ok(()),
        }
    }

    pub fn end(&mut self, period: Option<TimeDelta>, now: Time) -> Pass {
        let pass = self.pass.take().expect("it was taken up");
        // The next period runs from the end of this one, or from the start of the pass if that is later. It never runs
        // from a time in the future.
        let on_time = self.done_to.map(|done_to| done_to + period.unwrap_or_default());
        self.done_to = on_time.max(Some(pass.began)).min(Some(now));
        if !pass.is_outdated {
            self.is_owed = false;
        }
        pass
    }
}
