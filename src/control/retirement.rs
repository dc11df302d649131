//! Switches tables off, and gives up their claims and their places in `LoadReady`.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;

use super::{Alters, Control, Readiness, RecordWrite, read_records};
use crate::{
    catalog::Catalog,
    server::{Error, Server},
    sql::{ObjectName, same_name},
    state::{ControlRow, ControlRows, Scope},
};

/// The catalog is read at most this many times, since another job may change a shared table's record just before we do.
const MOST_READINGS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retired {
    ByCommand,
    /// `except` names the database. The row's `LastOutcome` says so, which tells it from a table that has to stay
    /// retired.
    ByExcept,
}

/// Retires tables of one job. The caller holds the job's lock.
pub struct Retirement<'a> {
    pub control: &'a Control,
    pub target: &'a Server,
    /// These are the rows of all of the job's databases.
    pub rows: &'a ControlRows,
}

impl Retirement<'_> {
    /// This can be repeated if it is cut off. The rows are switched off first, so that no table is written without its
    /// claim.
    pub async fn retire(&self, leaving: &[&ControlRow], how: Retired) -> Result<()> {
        let Self { control, target, .. } = *self;
        let mut catalog = Catalog::read(target).await?;
        for row in leaving {
            let mut connection = target.connect().await?;
            connection.begin(&control.switch_off(row, how)).await?;
            if let Some(release) = Readiness(control).release_rows(&catalog, &[row.id]) {
                connection.execute(release).await?;
            }
            connection.commit("").await?;
        }
        for _ in 1..MOST_READINGS {
            match self.give_up_claims(&catalog, leaving).await {
                Err(error) if error.downcast_ref().is_some_and(Error::puts_off) => {
                    catalog = Catalog::read(target).await?
                }
                done => return done,
            }
        }
        self.give_up_claims(&catalog, leaving).await
    }

    async fn give_up_claims(&self, catalog: &Catalog, leaving: &[&ControlRow]) -> Result<()> {
        let Self { control, target, .. } = *self;
        let leaving_ids: HashSet<_> = leaving.iter().map(|row| row.id).collect();
        let staying = self.rows.iter().filter(|row| !row.switched_off && !leaving_ids.contains(&row.id));
        let still_copied: HashSet<ObjectName> = staying.map(|row| row.name.folded()).collect();
        let by_table = leaving.iter().into_group_map_by(|row| row.name.folded());
        let updates = read_records(target, catalog).await?.retire(catalog, &control.table, |_, claim| {
            let table = claim.owner.source_table.folded();
            let Some(rows) = by_table.get(&table) else { return false };
            match &claim.owner.scope {
                Scope::Job => true,
                Scope::Database(theirs) => rows
                    .iter()
                    .any(|row| row.is_one_of_many && row.database.as_ref().is_some_and(|ours| same_name(ours, theirs))),
                Scope::Databases(_) => !still_copied.contains(&table),
            }
        });
        for update in updates {
            RecordWrite::new(control, target, &update, Alters::Nothing).commit(target, None).await?;
        }
        Ok(())
    }
}

impl Control {
    /// Returns the statement that switches a row off. It clears the token, so that a run which has lost its lock can no
    /// longer write the table.
    fn switch_off(&self, row: &ControlRow, how: Retired) -> String {
        let outcome = match how {
            Retired::ByCommand => "NULLIF(LastOutcome, 'excepted')",
            Retired::ByExcept => "'excepted'",
        };
        format!(
            "UPDATE {} SET IsDeleted = 1, RunToken = NULL, Reload = NULL, LastOutcome = {outcome}, \
             UpdateDT = GETDATE(), UpdatedBy = 'stagecopy' WHERE ID = {};\n",
            self.table.quoted(),
            row.id
        )
    }

    /// Switches on those of these rows that `except` has retired. Their tables are then compared, since another job may
    /// have written them meanwhile.
    pub async fn take_up_excepted(&self, target: &Server, ids: &[i64]) -> Result<()> {
        for ids in ids.chunks(2000) {
            let text = format!(
                "UPDATE {} SET IsDeleted = 0, Reload = N'[]', LastOutcome = NULL, UpdateDT = GETDATE(), \
                 UpdatedBy = 'stagecopy' WHERE ID IN ({}) AND LastOutcome = 'excepted'",
                self.table.quoted(),
                ids.iter().join(", ")
            );
            target.connect().await?.execute(text).await?;
        }
        Ok(())
    }
}
