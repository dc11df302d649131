//! `stagecopy init`: looks at the source and writes a first job file.

use std::{collections::HashSet, fs::File, io::Write, path::Path};

use anyhow::Result;
use chrono::{NaiveDateTime, TimeDelta};
use itertools::Itertools;
use serde::Serialize;

use super::{sample::Sample, usual_names};
use crate::{
    catalog::{Catalog, Table},
    control::Control,
    job::{DATABASE, Databases, Entry, Invalid, Job, Pattern, Settings, hide_secrets},
    plan::{Plan, PlannedMode, Request, Standing, TablePlan},
    problem::{Action, Place},
    report::Status,
    server::{ClockReading, scalar},
    shape::Records,
    sql::{ColumnName, ObjectName, SqlType},
    state::{ControlRows, SourceIdentity},
    survey::Servers,
};

#[derive(Debug, Serialize)]
pub struct Draft {
    pub status: Status,
    pub file: String,
    /// These are the databases that were looked at, if there are to be several.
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
    let databases = (!databases.is_empty()).then(|| Databases::of(databases));
    let asked = Job::between_strings(source, target, databases)?;
    let Sample { mut job, servers, mut catalog, databases, rare_tables, unread } = Sample::take(&asked).await?;
    let clock = servers.source.read_clock().await?;
    // A grant that is missing is for `check` to name, and no reason to leave every table out.
    catalog.database.shows_everything = true;
    servers.target.connect().await?;

    let own_tables = Control::new(&job.control_table).tables();
    let copied =
        catalog.tables.iter().filter(|table| !table.is_view && !own_tables.iter().any(|own| own.same_as(&table.name)));
    job.entries = copied.map(entry).collect();
    if job.entries.is_empty() {
        return Err(Invalid(format!(
            "this login sees no table in {}; check `Database`, and GRANT SELECT",
            catalog.database.name
        ))
        .into());
    }
    let mut empty = Catalog::default();
    empty.database.dialect = catalog.database.dialect;
    let plan = Plan::new(&Request {
        job: &job,
        source: &catalog,
        target: &empty,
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
    })?;

    let mut text = "# Try it with `stagecopy check` and `stagecopy plan`, then `stagecopy run`.\n".to_owned();
    let mut variables = Vec::new();
    for (section, connection, variable) in
        [("source", source, "STAGECOPY_SOURCE_PASSWORD"), ("target", target, "STAGECOPY_TARGET_PASSWORD")]
    {
        let (connection, had_secret) = hide_secrets(connection, variable).map_err(Invalid)?;
        variables.extend(had_secret.then_some(variable));
        text += &format!("\n[{section}]\nconnection = {}\n", quoted(&connection));
        if let Some(databases) = asked.databases.as_ref().filter(|_| section == "source") {
            text += &format!("databases = [{}]\n", databases.names.iter().map(|name| quoted(name)).join(", "));
            text.extend(unread.iter().map(|(name, why)| comment(&format!("{name} was not looked at: {why}"))));
        }
    }
    let own_in_source =
        catalog.tables.iter().map(|table| &table.name).filter(|name| own_tables.iter().any(|own| own.same_as(name)));
    let mut stated = stated_settings(&servers, &clock, &plan).await;
    text += &defaults(&plan, &mut stated, asked.databases.is_some());
    text += &tables(&plan, &stated, &own_in_source.collect_vec(), asked.databases.as_ref().map(|_| &rare_tables));
    File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|e| unwritable(&e))?;
    let tables = plan.tables.iter().map(|table| DraftTable { name: table.name.to_string() }).collect();
    let next = Place::of_file(path).command(Action::Check);
    Ok(Draft { status: Status::Ok, file: path.display().to_string(), databases, tables, variables, next })
}

fn entry(table: &Table) -> Entry {
    let updated_at = usual_names::update_stamp(table).map(ColumnName::from);
    let inserted_at = usual_names::insert_stamp(table).map(ColumnName::from);
    Entry { name: Pattern(table.name.clone()), settings: Settings { updated_at, inserted_at, ..Settings::default() } }
}

