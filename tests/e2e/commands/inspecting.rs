//! `verify`, `check`, `plan`, `status` and `init`, and what every command prints.

use chrono::{TimeDelta, Utc};
use serde_json::json;

use crate::lab::{Lab, OLD, Outcome};

tests![
    verify_tells_lag_from_damage,
    check_lists_every_problem_with_its_fix,
    check_names_missing_permissions,
    a_new_view_needs_no_right_to_create_tables,
    plan_shows_order_mode_and_rows,
    looking_writes_nothing,
    status_shows_lag_and_errors,
    init_writes_a_job_that_runs,
    init_proposes_the_clock_that_the_stamps_prove,
    output_suits_a_scheduler,
    a_bad_login_or_port_is_exit_3,
    certificates_are_checked_by_default,
    plan_shows_deletes_the_audit_and_a_guard_that_would_trip,
    init_writes_a_few_lines_for_many_like_tables,
    check_warns_where_the_cost_matters_and_folds_like_findings,
    a_quiet_failure_prints_only_what_failed,
    verify_does_not_promise_deletes_that_a_guard_holds,
    status_speaks_prometheus,
    log_retention_prunes_only_old_runs,
];

fn verify_tells_lag_from_damage(lab: &Lab) -> Outcome {
    lab.seed(10);
    lab.all_tables("audit = 'off'");
    lab.run();
    lab.json(&["verify"]).exits(0);
    lab.source.exec(
        "UPDATE T SET V = N'new', UpdateDT = GETDATE() WHERE ID = 1; INSERT INTO T VALUES (11, N'', GETDATE(), NULL)",
    );
    lab.target.exec(&format!(
        "UPDATE T SET V = N'V2' WHERE ID = 2; DELETE FROM T WHERE ID = 3; INSERT INTO T VALUES (12, N'', {OLD})"
    ));
    let found = lab.json(&["verify", "t"]).exits(1).table("T");
    assert_eq!(["missing", "extra", "different", "lag", "damage"].map(|count| found[count].clone()), [2, 1, 2, 2, 2]);
    assert_eq!((&found["missing_keys"], &found["different_keys"]), (&json!(["3", "11"]), &json!(["1", "2"])));
    lab.text(&["verify"]).says(&["first extra keys: 12", "columns that differ: ", "UpdateDT", "--full"]);
    assert_eq!(lab.json(&["run", "--full"]).exits(0).written("T"), [2, 2, 1]);
    lab.json(&["verify"]).exits(0);
    Ok(())
}

fn check_lists_every_problem_with_its_fix(lab: &Lab) -> Outcome {
    lab.seed(1);
    lab.source.exec("CREATE TABLE Odd (Thing sql_variant); CREATE TABLE Drift (N int); CREATE TABLE Filtered (N int)");
    lab.target.exec("CREATE TABLE Drift (N smallint)");
    lab.target.exec("CREATE TRIGGER Watch ON T AFTER INSERT AS DELETE FROM Drift");
    lab.all_tables("[[table]]\nname = 'Filtered'\nwhere = 'Nonsense = 1'\n[[table]]\nname = 'Drift'\ncreate = false");
    let output = lab.json(&["check"]).exits(1).says(&[
        "Thing",
        "Watch",
        "Nonsense",
        "\"fix\":\"ALTER TABLE [dbo].[Drift] ALTER COLUMN [N] int",
    ]);
    assert_eq!(
        output.object()["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error").count(),
        4
    );
    Ok(())
}

fn check_names_missing_permissions(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("take a permission away")?;
    lab.seed(1);
    ["INSERT", "CREATE TABLE"].into_iter().for_each(|permission| sandbox.deny(permission));
    lab.text(&["check"]).exits(1).says(&["GRANT INSERT ON [dbo].[T] TO [", "GRANT CREATE TABLE TO ["]);
    Ok(())
}

