//! What `check` has found, with like findings folded into one.

use std::{cmp::Reverse, collections::HashMap};

use itertools::Itertools;
use serde::Serialize;

use crate::{
    problem::{Code, Note, Place, Problem, Refusal, Wording},
    sql::ObjectName,
};

/// A warning or a note names this many of its subjects, and counts the rest.
const SHOWN_SUBJECTS: usize = 5;

/// What a finding is about.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Source,
    Target,
    /// A table comes with its number of rows, since the largest tables are listed first.
    Table(&'a ObjectName, u64),
}

#[derive(Debug, Serialize)]
pub struct Finding {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    pub severity: Severity,
    /// This is a table's name, `source` or `target`.
    pub subject: String,
    pub problem: String,
    /// Only an error has a code.
    pub error_code: Option<Code>,
    /// The fix is written in T-SQL.
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A run would fail.
    Error,
    /// A run works, but more slowly or with a weaker promise.
    Warning,
    Note,
}

pub(super) struct Findings {
    place: Place,
    /// Each finding comes with the number of rows of its table, or with 0 if it is not about a table.
    found: Vec<(Finding, u64)>,
}

impl Findings {
    pub fn new(place: Place) -> Self {
        Self { place, found: Vec::new() }
    }

    pub fn note(&mut self, subject: Subject, text: impl ToString, fix: Option<String>) {
        self.add(Severity::Note, subject, None, Wording { text: text.to_string(), statement: fix });
    }

    pub fn warn(&mut self, subject: Subject, text: impl ToString, fix: Option<String>) {
        self.add(Severity::Warning, subject, None, Wording { text: text.to_string(), statement: fix });
    }

    /// Warns of what a run would note.
    pub fn warn_of(&mut self, subject: Subject, note: &Note) {
        self.add(Severity::Warning, subject, None, note.wording(&self.place_of(subject)));
    }

    pub fn problem(&mut self, subject: Subject, problem: &Problem) {
        self.add(Severity::Error, subject, Some(problem.code()), problem.wording(&self.place_of(subject)));
    }

    pub fn refusal(&mut self, subject: Subject, refusal: &Refusal) {
        for problem in &refusal.0 {
            self.problem(subject, problem);
        }
    }

    pub fn error(&mut self, subject: Subject, error: &anyhow::Error) {
        self.refusal(subject, &Refusal::of(error));
    }

    fn place_of(&self, subject: Subject) -> Place {
        match subject {
            Subject::Table(name, _) => self.place.table(name),
            Subject::Source | Subject::Target => self.place.clone(),
        }
    }

    fn add(&mut self, severity: Severity, subject: Subject, error_code: Option<Code>, wording: Wording) {
        let (subject, rows) = match subject {
            Subject::Source => ("source".to_owned(), 0),
            Subject::Target => ("target".to_owned(), 0),
            Subject::Table(name, rows) => (name.to_string(), rows),
        };
        let Wording { text: problem, statement: fix } = wording;
        self.found.push((Finding { database: None, severity, subject, problem, error_code, fix }, rows));
    }

    pub fn errors(&self) -> usize {
        self.found.iter().filter(|(finding, _)| finding.severity == Severity::Error).count()
    }

    /// Folds findings of the same severity and text into one. Errors come first, and then the largest tables.
    pub fn fold(mut self) -> Vec<Finding> {
        self.found.sort_by_key(|(finding, rows)| (finding.severity, Reverse(*rows)));
        let mut groups: Vec<Vec<Finding>> = Vec::new();
        let mut positions = HashMap::new();
        for (finding, _) in self.found {
            let position = *positions.entry((finding.severity, finding.problem.clone())).or_insert(groups.len());
            if position == groups.len() {
                groups.push(Vec::new());
            }
            groups[position].push(finding);
        }
        groups.iter().map(|alike| fold_alike(alike)).collect()
    }
}

/// An error keeps all of its subjects, with their fixes. A warning or a note keeps only the first few.
fn fold_alike(alike: &[Finding]) -> Finding {
    let first = &alike[0];
    let mut listed = alike.iter().map(|finding| &finding.subject).unique().collect_vec();
    let mut more = String::new();
    if first.severity != Severity::Error && listed.len() > SHOWN_SUBJECTS {
        more = format!(" and {} more", listed.len() - SHOWN_SUBJECTS);
        listed.truncate(SHOWN_SUBJECTS);
    }
    let of_listed = alike.iter().filter(|finding| listed.contains(&&finding.subject));
    let fixes = of_listed.filter_map(|finding| finding.fix.as_ref()).unique().join("\n");
    Finding {
        database: None,
        severity: first.severity,
        subject: listed.iter().join(", ") + &more,
        problem: first.problem.clone(),
        error_code: first.error_code,
        fix: if fixes.is_empty() { None } else { Some(fixes) },
    }
}
