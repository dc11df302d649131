//! `stagecopy forget`.

use itertools::Itertools;
use stagecopy_kit::{Database, Kind};
use stagecopy_sandbox::Fault;

use crate::{
    lab::{Lab, Outcome, T, command_in, sorted},
    sharing::many_databases::{PUBLISH, TENANT, job_of_databases, job_of_tenants, tenant, tenants, values},
};

tests![
    a_tenant_goes_without_a_trace_and_the_others_read_as_before,
    what_is_not_retired_or_would_come_back_is_refused,
    rows_that_were_taken_over_are_refused,
    a_name_that_was_kept_in_except_can_go_later,
    only_what_stagecopy_has_created_and_nobody_uses_is_dropped,
    a_database_with_tables_of_its_own_loses_them,
    one_table_of_one_database_can_go,
    a_job_that_shares_a_table_leaves_it_to_the_others,
    children_go_first_and_no_delete_cascades,
    rows_from_before_the_first_run_are_not_erased,
    a_trigger_needs_its_setting,
    each_transaction_is_too_small_for_a_table_lock,
    a_database_that_was_never_copied_takes_no_rows_along,
    the_name_leaves_the_messages_and_states_of_others,
    a_half_forgotten_table_is_not_taken_up_again,
    rows_that_a_job_takes_over_meanwhile_are_left_to_it,
    a_table_of_an_earlier_target_goes_too;
    slow:
    a_cut_at_any_request_is_mended_by_repeating_the_command,
];

/// Every value of the tenant that leaves has this word.
const SECRET: &str = "leaver";

/// Loads three tenants over three loads. Returns the two that stay, and the name of the one that is dropped and retired.
fn with_a_leaver(lab: &Lab, settings: &str) -> ([Database; 2], String) {
    let (staying, leaver) = (tenants(lab), tenant(lab, SECRET));
    lab.target.let_readers_pass_writers();
    leaver.exec("ALTER TABLE T ADD OnlyHere int");
    job_of_tenants(lab, settings);
    lab.run();
    for change in ["UPDATE T SET V = CONCAT(V, N'x'), UpdateDT = GETDATE()", "DELETE FROM T WHERE ID = 2"] {
        staying.iter().chain([&leaver]).for_each(|database| database.exec(change));
        lab.run();
    }
    let name = leaver.name.clone();
    drop(leaver);
    let gone = lab.run_fails(&["[database-gone]"]).object()["tables"][2]["error"].clone();
    lab.paste(&command_in(&gone, "retire")).exits(0);
    lab.run();
    (staying, name)
}

/// Returns all that a reader can learn of the tenants that stay.
fn of_the_others(lab: &Lab) -> Vec<Vec<Vec<String>>> {
    let others = format!("NOT LIKE '%{SECRET}'");
    let data = ["T", "history.T", "report.T"].map(|table| format!("SELECT * FROM {table} WHERE Tenant {others}"));
    let control = ["Processing", "ProcessingLog", "LoadReadyByDatabase"]
        .map(|table| format!("SELECT * FROM {table} WHERE SourceDatabase {others}"));
    data.iter().chain(&control).map(|query| sorted(lab.target.rows(query))).collect()
}

#[track_caller]
fn assert_is_gone(lab: &Lab, word: &str) {
    assert_eq!(lab.tables_holding(word), [""; 0], "these still hold {word}");
}

