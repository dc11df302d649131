//! What keeps a vendor's tables cheap: odd keys, old types, long values, and many updates at once.

use stagecopy_kit::Kind;

use crate::lab::{Lab, Outcome, WINDOW_ONLY};

tests![
    the_overlap_is_checked_by_hashes,
    a_key_of_numbers_and_guids_is_summed_without_a_hash,
    many_updates_and_deletes_go_in_bounded_batches,
    only_the_first_column_of_a_key_has_to_suit_the_bounds,
    a_list_of_keys_is_not_compiled_anew,
    a_handful_of_new_rows_is_not_bulk_loaded_into_the_target,
    ntext_goes_straight_into_the_target,
    long_values_share_requests,
    check_asks_for_the_key_in_the_index_of_a_heap,
    check_asks_for_an_index_along_the_ranges_of_a_table_with_no_key,
    init_knows_the_stamps_of_vendors,
];

/// Runs, and returns the statements in small letters.
fn statements(lab: &Lab) -> String {
    lab.text(&["run", "-vv"]).exits(0).stderr.to_lowercase()
}

/// In the first case the overlap is a small part of the table, and in the second it is all of it.
fn the_overlap_is_checked_by_hashes(lab: &Lab) -> Outcome {
    for overlap in [300, 12_000] {
        let lab = lab.another();
        lab.seed_many(12_000);
        lab.both("ALTER TABLE T ALTER COLUMN V nvarchar(500)");
        lab.all_tables(WINDOW_ONLY);
        lab.run();
        let quiet = lab.run().number("bytes");
        lab.source.exec(&format!(
            "UPDATE T SET V = REPLICATE(N'x', 500), UpdateDT = DATEADD(second, -2, GETDATE()) WHERE ID <= {overlap}"
        ));
        let written = lab.run_writes([0, overlap, 0]).number("bytes");
        let again = lab.run_writes([0, 0, 0]).number("bytes");
        assert!(again < quiet + written / 4, "{again} bytes after {written}, and {quiet} with no overlap");

        // A second update within the stamp's precision leaves the stamp as it was.
        lab.source.exec("UPDATE T SET V = N'y' + LEFT(V, 499) WHERE ID IN (1, 299)");
        lab.target.exec("DELETE FROM T WHERE ID = 5");
        lab.run_writes([1, 2, 0]);
    }
    Ok(())
}

fn a_key_of_numbers_and_guids_is_summed_without_a_hash(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (K uniqueidentifier, N int, UpdateDT datetime, PRIMARY KEY (K, N))");
    lab.source.insert("T", (0..50).map(|n| format!("NEWID(), {n}, '2020-01-01'")));
    lab.all_tables("audit = 'off'");
    lab.run();
    let log = statements(lab);
    assert!(log.contains("as bucket") && !log.contains("hashbytes"), "{log}");
    lab.source.exec("DELETE FROM T WHERE N = 7");
    lab.run_writes([0, 0, 1]);
    Ok(())
}

/// The target sorts the key otherwise, so bounds in the source's order would leave rows out.
fn many_updates_and_deletes_go_in_bounded_batches(lab: &Lab) -> Outcome {
    let table = |collation| {
        format!("CREATE TABLE T (K nvarchar(9) {collation}, N int, V int, UpdateDT datetime, PRIMARY KEY (K, N))")
    };
    for collation in ["", "COLLATE Latin1_General_BIN2"] {
        let lab = lab.another();
        lab.source.exec(&table(""));
        lab.target.exec(&table(collation));
        let name = |n: usize| format!("{}{}", ["a", "B", "c", "D"][n % 4], n / 8);
        lab.source.insert("T", (0..3000).map(|n| format!("N'{}', {n}, 0, '2020-01-01'", name(n))));
        lab.all_tables("audit = 'off'\n[job]\nbatch_rows = 300\nworkers = 4");
        lab.run();
        for change in ["UPDATE T SET V = 1, UpdateDT = GETDATE()", "DELETE FROM T WHERE N % 5 < 2"] {
            lab.source.exec(change);
            let log = statements(&lab);
            assert!(log.contains("between @low and @high") || !collation.is_empty(), "{change}");
            lab.assert_equal("T");
        }
    }
    Ok(())
}

/// A smalldatetime travels as another type, so the work table cannot have the whole key as its own.
fn only_the_first_column_of_a_key_has_to_suit_the_bounds(lab: &Lab) -> Outcome {
    lab.source.exec(
        "CREATE TABLE T (Device int, Taken smalldatetime, V int, UpdateDT datetime, PRIMARY KEY (Device, Taken))",
    );
    lab.source.insert("T", (0..900).map(|n| format!("{}, '2020-01-0{}', 0, '2020-01-01'", n / 9, n % 9 + 1)));
    lab.all_tables("audit = 'off'\n[job]\nbatch_rows = 300");
    lab.run();
    for change in ["UPDATE T SET V = 1, UpdateDT = GETDATE()", "DELETE FROM T WHERE Device % 5 < 2"] {
        lab.source.exec(change);
        assert!(statements(lab).contains("between @low and @high"), "{change}");
        lab.assert_equal("T");
    }
    Ok(())
}

