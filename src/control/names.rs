//! The names of a job's own tables, and of one run in them.

use crate::{
    job::Job,
    sql::{ObjectName, Params, same_name},
    state::{ControlRow, Time},
};

#[derive(Debug, Clone)]
pub struct Control {
    pub table: ObjectName,
    pub(super) windows: ObjectName,
    pub(super) log: ObjectName,
    pub(super) names: ObjectName,
    pub records: ObjectName,
    pub(super) holders: ObjectName,
    /// Only a job with `databases`, or with a table's name in `except`, has something to keep in `names`.
    pub(super) keeps_names: bool,
    /// The job has `databases`.
    pub(super) has_databases: bool,
    /// In a job with `databases`, this is the database whose rows are meant, or `None` for all of them. In any other
    /// job, it is the source.
    pub(super) database: Option<String>,
}

impl Control {
    pub fn new(table: &ObjectName) -> Self {
        Self {
            table: table.clone(),
            windows: table.sibling("LoadWindowControl"),
            log: table.sibling(format!("{}Log", table.name)),
            names: table.sibling(format!("{}Names", table.name)),
            records: table.sibling("StagecopyTargets"),
            holders: table.sibling("StagecopyLocks"),
            keeps_names: false,
            has_databases: false,
            database: None,
        }
    }

    pub fn of<Source>(job: &Job<Source>) -> Self {
        Self {
            has_databases: job.databases.is_some(),
            keeps_names: job.databases.is_some() || job.excepted_tables().next().is_some(),
            database: job.database.clone(),
            ..Self::new(&job.control_table)
        }
    }

    pub fn in_database(&self, database: Option<String>) -> Self {
        Self { database, ..self.clone() }
    }

    /// Returns what `SourceDatabase` holds in the job's rows.
    pub fn source_database(&self) -> Option<&str> {
        if self.has_databases { self.database.as_deref() } else { None }
    }

    /// Says whether the row is one of those that are meant. A row stays with its database when `databases` is added to
    /// the job or taken out of it.
    pub(super) fn has(&self, row: &ControlRow) -> bool {
        if let (Some(ours), Some(of_row)) = (&self.database, &row.database)
            && same_name(ours, of_row)
        {
            return true;
        }
        if self.has_databases { self.database.is_none() && row.database.is_some() } else { !row.is_one_of_many }
    }

    /// Lists the tables that every run of the job writes.
    pub fn tables(&self) -> Vec<ObjectName> {
        let mut tables =
            [&self.table, &self.windows, &self.log, &self.records, &self.holders].map(Clone::clone).to_vec();
        if self.keeps_names {
            tables.push(self.names.clone());
        }
        tables
    }

    /// Lists the names that stagecopy may keep its state under, whatever the job's settings are.
    pub fn all_tables(&self) -> Vec<ObjectName> {
        let of_loads = ["LoadProgress", "LoadPublished"].map(|name| self.table.sibling(name));
        [&self.table, &self.windows, &self.log, &self.names, &self.records, &self.holders]
            .into_iter()
            .cloned()
            .chain(of_loads)
            .collect()
    }

    /// Returns an SQL condition that holds unless a later run of the job has begun, in which case this run has lost its
    /// lock.
    pub(super) fn is_latest(&self, load: &Load, params: &mut Params) -> String {
        let windows = self.windows.quoted();
        let table = params.bind(self.table.quoted());
        format!("NOT EXISTS (SELECT 1 FROM {windows} AS w WHERE w.LoadID > {} AND w.ControlTable = {table})", load.id)
    }
}

/// One run's row in `LoadWindowControl`.
#[derive(Debug, Clone)]
pub struct Load {
    pub id: i64,
    pub token: String,
    pub began: Time,
}
