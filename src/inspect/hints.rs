//! What `check` suggests for a job that works, but could cost less or cover more.

use std::{cmp::Reverse, collections::HashMap};

use anyhow::Result;
use itertools::Itertools;

use super::{
    findings::{Findings, Subject},
    permissions::{Permission, Securable},
    usual_names,
};
use crate::{
    catalog::{Catalog, Database, Index, schema_owners},
    control::LoggedRun,
    job::Job,
    plan::{PlannedMode, TablePlan},
    server::Server,
    sql::{ColumnName, Compression, END_LOAD, ObjectName, Side, ddl},
    survey::Survey,
};

/// Scanning a smaller table costs less than keeping an index on it.
const WORTH_AN_INDEX: u64 = 10_000;
/// Change Tracking is suggested, and a table counts as costly, if a run with no changes reads this many rows.
const WORTH_TRACKING: u64 = 100_000;
/// A smaller table with no key is compared as one range.
const WORTH_RANGES: u64 = 500_000;
/// A first load of fewer rows fits in any log.
const FILLS_A_LOG: u64 = 100_000;

pub(super) fn about_cost(plan: &TablePlan, rows: u64, source: &Database, source_user: &str, findings: &mut Findings) {
    let subject = Subject::Table(&plan.source.name, rows);
    about_unused_stamp(plan, source, subject, findings);
    if rows <= WORTH_AN_INDEX {
        return;
    }
    about_missing_indexes(plan, subject, findings);
    if rows > WORTH_RANGES {
        about_range_column(plan, subject, findings);
    }
    for (stamp, key) in stamps_without_the_key(plan) {
        let problem = format!(
            "the source's index on {stamp} does not hold the key, so listing the changed keys looks up each row, under locks"
        );
        findings.warn(subject, problem, Some(ddl::create_covering_index(&plan.source.name, stamp, &key)));
    }
    if !plan.mapping().key_columns().all(|c| c.collates_alike()) {
        let problem = "the key sorts differently in the target, so comparisons cannot use its index; give it the source's type and collation";
        findings.warn(subject, problem, None);
    }
    if plan.quiet_rows(rows) >= WORTH_TRACKING {
        about_change_tracking(plan, source, source_user, subject, findings);
    }
}

/// Points to a column that looks like a stamp, in a table for which mode `auto` has fallen back to a compare.
fn about_unused_stamp(plan: &TablePlan, source: &Database, subject: Subject, findings: &mut Findings) {
    let compares_by_default = matches!(plan.mode, PlannedMode::Compare) && plan.settings.mode.is_none();
    let could_use_stamp = !plan.source.is_view && !source.read_only && plan.is_keyed();
    if compares_by_default
        && could_use_stamp
        && let Some(stamp) = usual_names::update_stamp(&plan.source)
    {
        let problem = format!(
            "every run compares all rows; if each update sets {stamp}, then updated_at = \"{stamp}\" spares that"
        );
        findings.note(subject, problem, None);
    }
}

fn about_missing_indexes(plan: &TablePlan, subject: Subject, findings: &mut Findings) {
    let source_table = &plan.source.name;
    let mapping = plan.mapping();
    for stamp in plan.unindexed_stamps() {
        let problem = "a column that shows changes has no index in the source, so every run scans the table";
        findings.warn(subject, problem, create_index(plan, source_table, &[plan.source.name_of(stamp)]));
    }
    for (side, place, table) in [(Side::Source, "source", source_table), (Side::Target, "target", &mapping.target)] {
        if !plan.seeks_key(side) {
            let key = mapping.key_columns().map(|c| c.column(side).name.as_str()).collect_vec();
            let problem = format!(
                "no index in the {place} has the order of the key, so the table is sorted whole and not read by ranges"
            );
            findings.warn(subject, problem, create_index(plan, table, &key));
        }
    }
}

/// A table with no key is compared in ranges of one column, on which the target needs an index.
fn about_range_column(plan: &TablePlan, subject: Subject, findings: &mut Findings) {
    let Some(column) = plan.range_column() else { return };
    if !plan.is_bag() || plan.target_seeks(column) {
        return;
    }
    let mapping = plan.mapping();
    let name = mapping.columns[column].target.name.as_str();
    let mut index_columns = mapping.added.constants.iter().map(|(constant, _)| constant.name.as_str()).collect_vec();
    index_columns.push(name);
    let problem = format!(
        "it has no key, and is compared in ranges of {name}; the target has no index on that, so each range costs it a scan"
    );
    findings.note(subject, problem, create_index(plan, &mapping.target, &index_columns));
}

