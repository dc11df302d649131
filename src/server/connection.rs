//! One connection: its queries and transactions.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{TryStreamExt, stream::BoxStream};
use serde::de::DeserializeOwned;
use tiberius::{QueryItem, QueryStream, ToSql};
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{Dialect, Error, Meter, ResultSet, login::Client, meter::SessionCost, scalar, silence::SilenceMonitor};
use crate::{
    job::Limits,
    sql::{Row, Side, Statement},
};

/// A logged-in client. It waits in a [`Pool`] while no [`Connection`] has it.
pub(super) struct Session {
    client: Box<Client>,
    /// The session's `@@SPID`.
    id: i64,
    dialect: Dialect,
    /// The isolation level is SNAPSHOT, and not READ COMMITTED.
    snapshot: bool,
    /// The last request failed, or was given up. Only the session of a snapshot is used again after that.
    pub is_in_doubt: bool,
    /// The part of the session's cost that earlier rounds have already reported.
    pub reported_cost: SessionCost,
    /// Under `max_busy`, the session's next statement waits until this moment.
    pub rests_until: Option<Instant>,
}

impl Session {
    pub fn new(client: Client) -> Self {
        Self {
            client: client.into(),
            id: 0,
            dialect: Dialect::default(),
            snapshot: false,
            is_in_doubt: false,
            reported_cost: SessionCost::default(),
            rests_until: None,
        }
    }
}

/// What the connections to one database share.
pub(super) struct Pool {
    side: Side,
    /// The share of the time for which each session may keep the source busy.
    max_busy: Option<f64>,
    /// The time for which connections have been taken from this pool.
    pub busy: Meter,
    /// How long the server may stay silent.
    timeout: Duration,
    /// This is `None` in the pool that a monitor itself uses.
    pub silence_monitor: Option<Arc<SilenceMonitor>>,
    /// The rounds of `run --every` share the idle sessions.
    idle: Arc<Mutex<Vec<Session>>>,
    pub requests: AtomicU64,
    /// Once this is set, all requests take turns on one session, which is inside a snapshot. The mutex holds `None` if
    /// that session has been lost or ended.
    pub snapshot_session: OnceLock<Arc<tokio::sync::Mutex<Option<Session>>>>,
}

impl Pool {
    pub fn new(side: Side, limits: &Limits) -> Self {
        Self {
            side,
            max_busy: if side == Side::Source { limits.max_busy } else { None },
            busy: Meter::default(),
            timeout: limits.timeout,
            silence_monitor: None,
            idle: Arc::default(),
            requests: AtomicU64::new(0),
            snapshot_session: OnceLock::new(),
        }
    }

    /// A pool whose counters start at zero, and that shares this pool's idle connections.
    pub fn renewed(&self) -> Self {
        Self {
            busy: Meter::default(),
            idle: self.idle.clone(),
            silence_monitor: self.silence_monitor.clone(),
            requests: AtomicU64::new(0),
            snapshot_session: OnceLock::new(),
            ..*self
        }
    }

    /// A pool whose counters start at zero, and that has no connections yet.
    pub fn without_connections(&self) -> Self {
        Self { idle: Arc::default(), ..self.renewed() }
    }

    pub fn idle(&self) -> MutexGuard<'_, Vec<Session>> {
        self.idle.lock().expect("no panic under this lock")
    }
}

/// A session that is in use. It goes back to its pool when it is dropped, unless a request failed or is unfinished, or
/// a transaction is open. In those cases it is closed, and the server rolls back. That is the only rollback.
pub struct Connection {
    session: Option<Session>,
    pool: Arc<Pool>,
    /// A request has begun, and has not ended well.
    mid_request: bool,
    /// The session has a transaction, a lock or a setting that its next user must not inherit.
    holds_state: bool,
    /// The turn on the session of a snapshot. That session goes back here, and not among the idle ones.
    turn: Option<OwnedMutexGuard<Option<Session>>>,
    /// When the connection was taken. A connection to the source is taken for one statement, so the time since then is
    /// the time that the statement has run.
    taken: Instant,
    /// A meter that counts this connection's time in addition to the pool's.
    pub(super) meter: Option<Arc<Meter>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        let busy = self.taken.elapsed();
        if let Some(meter) = &self.meter {
            meter.add(busy);
        }
        self.pool.busy.add(busy);
        if let Some(session) = &mut self.session
            && let Some(share) = self.pool.max_busy
        {
            // The statement and its rest together last `busy / share`. They count from the end of an earlier rest, if
            // the statement did not wait for that.
            let start = session.rests_until.map_or(self.taken, |earlier| earlier.max(self.taken));
            session.rests_until = Some(start + busy.div_f64(share));
        }
        if let Some(turn) = &mut self.turn {
            **turn = self.session.take().map(|session| Session { is_in_doubt: self.mid_request, ..session });
        } else if !self.mid_request
            && !self.holds_state
            && let Some(session) = self.session.take()
        {
            self.pool.idle().push(session);
        }
    }
}

