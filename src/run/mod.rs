//! A run. Every chunk can be repeated, so the run after a crash goes on from the stored states.
//!
//! Each module here uses only those listed after it.

mod pause;
mod workload;

mod admit;

mod quiet;
mod workers;

mod retry;

mod table;

pub mod changes;

mod alter;
mod deletes;
mod sweep;

mod write;

mod conflicts;

mod guards;

mod attempt;

mod context;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Result, anyhow};
pub use context::{Options, OutOfTime};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    job::Job,
    report::Report,
    server::{Pause, retrying},
};

/// After the deadline, open batches have so long to commit.
const GRACE: Duration = Duration::from_secs(3);

pub async fn run(job: &Job, options: Options, stop: &CancellationToken) -> Result<Report> {
    let started = Instant::now();
    let deadline = options.max_time.or(job.limits.max_time).map(|time| started + time);
    let (has_reached_target, is_paused) = (AtomicBool::new(false), pause::Sign::default());
    let prepare = || async {
        let (servers, mut lock) = workload::initialize(job, &has_reached_target).await?;
        let pause = Pause::new(job, &servers.source);
        pause.sit_out(pause::show(job, &servers, &options.progress, &is_paused)).await?;
        let run = workload::select(job, &options, servers, pause, &mut lock, deadline).await?;
        Ok((lock, Arc::new(run)))
    };
    let (mut lock, run) =
        match unless_stopped(stop, deadline, retrying(job.limits.retries, "initialize", prepare)).await {
            Ok(prepared) => prepared,
            Err(error) => {
                let error = is_paused.explain(error);
                if has_reached_target.into_inner() && !stop.is_cancelled() {
                    workload::record_failure(job, &options, &error).await;
                }
                return Err(error);
            }
        };

    let mut schedule = None;
    let work = async {
        admit::admit_all(&run, &mut lock).await?;
        quiet::settle_equal_tables(&run).await?;
        workers::work_through(&run, schedule.insert(workers::schedule(&run))).await
    };
    let work = async {
        tokio::select! {
            done = work => done,
            error = run.pause.watch(|| pause::show(job, &run.servers, &options.progress, &is_paused)) => Err(error),
        }
    };
    let ended = unless_stopped(stop, deadline, work).await.map_err(|error| is_paused.explain(error));
    Ok(workload::finish(&run, schedule.as_ref(), ended, stop.is_cancelled(), started).await)
}

/// Dropping `work` closes its connections, and the server rolls its open batches back.
async fn unless_stopped<T>(
    stop: &CancellationToken,
    deadline: Option<Instant>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        done = work => done,
        () = stop.cancelled() => Err(anyhow!("stopped by a signal; the next run goes on from here")),
        Some(()) = futures_util::future::OptionFuture::from(deadline.map(|at| tokio::time::sleep_until(at + GRACE))) => Err(OutOfTime.into()),
    }
}
