//! `databases`: many source databases in one job.

use serde_json::Value;
use stagecopy_kit::{Database, Kind, Link, Quality};
use stagecopy_sandbox::Fault;

use crate::lab::{Lab, OLD, Outcome, Output, T};

tests![
    databases_share_one_table_and_new_ones_are_taken_up,
    each_database_can_have_its_own_tables,
    a_dropped_database_fails_until_it_is_retired,
    a_database_that_is_closed_fails_alone,
    no_pattern_matches_a_system_database_or_the_target,
    databases_may_differ_in_shape,
    a_setting_may_name_a_column_that_only_some_databases_have,
    columns_trade_names_once_for_all_databases,
    whichever_database_goes_first_renames_for_all,
    a_shared_table_takes_any_number_of_renames,
    databases_that_would_write_the_same_rows_are_refused,
    two_jobs_cannot_have_one_database,
    a_name_is_text_wherever_it_goes,
    the_stalest_database_goes_first,
    connections_do_not_grow_with_the_databases,
    a_source_that_goes_down_ends_the_run,
    the_text_sums_up_and_the_json_has_all,
    every_command_takes_a_database,
    a_job_for_each_tenant_becomes_one_with_no_reload,
    one_database_has_the_say_on_shared_indexes,
    the_kubernetes_jobs_share_the_databases_out,
    a_row_stays_with_its_database_when_databases_comes_and_goes,
    a_new_database_does_not_bring_marked_rows_back_into_the_view,
    the_targets_catalog_is_read_once_until_it_changes,
    a_change_to_the_target_during_a_run_is_seen_by_the_next_database,
];

pub const TENANT: &str = "constants = { Tenant = '{database}' }\n";
pub const PUBLISH: &str = "history = 'history.*'\npublish = 'report.*'\n";

/// Its name is that of the lab's source, with an ending. It has the table `T` with two rows.
pub fn tenant(lab: &Lab, ending: &str) -> Database {
    let database = lab.server.database_named(format!("{}_{ending}", lab.source.name));
    database.exec(T);
    database.insert("T", (1..=2).map(|id| format!("{id}, N'{}{id}', {OLD}", ending.replace('\'', "''"))));
    database
}

pub fn tenants<const N: usize>(lab: &Lab) -> [Database; N] {
    std::array::from_fn(|i| tenant(lab, &char::from(b'a' + i as u8).to_string()))
}

/// Writes a job of all of the lab's tenants. `settings` may go on with further sections.
pub fn job_of_tenants(lab: &Lab, settings: &str) {
    job_of_databases(lab, &format!("databases = ['{}_*']", lab.source.name), settings);
}

pub fn job_of_databases(lab: &Lab, databases: &str, settings: &str) {
    let (source, target) = (&lab.server.connection, lab.target.connection_string());
    let job = format!(
        "[source]\nconnection = '{source}'\n{databases}\n[target]\nconnection = '{target}'\n[[table]]\nname = 'dbo.*'\n{settings}"
    );
    std::fs::write(lab.path("stagecopy.toml"), job).unwrap();
}

/// Sends one connection of the job file by way of the link.
fn detour(lab: &Lab, connection: &str, link: &Link) {
    let path = lab.path("stagecopy.toml");
    let job = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, job.replace(&format!("'{connection}'"), &format!("'{connection}{}'", link.detour()))).unwrap();
}

pub fn values(lab: &Lab, table: &str) -> String {
    lab.values(&format!("SELECT V FROM {table} ORDER BY Tenant, ID"))
}

