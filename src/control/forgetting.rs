//! Takes tables and databases out of a job's own tables, and their names out of the messages there.
//!
//! Each step can be repeated. The control rows go last, since they say what is left to do.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;
use serde::Deserialize;

use super::{Control, Publication, Readiness};
use crate::{
    catalog::Catalog,
    problem::Redaction,
    server::{Server, scalar},
    sql::{ObjectName, Params, same_name},
    state::{ControlRow, ControlRows},
};

/// Each name is a parameter, and a request can have about 2,000 of those.
const NAMES_IN_A_REQUEST: usize = 200;

/// The steps of one `forget`. The caller holds the job's lock.
pub struct Forgetting<'a> {
    pub control: &'a Control,
    pub target: &'a Server,
    pub catalog: &'a Catalog,
    /// These control rows are forgotten.
    pub leaving: &'a [&'a ControlRow],
    /// These databases are forgotten as a whole.
    pub databases: &'a [String],
    pub redaction: Redaction,
}

#[derive(Deserialize)]
struct LogEntry {
    id: i64,
    source_database: Option<String>,
    source_name: String,
    error: Option<String>,
    notes: Option<String>,
}

impl Control {
    /// Lists the databases that the log names. One that was never copied leaves nothing else behind.
    pub async fn logged_databases(&self, target: &Server, catalog: &Catalog) -> Result<Vec<String>> {
        if catalog.table(&self.log).is_none_or(|log| log.column("SourceDatabase").is_none()) {
            return Ok(Vec::new());
        }
        let query =
            format!("SELECT DISTINCT SourceDatabase FROM {} WHERE SourceDatabase IS NOT NULL", self.log.quoted());
        Ok(target.connect().await?.rows(query).await?.iter().map(|row| scalar(&row[0])).try_collect()?)
    }
}

