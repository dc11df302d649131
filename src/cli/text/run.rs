//! The result of `run` and `copy`.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::layout::{join_lines, modes, statuses, sum, text_table};
use crate::{
    cli::{
        output::Shown,
        summary::{by_table, errors, in_databases, notes, some_of},
    },
    problem::Message,
    report::{Line, Report, RunId, Status, TableReport},
};

/// A screen has room for this many tables. In a longer list, those with no change share one row.
const TABLES_ON_A_SCREEN: usize = 20;

impl Shown for Report {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let header = ["table", "mode", "status", ">read", ">inserted", ">updated", ">deleted", ">audited", ">time"];
        let table = text_table(header, rows(&self.tables).into_iter());
        let notes = notes(&self.tables, |t| &t.notes);
        format!("{table}{notes}{}{}\n", unpublished_note(&self.tables), total(self))
    }

    fn alert(&self) -> Option<String> {
        let RunId { job, source, target, started, load_id } = self.run.as_ref()?;
        let not_copied = self.tables.iter().filter(|t| t.error.is_some()).collect_vec();
        let mut text = format!(
            "{} of {} tables{} not copied: {job}, {source} to {target}, {} UTC, load {load_id}\n",
            not_copied.len(),
            self.tables.len(),
            in_databases(&self.tables),
            started.format("%F %T")
        );
        if has_databases(self) {
            return Some(text + &join_lines(self.problems()));
        }
        if let Some(error) = &self.error
            && self.tables.iter().all(|t| t.error.as_ref() != Some(error))
        {
            text += &format!("{error}\n");
        }
        let failed_first = not_copied.into_iter().sorted_by_key(|t| (t.status != Status::Failed, &t.error));
        for (reason, tables) in &failed_first.chunk_by(|t| t.error.as_ref().map_or("", |error| &error.text)) {
            text += &format!("{reason}\n    {}\n", tables.map(|t| &t.name).join(", "));
        }
        Some(text)
    }

    fn problems(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(error) = &self.error {
            lines.push(error.to_string());
        }
        // When the whole run stops, that one line is enough, except for a table that has failed for another reason.
        let has_own_line =
            |t: &&TableReport| self.error.is_none() || (t.status == Status::Failed && t.error != self.error);
        // The failed tables come first, since they may be what holds up the others.
        let (failed, others): (Vec<_>, Vec<_>) =
            self.tables.iter().filter(has_own_line).partition(|t| t.status == Status::Failed);
        if has_databases(self) {
            lines.extend(errors(failed.into_iter().chain(others)));
        } else {
            lines.extend(errors(failed));
            lines.extend(one_line_per_reason(&others));
        }
        lines
    }
}

fn has_databases(report: &Report) -> bool {
    report.tables.iter().any(|t| t.database.is_some())
}

fn rows(tables: &[TableReport]) -> Vec<[String; 9]> {
    let groups = by_table(tables);
    let is_quiet = |namesakes: &[&TableReport]| namesakes.iter().all(|t| t.status.is_done() && !t.has_written());
    let quiet_count = groups.iter().filter(|namesakes| is_quiet(namesakes)).count();
    let folds_quiet_tables = groups.len() > TABLES_ON_A_SCREEN && quiet_count > 1;

    let mut rows = Vec::new();
    let mut quiet = Vec::new();
    for namesakes in groups {
        if folds_quiet_tables && is_quiet(&namesakes) {
            quiet.extend(namesakes);
        } else {
            rows.push(row(namesakes[0].name.clone(), &namesakes));
        }
    }
    if folds_quiet_tables {
        rows.push(row(format!("{quiet_count} tables with no change"), &quiet));
    }
    rows
}

fn row(name: String, tables: &[&TableReport]) -> [String; 9] {
    [
        name,
        modes(tables, |t| t.mode),
        statuses(tables),
        sum(tables, |t| t.read),
        sum(tables, |t| t.inserted),
        sum(tables, |t| t.updated),
        sum(tables, |t| t.deleted),
        sum(tables, |t| t.audited),
        format!("{:.1}s", tables.iter().map(|t| t.seconds).sum::<f64>()),
    ]
}

/// Returns an empty string unless a table has a view that the run has not moved.
fn unpublished_note(tables: &[TableReport]) -> String {
    let unpublished = tables.iter().filter(|t| t.published == Some(false)).collect_vec();
    if unpublished.is_empty() {
        return String::new();
    }
    let databases = some_of(unpublished.iter().filter_map(|t| t.database()));
    if databases.is_empty() {
        "note: nothing was published, so the views show an earlier load\n".to_owned()
    } else {
        format!("note: nothing was published of {databases}, so the views show an earlier load for those\n")
    }
}

fn total(report: &Report) -> String {
    let ok = report.tables.iter().filter(|t| t.status.is_done()).count();
    let retired = report.tables.iter().filter(|t| t.status == Status::Skipped && t.error.is_none()).count();
    let due = report.tables.len() - retired;
    let databases = in_databases(&report.tables);
    let time = format!("{:.1}s ({:.1}s on the source)", report.seconds, report.source_cost.source_seconds);
    if retired == 0 {
        format!("{ok} of {due} tables{databases} ok in {time}")
    } else if due == 0 {
        "nothing was copied, since every table is retired or switched off".to_owned()
    } else {
        format!("{ok} of {due} tables{databases} ok in {time}, and {retired} retired")
    }
}

fn one_line_per_reason(tables: &[&TableReport]) -> Vec<String> {
    let mut names_by_reason: BTreeMap<&Message, Vec<&str>> = BTreeMap::new();
    for table in tables {
        if let Some(reason) = &table.error {
            names_by_reason.entry(reason).or_default().push(&table.name);
        }
    }
    names_by_reason.into_iter().map(|(reason, names)| format!("{}: {reason}", names.join(", "))).collect()
}