fn a_list_of_keys_is_not_compiled_anew(lab: &Lab) -> Outcome {
    lab.seed_many(3000);
    lab.all_tables("mode = 'compare'");
    lab.run();
    lab.source.exec("UPDATE T SET V = N'new' WHERE ID % 100 = 0");
    let log = statements(lab);
    let lookups: Vec<_> = log.lines().filter(|line| line.contains("t.[id] in (")).collect();
    assert!(!lookups.is_empty() && lookups.iter().all(|line| !line.contains("recompile")), "{log}");
    Ok(())
}

fn a_handful_of_new_rows_is_not_bulk_loaded_into_the_target(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("show the statements it got")?;
    lab.seed(3);
    lab.all_tables(WINDOW_ONLY);
    lab.run();
    for (ids, is_direct) in [(4..9, false), (9..2000, true)] {
        lab.source.insert("T", ids.map(|id| format!("{id}, N'a value of some length', GETDATE(), NULL")));
        sandbox.take_statements();
        lab.run();
        assert_eq!(sandbox.take_statements().iter().any(|text| text.starts_with("INSERT BULK [dbo].[T]")), is_direct);
        lab.assert_equal("T");
    }
    Ok(())
}

fn ntext_goes_straight_into_the_target(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, Remark ntext)");
    lab.source.exec(
        "INSERT INTO T VALUES (1, NULL), (2, N''), (3, N'ž'), (4, REPLICATE(CAST(N'ž' AS nvarchar(max)), 70000))",
    );
    assert!(!statements(lab).contains("#work"));
    lab.assert_equal("T");
    Ok(())
}

fn long_values_share_requests(lab: &Lab) -> Outcome {
    let requests = |rows| {
        let lab = lab.another();
        lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, Body varchar(max))");
        lab.source
            .insert("T", (0..rows).map(|id| format!("{id}, REPLICATE(CAST('{}' AS varchar(max)), 100000)", id % 10)));
        lab.run_writes([rows, 0, 0]).number("requests")
    };
    let (few, many) = (requests(2), requests(62));
    assert!(many < few + 12, "{few} requests for 2 rows, and {many} for 62");
    Ok(())
}

fn check_asks_for_the_key_in_the_index_of_a_heap(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "never reads under locks")?;
    lab.source.exec(&format!("ALTER DATABASE {} SET READ_COMMITTED_SNAPSHOT OFF", lab.source.name));
    lab.source.exec(
        "CREATE TABLE T (ID int PRIMARY KEY NONCLUSTERED, UpdateDT datetime); CREATE INDEX ByStamp ON T (UpdateDT)",
    );
    lab.source.insert("T", (0..10_001).map(|id| format!("{id}, NULL")));
    let advice = "CREATE INDEX [IX_T_UpdateDT_with_key] ON [dbo].[T] ([UpdateDT]) INCLUDE ([ID]);";
    lab.text(&["check"]).exits(0).says(&[advice]);
    lab.source.exec(advice);
    assert!(!lab.text(&["check"]).exits(0).stdout.contains("does not hold the key"));
    Ok(())
}

fn check_asks_for_an_index_along_the_ranges_of_a_table_with_no_key(lab: &Lab) -> Outcome {
    lab.both("CREATE TABLE T (A int, B int)");
    lab.source.exec("CREATE TABLE #n (n int)");
    lab.source.insert("#n", (0..720).map(|n| n.to_string()));
    lab.source.exec("INSERT INTO T SELECT a.n, b.n FROM #n AS a CROSS JOIN #n AS b");
    // The index comes last, because building it brings the catalog's count of rows up to date on every server.
    lab.source.exec("CREATE INDEX ByB ON T (B)");
    let advice = "CREATE INDEX [IX_T_B] ON [dbo].[T] ([B]);";
    lab.text(&["check"]).exits(0).says(&[advice]);
    lab.target.exec(advice);
    assert!(!lab.text(&["check"]).exits(0).stdout.contains("each range costs"));
    Ok(())
}

fn init_knows_the_stamps_of_vendors(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE A (ID int PRIMARY KEY, DEX_ROW_TS datetime); CREATE TABLE B (ID int PRIMARY KEY, UPDDATTIM datetime)");
    let (source, target) = (lab.source.connection_string(), lab.target.connection_string());
    lab.text(&["init", "-c", "new.toml", "--source", &source, "--target", &target]).exits(0);
    let job = std::fs::read_to_string(lab.path("new.toml")).unwrap().to_lowercase();
    assert!(job.contains("updated_at = \"dex_row_ts\"") && job.contains("updated_at = \"upddattim\""), "{job}");

    // A name alone is no promise that the column is kept up, so `auto` does not rely on it.
    let output = lab.run();
    assert_eq!([&output.table("A")["mode"], &output.table("B")["mode"]], ["compare"; 2]);
    Ok(())
}
