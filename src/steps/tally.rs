//! The part of one table's run that all workers can see. The streams of a first load add to it, and so does the worker
//! of another table that has to resolve a conflict. It outlives a worker that is cut off.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use crate::{
    control::{Fence, TargetLock},
    plan::Planned,
    problem::{self, Message, Place},
    report::{Progress, Status, TableReport},
    server::Meter,
    shape::Destination,
    state::{Baseline, ControlRow, Indivisible, State, Time, Work},
    transfer::Counts,
};

pub struct TableRun {
    /// It is `None` if the run has not taken the table's control row over.
    pub fence: Option<Fence>,
    /// This work was due in the last run, and had no turn in it.
    pub passed_over: Vec<Work>,
    /// The control row says that the table's `every` is not over.
    pub may_wait: bool,
    /// The run found the table current to this time.
    pub was_current_to: Option<Time>,
    pub bar: Progress,
    pub source_time: Arc<Meter>,
    destination: OnceLock<Arc<Destination>>,
    tally: Mutex<Tally>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub status: Status,
    pub error: Option<Message>,
    pub notes: Vec<String>,
    /// This and the next four are the figures of the table's line in the result.
    pub read: u64,
    pub written: Counts,
    pub audited: u64,
    pub deferred: u64,
    pub seconds: f64,
    /// This is the state that was last stored. It is `None` until the target is as the plan needs it.
    pub stored: Option<State>,
    /// The run has stored a later time for the table than it found.
    pub has_moved_on: bool,
    /// Rows of a first load, and those that only replace others, do not count as gained.
    pub baseline: Baseline,
    /// This counts the rows that the run has deleted, without those that it only replaced.
    pub lost: u64,
    /// This counts the chunks that no later attempt has to repeat.
    pub finished_chunks: u64,
    /// The target had rows before we met it, which may not be the source's.
    pub is_inherited: bool,
    /// A guard has refused the table's deletes.
    pub deletes_refused: bool,
    /// It is set for a shared target that has its record.
    pub target_lock: Option<TargetLock>,
    /// Another job or database has changed the target, or is doing so. The table is planned again once the other tables
    /// are done.
    pub needs_another_pass: bool,
    /// This step is under way, and began with most of the run's time ahead of it.
    pub indivisible: Option<Indivisible>,
}

impl Tally {
    /// Says whether rows were inserted or updated, and so may need their parents. Deletes do not count.
    pub fn has_written(&self) -> bool {
        self.written.inserted + self.written.updated > 0
    }

    pub fn is_quiet(&self) -> bool {
        !self.has_written() && self.finished_chunks == 0
    }
}

/// What a transaction's rows mean for the size that deletes are measured against.
#[derive(Debug, Clone, Copy)]
pub enum Effect {
    Change,
    FirstLoad,
    /// This many rows were deleted only to be inserted again.
    Replacement(u64),
}

impl TableRun {
    pub fn new(
        planned: &Planned,
        row: Option<&ControlRow>,
        fence: Option<Fence>,
        may_wait: bool,
        place: &Place,
    ) -> Self {
        let mut tally = Tally { status: Status::Unfinished, ..Tally::default() };
        if planned.is_switched_off() {
            tally.status = Status::Skipped;
            tally.notes.push(problem::notes::retired().wording(&place.table(&planned.name)).line());
        }
        Self {
            fence,
            may_wait,
            passed_over: row.map(ControlRow::passed_over).unwrap_or_default(),
            was_current_to: row.and_then(|row| row.state.as_ref()?.current_to()),
            bar: Progress::hidden(&planned.name),
            source_time: Arc::default(),
            destination: OnceLock::new(),
            tally: tally.into(),
        }
    }

    pub fn admit(&self, state: &State, to: Destination) {
        let mut tally = self.tally();
        tally.baseline = state.baseline();
        tally.is_inherited = state.is_inherited();
        self.destination.get_or_init(|| to.into());
    }

    /// Returns `None` until the table has passed its guards.
    pub fn destination(&self) -> Option<&Arc<Destination>> {
        self.destination.get()
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no panic under this lock")
    }

    /// Notes a state that has been stored. Only a stored state can make the table count as current.
    pub fn stored(&self, state: &State, now: Time) {
        let mut tally = self.tally();
        tally.has_moved_on = state.current_to() > self.was_current_to;
        tally.stored = Some(state.clone());
        if tally.error.is_none() {
            tally.status = if state.is_current(now) { Status::Ok } else { Status::Unfinished };
        }
    }

    /// Returns the table's line in the result.
    pub fn report(&self, planned: &Planned) -> TableReport {
        let tally = self.tally();
        TableReport {
            database: None,
            control_id: self.fence.as_ref().map(Fence::id),
            name: planned.name.to_string(),
            target: planned.target.to_string(),
            mode: planned.plan().map(|plan| plan.mode.name()),
            status: tally.status,
            read: tally.read,
            inserted: tally.written.inserted,
            updated: tally.written.updated,
            deleted: tally.written.deleted,
            audited: tally.audited,
            deferred: tally.deferred,
            published: None,
            seconds: tally.seconds,
            source_seconds: self.source_time.seconds(),
            error: tally.error.clone(),
            notes: tally.notes.clone(),
        }
    }

    pub fn add_read(&self, rows: u64) {
        self.tally().read += rows;
        self.bar.add(rows);
    }

    pub fn add_written(&self, counts: Counts, effect: Effect) {
        let (not_new, not_gone) = match effect {
            Effect::Change => (0, 0),
            Effect::FirstLoad => (counts.inserted, 0),
            Effect::Replacement(rows) => (rows, rows),
        };
        let mut tally = self.tally();
        tally.written += counts;
        tally.baseline.gained += counts.inserted.saturating_sub(not_new);
        tally.lost += counts.deleted.saturating_sub(not_gone);
        // A replaced row counts once as deleted and once as inserted, and a later attempt may replace it again.
        if counts.inserted + counts.deleted > 2 * not_gone {
            tally.finished_chunks += 1;
        }
    }

    pub fn note(&self, note: String) {
        let notes = &mut self.tally().notes;
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn end(&self, status: Status, error: Message) {
        let mut tally = self.tally();
        tally.status = status;
        tally.error = Some(error);
    }
}
