//! A target's record, and the lock that keeps those who write a shared target and those who alter it apart.

use std::{sync::mpsc, time::Duration};

use stagecopy_kit::{Client, Database};
use stagecopy_sandbox::Fault;

use crate::{
    lab::{Lab, Outcome, Output, START, T, WINDOW_ONLY, wait_until},
    sharing::many_databases::{TENANT, change, job_of_databases, job_of_tenants, statuses, tenants, values},
};

tests![
    two_jobs_with_long_lists_of_databases_share_a_table,
    a_table_that_is_being_altered_holds_up_no_other,
    an_offline_build_fails_no_other_database,
    a_stale_plan_writes_no_row_and_is_made_again,
    a_stale_plan_deletes_no_row,
    a_column_that_is_emptied_during_a_turn_is_not_called_current,
    a_change_whose_answer_is_lost_is_made_once,
    jobs_in_different_schemas_share_one_record,
    a_lost_record_is_written_anew,
    a_damaged_record_fails_its_table_alone,
    a_job_that_gives_up_databases_leaves_none_behind,
    a_database_that_comes_back_is_not_current_until_it_is_copied;
    slow:
    a_database_gets_its_column_while_another_fills_the_run,
];

/// Holds a target's lock as another job would, until the connection is dropped.
pub fn hold_target(lab: &Lab, table: &str, mode: &str) -> Client {
    let name = lab.target.text(&format!("SELECT LockName FROM StagecopyTargets WHERE TargetTable = '{table}'"));
    let holder = lab.target.connect();
    holder.exec(&format!("EXEC sp_getapplock @Resource = N'{name}', @LockMode = '{mode}', @LockOwner = 'Session'"));
    holder
}

/// Writes the file of a job that shares `T`, and keeps its state in this schema.
fn job(lab: &Lab, region: &str, schema: &str, settings: &str) {
    let job = format!(
        "[job]\ncontrol_table = '{schema}.{region}'\n[[table]]\nname = 'T'\nconstants = {{ Region = '{region}' }}\n{settings}"
    );
    std::fs::write(lab.path(region), lab.servers() + &job).unwrap();
}

fn run(lab: &Lab, region: &str) -> Output {
    lab.json(&["run", "-c", region])
}

fn two_jobs_with_long_lists_of_databases_share_a_table(lab: &Lab) -> Outcome {
    let all = tenants::<2>(lab);
    for _ in 0..2 {
        for (i, database) in all.iter().enumerate() {
            let names: Vec<_> =
                (1..300).map(|n| format!("Customer_{i}_{n:05}_*")).chain([database.name.clone()]).collect();
            job_of_databases(
                lab,
                &format!("databases = {names:?}"),
                &format!("{TENANT}[job]\ncontrol_table = 'dbo.Job{i}'"),
            );
            lab.run();
        }
    }
    assert_eq!(values(lab, "T"), "a1 a2 b1 b2");
    Ok(())
}

fn with_second_table(databases: &[Database]) {
    for database in databases {
        database.exec("CREATE TABLE U (ID int PRIMARY KEY)");
    }
}

fn a_database_gets_its_column_while_another_fills_the_run(lab: &Lab) -> Outcome {
    let (sandbox, all @ [a, b]) = (lab.sandbox("fall silent")?, &tenants(lab));
    with_second_table(all);
    b.exec("CREATE TABLE Slow (ID int PRIMARY KEY)");
    job_of_tenants(lab, &format!("{TENANT}[job]\nworkers = 2"));
    lab.run();
    a.exec("ALTER TABLE T ADD N int NOT NULL DEFAULT 7; INSERT INTO U VALUES (1)");
    sandbox.before("FROM [dbo].[Slow]", || Some(Fault::Silence));
    let output = lab.json(&["run", "--max-time", &lab.time_limit(4.0).to_string()]).exits(5);
    assert_eq!(output.of(a)["status"], "ok");
    assert_eq!([lab.target.count("T WHERE N = 7"), lab.target.count("U")], [2, 1]);
    Ok(())
}

fn a_table_that_is_being_altered_holds_up_no_other(lab: &Lab) -> Outcome {
    let all = tenants::<3>(lab);
    with_second_table(&all);
    job_of_tenants(lab, &format!("{TENANT}[job]\nworkers = 1\nretries = 0"));
    lab.run();
    for database in &all {
        change(database, "new");
        database.exec("INSERT INTO U VALUES (1)");
    }
    let other_job = hold_target(lab, "dbo.T", "Exclusive");
    let run = lab.command(&["run", "--json"]).spawn().unwrap();
    wait_until(|| lab.target.count("U") == 3);
    assert_eq!(values(lab, "T"), "a1 a2 b1 b2 c1 c2");
    drop(other_job);
    let output = Output::from(run.wait_with_output().unwrap()).exits(0);
    assert_eq!((output.total("inserted"), output.total("updated")), (3, 3));
    assert_eq!(lab.target.count("ProcessingLog WHERE LoadID = 2"), 6);
    Ok(())
}