fn a_new_view_needs_no_right_to_create_tables(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("take a permission away")?;
    lab.seed_source(1);
    lab.target.let_readers_pass_writers();
    lab.all_tables("history = 'history.*'\npublish = 'report.*'");
    lab.run();
    lab.target.exec("DROP VIEW report.T");
    sandbox.deny("CREATE TABLE");
    sandbox.deny("CREATE VIEW");
    let output = lab.text(&["check"]).exits(1).says(&["GRANT CREATE VIEW TO ["]);
    assert!(!output.stdout.contains("CREATE TABLE"), "{}", output.stdout);
    Ok(())
}

fn plan_shows_order_mode_and_rows(lab: &Lab) -> Outcome {
    lab.seed(7);
    lab.source.exec("CREATE TABLE A (T int REFERENCES T (ID))");
    let first = lab.json(&["plan"]).exits(0).object();
    assert_eq!(
        [&first["tables"][0]["mode"], &first["tables"][0]["rows"], &first["tables"][1]["why"]],
        [&json!("timestamp"), &json!(7), &json!("it has no key")]
    );
    lab.text(&["plan", "--sql"]).exits(0).says(&["first load", "CREATE TABLE [dbo].[A]", "UPDATE t SET"]);
    lab.run();
    lab.source.exec("UPDATE T SET UpdateDT = GETDATE() WHERE ID < 3");
    assert_eq!(lab.json(&["plan"]).exits(0).table("T")["rows"], 2);
    Ok(())
}

fn looking_writes_nothing(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY); INSERT INTO T VALUES (1)");
    for (command, code) in [("check", 0), ("plan", 0), ("status", 0), ("verify", 1)] {
        assert!(lab.json(&[command]).exits(code).object()["tables"].is_array());
    }
    assert_eq!(lab.target.count("sys.tables"), 0);
    Ok(())
}

fn status_shows_lag_and_errors(lab: &Lab) -> Outcome {
    lab.seed(1);
    lab.json(&["status", "--max-lag", "1h"]).exits(1);
    lab.run();
    let fresh = lab.json(&["status", "--max-lag", "1h"]).exits(0);
    assert_eq!(
        [&fresh.table("T")["status"], &fresh.table("T")["audit_percent"], &fresh.object()["runs"][0]["outcome"]],
        [&json!("ok"), &json!(100), &json!("ok")]
    );
    lab.target.exec("UPDATE Processing SET CurrentToUtc = DATEADD(hour, -3, CurrentToUtc)");
    lab.all_tables("where = 'Nonsense = 1'");
    lab.run_fails(&[]);
    lab.text(&["status"]).exits(0).says(&["failed", "3h", "Nonsense"]);
    lab.text(&["status", "--max-lag", "2h"]).exits(1).says(&["LATE"]);
    Ok(())
}

fn init_writes_a_job_that_runs(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, created_at datetime, ModifiedDate datetime); CREATE TABLE [it's.odd] (N int); INSERT INTO T (ID) VALUES (1)");
    let (source, target) = (lab.source.connection_string(), lab.target.connection_string());
    let init = ["init", "-c", "new.toml", "--source", &source, "--target", &target];
    lab.text(&init).exits(0).says(&["STAGECOPY_SOURCE_PASSWORD"]);
    let text = std::fs::read_to_string(lab.path("new.toml")).unwrap();
    let password = source
        .split(';')
        .filter_map(|pair| pair.split_once('='))
        .find(|(key, _)| ["password", "pwd"].contains(&key.to_lowercase().as_str()))
        .unwrap()
        .1;
    assert!(!text.contains(&format!("={password}")), "{text}");
    assert!(
        ["updated_at = \"modifieddate\"", "inserted_at = \"created_at\"", "name = \"dbo.*\""]
            .iter()
            .all(|line| text.to_lowercase().contains(line)),
        "{text}"
    );
    lab.text(&init).exits(2).says(&["exists already"]);

    let mut run = lab.command(&["run", "--json"]);
    run.env("STAGECOPY_CONFIG", "new.toml")
        .env("STAGECOPY_SOURCE_PASSWORD", password)
        .env("STAGECOPY_TARGET_PASSWORD", password);
    assert_eq!(crate::lab::Output::from(run.output().unwrap()).exits(0).table("T")["mode"], "timestamp");
    lab.assert_equal("T");
    Ok(())
}

