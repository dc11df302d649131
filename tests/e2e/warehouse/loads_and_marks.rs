//! Loads, marks, history and the ready signal.

use fastrand::Rng;
use stagecopy_sandbox::Fault;

use crate::lab::{Lab, OLD, Outcome, sorted};

tests![
    only_a_real_change_moves_the_load,
    a_row_is_marked_once_and_comes_back,
    marks_pass_the_delete_guards,
    a_marked_row_with_a_unique_value_is_explained,
    the_history_rebuilds_every_past_load,
    the_history_follows_new_and_wider_columns,
    all_of_it_is_switched_on_without_a_reload,
    what_cannot_be_right_is_refused,
    the_signal_stays_behind_a_failed_table,
    the_manuals_dimension_is_loaded,
    a_load_column_that_was_off_skips_no_row,
    no_load_is_written_at_or_below_the_signal;
    slow:
    a_consumer_sees_each_change_once_under_crashes,
];

pub const MODES: [&str; 5] = [
    "mode = 'timestamp'",
    "mode = 'compare'",
    "mode = 'full'",
    "mode = 'append'",
    "mode = 'tail'\ntail_column = 'ID'\ntail = 9",
];

fn ready(lab: &Lab, table: &str) -> i64 {
    lab.target.int(&format!(
        "SELECT COALESCE(MAX(CompleteThroughLoadID), 0) FROM LoadReady WHERE TargetTable = 'dbo.{table}'"
    ))
}

fn only_a_real_change_moves_the_load(lab: &Lab) -> Outcome {
    for mode in MODES {
        let lab = lab.another();
        lab.seed_source(3);
        lab.source.exec("UPDATE T SET UpdateDT = GETDATE() WHERE ID = 1");
        lab.all_tables(&format!("{mode}\nload_column = 'LoadID'"));
        lab.run();
        lab.source.exec("UPDATE T SET V = N'V2', UpdateDT = GETDATE() WHERE ID = 2; INSERT INTO T (ID, InsertDT) VALUES (4, GETDATE())");
        lab.run();
        lab.json(&["run", "--full"]).exits(0);
        assert_eq!(lab.values("SELECT LoadID FROM T ORDER BY ID"), "1 2 1 2", "{mode}");
        assert_eq!(
            (ready(&lab, "T"), lab.target.count("sys.indexes WHERE object_id = OBJECT_ID('T') AND index_id > 0")),
            (3, 2)
        );
        lab.json(&["verify"]).exits(0);
    }
    Ok(())
}

fn a_row_is_marked_once_and_comes_back(lab: &Lab) -> Outcome {
    for mode in MODES {
        let lab = lab.another();
        lab.seed_source(3);
        lab.all_tables(&format!("{mode}\ndeletes = 'mark'\nload_column = 'LoadID'"));
        lab.run();
        lab.source.exec("DELETE FROM T WHERE ID > 1");
        assert_eq!(lab.run().written("T"), [0, 0, 2], "{mode}");
        let marks = lab.values("SELECT DeletedDT FROM T ORDER BY ID");
        assert_eq!(lab.run().written("T"), [0, 0, 0], "{mode}");
        assert_eq!(lab.values("SELECT DeletedDT FROM T ORDER BY ID"), marks);
        lab.json(&["verify"]).exits(0);
        // One comes back as it was, and one with other values.
        lab.source.exec(&format!("INSERT INTO T VALUES (2, N'v2', {OLD}), (3, N'other', GETDATE(), NULL)"));
        assert_eq!(lab.run().written("T"), [2, 0, 0], "{mode}");
        assert_eq!(lab.values("SELECT LoadID FROM T WHERE DeletedDT IS NULL ORDER BY ID"), "1 4 4");
        lab.assert_same("SELECT ID, V FROM T");
    }
    Ok(())
}

fn marks_pass_the_delete_guards(lab: &Lab) -> Outcome {
    lab.seed_source(300);
    lab.all_tables("deletes = 'mark'\ndeleted_column = 'Gone'");
    lab.run();
    lab.source.exec("DELETE FROM T");
    lab.json(&["plan"]).exits(1).says(&["300 of its 300 rows"]);
    lab.run_fails(&["300 of its 300 rows", "max_delete"]);
    assert_eq!(lab.target.count("T WHERE Gone IS NULL"), 300);
    lab.json(&["run", "--allow-mass-delete"]).exits(0);
    lab.source.exec("INSERT INTO T (ID) VALUES (7)");
    assert_eq!(lab.run().written("T"), [1, 0, 0]);
    assert_eq!((lab.target.count("T"), lab.values("SELECT ID FROM T WHERE Gone IS NULL").as_str()), (300, "7"));
    Ok(())
}

