//! The planner's decisions, on catalogs that are written down here.

use itertools::Itertools;

use super::*;
use crate::{
    catalog::{Catalog, Column, Database, Index, Special, Table},
    job::Job,
    problem::Place,
    shape::Records,
    sql::{ColumnDef, Compression, ForeignKey, IndexDef, Size, SqlType, build::Builder},
    state::{ControlRows, SourceIdentity},
};

/// Each column is a name and a type, then `key` for the primary key or `null`.
fn table(name: &str, columns: &str) -> Table {
    let mut table = Table { name: name.parse().unwrap(), ..Table::default() };
    for (id, words) in (1..).zip(columns.split(", ").map(|column| column.split(' ').collect_vec())) {
        let ty = SqlType::from_catalog(words[1], -1, 0, 0);
        let def = ColumnDef {
            name: words[0].into(),
            ty,
            collation: None,
            nullable: words.contains(&"null"),
            identity: false,
        };
        if words.contains(&"key") {
            table.indexes.push(Index {
                columns: vec![def.name.clone()],
                unique: true,
                ordered: true,
                primary: true,
                ..Index::default()
            });
        }
        table.columns.push(Column { id, ..def.into() });
    }
    table
}

fn catalog(name: &str, tables: Vec<Table>, references: &[(&str, &str)]) -> Catalog {
    let key = |(child, parent): &(&str, &str)| ForeignKey {
        name: format!("{child}_{parent}"),
        child: child.parse().unwrap(),
        child_columns: vec!["ID".into()],
        parent: parent.parse().unwrap(),
        parent_columns: vec!["ID".into()],
        trusted: true,
        actions: [0, 0],
    };
    Catalog::new(
        Database { name: name.to_owned(), shows_everything: true, ..Database::default() },
        Vec::new(),
        tables,
        references.iter().map(key).collect(),
    )
}

fn plan_job(source: &Catalog, target: &Catalog, settings: &str) -> Plan {
    let server = "connection = 'Server=a;Database=b;UID=c;PWD=d'";
    let job = Job::parse(&format!("source.{server}\ntarget.{server}\n[[table]]\nname = 'dbo.*'\n{settings}")).unwrap();
    let rows = &ControlRows::default();
    let identity = &SourceIdentity::default();
    Plan::new(&Request {
        job: &job,
        source,
        target,
        rows,
        records: &Records::default(),
        shape_holders: &|_| Vec::new(),
        identity,
        own_tables: &[],
        published_loads: &Default::default(),
        only: &[],
        without_plain_id: &[],
        columns_elsewhere: &[],
        tables_elsewhere: &[],
    })
    .unwrap()
}