fn a_tenant_goes_without_a_trace_and_the_others_read_as_before(lab: &Lab) -> Outcome {
    let (_staying, name) = with_a_leaver(lab, &format!("{TENANT}{PUBLISH}deletes = 'mark'"));
    let (before, holders) = (of_the_others(lab), lab.tables_holding(SECRET));
    assert_eq!(holders.len(), 6, "{holders:?}");

    let listed = lab.json(&["forget", "--database", &name]).exits(0);
    assert_eq!((listed.total("rows"), listed.total("versions"), &listed.object()["erased"]), (2, 3, &false.into()));
    lab.text(&["forget", "--database", &name, "-q"]).exits(0).says(&["Nothing was changed", "forget --yes"]);
    assert_eq!(lab.tables_holding(SECRET), holders);

    assert_eq!(lab.paste(listed.object()["command"].as_str().unwrap()).exits(0).total("rows"), 2);
    assert_is_gone(lab, SECRET);
    assert_eq!(of_the_others(lab), before);
    assert_eq!(lab.run().total("updated"), 0);
    assert_is_gone(lab, SECRET);
    assert_eq!(of_the_others(lab)[..3], before[..3]);
    lab.text(&["status", "--max-lag", "1h"]).exits(0);
    lab.json(&["forget", "--database", &name, "--yes"]).exits(2).says(&["[not-in-job]"]);
    Ok(())
}

fn a_cut_at_any_request_is_mended_by_repeating_the_command(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("cut a connection at a given request")?;
    for (fault, settings) in [
        (Fault::CutAfter, format!("{TENANT}{PUBLISH}")),
        (
            Fault::CutBefore,
            "target = '{database}.*'\nhistory = '{database}.*_history'\npublish = '{database}.*_report'\n".to_owned(),
        ),
    ] {
        for nth in 1.. {
            let lab = lab.another();
            let (_staying, name) = with_a_leaver(&lab, &format!("{settings}[job]\nretries = 0"));
            let before = lab.target_has("T").then(|| of_the_others(&lab));
            sandbox.inject(nth, fault);
            let cut = lab.json(&["forget", "--database", &name, "--yes"]);
            if sandbox.clear_fault() {
                assert!(nth > 20, "it ended after {nth} requests: {}", cut.exits(0).stdout);
                break;
            }
            assert_eq!(lab.target_has("T").then(|| of_the_others(&lab)), before, "{fault:?} at {nth}");
            lab.run();
            let again = lab.json(&["forget", "--database", &name, "--yes"]);
            // It knows of nothing more if only its last answer was lost.
            assert!(matches!(again.code, Some(0 | 2)), "{fault:?} at {nth}: {}", again.stderr);
            assert_eq!(lab.tables_holding(SECRET), [""; 0], "{fault:?} at {nth}");
        }
    }
    Ok(())
}

fn what_is_not_retired_or_would_come_back_is_refused(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    job_of_tenants(lab, TENANT);
    lab.run();
    let forget = |args: &[&str]| lab.json(&[&["forget", "--yes"], args].concat());
    forget(&[]).exits(2);
    forget(&["T"]).exits(1).says(&["[not-retired]"]);
    forget(&["--database", &format!("{}x", a.name)]).exits(2).says(&["did you mean"]);
    let refused = forget(&["--database", &a.name]).exits(1).says(&["[not-retired]"]);
    lab.paste(&command_in(&refused.of(&a)["error"], "retire")).exits(0);
    forget(&["--database", &format!("{}_*", lab.source.name)]).exits(1).says(&["[not-retired]", &b.name]);
    forget(&["--database", &a.name]).exits(1).says(&["[still-in-source]"]);
    forget(&["T", "--database", &a.name]).exits(1).says(&["[still-in-source]"]);
    assert_eq!(values(lab, "T"), "a1 a2 b1 b2");

    // The source is not asked for a name that the job no longer covers.
    job_of_databases(lab, &format!("databases = ['{0}_*']\nexcept = ['{0}_a*']", lab.source.name), TENANT);
    let job = std::fs::read_to_string(lab.path("stagecopy.toml")).unwrap();
    std::fs::write(lab.path("other"), job.replacen(&lab.server.connection, "${NOT_SET}", 1)).unwrap();
    forget(&["--database", &a.name, "-c", "other"]).exits(0);
    lab.run();
    assert_eq!(values(lab, "T"), "b1 b2");
    assert_eq!(lab.target.count(&format!("ProcessingNames WHERE SourceDatabase = N'{}'", a.name)), 0);
    Ok(())
}

