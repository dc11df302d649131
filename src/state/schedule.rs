//! Whose turn it is.
//!
//! Work that the last run passed over gets one chunk first, the longest waiting before the others.
//! That alone keeps every table and every kind of work moving, however little time a run has. The
//! rest of the run goes by [`Rank`].
//!
//! Each table that has work ready makes one [`Bid`] for a worker, and a free worker takes the lowest bid.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::{Budget, State, Step, Sweep, Time, Work};

/// How a table is tied to others. Each list holds positions in the plan. "On either side" means by a foreign key in the
/// source or in the target.
#[derive(Debug, Clone, Default)]
pub struct Relations {
    /// A table's changes wait until all tables of lower groups have theirs.
    pub group: i32,
    /// These earlier tables are the table's parents on either side.
    pub parents: Vec<usize>,
    /// The table cannot do without these of its parents, since the target has the foreign key.
    pub needs: Vec<usize>,
    /// These tables reference the table on either side, and their deletes come first.
    pub children: Vec<usize>,
    /// These tables reference the table in the source, and no foreign key in the target keeps their parents there.
    pub loose_children: Vec<usize>,
    /// These are all of the table's parents on either side, also those in a cycle.
    pub references: Vec<usize>,
    /// These are all of the table's children on either side, also those in a cycle.
    pub referenced_by: Vec<usize>,
    /// The table is published, or read in a snapshot. All such tables are copied together, or none is.
    pub is_in_step: bool,
}

/// A table as a run finds it.
pub struct Entry {
    pub relations: Relations,
    /// This is `None` for a table that the run does not copy.
    pub state: Option<State>,
    pub has_failed: bool,
    /// The table's `every` is not over, so the table is left alone unless another needs it.
    pub waits: bool,
    /// The table's first turn begins with a change to its target that reads every row.
    pub has_slow_change: bool,
    /// The table has a published view that shows a load, so reports may be reading it.
    pub is_shown: bool,
    /// This work was due in the last run, and had no turn there.
    pub passed_over: Vec<Work>,
    /// This is the time that the table is current to, or that of its last turn if that is later.
    pub waiting_since: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// The step goes on to its end, or to the run's.
    Whole,
    Chunk,
    /// A chunk that has the whole run before it. It counts as a turn even if it never ends, since otherwise the same
    /// work would come first in every run.
    FirstChunk,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Task {
    pub table: usize,
    pub work: Work,
    pub turn: Turn,
    /// The table's children are current to this time, so deletes that were found by then can be made.
    pub children_to: Time,
}

/// Lower ones go first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    PassedOver,
    Changes,
    Deletes,
    Check,
    /// A pass that did not fit into one run gives way to those that may.
    Long,
    Audit,
    Prune,
    Build,
}

/// A table's request for a worker. Bids are ordered by their fields, so within a rank the longest waiting goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bid {
    rank: Rank,
    waiting_since: Option<Time>,
    work: Work,
    table: usize,
}

/// A table, and how far this run has got with it.
struct Slot {
    entry: Entry,
    bid: Option<Bid>,
    /// A worker has the table.
    is_busy: bool,
    /// The table's changes are done for this run, or will not be.
    is_copied: bool,
    /// The table's changes have failed or were skipped, so the tables that need it are skipped too.
    lacks_changes: bool,
    /// This work has had a whole turn in this run.
    ended: BTreeSet<Work>,
    /// This work has had its slice of the round, and gets no further turn.
    rests: BTreeSet<Work>,
    /// The table's children may have brought rows since it last caught up with them.
    catches_up_again: bool,
    /// These tables may have to wait for this one.
    followers: Vec<usize>,
}

impl Slot {
    fn new(entry: Entry) -> Self {
        Self {
            lacks_changes: entry.has_failed,
            entry,
            bid: None,
            is_busy: false,
            is_copied: false,
            ended: BTreeSet::new(),
            rests: BTreeSet::new(),
            catches_up_again: false,
            followers: Vec::new(),
        }
    }

    fn is_loaded(&self) -> bool {
        self.entry.state.as_ref().is_some_and(State::is_loaded)
    }

