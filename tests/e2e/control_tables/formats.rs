//! The control table: adopted, shared, and in the formats that releases have written.

use itertools::Itertools;
use stagecopy_kit::{Database, Kind};
use std::collections::BTreeSet;

use crate::lab::{Lab, OLD, Outcome, T, WINDOW_ONLY};

tests![
    an_ssis_table_is_adopted_mid_iteration,
    control_rows_switch_tables_off,
    history_has_a_row_for_each_run_and_table,
    a_row_of_another_source_stops_the_table,
    an_unrelated_table_of_the_same_name_is_left_alone,
    format_1_opens,
    a_later_format_is_refused,
    bad_targets_are_refused_outright,
    jobs_with_their_own_control_tables_run_side_by_side,
    a_damaged_row_fails_only_its_table,
    an_adopted_table_may_have_other_types_and_wild_dates,
    a_target_belongs_to_one_job,
    of_two_jobs_that_find_a_target_free_one_gets_it,
    format_2_opens,
    an_earlier_run_cannot_take_rows_from_a_later_one,
    format_3_opens,
    format_4_opens,
    format_5_opens,
    a_shared_table_of_format_4_or_5_opens_whoever_goes_first,
    a_job_in_format_2_still_has_its_target,
];

const SSIS: &str = "CREATE TABLE Processing (ID int IDENTITY PRIMARY KEY, GroupSequence int NOT NULL, ObjectSequence int NOT NULL,
    SourceObject varchar(255) NOT NULL, SourceObjectType varchar(50) NOT NULL, PrevProcessingDT datetime, ProcessingDT datetime,
    StartedDT datetime, FinishedDT datetime, InsertDT datetime NOT NULL, InsertedBy varchar(50) NOT NULL, UpdateDT datetime, UpdatedBy varchar(50))";

fn an_ssis_table_is_adopted_mid_iteration(lab: &Lab) -> Outcome {
    let days_ago = |days| format!("DATEADD(day, -{days}, GETDATE())");
    lab.target.exec(SSIS);
    for (sequence, table, finished) in [(2, "Done", days_ago(2)), (1, "Open", "NULL".to_owned())] {
        lab.both(&T.replace("TABLE T ", &format!("TABLE [{table}] ")));
        lab.both(&format!("INSERT INTO [{table}] VALUES (1, N'', {OLD}), (2, N'', {OLD}), (3, N'', {OLD})"));
        lab.source.exec(&format!(
            "UPDATE [{table}] SET UpdateDT = {} WHERE ID = 2; UPDATE [{table}] SET UpdateDT = {} WHERE ID = 3",
            days_ago(3),
            days_ago(1)
        ));
        lab.target.exec(&format!(
            "INSERT INTO Processing VALUES (0, {sequence}, '[dbo].[{table}]', 'Table', {}, {}, {1}, {finished}, GETDATE(), 'ssis', NULL, NULL)",
            days_ago(4),
            days_ago(2)
        ));
    }
    lab.source.exec("CREATE TABLE Base (N int); INSERT INTO Base VALUES (1); CREATE TABLE Unlisted (N int)");
    lab.source.exec("CREATE VIEW Summary AS SELECT N FROM Base");
    lab.target.exec("INSERT INTO Processing VALUES (1, 0, 'dbo.Summary', 'View', NULL, NULL, NULL, NULL, GETDATE(), 'ssis', NULL, NULL)");
    lab.target.exec(
        "CREATE TABLE LoadWindowControl (LoadID int NOT NULL, LoadFrom datetime NOT NULL, LoadTo datetime NOT NULL)",
    );
    lab.job(&format!("[defaults]\n{WINDOW_ONLY}"));

    let output = lab.run();
    let read: Vec<_> = output.object()["tables"]
        .as_array()
        .unwrap()
        .iter()
        .map(|t| format!("{} {}", t["name"], t["read"]).to_lowercase())
        .collect();
    assert_eq!(read, ["\"dbo.open\" 2", "\"dbo.done\" 1", "\"dbo.summary\" 1"]);
    lab.assert_equal("[Open]");
    lab.assert_equal("Summary");
    assert_eq!(
        lab.target.count("Processing WHERE InsertedBy = 'ssis' AND FinishedDT IS NOT NULL AND StartedDT IS NOT NULL"),
        3
    );
    assert_eq!(lab.run().total("updated"), 0);
    assert_eq!(lab.target.int("SELECT MAX(LoadID) FROM LoadWindowControl"), 2);
    Ok(())
}

