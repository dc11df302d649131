//! One database and its idle connections.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use backon::Retryable;
use futures_util::{FutureExt, future::join_all};
use tokio::time::{Instant, sleep_until};

use super::{
    Blocker, Connection, Dialect, Error, Meter, SourceCost, Traffic,
    connection::{Pool, Session},
    login::{Client, Reached, log_in, refuse_old_release},
    meter::SessionCost,
    retry::retry_delays,
    silence::SilenceMonitor,
};
use crate::{
    job::{Endpoint, Limits},
    sql::Side,
};

/// One database on a server, with its pool of connections. It is cheap to clone. The pool has no limit, so callers have
/// to bound how many connections are open at once.
#[derive(Clone)]
pub struct Server {
    endpoint: Arc<Endpoint>,
    side: Side,
    retries: usize,
    /// What had already answered before the first login to this database.
    reached: Reached,
    pool: Arc<Pool>,
    traffic: Arc<Traffic>,
    /// The bytes that earlier runs have moved on the same connections.
    bytes_before: u64,
    meter: Option<Arc<Meter>>,
}

/// Where in its pool a session was.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TakenFrom {
    Idle,
    Snapshot,
}

impl Server {
    pub fn new(endpoint: &Endpoint, side: Side, limits: &Limits) -> Self {
        let mut pool = Pool::new(side, limits);
        pool.silence_monitor = Some(silence_monitor(endpoint, side));
        Self::with_pool(endpoint, side, limits, pool)
    }

    fn with_pool(endpoint: &Endpoint, side: Side, limits: &Limits, pool: Pool) -> Self {
        let max_rate = if side == Side::Source { limits.max_read_rate } else { None };
        let traffic = Arc::new(Traffic::new(max_rate));
        Self {
            endpoint: Arc::new(endpoint.clone()),
            side,
            retries: limits.retries,
            reached: Reached::Nothing,
            pool: pool.into(),
            traffic,
            bytes_before: 0,
            meter: None,
        }
    }

    /// The same server, whose statements count on this meter too.
    pub fn metered(&self, meter: &Arc<Meter>) -> Self {
        Self { meter: Some(meter.clone()), ..self.clone() }
    }

    /// The same database with the same idle connections, for another run.
    pub fn renewed(&self) -> Self {
        Self { pool: self.pool.renewed().into(), bytes_before: self.traffic.bytes(), ..self.clone() }
    }

    /// Another database of the same server, under the same limit on reading. It gets connections of its own, since on
    /// Azure a connection cannot change its database. The server has listed that database, so the server is known to
    /// answer.
    pub fn in_database(&self, database: &str) -> Self {
        let endpoint = Endpoint { database: database.to_owned(), ..(*self.endpoint).clone() };
        let mut pool = self.pool.without_connections();
        pool.silence_monitor = Some(silence_monitor(&endpoint, self.side));
        Self { endpoint: endpoint.into(), reached: Reached::Server, pool: pool.into(), ..self.clone() }
    }

    /// Ends the snapshot, and asks each idle connection what it has cost. The cost of a connection that was lost or
    /// given up is missing from the sum.
    pub async fn source_cost(&self) -> SourceCost {
        let in_snapshot = self.pool.snapshot_session.get().and_then(|session| session.try_lock().ok()?.take());
        let idle = std::mem::take(&mut *self.pool.idle());
        let mut source_cost = SourceCost { source_seconds: self.pool.busy.seconds(), ..SourceCost::default() };

        let mut questions = Vec::new();
        for session in idle {
            questions.push(self.cost_of(session, TakenFrom::Idle));
        }
        if let Some(session) = in_snapshot {
            questions.push(self.cost_of(session, TakenFrom::Snapshot));
        }
        let answers = questions.into_iter().map(|question| tokio::time::timeout(Duration::from_secs(1), question));
        for answer in join_all(answers).await {
            if let Ok(Some(cost)) = answer {
                source_cost += cost;
            }
        }
        source_cost
    }

    /// Asks a session what it has cost since it was last asked. The session of a snapshot first commits, or if it is in
    /// doubt, is closed after its answer.
    async fn cost_of(&self, session: Session, taken_from: TakenFrom) -> Option<SourceCost> {
        let is_in_doubt = session.is_in_doubt;
        let mut connection = Connection::new(session, self.pool.clone());
        if taken_from == TakenFrom::Snapshot {
            if is_in_doubt {
                connection.reserve();
            } else {
                connection.commit("").await.ok()?;
            }
        }
        if !connection.dialect().meters_sessions() {
            return None;
        }
        let query =
            "SELECT CAST(cpu_time AS bigint) AS cpu, logical_reads FROM sys.dm_exec_sessions WHERE session_id = @@SPID";
        let cost: SessionCost = connection.record(query).await.ok()?;
        let reported = std::mem::replace(&mut connection.session().reported_cost, cost);
        Some(cost.since(reported))
    }

