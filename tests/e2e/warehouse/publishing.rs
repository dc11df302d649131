//! `publish`: reports never see half a run. And `history_retention`, which must not take what they see.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use chrono::{TimeDelta, Utc};
use stagecopy_kit::Kind;
use stagecopy_sandbox::Fault;

use crate::lab::{Lab, Outcome, Output, T, wait_until};

tests![
    a_reader_sees_whole_runs_through_loads_kills_and_failures,
    a_run_that_is_cut_at_any_request_publishes_all_or_nothing,
    a_run_of_some_tables_or_with_a_failure_publishes_nothing,
    a_view_is_empty_until_its_first_load_is_complete,
    a_view_follows_the_sources_columns,
    each_jobs_rows_follow_that_job,
    a_view_finds_its_job_by_a_constant_of_any_type,
    a_view_outlasts_constants_and_a_takeover,
    a_past_that_is_given_up_empties_the_view,
    what_cannot_be_published_is_refused,
    a_target_without_row_versions_is_refused,
    old_versions_go_but_none_that_a_view_shows,
    each_job_prunes_its_own_versions,
    a_view_leaves_out_marks_in_a_column_that_a_neighbour_has_added;
    slow:
    a_job_that_always_runs_out_of_time_keeps_publishing,
];

const PUBLISH: &str = "history = 'history.*'\npublish = 'report.*'\n";

/// Each order has two lines, whose amounts add up to its total.
fn shop(lab: &Lab, orders: i64) {
    lab.target.let_readers_pass_writers();
    lab.source.exec(
        "CREATE TABLE Orders (ID int PRIMARY KEY, Total int);
         CREATE TABLE Lines (ID int PRIMARY KEY, OrderID int REFERENCES Orders (ID), Amount int)",
    );
    lab.source.insert("Orders", (1..=orders).map(|id| format!("{id}, 2")));
    lab.source.insert("Lines", (2..2 * orders + 2).map(|id| format!("{id}, {}, 1", id / 2)));
}

fn trade(lab: &Lab, round: i64) {
    let id = 10_000 + round;
    lab.source.exec(&format!(
        "BEGIN TRANSACTION; UPDATE Orders SET Total = Total + 2; UPDATE Lines SET Amount = Amount + 1;
         INSERT INTO Orders VALUES ({id}, 2); INSERT INTO Lines VALUES (2 * {id}, {id}, 1), (2 * {id} + 1, {id}, 1);
         DELETE FROM Lines WHERE OrderID = {round}; DELETE FROM Orders WHERE ID = {round}; COMMIT"
    ));
}

/// Counts the orders that lack a line or have another sum, and the lines without an order.
fn broken(schema: &str) -> String {
    format!(
        "SELECT (SELECT COUNT(*) FROM {schema}.Orders AS o LEFT JOIN (SELECT OrderID, SUM(Amount) AS Amount FROM {schema}.Lines GROUP BY OrderID) AS l \
         ON l.OrderID = o.ID WHERE l.Amount IS NULL OR l.Amount <> o.Total) + \
         (SELECT COUNT(*) FROM {schema}.Lines AS l WHERE NOT EXISTS (SELECT 1 FROM {schema}.Orders AS o WHERE o.ID = l.OrderID))"
    )
}

fn assert_published(lab: &Lab) {
    for query in ["ID, Total FROM {}.Orders", "ID, OrderID, Amount FROM {}.Lines"] {
        let query = |schema| format!("SELECT {} ORDER BY ID", query.replace("{}", schema));
        assert_eq!(lab.target.rows(&query("report")), lab.source.rows(&query("dbo")));
    }
}