    /// Says whether a step is expected to take long, mostly because it has not ended in an earlier turn.
    fn is_long(&self, state: &State, work: Work, step: Step, now: Time) -> bool {
        if self.entry.has_slow_change || (self.ended.contains(&work) && work != Work::Deletes) {
            return true;
        }
        match step {
            Step::Sweep(sweep, budget) => budget == Budget::ToTheEnd && state.resumes(sweep, now),
            Step::Load => !state.load_ranges().is_empty(),
            Step::Fill => state.fills()[0].after.is_some(),
            Step::Changes => state.window().is_some_and(|window| window.leads_to.end != now),
            _ => false,
        }
    }
}

pub struct Schedule {
    now: Time,
    slots: Vec<Slot>,
    bids: BTreeSet<Bid>,
    /// This counts the tables of each group that are not copied.
    uncopied: BTreeMap<i32, usize>,
    /// Some task has ended, so no later one has the whole run before it.
    has_begun: bool,
    /// Each is a table that is left out, and the parent that was not copied.
    pub skipped: Vec<(usize, usize)>,
}

impl Schedule {
    pub fn new(entries: Vec<Entry>, now: Time) -> Self {
        let mut slots: Vec<_> = entries.into_iter().map(Slot::new).collect();
        let mut uncopied = BTreeMap::new();
        for i in 0..slots.len() {
            let Relations { group, parents, children, .. } = slots[i].entry.relations.clone();
            for &other in parents.iter().chain(&children) {
                slots[other].followers.push(i);
            }
            *uncopied.entry(group).or_default() += 1;
        }
        // If one of the tables that are in step is due, none of them waits.
        if slots.iter().any(|slot| slot.entry.relations.is_in_step && !slot.entry.waits) {
            for slot in slots.iter_mut().filter(|slot| slot.entry.relations.is_in_step) {
                slot.entry.waits = false;
            }
        }
        let mut schedule = Self { now, slots, bids: BTreeSet::new(), uncopied, has_begun: false, skipped: Vec::new() };
        schedule.review((0..schedule.slots.len()).collect());
        schedule
    }

    pub fn waits(&self, table: usize) -> bool {
        self.slots[table].entry.waits
    }

    /// Has a table copied although it was waiting.
    pub fn wake(&mut self, table: usize) {
        let affected = self.end_wait(table);
        self.review(affected);
    }

    /// Ends a table's wait, and that of all tables in step with it. Returns the tables whose bids have to be renewed.
    fn end_wait(&mut self, table: usize) -> BTreeSet<usize> {
        let Entry { waits, relations, .. } = &self.slots[table].entry;
        if !waits {
            return BTreeSet::new();
        }
        let woken = if relations.is_in_step {
            (0..self.slots.len()).filter(|&i| self.slots[i].entry.relations.is_in_step).collect()
        } else {
            vec![table]
        };
        let mut affected = BTreeSet::new();
        for i in woken {
            let slot = &mut self.slots[i];
            slot.entry.waits = false;
            let uncopied = self.uncopied.entry(slot.entry.relations.group).or_default();
            if slot.is_copied {
                slot.is_copied = false;
                *uncopied += 1;
            }
            affected.extend(slot.followers.iter().copied().chain([i]));
        }
        affected
    }

    /// Gives a task's work no further turn in this run. Call it before [`Self::ended`].
    pub fn rest(&mut self, task: Task) {
        self.slots[task.table].rests.insert(task.work);
    }

    /// Says whether no task is waiting for a worker.
    pub fn is_done(&self) -> bool {
        self.bids.is_empty()
    }

    pub fn has_caught_up(&self, table: usize) -> bool {
        self.slots[table].ended.contains(&Work::CatchUp) || !self.has_to_catch_up(table)
    }

    /// Says whether the table has its changes, the parents of its new children, and no delete that is due.
    pub fn may_publish(&self, table: usize) -> bool {
        let entry = &self.slots[table].entry;
        let Some(state) = &entry.state else { return false };
        self.has_caught_up(table)
            && !entry.has_failed
            && !entry.waits
            && self.due(table, Work::Changes).is_none()
            && !state.has_due_deletes(self.children_to(table), self.now)
    }

