//! A few databases of one job share a table through seeded histories. Between runs a setting, a database's
//! shape or its rows change, a database is forgotten, and runs are killed, cover one database, or go in rounds.

use std::time::Duration;

use fastrand::Rng;
use stagecopy_kit::{Database, Kind};
use stagecopy_sandbox::Fault;

use crate::{
    lab::{Lab, Outcome, for_seeds, sorted, wait_until},
    running::every::Rounds,
    running::interrupts::{kill, need_signals},
    sharing::many_databases::{job_of_tenants, tenant},
};

tests![each_database_ends_equal_and_its_view_moves_only_with_it];

/// Each is switched on and off on its own.
const SETTINGS: [&str; 9] = [
    "publish = 'report.*'",
    "indexes = 'source'",
    "deletes = 'mark'",
    "rename = { V = 'W' }",
    "load_column = 'Batch'",
    "mode = 'compare'",
    "every = '1h'",
    "expressions = { Twice = 'ID * 2' }",
    "storage = 'page'",
];

fn each_database_ends_equal_and_its_view_moves_only_with_it(lab: &Lab) -> Outcome {
    for_seeds(lab, if lab.server.sandbox.is_some() { 6 } else { 1 }, history)
}

fn history(lab: &Lab, rng: &mut Rng) {
    lab.target.let_readers_pass_writers();
    let join = |ending: &str| {
        let database = tenant(lab, ending);
        database.exec("ALTER TABLE T ADD Site int NOT NULL DEFAULT 1");
        if lab.server.kind != Kind::Babelfish {
            database.exec(&format!("ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON", database.name));
        }
        database
    };
    let mut all = vec![join("b"), join("c")];
    // Babelfish has no compression.
    let mut is_on: Vec<_> =
        (0..SETTINGS.len() - usize::from(lab.server.sandbox.is_none())).map(|i| i == 0 || rng.u8(..4) == 0).collect();
    // From this step on there is a second constant.
    let with_region = rng.u8(..20);
    let mut endings = vec!["x", "e", "d", "a"];
    for step in 0..10 {
        if all.len() > 1 && step > 0 && rng.u8(..5) == 0 {
            let leaver = all.remove(rng.usize(..all.len()));
            forget(lab, leaver, &all, rng);
        }
        let (d, setting) = (rng.usize(..all.len()), rng.usize(..is_on.len()));
        match rng.u8(..9) {
            8 => change_key(&all[d], rng),
            0..=3 => is_on[setting] ^= true,
            5 => drop(
                all[d].try_exec(
                    rng.choice([
                        "ALTER TABLE T ADD N int",
                        "ALTER TABLE T ALTER COLUMN N bigint",
                        "ALTER TABLE T DROP COLUMN N",
                    ])
                    .unwrap(),
                ),
            ),
            4 => drop(all[d].try_exec(rng.choice(["CREATE INDEX ByV ON T (V)", "DROP INDEX ByV ON T"]).unwrap())),
            _ => {}
        }
        // A new database goes first, so it meets a new setting before those that know the old one.
        if all.len() < 4 && rng.u8(..4) == 0 {
            all.extend(endings.pop().map(join));
        }
        for database in &all {
            let (gone, id, value) = (rng.u8(1..6), rng.u8(1..6), rng.u16(..));
            database.exec(&format!("DELETE FROM T WHERE ID IN ({gone}, {id}); INSERT INTO T (ID, V, UpdateDT) VALUES ({id}, N'{value}', GETDATE())"));
        }
        let settings: String =
            SETTINGS.iter().zip(&is_on).filter(|(_, is_on)| **is_on).map(|(line, _)| format!("{line}\n")).collect();
        let retention = if rng.u8(..4) == 0 { "history_retention = '1ms'" } else { "" };
        let snapshot = rng.u8(..4) == 0;
        let region = if step >= with_region { ", Region = 7" } else { "" };
        let mark = if is_on[2] && rng.bool() { "deleted_column = 'Gone'\n" } else { "" };
        let settings = format!("constants = {{ Tenant = '{{database}}'{region} }}\n{settings}{mark}");
        job_of_tenants(
            lab,
            &format!(
                "history = 'history.*'\n{settings}[job]\nworkers = {}\nbatch_rows = 2\n{retention}\nsnapshot = {snapshot}",
                rng.u8(1..5)
            ),
        );
        // A view goes only on the user's word.
        if !is_on[0] && lab.target_has("report.T") {
            lab.json(&["reload", "T"]).exits(0);
        }
        let (before, how) = (all.iter().map(|database| shown(lab, database)).collect::<Vec<_>>(), rng.u8(..6));
        let story = format!("step {step}, way {how}, {settings}");
        match how {
            0 if step > 0 => {
                let run = lab.command(&["run"]).spawn().unwrap();
                std::thread::sleep(Duration::from_millis(
                    rng.u64(..if lab.server.sandbox.is_some() { 250 } else { 2500 }),
                ));
                kill(run);
                wait_until(|| lab.json(&["status"]).object()["runs"][0]["outcome"] != "running");
            }
            1 => drop(run(lab, &["run", "--database", &all[d].name], &story)),
            2 if step > 0 && !is_on[6] && need_signals().is_ok() => {
                let before = lab.target.int("SELECT MAX(LoadID) FROM LoadWindowControl");
                let rounds = Rounds::start(lab);
                // On a slow machine a table uses up its share of a round, and needs several rounds.
                let finished = format!("LoadWindowControl WHERE LoadID > {before} + 1 AND Outcome = 'ok'");
                wait_until(|| lab.target.count(&finished) > 0);
                let log = rounds.stop().stderr;
                let is_failure = |line: &str| line.contains("error") && !line.contains("[out-of-time]");
                assert!(!log.lines().any(is_failure), "{story}: {log}");
                all.iter().for_each(|database| assert_is_equal(lab, database, is_on[0], &story));
            }
            _ => {
                let copied = run(lab, if rng.bool() { &["run"] } else { &["run", "--wait", "1m"] }, &story);
                all.iter()
                    .filter(|database| copied.contains(&database.name))
                    .for_each(|database| assert_is_equal(lab, database, is_on[0], &story));
            }
        }
        for (database, before) in all.iter().zip(before) {
            if let Some((now, before)) = shown(lab, database).zip(before) {
                assert!(
                    now == before || now.0 != before.0 && now.1 == rows(database, "T", None),
                    "{story}: {now:?} after {before:?}"
                );
            }
        }
    }
    run(lab, &["run", "T"], "the end");
    all.iter().for_each(|database| assert_is_equal(lab, database, is_on[0], "the end"));
    lab.text(&["verify"]).exits(0);
    // No database undoes what another has done. A change of storage may have had to wait for that of a key.
    run(lab, &["run", "T"], "after the end");
    let log = lab.json(&["run", "T", "-vv"]).exits(0).stderr;
    assert!(!["ALTER ", "CREATE INDEX", "DROP INDEX", "Revision ="].iter().any(|words| log.contains(words)), "{log}");
}

