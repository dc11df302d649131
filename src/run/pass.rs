//! One pass over one database: its plan, its guards and its tables.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Result;

use super::{admit, begin::Begun, pause::WasPaused, quiet, request::RunRequest, result::RunResult, workers, workload};
use crate::{
    report::Status,
    server::{Activity, retrying},
    steps::Run,
    survey::{Servers, SourceDatabase},
};

pub(super) struct Pass<'a> {
    pub request: RunRequest<'a>,
    pub begun: &'a Begun,
    pub was_paused: &'a WasPaused,
    pub database: &'a SourceDatabase,
    /// Other databases have yet to get their first load, so the indexes of shared targets are left for them to build.
    pub leaves_builds: bool,
}

impl Pass<'_> {
    /// `halt` ends the pass early, with its error. The result has no tables if the pass did not get to them.
    pub async fn run(&self, halt: impl Future<Output = anyhow::Error>) -> RunResult {
        let servers = self.begun.servers.in_database(self.database.name.as_deref(), &self.begun.databases.siblings);
        let result = match self.copy(&servers, halt).await {
            Ok(result) => result,
            Err(error) => RunResult { error: Some(self.was_paused.explain(error)), ..RunResult::default() },
        };
        if self.database.name.is_some() {
            let rest = async {
                servers.source.rest().await;
                Ok(())
            };
            self.request.unless_stopped(rest).await.ok();
        }
        RunResult { requests: servers.source.requests(), ..result }
    }

    async fn copy(&self, servers: &Servers, halt: impl Future<Output = anyhow::Error>) -> Result<RunResult> {
        let job = self.database.job(self.request.job)?;
        let request = RunRequest { job: &job, ..self.request };
        let mut halt = std::pin::pin!(halt);
        let is_a_retry = AtomicBool::new(false);
        let select = || async {
            if is_a_retry.swap(true, Ordering::Relaxed) {
                self.begun.keep_lock(request).await?;
            }
            self.begun.pause.ended().await;
            workload::select(request, servers.clone(), self.begun.pause.clone(), &self.begun.load).await
        };
        let run = unless_halted(request, &mut halt, retrying(job.limits.retries, "initialize", select)).await?;
        let run = Arc::new(Run { leaves_builds: self.leaves_builds, ..run });

        let mut schedule = None;
        let work = async {
            let mut tables = admit::admit_all(&run).await?;
            quiet::settle_equal_tables(&run, &mut tables).await?;
            let schedule = schedule.insert(workers::schedule(&run, &tables));
            Activity::step("between tables");
            tokio::select! {
                ended = workers::work_through(&run, schedule, tables) => ended,
                never = count_tables(&run), if self.database.name.is_none() => match never {},
            }
        };
        let ended = unless_halted(request, &mut halt, work).await.map_err(|error| self.was_paused.explain(error));
        Ok(RunResult::of(request, &run, schedule, ended).await)
    }
}

/// Shows on the terminal how many tables are done. A job with `databases` shows how many databases are done instead.
async fn count_tables(run: &Run) -> Infallible {
    loop {
        let done = run.tables.iter().filter(|table| table.tally().status != Status::Unfinished).count();
        run.options.terminal.say(format!("{done} of {} tables done", run.tables.len()));
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Does `work`, unless a signal, the deadline or `halt` ends it first.
async fn unless_halted<T>(
    request: RunRequest<'_>,
    halt: impl Future<Output = anyhow::Error>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        done = request.unless_stopped(work) => done,
        error = halt => Err(error),
    }
}