/// Writes the file `own`, for a job that has one of the tenants' databases to itself.
fn own_job(lab: &Lab, database: &Database, settings: &str) {
    let job =
        format!("[job]\ncontrol_table = 'dbo.Own'\n[[table]]\nname = 'dbo.*'\n{TENANT}deletes = 'mirror'\n{settings}");
    std::fs::write(lab.path("own"), lab.servers().replacen(&lab.source.name, &database.name, 1) + &job).unwrap();
}

fn rows_that_were_taken_over_are_refused(lab: &Lab) -> Outcome {
    let (_a, moved) = (tenant(lab, "a"), tenant(lab, SECRET));
    job_of_tenants(lab, TENANT);
    lab.run();
    job_of_databases(lab, &format!("databases = ['{}_*']\nexcept = ['{}']", lab.source.name, moved.name), TENANT);
    lab.run();
    own_job(lab, &moved, "");
    lab.text(&["run", "-c", "own"]).exits(0);
    let name = moved.name.clone();
    lab.json(&["forget", "--database", &name, "--yes"]).exits(1).says(&["[taken-over]", "dbo.Own"]);
    assert_eq!(lab.target.count("T"), 4);

    moved.exec("DROP TABLE T");
    lab.text(&["retire", "T", "-c", "own"]).exits(0);
    lab.text(&["forget", "T", "--yes", "-c", "own"]).exits(0);
    lab.text(&["forget", "--database", &name, "--yes"]).exits(0).says(&["still has the name", "`except`"]);
    assert_is_gone(lab, SECRET);
    assert_eq!(values(lab, "T"), "a1 a2");

    // A table's new name has its rows.
    let lab = lab.another();
    lab.seed_source(2);
    lab.run();
    lab.source.exec("EXEC sp_rename 'T', 'U', 'OBJECT'");
    lab.text(&["retire", "T"]).exits(0);
    lab.all_tables("target = 'dbo.T'\ndeletes = 'mirror'");
    lab.run();
    lab.json(&["forget", "T", "--yes"]).exits(1).says(&["[taken-over]", "dbo.U"]);
    assert_eq!(lab.target.count("T"), 2);
    lab.source.exec("DROP TABLE U");
    lab.text(&["retire", "U"]).exits(0);
    lab.text(&["forget", "T", "U", "--yes"]).exits(0);
    assert!(!lab.target_has("T"));
    Ok(())
}

fn a_name_that_was_kept_in_except_can_go_later(lab: &Lab) -> Outcome {
    let _stays = tenant(lab, "a");
    let leaver = tenant(lab, SECRET);
    let name = leaver.name.clone();
    job_of_tenants(lab, TENANT);
    lab.run();
    job_of_databases(lab, &format!("databases = ['{}_*']\nexcept = ['{name}']", lab.source.name), TENANT);
    lab.run();
    lab.text(&["forget", "--database", &name, "--yes"]).exits(0);
    lab.run();
    let holders = lab.tables_holding(SECRET).iter().map(|table| table.to_lowercase()).sorted().join(" ");
    assert_eq!(holders, "[dbo].[processingnames] [dbo].[stagecopytargets]");

    drop(leaver);
    job_of_tenants(lab, TENANT);
    lab.text(&["forget", "--database", &name, "--yes"]).exits(0);
    lab.run();
    assert_is_gone(lab, SECRET);
    Ok(())
}

