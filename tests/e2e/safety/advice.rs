//! A message names the true cause, and what it advises does no harm.

use stagecopy_kit::Kind;

use crate::{
    lab::{Lab, Outcome, command_in},
    sharing::many_databases::{PUBLISH, TENANT, change, job_of_tenants, statuses, tenant, tenants, values},
};

tests![
    a_mass_delete_is_allowed_for_one_database,
    a_dropped_table_is_retired_in_one_database,
    the_undo_of_retire_is_about_the_same_databases,
    a_name_with_a_wildcard_means_only_itself,
    a_summary_shows_a_command_that_can_be_pasted,
    no_printed_statement_changes_a_value,
    a_run_of_one_table_does_not_make_the_views_wait,
    reload_mends_the_state_of_a_published_table,
    a_unique_index_in_the_way_is_named,
    a_wait_behind_another_job_is_told_as_that,
];

fn a_mass_delete_is_allowed_for_one_database(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    job_of_tenants(lab, &format!("{TENANT}max_delete = 0"));
    lab.run();
    a.exec("DELETE FROM T");
    let refused = lab.run_fails(&["[mass-delete]"]);
    b.exec("DELETE FROM T");
    lab.paste(&command_in(&refused.of(&a)["error"], "run --allow-mass-delete")).exits(0);
    assert_eq!(values(lab, "T"), "b1 b2");
    lab.json(&["run", "--allow-mass-delete", "T"]).exits(2).says(&["needs --database"]);
    assert_eq!(values(lab, "T"), "b1 b2");
    lab.json(&["run", "--allow-mass-delete", "--database", "*"]).exits(0);
    assert_eq!(values(lab, "T"), "");
    Ok(())
}

fn a_dropped_table_is_retired_in_one_database(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    job_of_tenants(lab, TENANT);
    lab.run();
    a.exec("EXEC sp_rename 'T', 'Aside', 'OBJECT'");
    let gone = lab.run_fails(&["[table-gone]"]).object()["tables"].as_array().unwrap().clone();
    let gone = gone.iter().find(|table| table["error_code"] == "table-gone").unwrap();
    let retired = lab.paste(&command_in(&gone["error"], "retire")).exits(0);
    change(&b, "new");
    lab.run();
    assert_eq!(values(lab, "T"), "a1 a2 new b2");

    // Mending the table for the others does not take it up again here.
    lab.json(&["reload", "T"]).exits(0);
    a.exec("EXEC sp_rename 'Aside', 'T', 'OBJECT'");
    lab.text(&["retire", "Aside"]).exits(0);
    change(&a, "back");
    lab.run();
    assert_eq!(values(lab, "T"), "a1 a2 new b2");
    lab.paste(&command_in(&retired.of(&a)["done"], "reload")).exits(0);
    lab.run();
    assert_eq!(values(lab, "T"), "back a2 new b2");
    Ok(())
}

fn the_undo_of_retire_is_about_the_same_databases(lab: &Lab) -> Outcome {
    let [a, _b] = tenants(lab);
    job_of_tenants(lab, TENANT);
    lab.run();
    for (args, meanwhile) in [(&["retire", "T"][..], "skipped skipped"), (&["retire", "--database", &a.name], "ok")] {
        let retired = lab.json(args).exits(0);
        assert_eq!(statuses(&lab.run()), meanwhile);
        lab.paste(&command_in(&retired.of(&a)["done"], "reload")).exits(0);
        assert_eq!(statuses(&lab.run()), "ok ok");
    }
    Ok(())
}

fn a_name_with_a_wildcard_means_only_itself(lab: &Lab) -> Outcome {
    let all @ [wild, _] = &[tenant(lab, "a*"), tenant(lab, "ab")];
    for database in all {
        database.exec("CREATE TABLE [T*] (ID int PRIMARY KEY); INSERT INTO [T*] VALUES (1)");
    }
    job_of_tenants(lab, &format!("{TENANT}max_delete = 0"));
    lab.run();
    all.iter().for_each(|database| database.exec("DELETE FROM T; DELETE FROM [T*]"));
    let tables = lab.json(&["run"]).exits(1).object()["tables"].as_array().unwrap().clone();
    let refused =
        tables.iter().find(|table| table["database"] == wild.name && table["name"].as_str().unwrap().contains('*'));
    lab.paste(&command_in(&refused.unwrap()["error"], "run")).exits(0);
    assert_eq!([lab.target.count("T"), lab.target.count("[T*]")], [4, 1]);
    Ok(())
}

fn a_summary_shows_a_command_that_can_be_pasted(lab: &Lab) -> Outcome {
    let all = tenants::<2>(lab);
    job_of_tenants(lab, &format!("{TENANT}max_delete = 0\n[job]\nworkers = 1"));
    lab.run();
    all.iter().for_each(|database| database.exec("DELETE FROM T"));
    let mut text = String::new();
    for args in [&["run"][..], &["run", "-q"], &["plan"], &["status"]] {
        let output = lab.text(args).says(&["and likewise in"]);
        text = output.stdout + &output.stderr;
        assert!(!text.contains("{database}"), "{text}");
    }
    lab.paste(&command_in(&text.into(), "run")).exits(0);
    assert_eq!(lab.target.count("T"), 2);
    Ok(())
}

