//! Scratch databases on the server in `STAGECOPY_TEST_SERVER`, or on a new sandbox.
//!
//! The client here shares no code with the product, so it can judge the product's results.
//! It panics on any error, as a test would.

mod link;

use std::{
    ops::Deref,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

pub use link::{Link, Quality};
use stagecopy_sandbox::Sandbox;
use tiberius::{ColumnData, Config};
use tokio::{net::TcpStream, runtime::Runtime};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

/// A small shop: its tables and a few rows.
pub const SHOP: &str = include_str!("shop.sql");

/// Builds the `stagecopy` binary, which cargo does for tests but not for examples, unless one is named.
pub fn built_binary(release: bool) -> PathBuf {
    if let Some(named) = std::env::var_os("STAGECOPY_TEST_BINARY") {
        return named.into();
    }
    let build = escargot::CargoBuild::new()
        .bin("stagecopy")
        .manifest_path(concat!(env!("CARGO_MANIFEST_DIR"), "/../../Cargo.toml"));
    let build = if release { build.release() } else { build };
    build.run().expect("stagecopy builds").path().to_owned()
}

pub type Driver = tiberius::Client<Compat<TcpStream>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Sandbox,
    Babelfish,
    SqlServer,
}

pub struct Server {
    pub kind: Kind,
    pub sandbox: Option<Sandbox>,
    /// Without a database.
    pub connection: String,
}

/// Servers serialise database DDL anyway, and some do it by failing.
static DATABASE_DDL: Mutex<()> = Mutex::new(());

impl Server {
    pub fn from_env() -> Arc<Self> {
        let Some(connection) = std::env::var("STAGECOPY_TEST_SERVER").ok().filter(|text| !text.is_empty()) else {
            return Self::sandbox();
        };
        let connection = connection.trim_end_matches(';').to_owned();
        let is_babelfish = Client::connect(&connection, "master").text("SELECT @@VERSION").contains("Babelfish");
        Arc::new(Self { kind: if is_babelfish { Kind::Babelfish } else { Kind::SqlServer }, sandbox: None, connection })
    }

    pub fn sandbox() -> Arc<Self> {
        let sandbox = Sandbox::start().expect("the sandbox starts");
        Arc::new(Self { kind: Kind::Sandbox, connection: sandbox.connection_string(), sandbox: Some(sandbox) })
    }

    /// A new database, which is dropped with the value.
    pub fn database(self: &Arc<Self>) -> Database {
        self.database_named(format!("stagecopy_{}", &uuid::Uuid::new_v4().simple().to_string()[..12]))
    }

    pub fn database_named(self: &Arc<Self>, name: String) -> Database {
        let client = Client::connect(&self.connection, "master");
        self.create_and_use(&client, &name);
        if self.kind == Kind::Babelfish {
            client.exec("SELECT set_config('babelfishpg_tsql.escape_hatch_rowversion', 'ignore', false)");
        }
        Database { server: self.clone(), name, client }
    }

    fn create_and_use(&self, client: &Client, name: &str) {
        let turn = DATABASE_DDL.lock();
        client.exec(&format!("CREATE DATABASE {}", quoted(name)));
        drop(turn);
        client.exec(&format!("USE {}", quoted(name)));
    }
}

