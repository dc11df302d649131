//! What can be seen of a run while it is going, and how other commands wait for it.

use std::{
    io::{BufRead, BufReader},
    process::Child,
};

use serde_json::Value;
use stagecopy_kit::Kind;
use stagecopy_sandbox::Fault;

use crate::{
    lab::{Lab, Outcome, Output, wait_until},
    running::every::Rounds,
    running::interrupts::{kill, need_signals},
    sharing::many_databases::{TENANT, job_of_tenants, tenants},
};

tests![
    a_real_lock_is_traced_to_its_session,
    a_run_that_hangs_before_its_load_is_shown,
    a_quiet_run_asks_for_no_blocker_and_tells_of_no_table,
    status_lists_the_databases_that_need_attention;
    slow:
    a_silent_statement_is_shown_and_logged_with_its_blocker,
    each_command_waits_for_the_lock_as_long_as_it_is_told,
    busy_rounds_let_a_waiting_command_in,
];

/// Waits until `status` shows a piece of work for which this holds, and returns all that it says of the run.
fn running_with(lab: &Lab, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut running = Value::Null;
    wait_until(|| {
        running = lab.json(&["status"]).exits(0).object()["running"].clone();
        running["tables"].as_array().is_some_and(|tables| tables.iter().any(&is_wanted))
    });
    running
}

/// Reads a command's log up to the first line with these words, and returns that line.
fn logged(command: &mut Child, words: &str) -> String {
    let mut lines = BufReader::new(command.stderr.as_mut().unwrap()).lines();
    lines.find_map(|line| line.ok().filter(|line| line.contains(words))).expect(words)
}

fn a_silent_statement_is_shown_and_logged_with_its_blocker(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("keep silent on a given request")?;
    let [a] = tenants(lab);
    job_of_tenants(lab, TENANT);
    lab.run();
    assert_eq!(lab.json(&["status"]).object()["running"], Value::Null);
    crate::sharing::many_databases::change(&a, "new");
    let (sender, is_silent) = std::sync::mpsc::channel();
    sandbox.before("t.[UpdateDT] >", move || {
        sender.send(()).unwrap();
        Some(Fault::Silence)
    });
    let mut run = lab.command(&["run"]).spawn().unwrap();
    is_silent.recv().unwrap();
    let answer_next_look = || {
        let (sender, is_answered) = std::sync::mpsc::channel();
        sandbox.before("blocking_session_id", move || {
            sender.send(()).unwrap();
            Some(Fault::Answer("SELECT 83 AS session_id, N'app' AS [login], N'web2' AS host, N'Billing' AS program"))
        });
        is_answered.recv().unwrap();
    };
    answer_next_look();

    let running = running_with(lab, |table| table["blocked_by"]["session_id"] == 83);
    let table = &running["tables"][0];
    assert_eq!(
        [&table["database"], &table["name"], &table["step"], &running["command"]],
        [&a.name, "dbo.T", "changes", "run"]
    );
    assert!(running["process_id"] == run.id() && table["since"].as_str() >= running["started"].as_str(), "{running}");
    let holder = format!("`run` on {} (process {}", running["host"].as_str().unwrap(), run.id());
    let blocked = "blocked by session 83 in the source, login app, host web2, program Billing";
    lab.text(&["status"]).exits(0).says(&[
        &format!("running: {holder}"),
        &format!("dbo.T in {}: changes for ", a.name),
        blocked,
    ]);
    lab.text(&["run"]).exits(4).says(&["[job-busy]", &holder]);

    answer_next_look();
    answer_next_look();
    let line = logged(&mut run, "silent");
    let expected = format!("dbo.T: a statement has been silent for 30s on the source, {} on 127.0.0.1", a.name);
    assert!(line.contains(&expected) && line.ends_with(blocked), "{line}");
    kill(run);
    wait_until(|| lab.json(&["status"]).object()["running"].is_null());
    Ok(())
}

fn a_real_lock_is_traced_to_its_session(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Sandbox, "does not say who blocks whom")?;
    lab.seed(2);
    lab.target.let_readers_pass_writers();
    lab.run();
    lab.source.exec("UPDATE T SET V = N'new', UpdateDT = GETDATE()");
    let writer = lab.target.connect();
    writer.exec("BEGIN TRANSACTION; UPDATE T SET V = N'held'");
    let run = lab.command(&["run"]).spawn().unwrap();
    let running = running_with(lab, |table| !table["blocked_by"].is_null());
    let blocker = &running["tables"][0]["blocked_by"];
    assert!(blocker["session_id"] == writer.int("SELECT @@SPID") && blocker["server"] == "target", "{running}");
    writer.exec("ROLLBACK");
    Output::from(run.wait_with_output().unwrap()).exits(0);
    lab.assert_equal("T");
    Ok(())
}

