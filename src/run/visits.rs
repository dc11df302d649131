//! A run has one lock and one load, and visits each of its databases. If others are altering one of a database's
//! targets, that database copies its other tables, and comes back for another pass.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream::FuturesUnordered};
use itertools::Itertools;
use tokio::{sync::SetOnce, time::Instant};
use tracing::Instrument;

use super::{
    begin::{Begun, begin},
    end, heartbeat,
    pass::Pass,
    pause::{self, Holding, WasPaused},
    request::RunRequest,
    result::{RunResult, mark_unpublished, record},
    standings,
};
use crate::{
    catalog::list_databases,
    control::{Control, Load, RunLog, TargetLock},
    problem::{self, Message, OutOfTime, Refusal},
    report::{Report, Status, TableReport},
    server::{Activity, Error, Recovery, retrying},
    sql::{ObjectName, thrown},
    survey::{Servers, SourceDatabase},
};

/// A database needs another pass only if another job or database has altered a target meanwhile, so few are needed.
const MOST_PASSES: usize = 10;
/// Another job alters a target for no longer than this, as a rule.
const LONGEST_WAIT_FOR_A_TARGET: Duration = Duration::from_secs(600);

/// `kept` has the connections, which outlive a round of `run --every`.
pub(super) async fn run(request: RunRequest<'_>, kept: &Servers) -> Result<Report> {
    let was_paused = WasPaused::default();
    let has_reached_target = AtomicBool::new(false);
    let activity = Activity::begin("initialize");
    tokio::select! {
        ended = activity.clone().during(visit_all(request, kept, &was_paused, &has_reached_target)) => ended,
        never = heartbeat::keep_up(request.job, &kept.target, &activity, &has_reached_target) => match never {},
    }
}

async fn visit_all(
    request: RunRequest<'_>,
    kept: &Servers,
    was_paused: &WasPaused,
    has_reached_target: &AtomicBool,
) -> Result<Report> {
    let error = match begin(request, kept, was_paused, has_reached_target).await {
        Ok(begun) => {
            let result = Visits { request, begun: &begun, was_paused, halted: SetOnce::new() }.all().await;
            // If the only source has failed before its tables, the run ends with that error and has no report.
            let has_report = begun.databases.is_many() || !result.tables.is_empty() || result.error.is_none();
            if has_report && let Some(load) = begun.load.get() {
                Activity::step("write the log");
                return Ok(end::close(request, &begun.servers, load, begun.lock.into_inner(), result).await);
            }
            result.error.unwrap_or(OutOfTime.into())
        }
        Err(error) => was_paused.explain(error),
    };
    if has_reached_target.load(Ordering::Relaxed) && !request.stop.is_cancelled() {
        end::record_failure(request, &kept.target, &error).await;
    }
    Err(error)
}

struct Visits<'a> {
    request: RunRequest<'a>,
    begun: &'a Begun,
    was_paused: &'a WasPaused,
    /// Setting this ends the passes over all databases.
    halted: SetOnce<Halt>,
}

/// The reason why the work on all databases ends early.
enum Halt {
    /// `pause_when` has held for longer than a snapshot may stay open.
    PausedTooLong,
    /// The watch on `pause_when` has failed, or a database has met an error that all others would meet too.
    Failed(Refusal),
}

impl Halt {
    fn error(&self) -> anyhow::Error {
        match self {
            Self::PausedTooLong => OutOfTime.into(),
            Self::Failed(why) => why.clone().into(),
        }
    }
}

/// One database, and what its passes have done so far.
struct Visit<'a> {
    database: &'a SourceDatabase,
    passes: usize,
    result: RunResult,
}

