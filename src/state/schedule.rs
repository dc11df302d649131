//! Whose turn it is.
//!
//! Work that the last run passed over gets one chunk first, the longest waiting before the others.
//! That alone keeps every table and every kind of work moving, however little time a run has. The
//! rest of the run goes by [`Rank`].

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::{Budget, State, Step, Sweep, Time, Work};

/// How a table is tied to others. Each list holds places in the plan.
#[derive(Debug, Clone, Default)]
pub struct Relations {
    pub group: i32,
    /// These earlier tables are its parents on either side.
    pub parents: Vec<usize>,
    /// Those of them that it cannot do without, since the target has the foreign key.
    pub needs: Vec<usize>,
    /// These tables reference it on either side, and their deletes come first.
    pub children: Vec<usize>,
    /// These reference it in the source, with no foreign key in the target to keep them whole.
    pub loose_children: Vec<usize>,
    /// These are all its parents and all its children on either side, in a cycle too.
    pub references: Vec<usize>,
    pub referenced_by: Vec<usize>,
    /// The tables that have this are copied together or not at all, since they are read as one.
    pub is_in_step: bool,
}

/// A table as a run finds it.
pub struct Entry {
    pub relations: Relations,
    /// It is `None` for a table that the run does not copy.
    pub state: Option<State>,
    pub has_failed: bool,
    /// Its `every` is not over, so it is left alone unless another table needs it.
    pub waits: bool,
    /// Its first turn begins with a change to its target that reads every row.
    pub has_slow_change: bool,
    /// Its view shows a load.
    pub is_shown: bool,
    pub passed_over: Vec<Work>,
    /// Since this time it has been neither current nor begun on.
    pub waiting_since: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// The step goes on to its end, or to the run's.
    Whole,
    Chunk,
    /// A chunk that has the whole run before it. It counts as a turn even if it never ends, or it
    /// would come first in every run.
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

/// Within a rank, the one that has waited longest goes first.
type Bid = (Rank, Option<Time>, Work, usize);

struct Slot {
    entry: Entry,
    bid: Option<Bid>,
    is_busy: bool,
    /// Its changes are done for this run, or will not be.
    is_copied: bool,
    lacks_changes: bool,
    ended: BTreeSet<Work>,
    /// This work has had its slice of the round.
    rests: BTreeSet<Work>,
    /// Its children have brought rows since it last caught up with them.
    catches_up_again: bool,
    /// These tables may have to wait for it.
    followers: Vec<usize>,
}

pub struct Schedule {
    now: Time,
    slots: Vec<Slot>,
    bids: BTreeSet<Bid>,
    /// This counts the tables of each group that are not copied.
    uncopied: BTreeMap<i32, usize>,
    has_begun: bool,
    /// Each is a table that is left out, and the parent that was not copied.
    pub skipped: Vec<(usize, usize)>,
}

impl Schedule {
    pub fn new(entries: Vec<Entry>, now: Time) -> Self {
        let slot = |entry: Entry| Slot {
            lacks_changes: entry.has_failed,
            entry,
            bid: None,
            is_busy: false,
            is_copied: false,
            ended: BTreeSet::new(),
            rests: BTreeSet::new(),
            catches_up_again: false,
            followers: Vec::new(),
        };
        let mut slots: Vec<_> = entries.into_iter().map(slot).collect();
        let mut uncopied = BTreeMap::new();
        for i in 0..slots.len() {
            let Relations { group, parents, children, .. } = slots[i].entry.relations.clone();
            parents.iter().chain(&children).for_each(|&other| slots[other].followers.push(i));
            *uncopied.entry(group).or_default() += 1;
        }
        let mut schedule = Self { now, slots, bids: BTreeSet::new(), uncopied, has_begun: false, skipped: Vec::new() };
        let is_due = |slot: &Slot| slot.entry.relations.is_in_step && !slot.entry.waits;
        if schedule.slots.iter().any(is_due) {
            schedule.slots.iter_mut().for_each(|slot| slot.entry.waits &= !slot.entry.relations.is_in_step);
        }
        schedule.review((0..schedule.slots.len()).collect());
        schedule
    }

    pub fn waits(&self, table: usize) -> bool {
        self.slots[table].entry.waits
    }

    /// Has a table copied although it was waiting.
    pub fn wake(&mut self, table: usize) {
        let woken = self.stir(table);
        self.review(woken);
    }