fn an_offline_build_fails_no_other_database(lab: &Lab) -> Outcome {
    let (sandbox, [a, b]) = (lab.sandbox("act between two requests of a run")?, tenants(lab));
    sandbox.set_property("EngineEdition", "2");
    job_of_databases(
        lab,
        &format!("databases = ['{}']", b.name),
        &format!("{TENANT}[job]\ncontrol_table = 'dbo.Other'\nretries = 0"),
    );
    std::fs::rename(lab.path("stagecopy.toml"), lab.path("other")).unwrap();
    run(lab, "other").exits(0);
    a.exec("CREATE INDEX ByV ON T (V)");
    job_of_databases(lab, &format!("databases = ['{}']", a.name), &format!("{TENANT}indexes = 'source'"));
    change(&b, "new");

    let (mut other, watcher, (sender, started)) =
        (lab.command(&["run", "-c", "other", "--json"]), lab.target.connect(), mpsc::channel());
    sandbox.before("CREATE INDEX [sc", move || {
        let other = other.spawn().unwrap();
        wait_until(|| watcher.int("SELECT COUNT(*) FROM Other WHERE RunToken IS NOT NULL") == 1);
        std::thread::sleep(Duration::from_millis(500));
        sender.send((other, watcher.int("SELECT COUNT(*) FROM T WHERE V = N'new'"))).unwrap();
        None
    });
    lab.run();
    let (other, written_meanwhile) = started.recv().unwrap();
    Output::from(other.wait_with_output().unwrap()).exits(0);
    assert_eq!((written_meanwhile, values(lab, "T").as_str()), (0, "a1 a2 new b2"));
    Ok(())
}

/// Two jobs have loaded `T`. Their sources change, and the job EU runs just before the job US begins on the table.
fn overtaken(lab: &Lab, change_of_eu: &str, change_of_us: &str) -> Result<Output, crate::lab::Skip> {
    let (sandbox, eu) = (lab.sandbox("act between two requests of a run")?, lab.server.database());
    lab.seed_source(3);
    eu.exec(T);
    job(lab, "US", "dbo", "");
    job(lab, "EU", "dbo", "");
    let text = std::fs::read_to_string(lab.path("EU")).unwrap();
    std::fs::write(lab.path("EU"), text.replace(&lab.source.name, &eu.name)).unwrap();
    for region in ["EU", "US"] {
        run(lab, region).exits(0);
    }
    eu.exec(change_of_eu);
    lab.source.exec(change_of_us);
    let mut other = lab.command(&["run", "-c", "EU"]);
    sandbox.before(START, move || {
        assert!(other.output().unwrap().status.success());
        None
    });
    Ok(lab.json(&["run", "-c", "US", "-v"]).exits(0).says(&["is planned again"]))
}

fn a_stale_plan_writes_no_row_and_is_made_again(lab: &Lab) -> Outcome {
    let output = overtaken(
        lab,
        "ALTER TABLE T ALTER COLUMN V nvarchar(max)",
        "INSERT INTO T VALUES (4, N'v4', NULL, GETDATE())",
    )?;
    assert_eq!(output.written("T"), [1, 0, 0]);
    lab.assert_same("SELECT ID, V FROM T");
    Ok(())
}

fn a_stale_plan_deletes_no_row(lab: &Lab) -> Outcome {
    assert_eq!(overtaken(lab, "ALTER TABLE T ADD N int", "DELETE FROM T WHERE ID = 2")?.written("T"), [0, 0, 1]);
    Ok(())
}

fn a_column_that_is_emptied_during_a_turn_is_not_called_current(lab: &Lab) -> Outcome {
    let (sandbox, [_a]) = (lab.sandbox("act between two requests of a run")?, tenants(lab));
    job_of_tenants(lab, &format!("{TENANT}{WINDOW_ONLY}"));
    lab.run();
    // This is what another database's change leaves in the control row.
    let target = lab.target.connect();
    sandbox.before(START, move || {
        target.exec("UPDATE T SET V = NULL; UPDATE Processing SET CurrentToUtc = NULL, Reload = N'[]'");
        None
    });
    lab.run();
    lab.json(&["status", "--max-lag", "1h"]).exits(1);
    lab.run();
    assert_eq!(values(lab, "T"), "a1 a2");
    Ok(())
}

fn a_change_whose_answer_is_lost_is_made_once(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("cut a run at one statement")?;
    lab.seed_source(1);
    lab.source.exec("ALTER TABLE T ADD W nvarchar(50) NOT NULL DEFAULT N'w'");
    lab.run();
    lab.all_tables("rename = { V = 'W', W = 'V' }");
    sandbox.before("COMMIT TRANSACTION", || Some(Fault::CutAfter));
    let output = lab.run();
    assert_eq!((output.stderr.matches("sp_rename").count(), output.written("T")), (4, [0, 0, 0]));
    assert_eq!(lab.values("SELECT V, W FROM T"), "w v1");
    Ok(())
}

