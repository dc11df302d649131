//! The text of the job file that `init` writes.

use std::collections::HashSet;

use itertools::Itertools;

use super::usual_names;
use crate::{
    catalog::Table,
    job::{DATABASE, Databases},
    plan::{Plan, PlannedMode, Standing, TablePlan},
    problem::Place,
    sql::ObjectName,
};

/// A setting that one table needs.
pub(super) struct ProposedSetting<'a> {
    pub table: &'a ObjectName,
    pub setting: &'static str,
    pub value: String,
}

/// Writes the start of the file, with `[source]` and `[target]`. `unread` has each database that could not be read,
/// with the reason.
pub(super) fn connections(
    source: &str,
    target: &str,
    databases: Option<&Databases>,
    unread: &[(String, String)],
) -> String {
    let mut text = "# Try it with `stagecopy check` and `stagecopy plan`, then `stagecopy run`.\n".to_owned();
    text += &format!("\n[source]\nconnection = {}\n", quoted(source));
    if let Some(databases) = databases {
        text += &format!("databases = [{}]\n", databases.names.iter().map(|name| quoted(name)).join(", "));
        for (name, why) in unread {
            text += &comment(&format!("{name} was not looked at: {why}"));
        }
    }
    text + &format!("\n[target]\nconnection = {}\n", quoted(target))
}

/// Writes `[defaults]` with the settings that most tables share, and takes those out of `proposed`.
pub(super) fn defaults(plan: &Plan, proposed: &mut Vec<ProposedSetting>, has_databases: bool) -> String {
    let mut text = "\n# These hold for all tables. The mode of each is chosen in every run; `stagecopy plan` shows it.\n[defaults]\n".to_owned();
    if has_databases {
        let column = name_for_constant(plan);
        text += &format!(
            "# All databases share each table, and this column says whose a row is. For a schema each, set target = \"{DATABASE}.*\" instead.\n\
             constants = {{ {column} = \"{DATABASE}\" }}\n"
        );
    }
    for setting in ["updated_at", "inserted_at", "clock"] {
        if let Some(value) = default_value(plan, proposed, setting) {
            text += &format!("{setting} = {}\n", quoted(&value));
            proposed.retain(|one| one.setting != setting || one.value != value);
        }
    }
    text + "# audit = \"24h\"        # every row is compared once in this period\n# max_delete = \"50%\"   # the most that one run may delete\n\
        # indexes = \"source\"   # the target gets the source's indexes, for reports\n"
}

/// Names the constant that tells the databases apart. No table may have a column of that name.
fn name_for_constant(plan: &Plan) -> String {
    let numbered = (2..).map(|n| format!("SourceDatabase{n}"));
    let mut candidates = ["Tenant", "SourceDatabase"].map(str::to_owned).into_iter().chain(numbered);
    let is_free = |name: &String| plan.runnable().all(|(_, plan)| plan.source.column(name).is_none());
    candidates.find(is_free).expect("there is no end to them")
}

/// Returns the commonest value of a setting, unless it would be wrong as the default of some table.
fn default_value(plan: &Plan, proposed: &[ProposedSetting], setting: &str) -> Option<String> {
    let proposals = proposed.iter().filter(|one| one.setting == setting).collect_vec();
    let counts = proposals.iter().map(|one| &one.value).counts();
    let (commonest, tables) = counts.into_iter().max_by_key(|&(value, tables)| (tables, value))?;
    let suits_all = if setting == "clock" {
        // A wrong clock would make a table miss rows, so all tables in mode `timestamp` have to agree.
        tables == plan.runnable().filter(|(_, plan)| matches!(plan.mode, PlannedMode::Timestamp(_))).count()
    } else {
        // A default stamp does nothing to a table that lacks the column, or that states its own stamp.
        plan.runnable().all(|(table, plan)| {
            plan.source.column(commonest).is_none() || proposals.iter().any(|one| *one.table == table.name)
        })
    };
    suits_all.then(|| commonest.clone())
}

/// A table that goes into the `except` of its pattern.
struct LeftOut<'a> {
    table: &'a ObjectName,
    /// Each reason becomes a comment.
    reasons: Vec<String>,
}

/// Writes a pattern for each schema, and an entry only for a table that needs settings of its own.
///
/// `rare_tables` is set in a job with `databases`, and has the tables that only some of the databases have. In such a
/// job, one pattern covers all schemas.
pub(super) fn tables(
    plan: &Plan,
    proposed: &[ProposedSetting],
    control_tables: &[&Table],
    rare_tables: Option<&HashSet<ObjectName>>,
) -> String {
    let mut left_out = Vec::new();
    let mut entries = String::new();
    for table in &plan.tables {
        if let Standing::Refused(refusal) = &table.standing {
            let reasons = refusal.0.iter().map(|problem| problem.message(&Place::default()).text).collect();
            left_out.push(LeftOut { table: &table.name, reasons });
        }
        let Some(table_plan) = table.plan() else { continue };
        let lines = entry_lines(table_plan, proposed);
        if lines.is_empty() {
            continue;
        }
        if rare_tables.is_some_and(|rare| rare.contains(&table.name.folded())) {
            let mut without_comments = lines.iter().map(|line| line.split("   #").next().unwrap_or_default());
            let settings = without_comments.join(" and ");
            let why = format!(
                "it needs a [[table]] of its own with {settings}, which would fail in the databases that lack it"
            );
            left_out.push(LeftOut { table: &table.name, reasons: vec![why] });
        } else {
            entries += &format!("\n[[table]]\nname = {}\n{}\n", quoted(&table.name.to_string()), lines.join("\n"));
        }
    }
    left_out.extend(control_tables.iter().map(|table| LeftOut { table: &table.name, reasons: Vec::new() }));

    let pattern_of = |table: &ObjectName| ObjectName::new(if rare_tables.is_some() { "*" } else { &table.schema }, "*");
    let mut text = String::new();
    for pattern in plan.tables.iter().map(|table| pattern_of(&table.name)).sorted().dedup() {
        let excepted = left_out.iter().filter(|one| pattern_of(one.table) == pattern).collect_vec();
        text += &pattern_entry(&pattern, &excepted);
    }
    text + &entries
}

fn pattern_entry(pattern: &ObjectName, excepted: &[&LeftOut]) -> String {
    let mut text = format!("\n[[table]]\nname = {}\n", quoted(&pattern.to_string()));
    for LeftOut { table, reasons } in excepted {
        for why in reasons {
            text += &comment(&format!("{table} is left out: {why}"));
        }
    }
    if !excepted.is_empty() {
        text += &format!("except = [{}]\n", excepted.iter().map(|one| quoted(&one.table.to_string())).join(", "));
    }
    text
}

/// Returns the settings that a table needs in a `[[table]]` of its own.
fn entry_lines(plan: &TablePlan, proposed: &[ProposedSetting]) -> Vec<String> {
    let own = proposed.iter().filter(|one| *one.table == plan.source.name);
    let mut lines = own.map(|one| format!("{} = {}", one.setting, quoted(&one.value))).collect_vec();
    // The names are compared exactly, since a case-sensitive source can have a secret in `A` and its key in `a`.
    let is_no_key = |name: &&str| plan.mapping().key_columns().all(|c| c.source.name.as_str() != *name);
    let secrets = usual_names::secrets(&plan.source).filter(is_no_key).map(quoted).join(", ");
    if !secrets.is_empty() {
        lines.push(format!("exclude_columns = [{secrets}]   # these look like secrets; delete this line to copy them"));
    }
    lines
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A name may hold a line break, which would end the comment.
fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(char::is_control, " "))
}