    /// Returns the task for a free worker, or `None` if there is none until another has ended.
    pub fn next(&mut self) -> Option<Task> {
        let Bid { rank, work, table, .. } = self.bids.pop_first()?;
        self.slots[table].bid = None;
        self.slots[table].is_busy = true;
        let turn = match rank {
            Rank::PassedOver if self.has_begun => Turn::Chunk,
            Rank::PassedOver => Turn::FirstChunk,
            _ => Turn::Whole,
        };
        Some(Task { table, work, turn, children_to: self.children_to(table) })
    }

    /// Records the table's state after a task, or with `None` that the task has failed.
    pub fn ended(&mut self, task: Task, state: Option<State>) {
        self.has_begun = true;
        let slot = &mut self.slots[task.table];
        slot.is_busy = false;
        slot.entry.has_slow_change = false;
        slot.entry.passed_over.retain(|&work| work != task.work);
        if task.turn == Turn::Whole {
            slot.ended.insert(task.work);
        }
        match state {
            Some(state) => slot.entry.state = Some(state),
            None => {
                slot.entry.has_failed = true;
                slot.lacks_changes = task.work == Work::Changes;
            }
        }
        if task.work == Work::CatchUp {
            slot.catches_up_again = false;
        }
        let followers = slot.followers.clone();
        let may_have_brought_rows = matches!(task.work, Work::Changes | Work::Check | Work::CatchUp);
        if may_have_brought_rows {
            for &follower in &followers {
                let follower = &mut self.slots[follower];
                if follower.ended.contains(&Work::CatchUp) && follower.entry.relations.children.contains(&task.table) {
                    follower.catches_up_again = true;
                }
            }
        }
        let affected = [task.table].into_iter().chain(followers).collect();
        self.review(affected);
    }

    /// Renews the bids of these tables, and of any that need not wait for them any longer.
    fn review(&mut self, mut tables: BTreeSet<usize>) {
        while let Some(i) = tables.pop_first() {
            // Rows can go only once their children have, so those tables must not wait for their `every`.
            if self.due(i, Work::Deletes).is_some() {
                for child in self.slots[i].entry.relations.referenced_by.clone() {
                    tables.extend(self.end_wait(child));
                }
            }
            if !self.slots[i].is_busy {
                self.skip_if_parent_failed(i);
                let is_done = self.due(i, Work::Changes).is_none() || self.has_sliced_changes(i);
                if is_done && !self.slots[i].is_copied {
                    tables.extend(self.count_as_copied(i));
                }
            }
            self.renew_bid(i);
        }
    }

    /// Leaves a table out of the run if its changes are due, and a parent that it needs lacks its own.
    fn skip_if_parent_failed(&mut self, i: usize) {
        let needs = &self.slots[i].entry.relations.needs;
        if let Some(&parent) = needs.iter().find(|&&parent| self.slots[parent].lacks_changes)
            && self.due(i, Work::Changes).is_some()
        {
            self.skipped.push((i, parent));
            self.slots[i].entry.has_failed = true;
            self.slots[i].lacks_changes = true;
        }
    }

    /// Returns the tables whose bids have to be renewed. After the last table of a group, those are all.
    fn count_as_copied(&mut self, i: usize) -> Vec<usize> {
        self.slots[i].is_copied = true;
        let group = self.slots[i].entry.relations.group;
        let uncopied = self.uncopied.entry(group).or_default();
        *uncopied -= 1;
        if *uncopied > 0 {
            return self.slots[i].followers.clone();
        }
        self.uncopied.remove(&group);
        (0..self.slots.len()).collect()
    }

    fn renew_bid(&mut self, i: usize) {
        if let Some(old) = self.slots[i].bid.take() {
            self.bids.remove(&old);
        }
        if !self.slots[i].is_busy
            && let Some(bid) = Work::ALL.iter().filter_map(|&work| self.bid(i, work)).min()
        {
            self.slots[i].bid = Some(bid);
            self.bids.insert(bid);
        }
    }

