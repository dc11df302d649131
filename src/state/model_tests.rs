//! A proof by test that runs get somewhere. The real states and the real schedule meet a small model
//! of the two databases, in seeded histories with any budget, crash and retry.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use chrono::TimeDelta;
use fastrand::Rng;
use itertools::Itertools;

use super::{lifecycle::Life, pass::Passes, *};
use crate::{
    job::{Deletes, Mode, Period},
    sql::{Key, KeyRange, Literal, ObjectName},
};

const KEYS: i64 = 12;
/// This is the number of keys in one chunk.
const CHUNK: i64 = 3;

struct Table {
    rules: Rules,
    relations: Relations,
    /// Each key has the time of its last change, which is its value too.
    source: BTreeMap<i64, Time>,
    /// Each key that was deleted has the time of that.
    deleted: BTreeMap<i64, Time>,
    target: BTreeMap<i64, Time>,
    stored: State,
    last_run: Option<Time>,
    every: TimeDelta,
    /// The last run has left it alone, because of `every`.
    has_waited: bool,
    /// The target has to get a column before it gets a row.
    must_change: bool,
    /// These rows have no value in that column yet.
    unfilled: BTreeSet<i64>,
    missing_indexes: usize,
}

struct World {
    rng: Rng,
    now: Time,
    tables: Vec<Table>,
    /// The run has time for this many more chunks.
    budget: usize,
    /// One chunk in this many fails, and is tried again from the stored state.
    fails_one_in: u32,
}

/// A step ends early.
enum Stop {
    OutOfTime,
    TurnOver,
    Failure,
}

fn key(id: i64) -> Key {
    Key(vec![Literal::Int(id)])
}

fn id(key: &Option<Key>) -> Option<i64> {
    key.as_ref().map(|key| if let [Literal::Int(id)] = key.0[..] { id } else { unreachable!() })
}

/// Returns the next keys of a range, and the last of them unless that ends it.
fn chunk(range: &KeyRange) -> (std::ops::RangeInclusive<i64>, Option<Key>) {
    let after = id(&range.after).unwrap_or(0);
    let end = id(&range.through).unwrap_or(KEYS);
    (after + 1..=end.min(after + CHUNK), (after + CHUNK < end).then(|| key(after + CHUNK)))
}

impl Table {
    /// Copies the keys for which `wanted` holds, and returns those that only the target has.
    fn copy(&mut self, keys: std::ops::RangeInclusive<i64>, wanted: impl Fn(&Self, i64) -> bool) -> GoneKeys {
        assert!(!self.must_change && self.unfilled.is_empty(), "a row is written before the target is ready for it");
        let mut gone = GoneKeys::default();
        let keys = keys.filter(|&id| wanted(self, id)).collect_vec();
        for id in keys {
            if let Some(&value) = self.source.get(&id) {
                self.target.insert(id, value);
            } else if self.target.contains_key(&id) {
                gone.extend([key(id)]);
            }
        }
        gone
    }

    /// A table that has to change keeps its stored state until the change is made.
    fn admit(&mut self, now: Time) -> Entry {
        let passed_over = match self.last_run.replace(now) {
            Some(then) if !self.has_waited => self.stored.passed_over(then),
            _ => Vec::new(),
        };
        let mut state = self.stored.clone();
        if self.must_change {
            state.update_fills(&[Fill::new(&ObjectName::default(), &"".into(), Filling::Null)], |_| true);
            state.starts_over(None);
        }
        state.admitted(Layout::default(), self.rules, now);
        let has_time_limit = true;
        state.update_builds(self.missing_indexes, has_time_limit);
        let waits = state == self.stored && state.may_wait(self.every, now);
        if !self.must_change {
            self.stored = state.clone();
        }
        Entry {
            relations: self.relations.clone(),
            waiting_since: state.current_to(),
            state: Some(state),
            has_failed: false,
            waits,
            has_slow_change: self.must_change,
            is_shown: false,
            passed_over,
        }
    }

