//! All that has to happen to a target and its history, beside the copying of rows.

use crate::{
    plan::guards::Hazard,
    sql::build::Build,
    state::{Fill, Renames, Wish},
};

#[derive(Debug, Default)]
pub struct Changes {
    /// These statements run in one transaction, before any row is written.
    pub ddl: Vec<String>,
    /// These set columns in the rows that are there, in batches.
    pub fills: Vec<Fill>,
    /// Each of these reads the whole table, and so comes after the rows.
    pub builds: Vec<Build>,
    /// These give up paused builds, before the transaction of `ddl`.
    pub aborts: Vec<String>,
    /// These take indexes and views out of the way of `ddl`, in its transaction.
    pub clearing: Vec<String>,
    /// These end that transaction. Like the two before, they change no row, and so call for no compare.
    pub views: Vec<String>,
    /// `plan` and `check` tell the user of these.
    pub remarks: Vec<String>,
    /// The target's columns that `ddl` renames.
    pub renames: Renames,
    /// Those of the changes that jobs which share the table have to ask for too.
    pub wishes: Vec<Wish>,
    pub hazards: Vec<Hazard>,
    /// Copied values go, so the table is current to no time until they are back.
    pub loses_values: bool,
}

impl Changes {
    /// Says whether rows can be copied with the target as it is.
    pub fn is_empty(&self) -> bool {
        self.ddl.is_empty() && self.fills.is_empty()
    }

    /// Lists all that defines the target or its views, in the order of a run.
    pub fn statements(&self) -> impl Iterator<Item = &String> {
        self.at_the_start().chain(self.builds.iter().map(|build| &build.statement))
    }

    pub fn at_the_start(&self) -> impl Iterator<Item = &String> {
        [&self.aborts, &self.clearing, &self.ddl, &self.views].into_iter().flatten()
    }
}
