//! What a target looks like does not depend on who goes first, and changing it holds up nobody else.

use stagecopy_kit::{Database, Kind};
use stagecopy_sandbox::Fault;

use crate::{
    lab::{Lab, Outcome, Output, WINDOW_ONLY},
    sharing::many_databases::{PUBLISH, TENANT, change, job_of_tenants, statuses, tenants, values},
};

tests![
    a_shared_column_gets_the_least_type_in_either_order,
    a_newcomer_whose_type_fits_no_other_fails_alone,
    a_database_whose_values_another_has_emptied_is_not_current,
    an_index_on_the_keys_columns_is_built_if_it_differs,
    the_key_follows_all_databases,
    a_key_on_a_new_column_loads_each_database_anew,
    a_database_with_a_longer_key_joins_in_either_order,
    a_database_with_no_key_is_refused_beforehand,
    a_column_that_all_databases_have_lost_leaves_the_view,
    a_table_that_only_a_later_database_has_gets_its_indexes,
    the_first_database_has_the_say_on_indexes_whichever_runs,
    a_table_that_a_report_holds_is_left_for_later,
    a_child_waits_with_the_parent_that_a_report_holds,
    a_new_history_is_clustered_and_check_tells_of_a_heap,
];

fn a_shared_column_gets_the_least_type_in_either_order(lab: &Lab) -> Outcome {
    for (types, stored, least) in [
        (["varchar(40)", "nvarchar(9)"], ["REPLICATE('x', 40)", "N'Жук'"], "nvarchar 80 0"),
        (["decimal(9, 2)", "int"], ["1234567.89", "2147483647"], "decimal 9 2"),
    ] {
        for first in 0..2 {
            let lab = &lab.another();
            let all = tenants::<2>(lab);
            for (i, database) in all.iter().enumerate() {
                database.exec(&format!("ALTER TABLE T ADD N {}", types[i]));
                database.exec(&format!("UPDATE T SET N = {}", stored[i]));
            }
            job_of_tenants(lab, &format!("{TENANT}history = 'history.*'"));
            lab.json(&["run", "--database", &all[first].name]).exits(0);
            lab.run();
            lab.text(&["verify"]).exits(0);
            let column = "SELECT CAST(TYPE_NAME(system_type_id) AS nvarchar(20)), max_length, scale FROM sys.columns \
                WHERE object_id = OBJECT_ID('T') AND name = 'N'";
            assert_eq!(lab.values(column), least, "{types:?}");
        }
    }
    Ok(())
}

fn a_newcomer_whose_type_fits_no_other_fails_alone(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    a.exec("ALTER TABLE T ADD Amount money");
    a.exec("UPDATE T SET Amount = 1.5");
    b.exec("ALTER TABLE T ADD Amount varchar(9)");
    job_of_tenants(lab, TENANT);
    lab.json(&["run", "--database", &a.name]).exits(0);
    for command in ["check", "run", "run"] {
        let output =
            lab.json(&[command]).exits(1).says(&["Give this source's column the type money", "exclude_columns"]);
        assert_eq!(statuses(&output), "ok failed");
    }
    b.exec("ALTER TABLE T DROP COLUMN Amount; ALTER TABLE T ADD Amount money");
    assert_eq!(statuses(&lab.run()), "ok ok");

    // Two that join at once have both taken their place in LoadReady before one of them turns out not to fit.
    let lab = &lab.another();
    let [a, b] = tenants(lab);
    a.exec("ALTER TABLE T ADD Amount money");
    b.exec("ALTER TABLE T ADD Amount varchar(9)");
    job_of_tenants(lab, &format!("{TENANT}load_column = 'LoadID'"));
    for _ in 0..2 {
        assert_eq!(statuses(&lab.run_fails(&["[type-conflict]"])).matches("ok").count(), 1);
    }
    assert_eq!(lab.values("SELECT CompleteThroughLoadID, CurrentToUtc FROM LoadReady"), "2 <null>");
    Ok(())
}