fn no_printed_statement_changes_a_value(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    a.exec("ALTER TABLE T ADD At datetime NOT NULL DEFAULT '2020-01-01T10:00:00.123'");
    b.exec("ALTER TABLE T ADD At datetime2(0) NOT NULL DEFAULT '0002-01-01T10:00:00'");
    job_of_tenants(lab, TENANT);
    lab.json(&["run", "--database", &a.name]).exits(0);
    let milliseconds = || lab.values("SELECT MAX(DATEPART(millisecond, At)) FROM T");
    job_of_tenants(lab, &format!("{TENANT}create = false"));
    let refused = lab.json(&["run"]).exits(1).says(&["datetime2(3)"]);
    let statement = refused.of(&b)["error"].as_str().unwrap().rsplit_once("run: ").unwrap().1.to_owned();
    // Babelfish's ALTER COLUMN takes only a type.
    lab.target.exec(&if lab.server.kind == Kind::Babelfish { statement.replace(" NULL;", ";") } else { statement });
    assert_eq!(milliseconds(), "123");
    assert_eq!(statuses(&lab.run()), "ok ok");

    // No type holds both of these, so there is no statement to print.
    job_of_tenants(lab, TENANT);
    a.exec("ALTER TABLE T ADD Amount money");
    lab.run();
    b.exec("ALTER TABLE T ADD Amount varchar(9)");
    let refused = lab.run_fails(&["[type-conflict]"]);
    assert!(!refused.stdout.contains("ALTER"), "{}", refused.stdout);
    lab.text(&["verify", "--database", &a.name]).exits(0);
    Ok(())
}

fn a_run_of_one_table_does_not_make_the_views_wait(lab: &Lab) -> Outcome {
    lab.target.let_readers_pass_writers();
    lab.seed_source(2);
    lab.source.exec("CREATE TABLE U (ID int PRIMARY KEY); INSERT INTO U VALUES (1)");
    lab.all_tables(&format!("{PUBLISH}every = '1d'\nmax_delete = 0"));
    lab.run();
    change(&lab.source, "new");
    lab.source.exec("DELETE FROM U");
    lab.follow_command(&lab.json(&["run", "T", "U"]).exits(1), "U", "run");
    assert_eq!(lab.run().table("T")["published"], true);
    assert_eq!(
        (lab.values("SELECT V FROM report.T ORDER BY ID").as_str(), lab.target.count("report.U")),
        ("new v2", 0)
    );
    assert_eq!(statuses(&lab.run()), "waiting waiting");
    Ok(())
}

fn reload_mends_the_state_of_a_published_table(lab: &Lab) -> Outcome {
    lab.target.let_readers_pass_writers();
    lab.seed_source(2);
    lab.all_tables(PUBLISH);
    lab.run();
    lab.target.exec("UPDATE Processing SET SyncState = N'{\"damaged'");
    change(&lab.source, "new");
    lab.follow_command(&lab.run_fails(&["[control-row-damaged]"]), "T", "reload");
    lab.run();
    assert_eq!(lab.values("SELECT V FROM report.T ORDER BY ID"), "new v2");
    Ok(())
}

fn a_unique_index_in_the_way_is_named(lab: &Lab) -> Outcome {
    for settings in ["", "mode = 'compare'", "mode = 'full'", "key = []"] {
        for clash in ["UPDATE T SET V = N'v1', UpdateDT = GETDATE()", "INSERT INTO T (ID, V) VALUES (3, N'v1')"] {
            let lab = &lab.another();
            lab.seed_source(2);
            lab.all_tables(settings);
            lab.run();
            lab.target.exec("CREATE UNIQUE INDEX IX_Plan ON T (V)");
            lab.source.exec(clash);
            let refused = lab.run_fails(&["[unique-index]", "IX_Plan", "drop the index"]);
            assert!(!refused.stderr.contains("v1"), "row data stays out of the log: {}", refused.stderr);
        }
    }
    Ok(())
}

fn a_wait_behind_another_job_is_told_as_that(lab: &Lab) -> Outcome {
    lab.seed_source(1);
    lab.all_tables("constants = { Region = 'EU' }\n[job]\nretries = 0");
    lab.run();
    let _other_job = crate::sharing::records::hold_target(lab, "dbo.T", "Exclusive");
    let output = lab
        .json(&["run", "--max-time", &lab.time_limit(2.0).to_string()])
        .exits(5)
        .says(&["[target-busy]", "another job or database, which is altering"]);
    assert!(!output.stdout.contains("control_table"), "{}", output.stdout);
    Ok(())
}