fn quoted(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

pub struct Database {
    server: Arc<Server>,
    pub name: String,
    client: Client,
}

impl Database {
    pub fn connection_string(&self) -> String {
        format!("{};Database={}", self.server.connection, self.name)
    }

    /// Lets a test hold a write open across a run. SQL Server's default locking would block the run.
    pub fn let_readers_pass_writers(&self) {
        if self.server.kind == Kind::SqlServer {
            self.exec(&format!("ALTER DATABASE {} SET READ_COMMITTED_SNAPSHOT ON WITH ROLLBACK IMMEDIATE", self.name));
        }
    }

    /// Drops the database, and creates an empty one under its name.
    pub fn make_again(&self) {
        if self.server.kind == Kind::Babelfish {
            // It dates a database in whole seconds, and by the end of the request before the one that creates it.
            std::thread::sleep(Duration::from_secs(1));
        }
        self.drop_database().expect("the database can be dropped");
        self.server.create_and_use(&self.client, &self.name);
    }

    /// A server closes the sessions of a process some time after it has ended, and until then the database is in use.
    fn drop_database(&self) -> tiberius::Result<()> {
        self.try_exec("USE master")?;
        let given_up = Instant::now() + Duration::from_secs(30);
        loop {
            let turn = DATABASE_DDL.lock();
            match self.try_exec(&format!("DROP DATABASE {}", quoted(&self.name))) {
                Err(error) if error.to_string().contains("in use") && Instant::now() < given_up => drop(turn),
                dropped => return dropped,
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// A second connection.
    pub fn connect(&self) -> Client {
        Client::connect(&self.server.connection, &self.name)
    }
}

impl Deref for Database {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let (Err(error), None) = (self.drop_database(), &self.server.sandbox) {
            eprintln!("the scratch database {} stays behind: {error}", self.name);
        }
    }
}

pub async fn log_in(connection: &str, database: &str) -> Driver {
    let mut config = Config::from_ado_string(connection).expect("STAGECOPY_TEST_SERVER is a connection string");
    config.database(database);
    if connection.to_lowercase().contains("encrypt=false") {
        config.encryption(tiberius::EncryptionLevel::NotSupported);
    }
    config.command_timeout(None);
    config.packet_size(16_000);
    let socket = TcpStream::connect(config.get_addr()).await.expect("the test server listens");
    socket.set_nodelay(true).expect("a TCP socket");
    Driver::connect(config, socket.compat_write()).await.expect("the test server lets us in")
}

/// A blocking connection.
pub struct Client {
    driver: Mutex<Driver>,
    runtime: Runtime,
}

impl Client {
    pub fn connect(connection: &str, database: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        Self { driver: Mutex::new(runtime.block_on(log_in(connection, database))), runtime }
    }

    fn query(&self, sql: &str) -> tiberius::Result<Vec<Vec<ColumnData<'static>>>> {
        let mut driver = self.driver.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let mut results = self.runtime.block_on(async { driver.simple_query(sql).await?.into_results().await })?;
        Ok(results.pop().unwrap_or_default().into_iter().map(|row| row.into_iter().collect()).collect())
    }

    pub fn try_exec(&self, sql: &str) -> tiberius::Result<()> {
        self.query(sql).map(drop)
    }

    #[track_caller]
    pub fn exec(&self, sql: &str) {
        self.rows(sql);
    }

    /// Every value as text that shows all of its digits.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        match self.query(sql) {
            Ok(rows) => rows.iter().map(|row| row.iter().map(show).collect()).collect(),
            Err(error) => panic!("{error}\nin: {sql:.500}"),
        }
    }

    #[track_caller]
    pub fn text(&self, sql: &str) -> String {
        self.rows(sql).into_iter().flatten().next().expect("the query returns a value")
    }

    #[track_caller]
    pub fn int(&self, sql: &str) -> i64 {
        self.text(sql).parse().expect("the query returns an integer")
    }

    #[track_caller]
    pub fn count(&self, from: &str) -> i64 {
        self.int(&format!("SELECT COUNT(*) FROM {from}"))
    }

    /// Inserts rows, each given as the text between its parentheses.
    #[track_caller]
    pub fn insert(&self, into: &str, rows: impl IntoIterator<Item = String>) {
        for rows in rows.into_iter().collect::<Vec<_>>().chunks(1000) {
            self.exec(&format!("INSERT INTO {into} VALUES ({})", rows.join("), (")));
        }
    }
}

fn show(value: &ColumnData) -> String {
    match value {
        ColumnData::String(Some(text)) => text.to_string(),
        ColumnData::Bit(Some(bit)) => u8::from(*bit).to_string(),
        ColumnData::U8(Some(n)) => n.to_string(),
        ColumnData::I16(Some(n)) => n.to_string(),
        ColumnData::I32(Some(n)) => n.to_string(),
        ColumnData::I64(Some(n)) => n.to_string(),
        ColumnData::Numeric(Some(n)) => n.to_string(),
        // Babelfish sends one `time` column at scale 7 and another of the same values at scale 6.
        ColumnData::Time(Some(time)) => ticks(*time).to_string(),
        ColumnData::DateTime2(Some(at)) => format!("{:?} {}", at.date(), ticks(at.time())),
        ColumnData::DateTimeOffset(Some(at)) => {
            format!("{} {}", show(&ColumnData::DateTime2(Some(at.datetime2()))), at.offset())
        }
        other => {
            Some(format!("{other:?}")).filter(|text| !text.ends_with("(None)")).unwrap_or_else(|| "<null>".to_owned())
        }
    }
}

fn ticks(time: tiberius::time::Time) -> u64 {
    time.increments() * 10_u64.pow(7 - u32::from(time.scale()))
}
