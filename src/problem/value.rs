//! A problem and a note as values, and how their remedies are put into words.

use itertools::Itertools;

use super::{Action, Code, Place};
use crate::sql::ObjectName;

#[derive(Debug, Clone, PartialEq)]
enum Remedy {
    /// The user changes something. This is a sentence without its full stop.
    Advice(String),
    Command {
        /// This begins the sentence, as in "If that is intended".
        lead: String,
        action: Action,
        /// This is set if the command may be for another table than the one that has failed.
        table: Option<ObjectName>,
        /// This says what the command loses, as in "deletes those rows".
        cost: Option<String>,
    },
}

/// The ways out, in the order in which they are printed. Those that lose nothing come first.
#[derive(Debug, Clone, Default, PartialEq)]
struct Remedies {
    in_order: Vec<Remedy>,
    /// The statement comes last, so that the reader sees where it ends.
    statement: Option<AdvisedStatement>,
}

/// T-SQL that the user can run. It changes no stored value.
#[derive(Debug, Clone, PartialEq)]
struct AdvisedStatement {
    /// These words lead up to "run:", as in "In the target,".
    lead: String,
    sql: String,
}

/// A problem or a note in words.
pub struct Wording {
    /// If there is a statement, this ends in "run:".
    pub text: String,
    pub statement: Option<String>,
}

impl Wording {
    pub fn line(self) -> String {
        match self.statement {
            Some(statement) => format!("{} {statement}", self.text),
            None => self.text,
        }
    }
}

impl Remedies {
    /// Returns the facts, followed by the remedies.
    fn after(&self, facts: &str, place: &Place) -> Wording {
        let mut text = facts.trim_end_matches('.').to_owned();
        let has_remedies = !self.in_order.is_empty() || self.statement.is_some();
        if has_remedies && !text.ends_with('?') {
            text.push('.');
        }
        for remedy in &self.in_order {
            text += &match remedy {
                Remedy::Advice(advice) => format!(" {advice}."),
                Remedy::Command { lead, action, table, cost } => {
                    let command = match table {
                        Some(table) => place.table(table).command(*action),
                        None => place.command(*action),
                    };
                    let cost = cost.as_ref().map(|cost| format!(", which {cost}")).unwrap_or_default();
                    format!(" {lead}, use `{command}`{cost}.")
                }
            };
        }
        let Some(AdvisedStatement { lead, sql }) = &self.statement else { return Wording { text, statement: None } };
        Wording { text: format!("{text} {lead} run:"), statement: Some(sql.trim_end().to_owned()) }
    }
}

/// Why stagecopy will not go on with a table, a database or a command.
///
/// A problem displays only its facts. So it can be the context of a server's error, whose words then follow the facts.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{facts}")]
pub struct Problem {
    code: Code,
    facts: String,
    remedies: Box<Remedies>,
}

impl Problem {
    pub(super) fn new(code: Code, facts: impl Into<String>) -> Self {
        Self { code, facts: facts.into(), remedies: Box::default() }
    }

    pub(super) fn advise(mut self, advice: impl Into<String>) -> Self {
        self.remedies.in_order.push(Remedy::Advice(advice.into()));
        self
    }

    pub(super) fn command(self, lead: &str, action: Action) -> Self {
        self.command_on(lead, action, None, None)
    }

    pub(super) fn costly_command(self, lead: &str, action: Action, cost: &str) -> Self {
        self.command_on(lead, action, None, Some(cost))
    }

    pub(super) fn command_on(
        mut self,
        lead: &str,
        action: Action,
        table: Option<&ObjectName>,
        cost: Option<&str>,
    ) -> Self {
        let table = table.cloned();
        let cost = cost.map(str::to_owned);
        self.remedies.in_order.push(Remedy::Command { lead: lead.to_owned(), action, table, cost });
        self
    }

    pub(super) fn statement(mut self, lead: &str, sql: impl Into<String>) -> Self {
        self.remedies.statement = Some(AdvisedStatement { lead: lead.to_owned(), sql: sql.into() });
        self
    }

    /// Returns the same problem with more to say of its cause.
    pub(super) fn with_facts(self, facts: impl FnOnce(&str) -> String) -> Self {
        Self { facts: facts(&self.facts), ..self }
    }

    pub fn code(&self) -> Code {
        self.code
    }

    pub fn wording(&self, place: &Place) -> Wording {
        self.remedies.after(&format!("[{}] {}", self.code, self.facts), place)
    }
}

/// All that is wrong with one table, so that the user can mend it at one go. It is never empty.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{}", .0.iter().join("\n"))]
pub struct Refusal(pub Vec<Problem>);

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// Something that the user should know, and that stops nothing.
#[derive(Debug, Clone, PartialEq)]
pub struct Note {
    facts: String,
    remedies: Remedies,
}

impl Note {
    pub(super) fn advise(mut self, advice: &str) -> Self {
        self.remedies.in_order.push(Remedy::Advice(advice.to_owned()));
        self
    }

    pub(super) fn command(mut self, lead: &str, action: Action) -> Self {
        self.remedies.in_order.push(Remedy::Command { lead: lead.to_owned(), action, table: None, cost: None });
        self
    }

    pub(super) fn statement(mut self, lead: &str, sql: String) -> Self {
        self.remedies.statement = Some(AdvisedStatement { lead: lead.to_owned(), sql });
        self
    }

    pub fn wording(&self, place: &Place) -> Wording {
        self.remedies.after(&self.facts, place)
    }
}

impl From<String> for Note {
    fn from(facts: String) -> Self {
        Self { facts, remedies: Remedies::default() }
    }
}
