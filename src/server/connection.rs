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

use super::{Dialect, Error, Meter, ResultSet, login::Client, meter::SessionCost, scalar, silence::Lookout};
use crate::{
    job::Limits,
    sql::{Row, Side, Statement},
};

pub(super) struct Session {
    client: Box<Client>,
    /// This is its `@@SPID`.
    id: i64,
    dialect: Dialect,
    snapshot: bool,
    /// Its last request failed, or was given up. Only a held session is used again after that.
    pub is_in_doubt: bool,
    /// An earlier round has counted so much of its cost.
    pub billed: SessionCost,
    /// Under `max_busy`, its next statement waits for this moment.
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
            billed: SessionCost::default(),
            rests_until: None,
        }
    }
}

/// What the connections to one database share.
pub(super) struct Pool {
    side: Side,
    max_busy: Option<f64>,
    pub busy: Meter,
    /// How long the server may stay silent.
    timeout: Duration,
    /// The lookout's own connection has none.
    pub lookout: Option<Arc<Lookout>>,
    /// The rounds of `run --every` share these.
    idle: Arc<Mutex<Vec<Session>>>,
    pub requests: AtomicU64,
    /// Once this is set, all requests take turns on one session, which is inside a snapshot.
    pub held: OnceLock<Arc<tokio::sync::Mutex<Option<Session>>>>,
}

impl Pool {
    pub fn new(side: Side, limits: &Limits) -> Self {
        Self {
            side,
            max_busy: limits.max_busy.filter(|_| side == Side::Source),
            busy: Meter::default(),
            timeout: limits.timeout,
            lookout: None,
            idle: Arc::default(),
            requests: AtomicU64::new(0),
            held: OnceLock::new(),
        }
    }

    /// A pool that has counted nothing. It shares this one's idle connections.
    pub fn renewed(&self) -> Self {
        Self {
            busy: Meter::default(),
            idle: self.idle.clone(),
            lookout: self.lookout.clone(),
            requests: AtomicU64::new(0),
            held: OnceLock::new(),
            ..*self
        }
    }

    /// A pool that has counted nothing, and starts with no connection.
    pub fn without_connections(&self) -> Self {
        Self { idle: Arc::default(), ..self.renewed() }
    }

    pub fn idle(&self) -> MutexGuard<'_, Vec<Session>> {
        self.idle.lock().expect("no panic under this lock")
    }
}

/// Goes back to its pool when dropped, unless a request failed or is unfinished, or a
/// transaction is open. Then it is closed, and the server rolls back: that is the only rollback.
pub struct Connection {
    session: Option<Session>,
    pool: Arc<Pool>,
    mid_request: bool,
    holds_state: bool,
    /// This is where a held session goes back to.
    turn: Option<OwnedMutexGuard<Option<Session>>>,
    /// A connection to the source is taken for one statement, which runs from this moment.
    taken: Instant,
    pub(super) meter: Option<Arc<Meter>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        let busy = self.taken.elapsed();
        self.meter.as_deref().into_iter().chain([&self.pool.busy]).for_each(|meter| meter.add(busy));
        if let Some((session, share)) = self.session.as_mut().zip(self.pool.max_busy) {
            session.rests_until = Some(session.rests_until.unwrap_or(self.taken).max(self.taken) + busy.div_f64(share));
        }
        if let Some(turn) = &mut self.turn {
            **turn = self.session.take().map(|session| Session { is_in_doubt: self.mid_request, ..session });
        } else if !self.mid_request && !self.holds_state {
            self.pool.idle().extend(self.session.take());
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
        self.pool.held.get_or_init(|| Arc::new(self.session.take().into()));
        Ok(())
    }

    /// Takes a turn on the held session. Outside its transaction it would read another moment.
    pub(super) async fn held(mut turn: OwnedMutexGuard<Option<Session>>, pool: Arc<Pool>) -> Result<Self, Error> {
        let mut connection = Self::new(turn.take().ok_or(Error::SnapshotLost)?, pool);
        if connection.session().is_in_doubt {
            // The number tells this answer from one to the request that was given up.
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

    /// Returns the server's `@@VERSION`.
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

    /// Keeps the connection out of the pool for good, for one that owns a lock.
    pub fn reserve(&mut self) {
        self.holds_state = true;
    }

    /// Lets it go back to the pool, once its lock is released.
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
        self.results(statement).await.map(drop)
    }

    /// The last result. A trigger's results come before it.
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

    /// Rows as they arrive. Read them to the end: errors come last.
    pub async fn stream(&mut self, statement: &Statement) -> Result<Rows<'_>, Error> {
        tracing::trace!("{}: {}", self.pool.side.word(), statement.text);
        let (client, watch) = self.start(1)?;
        let mut query = tiberius::Query::new(statement.text.as_str());
        let stream: QueryStream = match statement.params.is_empty() {
            true => watch.over(Box::pin(client.simple_query(statement.text.clone()))).await?,
            false => {
                statement.params.iter().for_each(|value| query.bind(value.to_sql()));
                watch.over(Box::pin(query.query(client))).await?
            }
        };
        Ok(Rows { items: Box::pin(stream), watch })
    }

    pub(super) fn start(&mut self, requests: u64) -> Result<(&mut Client, Watch<'_>), Error> {
        // After a failure the server has rolled back, and further statements would autocommit.
        if std::mem::replace(&mut self.mid_request, true) {
            return Err(Error::Lost("an earlier request on it failed".to_owned()));
        }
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
    pub async fn over<T>(&self, step: impl Future<Output = tiberius::Result<T>>) -> Result<T, Error> {
        let limit = self.pool.timeout;
        let mut step = std::pin::pin!(step);
        // Most steps find their row in the buffer, and a timer for each would cost more than the row.
        let result = match futures_util::poll!(&mut step) {
            std::task::Poll::Ready(result) => result,
            std::task::Poll::Pending => {
                let step = tokio::time::timeout(limit, step);
                let ended = match &self.pool.lookout {
                    Some(lookout) => lookout.during(self.session_id, self.dialect, step).await,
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
