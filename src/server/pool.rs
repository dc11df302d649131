//! One database and its idle connections.

use futures_util::FutureExt;
use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use backon::Retryable;
use futures_util::future::{OptionFuture, join_all};
use tokio::time::sleep_until;

use super::{
    Blocker, Connection, Dialect, Error, Meter, SourceCost, Traffic,
    connection::{Pool, Session},
    login::{Client, Reached, log_in, refuse_old_release},
    meter::SessionCost,
    retry::pauses,
    silence::Lookout,
};
use crate::{
    job::{Endpoint, Limits},
    sql::Side,
};

/// It is cheap to clone. Callers bound how many connections are open at once.
#[derive(Clone)]
pub struct Server {
    endpoint: Arc<Endpoint>,
    side: Side,
    retries: usize,
    /// This much had answered before the first login to this database.
    reached: Reached,
    pool: Arc<Pool>,
    traffic: Arc<Traffic>,
    /// Earlier runs on the same connections have moved so many.
    bytes_before: u64,
    meter: Option<Arc<Meter>>,
}

impl Server {
    pub fn new(endpoint: &Endpoint, side: Side, limits: &Limits) -> Self {
        let mut pool = Pool::new(side, limits);
        pool.lookout = Some(lookout(endpoint, side));
        Self::with_pool(endpoint, side, limits, pool)
    }

    fn with_pool(endpoint: &Endpoint, side: Side, limits: &Limits, pool: Pool) -> Self {
        let traffic = Arc::new(Traffic::new(limits.max_read_rate.filter(|_| side == Side::Source)));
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

    /// Another database of the same server, under the same limit on reading. It has logins of its own, since on
    /// Azure a connection cannot change its database. The server has listed that database, so it is known to answer.
    pub fn in_database(&self, database: &str) -> Self {
        let endpoint = Endpoint { database: database.to_owned(), ..(*self.endpoint).clone() };
        let mut pool = self.pool.without_connections();
        pool.lookout = Some(lookout(&endpoint, self.side));
        Self { endpoint: endpoint.into(), reached: Reached::Server, pool: pool.into(), ..self.clone() }
    }

    /// Ends the snapshot, and asks each idle connection what it has cost. One that was lost or given up cannot say.
    pub async fn source_cost(&self) -> SourceCost {
        let held = self.pool.held.get().and_then(|held| held.try_lock().ok()?.take());
        let sessions = std::mem::take(&mut *self.pool.idle()).into_iter().map(|session| (session, false));
        let ask = async |(session, is_held): (Session, bool)| {
            let query = "SELECT CAST(cpu_time AS bigint) AS cpu, logical_reads FROM sys.dm_exec_sessions WHERE session_id = @@SPID";
            let is_in_doubt = session.is_in_doubt;
            let mut connection = Connection::new(session, self.pool.clone());
            match is_held {
                true if is_in_doubt => connection.reserve(),
                true => drop(connection.commit("").await.ok()?),
                false => {}
            }
            connection.dialect().meters_sessions().then_some(())?;
            let cost: SessionCost = connection.record(query).await.ok()?;
            Some(cost.since(std::mem::replace(&mut connection.session().billed, cost)))
        };
        let mut source_cost = SourceCost { source_seconds: self.pool.busy.seconds(), ..SourceCost::default() };
        let sessions = sessions.chain(held.map(|session| (session, true)));
        let costs = join_all(sessions.map(|session| tokio::time::timeout(Duration::from_secs(1), ask(session)))).await;
        costs.into_iter().flatten().flatten().for_each(|cost| source_cost += cost);
        source_cost
    }

    /// Waits out the rest that `max_busy` has given the idle connections, so that new ones cannot skip it.
    pub async fn rest(&self) {
        let until = self.pool.idle().iter().filter_map(|session| session.rests_until).max();
        OptionFuture::from(until.map(sleep_until)).await;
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

    /// Makes all later reads see one moment. They then share one connection, so nobody may keep it while waiting for another.
    pub async fn hold_snapshot(&self) -> Result<(), Error> {
        self.connect().await?.hold_snapshot().await
    }

    pub fn holds_snapshot(&self) -> bool {
        self.pool.held.get().is_some()
    }

    pub async fn connect(&self) -> Result<Connection, Error> {
        let rest = |session: &Option<Session>| {
            OptionFuture::from(session.as_ref().and_then(|session| session.rests_until).map(sleep_until))
        };
        let mut connection = match self.pool.held.get() {
            Some(held) => {
                let turn = held.clone().lock_owned().await;
                rest(&turn).await;
                Connection::held(turn, self.pool.clone()).await?
            }
            None => {
                let idle = self.pool.idle().pop();
                rest(&idle).await;
                self.open(idle).await?
            }
        };
        connection.meter.clone_from(&self.meter);
        Ok(connection)
    }

    /// It does not rest first, since it is for the question whether to pause.
    pub(super) async fn connect_outside_snapshot(&self) -> Result<Connection, Error> {
        let idle = self.pool.idle().pop();
        let mut connection = self.open(idle).await?;
        connection.set_snapshot(false).await?;
        Ok(connection)
    }

    async fn open(&self, idle: Option<Session>) -> Result<Connection, Error> {
        if let Some(session) = idle {
            return Ok(Connection::new(session, self.pool.clone()));
        }
        // A login's future is large, and every statement's would hold one, until a thread's stack overflows.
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
            .retry(pauses(self.retries))
            .when(|error| matches!(error, Error::Connect { transient: true, .. }))
            .notify(|error, pause| tracing::warn!("{error}; trying again in {:.1}s", pause.as_secs_f32()));
        login.await.map_err(|error| match error {
            // The retries are used up, so a caller must not start them over.
            Error::Connect { server, why, .. } => Error::Connect { server, why, transient: false },
            other => other,
        })
    }
}

/// It logs in anew for each look, so that it keeps no connection open between the rare ones.
fn lookout(endpoint: &Endpoint, side: Side) -> Arc<Lookout> {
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
    Arc::new(Lookout { server, find_blocker: Box::new(find_blocker) })
}
