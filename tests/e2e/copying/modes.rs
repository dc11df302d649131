//! Modes `auto`, `compare`, `full`, `append` and `tail`.

use std::sync::atomic::{AtomicBool, Ordering};

use stagecopy_kit::Kind;

use crate::lab::{Lab, OLD, Outcome, WINDOW_ONLY};

tests![
    auto_takes_the_first_that_fits,
    a_view_with_a_key,
    a_key_that_nothing_enforces_is_checked,
    full_keeps_duplicates_and_skips_an_unchanged_table,
    full_never_shows_a_partial_table,
    full_with_a_key_leaves_own_columns_alone,
    append_reads_only_new_rows,
    an_identity_that_commits_late_is_not_missed,
    a_lower_key_that_commits_late,
    tail_by_period,
    tail_by_rows,
    tail_without_a_key_notices_older_changes,
    tail_switches_partitions,
    tail_switches_left_partitions_of_a_heap,
    a_switch_keeps_the_earliest_dates_of_its_partition,
    tail_clears_leftovers,
    a_switch_counts_only_real_deletes_against_the_limit,
    tail_replaces_rows_where_no_switch_is_allowed,
    append_takes_a_delete_of_its_highest_key,
    a_row_that_moves_out_of_the_tail_is_not_deleted,
    a_row_that_moves_out_of_a_switched_tail_is_not_deleted,
];

fn auto_takes_the_first_that_fits(lab: &Lab) -> Outcome {
    let tables = [
        ("ID int PRIMARY KEY, UpdateDT datetime, RV rowversion", "rowversion"),
        ("ID int PRIMARY KEY, UpdateDT datetime", "timestamp"),
        ("ID int PRIMARY KEY, InsertDT datetime", "compare"),
        ("ID int NOT NULL UNIQUE", "compare"),
        ("ID int", "compare"),
        ("ID int, Twice int", "compare"),
    ];
    for (i, (columns, _)) in tables.iter().enumerate() {
        lab.source.exec(&format!("CREATE TABLE T{i} ({columns}); INSERT INTO T{i} (ID) VALUES (1), (2)"));
    }
    lab.source.exec("INSERT INTO T5 (ID) VALUES (1)");
    let output = lab.run();
    for (i, (columns, mode)) in tables.iter().enumerate() {
        assert_eq!(output.table(&format!("T{i}"))["mode"], *mode, "{columns}");
        lab.assert_equal(&format!("T{i}"));
    }
    Ok(())
}

fn a_view_with_a_key(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE Base (Region int, N int, V decimal(9,2)); INSERT INTO Base VALUES (1, 1, 1), (1, 2, 2), (2, 1, 3)");
    lab.source.exec("CREATE VIEW T AS SELECT Region, N, V FROM Base WHERE V > 0");
    lab.job("[[table]]\nname = 'T'\nkey = ['region', '[N]']");
    assert_eq!(lab.run_writes([3, 0, 0]).table("T")["mode"], "compare");
    lab.source.exec("UPDATE Base SET V = V - 1 WHERE Region = 1; INSERT INTO Base VALUES (0, 9, 9)");
    lab.run_writes([1, 1, 1]);
    assert_eq!(lab.target.text("SELECT SourceObjectType FROM Processing"), "View");
    Ok(())
}

fn a_key_that_nothing_enforces_is_checked(lab: &Lab) -> Outcome {
    lab.both("CREATE TABLE T (K int, V int)");
    lab.source.exec("INSERT INTO T VALUES (1, 1), (2, 2)");
    lab.all_tables("key = 'K'");
    lab.run_writes([2, 0, 0]);
    for (side, name, key) in
        [(&lab.source, "source", "2"), (&lab.source, "source", "NULL"), (&lab.target, "target", "1")]
    {
        side.exec(&format!("INSERT INTO T VALUES ({key}, 0)"));
        lab.run_fails(&[&format!("not unique in the {name}, at {key}")]);
        side.exec("DELETE FROM T WHERE V = 0");
    }
    lab.run_writes([0, 0, 0]);
    Ok(())
}

fn full_keeps_duplicates_and_skips_an_unchanged_table(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (A int, B time(3)); INSERT INTO T VALUES (1, NULL), (1, NULL), (2, '10:00')");
    lab.all_tables("mode = 'full'");
    lab.run_writes([3, 0, 0]);
    lab.run_writes([0, 0, 0]);
    lab.source.exec("DELETE FROM T WHERE A = 1; INSERT INTO T VALUES (3, NULL), (3, NULL)");
    lab.json(&["verify"]).exits(1);
    lab.run_writes([3, 0, 3]);
    Ok(())
}