/// A setting that one table needs.
struct Stated<'a> {
    table: &'a ObjectName,
    setting: &'static str,
    value: String,
}

async fn stated_settings<'a>(servers: &Servers, clock: &ClockReading, plan: &'a Plan) -> Vec<Stated<'a>> {
    let mut all = Vec::new();
    for (table, plan) in plan.runnable() {
        // The usual two names are found without a setting.
        let unless = |stamp: &Option<ColumnName>, usual: &str| {
            stamp.as_ref().filter(|&name| name != usual).map(ColumnName::to_string)
        };
        let clock =
            if matches!(plan.mode, PlannedMode::Timestamp(_)) { guess_clock(servers, clock, plan).await } else { None };
        for (setting, value) in [
            ("updated_at", unless(&plan.settings.updated_at, "UpdateDT")),
            ("inserted_at", unless(&plan.settings.inserted_at, "InsertDT")),
            ("clock", clock.map(str::to_owned)),
        ] {
            all.extend(value.map(|value| Stated { table: &table.name, setting, value }));
        }
    }
    all
}

/// Writes what most tables share, and takes that out of `stated`.
fn defaults(plan: &Plan, stated: &mut Vec<Stated>, has_databases: bool) -> String {
    let mut text = "\n# These hold for all tables. The mode of each is chosen in every run; `stagecopy plan` shows it.\n[defaults]\n".to_owned();
    if has_databases {
        let is_free = |name: &String| plan.runnable().all(|(_, plan)| plan.source.column(name).is_none());
        let numbered = (2..).map(|n| format!("SourceDatabase{n}"));
        let column = ["Tenant", "SourceDatabase"]
            .map(str::to_owned)
            .into_iter()
            .chain(numbered)
            .find(is_free)
            .expect("there is no end to them");
        text += &format!(
            "# All databases share each table, and this column says whose a row is. For a schema each, set target = \"{DATABASE}.*\" instead.\n\
             constants = {{ {column} = \"{DATABASE}\" }}\n"
        );
    }
    for setting in ["updated_at", "inserted_at", "clock"] {
        let counts = stated.iter().filter(|one| one.setting == setting).map(|one| one.value.clone()).counts();
        let Some((commonest, tables)) = counts.into_iter().max_by_key(|(value, tables)| (*tables, value.clone()))
        else {
            continue;
        };
        // A table without the column is not touched by a stamp, but a wrong clock would make it miss rows.
        let suits_all = match setting {
            "clock" => {
                tables == plan.runnable().filter(|(_, plan)| matches!(plan.mode, PlannedMode::Timestamp(_))).count()
            }
            _ => plan.runnable().all(|(table, plan)| {
                plan.source.column(&commonest).is_none()
                    || stated.iter().any(|one| *one.table == table.name && one.setting == setting)
            }),
        };
        if suits_all {
            text += &format!("{setting} = {}\n", quoted(&commonest));
            stated.retain(|one| one.setting != setting || one.value != commonest);
        }
    }
    text + "# audit = \"24h\"        # every row is compared once in this period\n# max_delete = \"50%\"   # the most that one run may delete\n\
        # indexes = \"source\"   # the target gets the source's indexes, for reports\n"
}