impl Forgetting<'_> {
    fn ids(&self) -> Vec<i64> {
        self.leaving.iter().map(|row| row.id).collect()
    }

    /// Marks the control rows, so that nothing takes them up again. The same transaction takes their rows out of the
    /// views.
    pub async fn begin(&self) -> Result<()> {
        let Self { control, target, catalog, .. } = *self;
        for ids in self.ids().chunks(2000) {
            let mut connection = target.connect().await?;
            let table = control.table.quoted();
            let listed = ids.iter().join(", ");
            connection.begin(&format!("UPDATE {table} SET LastOutcome = 'forgetting' WHERE ID IN ({listed});")).await?;
            let releases =
                [Readiness(control).release_rows(catalog, ids), Publication(control).release_rows(catalog, ids)];
            for release in releases.into_iter().flatten() {
                connection.execute(release).await?;
            }
            connection.commit("").await?;
        }
        Ok(())
    }

    /// Deletes the log entries of what is forgotten, and takes its names out of all other entries.
    pub async fn clear_log(&self) -> Result<()> {
        let own: HashSet<_> = self
            .leaving
            .iter()
            .map(|row| (row.database.as_deref().map(str::to_lowercase), row.name.folded()))
            .collect();
        let tables: HashSet<_> =
            self.leaving.iter().filter(|row| !row.is_one_of_many).map(|row| row.name.folded()).collect();
        let is_own = |entry: &LogEntry| {
            let table = entry.source_name.parse::<ObjectName>().unwrap_or_default().folded();
            match &entry.source_database {
                Some(name) if self.databases.iter().any(|gone| same_name(gone, name)) => true,
                Some(name) => own.contains(&(Some(name.to_lowercase()), table)),
                // The entry is from a time when the job had one source.
                None => tables.contains(&table) || self.redaction.hides(&table.to_string()),
            }
        };
        let mut names = self.redaction.names().map(str::to_owned).collect_vec();
        if self.databases.is_empty() {
            names.extend(self.leaving.iter().map(|row| row.name.to_string()));
        }
        let names = names.into_iter().unique().collect_vec();
        for names in names.chunks(NAMES_IN_A_REQUEST) {
            let mut after = 0;
            loop {
                let entries = self.entries_with(names, after).await?;
                let Some(last) = entries.last() else { break };
                after = last.id;
                let (own, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_own);
                self.rewrite_entries(&own, &others).await?;
            }
        }
        Ok(())
    }

    /// Returns the next entries that have one of these names anywhere.
    async fn entries_with(&self, names: &[String], after: i64) -> Result<Vec<LogEntry>> {
        let mut params = Params::default();
        let all = "LOWER(CONCAT(SourceDatabase, N' ', SourceName, N' ', Error, N' ', Notes))";
        let found = names
            .iter()
            .map(|name| format!("CHARINDEX(LOWER({}), {all}) > 0", params.bind(name.as_str())))
            .join(" OR ");
        let query = format!(
            "SELECT TOP (500) LogID AS id, SourceDatabase AS source_database, SourceName AS source_name, \
             Error AS error, Notes AS notes FROM {} WHERE LogID > {after} AND ({found}) ORDER BY LogID",
            self.control.log.quoted()
        );
        Ok(self.target.connect().await?.records(params.finish(query)).await?)
    }

    async fn rewrite_entries(&self, own: &[LogEntry], others: &[LogEntry]) -> Result<()> {
        let log = self.control.log.quoted();
        let mut params = Params::default();
        let mut script = String::new();
        if !own.is_empty() {
            script += &format!("DELETE FROM {log} WHERE LogID IN ({});\n", own.iter().map(|entry| entry.id).join(", "));
        }
        for LogEntry { id, error, notes, .. } in others {
            for (column, text) in [("Error", error), ("Notes", notes)] {
                if let Some(redacted) = text.as_deref().and_then(|text| self.redaction.of(text)) {
                    script += &format!("UPDATE {log} SET {column} = {} WHERE LogID = {id};\n", params.bind(redacted));
                }
            }
        }
        if !script.is_empty() {
            self.target.connect().await?.execute(params.finish(script)).await?;
        }
        Ok(())
    }

    /// Takes the forgotten names out of the messages and the states of the control rows that stay.
    pub async fn clear_other_rows(&self, all: &ControlRows) -> Result<()> {
        let ids: HashSet<_> = self.ids().into_iter().collect();
        let constants = self
            .leaving
            .iter()
            .filter_map(|row| Some((row.name.folded(), &row.state.as_ref()?.layout().shaping.constants)));
        let constants = constants.into_group_map();
        for row in all.iter().filter(|row| !ids.contains(&row.id)) {
            let mut spared = row.state.clone();
            if let Some(state) = &mut spared
                && let Some(forgotten) = constants.get(&row.name.folded())
            {
                for constants in forgotten {
                    state.drops_fills_of_retired(constants);
                }
            }
            let new_state = if spared == row.state { None } else { Some(serde_json::to_string(&spared)?) };
            let changes = [
                ("LastError", row.last_error.as_deref().and_then(|text| self.redaction.of(text))),
                ("LastNotes", self.redaction.of(&row.notes.join("\n"))),
                ("SyncState", new_state),
            ];
            for (column, text) in changes {
                let Some(text) = text else { continue };
                let mut params = Params::default();
                let update = format!(
                    "UPDATE {} SET {column} = {} WHERE ID = {}",
                    self.control.table.quoted(),
                    params.bind(text),
                    row.id
                );
                self.target.connect().await?.execute(params.finish(update)).await?;
            }
        }
        Ok(())
    }

    /// Takes the forgotten names out of `ProcessingNames` and `LoadProgress`. `tables` are the names from `except` that
    /// need not be remembered any more.
    pub async fn clear_names(&self, tables: &[ObjectName]) -> Result<()> {
        let Self { control, target, catalog, .. } = *self;
        for database in self.databases {
            if let Some(statement) = Readiness(control).unname_stand_ins(catalog, database) {
                target.connect().await?.execute(statement).await?;
            }
        }
        if catalog.table(&control.names).is_none() {
            return Ok(());
        }
        for known in control.peek_databases(target, catalog).await? {
            if let Some(redacted) = known.last_error.as_deref().and_then(|text| self.redaction.of(text)) {
                control.in_database(Some(known.name)).record_never_copied(target, &redacted).await?;
            }
        }
        for table in control.excepted_tables(target, catalog).await? {
            if tables.iter().any(|gone| gone.same_as(&table)) {
                let mut params = Params::default();
                let delete = format!(
                    "DELETE FROM {} WHERE SourceName = {}",
                    control.names.quoted(),
                    params.bind(table.quoted())
                );
                target.connect().await?.execute(params.finish(delete)).await?;
            }
        }
        Ok(())
    }

    /// Deletes the control rows, and the standings of the databases.
    pub async fn end(&self) -> Result<()> {
        let Self { control, target, .. } = *self;
        for ids in self.ids().chunks(2000) {
            let delete = format!("DELETE FROM {} WHERE ID IN ({})", control.table.quoted(), ids.iter().join(", "));
            target.connect().await?.execute(delete).await?;
        }
        control.set_standings(target, &self.databases.iter().map(|name| (name.clone(), None)).collect_vec()).await
    }
}
