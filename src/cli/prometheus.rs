//! `status` in the text exposition format of Prometheus.

use std::fmt::Write;

use serde::Serialize;

use super::output::Shown;
use crate::{
    inspect::{Overview, TableStatus},
    report::Status,
};

#[derive(Serialize)]
pub struct Metrics(pub Overview);

/// A name, what it means, and its value for a table that has one.
type Gauge = (&'static str, &'static str, fn(&TableStatus) -> Option<f64>);

const GAUGES: [Gauge; 14] = [
    ("lag_seconds", "Age of the oldest data that the target may still hold.", |t| {
        Some(t.lag_seconds.map_or(f64::INFINITY, |s| s as f64))
    }),
    ("published_lag_seconds", "The same for the table's view, if it has one.", |t| {
        Some(t.published?.lag_seconds.map_or(f64::INFINITY, |s| s as f64))
    }),
    ("period_seconds", "The table's `every`, by which it is meant to lag.", |t| Some(t.period_seconds as f64)),
    ("current_timestamp_seconds", "The moment up to which the target is current.", |t| {
        Some(t.current_to?.timestamp() as f64)
    }),
    ("last_run_success", "1 if the last run made the table current.", |t| Some(f64::from(t.status.is_done()))),
    ("last_run_duration_seconds", "Time that the last run spent on the table.", |t| {
        Some(t.last_run.as_ref()?.milliseconds as f64 / 1000.0)
    }),
    ("last_run_source_seconds", "Time for which the last run's statements on the table ran on the source.", |t| {
        Some(t.last_run.as_ref()?.source_milliseconds? as f64 / 1000.0)
    }),
    ("last_run_read_rows", "Rows that the last run read.", |t| Some(t.last_run.as_ref()?.rows_read as f64)),
    ("last_run_inserted_rows", "Rows that the last run inserted.", |t| Some(t.last_run.as_ref()?.rows_inserted as f64)),
    ("last_run_updated_rows", "Rows that the last run updated.", |t| Some(t.last_run.as_ref()?.rows_updated as f64)),
    ("last_run_deleted_rows", "Rows that the last run deleted.", |t| Some(t.last_run.as_ref()?.rows_deleted as f64)),
    ("rows", "Rows in the source at the last count.", |t| Some(t.rows as f64)),
    ("audit_age_seconds", "Time since the audit's current period began.", |t| Some(t.audit_age_seconds? as f64)),
    ("audit_overdue", "1 if the audit's pass has outlasted its period.", |t| {
        t.audit_age_seconds.map(|_| f64::from(t.audit_overdue))
    }),
];

fn label(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

impl Shown for Metrics {
    fn status(&self) -> Status {
        self.0.status
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for (name, help, value) in GAUGES {
            writeln!(text, "# HELP stagecopy_table_{name} {help}\n# TYPE stagecopy_table_{name} gauge").ok();
            // A table that was switched off must not raise an alert.
            for (table, value) in self
                .0
                .tables
                .iter()
                .filter(|table| !table.switched_off)
                .filter_map(|table| Some((table, value(table)?)))
            {
                let database =
                    table.database.iter().map(|name| format!(",database=\"{}\"", label(name))).collect::<String>();
                let job = label(&self.0.job);
                let table = label(&table.name);
                let value = if value.is_finite() { value.to_string() } else { "+Inf".to_owned() };
                writeln!(text, "stagecopy_table_{name}{{copy_job=\"{job}\"{database},table=\"{table}\"}} {value}").ok();
            }
        }
        let last = self.0.runs.iter().find(|run| run.finished.is_some());
        let seconds = |millis: u64| millis as f64 / 1000.0;
        let of_the_job = [
            ("paused", "1 while a run waits for pause_when to end.", Some(f64::from(self.0.paused))),
            (
                "last_run_source_seconds",
                "Time for which the last run's statements ran on the source.",
                last.and_then(|run| run.source_milliseconds.map(seconds)),
            ),
            (
                "last_run_source_cpu_seconds",
                "CPU time of the last run's sessions on the source.",
                last.and_then(|run| run.source_cpu_milliseconds.map(seconds)),
            ),
            (
                "last_run_source_logical_reads",
                "Pages that the last run's sessions read on the source.",
                last.and_then(|run| Some(run.source_logical_reads? as f64)),
            ),
        ];
        for (name, help, value) in of_the_job.into_iter().filter_map(|(name, help, value)| Some((name, help, value?))) {
            writeln!(text, "# HELP stagecopy_job_{name} {help}\n# TYPE stagecopy_job_{name} gauge").ok();
            writeln!(text, "stagecopy_job_{name}{{copy_job=\"{}\"}} {value}", label(&self.0.job)).ok();
        }
        text
    }

    fn problems(&self) -> Vec<String> {
        self.0.problems()
    }
}
