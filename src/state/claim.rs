//! A job's claim on a target or a history. It is an extended property of that table, so whoever can
//! write the table can see it.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Layout, Renames, Reporting};
use crate::{
    job::{DATABASE, Databases, Job, Settings},
    sql::{Literal, ObjectName, ddl, same_name},
};

/// An extended property holds 7,500 bytes.
const MAX_CHARS: usize = 3750;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub control_table: String,
    #[serde(skip_serializing_if = "Scope::is_job")]
    pub scope: Scope,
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
    /// One of the jobs that share the table created it, so any of them may change its key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_created: bool,
}

/// A job, or a part of one, that has rows in a table.
#[derive(Debug, Clone)]
pub struct Owner {
    pub control_table: ObjectName,
    pub scope: Scope,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// The job has one source.
    #[default]
    Job,
    /// Of the job's `databases`, this one has the table to itself.
    Database(String),
    /// All of them share the table and one claim, whose constants still have their `{database}`. A claim
    /// each would make every database read those of all others.
    Fleet {
        databases: Databases,
        /// These are all renames so far. Each database's layout says how many it has followed.
        renames: Vec<Renames>,
        /// This is the `rename` that the table's columns have followed, for a database that has not copied them all.
        /// It is `None` until a release that records it has run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        names: Option<Renames>,
    },
}

impl Scope {
    pub fn is_job(&self) -> bool {
        *self == Self::Job
    }

    pub fn is_fleet(&self) -> bool {
        matches!(self, Self::Fleet { .. })
    }

    /// Tells the claims of one control table on one table apart.
    fn name(&self) -> String {
        match self {
            Self::Job => String::new(),
            Self::Database(name) => format!("\ndatabase {}", name.to_lowercase()),
            Self::Fleet { .. } => "\nfleet".to_owned(),
        }
    }
}

impl Owner {
    pub fn of(job: &Job, settings: &Settings) -> Self {
        let scope = match job.databases.clone().zip(job.database.clone()) {
            None => Scope::Job,
            Some((_, database)) if settings.has_target_per_database() => Scope::Database(database),
            Some((databases, _)) => {
                let names = settings.rename.iter().map(|(source, target)| (source.to_string(), target.0.clone()));
                Scope::Fleet { databases, renames: Vec::new(), names: Some(Renames(names.sorted().collect())) }
            }
        };
        Self { control_table: job.control_table.clone(), scope }
    }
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
        let Self { control_table, mut scope, source_table, constants, .. } = self.clone();
        if let Scope::Fleet { renames, names, .. } = &mut scope {
            (*renames, *names) = Default::default();
        }
        Self { control_table, scope, source_table, constants, history_of: Some(target.to_string()), ..Self::default() }
    }

    pub fn is_of(&self, owner: &Owner, source_table: &ObjectName) -> bool {
        self.is_of_job(&owner.control_table) && self.scope.name() == owner.scope.name() && self.is_from(source_table)
    }

    pub fn is_from(&self, source_table: &ObjectName) -> bool {
        same_name(&self.source_table, &source_table.to_string())
    }

    /// Returns the renames that a layout has yet to follow.
    pub fn renames_since(&self, layout: Option<&Layout>) -> Renames {
        let mut all = self.renamed.clone();
        if let (Scope::Fleet { renames, .. }, Some(followed)) =
            (&self.scope, layout.and_then(|layout| layout.renames_followed))
        {
            renames.iter().skip(followed).for_each(|later| all.then(later));
        }
        all
    }

    /// Takes in that another job, or another of the job's databases, has renamed columns.
    pub fn learn_of(&mut self, later: &Renames) {
        self.wishes.retain(|wish| matches!(wish, Wish::Retype { .. }));
        let Scope::Fleet { renames, names, .. } = &mut self.scope else { return self.renamed.then(later) };
        renames.push(later.clone());
        names.iter_mut().for_each(|names| names.then(later));
        let added = [&mut self.load_column, &mut self.idle_load_column, &mut self.deleted_column].into_iter().flatten();
        for name in self.columns.iter_mut().flatten().chain(added) {
            later.apply(name);
            *name = name.to_lowercase();
        }
    }

    /// Makes one database's claim that of all, of which `held` is the last.
    pub fn widen(&mut self, held: &Self) {
        if let (Scope::Fleet { renames, .. }, Scope::Fleet { renames: earlier, .. }) = (&mut self.scope, &held.scope) {
            renames.clone_from(earlier);
        }
        let both = self.columns.take().zip(held.columns.clone());
        self.columns = both.map(|(own, theirs)| theirs.into_iter().chain(own).unique().collect());
        let idle = held.load_column.clone().or(held.idle_load_column.clone()).filter(|_| self.load_column.is_none());
        (self.idle_load_column, self.deleted_column) =
            (idle, self.deleted_column.take().or(held.deleted_column.clone()));
    }

    pub fn is_of_job(&self, control_table: &ObjectName) -> bool {
        same_name(&self.control_table, &control_table.to_string())
    }

    /// Lists the job's columns that hold none of the source's data.
    pub fn bookkeeping(&self) -> impl Iterator<Item = &String> {
        let names = [&self.load_column, &self.idle_load_column, &self.deleted_column].into_iter().flatten();
        names.map(|name| self.renamed.of(name).unwrap_or(name))
    }

    /// Says whether a constant has another value in each of the job's databases.
    pub fn varies_by_database(&self, constant: &str) -> bool {
        matches!(self.constants.get(&constant.to_lowercase()), Some(Literal::Text(text)) if text.contains(DATABASE))
    }

    /// Returns the source column that a fleet copies into this column of its table.
    pub fn source_of<'a>(&'a self, column: &'a str) -> Option<&'a str> {
        let Scope::Fleet { names: Some(names), .. } = &self.scope else { return None };
        let is_added = self.bookkeeping().chain(self.constants.keys()).any(|name| same_name(name, column));
        let renamed = names.0.iter().find(|(_, target)| same_name(target, column)).map(|(source, _)| source.as_str());
        renamed.or(names.of(column).is_none().then_some(column)).filter(|_| self.uses(column) && !is_added)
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
        let differ = |name: &str, own: &Literal, its: &Literal| match (&self.scope, own) {
            (Scope::Fleet { databases, .. }, Literal::Text(text)) if self.varies_by_database(name) => {
                !databases.could_write(text, &folded(its))
            }
            _ => folded(its) != folded(own),
        };
        self.constants.iter().any(|(name, own)| constants.get(name).is_some_and(|its| differ(name, own, its)))
    }

    pub fn property(&self) -> String {
        let owner = format!("{}\n{}", self.control_table, self.source_table).to_lowercase() + &self.scope.name();
        format!("stagecopy {:016x}", xxh3_64(owner.as_bytes()))
    }

    pub fn text(&self) -> String {
        let json = |claim: &Self| serde_json::to_string(claim).expect("it has only text for keys");
        let (mut claim, fits) = (self.clone(), |claim: &Self| fits(&json(claim)));
        // What is left out is claimed whole: first the columns, and then the databases.
        if !fits(&claim) {
            claim.columns = None;
        }
        if let (false, Scope::Fleet { databases, .. }) = (fits(&claim), &mut claim.scope) {
            *databases = Databases::of(vec!["*".to_owned()]);
        }
        json(&claim)
    }

    pub fn fits(&self) -> bool {
        fits(&self.text())
    }

    pub fn statement(&self, table: &ObjectName) -> String {
        ddl::set_property(table, &self.property(), &self.text())
    }
}

fn fits(text: &str) -> bool {
    text.encode_utf16().count() <= MAX_CHARS
}
