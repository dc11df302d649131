//! Two jobs share one target through seeded histories. Between runs a setting, the source's shape or its
//! rows change, and runs are cut or killed. The promises of warehouse.md are checked after each.

use std::{collections::BTreeMap, time::Duration};

use chrono::{DateTime, Utc};
use fastrand::Rng;
use stagecopy_kit::Database;
use stagecopy_sandbox::Fault;

use crate::lab::{Lab, Outcome, Output, for_seeds, sorted};

tests![two_jobs_keep_the_promises];

const MODES: [&str; 7] = ["timestamp", "rowversion", "compare", "full", "append", "tail", "change_tracking"];
/// Each is an expression for `V`: none, two of its type, and one of another.
const MASKS: [&str; 4] = ["", "CAST(LEFT(V, 2) AS nvarchar(50))", "CAST(LEFT(V, 1) AS nvarchar(50))", "LEN(V)"];
/// A run may refuse a table for these reasons, and no other.
const REFUSALS: [&str; 5] =
    ["stagecopy reload", "[jobs-disagree]", "[type-conflict]", "[target-claimed]", "[constant-unfit]"];

#[derive(Debug, Clone, Default)]
struct Settings {
    mode: &'static str,
    deletes: &'static str,
    has_constant: bool,
    has_history: bool,
    load_column: Option<&'static str>,
    deleted_column: Option<&'static str>,
    renames: bool,
    mask: &'static str,
    computes: bool,
    excludes: bool,
    filters: bool,
    audits: bool,
    checks_daily: bool,
    is_a_guest: bool,
    has_indexes: bool,
    storage: Option<&'static str>,
    publishes: bool,
    prunes: bool,
    waits: bool,
    /// The job names its one source in `databases`, which takes a second constant. That one then stays.
    has_many_databases: bool,
    has_tenant: bool,
}

impl Settings {
    fn change(&mut self, rng: &mut Rng, modes: &[&'static str]) {
        match rng.u8(..26) {
            0..=2 => self.mode = rng.choice(modes).unwrap(),
            3..=5 => self.deletes = rng.choice(["mirror", "mark", "keep"]).unwrap(),
            6 => self.has_history ^= true,
            7 => self.load_column = rng.choice([None, Some("LoadID"), Some("Batch")]).unwrap(),
            8 => self.deleted_column = self.deleted_column.xor(Some("Gone")),
            9 => self.renames ^= true,
            10 => self.mask = rng.choice(MASKS).unwrap(),
            11 => self.computes ^= true,
            12 => self.excludes ^= true,
            13 => self.filters ^= true,
            14 => self.audits ^= true,
            15 => self.is_a_guest ^= true,
            16 | 17 => self.has_indexes ^= true,
            // Babelfish has neither Change Tracking nor compression.
            18 if modes.len() == MODES.len() => {
                self.storage = rng.choice([None, Some("page"), Some("columnstore"), Some("source")]).unwrap()
            }
            19 | 20 => self.publishes ^= true,
            21 => self.prunes ^= true,
            22 => self.waits ^= true,
            23 | 24 => {
                (self.has_many_databases, self.has_tenant) =
                    (!self.has_many_databases && self.has_constant, self.has_constant)
            }
            _ => self.checks_daily ^= true,
        }
    }

    fn has_view(&self) -> bool {
        self.publishes && self.has_history
    }

    fn text(&self, region: &str) -> String {
        let expressions = [
            (!self.mask.is_empty()).then(|| format!("V = '{}'", self.mask)),
            self.computes.then(|| "Twice = 'K * 2'".to_owned()),
        ];
        let lines = [
            Some(format!("mode = '{}'\ndeletes = '{}'\noverlap = '0s'", self.mode, self.deletes)),
            (self.mode == "tail").then(|| "tail_column = 'ID'\ntail = 4".to_owned()),
            self.has_constant.then(|| {
                format!(
                    "constants = {{ Region = '{region}'{} }}",
                    if self.has_tenant { ", Tenant = '{database}'" } else { "" }
                )
            }),
            self.waits.then(|| "every = '1h'".to_owned()),
            self.has_history.then(|| "history = 'history.*'".to_owned()),
            self.load_column.map(|name| format!("load_column = '{name}'")),
            self.deleted_column.filter(|_| self.deletes == "mark").map(|name| format!("deleted_column = '{name}'")),
            self.renames.then(|| "rename = { V = 'W' }".to_owned()),
            Some(format!("expressions = {{ {} }}", expressions.into_iter().flatten().collect::<Vec<_>>().join(", "))),
            self.excludes.then(|| "exclude_columns = 'N'".to_owned()),
            self.filters.then(|| "where = 'ID % 3 > 0'".to_owned()),
            (!self.audits).then(|| "audit = 'off'".to_owned()),
            self.has_indexes.then(|| "indexes = 'source'".to_owned()),
            self.storage.map(|storage| format!("storage = '{storage}'")),
            self.has_view().then(|| "publish = 'report.*'".to_owned()),
            self.checks_daily.then(|| "delete_check = '24h'".to_owned()),
        ];
        lines.into_iter().flatten().map(|line| line + "\n").collect()
    }
}

/// A row's values that are not NULL, by the name that their column had at first.
type Row = BTreeMap<String, String>;

struct Job<'a> {
    region: &'static str,
    source: &'a Database,
    settings: Settings,
    /// Its source or its settings last changed at this time.
    changed: DateTime<Utc>,
    /// The history begins with this load, as far as the user has agreed.
    history_from: Option<i64>,
    may_lose_its_past: bool,
    past: BTreeMap<i64, Vec<Row>>,
    /// The user has asked for these columns to be emptied in the past.
    masked: Vec<&'static str>,
}

