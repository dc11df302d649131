//! What the source's owner can ask for, and what a run's statements look like to the source.

use std::{process::Child, time::Duration};

use stagecopy_sandbox::Sandbox;

use crate::lab::{Lab, OLD, Outcome, Output, T, WINDOW_ONLY, wait_until};

tests![
    nothing_is_read_while_pause_when_holds,
    a_pause_when_that_fails_is_no_answer,
    max_busy_rests_between_statements,
    every_read_of_the_source_has_its_max_dop,
    a_run_gives_a_receipt,
    check_names_the_dearest_tables,
    a_locking_window_reads_its_keys_first,
    key_lists_have_few_lengths,
    a_dense_key_is_split_without_counting,
    text_of_up_to_4000_characters_needs_no_max,
    quiet_small_tables_share_their_requests,
    added_columns_go_into_a_plain_bulk_load;
    slow:
    a_snapshot_does_not_sit_through_a_long_pause,
    a_pause_ends_a_load_between_two_batches,
    verify_and_copy_wait_for_a_pause,
    a_pause_counts_against_max_time,
];

const PAUSE: &str = "pause_when = 'EXISTS (SELECT 1 FROM Maintenance)'";

fn paused(lab: &Lab, rows: i64, more: &str) {
    lab.seed(rows);
    lab.source.exec("CREATE TABLE Maintenance (N int); INSERT INTO Maintenance VALUES (1)");
    lab.job(&format!("[[table]]\nname = 'T'\n[job]\n{PAUSE}\n{more}"));
}

fn start(lab: &Lab, args: &[&str]) -> Child {
    lab.command(args).spawn().unwrap()
}

fn end_pause(lab: &Lab, command: Child) -> Output {
    lab.source.exec("DELETE FROM Maintenance");
    Output::from(command.wait_with_output().unwrap()).exits(0).says(&["paused, since", "no longer holds"])
}

fn pause_in_the_first_batch(lab: &Lab, sandbox: &Sandbox) {
    let owner = lab.source.connect();
    let until_it_asks_again = Duration::from_secs(3) + lab.time_limit(1.0).0;
    sandbox.before("INSERT BULK", move || {
        owner.exec("INSERT INTO Maintenance VALUES (1)");
        std::thread::sleep(until_it_asks_again);
        None
    });
}

fn status_shows_the_pause(lab: &Lab) -> bool {
    lab.json(&["status"]).object()["paused"] == true
}

/// Lists the reads of the source's table `T` since this request. Its target has to have another name.
fn reads_of_t(sandbox: &Sandbox, first: u64) -> Vec<String> {
    sandbox.statements_since(first).into_iter().filter(|text| text.contains("FROM [dbo].[T]")).collect()
}

fn nothing_is_read_while_pause_when_holds(lab: &Lab) -> Outcome {
    paused(lab, 3, "");
    lab.text(&["check"]).exits(0).says(&["pause_when holds now"]);
    let run = start(lab, &["run"]);
    wait_until(|| status_shows_the_pause(lab));
    lab.text(&["status", "--prometheus"]).says(&["stagecopy_job_paused{copy_job=\"dbo.Processing\"} 1"]);
    assert_eq!(lab.target.count("T"), 0);
    end_pause(lab, run);
    lab.assert_equal("T");
    wait_until(|| !status_shows_the_pause(lab));
    Ok(())
}

fn a_pause_ends_a_load_between_two_batches(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("show what a run has sent")?;
    paused(lab, 50, "batch_rows = 1\nworkers = 1");
    lab.source.exec("DELETE FROM Maintenance");
    pause_in_the_first_batch(lab, sandbox);
    let run = start(lab, &["run"]);
    wait_until(|| lab.target.count("T") > 0 && status_shows_the_pause(lab));
    std::thread::sleep(Duration::from_millis(500));
    let first = sandbox.requests();
    wait_until(|| sandbox.statements_since(first).iter().any(|text| text.contains("Maintenance")));
    assert_eq!((reads_of_t(sandbox, first), lab.target.count("sys.dm_tran_session_transactions")), (Vec::new(), 0));
    assert!(lab.target.count("T") < 50);
    end_pause(lab, run);
    lab.assert_equal("T");
    Ok(())
}

fn a_pause_counts_against_max_time(lab: &Lab) -> Outcome {
    paused(lab, 1, "");
    lab.source.exec("DELETE FROM Maintenance");
    lab.run();
    lab.source.exec("INSERT INTO Maintenance VALUES (1)");
    lab.json(&["run", "--max-time", &lab.time_limit(3.0).to_string()])
        .exits(5)
        .says(&["pause_when has held the run up"]);
    assert_eq!(lab.json(&["status"]).says(&["pause_when"]).table("T")["status"], "unfinished");
    Ok(())
}

fn a_pause_when_that_fails_is_no_answer(lab: &Lab) -> Outcome {
    paused(lab, 1, "");
    lab.source.exec("DROP TABLE Maintenance");
    for command in ["run", "verify", "check"] {
        lab.json(&[command]).exits(1).says(&["cannot evaluate `pause_when`", "Maintenance"]);
    }
    assert_eq!(lab.target.count("T"), 0);
    Ok(())
}