fn full_never_shows_a_partial_table(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (A int, Version int)");
    lab.source.insert("T", (0..3000).map(|a| format!("{a}, 0")));
    lab.all_tables("mode = 'full'\n[job]\nbatch_rows = 100");
    lab.run();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut seen = std::collections::BTreeSet::new();
            while !done.load(Ordering::Relaxed) {
                seen.insert(lab.target.rows("SELECT COUNT(*), MAX(Version) - MIN(Version) FROM T").concat());
            }
            seen
        });
        let codes = [1, 2].map(|version| {
            lab.source.exec(&format!("UPDATE T SET Version = {version}"));
            lab.json(&["run"]).code
        });
        done.store(true, Ordering::Relaxed);
        assert_eq!(codes, [Some(0); 2]);
        assert_eq!(Vec::from_iter(reader.join().unwrap()), [["3000", "0"]]);
    });
    lab.assert_equal("T");
    Ok(())
}

fn full_with_a_key_leaves_own_columns_alone(lab: &Lab) -> Outcome {
    lab.seed(3);
    lab.all_tables("mode = 'full'");
    lab.run();
    lab.target.exec("ALTER TABLE T ADD Own int NULL");
    lab.target.exec("UPDATE T SET Own = 1");
    lab.source.exec(&format!(
        "UPDATE T SET V = N'new' WHERE ID = 1; DELETE FROM T WHERE ID = 2; INSERT INTO T VALUES (4, N'', {OLD})"
    ));
    assert_eq!(lab.run().written("T"), [1, 1, 1]);
    assert_eq!(lab.target.count("T WHERE Own = 1"), 2);
    Ok(())
}

fn append_reads_only_new_rows(lab: &Lab) -> Outcome {
    lab.seed(50);
    lab.all_tables("mode = 'append'\naudit = 'off'");
    lab.run();
    lab.source.exec(&format!("INSERT INTO T VALUES (51, N'', {OLD}), (60, N'', {OLD}); DELETE FROM T WHERE ID = 1"));
    assert_eq!(lab.run_writes([2, 0, 1]).total("read"), 2);
    Ok(())
}

fn an_identity_that_commits_late_is_not_missed(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Sandbox, "has one writer to a database")?;
    lab.source.let_readers_pass_writers();
    lab.source.exec("CREATE TABLE T (ID int IDENTITY PRIMARY KEY, V int)");
    lab.all_tables(&format!("mode = 'append'\noverlap = '0s'\n{WINDOW_ONLY}"));
    let slow = lab.source.connect();
    slow.exec("BEGIN TRANSACTION; INSERT INTO T (V) VALUES (1)");
    for _ in 0..3 {
        lab.source.exec("INSERT INTO T (V) VALUES (2)");
        assert_eq!(lab.run().written("T"), [1, 0, 0]);
    }
    slow.exec("COMMIT");
    lab.run_writes([1, 0, 0]);
    Ok(())
}

fn a_lower_key_that_commits_late(lab: &Lab) -> Outcome {
    lab.source.let_readers_pass_writers();
    lab.seed(1);
    lab.all_tables(&format!("mode = 'append'\noverlap = '0s'\n{WINDOW_ONLY}"));
    lab.source.exec(&format!("INSERT INTO T VALUES (3, N'', {OLD})"));
    let slow = lab.source.connect();
    slow.exec(&format!("BEGIN TRANSACTION; INSERT INTO T VALUES (2, N'', {OLD})"));
    assert_eq!([(); 4].map(|()| lab.run().total("inserted")), [2, 0, 0, 0]);
    slow.exec("COMMIT");
    lab.run_writes([1, 0, 0]);
    Ok(())
}

/// A row for each of the last 40 days; the newest has the highest id.
fn facts(lab: &Lab, key: &str) {
    lab.source.exec(&format!("CREATE TABLE T (N int NOT NULL {key}, Day date NOT NULL, V int NULL)"));
    lab.source.insert("T", (0..40).map(|n| format!("{n}, DATEADD(day, {n} - 39, GETUTCDATE()), 0")));
}

fn tail_by_period(lab: &Lab) -> Outcome {
    facts(lab, "PRIMARY KEY");
    lab.all_tables(&format!("mode = 'tail'\ntail_column = 'day'\ntail = '7d'\n{WINDOW_ONLY}"));
    lab.run_writes([40, 0, 0]);
    lab.source.exec(
        "UPDATE T SET V = 1 WHERE N = 35; DELETE FROM T WHERE N = 36; INSERT INTO T VALUES (40, GETUTCDATE(), 0)",
    );
    assert!((8..=9).contains(&lab.run_writes([1, 1, 1]).total("read")));
    // One row moves into the slice, and one out of it.
    lab.source.exec("UPDATE T SET Day = GETUTCDATE() WHERE N = 0; UPDATE T SET Day = '2020-01-01' WHERE N = 39");
    lab.run();
    lab.assert_equal("T");
    Ok(())
}

