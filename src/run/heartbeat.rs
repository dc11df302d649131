//! Tells `status` what the run is at work on. A run that is quick, or whose work does not change, writes nothing.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use crate::{
    control::Control,
    job::Job,
    server::{Activity, Server},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A step that has lasted this long is written at once.
const SLOW_STEP: Duration = Duration::from_secs(2);
/// Quicker steps are written only at this interval, since each would be over before anybody could read of it.
const INTERVAL_FOR_QUICK_STEPS: Duration = Duration::from_secs(10);

pub(super) async fn keep_up(job: &Job, target: &Server, activity: &Activity, has_lock: &AtomicBool) -> Infallible {
    let control = Control::of(job);
    let mut written = Vec::new();
    let mut written_at = Instant::now();
    let mut was_slow = false;
    loop {
        sleep(INTERVAL).await;
        let work = activity.all_work();
        let is_slow = work.iter().any(|work| work.since.elapsed() >= SLOW_STEP);
        let is_due = is_slow || was_slow || written_at.elapsed() >= INTERVAL_FOR_QUICK_STEPS;
        if is_due && work != written && has_lock.load(Ordering::Relaxed) {
            written_at = Instant::now();
            match control.record_work(target, &work).await {
                Ok(()) => {
                    written = work;
                    was_slow = is_slow;
                }
                // The copy does not depend on the heartbeat, so the run goes on.
                Err(error) => tracing::debug!("cannot tell `status` what the run is doing: {error:#}"),
            }
        }
    }
}