fn a_reader_sees_whole_runs_through_loads_kills_and_failures(lab: &Lab) -> Outcome {
    shop(lab, 60);
    let job = |settings: &str| lab.all_tables(&format!("{PUBLISH}{settings}[job]\nbatch_rows = 10"));
    job("");
    lab.run();
    let (reader, is_done) = (lab.target.connect(), AtomicBool::new(false));
    let total = || lab.target.int("SELECT SUM(Total) FROM Orders");
    let (halves_in_views, halves_in_tables) = std::thread::scope(|scope| {
        let reading = scope.spawn(|| {
            let reads = std::iter::repeat_with(|| {
                std::thread::sleep(Duration::from_millis(5));
                ["report", "dbo"].map(|schema| usize::from(reader.int(&broken(schema)) > 0))
            });
            reads.take_while(|_| !is_done.load(Relaxed)).fold((0, 0), |sum, read| (sum.0 + read[0], sum.1 + read[1]))
        });
        let runs = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for round in 1..=6 {
                let before = total();
                trade(lab, round);
                match round % 3 {
                    0 => {
                        let mut run = lab.command(&["run"]).spawn().unwrap();
                        wait_until(|| total() != before);
                        run.kill().and(run.wait()).unwrap();
                        wait_until(|| lab.json(&["status"]).object()["runs"][0]["outcome"] != "running");
                    }
                    1 => {
                        job("max_delete = 0\n");
                        lab.run_fails(&["max_delete"]);
                        job("");
                    }
                    _ => drop(lab.run()),
                }
            }
            lab.run();
        }));
        is_done.store(true, Relaxed);
        runs.map(|()| reading.join().unwrap()).unwrap()
    });
    assert!(
        halves_in_views == 0 && halves_in_tables > 0,
        "{halves_in_views} and {halves_in_tables} reads saw half a run"
    );
    assert_published(lab);
    Ok(())
}

fn a_run_that_is_cut_at_any_request_publishes_all_or_nothing(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("cut a run at each request")?;
    shop(lab, 3);
    lab.all_tables(&format!("{PUBLISH}[job]\nretries = 0\nworkers = 1"));
    lab.run();
    for nth in 1.. {
        trade(lab, nth);
        sandbox.inject(nth as u64, [Fault::CutBefore, Fault::CutAfter][nth as usize % 2]);
        lab.json(&["run"]);
        let was_whole = sandbox.clear_fault();
        assert_eq!(lab.target.int(&broken("report")), 0, "after a cut at request {nth}");
        if was_whole {
            break;
        }
    }
    assert_published(lab);
    Ok(())
}

fn a_run_of_some_tables_or_with_a_failure_publishes_nothing(lab: &Lab) -> Outcome {
    shop(lab, 3);
    lab.all_tables(PUBLISH);
    assert_eq!(lab.run().table("Orders")["published"], true);
    let shown = || lab.values("SELECT Total FROM report.Orders");
    trade(lab, 1);
    lab.text(&["run", "Orders"]).exits(0).says(&["nothing was published"]);
    lab.text(&["run", "Lines"]).exits(0);
    assert_eq!(shown(), "2 2 2");

    // The tables are current, and the views are not.
    lab.target.exec("UPDATE LoadPublished SET CurrentToUtc = '2020-01-01'");
    lab.text(&["status", "--max-lag", "1h"]).exits(1).says(&["published to 2020-01-01", "LATE"]);
    lab.text(&["status", "--prometheus"]).says(&["stagecopy_table_published_lag_seconds{"]);
    lab.source.exec("EXEC sp_rename 'Lines', 'Gone', 'OBJECT'");
    lab.run_fails(&["is gone from the source"]);
    assert_eq!(shown(), "2 2 2");
    lab.text(&["retire", "Lines"]).exits(0);
    lab.run();
    assert_eq!(lab.target.int("SELECT SUM(Total) FROM report.Orders"), 10);
    lab.text(&["status", "--max-lag", "1h"]).exits(0);
    Ok(())
}

fn a_view_is_empty_until_its_first_load_is_complete(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("refuse one statement")?;
    shop(lab, 5);
    lab.all_tables(&format!("{PUBLISH}[job]\nretries = 0"));
    sandbox.before("INSERT BULK [dbo].[Lines]", || Some(Fault::CutBefore));
    lab.json(&["run"]).exits(1);
    assert_eq!([lab.target.count("report.Orders"), lab.target.count("report.Lines")], [5, 0]);
    lab.run();
    assert_published(lab);
    Ok(())
}

fn one_table(lab: &Lab, settings: &str) {
    lab.target.let_readers_pass_writers();
    lab.seed_source(2);
    lab.all_tables(&format!("{PUBLISH}{settings}"));
}

