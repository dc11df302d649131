//! A target's record: who has rows in it, under which names, and what each job asks for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Layout, Names, Renames, Reporting, ShapeId, SourceShape};
use crate::{
    job::{DATABASE, Databases, Job, Settings},
    sql::{ColumnName, Constants, Literal, ObjectName, same_name},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// A job of ours created the table, so any job that shares the table may change its key.
    pub is_created: bool,
    /// A run has created these tables: the target, its histories, or both. Formats before 5 did not record that.
    #[serde(default)]
    pub created: BTreeSet<ObjectName>,
    pub claims: Vec<Claim>,
}

impl Record {
    /// Puts a claim in the place of its owner's earlier one.
    pub fn put(&mut self, claim: Claim) {
        match self.claims.iter_mut().find(|earlier| earlier.owner.is(&claim.owner)) {
            Some(earlier) => *earlier = claim,
            None => self.claims.push(claim),
        }
    }

    /// Records that columns have new names, for all jobs at once.
    pub fn follow(&mut self, renames: &Renames) {
        if renames.is_empty() {
            return;
        }
        for claim in &mut self.claims {
            claim.names.follow(renames);
            claim.asks.retain(|ask| matches!(ask, Ask::Retype { .. }) || renames.of(ask.column()).is_none());
        }
    }
}

/// One job's part in a target.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub owner: Owner,
    /// If the job's databases share the table, these still have their `{database}`.
    pub constants: Constants,
    /// The job no longer writes the table, but its rows are still there.
    pub is_retired: bool,
    pub names: Names,
    /// The job writes the load column.
    #[serde(rename = "marks_loads")]
    pub has_load_column: bool,
    /// These are the distinct shapes of its sources, in the order of the first database that has each.
    pub shapes: Vec<SourceShape>,
    /// The job fails until the others that share the table ask for these too.
    pub asks: Vec<Ask>,
    pub reporting: Reporting,
    /// This is set in a claim from format 3 or 4 until its job has run. See [`Self::resolve`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unresolved: Option<Vec<Renames>>,
}

/// One source table of one job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub control_table: ObjectName,
    pub scope: Scope,
    pub source_table: ObjectName,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// The job has one source.
    #[default]
    Job,
    /// Of the job's `databases`, this one has the table to itself.
    Database(String),
    /// All of the job's databases share the table and one claim. With a claim for each, every database would have to
    /// read the claims of all others.
    Databases(Databases),
}

/// A change to a column that holds for the rows of all jobs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Rename {
        column: ColumnName,
        to: ColumnName,
    },
    /// The column is dropped and added, since an expression gives it another type.
    Retype {
        column: ColumnName,
        to: String,
    },
}

impl Ask {
    pub fn column(&self) -> &ColumnName {
        let (Self::Rename { column, .. } | Self::Retype { column, .. }) = self;
        column
    }
}

impl Owner {
    pub fn of(job: &Job, settings: &Settings, source_table: &ObjectName) -> Self {
        let scope = match (&job.databases, &job.database) {
            (Some(_), Some(database)) if settings.has_target_per_database() => Scope::Database(database.clone()),
            (Some(databases), Some(_)) => Scope::Databases(databases.clone()),
            _ => Scope::Job,
        };
        Self { control_table: job.control_table.clone(), scope, source_table: source_table.clone() }
    }

    /// Says whether both are the same owner. A job stays the same when its list of databases changes.
    pub fn is(&self, other: &Self) -> bool {
        let has_same_scope = match (&self.scope, &other.scope) {
            (Scope::Job, Scope::Job) | (Scope::Databases(_), Scope::Databases(_)) => true,
            (Scope::Database(one), Scope::Database(other)) => same_name(one, other),
            _ => false,
        };
        has_same_scope && self.is_same_table(other)
    }

    /// Says whether both are the same source table of the same job, with or without `databases`.
    pub fn is_same_table(&self, other: &Self) -> bool {
        self.control_table.same_as(&other.control_table) && self.source_table.same_as(&other.source_table)
    }

    pub fn has_many_databases(&self) -> bool {
        matches!(self.scope, Scope::Databases(_))
    }
}

impl Claim {
    /// The claim of a job that has only this source.
    pub fn new(owner: Owner, layout: &Layout) -> Self {
        Self {
            owner,
            constants: layout.shaping.constants.clone(),
            names: Names::of(layout),
            has_load_column: layout.shaping.load_column.is_some(),
            reporting: layout.reporting.clone(),
            ..Self::default()
        }
    }

    /// Gives the claim a shape that stands in for those of its sources, until each has recorded its own.
    /// `key` is the target's.
    pub fn with_stand_in(mut self, key: &[ColumnName]) -> Self {
        let source_of = |column: &ColumnName| self.names.columns.iter().find(|(_, name)| *name == column);
        self.shapes = vec![SourceShape {
            id: ShapeId::default(),
            columns: self.names.columns.keys().cloned().collect(),
            key: key.iter().filter_map(source_of).map(|(source, _)| source.clone()).collect(),
            ..SourceShape::default()
        }];
        self
    }

    pub fn uses(&self, column: &str) -> bool {
        self.names.uses(column) || self.constants.contains_key(&column.into())
    }

    /// Says whether a constant has another value in each of the job's databases.
    pub fn varies_by_database(&self, constant: &str) -> bool {
        matches!(self.constants.get(&constant.into()), Some(Literal::Text(text)) if text.contains(DATABASE))
    }

    /// Says whether no row can have both the claim's constants and these, even where letter case and trailing spaces do
    /// not count.
    pub fn is_apart_from(&self, constants: &Constants) -> bool {
        let folded = |value: &Literal| match value {
            Literal::Text(text) => text.trim_end().to_lowercase(),
            other => other.to_string(),
        };
        let differ = |name: &str, own: &Literal, its: &Literal| match (&self.owner.scope, own) {
            (Scope::Databases(databases), Literal::Text(text)) if self.varies_by_database(name) => {
                !databases.could_fill_template(text, &folded(its))
            }
            _ => folded(its) != folded(own),
        };
        self.constants.iter().any(|(name, own)| constants.get(name).is_some_and(|its| differ(name, own, its)))
    }
}
