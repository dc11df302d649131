//! Repeated runs get there, however little time each has and wherever their links break.

use std::sync::atomic::Ordering;

use fastrand::Rng;
use stagecopy_kit::Quality;
use stagecopy_sandbox::{Fault, Sandbox};

use crate::lab::{Lab, OLD, Outcome, Output, T, for_seeds};

tests![
    a_key_check_that_outlasts_every_run_makes_its_deletes,
    random_short_runs_keep_every_table_moving_and_end_equal,
    a_cut_after_a_compare_drops_no_delete,
    a_cut_among_the_deletes_does_not_count_them_twice,
    a_batch_never_shrinks_to_nothing,
    a_delete_in_a_short_run_does_not_leave_exit_5_for_ever,
    a_slow_table_and_a_tiny_one_take_turns,
    a_widened_filter_is_copied_a_range_at_a_time,
    a_cut_in_the_log_of_a_short_run_is_still_exit_5,
    kept_rows_go_once_tracked_deletes_are_mirrored,
    frequent_runs_do_not_repeat_the_audit,
    new_columns_are_filled_in_batches_that_outlast_a_cut,
    an_index_that_outlasts_a_run_holds_up_nothing,
    plan_fetches_no_keys_of_an_equal_table,
];

const SUMS: &str = "GROUP BY bucket";
const DELETE: &str = "DELETE t FROM";

/// A run whose time is up when it sends the first request that holds `words`. That chunk still ends.
fn run_until(lab: &Lab, sandbox: &Sandbox, words: &str) -> Output {
    let limit = lab.time_limit(1.2);
    sandbox.before(words, move || {
        std::thread::sleep(limit.0);
        None
    });
    let output = lab.json(&["run", "--max-time", &limit.to_string()]);
    assert!(matches!(output.code, Some(0 | 5)), "{}", output.stderr);
    output
}

fn times(lab: &Lab) -> Vec<String> {
    let tables = lab.json(&["status"]).object()["tables"].as_array().unwrap().clone();
    tables.iter().map(|table| table["current_to"].as_str().unwrap_or_default().to_owned()).collect()
}

/// Repeats a run until the condition holds.
#[track_caller]
fn within(runs: usize, mut run: impl FnMut() -> Output, mut condition: impl FnMut(&Output) -> bool) {
    assert!((0..runs).any(|_| condition(&run())), "{runs} runs were not enough");
}

fn a_key_check_that_outlasts_every_run_makes_its_deletes(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("make a request slow")?;
    lab.seed_many(210_000);
    lab.source.exec("CREATE TABLE Line (ID int PRIMARY KEY, TID int REFERENCES T (ID)); INSERT INTO Line VALUES (1, 1), (2, 209999)");
    lab.all_tables("audit = 'off'\n[[table]]\nname = 'Line'\nload_column = 'LoadID'\n[job]\nworkers = 1");
    lab.run();
    lab.source.exec("DELETE FROM Line WHERE ID = 2; DELETE FROM T WHERE ID IN (2, 209999)");
    let before = times(lab);
    let has_arrived = |_: &Output| {
        lab.target.count("T") == 209_998 && times(lab).iter().zip(&before).all(|(now, before)| now > before)
    };
    within(
        20,
        || run_until(lab, sandbox, "FROM [dbo].[T] AS t ORDER BY t.[ID] OFFSET").exits(5),
        |_| lab.target.count("Line") == 1,
    );
    within(20, || run_until(lab, sandbox, "OFFSET 99999").exits(5), has_arrived);
    assert_eq!(lab.target.count("LoadReady WHERE CompleteThroughLoadID > 1"), 2);
    Ok(())
}

/// Long values make a compare's first ranges short, so that these tables take several chunks.
fn random_short_runs_keep_every_table_moving_and_end_equal(lab: &Lab) -> Outcome {
    lab.sandbox("make a request slow")?;
    for_seeds(lab, 2, |lab, rng| {
        let (sandbox, mut job) = (lab.server.sandbox.as_ref().unwrap(), format!("[job]\nworkers = {}\n", rng.u8(1..3)));
        for (table, parent) in [("P", ""), ("C", "REFERENCES P (ID)")] {
            lab.source.exec(&format!(
                "CREATE TABLE {table} (ID int PRIMARY KEY {parent}, Body nvarchar(max), UpdateDT datetime)"
            ));
            lab.source.insert(table, (0..150).map(|id| format!("{id}, N'', '2020-01-01'")));
            job += &format!(
                "[[table]]\nname = '{table}'\nmode = '{}'\naudit = 'off'\n",
                rng.choice(["compare", "timestamp"]).unwrap()
            );
        }
        lab.job(&job);
        lab.run();
        let change = |rng: &mut Rng| {
            let (gone, changed) = (rng.u8(..150), rng.u8(..150));
            for table in ["C", "P"] {
                lab.source.exec(&format!("DELETE FROM {table} WHERE ID = {gone}; UPDATE {table} SET Body = N'{gone}', UpdateDT = GETDATE() WHERE ID = {changed}"));
            }
        };
        let before = times(lab);
        let busy = || {
            change(rng);
            run_until(lab, sandbox, SUMS)
        };
        within(20, busy, |_| times(lab).iter().zip(&before).all(|(now, before)| now > before));
        let rows = |side: &stagecopy_kit::Database| {
            ["P", "C"].map(|table| side.rows(&format!("SELECT * FROM {table} ORDER BY ID")))
        };
        let is_equal = |output: &Output| {
            let is_equal = rows(&lab.source) == rows(&lab.target);
            assert!(is_equal || output.code != Some(0), "exit 0 has left something");
            is_equal
        };
        within(30, || run_until(lab, sandbox, SUMS), is_equal);
    })
}

