//! A slip in the job file costs nothing: no row, no version and no view is lost, and nothing withheld gets out.

use chrono::{TimeDelta, Utc};

use crate::{
    lab::{Lab, OLD, Outcome, T, command_in},
    sharing::many_databases::{
        PUBLISH, TENANT, change, job_of_databases, job_of_tenants, statuses, tenant, tenants, values,
    },
};

tests![
    a_key_that_is_no_key_empties_nothing,
    a_failing_expression_empties_nothing,
    an_expression_empties_no_kept_or_marked_row_unasked,
    a_misspelt_table_name_lets_nothing_out,
    a_misspelt_table_name_takes_no_mask_and_no_filter_away,
    a_table_name_that_another_database_has_holds_nothing_back,
    a_misspelt_name_in_except_holds_new_tables_back,
    a_misspelt_database_in_except_holds_new_databases_back,
    a_misspelt_name_in_expressions_takes_no_mask_away,
    a_renamed_or_swapped_table_keeps_its_secrets,
    a_renamed_column_keeps_its_mask,
    a_column_that_one_database_names_otherwise_stays_excluded,
    a_slip_in_publish_drops_no_view,
    a_slip_in_the_target_of_a_published_table_is_named_as_that,
    an_exclusion_names_the_retired_databases_that_it_empties,
    a_changed_constant_doubles_no_row,
    a_column_of_another_table_excuses_no_misspelt_name,
    a_mask_reaches_the_rows_of_a_retired_database,
    constants_that_the_target_takes_for_one_are_refused,
    a_database_that_was_listed_by_mistake_leaves_no_alarm,
    versions_stay_when_old_runs_are_deleted_from_the_log,
    truncate_spares_the_tables_of_a_job,
    a_query_file_may_begin_with_use,
];

const HISTORY: &str = "history = 'history.*'\n";

/// The table has two rows, and an earlier version of the first.
fn with_a_past(lab: &Lab, settings: &str) {
    lab.target.let_readers_pass_writers();
    lab.seed_source(2);
    lab.all_tables(settings);
    lab.run();
    change(&lab.source, "new");
    lab.run();
}

fn target_has_column(lab: &Lab, table: &str, column: &str) -> bool {
    lab.target.count(&format!("sys.columns WHERE object_id = OBJECT_ID('{table}') AND name = '{column}'")) > 0
}

fn a_key_that_is_no_key_empties_nothing(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, Same int NOT NULL, Gaps int NULL)");
    lab.source.exec("INSERT INTO T VALUES (1, 7, 1), (2, 7, NULL), (3, 7, 3)");
    for mode in ["compare", "full", "append"] {
        lab.all_tables(&format!("mode = '{mode}'"));
        lab.run();
        for key in ["Same", "Gaps"] {
            lab.all_tables(&format!("mode = '{mode}'\nkey = '{key}'"));
            lab.text(&["check"]).exits(1).says(&["[bad-key]"]);
            assert_eq!(lab.json(&["run"]).exits(1).table("T")["error_code"], "bad-key");
            lab.assert_equal("T");
        }
        lab.all_tables(&format!("mode = '{mode}'"));
        lab.run_writes([0; 3]);
    }
    assert_eq!(lab.values("SELECT DISTINCT ErrorCode FROM ProcessingLog WHERE Error IS NOT NULL"), "bad-key");
    Ok(())
}

fn a_failing_expression_empties_nothing(lab: &Lab) -> Outcome {
    for settings in [HISTORY, ""] {
        let lab = &lab.another();
        with_a_past(lab, settings);
        for expression in ["CAST(V AS int)", "CAST(CAST(V AS int) AS nvarchar(50))"] {
            lab.all_tables(&format!("{settings}expressions = {{ V = '{expression}' }}"));
            lab.json(&["run"]).exits(1);
            // Not even the user's word lets a run empty what it could not fill again.
            lab.json(&["reload", "T"]).exits(1).says(&["[bad-sql]"]);
            lab.json(&["run"]).exits(1);
            lab.assert_same("SELECT ID, V FROM T");
            assert!(settings.is_empty() || lab.values("SELECT V FROM history.T") == "v1");
        }
        lab.all_tables(settings);
        assert_eq!(lab.run().written("T"), [0; 3]);
    }
    Ok(())
}