    /// Says whether the target lacks nothing that the source had done by this time.
    fn is_true_to(&self, time: Time) -> bool {
        // A key check that has a period may be behind by that period.
        let grace = self.rules.key_period().unwrap_or_default();
        let has_changes =
            self.source.iter().all(|(id, &changed)| changed > time || self.target.get(id) == Some(&changed));
        has_changes && self.deleted.iter().all(|(id, &at)| at + grace + grace > time || !self.target.contains_key(id))
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut tables: Vec<Table> = Vec::new();
        for i in 0..rng.usize(1..=3) {
            let mode = rng.choice([Mode::Timestamp, Mode::ChangeTracking, Mode::Compare, Mode::Full]).unwrap();
            let period = |rng: &mut Rng| Period(TimeDelta::minutes(rng.choice([0, 0, 45, 200]).unwrap()));
            let delete_check = period(&mut rng);
            let audit = Some(period(&mut rng)).filter(|period| !period.0.is_zero());
            let rules = Rules {
                is_in_rounds: false,
                mode,
                is_keyed: true,
                deletes: Deletes::Mirror,
                delete_check,
                audit,
                least_rows: 2,
                is_small: rng.u8(..4) == 0,
            };
            let parents = (0..i).filter(|_| rng.bool()).collect_vec();
            let needs = parents.iter().copied().filter(|_| rng.bool()).collect_vec();
            for &parent in &parents {
                tables[parent].relations.children.push(i);
                tables[parent].relations.referenced_by.push(i);
                if !needs.contains(&parent) {
                    tables[parent].relations.loose_children.push(i);
                }
            }
            let group = tables.last().map_or(0, |last| last.relations.group + i32::from(rng.u8(..4) == 0));
            tables.push(Table {
                rules,
                relations: Relations { group, references: parents.clone(), parents, needs, ..Relations::default() },
                source: BTreeMap::new(),
                deleted: BTreeMap::new(),
                target: BTreeMap::new(),
                stored: State::default(),
                last_run: None,
                every: period(&mut rng).0,
                has_waited: false,
                must_change: false,
                unfilled: BTreeSet::new(),
                missing_indexes: 0,
            });
        }
        Self { now: "2026-01-01T00:00:00Z".parse().unwrap(), tables, budget: 0, fails_one_in: rng.u32(3..30), rng }
    }

    fn change_source(&mut self) {
        self.now += TimeDelta::seconds(1);
        for (table, id) in (0..self.tables.len()).cartesian_product(1..=KEYS) {
            let Table { source, deleted, .. } = &mut self.tables[table];
            match self.rng.u8(..8) {
                0 if source.remove(&id).is_some() => {
                    deleted.insert(id, self.now);
                }
                1 | 2 => {
                    source.insert(id, self.now);
                    deleted.remove(&id);
                }
                _ => {}
            }
        }
    }

    fn reached(&self) -> Watermark {
        Watermark {
            end: self.now,
            safe: self.now,
            offset: 0,
            earlier_offset: None,
            rowversion: None,
            tracking_version: None,
            recovery_fork: None,
            database_created: None,
        }
    }

    /// Does a run that has time for this many chunks. Returns whether it exits 0.
    fn run(&mut self, budget: usize) -> bool {
        self.now += TimeDelta::minutes(self.rng.i64(10..40));
        self.budget = budget;
        let now = self.now;
        let workers = self.rng.usize(1..=3);
        let entries = self.tables.iter_mut().map(|table| table.admit(now)).collect_vec();
        let mut states = entries.iter().filter_map(|entry| entry.state.clone()).collect_vec();
        let mut schedule = Schedule::new(entries, now);
        let mut busy = VecDeque::new();
        while self.budget > 0 {
            busy.extend(std::iter::from_fn(|| schedule.next()).take(workers - busy.len()));
            let Some(task) = busy.pop_front() else {
                self.note_waits(&schedule);
                assert!(self.is_current(), "the schedule ended with work left");
                break;
            };
            while let Err(Stop::Failure) = self.work(task, &mut states[task.table]) {
                if !self.tables[task.table].must_change {
                    states[task.table] = self.tables[task.table].stored.clone();
                }
            }
            schedule.ended(task, Some(states[task.table].clone()));
        }
        self.note_waits(&schedule);
        for table in &self.tables {
            assert!(
                table.stored.current_to().is_none_or(|time| table.is_true_to(time)),
                "a table's time is ahead of its rows"
            );
        }
        self.is_current()
    }

    fn note_waits(&mut self, schedule: &Schedule) {
        for (i, table) in self.tables.iter_mut().enumerate() {
            table.has_waited = schedule.waits(i);
        }
    }

    fn is_current(&self) -> bool {
        self.tables.iter().all(|table| table.has_waited || table.stored.is_current(self.now))
    }

