//! What a run does while `pause_when` holds.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use super::request::RunRequest;
use crate::{
    control::{Lock, LockName},
    problem::OutOfTime,
    survey::Servers,
};

/// A snapshot keeps the source from cleaning up its row versions, so it must not sit through a long pause.
const LONGEST_IN_A_SNAPSHOT: Duration = Duration::from_secs(60);

/// Remembers whether the run has paused, so that a run which is out of time can name that as the cause.
#[derive(Default)]
pub(super) struct WasPaused(AtomicBool);

impl WasPaused {
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<OutOfTime>() && self.0.load(Ordering::Relaxed) {
            error.context("pause_when has held the run up")
        } else {
            error
        }
    }
}

/// What a run keeps open in the source while it pauses.
#[derive(Clone, Copy)]
pub(super) enum Holding {
    Nothing,
    Snapshot,
}

/// Shows the pause on the terminal and to `status`, for as long as it is awaited. Returns only if the pause has lasted
/// too long for a snapshot.
pub(super) async fn show(
    RunRequest { job, options, .. }: RunRequest<'_>,
    servers: &Servers,
    was_paused: &WasPaused,
    holding: Holding,
) -> anyhow::Error {
    was_paused.0.store(true, Ordering::Relaxed);
    // `status` sees the pause by this lock. The pause holds even if the lock cannot be taken.
    let name = LockName::of_pause(&servers.target, &job.control_table);
    let _lock = Lock::try_acquire(&servers.target, name, Duration::from_secs(1)).await;
    let longest = match holding {
        Holding::Snapshot => LONGEST_IN_A_SNAPSHOT,
        Holding::Nothing => Duration::MAX,
    };
    tokio::time::timeout(longest, options.terminal.pause()).await.unwrap_or(OutOfTime.into())
}