fn an_expression_empties_no_kept_or_marked_row_unasked(lab: &Lab) -> Outcome {
    for deletes in ["keep", "mark"] {
        let (lab, settings) = (&lab.another(), format!("deletes = '{deletes}'\n"));
        with_a_past(lab, &settings);
        lab.source.exec("DELETE FROM T WHERE ID = 2");
        lab.run();
        lab.all_tables(&format!("{settings}expressions = {{ V = 'CAST(LEFT(V, 1) AS nvarchar(50))' }}"));
        let refused = lab.run_fails(&["[plain-values]"]);
        assert_eq!(lab.values("SELECT V FROM T ORDER BY ID"), "new v2");
        lab.follow_command(&refused, "T", "reload");
        lab.run();
        assert_eq!(lab.values("SELECT V FROM T ORDER BY ID"), "n <null>");
    }
    Ok(())
}

fn a_misspelt_table_name_lets_nothing_out(lab: &Lab) -> Outcome {
    with_a_past(lab, PUBLISH);
    lab.source.exec("CREATE TABLE People (ID int PRIMARY KEY, Pin int); INSERT INTO People VALUES (1, 1234)");
    lab.source.exec("ALTER TABLE T ADD Pin int NOT NULL DEFAULT 1234");
    for withheld in ["exclude_columns = 'Pin'", "columns = 'ID'", "expressions = { Pin = '0' }", "where = 'Pin = 0'"] {
        lab.all_tables(&format!("{PUBLISH}[[table]]\nname = 'Poeple'\n{withheld}"));
        let output = lab.json(&["run"]).exits(1);
        assert_eq!(
            ["Poeple", "People", "T"].map(|table| output.table(table)["error_code"].clone()),
            ["no-such-table", "held-back", "held-back"]
        );
        assert!(!lab.target_has("People") && !target_has_column(lab, "T", "Pin"), "{withheld}");
    }
    lab.all_tables(&format!("{PUBLISH}[[table]]\nname = 'People'\nexclude_columns = 'Pin'"));
    lab.run();
    assert_eq!(lab.values("SELECT * FROM report.People"), "1");
    Ok(())
}

fn a_misspelt_table_name_takes_no_mask_and_no_filter_away(lab: &Lab) -> Outcome {
    for withheld in ["exclude_columns = 'V'", "expressions = { V = 'LEFT(V, 1)' }", "where = 'ID = 1'"] {
        let lab = &lab.another();
        lab.seed_source(2);
        lab.source.exec("CREATE TABLE Other (ID int PRIMARY KEY)");
        let job = |name| lab.all_tables(&format!("[[table]]\nname = '{name}'\n{withheld}"));
        job("T");
        lab.run();
        let before = lab.target.rows("SELECT * FROM T ORDER BY ID");
        lab.source.exec("INSERT INTO Other VALUES (1)");
        job("TT");
        lab.run_fails(&["dbo.T: [held-back]"]);
        assert_eq!((lab.target.rows("SELECT * FROM T ORDER BY ID"), lab.target.count("Other")), (before, 1));
        job("T");
        assert_eq!(lab.run().written("T"), [0; 3]);
    }
    Ok(())
}

fn a_table_name_that_another_database_has_holds_nothing_back(lab: &Lab) -> Outcome {
    let [_a, b] = tenants(lab);
    b.exec("CREATE TABLE People (ID int PRIMARY KEY, Pin int); CREATE TABLE Tmp (ID int)");
    job_of_tenants(
        lab,
        &format!("{TENANT}except = 'dbo.Tmp'\n[[table]]\nname = 'Peo*'\nexclude_columns = 'Pin'\n[job]\nworkers = 1"),
    );
    let output = lab.json(&["run"]);
    assert!(!output.stdout.contains("held-back"), "{}", output.stderr);
    assert_eq!(values(lab, "T"), "a1 a2 b1 b2");
    Ok(())
}

fn a_misspelt_name_in_except_holds_new_tables_back(lab: &Lab) -> Outcome {
    with_a_past(lab, "");
    lab.source.exec("CREATE TABLE Secrets (ID int PRIMARY KEY)");
    change(&lab.source, "newer");
    lab.all_tables("except = 'dbo.Secrest'");
    lab.run_fails(&["`except` names dbo.Secrest", "did you mean", "dbo.Secrets: [held-back]"]);
    assert!(!lab.target_has("Secrets"));
    lab.assert_equal("T");

    // A name that has matched once stays good after its table is dropped.
    lab.all_tables("except = 'dbo.Secrets'");
    lab.run();
    lab.source.exec("DROP TABLE Secrets; CREATE TABLE Later (ID int PRIMARY KEY)");
    lab.run();
    assert!(lab.target_has("Later"));
    Ok(())
}

