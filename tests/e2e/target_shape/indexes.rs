//! `indexes = "source"` and `storage`.

use stagecopy_kit::Kind;
use stagecopy_sandbox::Fault;

use crate::lab::{Lab, Outcome};

tests![
    the_sources_indexes_are_built_after_the_rows_and_followed,
    filters_and_directions_carry_over_through_rename,
    an_index_on_a_masked_or_missing_column_is_left_out,
    a_users_index_is_neither_doubled_nor_dropped,
    a_wider_column_takes_its_indexes_along,
    jobs_that_share_a_table_do_not_fight_over_its_indexes,
    a_build_that_readers_hold_up_fails_nothing,
    storage_is_set_changed_and_taken_back,
    a_storage_that_nobody_states_is_left_alone,
    jobs_that_disagree_on_storage_leave_it_alone,
    an_index_covers_through_a_view_what_it_covers_in_the_source,
    only_a_refused_build_is_left_to_the_user;
    slow:
    a_cut_build_stays_owed_and_resumes,
];

const SOURCE: &str = "indexes = 'source'\n";

fn orders(lab: &Lab) {
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, A int, B nvarchar(20), C int)");
    lab.source.insert("T", (1..=5).map(|id| format!("{id}, {id}, N'b{id}', {id}")));
    lab.source.exec("CREATE UNIQUE INDEX ByA ON T (A) INCLUDE (B)");
}

/// Lists the columns of each index but the key, with the included ones in brackets.
fn indexes(lab: &Lab) -> Vec<String> {
    let parts = lab.target.rows(
        "SELECT i.index_id, LOWER(CAST(c.name AS nvarchar(128))), x.is_included_column, x.is_descending_key FROM sys.indexes AS i \
         JOIN sys.index_columns AS x ON x.object_id = i.object_id AND x.index_id = i.index_id \
         JOIN sys.columns AS c ON c.object_id = x.object_id AND c.column_id = x.column_id \
         WHERE i.object_id = OBJECT_ID('T') AND i.is_primary_key = 0 ORDER BY i.index_id, x.is_included_column, x.key_ordinal, 2",
    );
    let column = |part: &Vec<String>| match (part[2].as_str(), part[3].as_str()) {
        ("1", _) => format!("({})", part[1]),
        (_, "1") => format!("-{}", part[1]),
        _ => part[1].clone(),
    };
    let index = |parts: &[Vec<String>]| parts.iter().map(column).collect::<Vec<_>>().join(" ");
    let mut all: Vec<_> = parts.chunk_by(|a, b| a[0] == b[0]).map(index).collect();
    all.sort();
    all
}

/// Runs, and says whether that has defined anything.
fn run_builds(lab: &Lab, args: &[&str]) -> bool {
    let log = lab.json(&[&["run"], args].concat()).exits(0).stderr;
    ["CREATE ", "ALTER ", "DROP ", "STATISTICS"].iter().any(|word| log.contains(word))
}

fn the_sources_indexes_are_built_after_the_rows_and_followed(lab: &Lab) -> Outcome {
    orders(lab);
    lab.all_tables(SOURCE);
    let log = lab.json(&["run", "-v"]).exits(0).stderr;
    assert!(log.find("bulk-copy new rows").unwrap() < log.find("CREATE INDEX").unwrap(), "{log}");
    assert_eq!(log.contains("UPDATE STATISTICS"), lab.server.kind != Kind::Babelfish);
    assert_eq!(indexes(lab), ["a (b)"]);
    assert!(!run_builds(lab, &[]));

    // Rows arrive in batches, so for a moment two may have one value.
    assert_eq!(lab.target.count("sys.indexes WHERE object_id = OBJECT_ID('T') AND is_unique = 1"), 1);
    lab.source.exec("DROP INDEX ByA ON T; CREATE INDEX ByC ON T (C, A)");
    assert_eq!(lab.run().total("read"), 5, "a new index is no reason for more than the mode's own reads");
    assert_eq!(indexes(lab), ["c a"]);
    lab.all_tables("");
    lab.run();
    assert_eq!(indexes(lab), [""; 0]);
    Ok(())
}

fn filters_and_directions_carry_over_through_rename(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "does not show an index's filter")?;
    orders(lab);
    lab.source.exec("CREATE INDEX Open ON T (C DESC, A) WHERE [A] > 1 AND [B] <> N'[A]'' ]'");
    for name in ["X", "Y]"] {
        lab.all_tables(&format!("{SOURCE}rename = {{ A = '{name}' }}"));
        lab.run();
        let lower = name.to_lowercase();
        assert_eq!(indexes(lab), [format!("-c {lower}"), format!("{lower} (b)")]);
        let filter = lab.values("SELECT filter_definition FROM sys.indexes WHERE has_filter = 1");
        assert!(filter.contains(&name[..1]) && filter.contains("N'[A]'' ]'"), "{filter}");
        assert!(!run_builds(lab, &[]));
        lab.source
            .exec("DROP INDEX Open ON T; CREATE INDEX Again ON T (C DESC, A) WHERE [A] > 1 AND [B] <> N'[A]'' ]'");
        assert!(!run_builds(lab, &[]), "another name is no other index");
        lab.source
            .exec("DROP INDEX Again ON T; CREATE INDEX Open ON T (C DESC, A) WHERE [A] > 1 AND [B] <> N'[A]'' ]'");
    }
    Ok(())
}