fn a_marked_row_with_a_unique_value_is_explained(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, Code int NOT NULL); INSERT INTO T VALUES (1, 7), (2, 8)");
    lab.target.exec("CREATE TABLE T (ID int PRIMARY KEY, Code int NOT NULL); CREATE UNIQUE INDEX Codes ON T (Code)");
    lab.all_tables("deletes = 'mark'");
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID = 1; INSERT INTO T VALUES (3, 7)");
    lab.run_fails(&["marked as deleted (keys 1)", "values of (Code)", "WHERE DeletedDT IS NULL"]);
    lab.target.exec("DROP INDEX Codes ON T");
    lab.target.exec("CREATE UNIQUE INDEX Codes ON T (Code) WHERE DeletedDT IS NULL");
    assert_eq!(lab.run().written("T"), [1, 0, 1]);
    Ok(())
}

/// Changes a few of twelve keys, so that they go and come back.
fn change(lab: &Lab, rng: &mut Rng) {
    for _ in 0..rng.u8(1..6) {
        let (id, value) = (rng.u8(..12), rng.u32(..));
        lab.source.exec(&match rng.u8(..3) {
            0 => format!("DELETE FROM T WHERE ID = {id}"),
            _ => format!("DELETE FROM T WHERE ID = {id}; INSERT INTO T VALUES ({id}, N'{value}', NULL, GETDATE())"),
        });
    }
}

fn the_history_rebuilds_every_past_load(lab: &Lab) -> Outcome {
    let variants = [(MODES[0], "mirror"), (MODES[1], "mark"), (MODES[2], "mirror"), (MODES[4], "mark")];
    for (seed, (mode, deletes)) in (0..).zip(variants) {
        let (lab, rng) = (lab.another(), &mut Rng::with_seed(seed));
        lab.seed_source(6);
        lab.all_tables(&format!("{mode}\ndeletes = '{deletes}'\nhistory = 'history.*'"));
        let mut past = Vec::new();
        for _ in 0..7 {
            change(&lab, rng);
            lab.run();
            past.push((ready(&lab, "T"), sorted(lab.source.rows("SELECT ID, V FROM T"))));
        }
        let live = if deletes == "mark" { "AND DeletedDT IS NULL" } else { "" };
        for (load, rows) in past {
            let as_of = format!(
                "SELECT ID, V FROM T WHERE LoadID <= {load} {live} UNION ALL \
                 SELECT ID, V FROM history.T WHERE LoadID <= {load} AND EndLoadID > {load} {live}"
            );
            assert_eq!(sorted(lab.target.rows(&as_of)), rows, "{mode}, load {load}");
        }
        assert_eq!(lab.values("SELECT DISTINCT EndedBy FROM history.T ORDER BY 1"), "delete update");
    }
    Ok(())
}

fn the_history_follows_new_and_wider_columns(lab: &Lab) -> Outcome {
    lab.seed_source(1);
    lab.all_tables("history = '*_History'");
    lab.run();
    lab.source.exec("ALTER TABLE T ADD Added int; ALTER TABLE T ALTER COLUMN V nvarchar(200)");
    for value in [1, 2] {
        lab.source.exec(&format!("UPDATE T SET V = REPLICATE(N'x', 150), Added = {value}, UpdateDT = GETDATE()"));
        lab.run();
    }
    assert_eq!(
        lab.values("SELECT LEN(V), COALESCE(Added, 0), EndLoadID FROM T_History ORDER BY LoadID"),
        "2 0 2 150 1 3"
    );
    Ok(())
}

fn all_of_it_is_switched_on_without_a_reload(lab: &Lab) -> Outcome {
    lab.seed_source(5);
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID = 5");
    lab.all_tables("history = 'history.*'\ndeletes = 'mark'\nconstants = { Region = 'EU' }\nrename = { v = 'Value' }");
    assert_eq!(lab.json(&["plan", "--sql"]).exits(0).says(&["sp_rename", "EndLoadID"]).table("T")["deletes"], 1);
    lab.json(&["check"]).exits(0);
    assert_eq!(lab.run().written("T"), [0, 0, 1]);
    assert_eq!(lab.values("SELECT Region, Value, LoadID FROM T WHERE ID > 3 ORDER BY ID"), "EU v4 1 EU v5 2");
    lab.target.exec("INSERT INTO T (Region, ID) VALUES (N'US', 1)");
    assert_eq!(lab.run().written("T"), [0, 0, 0]);
    lab.json(&["verify"]).exits(0);
    Ok(())
}

fn what_cannot_be_right_is_refused(lab: &Lab) -> Outcome {
    lab.seed_source(1);
    lab.target.exec("CREATE TABLE Other (A int)");
    for (settings, words) in [
        ("key = []\ndeletes = 'mark'", "without a key"),
        ("key = []\nhistory = 'history.*'", "without a key"),
        ("load_column = 'v'", "two columns would be named v"),
        ("history = 'Other'", "is no table with EndLoadID"),
        ("rename = { W = 'X' }", "`rename` names W"),
        ("columns = ['ID', 'W']", "`columns` names W"),
    ] {
        lab.all_tables(settings);
        lab.run_fails(&[words]);
        assert!(!lab.target_has("T"));
    }
    lab.all_tables("history = '*'");
    lab.json(&["run"]).exits(2).says(&["give each table its own `target`, `history` and `publish`"]);
    Ok(())
}

