//! Tables with no key. They are compared as bags of rows, in which a row can be there several times.

use std::sync::{
    atomic::{AtomicBool, Ordering},
    mpsc::sync_channel,
};

use fastrand::Rng;
use serde_json::json;
use stagecopy_kit::Kind;
use stagecopy_sandbox::Fault;

use crate::{
    lab::{Lab, Outcome, for_seeds, sorted},
    sharing::many_databases::{job_of_tenants, tenants},
};

tests![
    only_the_rows_that_differ_are_written,
    duplicates_nulls_and_long_values_are_counted,
    a_small_difference_arrives_at_once,
    ranges_follow_an_index,
    a_row_that_changes_between_two_reads_is_not_lost,
    only_the_net_loss_counts_against_max_delete,
    a_source_that_is_emptied_during_the_run_deletes_nothing,
    databases_keep_their_own_copies_of_a_row,
    verify_shows_the_rows_that_differ,
    random_histories_end_equal,
    live_writers_never_make_the_target_lose_a_row;
    slow:
    a_first_load_goes_on_where_time_ran_out,
];

/// Makes a heap in the source, whose rows have the numbers from 0 in `A`. `rows` is a multiple of 100.
fn heap(lab: &Lab, rows: u32) {
    lab.source.exec("CREATE TABLE T (A int, V nvarchar(50)); CREATE TABLE #n (n int)");
    lab.source.insert("#n", (0..100.max(rows / 100)).map(|n| n.to_string()));
    lab.source.exec(&format!(
        "INSERT INTO T SELECT a.n * 100 + b.n, N'a value of some length' FROM #n AS a CROSS JOIN #n AS b
         WHERE a.n < {} AND b.n < 100; DROP TABLE #n",
        rows / 100
    ));
}

fn only_the_rows_that_differ_are_written(lab: &Lab) -> Outcome {
    heap(lab, 30_000);
    let first_load = lab.run_writes([30_000, 0, 0]).number("bytes");
    lab.run_writes([0, 0, 0]);
    lab.source.exec("UPDATE T SET V = N'new' WHERE A % 1000 = 7");
    let bytes = lab.run_writes([30, 0, 30]).number("bytes");
    assert!(bytes * 4 < first_load, "{bytes} bytes, and {first_load} for the first load");
    Ok(())
}

fn duplicates_nulls_and_long_values_are_counted(lab: &Lab) -> Outcome {
    let long = |end| format!("NULL, REPLICATE(CAST(N'x' AS nvarchar(max)), 70000) + N'{end}', NULL");
    let fill = |rows: &[&str]| {
        lab.source.exec("DELETE FROM T");
        lab.source.insert("T", rows.iter().map(|row| (*row).to_owned()));
    };
    lab.source.exec("CREATE TABLE T (A varchar(9), Body nvarchar(max), Old ntext)");
    let (nulls, a, b) = ("NULL, NULL, NULL", long('a'), long('b'));
    for (rows, written) in [
        (vec![nulls, nulls, nulls, &a, &a, "'a', NULL, N'x'"], [6, 0, 0]),
        (vec![nulls, nulls, nulls, &a, &a, "'a', NULL, N'x'"], [0, 0, 0]),
        (vec![nulls, &a, &a, &a, "'a', NULL, N'x'"], [1, 0, 2]),
        (vec![nulls, &a, &a, &b, "'a', NULL, N'x'"], [1, 0, 1]),
        // The server would call these rows equal to the one before.
        (vec![nulls, &a, &a, &b, "'A', NULL, N'x'", "'a ', NULL, N'x'"], [2, 0, 1]),
    ] {
        fill(&rows);
        lab.run_writes(written);
    }
    Ok(())
}

fn a_first_load_goes_on_where_time_ran_out(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    heap(lab, 1000);
    lab.all_tables(&format!("[job]\nmax_time = '{}'\nbatch_rows = 100", lab.time_limit(3.0)));
    let mut held = 0;
    // More runs are cut off than `too-long` would allow, since each of them gets further.
    for _ in 0..3 {
        let (has_begun, begins) = sync_channel(0);
        sandbox.before("INSERT BULK", move || {
            // The second message is taken once the fault is in place.
            has_begun.send(()).and_then(|()| has_begun.send(())).ok().and(None)
        });
        let output = std::thread::scope(|scope| {
            scope.spawn(move || {
                begins.recv().unwrap();
                sandbox.inject(9, Fault::Silence);
                begins.recv().unwrap();
            });
            lab.json(&["run"])
        });
        assert_eq!(output.exits(5).table("T")["error_code"], "out-of-time");
        let now = lab.target.count("T");
        assert!(now > held, "{now} rows after {held}");
        held = now;
    }
    lab.run_writes([1000 - held as u64, 0, 0]);
    Ok(())
}