fn control_rows_switch_tables_off(lab: &Lab) -> Outcome {
    lab.seed(1);
    lab.run();
    lab.target.exec("UPDATE Processing SET IsDeleted = 1");
    lab.source.exec("UPDATE T SET V = N'new', UpdateDT = GETDATE()");
    assert_eq!(lab.run().table("T")["status"], "skipped");
    lab.target.exec("UPDATE Processing SET IsDeleted = 0");
    lab.run_writes([0, 1, 0]);
    Ok(())
}

fn history_has_a_row_for_each_run_and_table(lab: &Lab) -> Outcome {
    lab.seed(2);
    lab.run();
    lab.all_tables("where = 'Nonsense = 1'");
    lab.run_fails(&["Nonsense"]);
    assert_eq!(lab.target.rows("SELECT Outcome FROM LoadWindowControl ORDER BY LoadID"), [["ok"], ["failed"]]);
    assert_eq!(
        lab.target.rows("SELECT Outcome, RowsInserted FROM ProcessingLog ORDER BY LoadID"),
        [["ok", "2"], ["failed", "0"]]
    );
    assert_eq!(lab.target.count("LoadWindowControl AS a JOIN LoadWindowControl AS b ON b.LoadID > a.LoadID AND DATEDIFF(millisecond, a.LoadTo, b.LoadFrom) BETWEEN -4 AND 4"), 1);
    assert_eq!(lab.target.count("Processing WHERE LastError IS NOT NULL AND FinishedDT IS NULL"), 1);
    Ok(())
}

fn a_row_of_another_source_stops_the_table(lab: &Lab) -> Outcome {
    lab.seed(3);
    lab.run();
    let other = lab.server.database();
    other.exec(T);
    let job = lab.servers().replace(&lab.source.name, &other.name) + "[[table]]\nname = 'T'";
    std::fs::write(lab.path("other.toml"), job).unwrap();
    let before = lab.target.rows("SELECT * FROM Processing");
    lab.json(&["run", "--full", "-c", "other.toml"]).exits(1).says(&["another source", &lab.source.name]);
    assert_eq!(lab.target.rows("SELECT * FROM Processing"), before);
    lab.run_writes([0, 0, 0]);
    Ok(())
}

fn an_unrelated_table_of_the_same_name_is_left_alone(lab: &Lab) -> Outcome {
    lab.seed(1);
    lab.target.exec("CREATE TABLE Processing (ID int, Plant nvarchar(9))");
    lab.run_fails(&["control_table"]);
    assert_eq!(lab.target.count("sys.columns WHERE object_id = OBJECT_ID('Processing')"), 2);
    Ok(())
}

/// Every later release has to pass this test as it stands.
fn format_1_opens(lab: &Lab) -> Outcome {
    lab.both("CREATE TABLE t (id int PRIMARY KEY, v int NULL, updatedt datetime NULL)");
    lab.both("INSERT INTO t VALUES (1, 0, '2019-01-01'), (2, 0, '2019-01-01'), (5, 0, '2019-01-01')");
    lab.source.exec("INSERT INTO t VALUES (3, 0, NULL), (4, 0, NULL), (6, 0, NULL); UPDATE t SET v = 1, updatedt = '2021-01-01' WHERE id = 1");
    include_str!("format_1.sql").split("\nGO").for_each(|batch| lab.target.exec(batch));
    lab.all_tables("audit = 'off'\ndelete_check = '99y'");
    lab.text(&["status"]).exits(0).says(&["loading", "interrupted"]);
    // The rest of the load and the one change since its position, and nothing else.
    assert_eq!(lab.run_writes([3, 1, 0]).total("read"), 4);
    assert_eq!((lab.target.count("LoadWindowControl"), lab.target.count("ProcessingLog")), (2, 2));
    Ok(())
}