fn verify_and_copy_wait_for_a_pause(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("show what a run has sent")?;
    paused(lab, 0, "");
    for args in [&["verify"][..], &["copy", "--query", "SELECT * FROM [dbo].[T]", "--into", "Copy"]] {
        lab.source.exec("INSERT INTO Maintenance VALUES (1)");
        let (first, command) = (sandbox.requests(), start(lab, args));
        wait_until(|| sandbox.statements_since(first).iter().filter(|text| text.contains("Maintenance")).count() > 1);
        assert_eq!(reads_of_t(sandbox, first), Vec::<String>::new());
        end_pause(lab, command);
    }
    Ok(())
}

fn max_busy_rests_between_statements(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("make a request slow")?;
    lab.seed(1);
    lab.all_tables("[job]\nmax_busy = '10%'");
    sandbox.before("SYSDATETIMEOFFSET", || {
        std::thread::sleep(Duration::from_millis(200));
        None
    });
    // A rest can only make a run longer, so this holds on a machine of any speed.
    assert!(lab.run().object()["seconds"].as_f64().unwrap() >= 2.0);
    Ok(())
}

fn every_read_of_the_source_has_its_max_dop(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("show what a run has sent")?;
    lab.seed_source(5);
    for (step, (setting, hint)) in
        [("", Some("MAXDOP 1")), ("max_dop = 3", Some("MAXDOP 3")), ("max_dop = 0", None)].into_iter().enumerate()
    {
        lab.source.exec(&format!("DELETE FROM T WHERE ID = {step}"));
        lab.all_tables(&format!("target = 'Copy'\n[job]\n{setting}"));
        let first = sandbox.requests();
        for args in [&["run"][..], &["verify"], &["copy", "--query", "SELECT ID FROM [dbo].[T];", "--into", "Once"]] {
            lab.json(args).exits(0);
        }
        let reads = reads_of_t(sandbox, first);
        assert!(
            reads.len() >= 3
                && reads.iter().all(|text| hint.map_or(!text.contains("MAXDOP"), |hint| text.contains(hint))),
            "{reads:#?}"
        );
    }
    Ok(())
}

fn a_run_gives_a_receipt(lab: &Lab) -> Outcome {
    lab.seed(3);
    let run = lab.json(&["run", "-vv"]).exits(0).says(&["source: SELECT TOP", "target: UPDATE"]);
    let (whole, table) =
        (run.object()["source_seconds"].as_f64().unwrap(), run.table("T")["source_seconds"].as_f64().unwrap());
    assert!(0.0 < table && table < whole, "{}", run.stdout);
    assert_eq!(lab.target.int("SELECT SourceMilliseconds FROM ProcessingLog"), (table * 1000.0) as i64);
    let metrics = lab
        .text(&["status", "--prometheus"])
        .says(&["stagecopy_table_last_run_source_seconds{", "stagecopy_job_last_run_source_seconds{"]);
    if lab.server.sandbox.is_some() {
        assert_eq!(
            lab.target.int("SELECT SourceLogicalReads FROM LoadWindowControl") as u64,
            run.number("source_logical_reads")
        );
        metrics.says(&["stagecopy_job_last_run_source_cpu_seconds{", "stagecopy_job_last_run_source_logical_reads{"]);
    }
    Ok(())
}

fn check_names_the_dearest_tables(lab: &Lab) -> Outcome {
    lab.seed_many(50_000);
    lab.run();
    lab.text(&["check"]).says(&["dbo.T: it is among the dearest", "the last run took", "an index on each column"]);
    Ok(())
}

fn a_locking_window_reads_its_keys_first(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("show what a run has sent")?;
    lab.seed_many(4500);
    lab.source.exec("CREATE INDEX U ON T (UpdateDT); CREATE INDEX I ON T (InsertDT)");
    lab.source.exec(&format!("ALTER DATABASE {} SET READ_COMMITTED_SNAPSHOT OFF", lab.source.name));
    lab.all_tables(&format!("target = 'Copy'\nwhere = 'ID <> 7'\n{WINDOW_ONLY}"));
    lab.run();
    lab.source.exec("UPDATE T SET V = N'new', UpdateDT = GETDATE()");
    let first = sandbox.requests();
    assert_eq!(lab.run().written("T"), [0, 4499, 0]);
    let reads = reads_of_t(sandbox, first);
    let of_rows: Vec<_> =
        reads.iter().filter(|text| text.contains("t.[V]") && !text.contains(" OR (t.[InsertDT] >=")).collect();
    assert!(of_rows.len() == 3 && of_rows.iter().all(|text| text.contains("t.[ID] IN (")), "{}", of_rows.len());
    Ok(())
}

fn key_lists_have_few_lengths(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("show what a run has sent")?;
    lab.seed_source(300);
    lab.all_tables("target = 'Copy'\nmode = 'compare'");
    lab.run();
    let first = sandbox.requests();
    for changed in 9..15 {
        lab.source.exec(&format!("UPDATE T SET V = N'{changed}' WHERE ID <= {changed}"));
        assert_eq!(lab.run().written("T"), [0, changed, 0]);
    }
    let mut lookups = reads_of_t(sandbox, first);
    lookups.retain(|text| text.contains(" IN ("));
    assert!(lookups.len() == 6 && lookups.iter().all(|text| *text == lookups[0]), "{lookups:#?}");
    Ok(())
}