fn the_signal_stays_behind_a_failed_table(lab: &Lab) -> Outcome {
    lab.seed_source(300);
    lab.source.exec("CREATE TABLE U (ID int PRIMARY KEY)");
    lab.all_tables("load_column = 'LoadID'");
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID > 1");
    lab.run_fails(&["max_delete"]);
    assert_eq!([ready(lab, "T"), ready(lab, "U")], [1, 2]);
    lab.json(&["run", "--allow-mass-delete", "T"]).exits(0);
    assert_eq!([ready(lab, "T"), ready(lab, "U")], [3, 2]);
    assert_eq!(lab.values("SELECT Outcome FROM LoadWindowControl ORDER BY LoadID"), "ok failed partial");
    assert_eq!(lab.target.count("LoadReady AS r JOIN Processing AS p ON p.CurrentToUtc = r.CurrentToUtc"), 2);
    Ok(())
}

fn a_consumer_sees_each_change_once_under_crashes(lab: &Lab) -> Outcome {
    let (sandbox, rng) = (lab.sandbox("cut a connection at a given request")?, &mut Rng::with_seed(14));
    lab.seed_source(6);
    lab.all_tables("deletes = 'mark'\nhistory = 'history.*'\n[job]\nretries = 0\nbatch_rows = 2");
    lab.run();
    let (mut done, mut seen, mut failures) = (0, Vec::new(), 0);
    let versions = |rows: &str| {
        let from = |table| format!("SELECT ID, V, DeletedDT, LoadID FROM {table} WHERE {rows}");
        lab.target.rows(&format!("{} UNION ALL {}", from("T"), from("history.T")))
    };
    for round in 0..=120 {
        change(lab, rng);
        if round < 120 {
            sandbox.inject(rng.u64(10..55), if rng.bool() { Fault::CutBefore } else { Fault::CutAfter });
        }
        failures += u32::from(lab.json(&["run"]).code != Some(0));
        sandbox.clear_fault();
        let ready = ready(lab, "T");
        seen.extend(versions(&format!("LoadID > {done} AND LoadID <= {ready}")));
        done = ready;
    }
    assert!(failures > 30, "{failures}");
    assert_eq!(sorted(seen), sorted(versions("1 = 1")));
    Ok(())
}

fn the_manuals_dimension_is_loaded(lab: &Lab) -> Outcome {
    let script = include_str!("../../../examples/warehouse/dimension.sql");
    lab.source.exec("CREATE TABLE Customer (ID int PRIMARY KEY, City nvarchar(50)); INSERT INTO Customer VALUES (1, N'Oslo'), (2, N'Rome')");
    lab.all_tables("history = 'history.*'");
    let changes = [
        ("SELECT 1", true),
        ("UPDATE Customer SET City = N'Bern' WHERE ID = 1", false),
        ("UPDATE Customer SET City = N'Graz' WHERE ID = 1; DELETE FROM Customer WHERE ID = 2", true),
        ("SELECT 1", true),
    ];
    for (change, is_consumed) in changes {
        lab.source.exec(change);
        lab.run();
        script.split("\nGO").filter(|_| is_consumed).for_each(|batch| lab.target.exec(batch));
    }
    let dimension = "SELECT CustomerID, City, FromLoadID, COALESCE(ToLoadID, 0) FROM DimCustomer ORDER BY 1, 3";
    assert_eq!(lab.values(dimension), "1 Oslo 1 2 1 Bern 2 3 1 Graz 3 0 2 Rome 1 3");
    Ok(())
}

fn a_load_column_that_was_off_skips_no_row(lab: &Lab) -> Outcome {
    lab.seed_source(2);
    for settings in ["load_column = 'LoadID'", "load_column = 'off'", "load_column = 'LoadID'"] {
        lab.all_tables(settings);
        lab.run();
        lab.source.exec("INSERT INTO T (ID, InsertDT) SELECT MAX(ID) + 1, GETDATE() FROM T");
    }
    assert_eq!(lab.values("SELECT LoadID FROM T"), "3 3 3 3");
    Ok(())
}

fn no_load_is_written_at_or_below_the_signal(lab: &Lab) -> Outcome {
    lab.seed_source(1);
    lab.all_tables("load_column = 'LoadID'");
    lab.run();
    // With no token, a commit of that run which is still on its way fails at its fence.
    assert_eq!(lab.target.count("Processing WHERE RunToken IS NULL"), 1);
    lab.target.exec("UPDATE LoadProgress SET CompleteThroughLoadID = 7");
    lab.source.exec("UPDATE T SET V = N'new', UpdateDT = GETDATE()");
    lab.run_fails(&["LoadReady is ahead of this load"]);
    assert_eq!(lab.values("SELECT V FROM T"), "v1");
    Ok(())
}