pub fn statuses(output: &Output) -> String {
    let tables = output.object()["tables"].as_array().unwrap().clone();
    tables.iter().map(|table| table["status"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

pub fn change(database: &Database, value: &str) {
    database.exec(&format!("UPDATE T SET V = N'{value}', UpdateDT = GETDATE() WHERE ID = 1"));
}

fn databases_share_one_table_and_new_ones_are_taken_up(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    job_of_tenants(lab, &format!("{TENANT}load_column = 'LoadID'"));
    assert_eq!(lab.run().object()["tables"][1]["database"], b.name);
    change(&a, "new");
    b.exec("DELETE FROM T WHERE ID = 1");
    let _c = tenant(lab, "c");
    lab.run();
    assert_eq!(values(lab, "T"), "new a2 b2 c1 c2");
    let counts = ["Processing", "ProcessingLog", "LoadWindowControl", "LoadReadyByDatabase"]
        .map(|table| lab.target.count(table));
    assert_eq!(counts, [3, 5, 2, 3]);
    assert_eq!(lab.target.count("sys.extended_properties WHERE major_id = OBJECT_ID('T')"), 1);
    assert_eq!(lab.values("SELECT CompleteThroughLoadID FROM LoadReady"), "2");
    assert!(
        !lab.json(&["run", "-vv"]).exits(0).stderr.contains("extendedproperty"),
        "the databases take turns on the claim"
    );
    Ok(())
}

fn each_database_can_have_its_own_tables(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    lab.target.let_readers_pass_writers();
    job_of_tenants(lab, "target = '{database}.*'\nhistory = '{database}.*_history'\npublish = '{database}.*_report'");
    lab.run();
    change(&b, "new");
    a.exec("ALTER TABLE T ADD N int");
    // A delete must not cascade into a schema that the database's own run does not read.
    lab.target.exec("CREATE SCHEMA notes");
    lab.target.exec(&format!(
        "CREATE TABLE notes.N (ID int REFERENCES {}.T (ID) ON DELETE CASCADE); INSERT INTO notes.N VALUES (2)",
        a.name
    ));
    a.exec("DELETE FROM T WHERE ID = 2");
    assert_eq!(statuses(&lab.run_fails(&["notes.N"])), "failed ok");
    let shown = [&a, &b].map(|database| lab.values(&format!("SELECT V FROM {}.T_report ORDER BY ID", database.name)));
    assert_eq!((shown, lab.target.count("notes.N")), (["a1 a2", "new b2"].map(String::from), 1));
    Ok(())
}

fn a_dropped_database_fails_until_it_is_retired(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    job_of_tenants(lab, &format!("{TENANT}load_column = 'LoadID'"));
    lab.run();
    let name = b.name.clone();
    drop(b);
    change(&a, "new");
    lab.run_fails(&["the database is gone", &format!("stagecopy retire --database {name} -c")]);
    assert_eq!([statuses(&lab.json(&["status"])), values(lab, "T")], ["ok failed", "new a2 b1 b2"]);
    let ready = || lab.values("SELECT CompleteThroughLoadID FROM LoadReady");
    assert_eq!(
        [ready(), lab.values("SELECT CompleteThroughLoadID FROM LoadReadyByDatabase ORDER BY SourceDatabase")],
        ["1", "2 1"]
    );
    lab.text(&["retire", "--database", &name]).exits(0);
    assert_eq!([statuses(&lab.run()), ready(), values(lab, "T")], ["ok", "3", "new a2 b1 b2"]);

    let _b = tenant(lab, "b");
    assert_eq!(statuses(&lab.run()), "ok");
    lab.text(&["reload", "--database", &name]).exits(0);
    assert_eq!(statuses(&lab.run()), "ok ok");
    Ok(())
}

fn a_database_that_is_closed_fails_alone(lab: &Lab) -> Outcome {
    let (sandbox, all @ [_, b, c]) = (lab.sandbox("take a database offline")?, &tenants(lab));
    job_of_tenants(lab, &format!("{TENANT}{PUBLISH}"));
    lab.run();
    all.iter().for_each(|database| change(database, "new"));
    sandbox.set_state(&b.name, "RESTORING");
    sandbox.deny(&format!("CONNECT {}", c.name));
    assert_eq!(statuses(&lab.run_fails(&["the database is RESTORING", "Cannot open database"])), "ok failed failed");
    assert_eq!(values(lab, "report.T"), "new a2 b1 b2 c1 c2");
    assert_eq!(statuses(&lab.json(&["status"])), "ok failed failed");
    Ok(())
}

fn no_pattern_matches_a_system_database_or_the_target(lab: &Lab) -> Outcome {
    lab.sandbox("have no other databases")?;
    let [_a, b] = tenants(lab);
    job_of_databases(
        lab,
        &format!("databases = '*'\nexcept = ['{}', '{}']", lab.source.name, b.name.to_uppercase()),
        TENANT,
    );
    for _ in 0..2 {
        assert_eq!([statuses(&lab.run()), values(lab, "T")], ["ok", "a1 a2"]);
    }
    let lab = &lab.another();
    job_of_databases(lab, "databases = 'Nothing*'", TENANT);
    lab.json(&["run"]).exits(2).says(&["`databases` matches no database"]);
    job_of_databases(lab, &format!("databases = ['{}x']", b.name), TENANT);
    lab.run_fails(&["the source has no such database; did you mean"]);
    Ok(())
}

fn databases_may_differ_in_shape(lab: &Lab) -> Outcome {
    let all @ [a, b, c] = &tenants(lab);
    a.exec("ALTER TABLE T ADD Old int NOT NULL DEFAULT 1; ALTER TABLE T ADD Code char(2) NOT NULL DEFAULT 'x'");
    b.exec("ALTER TABLE T ADD New int NOT NULL DEFAULT 2; ALTER TABLE T ADD Code char(4) NOT NULL DEFAULT 'y'");
    lab.target.let_readers_pass_writers();
    job_of_tenants(lab, &format!("{TENANT}{PUBLISH}"));
    lab.run();
    c.exec("DROP TABLE T; CREATE TABLE T (ID bigint PRIMARY KEY, V nvarchar(80)); INSERT INTO T VALUES (5000000000, N'wide')");
    b.exec("ALTER TABLE T DROP COLUMN V");
    all[..2].iter().for_each(|database| database.exec("UPDATE T SET Code = 'z', UpdateDT = GETDATE() WHERE ID = 1"));
    lab.run();
    let rows = lab.values("SELECT ID, Old, New, CONCAT(Code, '|') FROM report.T ORDER BY Tenant, ID");
    assert_eq!(rows, "1 1 <null> z | 2 1 <null> x | 1 <null> 2 z   | 2 <null> 2 y   | 5000000000 <null> <null> |");
    let log = lab.run().stderr;
    assert!(!log.contains("ALTER") && !log.contains("VIEW"), "{log}");
    lab.text(&["verify"]).exits(0);
    Ok(())
}

fn a_setting_may_name_a_column_that_only_some_databases_have(lab: &Lab) -> Outcome {
    let [a, _b] = tenants(lab);
    a.exec("ALTER TABLE T ADD Secret int");
    job_of_tenants(lab, &format!("{TENANT}exclude_columns = 'Secrte'"));
    assert_eq!(statuses(&lab.run_fails(&["names Secrte"])), "failed failed");
    job_of_tenants(lab, &format!("{TENANT}exclude_columns = 'Secret'"));
    lab.json(&["run", "--database", &a.name]).exits(0);
    assert_eq!(statuses(&lab.run()), "ok ok");
    Ok(())
}

fn columns_trade_names_once_for_all_databases(lab: &Lab) -> Outcome {
    let all = tenants::<3>(lab);
    all.iter().for_each(|database| database.exec("ALTER TABLE T ADD W nvarchar(50) NOT NULL DEFAULT N'w'"));
    job_of_tenants(lab, &format!("{TENANT}history = 'history.*'"));
    lab.run();
    all.iter().for_each(|database| change(database, "new"));
    lab.run();
    job_of_tenants(lab, &format!("{TENANT}history = 'history.*'\nrename = {{ V = 'W', W = 'V' }}"));
    lab.json(&["run", "--database", &all[1].name]).exits(0);
    assert_eq!(lab.run().total("updated"), 0);
    assert_eq!(lab.values("SELECT V, W FROM history.T ORDER BY Tenant"), "w a1 w b1 w c1");
    Ok(())
}

fn whichever_database_goes_first_renames_for_all(lab: &Lab) -> Outcome {
    let with_w = |ending| {
        let database = tenant(lab, ending);
        database.exec("ALTER TABLE T ADD W nvarchar(50) NOT NULL DEFAULT N'w'");
        database
    };
    let job =
        |settings: &str| job_of_tenants(lab, &format!("{TENANT}history = 'history.*'\ndeletes = 'mark'\n{settings}"));
    let goes_first = |database: &Database| {
        lab.json(&["run", "--database", &database.name]).exits(0);
        let later = lab.run();
        assert!(later.total("updated") == 0 && !later.stderr.contains("sp_rename"), "{}", later.stderr);
        assert_eq!(lab.target.count("sys.columns WHERE object_id = OBJECT_ID('T')"), 8);
    };
    let shown = |columns: &str| lab.values(&format!("SELECT {columns} FROM T WHERE ID = 1 ORDER BY Tenant"));
    let _old = with_w("a");
    job("");
    lab.run();

    let (new, added) = (with_w("b"), "load_column = 'Batch'\ndeleted_column = 'Gone'\n");
    job(&format!("{added}rename = {{ V = 'W', W = 'V' }}"));
    goes_first(&new);
    assert_eq!(shown("V, W, Batch, Gone"), "w a1 1 <null> w b1 2 <null>");

    // This one lacks a column, first as a new database and then as a known one.
    let narrow = tenant(lab, "c");
    job(added);
    goes_first(&narrow);
    assert_eq!(shown("V, W"), "a1 w b1 w c1 <null>");
    job(&format!("{added}rename = {{ V = 'W', W = 'X' }}"));
    goes_first(&narrow);
    assert_eq!(shown("W, X"), "a1 w b1 w c1 <null>");
    lab.text(&["verify"]).exits(0);
    Ok(())
}

fn a_shared_table_takes_any_number_of_renames(lab: &Lab) -> Outcome {
    let database = tenant(lab, "a");
    (0..70).for_each(|i| database.exec(&format!("ALTER TABLE T ADD C{i} int")));
    database.exec("UPDATE T SET C69 = ID");
    for letter in ['M', 'N'] {
        let renames: Vec<_> = (0..70).map(|i| format!("C{i} = '{letter}{i:050}'")).collect();
        job_of_tenants(lab, &format!("{TENANT}rename = {{ {} }}", renames.join(", ")));
        assert_eq!(lab.run().total("updated"), 0);
        assert_eq!(lab.values(&format!("SELECT {letter}{:050} FROM T ORDER BY ID", 69)), "1 2");
    }
    Ok(())
}

fn databases_that_would_write_the_same_rows_are_refused(lab: &Lab) -> Outcome {
    let _all = tenants::<2>(lab);
    for (settings, words) in [
        ("", "two databases would write the same rows"),
        ("constants = { Tenant = 'x' }", "two databases would write the same rows"),
        ("target = '{database}.*'\nhistory = 'history.*'", "in all of `target`, `history` and `publish`"),
        ("target = '{database}.*'\n[[table]]\nname = 'T'\ntarget = 'dbo.T'", "line 9"),
    ] {
        job_of_tenants(lab, settings);
        lab.json(&["run"]).exits(2).says(&[words]);
    }
    assert!(!lab.target_has("Processing"));
    Ok(())
}

fn two_jobs_cannot_have_one_database(lab: &Lab) -> Outcome {
    let [a, b, c] = tenants(lab);
    let job = |name: &str, databases: &[&Database]| {
        let names: Vec<_> = databases.iter().map(|database| &database.name).collect();
        job_of_databases(
            lab,
            &format!("databases = {names:?}"),
            &format!("{TENANT}load_column = 'LoadID'\n[job]\ncontrol_table = 'dbo.{name}'"),
        );
    };
    job("One", &[&a, &b]);
    lab.run();
    job("Two", &[&b, &c]);
    assert_eq!(statuses(&lab.run_fails(&["belongs to another job"])), "failed ok");

    // The database moves from one job to the other.
    job("Two", &[&c]);
    lab.run();
    job("One", &[&a]);
    lab.text(&["retire", "--database", &b.name]).exits(0);
    lab.run();
    job("Two", &[&b, &c]);
    assert_eq!((lab.run().total("inserted"), values(lab, "T").as_str()), (0, "a1 a2 b1 b2 c1 c2"));
    Ok(())
}

fn a_name_is_text_wherever_it_goes(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "has no `]]` in a name")?;
    let odd = tenant(lab, "Ä ]';\"{database}*--");
    lab.target.let_readers_pass_writers();
    for settings in
        [format!("{TENANT}{PUBLISH}"), "target = '{database}.*'\n[job]\ncontrol_table = 'dbo.Other'".to_owned()]
    {
        job_of_tenants(lab, &settings);
        for _ in 0..2 {
            assert_eq!(lab.run().object()["tables"][0]["database"], odd.name);
        }
    }
    assert_eq!(lab.values("SELECT DISTINCT Tenant FROM report.T"), odd.name);
    assert_eq!(lab.target.count(&format!("[{}].T", odd.name.replace(']', "]]"))), 2);
    lab.text(&["status", "--prometheus", "--database", &odd.name])
        .exits(0)
        .says(&["]';\\\"{database}*--\",table=\"dbo.T\"}"]);
    Ok(())
}

fn the_stalest_database_goes_first(lab: &Lab) -> Outcome {
    let (sandbox, all) = (lab.sandbox("fall silent")?, tenants::<3>(lab));
    job_of_tenants(lab, &format!("{TENANT}[job]\nworkers = 1"));
    lab.run();
    all.iter().for_each(|database| change(database, "new"));
    // Each run has time for one database, and hangs in the next.
    for expected in 1..=3 {
        let limit = lab.time_limit(1.5);
        let hang = move || {
            std::thread::sleep(limit.0);
            None
        };
        sandbox.before("INSERT INTO [dbo].[ProcessingLog]", hang);
        let output = lab.json(&["run", "--max-time", &limit.to_string()]).exits(5);
        assert_eq!(
            (statuses(&output).matches("unfinished").count(), lab.target.count("T WHERE V = N'new'")),
            (2, expected)
        );
    }
    Ok(())
}

fn connections_do_not_grow_with_the_databases(lab: &Lab) -> Outcome {
    let _all = tenants::<12>(lab);
    job_of_tenants(lab, &format!("{TENANT}[job]\nworkers = 2"));
    lab.run();
    let [source, target] = [(); 2].map(|()| Link::to(&lab.server, Quality::default()));
    detour(lab, &lab.server.connection, &source);
    detour(lab, &lab.target.connection_string(), &target);
    lab.run();
    assert!(target.connections().0 <= 4, "{:?}", target.connections());
    // Each database needs a login. A link learns late of a closed one, so it may count more than the four that are open.
    assert!(source.connections().0 >= 12 && source.connections().1 <= 8, "{:?}", source.connections());
    Ok(())
}

fn a_source_that_goes_down_ends_the_run(lab: &Lab) -> Outcome {
    let (sandbox, _all) = (lab.sandbox("act between two requests of a run")?, tenants::<6>(lab));
    let link = std::sync::Arc::new(Link::to(&lab.server, Quality::default()));
    job_of_tenants(lab, &format!("{TENANT}[job]\nworkers = 1\nretries = 1"));
    lab.run();
    detour(lab, &lab.server.connection, &link);
    let outage = link.clone();
    sandbox.before("INSERT INTO [dbo].[ProcessingLog]", move || {
        outage.set_down(true);
        None::<Fault>
    });
    let output = lab.json(&["run"]).exits(1);
    assert_eq!(statuses(&output).matches("unfinished").count(), 4, "{}", output.stdout);
    assert_eq!(lab.target.count("Processing WHERE RunToken IS NOT NULL"), 0);
    Ok(())
}

fn the_text_sums_up_and_the_json_has_all(lab: &Lab) -> Outcome {
    let all = tenants::<8>(lab);
    job_of_tenants(lab, TENANT);
    lab.text(&["run"]).exits(0).says(&["8 of 8 tables in 8 databases ok"]);
    all[..5]
        .iter()
        .for_each(|database| database.exec("EXEC sp_rename 'T', 'U', 'OBJECT'; ALTER TABLE U ADD X sql_variant"));
    for args in [&["run"][..], &["run", "-q"], &["status"], &["verify"], &["check"], &["plan"]] {
        let output = lab.text(args);
        let text = output.stdout + &output.stderr;
        // `status` has a line for each of the five.
        let most_lines = if args == ["status"] { 23 } else { 15 };
        assert!(
            text.lines().count() <= most_lines && text.matches("is gone from the source").count() == 1,
            "{args:?}: {text}"
        );
        assert!(text.contains(&format!("{} and 2 more", all[2].name)), "{args:?}: {text}");
    }
    lab.text(&["status"]).says(&["5 failed, 3 ok"]);
    let tables = lab.json(&["status"]).object()["tables"].as_array().unwrap().clone();
    assert_eq!(
        tables.iter().filter(|table| table["database"] != Value::Null && table["last_run"] != Value::Null).count(),
        13
    );
    Ok(())
}

fn every_command_takes_a_database(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    job_of_tenants(lab, TENANT);
    for command in ["check", "plan", "run", "verify", "status", "reload", "retire"] {
        let tables = lab.json(&[command, "--database", &b.name.to_uppercase()]).exits(0).object()["tables"].clone();
        assert!(tables[0]["database"] == b.name && tables[1] == Value::Null, "{command}: {tables}");
        lab.json(&[command, "--database", "Nowhere"]).exits(2);
    }
    assert_eq!(
        [values(lab, "T"), lab.values("SELECT Outcome FROM LoadWindowControl WHERE LoadID = 1")],
        ["b1 b2", "partial"]
    );
    lab.json(&["copy", "--query", "SELECT 1 AS N", "--into", "X"]).exits(2).says(&["--source"]);
    lab.all_tables("");
    lab.json(&["run", "--database", &a.name]).exits(2).says(&["needs a job with `databases`"]);
    Ok(())
}

fn a_job_for_each_tenant_becomes_one_with_no_reload(lab: &Lab) -> Outcome {
    let all = tenants::<2>(lab);
    lab.target.let_readers_pass_writers();
    let settings = format!("{TENANT}{PUBLISH}deletes = 'mirror'\n");
    for (i, database) in all.iter().enumerate() {
        let job = format!("[job]\ncontrol_table = 'dbo.P{i}'\n[[table]]\nname = 'dbo.*'\n{settings}");
        std::fs::write(lab.path("stagecopy.toml"), lab.servers().replacen(&lab.source.name, &database.name, 1) + &job)
            .unwrap();
        lab.run();
        lab.text(&["retire", "*.*"]).exits(0);
    }
    all[0].exec("DELETE FROM T WHERE ID = 2");
    job_of_tenants(lab, &settings);
    lab.json(&["run", "--database", &all[0].name]).exits(0);
    assert_eq!(values(lab, "report.T"), "a1 b1 b2");
    let run = lab.run();
    assert_eq!((run.total("inserted"), run.total("updated"), values(lab, "report.T").as_str()), (0, 0, "a1 b1 b2"));
    assert_eq!(lab.target.count("sys.extended_properties WHERE major_id = OBJECT_ID('T')"), 1);
    assert_eq!(lab.values("SELECT CompleteThroughLoadID FROM LoadReady"), "4");
    Ok(())
}

fn one_database_has_the_say_on_shared_indexes(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    a.exec("CREATE INDEX ByV ON T (V)");
    b.exec("CREATE INDEX ByDate ON T (InsertDT)");
    job_of_tenants(lab, &format!("{TENANT}indexes = 'source'"));
    let indexes =
        || lab.target.count("sys.indexes WHERE object_id = OBJECT_ID('T') AND index_id > 0 AND is_primary_key = 0");
    lab.run();
    assert!(indexes() == 1 && !lab.run().stderr.contains("INDEX"));
    a.exec("DROP INDEX ByV ON T");
    lab.run();
    assert_eq!(indexes(), 0);
    Ok(())
}

fn the_kubernetes_jobs_share_the_databases_out(lab: &Lab) -> Outcome {
    let _all = ["1", "2", "x"].map(|ending| tenant(lab, ending));
    let (files, _cron_job) = include_str!("../../../examples/schedule/kubernetes.yaml").split_once("---").unwrap();
    for (job, tables) in files.split("  job-").skip(1).zip([1, 2]) {
        let job = job.split_once('|').unwrap().1.replace("Shop_", &format!("{}_", lab.source.name));
        let job =
            job.replace("${SOURCE}", &lab.server.connection).replace("${TARGET}", &lab.target.connection_string());
        std::fs::write(lab.path("stagecopy.toml"), job).unwrap();
        assert_eq!(lab.run().total("inserted"), 2 * tables);
    }
    assert_eq!(values(lab, "T"), "11 12 21 22 x1 x2");
    Ok(())
}

fn a_row_stays_with_its_database_when_databases_comes_and_goes(lab: &Lab) -> Outcome {
    let (sandbox, settings) =
        (lab.sandbox("refuse one statement")?, format!("{TENANT}history = 'history.*'\n[job]\nretries = 0"));
    lab.seed_source(1);
    lab.all_tables(&settings);
    sandbox.before("SET PrevProcessingDT", || Some(Fault::CutBefore));
    lab.json(&["run"]).exits(1);
    job_of_databases(lab, &format!("databases = ['{}']", lab.source.name), &settings);
    lab.run();
    lab.all_tables(&settings);
    lab.run();
    assert_eq!((lab.target.count("Processing"), lab.target.int("SELECT HistoryFromLoadID FROM LoadReady")), (1, 1));
    Ok(())
}

fn a_new_database_does_not_bring_marked_rows_back_into_the_view(lab: &Lab) -> Outcome {
    let [a] = tenants(lab);
    lab.target.let_readers_pass_writers();
    job_of_tenants(lab, &format!("{TENANT}{PUBLISH}deletes = 'mark'"));
    lab.run();
    a.exec("DELETE FROM T WHERE ID = 1");
    lab.run();
    let b = tenant(lab, "b");
    b.exec("ALTER TABLE T ADD New int");
    job_of_tenants(lab, &format!("{TENANT}{PUBLISH}deletes = 'keep'"));
    lab.run();
    assert_eq!(values(lab, "report.T"), "a2 b1 b2");
    assert!(!lab.run().stderr.contains("VIEW"));
    Ok(())
}

fn the_targets_catalog_is_read_once_until_it_changes(lab: &Lab) -> Outcome {
    let all = tenants::<4>(lab);
    job_of_tenants(lab, &format!("{TENANT}[job]\nworkers = 1"));
    lab.run();
    let readings = || lab.json(&["run", "-vv"]).exits(0).stderr.matches("target: SET LOCK_TIMEOUT 5000").count();
    // The first reading is of the control tables alone.
    assert_eq!(readings(), 2);
    // The first database widens the column, and the next one reads again.
    all.iter().for_each(|database| database.exec("ALTER TABLE T ALTER COLUMN V nvarchar(300)"));
    all.iter().for_each(|database| database.exec("INSERT INTO T VALUES (3, N'new', GETDATE(), GETDATE())"));
    assert_eq!(readings(), 3);
    lab.text(&["verify"]).exits(0);
    Ok(())
}

fn a_change_to_the_target_during_a_run_is_seen_by_the_next_database(lab: &Lab) -> Outcome {
    let (sandbox, all) = (lab.sandbox("act between two requests of a run")?, tenants::<4>(lab));
    job_of_tenants(lab, &format!("{TENANT}audit = 'off'\n[job]\nworkers = 1"));
    lab.run();
    all.iter().for_each(|database| change(database, "new"));
    let target = lab.target.connect();
    sandbox.before("INSERT INTO [dbo].[ProcessingLog]", move || {
        target.exec("ALTER TABLE T DROP COLUMN V");
        None
    });
    lab.run();
    // The database that went first has lost its values, and counts as current no longer.
    assert_eq!(lab.target.count("Processing WHERE CurrentToUtc IS NULL"), 1);
    lab.run();
    lab.text(&["verify"]).exits(0);
    Ok(())
}