fn a_misspelt_database_in_except_holds_new_databases_back(lab: &Lab) -> Outcome {
    let a = tenant(lab, "a");
    job_of_tenants(lab, TENANT);
    lab.run();
    let _test = tenant(lab, "test");
    change(&a, "new");
    let job =
        |name| job_of_databases(lab, &format!("databases = '{0}_*'\nexcept = '{0}_{name}'", lab.source.name), TENANT);
    job("tset");
    lab.run_fails(&["[held-back]", "[no-such-database]"]);
    assert_eq!(values(lab, "T"), "new a2");
    job("test");
    assert_eq!(statuses(&lab.run()), "ok");
    lab.text(&["status", "--max-lag", "1h"]).exits(0);
    Ok(())
}

fn a_misspelt_name_in_expressions_takes_no_mask_away(lab: &Lab) -> Outcome {
    let mask = |name| format!("expressions = {{ {name} = 'CAST(LEFT(V, 1) AS nvarchar(50))' }}");
    with_a_past(lab, &mask("V"));
    lab.all_tables(&mask("W"));
    lab.run_fails(&["[mask-moved]"]);
    assert_eq!(lab.values("SELECT V FROM T ORDER BY ID"), "n v");

    // A table that was never copied has no earlier mask to go by.
    lab.source.exec("CREATE TABLE People (ID int PRIMARY KEY, Email nvarchar(50))");
    let job = |name| lab.job(&format!("[[table]]\nname = 'People'\nexpressions = {{ {name} = 'LEFT(Email, 1)' }}"));
    job("Emial");
    let refused = lab.run_fails(&["[mask-moved]", "a slip for Email"]);
    assert!(!lab.target_has("People"));
    lab.follow_command(&refused, "People", "reload");
    for name in ["Emial", "Emial", "Email2"] {
        job(name);
        lab.run();
    }
    Ok(())
}

fn a_renamed_or_swapped_table_keeps_its_secrets(lab: &Lab) -> Outcome {
    for withheld in ["exclude_columns = 'V'", "expressions = { V = 'LEFT(V, 1)' }", "where = 'ID = 1'"] {
        for is_swapped in [false, true] {
            let lab = &lab.another();
            lab.seed_source(2);
            let entry = |name| format!("[[table]]\nname = '{name}'\n{withheld}\n");
            lab.all_tables(&entry("T"));
            lab.run();
            lab.source.exec("EXEC sp_rename 'T', 'Old', 'OBJECT'");
            if is_swapped {
                lab.source.exec(&T.replace("PRIMARY KEY", "CONSTRAINT Second PRIMARY KEY"));
            } else {
                lab.text(&["retire", "T"]).exits(0);
            }
            for _ in 0..2 {
                assert_eq!(lab.json(&["run"]).exits(1).table("Old")["error_code"], "excluded-renamed");
                assert!(!lab.target_has("Old"), "{withheld}");
            }
            lab.all_tables(&(entry("T") + &entry("Old")));
            lab.run();
        }
    }
    Ok(())
}

fn a_renamed_column_keeps_its_mask(lab: &Lab) -> Outcome {
    let mask = |name| format!("expressions = {{ {name} = \"N'hidden'\" }}");
    with_a_past(lab, &mask("V"));
    lab.source.exec("EXEC sp_rename 'T.V', 'Value', 'COLUMN'");
    lab.run_fails(&["[excluded-renamed]", "is now named Value"]);
    assert!(!target_has_column(lab, "T", "Value"));
    lab.all_tables(&mask("Value"));
    lab.run();
    assert_eq!(lab.values("SELECT Value FROM T"), "hidden hidden");
    Ok(())
}

fn a_column_that_one_database_names_otherwise_stays_excluded(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    a.exec("ALTER TABLE T ADD Email int; ALTER TABLE T ADD EmailOptIn bit");
    b.exec("ALTER TABLE T ADD EmailAddress int; ALTER TABLE T ADD EmailOptIn bit");
    job_of_tenants(lab, &format!("{TENANT}exclude_columns = 'Email'"));
    for _ in 0..3 {
        assert_eq!(statuses(&lab.run_fails(&["[no-such-column]"])), "ok failed");
    }
    b.exec("ALTER TABLE T DROP COLUMN EmailAddress");
    assert_eq!(statuses(&lab.run()), "ok ok");
    Ok(())
}