fn jobs_in_different_schemas_share_one_record(lab: &Lab) -> Outcome {
    lab.seed_source(1);
    for settings in ["", "rename = { V = 'W' }"] {
        job(lab, "EU", "east", settings);
        job(lab, "US", "west", settings);
        run(lab, "EU").exits(i32::from(!settings.is_empty()));
        run(lab, "US").exits(0);
    }
    assert_eq!(run(lab, "EU").exits(0).written("T"), [0, 0, 0]);
    assert_eq!(lab.values("SELECT W FROM T"), "v1 v1");
    assert_eq!([lab.target.count("east.StagecopyTargets"), lab.target.count("west.StagecopyTargets")], [1, 0]);

    if let Some(sandbox) = &lab.server.sandbox {
        sandbox.before("Record AS json FROM [east].[StagecopyTargets]", || Some(Fault::Error(229)));
        run(lab, "US").exits(1).says(&["needs SELECT and UPDATE on east.StagecopyTargets"]);
    }
    Ok(())
}

fn a_lost_record_is_written_anew(lab: &Lab) -> Outcome {
    lab.seed_source(1);
    for loss in ["SELECT 1", "DELETE FROM StagecopyTargets", "DROP TABLE StagecopyTargets"] {
        lab.target.exec(loss);
        for region in ["EU", "US"] {
            job(lab, region, "dbo", "rename = { V = 'W' }");
            assert_eq!(run(lab, region).exits(0).total("updated"), 0);
        }
    }
    // Each job has its claim again, and knows its columns.
    job(lab, "EU", "dbo", "");
    job(lab, "US", "dbo", "");
    run(lab, "US").exits(1).says(&["[jobs-disagree]"]);
    assert_eq!(run(lab, "EU").exits(0).total("updated"), 0);
    assert_eq!(lab.values("SELECT V FROM T"), "v1 v1");

    lab.target.exec("DELETE FROM StagecopyTargets");
    lab.all_tables("deletes = 'mirror'");
    lab.run_fails(&["belongs to another job"]);
    Ok(())
}

fn a_damaged_record_fails_its_table_alone(lab: &Lab) -> Outcome {
    lab.seed_source(1);
    with_second_table(std::slice::from_ref(&lab.source));
    lab.run();
    lab.target.exec("UPDATE StagecopyTargets SET Record = N'{' WHERE TargetTable = 'dbo.T'");
    let id = lab.target.text("SELECT ID FROM StagecopyTargets WHERE TargetTable = 'dbo.T'");
    assert_eq!(statuses(&lab.run_fails(&["record of its target is damaged", &id])), "failed ok");
    lab.target.exec(&format!("DELETE FROM StagecopyTargets WHERE ID = '{id}'"));
    assert_eq!(lab.run().total("inserted"), 0);
    Ok(())
}

fn a_job_that_gives_up_databases_leaves_none_behind(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    let settings = format!("{TENANT}load_column = 'LoadID'");
    let one_source = || {
        let job = lab.servers().replacen(&lab.source.name, &a.name, 1) + "[[table]]\nname = 'T'\n" + &settings;
        std::fs::write(lab.path("stagecopy.toml"), job).unwrap();
    };
    job_of_tenants(lab, &settings);
    lab.run();
    one_source();
    for command in ["check", "run"] {
        lab.json(&[command]).exits(1).says(&[&b.name, "Put `databases` back"]);
    }
    job_of_databases(lab, &format!("databases = ['{}_*']\nexcept = ['{}']", lab.source.name, b.name), &settings);
    lab.run();
    one_source();
    assert_eq!(lab.run().total("inserted"), 0);
    assert_eq!(values(lab, "T"), "a1 a2 b1 b2");
    Ok(())
}

fn a_database_that_comes_back_is_not_current_until_it_is_copied(lab: &Lab) -> Outcome {
    let [_a, b] = tenants(lab);
    job_of_tenants(lab, &format!("{TENANT}load_column = 'LoadID'"));
    lab.run();
    lab.json(&["retire", "--database", &b.name]).exits(0);
    job_of_databases(lab, &format!("databases = ['{}_a']", lab.source.name), TENANT);
    lab.json(&["reload", "--database", &b.name]).exits(2).says(&["add it to `databases`"]);
    job_of_tenants(lab, &format!("{TENANT}load_column = 'LoadID'"));
    lab.json(&["reload", "--database", &b.name]).exits(0);
    b.exec("ALTER TABLE T ADD Odd sql_variant");
    assert_eq!(statuses(&lab.json(&["run"]).exits(1)), "ok failed");
    assert_eq!(lab.target.count("LoadReady WHERE CurrentToUtc IS NULL"), 1);
    b.exec("ALTER TABLE T DROP COLUMN Odd");
    lab.run();
    assert_eq!(lab.target.count("LoadReady WHERE CurrentToUtc IS NULL"), 0);
    Ok(())
}
