//! One try at one table, and what it has at hand.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::Result;
use itertools::Either;
use tokio::{
    sync::{RwLockReadGuard, RwLockWriteGuard, SemaphorePermit},
    time::Instant,
};

use super::{
    context::Run,
    progress::{Fallbacks, Flow},
    tally::{Effect, TableRun},
};
use crate::{
    control::{Fence, TargetLock},
    plan::{Deferral, TablePlan},
    server::Connection,
    shape::{Destination, with_text_as_bytes},
    sql::{
        Key, Row, Side, Stuck,
        build::{Build, BuildMode},
        write::{self, WorkTable},
    },
    state::{HistoryRange, SentinelRow, State, Step, Task, Turn, Watermark, Work},
    transfer::{Feed, Limit, MAX_LIVE_ROWS, Reader, TargetTransaction},
};

/// One batch for a work table may take this much memory.
const BATCH_BYTES: usize = 4 << 20;

/// Updates and deletes use at most this many streams, since each stream holds a batch in memory.
const MOST_STREAMS: usize = 4;

#[derive(Clone)]
pub struct Attempt {
    pub run: Arc<Run>,
    /// This is the table's place in the plan.
    pub index: usize,
    pub fallbacks: Fallbacks,
    pub to: Arc<Destination>,
    pub fence: Fence,
    pub turn: Turn,
    /// Under `run --every`, the turn begins no further chunk after this moment.
    pub slice_ends: Option<Instant>,
    /// This counts the rows that this attempt has left for the next run.
    deferred: Arc<AtomicU64>,
}

impl Attempt {
    pub fn new(run: &Arc<Run>, index: usize, fallbacks: Fallbacks) -> Self {
        let table = &run.tables[index];
        let to = table.destination().expect("only admitted tables are worked on");
        let to =
            if fallbacks.text_as_bytes { to.with_mapping(with_text_as_bytes(&to.mapping)).into() } else { to.clone() };
        let fence = table.fence.clone().expect("each admitted table has a control row");
        Self {
            run: run.clone(),
            index,
            fallbacks,
            to,
            fence,
            turn: Turn::Whole,
            slice_ends: None,
            deferred: Arc::default(),
        }
    }

    pub fn in_turn(self, turn: Turn, slice_ends: Option<Instant>) -> Self {
        Self { turn, slice_ends, ..self }
    }

    /// Returns an attempt at another table of the run, with the same fallbacks.
    pub fn relative(&self, index: usize) -> Self {
        // The other table's worker may begin a new attempt at any time, so only the run's fence is valid there.
        if index == self.index { self.clone() } else { Self::new(&self.run, index, self.fallbacks) }
    }

    pub fn plan(&self) -> &TablePlan {
        self.run.plan(self.index)
    }

    pub fn table(&self) -> &TableRun {
        &self.run.tables[self.index]
    }

    pub fn source(&self) -> Reader {
        self.reader(Side::Source)
    }

    pub fn target(&self) -> Reader {
        self.reader(Side::Target)
    }

    fn reader(&self, side: Side) -> Reader {
        let reader = self.run.servers.reader(side, self.plan(), &self.to.mapping);
        let server =
            if side == Side::Source { reader.server.metered(&self.table().source_time) } else { reader.server.clone() };
        Reader { max_page_rows: self.limit(usize::MAX, 0).rows, server, ..reader }
    }

    /// Bounds a batch by these sizes, by what the link allows, and by the run's deadline.
    pub fn limit(&self, rows: usize, bytes: usize) -> Limit {
        let limit = Limit::of(rows, bytes);
        let most_for_link = self.fallbacks.max_rows.unwrap_or(NonZeroUsize::MAX);
        Limit { rows: limit.rows.min(most_for_link), ..limit.until(self.run.deadline) }
    }

    /// Returns `rows`, or fewer if the link keeps breaking.
    pub fn rows_for_link(&self, rows: usize) -> usize {
        self.limit(rows, 0).rows.get()
    }

    /// Bounds one transaction of a first load.
    pub fn load_limit(&self) -> Limit {
        // The size bounds the log that one batch holds, and the work that a crash repeats.
        let bytes = if self.to.is_columnstore { 4 << 30 } else { 256 << 20 };
        self.limit(self.plan().load_batch_rows(self.run.limits.batch_rows), bytes)
    }

    /// Bounds one transaction on a table with readers.
    pub fn live_limit(&self) -> Limit {
        self.limit(self.run.limits.batch_rows.unwrap_or(usize::MAX).min(MAX_LIVE_ROWS), BATCH_BYTES)
    }