fn a_slip_in_the_target_of_a_published_table_is_named_as_that(lab: &Lab) -> Outcome {
    with_a_past(lab, PUBLISH);
    lab.all_tables(&format!("{PUBLISH}target = 'stgae.*'"));
    let refused = lab.run_fails(&["[target-moved]", "Set `target` back"]);
    assert_eq!(lab.values("SELECT V FROM report.T ORDER BY ID"), "new v2");
    lab.follow_command(&refused, "T", "reload");
    change(&lab.source, "moved");
    lab.run();
    assert_eq!(lab.values("SELECT V FROM report.T ORDER BY ID"), "moved v2");
    Ok(())
}

fn an_exclusion_names_the_retired_databases_that_it_empties(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    job_of_tenants(lab, TENANT);
    lab.run();
    lab.text(&["retire", "--database", &b.name]).exits(0);
    job_of_tenants(lab, &format!("{TENANT}exclude_columns = 'V'"));
    let refused = lab.run_fails(&[&format!("also in the rows of {}", b.name)]);
    lab.paste(&command_in(&refused.of(&a)["error"], "reload")).exits(0);
    lab.run();
    assert_eq!(lab.target.count("T WHERE V IS NOT NULL"), 0);
    Ok(())
}

fn a_slip_in_publish_drops_no_view(lab: &Lab) -> Outcome {
    with_a_past(lab, PUBLISH);
    for slip in ["publish = 'reprot.*'", ""] {
        lab.all_tables(&format!("{HISTORY}{slip}"));
        lab.run_fails(&["[view-dropped]", "report.T"]);
        assert_eq!(lab.values("SELECT V FROM report.T ORDER BY ID"), "new v2");
        assert!(!lab.target_has("reprot.T"));
    }
    lab.all_tables(PUBLISH);
    assert_eq!(lab.run().table("T")["published"], true);
    Ok(())
}

fn a_changed_constant_doubles_no_row(lab: &Lab) -> Outcome {
    with_a_past(lab, "constants = { Region = 'EU' }");
    for slip in ["Region = 'UE'", "Regoin = 'EU'", ""] {
        lab.all_tables(&format!("constants = {{ {slip} }}"));
        assert_eq!(lab.json(&["run"]).exits(1).table("T")["error_code"], "constant-changed");
        assert_eq!(lab.values("SELECT Region FROM T"), "EU EU");
    }
    lab.all_tables("constants = { Region = 'UE' }");
    lab.run_fails(&["[constant-changed]", "'EU'", "'UE'"]);
    lab.all_tables("constants = { Region = 'EU' }");
    assert_eq!(lab.run().written("T"), [0; 3]);
    Ok(())
}

fn a_column_of_another_table_excuses_no_misspelt_name(lab: &Lab) -> Outcome {
    let all = tenants::<2>(lab);
    for database in &all {
        database
            .exec("CREATE TABLE People (ID int PRIMARY KEY, EmailAddress nvarchar(50)); ALTER TABLE T ADD Email int");
    }
    job_of_tenants(lab, &format!("{TENANT}[[table]]\nname = 'People'\nexclude_columns = 'Email'"));
    for _ in 0..3 {
        lab.run_fails(&["[no-such-column]"]);
        assert!(!lab.target_has("People"));
    }
    Ok(())
}

fn a_mask_reaches_the_rows_of_a_retired_database(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    lab.target.let_readers_pass_writers();
    job_of_tenants(lab, &format!("{TENANT}{PUBLISH}"));
    lab.run();
    change(&b, "new");
    lab.run();
    lab.text(&["retire", "--database", &b.name]).exits(0);
    job_of_tenants(lab, &format!("{TENANT}{PUBLISH}expressions = {{ V = 'CAST(LEFT(V, 1) AS nvarchar(50))' }}"));
    let refused = lab.run_fails(&["[plain-values]", &format!("the retired database {}", b.name)]);
    assert_eq!(values(lab, "report.T"), "a1 a2 new b2");

    lab.paste(&command_in(&refused.of(&a)["error"], "reload")).exits(0);
    assert_eq!(statuses(&lab.run()), "ok");
    assert_eq!([values(lab, "T"), values(lab, "report.T")], ["a a <null> <null>"; 2]);
    assert_eq!(lab.target.count("history.T WHERE LEN(V) > 1"), 0);
    assert_eq!(lab.json(&["status"]).of(&b)["switched_off"], true);
    assert_eq!(statuses(&lab.run()), "ok");
    Ok(())
}