fn a_later_format_is_refused(lab: &Lab) -> Outcome {
    lab.seed(1);
    lab.run();
    lab.target.exec("UPDATE Processing SET FormatVersion = 99");
    lab.run_fails(&["format 99", "upgrade"]);
    Ok(())
}

fn bad_targets_are_refused_outright(lab: &Lab) -> Outcome {
    lab.source.exec(&format!("{T}; CREATE TABLE U (N int)"));
    for (settings, words) in [
        ("target = 'One'", "both have the target"),
        ("[[table]]\nname = 'U'\ntarget = 'processing'", "keeps its state"),
    ] {
        lab.all_tables(settings);
        lab.json(&["run"]).exits(2).says(&[words]);
    }
    let onto_itself = lab.servers().replace(&lab.target.name, &lab.source.name) + "[[table]]\nname = 'T'\n";
    std::fs::write(lab.path("stagecopy.toml"), &onto_itself).unwrap();
    lab.json(&["run"]).exits(2).says(&["same database"]);
    assert_eq!((lab.source.count("sys.tables"), lab.target.count("sys.tables")), (2, 0));
    std::fs::write(lab.path("stagecopy.toml"), onto_itself + "target = 'T_Copy'").unwrap();
    lab.run();
    Ok(())
}

fn jobs_with_their_own_control_tables_run_side_by_side(lab: &Lab) -> Outcome {
    for table in ["A", "B", "C"] {
        lab.source.exec(&format!("CREATE TABLE {table} (ID int PRIMARY KEY); INSERT INTO {table} VALUES (1)"));
        std::fs::write(
            lab.path(table),
            lab.servers() + &format!("[job]\ncontrol_table = 'etl.Processing{table}'\n[[table]]\nname = '{table}'"),
        )
        .unwrap();
    }
    for run in ["A", "B", "C"].map(|job| lab.command(&["run", "-c", job]).spawn().unwrap()) {
        crate::lab::Output::from(run.wait_with_output().unwrap()).exits(0);
    }
    assert_eq!(lab.target.count("etl.LoadWindowControl WHERE Outcome = 'ok'"), 3);
    Ok(())
}

fn a_damaged_row_fails_only_its_table(lab: &Lab) -> Outcome {
    lab.seed(1);
    lab.source.exec("CREATE TABLE U (ID int PRIMARY KEY)");
    lab.run();
    let row = "WHERE ObjectSequence = 1";
    let good = lab.target.text(&format!("SELECT SyncState FROM Processing {row}"));
    let edited = |path: &str, value: serde_json::Value| {
        let mut state: serde_json::Value = serde_json::from_str(&good).unwrap();
        *state.pointer_mut(path).unwrap() = value;
        state.to_string()
    };
    for state in [
        good[..good.len() / 2].to_owned(),
        edited("/life/following/changes/watermark/safe", "-262143-01-01T00:00:00Z".into()),
        edited("/life/following/changes/append/highest", serde_json::json!([])),
    ] {
        lab.target.exec(&format!("UPDATE Processing SET SyncState = N'{state}' {row}"));
        let output = lab.run_fails(&["dbo.T: ", "SyncState is damaged"]);
        assert_eq!(output.table("U")["status"], "ok");
        assert_eq!(lab.json(&["status"]).exits(0).table("T")["status"], "failed");
    }
    for column in ["SyncState", "SourceIdentity"] {
        lab.target.exec(&format!("UPDATE Processing SET {column} = '[' {row}"));
        lab.run_fails(&["is damaged", "stagecopy reload"]);
        lab.json(&["reload", "T"]).exits(0);
        lab.run_writes([0, 0, 0]);
    }

    lab.target.exec("INSERT INTO Processing (GroupSequence, ObjectSequence, SourceObject, SourceObjectType) VALUES (0, 9, 'Shop.dbo.X', 'Table')");
    lab.job("");
    assert_eq!(lab.run_fails(&["Shop.dbo.X", "not a table name"]).table("T")["status"], "ok");
    lab.target.exec("UPDATE Processing SET IsDeleted = 1 WHERE ObjectSequence = 9");
    lab.run();
    lab.json(&["status", "--max-lag", "1h"]).exits(0);
    Ok(())
}

