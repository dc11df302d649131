//! A run has one lock and one load, and visits each of its databases. One that has met a target which others were altering
//! copies its other tables, and comes back for another pass.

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
    result::{RunResult, record},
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

/// Each pass but the last was overtaken by another job's or database's change, so few are ever needed.
const MOST_PASSES: usize = 10;
/// Another job alters a target for no longer than this, as a rule.
const LONGEST_WAIT_FOR_A_TARGET: Duration = Duration::from_secs(600);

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
            match (begun.load.get(), result) {
                (Some(load), result)
                    if begun.databases.is_many() || !result.tables.is_empty() || result.error.is_none() =>
                {
                    Activity::step("write the log");
                    return Ok(end::close(request, &begun.servers, load, begun.lock.into_inner(), result).await);
                }
                (_, result) => result.error.unwrap_or(OutOfTime.into()),
            }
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
    /// The watch on `pause_when` has ended the run: with this error, or with `None` because the pause was too long.
    halted: SetOnce<Option<Refusal>>,
}

/// One database, and what its passes have done so far.
struct Visit<'a> {
    database: &'a SourceDatabase,
    passes: usize,
    result: RunResult,
}

enum Visited<'a> {
    ComesBack(Visit<'a>),
    /// The second is an error that all other databases would meet too.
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
            self.halted.set((!error.is::<OutOfTime>()).then(|| Refusal::of(&error))).ok();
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
        if let Some(load) = begun.load.get().filter(|_| is_many) {
            self.log_excepted(load, &mut all).await;
            self.find_uncopied(&mut all).await;
        }
        all
    }

    /// Leaves the databases in `queue` that it has no time for.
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
            self.request.options.terminal.say(match self.begun.databases.is_many() {
                true => format!("{} of {} databases done", done.len(), self.begun.databases.all.len()),
                false => "planning".to_owned(),
            });
            match at_work.next().await {
                Some(Visited::ComesBack(visit)) => queue.push_back(visit),
                Some(Visited::Done(visit, goes_on)) => {
                    done.push(visit);
                    if let Err(error) = goes_on {
                        if !error.is::<OutOfTime>() {
                            self.halted.set(Some(Refusal::of(&error))).ok();
                        }
                        ended = ended.and(Err(error));
                    }
                }
                None if self.begun.databases.is_many() || !queue.is_empty() => return ended.and(self.may_go_on()),
                None => return ended,
            }
        }
    }

    fn may_go_on(&self) -> Result<()> {
        self.halted.get().map_or(Ok(()), |why| Err(halt_error(why)))?;
        self.request.may_go_on()
    }

    async fn visit(&self, mut visit: Visit<'a>, leaves_builds: bool) -> Visited<'a> {
        if self.wait_for(&visit.result.put_off).await.is_ok() {
            let Self { request, begun, was_paused, .. } = *self;
            let pass = Pass { request, begun, was_paused, database: visit.database, leaves_builds };
            visit.result = pass.run(async { halt_error(self.halted.wait().await) }).await.after(visit.result);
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
        let until = self.request.deadline.into_iter().fold(Instant::now() + LONGEST_WAIT_FOR_A_TARGET, Instant::min);
        for table in targets {
            tracing::debug!("{table} is planned again, since another job or database has been altering it");
            let wait = || TargetLock::wait_for(&self.begun.servers.target, table, until - Instant::now());
            self.request.unless_stopped(retrying(self.request.job.limits.retries, table, wait)).await?;
        }
        Ok(())
    }

    /// Writes down how one of several databases went. Fails if the run cannot go on, as it cannot without its only source.
    async fn finish(&self, Visit { database, result, .. }: &mut Visit<'a>) -> Result<()> {
        let error = result.error.take();
        let (Some(name), Some(load)) = (&database.name, self.begun.load.get()) else {
            return error.map_or(Ok(()), Err);
        };
        let job = self.request.job;
        let target = &self.begun.servers.target;
        let mut unstarted_rows = Vec::new();
        if let Some(error) = error.as_ref().filter(|_| result.tables.is_empty()) {
            let is_its_own =
                !error.is::<OutOfTime>() && !self.request.stop.is_cancelled() && !self.halted.initialized();
            let status = if is_its_own { Status::Failed } else { Status::Unfinished };
            *result = RunResult { requests: result.requests, ..self.unstarted(database, error, status) };
            if is_its_own {
                unstarted_rows.extend(database.rows.iter().map(|row| row.control_id));
            }
        }
        for table in &mut result.tables {
            table.database = Some(name.clone());
        }

        let control = Control::of(job).in_database(Some(name.clone()));
        let outcomes = result.tables.iter().map(|table| table.outcome(self.request.known_messages())).collect_vec();
        let has_no_row = database.rows.is_empty() && result.tables.iter().all(|table| table.control_id.is_none());
        let never_copied = result.tables.iter().find_map(|table| table.error.as_ref()).filter(|_| has_no_row);
        let write = || async {
            if let Some(error) = &error {
                RunLog(&control)
                    .record_unstarted(target, load, &unstarted_rows, &Message::of(error, &database.place(job)))
                    .await?;
            }
            if let Some(why) = never_copied {
                control.record_never_copied(target, &why.text).await?;
            }
            RunLog(&control).close_database(target, load, &outcomes).await
        };
        if let Err(unrecorded) = record(self.request, error.as_ref(), write).await {
            // The run cannot vouch for tables that it has not released.
            result.ready.clear();
            for table in &mut result.tables {
                table.published = table.published.and(Some(false));
            }
            return Err(unrecorded);
        }
        match error {
            Some(error)
                if Recovery::of(&error) == Recovery::Retry || error.downcast_ref().is_some_and(Error::ends_run) =>
            {
                self.request.unless_stopped(self.blame(error)).await
            }
            _ => Ok(()),
        }
    }

    /// Fails if a connection's error is not one database's own. A thousand would each wait for it again.
    async fn blame(&self, error: anyhow::Error) -> Result<()> {
        if error.downcast_ref().and_then(Error::code) == Some(thrown::LOCK_LOST) {
            return Err(error);
        }
        ensure!(self.begun.lock.lock().await.is_held().await, problem::run::lock_connection_lost());
        retrying(self.request.job.limits.retries, "the source", || list_databases(&self.begun.servers.home))
            .await
            .map(drop)
    }

    /// Stands for a database on whose tables the run did not begin.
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

    /// Says once, in the result and in the log, that these tables were retired with their databases.
    async fn log_excepted(&self, load: &Load, all: &mut RunResult) {
        for tables in self.begun.excepted.chunk_by(|one, other| one.database == other.database) {
            let control = Control::of(self.request.job).in_database(tables[0].database.clone());
            let outcomes = tables.iter().map(|table| table.outcome(None)).collect_vec();
            let log = RunLog(&control);
            let logged = record(self.request, all.error.as_ref(), || {
                log.close_database(&self.begun.servers.target, load, &outcomes)
            })
            .await;
            all.error = all.error.take().or(logged.err());
        }
        all.tables.extend(self.begun.excepted.iter().cloned());
    }

    /// `LoadReady` must not call a shared table current while it lacks the rows of a database.
    async fn find_uncopied(&self, all: &mut RunResult) {
        let job = self.request.job;
        if !job.marks_loads()
            || !self.begun.databases.has_uncopied && all.tables.iter().all(|table| table.status.is_done())
        {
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

fn halt_error(why: &Option<Refusal>) -> anyhow::Error {
    why.clone().map_or(OutOfTime.into(), Into::into)
}