fn only_what_stagecopy_has_created_and_nobody_uses_is_dropped(lab: &Lab) -> Outcome {
    lab.target.let_readers_pass_writers();
    let tables = ["Created", "Given", "Used"];
    for table in tables.iter().chain(&["Stays"]) {
        lab.source
            .exec(&format!("CREATE TABLE {table} (ID int PRIMARY KEY, V int); INSERT INTO {table} VALUES (1, 1)"));
    }
    lab.target.exec("CREATE TABLE Given (ID int PRIMARY KEY, V int)");
    let settings = format!("{PUBLISH}[[table]]\nname = 'Use?'\nconstants = {{ Region = 'EU' }}");
    lab.all_tables(&settings);
    lab.run();
    lab.target.exec("INSERT INTO Used (ID, V, Region) VALUES (1, 7, N'by hand')");
    for table in tables {
        lab.source.exec(&format!("UPDATE {table} SET V = 2"));
    }
    lab.run();
    for table in tables {
        lab.source.exec(&format!("DROP TABLE {table}"));
    }
    lab.all_tables(PUBLISH);
    let gone = lab.run_fails(&["[table-gone]"]);
    lab.text(&[&["retire"], &tables[..]].concat()).exits(0);
    assert_eq!(lab.follow_command(&gone, "Given", "forget").total("rows"), 1);

    let listed = lab.json(&[&["forget"], &tables[..]].concat()).exits(0).object();
    let dropped = "dbo.created history.created history.given history.used report.created report.given report.used";
    let names = listed["dropped"].as_array().unwrap().iter().map(|name| name.as_str().unwrap().to_lowercase());
    assert_eq!(names.collect::<Vec<_>>().join(" "), dropped);
    lab.paste(listed["command"].as_str().unwrap()).exits(0);
    assert!(dropped.split(' ').all(|name| !lab.target_has(name)));
    assert_eq!(
        (lab.target.count("Given"), lab.values("SELECT V FROM Used"), lab.target.count("report.Stays")),
        (0, "7".to_owned(), 1)
    );
    for table in tables {
        assert_is_gone(lab, &format!(".{table}"));
        assert_is_gone(lab, &format!("[{table}]"));
    }
    assert_eq!(lab.target.count("sys.extended_properties"), 2);
    lab.run();
    Ok(())
}

fn a_database_with_tables_of_its_own_loses_them(lab: &Lab) -> Outcome {
    let ([a, _b], name) = with_a_leaver(
        lab,
        "target = '{database}.*'\nhistory = '{database}.*_history'\npublish = '{database}.*_report'",
    );
    lab.text(&["forget", "--database", &name, "--yes"]).exits(0).says(&["dropped: ", "_history", "_report"]);
    assert_is_gone(lab, SECRET);
    assert!(["T", "T_history", "T_report"].iter().all(|table| !lab.target_has(&format!("{name}.{table}"))));
    lab.run();
    assert_eq!(lab.values(&format!("SELECT V FROM {}.T_report", a.name)), "a1x");
    Ok(())
}

fn one_table_of_one_database_can_go(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    for database in [&a, &b] {
        database.exec("CREATE TABLE U (ID int PRIMARY KEY); INSERT INTO U VALUES (1)");
    }
    job_of_tenants(lab, TENANT);
    lab.run();
    a.exec("DROP TABLE T");
    lab.text(&["retire", "T", "--database", &a.name]).exits(0);
    lab.text(&["forget", "T", "--yes"]).exits(1).says(&["[not-retired]"]);
    lab.text(&["forget", "T", "--database", &a.name, "--yes"]).exits(0);
    assert_eq!((values(lab, "T").as_str(), lab.target.count("U"), lab.target.count("ProcessingLog")), ("b1 b2", 2, 3));
    assert_eq!(lab.run().object()["tables"].as_array().unwrap().len(), 3);
    Ok(())
}

fn a_job_that_shares_a_table_leaves_it_to_the_others(lab: &Lab) -> Outcome {
    let (_a, leaver) = (tenant(lab, "a"), tenant(lab, SECRET));
    lab.target.let_readers_pass_writers();
    job_of_databases(lab, &format!("databases = ['{}_a']", lab.source.name), &format!("{TENANT}{PUBLISH}"));
    lab.run();
    // The last job to alter a table stands in its property, and in that of the history which it has added.
    leaver.exec("ALTER TABLE T ADD N int");
    own_job(lab, &leaver, "history = 'own.*'\npublish = 'own.*_report'");
    lab.text(&["run", "-c", "own"]).exits(0);
    crate::sharing::many_databases::change(&leaver, SECRET);
    lab.text(&["run", "-c", "own"]).exits(0);
    assert!(lab.tables_holding(SECRET).contains(&"properties".to_owned()));
    leaver.exec("DROP TABLE T");
    lab.text(&["retire", "*.*", "-c", "own"]).exits(0);
    lab.text(&["forget", "*.*", "--yes", "-c", "own"]).exits(0);
    assert_is_gone(lab, SECRET);
    assert!(!lab.target_has("own.T_report"));
    assert_eq!((lab.run().total("updated"), values(lab, "report.T").as_str()), (0, "a1 a2"));
    Ok(())
}