    /// The change and the state that goes with it are one transaction, which takes the time of one chunk.
    fn reconcile(&mut self, table: usize, state: &State) -> Result<(), Stop> {
        if self.rng.u32(..self.fails_one_in) == 0 {
            return Err(Stop::Failure);
        }
        let table = &mut self.tables[table];
        table.must_change = false;
        table.unfilled = table.target.keys().copied().collect();
        table.stored = state.as_stored();
        self.budget -= 1;
        if self.budget == 0 { Err(Stop::OutOfTime) } else { Ok(()) }
    }

    fn work(&mut self, task: Task, state: &mut State) -> Result<(), Stop> {
        if self.tables[task.table].must_change {
            self.reconcile(task.table, state)?;
        }
        if task.work == Work::CatchUp {
            return Ok(());
        }
        self.look_at_target(task, state);
        state.had_turn(task.work, self.now);
        while let Some(step) =
            state.next(task.work, self.now).filter(|&step| step != Step::Deletes || state.may_delete(task.children_to))
        {
            // The rows may be committed, and the state that goes with them lost.
            let fails = self.rng.u32(..self.fails_one_in) == 0;
            self.do_chunk(task.table, step, state);
            if step == Step::Fill {
                self.look_at_target(task, state);
            }
            if fails {
                return Err(Stop::Failure);
            }
            state.checkpoint(Baseline::default(), None);
            self.tables[task.table].stored = state.as_stored();
            self.budget -= 1;
            if self.budget == 0 {
                return Err(Stop::OutOfTime);
            }
            if task.turn != Turn::Whole {
                return Err(Stop::TurnOver);
            }
        }
        self.tables[task.table].stored = state.as_stored();
        Ok(())
    }

    fn look_at_target(&self, task: Task, state: &mut State) {
        if !state.fills().is_empty() {
            return;
        }
        if self.tables[task.table].target.is_empty() && task.work == Work::Changes {
            state.found_no_rows();
        } else {
            state.found_rows(self.reached());
        }
    }

    fn do_chunk(&mut self, i: usize, step: Step, state: &mut State) {
        let now = self.now;
        let reached = self.reached();
        let table = &mut self.tables[i];
        match step {
            Step::Load => {
                if state.load_ranges().is_empty() {
                    state.began_load(reached, AppendMarks::default(), vec![KeyRange::default()]);
                    // The start is stored before any row.
                    table.stored = state.as_stored();
                }
                let (keys, last) = chunk(&state.load_ranges()[0]);
                table.copy(keys.clone(), |_, _| true);
                state.loaded_through(0, key(*keys.end()), table.source.range(keys).count() as u64).unwrap();
                if last.is_none() {
                    state.loaded(reached);
                }
            }
            Step::CompareBag => unreachable!("every table here has a key"),
            Step::Replace => {
                table.copy(1..=KEYS, |_, _| true);
                let leaves_deletes = !table.relations.children.is_empty();
                table.target.retain(|id, _| leaves_deletes || table.source.contains_key(id));
                let rows = table.source.len() as u64;
                if leaves_deletes {
                    state.replaced_but_for_deletes(reached, rows);
                } else {
                    state.replaced(reached, rows);
                }
            }
            Step::Changes => {
                let since = state.watermark().unwrap().safe;
                let window = state.window().cloned().unwrap_or(Window {
                    leads_to: reached,
                    last_key: None,
                    rows: 0,
                    parts: 1,
                    part: 0,
                    after: None,
                });
                let (keys, last) = chunk(&KeyRange::after(window.after.clone()));
                let is_listed = |table: &Table, id| {
                    let deleted = if table.rules.mode == Mode::ChangeTracking { table.deleted.get(&id) } else { None };
                    table.source.get(&id).or(deleted).is_some_and(|&at| at >= since)
                };
                state.enters_window(window.clone());
                state.copied_through(key(*keys.end()), table.copy(keys, is_listed), now).unwrap();
                if last.is_none() {
                    state.copied(window.leads_to, AppendMarks::default(), now);
                }
            }
            Step::Sweep(sweep, budget) => {
                let (keys, last) = chunk(&state.sweeps(sweep, budget, now));
                let rows = table.source.range(keys.clone()).count() as u64;
                let differs = |table: &Table, id| {
                    sweep != Sweep::Keys || table.source.contains_key(&id) != table.target.contains_key(&id)
                };
                state.compared_through(sweep, last, rows, table.copy(keys, differs), now).unwrap();
            }
            Step::Deletes => {
                let set = &state.pending_deletes()[0];
                let listed = set.finds.keys.iter().filter_map(|key| id(&Some(key.clone()))).collect_vec();
                let (keys, last) = chunk(&set.range);
                let is_gone = |id: &i64| keys.contains(id) && (!set.finds.are_listed() || listed.contains(id));
                table.target.retain(|id, _| !is_gone(id) || table.source.contains_key(id));
                state.deleted(last, 0).unwrap();
            }
            Step::Fill => {
                let (keys, last) = chunk(&KeyRange::after(state.fills()[0].after.clone()));
                table.unfilled.retain(|id| !keys.contains(id));
                state.filled_through(last).unwrap();
            }
            Step::Build => {
                // An attempt that has lost only its answer finds the index there.
                table.missing_indexes = table.missing_indexes.min(state.builds_owed() - 1);
                state.built();
            }
            Step::Prune => unreachable!("none is owed"),
        }
    }
}