struct World<'a> {
    lab: &'a Lab,
    jobs: [Job<'a>; 2],
    /// It tells a failing seed's story.
    log: Vec<String>,
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

fn two_jobs_keep_the_promises(lab: &Lab) -> Outcome {
    for_seeds(lab, if lab.server.sandbox.is_some() { 12 } else { 2 }, history)
}

fn history(lab: &Lab, rng: &mut Rng) {
    let (other, modes) = (lab.server.database(), &MODES[..if lab.server.sandbox.is_some() { 7 } else { 6 }]);
    let mut settings = Settings {
        mode: "timestamp",
        deletes: "mirror",
        has_history: rng.u8(..4) > 0,
        audits: true,
        has_indexes: rng.bool(),
        publishes: rng.bool(),
        ..Settings::default()
    };
    (0..rng.u8(..6)).for_each(|_| settings.change(rng, modes));
    let jobs = [("EU", &lab.source, rng.u8(..4) > 0), ("US", &other, true)].map(|(region, source, has_constant)| {
        source.exec(
            "CREATE TABLE T (ID int PRIMARY KEY, K int, V nvarchar(50), N int, UpdateDT datetime, RV rowversion)",
        );
        if rng.bool() {
            source.exec("CREATE INDEX Stamps ON T (UpdateDT)");
        }
        source.exec("CREATE INDEX Lookups ON T (K DESC) INCLUDE (V)");
        if modes.contains(&"change_tracking") {
            source.exec(&format!("ALTER DATABASE {} SET READ_COMMITTED_SNAPSHOT OFF", source.name));
            source.exec(&format!("ALTER DATABASE {} SET CHANGE_TRACKING = ON", source.name));
            source.exec("ALTER TABLE T ENABLE CHANGE_TRACKING");
        }
        let settings = Settings { has_constant, mode: rng.choice(modes).unwrap(), ..settings.clone() };
        Job {
            region,
            source,
            settings,
            changed: Utc::now(),
            history_from: None,
            may_lose_its_past: false,
            past: BTreeMap::new(),
            masked: Vec::new(),
        }
    });
    lab.target.let_readers_pass_writers();
    let mut world = World { lab, jobs, log: Vec::new() };
    for step in 0..12 {
        let j = if step == 0 { 0 } else { rng.usize(..2) };
        world.change_rows(j, rng);
        match rng.u8(..10) {
            _ if step == 0 => {}
            _ if !world.jobs[0].settings.has_constant && rng.bool() => {
                world.change_settings(0, |settings| settings.has_constant = true)
            }
            0..=3 => world.change_settings(j, |settings| settings.change(rng, modes)),
            4..=5 => {
                let seed = rng.u64(..);
                (0..2).for_each(|j| {
                    world.change_settings(j, |settings| settings.change(&mut Rng::with_seed(seed), modes))
                });
            }
            6 => world.change_shape(j, rng),
            7 if step > 3 => world.retire_or_reload(j, rng),
            _ => {}
        }
        let crash = (step > 0 && rng.u8(..3) == 0).then(|| (rng.u64(1..90), rng.u8(..3)));
        if world.run(j, crash).is_some_and(|output| output.stdout.contains("stagecopy reload")) && rng.bool() {
            world.reload(j);
        }
    }
    world.settle();
}

fn keys_and_values(rows: Vec<Row>) -> Vec<[String; 2]> {
    let mut pairs: Vec<_> = rows.iter().map(|row| ["id", "k"].map(|name| row[name].clone())).collect();
    pairs.sort();
    pairs
}

impl World<'_> {
    fn command(&self, j: usize, args: &[&str]) -> Output {
        let job = &self.jobs[j];
        let servers = self.lab.servers().replace(&self.lab.source.name, &job.source.name);
        let databases = if job.settings.has_many_databases {
            format!("databases = ['{}']\n[target]", job.source.name)
        } else {
            "[target]".to_owned()
        };
        let servers = servers.replace("[target]", &databases);
        let limits = if job.settings.is_a_guest { "pause_when = '1 = 0'\nmax_busy = '80%'\nmax_dop = 0" } else { "" };
        let retention = if job.settings.prunes { "history_retention = '1ms'" } else { "" };
        let head = format!(
            "[job]\ncontrol_table = 'dbo.{}'\nbatch_rows = 3\nretries = 0\n{limits}\n{retention}\n[[table]]\nname = 'T'\n",
            job.region
        );
        std::fs::write(self.lab.path("stagecopy.toml"), servers + &head + &job.settings.text(job.region)).unwrap();
        // The server takes a moment to notice that a run was killed.
        std::iter::repeat_with(|| self.lab.text(args)).take(20).find(|output| output.code != Some(4)).unwrap()
    }

    fn change_rows(&mut self, j: usize, rng: &mut Rng) {
        let change = |_| match (rng.u8(..10), rng.u16(..), rng.u8(..3)) {
            (id, _, 0) => format!("DELETE FROM T WHERE ID = {id};"),
            (id, n, _) => format!(
                "DELETE FROM T WHERE ID = {id}; INSERT INTO T (ID, K, V, N, UpdateDT) VALUES ({id}, {n}, N'{n}', {n}, GETDATE());"
            ),
        };
        self.jobs[j].source.exec(&(0..5).map(change).collect::<String>());
        self.jobs[j].changed = Utc::now();
    }

    fn change_settings(&mut self, j: usize, change: impl FnOnce(&mut Settings)) {
        let (before, job) = (self.jobs[j].settings.clone(), &mut self.jobs[j]);
        change(&mut job.settings);
        job.changed = Utc::now();
        job.masked.extend((job.settings.mask != before.mask).then_some("v"));
        job.masked.extend((job.settings.excludes != before.excludes).then_some("n"));
        self.log.push(format!("{}: {}", job.region, job.settings.text(job.region).replace('\n', "; ")));
    }

    fn change_shape(&mut self, j: usize, rng: &mut Rng) {
        let changes = [
            "ADD Extra int NOT NULL DEFAULT 7",
            "DROP COLUMN Spare",
            "ADD Spare int",
            "ALTER COLUMN N bigint",
            "ADD Note int",
        ];
        let change = rng.choice(changes).unwrap();
        // An analyst has filled a column of that name first.
        if change == "ADD Note int" && !self.columns("T").contains(&"note".to_owned()) {
            self.lab.target.exec("ALTER TABLE T ADD Note int");
            self.lab.target.exec("UPDATE T SET Note = ID");
        }
        let done = self.jobs[j].source.try_exec(&format!("ALTER TABLE T {change}"));
        self.log.push(format!("{}: {change}: {}", self.jobs[j].region, done.is_ok()));
    }

    fn retire_or_reload(&mut self, j: usize, rng: &mut Rng) {
        if rng.bool() || !self.jobs[j].settings.has_constant {
            return self.reload(j);
        }
        let (before, output) = (self.rows_of(1 - j), self.command(j, &["retire", "T"]));
        self.log.push(format!("{}: retire: {:?}", self.jobs[j].region, output.code));
        assert!(matches!(output.code, Some(0 | 2)) && self.rows_of(1 - j) == before, "{}", output.stderr);
    }

    /// The analyst's column is never given up.
    fn reload(&mut self, j: usize) {
        self.jobs[j].source.try_exec("ALTER TABLE T DROP COLUMN Note").ok();
        let args = ["reload", "T", "--database", &self.jobs[j].source.name];
        let output = self.command(j, &args[..if self.jobs[j].settings.has_many_databases { 4 } else { 2 }]);
        self.jobs[j].may_lose_its_past |= output.stdout.contains("gives up reading");
        self.log.push(format!("{}: reload: {}{}", self.jobs[j].region, output.stdout, output.stderr));
    }

    /// `crash` is the request at which the run is cut or killed, and how. A killed run has no output.
    fn run(&mut self, j: usize, crash: Option<(u64, u8)>) -> Option<Output> {
        let (sandbox, mut neighbour) = (self.lab.server.sandbox.as_ref(), self.rows_of(1 - j));
        let (notes, runs, claimed) = (self.notes(), self.runs(), self.claimed(j));
        let shown = [0, 1].map(|j| self.shown(j));
        self.jobs[j].may_lose_its_past |= self.jobs[j].settings.prunes;
        let output = match (crash, sandbox) {
            (Some((nth, how @ 0..=1)), Some(sandbox)) => {
                sandbox.inject(nth, [Fault::CutBefore, Fault::CutAfter][usize::from(how)]);
                (Some(self.command(j, &["run", "--json"])), sandbox.clear_fault()).0
            }
            (Some((nth, _)), _) => {
                self.kill(j, nth);
                None
            }
            (None, _) => Some(self.command(j, &["run", "--json"])),
        };
        let errors = output
            .iter()
            .flat_map(|output| output.stderr.lines())
            .filter(|line| line.starts_with("error"))
            .collect::<Vec<_>>();
        let code = output.as_ref().and_then(|output| output.code);
        self.log.push(format!("{}: run {crash:?}: {code:?} {}", self.jobs[j].region, errors.join(" | ")));
        let is_expected = |error: &&str| {
            crash.is_some() && error.contains("connect") || REFUSALS.iter().any(|words| error.contains(words))
        };
        assert!(errors.iter().all(is_expected) && (output.is_none() || matches!(code, Some(0 | 1 | 3))));

        let mut after = self.rows_of(1 - j);
        // A column gets another type only if both jobs have asked for that.
        if self.jobs.iter().all(|job| job.masked.contains(&"v")) {
            neighbour.iter_mut().chain(&mut after).for_each(|row| _ = row.remove("v"));
        }
        assert_eq!(after, neighbour, "the neighbour's rows have changed");
        assert!(
            self.notes().iter().all(|(key, note)| note.is_some() || notes.get(key).is_none_or(Option::is_none)),
            "a note was emptied"
        );
        (0..2).for_each(|j| self.check_the_past(j));
        (0..2).for_each(|i| {
            self.check_the_view(
                i,
                &shown[i],
                i == j
                    && output.as_ref().is_some_and(|output| output.stdout.contains("\"published\":true"))
                    && code == Some(0),
            )
        });
        // A run that is killed before it has named its tables says nothing of them.
        self.check_status(j, code, output.is_some() && self.runs() > runs || self.claimed(j) != claimed);
        output
    }

    fn kill(&self, j: usize, nth: u64) {
        self.command(j, &["--version"]);
        let (sandbox, started) = (self.lab.server.sandbox.as_ref(), std::time::Instant::now());
        let (first, mut run) = (sandbox.map(|sandbox| sandbox.requests()), self.lab.command(&["run"]).spawn().unwrap());
        let is_due = || match sandbox.zip(first) {
            Some((sandbox, first)) => sandbox.requests() >= first + nth,
            None => started.elapsed() > Duration::from_millis(nth * 15),
        };
        while !is_due() && run.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        run.kill().and(run.wait()).unwrap();
        // A statement that was on its way has landed once the lock is free.
        crate::lab::wait_until(|| self.command(j, &["status", "--json"]).object()["runs"][0]["outcome"] != "running");
    }

    /// With settings that agree, and the user's word for what they cost, both jobs end equal to their sources.
    fn settle(&mut self) {
        let settings = Settings { has_constant: true, audits: true, deletes: "mark", ..self.jobs[0].settings.clone() };
        let held = self.columns("T");
        let has = |name: &str| held.contains(&name.to_lowercase());
        let load_column = ["Batch", "LoadID"].into_iter().find(|name| has(name));
        let is_number = has("V")
            && self.lab.target.count("sys.columns WHERE object_id = OBJECT_ID('T') AND name = 'V' AND max_length = 4")
                > 0
            || self.lab.target.count("sys.columns WHERE object_id = OBJECT_ID('T') AND name = 'W' AND max_length = 4")
                > 0;
        let mask = if is_number { MASKS[3] } else { MASKS[1] };
        let settings = Settings {
            load_column,
            deleted_column: has("Gone").then_some("Gone"),
            renames: has("W"),
            mask,
            has_tenant: self.jobs.iter().any(|job| job.settings.has_tenant),
            ..settings
        };
        (0..2).for_each(|j| self.change_settings(j, |old| *old = settings.clone()));
        let is_settled = (0..3).any(|_| {
            let codes = [0, 1].map(|j| {
                self.reload(j);
                self.run(j, None).unwrap().table("T")["status"] == "ok"
            });
            codes == [true; 2]
        });
        assert!(is_settled);
    }

    fn columns(&self, table: &str) -> Vec<String> {
        let names = self.lab.target.rows(&format!("SELECT CAST(name AS nvarchar(128)) FROM sys.columns WHERE object_id = OBJECT_ID('{table}') ORDER BY column_id"));
        names.concat().iter().map(|name| name.to_lowercase()).collect()
    }

    fn rows(&self, table: &str, j: usize) -> Vec<Row> {
        let mut names = self.columns(table);
        // Jobs that joined under different names have a column each, and the job's own has the last word.
        names.sort_by_key(|name| name == if self.jobs[j].settings.renames { "w" } else { "v" });
        let first_name = |name: &String| match name.as_str() {
            "w" => "v".to_owned(),
            "batch" => "loadid".to_owned(),
            "gone" => "deleteddt".to_owned(),
            _ => name.clone(),
        };
        let rows = if names.is_empty() {
            Vec::new()
        } else {
            self.lab.target.rows(&format!("SELECT {} FROM {table}", names.join(", ")))
        };
        let rows = rows
            .into_iter()
            .map(|row| names.iter().map(first_name).zip(row).filter(|(_, value)| value != "<null>").collect::<Row>());
        // Rows with no region are from before the first job had its constant.
        let mut own: Vec<_> = rows
            .filter_map(|mut row| {
                (row.remove("region").unwrap_or("EU".to_owned()) == self.jobs[j].region).then_some(row)
            })
            .collect();
        own.sort();
        own
    }

    fn rows_of(&self, j: usize) -> Vec<Row> {
        [self.rows("T", j), self.rows("history.T", j)].concat()
    }

    fn notes(&self) -> BTreeMap<(usize, String), Option<String>> {
        (0..2)
            .flat_map(|j| {
                self.rows("T", j).into_iter().map(move |row| ((j, row["id"].clone()), row.get("note").cloned()))
            })
            .collect()
    }

    fn claimed(&self, j: usize) -> Vec<Vec<String>> {
        let table = self.jobs[j].region;
        if self.lab.target_has(table) {
            self.lab.target.rows(&format!("SELECT LastRunUtc FROM {table}"))
        } else {
            Vec::new()
        }
    }

    fn runs(&self) -> i64 {
        if self.lab.target_has("LoadWindowControl") { self.lab.target.count("LoadWindowControl") } else { 0 }
    }

    fn check_the_past(&mut self, j: usize) {
        let signal = format!(
            "SELECT CompleteThroughLoadID, HistoryFromLoadID FROM LoadProgress WHERE HistoryFromLoadID > 0 AND ControlTable = '[dbo].[{}]'",
            self.jobs[j].region
        );
        let signal =
            if self.lab.target_has("LoadProgress") { self.lab.target.rows(&signal).concat() } else { Vec::new() };
        let [ready, from] = signal.iter().map(|load| load.parse::<i64>().unwrap()).collect::<Vec<_>>()[..] else {
            return;
        };
        let has_both = self.columns("T").iter().filter(|name| ["v", "w"].contains(&name.as_str())).count() == 2;
        let has_twice = self.columns("history.T").contains(&"twice".to_owned());
        let (versions, job) = (self.rows_of(j), &mut self.jobs[j]);
        // A history that began after a column was last copied has no past for it.
        job.masked.extend((!has_twice && versions.iter().any(|row| row.contains_key("twice"))).then_some("twice"));
        job.masked.extend(has_both.then_some("v"));
        if job.history_from.replace(from).is_some_and(|earlier| earlier != from) {
            assert!(std::mem::take(&mut job.may_lose_its_past), "the history begins anew, unasked");
        }
        let as_of = |load: i64| {
            let number = |row: &Row, name: &str| row.get(name).map_or(i64::MAX, |value| value.parse().unwrap());
            let is_current = |row: &&Row| {
                number(row, "loadid") <= load && number(row, "endloadid") > load && !row.contains_key("deleteddt")
            };
            let mut rows: Vec<_> = versions.iter().filter(is_current).cloned().collect();
            rows.iter_mut()
                .for_each(|row| row.retain(|name, _| ["id", "k", "v", "n", "twice"].contains(&name.as_str())));
            rows
        };
        let unmasked = |mut rows: Vec<Row>| {
            rows.iter_mut().for_each(|row| row.retain(|name, _| !job.masked.contains(&name.as_str())));
            rows.sort();
            rows
        };
        for (&load, rows) in job.past.range(from..) {
            assert_eq!(unmasked(as_of(load)), unmasked(rows.clone()), "load {load} of {} has changed", job.region);
        }
        job.past.entry(ready).or_insert_with(|| as_of(ready));
    }

    /// Returns the job's published load, if it has one, and its rows in the view by a column that no setting hides.
    fn shown(&self, j: usize) -> Option<(String, Vec<[String; 2]>)> {
        let load = format!(
            "SELECT LoadID FROM LoadPublished WHERE LoadID > 0 AND ControlTable = '[dbo].[{}]'",
            self.jobs[j].region
        );
        let load = self.lab.target_has("LoadPublished").then(|| self.lab.target.rows(&load).concat().pop())??;
        Some((load, keys_and_values(self.rows("report.T", j))))
    }

    /// A view moves only with its load, and then to the rows of that load.
    fn check_the_view(&self, j: usize, before: &Option<(String, Vec<[String; 2]>)>, is_published: bool) {
        let shown = self.shown(j);
        let live =
            keys_and_values(self.rows("T", j).into_iter().filter(|row| !row.contains_key("deleteddt")).collect());
        match (&shown, before) {
            (Some((load, rows)), Some((earlier, were))) if load == earlier => {
                assert_eq!(rows, were, "the view has moved")
            }
            (Some((_, rows)), _) => assert_eq!(*rows, live, "the view is not the table"),
            (None, _) => {}
        }
        assert!(!is_published || shown.is_some_and(|(_, rows)| rows == live), "the run has not published");
    }

    fn check_status(&self, j: usize, code: Option<i32>, was_recorded: bool) {
        let (job, table) = (&self.jobs[j], self.command(j, &["status", "--json"]).exits(0).table("T"));
        let current_to = table["current_to"].as_str().map(|time| time.parse::<DateTime<Utc>>().unwrap());
        let is_ok = table["status"] == "ok";
        if table["switched_off"] == true {
            return;
        }
        // `status` does not know the source, so a job that has given up `databases` shows nothing until a run takes the row over.
        if !job.settings.has_many_databases
            && self.lab.target_has(job.region)
            && self.lab.target.count(&format!("{} WHERE SourceDatabase IS NOT NULL", job.region)) > 0
        {
            return assert!(!is_ok && current_to.is_none(), "{table}");
        }
        assert!(is_ok || code != Some(0) || job.settings.waits, "{table}");
        if is_ok && was_recorded || current_to > Some(job.changed) {
            self.assert_is_current(j, code == Some(0) && job.settings.audits);
        }
        if !is_ok && table["status"] != "waiting" {
            let metrics = self.command(j, &["status", "--prometheus"]).stdout;
            assert!(
                !metrics
                    .lines()
                    .any(|line| line.starts_with("stagecopy_table_last_run_success") && line.ends_with(" 1")),
                "{metrics}"
            );
        }
        if self.lab.target_has("LoadReady")
            && self.lab.target.count(&format!("LoadProgress WHERE ControlTable = '[dbo].[{}]'", job.region)) > 0
        {
            let time = current_to.map_or("0001-01-01".to_owned(), |time| time.format("%FT%T%.3f").to_string());
            assert_eq!(
                self.lab.target.count(&format!("LoadReady WHERE CurrentToUtc > CAST('{time}' AS datetime2(3))")),
                0,
                "{table}"
            );
        }
    }

    /// Checks what the job's settings promise. An audit of so small a table makes every row equal.
    fn assert_is_current(&self, j: usize, is_audited: bool) {
        let Job { settings, source, .. } = &self.jobs[j];
        let has_values = is_audited || !["append", "tail"].contains(&settings.mode);
        let has_keys =
            is_audited || !settings.checks_daily || ["compare", "full", "change_tracking"].contains(&settings.mode);
        let (value, filter) = (
            if settings.mask.is_empty() { "V" } else { settings.mask },
            if settings.filters { "ID % 3 > 0" } else { "1 = 1" },
        );
        let width = if has_values { 3 } else { 1 };
        let wanted = source
            .rows(&format!("SELECT ID, K, {value} FROM T WHERE {filter}"))
            .into_iter()
            .map(|row| row[..width].to_vec());
        let live = self.rows("T", j).into_iter().filter(|row| !row.contains_key("deleteddt"));
        let held = live.map(|row| {
            ["id", "k", "v"][..width].iter().map(|&name| row.get(name).cloned().unwrap_or_default()).collect()
        });
        let (wanted, mut held) = (sorted(wanted.collect()), sorted(held.collect()));
        held.retain(|row| has_keys && settings.deletes != "keep" || wanted.iter().any(|other| other[0] == row[0]));
        assert!(held == wanted || !has_keys && !has_values, "{held:?} is not {wanted:?}");
    }
}
