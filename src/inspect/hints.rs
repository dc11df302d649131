//! What `check` suggests for a job that works, but could cost less or cover more.

use std::{cmp::Reverse, collections::HashMap};

use itertools::Itertools;

use super::{
    findings::{Findings, Severity, Subject},
    permissions::{Permission, Securable},
    usual_names,
};
use crate::{
    catalog::Database,
    control::LoggedRun,
    job::Job,
    plan::{Method, TablePlan},
    sql::{Side, ddl},
    survey::Survey,
};

/// Scanning a smaller table costs less than keeping an index on it.
const WORTH_AN_INDEX: u64 = 10_000;
/// This counts the rows that a run with no changes reads.
const WORTH_TRACKING: u64 = 100_000;

pub(super) fn about_cost(plan: &TablePlan, rows: u64, source: &Database, reader: &str, findings: &mut Findings) {
    let (name, mapping, subject) = (&plan.source.name, plan.mapping(), Subject::Table(&plan.source.name, rows));
    if let (Method::Compare, None, false) = (&plan.method, plan.settings.mode, plan.source.is_view || source.read_only)
        && let Some(stamp) = usual_names::update_stamp(&plan.source)
    {
        let problem = format!(
            "every run compares all rows; if each update sets {stamp}, then updated_at = \"{stamp}\" spares that"
        );
        findings.add(Severity::Note, subject, problem, None);
    }
    if rows <= WORTH_AN_INDEX {
        return;
    }
    let index =
        |table, columns: &[&str]| (!plan.source.is_view || table != name).then(|| ddl::create_index(table, columns));
    for marker in plan.unindexed_markers() {
        let problem = "a column that shows changes has no index in the source, so every run scans the table";
        findings.add(Severity::Warning, subject, problem, index(name, &[plan.source.name_of(marker)]));
    }
    for (side, place, table) in [(Side::Source, "source", name), (Side::Target, "target", &mapping.target)] {
        if !plan.seeks_key(side) {
            let key = mapping.key_columns().map(|c| c.column(side).name.as_str()).collect_vec();
            let problem = format!(
                "no index in the {place} has the order of the key, so the table is sorted whole and not read by ranges"
            );
            findings.add(Severity::Warning, subject, problem, index(table, &key));
        }
    }
    if !mapping.key_columns().all(|c| c.collates_alike()) {
        let problem = "the key sorts differently in the target, so comparisons cannot use its index; give it the source's type and collation";
        findings.add(Severity::Warning, subject, problem, None);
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
        findings.add(
            Severity::Note,
            subject,
            "with Change Tracking, a run would read only the rows that changed, and not every key",
            fix,
        );
    }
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
        let cure = match plan.method {
            Method::Full if !plan.is_keyed() => "a `key` and an update stamp or a rowversion",
            Method::Compare | Method::Full => "an update stamp, a rowversion or Change Tracking",
            _ if plan.unindexed_markers().next().is_some() => "an index on each column that shows changes",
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
        findings.add(Severity::Note, Subject::Table(&plan.source.name, rows), problem, None);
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
        findings.add(
            Severity::Note,
            Subject::Table(&table.name, table.estimated_rows),
            "the source has this table, and the job leaves it out",
            None,
        );
    }
}