impl State {
    /// Leaves out what only the run in progress knows, as storing it does.
    fn as_stored(&self) -> Self {
        let mut stored = self.clone();
        if let Life::Following { keys: passes, .. } | Life::Comparing { compare: passes, .. } = &mut stored.life {
            let is_owed = passes.is_owed;
            *passes = Passes::new(passes.done_to, passes.pass.take());
            passes.is_owed = is_owed;
        }
        stored
    }
}

fn for_seeds(history: impl Fn(World) + std::panic::RefUnwindSafe) {
    for seed in 0..std::env::var("STAGECOPY_TEST_HISTORIES").map_or(400, |seeds| seeds.parse().unwrap()) {
        assert!(std::panic::catch_unwind(|| history(World::new(seed))).is_ok(), "seed {seed} failed");
    }
}

/// A busy past, with runs of any length and now and then a new plan, column or index.
fn with_a_past(mut world: World) -> World {
    for _ in 0..world.rng.usize(..8) {
        world.change_source();
        let table = world.rng.usize(..world.tables.len() * 3);
        let budget = world.rng.usize(..30);
        if let Some(table) = world.tables.get_mut(table) {
            match world.rng.u8(..3) {
                0 => table.stored.starts_over(None),
                1 => table.must_change = true,
                _ => table.missing_indexes += 2,
            }
        }
        world.run(budget);
    }
    world.change_source();
    world
}

#[test]
fn once_the_source_is_quiet_the_target_becomes_equal() {
    for_seeds(|world| {
        let mut world = with_a_past(world);
        let most = world.rng.usize(1..8);
        let is_equal = |world: &World| {
            world
                .tables
                .iter()
                .all(|table| table.source == table.target && !table.must_change && table.missing_indexes == 0)
        };
        let runs = (0..400).find(|_| {
            let budget = world.rng.usize(1..=most);
            world.run(budget);
            is_equal(&world)
        });
        assert!(runs.is_some(), "400 runs were not enough");
    });
}

#[test]
fn on_a_busy_source_the_time_of_every_table_keeps_moving() {
    for_seeds(|world| {
        let mut world = with_a_past(world);
        let most = world.rng.usize(1..8);
        for _ in 0..2 {
            let since = world.now;
            let runs = (0..600).find(|_| {
                world.change_source();
                let budget = world.rng.usize(1..=most);
                world.run(budget);
                world.tables.iter().all(|table| table.stored.current_to() > Some(since))
            });
            assert!(runs.is_some(), "a table's time stood still for 600 runs");
        }
    });
}

#[test]
fn exit_0_leaves_no_delete_pending() {
    for_seeds(|world| {
        let mut world = with_a_past(world);
        for budget in [world.rng.usize(..40), usize::MAX] {
            let is_ok = world.run(budget);
            assert!(is_ok || budget < usize::MAX, "a run with no time limit did not end");
            if !is_ok {
                continue;
            }
            for table in world.tables.iter().filter(|table| !table.has_waited) {
                assert!(
                    table.stored.pending_deletes().is_empty() && table.stored.current_to() == Some(world.now),
                    "{:?}",
                    table.stored
                );
                assert!(
                    table.rules.key_period().is_some_and(|period| !period.is_zero()) || table.source == table.target
                );
            }
        }
    });
}