fn a_small_difference_arrives_at_once(lab: &Lab) -> Outcome {
    heap(lab, 500);
    lab.run();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut seen = std::collections::BTreeSet::new();
            while !is_done.load(Ordering::Relaxed) {
                seen.insert(lab.target.rows("SELECT COUNT(*), COUNT(DISTINCT V) FROM T").concat());
            }
            seen
        });
        let codes = [1, 2].map(|version| {
            lab.source.exec(&format!("UPDATE T SET V = N'{version}'"));
            lab.json(&["run"]).code
        });
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(codes, [Some(0); 2]);
        assert_eq!(Vec::from_iter(reader.join().unwrap()), [["500", "1"]]);
    });
    lab.assert_equal("T");
    Ok(())
}

fn ranges_follow_an_index(lab: &Lab) -> Outcome {
    heap(lab, 1000);
    // One value has more rows than a range, and NULL has no place in the order.
    lab.source.exec("CREATE INDEX ByA ON T (A); UPDATE T SET A = 300 WHERE A BETWEEN 300 AND 599; UPDATE T SET A = NULL WHERE A < 9");
    lab.all_tables("[job]\nbatch_rows = 40");
    lab.run_writes([1000, 0, 0]);
    let log = lab.text(&["run", "-v"]).exits(0).stderr;
    assert!((4..=6).contains(&log.matches("sum up the rows").count()), "{log}");

    lab.source
        .exec("UPDATE T SET A = CASE A WHEN 10 THEN 5000 WHEN 999 THEN NULL ELSE -1 END WHERE A IN (10, 998, 999)");
    lab.run_writes([3, 0, 3]);
    // The target's rows beyond the source's last value are in the last range.
    lab.source.exec("DELETE FROM T WHERE A >= 700");
    lab.run_writes([0, 0, 299]);
    Ok(())
}

/// The new form of the row is in a bucket whose sums were equal, and its old form in one that is read.
fn a_row_that_changes_between_two_reads_is_not_lost(lab: &Lab) -> Outcome {
    heap(lab, 6000);
    lab.run();
    lab.source.exec("UPDATE T SET V = N'first' WHERE A = 7");
    lab.change_before("SELECT hash, COUNT_BIG(*)", "UPDATE T SET V = N'second' WHERE A = 7")?;
    lab.run();
    assert_eq!(lab.values("SELECT V FROM T WHERE A = 7"), "second");
    lab.assert_equal("T");
    Ok(())
}

fn only_the_net_loss_counts_against_max_delete(lab: &Lab) -> Outcome {
    heap(lab, 1000);
    lab.source.exec("CREATE INDEX ByA ON T (A)");
    lab.all_tables("[job]\nbatch_rows = 20");
    lab.run();
    lab.source.exec("UPDATE T SET V = N'new'");
    lab.run_writes([1000, 0, 1000]);

    // No single range loses more than the limit allows.
    lab.source.exec("DELETE FROM T WHERE A % 10 > 0");
    for _ in 0..2 {
        lab.run_fails(&["[mass-delete]", "900 of its 1000 rows"]);
        assert_eq!(lab.target.count("T"), 1000);
    }
    assert_eq!(lab.json(&["run", "--allow-mass-delete"]).exits(0).written("T"), [0, 0, 900]);
    lab.assert_equal("T");
    Ok(())
}

fn a_source_that_is_emptied_during_the_run_deletes_nothing(lab: &Lab) -> Outcome {
    heap(lab, 1000);
    lab.run();
    lab.source.exec("UPDATE T SET V = N'new' WHERE A = 7");
    lab.change_before("SELECT hash, COUNT_BIG(*)", "DELETE FROM T")?;
    lab.run_fails(&["[mass-delete]"]);
    assert_eq!(lab.target.count("T"), 1000);
    Ok(())
}

fn databases_keep_their_own_copies_of_a_row(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    for database in [&a, &b] {
        database.exec("CREATE TABLE Heap (N int); INSERT INTO Heap VALUES (1), (1), (1), (2)");
    }
    job_of_tenants(lab, "constants = { Tenant = '{database}' }");
    lab.run();
    a.exec("DELETE FROM Heap; INSERT INTO Heap VALUES (1), (3)");
    b.exec("INSERT INTO Heap VALUES (2)");
    lab.run();
    assert_eq!(lab.values("SELECT N FROM Heap ORDER BY Tenant, N"), "1 3 1 1 1 2 2");
    assert_eq!(lab.run().total("inserted"), 0);
    lab.text(&["verify"]).exits(0);
    Ok(())
}

