//! Each command's result as people read it. Plain ASCII, since SQL Agent's logs garble the rest.

use std::{fmt::Display, time::Duration};

use chrono::{DateTime, Utc};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;

use super::{
    output::Shown,
    summary::{by_table, errors, first_and_likewise, general, grouped, in_databases, messages, notes, some_of, tally},
};
use crate::{
    control::Holder,
    inspect::{
        Checkup, Draft, Finding, Overview, Preview, PublishedTo, Severity, TablePreview, TableStatus, Verification,
    },
    job::Mode,
    maintain::{Forgotten, Maintenance},
    problem::{Code, Message},
    report::{Line, Report, RunId, Status, TableReport},
};

/// So many lines of tables fit on a screen.
const LONGEST_UNFOLDED: usize = 20;

/// A header that starts with `>` is right-aligned.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.map(|name| name.trim_start_matches('>'))).add_rows(rows);
    for (column, name) in table.column_iter_mut().zip(header) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if name.starts_with('>') { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt() + "\n"
}

fn count(n: u64) -> String {
    HumanCount(n).to_string()
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn sum<T>(tables: &[&T], part: impl Fn(&T) -> u64) -> String {
    count(tables.iter().map(|table| part(table)).sum())
}

fn sum_or_dash<T>(tables: &[&T], part: impl Fn(&T) -> Option<u64>) -> String {
    or_dash(tables.iter().filter_map(|table| part(table)).reduce(u64::saturating_add).map(count))
}

fn statuses<T: Line>(tables: &[&T]) -> String {
    tally(tables.iter().map(|table| table.status().word().to_owned()))
}

fn modes<T>(tables: &[&T], mode: fn(&T) -> Option<Mode>) -> String {
    or_dash(
        Some(tally(tables.iter().filter_map(|table| mode(table)).map(|mode| mode.to_string())))
            .filter(|text| !text.is_empty()),
    )
}

/// Returns the lines of a run's result, each with its name. In a long list, the tables in which nothing has happened
/// share the last one.
fn folded(tables: Vec<Vec<&TableReport>>) -> Vec<(String, Vec<&TableReport>)> {
    let is_long = tables.len() > LONGEST_UNFOLDED;
    let is_quiet = |all: &Vec<&TableReport>| all.iter().all(|table| table.status.is_done() && !table.has_written());
    let folds = is_long && tables.iter().filter(|all| is_quiet(all)).count() > 1;
    let (quiet, others): (Vec<_>, Vec<_>) = tables.into_iter().partition(|all| folds && is_quiet(all));
    let last = folds.then(|| (format!("{} tables with no change", quiet.len()), quiet.concat()));
    others.into_iter().map(|all| (all[0].name.clone(), all)).chain(last).collect()
}

impl Shown for Report {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let rows = folded(by_table(&self.tables)).into_iter().map(|(name, all)| {
            [
                name,
                modes(&all, |t| t.mode),
                statuses(&all),
                sum(&all, |t| t.read),
                sum(&all, |t| t.inserted),
                sum(&all, |t| t.updated),
                sum(&all, |t| t.deleted),
                sum(&all, |t| t.audited),
                format!("{:.1}s", all.iter().map(|t| t.seconds).sum::<f64>()),
            ]
        });
        let notes = notes(&self.tables, |t| &t.notes);
        let ok = self.tables.iter().filter(|t| t.status.is_done()).count();
        let summary =
            table(["table", "mode", "status", ">read", ">inserted", ">updated", ">deleted", ">audited", ">time"], rows);
        let retired = self.tables.iter().filter(|t| t.status == Status::Skipped && t.error.is_none()).count();
        let due = self.tables.len() - retired;
        let time = format!("{:.1}s ({:.1}s on the source)", self.seconds, self.source_cost.source_seconds);
        let held_back = self.tables.iter().filter(|t| t.published == Some(false)).collect_vec();
        let notes = match some_of(held_back.iter().filter_map(|t| t.database())) {
            _ if held_back.is_empty() => notes,
            none if none.is_empty() => notes + "note: nothing was published, so the views show an earlier load\n",
            databases => format!(
                "{notes}note: nothing was published of {databases}, so the views show an earlier load for those\n"
            ),
        };
        let databases = in_databases(&self.tables);
        let total = match retired {
            0 => format!("{ok} of {due} tables{databases} ok in {time}"),
            _ if due == 0 => "nothing was copied, since every table is retired or switched off".to_owned(),
            _ => format!("{ok} of {due} tables{databases} ok in {time}, and {retired} retired"),
        };
        format!("{summary}{notes}{total}\n")
    }

    fn alert(&self) -> Option<String> {
        let RunId { job, source, target, started, load_id } = self.run.as_ref()?;
        let behind = self.tables.iter().filter(|t| t.error.is_some());
        let heading = format!(
            "{} of {} tables{} not copied: {job}, {source} to {target}, {} UTC, load {load_id}\n",
            behind.clone().count(),
            self.tables.len(),
            in_databases(&self.tables),
            started.format("%F %T")
        );
        if self.tables.iter().any(|t| t.database.is_some()) {
            return Some(heading + &self.problems().iter().map(|problem| format!("{problem}\n")).join(""));
        }
        let tables_by_reason =
            behind.sorted_by_key(|t| (t.status != Status::Failed, &t.error)).chunk_by(|t| t.error.iter().join(""));
        let reasons = tables_by_reason
            .into_iter()
            .map(|(reason, tables)| format!("{reason}\n    {}\n", tables.map(|t| &t.name).join(", ")));
        let of_the_run = self.error.iter().filter(|&error| self.tables.iter().all(|t| t.error.as_ref() != Some(error)));
        Some(heading + &of_the_run.map(|error| format!("{error}\n")).chain(reasons).join(""))
    }

    fn problems(&self) -> Vec<String> {
        // When the whole run stops, one line says so, not one for each table.
        let own_errors = self
            .tables
            .iter()
            .filter(|t| self.error.is_none() || (t.status == Status::Failed && t.error != self.error));
        // A cause comes first, and the tables that it holds up share one line.
        let (failed, others): (Vec<_>, Vec<_>) = own_errors.partition(|t| t.status == Status::Failed);
        if self.tables.iter().any(|t| t.database.is_some()) {
            return self.error.iter().map(Message::to_string).chain(errors(failed.into_iter().chain(others))).collect();
        }
        let by_reason = others.into_iter().filter_map(|t| Some((t.error.as_ref()?, &t.name))).into_group_map();
        let held_up =
            by_reason.into_iter().sorted().map(|(reason, names)| format!("{}: {reason}", names.iter().join(", ")));
        self.error.iter().map(Message::to_string).chain(errors(failed)).chain(held_up).collect()
    }
}