fn tail_by_rows(lab: &Lab) -> Outcome {
    facts(lab, "");
    lab.all_tables("mode = 'tail'\ntail_column = 'N'\ntail = 5\naudit = 'off'");
    lab.run();
    // More new rows than the tail is long, and a change to one that they push out of it.
    lab.source.insert("T", (40..50).map(|n| format!("{n}, '2020-01-01', 0")));
    lab.source.exec("UPDATE T SET V = 1 WHERE N = 35");
    lab.run_writes([15, 0, 5]);
    lab.run_writes([0, 0, 0]);
    Ok(())
}

fn tail_without_a_key_notices_older_changes(lab: &Lab) -> Outcome {
    facts(lab, "");
    lab.all_tables("mode = 'tail'\ntail_column = 'Day'\ntail = '2d'");
    lab.run();
    for change in ["UPDATE T SET V = 1 WHERE N = 3", "DELETE FROM T WHERE N = 4"] {
        lab.source.exec(change);
        lab.run().says(&["before the tail"]);
        lab.assert_equal("T");
    }
    Ok(())
}

pub const TAIL: &str = "mode = 'tail'\ntail_column = 'N'\ntail = 12\naudit = 'off'\n";

pub fn partitions(lab: &Lab, range: &str) -> Outcome {
    lab.not_on(Kind::Babelfish, "has no SWITCH")?;
    lab.target.exec(&format!("CREATE PARTITION FUNCTION Tens (int) AS RANGE {range} FOR VALUES (10, 20, 30, 40, 50)"));
    lab.target.exec("CREATE PARTITION SCHEME ByTens AS PARTITION Tens ALL TO ([PRIMARY])");
    Ok(())
}

#[track_caller]
fn assert_switches(lab: &Lab, written: [u64; 3]) {
    let output = lab.json(&["run", "-v"]).exits(0).says(&["switch partitions 3 to 6"]);
    assert_eq!((output.written("T"), output.table("T")["notes"].to_string()), (written, "[]".to_owned()));
    lab.assert_equal("T");
    assert_eq!(lab.target.count("sys.tables WHERE name LIKE 'stagecopy[_]%'"), 0);
}

fn tail_switches_partitions(lab: &Lab) -> Outcome {
    partitions(lab, "RIGHT")?;
    facts(lab, "PRIMARY KEY");
    lab.target.exec("CREATE TABLE Kinds (V int PRIMARY KEY); INSERT INTO Kinds VALUES (0), (1)");
    lab.target.exec(
        "CREATE TABLE T (N int IDENTITY NOT NULL, Day date NOT NULL, V int NULL REFERENCES Kinds (V), CHECK (N >= 0), PRIMARY KEY CLUSTERED (N)) ON ByTens (N);
         CREATE INDEX ByDay ON T (Day DESC) INCLUDE (V) WHERE V > 0 WITH (DATA_COMPRESSION = PAGE ON PARTITIONS (4)) ON ByTens (N)",
    );
    lab.all_tables(TAIL);
    lab.run_writes([40, 0, 0]);
    lab.source.exec("UPDATE T SET V = 1 WHERE N IN (20, 39); DELETE FROM T WHERE N = 30; INSERT INTO T VALUES (55, '2020-01-01', NULL)");
    assert_switches(lab, [20, 0, 20]);
    assert_eq!(lab.target.count("sys.foreign_keys WHERE is_not_trusted = 0"), 1);
    lab.run_writes([0, 0, 0]);
    Ok(())
}

fn tail_switches_left_partitions_of_a_heap(lab: &Lab) -> Outcome {
    partitions(lab, "LEFT")?;
    facts(lab, "");
    lab.target.exec("CREATE TABLE T (N int NOT NULL, Day date NOT NULL, V int NULL) ON ByTens (N)");
    lab.all_tables(TAIL);
    lab.run();
    lab.source.exec("UPDATE T SET V = 1 WHERE N = 21");
    assert_switches(lab, [19, 0, 19]);
    Ok(())
}