fn a_view_follows_the_sources_columns(lab: &Lab) -> Outcome {
    one_table(lab, "deletes = 'mark'");
    lab.run();
    let id = || lab.target.int("SELECT OBJECT_ID('report.T')");
    let first = id();
    for change in ["ADD N int", "ALTER COLUMN N bigint", "DROP COLUMN V"] {
        lab.source.exec(&format!("ALTER TABLE T {change}"));
        lab.source.exec("UPDATE T SET N = ID; DELETE FROM T WHERE ID = 2");
        lab.run();
        assert_eq!(lab.target.rows("SELECT * FROM report.T"), lab.source.rows("SELECT * FROM T"));
    }
    lab.all_tables(&format!("{PUBLISH}deletes = 'mark'\nrename = {{ N = 'M' }}\nload_column = 'Batch'"));
    lab.run();
    assert_eq!(lab.values("SELECT M FROM report.T"), "1");
    // Permissions belong to the object, and Babelfish cannot alter a view.
    assert!(id() == first || lab.server.kind == Kind::Babelfish);
    assert!(!lab.run().stderr.contains("VIEW"));

    lab.all_tables("history = 'history.*'\ndeletes = 'mark'\nrename = { N = 'M' }\nload_column = 'Batch'");
    lab.follow_command(&lab.run_fails(&["[view-dropped]"]), "T", "reload");
    lab.run();
    assert!(!lab.target_has("report.T") && lab.target.count("LoadPublished") == 0);
    Ok(())
}

fn run_as(lab: &Lab, region: &str, settings: &str, args: &[&str]) -> Output {
    let job = format!(
        "[[table]]\nname = 'dbo.*'\nconstants = {{ Region = '{region}' }}\n{settings}\n[job]\ncontrol_table = 'dbo.{region}'\n"
    );
    lab.job(&job);
    lab.json(args)
}

fn each_jobs_rows_follow_that_job(lab: &Lab) -> Outcome {
    shop(lab, 1);
    let shown = || lab.values("SELECT Region, Total FROM report.Orders ORDER BY Region");
    for region in ["EU", "US"] {
        run_as(lab, region, PUBLISH, &["run"]).exits(0);
    }
    lab.source.exec("UPDATE Orders SET Total = 7");
    run_as(lab, "EU", PUBLISH, &["run", "Orders"]).exits(0);
    run_as(lab, "US", PUBLISH, &["run"]).exits(0);
    assert_eq!(shown(), "EU 2 US 7");

    // A job that does not publish has no rows in the view, and keeps it whole when it alters the table.
    lab.source.exec("ALTER TABLE Orders ALTER COLUMN Total bigint");
    for args in [&["reload", "*.*"][..], &["run"]] {
        run_as(lab, "US", "history = 'history.*'", args).exits(0);
    }
    assert_eq!(shown(), "EU 2");
    let log = run_as(lab, "US", "history = 'other.*'\npublish = 'report.*'", &["run"]).exits(1);
    log.says(&["the job of dbo.EU publishes report.Orders from the history history.Orders"]);
    for round in 0..2 {
        let logs = ["US", "EU"].map(|region| run_as(lab, region, PUBLISH, &["run"]).exits(0).stderr);
        assert!(round == 0 || !logs.concat().contains("VIEW"), "{logs:?}");
    }
    assert_eq!(shown(), "EU 7 US 7");
    Ok(())
}

fn a_view_finds_its_job_by_a_constant_of_any_type(lab: &Lab) -> Outcome {
    lab.target.let_readers_pass_writers();
    let mut job = String::new();
    let kinds = [("A", "nvarchar(5)", "'Süd'"), ("B", "varchar(20)", "'northern'"), ("C", "smallint", "-7")];
    for (table, ty, value) in kinds {
        lab.source
            .exec(&format!("CREATE TABLE {table} (ID int PRIMARY KEY, V int); INSERT INTO {table} VALUES (1, 1)"));
        lab.target.exec(&format!(
            "CREATE TABLE {table} (Region {ty} NOT NULL, ID int NOT NULL, V int, PRIMARY KEY (Region, ID))"
        ));
        job += &format!("[[table]]\nname = 'dbo.{table}'\nconstants = {{ Region = {value} }}\n{PUBLISH}");
    }
    lab.job(&job);
    lab.run();
    for (table, _, value) in kinds {
        lab.source.exec(&format!("UPDATE {table} SET V = 2"));
        lab.json(&["run", table]).exits(0);
        let shown = lab.values(&format!("SELECT Region, V FROM report.{table}"));
        assert_eq!(shown, format!("{} 1", value.trim_matches('\'')));
    }
    // A lookup must not read the rows of all jobs.
    let second_keys = lab.values(
        "SELECT LOWER(LEFT(CAST(c.name AS nvarchar(128)), 6)) FROM sys.index_columns AS x JOIN sys.columns AS c \
         ON c.object_id = x.object_id AND c.column_id = x.column_id \
         WHERE x.object_id = OBJECT_ID('LoadPublished') AND x.key_ordinal = 2 ORDER BY 1",
    );
    assert_eq!(second_keys, "consta loadid");
    Ok(())
}

