//! Foreign keys, unique indexes and triggers in the target.

use crate::lab::{Lab, OLD, Outcome, T, WINDOW_ONLY};

tests![
    a_column_of_a_foreign_key_is_renamed_in_a_run_with_deletes,
    a_parent_goes_after_its_children_move,
    unique_values_move_and_swap,
    a_child_below_its_parent,
    tables_that_reference_each_other,
    constraints_stay_trusted,
    a_restamping_trigger_needs_a_decision,
    a_tangle_that_no_order_suits_is_written,
    no_delete_cascades,
    triggers_can_fire,
    a_trigger_that_throws_fails_only_its_table,
    a_missing_parent_is_fetched,
    a_keyless_child_fetches_its_parent,
    a_parent_that_the_source_lacks_is_named,
    a_chain_of_self_references_is_deleted,
    a_failed_table_holds_up_only_its_dependants,
    groups_finish_in_order,
    a_where_that_leaves_out_a_referenced_parent_is_named,
];

/// `A_Child` sorts before `Parent`, so only its foreign key can put it second.
pub const FAMILY: &str = "
    CREATE TABLE Parent (ID int PRIMARY KEY, Code nvarchar(9) NOT NULL UNIQUE, UpdateDT datetime NULL);
    CREATE TABLE A_Child (ID int PRIMARY KEY, ParentID int NULL CONSTRAINT FK_Child REFERENCES Parent (ID), UpdateDT datetime NULL)";

fn family(lab: &Lab) {
    lab.both(FAMILY);
    lab.source.exec("INSERT INTO Parent VALUES (1, N'a', NULL), (2, N'b', NULL); INSERT INTO A_Child VALUES (1, 1, NULL), (2, 1, NULL), (3, 2, NULL)");
    lab.all_tables("audit = 'off'");
    lab.run();
}

#[track_caller]
fn assert_family_is_whole(lab: &Lab) {
    lab.assert_equal("Parent");
    lab.assert_equal("A_Child");
    assert_eq!(lab.target.count("sys.foreign_keys WHERE is_not_trusted = 0 AND is_disabled = 0"), 1);
    assert!(lab.target.try_exec("INSERT INTO A_Child VALUES (99, 99, NULL)").is_err());
}

fn a_parent_goes_after_its_children_move(lab: &Lab) -> Outcome {
    family(lab);
    // With no stamp, only the parent's delete can reveal the move.
    lab.source.exec("UPDATE A_Child SET ParentID = 2 WHERE ID = 1; DELETE FROM A_Child WHERE ID = 2; DELETE FROM Parent WHERE ID = 1");
    let output = lab.run();
    assert_eq!([output.written("Parent"), output.written("A_Child")], [[0, 0, 1], [0, 1, 1]]);
    assert_family_is_whole(lab);
    Ok(())
}

fn unique_values_move_and_swap(lab: &Lab) -> Outcome {
    family(lab);
    lab.source.exec("UPDATE Parent SET Code = N'c', UpdateDT = GETDATE() WHERE ID = 1; INSERT INTO Parent VALUES (3, N'a', GETDATE())");
    assert_eq!(lab.run().written("Parent"), [1, 1, 0]);
    lab.source.exec(
        "UPDATE Parent SET Code = N'-' WHERE ID = 1; UPDATE Parent SET Code = N'c', UpdateDT = GETDATE() WHERE ID = 2;
         UPDATE Parent SET Code = N'b', UpdateDT = GETDATE() WHERE ID = 1",
    );
    assert_eq!(lab.run().written("Parent"), [0, 2, 0]);
    assert_family_is_whole(lab);
    Ok(())
}

const TREE: &str = "CREATE TABLE T (ID int PRIMARY KEY, Boss int NULL REFERENCES T (ID), UpdateDT datetime NULL)";

fn a_child_below_its_parent(lab: &Lab) -> Outcome {
    lab.both(TREE);
    lab.source.exec("INSERT INTO T VALUES (4, NULL, NULL), (3, 4, NULL), (1, 3, NULL), (2, 2, NULL)");
    lab.all_tables("audit = 'off'\n[job]\nbatch_rows = 1");
    lab.run_writes([4, 0, 0]);
    lab.source.exec("INSERT INTO T VALUES (0, NULL, NULL); UPDATE T SET Boss = 0, UpdateDT = GETDATE() WHERE ID = 4");
    lab.run_writes([1, 1, 0]);
    Ok(())
}

