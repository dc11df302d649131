//! Nothing stands still, or is missed, without a word.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use stagecopy_kit::Quality;

use crate::{
    lab::{Lab, Outcome, WINDOW_ONLY, wait_until},
    running::every::Rounds,
    running::interrupts::need_signals,
    sharing::many_databases::{
        PUBLISH, TENANT, change, job_of_databases, job_of_tenants, statuses, tenant, tenants, values,
    },
};

tests![
    a_stamp_of_midnight_is_not_missed,
    a_stamp_of_midnight_is_not_missed_in_any_zone,
    a_database_in_except_is_retired_and_comes_back,
    a_database_that_no_pattern_matches_any_more_is_gone,
    a_database_that_was_never_opened_shows,
    a_database_whose_table_was_never_copied_shows,
    a_database_whose_only_table_is_retired_gets_its_new_one,
    a_damaged_view_is_an_alarm_until_a_run_mends_it,
    a_pause_stops_a_slow_batch,
    a_round_in_a_snapshot_finishes_its_compare,
    a_table_that_was_never_published_holds_back_no_view,
    a_cut_during_a_login_is_tried_again,
    a_table_that_has_drained_is_not_called_emptied,
];

const LOADS: &str = "load_column = 'LoadID'\n";

fn a_stamp_of_midnight_is_not_missed(lab: &Lab) -> Outcome {
    for ty in ["datetime", "datetime2(0)", "smalldatetime", "datetimeoffset"] {
        let lab = &lab.another();
        lab.source.exec(&format!(
            "CREATE TABLE T (ID int PRIMARY KEY, V int, UpdateDT {ty}); CREATE INDEX U ON T (UpdateDT)"
        ));
        lab.source.exec("INSERT INTO T VALUES (1, 0, '2020-01-01'), (2, 0, '2020-01-01')");
        lab.all_tables(WINDOW_ONLY);
        lab.run();
        for value in 1..=2 {
            lab.source.exec(&format!(
                "UPDATE T SET V = {value}, UpdateDT = CAST(CAST(GETDATE() AS date) AS datetime2) WHERE ID = 1"
            ));
            assert_eq!(lab.run_writes([0, 1, 0]).total("read"), 1, "{ty}");
        }
    }
    Ok(())
}

fn a_stamp_of_midnight_is_not_missed_in_any_zone(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("set its clock")?;
    let midnight = Utc::now().date_naive().and_time(chrono::NaiveTime::MIN).and_utc();
    for zone in [chrono_tz::America::Chicago, chrono_tz::Asia::Kolkata] {
        for (clock, now) in
            [("auto", "GETDATE()"), ("auto", "GETUTCDATE()"), ("server", "GETDATE()"), ("utc", "GETUTCDATE()")]
        {
            sandbox.set_zone(zone);
            sandbox.set_clock(midnight);
            let lab = &lab.another();
            lab.seed_source(1);
            lab.all_tables(&format!("{WINDOW_ONLY}clock = '{clock}'"));
            lab.run();
            for hours in [3, 9, 20, 23, 26] {
                sandbox.set_clock(midnight + TimeDelta::hours(hours));
                lab.source.exec(&format!("UPDATE T SET V = N'{hours}', UpdateDT = CAST({now} AS date)"));
                assert_eq!(lab.run().written("T"), [0, 1, 0], "{zone}, {clock}, {now} at {hours}");
            }
        }
    }
    Ok(())
}

fn ready(lab: &Lab) -> String {
    lab.values("SELECT CompleteThroughLoadID FROM LoadReady")
}

fn a_database_in_except_is_retired_and_comes_back(lab: &Lab) -> Outcome {
    let [_a, b] = tenants(lab);
    let settings = format!("{TENANT}{LOADS}");
    job_of_tenants(lab, &settings);
    lab.run();
    job_of_databases(lab, &format!("databases = '{}_*'\nexcept = '{}'", lab.source.name, b.name), &settings);
    change(&b, "new");
    lab.run().says(&["so it is retired"]);
    assert!(!lab.run().stdout.contains("retired"));
    assert_eq!([ready(lab), values(lab, "T")], ["3", "a1 a2 b1 b2"]);
    lab.text(&["status", "--max-lag", "1h"]).exits(0);

    job_of_tenants(lab, &settings);
    assert_eq!(statuses(&lab.run()), "ok ok");
    assert_eq!([ready(lab), values(lab, "T")], ["4", "a1 a2 new b2"]);
    Ok(())
}