fn a_database_whose_values_another_has_emptied_is_not_current(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    let plain = format!("{TENANT}load_column = 'LoadID'\n{WINDOW_ONLY}");
    job_of_tenants(lab, &plain);
    lab.run();
    for settings in [format!("{plain}expressions = {{ V = 'LEN(V)' }}"), plain] {
        job_of_tenants(lab, &settings);
        lab.json(&["run", "--database", &a.name]).exits(0);
        assert!(lab.json(&["status", "--max-lag", "1h"]).exits(1).of(&b)["current_to"].is_null());
        assert_eq!(lab.target.count("LoadReady WHERE CurrentToUtc IS NOT NULL"), 0);
    }
    // The settings of the second database are as they were in its last run, and still its values have to come back.
    lab.run();
    assert_eq!(values(lab, "T"), "a1 a2 b1 b2");
    lab.text(&["status", "--max-lag", "1h"]).exits(0);

    job_of_tenants(lab, &format!("{TENANT}history = 'history.*'"));
    lab.run();
    job_of_tenants(lab, &format!("{TENANT}history = 'history.*'\nexpressions = {{ V = 'LEN(V)' }}"));
    lab.run_fails(&["[plain-values]", "empties V for all databases of the job"]);
    Ok(())
}

fn an_index_on_the_keys_columns_is_built_if_it_differs(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (A int NOT NULL, B int NOT NULL, V int, PRIMARY KEY (A, B))");
    lab.source.exec("CREATE INDEX Same ON T (A, B); CREATE INDEX Covers ON T (A, B) INCLUDE (V)");
    let descends = lab.server.kind != Kind::Babelfish;
    if descends {
        lab.source.exec("CREATE INDEX Down ON T (A, B DESC)");
    }
    lab.all_tables("indexes = 'source'");
    let log = lab.run().stderr;
    assert_eq!(log.matches("CREATE INDEX").count(), 1 + usize::from(descends), "{log}");
    assert!(log.contains("INCLUDE") && log.contains(" DESC") == descends, "{log}");
    assert!(!lab.run().stderr.contains("INDEX"));
    Ok(())
}

/// Returns the columns of the target's key constraint.
fn key(lab: &Lab) -> String {
    let query = "SELECT CAST(c.name AS nvarchar(128)) FROM sys.indexes AS i \
        JOIN sys.index_columns AS x ON x.object_id = i.object_id AND x.index_id = i.index_id \
        JOIN sys.columns AS c ON c.object_id = x.object_id AND c.column_id = x.column_id \
        WHERE i.object_id = OBJECT_ID('T') AND i.is_unique = 1 AND x.key_ordinal > 0 ORDER BY x.key_ordinal";
    lab.values(query).to_lowercase()
}

pub fn rekey(database: &Database, columns: &str) {
    let name = database
        .text("SELECT CAST(name AS nvarchar(128)) FROM sys.key_constraints WHERE parent_object_id = OBJECT_ID('T')");
    database.exec(&format!("ALTER TABLE T DROP CONSTRAINT [{name}]"));
    database.exec(&format!("ALTER TABLE T ADD PRIMARY KEY ({columns})"));
}

const ADD_SITE: &str = "ALTER TABLE T ADD Site int NOT NULL DEFAULT 1";
const SECOND_SITE: &str = "INSERT INTO T (ID, Site, V, UpdateDT) VALUES (1, 2, N'site', GETDATE())";

fn the_key_follows_all_databases(lab: &Lab) -> Outcome {
    let all @ [a, b] = &tenants(lab);
    all.iter().for_each(|database| database.exec(ADD_SITE));
    lab.target.let_readers_pass_writers();
    job_of_tenants(lab, &format!("{TENANT}{PUBLISH}"));
    lab.run();
    // The second database keeps the old key for a while.
    for database in [a, b] {
        rekey(database, "ID, Site");
        database.exec(SECOND_SITE);
        let run = lab.run();
        assert_eq!((run.total("inserted"), run.total("deleted"), key(lab).as_str()), (1, 0, "tenant id site"));
    }
    assert_eq!(lab.values("SELECT V FROM report.T ORDER BY Tenant, ID, Site"), "a1 site a2 b1 site b2");
    assert!(!lab.run().stderr.contains("ALTER"));

    all.iter().for_each(|database| database.exec("DELETE FROM T WHERE Site = 2"));
    lab.run();
    all.iter().for_each(|database| rekey(database, "ID"));
    lab.run();
    assert_eq!(key(lab), "tenant id");
    lab.text(&["verify"]).exits(0);
    Ok(())
}

