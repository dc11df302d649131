//! What holds for every plan, in seeded histories of the sources' tables and of the settings that shape their target.

use fastrand::Rng;
use itertools::Itertools;

use super::{TablePlan, test_database::Target};
use crate::{
    catalog::{Column, Index, Table},
    job::Job,
    sql::{ColumnDef, ColumnName, IndexDef, Size::*, SqlType, SqlType::*},
};

const COLUMNS: [&str; 3] = ["A", "B", "C"];
/// For the types of one family, there is always a type that can hold the values of all.
const FAMILIES: [&[SqlType]; 4] = [
    &[TinyInt, Int, BigInt, Decimal(9, 2), Decimal(12, 5), Money, SmallMoney],
    &[Char(Fixed(3)), Char(Var(2)), Char(Var(40)), NChar(Fixed(5)), NChar(Var(9)), Char(Max)],
    &[Date, SmallDateTime, DateTime, DateTime2(0), DateTime2(7)],
    &[Binary(Fixed(4)), Binary(Var(2)), Binary(Var(16))],
];
const KEYS: [&[&str]; 4] = [&["ID"], &["ID"], &["ID", "Site"], &["Site", "ID"]];
const SETTINGS: [&[&str]; 6] = [
    &["", "rename = { A = 'X' }", "rename = { A = 'B', B = 'A' }", "rename = { A = 'X', ID = 'Key' }"],
    &["", "load_column = 'Batch'", "load_column = 'LoadID'"],
    &["", "deletes = 'mark'", "deletes = 'mark'\ndeleted_column = 'Gone'"],
    &["", "history = 'history.*'", "history = 'history.*'\npublish = 'report.*'"],
    &["", "indexes = 'source'"],
    &["", "", "expressions = { C = 'one' }", "expressions = { C = 'other' }"],
];
/// Makes `carry_out` commit all transactions of a plan.
const ALL: usize = usize::MAX;

/// Makes a table with one of the `KEYS`, and with the `COLUMNS` in random types of their families. `C` may be missing.
/// `A` and `B` are always there, since the settings name them.
fn source_table(families: &[usize], rng: &mut Rng) -> Table {
    let mut table = Table { name: "dbo.T".parse().unwrap(), ..Table::default() };
    let key = *rng.choice(&KEYS).unwrap();
    let mut columns = vec![ColumnDef::not_null("ID", rng.choice([Int, BigInt]).unwrap())];
    if key.len() > 1 || rng.bool() {
        columns.push(ColumnDef::not_null("Site", Int));
    }
    for (name, &family) in COLUMNS.iter().zip(families) {
        if *name < "C" || rng.u8(..3) > 0 {
            let ty = rng.choice(FAMILIES[family]).unwrap().clone();
            columns.push(ColumnDef { nullable: rng.bool(), ..ColumnDef::not_null(name, ty) });
        }
    }
    let index = |columns: &[&str]| Index {
        name: columns.concat(),
        def: IndexDef::ascending(columns.iter().copied()),
        columns: columns.iter().map(ColumnName::from).collect(),
        ordered: true,
        ..Index::default()
    };
    table.indexes.push(Index { unique: true, primary: true, ..index(key) });
    table.indexes.extend(columns.iter().filter(|_| rng.u8(..4) == 0).map(|column| index(&[&column.name])));
    // A column keeps its id for as long as it has its name.
    let id = |name: &str| name.bytes().map(i64::from).sum();
    table.columns = columns.into_iter().map(|def| Column { id: id(&def.name), ..def.into() }).collect();
    table
}

fn settings(choices: &[&[&str]], rng: &mut Rng) -> String {
    choices.iter().map(|choices| rng.choice(*choices).unwrap()).join("\n")
}

fn job(databases: &str, settings: &str) -> Job {
    let server = "connection = 'Server=a;UID=c;PWD=d";
    let database = if databases.is_empty() { ";Database=b" } else { "" };
    let text = format!(
        "[source]\n{server}{database}'\n{databases}\n[target]\n{server};Database=t'\n[[table]]\nname = 'T'\n{settings}"
    );
    Job::parse(&text).unwrap()
}

/// Returns the job of each of three databases that share the target.
fn jobs_of_databases(settings: &str) -> [Job; 3] {
    let job = job("databases = '*'", &format!("constants = {{ Tenant = '{{database}}' }}\n{settings}"));
    ["a", "b", "c"].map(|name| job.for_database(name, 1))
}

/// A longer `char` or `binary` pads the old values, as the source has done with its own.
fn keeps_values(now: &ColumnDef, before: &ColumnDef) -> bool {
    let is_padded = match (&now.ty, &before.ty) {
        (Char(a), Char(b)) | (NChar(a), NChar(b)) | (Binary(a), Binary(b)) => {
            matches!(a, Fixed(_)) && a.limit() > b.limit()
        }
        _ => false,
    };
    now.holds(before) || is_padded
}

fn for_seeds(history: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for seed in 0..std::env::var("STAGECOPY_TEST_HISTORIES").map_or(400, |seeds| seeds.parse().unwrap()) {
        assert!(std::panic::catch_unwind(|| history(&mut Rng::with_seed(seed))).is_ok(), "seed {seed} failed");
    }
}