fn init_proposes_the_clock_that_the_stamps_prove(lab: &Lab) -> Outcome {
    lab.sandbox("set its time zone")?.set_zone(chrono_tz::America::Chicago);
    lab.seed(1);
    lab.source.exec("UPDATE T SET UpdateDT = GETUTCDATE()");
    assert!(job_from_init(lab).contains("clock = \"utc\""));
    Ok(())
}

fn output_suits_a_scheduler(lab: &Lab) -> Outcome {
    lab.seed(1234);
    let plain = lab.text(&["run"]).exits(0).says(&["1,234", "1 of 1 tables ok"]);
    for line in plain.stderr.lines() {
        let at = chrono::DateTime::parse_from_rfc3339(line.split(' ').next().unwrap()).unwrap();
        assert!(Utc::now() - at.to_utc() < TimeDelta::hours(1) && !line.contains('\x1b'));
    }
    assert!(!plain.stderr.is_empty());
    let quiet = lab.text(&["run", "-q"]).exits(0);
    assert_eq!(quiet.stdout + &quiet.stderr, "");
    lab.source.exec("UPDATE T SET V = N'top secret', UpdateDT = GETDATE()");
    assert!(!lab.text(&["run", "-vv"]).exits(0).stderr.contains("top secret"));
    lab.all_tables("where = 'Nonsense = 1'");
    assert!(lab.text(&["run", "-q"]).exits(1).stderr.to_lowercase().contains("nonsense"));
    assert_eq!(lab.json(&["run", "--no-such-flag"]).exits(2).object()["status"], "failed");
    lab.json(&["run", "Tt"]).exits(2).says(&["did you mean `dbo.T`"]);
    lab.text(&["completions", "bash"]).exits(0).says(&["--allow-mass-delete"]);
    assert!(lab.json(&["completions", "bash"]).exits(0).object()["script"].is_string());
    Ok(())
}

fn with_source(lab: &Lab, more: &str) {
    let source = lab.source.connection_string();
    std::fs::write(
        lab.path("stagecopy.toml"),
        lab.servers().replacen(&source, &format!("{source};{more}"), 1) + "[[table]]\nname = 'T'",
    )
    .unwrap();
}

fn a_bad_login_or_port_is_exit_3(lab: &Lab) -> Outcome {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for (more, words) in [
        ("Password=not-this-one", "`Password`"),
        ("Database=nowhere", "`Database`"),
        (&format!("Server=127.0.0.1,{closed}"), "host and port"),
    ] {
        with_source(lab, more);
        for command in ["run", "check"] {
            let output = lab.json(&[command]).exits(3).says(&[words]);
            assert!(
                output.object()["status"] == "failed" && !(output.stdout + &output.stderr).contains("not-this-one")
            );
        }
    }
    assert_eq!(lab.target.rows("SELECT Outcome FROM LoadWindowControl"), [["failed"]; 3]);
    Ok(())
}

fn certificates_are_checked_by_default(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("hand out its CA")?;
    lab.seed(1);
    std::fs::write(lab.path("ca.pem"), sandbox.ca_pem()).unwrap();
    let checked = format!("Server=127.0.0.1,{};Trust Server Certificate=false", sandbox.port());
    for (more, code, words) in [
        ("", 3, "ServerCertificate="),
        ("Encrypt=Strict;TrustServerCertificate=true", 3, "certificate"),
        ("ServerCertificate=ca.pem", 3, "HostNameInCertificate"),
        ("ServerCertificate=missing.pem", 3, "missing.pem"),
        ("ServerCertificate=ca.pem;HostNameInCertificate=localhost", 0, "ok"),
        ("ServerCertificate=ca.pem;Host Name In Certificate=localhost;Encrypt=Strict", 0, "ok"),
        ("Encrypt=Optional;ApplicationIntent=ReadOnly", 0, "ok"),
    ] {
        with_source(lab, &format!("{checked};{more}"));
        lab.json(&["run"]).exits(code).says(&[words]);
    }
    Ok(())
}