fn a_key_on_a_new_column_loads_each_database_anew(lab: &Lab) -> Outcome {
    for settings in ["", "history = 'history.*'"] {
        let lab = &lab.another();
        let all @ [a, _] = &tenants(lab);
        job_of_tenants(lab, &format!("{TENANT}{settings}"));
        lab.run();
        for database in all {
            database.exec(ADD_SITE);
            rekey(database, "ID, Site");
            database.exec(SECOND_SITE);
        }
        if !settings.is_empty() {
            lab.run_fails(&["[key-moved]", "stagecopy reload"]);
            assert_eq!(values(lab, "T"), "a1 a2 b1 b2");
            lab.json(&["reload", "T"]).exits(0);
        }
        lab.json(&["run", "--database", &a.name]).exits(0);
        assert_eq!(lab.values("SELECT V FROM T ORDER BY Tenant, ID, Site"), "a1 site a2 b1 b2");
        lab.run();
        assert_eq!(key(lab), "tenant id site");
        lab.text(&["verify"]).exits(0);
    }
    Ok(())
}

fn a_database_with_a_longer_key_joins_in_either_order(lab: &Lab) -> Outcome {
    // Babelfish cannot let a column of the key become nullable, which the second order needs.
    for first in if lab.server.kind == Kind::Babelfish { 0..1 } else { 0..2 } {
        let lab = &lab.another();
        let all @ [_, b] = &tenants(lab);
        b.exec(ADD_SITE);
        rekey(b, "ID, Site");
        b.exec(SECOND_SITE);
        job_of_tenants(lab, TENANT);
        lab.json(&["run", "--database", &all[first].name]).exits(0);
        lab.json(&["check"]).exits(0);
        lab.run();
        assert_eq!((key(lab).as_str(), lab.target.count("T")), ("tenant id site", 5));
        assert!(!lab.run().stderr.contains("ALTER"));
        lab.text(&["verify"]).exits(0);
    }
    Ok(())
}

fn a_database_with_no_key_is_refused_beforehand(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    b.exec("DROP TABLE T; CREATE TABLE T (ID int, V nvarchar(50)); INSERT INTO T VALUES (1, N'x'), (1, N'y')");
    job_of_tenants(lab, TENANT);
    lab.json(&["run", "--database", &a.name]).exits(0);
    for command in ["check", "run"] {
        let output = lab.json(&[command]).exits(1).says(&["this source has no key", "dbo.T has the key (ID)"]);
        assert_eq!(statuses(&output), "ok failed");
    }
    assert_eq!(values(lab, "T"), "a1 a2");
    Ok(())
}

fn a_column_that_all_databases_have_lost_leaves_the_view(lab: &Lab) -> Outcome {
    let all = tenants::<4>(lab);
    lab.target.let_readers_pass_writers();
    job_of_tenants(lab, &format!("{TENANT}{PUBLISH}"));
    lab.run();
    lab.json(&["retire", "--database", &all[3].name]).exits(0);
    let shows_v = || lab.target.count("sys.columns WHERE object_id = OBJECT_ID('report.T') AND name = 'V'") == 1;
    for (databases, is_shown) in [(&all[..1], true), (&all[1..3], false)] {
        databases.iter().for_each(|database| database.exec("EXEC sp_rename 'T.V', 'Name', 'COLUMN'"));
        lab.run();
        assert_eq!(shows_v(), is_shown);
    }
    assert_eq!(lab.values("SELECT Name FROM report.T WHERE ID = 1 ORDER BY Tenant"), "a1 b1 c1 <null>");
    assert!(!lab.run().stderr.contains("VIEW"));
    assert_eq!(lab.values("SELECT V FROM T WHERE ID = 1 ORDER BY Tenant"), "a1 b1 c1 d1");

    lab.json(&["reload", "--database", &all[3].name]).exits(0);
    lab.run();
    assert!(shows_v());
    Ok(())
}

/// Counts the indexes that stagecopy has built on a table beside its key and its load column.
fn indexes(lab: &Lab, table: &str) -> i64 {
    lab.target.count(&format!("sys.indexes WHERE object_id = OBJECT_ID('{table}') AND name LIKE 'sc%'"))
}

fn a_table_that_only_a_later_database_has_gets_its_indexes(lab: &Lab) -> Outcome {
    let [_a, b] = tenants(lab);
    b.exec("CREATE TABLE U (ID int PRIMARY KEY, N int); CREATE INDEX ByN ON U (N); INSERT INTO U VALUES (1, 1)");
    lab.target.let_readers_pass_writers();
    job_of_tenants(lab, &format!("{TENANT}{PUBLISH}indexes = 'source'"));
    lab.run();
    assert_eq!([indexes(lab, "U"), indexes(lab, "history.U")], [1, 1]);
    Ok(())
}