fn a_job_that_always_runs_out_of_time_keeps_publishing(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    lab.source.exec(&format!("CREATE TABLE Parent (ID int PRIMARY KEY, InsertDT datetime, UpdateDT datetime); {T}"));
    lab.source.exec("ALTER TABLE T ADD ParentID int REFERENCES Parent (ID); CREATE TABLE #n (n int)");
    lab.source.insert("#n", (0..250).map(|n| n.to_string()));
    lab.source.exec(
        "INSERT INTO T (ID) SELECT a.n * 250 + b.n FROM #n AS a CROSS JOIN #n AS b; INSERT INTO Parent (ID) VALUES (0)",
    );
    lab.all_tables(&format!("{PUBLISH}audit = 'off'"));
    lab.run();
    // As if a key check had begun in an earlier run. It gets no further in these.
    let mut state: serde_json::Value =
        serde_json::from_str(&lab.target.text("SELECT SyncState FROM Processing WHERE SourceName = '[dbo].[T]'"))
            .unwrap();
    state["turns"]["check"] = state["turns"]["changes"].clone();
    let keys = &mut state["life"]["following"]["keys"];
    keys["pass"] = serde_json::json!({"began": keys["done_to"], "rest": {"after": [{"int": 5}], "through": null}, "compared": 5, "is_outdated": false});
    lab.target.exec(&format!("UPDATE Processing SET SyncState = N'{state}' WHERE SourceName = '[dbo].[T]'"));
    lab.source.exec("INSERT INTO Parent VALUES (1, GETDATE(), GETDATE()); INSERT INTO T VALUES (-1, N'new', GETDATE(), GETDATE(), 1)");
    std::thread::sleep(Duration::from_millis(30));
    sandbox.before(" OFFSET ", || Some(Fault::Silence));
    let output = lab.json(&["run", "--max-time", &lab.time_limit(5.0).to_string()]).exits(5);
    assert_eq!(
        lab.values("SELECT V FROM report.T JOIN report.Parent AS p ON p.ID = ParentID"),
        "new",
        "{}",
        output.stdout
    );
    Ok(())
}

fn a_view_outlasts_constants_and_a_takeover(lab: &Lab) -> Outcome {
    one_table(lab, "");
    lab.source.exec("CREATE TABLE Other (ID int PRIMARY KEY)");
    lab.run();
    // None of these runs publishes, so the view has to show the first.
    lab.source.exec("UPDATE T SET V = N'new', UpdateDT = GETDATE()");
    lab.all_tables(&format!("{PUBLISH}constants = {{ Region = 'EU' }}"));
    for _ in 0..2 {
        lab.json(&["run", "T"]).exits(0);
        assert_eq!(lab.values("SELECT V, Region FROM report.T ORDER BY ID"), "v1 EU v2 EU");
    }
    lab.text(&["retire", "T"]).exits(0);
    run_as(lab, "EU", PUBLISH, &["run", "T"]).exits(0);
    assert_eq!(lab.values("SELECT V FROM report.T ORDER BY ID"), "v1 v2");
    assert_eq!(lab.target.count("sys.extended_properties WHERE major_id = OBJECT_ID('T')"), 1);
    Ok(())
}

fn a_past_that_is_given_up_empties_the_view(lab: &Lab) -> Outcome {
    one_table(lab, "");
    lab.source.exec("CREATE TABLE Other (ID int PRIMARY KEY)");
    lab.run();
    lab.run();
    lab.target.exec("DELETE FROM T WHERE ID = 2");
    lab.text(&["reload", "T"]).exits(0).says(&["gives up reading"]);
    lab.json(&["run", "T"]).exits(0);
    assert_eq!(lab.target.count("report.T"), 0);
    lab.run();
    assert_eq!(lab.target.count("report.T"), 2);
    Ok(())
}

