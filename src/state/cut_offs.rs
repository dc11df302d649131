//! Work that cannot be split, and how often the time limit has cut it off.

use std::time::Duration;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::Time;

/// A step is given up only after its second cut-off, since one may be bad luck.
const CUTS_TO_GIVE_UP: u32 = 2;
const TRIED_AGAIN_AFTER: TimeDelta = TimeDelta::hours(24);

/// A step that is one transaction, so that a run either finishes it or leaves nothing of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Indivisible {
    /// A change to the target that reads every row.
    Reconcile,
    /// The replacing of all rows, in mode `full`.
    Replace,
    /// The reads of a table with no key, up to its first commit.
    Scan,
    /// The replacing of the slice of mode `tail`.
    Tail,
}

/// How often a step has been cut off. Only the attempts that had most of a run's time count.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CutOffs {
    step: Indivisible,
    count: u32,
    /// This is the start of the run in which the step was last cut off.
    last: Time,
    /// This was the time limit of the first cut-off. A longer limit starts the count anew.
    limit_seconds: u64,
}

impl CutOffs {
    /// Records that the step was cut off in the run that began at `now`, under this time limit.
    pub fn with_one_more(earlier: Option<Self>, step: Indivisible, now: Time, limit: Duration) -> Self {
        match earlier {
            Some(earlier) if earlier.applies_to(step, limit) => {
                Self { count: earlier.count.saturating_add(1), last: now, ..earlier }
            }
            _ => Self { step, count: 1, last: now, limit_seconds: limit.as_secs() },
        }
    }

    /// Says whether another attempt would only waste the run that began at `now`.
    pub fn rule_out(&self, step: Indivisible, now: Time, limit: Duration) -> bool {
        self.applies_to(step, limit) && self.count >= CUTS_TO_GIVE_UP && (now - self.last).abs() < TRIED_AGAIN_AFTER
    }

    fn applies_to(&self, step: Indivisible, limit: Duration) -> bool {
        self.step == step && limit.as_secs() <= self.limit_seconds
    }
}

#[cfg(test)]
mod tests {
    use super::{Indivisible::*, *};

    #[test]
    fn a_step_is_given_up_after_two_cuts_for_a_day_and_for_that_limit() {
        let start = Time::UNIX_EPOCH;
        let limit = Duration::from_secs(1500);
        let at = |hours| start + TimeDelta::hours(hours);
        let once = CutOffs::with_one_more(None, Replace, at(0), limit);
        assert!(!once.rule_out(Replace, at(1), limit));
        let twice = CutOffs::with_one_more(Some(once), Replace, at(1), limit);
        assert!(twice.rule_out(Replace, at(24), limit) && twice.rule_out(Replace, at(2), limit / 2));
        assert!(!twice.rule_out(Replace, at(25), limit));
        assert!(!twice.rule_out(Replace, at(2), limit * 2) && !twice.rule_out(Reconcile, at(2), limit));

        assert!(CutOffs::with_one_more(Some(twice), Replace, at(25), limit).rule_out(Replace, at(26), limit));
        assert!(!CutOffs::with_one_more(Some(twice), Replace, at(2), limit * 2).rule_out(Replace, at(3), limit * 2));
    }
}
