//! The beginning of a run: its lock, a pause, its databases and its load.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Result;
use futures_util::TryFutureExt;
use tokio::sync::{Mutex, OnceCell};

use super::{
    pause::{self, Holding, WasPaused},
    request::RunRequest,
    standings,
};
use crate::{
    control::{Control, Load, Lock, LockRequest, Readiness, RunLog, create_tables},
    report::TableReport,
    server::{Pause, retrying},
    survey::{Servers, SourceDatabases},
};

/// What all databases of a run share.
pub(super) struct Begun {
    pub servers: Servers,
    pub pause: Pause,
    pub lock: Mutex<Lock>,
    pub databases: SourceDatabases,
    /// A job with one source opens its load only once it has a plan, so that a mistake in the job file leaves nothing
    /// in the target.
    pub load: OnceCell<Load>,
    /// These tables have just been retired with their databases.
    pub excepted: Vec<TableReport>,
}

/// Sets `has_reached_target` once it has the job's lock, since a failure can be recorded in the target from then on.
/// `kept` has the connections, which outlive a round.
pub(super) async fn begin(
    request: RunRequest<'_>,
    kept: &Servers,
    was_paused: &WasPaused,
    has_reached_target: &AtomicBool,
) -> Result<Begun> {
    let job = request.job;
    let attempt = || async {
        tracing::debug!("initialize");
        let servers = kept.renewed();
        let lock = async {
            let lock = Lock::acquire(&servers.target, &Control::of(job), request.lock_request()).await?;
            has_reached_target.store(true, Ordering::Relaxed);
            anyhow::Ok(lock)
        };
        // The three logins happen at the same time. The two connections without the lock go to their pools.
        let (lock, source, target) =
            tokio::join!(lock, servers.source.connect().map_ok(drop), servers.target.connect().map_ok(drop));
        let lock = lock?;
        source?;
        target?;
        let pause = Pause::new(job, &servers.home);
        pause.wait_until_over(pause::show(request, &servers, was_paused, Holding::Nothing)).await?;
        let databases = SourceDatabases::list(job, &servers).await?;
        let mut begun =
            Begun { servers, pause, lock: lock.into(), databases, load: OnceCell::new(), excepted: Vec::new() };
        begun.record_databases(request).await?;
        Ok(begun)
    };
    request.unless_stopped(retrying(job.limits.retries, "initialize", attempt)).await
}

impl Begun {
    /// Records which databases have come and gone. It also opens the load at once, so that a database which fails
    /// before it has a plan can be logged. A job with one source needs neither.
    async fn record_databases(&mut self, RunRequest { job, .. }: RunRequest<'_>) -> Result<()> {
        let Some(catalog) = self.databases.target.take() else { return Ok(()) };
        let control = Control::of(job);
        let target = &self.servers.target;
        create_tables(&control, target, &catalog).await?;
        if job.has_load_column() {
            Readiness(&control).create(target, &catalog).await?;
        }
        self.excepted = standings::record(job, &self.servers, &mut self.databases).await?;
        let now = self.servers.home.read_time().await?;
        let rows = self.databases.all.iter().flat_map(|database| &database.rows);
        // `None` sorts first, so the load has no start if any table has never been served.
        let oldest_utc = rows.map(|row| row.served).min().flatten();
        let from = oldest_utc.map(|utc| utc + *now.offset());
        self.load = RunLog(&control).open(target, &catalog, from, now).await?.into();
        Ok(())
    }

    /// Takes the job's lock anew if its connection was lost.
    pub async fn keep_lock(&self, RunRequest { job, .. }: RunRequest<'_>) -> Result<()> {
        let mut lock = self.lock.lock().await;
        if !lock.is_held().await {
            *lock =
                Lock::acquire(&self.servers.target, &Control::of(job), LockRequest::new("run", Duration::ZERO)).await?;
        }
        Ok(())
    }
}
