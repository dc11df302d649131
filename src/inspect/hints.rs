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
/// This counts the rows that a run with no changes reads.
const WORTH_TRACKING: u64 = 100_000;
/// A smaller table with no key is compared as one range.
const WORTH_RANGES: u64 = 500_000;
/// A first load of fewer rows fits in any log.
const FILLS_A_LOG: u64 = 100_000;

pub(super) fn about_cost(plan: &TablePlan, rows: u64, source: &Database, reader: &str, findings: &mut Findings) {
    let name = &plan.source.name;
    let mapping = plan.mapping();
    let subject = Subject::Table(&plan.source.name, rows);
    if let (PlannedMode::Compare, None, false) =
        (&plan.mode, plan.settings.mode, plan.source.is_view || source.read_only)
        && plan.is_keyed()
        && let Some(stamp) = usual_names::update_stamp(&plan.source)
    {
        let problem = format!(
            "every run compares all rows; if each update sets {stamp}, then updated_at = \"{stamp}\" spares that"
        );
        findings.note(subject, problem, None);
    }
    if rows <= WORTH_AN_INDEX {
        return;
    }
    let index =
        |table, columns: &[&str]| (!plan.source.is_view || table != name).then(|| ddl::create_index(table, columns));
    for stamp in plan.unindexed_stamps() {
        let problem = "a column that shows changes has no index in the source, so every run scans the table";
        findings.warn(subject, problem, index(name, &[plan.source.name_of(stamp)]));
    }
    for (side, place, table) in [(Side::Source, "source", name), (Side::Target, "target", &mapping.target)] {
        if !plan.seeks_key(side) {
            let key = mapping.key_columns().map(|c| c.column(side).name.as_str()).collect_vec();
            let problem = format!(
                "no index in the {place} has the order of the key, so the table is sorted whole and not read by ranges"
            );
            findings.warn(subject, problem, index(table, &key));
        }
    }
    if let Some(column) =
        plan.range_column().filter(|&column| plan.is_bag() && rows > WORTH_RANGES && !plan.target_seeks(column))
    {
        let name = mapping.columns[column].target.name.as_str();
        let key =
            mapping.added.constants.iter().map(|(constant, _)| constant.name.as_str()).chain([name]).collect_vec();
        let problem = format!(
            "it has no key, and is compared in ranges of {name}; the target has no index on that, so each range costs it a scan"
        );
        findings.note(subject, problem, index(&mapping.target, &key));
    }
    for (stamp, key) in stamps_without_the_key(plan) {
        let problem = format!(
            "the source's index on {stamp} does not hold the key, so listing the changed keys looks up each row, under locks"
        );
        findings.warn(subject, problem, Some(ddl::create_covering_index(name, stamp, &key)));
    }
    if !mapping.key_columns().all(|c| c.collates_alike()) {
        let problem = "the key sorts differently in the target, so comparisons cannot use its index; give it the source's type and collation";
        findings.warn(subject, problem, None);
    }

    let can_be_tracked = source.dialect.has_policies_and_tracking()
        && !source.read_only
        && plan.source.indexes.iter().any(|index| index.primary);
    let fix = match plan.source.tracking {
        None => Some(ddl::enable_tracking(&source.name, name)),
        Some(tracking) if !tracking.may_be_read() => {
            Some(Permission { name: "VIEW CHANGE TRACKING", on: Securable::Table(name.clone()) }.grant(reader))
        }
        Some(_) => None,
    };
    if can_be_tracked && fix.is_some() && plan.quiet_rows(rows) >= WORTH_TRACKING {
        findings.note(
            subject,
            "with Change Tracking, a run would read only the rows that changed, and not every key",
            fix,
        );
    }
}