fn constants_that_the_target_takes_for_one_are_refused(lab: &Lab) -> Outcome {
    lab.seed_source(2);
    lab.target.exec(
        "CREATE TABLE T (City nvarchar(100) COLLATE Latin1_General_CI_AI NOT NULL, ID int NOT NULL, V nvarchar(50), \
         InsertDT datetime, UpdateDT datetime, PRIMARY KEY (City, ID))",
    );
    let job = |id, city| {
        let settings = format!("constants = {{ City = '{city}' }}\ndeletes = 'mirror'\nwhere = 'ID = {id}'");
        lab.all_tables(&format!("{settings}\n[job]\ncontrol_table = 'dbo.Job{id}'"));
    };
    job(1, "Zürich");
    lab.run();
    job(2, "Zurich");
    lab.run_fails(&["[constants-collide]", "Zurich"]);
    assert_eq!(lab.values("SELECT City, ID FROM T"), "Zürich 1");
    job(1, "Zürich");
    lab.run();
    Ok(())
}

fn a_database_that_was_listed_by_mistake_leaves_no_alarm(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    b.exec("ALTER TABLE T ADD Odd sql_variant");
    let job = |databases: &str| {
        job_of_databases(lab, &format!("databases = '{databases}'"), &format!("{TENANT}load_column = 'LoadID'"))
    };
    job(&format!("{}_*", lab.source.name));
    assert_eq!(statuses(&lab.json(&["run"]).exits(1)), "ok failed");
    job(&a.name);
    lab.run();
    lab.text(&["status", "--max-lag", "1h"]).exits(0);
    assert_eq!(lab.target.count("LoadReady WHERE CurrentToUtc IS NOT NULL"), 1);
    Ok(())
}

fn versions_stay_when_old_runs_are_deleted_from_the_log(lab: &Lab) -> Outcome {
    with_a_past(lab, &format!("{HISTORY}[job]\nhistory_retention = '400d'"));
    let kept = || [lab.values("SELECT V FROM history.T"), lab.values("SELECT HistoryFromLoadID FROM LoadReady")];
    lab.run();
    lab.target.exec("DELETE FROM LoadWindowControl");
    for _ in 0..2 {
        lab.run();
        assert_eq!(kept(), ["v1", "1"]);
    }
    if let Some(sandbox) = &lab.server.sandbox {
        for (days, versions) in [(399, "v1"), (800, "")] {
            sandbox.set_clock(Utc::now() + TimeDelta::days(days));
            lab.run();
            assert_eq!(kept()[0], versions);
        }
    }
    Ok(())
}

fn truncate_spares_the_tables_of_a_job(lab: &Lab) -> Outcome {
    with_a_past(lab, &format!("{HISTORY}[job]\ncontrol_table = 'dbo.Theirs'"));
    lab.all_tables("");
    for table in ["T", "history.T", "Theirs", "TheirsLog", "LoadProgress"] {
        let rows = lab.target.count(table);
        let args = ["copy", "--query", "SELECT ID FROM T WHERE ID = 0", "--into", table, "--truncate"];
        // The job file alone shows that this job may keep its own state in `LoadProgress`.
        let (exit_code, error_code) =
            if table == "LoadProgress" { (2, "target-clash") } else { (1, "cannot-truncate") };
        assert_eq!(lab.json(&args).exits(exit_code).object()["error_code"], error_code);
        assert!(rows > 0 && lab.target.count(table) == rows, "{table}");
    }
    Ok(())
}

fn a_query_file_may_begin_with_use(lab: &Lab) -> Outcome {
    lab.source.exec(T);
    lab.source.insert("T", [format!("1, N'v1', {OLD}")]);
    let copy = |database: &str| {
        let script =
            format!("\u{feff}/* Saved by SSMS */\r\nUSE [{database}]\r\nGO\r\n\r\nSELECT ID, V FROM T\r\nGO\r\n");
        std::fs::write(lab.path("query.sql"), script).unwrap();
        lab.json(&["copy", "--query-file", "query.sql", "--into", "Sink"])
    };
    copy("Other").exits(2).says(&["line 2", "Other"]);
    assert!(!lab.target_has("Sink"));
    copy(&lab.source.name.to_uppercase()).exits(0);
    assert_eq!(lab.values("SELECT * FROM Sink"), "1 v1");
    Ok(())
}