/// .NET writes the year 1 for a date that was never set. That lies before all that `datetime` can hold.
fn a_switch_keeps_the_earliest_dates_of_its_partition(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "has no SWITCH")?;
    lab.target.exec("CREATE PARTITION FUNCTION Days (date) AS RANGE RIGHT FOR VALUES ('0001-01-01', '2030-01-01')");
    lab.target.exec("CREATE PARTITION SCHEME ByDay AS PARTITION Days ALL TO ([PRIMARY])");
    let table = "CREATE TABLE T (Day date NOT NULL PRIMARY KEY, V int)";
    lab.source.exec(table);
    lab.target.exec(&format!("{table} ON ByDay (Day)"));
    lab.source.exec("INSERT INTO T VALUES ('0001-01-01', 0), ('2020-01-01', 0), ('2020-01-02', 0)");
    lab.all_tables(&format!("mode = 'tail'\ntail_column = 'Day'\ntail = 1\n{WINDOW_ONLY}"));
    lab.run();
    lab.source.exec("UPDATE T SET V = 1 WHERE Day = '2020-01-02'");
    lab.json(&["run", "-v"]).exits(0).says(&["switch partitions 2 to 3"]);
    lab.assert_equal("T");
    Ok(())
}

fn tail_clears_leftovers(lab: &Lab) -> Outcome {
    tail_switches_left_partitions_of_a_heap(lab)?;
    let id = lab.target.int("SELECT OBJECT_ID('T')");
    lab.target
        .exec(&format!("CREATE TABLE stagecopy_in_{id} (Stale int); CREATE TABLE stagecopy_out_{id} (Stale int)"));
    lab.run_writes([0, 0, 0]);
    assert_eq!(lab.target.count("sys.tables WHERE name LIKE 'stagecopy[_]%'"), 0);
    Ok(())
}

fn tail_replaces_rows_where_no_switch_is_allowed(lab: &Lab) -> Outcome {
    partitions(lab, "RIGHT")?;
    facts(lab, "PRIMARY KEY");
    lab.target.exec("CREATE TABLE T (N int NOT NULL PRIMARY KEY, Day date NOT NULL, V int NULL) ON ByTens (N); CREATE TABLE Remarks (N int REFERENCES T (N))");
    lab.all_tables(TAIL);
    lab.run();
    lab.source.exec("UPDATE T SET V = 1 WHERE N = 39");
    lab.run_writes([0, 1, 0]);
    Ok(())
}

fn a_switch_counts_only_real_deletes_against_the_limit(lab: &Lab) -> Outcome {
    partitions(lab, "RIGHT")?;
    lab.source.exec("CREATE TABLE T (N int PRIMARY KEY, V int)");
    lab.target.exec("CREATE TABLE T (N int PRIMARY KEY, V int) ON ByTens (N)");
    lab.source.insert("T", (0..300).map(|n| format!("{n}, 0")));
    lab.all_tables(TAIL);
    lab.run();
    lab.source.exec("UPDATE T SET V = 1 WHERE N = 299; DELETE FROM T WHERE N = 1");
    lab.run_writes([250, 0, 251]);
    lab.source.exec("UPDATE T SET N = N + 1000 WHERE N >= 50");
    lab.run_fails(&["250 of its 299 rows"]);
    Ok(())
}

fn append_takes_a_delete_of_its_highest_key(lab: &Lab) -> Outcome {
    lab.seed(10);
    lab.all_tables(&format!("mode = 'append'\n{WINDOW_ONLY}"));
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID = 10");
    lab.run_writes([0, 0, 1]);
    lab.source.exec(&format!("INSERT INTO T VALUES (10, N'handed out again', {OLD})"));
    lab.run_writes([1, 0, 0]);
    Ok(())
}

fn a_row_that_moves_out_of_the_tail_is_not_deleted(lab: &Lab) -> Outcome {
    facts(lab, "PRIMARY KEY");
    for (n, deletes) in [(39, "mirror"), (38, "keep")] {
        lab.all_tables(&format!(
            "mode = 'tail'\ntail_column = 'Day'\ntail = '7d'\ndeletes = '{deletes}'\n{WINDOW_ONLY}"
        ));
        lab.run();
        lab.source.exec(&format!("UPDATE T SET Day = '2020-01-01' WHERE N = {n}"));
        lab.run_writes([0, 1, 0]);
    }
    Ok(())
}

fn a_row_that_moves_out_of_a_switched_tail_is_not_deleted(lab: &Lab) -> Outcome {
    partitions(lab, "RIGHT")?;
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, N int NOT NULL)");
    lab.target.exec("CREATE TABLE T (ID int NOT NULL, N int NOT NULL) ON ByTens (N)");
    lab.source.insert("T", (0..40).map(|n| format!("{n}, {n}")));
    lab.all_tables(TAIL);
    lab.run();
    lab.source.exec("UPDATE T SET N = 1 WHERE ID = 39");
    lab.run_writes([0, 1, 0]);
    assert_eq!(lab.target.count("sys.tables WHERE name LIKE 'stagecopy[_]%'"), 0);
    Ok(())
}