/// An index holds the clustered key, and no other. Returns each stamp whose indexes all lack some columns of the
/// table's key, with the key's columns. Only a locking read lists the keys first.
fn stamps_without_the_key(plan: &TablePlan) -> Vec<(&ColumnName, Vec<&str>)> {
    let source = &plan.source;
    let mut lacking = Vec::new();
    if !plan.takes_locks || source.is_view {
        return lacking;
    }
    let holds = |index: &Index, column: &ColumnName| {
        let in_clustered = source.indexes.iter().any(|its| its.clustered && its.columns.contains(column));
        index.clustered || in_clustered || index.def.columns().contains(column)
    };
    let key = plan.mapping().key_columns().map(|c| &c.source.name).collect_vec();
    for stamp in plan.mode.stamps().iter().map(|stamp| source.name_of(stamp)) {
        let own = source.indexes.iter().filter(|index| !index.filtered && index.columns[0] == *stamp).collect_vec();
        if !own.is_empty() && own.iter().all(|index| key.iter().any(|column| !holds(index, column))) {
            lacking
                .push((stamp, key.iter().filter(|&&column| column != stamp).map(|column| column.as_str()).collect()));
        }
    }
    lacking
}

/// Names the five tables that cost the source most, by the last run's measure or else by their rows.
pub(super) fn about_dearest_tables(survey: &Survey, logged: &[LoggedRun], findings: &mut Findings) {
    let own = logged.iter().filter(|run| run.source_database.as_deref() == survey.control.source_database());
    let measured: HashMap<_, _> = own.map(|run| (run.source_name.to_lowercase(), run.source_milliseconds)).collect();
    let costs = survey.plan.runnable().map(|(table, plan)| {
        let rows = plan.rows(&survey.known_state(table, plan).unwrap_or_default());
        (measured.get(&table.name.to_string().to_lowercase()).copied().flatten(), plan.quiet_rows(rows), rows, plan)
    });
    let dearest = costs.filter(|cost| cost.1 >= WORTH_TRACKING).sorted_by_key(|cost| Reverse((cost.0, cost.1)));
    for (millis, quiet_rows, rows, plan) in dearest.take(5) {
        let cure = match plan.mode {
            PlannedMode::Compare | PlannedMode::Full if !plan.is_keyed() => {
                "a `key` and an update stamp or a rowversion"
            }
            PlannedMode::Compare | PlannedMode::Full => "an update stamp, a rowversion or Change Tracking",
            _ if plan.unindexed_stamps().next().is_some() => "an index on each column that shows changes",
            _ if plan.rules(rows).key_period().is_some_and(|period| period.num_hours() < 6) => {
                "Change Tracking, or delete_check = \"6h\","
            }
            _ => "a longer `audit`",
        };
        let time = millis
            .map(|millis| format!(", and the last run took {:.1}s there", millis as f64 / 1000.0))
            .unwrap_or_default();
        let problem = format!(
            "it is among the dearest for the source: a run with no changes reads {quiet_rows} rows{time}; {cure} would cut that"
        );
        findings.note(Subject::Table(&plan.source.name, rows), problem, None);
    }
}

pub(super) fn about_tables_left_out(job: &Job, survey: &Survey, findings: &mut Findings) {
    let own = survey.control.tables();
    // A table in `except` was left out on purpose.
    let is_named = |name| {
        job.entries.iter().any(|entry| entry.name.matches(name))
            || job.entries.is_empty() && survey.rows.find(name).is_some()
    };
    for table in survey
        .source
        .tables
        .iter()
        .filter(|table| !table.is_view && !is_named(&table.name) && !own.iter().any(|own| own.same_as(&table.name)))
    {
        findings.note(
            Subject::Table(&table.name, table.estimated_rows),
            "the source has this table, and the job leaves it out",
            None,
        );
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
        let history = mapping.added.history.iter().map(|history| &history.table);
        let mut read = history.chain([&mapping.target, &survey.control.table]);
        if let Some(table) = read.find(|table| owner(table).zip(owner(view)).is_some_and(|(one, other)| one != other)) {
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