fn children_go_first_and_no_delete_cascades(lab: &Lab) -> Outcome {
    let tables = "CREATE TABLE Dept (ID int PRIMARY KEY, Boss int NULL); CREATE TABLE Staff (ID int PRIMARY KEY, Dept int NOT NULL, Mentor int NULL);
        CREATE TABLE Zone (ID int PRIMARY KEY, Staff int NOT NULL, PartOf int NOT NULL)";
    lab.both(tables);
    lab.source.exec("INSERT INTO Dept VALUES (1, 1); INSERT INTO Staff VALUES (1, 1, 2), (2, 1, 1); INSERT INTO Zone VALUES (1, 1, 1), (2, 1, 1), (3, 2, 2)");
    lab.run();
    lab.target.exec(
        "ALTER TABLE Dept ADD FOREIGN KEY (Boss) REFERENCES Staff (ID); ALTER TABLE Staff ADD FOREIGN KEY (Dept) REFERENCES Dept (ID);
         ALTER TABLE Staff ADD FOREIGN KEY (Mentor) REFERENCES Staff (ID); ALTER TABLE Zone ADD FOREIGN KEY (Staff) REFERENCES Staff (ID);
         ALTER TABLE Zone ADD FOREIGN KEY (PartOf) REFERENCES Zone (ID)",
    );
    lab.target.exec(
        "CREATE TABLE Notes (Staff int REFERENCES Staff (ID) ON DELETE CASCADE); INSERT INTO Notes VALUES (2), (NULL)",
    );
    lab.source.exec("DROP TABLE Dept; DROP TABLE Staff; DROP TABLE Zone");
    lab.text(&["retire", "*.*"]).exits(0);
    lab.text(&["forget", "Staff", "Dept", "--yes"]).exits(1).says(&["[foreign-key]", "Nothing was erased"]);
    lab.text(&["forget", "*.*", "--yes"]).exits(1).says(&["[foreign-key]", "Notes"]);
    assert_eq!(["Dept", "Staff", "Zone", "Notes"].map(|table| lab.target.count(table)), [1, 2, 3, 2]);

    lab.target.exec("DELETE FROM Notes WHERE Staff = 2");
    if let Ok(sandbox) = lab.sandbox("act between two requests of a command") {
        let writer = lab.target.connect();
        sandbox.before("'forgetting'", move || {
            writer.exec("INSERT INTO Notes VALUES (2)");
            None
        });
        lab.text(&["forget", "*.*", "--yes"]).exits(1).says(&["[foreign-key]", "are left"]);
        assert_eq!(lab.target.count("Notes"), 2);
        lab.target.exec("DELETE FROM Notes WHERE Staff = 2");
    }
    lab.text(&["forget", "*.*", "--yes"]).exits(0);
    assert_eq!(["Dept", "Staff", "Zone", "Notes"].map(|table| lab.target.count(table)), [0, 0, 0, 1]);
    Ok(())
}

/// Copies `T` with these settings, and then drops and retires it.
fn copy_and_retire(lab: &Lab, settings: &str) {
    lab.source.exec("CREATE TABLE Stays (ID int PRIMARY KEY)");
    lab.all_tables(settings);
    lab.run();
    lab.source.exec("DROP TABLE T");
    lab.text(&["retire", "T"]).exits(0);
}

