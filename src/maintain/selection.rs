//! Which control rows a command line means. It asks only the target, since the source may be gone.

use std::collections::HashSet;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::{
    job::{Job, Pattern, suggest},
    problem,
    sql::ObjectName,
    state::{ControlRow, ControlRows},
};

pub struct Selection<'a> {
    /// The databases that the command means. The list is empty for a job with one source.
    pub databases: Vec<String>,
    /// The command means these databases as a whole, and not just the tables that they have now.
    pub is_whole: bool,
    pub rows: Vec<&'a ControlRow>,
}

impl<'a> Selection<'a> {
    /// `known` are the databases that the job has met, with or without control rows. Without `tables`, the command line
    /// has named a database, and means all of it.
    pub fn new(job: &Job<()>, rows: &'a ControlRows, known: Vec<String>, tables: &[Pattern]) -> Result<Self> {
        let databases = meant_databases(job, rows, known)?;
        let is_whole = tables.is_empty() || tables.iter().any(|wanted| wanted.0 == ObjectName::new("*", "*"));
        // A whole database may have no control row, and `*.*` would then be refused for matching nothing.
        let patterns: &[Pattern] = if is_whole && !databases.is_empty() { &[] } else { tables };
        let rows = meant_rows(job, rows, &databases, patterns)?;
        Ok(Self { databases, is_whole, rows })
    }
}

/// Chooses among all databases that the control tables know, so a command can name one that the job no longer matches.
fn meant_databases(job: &Job<()>, rows: &ControlRows, known: Vec<String>) -> Result<Vec<String>> {
    let mut names = known;
    if job.databases.is_some() {
        names.extend(rows.iter().filter_map(|row| row.database.clone()));
    }
    let all = names.into_iter().unique_by(|name| name.to_lowercase()).collect_vec();
    let Some(only) = &job.only_databases else { return Ok(all) };
    let meant = all.iter().filter(|name| only.picks(name, &all)).cloned().collect_vec();
    if meant.is_empty() {
        bail!(problem::names::database_has_no_control_row(only, &job.control_table, &suggest(&only.names[0], &all)));
    }
    Ok(meant)
}

fn meant_rows<'a>(
    job: &Job<()>,
    rows: &'a ControlRows,
    databases: &[String],
    tables: &[Pattern],
) -> Result<Vec<&'a ControlRow>> {
    let databases: HashSet<_> = databases.iter().map(|name| name.to_lowercase()).collect();
    let is_in_meant_database = |row: &&ControlRow| {
        job.databases.is_none() || row.database.as_ref().is_some_and(|name| databases.contains(&name.to_lowercase()))
    };
    let rows = rows.iter().filter(is_in_meant_database).collect_vec();
    let mut picked = HashSet::new();
    for wanted in tables {
        let names = wanted.pick(rows.iter().map(|row| &row.name));
        if names.is_empty() {
            let hint = suggest(&wanted.to_string(), rows.iter().map(|row| &row.name));
            bail!(problem::names::table_has_no_control_row(wanted, &job.control_table, &hint));
        }
        picked.extend(names);
    }
    Ok(rows.iter().copied().filter(|row| tables.is_empty() || picked.contains(&row.name)).collect())
}