    /// Waits out the rest that `max_busy` has given the idle connections, so that new connections cannot skip it.
    pub async fn rest(&self) {
        let until = self.pool.idle().iter().filter_map(|session| session.rests_until).max();
        rest_until(until).await;
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    pub fn bytes(&self) -> u64 {
        self.traffic.bytes() - self.bytes_before
    }

    /// Counts the round trips so far.
    pub fn requests(&self) -> u64 {
        self.pool.requests.load(Ordering::Relaxed)
    }

    /// Makes all later reads see one moment. The reads then share one connection, so a caller must not keep a
    /// connection while it waits for another.
    pub async fn hold_snapshot(&self) -> Result<(), Error> {
        self.connect().await?.hold_snapshot().await
    }

    pub fn holds_snapshot(&self) -> bool {
        self.pool.snapshot_session.get().is_some()
    }

    pub async fn connect(&self) -> Result<Connection, Error> {
        let mut connection = match self.pool.snapshot_session.get() {
            Some(shared) => {
                let turn = shared.clone().lock_owned().await;
                rest_until(turn.as_ref().and_then(|session| session.rests_until)).await;
                Connection::in_snapshot(turn, self.pool.clone()).await?
            }
            None => {
                let idle = self.pool.idle().pop();
                rest_until(idle.as_ref().and_then(|session| session.rests_until)).await;
                self.open(idle).await?
            }
        };
        connection.meter.clone_from(&self.meter);
        Ok(connection)
    }

    /// Returns a connection that sees the present data, for asking `pause_when`. That question does not wait for the
    /// rest that `max_busy` demands.
    pub(super) async fn connect_outside_snapshot(&self) -> Result<Connection, Error> {
        let idle = self.pool.idle().pop();
        let mut connection = self.open(idle).await?;
        connection.set_snapshot(false).await?;
        Ok(connection)
    }

    /// Uses the idle session if there is one, and otherwise logs in.
    async fn open(&self, idle: Option<Session>) -> Result<Connection, Error> {
        if let Some(session) = idle {
            return Ok(Connection::new(session, self.pool.clone()));
        }
        // A login's future is large. Without the box it would be part of every statement's future, and overflow a
        // thread's stack.
        let client = match self.requests() {
            0 => Box::pin(self.first_login()).await?,
            _ => Box::pin(log_in(&self.endpoint, Reached::Database, &self.traffic)).await?,
        };
        let mut connection = Connection::new(Session::new(client), self.pool.clone());
        // In a deadlock with the source's own users, we are the one to give way.
        let priority = if self.side == Side::Source { "SET DEADLOCK_PRIORITY LOW; " } else { "" };
        let settings = format!("SET XACT_ABORT ON; SET LOCK_TIMEOUT 30000; SET TEXTSIZE 2147483647; {priority}");
        refuse_old_release(&self.endpoint, &connection.greet(&settings).await?)?;
        Ok(connection)
    }

    /// A paused Azure database refuses logins for about a minute while it wakes, and every command waits for that.
    async fn first_login(&self) -> Result<Client, Error> {
        let login = (|| log_in(&self.endpoint, self.reached, &self.traffic))
            .retry(retry_delays(self.retries))
            .when(|error| matches!(error, Error::Connect { transient: true, .. }))
            .notify(|error, pause| tracing::warn!("{error}; trying again in {:.1}s", pause.as_secs_f32()));
        login.await.map_err(|error| match error {
            // The retries are used up, so a caller must not start them over.
            Error::Connect { server, why, .. } => Error::Connect { server, why, transient: false },
            other => other,
        })
    }
}

async fn rest_until(moment: Option<Instant>) {
    if let Some(moment) = moment {
        sleep_until(moment).await;
    }
}

/// Makes the monitor for a database. The monitor logs in anew each time that it looks for a blocker, which is rare, so
/// that it keeps no connection open in between.
fn silence_monitor(endpoint: &Endpoint, side: Side) -> Arc<SilenceMonitor> {
    let server = format!("the {}, {} on {}", side.word(), endpoint.database, endpoint.address);
    let endpoint = endpoint.clone();
    let limits = Limits { retries: 0, ..Limits::default() };
    let find_blocker = move |session, dialect: Dialect| {
        let server = Server::with_pool(&endpoint, side, &limits, Pool::new(side, &limits));
        let find = async move {
            let mut found = server.connect().await.ok()?.records::<Blocker>(dialect.blocker_of(session)).await.ok()?;
            Some(Blocker { server: side.word().to_owned(), ..found.pop()? })
        };
        find.boxed()
    };
    Arc::new(SilenceMonitor { server, find_blocker: Box::new(find_blocker) })
}