/// Returns the statement that creates an index, unless the source is a view and `table` has that view's name.
fn create_index(plan: &TablePlan, table: &ObjectName, columns: &[&str]) -> Option<String> {
    let is_source_view = plan.source.is_view && *table == plan.source.name;
    if is_source_view { None } else { Some(ddl::create_index(table, columns)) }
}

fn about_change_tracking(
    plan: &TablePlan,
    source: &Database,
    source_user: &str,
    subject: Subject,
    findings: &mut Findings,
) {
    let has_primary_key = plan.source.indexes.iter().any(|index| index.primary);
    let can_be_tracked = source.dialect.has_policies_and_tracking() && !source.read_only && has_primary_key;
    if !can_be_tracked {
        return;
    }
    let table = &plan.source.name;
    let fix = match plan.source.tracking {
        None => ddl::enable_tracking(&source.name, table),
        Some(tracking) if !tracking.may_be_read() => {
            Permission { name: "VIEW CHANGE TRACKING", on: Securable::Table(table.clone()) }.grant(source_user)
        }
        Some(_) => return,
    };
    let problem = "with Change Tracking, a run would read only the rows that changed, and not every key";
    findings.note(subject, problem, Some(fix));
}

/// Returns each stamp whose indexes all lack a column of the table's key, together with the key's other columns.
///
/// This matters only for reads that take locks, since only those list the changed keys first.
fn stamps_without_the_key(plan: &TablePlan) -> Vec<(&ColumnName, Vec<&str>)> {
    let source = &plan.source;
    let mut lacking = Vec::new();
    if !plan.takes_locks || source.is_view {
        return lacking;
    }
    // A clustered index holds all columns. Any other holds its own columns, and those of the clustered key.
    let holds = |index: &Index, column: &ColumnName| {
        let in_clustered_key = source.indexes.iter().any(|other| other.clustered && other.columns.contains(column));
        index.clustered || in_clustered_key || index.def.columns().contains(column)
    };
    let key = plan.mapping().key_columns().map(|c| &c.source.name).collect_vec();
    let holds_key = |index: &Index| key.iter().all(|column| holds(index, column));
    for stamp in plan.mode.stamps().iter().map(|stamp| source.name_of(stamp)) {
        let on_stamp =
            source.indexes.iter().filter(|index| !index.filtered && index.columns[0] == *stamp).collect_vec();
        if !on_stamp.is_empty() && !on_stamp.into_iter().any(holds_key) {
            let other_columns = key.iter().filter(|&&column| column != stamp).map(|column| column.as_str());
            lacking.push((stamp, other_columns.collect()));
        }
    }
    lacking
}

/// What one table costs the source.
struct TableCost<'a> {
    plan: &'a TablePlan,
    rows: u64,
    /// A run with no changes reads this many rows.
    quiet_rows: u64,
    /// The last run spent this long on the source, if the log says so.
    milliseconds: Option<u64>,
}

/// Names the five tables that cost the source most, by the time of the last run or else by the rows that are read.
pub(super) fn about_costliest_tables(survey: &Survey, logged: &[LoggedRun], findings: &mut Findings) {
    let milliseconds_by_table: HashMap<_, _> = logged
        .iter()
        .filter(|run| run.source_database.as_deref() == survey.control.source_database())
        .map(|run| (run.source_name.to_lowercase(), run.source_milliseconds))
        .collect();
    let mut costs = Vec::new();
    for (table, plan) in survey.plan.runnable() {
        let rows = plan.rows(&survey.known_state(table, plan).unwrap_or_default());
        let quiet_rows = plan.quiet_rows(rows);
        if quiet_rows >= WORTH_TRACKING {
            let milliseconds = milliseconds_by_table.get(&table.name.to_string().to_lowercase()).copied().flatten();
            costs.push(TableCost { plan, rows, quiet_rows, milliseconds });
        }
    }
    costs.sort_by_key(|cost| Reverse((cost.milliseconds, cost.quiet_rows)));
    for TableCost { plan, rows, quiet_rows, milliseconds } in costs.into_iter().take(5) {
        let remedy = remedy_for_cost(plan, rows);
        let time = match milliseconds {
            Some(milliseconds) => format!(", and the last run took {:.1}s there", milliseconds as f64 / 1000.0),
            None => String::new(),
        };
        let problem = format!(
            "it is among the dearest for the source: a run with no changes reads {quiet_rows} rows{time}; {remedy} would cut that"
        );
        findings.note(Subject::Table(&plan.source.name, rows), problem, None);
    }
}