    /// Returns the step that this work needs. A failure ends all work on a table, except that its changes are still
    /// copied if the failure was in other work.
    fn due(&self, i: usize, work: Work) -> Option<Step> {
        let Slot { entry, lacks_changes, .. } = &self.slots[i];
        let goes_on = if work == Work::Changes { !lacks_changes } else { !entry.has_failed };
        if !goes_on || entry.waits {
            return None;
        }
        entry.state.as_ref()?.next(work, self.now)
    }

    /// Says whether a table counts as copied although its changes go on in the next round. Such a table must not hold
    /// up the others, unless it is in its first load and one of them needs it.
    fn has_sliced_changes(&self, i: usize) -> bool {
        let slot = &self.slots[i];
        let is_needed = slot.followers.iter().any(|&other| self.slots[other].entry.relations.needs.contains(&i));
        slot.rests.contains(&Work::Changes) && (!is_needed || slot.is_loaded())
    }

    /// Returns a table's bid for one kind of work, or `None` if that work is not due or has to wait.
    fn bid(&self, i: usize, work: Work) -> Option<Bid> {
        let slot = &self.slots[i];
        if slot.rests.contains(&work) {
            return None;
        }
        let state = slot.entry.state.as_ref()?;
        if work == Work::CatchUp {
            return self.may_catch_up(i).then_some(Bid { rank: Rank::Deletes, waiting_since: None, work, table: i });
        }
        let step = self.due(i, work)?;
        if work == Work::Deletes && !state.may_delete(self.children_to(i)) {
            return None;
        }
        let last_turn = state.turns.get(&work).copied();
        if slot.entry.passed_over.contains(&work) {
            let bid = Bid { rank: Rank::PassedOver, waiting_since: last_turn, work, table: i };
            return self.may_go_early(i, work).then_some(bid);
        }
        if !self.is_ready(i, state, work) {
            return None;
        }
        let (rank, waiting_since) = match work {
            Work::Changes | Work::Check if slot.is_long(state, work, step, self.now) => (Rank::Long, last_turn),
            Work::Changes => (Rank::Changes, slot.entry.waiting_since),
            Work::Check => (Rank::Check, slot.entry.waiting_since),
            Work::Deletes | Work::CatchUp => (Rank::Deletes, None),
            Work::Audit => (Rank::Audit, last_turn),
            Work::Prune => (Rank::Prune, last_turn),
            Work::Build => (Rank::Build, last_turn),
        };
        let work = if self.audits_instead(i, state, step) { Work::Audit } else { work };
        Some(Bid { rank, waiting_since, work, table: i })
    }

    /// Says whether all that has to come before this work is done.
    fn is_ready(&self, i: usize, state: &State, work: Work) -> bool {
        let slot = &self.slots[i];
        let Relations { group, parents, needs, children, .. } = &slot.entry.relations;
        match work {
            Work::Changes => {
                let lower_groups_are_copied = self.uncopied.keys().next().is_none_or(|lowest| lowest >= group);
                let is_out_of_the_way = |&parent: &usize| {
                    self.slots[parent].is_copied || (!needs.contains(&parent) && self.may_overtake(i, parent))
                };
                lower_groups_are_copied && parents.iter().all(is_out_of_the_way)
            }
            Work::Deletes => {
                // The deletes that an audit has found wait for those that the audits of the children find.
                let checks_keys_in_each_run = state.rules().key_period() == Some(TimeDelta::zero());
                let may_be_from_audit = !checks_keys_in_each_run && slot.ended.contains(&Work::Audit);
                let is_idle =
                    |&child: &usize| self.due(child, Work::Audit).is_none() && self.due(child, Work::Deletes).is_none();
                !may_be_from_audit || children.iter().all(is_idle)
            }
            // Children are checked after their parents. Then, whenever a parent row is found gone, so are its children.
            Work::Check => slot.is_copied && parents.iter().all(|&parent| !self.checks_soon(parent)),
            Work::CatchUp => self.may_catch_up(i),
            Work::Audit => self.uncopied.is_empty() && self.due(i, Work::Check).is_none(),
            Work::Prune | Work::Build => slot.is_copied,
        }
    }

