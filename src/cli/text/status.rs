//! The result of `status`.

use std::{fmt::Display, time::Duration};

use chrono::{DateTime, Utc};
use itertools::Itertools;

use super::layout::{join_lines, or_dash, text_table};
use crate::{
    cli::{
        output::Shown,
        summary::{by_table, errors, grouped, notes, some_of, tally},
    },
    control::Holder,
    inspect::{Overview, PublishedTo, TableStatus},
    problem::Code,
    report::{Line, Status},
};

impl Shown for Overview {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let running = self.running.as_ref().map(|holder| running(holder, self.now)).unwrap_or_default();
        let header = ["table", "last result", "current to (UTC)", ">lag", ">audit"];
        let tables = text_table(header, by_table(&self.tables).iter().map(|namesakes| row(namesakes)));
        let databases = databases_that_need_attention(&self.tables);
        let errors = join_lines(errors(&self.tables));
        let notes = notes(&self.tables, |t| &t.notes);
        let paused = if self.paused { "note: a run is paused, since pause_when holds\n" } else { "" };
        let runs = self
            .runs
            .iter()
            .map(|run| [run.id.to_string(), time(run.started), time(run.finished), run.outcome.clone()]);
        let runs = text_table([">run", "started (UTC)", "finished (UTC)", "outcome"], runs);
        format!("{running}{tables}{databases}{errors}{notes}{paused}\n{runs}")
    }

    fn problems(&self) -> Vec<String> {
        match &self.error {
            Some(error) => vec![error.to_string()],
            None => Vec::new(),
        }
    }
}

/// Says who holds the job's lock, and what that command is doing to each table.
fn running(holder: &Holder, now: DateTime<Utc>) -> String {
    let command = holder.summary().unwrap_or_else(|| "a command that has not said who it is".to_owned());
    let mut text = format!("running: {command}\n");
    for task in &holder.tables {
        let subject = [&task.name, &task.database].into_iter().flatten().join(" in ");
        let subject = if subject.is_empty() { subject } else { subject + ": " };
        let blocked = task.blocked_by.as_ref().map(|blocker| format!(", blocked by {blocker}")).unwrap_or_default();
        text += &format!("    {subject}{} for {}{blocked}\n", task.step, duration((now - task.since).num_seconds()));
    }
    text + "\n"
}

fn row(namesakes: &[&TableStatus]) -> [String; 5] {
    // The database that is furthest behind stands for all.
    let worst = namesakes.iter().min_by_key(|t| (t.switched_off, !t.late, t.current_to)).expect("a group is not empty");
    let results = tally(namesakes.iter().map(|t| last_result(t).to_owned()));
    let unpublished = match worst.published {
        Some(PublishedTo { current_to, .. }) if current_to != worst.current_to => {
            format!(", published to {}", time(current_to))
        }
        _ => String::new(),
    };
    let audited = or_dash(worst.audit_percent.map(|percent| format!("{percent}%")));
    let overdue = if worst.audit_overdue { " OVERDUE" } else { "" };
    [
        worst.name.clone(),
        format!("{results}{}{unpublished}", work_left(worst)),
        time(worst.current_to),
        lag(worst),
        audited + overdue,
    ]
}

fn last_result(table: &TableStatus) -> &'static str {
    if table.switched_off {
        "retired"
    } else if table.status == Status::Skipped && table.current_to.is_none() && table.error.is_none() {
        "none yet"
    } else {
        table.status.word()
    }
}

fn work_left(table: &TableStatus) -> String {
    if table.loading {
        ", loading".to_owned()
    } else if table.comparing {
        ", comparing".to_owned()
    } else if table.status == Status::Unfinished
        && let Some(step) = table.owes.first()
    {
        format!(", next: {step}")
    } else {
        String::new()
    }
}

/// Lists each database that has a table which is late or has an error.
fn databases_that_need_attention(tables: &[TableStatus]) -> String {
    let troubled = tables.iter().filter(|t| t.database.is_some() && (t.late || t.error.is_some()));
    let databases = grouped(troubled, |t| t.database());
    if databases.is_empty() {
        return String::new();
    }
    let rows = databases.iter().map(|tables| {
        let worst = tables.iter().min_by_key(|t| (!t.late, t.current_to)).expect("a group is not empty");
        let why = tables.iter().map(|t| t.error.as_ref().map_or(Code::Late, |error| error.code)).unique().join(", ");
        [or_dash(worst.database()), some_of(tables.iter().map(|t| t.name())), why, time(worst.current_to), lag(worst)]
    });
    format!("\n{}\n", text_table(["needs attention", "tables", "why", "current to (UTC)", ">lag"], rows))
}

fn time(at: Option<DateTime<Utc>>) -> String {
    or_dash(at.map(|at| at.format("%F %T")))
}

fn duration(seconds: i64) -> impl Display {
    humantime::format_duration(Duration::from_secs(seconds.max(0).unsigned_abs()))
}

fn lag(table: &TableStatus) -> String {
    or_dash(table.lag_seconds.map(duration)) + if table.late { " LATE" } else { "" }
}