fn remedy_for_cost(plan: &TablePlan, rows: u64) -> &'static str {
    match plan.mode {
        PlannedMode::Compare | PlannedMode::Full if !plan.is_keyed() => "a `key` and an update stamp or a rowversion",
        PlannedMode::Compare | PlannedMode::Full => "an update stamp, a rowversion or Change Tracking",
        _ if plan.unindexed_stamps().next().is_some() => "an index on each column that shows changes",
        _ if plan.rules(rows).key_period().is_some_and(|period| period.num_hours() < 6) => {
            "Change Tracking, or delete_check = \"6h\","
        }
        _ => "a longer `audit`",
    }
}

pub(super) fn about_tables_left_out(job: &Job, survey: &Survey, findings: &mut Findings) {
    let control_tables = survey.control.tables();
    for table in survey.source.tables.iter().filter(|table| !table.is_view) {
        let is_named = if job.entries.is_empty() {
            survey.rows.find(&table.name).is_some()
        } else {
            // A table in `except` counts as named too, since it was left out on purpose.
            job.entries.iter().any(|entry| entry.name.matches(&table.name))
        };
        if !is_named && !control_tables.iter().any(|control| control.same_as(&table.name)) {
            let problem = "the source has this table, and the job leaves it out";
            findings.note(Subject::Table(&table.name, table.estimated_rows), problem, None);
        }
    }
}

pub(super) fn about_the_log(survey: &Survey, findings: &mut Findings) {
    let unloaded = survey
        .plan
        .runnable()
        .filter(|(table, plan)| survey.known_state(table, plan).is_none_or(|state| !state.is_loaded()));
    let rows: u64 = unloaded.map(|(_, plan)| plan.source.estimated_rows).sum();
    if survey.target.database.logs_every_row && rows >= FILLS_A_LOG {
        let problem = "its recovery model is FULL, so the first load writes every row to the transaction log, which grows until it is \
            backed up; back the log up during the load, or use the SIMPLE model if you never restore this database to a point in time";
        findings.note(Subject::Target, problem, None);
    }
}

/// A grant on a view reaches the tables under it only if they have the view's owner.
pub(super) async fn about_schema_owners(survey: &Survey, target: &Server, findings: &mut Findings) -> Result<()> {
    let published = survey
        .plan
        .runnable()
        .filter_map(|(_, plan)| Some((&plan.reporting.view.as_ref()?.name, plan.mapping())))
        .collect_vec();
    if published.is_empty() {
        return Ok(());
    }
    let owners = schema_owners(target).await?;
    let owner = |name: &ObjectName| owners.get(&name.schema.to_lowercase());
    for (view, mapping) in published {
        let history = mapping.added.history.as_ref().map(|history| &history.table);
        let under_view = [history, Some(&mapping.target), Some(&survey.control.table)];
        let has_other_owner = |table: &&ObjectName| match (owner(table), owner(view)) {
            (Some(of_table), Some(of_view)) => of_table != of_view,
            _ => false,
        };
        if let Some(table) = under_view.into_iter().flatten().find(has_other_owner) {
            let problem = format!(
                "the schemas {} and {} have different owners, so a reader who may select only from the views gets error 229; \
                 give both one owner with ALTER AUTHORIZATION, and then grant again what was granted on the schema that you changed",
                view.schema, table.schema
            );
            findings.warn(Subject::Target, problem, None);
        }
    }
    Ok(())
}

/// A history that an earlier release or the user has created may be a heap.
pub(super) fn about_history(plan: &TablePlan, target: &Catalog, table: Subject, findings: &mut Findings) {
    let Some(history) = plan.reporting.view.as_ref().and_then(|view| target.table(&view.history)) else { return };
    let is_clustered =
        history.compression == Compression::Columnstore || history.indexes.iter().any(|index| index.clustered);
    if !is_clustered && target.database.dialect.has_exact_catalog() {
        let problem = "its history has no clustered index, so a report through its view may scan all versions; \
            runs and reports wait while that index is built, so choose a quiet time";
        findings.warn(table, problem, Some(ddl::create_clustered_index(&history.name, END_LOAD)));
    }
}