    /// Says whether an audit takes the place of a key check. The audit of a small table finds the deletes too, and
    /// costs no more than its key check would.
    fn audits_instead(&self, i: usize, state: &State, step: Step) -> bool {
        matches!(step, Step::Sweep(Sweep::Keys, _))
            && state.rules().is_small
            && self.uncopied.is_empty()
            && self.due(i, Work::Audit).is_some()
            && !self.slots[i].rests.contains(&Work::Audit)
    }

    /// Says whether a table has to catch up with its loose children, and those have brought their rows.
    fn may_catch_up(&self, i: usize) -> bool {
        let slot = &self.slots[i];
        let Relations { children, loose_children, .. } = &slot.entry.relations;
        let has_its_rows = |child: usize| {
            // A check that spans runs is not waited for, or the table could never be published.
            let state = self.slots[child].entry.state.as_ref();
            let spans_runs = state.is_some_and(|state| state.resumes(Sweep::Keys, self.now));
            let is_checked = self.due(child, Work::Check).is_none() || (spans_runs && !slot.catches_up_again);
            self.slots[child].is_copied && is_checked && !self.has_to_catch_up(child)
        };
        let mut waited_for = loose_children.iter().filter(|child| children.contains(child));
        self.has_to_catch_up(i)
            && slot.is_copied
            && waited_for.all(|&child| has_its_rows(child) || self.may_overtake(i, child))
    }

    /// Says whether a table need not wait for the first load of another. That load may take many runs, and a table that
    /// reports read already must not stand still for all of them.
    fn may_overtake(&self, i: usize, other: usize) -> bool {
        self.slots[i].entry.is_shown && self.slots[i].is_loaded() && !self.slots[other].is_loaded()
    }

    /// Says whether work that was passed over may have its chunk at this point. A table cannot go before the first load
    /// of a parent that it needs, and its changes do not overtake those of a parent that has waited as long.
    fn may_go_early(&self, i: usize, work: Work) -> bool {
        let Relations { needs, parents, .. } = &self.slots[i].entry.relations;
        let last_turn = |i: usize| self.slots[i].entry.state.as_ref()?.turns.get(&work);
        let is_loaded = |&parent: &usize| {
            let Slot { entry, is_copied, .. } = &self.slots[parent];
            let is_writable = |state: &State| state.is_loaded() && state.fills().is_empty() && !entry.has_slow_change;
            *is_copied || entry.state.as_ref().is_some_and(is_writable)
        };
        let goes_first = |&parent: &usize| {
            let is_waiting = self.slots[parent].entry.passed_over.contains(&work) && self.due(parent, work).is_some();
            work == Work::Changes && is_waiting && last_turn(parent) <= last_turn(i)
        };
        (work == Work::Deletes || needs.iter().all(is_loaded)) && !parents.iter().any(goes_first)
    }

    fn has_to_catch_up(&self, i: usize) -> bool {
        let Slot { entry, ended, catches_up_again, .. } = &self.slots[i];
        let is_running = entry.state.is_some() && !entry.has_failed && !entry.waits;
        is_running
            && !entry.relations.loose_children.is_empty()
            && (*catches_up_again || !ended.contains(&Work::CatchUp))
    }

    /// Says whether a table is about to check its keys. A check that goes on from an earlier turn does not count.
    fn checks_soon(&self, i: usize) -> bool {
        let is_fresh =
            |state: &State| !state.resumes(Sweep::Keys, self.now) && !self.slots[i].ended.contains(&Work::Check);
        self.due(i, Work::Check).is_some()
            && !self.slots[i].rests.contains(&Work::Check)
            && self.slots[i].entry.state.as_ref().is_some_and(is_fresh)
    }

    /// Returns the time that the table's children are current to. One that has failed holds nothing back.
    fn children_to(&self, i: usize) -> Time {
        let children = self.slots[i].entry.relations.children.iter().map(|&child| &self.slots[child].entry);
        let states = children.filter(|child| !child.has_failed).filter_map(|child| child.state.as_ref());
        let waited_for = states.filter(|state| state.rules().follows_deletes() && !state.is_current(self.now));
        waited_for.map(|state| state.current_to().unwrap_or(Time::MIN_UTC)).min().unwrap_or(Time::MAX_UTC)
    }
}
