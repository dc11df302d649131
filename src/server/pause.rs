//! `pause_when`: the source's owner says when nothing may be read.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::{Server, UnfitQuery, retrying};
use crate::job::Job;

/// How often the source is asked.
const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Pause {
    source: Server,
    query: Option<String>,
    retries: usize,
    /// The last answer, which is shared with the [`super::Traffic`] of the source.
    holds: watch::Sender<bool>,
}

impl Pause {
    pub fn new(job: &Job, source: &Server) -> Self {
        let query = job.pause_when.as_ref().map(|condition| condition.query());
        Self { source: source.clone(), query, retries: job.limits.retries, holds: source.traffic().is_paused.clone() }
    }

    /// Asks the source whether `pause_when` holds. A failure is an error and not a no, since the answer might have been
    /// yes.
    pub async fn ask(&self) -> Result<bool> {
        let Some(query) = &self.query else { return Ok(false) };
        let ask = || async { Ok(self.source.connect_outside_snapshot().await?.value(query.as_str()).await?) };
        let holds = retrying(self.retries, "pause_when", ask).await.context(UnfitQuery::PauseCondition)?;
        let held_before = self.holds.send_replace(holds);
        match (held_before, holds) {
            (false, true) => tracing::info!("paused, since pause_when holds"),
            (true, false) => tracing::info!("going on, since pause_when no longer holds"),
            _ => {}
        }
        Ok(holds)
    }

    /// Returns the last answer.
    pub fn holds(&self) -> bool {
        *self.holds.borrow()
    }

    /// Asks until the answer is no. `meanwhile` runs during the pause. If it returns, the pause ends with its error.
    pub async fn wait_until_over(&self, meanwhile: impl Future<Output = anyhow::Error>) -> Result<()> {
        if !self.ask().await? {
            return Ok(());
        }
        let ended = async {
            loop {
                tokio::time::sleep(INTERVAL).await;
                if !self.ask().await? {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            ended = ended => ended,
            error = meanwhile => Err(error),
        }
    }

    /// Keeps the answer fresh, and returns only with an error.
    pub async fn watch<F: Future<Output = anyhow::Error>>(&self, meanwhile: impl Fn() -> F) -> anyhow::Error {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = self.wait_until_over(meanwhile()).await {
                return error;
            }
        }
    }

    /// Waits until the last answer is no.
    pub async fn ended(&self) {
        self.holds.subscribe().wait_for(|holds| !holds).await.ok();
    }
}
