//! A source, a target, a job file and the binary.

mod output;
mod time;

use std::{
    fs::File,
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use chrono::{DateTime, TimeDelta, Utc};
use fastrand::Rng;
use serde_json::Value;
use stagecopy_kit::{Database, Kind, Link, Quality, Server};
use stagecopy_sandbox::Sandbox;
use tempfile::TempDir;

pub use self::{output::Output, time::wait_until};

pub struct Skip(pub String);
pub type Outcome = Result<(), Skip>;
pub type Test = fn(&Lab) -> Outcome;

pub const T: &str =
    "CREATE TABLE T (ID int PRIMARY KEY, V nvarchar(50) NULL, InsertDT datetime NULL, UpdateDT datetime NULL)";
/// The stamps of a row that no window reaches.
pub const OLD: &str = "'2020-01-01T00:00:00', '2020-01-01T00:00:00'";
/// Switches off all that could hide a faulty window.
pub const WINDOW_ONLY: &str = "audit = 'off'\ndelete_check = '1000d'\n";

/// Words of the request with which a run starts on a table.
pub const START: &str = "StartedDT = COALESCE";

pub struct Lab {
    pub source: Database,
    pub target: Database,
    pub server: Arc<Server>,
    folder: TempDir,
}

/// A hook waits for words of SQL. If those words change, its test must not go on passing without the fault.
impl Drop for Lab {
    fn drop(&mut self) {
        if let Some(sandbox) = self.server.sandbox.as_ref().filter(|_| !std::thread::panicking()) {
            let missed = sandbox.take_missed();
            assert!(missed.is_empty(), "these never fired: {}", missed.join(", "));
        }
    }
}

impl Lab {
    pub fn new() -> Self {
        Self::on(Server::from_env())
    }

    fn on(server: Arc<Server>) -> Self {
        let lab =
            Self { source: server.database(), target: server.database(), server, folder: TempDir::new().unwrap() };
        lab.all_tables("");
        lab
    }

    /// New databases on the same server.
    pub fn another(&self) -> Self {
        Self::on(self.server.clone())
    }

    pub fn sandbox(&self, to: &str) -> Result<&Sandbox, Skip> {
        self.server.sandbox.as_ref().ok_or_else(|| Skip(format!("only the sandbox can {to}")))
    }

    pub fn not_on(&self, kind: Kind, because: &str) -> Outcome {
        if self.server.kind == kind { Err(Skip(format!("{kind:?} {because}"))) } else { Ok(()) }
    }

    #[track_caller]
    pub fn both(&self, sql: &str) {
        self.source.exec(sql);
        self.target.exec(sql);
    }

    /// The default table on both sides, with old rows 1 to `rows` in the source.
    pub fn seed(&self, rows: i64) {
        self.both(T);
        self.source.insert("T", (1..=rows).map(|id| format!("{id}, N'v{id}', {OLD}")));
    }

    /// As [`Self::seed`], with no table in the target.
    pub fn seed_source(&self, rows: i64) {
        self.source.exec(T);
        self.source.insert("T", (1..=rows).map(|id| format!("{id}, N'v{id}', {OLD}")));
    }

    /// The values that a query finds in the target, with spaces between them.
    #[track_caller]
    pub fn values(&self, query: &str) -> String {
        self.target.rows(query).concat().join(" ")
    }

    /// Switches Change Tracking on in the source, for these tables.
    pub fn track(&self, tables: &[&str]) -> Outcome {
        self.not_on(Kind::Babelfish, "has no Change Tracking")?;
        self.source.exec(&format!("ALTER DATABASE {} SET CHANGE_TRACKING = ON", self.source.name));
        for table in tables {
            self.source.exec(&format!("ALTER TABLE {table} ENABLE CHANGE_TRACKING"));
        }
        Ok(())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn servers(&self) -> String {
        let section =
            |name, database: &Database| format!("[{name}]\nconnection = '{}'\n", database.connection_string());
        section("source", &self.source) + &section("target", &self.target)
    }

    /// Writes the job file: the two servers, and then `rest`.
    pub fn job(&self, rest: &str) {
        std::fs::write(self.path("stagecopy.toml"), self.servers() + rest).unwrap();
    }

    /// A job of `dbo.*` with these settings, which may go on with further sections.
    pub fn all_tables(&self, settings: &str) {
        self.job(&format!("[[table]]\nname = 'dbo.*'\n{settings}"));
    }

    /// Sends both connections of the job file by way of a link of this quality.
    pub fn behind(&self, quality: Quality) -> Link {
        let (link, path) = (Link::to(&self.server, quality), self.path("stagecopy.toml"));
        let detoured = |job: String, side: &Database| {
            job.replace(&side.connection_string(), &(side.connection_string() + &link.detour()))
        };
        std::fs::write(
            &path,
            [&self.source, &self.target].into_iter().fold(std::fs::read_to_string(&path).unwrap(), detoured),
        )
        .unwrap();
        link
    }

    /// As [`Self::seed`], with the rows made by the server. `rows` is a multiple of 100.
    pub fn seed_many(&self, rows: i64) {
        self.both(T);
        self.source.exec("CREATE TABLE #n (n int)");
        self.source.insert("#n", (0..100.max(rows / 100)).map(|n| n.to_string()));
        self.source.exec(&format!(
            "INSERT INTO T SELECT a.n * 100 + b.n + 1, N'a value of some length', {OLD} FROM #n AS a CROSS JOIN #n AS b \
             WHERE a.n < {} AND b.n < 100 ORDER BY 1; DROP TABLE #n",
            rows / 100
        ));
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let binary = std::env::var_os("STAGECOPY_TEST_BINARY");
        let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_stagecopy").into()));
        command.args(args).current_dir(&self.folder).env_remove("STAGECOPY_CONFIG");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn text(&self, args: &[&str]) -> Output {
        self.output(self.command(args))
    }

    pub fn json(&self, args: &[&str]) -> Output {
        self.text(&[args, &["--json"]].concat())
    }

    /// With `STAGECOPY_TEST_BATCHES`, also appends the batches that the product sent to that file.
    fn output(&self, mut command: Command) -> Output {
        let path = std::env::var_os("STAGECOPY_TEST_BATCHES");
        let Some((path, sandbox)) = path.zip(self.server.sandbox.as_ref()) else {
            return command.output().unwrap().into();
        };
        let first = sandbox.requests();
        let output = command.output().unwrap().into();
        let lines: String =
            sandbox.statements_since(first).iter().map(|batch| format!("{}\n", Value::from(batch.as_str()))).collect();
        File::options().create(true).append(true).open(path).unwrap().write_all(lines.as_bytes()).unwrap();
        output
    }

    /// A run that must succeed.
    #[track_caller]
    pub fn run(&self) -> Output {
        self.json(&["run"]).exits(0)
    }

    /// A run that must fail with a message that holds these words.
    #[track_caller]
    pub fn run_fails(&self, words: &[&str]) -> Output {
        self.json(&["run"]).exits(1).says(words)
    }

    /// Runs, and checks that `T` is equal afterwards and what was inserted, updated and deleted.
    #[track_caller]
    pub fn run_writes(&self, expected: [u64; 3]) -> Output {
        let output = self.run();
        self.assert_equal("T");
        assert_eq!(output.written("T"), expected, "{}", output.stdout);
        output
    }

    #[track_caller]
    pub fn assert_equal(&self, table: &str) {
        self.assert_same(&format!("SELECT * FROM {table}"));
    }

    #[track_caller]
    pub fn assert_same(&self, query: &str) {
        let [source, target] = [&self.source, &self.target].map(|side| sorted(side.rows(query)));
        let first = source
            .iter()
            .zip(&target)
            .find(|(a, b)| a != b)
            .map(|(a, b)| format!("{:.300} / {:.300}", a.join("|"), b.join("|")));
        assert!(
            source == target,
            "{query}: {} rows in the source, {} in the target; first difference: {first:?}",
            source.len(),
            target.len()
        );
    }

    /// Runs `sql` in the source just before the next request that holds `words`.
    pub fn change_before(&self, words: &str, sql: &str) -> Outcome {
        let (writer, sql) = (self.source.connect(), sql.to_owned());
        self.sandbox("act between two requests of a run")?.before(words, move || {
            // A stamp within one tick of the run's start counts as before it.
            std::thread::sleep(Duration::from_millis(30));
            writer.exec(&sql);
            std::thread::sleep(Duration::from_millis(30));
            None
        });
        Ok(())
    }

    /// Runs in the target the statements with which the table's error ends.
    #[track_caller]
    pub fn follow_advice(&self, output: &Output, table: &str) {
        self.target.exec(output.table(table)["error"].as_str().unwrap().rsplit_once("run: ").expect("advice").1);
    }

    /// Runs the `stagecopy` command that the table's error suggests, which begins with this word.
    #[track_caller]
    pub fn follow_command(&self, output: &Output, table: &str, word: &str) -> Output {
        self.paste(&command_in(&output.table(table)["error"], word)).exits(0)
    }

    /// Runs a command as a shell would read it, in another folder than that of the job file.
    pub fn paste(&self, line: &str) -> Output {
        let words =
            shell_words::split(&if cfg!(windows) { line.replace('\\', "/") } else { line.to_owned() }).expect(line);
        assert_eq!(words[0], "stagecopy");
        let mut command = self.command(&["--json"]);
        command.args(&words[1..]).current_dir(std::env::temp_dir());
        self.output(command)
    }

    /// The `SyncState` of the only table.
    pub fn state(&self) -> Value {
        serde_json::from_str(&self.target.text("SELECT SyncState FROM Processing")).unwrap()
    }

    /// Makes the only table's audit so many hours older, on any server.
    pub fn age_audit(&self, hours: i64) {
        let mut state = self.state();
        let since = &mut state["life"]["following"]["audit"]["done_to"];
        let earlier = since.as_str().unwrap().parse::<DateTime<Utc>>().unwrap() - TimeDelta::hours(hours);
        *since = earlier.to_rfc3339().into();
        self.target.exec(&format!("UPDATE Processing SET SyncState = N'{state}'"));
    }

    /// Lists the target's tables that hold a word in any value, in any letter case, and `properties` if one of those does.
    pub fn tables_holding(&self, word: &str) -> Vec<String> {
        let tables = "SELECT CONCAT(QUOTENAME(SCHEMA_NAME(schema_id)), '.', QUOTENAME(name)) FROM sys.tables WHERE is_ms_shipped = 0";
        let queries =
            self.target.rows(tables).concat().into_iter().map(|table| (format!("SELECT * FROM {table}"), table));
        let properties = "SELECT CAST(value AS nvarchar(4000)) FROM sys.extended_properties".to_owned();
        let holds = |query: &str| self.values(query).to_lowercase().contains(&word.to_lowercase());
        queries
            .chain([(properties, "properties".to_owned())])
            .filter(|(query, _)| holds(query))
            .map(|(_, table)| table)
            .collect()
    }

    pub fn target_has(&self, table: &str) -> bool {
        self.target.int(&format!("SELECT CASE WHEN OBJECT_ID('{table}') IS NULL THEN 0 ELSE 1 END")) == 1
    }
}

/// Runs a history for each seed, in databases of its own. `STAGECOPY_TEST_SEEDS` is their number, or a range.
pub fn for_seeds(lab: &Lab, usual: u64, history: impl Fn(&Lab, &mut Rng)) -> Outcome {
    let wanted = std::env::var("STAGECOPY_TEST_SEEDS").unwrap_or(usual.to_string());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    let fails = |&seed: &u64| {
        let lab = if lab.server.sandbox.is_some() { Lab::new() } else { lab.another() };
        let history = std::panic::AssertUnwindSafe(|| history(&lab, &mut Rng::with_seed(seed)));
        std::panic::catch_unwind(history).inspect_err(|_| eprintln!("seed {seed} failed")).is_err()
    };
    let failed: Vec<_> = (first.parse().unwrap()..end.parse().unwrap()).filter(fails).take(5).collect();
    if let Some(first) = failed.first() {
        panic!("the seeds {failed:?} failed; STAGECOPY_TEST_SEEDS={first}..{} repeats the first", first + 1);
    }
    Ok(())
}

/// Returns the `stagecopy` command in a message that begins with these words.
#[track_caller]
pub fn command_in(message: &Value, words: &str) -> String {
    let text = message.as_str().expect("a message");
    text.split('`').find(|part| part.starts_with(&format!("stagecopy {words}"))).expect(text).to_owned()
}

pub fn sorted(mut rows: Vec<Vec<String>>) -> Vec<Vec<String>> {
    rows.sort();
    rows
}
