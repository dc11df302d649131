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
    pub rest: KeyRange,
    pub compared: u64,
    /// Another pass has become owed since this one began, so this one does not count as that.
    pub is_outdated: bool,
}

/// One sweep's passes, one after the other.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Passes {
    /// The sweep's period runs from here. It is `None` until a pass has ended.
    pub done_to: Option<Time>,
    pub pass: Option<Pass>,
    /// A whole pass is due, whatever the period says.
    pub is_owed: bool,
    /// This is what the current run has seen of an older pass. The next need not see it again.
    #[serde(skip)]
    seen: Option<Seen>,
}

#[derive(Debug, Clone, PartialEq)]
struct Seen {
    at: Time,
    after: Key,
    rows: u64,
}

/// The size of a table, and the fewest rows that are worth a turn.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub period: Option<TimeDelta>,
    pub rows: u64,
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
        match pace.period {
            _ if self.is_owed => self.done_to,
            None => Some(Time::MAX_UTC),
            Some(period) => {
                let part = (self.compared() + pace.least_rows) as f64 / pace.rows.max(1) as f64;
                Some(self.done_to? + TimeDelta::from_std(period.to_std().ok()?.mul_f64(part.min(1.0))).ok()?)
            }
        }
    }

    /// A pass never runs ahead of its period, so each row is read once in it, however often runs come.
    pub fn due(&self, pace: Pace, now: Time) -> Option<Budget> {
        let Some((period, done_to)) = pace.period.zip(self.done_to).filter(|_| !self.is_owed) else {
            return (self.is_owed || pace.period.is_some()).then_some(Budget::ToTheEnd);
        };
        // After a clock has gone back, the age means nothing.
        let age = (now - done_to).abs();
        if age.is_zero() {
            None
        } else if age >= period {
            Some(Budget::ToTheEnd)
        } else {
            let rows = (pace.rows as f64 * age.as_seconds_f64() / period.as_seconds_f64()).ceil() as u64;
            (self.good_until(pace) < Some(now)).then(|| Budget::Rows(rows.saturating_sub(self.compared()).max(1)))
        }
    }

    pub fn owe(&mut self) {
        (self.is_owed, self.seen) = (true, None);
        self.pass.iter_mut().for_each(|pass| pass.is_outdated = true);
    }

    /// Goes on with the pass, or begins one. Returns the keys that are left.
    pub fn take_up(&mut self, budget: Budget, now: Time) -> KeyRange {
        let seen = self.seen.take().filter(|seen| seen.at == now);
        let pass = match &mut self.pass {
            Some(pass @ Pass { rest: KeyRange { after: Some(_), .. }, .. }) => {
                let after = pass.rest.after.clone().filter(|_| pass.began != now && pass.rest.through.is_none());
                self.seen = seen.or(after.map(|after| Seen { at: now, after, rows: 0 }));
                pass
            }
            Some(pass) if pass.began == now && !pass.is_outdated => pass,
            unbegun => {
                let seen = seen.filter(|_| budget == Budget::ToTheEnd);
                let (through, compared) = seen.map_or((None, 0), |seen| (Some(seen.after), seen.rows));
                unbegun.insert(Pass {
                    began: now,
                    rest: KeyRange { after: None, through },
                    compared,
                    is_outdated: false,
                })
            }
        };
        pass.rest.clone()
    }

    /// Counts a chunk's rows, and moves the cursor to its last key unless that is the end.
    pub fn advance(&mut self, through: Option<Key>, rows: u64) -> Result<(), Stuck> {
        let pass = self.pass.as_mut().expect("it was taken up");
        pass.compared += rows;
        self.seen.iter_mut().for_each(|seen| seen.rows += rows);
        through.map_or(Ok(()), |key| pass.rest.advance(key))
    }

    pub fn end(&mut self, period: Option<TimeDelta>, now: Time) -> Pass {
        let pass = self.pass.take().expect("it was taken up");
        // A pass that kept to its period is good for the end of that, and a later one for its own start.
        let on_time = self.done_to.map(|done_to| done_to + period.unwrap_or_default());
        self.done_to = on_time.max(Some(pass.began)).min(Some(now));
        self.is_owed &= pass.is_outdated;
        pass
    }
}
