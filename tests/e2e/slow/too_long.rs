//! Work that cannot be split, and does not fit into a run, says so and holds up no other table.

use chrono::{TimeDelta, Utc};
use stagecopy_sandbox::{Fault, Sandbox};

use crate::{
    lab::{Lab, Outcome, Output},
    sharing::many_databases::change,
};

tests![
    a_column_that_takes_too_long_to_widen,
    a_table_that_takes_too_long_to_replace,
    a_tail_that_takes_too_long_to_replace,
    a_table_with_no_key_that_takes_too_long_to_scan
];

/// `T` and `Other` are loaded, and `T` has these settings.
fn two_tables(lab: &Lab, settings: &str) {
    lab.seed_source(3);
    lab.source.exec("CREATE TABLE Other (ID int PRIMARY KEY)");
    let limit = lab.time_limit(3.0);
    lab.all_tables(&format!("[[table]]\nname = 'T'\n{settings}\n[job]\nmax_time = '{limit}'\nworkers = 2"));
    lab.run();
    change(&lab.source, "new");
}

/// The server never answers the statement with these words. The other table has to get its new row in every run.
fn cut_off_twice(lab: &Lab, sandbox: &Sandbox, words: &str) -> Output {
    let run = |id, code| {
        lab.source.exec(&format!("INSERT INTO Other VALUES ({id})"));
        let output = lab.json(&["run"]).exits(code);
        lab.assert_equal("Other");
        output
    };
    for (id, code, error) in [(1, 5, "out-of-time"), (2, 1, "too-long")] {
        sandbox.before(words, || Some(Fault::Silence));
        assert_eq!(run(id, code).table("T")["error_code"], error);
    }
    let first = sandbox.requests();
    let refused = run(3, 1).says(&["[too-long]", "max_time ("]);
    assert!(sandbox.statements_since(first).iter().all(|text| !text.contains(words)));
    assert_eq!(lab.values("SELECT V FROM T WHERE ID = 1"), "v1");
    refused
}

fn ends_well(lab: &Lab) {
    lab.run();
    lab.assert_equal("T");
    assert_eq!(lab.target.count("Processing WHERE CutOffs IS NOT NULL"), 0);
}

fn a_column_that_takes_too_long_to_widen(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    two_tables(lab, "");
    lab.source.exec("ALTER TABLE T ALTER COLUMN V nvarchar(max)");
    lab.text(&["check"]).exits(0).says(&["in a way that reads every row"]);
    lab.follow_command(&cut_off_twice(lab, sandbox, "ALTER COLUMN"), "T", "run --max-time");
    ends_well(lab);
    Ok(())
}

fn a_table_that_takes_too_long_to_replace(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    two_tables(lab, "mode = 'full'");
    cut_off_twice(lab, sandbox, "[c1] nvarchar(50)").says(&["Take `mode` out"]);
    sandbox.set_clock(Utc::now() + TimeDelta::hours(25));
    ends_well(lab);
    Ok(())
}

fn a_tail_that_takes_too_long_to_replace(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    two_tables(lab, "mode = 'tail'\ntail_column = 'ID'\ntail = 5\naudit = 'off'");
    cut_off_twice(lab, sandbox, "[c1] nvarchar(50)").says(&["its newest rows"]);
    lab.text(&["reload", "T"]).exits(0);
    ends_well(lab);
    Ok(())
}

fn a_table_with_no_key_that_takes_too_long_to_scan(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    two_tables(lab, "key = []");
    let refused = cut_off_twice(lab, sandbox, "AS bucket, hash FROM").says(&["index"]);
    lab.follow_command(&refused, "T", "run --max-time");
    ends_well(lab);
    Ok(())
}
