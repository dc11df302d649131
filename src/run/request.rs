//! What a run was asked to do, and what may end it early.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{
    control::LockRequest,
    job::Job,
    problem::{self, OutOfTime},
    report::SeenMessage,
    steps::Options,
};

/// After the deadline, open batches have this long to commit.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(super) struct RunRequest<'a> {
    pub job: &'a Job,
    pub options: &'a Options,
    pub stop: &'a CancellationToken,
    pub started: Instant,
    pub deadline: Option<Instant>,
}

impl<'a> RunRequest<'a> {
    pub fn new(job: &'a Job, options: &'a Options, stop: &'a CancellationToken) -> Self {
        let started = Instant::now();
        Self {
            job,
            options,
            stop,
            started,
            deadline: options.max_time.or(job.limits.max_time).map(|time| started + time),
        }
    }

    /// The wait for the lock is a part of the run's time.
    pub fn lock_request(self) -> LockRequest {
        let time_limit = self.deadline.map_or(Duration::MAX, |deadline| deadline - self.started);
        LockRequest {
            command: "run",
            wait: self.options.wait.min(time_limit),
            gives_way: self.job.limits.round.is_some(),
        }
    }

    /// Returns the errors and warnings that the last round of `run --every` has told already.
    pub fn known_messages(self) -> Option<&'a HashSet<SeenMessage>> {
        self.options.last_round.as_ref().map(|last| &last.seen_messages)
    }

    pub fn may_go_on(self) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(problem::run::stopped_by_signal().into());
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(OutOfTime.into());
        }
        Ok(())
    }

    /// Does `work` until a signal comes or the time is up. Dropping `work` closes its connections, and the server rolls
    /// its open batches back.
    pub async fn unless_stopped<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            done = work => done,
            () = self.stop.cancelled() => Err(problem::run::stopped_by_signal().into()),
            Some(()) = OptionFuture::from(self.deadline.map(|at| sleep_until(at + GRACE))) => Err(OutOfTime.into()),
        }
    }
}
