//! Seeded slips. One word of the job file is misspelt for one run, and is then put right. A twin of the target is
//! copied by a job that never slips, and the two have to stay alike.

use std::collections::BTreeMap;

use fastrand::Rng;
use stagecopy_kit::{Database, Kind};

use crate::lab::{Lab, Outcome, for_seeds, sorted};

tests![a_slip_leaves_no_trace];

/// Every value that the job withholds has this word in it.
const WITHHELD: &str = "withheld";
/// A table has each of these or not. With the settings that every job here has, they are all that a job file can say.
const OPTIONAL: [&str; 17] = [
    "target = 'stage.*'",
    "key = 'ID'",
    "updated_at = 'Changed'",
    "inserted_at = 'Changed'",
    "clock = 'server'",
    "overlap = '10m'",
    "deleted_column = 'Gone'",
    "delete_check = 'every run'",
    "max_delete = '100%'",
    "audit = '24h'",
    "restored = 'compare'",
    "create = true",
    "triggers = 'disable'",
    "as_seen = false",
    "rename = { Name = 'FullName' }",
    "indexes = 'source'",
    "group = 10",
];
const MODES: [&str; 4] =
    ["mode = 'auto'", "mode = 'compare'", "mode = 'full'", "mode = 'tail'\ntail_column = 'ID'\ntail = 100"];
const LIMITS: &str = "[job]\ncontrol_table = 'dbo.Processing'\nworkers = 2\nbatch_rows = 100\nretries = 2\ntimeout = '10m'\n\
    max_time = '10m'\nmax_read_rate = '500MB/s'\nmax_busy = '100%'\nmax_dop = 1\npause_when = 'DB_ID() IS NULL'\nsnapshot = false\n\
    log_retention = '90d'\nhistory_retention = '400d'\n";

fn a_slip_leaves_no_trace(lab: &Lab) -> Outcome {
    for_seeds(lab, if lab.server.sandbox.is_some() { 6 } else { 1 }, history)
}

/// `DI` is what a slip makes of `ID`, and it is no key.
fn create(database: &Database, table: &str) {
    database.exec(&format!(
        "CREATE TABLE {table} (ID int PRIMARY KEY, DI int, Name nvarchar(50), Email nvarchar(50), Pin nvarchar(50), Hidden int, Changed datetime)"
    ));
}

fn change_rows(database: &Database, table: &str, rng: &mut Rng) {
    let (gone, id, n, is_hidden) = (rng.u8(1..5), rng.u8(1..5), rng.u16(..), rng.u8(..4) == 0);
    let name = if is_hidden || table == "Vault" { WITHHELD } else { "name" };
    database.exec(&format!(
        "DELETE FROM {table} WHERE ID IN ({gone}, {id});
         INSERT INTO {table} VALUES ({id}, 7, N'{name} {n}', N'{n} {WITHHELD}', N'{WITHHELD}', {}, GETDATE())",
        u8::from(is_hidden)
    ));
}

/// Returns the lines that keep a table's secrets in.
fn withholding(table: &str, rng: &mut Rng) -> String {
    let columns = ["exclude_columns = 'Pin'", "columns = ['ID', 'DI', 'Name', 'Email', 'Changed']"][rng.usize(..2)];
    format!(
        "[[table]]\nname = 'dbo.{table}'\n{columns}\nexpressions = {{ Email = 'CAST(LEFT(Email, 2) AS nvarchar(50))' }}\nwhere = 'Hidden = 0'\n"
    )
}

/// Drops, doubles or swaps a letter in one word. Most slips in a setting's name are refused at once, so values get more.
fn misspell(text: &str, rng: &mut Rng) -> String {
    let is_in_word = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
    let is_letter = |at: usize| text.as_bytes()[at].is_ascii_alphabetic();
    let starts = (1..text.len()).filter(|&at| is_letter(at) && is_in_word(at + 1) && !is_in_word(at - 1));
    let is_value = |at: &usize| text[..*at].rsplit('\n').next().unwrap().contains('=');
    let wants_value = rng.u8(..8) > 0;
    let start = rng.choice(starts.filter(|at| is_value(at) == wants_value).collect::<Vec<_>>()).unwrap();
    let length = (start..).take_while(|&at| is_in_word(at)).count();
    let (mut letters, at) = (text.as_bytes().to_vec(), start + rng.usize(..length - 1));
    match rng.u8(..3) {
        0 => drop(letters.remove(at)),
        1 => letters.insert(at, letters[at]),
        _ => letters.swap(at, at + 1),
    }
    String::from_utf8(letters).unwrap()
}

