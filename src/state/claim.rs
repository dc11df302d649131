//! A job's claim on a target or a history. It is an extended property of that table, so whoever can
//! write the table can see it.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Layout, Renames, Reporting};
use crate::sql::{Literal, ObjectName, ddl, same_name};

/// An extended property holds 7,500 bytes.
const MAX_CHARS: usize = 3750;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub control_table: String,
    pub source_table: String,
    /// It is set in the claim on a history, and names the target whose versions that holds.
    pub history_of: Option<String>,
    pub constants: BTreeMap<String, Literal>,
    pub load_column: Option<String>,
    pub idle_load_column: Option<String>,
    pub deleted_column: Option<String>,
    /// The job has written these columns. `None` stands for any, where the list is too long.
    pub columns: Option<Vec<String>>,
    /// The job no longer writes the table, but its rows are still there.
    pub is_retired: bool,
    /// The job fails until the others that share the table ask for these too.
    pub wishes: Vec<Wish>,
    /// Another job has renamed these columns, and this one has not run since.
    pub renamed: Renames,
    #[serde(skip_serializing_if = "Reporting::is_empty")]
    pub reporting: Reporting,
    /// A shared table that is younger than this was created by one of its jobs, whose key any of them may change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registered: Option<NaiveDateTime>,
}

/// A change to a column that holds for the rows of all jobs. Names are in lower case.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wish {
    Rename {
        column: String,
        to: String,
    },
    /// The column is dropped and added, since an expression gives it another type.
    Retype {
        column: String,
        to: String,
    },
}

impl Wish {
    pub fn column(&self) -> &str {
        let (Self::Rename { column, .. } | Self::Retype { column, .. }) = self;
        column
    }
}

impl Claim {
    pub fn new(control_table: &ObjectName, source_table: &ObjectName, layout: &Layout) -> Self {
        Self {
            control_table: control_table.to_string(),
            source_table: source_table.to_string(),
            constants: layout.shape.constants.clone(),
            load_column: layout.shape.load_column.clone(),
            idle_load_column: layout.shape.idle_load_column.clone(),
            deleted_column: layout.shape.deleted_column.clone(),
            columns: Some(layout.own_columns().map(|name| name.to_lowercase()).collect()),
            reporting: layout.reporting.clone(),
            ..Self::default()
        }
    }

    /// The same job's claim on the history of `target`.
    pub fn on_history(&self, target: &ObjectName) -> Self {
        let Self { control_table, source_table, constants, .. } = self.clone();
        Self { control_table, source_table, constants, history_of: Some(target.to_string()), ..Self::default() }
    }

    pub fn is_of(&self, control_table: &ObjectName, source_table: &ObjectName) -> bool {
        self.is_of_job(control_table) && same_name(&self.source_table, &source_table.to_string())
    }

    pub fn is_of_job(&self, control_table: &ObjectName) -> bool {
        same_name(&self.control_table, &control_table.to_string())
    }

    /// Lists the job's columns that hold none of the source's data.
    pub fn bookkeeping(&self) -> impl Iterator<Item = &String> {
        let names = [&self.load_column, &self.idle_load_column, &self.deleted_column].into_iter().flatten();
        names.map(|name| self.renamed.of(name).unwrap_or(name))
    }

    pub fn uses(&self, column: &str) -> bool {
        let is_it = |name: &String| same_name(self.renamed.of(name).unwrap_or(name), column);
        self.columns.as_ref().is_none_or(|names| names.iter().any(is_it))
    }

    /// Says whether no row can belong to both, even where letter case and trailing spaces do not count.
    pub fn is_apart_from(&self, constants: &BTreeMap<String, Literal>) -> bool {
        let folded = |value: &Literal| match value {
            Literal::Text(text) => text.trim_end().to_lowercase(),
            other => other.to_string(),
        };
        self.constants.iter().any(|(name, own)| constants.get(name).is_some_and(|its| folded(its) != folded(own)))
    }

    pub fn property(&self) -> String {
        let owner = format!("{}\n{}", self.control_table, self.source_table).to_lowercase();
        format!("stagecopy {:016x}", xxh3_64(owner.as_bytes()))
    }

    pub fn text(&self) -> String {
        let json = |claim| serde_json::to_string(claim).expect("it has only text for keys");
        let whole = json(self);
        if whole.encode_utf16().count() <= MAX_CHARS { whole } else { json(&Self { columns: None, ..self.clone() }) }
    }

    pub fn statement(&self, table: &ObjectName) -> String {
        ddl::set_property(table, &self.property(), &self.text())
    }
}