/// Statistics are owed until a first load has ended, which it never does here.
fn has_nothing_left(plan: &TablePlan) -> bool {
    plan.changes.in_order().next().is_none()
        && plan.changes.fills.is_empty()
        && plan.changes.builds.iter().all(|build| build.statement.starts_with("UPDATE STATISTICS"))
        && plan.record.as_ref().is_some_and(|update| !update.is_due())
}

/// Goes through a history of one source, or of three that share the target. `run` has to carry out each plan.
fn for_each_run(run: impl Fn(&mut Target, &Job, &Table, &TablePlan, &mut Rng) + std::panic::RefUnwindSafe) {
    for_seeds(|rng| {
        let mut families = COLUMNS.map(|_| rng.usize(..FAMILIES.len()));
        let mut target = Target::default();
        let is_shared = rng.bool();
        for _ in 0..5 {
            let settings = settings(&SETTINGS, rng);
            if settings.contains("expressions") && rng.bool() {
                families[2] = rng.usize(..FAMILIES.len());
            }
            let job = if is_shared { rng.choice(jobs_of_databases(&settings)).unwrap() } else { job("", &settings) };
            let source = source_table(&families, rng);
            if let Ok(plan) = target.plan(&job, &source) {
                run(&mut target, &job, &source, &plan, rng);
            }
        }
    });
}

#[test]
fn after_its_changes_a_plan_has_none_left() {
    for_each_run(|target, job, source, plan, _| {
        target.carry_out(job, plan, ALL).unwrap();
        let next = target.plan(job, source).expect("a table that was admitted is admitted again");
        assert!(has_nothing_left(&next), "{:?} after {:?}", next.changes, plan.changes);
    });
}

#[test]
fn a_second_try_after_a_cut_ends_where_no_cut_would_have() {
    for_each_run(|target, job, source, plan, rng| {
        let mut uncut = target.clone();
        uncut.carry_out(job, plan, ALL).unwrap();
        target.carry_out(job, plan, rng.usize(..=plan.changes.builds.len() + 1)).unwrap();
        target.carry_out(job, &target.plan(job, source).unwrap(), ALL).unwrap();
        assert_eq!(target.shape(), uncut.shape());
        assert!(has_nothing_left(&target.plan(job, source).unwrap()));
    });
}

#[test]
fn no_change_destroys_anything_unless_it_says_so() {
    for_each_run(|target, job, _, plan, _| {
        let before = target.clone();
        target.carry_out(job, plan, ALL).unwrap();
        let is_kept =
            |(id, was): &(i64, &ColumnDef)| target.columns().any(|(other, now)| other == *id && keeps_values(now, was));
        let lost_columns = before.columns().filter(|column| !is_kept(column)).count();
        let lost_objects = before.tables.keys().filter(|name| !target.tables.contains_key(name)).count();
        let declared = plan.changes.in_order().filter(|change| change.loss().is_some()).count();
        assert!(lost_columns + lost_objects <= declared, "{:?}", plan.changes);
    });
}

/// Gives each source a turn, in any order and any grouping into runs. The sources of one run plan at the same time, and
/// one whose plan is overtaken comes back.
fn give_each_a_turn(target: &mut Target, sources: &[(Job, Table)], rng: &mut Rng) {
    let mut waiting = sources.iter().collect_vec();
    while !waiting.is_empty() {
        rng.shuffle(&mut waiting);
        let together = waiting.split_off(rng.usize(..waiting.len()));
        let plans = together.iter().map(|(job, source)| target.plan(job, source).unwrap()).collect_vec();
        for (source, plan) in together.into_iter().zip(plans) {
            let is_done = target.carry_out(&source.0, &plan, ALL).is_ok() && plan.disagreement.is_none();
            if !is_done {
                waiting.push(source);
            }
        }
    }
}

/// `jobs` returns those of three sources that share the target. Their tables and the settings change once on the way.
fn ends_in_one_shape(
    jobs: impl Fn(&str) -> [Job; 3] + std::panic::RefUnwindSafe,
    table: impl Fn(&[usize], &mut Rng) -> Table + std::panic::RefUnwindSafe,
) {
    for_seeds(|rng| {
        let families = COLUMNS.map(|_| rng.usize(..FAMILIES.len()));
        // The expressions are left out, since a new one empties a column, which the user would have to accept.
        let kept = settings(&SETTINGS[1..5], rng);
        let mut sources =
            || jobs(&format!("{kept}\n{}", settings(&SETTINGS[..1], rng))).map(|job| (job, table(&families, rng)));
        let stages = [sources(), sources()];
        let end = |rng: &mut Rng| {
            let mut target = Target::default();
            let shapes = stages.each_ref().map(|sources| {
                give_each_a_turn(&mut target, sources, rng);
                target.shape()
            });
            for (job, source) in &stages[1] {
                let plan = target.plan(job, source).unwrap();
                assert!(has_nothing_left(&plan), "{:?}", plan.changes);
            }
            shapes
        };
        let first = end(rng);
        for _ in 0..2 {
            assert_eq!(end(rng), first);
        }
    });
}

#[test]
fn a_shared_table_ends_in_one_shape_whichever_database_goes_first() {
    ends_in_one_shape(jobs_of_databases, source_table);
}
