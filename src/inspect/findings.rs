//! What `check` has found, with like findings folded into one.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;

use crate::{
    plan::{Problem, Refusal, Unaccepted},
    sql::ObjectName,
};

#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Source,
    Target,
    /// A table comes with its size, since the largest are listed first.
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

#[derive(Default)]
pub(super) struct Findings {
    /// Each comes with the size of its table.
    found: Vec<(Finding, u64)>,
}

impl Findings {
    pub fn add(&mut self, severity: Severity, subject: Subject, problem: impl ToString, fix: Option<String>) {
        let (subject, rows) = match subject {
            Subject::Source => ("source".to_owned(), 0),
            Subject::Target => ("target".to_owned(), 0),
            Subject::Table(name, rows) => (name.to_string(), rows),
        };
        self.found.push((Finding { database: None, severity, subject, problem: problem.to_string(), fix }, rows));
    }

    /// Adds messages of a run.
    pub fn add_problems(&mut self, severity: Severity, subject: Subject, problems: &[Problem]) {
        for Problem { text, fix } in problems {
            self.add(severity, subject, if fix.is_some() { format!("{text} run:") } else { text.clone() }, fix.clone());
        }
    }

    pub fn add_error(&mut self, subject: Subject, error: anyhow::Error) {
        let refusal = error.downcast_ref().map(Unaccepted::refusal).or(error.downcast_ref::<Refusal>().cloned());
        self.add_problems(Severity::Error, subject, &refusal.unwrap_or(format!("{error:#}").into()).0);
    }

    pub fn errors(&self) -> usize {
        self.found.iter().filter(|(finding, _)| finding.severity == Severity::Error).count()
    }

    /// Puts errors first, and then the largest tables. Only an error keeps all of its fixes.
    pub fn fold(self) -> Vec<Finding> {
        let sorted =
            self.found.into_iter().sorted_by_key(|(finding, rows)| (finding.severity, Reverse(*rows))).enumerate();
        let alike = sorted
            .map(|(place, (finding, _))| ((finding.severity, finding.problem.clone()), (place, finding)))
            .into_group_map();
        let fold = |((severity, problem), alike): ((Severity, String), Vec<(usize, Finding)>)| {
            let shown = if severity == Severity::Error { usize::MAX } else { 5 };
            let subjects = alike.iter().map(|(_, finding)| &finding.subject).unique().collect_vec();
            let more =
                if subjects.len() > shown { format!(" and {} more", subjects.len() - shown) } else { String::new() };
            let listed = &subjects[..subjects.len().min(shown)];
            let fixes = alike
                .iter()
                .filter(|(_, finding)| listed.contains(&&finding.subject))
                .filter_map(|(_, finding)| finding.fix.as_ref());
            let fix = Some(fixes.unique().join("\n")).filter(|fix| !fix.is_empty());
            Finding { database: None, severity, subject: listed.iter().join(", ") + &more, problem, fix }
        };
        alike.into_iter().sorted_by_key(|(_, alike)| alike[0].0).map(fold).collect()
    }
}