fn verify_shows_the_rows_that_differ(lab: &Lab) -> Outcome {
    heap(lab, 1000);
    lab.run();
    lab.text(&["verify"]).exits(0);
    lab.source.exec("UPDATE T SET V = NULL WHERE A = 7; INSERT INTO T SELECT A, V FROM T WHERE A = 8");
    let found = lab.json(&["verify"]).exits(1).table("T");
    assert_eq!((&found["missing"], &found["extra"]), (&json!(2), &json!(1)));
    assert_eq!(found["extra_rows"], json!(["(7, 'a value of some length')"]));
    lab.text(&["verify"]).exits(1).says(&["(7, NULL)", "(8, 'a value of some length')", "[rows-differ]"]);
    Ok(())
}

fn random_histories_end_equal(lab: &Lab) -> Outcome {
    for_seeds(lab, if lab.server.sandbox.is_some() { 8 } else { 2 }, history)
}

fn history(lab: &Lab, rng: &mut Rng) {
    let long = if rng.bool() { "max" } else { "9" };
    lab.both(&format!("CREATE TABLE T (A int, B nvarchar({long}))"));
    for side in [&lab.source, &lab.target] {
        if rng.bool() {
            side.exec("CREATE INDEX ByA ON T (A)");
        }
    }
    // Values are few, so most rows have duplicates.
    let a = |rng: &mut Rng| if rng.u8(..8) == 0 { "NULL".to_owned() } else { rng.u8(..12).to_string() };
    let b = |rng: &mut Rng| rng.choice(["NULL", "N''", "N'x'", "N'X'", "N'x '"]).unwrap();
    for _ in 0..8 {
        for _ in 0..rng.u8(1..5) {
            // Somebody may change the target too.
            let side = if rng.u8(..6) == 0 { &lab.target } else { &lab.source };
            match rng.u8(..4) {
                0 => side.exec(&format!("DELETE FROM T WHERE A = {}", a(rng))),
                1 => side.exec(&format!("UPDATE T SET A = {}, B = {} WHERE A % 5 = {}", a(rng), b(rng), rng.u8(..5))),
                _ => side.insert("T", (0..rng.u8(1..20)).map(|_| format!("{}, {}", a(rng), b(rng)))),
            }
        }
        let mode = rng.choice(["auto", "auto", "compare", "full"]).unwrap();
        let job = format!(
            "mode = '{mode}'\ndeletes = 'mirror'\nmax_delete = '100%'\n[job]\nretries = 0\nbatch_rows = {}",
            rng.u8(1..9)
        );
        lab.all_tables(&job);
        let (nth, fault) = (rng.u64(1..80), if rng.bool() { Fault::CutBefore } else { Fault::CutAfter });
        match lab.server.sandbox.as_ref().filter(|_| rng.u8(..3) == 0) {
            Some(sandbox) => {
                sandbox.inject(nth, fault);
                lab.json(&["run"]);
                sandbox.clear_fault();
            }
            None => {
                lab.run();
                lab.assert_equal("T");
            }
        }
    }
    lab.run();
    lab.assert_equal("T");
    lab.run_writes([0, 0, 0]);
}

/// The writers only update, so every value of `A` has to be in the target after every run.
fn live_writers_never_make_the_target_lose_a_row(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Sandbox, "has one writer to a database")?;
    lab.source.let_readers_pass_writers();
    heap(lab, 20_000);
    lab.run();
    let stop = AtomicBool::new(false);
    let write = |writer: u32| {
        let (client, mut rng) = (lab.source.connect(), Rng::with_seed(writer.into()));
        while !stop.load(Ordering::Relaxed) {
            // Half of the updates go to a few hot rows.
            let a = if rng.bool() { rng.u32(..3) } else { rng.u32(..10_000) } * 2 + writer;
            client.exec(&format!("UPDATE T SET V = N'{}' WHERE A = {a}", rng.u32(..)));
        }
    };
    let runs: Vec<_> = std::thread::scope(|scope| {
        for writer in 0..2 {
            scope.spawn(move || write(writer));
        }
        let counts = || lab.target.rows("SELECT COUNT(*), COUNT(DISTINCT A) FROM T");
        let runs = (0..5).map(|_| (lab.json(&["run"]), counts())).collect();
        stop.store(true, Ordering::Relaxed);
        runs
    });
    for (run, counts) in runs {
        assert!(run.exits(0).total("inserted") > 0);
        assert_eq!(sorted(counts), [["20000", "20000"]]);
    }
    lab.run();
    lab.assert_equal("T");
    Ok(())
}