impl Connection {
    pub(super) fn new(session: Session, pool: Arc<Pool>) -> Self {
        Self {
            session: Some(session),
            pool,
            mid_request: false,
            holds_state: false,
            turn: None,
            taken: Instant::now(),
            meter: None,
        }
    }

    /// Opens a snapshot, and makes this the only session of its pool.
    pub(super) async fn hold_snapshot(mut self) -> Result<(), Error> {
        self.set_snapshot(true).await?;
        self.begin("").await?;
        self.pool.snapshot_session.get_or_init(|| Arc::new(self.session.take().into()));
        Ok(())
    }

    /// Takes a turn on the session of the snapshot. Fails if that session has lost its transaction, since it would then
    /// read the data of another moment.
    pub(super) async fn in_snapshot(
        mut turn: OwnedMutexGuard<Option<Session>>,
        pool: Arc<Pool>,
    ) -> Result<Self, Error> {
        let mut connection = Self::new(turn.take().ok_or(Error::SnapshotLost)?, pool);
        if connection.session().is_in_doubt {
            // The random factor tells this answer from a late answer to the request that was given up.
            let number = i64::from(fastrand::u16(2..));
            connection.holds_state = true;
            if connection.value::<i64>(format!("SELECT @@TRANCOUNT * {number}")).await.ok() != Some(number) {
                return Err(Error::SnapshotLost);
            }
        }
        connection.turn = Some(turn);
        Ok(connection)
    }

    pub(super) fn session(&mut self) -> &mut Session {
        self.session.as_mut().expect("present until dropped")
    }

    /// Runs `settings` on a new session, and learns its id and dialect. Returns the server's `@@VERSION`.
    pub(super) async fn greet(&mut self, settings: &str) -> Result<String, Error> {
        let row = self.row(format!("{settings}SELECT @@VERSION, @@SPID")).await?;
        let version: String = scalar(&row[0])?;
        self.session().id = scalar(&row[1])?;
        self.session().dialect = Dialect::of_version(&version);
        Ok(version)
    }

    pub fn dialect(&self) -> Dialect {
        self.session.as_ref().expect("present until dropped").dialect
    }

    /// Keeps the connection from going back to the pool, because it owns a lock or has other state.
    pub fn reserve(&mut self) {
        self.holds_state = true;
    }

    /// Lets the connection go back to the pool, once its lock is released.
    pub fn unreserve(&mut self) {
        self.holds_state = false;
    }

    /// Chooses between SNAPSHOT and READ COMMITTED for the statements that follow.
    pub async fn set_snapshot(&mut self, snapshot: bool) -> Result<(), Error> {
        if self.session().snapshot != snapshot && self.turn.is_none() {
            let level = if snapshot { "SNAPSHOT" } else { "READ COMMITTED" };
            self.execute(format!("SET TRANSACTION ISOLATION LEVEL {level}")).await?;
            self.session().snapshot = snapshot;
        }
        Ok(())
    }

    /// Opens a transaction and runs `script` in it. Returns the script's last rows.
    pub async fn begin(&mut self, script: &str) -> Result<Vec<Row>, Error> {
        self.holds_state = true;
        self.rows(format!("BEGIN TRANSACTION;\n{script}")).await
    }

    /// Runs `script`, commits, and returns the script's last result.
    pub async fn commit(&mut self, script: &str) -> Result<ResultSet, Error> {
        let mut results = self.results(format!("{script}COMMIT TRANSACTION;")).await?;
        self.holds_state = false;
        Ok(results.pop().unwrap_or_default())
    }

    pub async fn execute(&mut self, statement: impl Into<Statement>) -> Result<(), Error> {
        self.results(statement).await?;
        Ok(())
    }

    /// Returns the rows of the last result. A trigger's results come before that.
    pub async fn rows(&mut self, statement: impl Into<Statement>) -> Result<Vec<Row>, Error> {
        Ok(self.results(statement).await?.pop().unwrap_or_default().rows)
    }

    pub async fn maybe_row(&mut self, statement: impl Into<Statement>) -> Result<Option<Row>, Error> {
        Ok(self.rows(statement).await?.pop())
    }

    pub async fn row(&mut self, statement: impl Into<Statement>) -> Result<Row, Error> {
        self.maybe_row(statement).await?.ok_or_else(no_row)
    }

    /// The first column of the one row.
    pub async fn value<T: DeserializeOwned>(&mut self, statement: impl Into<Statement>) -> Result<T, Error> {
        scalar(&self.row(statement).await?[0])
    }