impl Shown for Verification {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let rows = by_table(&self.tables).into_iter().map(|all| {
            [
                all[0].name.clone(),
                statuses(&all),
                sum(&all, |t| t.read),
                sum(&all, |t| t.missing),
                sum(&all, |t| t.extra),
                sum(&all, |t| t.different),
                sum_or_dash(&all, |t| t.lag),
                sum_or_dash(&all, |t| t.damage),
            ]
        });
        let mut text = table(["table", "status", ">rows", ">missing", ">extra", ">different", ">lag", ">damage"], rows);
        let differences = self.tables.iter().flat_map(|t| {
            let lists = [
                ("first missing keys", t.missing_keys.join(", ")),
                ("first extra keys", t.extra_keys.join(", ")),
                ("first different keys", t.different_keys.join(", ")),
                ("first missing rows", t.missing_rows.join(", ")),
                ("first extra rows", t.extra_rows.join(", ")),
                ("columns that differ", t.columns.iter().join(", ")),
            ];
            lists
                .into_iter()
                .filter(|(_, list)| !list.is_empty())
                .map(move |(what, list)| (t, format!("{what}: {list}")))
        });
        let held = self
            .tables
            .iter()
            .filter_map(|t| Some((t, format!("a run will not delete the extra rows: {}", t.deletes_held.as_ref()?))));
        text.extend(messages(differences.chain(held)).into_iter().map(|line| line + "\n"));
        let failed = self.tables.iter().filter(|t| t.status == Status::Failed).collect_vec();
        let checked = self.tables.iter().filter(|t| t.status != Status::Skipped).count();
        text += &format!(
            "{} of {checked} tables equal, {} rows compared\n",
            checked - failed.len(),
            count(self.tables.iter().map(|t| t.read).sum())
        );
        let advice = [
            (
                failed.iter().any(|t| t.missing + t.different > t.damage.unwrap_or(0)),
                "The next run copies the rows that have changed since the last.\n",
            ),
            (
                failed.iter().any(|t| t.extra > 0 && t.deletes_held.is_none() && t.extra_rows.is_empty()),
                "The next check of the keys deletes the extra rows.\n",
            ),
        ];
        text + &advice.iter().filter(|(applies, _)| *applies).map(|(_, line)| line).join("")
            + &notes(&self.tables, |t| &t.notes)
    }

    fn problems(&self) -> Vec<String> {
        errors(&self.tables)
    }
}