fn an_index_on_a_masked_or_missing_column_is_left_out(lab: &Lab) -> Outcome {
    orders(lab);
    lab.source.exec("CREATE INDEX ByC ON T (C); CREATE INDEX Kept ON T (A, ID)");
    lab.all_tables(SOURCE);
    lab.run();
    lab.all_tables(&format!("{SOURCE}expressions = {{ B = 'LEN(B)' }}\nexclude_columns = 'C'"));
    lab.text(&["reload", "T"]).exits(0);
    lab.text(&["plan"])
        .exits(0)
        .says(&["is left out, since an expression stands for B", "is left out, since C is not copied"]);
    lab.run();
    assert_eq!(indexes(lab), ["a id"]);
    Ok(())
}

fn a_users_index_is_neither_doubled_nor_dropped(lab: &Lab) -> Outcome {
    orders(lab);
    lab.run();
    lab.target.exec("CREATE INDEX Typed ON T (A) INCLUDE (B, C); CREATE INDEX scribbled_on ON T (C)");
    for settings in [SOURCE, ""] {
        lab.all_tables(settings);
        assert!(!run_builds(lab, &[]));
        assert_eq!(indexes(lab), ["a (b) (c)", "c"]);
    }
    Ok(())
}

fn a_wider_column_takes_its_indexes_along(lab: &Lab) -> Outcome {
    orders(lab);
    lab.all_tables(SOURCE);
    lab.run();
    lab.source.exec("DROP INDEX ByA ON T; ALTER TABLE T ALTER COLUMN A bigint");
    lab.source.exec("CREATE INDEX ByA ON T (A) INCLUDE (B); UPDATE T SET A = 5000000000 WHERE ID = 1");
    lab.run_writes([0, 1, 0]);
    assert_eq!(indexes(lab), ["a (b)"]);
    Ok(())
}

fn job(lab: &Lab, region: &str, settings: &str) {
    let job = format!(
        "[job]\ncontrol_table = 'dbo.{region}'\n[[table]]\nname = 'T'\nconstants = {{ Region = '{region}' }}\n{settings}"
    );
    std::fs::write(lab.path(region), lab.servers() + &job).unwrap();
}

fn jobs_that_share_a_table_do_not_fight_over_its_indexes(lab: &Lab) -> Outcome {
    orders(lab);
    for (eu, us, expected) in [(SOURCE, "", 1), (SOURCE, SOURCE, 1), ("", SOURCE, 1), ("", "", 0)] {
        job(lab, "EU", eu);
        job(lab, "US", us);
        let round = || ["EU", "US"].map(|region| run_builds(lab, &["-c", region]));
        round();
        assert_eq!(round(), [false; 2]);
        assert_eq!(indexes(lab), vec!["region a (b)"; expected]);
    }
    Ok(())
}

fn a_cut_build_stays_owed_and_resumes(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    orders(lab);
    lab.all_tables(SOURCE);
    for id in 6..8 {
        lab.source.exec(&format!("INSERT INTO T (ID, A) VALUES ({id}, {id})"));
        sandbox.before("RESUMABLE = ON", || Some(Fault::Silence));
        lab.json(&["run", "--max-time", &lab.time_limit(2.0).to_string()]).exits(0);
        lab.assert_equal("T");
        assert_eq!(lab.json(&["status"]).table("T")["owes"][0], "build an index");
    }
    sandbox.before("RESUMABLE = ON", || Some(Fault::CutAfter));
    lab.json(&["run", "--max-time", "1h"]).exits(0).says(&["WAIT_AT_LOW_PRIORITY"]);
    assert_eq!(indexes(lab), ["a (b)"]);
    assert!(!run_builds(lab, &[]));
    Ok(())
}

fn a_build_that_readers_hold_up_fails_nothing(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("refuse one statement")?;
    orders(lab);
    lab.all_tables(SOURCE);
    lab.run();
    lab.all_tables("");
    sandbox.before("SET LOCK_TIMEOUT 2000;\nDROP INDEX", || Some(Fault::Error(1222)));
    lab.run().says(&["readers have held the table"]);
    assert_eq!(indexes(lab), ["a (b)"]);
    lab.run();
    assert_eq!(indexes(lab), [""; 0]);
    Ok(())
}

