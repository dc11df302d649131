//! Each command's result as people read it. Plain ASCII, since SQL Agent's logs garble the rest.

use std::{fmt::Display, time::Duration};

use chrono::{DateTime, Utc};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;

use super::output::Shown;
use crate::{
    inspect::{Checkup, Draft, Overview, Preview, PublishedTo, Severity, Verification},
    maintain::Maintenance,
    report::{Report, RunId, Status},
};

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

fn named<'a>(errors: impl Iterator<Item = (&'a String, &'a Option<String>)>) -> Vec<String> {
    errors
        .flat_map(|(name, error)| {
            error.iter().flat_map(|error| error.lines()).map(move |line| format!("{name}: {line}"))
        })
        .collect()
}

fn notes<'a>(tables: impl Iterator<Item = (&'a String, &'a Vec<String>)>) -> String {
    tables.flat_map(|(name, notes)| notes.iter().map(move |note| format!("note: {name}: {note}\n"))).collect()
}

impl Shown for Report {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let rows = self.tables.iter().map(|t| {
            let [read, inserted, updated, deleted, audited] =
                [t.read, t.inserted, t.updated, t.deleted, t.audited].map(count);
            [
                t.name.clone(),
                or_dash(t.mode),
                t.status.word().to_owned(),
                read,
                inserted,
                updated,
                deleted,
                audited,
                format!("{:.1}s", t.seconds),
            ]
        });
        let notes = notes(self.tables.iter().map(|t| (&t.name, &t.notes)));
        let ok = self.tables.iter().filter(|t| t.status == Status::Ok).count();
        let summary =
            table(["table", "mode", "status", ">read", ">inserted", ">updated", ">deleted", ">audited", ">time"], rows);
        let retired = self.tables.iter().filter(|t| t.status == Status::Skipped && t.error.is_none()).count();
        let due = self.tables.len() - retired;
        let time = format!("{:.1}s ({:.1}s on the source)", self.seconds, self.receipt.source_seconds);
        let held_back = self.tables.iter().any(|t| t.published == Some(false));
        let notes =
            notes + if held_back { "note: nothing was published, so the views show an earlier load\n" } else { "" };
        let total = match retired {
            0 => format!("{ok} of {due} tables ok in {time}"),
            _ if due == 0 => "nothing was copied, since every table is retired or switched off".to_owned(),
            _ => format!("{ok} of {due} tables ok in {time}, and {retired} retired"),
        };
        format!("{summary}{notes}{total}\n")
    }

    fn alert(&self) -> Option<String> {
        let RunId { job, source, target, started, load_id } = self.run.as_ref()?;
        let behind = self.tables.iter().filter(|t| t.error.is_some());
        let heading = format!(
            "{} of {} tables not copied: {job}, {source} to {target}, {} UTC, load {load_id}\n",
            behind.clone().count(),
            self.tables.len(),
            started.format("%F %T")
        );
        let tables_by_reason = behind
            .sorted_by_key(|t| (t.status != Status::Failed, &t.error))
            .chunk_by(|t| t.error.clone().unwrap_or_default());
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
        let by_reason = others.into_iter().filter_map(|t| Some((t.error.as_ref()?, &t.name))).into_group_map();
        let held_up =
            by_reason.into_iter().sorted().map(|(reason, names)| format!("{}: {reason}", names.iter().join(", ")));
        self.error.clone().into_iter().chain(named(failed.iter().map(|t| (&t.name, &t.error)))).chain(held_up).collect()
    }
}

impl Shown for Verification {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let rows = self.tables.iter().map(|t| {
            let [read, missing, extra, different] = [t.read, t.missing, t.extra, t.different].map(count);
            [
                t.name.clone(),
                t.status.word().to_owned(),
                read,
                missing,
                extra,
                different,
                or_dash(t.lag.map(count)),
                or_dash(t.damage.map(count)),
            ]
        });
        let mut text = table(["table", "status", ">rows", ">missing", ">extra", ">different", ">lag", ">damage"], rows);
        for t in &self.tables {
            let columns = t.columns.iter().cloned().collect_vec();
            let lists = [
                ("first missing keys", &t.missing_keys),
                ("first extra keys", &t.extra_keys),
                ("first different keys", &t.different_keys),
                ("columns that differ", &columns),
            ];
            text.extend(
                lists
                    .iter()
                    .filter(|(_, list)| !list.is_empty())
                    .map(|(what, list)| format!("{}: {what}: {}\n", t.name, list.join(", "))),
            );
        }
        for t in &self.tables {
            text.extend(
                t.deletes_held.iter().map(|why| format!("{}: a run will not delete the extra rows: {why}\n", t.name)),
            );
        }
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
                failed.iter().any(|t| t.extra > 0 && t.deletes_held.is_none()),
                "The next check of the keys deletes the extra rows.\n",
            ),
            (
                failed.iter().any(|t| t.damage > Some(0)),
                "`stagecopy run --full` repairs the damage at once; the audit does so within its period.\n",
            ),
        ];
        text + &advice.iter().filter(|(applies, _)| *applies).map(|(_, line)| line).join("")
    }

    fn problems(&self) -> Vec<String> {
        named(self.tables.iter().map(|t| (&t.name, &t.error)))
    }
}