fn rows_from_before_the_first_run_are_not_erased(lab: &Lab) -> Outcome {
    lab.seed(2);
    lab.target.exec("INSERT INTO T (ID, V) VALUES (9, N'archive')");
    copy_and_retire(lab, "deletes = 'keep'");
    lab.text(&["forget", "T", "--yes"]).exits(1).says(&["[foreign-rows]"]);
    assert_eq!(lab.target.count("T"), 3);
    lab.target.exec("DELETE FROM T");
    lab.text(&["forget", "T", "--yes"]).exits(0);
    assert!(lab.target_has("T"));
    Ok(())
}

fn a_trigger_needs_its_setting(lab: &Lab) -> Outcome {
    lab.seed(2);
    copy_and_retire(lab, "");
    lab.target.exec("CREATE TABLE Audit (V nvarchar(50))");
    lab.target.exec("CREATE TRIGGER Keep ON T AFTER DELETE AS INSERT INTO Audit SELECT V FROM deleted");
    lab.text(&["forget", "T", "--yes"]).exits(1).says(&["[target-trigger]"]);
    lab.all_tables("triggers = 'disable'");
    lab.text(&["forget", "T", "--yes"]).exits(0);
    assert_eq!(["T", "Audit", "sys.triggers WHERE is_disabled = 1"].map(|table| lab.target.count(table)), [0; 3]);
    Ok(())
}

/// SQL Server turns 5,000 locks of one statement into a table lock. `STAGECOPY_TEST_ROWS` makes the table larger.
fn each_transaction_is_too_small_for_a_table_lock(lab: &Lab) -> Outcome {
    let rows = std::env::var("STAGECOPY_TEST_ROWS").map_or(5_000, |rows| rows.parse().unwrap());
    lab.seed_many(rows);
    lab.target.exec("DROP TABLE T");
    lab.all_tables("history = 'history.*'");
    lab.run();
    lab.source.exec("UPDATE T SET V = N'new', UpdateDT = GETDATE() WHERE ID <= 4100");
    copy_and_retire(lab, "history = 'history.*'\nconstants = { Region = 'EU' }");
    // With these rows of nobody's, neither table can just be dropped.
    lab.target.exec("INSERT INTO T (ID, Region) VALUES (1, N'US'); INSERT INTO history.T (ID, EndLoadID, EndedBy) VALUES (1, 1, 'update')");
    let log = lab.text(&["forget", "T", "--yes", "-vv"]).exits(0).stderr;
    assert_eq!(["T", "history.T"].map(|table| lab.target.count(table)), [1, 1]);
    let transactions = log.split("BEGIN TRANSACTION").filter(|text| text.contains("DELETE TOP")).collect::<Vec<_>>();
    assert!(transactions.len() as i64 > (rows + 4100) / 2000, "{}", transactions.len());
    for text in transactions {
        let (inside, _) = text.split_once("COMMIT").unwrap();
        assert_eq!((inside.matches("DELETE").count(), inside.matches("DELETE TOP (2000)").count()), (1, 1), "{inside}");
    }
    assert!(["TABLOCK", "TRUNCATE", "ALTER TABLE"].iter().all(|words| !log.contains(words)));
    Ok(())
}

fn a_database_that_was_never_copied_takes_no_rows_along(lab: &Lab) -> Outcome {
    lab.not_on(
        Kind::Babelfish,
        "cannot give a column a collation that ignores accents and compare it with a parameter",
    )?;
    let first = tenant(lab, "cafe");
    lab.target.exec(&T.replace(
        "ID int PRIMARY KEY",
        "Tenant nvarchar(100) COLLATE Latin1_General_CI_AI NOT NULL, ID int NOT NULL, PRIMARY KEY (Tenant, ID)",
    ));
    job_of_tenants(lab, TENANT);
    lab.run();
    let second = tenant(lab, "café");
    lab.run_fails(&["[constants-collide]"]);
    let name = second.name.clone();
    drop(second);
    lab.text(&["retire", "--database", &name]).exits(0);
    lab.text(&["forget", "--database", &name, "--yes"]).exits(0);
    assert_is_gone(lab, "café");
    assert_eq!(values(lab, "T"), "cafe1 cafe2");
    lab.run().of(&first);
    Ok(())
}

