//! What comes first in a run, and what a run does with too little time.

use std::time::Duration;

use stagecopy_sandbox::Fault;

use crate::lab::{Lab, OLD, Outcome, T};

tests![
    all_changes_come_before_any_audit,
    the_stalest_table_goes_first,
    a_statement_past_the_timeout_fails_only_its_table,
    a_conflict_does_not_wait_for_a_whole_table,
    a_source_that_is_restored_on_a_schedule_is_compared;
    slow:
    a_run_that_is_out_of_time_keeps_its_rows_and_exits_5,
    an_audit_that_is_cut_short_does_not_spoil_exit_0,
];

fn tables(lab: &Lab, names: &[&str]) {
    for name in names {
        lab.source.exec(&format!(
            "{}; INSERT INTO {name} VALUES (1, N'', {OLD})",
            T.replace("TABLE T ", &format!("TABLE {name} "))
        ));
    }
}

fn all_changes_come_before_any_audit(lab: &Lab) -> Outcome {
    tables(lab, &["A", "B", "C", "D", "E"]);
    lab.all_tables("[job]\nworkers = 2");
    lab.run();
    let log = lab.text(&["run", "-v"]).exits(0).stderr;
    assert_eq!(log.matches(": audit").count(), 5, "{log}");
    assert!(log.rfind(": window").unwrap() < log.find(": audit").unwrap(), "{log}");
    Ok(())
}

fn the_stalest_table_goes_first(lab: &Lab) -> Outcome {
    tables(lab, &["A", "B", "C"]);
    lab.all_tables("[job]\nworkers = 1");
    lab.run();
    lab.json(&["run", "A"]).exits(0);
    // A table that had its turn and did not finish must not keep the others from theirs.
    lab.all_tables("[[table]]\nname = 'B'\nwhere = '1 / (ID - ID) = 1'");
    lab.json(&["run", "B"]).exits(1);
    lab.all_tables("[job]\nworkers = 1");
    let log = lab.text(&["run", "-v"]).exits(0).stderr.to_lowercase();
    assert!(["c", "a", "b"].map(|table| log.find(&format!("dbo.{table}: start")).unwrap()).is_sorted(), "{log}");
    Ok(())
}

fn a_statement_past_the_timeout_fails_only_its_table(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    tables(lab, &["A", "B"]);
    lab.all_tables(&format!("[job]\nworkers = 1\ntimeout = '{}'", lab.time_limit(2.0)));
    sandbox.before("FROM [dbo].[A] AS t ORDER BY t.[ID] OFFSET", || Some(Fault::Silence));
    let output = lab.run_fails(&["dbo.A: [server-silent]"]);
    assert_eq!(output.table("B")["status"], "ok");
    Ok(())
}

fn a_run_that_is_out_of_time_keeps_its_rows_and_exits_5(lab: &Lab) -> Outcome {
    lab.seed_many(30_000);
    // At this rate the table takes two minutes, and is one batch.
    lab.all_tables("[job]\nmax_read_rate = '20kB/s'\nmax_time = '1h'");
    let output = lab.json(&["run", "--max-time", &lab.time_limit(4.0).to_string()]).exits(5);
    let kept = lab.target.count("T") as u64;
    assert!((1..30_000).contains(&kept), "{}", output.stdout);
    for result in [output, lab.json(&["status"])] {
        assert_eq!(result.table("T")["status"], "unfinished");
    }
    assert_eq!(lab.target.text("SELECT Outcome FROM LoadWindowControl"), "unfinished");
    lab.all_tables("");
    assert_eq!(lab.run_writes([30_000 - kept, 0, 0]).total("read"), 30_000 - kept);
    Ok(())
}

fn an_audit_that_is_cut_short_does_not_spoil_exit_0(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    lab.seed_many(12_000);
    lab.all_tables("audit = '1ms'");
    lab.run();
    sandbox.before("HASHBYTES", || Some(Fault::Silence));
    lab.json(&["run", "--max-time", &lab.time_limit(3.0).to_string()]).exits(0);
    lab.text(&["status"]).exits(0).says(&["OVERDUE"]);
    lab.run();
    assert_eq!(lab.json(&["status"]).table("T")["audit_overdue"], false);
    Ok(())
}

fn a_conflict_does_not_wait_for_a_whole_table(lab: &Lab) -> Outcome {
    lab.both(
        "CREATE TABLE Parent (ID int PRIMARY KEY, UpdateDT datetime); CREATE TABLE Large (ID int PRIMARY KEY, ParentID int REFERENCES Parent (ID));
         CREATE TABLE Small (ID int PRIMARY KEY, ParentID int REFERENCES Parent (ID), Pos int UNIQUE, UpdateDT datetime)",
    );
    lab.source.exec("INSERT INTO Small VALUES (1, NULL, 1, NULL)");
    lab.all_tables("[job]\nbatch_rows = 1");
    lab.run();
    lab.source.exec("UPDATE Small SET Pos = 2, UpdateDT = GETDATE(); INSERT INTO Small VALUES (2, NULL, 1, GETDATE())");
    lab.source.insert("Large", (0..20_000).map(|id| format!("{id}, NULL")));
    let mut run = lab.command(&["run"]).spawn().unwrap();
    crate::lab::wait_until(|| {
        std::thread::sleep(Duration::from_millis(50));
        lab.target.count("Small") == 2
    });
    let large = lab.target.count("Large");
    run.kill().unwrap();
    run.wait().unwrap();
    assert!(large < 20_000);
    Ok(())
}

fn a_source_that_is_restored_on_a_schedule_is_compared(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("play a restore")?;
    lab.seed(300);
    lab.all_tables("restored = 'compare'\naudit = 'off'");
    lab.run();
    lab.source.exec("UPDATE T SET V = N'older' WHERE ID = 1; DELETE FROM T WHERE ID = 300");
    sandbox.mark_restored(&lab.source.name);
    lab.run_writes([0, 1, 1]).says(&["restored"]);
    assert_eq!(lab.run().total("read"), 0);
    lab.source.exec("DELETE FROM T");
    sandbox.mark_restored(&lab.source.name);
    lab.run_fails(&["max_delete"]);
    Ok(())
}