fn tables_that_reference_each_other(lab: &Lab) -> Outcome {
    lab.both("CREATE TABLE T (ID int PRIMARY KEY, U int NULL); CREATE TABLE U (ID int PRIMARY KEY, T int NOT NULL REFERENCES T (ID))");
    lab.both("ALTER TABLE T ADD CONSTRAINT FK_Back FOREIGN KEY (U) REFERENCES U (ID)");
    lab.source.exec("INSERT INTO T VALUES (1, NULL), (2, NULL), (3, NULL); INSERT INTO U VALUES (1, 1), (2, 2), (3, 1); UPDATE T SET U = ID");
    lab.run_writes([3, 0, 0]);
    lab.assert_equal("U");
    lab.source.exec("UPDATE T SET U = NULL WHERE ID = 2; DELETE FROM U WHERE ID = 2; DELETE FROM T WHERE ID = 2");
    lab.run_writes([0, 0, 1]);
    lab.assert_equal("U");
    assert_eq!(lab.target.count("sys.foreign_keys WHERE is_not_trusted = 0 AND is_disabled = 0"), 2);
    Ok(())
}

fn constraints_stay_trusted(lab: &Lab) -> Outcome {
    family(lab);
    assert_family_is_whole(lab);
    lab.target.exec("ALTER TABLE Parent ADD CONSTRAINT CK_Positive CHECK (ID > 0)");
    lab.source.exec("INSERT INTO Parent VALUES (3, N'c', GETDATE()); INSERT INTO A_Child VALUES (4, 3, GETDATE())");
    lab.run();
    assert_family_is_whole(lab);
    assert_eq!(lab.target.count("sys.check_constraints WHERE is_not_trusted = 0"), 1);
    Ok(())
}

fn a_restamping_trigger_needs_a_decision(lab: &Lab) -> Outcome {
    lab.seed(2);
    lab.target.exec("CREATE TRIGGER Restamp ON T AFTER INSERT, UPDATE AS UPDATE T SET UpdateDT = '2001-01-01' WHERE ID IN (SELECT ID FROM inserted WHERE UpdateDT <> '2001-01-01')");
    lab.run_fails(&["triggers", "Restamp"]);
    assert_eq!(lab.target.count("T"), 0);
    lab.all_tables("triggers = 'disable'");
    lab.run_writes([2, 0, 0]);
    lab.source.exec("UPDATE T SET V = N'new', UpdateDT = GETDATE() WHERE ID = 1");
    lab.run_writes([0, 1, 0]);
    assert_eq!(lab.target.count("sys.triggers WHERE is_disabled = 0"), 1);
    Ok(())
}

fn triggers_can_fire(lab: &Lab) -> Outcome {
    lab.seed(3);
    lab.target.exec("CREATE TABLE Seen (ID int)");
    lab.target.exec("CREATE TRIGGER Watch ON T AFTER INSERT, UPDATE AS INSERT INTO Seen SELECT ID FROM inserted");
    lab.all_tables("triggers = 'fire'");
    lab.run_writes([3, 0, 0]);
    lab.source.exec("UPDATE T SET V = N'new', UpdateDT = GETDATE() WHERE ID = 1");
    lab.run_writes([0, 1, 0]);
    // The row is read again, being within the overlap, but not written again.
    lab.run_writes([0, 0, 0]);
    assert_eq!(lab.target.count("Seen"), 4);
    Ok(())
}

fn a_trigger_that_throws_fails_only_its_table(lab: &Lab) -> Outcome {
    lab.seed(3);
    lab.both("CREATE TABLE A (ID int PRIMARY KEY)");
    lab.source.exec("INSERT INTO A VALUES (1)");
    lab.target.exec("CREATE TRIGGER Refuse ON A AFTER INSERT AS BEGIN THROW 50001, 'closed for the year', 1 END");
    lab.all_tables("triggers = 'fire'\n[job]\nworkers = 1");
    let output = lab.run_fails(&["closed for the year"]);
    assert_eq!(output.written("T"), [3, 0, 0]);
    lab.assert_equal("T");
    Ok(())
}

fn a_tangle_that_no_order_suits_is_written(lab: &Lab) -> Outcome {
    family(lab);
    lab.source.exec(
        "INSERT INTO Parent VALUES (3, N'-', GETDATE()); UPDATE A_Child SET ParentID = 3, UpdateDT = GETDATE() WHERE ParentID = 1;
         DELETE FROM Parent WHERE ID = 1; UPDATE Parent SET Code = N'a' WHERE ID = 3",
    );
    let output = lab.run();
    assert_eq!([output.written("Parent"), output.written("A_Child")], [[1, 0, 1], [0, 2, 0]]);
    assert_family_is_whole(lab);
    Ok(())
}

fn no_delete_cascades(lab: &Lab) -> Outcome {
    lab.seed(3);
    lab.run();
    lab.target.exec("CREATE TABLE Remarks (T int REFERENCES T (ID) ON DELETE CASCADE); INSERT INTO Remarks VALUES (2)");
    lab.source.exec("DELETE FROM T WHERE ID > 1");
    for mode in ["timestamp", "full"] {
        lab.all_tables(&format!("mode = '{mode}'"));
        lab.run_fails(&["Remarks", "keys 2 "]);
        assert_eq!((lab.target.count("Remarks"), lab.target.count("T")), (1, 2));
    }
    lab.target.exec("DELETE FROM Remarks");
    lab.run_writes([0, 0, 1]);
    Ok(())
}