impl Shown for Checkup {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let in_general = |finding: &Finding, text: &str| general(text, finding.database.as_deref());
        let alike = grouped(&self.findings, |f| (f.severity, f.subject.clone(), in_general(f, &f.problem)));
        let lines = alike.iter().map(|all| {
            let first = all[0];
            let databases = all.iter().filter_map(|finding| finding.database.as_deref());
            let is_the_same = all.iter().all(|other| other.problem == first.problem && other.fix == first.fix);
            let databases = if is_the_same { some_of(databases) } else { first_and_likewise(databases) };
            let fix = first.fix.iter().flat_map(|fix| fix.lines()).map(|fix| format!("    {fix}\n")).join("");
            let subject =
                if databases.is_empty() { first.subject.clone() } else { format!("{} in {databases}", first.subject) };
            format!("{}: {subject}: {}\n{fix}", format!("{:?}", first.severity).to_lowercase(), first.problem)
        });
        let of = |severity| alike.iter().filter(|all| all[0].severity == severity).count();
        format!(
            "{}tables: {}, errors: {}, warnings: {}\n",
            lines.format(""),
            self.tables.len(),
            of(Severity::Error),
            of(Severity::Warning)
        )
    }
}

impl Shown for Preview {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let groups = by_table(&self.tables);
        let rows = groups.iter().map(|all| {
            let target = if all.len() > 1 { general(&all[0].target, all[0].database()) } else { all[0].target.clone() };
            // Each database has its own reasons and times.
            let usual = |text: fn(&TablePreview) -> &String| match all.iter().map(|t| text(t)).all_equal_value() {
                Ok(same) => same.clone(),
                Err(_) => "by database".to_owned(),
            };
            [
                all[0].group.to_string(),
                if all[0].name == target || target.is_empty() {
                    all[0].name.clone()
                } else {
                    format!("{} -> {target}", all[0].name)
                },
                modes(all, |t| t.mode),
                usual(|t| &t.why),
                usual(|t| &t.key),
                usual(|t| &t.window),
                sum_or_dash(all, |t| t.rows),
                sum_or_dash(all, |t| t.audit_rows),
                sum_or_dash(all, |t| t.deletes),
                sum_or_dash(all, |t| t.quiet_rows),
            ]
        });
        let sql = groups.iter().filter_map(|all| all.iter().find(|t| !t.sql.is_empty())).map(|t| {
            format!(
                "\n-- {}{}\n{}",
                t.name,
                t.database().map(|name| format!(" in {name}")).unwrap_or_default(),
                t.sql.join("")
            )
        });
        table([">group", "table", "mode", "why", "key", "reads", ">rows", ">audit", ">deletes", ">quiet run"], rows)
            + &notes(&self.tables, |t| &t.notes)
            + &sql.collect::<String>()
    }

    fn problems(&self) -> Vec<String> {
        errors(&self.tables)
    }
}

fn time(at: Option<DateTime<Utc>>) -> String {
    or_dash(at.map(|at| at.format("%F %T")))
}

fn seconds(seconds: i64) -> impl Display {
    humantime::format_duration(Duration::from_secs(seconds.max(0).unsigned_abs()))
}

fn lag(table: &TableStatus) -> String {
    or_dash(table.lag_seconds.map(seconds)) + if table.late { " LATE" } else { "" }
}

fn running(holder: &Holder, now: DateTime<Utc>) -> String {
    let mut text = format!(
        "running: {}\n",
        holder.summary().unwrap_or_else(|| "a command that has not said who it is".to_owned())
    );
    for task in &holder.tables {
        let subject = [&task.name, &task.database].into_iter().flatten().join(" in ");
        let subject = if subject.is_empty() { subject } else { subject + ": " };
        let blocked = task.blocked_by.as_ref().map(|blocker| format!(", blocked by {blocker}")).unwrap_or_default();
        text += &format!("    {subject}{} for {}{blocked}\n", task.step, seconds((now - task.since).num_seconds()));
    }
    text + "\n"
}

/// Has a line for each database with a table that is late, or has an error.
fn databases_in_need(tables: &[TableStatus]) -> String {
    let in_need = tables.iter().filter(|t| t.database.is_some() && (t.late || t.error.is_some()));
    let databases = grouped(in_need, |t| t.database());
    if databases.is_empty() {
        return String::new();
    }
    let rows = databases.iter().map(|all| {
        let worst = all.iter().min_by_key(|t| (!t.late, t.current_to)).expect("a group is not empty");
        let why = all.iter().map(|t| t.error.as_ref().map_or(Code::Late, |error| error.code)).unique().join(", ");
        [or_dash(worst.database()), some_of(all.iter().map(|t| t.name())), why, time(worst.current_to), lag(worst)]
    });
    format!("\n{}\n", table(["needs attention", "tables", "why", "current to (UTC)", ">lag"], rows))
}