    /// Waits for the right to write one transaction. The right is granted in the order of asking, so a table that has
    /// to resolve a conflict waits only for the open batches, and not for whole tables.
    pub async fn right_to_write(&self) -> Either<RwLockReadGuard<'_, ()>, RwLockWriteGuard<'_, ()>> {
        let family = &self.run.families[&self.run.planned(self.index).family];
        if self.fallbacks.resolves_conflicts {
            Either::Right(family.write().await)
        } else {
            Either::Left(family.read().await)
        }
    }

    /// Takes a permit for each batch that may be written beside the worker's own, as far as the run has streams to
    /// spare. It takes none where the order of the batches could matter, or where each batch would scan the target.
    pub fn more_streams(&self) -> Vec<SemaphorePermit<'_>> {
        let are_independent =
            self.to.takes_parallel_writers() && self.to.unique.is_empty() && self.plan().seeks_key(Side::Target);
        let is_allowed = are_independent && !self.fallbacks.one_stream && self.turn == Turn::Whole;
        let most = if is_allowed { self.run.limits.workers.min(MOST_STREAMS) - 1 } else { 0 };
        std::iter::from_fn(|| self.run.streams.try_acquire().ok()).take(most).collect()
    }

    /// Keeps the server from escalating the locks of a large batch to a table lock, behind which other streams, jobs
    /// and databases would wait. That holds for as long as the returned connection is kept.
    pub async fn prevent_escalation(&self) -> Result<Option<Connection>> {
        // Switching off a trigger or a foreign key locks the table's definition, and would wait for our own guard.
        let locks_definition = self.to.disables_triggers() || self.fallbacks.resolves_conflicts;
        if locks_definition || !self.run.survey.target.database.dialect.escalates_locks() {
            return Ok(None);
        }
        let mut connection = self.run.servers.target.connect().await?;
        connection.begin(&(self.opening_script() + &write::prevent_escalation(&self.to.mapping.target))).await?;
        Ok(Some(connection))
    }

    /// Works like [`Self::prevent_escalation`], unless the source is known to be too small for such a batch.
    pub async fn prevent_escalation_if_large(&self) -> Result<Option<Connection>> {
        let source = &self.plan().source;
        let may_be_large = source.is_view || source.estimated_rows > MAX_LIVE_ROWS as u64;
        if may_be_large { self.prevent_escalation().await } else { Ok(None) }
    }

    /// Returns the script with which each transaction on the table begins. It throws if another job or database has
    /// altered a shared target.
    pub fn opening_script(&self) -> String {
        self.table().tally().target_lock.as_ref().map(TargetLock::for_writing).unwrap_or_default()
    }

    pub async fn begin(&self, work_tables: &[&WorkTable<'_>]) -> Result<TargetTransaction> {
        TargetTransaction::begin_with(&self.run.servers.target, &self.opening_script(), work_tables).await
    }

    pub fn deferral(&self) -> Deferral<'_> {
        self.plan().deferral(&self.run.survey.clock)
    }

    /// Says whether deletes have to wait until those of the tables that reference this one are done.
    pub fn deletes_last(&self) -> bool {
        self.plan().is_keyed() && !self.run.planned(self.index).relations.loose_children.is_empty()
    }

    /// Names a step in the log.
    pub fn step(&self, step: impl std::fmt::Display) {
        tracing::debug!("{}: {step}", self.to.mapping.source);
    }

    /// Takes as many rows as one transaction on a table with readers may write.
    pub async fn next_batch(&self, feed: &mut Feed) -> Result<Option<Vec<Row>>> {
        let rows = feed.take(self.live_limit()).await?;
        Ok(if rows.is_empty() { None } else { Some(rows) })
    }

    /// Counts rows that wait for the next run. Each attempt may meet the same rows, so the tally keeps the highest
    /// count of any attempt.
    pub fn defer(&self, rows: u64) {
        let rows = rows + self.deferred.fetch_add(rows, Ordering::Relaxed);
        let mut tally = self.table().tally();
        tally.deferred = tally.deferred.max(rows);
    }

    /// Commits, unless another run has taken the table over.
    pub async fn commit(&self, transaction: TargetTransaction, effect: Effect) -> Result<()> {
        let counts = transaction.commit(&self.fence.check()).await?;
        self.table().add_written(counts, effect);
        Ok(())
    }
}

/// These methods concern the table's state, which the worker owns.
impl Attempt {
    /// Returns the state as it was last stored, for a step that only has to know it roughly.
    pub fn stored_state(&self) -> State {
        self.table().tally().stored.clone().expect("a table that is written has its state")
    }

    pub fn next(&self, state: &State, task: Task) -> Option<Step> {
        let step = state.next(task.work, self.run.start())?;
        if step == Step::Deletes && !state.may_delete(task.children_to) {
            return None;
        }
        Some(step)
    }