fn plan_shows_deletes_the_audit_and_a_guard_that_would_trip(lab: &Lab) -> Outcome {
    lab.seed(300);
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID <= 7");
    let table = lab.json(&["plan"]).exits(0).table("T");
    assert_eq!([&table["deletes"], &table["audit_rows"]], [7, 300]);
    lab.text(&["plan", "--sql"]).exits(0).says(&["DELETE t FROM", "INSERT INTO", "UPDATE t SET"]);
    lab.source.exec("DELETE FROM T WHERE ID <= 200");
    lab.text(&["plan"]).exits(1).says(&["a run would fail", "200 of its 300 rows"]);
    lab.all_tables("deletes = 'keep'");
    assert!(!lab.text(&["plan", "--sql"]).exits(0).stdout.contains("DELETE t"));
    Ok(())
}

fn init_writes_a_few_lines_for_many_like_tables(lab: &Lab) -> Outcome {
    for i in 0..40 {
        lab.source.exec(&format!("CREATE TABLE T{i} (ID int PRIMARY KEY, ModifiedDate datetime)"));
    }
    lab.source.exec("CREATE TABLE Logins (ID int PRIMARY KEY, PasswordHash binary(32), LastUpdated datetime); CREATE TABLE Odd (Thing sql_variant)");
    let text = job_from_init(lab).to_lowercase();
    assert!(text.lines().count() <= 40 && !text.contains("\nmode"), "{text}");
    assert!(
        text.contains("\nexclude_columns = [\"passwordhash\"]") && text.contains("except = [\"dbo.odd\"]"),
        "{text}"
    );

    lab.job(&text[text.find("[defaults]").unwrap()..]);
    lab.source.exec("CREATE TABLE Later (ID int PRIMARY KEY, ModifiedDate datetime)");
    let plan = lab.json(&["plan"]).exits(0);
    assert_eq!(["T7", "Logins", "Later"].map(|table| plan.table(table)["mode"].clone()), ["timestamp"; 3]);
    Ok(())
}

fn check_warns_where_the_cost_matters_and_folds_like_findings(lab: &Lab) -> Outcome {
    lab.seed_many(10_100);
    for (table, rows) in [
        ("Tiny", "SELECT * FROM T WHERE ID < 4"),
        ("Vast", "SELECT * FROM T UNION ALL SELECT -ID, V, InsertDT, UpdateDT FROM T"),
    ] {
        lab.source.exec(&format!(
            "{}; INSERT INTO {table} {rows}",
            crate::lab::T.replace("TABLE T ", &format!("TABLE {table} "))
        ));
    }
    lab.source.exec("CREATE TABLE Plain (ID int PRIMARY KEY, ModifiedDate datetime); CREATE TABLE Forgotten (N int)");
    lab.job(&["T", "Tiny", "Vast", "Plain"].map(|table| format!("[[table]]\nname = '{table}'\n")).concat());
    lab.run();
    let output =
        lab.json(&["check"]).exits(0).says(&["CREATE INDEX", "updated_at = \\\"ModifiedDate\\\"", "Forgotten"]);
    let findings = output.object()["findings"].as_array().unwrap().clone();
    let warned: Vec<_> = findings
        .iter()
        .filter(|f| f["severity"] == "warning")
        .map(|f| f["subject"].as_str().unwrap().to_lowercase())
        .collect();
    assert_eq!(warned, ["dbo.vast, dbo.t"]);
    Ok(())
}

