//! `stagecopy init`: looks at the source and writes a first job file.

use std::{fs::File, io::Write, path::Path};

use anyhow::Result;
use chrono::{NaiveDateTime, TimeDelta};
use serde::Serialize;

use super::{
    init_text::{self, ProposedSetting},
    sample::Sample,
    usual_names,
};
use crate::{
    catalog::{Catalog, Table},
    control::Control,
    job::{Databases, Entry, Invalid, Job, Pattern, Settings, hide_secrets},
    plan::{Plan, PlannedMode, Request, TablePlan},
    problem::{Action, Place},
    report::Status,
    server::{ClockReading, scalar},
    shape::Records,
    sql::{ColumnName, ObjectName, SqlType},
    state::{ControlRows, SourceIdentity},
    survey::Servers,
};

const SOURCE_PASSWORD: &str = "STAGECOPY_SOURCE_PASSWORD";
const TARGET_PASSWORD: &str = "STAGECOPY_TARGET_PASSWORD";

#[derive(Debug, Serialize)]
pub struct Draft {
    pub status: Status,
    pub file: String,
    /// In a job with `databases`, these are the ones that were looked at.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub databases: Vec<String>,
    pub tables: Vec<DraftTable>,
    /// The environment variables that stand for the passwords.
    pub variables: Vec<&'static str>,
    /// This is the command with which to go on.
    #[serde(skip)]
    pub next: String,
}

#[derive(Debug, Serialize)]
pub struct DraftTable {
    pub name: String,
}

pub async fn init(path: &Path, source: &str, target: &str, databases: Vec<String>) -> Result<Draft> {
    let unwritable = |why: &dyn std::fmt::Display| Invalid(format!("cannot write {}: {why}", path.display()));
    if path.exists() {
        return Err(unwritable(&"it exists already; move it away, or name another file with -c").into());
    }
    let databases = if databases.is_empty() { None } else { Some(Databases::of(databases)) };
    let asked = Job::from_connection_strings(source, target, databases)?;
    let Sample { mut job, servers, mut catalog, databases, rare_tables, unread } = Sample::take(&asked).await?;
    let clock = servers.source.read_clock().await?;
    // Without VIEW DEFINITION the plan would refuse every table. It is left to `check` to name that missing grant.
    catalog.database.shows_everything = true;
    servers.target.connect().await?;

    let control_tables = Control::new(&job.control_table).tables();
    let (control_tables_in_source, other_tables): (Vec<_>, Vec<_>) =
        catalog.tables.iter().partition(|table| control_tables.iter().any(|control| control.same_as(&table.name)));
    job.entries = other_tables.into_iter().filter(|table| !table.is_view).map(entry).collect();
    if job.entries.is_empty() {
        let why = format!("this login sees no table in {}; check `Database`, and GRANT SELECT", catalog.database.name);
        return Err(Invalid(why).into());
    }
    let plan = plan_for_empty_target(&job, &catalog)?;

    let mut variables = Vec::new();
    let source = without_password(source, SOURCE_PASSWORD, &mut variables)?;
    let target = without_password(target, TARGET_PASSWORD, &mut variables)?;
    let mut proposed = propose_settings(&servers, &clock, &plan).await;
    let has_databases = asked.databases.is_some();
    let rare_tables = if has_databases { Some(&rare_tables) } else { None };
    let mut text = init_text::connections(&source, &target, asked.databases.as_ref(), &unread);
    text += &init_text::defaults(&plan, &mut proposed, has_databases);
    text += &init_text::tables(&plan, &proposed, &control_tables_in_source, rare_tables);
    File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|e| unwritable(&e))?;

    let tables = plan.tables.iter().map(|table| DraftTable { name: table.name.to_string() }).collect();
    let next = Place::of_file(path).command(Action::Check);
    Ok(Draft { status: Status::Ok, file: path.display().to_string(), databases, tables, variables, next })
}