impl Shown for Overview {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let tables = by_table(&self.tables).into_iter().map(|all| {
            // The database that is furthest behind stands for all.
            let t = all.iter().min_by_key(|t| (t.switched_off, !t.late, t.current_to)).expect("a group is not empty");
            let lag = lag(t);
            let result = tally(all.iter().map(|t| {
                match t.status {
                    _ if t.switched_off => "retired",
                    Status::Skipped if t.current_to.is_none() && t.error.is_none() => "none yet",
                    status => status.word(),
                }
                .to_owned()
            }));
            let owed = match t.owes.first() {
                _ if t.loading => ", loading".to_owned(),
                _ if t.comparing => ", comparing".to_owned(),
                Some(step) if t.status == Status::Unfinished => format!(", next: {step}"),
                _ => String::new(),
            };
            let unpublished = match t.published {
                Some(PublishedTo { current_to, .. }) if current_to != t.current_to => {
                    format!(", published to {}", time(current_to))
                }
                _ => String::new(),
            };
            [
                t.name.clone(),
                format!("{result}{owed}{unpublished}"),
                time(t.current_to),
                lag,
                or_dash(t.audit_percent.map(|p| format!("{p}%"))) + if t.audit_overdue { " OVERDUE" } else { "" },
            ]
        });
        let errors = errors(&self.tables).into_iter().map(|line| line + "\n").join("");
        let notes = notes(&self.tables, |t| &t.notes);
        let runs = self
            .runs
            .iter()
            .map(|run| [run.id.to_string(), time(run.started), time(run.finished), run.outcome.clone()]);
        let tables = table(["table", "last result", "current to (UTC)", ">lag", ">audit"], tables);
        let running = self.running.as_ref().map(|holder| running(holder, self.now)).unwrap_or_default();
        let databases = databases_in_need(&self.tables);
        let paused = if self.paused { "note: a run is paused, since pause_when holds\n" } else { "" };
        format!(
            "{running}{tables}{databases}{errors}{notes}{paused}\n{}",
            table([">run", "started (UTC)", "finished (UTC)", "outcome"], runs)
        )
    }

    fn problems(&self) -> Vec<String> {
        self.error.iter().map(Message::to_string).collect()
    }
}

impl Shown for Maintenance {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let lines = self.tables.iter().flat_map(|t| {
            let costs = t.costs.iter().map(|cost| format!("the next run {cost}"));
            costs.chain(t.done.clone()).map(move |line| (t, line))
        });
        messages(lines).into_iter().map(|line| line + "\n").collect()
    }

    fn problems(&self) -> Vec<String> {
        errors(&self.tables)
    }
}

impl Shown for Forgotten {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        if self.status != Status::Ok {
            return "Nothing was erased.\n".to_owned();
        }
        let rows = by_table(&self.tables)
            .into_iter()
            .map(|all| [all[0].name.clone(), sum(&all, |t| t.rows), sum(&all, |t| t.versions)]);
        let mut text = table(["table", ">rows", ">earlier versions"], rows);
        let databases = self.tables.iter().filter_map(Line::database).unique().join(", ");
        if !databases.is_empty() {
            text += &format!("databases: {databases}\n");
        }
        if !self.dropped.is_empty() {
            text +=
                &format!("{}: {}\n", if self.erased { "dropped" } else { "to be dropped" }, self.dropped.join(", "));
        }
        text.extend(self.notes.iter().map(|note| format!("note: {note}\n")));
        text + &match &self.command {
            Some(command) => format!("Nothing was changed. To erase all of this for good, use `{command}`.\n"),
            None => "All of this is erased, with its control rows and its log.\n".to_owned(),
        }
    }

    fn problems(&self) -> Vec<String> {
        errors(&self.tables)
    }
}

impl Shown for Draft {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let variables = match self.variables.is_empty() {
            true => String::new(),
            false => format!("It holds no password: set {} in the environment.\n", self.variables.join(" and ")),
        };
        let databases = match self.databases.len() {
            0 => String::new(),
            1 => " of 1 database".to_owned(),
            many => format!(" of {many} databases"),
        };
        format!("Wrote {} with {} tables{databases}.\n{variables}Next: {}\n", self.file, self.tables.len(), self.next)
    }
}

#[derive(Serialize)]
pub struct Completions {
    pub status: Status,
    pub script: String,
}

impl Shown for Completions {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        self.script.clone()
    }
}
