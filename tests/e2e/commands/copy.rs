//! `stagecopy copy`.

use stagecopy_kit::Kind;
use stagecopy_sandbox::Fault;

use crate::lab::{Lab, Outcome, Output, sorted};

tests![
    a_query_creates_its_table,
    no_control_table_takes_a_copy,
    columns_map_by_name_and_stay_exact,
    a_query_with_a_common_table_expression,
    a_failure_says_how_many_rows_were_committed,
    truncate_is_all_or_nothing,
    bad_queries_touch_nothing,
    a_second_result_is_not_taken_for_more_rows,
    the_count_is_exact_after_any_cut,
    a_failed_copy_leaves_nothing_to_double,
];

fn copy(lab: &Lab, query: &str, options: &[&str]) -> Output {
    lab.json(&[&["copy", "--query", query, "--into", "Sink"], options].concat())
}

fn a_query_creates_its_table(lab: &Lab) -> Outcome {
    lab.seed(5);
    std::fs::remove_file(lab.path("stagecopy.toml")).unwrap();
    std::fs::write(
        lab.path("q.sql"),
        "\u{feff}SELECT ID AS [Row Id], V FROM T -- odd ones\r\nWHERE ID % 2 = 1 ORDER BY ID;\r\nGO\r\n",
    )
    .unwrap();
    let (source, target) = (lab.source.connection_string(), lab.target.connection_string());
    let output = lab
        .json(&["copy", "--query-file", "q.sql", "--into", "reports.Odd", "--source", &source, "--target", &target])
        .exits(0);
    assert_eq!(output.written("reports.Odd"), [3, 0, 0]);
    assert_eq!(sorted(lab.target.rows("SELECT [Row Id], V FROM reports.Odd")), [["1", "v1"], ["3", "v3"], ["5", "v5"]]);
    assert!(!lab.target_has("Processing"));
    Ok(())
}

fn no_control_table_takes_a_copy(lab: &Lab) -> Outcome {
    for table in ["Processing", "ProcessingNames", "LoadProgress", "LoadPublished"] {
        lab.json(&["copy", "--query", "SELECT 1 AS N", "--into", table]).exits(2).says(&["[target-clash]"]);
        assert!(!lab.target_has(table));
    }
    Ok(())
}

fn columns_map_by_name_and_stay_exact(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE S (ID int, Twice AS ID * 2, M money, At time(3), Big nvarchar(max))");
    lab.source.exec(
        "INSERT INTO S (ID, M, At, Big) VALUES (5, 922337203685477.5807, '10:00:00.123', REPLICATE(CAST(N'ž' AS nvarchar(max)), 40000))",
    );
    lab.target
        .exec("CREATE TABLE Sink (Big nvarchar(max), Own int DEFAULT 7, at time(3), m money, id bigint IDENTITY, Twice AS id * 2)");
    copy(lab, "SELECT * FROM S ORDER BY ID;", &[]).exits(0);
    let values = "SELECT ID, CAST(M AS decimal(19,4)), At, Big";
    assert_eq!(
        lab.target.rows(&format!("{values} FROM Sink WHERE Own = 7")),
        lab.source.rows(&format!("{values} FROM S"))
    );
    Ok(())
}

fn a_query_with_a_common_table_expression(lab: &Lab) -> Outcome {
    lab.not_on(Kind::Babelfish, "cannot describe a query that starts with WITH")?;
    lab.seed(3);
    copy(
        lab,
        "WITH big AS (SELECT ID FROM T WHERE ID > 1) SELECT ID, CAST(ID AS money) AS M FROM big ORDER BY ID",
        &[],
    )
    .exits(0);
    assert_eq!(lab.target.int("SELECT CAST(SUM(M) AS int) FROM Sink"), 5);
    Ok(())
}

fn a_failure_says_how_many_rows_were_committed(lab: &Lab) -> Outcome {
    lab.seed(20_010);
    lab.target.exec("CREATE TABLE Sink (ID int PRIMARY KEY); INSERT INTO Sink VALUES (20005)");
    for (options, committed) in [(&["--batch-rows", "7000"][..], 14_000), (&[], 0)] {
        lab.target.exec("DELETE FROM Sink WHERE ID <> 20005");
        let output = copy(lab, "SELECT ID FROM T ORDER BY ID", options)
            .exits(1)
            .says(&[&format!("] {committed} rows were committed")]);
        assert_eq!((output.total("inserted") as i64, lab.target.count("Sink")), (committed, committed + 1));
        assert!(!output.stderr.contains("20005"), "row data stays out of the log: {}", output.stderr);
    }
    Ok(())
}