fn an_adopted_table_may_have_other_types_and_wild_dates(lab: &Lab) -> Outcome {
    lab.seed(2);
    lab.target.exec(&format!("INSERT INTO T VALUES (1, N'stale', {OLD})"));
    lab.target.exec(
        &SSIS.replace("ID int IDENTITY", "ID numeric(9, 0)").replace("ProcessingDT datetime", "ProcessingDT datetime2"),
    );
    lab.target.exec("INSERT INTO Processing VALUES (7, 0, 1, 'T', 'Table', '0001-01-01', NULL, NULL, NULL, GETDATE(), 'ssis', NULL, NULL)");
    lab.run_writes([1, 1, 0]);
    assert_eq!(lab.target.count("Processing WHERE ID = 7 AND FinishedDT IS NOT NULL"), 1);
    Ok(())
}

/// Writes a job file that copies the rows of `T` with this `ID`.
fn job_for_one_row(lab: &Lab, id: &str) {
    let job = format!(
        "[job]\ncontrol_table = 'etl{id}.Processing'\n[[table]]\nname = 'T'\nwhere = 'ID = {id}'\ndeletes = 'mirror'"
    );
    std::fs::write(lab.path(id), lab.servers() + &job).unwrap();
}

fn a_target_belongs_to_one_job(lab: &Lab) -> Outcome {
    lab.seed(2);
    ["1", "2"].iter().for_each(|id| job_for_one_row(lab, id));
    lab.json(&["run", "-c", "1"]).exits(0);
    let words = ["belongs to another job", "etl1.Processing"];
    lab.text(&["check", "-c", "2"]).exits(1).says(&words);
    lab.json(&["run", "-c", "2"]).exits(1).says(&words).says(&["`retire` dbo.T with the other job"]);
    lab.json(&["run", "-c", "1"]).exits(0);
    assert_eq!(lab.target.rows("SELECT ID FROM T"), [["1"]]);
    lab.json(&["retire", "dbo.T", "-c", "1"]).exits(0);
    lab.json(&["run", "-c", "2"]).exits(0);
    assert_eq!(lab.target.rows("SELECT ID FROM T"), [["2"]]);
    Ok(())
}

fn of_two_jobs_that_find_a_target_free_one_gets_it(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("act between two requests of a run")?;
    lab.seed(2);
    ["1", "2"].iter().for_each(|id| job_for_one_row(lab, id));
    let mut first = lab.command(&["run", "-c", "1"]);
    sandbox.before("@LockOwner = 'Transaction', @LockTimeout = 30000", move || {
        assert!(first.output().unwrap().status.success());
        None
    });
    lab.json(&["run", "-c", "2"]).exits(1).says(&["belongs to another job"]);
    assert_eq!(lab.target.rows("SELECT ID FROM T"), [["1"]]);
    Ok(())
}