    /// Returns the watermark that this run leads to.
    pub fn reached(&self, state: &State) -> Watermark {
        Watermark::reached(&self.run.survey.clock, state.watermark())
    }

    pub async fn begin_turn(&self, state: &mut State, work: Work) -> Result<()> {
        state.had_turn(work, self.run.start());
        if work != Work::Build {
            if self.turn == Turn::FirstChunk {
                self.save(state).await?;
            }
            return Ok(());
        }
        // A build has no chunks, so its turn is stored before it begins. Otherwise a build that is cut off would come
        // first in the next run too.
        let mut tried = state.clone();
        if self.next_build(state).build_mode != BuildMode::Resumable {
            let has_the_whole_run = self.turn == Turn::FirstChunk && self.run.has_most_of_its_time();
            if !has_the_whole_run {
                return Ok(());
            }
            tried.tries_build();
        }
        Ok(self.run.servers.target.connect().await?.execute(self.fence.save(&tried, self.run.start())).await?)
    }

    pub fn next_build(&self, state: &State) -> &Build {
        let builds = &self.plan().changes.builds;
        &builds[builds.len() - state.builds_owed().max(1)]
    }

    /// Reads the target's highest key, and notes it in the state. Returns `None` if the target is empty.
    pub async fn look_at_target(&self, state: &mut State) -> Result<Option<Key>> {
        let target = self.target();
        self.note_last_key(state, target.key(target.read().last_key()).await?).await
    }

    /// Notes the target's highest key in the state, and returns it.
    pub async fn note_last_key(&self, state: &mut State, last_key: Option<Key>) -> Result<Option<Key>> {
        let had_time = state.current_to().is_some();
        // Until the constants are filled in, the job's rows cannot be told from those of others.
        if state.fills().is_empty() {
            if last_key.is_none() {
                state.found_no_rows();
            } else {
                state.found_rows(self.reached(state));
            }
            self.saw_row(state, last_key.clone());
        }
        if had_time && state.current_to().is_none() {
            self.save(state).await?;
        }
        Ok(last_key)
    }

    /// Chooses the sentinel row anew after deletes, since the old one may be among the deleted rows.
    pub async fn renew_sentinel(&self, state: &mut State) -> Result<()> {
        if matches!(state.layout().history_range, HistoryRange::Kept { .. }) {
            let target = self.target().with_marked_rows();
            self.saw_row(state, target.key(target.read().last_key()).await?);
        }
        Ok(())
    }

    fn saw_row(&self, state: &mut State, key: Option<Key>) {
        if let Some(key) = key {
            state.saw_row(SentinelRow { key, load: self.run.load.id - 1 });
        }
    }

    pub async fn save(&self, state: &mut State) -> Result<()> {
        let mut saved = state.clone();
        let now = self.run.start();
        saved.checkpoint(self.table().tally().baseline, self.table().was_current_to);
        saved.lists_at_most(self.rows_for_link(usize::MAX));
        self.run.servers.target.connect().await?.execute(self.fence.save(&saved, now)).await?;
        self.table().stored(&saved, now);
        *state = saved;
        Ok(())
    }

    /// Saves a state that has got further, which renews the retries. Says whether another chunk may follow.
    pub async fn end_chunk(&self, state: &mut State) -> Result<Flow> {
        self.save(state).await?;
        self.table().tally().finished_chunks += 1;
        self.after_chunk()
    }

    /// Says whether another chunk may follow the one that has just been committed. Fails if the run's time is up.
    pub fn after_chunk(&self) -> Result<Flow> {
        self.run.check_time()?;
        let is_in_slice = self.slice_ends.is_none_or(|at| Instant::now() < at);
        let goes_on = self.turn == Turn::Whole && is_in_slice && !self.run.pause.holds();
        Ok(if goes_on { Flow::GoesOn } else { Flow::TurnIsOver })
    }

    /// Commits rows together with the transition that they make.
    pub async fn commit_with(
        &self,
        state: &mut State,
        mut transaction: TargetTransaction,
        effect: Effect,
        transition: impl FnOnce(&mut State) -> Result<(), Stuck>,
    ) -> Result<()> {
        transaction.flush().await?;
        let mut next = state.clone();
        let now = self.run.start();
        transition(&mut next)?;
        let mut baseline = self.table().tally().baseline;
        if let Effect::Change = effect {
            baseline.gained += transaction.counts().inserted;
        }
        next.checkpoint(baseline, self.table().was_current_to);
        transaction.connection.execute(self.fence.save(&next, now)).await?;
        self.commit(transaction, effect).await?;
        self.table().tally().finished_chunks += 1;
        self.table().stored(&next, now);
        *state = next;
        Ok(())
    }
}