fn the_name_leaves_the_messages_and_states_of_others(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("cut a run at a given request")?;
    let (_staying, name) = with_a_leaver(lab, TENANT);
    job_of_tenants(
        lab,
        &format!("{TENANT}expressions = {{ V = 'CAST(LEFT(V, 1) AS nvarchar(50))' }}\n[job]\nretries = 0\nworkers = 1"),
    );
    let refused = lab.run_fails(&["[plain-values]", &name]);
    lab.follow_command(&refused, "T", "reload");
    sandbox.before("SET [V] = NULL", || Some(Fault::CutBefore));
    lab.json(&["run"]).exits(1);
    let named = |table: &str, column: &str| {
        lab.target.count(&format!("{table} WHERE SourceDatabase <> N'{name}' AND {column} LIKE N'%{SECRET}%'"))
    };
    assert!(
        named("ProcessingLog", "Error") > 0
            && named("Processing", "LastError") > 0
            && named("Processing", "SyncState") > 0
    );

    lab.text(&["forget", "--database", &name, "--yes"]).exits(0);
    assert_is_gone(lab, SECRET);
    assert!(lab.values("SELECT Error FROM ProcessingLog").contains("the retired database (forgotten) still has"));
    lab.run();
    assert_eq!(values(lab, "T"), "a b");
    Ok(())
}

fn a_half_forgotten_table_is_not_taken_up_again(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("cut a command at a given request")?;
    let [a, b] = tenants(lab);
    lab.target.let_readers_pass_writers();
    let settings = format!("{TENANT}{PUBLISH}[job]\nretries = 0");
    job_of_tenants(lab, &settings);
    lab.run();
    let without_a =
        || job_of_databases(lab, &format!("databases = ['{}_*']\nexcept = ['{}']", lab.source.name, a.name), &settings);
    without_a();
    lab.run();
    sandbox.before("DELETE TOP", || Some(Fault::CutBefore));
    lab.text(&["forget", "--database", &a.name, "--yes"]).exits(1);
    assert_eq!((values(lab, "report.T").as_str(), lab.target.count("T")), ("b1 b2", 4));

    job_of_tenants(lab, &settings);
    assert_eq!(lab.run().of(&a)["status"], "skipped");
    lab.json(&["status"]).says(&["[half-forgotten]"]);
    let refused = lab.json(&["reload", "--database", &a.name]).exits(1).says(&["[half-forgotten]"]);
    without_a();
    lab.paste(&command_in(&refused.of(&a)["error"], "forget --yes")).exits(0);
    assert_eq!(values(lab, "T"), "b1 b2");
    job_of_tenants(lab, &settings);
    assert_eq!((lab.run().of(&b)["inserted"].as_u64(), values(lab, "report.T").as_str()), (Some(0), "a1 a2 b1 b2"));
    Ok(())
}

fn rows_that_a_job_takes_over_meanwhile_are_left_to_it(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("act between two requests of a command")?;
    let [a, _b] = tenants(lab);
    job_of_tenants(lab, TENANT);
    lab.run();
    job_of_databases(lab, &format!("databases = ['{}_*']\nexcept = ['{}']", lab.source.name, a.name), TENANT);
    lab.run();
    own_job(lab, &a, "");
    let mut taker = lab.command(&["run", "-c", "own"]);
    sandbox.before("SET Revision = Revision WHERE", move || {
        assert!(taker.output().unwrap().status.success());
        None
    });
    lab.text(&["forget", "--database", &a.name, "--yes"]).exits(1).says(&["[taken-over]"]);
    assert_eq!(values(lab, "T"), "a1 a2 b1 b2");
    Ok(())
}

fn a_table_of_an_earlier_target_goes_too(lab: &Lab) -> Outcome {
    lab.seed_source(2);
    lab.run();
    copy_and_retire(lab, "target = 'later.*'");
    assert_eq!(lab.json(&["forget", "T", "--yes"]).exits(0).total("rows"), 4);
    assert!(!lab.target_has("dbo.T") && !lab.target_has("later.T") && lab.target_has("later.Stays"));
    Ok(())
}