fn format_2_opens(lab: &Lab) -> Outcome {
    lab.both("CREATE TABLE t (id int PRIMARY KEY, v int NULL, updatedt datetime NULL)");
    lab.both("INSERT INTO t VALUES (1, 0, '2020-06-02'), (2, 0, '2019-01-01'), (5, 0, '2019-01-01')");
    lab.source.exec("INSERT INTO t VALUES (3, 0, NULL); UPDATE t SET v = 1, updatedt = '2020-06-02' WHERE id = 2");
    lab.target.exec("INSERT INTO t VALUES (9, 0, NULL); ALTER TABLE t ADD loadid int NOT NULL DEFAULT 1");
    let fixture = include_str!("format_2.sql").replace("OBJECT_OF_T", &lab.source.text("SELECT OBJECT_ID('t')"));
    fixture.split("\nGO").for_each(|batch| lab.target.exec(batch));
    lab.all_tables("audit = 'off'\nload_column = 'loadid'");
    lab.text(&["status"]).exits(0).says(&["unfinished, comparing", "a stored note"]);
    // The window goes on with row 2, and the compare with rows 3 and 5. The next window reads the two of midnight again.
    let run = lab.run();
    assert_eq!((run.written("T"), run.total("read")), ([1, 1, 1], 5));
    lab.assert_same("SELECT id, v FROM t");
    assert_eq!(lab.target.rows("SELECT loadid FROM t ORDER BY id").concat(), ["1", "2", "2", "1"]);
    assert_eq!(lab.target.int("SELECT CompleteThroughLoadID FROM LoadReady"), 2);
    Ok(())
}

fn an_earlier_run_cannot_take_rows_from_a_later_one(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("act between two requests of a run")?;
    lab.seed(1);
    lab.run();
    let later = lab.target.connect();
    sandbox.before("SET PrevProcessingDT", move || {
        later.exec("INSERT INTO LoadWindowControl (ControlTable) VALUES (N'[dbo].[Processing]')");
        None
    });
    lab.run_fails(&["lost its lock"]);
    Ok(())
}

fn format_3_opens(lab: &Lab) -> Outcome {
    lab.both("CREATE TABLE t (id int PRIMARY KEY, v int NULL, updatedt datetime NULL)");
    lab.both("INSERT INTO t VALUES (1, 0, '2020-06-02'), (2, 0, '2019-01-01'), (5, 0, '2019-01-01')");
    lab.source.exec("INSERT INTO t VALUES (3, 0, NULL); UPDATE t SET v = 1, updatedt = '2020-06-02' WHERE id = 2");
    lab.target.exec("INSERT INTO t VALUES (0, 0, NULL); ALTER TABLE t ADD loadid int NULL");
    lab.target.exec("UPDATE t SET loadid = 1 WHERE id <= 1");
    let fixture = include_str!("format_3.sql").replace("OBJECT_OF_T", &lab.source.text("SELECT OBJECT_ID('t')"));
    fixture.split("\nGO").for_each(|batch| lab.target.exec(batch));
    lab.all_tables("audit = 'off'\ndelete_check = '99y'\nload_column = 'loadid'");
    lab.text(&["status"]).exits(0).says(&["unfinished, next: fill a column", "a stored note"]);
    // The window goes on with row 2, and the key check with row 3. Only the pending delete names row 0.
    // The next window reads the two rows of midnight again.
    let run = lab.run();
    assert_eq!((run.written("T"), run.total("read")), ([1, 1, 1], 4));
    assert_eq!(lab.values("SELECT id, loadid FROM t ORDER BY id"), "1 1 2 2 3 2 5 1");
    assert_eq!(lab.target.count("sys.extended_properties WHERE major_id = OBJECT_ID('t')"), 1);
    Ok(())
}