fn a_database_that_no_pattern_matches_any_more_is_gone(lab: &Lab) -> Outcome {
    let [a, b] = tenants(lab);
    let settings = format!("{TENANT}{LOADS}");
    job_of_tenants(lab, &settings);
    lab.run();
    job_of_databases(lab, &format!("databases = '{}*'", a.name), &settings);
    for command in ["run", "check"] {
        lab.text(&[command]).exits(1).says(&["[database-gone]", &b.name]);
    }
    assert_eq!(lab.json(&["status"]).of(&b)["error_code"], "database-gone");
    job_of_tenants(lab, &settings);
    assert_eq!([statuses(&lab.run()), ready(lab)], ["ok ok", "3"]);
    Ok(())
}

fn is_ready(lab: &Lab) -> bool {
    lab.target.count("LoadReady WHERE CurrentToUtc IS NOT NULL") == 1
}

fn a_database_that_was_never_opened_shows(lab: &Lab) -> Outcome {
    let (sandbox, [_a, b]) = (lab.sandbox("take a database offline")?, tenants(lab));
    job_of_tenants(lab, &format!("{TENANT}{LOADS}"));
    sandbox.set_state(&b.name, "OFFLINE");
    lab.run_fails(&["[database-unavailable]"]);
    assert_eq!(lab.json(&["status", "--max-lag", "1h"]).exits(1).of(&b)["error_code"], "database-unavailable");
    lab.text(&["status", "--prometheus"]).says(&[&format!("database=\"{}\",table=\"*.*\"}} +Inf", b.name)]);
    assert!(!is_ready(lab));

    lab.text(&["retire", "--database", &b.name]).exits(0);
    lab.run();
    lab.text(&["status", "--max-lag", "1h"]).exits(0);
    assert!(is_ready(lab));
    sandbox.set_state(&b.name, "ONLINE");
    lab.text(&["reload", "--database", &b.name]).exits(0);
    assert_eq!(statuses(&lab.run()), "ok ok");
    assert!(is_ready(lab));
    Ok(())
}

fn a_database_whose_table_was_never_copied_shows(lab: &Lab) -> Outcome {
    let [_a, b] = tenants(lab);
    b.exec("ALTER TABLE T ADD Odd sql_variant");
    job_of_tenants(lab, &format!("{TENANT}{LOADS}"));
    lab.run_fails(&["[unsupported-type]"]);
    lab.text(&["status", "--max-lag", "1h"]).exits(1);
    assert!(!is_ready(lab));
    b.exec("ALTER TABLE T DROP COLUMN Odd");
    lab.run();
    assert!(is_ready(lab) && ready(lab) == "2");
    Ok(())
}

fn a_database_whose_only_table_is_retired_gets_its_new_one(lab: &Lab) -> Outcome {
    let all = tenants::<2>(lab);
    job_of_tenants(lab, TENANT);
    lab.run();
    for database in &all {
        database.exec("DROP TABLE T; CREATE TABLE U (ID int PRIMARY KEY); INSERT INTO U VALUES (1)");
    }
    lab.text(&["retire", "dbo.T"]).exits(0);
    lab.run();
    assert_eq!(lab.target.count("U"), 2);
    Ok(())
}

fn a_damaged_view_is_an_alarm_until_a_run_mends_it(lab: &Lab) -> Outcome {
    lab.target.let_readers_pass_writers();
    lab.seed_source(2);
    lab.all_tables(&format!("{PUBLISH}every = '1d'"));
    lab.run();
    let columns = "ViewName, ControlTable, ControlID, LoadID, CurrentToUtc";
    for damage in
        ["DROP VIEW report.T", &format!("INSERT INTO LoadPublished ({columns}) SELECT {columns} FROM LoadPublished")]
    {
        lab.target.exec(damage);
        let table = lab.json(&["status", "--max-lag", "1h"]).exits(1).table("T");
        assert!(table["error_code"] == "view-damaged" && table["published"]["load_id"].is_null(), "{table}");
        lab.run();
        assert_eq!(lab.values("SELECT V FROM report.T ORDER BY ID"), "v1 v2");
        lab.text(&["status", "--max-lag", "1h"]).exits(0);
    }
    Ok(())
}