/// Drops a database and forgets it, after slips on the command line and with cuts. Nothing of the others may change.
fn forget(lab: &Lab, leaver: Database, others: &[Database], rng: &mut Rng) {
    // A run that was killed may not have met it yet.
    run(lab, &["run", "--database", &leaver.name], "before it leaves");
    let name = leaver.name.clone();
    drop(leaver);
    let of_others = || {
        let query = |table: &str| format!("SELECT * FROM {table} WHERE Tenant <> N'{name}'");
        let tables = ["T", "history.T", "report.T"].into_iter().filter(|table| lab.target_has(table));
        tables.map(|table| sorted(lab.target.rows(&query(table)))).collect::<Vec<_>>()
    };
    let before = of_others();
    lab.text(&["retire", "--database", &name]).exits(0);

    let mut right = vec!["forget", "--database", &name, "--yes"];
    right.extend(if rng.bool() { &["--wait", "1m"][..] } else { &[] });
    let (place, holders) = (rng.usize(..right.len()), lab.tables_holding(&name));
    let misspelt = format!("{}q", right[place]);
    let mut slipped = right.clone();
    slipped[place] = &misspelt;
    lab.text(&slipped).exits(2);
    lab.text(&right[..3]).exits(0);
    lab.text(&["forget", "--database", &others[0].name, "--yes"]).says(&["[not-"]);
    assert_eq!(lab.tables_holding(&name), holders);

    for _ in 0..rng.u8(..3) {
        let command = lab.command(&right).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(rng.u64(..if lab.server.sandbox.is_some() { 150 } else { 1500 })));
        kill(command);
        assert_eq!(of_others().concat(), before.concat());
    }
    if let Some(sandbox) = &lab.server.sandbox {
        sandbox.inject(rng.u64(1..50), rng.choice([Fault::CutBefore, Fault::CutAfter, Fault::Deadlock]).unwrap());
        lab.text(&right);
        sandbox.clear_fault();
    }
    let last = lab.text(&right);
    assert!(matches!(last.code, Some(0 | 2)), "{}", last.stderr);
    assert_eq!((lab.tables_holding(&name), of_others().concat()), (Vec::new(), before.concat()));
}