fn history(lab: &Lab, rng: &mut Rng) {
    let (twin, has_many_databases) = (lab.another(), rng.bool());
    let named = |ending| lab.server.database_named(format!("{}_{ending}", lab.source.name));
    let others = if has_many_databases { vec![named("a"), named("b"), named("test")] } else { Vec::new() };
    let sources = if has_many_databases { others.iter().collect() } else { vec![&lab.source] };
    let mut tables = vec!["People", "Vault"];
    for database in &sources {
        tables.iter().for_each(|table| create(database, table));
        database.exec("CREATE TABLE Plain (ID int PRIMARY KEY, V nvarchar(50))");
    }
    others.iter().skip(2).for_each(|test| test.exec(&format!("INSERT INTO Plain VALUES (1, N'{WITHHELD}')")));
    [lab, &twin].iter().for_each(|lab| lab.target.let_readers_pass_writers());

    let (databases, tenant) = match has_many_databases {
        true => (format!("databases = ['{0}_*']\nexcept = ['{0}_test']\n", lab.source.name), ", Tenant = '{database}'"),
        false => (String::new(), ""),
    };
    let storage = if lab.server.kind == Kind::Babelfish { "" } else { "storage = 'page'\n" };
    let optional: String = OPTIONAL.iter().filter(|_| rng.bool()).map(|line| format!("{line}\n")).collect();
    let mut settings = format!(
        "{databases}{LIMITS}[defaults]\nconstants = {{ Region = 'EU'{tenant} }}\nhistory = 'history.*'\npublish = 'report.*'\ndeletes = 'mark'\n\
         load_column = 'Batch'\nevery = 'every run'\n{storage}[[table]]\nname = 'dbo.*'\nexcept = ['dbo.Vault']\n{}{optional}{}\n",
        withholding("People", rng),
        rng.choice(MODES).unwrap()
    );
    let run = |on: &Lab, settings: &str| {
        let source = if has_many_databases { lab.server.connection.clone() } else { lab.source.connection_string() };
        let job = format!(
            "[target]\nconnection = '{}'\n[source]\nconnection = '{source}'\n{settings}",
            on.target.connection_string()
        );
        std::fs::write(on.path("stagecopy.toml"), job).unwrap();
        on.json(&["run"])
    };

    let with_new_table = rng.u8(2..8);
    for step in 0..10 {
        let slip = if step == with_new_table {
            // Only its own entry gets the slip. Any other `target` or `history` for a new table would be a job like any other.
            let entry = withholding("Clients", rng);
            sources.iter().for_each(|database| create(database, "Clients"));
            tables.push("Clients");
            let slip = settings.clone() + &misspell(&entry, rng);
            settings += &entry;
            slip
        } else {
            misspell(&settings, rng)
        };
        for database in &sources {
            tables.iter().for_each(|table| change_rows(database, table, rng));
        }
        let wrong = slip.lines().zip(settings.lines()).find(|(slipped, right)| slipped != right).unwrap_or_default().0;
        let mut story = format!("step {step}, {wrong}");
        if step > 0 {
            let output = run(lab, &slip);
            story +=
                &format!(": {}", output.stderr.lines().filter(|line| line.starts_with("error")).collect::<String>());
            assert!(matches!(output.code, Some(0..=2)) && !output.stdout.contains("[other]"), "{story}");
            assert!(!format!("{:?}", contents(lab, |_| true)).contains(WITHHELD), "{story}");
        }
        let [slipped, right] = [lab, &twin].map(|lab| {
            let output = run(lab, &settings);
            assert_eq!(output.code, Some(0), "{story}\nand then: {}", output.stderr);
            let is_copy =
                |name: &str| ["people", "clients", "plain", "vault"].iter().any(|table| name.ends_with(table));
            let ready = "SELECT LOWER(TargetTable), HistoryFromLoadID FROM LoadReady WHERE CurrentToUtc IS NOT NULL \
                AND CompleteThroughLoadID = (SELECT MAX(LoadID) FROM LoadWindowControl)";
            (contents(lab, is_copy), sorted(lab.target.rows(ready)))
        });
        assert_eq!(slipped, right, "{story}");
        lab.text(&["status", "--max-lag", "1h"]).exits(0);
    }
}

/// Returns the rows of the target's tables and views by their names, without the times and loads in which twins differ.
fn contents(lab: &Lab, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, Vec<Vec<String>>> {
    let listed = |view| {
        format!("SELECT LOWER(CONCAT(SCHEMA_NAME(schema_id), '.', name)) FROM sys.{view} WHERE is_ms_shipped = 0")
    };
    let names = lab.target.rows(&format!("{} UNION ALL {}", listed("tables"), listed("views"))).concat();
    let rows = |name: &str| {
        let columns = format!(
            "SELECT LOWER(CAST(name AS nvarchar(128))) FROM sys.columns WHERE object_id = OBJECT_ID('{name}') ORDER BY 1"
        );
        let columns = lab.target.rows(&columns).concat();
        let shown = columns.iter().map(|column| match column.as_str() {
            "batch" | "endloadid" | "gone" | "deleteddt" => format!("CASE WHEN {column} IS NULL THEN 0 ELSE 1 END"),
            _ => format!("[{column}]"),
        });
        let rows = lab.target.rows(&format!("SELECT {} FROM {name}", shown.collect::<Vec<_>>().join(", ")));
        [vec![columns], sorted(rows)].concat()
    };
    names.into_iter().filter(|name| is_wanted(name)).map(|name| (name.clone(), rows(&name))).collect()
}