fn a_dense_key_is_split_without_counting(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("show what a run has sent")?;
    for (rows, change, spared_by) in
        [(2000, "SELECT 1", "ORDER BY t.[ID] DESC"), (200_100, "INSERT INTO T (ID) VALUES (1000000000)", "TABLESAMPLE")]
    {
        let lab = lab.another();
        lab.seed_many(rows);
        lab.source.exec(change);
        lab.all_tables(&format!("target = 'Copy'\n[job]\nbatch_rows = {}", rows / 2));
        let first = sandbox.requests();
        assert_eq!(lab.text(&["run", "-v"]).exits(0).stderr.matches("bulk-copy new rows").count(), 4);
        let reads = reads_of_t(sandbox, first);
        assert!(reads.iter().any(|text| text.contains(spared_by)));
        assert!(reads.iter().all(|text| !text.contains("OFFSET") || text.contains("OFFSET 0 ROWS")));
        assert_eq!(lab.target.count("Copy"), lab.source.count("T"));
    }
    Ok(())
}

fn text_of_up_to_4000_characters_needs_no_max(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("show what a run has sent")?;
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, A nvarchar(3000), B nvarchar(4000), C nchar(2001))");
    lab.source
        .exec("INSERT INTO T VALUES (1, REPLICATE(N'é', 3000), REPLICATE(N'x', 4000), N'c'), (2, N'', NULL, NULL)");
    let first = sandbox.requests();
    lab.run_writes([2, 0, 0]);
    lab.source.exec("UPDATE T SET B = LEFT(B, 3999) + N'X' WHERE ID = 1");
    lab.run_writes([0, 1, 0]);
    assert!(reads_of_t(sandbox, first).iter().all(|text| !text.contains("(max)") && !text.contains("COALESCE(0x")));
    Ok(())
}

fn quiet_small_tables_share_their_requests(lab: &Lab) -> Outcome {
    let quiet_requests = |tables: std::ops::Range<u64>| {
        for i in tables {
            lab.source.exec(&format!(
                "{}; INSERT INTO T{i} VALUES (1, N'a', {OLD}), (2, N'b', {OLD})",
                T.replace("TABLE T ", &format!("TABLE T{i} "))
            ));
        }
        lab.all_tables("load_column = 'LoadID'\nconstants = { Region = 'EU' }\n[job]\nworkers = 1");
        lab.run();
        lab.run().number("requests")
    };
    let (few, more) = (quiet_requests(0..8), quiet_requests(8..20));
    assert!(more <= few + 2, "{few} requests for 8 tables, {more} for 20");
    lab.source.exec("UPDATE T3 SET V = N'A' WHERE ID = 1; DELETE FROM T4 WHERE ID = 1; INSERT INTO T5 (ID) VALUES (3)");
    let run = lab.run();
    assert_eq!(["T3", "T4", "T5", "T6"].map(|table| run.written(table)), [[0, 1, 0], [0, 0, 1], [1, 0, 0], [0; 3]]);
    assert_eq!(
        (run.table("T6")["audited"].as_u64(), lab.target.count("LoadReady WHERE CompleteThroughLoadID = 5")),
        (Some(2), 20)
    );
    Ok(())
}

fn added_columns_go_into_a_plain_bulk_load(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, Body nvarchar(max)); INSERT INTO T VALUES (1, N'a'), (2, REPLICATE(CAST(N'x' AS nvarchar(max)), 40000))");
    lab.all_tables("load_column = 'LoadID'\ndeletes = 'mark'\nconstants = { Region = 'EU', Shop = 7 }");
    assert!(!lab.text(&["run", "-vv"]).exits(0).stderr.contains("#work"));
    assert_eq!(
        lab.values("SELECT ID, Region, Shop, LoadID FROM T WHERE DeletedDT IS NULL ORDER BY ID"),
        "1 EU 7 1 2 EU 7 1"
    );
    // With every row marked, the next load has to bring them back.
    lab.source.exec("DELETE FROM T");
    lab.run();
    lab.source.exec("INSERT INTO T VALUES (1, N'back')");
    assert_eq!(lab.run().written("T"), [1, 0, 0]);
    assert_eq!(lab.values("SELECT ID FROM T WHERE DeletedDT IS NULL"), "1");
    Ok(())
}

fn a_snapshot_does_not_sit_through_a_long_pause(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("act between two requests of a run")?;
    paused(lab, 50, "batch_rows = 1\nsnapshot = true");
    lab.source.exec("DELETE FROM Maintenance");
    lab.source.exec(&format!("ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON", lab.source.name));
    pause_in_the_first_batch(lab, sandbox);
    lab.json(&["run"]).exits(5).says(&["pause_when has held the run up"]);
    lab.source.exec("DELETE FROM Maintenance");
    lab.run();
    lab.assert_equal("T");
    Ok(())
}
