//! What a job with `databases` means for one of them.

use super::{DATABASE, Databases, Invalid, Job, Settings};
use crate::sql::ObjectName;

impl<Source> Job<Source> {
    /// Keeps a command to the databases that `--database` names.
    pub fn only_in(self, names: Vec<String>) -> Result<Self, Invalid> {
        if names.is_empty() {
            return Ok(self);
        }
        if self.databases.is_none() {
            return Err(Invalid("--database needs a job with `databases` under [source]".to_owned()));
        }
        Ok(Self { only_databases: Some(Databases::of(names)), ..self })
    }

    /// Says whether other jobs, or the job's own databases, may write one of its targets at the same time.
    pub fn shares_targets(&self) -> bool {
        self.any_settings(|settings| !settings.constants.is_empty())
    }

    /// Returns the settings of a table in a database, or `None` if this command is not about that table.
    pub fn covers(&self, database: Option<&str>, table: &ObjectName) -> Option<Settings> {
        if database.is_some_and(|database| !self.is_about(database)) {
            return None;
        }
        self.settings_of(table)
    }

    /// Says whether this command is about a database that the job has met. One that `databases` no longer matches is
    /// still the job's concern, until it is retired.
    pub fn is_about(&self, database: &str) -> bool {
        self.databases.as_ref().is_none_or(|databases| !databases.excepts(database))
            && self.only_databases.as_ref().is_none_or(|only| only.covers(database))
    }
}

impl Job {
    /// Returns the same job for one of its databases.
    pub fn for_database(&self, name: &str, workers: usize) -> Self {
        let mut job = Self { database: Some(name.to_owned()), ..self.clone() };
        job.source.database = name.to_owned();
        job.limits.workers = if job.snapshot { 1 } else { workers };
        job
    }
}

impl Settings {
    /// Says whether each database has a target of its own.
    pub fn has_target_per_database(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.names_database())
    }

    /// Fails unless the rows of several databases stay apart, in the target, its history and its view.
    pub fn check_databases_apart(&self) -> Result<(), String> {
        let per_database = self.has_target_per_database();
        if !per_database && !self.constants.iter().any(|(_, constant)| constant.names_database()) {
            return Err(format!(
                "two databases would write the same rows; set constants = {{ Tenant = \"{DATABASE}\" }} for one table of all, or \
                 target = \"{DATABASE}.*\" for a table each"
            ));
        }
        let mut history_and_view = [self.history_pattern(), self.view_pattern()].into_iter().flatten();
        if history_and_view.any(|name| name.names_database() != per_database) {
            return Err(format!("{DATABASE} has to stand in all of `target`, `history` and `publish`, or in none"));
        }
        Ok(())
    }
}