/// Each of the keys identifies the rows that are there.
fn change_key(database: &Database, rng: &mut Rng) {
    crate::sharing::shared_shape::rekey(database, rng.choice(["ID", "ID, Site", "Site, ID"]).unwrap());
}

/// Returns the databases that did not wait.
fn run(lab: &Lab, args: &[&str], story: &str) -> Vec<String> {
    // The server takes a moment to notice that a run was killed.
    let output = std::iter::repeat_with(|| lab.json(args)).take(20).find(|output| output.code != Some(4)).unwrap();
    assert_eq!(output.code, Some(0), "{story}: {}", output.stderr);
    let tables = output.object()["tables"].as_array().unwrap().clone();
    tables
        .iter()
        .filter(|table| table["status"] == "ok")
        .map(|table| table["database"].as_str().unwrap().to_owned())
        .collect()
}

/// Returns the keys and values of the live rows, of one tenant if the table has several.
fn rows(database: &Database, table: &str, tenant: Option<&str>) -> Vec<Vec<String>> {
    let has =
        |name| database.count(&format!("sys.columns WHERE object_id = OBJECT_ID('{table}') AND name = '{name}'")) > 0;
    let own = tenant.map(|name| format!(" AND Tenant = N'{name}'")).unwrap_or_default();
    let value = if has("W") { "W" } else { "V" };
    let live = ["DeletedDT", "Gone"]
        .into_iter()
        .find(|name| has(name))
        .map_or("1 = 1".to_owned(), |name| format!("{name} IS NULL"));
    sorted(database.rows(&format!("SELECT ID, {value} FROM {table} WHERE {live}{own}")))
}

/// Returns a database's published load, and its rows in the view.
fn shown(lab: &Lab, database: &Database) -> Option<(String, Vec<Vec<String>>)> {
    let load = format!(
        "SELECT v.LoadID FROM LoadPublished AS v JOIN Processing AS p ON p.ID = v.ControlID WHERE v.LoadID > 0 AND p.SourceDatabase = N'{}'",
        database.name
    );
    let load = lab.target_has("report.T").then(|| lab.target.rows(&load).concat().pop())??;
    Some((load, rows(&lab.target, "report.T", Some(&database.name))))
}

fn assert_is_equal(lab: &Lab, database: &Database, is_published: bool, story: &str) {
    for table in ["T", "report.T"].iter().take(1 + usize::from(is_published)) {
        assert_eq!(
            rows(&lab.target, table, Some(&database.name)),
            rows(database, "T", None),
            "{story}: {table} of {}",
            database.name
        );
    }
}