    /// Returns the tables whose bids are out of date now.
    fn stir(&mut self, table: usize) -> BTreeSet<usize> {
        let Entry { waits, relations, .. } = &self.slots[table].entry;
        let woken: Vec<_> = match (waits, relations.is_in_step) {
            (false, _) => Vec::new(),
            (true, false) => vec![table],
            (true, true) => (0..self.slots.len()).filter(|&i| self.slots[i].entry.relations.is_in_step).collect(),
        };
        let mut affected = BTreeSet::new();
        for i in woken {
            let slot = &mut self.slots[i];
            slot.entry.waits = false;
            *self.uncopied.entry(slot.entry.relations.group).or_default() +=
                usize::from(std::mem::take(&mut slot.is_copied));
            affected.extend(slot.followers.iter().copied().chain([i]));
        }
        affected
    }

    /// Gives a task's work no further turn in this run. It comes before [`Self::ended`].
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
        entry.state.as_ref().filter(|_| self.has_caught_up(table) && !entry.has_failed && !entry.waits).is_some_and(
            |state| {
                self.due(table, Work::Changes).is_none() && !state.has_due_deletes(self.children_to(table), self.now)
            },
        )
    }

    /// Returns the task for a free worker, or `None` if there is none until another has ended.
    pub fn next(&mut self) -> Option<Task> {
        let (rank, _, work, table) = self.bids.pop_first()?;
        (self.slots[table].bid, self.slots[table].is_busy) = (None, true);
        let turn = match rank {
            Rank::PassedOver if self.has_begun => Turn::Chunk,
            Rank::PassedOver => Turn::FirstChunk,
            _ => Turn::Whole,
        };
        Some(Task { table, work, turn, children_to: self.children_to(table) })
    }

    /// Takes in the table's state after a task, or with `None` that the task has failed.
    pub fn ended(&mut self, task: Task, state: Option<State>) {
        let slot = &mut self.slots[task.table];
        (self.has_begun, slot.is_busy) = (true, false);
        slot.entry.has_slow_change = false;
        slot.entry.passed_over.retain(|&work| work != task.work);
        slot.ended.extend((task.turn == Turn::Whole).then_some(task.work));
        match state {
            Some(state) => slot.entry.state = Some(state),
            None => (slot.entry.has_failed, slot.lacks_changes) = (true, task.work == Work::Changes),
        }
        slot.catches_up_again &= task.work != Work::CatchUp;
        let followers = slot.followers.clone();
        for &other in followers.iter().filter(|_| matches!(task.work, Work::Changes | Work::Check | Work::CatchUp)) {
            let Slot { entry, ended, catches_up_again, .. } = &mut self.slots[other];
            *catches_up_again |= ended.contains(&Work::CatchUp) && entry.relations.children.contains(&task.table);
        }
        let affected = [task.table].into_iter().chain(followers).collect();
        self.review(affected);
    }

    /// Renews the bids of these tables, and of those that this frees.
    fn review(&mut self, mut tables: BTreeSet<usize>) {
        while let Some(i) = tables.pop_first() {
            // Rows can go only once their children have.
            if self.due(i, Work::Deletes).is_some() {
                self.slots[i]
                    .entry
                    .relations
                    .referenced_by
                    .clone()
                    .into_iter()
                    .for_each(|child| tables.extend(self.stir(child)));
            }
            let lacking = self.slots[i].entry.relations.needs.iter().find(|&&parent| self.slots[parent].lacks_changes);
            if let Some(&parent) = lacking.filter(|_| !self.slots[i].is_busy && self.due(i, Work::Changes).is_some()) {
                self.skipped.push((i, parent));
                (self.slots[i].entry.has_failed, self.slots[i].lacks_changes) = (true, true);
            }
            let is_done = self.due(i, Work::Changes).is_none() || self.has_sliced_changes(i);
            if !self.slots[i].is_copied && !self.slots[i].is_busy && is_done {
                self.slots[i].is_copied = true;
                tables.extend(&self.slots[i].followers);
                let group = self.slots[i].entry.relations.group;
                *self.uncopied.entry(group).or_default() -= 1;
                if self.uncopied[&group] == 0 {
                    self.uncopied.remove(&group);
                    tables.extend(0..self.slots.len());
                }
            }
            let bid = Work::ALL.iter().filter(|_| !self.slots[i].is_busy).filter_map(|&work| self.bid(i, work)).min();
            std::mem::replace(&mut self.slots[i].bid, bid).inspect(|old| _ = self.bids.remove(old));
            self.bids.extend(bid);
        }
    }

    /// A failure ends a table's work, except that one outside its changes does not keep those back.
    fn due(&self, i: usize, work: Work) -> Option<Step> {
        let Slot { entry, lacks_changes, .. } = &self.slots[i];
        let goes_on = if work == Work::Changes { !lacks_changes } else { !entry.has_failed };
        entry.state.as_ref().filter(|_| goes_on && !entry.waits)?.next(work, self.now)
    }