fn plan_table(source: Table, target: Option<Table>, settings: &str) -> Result<TablePlan, String> {
    let mut plan =
        plan_job(&catalog("source", vec![source], &[]), &catalog("target", Vec::from_iter(target), &[]), settings);
    match plan.tables.remove(0).standing {
        Standing::Runnable(plan) => Ok(*plan),
        Standing::Refused(why) => Err(why.message(&Place::default()).text),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_says(outcome: Result<String, String>, expected: &str) {
    match outcome {
        Ok(text) => assert_eq!(text, expected),
        Err(refusal) => {
            assert!(expected.strip_prefix("refused: ").is_some_and(|words| refusal.contains(words)), "{refusal}")
        }
    }
}

#[test]
fn keys_and_modes() {
    for (columns, settings, expected) in [
        ("A int key, UpdateDT datetime, RV rowversion", "", "rowversion (A)"),
        ("A int key, UpdateDT datetime", "", "timestamp (A)"),
        ("A int key, InsertDT datetime", "", "compare (A)"),
        ("A int key, Changed date", "updated_at = 'changed'", "timestamp (A)"),
        ("A int key, ID int", "", "compare (A)"),
        ("A int, ID int", "", "compare (ID)"),
        ("A int key null", "", "compare ()"),
        ("A int key, B int", "key = ['b', 'a']", "compare (B, A)"),
        ("A int key", "key = []", "compare ()"),
        ("A int key, B xml", "key = 'B'", "refused: cannot be sorted"),
        ("A int key, B int", "key = 'B'\nexclude_columns = 'B'", "refused: not among the copied"),
        ("A int", "mode = 'append'", "refused: needs a key"),
        ("A int", "deletes = 'keep'", "refused: cannot hold"),
        ("A int key", "mode = 'timestamp'", "refused: needs a stamp"),
        ("A int key, B int", "updated_at = 'B'", "refused: not a date or time"),
        ("A int key", "mode = 'tail'\ntail_column = 'A'\ntail = '7d'", "refused: as a number of rows"),
    ] {
        let plan = plan_table(table("T", columns), None, settings);
        assert_says(plan.map(|plan| format!("{} ({})", plan.mode.name(), plan.mapping().key_names())), expected);
    }
}

#[test]
fn column_changes() {
    for (source, target, settings, expected) in [
        ("A int", "A bigint", "", ""),
        ("A bigint", "A int", "", "ALTER COLUMN [A] bigint NOT NULL"),
        ("A int null", "A int", "", "ALTER COLUMN [A] int NULL"),
        ("A int, B date", "A int", "", "ADD [B] date NULL"),
        ("A int, B date", "A int", "create = false", "refused: missing in the target"),
        ("A int, B date", "A int", "exclude_columns = 'B'", ""),
        ("A date", "A int", "", "refused: cannot hold exactly"),
        ("A int", "A int, Own int", "", "refused: NOT NULL without a default"),
        ("A sql_variant", "A int", "", "refused: cannot be copied exactly"),
    ] {
        let plan = plan_table(table("T", source), Some(table("T", target)), settings);
        assert_says(
            plan.map(|plan| {
                plan.changes
                    .ddl
                    .iter()
                    .map(|change| change.sql(plan.dialect))
                    .join("")
                    .replace("ALTER TABLE [dbo].[T] ", "")
                    .replace(";\n", "")
            }),
            expected,
        );
    }
}

#[test]
fn parents_come_first_within_their_group() {
    let tables = || ["A", "B", "C"].map(|name| table(name, "ID int key")).to_vec();
    let later_group = "[[table]]\nname = 'C'\ngroup = 1";
    // In `deletes`, each pair of letters is a table and then a child whose deletes have to come first.
    for (in_source, in_target, settings, copies, deletes) in [
        (&[][..], &[][..], "", "ABC", ""),
        (&[("A", "C")], &[], "", "BCA", "CA"),
        (&[("A", "B")], &[("B", "C")], "", "CBA", "CB BA"),
        // In a cycle, the target's keys count, since only they can refuse a row.
        (&[("B", "A")], &[("A", "B")], "", "BAC", "BA"),
        (&[("A", "C")], &[], later_group, "ABC", "CA"),
    ] {
        let plan = plan_job(&catalog("source", tables(), in_source), &catalog("target", tables(), in_target), settings);
        let name = |table: &Planned| table.name.name.clone();
        assert_eq!(plan.tables.iter().map(name).join(""), copies);
        let pairs =
            plan.tables.iter().flat_map(|table| table.relations.children.iter().map(move |&child| (table, child)));
        assert_eq!(pairs.map(|(table, child)| name(table) + &name(&plan.tables[child])).join(" "), deletes);
    }
}

#[test]
fn targets_that_take_no_bulk_load_are_refused() {
    for kind in [Special::Graph, Special::MemoryOptimized, Special::TemporalHistory] {
        let special = || Table { special: Some(kind), ..table("T", "A int key") };
        assert!(plan_table(table("T", "A int key"), Some(special()), "").unwrap_err().contains(&kind.to_string()));
        assert!(plan_table(special(), None, "").is_ok());
    }
}

#[test]
fn a_sort_that_would_keep_the_source_locked_is_refused() {
    let large = |columns| Table { estimated_rows: 1_000_000, ..table("T", columns) };
    assert!(plan_table(large("ID int, Body nvarchar"), None, "").unwrap_err().contains("CREATE INDEX"));
    for (columns, settings) in
        [("ID int key, Body nvarchar", ""), ("ID int, N int", ""), ("ID int, Body nvarchar", "key = []")]
    {
        assert!(plan_table(large(columns), None, settings).is_ok(), "{columns} {settings}");
    }
}

#[test]
fn a_columnstore_is_loaded_in_full_row_groups() {
    let target = Table { compression: Compression::Columnstore, ..table("T", "A int") };
    let plan = plan_table(table("T", "A int key"), Some(target), "").unwrap();
    assert_eq!([None, Some(5)].map(|stated| plan.load_batch_rows(stated)), [1_048_576, 5]);
}

#[test]
fn an_index_that_drops_duplicates_is_refused_unless_it_is_on_the_key() {
    for (column, is_refused) in [("B", true), ("A", false)] {
        let source = table("T", "A int key, B int");
        let mut target = table("T", "A int key, B int");
        let columns = vec![column.into()];
        target.indexes.push(Index { columns, unique: true, ignores_duplicates: true, ..Index::default() });
        let refusal = plan_table(source, Some(target), "").err();
        assert_eq!(refusal.is_some_and(|why| why.contains("IGNORE_DUP_KEY")), is_refused, "{column}");
    }
}

#[test]
fn a_sort_that_a_snapshot_would_repeat_is_refused() {
    let mut source = catalog("source", vec![Table { estimated_rows: 2_000_000, ..table("T", "ID int, N int") }], &[]);
    source.database.allows_snapshot = true;
    for (snapshot, is_refused) in [(true, true), (false, false)] {
        let plan = plan_job(&source, &catalog("target", Vec::new(), &[]), &format!("[job]\nsnapshot = {snapshot}"));
        assert_eq!(plan.tables[0].plan().is_none(), is_refused);
    }
}

#[test]
fn a_column_that_has_lost_its_padding_is_read_with_it() {
    let mut source = table("T", "ID int key, Code char null");
    source.columns[1].def.ty = SqlType::Char(Size::Fixed(5));
    for (trims, expected) in [(true, "CAST([Code] AS char(5))"), (false, "")] {
        source.columns[1].trims = trims;
        let plan = plan_table(source.clone(), None, "").unwrap();
        assert_eq!(plan.mapping().expressions.iter().map(|(_, text)| text).join(""), expected);
    }
}

/// The server refuses every other change to a table while one of its builds is paused.
#[test]
fn a_paused_build_goes_first_or_is_given_up() {
    let plan = |source_columns: &str, paused: &[String]| {
        let mut source = table("T", source_columns);
        let mut target = table("T", "ID int key, A int, B int");
        for (name, column) in [("ByA", "A"), ("ByB", "B")] {
            let def = IndexDef::ascending([column]);
            source.indexes.push(Index { name: name.to_owned(), def, columns: vec![column.into()], ..Index::default() });
        }
        target.paused_builds = paused.to_vec();
        let mut target = catalog("target", vec![target], &[]);
        target.database.builder = Builder::new(Some(3), Some(16));
        let plan = plan_job(&catalog("source", vec![source], &[]), &target, "indexes = 'source'");
        let changes = &plan.tables[0].plan().unwrap().changes;
        (changes.builds.iter().map(|build| build.statement.clone()).collect_vec(), changes.aborts.clone())
    };
    let same = "ID int key, A int, B int";
    let second = plan(same, &[]).0.remove(1);
    let paused = [second.split(['[', ']']).nth(1).unwrap().to_owned()];

    let (builds, aborts) = plan(same, &paused);
    assert!(builds[0] == second && aborts.is_empty(), "{builds:?}");
    let (_, aborts) = plan("ID int key, A int, B int, C int", &paused);
    assert!(aborts.len() == 1 && aborts[0].contains(&paused[0]), "{aborts:?}");
}
