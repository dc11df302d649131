//! What comes next for a table. `run` carries it out, and `plan` and `status` print it.

use chrono::TimeDelta;

use super::{Budget, State, Sweep, Time, Work, deletes::Finder, lifecycle::Life};
use crate::job::Mode;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// A column of the target is set in the rows that are there.
    Fill,
    /// The target is filled by key ranges.
    Load,
    /// All rows are replaced in one transaction.
    Replace,
    /// The rows of a table with no key are compared by their hashes.
    CompareBag,
    /// The mode finds what has changed since the watermark.
    Changes,
    Sweep(Sweep, Budget),
    Deletes,
    Build,
    Prune,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fill => "fill a column",
            Self::Load => "first load",
            Self::Replace => "replace",
            Self::Changes => "changes",
            Self::Sweep(Sweep::Compare, _) | Self::CompareBag => "compare every row",
            Self::Sweep(Sweep::Keys, _) => "check keys",
            Self::Sweep(Sweep::Audit, _) => "audit",
            Self::Deletes => "delete",
            Self::Build => "build an index",
            Self::Prune => "prune the history",
        }
    }
}

impl State {
    /// Lists the steps that are due in the run that began at `now`.
    pub fn steps(&self, now: Time) -> impl Iterator<Item = Step> {
        Work::ALL.into_iter().filter_map(move |work| self.next(work, now))
    }

    /// Returns the step that this kind of work needs in the run that began at `now`, if any.
    pub fn next(&self, work: Work, now: Time) -> Option<Step> {
        let rules = self.rules();
        let is_behind = self.watermark().is_none_or(|watermark| watermark.end != now);
        match (work, &self.life) {
            (Work::Changes, _) if !self.fills.is_empty() => Some(Step::Fill),
            (Work::Changes, Life::Empty) if rules.is_bag() => Some(Step::Load),
            (Work::Changes, _) if rules.is_bag() => (is_behind || self.is_comparing()).then_some(Step::CompareBag),
            (Work::Check, _) if rules.is_bag() => None,
            (Work::Changes, Life::Empty | Life::Comparing { .. }) if rules.replaces_rows() => Some(Step::Replace),
            (Work::Changes, Life::Empty | Life::Loading { .. }) => Some(Step::Load),
            _ if !self.fills.is_empty() || !self.is_loaded() => None,

            (Work::Changes, _) if rules.mode == Mode::Full => is_behind.then_some(Step::Replace),
            // A compare that did not fit into one run must not hold up the changes of the table's children. So it
            // counts as the table's changes only in the run that begins it, and as a check in later runs.
            (Work::Changes | Work::Check, _) if rules.mode == Mode::Compare => {
                let counts_as = if self.resumes(Sweep::Compare, now) { Work::Check } else { Work::Changes };
                if work == counts_as { self.sweep(Sweep::Compare, now) } else { None }
            }
            (Work::Changes, _) => is_behind.then_some(Step::Changes),

            (Work::Deletes, _) => (!self.deletes.sets.is_empty()).then_some(Step::Deletes),
            (Work::Check, Life::Comparing { .. }) if rules.replaces_rows() => None,
            (Work::Check, Life::Comparing { .. }) => self.sweep(Sweep::Compare, now),
            (Work::Check, _) => self.sweep(Sweep::Keys, now),
            (Work::Audit, _) => self.sweep(Sweep::Audit, now),
            (Work::Build, _) => self.builds.is_due().then_some(Step::Build),
            (Work::Prune, _) => self.prunes_through.is_some().then_some(Step::Prune),
            (Work::CatchUp, _) => None,
        }
    }

    fn sweep(&self, sweep: Sweep, now: Time) -> Option<Step> {
        let passes = self.passes(sweep)?;
        // A new pass would only find the same deletes again.
        if passes.pass.is_none() && self.deletes.has_any_of(Finder::Sweep(sweep)) {
            return None;
        }
        let budget = passes.due(self.pace(sweep), now)?;
        Some(Step::Sweep(sweep, budget))
    }

    /// Says whether a sweep goes on with a pass that an earlier run began.
    pub(super) fn resumes(&self, sweep: Sweep, now: Time) -> bool {
        self.passes(sweep).and_then(|passes| passes.pass.as_ref()).is_some_and(|pass| pass.began != now)
    }

    /// Says whether the table is small, and this run would read all of it anyway. If both sides are equal, such a table
    /// needs nothing more.
    pub fn is_settled_if_equal(&self, now: Time) -> bool {
        let reads_all = |step| matches!(step, Step::Replace | Step::CompareBag | Step::Sweep(_, Budget::ToTheEnd));
        self.rules().is_small
            && matches!(self.life, Life::Following { .. })
            && self.deletes.sets.is_empty()
            && self.steps(now).any(reads_all)
    }

    /// Says whether the table needs nothing more for exit 0.
    pub fn is_current(&self, now: Time) -> bool {
        [Work::Changes, Work::Deletes, Work::Check].iter().all(|&work| self.next(work, now).is_none())
    }

    /// Says whether the table may sit out the run at `now`, if it is to be copied once in `period`. Runs start a
    /// little early or late, so the period counts as over a little before its end.
    pub fn may_wait(&self, period: TimeDelta, now: Time) -> bool {
        let slack = (period / 10).min(TimeDelta::minutes(5));
        let is_fresh = |at: Time| at <= now && now - at < period - slack;
        let owes_nothing =
            |last: Time| self.is_current(last) && self.next(Work::Build, last).is_none() && !self.is_comparing();
        self.current_to().is_some_and(is_fresh) && self.watermark().is_some_and(|watermark| owes_nothing(watermark.end))
    }

    /// Lists the work that was due in the run that began at `then`, and had no turn in it.
    pub fn passed_over(&self, then: Time) -> Vec<Work> {
        let had_none = |work: &Work| self.next(*work, then).is_some() && self.turns.get(work) != Some(&then);
        Work::ALL.into_iter().filter(had_none).collect()
    }

    /// Says whether deletes are left that a run has to make before it publishes. Those that an unfinished pass has
    /// found in this run can wait, or a long pass would keep every run from publishing.
    pub fn has_due_deletes(&self, children_to: Time, now: Time) -> bool {
        let is_unfinished = |finder| matches!(finder, Finder::Sweep(sweep) if self.cursor(sweep).is_some());
        self.pending_deletes().iter().any(|set| {
            let can_wait = set.at == now && is_unfinished(set.finder);
            set.at <= children_to && !can_wait
        })
    }

    /// Says whether the oldest pending deletes may go, if the table's children are current to this time.
    pub fn may_delete(&self, children_to: Time) -> bool {
        self.pending_deletes().first().is_some_and(|set| set.at <= children_to)
    }
}