fn what_cannot_be_published_is_refused(lab: &Lab) -> Outcome {
    one_table(lab, "");
    lab.source.exec("CREATE TABLE Heap (V int)");
    lab.target.exec("CREATE SCHEMA report");
    lab.target.exec("CREATE VIEW report.T AS SELECT 1 AS Mine");
    lab.run_fails(&["dbo.Heap: [needs-key]", "report.T exists, and is no view that stagecopy keeps"]);
    assert_eq!(lab.values("SELECT Mine FROM report.T"), "1");
    lab.job("[[table]]\nname = 'T'\npublish = 'other.*'");
    lab.run_fails(&["set history"]);
    lab.job("[[table]]\nname = 'T'\nhistory = 'history.*'\npublish = 'dbo.*'");
    lab.json(&["run"]).exits(2).says(&["two of them are dbo.T"]);
    Ok(())
}

fn a_target_without_row_versions_is_refused(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "always reads row versions")?;
    one_table(lab, "");
    lab.target.exec(&format!("ALTER DATABASE {} SET READ_COMMITTED_SNAPSHOT OFF", lab.target.name));
    let output = lab.run_fails(&["READ_COMMITTED_SNAPSHOT"]);
    assert!(!lab.target_has("T"));
    lab.follow_advice(&output, "T");
    lab.run();
    Ok(())
}

/// Makes all loads so far ten days old.
fn age_loads(lab: &Lab) {
    let then = (Utc::now() - TimeDelta::days(10)).format("%FT%T");
    lab.target.exec(&format!("UPDATE LoadWindowControl SET StartedUtc = '{then}', FinishedUtc = '{then}'"));
}

fn old_versions_go_but_none_that_a_view_shows(lab: &Lab) -> Outcome {
    one_table(lab, "[job]\nhistory_retention = '7d'\nbatch_rows = 1");
    lab.source.exec("CREATE TABLE Other (ID int PRIMARY KEY)");
    let run = |value: &str, args: &[&str]| {
        lab.source.exec(&format!("UPDATE T SET V = N'{value}', UpdateDT = GETDATE()"));
        lab.json(args).exits(0);
    };
    let versions = || lab.values("SELECT DISTINCT V FROM history.T ORDER BY V");
    run("a", &["run"]);
    run("b", &["run"]);
    run("c", &["run", "T"]);
    assert_eq!(versions(), "a b");
    age_loads(lab);
    run("d", &["run", "T"]);
    assert_eq!([versions(), lab.values("SELECT V FROM report.T")], ["b c", "b b"]);
    assert_eq!(lab.values("SELECT HistoryFromLoadID FROM LoadReady WHERE LOWER(TargetTable) = 'dbo.t'"), "2");

    // The last trace of the rows goes too, which must not look like a loss.
    lab.source.exec("DELETE FROM T");
    lab.run();
    age_loads(lab);
    lab.run();
    lab.run();
    assert_eq!(versions(), "");
    Ok(())
}

fn each_job_prunes_its_own_versions(lab: &Lab) -> Outcome {
    lab.seed_source(1);
    for change in ["SELECT 1", "UPDATE T SET V = N'new', UpdateDT = GETDATE()"] {
        lab.source.exec(change);
        ["EU", "US"].iter().for_each(|region| drop(run_as(lab, region, "history = 'history.*'", &["run"]).exits(0)));
    }
    age_loads(lab);
    lab.job("[job]\ncontrol_table = 'dbo.EU'\nhistory_retention = '7d'\n[[table]]\nname = 'T'\nconstants = { Region = 'EU' }\nhistory = 'history.*'");
    lab.run();
    assert_eq!(lab.values("SELECT Region FROM history.T"), "US");
    Ok(())
}

fn a_view_leaves_out_marks_in_a_column_that_a_neighbour_has_added(lab: &Lab) -> Outcome {
    lab.seed_source(2);
    lab.target.let_readers_pass_writers();
    let run = |region: &str, settings: &str| {
        lab.all_tables(&format!(
            "constants = {{ Region = '{region}' }}\n{settings}\n[job]\ncontrol_table = '{region}'"
        ));
        lab.run();
    };
    run("EU", PUBLISH);
    run("US", "history = 'history.*'\ndeletes = 'mark'");
    lab.source.exec("DELETE FROM T WHERE ID = 1");
    run("EU", &format!("{PUBLISH}deletes = 'mark'"));
    assert_eq!(lab.values("SELECT ID FROM report.T"), "2");
    Ok(())
}