    /// A table whose changes go on in the next round must not hold up those that can do without them.
    fn has_sliced_changes(&self, i: usize) -> bool {
        let Slot { entry, rests, followers, .. } = &self.slots[i];
        let is_needed = followers.iter().any(|&other| self.slots[other].entry.relations.needs.contains(&i));
        rests.contains(&Work::Changes) && (!is_needed || entry.state.as_ref().is_some_and(State::is_loaded))
    }

    fn bid(&self, i: usize, work: Work) -> Option<Bid> {
        let slot = Some(&self.slots[i]).filter(|slot| !slot.rests.contains(&work))?;
        let now = self.now;
        let (state, Relations { group, parents, needs, children, loose_children, .. }) =
            (slot.entry.state.as_ref()?, &slot.entry.relations);
        if work == Work::CatchUp {
            let is_quiet = |&child: &usize| {
                // A check that spans runs is not waited for, or the table could never be published.
                let is_long =
                    self.slots[child].entry.state.as_ref().is_some_and(|state| state.resumes(Sweep::Keys, now));
                let is_checked = self.due(child, Work::Check).is_none() || is_long && !slot.catches_up_again;
                self.slots[child].is_copied && is_checked && !self.has_to_catch_up(child) || self.may_pass(i, child)
            };
            let mut waited_for = loose_children.iter().filter(|child| children.contains(child));
            let is_ready = self.has_to_catch_up(i) && slot.is_copied && waited_for.all(is_quiet);
            return is_ready.then_some((Rank::Deletes, None, work, i));
        }
        let step = self.due(i, work)?;
        let last_turn = state.turns.get(&work).copied();
        if work == Work::Deletes && !state.may_delete(self.children_to(i)) {
            return None;
        }
        if slot.entry.passed_over.contains(&work) {
            return self.may_go_early(i, work, needs, parents).then_some((Rank::PassedOver, last_turn, work, i));
        }

        let is_long = slot.entry.has_slow_change
            || slot.ended.contains(&work) && work != Work::Deletes
            || match step {
                Step::Sweep(sweep, budget) => budget == Budget::ToTheEnd && state.resumes(sweep, now),
                Step::Load => !state.load_ranges().is_empty(),
                Step::Fill => state.fills()[0].after.is_some(),
                Step::Changes => state.window().is_some_and(|window| window.leads_to.end != now),
                _ => false,
            };
        let rank = |usual| if is_long { (Rank::Long, last_turn) } else { (usual, slot.entry.waiting_since) };
        let (is_ready, (rank, since)) = match work {
            Work::Changes => {
                let is_out_of_the_way = |parent: &usize| {
                    self.slots[*parent].is_copied || !needs.contains(parent) && self.may_pass(i, *parent)
                };
                let is_its_group = self.uncopied.keys().next().is_none_or(|lowest| lowest >= group);
                (is_its_group && parents.iter().all(is_out_of_the_way), rank(Rank::Changes))
            }
            // What an audit has found waits for what the audits of the children find.
            Work::Deletes
                if state.rules().key_period() != Some(TimeDelta::zero()) && slot.ended.contains(&Work::Audit) =>
            {
                let is_idle = |&child: &usize| [Work::Audit, work].iter().all(|&work| self.due(child, work).is_none());
                (children.iter().all(is_idle), (Rank::Deletes, None))
            }
            Work::Deletes => (true, (Rank::Deletes, None)),
            // Lines that are checked after their headers are found gone whenever those are.
            Work::Check => {
                (slot.is_copied && parents.iter().all(|&parent| !self.checks_soon(parent)), rank(Rank::Check))
            }
            Work::Audit => (self.uncopied.is_empty() && self.due(i, Work::Check).is_none(), (Rank::Audit, last_turn)),
            Work::Prune => (slot.is_copied, (Rank::Prune, last_turn)),
            _ => (slot.is_copied, (Rank::Build, last_turn)),
        };
        // The audit of a small table finds the deletes too, and costs no more than its key check would.
        let audits_instead = matches!(step, Step::Sweep(Sweep::Keys, _))
            && state.rules().is_small
            && self.uncopied.is_empty()
            && self.due(i, Work::Audit).is_some();
        let audits_instead = audits_instead && !slot.rests.contains(&Work::Audit);
        is_ready.then_some((rank, since, if audits_instead { Work::Audit } else { work }, i))
    }

    /// A first load may take many runs, and a table that reports read already must not stand still for all of them.
    fn may_pass(&self, i: usize, other: usize) -> bool {
        let is_loaded = |i: usize| self.slots[i].entry.state.as_ref().is_some_and(State::is_loaded);
        self.slots[i].entry.is_shown && is_loaded(i) && !is_loaded(other)
    }

    /// A table cannot go before the first load of a parent that it needs, and does not overtake a
    /// parent that has waited as long.
    fn may_go_early(&self, i: usize, work: Work, needs: &[usize], parents: &[usize]) -> bool {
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
