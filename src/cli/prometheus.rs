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

/// A metric that is printed for each table.
struct TableGauge {
    name: &'static str,
    help: &'static str,
    /// A table for which this returns `None` gets no line.
    value: fn(&TableStatus) -> Option<f64>,
}

const TABLE_GAUGES: [TableGauge; 14] = [
    TableGauge {
        name: "lag_seconds",
        help: "Age of the oldest data that the target may still hold.",
        value: |table| Some(lag_or_infinity(table.lag_seconds)),
    },
    TableGauge {
        name: "published_lag_seconds",
        help: "The same for the table's view, if it has one.",
        value: |table| Some(lag_or_infinity(table.published?.lag_seconds)),
    },
    TableGauge {
        name: "period_seconds",
        help: "The table's `every`, by which it is meant to lag.",
        value: |table| Some(table.period_seconds as f64),
    },
    TableGauge {
        name: "current_timestamp_seconds",
        help: "The moment up to which the target is current.",
        value: |table| Some(table.current_to?.timestamp() as f64),
    },
    TableGauge {
        name: "last_run_success",
        help: "1 if the last run made the table current.",
        value: |table| Some(f64::from(table.status.is_done())),
    },
    TableGauge {
        name: "last_run_duration_seconds",
        help: "Time that the last run spent on the table.",
        value: |table| Some(table.last_run.as_ref()?.milliseconds as f64 / 1000.0),
    },
    TableGauge {
        name: "last_run_source_seconds",
        help: "Time for which the last run's statements on the table ran on the source.",
        value: |table| Some(table.last_run.as_ref()?.source_milliseconds? as f64 / 1000.0),
    },
    TableGauge {
        name: "last_run_read_rows",
        help: "Rows that the last run read.",
        value: |table| Some(table.last_run.as_ref()?.rows_read as f64),
    },
    TableGauge {
        name: "last_run_inserted_rows",
        help: "Rows that the last run inserted.",
        value: |table| Some(table.last_run.as_ref()?.rows_inserted as f64),
    },
    TableGauge {
        name: "last_run_updated_rows",
        help: "Rows that the last run updated.",
        value: |table| Some(table.last_run.as_ref()?.rows_updated as f64),
    },
    TableGauge {
        name: "last_run_deleted_rows",
        help: "Rows that the last run deleted.",
        value: |table| Some(table.last_run.as_ref()?.rows_deleted as f64),
    },
    TableGauge { name: "rows", help: "Rows in the source at the last count.", value: |table| Some(table.rows as f64) },
    TableGauge {
        name: "audit_age_seconds",
        help: "Time since the audit's current period began.",
        value: |table| Some(table.audit_age_seconds? as f64),
    },
    TableGauge {
        name: "audit_overdue",
        help: "1 if the audit's pass has outlasted its period.",
        value: |table| table.audit_age_seconds.is_some().then_some(f64::from(table.audit_overdue)),
    },
];

/// A table that is not current to any time has an infinite lag, which exceeds the limit of every alert.
fn lag_or_infinity(seconds: Option<i64>) -> f64 {
    seconds.map_or(f64::INFINITY, |seconds| seconds as f64)
}

/// Escapes the value of a label.
fn label(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

impl Shown for Metrics {
    fn status(&self) -> Status {
        self.0.status
    }

    fn text(&self) -> String {
        table_metrics(&self.0) + &job_metrics(&self.0)
    }

    fn problems(&self) -> Vec<String> {
        self.0.problems()
    }
}

fn table_metrics(overview: &Overview) -> String {
    let job = label(&overview.job);
    let mut text = String::new();
    for TableGauge { name, help, value } in TABLE_GAUGES {
        writeln!(text, "# HELP stagecopy_table_{name} {help}\n# TYPE stagecopy_table_{name} gauge").ok();
        // A table that was switched off must not raise an alert.
        for table in overview.tables.iter().filter(|table| !table.switched_off) {
            let Some(value) = value(table) else { continue };
            let value = if value.is_finite() { value.to_string() } else { "+Inf".to_owned() };
            let database = match &table.database {
                Some(database) => format!(",database=\"{}\"", label(database)),
                None => String::new(),
            };
            let table = label(&table.name);
            writeln!(text, "stagecopy_table_{name}{{copy_job=\"{job}\"{database},table=\"{table}\"}} {value}").ok();
        }
    }
    text
}

fn job_metrics(overview: &Overview) -> String {
    let last_run = overview.runs.iter().find(|run| run.finished.is_some());
    let seconds = |millis: u64| millis as f64 / 1000.0;
    let gauges = [
        ("paused", "1 while a run waits for pause_when to end.", Some(f64::from(overview.paused))),
        (
            "last_run_source_seconds",
            "Time for which the last run's statements ran on the source.",
            last_run.and_then(|run| run.source_milliseconds.map(seconds)),
        ),
        (
            "last_run_source_cpu_seconds",
            "CPU time of the last run's sessions on the source.",
            last_run.and_then(|run| run.source_cpu_milliseconds.map(seconds)),
        ),
        (
            "last_run_source_logical_reads",
            "Pages that the last run's sessions read on the source.",
            last_run.and_then(|run| Some(run.source_logical_reads? as f64)),
        ),
    ];
    let job = label(&overview.job);
    let mut text = String::new();
    for (name, help, value) in gauges {
        let Some(value) = value else { continue };
        writeln!(text, "# HELP stagecopy_job_{name} {help}\n# TYPE stagecopy_job_{name} gauge").ok();
        writeln!(text, "stagecopy_job_{name}{{copy_job=\"{job}\"}} {value}").ok();
    }
    text
}