fn the_first_database_has_the_say_on_indexes_whichever_runs(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    a.exec("CREATE INDEX ByV ON T (V)");
    b.exec("CREATE INDEX ByDate ON T (InsertDT); CREATE INDEX ByStamp ON T (UpdateDT)");
    job_of_tenants(lab, &format!("{TENANT}indexes = 'source'"));
    let run = |database: &Database| lab.json(&["run", "--database", &database.name]).exits(0);
    for (database, expected) in [(&b, 2), (&a, 1), (&b, 1)] {
        run(database);
        assert_eq!(indexes(lab, "T"), expected);
    }
    // The second database widens the column, and builds the first one's index again.
    b.exec("ALTER TABLE T ALTER COLUMN V nvarchar(80)");
    assert!(run(&b).stderr.contains("CREATE INDEX") && indexes(lab, "T") == 1);
    lab.json(&["retire", "--database", &a.name]).exits(0);
    lab.run();
    assert_eq!(indexes(lab, "T"), 2);
    Ok(())
}

/// Runs while a report holds `T`. The sandbox has no locks on tables, so it is told to refuse the change.
fn run_beside_a_report(lab: &Lab) -> Output {
    let report = lab.target.connect();
    match &lab.server.sandbox {
        Some(sandbox) => sandbox.before("SET LOCK_TIMEOUT 2000;\nALTER TABLE", || Some(Fault::Error(1222))),
        None => report.exec("BEGIN TRANSACTION; SELECT COUNT(*) FROM T WITH (TABLOCK, HOLDLOCK)"),
    }
    let output = lab.json(&["run"]).exits(5);
    assert!(
        output.table("T")["error_code"] == "table-locked" && !output.stderr.contains("trying again"),
        "{}",
        output.stderr
    );
    report.exec("IF @@TRANCOUNT > 0 COMMIT");
    output
}

fn a_table_that_a_report_holds_is_left_for_later(lab: &Lab) -> Outcome {
    for settings in ["", "constants = { Region = 'EU' }"] {
        let lab = &lab.another();
        lab.seed_source(2);
        lab.source.exec("CREATE TABLE U (ID int PRIMARY KEY)");
        lab.all_tables(&format!("{settings}\n[job]\nworkers = 1"));
        lab.run();
        lab.source.exec("ALTER TABLE T ADD N int NOT NULL DEFAULT 7; INSERT INTO U VALUES (1)");
        change(&lab.source, "new");
        assert_eq!(run_beside_a_report(lab).written("U"), [1, 0, 0]);
        assert_eq!(lab.json(&["status"]).table("T")["status"], "unfinished");
        lab.run();
        lab.assert_same("SELECT ID, V, N FROM T");
    }
    Ok(())
}

fn a_child_waits_with_the_parent_that_a_report_holds(lab: &Lab) -> Outcome {
    lab.seed(2);
    lab.both("CREATE TABLE Child (ID int PRIMARY KEY, Parent int REFERENCES T (ID))");
    lab.run();
    lab.source.exec("ALTER TABLE T ADD N int; INSERT INTO T (ID) VALUES (3); INSERT INTO Child VALUES (1, 3)");
    // In the second run, the child's changes are work that was passed over.
    for _ in 0..2 {
        let child = run_beside_a_report(lab).table("Child");
        assert!(child["status"] == "unfinished" && child["error_code"] == "parent-not-copied", "{child}");
    }
    lab.run();
    lab.assert_equal("Child");
    Ok(())
}

fn a_new_history_is_clustered_and_check_tells_of_a_heap(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "keeps every table as a heap")?;
    lab.target.let_readers_pass_writers();
    lab.seed_source(1);
    lab.all_tables(PUBLISH);
    lab.run();
    let advice = || {
        let findings = lab.json(&["check"]).exits(0).object()["findings"].as_array().unwrap().clone();
        findings
            .iter()
            .filter_map(|finding| finding["fix"].as_str())
            .find(|fix| fix.contains("CLUSTERED"))
            .map(str::to_owned)
    };
    assert_eq!(advice(), None);
    lab.target.exec("DROP INDEX CX_T_EndLoadID ON history.T");
    lab.target.exec(&advice().expect("a statement"));
    assert_eq!(advice(), None);
    Ok(())
}