fn truncate_is_all_or_nothing(lab: &Lab) -> Outcome {
    lab.seed(10);
    lab.target.exec("CREATE TABLE Sink (N int); INSERT INTO Sink VALUES (-1), (-2)");
    copy(lab, "SELECT 100 / (8 - ID) AS N FROM T", &["--truncate"]).exits(1).says(&["0 rows were committed"]);
    assert_eq!(lab.target.count("Sink WHERE N < 0"), 2);
    assert_eq!(copy(lab, "SELECT ID AS N FROM T", &["--truncate"]).exits(0).written("Sink"), [10, 0, 2]);
    assert_eq!(copy(lab, "SELECT ID AS N FROM T WHERE ID < 0", &["--truncate"]).exits(0).written("Sink"), [0, 0, 10]);
    Ok(())
}

fn bad_queries_touch_nothing(lab: &Lab) -> Outcome {
    lab.seed(1);
    for (query, words) in [("SELECT ID, ID + 1 FROM T", "has no name"), ("SELECT * FROM Nowhere", "Nowhere")] {
        copy(lab, query, &[]).exits(1).says(&[words]);
    }
    for query in ["DELETE FROM T", "SELECT ID FROM T; DELETE FROM T"] {
        copy(lab, query, &[]).exits(2).says(&["DELETE", "give a SELECT"]);
    }
    assert!(!lab.target_has("Sink") && lab.source.count("T") == 1);
    lab.target.exec("CREATE TABLE Sink (V nvarchar(5))");
    copy(lab, "SELECT ID, V FROM T", &[]).exits(1).says(&["column ID is missing", "column V is nvarchar(50)"]);
    copy(lab, "SELECT 1 AS N", &["--atomic", "--batch-rows", "5"]).exits(2);
    Ok(())
}

fn a_second_result_is_not_taken_for_more_rows(lab: &Lab) -> Outcome {
    lab.seed(2);
    copy(lab, "SELECT ID FROM T; SELECT ID + 7 AS Other FROM T", &[])
        .exits(1)
        .says(&["more than one result", "0 rows were"]);
    assert!(!lab.target_has("Sink"));
    Ok(())
}

fn the_count_is_exact_after_any_cut(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("cut a connection at a given request")?;
    lab.seed(5);
    lab.target.exec("CREATE TABLE Sink (ID int)");
    for (options, kept) in [(&["--batch-rows", "2"][..], 1), (&["--truncate"], 0)] {
        for (nth, fault) in (1..).flat_map(|nth| [(nth, Fault::CutBefore), (nth, Fault::CutAfter)]) {
            lab.target.exec("DELETE FROM Sink; INSERT INTO Sink VALUES (0)");
            sandbox.inject(nth, fault);
            let output = copy(lab, "SELECT ID FROM T", options);
            if sandbox.clear_fault() {
                assert!(nth > 10);
                break;
            }
            let copied = lab.target.count("Sink WHERE ID > 0");
            assert_eq!(output.total("inserted") as i64, copied, "{fault:?} at {nth}: {}", output.stderr);
            assert_eq!(lab.target.count("Sink WHERE ID = 0"), if copied == 0 { 1 } else { kept });
        }
    }
    Ok(())
}

fn a_failed_copy_leaves_nothing_to_double(lab: &Lab) -> Outcome {
    lab.seed_many(20_100);
    copy(lab, "SELECT 1 / (20100 - ID) AS N FROM T ORDER BY ID", &[]).exits(1).says(&["] 0 rows were committed"]);
    assert!(!lab.target_has("Sink"));
    copy(lab, "SELECT ID AS N FROM T WHERE ID < 0", &[]).exits(0);
    copy(lab, "SELECT 1 / (20100 - ID) AS N FROM T ORDER BY ID", &[]).exits(1);
    copy(lab, "SELECT ID AS N FROM T", &[]).exits(0);
    assert_eq!(lab.target.count("Sink"), 20_100);
    Ok(())
}