enum Visited<'a> {
    ComesBack(Visit<'a>),
    /// The result is an error only if all other databases would meet that error too.
    Done(Visit<'a>, Result<()>),
}

impl<'a> Visits<'a> {
    async fn all(&self) -> RunResult {
        let Self { request, begun, was_paused, .. } = *self;
        let new = |database| Visit { database, passes: 0, result: RunResult::default() };
        let mut queue: VecDeque<_> = begun.databases.all.iter().map(new).collect();
        let mut done = Vec::new();
        let watch = async {
            let holding = if request.job.snapshot { Holding::Snapshot } else { Holding::Nothing };
            let error = begun.pause.watch(|| pause::show(request, &begun.servers, was_paused, holding)).await;
            let halt = if error.is::<OutOfTime>() { Halt::PausedTooLong } else { Halt::Failed(Refusal::of(&error)) };
            self.halted.set(halt).ok();
            std::future::pending().await
        };
        let error = tokio::select! {
            ended = self.work_through(&mut queue, &mut done) => ended.err().map(|error| was_paused.explain(error)),
            never = watch => never,
        };

        for mut visit in queue {
            if visit.passes > 0 {
                self.finish(&mut visit).await.ok();
            } else if visit.database.name.is_some() {
                let why = error.as_ref().expect("only an error leaves a database out");
                visit.result = self.unstarted(visit.database, why, Status::Unfinished);
            }
            done.push(visit);
        }
        let is_many = begun.databases.is_many();
        let mut all = RunResult {
            is_partial: request.job.only_databases.is_some(),
            is_written: is_many,
            error,
            ..RunResult::default()
        };
        for visit in done.into_iter().sorted_by_key(|visit| &visit.database.name) {
            all.add(visit.result);
        }
        if is_many && let Some(load) = begun.load.get() {
            self.log_excepted(load, &mut all).await;
            self.find_uncopied(&mut all).await;
        }
        all
    }

    /// Visits the databases in `queue`, several at once. Those for which there is no time stay in the queue.
    async fn work_through(&self, queue: &mut VecDeque<Visit<'a>>, done: &mut Vec<Visit<'a>>) -> Result<()> {
        let mut at_work = FuturesUnordered::new();
        let mut ended = Ok(());
        loop {
            while at_work.len() < self.begun.databases.at_once
                && ended.is_ok()
                && self.may_go_on().is_ok()
                && let Some(visit) = queue.pop_front()
            {
                // Indexes would slow the first loads that are yet to come.
                let leaves_builds = queue.iter().any(|later| later.passes == 0 && later.database.is_new());
                let span = match &visit.database.name {
                    Some(name) => tracing::error_span!("in", database = %name),
                    None => tracing::Span::none(),
                };
                let activity = Activity::begin("plan").in_database(visit.database.name.clone());
                at_work.push(activity.during(Box::pin(self.visit(visit, leaves_builds))).instrument(span));
            }
            self.show_progress(done.len());
            match at_work.next().await {
                Some(Visited::ComesBack(visit)) => queue.push_back(visit),
                Some(Visited::Done(visit, goes_on)) => {
                    done.push(visit);
                    if let Err(error) = goes_on {
                        if !error.is::<OutOfTime>() {
                            self.halted.set(Halt::Failed(Refusal::of(&error))).ok();
                        }
                        ended = ended.and(Err(error));
                    }
                }
                None if self.begun.databases.is_many() || !queue.is_empty() => return ended.and(self.may_go_on()),
                None => return ended,
            }
        }
    }

    fn show_progress(&self, databases_done: usize) {
        let databases = &self.begun.databases;
        let message = if databases.is_many() {
            format!("{databases_done} of {} databases done", databases.all.len())
        } else {
            "planning".to_owned()
        };
        self.request.options.terminal.say(message);
    }

    fn may_go_on(&self) -> Result<()> {
        if let Some(halt) = self.halted.get() {
            return Err(halt.error());
        }
        self.request.may_go_on()
    }

    async fn visit(&self, mut visit: Visit<'a>, leaves_builds: bool) -> Visited<'a> {
        if self.wait_for(&visit.result.put_off).await.is_ok() {
            let Self { request, begun, was_paused, .. } = *self;
            let pass = Pass { request, begun, was_paused, database: visit.database, leaves_builds };
            let halt = async { self.halted.wait().await.error() };
            visit.result = pass.run(halt).await.after(visit.result);
            visit.passes += 1;
            if !visit.result.put_off.is_empty() && visit.result.error.is_none() && visit.passes < MOST_PASSES {
                return Visited::ComesBack(visit);
            }
        }
        let goes_on = self.finish(&mut visit).await;
        Visited::Done(visit, goes_on)
    }

    /// Waits until nobody is altering these targets, so that the source is not asked again in vain.
    async fn wait_for(&self, targets: &[ObjectName]) -> Result<()> {
        let latest = Instant::now() + LONGEST_WAIT_FOR_A_TARGET;
        let until = self.request.deadline.map_or(latest, |deadline| deadline.min(latest));
        for table in targets {
            tracing::debug!("{table} is planned again, since another job or database has been altering it");
            let wait = || TargetLock::wait_for(&self.begun.servers.target, table, until - Instant::now());
            self.request.unless_stopped(retrying(self.request.job.limits.retries, table, wait)).await?;
        }
        Ok(())
    }

    /// Writes down how one of several databases went. Fails if the run cannot go on. In a job with one source, any
    /// error of that source ends the run.
    async fn finish(&self, Visit { database, result, .. }: &mut Visit<'a>) -> Result<()> {
        let error = result.error.take();
        let (Some(name), Some(load)) = (&database.name, self.begun.load.get()) else {
            return error.map_or(Ok(()), Err);
        };
        let mut failed_rows = Vec::new();
        if result.tables.is_empty()
            && let Some(error) = &error
        {
            let is_its_own =
                !error.is::<OutOfTime>() && !self.request.stop.is_cancelled() && !self.halted.initialized();
            let status = if is_its_own { Status::Failed } else { Status::Unfinished };
            *result = RunResult { requests: result.requests, ..self.unstarted(database, error, status) };
            if is_its_own {
                failed_rows.extend(database.rows.iter().map(|row| row.control_id));
            }
        }
        for table in &mut result.tables {
            table.database = Some(name.clone());
        }

        if let Err(unrecorded) = self.log_database(database, load, &result.tables, error.as_ref(), &failed_rows).await {
            // The run cannot vouch for tables whose results it has not written.
            result.ready.clear();
            mark_unpublished(&mut result.tables);
            return Err(unrecorded);
        }
        let Some(error) = error else { return Ok(()) };
        let may_concern_all =
            Recovery::of(&error) == Recovery::Retry || error.downcast_ref().is_some_and(Error::ends_run);
        if may_concern_all { self.request.unless_stopped(self.fail_if_common(error)).await } else { Ok(()) }
    }

    /// Writes the results of one database's tables to the log. `failed_rows` are the ids of the control rows that get
    /// `error`, because it came before the work on their tables began.
    async fn log_database(
        &self,
        database: &SourceDatabase,
        load: &Load,
        tables: &[TableReport],
        error: Option<&anyhow::Error>,
        failed_rows: &[i64],
    ) -> Result<()> {
        let job = self.request.job;
        let target = &self.begun.servers.target;
        let control = Control::of(job).in_database(database.name.clone());
        let outcomes = tables.iter().map(|table| table.outcome(self.request.known_messages())).collect_vec();
        let has_no_row = database.rows.is_empty() && tables.iter().all(|table| table.control_id.is_none());
        let first_error = tables.iter().find_map(|table| table.error.as_ref());
        let write = || async {
            if let Some(error) = error {
                let message = Message::of(error, &database.place(job));
                RunLog(&control).record_unstarted(target, load, failed_rows, &message).await?;
            }
            if has_no_row && let Some(why) = first_error {
                control.record_never_copied(target, &why.text).await?;
            }
            RunLog(&control).close_database(target, load, &outcomes).await
        };
        record(self.request, error, write).await
    }

    /// Fails if a database's error is common to all: the job's lock is lost, or the source's server does not answer.
    /// Otherwise each of a thousand databases would wait for the same error again.
    async fn fail_if_common(&self, error: anyhow::Error) -> Result<()> {
        if error.downcast_ref().and_then(Error::code) == Some(thrown::LOCK_LOST) {
            return Err(error);
        }
        ensure!(self.begun.lock.lock().await.is_held().await, problem::run::lock_connection_lost());
        retrying(self.request.job.limits.retries, "the source", || list_databases(&self.begun.servers.home)).await?;
        Ok(())
    }

    /// Makes the result of a database on whose tables the run did not begin.
    fn unstarted(&self, database: &SourceDatabase, error: &anyhow::Error, status: Status) -> RunResult {
        let job = self.request.job;
        let known = database.rows.iter().map(|row| &row.name);
        let mut names = known.filter(|name| job.settings_of(name).is_some()).map(|name| name.to_string()).collect_vec();
        if names.is_empty() {
            names.extend(job.entries.iter().map(|entry| entry.name.to_string()).unique());
        }
        let error = Some(Message::of(error, &database.place(job)));
        let table = |name| TableReport {
            name,
            database: database.name.clone(),
            status,
            error: error.clone(),
            ..TableReport::default()
        };
        RunResult { tables: names.into_iter().map(table).collect(), ..RunResult::default() }
    }

    /// Reports the tables that this run has retired because of `except`, in the result and in the log.
    async fn log_excepted(&self, load: &Load, all: &mut RunResult) {
        for tables in self.begun.excepted.chunk_by(|one, other| one.database == other.database) {
            let control = Control::of(self.request.job).in_database(tables[0].database.clone());
            let outcomes = tables.iter().map(|table| table.outcome(None)).collect_vec();
            let log = RunLog(&control);
            let write = || log.close_database(&self.begun.servers.target, load, &outcomes);
            if let Err(unrecorded) = record(self.request, all.error.as_ref(), write).await {
                all.error.get_or_insert(unrecorded);
            }
        }
        all.tables.extend(self.begun.excepted.iter().cloned());
    }

    /// `LoadReady` must not call a shared table current while it lacks the rows of a database.
    async fn find_uncopied(&self, all: &mut RunResult) {
        let job = self.request.job;
        let has_copied_all =
            !self.begun.databases.has_uncopied && all.tables.iter().all(|table| table.status.is_done());
        if !job.has_load_column() || has_copied_all {
            return;
        }
        let control = Control::of(job);
        match record(self.request, all.error.as_ref(), || control.read_databases(&self.begun.servers.target)).await {
            Ok(known) => all.uncopied = standings::uncopied_targets(job, &known),
            Err(error) => {
                all.ready.clear();
                all.error.get_or_insert(error);
            }
        }
    }
}