fn lose_11000_of_30000(lab: &Lab, mode: &str) {
    lab.seed_many(30_000);
    lab.all_tables(&format!("mode = '{mode}'\naudit = 'off'"));
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID <= 11000");
}

fn a_cut_after_a_compare_drops_no_delete(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("cut a connection at a given request")?;
    for fault in [Fault::CutBefore, Fault::CutAfter] {
        let lab = lab.another();
        lose_11000_of_30000(&lab, "compare");
        sandbox.before("SET SyncState", move || Some(fault));
        lab.run_writes([0, 0, 11_000]);
    }
    Ok(())
}

fn a_cut_among_the_deletes_does_not_count_them_twice(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("cut a connection at a given request")?;
    lose_11000_of_30000(lab, "timestamp");
    let server = lab.server.clone();
    sandbox.before(DELETE, move || {
        // Each batch takes seven requests.
        server.sandbox.iter().for_each(|sandbox| sandbox.inject(28, Fault::CutBefore));
        None
    });
    lab.run().says(&["trying again"]);
    lab.assert_equal("T");
    Ok(())
}

fn a_batch_never_shrinks_to_nothing(lab: &Lab) -> Outcome {
    lab.sandbox("take hundreds of logins quickly")?;
    lab.seed(600);
    for change in ["SELECT 1", "UPDATE T SET V = N'new', UpdateDT = GETDATE()"] {
        lab.source.exec(change);
        lab.all_tables("audit = 'off'\n[job]\nbatch_rows = 1\nworkers = 1");
        let (server, stop) = (lab.server.clone(), std::sync::atomic::AtomicBool::new(false));
        let output = std::thread::scope(|scope| {
            // A cut with no batch before it makes the batches small, and each later one makes them grow.
            scope.spawn(|| {
                let (sandbox, has_ended) = (server.sandbox.as_ref().unwrap(), || stop.load(Ordering::Relaxed));
                for _ in 0..15 {
                    let (sender, cuts) = std::sync::mpsc::channel();
                    sandbox.before("INSERT BULK", move || sender.send(()).ok().map(|()| Fault::CutBefore));
                    crate::lab::wait_until(|| cuts.try_recv().is_ok() || has_ended());
                    let from = sandbox.requests();
                    crate::lab::wait_until(|| sandbox.requests() > from + 150 || has_ended());
                }
            });
            (lab.json(&["run", "--max-time", "90s"]), stop.store(true, Ordering::Relaxed)).0
        });
        assert!(output.exits(0).stderr.matches("trying again").count() >= 14);
        lab.assert_equal("T");
    }
    Ok(())
}

fn a_delete_in_a_short_run_does_not_leave_exit_5_for_ever(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("make a request slow")?;
    lab.seed_many(110_000);
    lab.all_tables("audit = 'off'\ndelete_check = '24h'");
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID = 1");
    run_until(lab, sandbox, SUMS).exits(5);
    within(10, || run_until(lab, sandbox, SUMS), |output| output.code == Some(0));
    assert_eq!(lab.target.count("T"), 109_999);
    Ok(())
}

fn a_slow_table_and_a_tiny_one_take_turns(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("make a request slow")?;
    for workers in [1, 4] {
        let lab = lab.another();
        lab.seed(1);
        lab.source.exec(&T.replace("TABLE T ", "TABLE Tiny "));
        lab.source.insert("Tiny", (1..=3).map(|id| format!("{id}, N'', {OLD}")));
        lab.all_tables(&format!("[job]\nworkers = {workers}\nbatch_rows = 1"));
        lab.run();
        lab.source.insert("T", (2..200).map(|id| format!("{id}, N'', GETDATE(), NULL")));
        lab.source.exec("DELETE FROM Tiny WHERE ID = 1; UPDATE Tiny SET V = N'unstamped' WHERE ID = 2");
        let is_done = |_: &Output| lab.values("SELECT V FROM Tiny ORDER BY ID") == "unstamped ";
        // An audit brings the rows through a work table, so every kind of load has to be slow.
        within(8, || run_until(&lab, sandbox, "INSERT BULK").exits(5), is_done);
    }
    Ok(())
}

