//! The statements that `stagecopy plan --sql` prints. They are made by the same code as those of a run.

use crate::{
    compare::{Comparison, Depth, TableSize},
    plan::{PlannedMode, TablePlan},
    shape::Change,
    sql::{
        Buckets, Duplicates, KeyRange, Params, Side, Statement, TableMapping,
        read::Selection,
        write::{WorkTable, counted},
    },
    steps::changes::{Reads, Sides},
    transfer::PAGE_ROWS,
};

/// Lists the changes to the target's shape, the reads and the compares, and every statement that writes rows.
pub(super) fn statements(sides: &Sides, ddl: &[Change], reads: &Reads) -> Vec<String> {
    let mut statements = shape_changes(sides.plan, ddl);
    statements.extend(source_reads(sides, reads));
    if sides.plan.is_keyed() {
        statements.extend(compares_by_key(sides));
    }
    if sides.plan.is_bag() {
        statements.extend(compares_without_key(sides));
    }
    statements.extend(writes(sides.plan));
    statements
}

/// Writes a statement as a batch, under a comment that says where it runs.
fn batch(place: &str, statement: Statement) -> String {
    format!("-- in the {place}\n{}\nGO\n", statement.declared().trim_end())
}

fn shape_changes(plan: &TablePlan, ddl: &[Change]) -> Vec<String> {
    let aborts = plan.changes.aborts_before(ddl).cloned();
    let changes = ddl.iter().map(|change| change.sql(plan.dialect));
    let builds = plan.changes.builds.iter().map(|build| build.statement.clone());
    aborts.chain(changes).chain(builds).map(|sql| batch("target", sql.into())).collect()
}

fn source_reads(Sides { plan, source, .. }: &Sides, reads: &Reads) -> Vec<String> {
    let mut statements = Vec::new();
    for (selection, range) in &reads.parts {
        let source = if selection.tracked_since.is_some() { source.keys_only() } else { source.clone() };
        let read = source.select(selection).within(range);
        statements.push(batch("source", if plan.is_keyed() { read.page(PAGE_ROWS as usize) } else { read.rows() }));
    }
    statements
}

fn compares_by_key(Sides { plan, source, target, .. }: &Sides) -> Vec<String> {
    let mut statements = Vec::new();
    let sweeps = [(Depth::Keys, "to check the keys"), (Depth::Rows(plan.row_hash), "to compare or audit the rows")];
    for (depth, purpose) in sweeps {
        let target = target.with_mapping(plan.mapping().clone());
        let comparison = Comparison::new(source.clone(), target, depth, KeyRange::default(), TableSize::Any);
        for (side, place) in [(Side::Source, "source"), (Side::Target, "target")] {
            if let Some(sums) = comparison.statement(side) {
                statements.push(batch(&format!("{place}, {purpose}, a range at a time"), sums));
            }
        }
    }
    statements
}

fn compares_without_key(Sides { plan, source, target, .. }: &Sides) -> [String; 2] {
    let buckets = Buckets::of(plan.mapping(), plan.row_hash, plan.source.estimated_rows);
    let target = target.with_mapping(plan.mapping().clone());
    [
        batch("source, to compare the rows", source.read().bucket_sums(buckets)),
        batch("target, to compare the rows", target.read().bucket_sums(buckets)),
    ]
}

fn writes(plan: &TablePlan) -> Vec<String> {
    let to = &plan.destination;
    let rows = WorkTable::new(&to.mapping, 0);
    let through_work_table = |purpose: &str, work: &WorkTable, script: String| {
        let script = format!("{}-- bulk load into {}\n{script}{}", work.create(), work.name(), work.drop());
        batch(&format!("target, {purpose}"), to.mapping.added.statement(&counted(&script), Params::default()))
    };

    let mut statements = Vec::new();
    if to.takes_bulk() {
        statements.push(format!("-- in the target, for new rows\n-- bulk load into {}\n", to.mapping.target.quoted()));
    } else {
        statements.push(through_work_table("for new rows", &rows, to.insert(&rows)));
    }
    if plan.is_keyed() {
        statements.push(through_work_table("for rows that it may have already", &rows, to.upsert(&rows)));
    }
    if plan.is_bag() {
        let surplus = TableMapping::of_surplus();
        let hashes = WorkTable::new(&surplus, 1);
        let exchange = to.exchange(&rows, &hashes, plan.row_hash, &Selection::default(), Duplicates::SomeStay);
        let script = hashes.create() + &exchange + &hashes.drop();
        statements.push(through_work_table("for rows that differ", &rows, script));
    }
    if matches!(plan.mode, PlannedMode::Full | PlannedMode::Tail { .. }) && to.follows_deletes() {
        let script = to.replace(&rows, None, &mut Params::default());
        statements.push(through_work_table("to replace rows", &rows, script));
    }
    if plan.is_keyed() && to.follows_deletes() {
        let key_mapping = plan.mapping().keys_only();
        let keys = WorkTable::new(&key_mapping, 0);
        let script = to.delete(&keys, &to.blocking_keys());
        statements.push(through_work_table("for rows that the source has lost", &keys, script));
    }
    statements
}
