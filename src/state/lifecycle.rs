//! A table's life. Only the transitions here change it.
//!
//! ```text
//!            began_load             loaded
//!   Empty --------------> Loading ----------> Following <---.
//!     |                      |                    |         | ended_sweep
//!     | found rows           | starts_over        | starts_over, owes_compare
//!     '----------------------+--------------------+---> Comparing
//! ```
//!
//! Any state becomes `Empty` when a run finds no rows in the target. A table whose rows are replaced whole goes
//! from `Empty` or `Comparing` to `Following` in one step, `replaced`.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{
    Baseline, Budget, DeleteSet, Fill, Filling, GoneKeys, HistoryRange, Layout, Renames, Rules, SentinelRow, Sweep,
    Time, Watermark, Work,
    deletes::{Finder, PendingDeletes},
    load_times::LoadTimes,
    pass::{Pace, Passes},
};
use crate::{
    job::{Deletes, Mode},
    sql::{Constants, Key, KeyRange, Stuck},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    #[serde(flatten)]
    pub(super) layout: Layout,
    /// This is `None` until a run has admitted the table.
    pub(super) rules: Option<Rules>,
    pub(super) life: Life,
    /// These come before all other work, since every write relies on their columns.
    pub(super) fills: Vec<Fill>,
    pub(super) deletes: PendingDeletes,
    pub(super) builds: Builds,
    /// Pruning is owed: the history may still have versions that this load or an earlier one has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) prunes_through: Option<i64>,
    #[serde(default, skip_serializing_if = "LoadTimes::is_empty")]
    pub(super) load_times: LoadTimes,
    /// The target had rows when we first met it, and they are not yet known to be the source's.
    pub(super) inherited: bool,
    /// The number of rows at the last count.
    pub(super) rows: u64,
    /// This is the last run in which each kind of work had a turn.
    pub(super) turns: BTreeMap<Work, Time>,
    /// The table was current to this time when the state was stored. The control row has a column for it, for people to
    /// read, so it is not in the JSON.
    #[serde(skip)]
    pub(super) was_current_to: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Life {
    /// The target has none of the job's rows.
    #[default]
    Empty,
    /// A first load has these ranges left. The changes since it began follow when it is done.
    Loading { changes: ChangeCursor, rest: Vec<KeyRange> },
    /// Rows may be missing that no change would bring, so all are compared. Changes are copied meanwhile.
    Comparing { changes: ChangeCursor, compare: Passes },
    /// The target has every row as of the watermark, except for what only the key check and the audit can find.
    Following { changes: ChangeCursor, keys: Passes, audit: Passes },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ChangeCursor {
    pub watermark: Watermark,
    pub window: Option<Window>,
    pub append: AppendMarks,
    /// The last window had this many rows. The overlap of the next window may hold them again.
    #[serde(default)]
    pub last_rows: u64,
}

/// A pass over the changes since the watermark.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The table has this watermark once the pass is over.
    pub leads_to: Watermark,
    /// This was the target's highest key when the pass began.
    pub last_key: Option<Key>,
    /// The pass consists of this many reads. Those before `part` are done, and `part` is done up to `after`.
    pub parts: usize,
    pub part: usize,
    pub after: Option<Key>,
    /// In a table with no key, this counts the source's rows that the pass has read so far.
    #[serde(default)]
    pub rows: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppendMarks {
    /// The source's highest key at the last run.
    pub highest: Option<Key>,
    /// No key up to this one can still commit.
    pub settled: Option<Key>,
    /// The next key to settle, and a moment by which it had been handed out.
    pub settling: Option<(Key, Time)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Builds {
    pub owed: usize,
    /// The next build has had a whole run to itself, and did not end in that run.
    pub outlasted_a_run: bool,
    /// Readers have kept the next build from getting its lock, so it waits for another run.
    #[serde(skip)]
    pub is_put_off: bool,
}

impl Builds {
    pub fn is_due(&self) -> bool {
        self.owed > 0 && !self.outlasted_a_run && !self.is_put_off
    }
}

impl ChangeCursor {
    pub fn since(watermark: Watermark) -> Self {
        Self { watermark, window: None, append: AppendMarks::default(), last_rows: 0 }
    }
}

/// What is known of the table.
impl State {
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn rules(&self) -> Rules {
        self.rules.unwrap_or_default()
    }

    /// Says whether the state is of an earlier format, or of another tool.
    pub fn is_adopted(&self) -> bool {
        self.rules.is_none()
    }

    pub fn is_inherited(&self) -> bool {
        self.inherited
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn baseline(&self) -> Baseline {
        self.deletes.baseline
    }

    pub fn fills(&self) -> &[Fill] {
        &self.fills
    }

    pub fn builds_owed(&self) -> usize {
        self.builds.owed
    }

    pub fn prunes_through(&self) -> Option<i64> {
        self.prunes_through
    }

    /// Lists the deletes that are still to be made. Those that a guard has refused are not among them.
    pub fn pending_deletes(&self) -> &[DeleteSet] {
        &self.deletes.sets
    }

    pub fn watermark(&self) -> Option<&Watermark> {
        Some(&self.changes()?.watermark)
    }

    pub fn window(&self) -> Option<&Window> {
        self.changes()?.window.as_ref()
    }

    pub fn append_marks(&self) -> AppendMarks {
        self.changes().map(|changes| changes.append.clone()).unwrap_or_default()
    }

    pub fn rows_of_last_window(&self) -> u64 {
        self.changes().map_or(0, |changes| changes.last_rows)
    }

    /// Returns what is left of a first load.
    pub fn load_ranges(&self) -> &[KeyRange] {
        if let Life::Loading { rest, .. } = &self.life { rest } else { &[] }
    }

    /// Says whether a compare of all rows is owed.
    pub fn is_comparing(&self) -> bool {
        matches!(self.life, Life::Comparing { .. })
    }

    pub fn is_loaded(&self) -> bool {
        matches!(self.life, Life::Comparing { .. } | Life::Following { .. })
    }

    /// Returns the keys that a sweep has left, and how many rows it has compared, if it is under way.
    pub fn cursor(&self, sweep: Sweep) -> Option<(&KeyRange, u64)> {
        self.passes(sweep)?.pass.as_ref().map(|pass| (&pass.rest, pass.compared))
    }

    /// Returns the time from which the audit's period runs.
    pub fn audited_to(&self) -> Option<Time> {
        self.passes(Sweep::Audit)?.done_to
    }

    pub(super) fn changes(&self) -> Option<&ChangeCursor> {
        match &self.life {
            Life::Loading { changes, .. } | Life::Comparing { changes, .. } | Life::Following { changes, .. } => {
                Some(changes)
            }
            Life::Empty => None,
        }
    }

    fn changes_mut(&mut self) -> &mut ChangeCursor {
        match &mut self.life {
            Life::Loading { changes, .. } | Life::Comparing { changes, .. } | Life::Following { changes, .. } => {
                changes
            }
            Life::Empty => unreachable!("an empty table has no changes"),
        }
    }

    /// In mode `compare`, the regular compare stands in for the key check.
    pub(super) fn passes(&self, sweep: Sweep) -> Option<&Passes> {
        match (&self.life, sweep) {
            (Life::Following { audit, .. }, Sweep::Audit) => Some(audit),
            (Life::Following { keys, .. }, _) => Some(keys),
            (Life::Comparing { compare, .. }, Sweep::Compare | Sweep::Keys) => Some(compare),
            _ => None,
        }
    }

    fn passes_mut(&mut self, sweep: Sweep) -> &mut Passes {
        match (&mut self.life, sweep) {
            (Life::Following { audit, .. }, Sweep::Audit) => audit,
            (Life::Following { keys: passes, .. } | Life::Comparing { compare: passes, .. }, _) => passes,
            _ => unreachable!("only a loaded table is swept"),
        }
    }

    pub(super) fn pace(&self, sweep: Sweep) -> Pace {
        let rules = self.rules();
        let period = match (&self.life, sweep) {
            (Life::Comparing { .. }, _) => None,
            (_, Sweep::Audit) => rules.audit_period(),
            _ => rules.key_period(),
        };
        Pace { period, rows: self.rows, least_rows: rules.least_rows }
    }

    /// The one rule for the time that a table is current to: the start of its last pass over the
    /// changes, or of the last key check that its settings ask for if that is earlier. Either counts
    /// only once its deletes are made.
    pub fn current_to(&self) -> Option<Time> {
        // `None` is less than any time, so one set that holds the table at no time decides.
        let held_at = self.deletes.sets.iter().map(|set| set.holds_at);
        let reached = held_at.fold(self.time_of_passes(), Option::min);
        let latest = self.watermark().map_or(Time::MAX_UTC, |watermark| watermark.end);
        reached.max(self.was_current_to).map(|at| at.min(latest))
    }

    /// Returns the time that the table would be current to if no delete were pending.
    fn time_of_passes(&self) -> Option<Time> {
        if self.rules.is_none() || !self.fills.is_empty() || self.deletes.were_refused {
            return None;
        }
        let keys_checked_to = self.passes(Sweep::Keys)?.good_until(self.pace(Sweep::Keys))?;
        Some(keys_checked_to.min(self.watermark()?.end))
    }
}

/// The transitions of admission.
impl State {
    /// A target that we meet for the first time.
    pub fn new(has_rows: bool) -> Self {
        Self { inherited: has_rows, ..Self::default() }
    }

    /// A target that another tool has kept up to this watermark.
    pub fn adopted(layout: Layout, watermark: Watermark, rows: u64) -> Self {
        let changes = ChangeCursor::since(watermark);
        let audit = Passes::default();
        Self {
            layout,
            life: Life::Following { changes, keys: Passes::owed(), audit },
            rows,
            inherited: true,
            ..Self::default()
        }
    }

    /// Takes this run's plan and settings.
    pub fn admitted(&mut self, layout: Layout, rules: Rules, now: Time) {
        let earlier = self.rules.replace(rules).unwrap_or(rules);
        self.layout = layout;
        if !rules.follows_deletes() {
            self.deletes.sets.clear();
            self.deletes.were_refused = false;
        } else if !earlier.follows_deletes() {
            self.owes_key_check();
        }
        let has_marks = self.layout.shaping.deleted_column.is_some() && rules.is_keyed;
        if rules.deletes != Deletes::Mirror || !has_marks {
            self.deletes.sets.retain(|set| !set.is_marked_rows());
        } else if earlier.deletes != Deletes::Mirror {
            self.add_deletes(Finder::Marks, now, now, KeyRange::default(), GoneKeys::counted(0));
        }
        if let Life::Following { keys, audit, .. } = &mut self.life {
            audit.done_to.get_or_insert(now);
            if !rules.is_keyed {
                keys.is_owed = false;
            }
        }
    }

    /// The plan or the source has changed, so no cursor holds, and no row can be relied on. `watermark` replaces the
    /// stored one, if the changes cannot be found from that.
    pub fn starts_over(&mut self, watermark: Option<Watermark>) {
        for fill in &mut self.fills {
            fill.after = None;
        }
        self.deletes.discard();
        for set in &mut self.deletes.sets {
            set.range = KeyRange::default();
        }
        if let Some(&earlier) = self.watermark() {
            self.life =
                Life::Comparing { changes: ChangeCursor::since(watermark.unwrap_or(earlier)), compare: Passes::owed() };
        }
    }

    /// Changes were missed. A compare that is under way goes on, and another follows it.
    pub fn owes_compare(&mut self, watermark: Option<Watermark>) {
        match &mut self.life {
            Life::Empty => return,
            Life::Comparing { compare, .. } => compare.owe(),
            Life::Loading { changes, .. } | Life::Following { changes, .. } => {
                self.life = Life::Comparing { changes: changes.clone(), compare: Passes::owed() }
            }
        }
        if let Some(watermark) = watermark {
            *self.changes_mut() = ChangeCursor::since(watermark);
        }
    }

    pub fn owes_key_check(&mut self) {
        if self.is_loaded() && self.rules().is_keyed {
            self.passes_mut(Sweep::Keys).owe();
        }
    }

    /// The target has lost values, so it is not current to any time until a compare has brought them back.
    pub fn lost_values(&mut self) {
        self.owes_compare(None);
        self.was_current_to = None;
        for set in &mut self.deletes.sets {
            set.holds_at = None;
        }
    }

    /// The job's constants have changed. The rows that they stand for are as unknown as those of a new target.
    pub fn inherits(&mut self, has_rows: bool) {
        self.inherited = has_rows;
        self.lost_values();
    }

    /// Follows columns that have been renamed in the target.
    pub fn renamed(&mut self, renames: &Renames) {
        self.layout.follow(renames);
        for fill in &mut self.fills {
            fill.column = renames.new_name(&fill.column);
        }
    }

    /// Gives up the fills in the rows of a retired database that has these constants.
    pub fn drops_fills_of_retired(&mut self, constants: &Constants) {
        self.fills.retain(|fill| fill.of_retired.as_ref() != Some(constants));
    }

    /// Keeps the fills that can still be made, and adds these.
    pub fn update_fills(&mut self, fills: &[Fill], is_possible: impl Fn(&Fill) -> bool) {
        self.fills.retain(is_possible);
        self.fills.extend_from_slice(fills);
        // The constants are filled first, since the other fills find the job's rows by them.
        self.fills.sort_by_key(|fill| fill.with != Filling::Constant);
    }

    /// A build that has outlasted a run is tried again only in a run that has no time limit.
    pub fn update_builds(&mut self, owed: usize, has_time_limit: bool) {
        let outlasted_a_run = self.builds.outlasted_a_run && has_time_limit && owed > 0;
        self.builds = Builds { owed, outlasted_a_run, is_put_off: false };
    }

    /// Another job or database is making the target's builds.
    pub fn leaves_builds_to_others(&mut self) {
        self.builds = Builds::default();
    }

    /// Records that the loads before `load` are over. Returns the last load that this state knows to be older than
    /// `retention`.
    pub fn expires_loads(&mut self, load: i64, now: Time, retention: TimeDelta) -> Option<i64> {
        match self.layout.history_range {
            HistoryRange::Kept { .. } => self.load_times.expire(load - 1, now, retention),
            HistoryRange::Unknown | HistoryRange::NotKept => None,
        }
    }

    /// The history's range is shortened before any version is deleted, so that the range never has a load whose
    /// versions are gone.
    pub fn owes_pruning(&mut self, through: Option<i64>) {
        match (&mut self.layout.history_range, through) {
            (HistoryRange::Kept { from_load, sentinel }, Some(through)) if through > *from_load => {
                *from_load = through;
                self.prunes_through = Some(through);
                // The version that shows an older sentinel row's delete may be pruned too.
                sentinel.take_if(|sentinel| sentinel.load < through);
            }
            (HistoryRange::Kept { .. }, Some(_)) => {}
            _ => self.prunes_through = None,
        }
    }

    pub fn build_outlasted_a_run(&self) -> bool {
        self.builds.outlasted_a_run
    }
}

/// The transitions of a run.
impl State {
    /// Records that the target has no live row of the job.
    pub fn found_no_rows(&mut self) {
        // A first load that has yet to commit a row keeps its ranges, which may have been costly to find.
        if matches!(self.life, Life::Loading { .. }) && self.rows == 0 {
            return;
        }
        if self.rows > 0 {
            self.lost_values();
        }
        self.deletes.discard();
        self.life = Life::Empty;
        self.rows = 0;
    }

    /// Records that the target has a live row of the job. `reached` is this run's watermark.
    pub fn found_rows(&mut self, reached: Watermark) {
        match &self.life {
            Life::Empty => {
                self.life = Life::Comparing { changes: ChangeCursor::since(reached), compare: Passes::owed() }
            }
            // In mode `compare` the compare finds the changes, so no window would move the watermark.
            Life::Comparing { .. } | Life::Following { .. }
                if self.rules().mode == Mode::Compare && self.rules().is_keyed =>
            {
                self.changes_mut().watermark = reached
            }
            _ => {}
        }
    }

    pub fn had_turn(&mut self, work: Work, now: Time) {
        self.turns.insert(work, now);
    }

    /// Moves the cursor of the first fill, or with `None` ends it.
    pub fn filled_through(&mut self, key: Option<Key>) -> Result<(), Stuck> {
        let Some(key) = key else {
            self.fills.remove(0);
            return Ok(());
        };
        let mut rest = KeyRange::after(self.fills[0].after.take());
        rest.advance(key)?;
        self.fills[0].after = rest.after;
        Ok(())
    }

    /// The watermark is taken before a row is read, so that however late the load ends, the next
    /// window brings all that has changed behind its cursors.
    pub fn began_load(&mut self, watermark: Watermark, append: AppendMarks, ranges: Vec<KeyRange>) {
        self.life = Life::Loading { changes: ChangeCursor { append, ..ChangeCursor::since(watermark) }, rest: ranges };
        self.inherited = false;
        self.deletes.were_refused = false;
    }

    pub fn loaded_through(&mut self, range: usize, key: Key, rows: u64) -> Result<(), Stuck> {
        let Life::Loading { rest, .. } = &mut self.life else { unreachable!("a load is under way") };
        self.rows += rows;
        rest[range].advance(key)
    }

    /// Ends the first load. `reached` is this run's watermark.
    pub fn loaded(&mut self, reached: Watermark) {
        let changes = self.changes_mut().clone();
        self.begin_following(changes.watermark.end, changes);
        self.found_rows(reached);
    }

    /// Enters `Following`. Every row is as the source had it at `as_of` or later.
    fn begin_following(&mut self, as_of: Time, changes: ChangeCursor) {
        self.life = Life::Following { changes, keys: Passes::done(as_of), audit: Passes::done(as_of) };
    }

    /// Begins the first load of a table with no key. That is a compare like any other, since such a table can start
    /// from any part of its rows.
    pub fn began_bag(&mut self, reached: Watermark) {
        if !self.is_loaded() {
            self.life = Life::Comparing { changes: ChangeCursor::since(reached), compare: Passes::owed() };
            self.inherited = false;
        }
    }

    /// All rows were replaced in one transaction, or those of a table with no key were made equal.
    pub fn replaced(&mut self, reached: Watermark, rows: u64) {
        self.begin_following(reached.end, ChangeCursor::since(reached));
        self.rows = rows;
        self.deletes.discard();
        self.deletes.were_refused = false;
    }

    /// Works like [`Self::replaced`], where the rows that the source has lost were left for the key check.
    pub fn replaced_but_for_deletes(&mut self, reached: Watermark, rows: u64) {
        if !self.rules().is_keyed {
            return self.replaced(reached, rows);
        }
        let keys = self.passes(Sweep::Keys).cloned();
        self.begin_following(reached.end, ChangeCursor::since(reached));
        self.rows = rows;
        *self.passes_mut(Sweep::Keys) = keys.unwrap_or_default();
        self.owes_key_check();
    }

    /// Both sides had the same rows, at some moment of the run that leads to this watermark.
    pub fn found_equal(&mut self, reached: Watermark, rows: u64) {
        self.begin_following(reached.end, ChangeCursor { append: self.append_marks(), ..ChangeCursor::since(reached) });
        self.rows = rows;
        self.deletes.were_refused = false;
    }

    /// A table with no key was found equal as a whole, or made so.
    pub fn audited_whole(&mut self, now: Time) {
        let changes = self.changes_mut().clone();
        self.begin_following(now, changes);
    }

    /// Begins a pass over the changes, or goes on to one of its parts.
    pub fn enters_window(&mut self, window: Window) {
        self.changes_mut().window = Some(window);
    }

    /// Moves the window's cursor to `key`. `gone` are the keys up to there that the window has found deleted.
    pub fn copied_through(&mut self, key: Key, gone: GoneKeys, now: Time) -> Result<(), Stuck> {
        let window = self.changes_mut().window.as_mut().expect("a window is under way");
        let began = window.leads_to.end;
        let mut rest = KeyRange::after(window.after.replace(key.clone()));
        self.add_deletes(Finder::Changes, began, now, KeyRange { through: Some(key.clone()), ..rest.clone() }, gone);
        rest.advance(key)
    }

    /// Ends the pass over the changes, which has led to this watermark.
    pub fn copied(&mut self, watermark: Watermark, append: AppendMarks, now: Time) {
        *self.changes_mut() = ChangeCursor { append, ..ChangeCursor::since(watermark) };
        self.deletes.found_all(Finder::Changes, now);
    }

    /// Records the number of rows in the window that has just ended.
    pub fn had_in_window(&mut self, rows: u64) {
        self.changes_mut().last_rows = rows;
    }

    /// Goes on with a sweep's pass, or begins one. Returns the keys that are left.
    pub fn sweeps(&mut self, sweep: Sweep, budget: Budget, now: Time) -> KeyRange {
        self.passes_mut(sweep).take_up(budget, now)
    }

    /// Records one chunk of a sweep. The chunk ends at this key, or with `None` at the end of the pass.
    pub fn compared_through(
        &mut self,
        sweep: Sweep,
        key: Option<Key>,
        rows: u64,
        gone: GoneKeys,
        now: Time,
    ) -> Result<(), Stuck> {
        let pass = self.passes_mut(sweep).pass.clone().expect("it was taken up");
        // If this run has checked the keys already, the rows that the audit misses were deleted after that. Their
        // children may not have been looked at since, so these rows are left to the next key check.
        let is_for_the_next_check = sweep == Sweep::Audit && self.has_checked_keys(now);
        if !is_for_the_next_check {
            let range = KeyRange { after: pass.rest.after, through: key.clone().or(pass.rest.through) };
            self.add_deletes(Finder::Sweep(sweep), pass.began, now, range, gone);
        }
        let is_the_end = key.is_none();
        self.passes_mut(sweep).advance(key, rows)?;
        if is_the_end {
            self.ended_sweep(sweep, now);
        }
        Ok(())
    }

    fn has_checked_keys(&self, now: Time) -> bool {
        self.passes(Sweep::Keys).is_some_and(|keys| keys.done_to == Some(now) && !keys.is_owed)
    }

    fn ended_sweep(&mut self, sweep: Sweep, now: Time) {
        let period = self.pace(sweep).period;
        let pass = self.passes_mut(sweep).end(period, now);
        self.rows = pass.compared;
        self.deletes.found_all(Finder::Sweep(sweep), now);
        match (&mut self.life, sweep) {
            (Life::Comparing { changes, .. }, _) if !pass.is_outdated => {
                let changes = changes.clone();
                self.begin_following(pass.began, changes)
            }
            // An audit that fits into one run has been a key check as well.
            (Life::Following { keys, .. }, Sweep::Audit) if pass.began == now => *keys = Passes::done(now),
            (Life::Following { audit, .. }, Sweep::Compare) => *audit = Passes::done(pass.began),
            _ => {}
        }
        if !self.passes_mut(Sweep::Keys).is_owed {
            self.deletes.were_refused = false;
        }
    }

    fn add_deletes(&mut self, finder: Finder, pass_began: Time, at: Time, range: KeyRange, finds: GoneKeys) {
        if (finds.rows > 0 || finder == Finder::Marks) && self.rules().follows_deletes() {
            let holds_at = self.time_of_passes();
            self.deletes.add(DeleteSet { finder, pass_began, at, holds_at, range, finds, is_all: false });
        }
    }

    /// The oldest pending deletes are made up to this key, or with `None` all of them.
    pub fn deleted(&mut self, through: Option<Key>, rows: u64) -> Result<(), Stuck> {
        self.deletes.made(through, rows)
    }

    /// The run's own deletes have left the target with no row, so nobody else is to blame for that.
    pub fn deleted_last_row(&mut self) {
        self.rows = 0;
    }

    /// A guard has refused the deletes. The table's time stands still until they are found again and made.
    pub fn refused_deletes(&mut self) {
        self.was_current_to = self.current_to();
        self.deletes.discard();
        self.deletes.were_refused = true;
        self.owes_key_check();
    }

    /// The state is sent with every chunk, so a link that needs smaller batches needs shorter lists of keys too.
    pub fn lists_at_most(&mut self, keys: usize) {
        self.deletes.list_at_most(keys);
    }

    /// This is stored before a build that has the whole run to itself. [`Self::built`] takes it back if the build ends.
    pub fn tries_build(&mut self) {
        self.builds.outlasted_a_run = true;
    }

    pub fn built(&mut self) {
        self.builds = Builds { owed: self.builds.owed - 1, ..Builds::default() };
    }

    pub fn puts_off_builds(&mut self) {
        self.builds.is_put_off = true;
    }

    pub fn pruned(&mut self) {
        self.prunes_through = None;
    }

    /// Makes this row the sentinel, if a history is kept.
    pub fn saw_row(&mut self, row: SentinelRow) {
        if let HistoryRange::Kept { sentinel, .. } = &mut self.layout.history_range {
            *sentinel = Some(row);
        }
    }

    /// Records what the run has written, just before the state is stored. The run found the table current to `was`.
    pub fn checkpoint(&mut self, baseline: Baseline, was: Option<Time>) {
        let has_moved_on = self.deletes.sets.is_empty() && self.current_to() > was;
        // A table that has gained rows must not count as empty, even if no pass has counted them.
        if self.rows == 0 && baseline.gained > 0 {
            self.rows = 1;
        }
        self.deletes.baseline = if has_moved_on { Baseline::default() } else { baseline };
        self.was_current_to = self.current_to();
        // Once all keys are checked and the deletes are made, every row of the target is known to be the source's.
        let has_seen_all = self.passes(Sweep::Keys).is_some_and(|keys| keys.done_to.is_some() && !keys.is_owed);
        if has_seen_all && self.deletes.sets.is_empty() && self.rules().follows_deletes() {
            self.inherited = false;
        }
    }
}