fn a_widened_filter_is_copied_a_range_at_a_time(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("make a request slow")?;
    lab.seed_many(5000);
    // Long values make the first ranges short.
    lab.source.exec("ALTER TABLE T ADD Body nvarchar(max)");
    lab.all_tables("target = 'Copy'\nwhere = 'ID <= 10'");
    lab.run();
    lab.all_tables("target = 'Copy'");
    let (first, mut copied) = (sandbox.requests(), 10);
    for _ in 0..2 {
        within(5, || run_until(lab, sandbox, SUMS).exits(5), |_| lab.target.count("Copy") > copied);
        copied = lab.target.count("Copy");
    }
    let statements = sandbox.statements_since(first);
    let mut sums = statements.iter().filter(|text| text.contains(SUMS) && text.contains("[dbo].[T]")).peekable();
    assert!(sums.peek().is_some() && sums.all(|text| text.contains("TOP (200)") || text.contains("t.[ID] <= @")));
    Ok(())
}

fn a_cut_in_the_log_of_a_short_run_is_still_exit_5(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("cut a connection at a given request")?;
    lab.seed_many(30_000);
    lab.all_tables("[job]\nmax_read_rate = '20kB/s'");
    sandbox.before("INSERT INTO [dbo].[ProcessingLog]", || Some(Fault::CutBefore));
    lab.json(&["run", "--max-time", &lab.time_limit(3.0).to_string()]).exits(5).says(&["trying again"]);
    assert_eq!(lab.values("SELECT Outcome FROM LoadWindowControl"), "unfinished");
    Ok(())
}

fn kept_rows_go_once_tracked_deletes_are_mirrored(lab: &Lab) -> Outcome {
    lab.seed(3);
    lab.track(&["T"])?;
    lab.all_tables("audit = 'off'\ndeletes = 'keep'");
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID = 2");
    lab.run();
    lab.all_tables("audit = 'off'\ndeletes = 'mirror'");
    lab.run_writes([0, 0, 1]);
    Ok(())
}

fn frequent_runs_do_not_repeat_the_audit(lab: &Lab) -> Outcome {
    lab.seed_many(40_000);
    lab.all_tables("delete_check = '1000d'");
    lab.run();
    let audited = [0, 0, 7, 0, 0].map(|hours| {
        lab.age_audit(hours);
        lab.run().total("audited") / 1000
    });
    assert_eq!(audited, [0, 0, 11, 0, 0]);
    Ok(())
}

fn new_columns_are_filled_in_batches_that_outlast_a_cut(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("make a request slow")?;
    lab.seed_source(6);
    lab.run();
    let shape = "load_column = 'LoadID'\nconstants = { Region = 'EU' }\nexpressions = { V = 'CAST(LEFT(V, 1) AS nvarchar(50))' }";
    lab.all_tables(&format!("{shape}\n[job]\nbatch_rows = 4"));
    let mut seen = vec![String::new()];
    let mut look = || {
        let filled = lab.values("SELECT COUNT(Region), COUNT(*) - COUNT(V), COUNT(LoadID) FROM T");
        let ready = lab.target.int("SELECT CompleteThroughLoadID FROM LoadReady");
        assert!(ready == 0 || filled.ends_with(" 6"), "{filled}");
        seen.extend((seen.last() != Some(&filled)).then_some(filled));
    };
    // Three columns are filled in two batches each.
    for _ in 0..6 {
        run_until(lab, sandbox, "UPDATE t SET").exits(5);
        look();
    }
    lab.run();
    look();
    assert_eq!(seen[1..6], ["4 0 0", "6 0 0", "6 4 0", "6 6 0", "6 6 4"]);
    assert_eq!(lab.values("SELECT DISTINCT Region, V FROM T"), "EU v");
    Ok(())
}

fn an_index_that_outlasts_a_run_holds_up_nothing(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    lab.seed_source(2);
    lab.run();
    lab.all_tables("load_column = 'LoadID'");
    for code in [0, 5] {
        sandbox.before("CREATE INDEX", || Some(Fault::Silence));
        lab.json(&["run", "--max-time", &lab.time_limit(2.0).to_string()]).exits(code);
    }
    lab.json(&["run", "--max-time", "1h"]).exits(0).says(&["takes longer to build than a run has"]);
    lab.run();
    assert_eq!(lab.target.count("sys.indexes WHERE object_id = OBJECT_ID('T') AND index_id > 0"), 2);
    Ok(())
}

fn plan_fetches_no_keys_of_an_equal_table(lab: &Lab) -> Outcome {
    lab.seed_many(60_000);
    lab.all_tables("[job]\nretries = 0");
    lab.run();
    // The keys alone would take 300 kB each way.
    let _link = lab.behind(Quality { cut_every: Some(200_000), ..Quality::default() });
    let plan = lab.json(&["plan", "--sql"]).exits(0).says(&[
        "to check the keys",
        "to compare or audit",
        "DECLARE @P1 datetime",
    ]);
    assert_eq!(plan.table("T")["deletes"], 0);
    assert_eq!(plan.table("T")["steps"], serde_json::json!(["changes", "check keys"]));
    Ok(())
}