/// Puts `${variable}` in place of a password in a connection string. If there was one, the variable is added to `used`.
fn without_password(connection: &str, variable: &'static str, used: &mut Vec<&'static str>) -> Result<String, Invalid> {
    let (connection, had_secret) = hide_secrets(connection, variable).map_err(Invalid)?;
    if had_secret {
        used.push(variable);
    }
    Ok(connection)
}

fn plan_for_empty_target(job: &Job, source: &Catalog) -> Result<Plan> {
    let mut target = Catalog::default();
    target.database.dialect = source.database.dialect;
    let request = Request {
        job,
        source,
        target: &target,
        records: &Records::default(),
        shape_holders: &|_| Vec::new(),
        rows: &ControlRows::default(),
        identity: &SourceIdentity::default(),
        own_tables: &[],
        published_loads: &ObjectName::default(),
        only: &[],
        without_plain_id: &[],
        columns_elsewhere: &[],
        tables_elsewhere: &[],
    };
    Ok(Plan::new(&request)?)
}

fn entry(table: &Table) -> Entry {
    let updated_at = usual_names::update_stamp(table).map(ColumnName::from);
    let inserted_at = usual_names::insert_stamp(table).map(ColumnName::from);
    Entry { name: Pattern(table.name.clone()), settings: Settings { updated_at, inserted_at, ..Settings::default() } }
}

async fn propose_settings<'a>(servers: &Servers, clock: &ClockReading, plan: &'a Plan) -> Vec<ProposedSetting<'a>> {
    let mut proposed = Vec::new();
    for (table, plan) in plan.runnable() {
        let mut propose = |setting, value| proposed.push(ProposedSetting { table: &table.name, setting, value });
        // A run finds `UpdateDT` and `InsertDT` without a setting.
        if let Some(stamp) = &plan.settings.updated_at
            && stamp != "UpdateDT"
        {
            propose("updated_at", stamp.to_string());
        }
        if let Some(stamp) = &plan.settings.inserted_at
            && stamp != "InsertDT"
        {
            propose("inserted_at", stamp.to_string());
        }
        if matches!(plan.mode, PlannedMode::Timestamp(_))
            && let Some(guess) = guess_clock(servers, clock, plan).await
        {
            propose("clock", guess.to_owned());
        }
    }
    proposed
}

/// Proposes a `clock` only if the names of the stamps, a temporal table's period or the newest stamp shows which it is.
async fn guess_clock(servers: &Servers, clock: &ClockReading, plan: &TablePlan) -> Option<&'static str> {
    let stamps = plan.mode.stamps();
    let starts_period = |name: &str| plan.source.column(name).is_some_and(|column| column.starts_period);
    if stamps.iter().all(|stamp| stamp.name.to_lowercase().contains("utc") || starts_period(&stamp.name)) {
        return Some("utc");
    }
    // The clock makes no difference on a server that runs on UTC, or to a stamp that has an offset of its own.
    if clock.offset() == 0 || stamps.iter().any(|stamp| matches!(stamp.ty, SqlType::DateTimeOffset(_))) {
        return None;
    }
    // A guess is not worth a scan of a large table.
    if plan.source.estimated_rows > 100_000 && !plan.source.has_index_led_by(&stamps.first()?.name) {
        return None;
    }
    let (source, _) = servers.readers(plan);
    let column = plan.mapping().source_position(&stamps.first()?.name)?;
    let Ok(Some(row)) = source.row(source.read().nth_highest(column, 1, None)).await else { return None };
    let newest: NaiveDateTime = scalar(&row[0]).ok()?;
    let local = clock.now.naive_local();
    let utc = clock.now.naive_utc();
    let margin = TimeDelta::minutes(10);
    // A clock is ruled out if the newest stamp would lie in its future.
    let rules_out_utc = newest > utc + margin;
    let rules_out_server = newest > local + margin;
    match (rules_out_utc, rules_out_server) {
        (true, false) => Some("server"),
        (false, true) => Some("utc"),
        _ => None,
    }
}