/// The kind and the compression of the table and of each index.
fn storage(lab: &Lab) -> String {
    let kinds = "SELECT CASE WHEN i.type = 5 THEN 'COLUMNSTORE' ELSE p.data_compression_desc END FROM sys.indexes AS i \
        JOIN sys.partitions AS p ON p.object_id = i.object_id AND p.index_id = i.index_id WHERE i.object_id = OBJECT_ID('T')";
    lab.values(&format!("{kinds} ORDER BY CASE WHEN i.index_id < 2 THEN 0 ELSE 1 END, i.is_primary_key"))
}

fn storage_is_set_changed_and_taken_back(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "has no compression and no columnstore")?;
    orders(lab);
    lab.source.exec("ALTER TABLE T REBUILD WITH (DATA_COMPRESSION = ROW)");
    let steps = [
        ("storage = 'columnstore'", "COLUMNSTORE NONE NONE"),
        ("storage = 'page'", "PAGE PAGE"),
        ("storage = 'source'", "ROW NONE"),
        ("storage = 'columnstore'", "COLUMNSTORE NONE NONE"),
        ("", "NONE NONE"),
    ];
    for (step, (setting, expected)) in steps.into_iter().enumerate() {
        lab.all_tables(&format!("{SOURCE}{setting}"));
        assert_eq!(lab.text(&["plan"]).exits(0).stdout.contains("and is rebuilt to be"), step > 0);
        lab.source.exec("UPDATE T SET C = C + 1 WHERE ID = 1");
        lab.run_writes(if step == 0 { [5, 0, 0] } else { [0, 1, 0] });
        assert_eq!(storage(lab), expected);
        assert!(!run_builds(lab, &[]));
    }
    lab.source.exec("ALTER TABLE T ADD Document xml");
    lab.all_tables("storage = 'columnstore'");
    lab.run_fails(&["cannot hold the column Document"]);
    Ok(())
}

fn a_storage_that_nobody_states_is_left_alone(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "has no compression and no columnstore")?;
    orders(lab);
    lab.target.exec("CREATE TABLE T (ID int CONSTRAINT Mine PRIMARY KEY, A int, B nvarchar(20), C int) WITH (DATA_COMPRESSION = PAGE)");
    lab.run();
    assert_eq!(storage(lab), "PAGE");
    lab.all_tables("storage = 'columnstore'");
    lab.run_fails(&["which stagecopy did not make"]);
    lab.all_tables("storage = 'plain'");
    lab.run();
    assert_eq!(storage(lab), "NONE");
    Ok(())
}

fn jobs_that_disagree_on_storage_leave_it_alone(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "has no compression and no columnstore")?;
    orders(lab);
    for (eu, us, expected) in [("page", "plain", "PAGE"), ("plain", "plain", "NONE")] {
        for (region, storage) in [("EU", eu), ("US", us)].repeat(2) {
            job(lab, region, &format!("storage = '{storage}'"));
            run_builds(lab, &["-c", region]);
        }
        assert_eq!(storage(lab), expected);
        assert_eq!(lab.text(&["plan", "-c", "US"]).stdout.contains("the job of dbo.EU wants"), eu != us);
    }
    Ok(())
}

fn an_index_covers_through_a_view_what_it_covers_in_the_source(lab: &Lab) -> Outcome {
    orders(lab);
    lab.target.let_readers_pass_writers();
    let (kept, publish) = (format!("{SOURCE}history = 'history.*'\ndeletes = 'mark'\n"), "publish = 'report.*'");
    let (plain, covering) = ("region a (b)", "region a (b) (deleteddt) (loadid)");
    for (eu, us, expected) in [("", "", plain), (publish, "", covering), (publish, publish, covering), ("", "", plain)]
    {
        job(lab, "EU", &(kept.clone() + eu));
        job(lab, "US", &(kept.clone() + us));
        for (region, _) in [("EU", eu), ("US", us)].into_iter().filter(|(_, publish)| publish.is_empty()) {
            lab.json(&["reload", "T", "-c", region]).exits(0);
        }
        let round = || ["EU", "US"].map(|region| run_builds(lab, &["-c", region]));
        round();
        round();
        assert_eq!(round(), [false; 2]);
        assert_eq!(indexes(lab), ["loadid", expected]);
    }
    Ok(())
}

fn only_a_refused_build_is_left_to_the_user(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("refuse one statement")?;
    orders(lab);
    lab.all_tables(&format!("{SOURCE}[job]\nretries = 0"));
    for (fault, is_advised) in [(Fault::Error(1088), true), (Fault::CutBefore, false)] {
        sandbox.before("CREATE INDEX", move || Some(fault));
        let output = lab.json(&["run"]).exits(1);
        assert_eq!(output.stdout.contains("[change-refused]"), is_advised, "{}", output.stdout);
    }
    Ok(())
}