    /// The rows of the last result, read by their columns' names.
    pub async fn records<T: DeserializeOwned>(&mut self, statement: impl Into<Statement>) -> Result<Vec<T>, Error> {
        self.results(statement).await?.pop().unwrap_or_default().records()
    }

    pub async fn record<T: DeserializeOwned>(&mut self, statement: impl Into<Statement>) -> Result<T, Error> {
        self.records(statement).await?.pop().ok_or_else(no_row)
    }

    pub async fn results(&mut self, statement: impl Into<Statement>) -> Result<Vec<ResultSet>, Error> {
        let mut stream = self.stream(&statement.into()).await?;
        let mut results: Vec<ResultSet> = Vec::new();
        while let Some(item) = stream.next_item().await? {
            match item {
                QueryItem::Row(row) => {
                    results.last_mut().expect("columns come before rows").rows.push(row.into_iter().collect())
                }
                QueryItem::Metadata(result) => results.push(ResultSet {
                    columns: result.columns().iter().map(|column| column.name().to_lowercase()).collect(),
                    rows: Vec::new(),
                }),
            }
        }
        Ok(results)
    }

    /// Returns the rows as they arrive. Read them to the end, since errors come last.
    pub async fn stream(&mut self, statement: &Statement) -> Result<Rows<'_>, Error> {
        tracing::trace!("{}: {}", self.pool.side.word(), statement.text);
        let (client, watch) = self.start(1)?;
        let stream: QueryStream = if statement.params.is_empty() {
            watch.over(Box::pin(client.simple_query(statement.text.clone()))).await?
        } else {
            let mut query = tiberius::Query::new(statement.text.as_str());
            for value in &statement.params {
                query.bind(value.to_sql());
            }
            watch.over(Box::pin(query.query(client))).await?
        };
        Ok(Rows { items: Box::pin(stream), watch })
    }

    /// Marks the beginning of a request, which counts as `requests` round trips.
    pub(super) fn start(&mut self, requests: u64) -> Result<(&mut Client, Watch<'_>), Error> {
        // After a failure the server has rolled back, and further statements would autocommit.
        if self.mid_request {
            return Err(Error::Lost("an earlier request on it failed".to_owned()));
        }
        self.mid_request = true;
        self.pool.requests.fetch_add(requests, Ordering::Relaxed);
        let Session { client, id, dialect, .. } = self.session.as_mut().expect("present until dropped");
        Ok((client, Watch { pool: &self.pool, session_id: *id, dialect: *dialect, mid_request: &mut self.mid_request }))
    }
}

fn no_row() -> Error {
    Error::Driver("the server sent no row".to_owned())
}

/// Watches one request for silence and failure.
pub(super) struct Watch<'a> {
    pool: &'a Pool,
    session_id: i64,
    dialect: Dialect,
    pub mid_request: &'a mut bool,
}

impl Watch<'_> {
    /// Awaits one step of the request, such as its next row, for at most the job's `timeout`.
    pub async fn over<T>(&self, step: impl Future<Output = tiberius::Result<T>>) -> Result<T, Error> {
        let limit = self.pool.timeout;
        let mut step = std::pin::pin!(step);
        // Most steps find their row in the buffer, and a timer for each would cost more than the row.
        let result = match futures_util::poll!(&mut step) {
            std::task::Poll::Ready(result) => result,
            std::task::Poll::Pending => {
                let step = tokio::time::timeout(limit, step);
                let ended = match &self.pool.silence_monitor {
                    Some(monitor) => monitor.during(self.session_id, self.dialect, step).await,
                    None => step.await,
                };
                ended.map_err(|_| Error::Silent(limit))?
            }
        };
        result.map_err(Error::from).inspect_err(|error| {
            // A failover takes the idle connections too, and each would use up a retry.
            if matches!(error, Error::Lost(_)) {
                self.pool.idle().clear();
            }
        })
    }
}

pub struct Rows<'a> {
    items: BoxStream<'a, tiberius::Result<QueryItem>>,
    watch: Watch<'a>,
}

impl Rows<'_> {
    async fn next_item(&mut self) -> Result<Option<QueryItem>, Error> {
        let item = self.watch.over(self.items.try_next()).await?;
        *self.watch.mid_request = item.is_some();
        Ok(item)
    }

    pub async fn next(&mut self) -> Result<Option<Row>, Error> {
        loop {
            match self.next_item().await? {
                Some(QueryItem::Row(row)) => return Ok(Some(row.into_iter().collect())),
                // Another result's columns would be taken for those of the first.
                Some(QueryItem::Metadata(result)) if result.result_index() > 0 => {
                    return Err(Error::Driver("the query returns more than one result; give one SELECT".to_owned()));
                }
                Some(QueryItem::Metadata(_)) => {}
                None => return Ok(None),
            }
        }
    }
}
