//! The permissions that a run needs in the target, and which of them the login lacks.

use anyhow::Result;
use itertools::Itertools;

use crate::{
    control::{Publication, Readiness},
    job::{Job, Triggers},
    plan::TablePlan,
    server::{Server, scalar},
    shape::RecordUpdate,
    sql::{ObjectName, Params, quote},
    survey::Survey,
};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Permission {
    pub name: &'static str,
    pub on: Securable,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Securable {
    Database,
    Schema(String),
    Table(ObjectName),
}

impl Permission {
    pub fn grant(&self, user: &str) -> String {
        let on = match &self.on {
            Securable::Database => String::new(),
            Securable::Schema(schema) => format!(" ON SCHEMA::{}", quote(schema)),
            Securable::Table(table) => format!(" ON {}", table.quoted()),
        };
        format!("GRANT {}{on} TO {};", self.name, quote(user))
    }
}

/// Collects the permissions that a run needs, in the order in which `check` reports them.
struct Needs<'a> {
    survey: &'a Survey,
    permissions: Vec<Permission>,
}

impl Needs<'_> {
    fn on_database(&mut self, name: &'static str) {
        self.permissions.push(Permission { name, on: Securable::Database });
    }

    /// Adds permissions on a table. If it does not exist, this adds what it takes to create it too.
    fn on_table(&mut self, table: &ObjectName, names: &[&'static str]) {
        self.on_object(table, "CREATE TABLE", names);
    }

    /// Adds permissions on a view. If it does not exist, this adds what it takes to create it too.
    fn on_view(&mut self, view: &ObjectName, names: &[&'static str]) {
        self.on_object(view, "CREATE VIEW", names);
    }

    fn on_object(&mut self, object: &ObjectName, to_create: &'static str, names: &[&'static str]) {
        let target = &self.survey.target;
        if let Some(existing) = target.table(object) {
            for &name in names {
                self.permissions.push(Permission { name, on: Securable::Table(existing.name.clone()) });
            }
            return;
        }
        self.on_database(to_create);
        if target.has_schema(&object.schema) {
            // A new object belongs to the schema's owner, and its creator gets no rights on it.
            for &name in ["ALTER"].iter().chain(names) {
                self.permissions.push(Permission { name, on: Securable::Schema(object.schema.clone()) });
            }
        } else {
            self.on_database("CREATE SCHEMA");
        }
    }

    /// Adds what it takes to write one target, with its record, its history and its view.
    fn for_target(&mut self, job: &Job, target: &ObjectName, plan: &TablePlan) {
        let is_altered = plan.changes.first_statement(plan.dialect).is_some()
            || plan.record.as_ref().is_some_and(RecordUpdate::has_outdated_property);
        self.on_table(target, &["SELECT", "INSERT", "UPDATE"]);
        if let Some(record) = plan.record.as_ref().and_then(|update| update.earlier.as_ref()) {
            self.on_table(&record.place.table, &["SELECT", "UPDATE"]);
        }
        if let Some(history) = &plan.mapping().added.history {
            self.on_table(&history.table, &["SELECT", "INSERT"]);
            if is_altered {
                self.on_table(&history.table, &["ALTER"]);
            }
            if plan.changes.fills.iter().any(|fill| fill.table == history.table.quoted()) {
                self.on_table(&history.table, &["UPDATE"]);
            }
            if job.limits.history_retention.is_some() {
                self.on_table(&history.table, &["DELETE"]);
            }
        }
        if let Some(view) = &plan.reporting.view {
            self.on_table(&Publication(&self.survey.control).table(), &["SELECT", "INSERT", "UPDATE", "DELETE"]);
            self.on_view(&view.name, if plan.changes.views.is_empty() { &[] } else { &["ALTER"] });
        }
        if plan.destination.follows_deletes() && !plan.destination.marks_deletes() {
            self.on_table(target, &["DELETE"]);
        }
        if is_altered || plan.mapping().has_identity() || plan.settings.triggers == Some(Triggers::Disable) {
            self.on_table(target, &["ALTER"]);
        }
    }

    /// Adds what it takes to keep `LoadProgress`, and to create its views.
    fn for_loads(&mut self, job: &Job) {
        let [load_progress, load_ready, by_database] = Readiness(&self.survey.control).objects();
        self.on_table(&load_progress, &["SELECT", "INSERT", "UPDATE", "DELETE"]);
        self.on_view(&load_ready, &[]);
        if job.databases.is_some() {
            self.on_view(&by_database, &[]);
        }
    }
}

fn needed(job: &Job, survey: &Survey) -> Vec<Permission> {
    let mut needs = Needs { survey, permissions: Vec::new() };
    for table in survey.control.tables().iter() {
        needs.on_table(table, &["SELECT", "INSERT", "UPDATE"]);
    }
    for (table, plan) in survey.plan.runnable() {
        needs.for_target(job, &table.target, plan);
    }
    if survey.plan.runnable().any(|(_, plan)| plan.shaping.load_column.is_some()) {
        needs.for_loads(job);
    }
    needs.permissions.into_iter().unique().collect()
}

pub(super) async fn missing(job: &Job, target: &Server, survey: &Survey) -> Result<Vec<Permission>> {
    let mut missing = Vec::new();
    // Each permission takes one parameter and one column, and the server limits the number of both.
    for permissions in needed(job, survey).chunks(500) {
        let mut params = Params::default();
        let mut tests = Vec::new();
        for Permission { name, on } in permissions {
            let (securable, class) = match on {
                Securable::Database => (quote(&survey.target.database.name), "DATABASE"),
                Securable::Schema(schema) => (quote(schema), "SCHEMA"),
                Securable::Table(table) => (table.quoted(), "OBJECT"),
            };
            tests.push(format!("HAS_PERMS_BY_NAME({}, '{class}', '{name}')", params.bind(securable)));
        }
        let text = format!("SELECT {}", tests.join(", "));
        let answers = target.connect().await?.row(params.finish(text)).await?;
        for (permission, is_held) in permissions.iter().zip(&answers) {
            if scalar::<Option<bool>>(is_held)? == Some(false) {
                missing.push(permission.clone());
            }
        }
    }
    Ok(missing)
}