fn format_4_opens(lab: &Lab) -> Outcome {
    let shop = lab.server.database_named("stagecopy_format_4".to_owned());
    shop.exec("CREATE TABLE t (id int PRIMARY KEY, v int NULL, updatedt datetime NULL); CREATE INDEX byv ON t (v)");
    shop.exec("INSERT INTO t VALUES (1, 1, '2019-01-01'), (2, 5, '2020-06-03')");
    lab.target.let_readers_pass_writers();
    let fixture = include_str!("format_4.sql").replace("OBJECT_OF_T", &shop.text("SELECT OBJECT_ID('t')"));
    // On Babelfish, the name of an index is its tag alone.
    let fixture = if lab.server.kind == Kind::Babelfish { fixture.replace("_byv", "_") } else { fixture };
    fixture.split("\nGO").for_each(|batch| lab.target.exec(batch));
    let settings = "constants = { tenant = '{database}' }\nhistory = 'dbo.h'\npublish = 'dbo.r'\nindexes = 'source'
        audit = 'off'\ndelete_check = '99y'\nload_column = 'loadid'";
    crate::sharing::many_databases::job_of_databases(lab, &format!("databases = ['{}']", shop.name), settings);
    assert_eq!(lab.json(&["status"]).exits(0).table("T")["published"]["load_id"], 1);
    assert_eq!(lab.values("SELECT v FROM r ORDER BY id"), "0 0");
    let run = lab.run();
    assert_eq!((run.written("T"), run.total("read")), ([0, 1, 0], 1));
    // The table's index takes in the load column. That of the history is known again.
    assert!(run.stderr.contains("INCLUDE ([loadid])") && !run.stderr.contains("ON [dbo].[h]"), "{}", run.stderr);
    assert_eq!(lab.values("SELECT v FROM r ORDER BY id"), "1 5");
    assert_eq!(lab.values("SELECT CompleteThroughLoadID, HistoryFromLoadID FROM LoadReadyByDatabase"), "3 1");
    assert_eq!(lab.target.count("sys.extended_properties WHERE major_id = OBJECT_ID('t')"), 1);
    Ok(())
}

fn format_5_opens(lab: &Lab) -> Outcome {
    let shops = ["", "_closed"].map(|ending| lab.server.database_named(format!("stagecopy_format_5{ending}")));
    for shop in &shops {
        shop.exec("CREATE TABLE t (id int PRIMARY KEY, v int NULL, updatedt datetime NULL); CREATE INDEX byv ON t (v)");
        shop.exec("INSERT INTO t VALUES (1, 1, '2019-01-01'), (2, 0, '2019-01-01')");
    }
    lab.target.let_readers_pass_writers();
    let fixture = include_str!("format_5.sql").replace("OBJECT_OF_T", &shops[0].text("SELECT OBJECT_ID('t')"));
    let fixture = if lab.server.kind == Kind::Babelfish { fixture.replace("_byv", "_") } else { fixture };
    fixture.split("\nGO").for_each(|batch| lab.target.exec(batch));
    let settings = "constants = { tenant = '{database}' }\nhistory = 'dbo.h'\npublish = 'dbo.r'\nindexes = 'source'
        audit = 'off'\ndelete_check = '99y'\nload_column = 'loadid'\nexcept = 'dbo.gone'\n[job]\nhistory_retention = '1y'";
    crate::sharing::many_databases::job_of_databases(lab, "databases = ['stagecopy_format_5*']", settings);
    assert_eq!(lab.run().total("read"), 0);
    assert_eq!(lab.values("SELECT v FROM r ORDER BY id"), "1 0");
    // Only the state knows that the version's load is old.
    assert_eq!(lab.target.count("h"), 0);
    Ok(())
}

fn a_shared_table_of_format_4_or_5_opens_whoever_goes_first(lab: &Lab) -> Outcome {
    let sources = ["a", "b", "own"].map(|ending| lab.server.database_named(format!("stagecopy_shared_{ending}")));
    for (source, tens) in sources.iter().zip(1..) {
        source.exec(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, v int NULL, w int NULL); INSERT INTO t VALUES (1, {tens}1, {tens}5)"
        ));
    }
    let latest = include_str!("format_4_shared.sql").replace("\n        ", "");
    // The first releases of format 4 had only the log of renames.
    let earliest = latest.replace(r#","names":[["v","w"],["w","v"]]"#, "");
    assert_ne!(earliest, latest);
    let format_5 = include_str!("format_5_shared.sql").replace("\n        ", "");
    for (fixture, first) in [&earliest, &latest, &format_5].into_iter().cartesian_product(0..3) {
        opens_shared_table(&lab.another(), fixture, &sources, first);
    }
    Ok(())
}

