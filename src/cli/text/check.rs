//! The result of `check`.

use crate::{
    cli::{
        output::Shown,
        summary::{first_and_likewise, grouped, some_of, with_placeholder},
    },
    inspect::{Checkup, Finding, Severity},
    report::Status,
};

impl Shown for Checkup {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let groups = grouped(&self.findings, |finding| {
            let problem = with_placeholder(&finding.problem, finding.database.as_deref());
            (finding.severity, finding.subject.clone(), problem)
        });
        let findings: String = groups.iter().map(|alike| describe(alike)).collect();
        let count = |severity| groups.iter().filter(|alike| alike[0].severity == severity).count();
        let errors = count(Severity::Error);
        let warnings = count(Severity::Warning);
        format!("{findings}tables: {}, errors: {errors}, warnings: {warnings}\n", self.tables.len())
    }
}

/// Writes one line for findings that differ only in their database, and under it the fix of the first.
fn describe(alike: &[&Finding]) -> String {
    let first = alike[0];
    let are_identical = alike.iter().all(|other| other.problem == first.problem && other.fix == first.fix);
    let databases = alike.iter().filter_map(|finding| finding.database.as_deref());
    let databases = if are_identical { some_of(databases) } else { first_and_likewise(databases) };
    let subject =
        if databases.is_empty() { first.subject.clone() } else { format!("{} in {databases}", first.subject) };
    let severity = format!("{:?}", first.severity).to_lowercase();
    let mut text = format!("{severity}: {subject}: {}\n", first.problem);
    if let Some(fix) = &first.fix {
        for line in fix.lines() {
            text += &format!("    {line}\n");
        }
    }
    text
}
