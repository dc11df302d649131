//! Application locks: one run at a time for each control table, and nobody writing a target while it is altered.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_128;

use super::Control;
use crate::{
    problem,
    server::{Connection, Server},
    sql::{ObjectName, Params, thrown},
};

/// The short wait gives the server time to notice a run that has just been killed.
const WAIT_FOR_A_DEAD_RUN: Duration = Duration::from_secs(1);

/// The lock is held until it is dropped, or until its connection is lost. After such a loss, the fence keeps the run
/// from doing harm.
pub struct Lock {
    connection: Connection,
    name: LockName,
}

/// Who asks for a job's lock, and how.
#[derive(Debug, Clone, Copy)]
pub struct LockRequest {
    pub command: &'static str,
    pub wait: Duration,
    /// A round of `run --every` lets any command that is waiting go first.
    pub gives_way: bool,
}

impl LockRequest {
    pub fn new(command: &'static str, wait: Duration) -> Self {
        Self { command, wait, gives_way: false }
    }
}

impl Lock {
    /// Takes a job's lock, and stores in the same request who holds it.
    pub async fn acquire(target: &Server, control: &Control, lock_request: LockRequest) -> Result<Self> {
        let name = LockName::of(target, &control.table);
        let waiting = LockName::of_waiting(target, &control.table);
        let mut params = Params::default();
        let mut request = name.request("@lock", Mode::Exclusive, "Session", WAIT_FOR_A_DEAD_RUN);
        request += &format!("IF @lock >= 0 {}", control.replace_holder(target, lock_request.command, &mut params));
        if lock_request.gives_way {
            request =
                format!("IF APPLOCK_TEST('public', N'{waiting}', 'Exclusive', 'Session') = 1 BEGIN\n{request}END;\n");
        }
        let request = params.finish(request + "SELECT ISNULL(@lock, -1);");

        let mut connection = target.connect().await?;
        let started = Instant::now();
        connection.reserve();
        if connection.value::<i64>(request.clone()).await? >= 0 {
            return Ok(Self { connection, name });
        }
        if started.elapsed() < lock_request.wait && !lock_request.gives_way {
            let holder = control.holder(target).await?.summary().unwrap_or_else(|| "another run".to_owned());
            tracing::warn!(
                "waiting up to {} for the lock, which {holder} holds",
                humantime::format_duration(lock_request.wait)
            );
            connection.execute(waiting.request("@waiting", Mode::Shared, "Session", WAIT_FOR_A_DEAD_RUN)).await?;
            let mut is_granted = false;
            while !is_granted && started.elapsed() < lock_request.wait {
                is_granted = connection.value::<i64>(request.clone()).await? >= 0;
            }
            connection.execute(waiting.release()).await?;
            if is_granted {
                return Ok(Self { connection, name });
            }
        }
        connection.unreserve();
        drop(connection);
        bail!(problem::run::job_busy(&control.table, control.holder(target).await?.summary()))
    }

    /// Returns `None` if another session has it.
    pub async fn try_acquire(target: &Server, name: LockName, wait: Duration) -> Result<Option<Self>> {
        let mut connection = target.connect().await?;
        connection.reserve();
        let query = format!("{}SELECT @lock;", name.request("@lock", Mode::Exclusive, "Session", wait));
        if connection.value::<i64>(query).await? < 0 {
            connection.unreserve();
            return Ok(None);
        }
        Ok(Some(Self { connection, name }))
    }

    /// Says whether somebody has the lock.
    pub async fn is_taken(target: &Server, name: LockName) -> Result<bool> {
        let mut connection = target.connect().await?;
        let query = format!("SELECT APPLOCK_TEST('public', N'{name}', 'Exclusive', 'Session')");
        let is_free: bool = connection.value(query).await?;
        Ok(!is_free)
    }

    /// The lock belongs to its session, so it is held for as long as the connection answers.
    pub async fn is_held(&mut self) -> bool {
        self.connection.execute("SELECT 1").await.is_ok()
    }

    /// Gives the lock up, and keeps its connection for other work.
    pub async fn release(mut self) {
        // If this fails, the connection is closed, and the lock goes with it.
        self.connection.execute(self.name.release()).await.ok();
        self.connection.unreserve();
    }
}

#[derive(Debug, Clone, Copy, strum::Display)]
pub(super) enum Mode {
    Shared,
    Exclusive,
}

/// The name is a hash, because only the first 255 characters of a lock's resource count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockName(u128);

impl LockName {
    pub fn of(target: &Server, name: &ObjectName) -> Self {
        Self(xxh3_128(format!("{}.{}", target.endpoint().database, name.quoted()).to_lowercase().as_bytes()))
    }

    /// A run holds this lock while it is paused. No row has to be written, and no crash leaves it behind.
    pub fn of_pause(target: &Server, control_table: &ObjectName) -> Self {
        Self::of(target, &control_table.sibling(format!("{} paused", control_table.name)))
    }

    /// Each command that is waiting for a job's lock has a share in this one.
    fn of_waiting(target: &Server, control_table: &ObjectName) -> Self {
        Self::of(target, &control_table.sibling(format!("{} is waited for", control_table.name)))
    }

    /// Each transaction that writes a shared table has a share in this lock, and one that alters the table has it
    /// alone.
    pub(super) fn of_target(target: &Server, table: &ObjectName) -> Self {
        Self::of(target, &table.sibling(format!("{} as a target", table.name)))
    }

    /// Whoever builds an index on a shared table has this lock.
    pub fn of_builds(target: &Server, table: &ObjectName) -> Self {
        Self::of(target, &table.sibling(format!("{} has a build", table.name)))
    }

    /// Whoever creates a schema or a control table has this lock, since other jobs may want to create the same one.
    pub(super) fn of_definitions(target: &Server) -> Self {
        Self::of(target, &ObjectName::new("stagecopy", "definitions"))
    }

    /// Returns the statements that take the lock until the open transaction ends, or else throw.
    pub(super) fn take(self, mode: Mode, wait: Duration) -> String {
        // One request may take several locks, so each needs a variable of its own.
        let result = format!("@lock{:x}", self.0 as u32);
        format!(
            "{}IF {result} < 0 THROW {}, 'another session holds the lock on the target', 1;\n",
            self.request(&result, mode, "Transaction", wait),
            thrown::TARGET_BUSY
        )
    }

    fn release(self) -> String {
        format!("EXEC sp_releaseapplock @Resource = N'{self}', @LockOwner = 'Session';")
    }

    /// Returns the statements that ask for the lock, and leave the answer in the variable `result`. `owner` is
    /// `Session` or `Transaction`.
    fn request(self, result: &str, mode: Mode, owner: &str, wait: Duration) -> String {
        format!(
            "DECLARE {result} int;\n\
             EXEC {result} = sp_getapplock @Resource = N'{self}', @LockMode = '{mode}', @LockOwner = '{owner}', \
             @LockTimeout = {};\n",
            wait.as_millis()
        )
    }
}

impl std::fmt::Display for LockName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "stagecopy:{:032x}", self.0)
    }
}