fn a_run_that_hangs_before_its_load_is_shown(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("keep silent on a given request")?;
    lab.seed(2);
    lab.run();
    // A run that was killed has left its name, and its load open.
    lab.target.exec("UPDATE LoadWindowControl SET Outcome = 'running', FinishedUtc = NULL");
    sandbox.before("MIN_ACTIVE_ROWVERSION", || Some(Fault::Silence));
    let run = lab.command(&["run"]).spawn().unwrap();
    let running = running_with(lab, |work| work["step"] == "plan" && work["name"].is_null());
    assert_eq!(running["process_id"], run.id());
    assert_eq!(lab.json(&["status"]).object()["runs"][0]["outcome"], "interrupted");
    kill(run);
    Ok(())
}

fn a_quiet_run_asks_for_no_blocker_and_tells_of_no_table(lab: &Lab) -> Outcome {
    for table in 0..30 {
        lab.source.exec(&format!("CREATE TABLE T{table} (ID int PRIMARY KEY)"));
    }
    lab.run();
    let run = lab.json(&["run", "-vv"]).exits(0);
    let seconds = run.object()["seconds"].as_f64().unwrap() as usize;
    // Whatever a slow machine adds goes by the time, and not by the tables.
    let requests = run.stderr.split(" TRACE ").filter(|request| request.contains("[StagecopyLocks]")).count();
    assert!((2..=2 + seconds).contains(&requests), "{requests} in {seconds}s");
    assert!(run.stderr.matches("blocking_session_id").count() <= seconds);
    Ok(())
}

fn each_command_waits_for_the_lock_as_long_as_it_is_told(lab: &Lab) -> Outcome {
    lab.seed_source(1);
    lab.source.exec("CREATE TABLE Gone (ID int PRIMARY KEY); CREATE TABLE Closed (ID int)");
    lab.all_tables("except = 'Closed'\n[job]\npause_when = 'EXISTS (SELECT 1 FROM Closed)'");
    lab.run();
    lab.source.exec("DROP TABLE Gone");
    for (command, by_default) in [
        (&["retire", "Gone"][..], true),
        (&["forget", "Gone", "--yes"], true),
        (&["reload", "T"], true),
        (&["run"], false),
    ] {
        lab.source.exec("INSERT INTO Closed VALUES (1)");
        let holder = lab.command(&["run", "T"]).spawn().unwrap();
        wait_until(|| lab.json(&["status"]).object()["paused"] == true);
        let waiting = |period| [command, &["--wait", period]].concat();
        lab.text(&waiting("5 mintes")).exits(2).says(&["is not a period"]);
        lab.text(&waiting("0s")).exits(4).says(&[&format!("process {}", holder.id())]);
        lab.text(&waiting("2s")).exits(4).says(&["waiting up to 2s"]);
        if !by_default {
            assert!(!lab.text(command).exits(4).stderr.contains("waiting"));
            // Babelfish crashes after a few timeouts of `sp_getapplock` on one connection, so its wait has to be short.
            let limit =
                if lab.server.kind == Kind::Babelfish { "2s".to_owned() } else { lab.time_limit(2.0).to_string() };
            lab.text(&["run", "--wait", "1h", "--max-time", &limit]).exits(4);
            lab.text(&["forget", "T"]).exits(1).says(&["[not-retired]"]);
        }

        let mut waiter = lab.command(&if by_default { command.to_vec() } else { waiting("5m") }).spawn().unwrap();
        assert!(logged(&mut waiter, "waiting up to 5m").contains(&format!("process {}", holder.id())));
        lab.source.exec("DELETE FROM Closed");
        for command in [holder, waiter] {
            Output::from(command.wait_with_output().unwrap()).exits(0);
        }
    }
    assert_eq!(lab.target.count("Processing"), 1);
    Ok(())
}

fn busy_rounds_let_a_waiting_command_in(lab: &Lab) -> Outcome {
    need_signals()?;
    lab.seed_source(1);
    lab.run();
    // Each round takes longer than a command's first try, and the next is due at once.
    let link = lab.behind(stagecopy_kit::Quality { delay: std::time::Duration::from_millis(50), ..Default::default() });
    let rounds = Rounds::start(lab);
    let last_load = || lab.target.int("SELECT MAX(LoadID) FROM LoadWindowControl");
    for _ in 0..3 {
        let before = last_load();
        wait_until(|| last_load() > before);
        lab.text(&["reload", "T"]).exits(0);
        assert!(last_load() <= before + 3, "it has waited for {} rounds", last_load() - before);
    }
    assert!(!rounds.stop().stderr.contains("error"));
    drop(link);
    Ok(())
}

fn status_lists_the_databases_that_need_attention(lab: &Lab) -> Outcome {
    let [a, b, c, d, e] = tenants(lab);
    job_of_tenants(lab, TENANT);
    lab.run();
    assert!(!lab.text(&["status"]).stdout.contains("attention"));
    a.exec("ALTER TABLE T DROP COLUMN V");
    let names = [b, c, d, e].map(|database| database.name.clone());
    lab.run_fails(&["[database-gone]"]);
    let text = lab.text(&["status"]).stdout;
    let place = |words: &str| text.find(words).expect(&text);
    assert!(place("needs attention") < place("[database-gone]") && place("[database-gone]") < place("note: "));
    let in_need = text.lines().filter(|line| line.contains("  database-gone  "));
    assert_eq!(in_need.map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(), names);
    Ok(())
}