fn a_quiet_failure_prints_only_what_failed(lab: &Lab) -> Outcome {
    lab.both(crate::copying::constraints::FAMILY);
    lab.seed(1);
    lab.all_tables("[[table]]\nname = 'Parent'\nwhere = 'Nonsense = 1'");
    let output = lab.text(&["run", "-q"]).exits(1).says(&[
        "2 of 3 tables",
        "stagecopy.toml",
        &lab.source.name,
        &lab.target.name,
        "load 1",
    ]);
    let lines: Vec<_> = output.stderr.lines().map(str::to_lowercase).collect();
    assert!(
        output.stdout.is_empty() && lines.len() == 5 && lines[1].contains("nonsense") && lines[2] == "    dbo.parent",
        "{lines:#?}"
    );

    let (run, status) = (lab.json(&["run"]), lab.json(&["status"]));
    for table in ["Parent", "A_Child", "T"] {
        assert_eq!(run.table(table)["status"], status.table(table)["status"]);
    }
    Ok(())
}

fn verify_does_not_promise_deletes_that_a_guard_holds(lab: &Lab) -> Outcome {
    lab.seed(300);
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID > 290");
    lab.text(&["verify"]).exits(1).says(&["0 of 1 tables equal, 290 rows compared", "deletes the extra rows"]);
    lab.source.exec("DELETE FROM T WHERE ID > 100");
    let output = lab.text(&["verify"]).exits(1).says(&["will not delete", "max_delete"]);
    assert!(!output.stdout.contains("deletes the extra rows"));
    Ok(())
}

fn status_speaks_prometheus(lab: &Lab) -> Outcome {
    lab.seed(3);
    lab.source.exec("CREATE TABLE [a\\b] (Thing sql_variant)");
    lab.run_fails(&["sql_variant"]);
    let output = lab.text(&["status", "--prometheus"]).exits(0).says(&[
        "# TYPE stagecopy_table_lag_seconds gauge\n",
        "stagecopy_table_lag_seconds{copy_job=\"dbo.Processing\",table=\"dbo.a\\\\b\"} +Inf\n",
        "stagecopy_table_last_run_success{copy_job=\"dbo.Processing\",table=\"dbo.a\\\\b\"} 0\n",
        "stagecopy_table_last_run_success{copy_job=\"dbo.Processing\",table=\"dbo.T\"} 1\n",
        "stagecopy_table_last_run_inserted_rows{copy_job=\"dbo.Processing\",table=\"dbo.T\"} 3\n",
        "stagecopy_table_rows{copy_job=\"dbo.Processing\",table=\"dbo.T\"} 3\n",
        "stagecopy_table_last_run_duration_seconds{copy_job=\"dbo.Processing\",table=\"dbo.T\"} ",
        "stagecopy_table_audit_age_seconds{copy_job=\"dbo.Processing\",table=\"dbo.T\"} ",
    ]);
    let starts = ["# ", "stagecopy_table_", "stagecopy_job_"];
    assert!(output.stdout.lines().all(|line| starts.iter().any(|start| line.starts_with(start))));
    Ok(())
}

fn log_retention_prunes_only_old_runs(lab: &Lab) -> Outcome {
    lab.seed(1);
    lab.all_tables("[job]\nlog_retention = '90d'");
    for days in [89, 2] {
        lab.run();
        lab.target.exec(&format!("UPDATE LoadWindowControl SET StartedUtc = DATEADD(day, -{days}, StartedUtc)"));
    }
    assert_eq!(lab.target.count("ProcessingLog"), 2);
    lab.run();
    assert_eq!(lab.target.rows("SELECT LoadID FROM ProcessingLog ORDER BY LoadID"), [["2"], ["3"]]);
    Ok(())
}

/// Runs `init`, and returns the job file that it wrote as `new.toml`.
fn job_from_init(lab: &Lab) -> String {
    let (source, target) = (lab.source.connection_string(), lab.target.connection_string());
    lab.text(&["init", "-c", "new.toml", "--source", &source, "--target", &target]).exits(0);
    std::fs::read_to_string(lab.path("new.toml")).unwrap()
}