/// `first` is the place of the source that runs first.
fn opens_shared_table(lab: &Lab, fixture: &str, sources: &[Database; 3], first: usize) {
    lab.target.let_readers_pass_writers();
    let mut fixture = fixture.to_owned();
    for (source, name) in sources.iter().zip(["OBJECT_IN_A", "OBJECT_IN_B", "OBJECT_IN_OWN"]) {
        fixture = fixture.replace(name, &source.text("SELECT OBJECT_ID('t')"));
    }
    if lab.server.kind == Kind::Babelfish {
        fixture = fixture.replace("_key ON", "_ ON");
    }
    for batch in fixture.split("\nGO") {
        lab.target.exec(batch);
    }
    let stored_fields = fields_of_claims(lab);
    let write_jobs = |rename: &str| {
        let settings =
            format!("history = 'dbo.h'\npublish = 'dbo.r'\nload_column = 'loadid'\nrename = {{ {rename} }}\n");
        let databases = format!("databases = {:?}", [&sources[0].name, &sources[1].name]);
        crate::sharing::many_databases::job_of_databases(
            lab,
            &databases,
            &format!("{settings}constants = {{ tenant = '{{database}}' }}"),
        );
        let other = format!(
            "[job]\ncontrol_table = 'dbo.Other'\n[[table]]\nname = 't'\n{settings}constants = {{ tenant = 'own' }}"
        );
        std::fs::write(lab.path("other"), lab.servers().replacen(&lab.source.name, &sources[2].name, 1) + &other)
            .unwrap();
    };
    let run = |source: usize| match source {
        2 => lab.json(&["run", "-c", "other"]),
        _ => lab.json(&["run", "--database", &sources[source].name]),
    };
    let values =
        |columns: &str| ["r", "h"].map(|table| lab.values(&format!("SELECT {columns} FROM {table} ORDER BY 1")));
    let expected = ["11 15 21 25 31 35", "10 15 20 25 30 35"];

    write_jobs("v = 'w', w = 'v'");
    for source in (0..3).cycle().skip(first).take(3) {
        let output = run(source).exits(0);
        assert!(output.written("t") == [0, 0, 0] && !output.stderr.contains("sp_rename"), "{}", output.stderr);
        assert_eq!(values("w, v"), expected);
    }
    assert_eq!(lab.target.count("sys.extended_properties WHERE major_id IN (OBJECT_ID('t'), OBJECT_ID('h'))"), 2);
    assert_eq!(lab.values("SELECT HistoryFromLoadID FROM LoadReady"), "1");

    // The record has to know which source column each is.
    write_jobs("v = 'x'");
    run(2).exits(1).says(&["[jobs-disagree]"]);
    assert_eq!([1, 0, 2].map(|source| run(source).exits(0).written("t")), [[0, 0, 0]; 3]);
    assert_eq!(values("x, w"), expected);
    // A field that is renamed in the code would read as its default, and be written under its new name.
    assert!(stored_fields.is_subset(&fields_of_claims(lab)), "{stored_fields:?}");
}

/// Lists the names of the fields in the stored claims. Formats before 5 have no records.
fn fields_of_claims(lab: &Lab) -> BTreeSet<String> {
    let mut fields = BTreeSet::new();
    if lab.target_has("StagecopyTargets") {
        for record in lab.target.rows("SELECT Record FROM StagecopyTargets").concat() {
            let record: serde_json::Value = serde_json::from_str(&record).unwrap();
            for claim in record["claims"].as_array().unwrap() {
                fields.extend(claim.as_object().unwrap().keys().cloned());
            }
        }
    }
    fields
}

fn a_job_in_format_2_still_has_its_target(lab: &Lab) -> Outcome {
    lab.both("CREATE TABLE t (id int PRIMARY KEY, v int NULL, updatedt datetime NULL)");
    include_str!("format_2.sql").replace("OBJECT_OF_T", "1").split("\nGO").for_each(|batch| lab.target.exec(batch));
    lab.all_tables("[job]\ncontrol_table = 'other.Processing'");
    lab.run_fails(&["belongs to another job", "dbo.Processing"]);
    Ok(())
}