/// Writes a pattern for each schema, and an entry only for a table that differs. With several databases, `rare_tables`
/// are those that only some of them have, and one pattern covers all schemas.
fn tables(
    plan: &Plan,
    stated: &[Stated],
    own_tables: &[&ObjectName],
    rare_tables: Option<&HashSet<ObjectName>>,
) -> String {
    let mut left_out: Vec<(&ObjectName, Vec<String>)> = Vec::new();
    let mut entries = String::new();
    for table in &plan.tables {
        if let Standing::Refused(why) = &table.standing {
            left_out.push((&table.name, why.0.iter().map(|problem| problem.message(&Place::default()).text).collect()));
        }
        let Some(lines) = table.plan().map(|plan| entry_lines(plan, stated)).filter(|lines| !lines.is_empty()) else {
            continue;
        };
        if rare_tables.is_some_and(|rare| rare.contains(&table.name.folded())) {
            let settings = lines.iter().map(|line| line.split("   #").next().unwrap_or_default()).join(" and ");
            let why = format!(
                "it needs a [[table]] of its own with {settings}, which would fail in the databases that lack it"
            );
            left_out.push((&table.name, vec![why]));
        } else {
            entries += &format!("\n[[table]]\nname = {}\n{}\n", quoted(&table.name.to_string()), lines.join("\n"));
        }
    }
    left_out.extend(own_tables.iter().map(|&own| (own, Vec::new())));

    let pattern_of = |table: &ObjectName| ObjectName::new(if rare_tables.is_some() { "*" } else { &table.schema }, "*");
    let mut text = String::new();
    for pattern in plan.tables.iter().map(|table| pattern_of(&table.name)).sorted().dedup() {
        text += &format!("\n[[table]]\nname = {}\n", quoted(&pattern.to_string()));
        let left_out = left_out.iter().filter(|(table, _)| pattern_of(table) == pattern).collect_vec();
        for (table, reasons) in &left_out {
            text.extend(reasons.iter().map(|why| comment(&format!("{table} is left out: {why}"))));
        }
        if !left_out.is_empty() {
            text +=
                &format!("except = [{}]\n", left_out.iter().map(|(table, _)| quoted(&table.to_string())).join(", "));
        }
    }
    text + &entries
}

fn entry_lines(plan: &TablePlan, stated: &[Stated]) -> Vec<String> {
    let own = stated.iter().filter(|one| *one.table == plan.source.name);
    let mut lines = own.map(|one| format!("{} = {}", one.setting, quoted(&one.value))).collect_vec();
    // A case-sensitive source can have a secret in `A` and its key in `a`.
    let is_no_key = |name: &&str| plan.mapping().key_columns().all(|c| c.source.name.as_str() != *name);
    let secrets = usual_names::secrets(&plan.source).filter(is_no_key).map(quoted).join(", ");
    if !secrets.is_empty() {
        lines.push(format!("exclude_columns = [{secrets}]   # these look like secrets; delete this line to copy them"));
    }
    lines
}

/// Only proposes what the newest stamp proves, or what the type or the names say.
async fn guess_clock(servers: &Servers, clock: &ClockReading, plan: &TablePlan) -> Option<&'static str> {
    let stamps = plan.mode.stamps();
    let starts_period = |name: &str| plan.source.column(name).is_some_and(|column| column.starts_period);
    if stamps.iter().all(|stamp| stamp.name.to_lowercase().contains("utc") || starts_period(&stamp.name)) {
        return Some("utc");
    }
    if clock.offset() == 0 || stamps.iter().any(|stamp| matches!(stamp.ty, SqlType::DateTimeOffset(_))) {
        return None;
    }
    // A guess is not worth a scan of a large table.
    if plan.source.estimated_rows > 100_000 && !plan.source.has_index_led_by(&stamps.first()?.name) {
        return None;
    }
    let (source, _) = servers.readers(plan);
    let column = plan.mapping().source_position(&stamps.first()?.name)?;
    let newest: NaiveDateTime = scalar(&source.row(source.read().nth_highest(column, 1, None)).await.ok()??[0]).ok()?;
    let local = clock.now.naive_local();
    let utc = clock.now.naive_utc();
    let margin = TimeDelta::minutes(10);
    match (newest > utc + margin, newest > local + margin) {
        // Under the other clock, the newest stamp would lie in the future.
        (true, false) => Some("server"),
        (false, true) => Some("utc"),
        _ => None,
    }
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A name may hold a line break, which would end the comment.
fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(char::is_control, " "))
}