/// At this rate, the table's one batch would take over a minute.
fn a_pause_stops_a_slow_batch(lab: &Lab) -> Outcome {
    lab.seed_many(90_000);
    lab.source.exec("CREATE TABLE Maintenance (N int)");
    let job = |rate| {
        lab.job(&format!("[[table]]\nname = 'T'\n[job]\npause_when = 'EXISTS (SELECT 1 FROM Maintenance)'\n{rate}"))
    };
    job("max_read_rate = '100kB/s'");
    let link = lab.behind(Quality::default());
    let mut run = lab.command(&["run"]).spawn().unwrap();
    wait_until(|| link.bytes() > 200_000);
    lab.source.exec("INSERT INTO Maintenance VALUES (1)");
    wait_until(|| lab.target.count("T") > 0);
    let committed = lab.target.count("T");
    std::thread::sleep(Duration::from_secs(1));
    assert!(committed < 90_000 && lab.target.count("T") == committed, "{committed}");

    run.kill().and(run.wait()).unwrap();
    wait_until(|| lab.json(&["status"]).object()["runs"][0]["outcome"] != "running");
    lab.source.exec("DELETE FROM Maintenance");
    job("");
    lab.run();
    assert_eq!(lab.target.count("T"), 90_000);
    Ok(())
}

fn a_round_in_a_snapshot_finishes_its_compare(lab: &Lab) -> Outcome {
    need_signals()?;
    let sandbox = lab.sandbox("slow one statement down")?;
    lab.source.exec(&format!("ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON", lab.source.name));
    // A compare is cut only between two ranges, of 100,000 rows each.
    lab.seed_many(100_100);
    lab.all_tables(&format!("{PUBLISH}mode = 'compare'\ncolumns = ['ID', 'V']\n[job]\nsnapshot = true"));
    lab.run();
    change(&lab.source, "new");
    sandbox.before("HASHBYTES", || {
        std::thread::sleep(Duration::from_secs(2));
        None
    });
    let rounds = Rounds::start(lab);
    wait_until(|| lab.values("SELECT LoadID FROM LoadPublished") != "1");
    rounds.stop();
    assert_eq!(lab.values("SELECT Outcome FROM LoadWindowControl WHERE LoadID = 2"), "ok");
    assert_eq!(lab.values("SELECT V FROM report.T WHERE ID = 1"), "new");
    Ok(())
}

fn a_table_that_was_never_published_holds_back_no_view(lab: &Lab) -> Outcome {
    lab.target.let_readers_pass_writers();
    lab.seed_many(30_000);
    lab.target.exec("DROP TABLE T");
    lab.source.exec("CREATE TABLE Small (ID int PRIMARY KEY)");
    lab.all_tables(&format!("{PUBLISH}except = 'dbo.T'"));
    lab.run();
    lab.source.exec("INSERT INTO Small VALUES (1)");
    lab.all_tables(&format!("{PUBLISH}[job]\nmax_time = '{}'\nworkers = 2\nbatch_rows = 10", lab.time_limit(4.0)));
    let _slow = lab.behind(Quality { delay: Duration::from_millis(5), ..Quality::default() });
    let output = lab.json(&["run"]).exits(5);
    assert_eq!(
        ["Small", "T"].map(|table| output.table(table)["published"].clone()),
        [true, false],
        "{}",
        output.stdout
    );
    assert_eq!([lab.target.count("report.Small"), lab.target.count("report.T")], [1, 0]);
    lab.all_tables(PUBLISH);
    lab.run();
    assert_eq!(lab.target.count("report.T"), 30_000);
    Ok(())
}

fn a_cut_during_a_login_is_tried_again(lab: &Lab) -> Outcome {
    let (sandbox, b) = (lab.sandbox("cut a login off")?, tenant(lab, "b"));
    job_of_tenants(lab, TENANT);
    sandbox.fail_logins(&b.name, 2, None);
    assert_eq!((statuses(&lab.run()).as_str(), sandbox.logins_left_to_fail()), ("ok", 0));
    Ok(())
}

fn a_table_that_has_drained_is_not_called_emptied(lab: &Lab) -> Outcome {
    lab.seed_source(3);
    lab.track(&["T"])?;
    lab.all_tables("mode = 'change_tracking'\naudit = 'off'");
    lab.run();
    change(&lab.source, "new");
    lab.run();
    lab.source.exec("DELETE FROM T");
    assert_eq!(lab.run().written("T"), [0, 0, 3]);
    assert_eq!(lab.json(&["status", "--max-lag", "1h"]).exits(0).table("T")["status"], "ok");
    Ok(())
}