impl Shown for Checkup {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let lines = self.findings.iter().map(|finding| {
            let fix = finding.fix.iter().flat_map(|fix| fix.lines()).map(|fix| format!("    {fix}\n")).join("");
            format!(
                "{}: {}: {}\n{fix}",
                format!("{:?}", finding.severity).to_lowercase(),
                finding.subject,
                finding.problem
            )
        });
        let of = |severity| self.findings.iter().filter(|finding| finding.severity == severity).count();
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
        let rows = self.tables.iter().map(|t| {
            let name = if t.name == t.target { t.name.clone() } else { format!("{} -> {}", t.name, t.target) };
            [
                t.group.to_string(),
                name,
                or_dash(t.mode),
                t.why.clone(),
                t.key.clone(),
                t.window.clone(),
                or_dash(t.rows.map(count)),
                or_dash(t.audit_rows.map(count)),
                or_dash(t.deletes.map(count)),
                or_dash(t.quiet_rows.map(count)),
            ]
        });
        let sql =
            self.tables.iter().filter(|t| !t.sql.is_empty()).map(|t| format!("\n-- {}\n{}", t.name, t.sql.join("")));
        table([">group", "table", "mode", "why", "key", "reads", ">rows", ">audit", ">deletes", ">quiet run"], rows)
            + &notes(self.tables.iter().map(|t| (&t.name, &t.notes)))
            + &sql.collect::<String>()
    }

    fn problems(&self) -> Vec<String> {
        named(self.tables.iter().map(|t| (&t.name, &t.error)))
    }
}

impl Shown for Overview {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let time = |at: Option<DateTime<Utc>>| or_dash(at.map(|at| at.format("%F %T")));
        let tables = self.tables.iter().map(|t| {
            let lag = or_dash(
                t.lag_seconds.map(|seconds| humantime::format_duration(Duration::from_secs(seconds.unsigned_abs()))),
            );
            let result = match t.status {
                _ if t.switched_off => "retired",
                Status::Skipped if t.current_to.is_none() && t.error.is_none() => "none yet",
                status => status.word(),
            };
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
                lag + if t.late { " LATE" } else { "" },
                or_dash(t.audit_percent.map(|p| format!("{p}%"))) + if t.audit_overdue { " OVERDUE" } else { "" },
            ]
        });
        let errors =
            named(self.tables.iter().map(|t| (&t.name, &t.error))).into_iter().map(|line| line + "\n").join("");
        let notes = notes(self.tables.iter().map(|t| (&t.name, &t.notes)));
        let runs = self
            .runs
            .iter()
            .map(|run| [run.id.to_string(), time(run.started), time(run.finished), run.outcome.clone()]);
        let tables = table(["table", "last result", "current to (UTC)", ">lag", ">audit"], tables);
        let paused = if self.paused { "note: a run is paused, since pause_when holds\n" } else { "" };
        format!(
            "{tables}{errors}{notes}{paused}\n{}",
            table([">run", "started (UTC)", "finished (UTC)", "outcome"], runs)
        )
    }

    fn problems(&self) -> Vec<String> {
        self.error.iter().cloned().collect()
    }
}

impl Shown for Maintenance {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let lines = self.tables.iter().flat_map(|t| {
            let costs = t.costs.iter().map(|cost| format!("the next run {cost}"));
            costs.chain(t.done.clone()).map(|line| format!("{}: {line}\n", t.name))
        });
        lines.collect()
    }

    fn problems(&self) -> Vec<String> {
        named(self.tables.iter().map(|t| (&t.name, &t.error)))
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
        format!("Wrote {} with {} tables.\n{variables}Next: stagecopy check\n", self.file, self.tables.len())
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
