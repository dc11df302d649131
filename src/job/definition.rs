//! A validated job, and the settings that it gives each table.

use std::path::PathBuf;

use super::{Databases, Endpoint, Limits, Pattern, Settings};
use crate::sql::{ObjectName, PauseCondition};

/// A `Job<()>` has no source. It serves the commands that need only the target, so that they work although the
/// environment variables of the source are not set.
#[derive(Debug, Clone)]
pub struct Job<Source = Endpoint> {
    /// This is the job file's full path. `copy` and `init` can do without one.
    pub file: Option<PathBuf>,
    pub source: Source,
    pub databases: Option<Databases>,
    /// These are the databases that `--database` names on the command line.
    pub only_databases: Option<Databases>,
    /// This is the one source database that is read. It is `None` while the job stands for all of its `databases`, and
    /// in a job without a source.
    pub database: Option<String>,
    pub target: Endpoint,
    pub control_table: ObjectName,
    pub limits: Limits,
    /// All reads of the source in a run see one moment.
    pub snapshot: bool,
    pub pause_when: Option<PauseCondition>,
    pub defaults: Settings,
    pub entries: Vec<Entry>,
}

/// One `[[table]]`.
#[derive(Debug, Clone)]
pub struct Entry {
    pub name: Pattern,
    pub settings: Settings,
}

impl Entry {
    fn covers(&self, table: &ObjectName) -> bool {
        self.name.matches(table) && !self.settings.except.iter().any(|pattern| pattern.matches(table))
    }
}

impl<Source> Job<Source> {
    /// Returns the settings of a source table, or `None` if the job does not cover it.
    pub fn settings_of(&self, table: &ObjectName) -> Option<Settings> {
        let mut covering = self.entries.iter().filter(|entry| entry.covers(table)).peekable();
        // A job without any `[[table]]` gives its defaults to every table.
        if !self.entries.is_empty() && covering.peek().is_none() {
            return None;
        }
        let mut settings = self.defaults.clone();
        for entry in covering {
            settings.refine(&entry.settings);
        }
        Some(settings)
    }

    /// Says whether `[defaults]` or any `[[table]]` passes a test.
    pub fn any_settings(&self, test: impl Fn(&Settings) -> bool) -> bool {
        test(&self.defaults) || self.entries.iter().any(|entry| test(&entry.settings))
    }

    /// Lists the names in the entries' `except` that are no patterns.
    pub fn excepted_tables(&self) -> impl Iterator<Item = &Pattern> {
        self.entries.iter().flat_map(|entry| &entry.settings.except).filter(|name| !name.is_wild())
    }

    /// Says whether any table has a load column.
    pub fn has_load_column(&self) -> bool {
        self.any_settings(|settings| settings.load_column().is_some())
    }

    /// Returns a job with no tables, in which every setting has its default.
    pub(super) fn between(source: Source, target: Endpoint) -> Self {
        Self {
            file: None,
            source,
            databases: None,
            only_databases: None,
            database: None,
            target,
            control_table: ObjectName::new("dbo", "Processing"),
            limits: Limits::default(),
            snapshot: false,
            pause_when: None,
            defaults: Settings::default(),
            entries: Vec::new(),
        }
    }
}