fn a_missing_parent_is_fetched(lab: &Lab) -> Outcome {
    family(lab);
    lab.all_tables(WINDOW_ONLY);
    lab.source.exec("INSERT INTO Parent VALUES (3, N'c', NULL); INSERT INTO A_Child VALUES (4, 3, GETDATE())");
    assert_eq!(lab.run().written("Parent"), [1, 0, 0]);
    assert_family_is_whole(lab);
    Ok(())
}

fn a_keyless_child_fetches_its_parent(lab: &Lab) -> Outcome {
    lab.seed(1);
    lab.both("CREATE TABLE Facts (T int REFERENCES T (ID))");
    lab.all_tables(WINDOW_ONLY);
    lab.run();
    lab.source
        .exec(&format!("INSERT INTO T VALUES (2, N'unseen', {OLD}); INSERT INTO Facts VALUES (1), (2), (2), (NULL)"));
    lab.run_writes([1, 0, 0]);
    lab.assert_equal("Facts");
    Ok(())
}

fn a_parent_that_the_source_lacks_is_named(lab: &Lab) -> Outcome {
    family(lab);
    lab.source.exec("INSERT INTO Parent VALUES (77, N'c', NULL); INSERT INTO A_Child VALUES (4, 77, GETDATE())");
    lab.json(&["run", "A_Child"]).exits(1).says(&["77", "dbo.Parent", "this run does not copy"]);
    lab.all_tables("[[table]]\nname = 'Parent'\nwhere = 'ID < 50'");
    let output = lab.run_fails(&["77", "`where`"]);
    assert_eq!(output.table("Parent")["status"], "ok");
    assert_eq!(lab.target.count("A_Child"), 3);
    Ok(())
}

fn a_chain_of_self_references_is_deleted(lab: &Lab) -> Outcome {
    lab.both(TREE);
    lab.source.exec(
        "INSERT INTO T VALUES (1, NULL, NULL), (2, 1, NULL), (3, 2, NULL), (4, 3, NULL), (5, 5, NULL), (6, NULL, NULL)",
    );
    lab.run();
    lab.source.exec("DELETE FROM T WHERE ID < 6");
    lab.run_writes([0, 0, 5]);
    Ok(())
}

fn a_failed_table_holds_up_only_its_dependants(lab: &Lab) -> Outcome {
    family(lab);
    lab.source.exec(&format!("{T}; INSERT INTO T VALUES (1, N'a', {OLD})"));
    lab.all_tables("[[table]]\nname = 'Parent'\nwhere = 'NoSuchColumn = 1'\n[[table]]\nname = 'Parnet'");
    let output = lab.run_fails(&["NoSuchColumn", "did you mean `dbo.Parent`"]);
    assert_eq!(
        ["Parent", "A_Child", "T"].map(|name| output.table(name)["status"].clone()),
        ["failed", "skipped", "ok"]
    );
    lab.assert_equal("T");
    Ok(())
}

fn groups_finish_in_order(lab: &Lab) -> Outcome {
    lab.both(FAMILY);
    lab.source
        .exec("INSERT INTO Parent VALUES (1, N'a', NULL), (2, N'b', NULL); INSERT INTO A_Child VALUES (1, 1, NULL)");
    lab.all_tables("[[table]]\nname = 'Parent'\ngroup = 2");
    let log = lab.text(&["run", "-v"]).exits(0).stderr.to_lowercase();
    assert!(log.find("a_child: finish").unwrap() < log.find("parent: start").unwrap(), "{log}");
    assert_family_is_whole(lab);
    Ok(())
}

fn a_where_that_leaves_out_a_referenced_parent_is_named(lab: &Lab) -> Outcome {
    family(lab);
    lab.all_tables("[[table]]\nname = 'Parent'\nwhere = 'ID = 1'");
    lab.run_fails(&["keys 2 of dbo.Parent are left out by its `where`", "A_Child"]);
    assert_family_is_whole(lab);
    Ok(())
}

fn a_column_of_a_foreign_key_is_renamed_in_a_run_with_deletes(lab: &Lab) -> Outcome {
    lab.source.exec("CREATE TABLE Parent (ID int PRIMARY KEY); CREATE TABLE Child (ID int PRIMARY KEY, ParentID int)");
    lab.source.exec("INSERT INTO Parent VALUES (1), (2); INSERT INTO Child VALUES (1, 1), (2, 2)");
    lab.run();
    lab.target.exec("ALTER TABLE Child ADD FOREIGN KEY (ParentID) REFERENCES Parent (ID)");
    lab.source.exec("DELETE FROM Child WHERE ID = 2; DELETE FROM Parent WHERE ID = 2");
    lab.all_tables(
        "[[table]]\nname = 'Child'\nrename = { ParentID = 'Owner' }\n[[table]]\nname = 'Parent'\nrename = { ID = 'Number' }",
    );
    lab.run();
    assert_eq!(lab.values("SELECT c.Owner, p.Number FROM Child AS c CROSS JOIN Parent AS p"), "1 1");
    Ok(())
}
