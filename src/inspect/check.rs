//! `stagecopy check`: every problem at once, each with its fix.

use anyhow::{Result, anyhow};
use serde::Serialize;
use tokio::sync::OnceCell;

use super::{
    findings::{Finding, Findings, Severity, Subject},
    hints,
    permissions::{self, Permission, Securable},
};
use crate::{
    control::{LoggedRun, RunLog},
    job::{Job, Login},
    plan::{Planned, Standing, TablePlan},
    problem::{self, Place, Refusal},
    report::{PerDatabase, Status},
    server::{Error, OpenTransactions, Pause},
    shape::Loss,
    sql::{Side, quote},
    survey::{Admission, Consent, Servers, Survey, admit, check_keys, each_database},
};

#[derive(Debug, Serialize)]
pub struct Checkup {
    pub status: Status,
    pub tables: Vec<CheckedTable>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct CheckedTable {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    pub name: String,
    pub status: Status,
}

pub async fn check(job: &Job) -> Result<Checkup> {
    let servers = Servers::new(job);
    match tokio::join!(servers.source.connect(), servers.target.connect()) {
        (Err(source), Err(target)) => return Err(anyhow!(target).context(format!("{source}\nand"))),
        (source, target) => drop((source?, target?)),
    }
    let logged = OnceCell::new();
    let check = async |job: &Job, servers: &Servers| check_database(job, servers, &logged).await;
    let Checkup { tables, mut findings, .. } = each_database(job, &servers, check).await?;
    let mut of_the_job = Findings::new(Place::of(job));
    match Pause::new(job, &servers.home).ask().await {
        Ok(false) => {}
        Ok(true) => of_the_job.note(Subject::Source, "pause_when holds now, so a run would wait", None),
        Err(error) => of_the_job.error(Subject::Source, &error),
    }
    findings.extend(of_the_job.fold());
    findings.sort_by_key(|finding| finding.severity);
    Ok(Checkup::new(tables, findings))
}

impl Checkup {
    fn new(tables: Vec<CheckedTable>, findings: Vec<Finding>) -> Self {
        Self {
            status: Status::ok_if(findings.iter().all(|finding| finding.severity != Severity::Error)),
            tables,
            findings,
        }
    }
}

impl PerDatabase for Checkup {
    fn failed(refusal: &Refusal, place: &Place) -> Self {
        let mut findings = Findings::new(place.clone());
        findings.refusal(Subject::Source, refusal);
        Self::new(Vec::new(), findings.fold())
    }

    fn in_database(mut self, database: &str) -> Self {
        let places = self
            .tables
            .iter_mut()
            .map(|table| &mut table.database)
            .chain(self.findings.iter_mut().map(|finding| &mut finding.database));
        places.for_each(|place| *place = Some(database.to_owned()));
        self
    }

    fn merge(mut self, other: Self) -> Self {
        self.tables.extend(other.tables);
        self.findings.extend(other.findings);
        self
    }
}

/// `logged` is the end of the log, which is read once for all databases.
async fn check_database(job: &Job, servers: &Servers, logged: &OnceCell<Vec<LoggedRun>>) -> Result<Checkup> {
    let survey = Survey::take(job, servers, &[]).await?;
    let reader = user(&job.source.login);
    let writer = user(&job.target.login);
    let mut findings = Findings::new(Place::of(job));
    check_databases(&survey, reader, writer, &mut findings);
    for permission in permissions::missing(job, &servers.target, &survey).await? {
        findings
            .problem(Subject::Target, &problem::target::lacks_permission(permission.name, permission.grant(writer)));
    }
    let mut tables = Vec::new();
    for table in survey.plan.tables.iter().filter(|table| !table.is_switched_off()) {
        let errors = findings.errors();
        match &table.standing {
            Standing::SwitchedOff => {}
            Standing::Runnable(plan) => check_table(servers, &survey, table, plan, reader, &mut findings).await,
            Standing::Refused(refusal) | Standing::Gone(refusal) => {
                findings.refusal(Subject::Table(&table.name, 0), refusal)
            }
        }
        let status = Status::ok_if(findings.errors() == errors);
        tables.push(CheckedTable { database: None, name: table.name.to_string(), status });
    }
    let log = RunLog(&survey.control);
    let logged = logged.get_or_try_init(|| log.last_logged(&servers.target, &survey.target, 0)).await?;
    hints::about_dearest_tables(&survey, logged, &mut findings);
    hints::about_tables_left_out(job, &survey, &mut findings);
    hints::about_the_log(&survey, &mut findings);
    hints::about_schema_owners(&survey, &servers.target, &mut findings).await?;
    Ok(Checkup::new(tables, findings.fold()))
}

fn user(login: &Login) -> &str {
    match login {
        Login::Sql { user, .. } => user,
        _ => "the job's account",
    }
}

fn check_databases(survey: &Survey, reader: &str, writer: &str, findings: &mut Findings) {
    let source = &survey.source.database;
    let target = &survey.target.database;
    let view_definition = |user| Permission { name: "VIEW DEFINITION", on: Securable::Database }.grant(user);
    if source.read_only {
        let problem = "it is read-only, and so may lag its primary by an unknown time; mode auto therefore compares every row, \
            unless `overlap` is set, as more than the longest transaction plus that delay";
        findings.warn(Subject::Source, problem, None);
    } else if survey.clock.open == OpenTransactions::Hidden {
        let problem = "the login cannot see open transactions, so mode auto compares every row of a table with stamps, \
            unless `overlap` is set, as more than the longest transaction";
        let fix = format!(
            "USE master; GRANT VIEW SERVER STATE TO {0};\n\
             -- On Azure SQL Database, in the database: GRANT VIEW DATABASE STATE TO {0};\n\
             -- On its Basic, S0 and S1 tiers and in a pool, in master: ALTER SERVER ROLE ##MS_ServerStateReader## ADD MEMBER {0};",
            quote(reader)
        );
        findings.warn(Subject::Source, problem, Some(fix));
    }
    if !source.shows_everything {
        let is_refused = survey.plan.tables.iter().any(|table| table.settings.as_seen != Some(true));
        if is_refused {
            findings.problem(Subject::Source, &problem::source::cannot_see_policies(view_definition(reader)));
        } else {
            let problem = "the login cannot see security policies, so it cannot tell whether they hide rows from it";
            findings.warn(Subject::Source, problem, Some(view_definition(reader)));
        }
    }
    if !source.allows_snapshot && !source.versions_reads {
        let fix = crate::sql::ddl::allow_snapshots(&source.name);
        findings.note(Subject::Source, "snapshot isolation and READ_COMMITTED_SNAPSHOT are both off, so reads wait for writers, and can hold them up briefly", Some(fix));
    }
    if target.read_only {
        findings.problem(Subject::Target, &problem::target::read_only());
    }
    if !target.shows_everything && survey.plan.runnable().any(|(_, plan)| plan.destination.follows_deletes()) {
        findings.problem(Subject::Target, &problem::target::cannot_see_foreign_keys(view_definition(writer)));
    }
}

async fn check_table(
    servers: &Servers,
    survey: &Survey,
    table: &Planned,
    plan: &TablePlan,
    reader: &str,
    findings: &mut Findings,
) {
    let state = survey.known_state(table, plan);
    let rows = plan.rows(&state.clone().unwrap_or_default());
    let name = Subject::Table(&table.name, rows);
    let (source, target) = servers.readers(plan);
    let admission = async {
        // A login that may not read the table is told the grant, before any guard meets the same denial.
        let readable = source.row(source.read().no_rows()).await;
        if readable.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(Error::is_denial)) {
            let grant = Permission { name: "SELECT", on: Securable::Table(table.name.clone()) }.grant(reader);
            return Err(problem::source::cannot_read(grant).into());
        }
        let admission = admit(survey, servers, table, plan, Consent::None, 0).await?;
        readable?;
        let sides: &[_] =
            if admission.has_checked_source_key { &[Side::Target] } else { &[Side::Source, Side::Target] };
        check_keys(servers, plan, sides).await?;
        anyhow::Ok(admission)
    };
    match admission.await {
        Ok(admission) => describe_changes(plan, &admission, name, findings),
        Err(error) => findings.error(name, &error),
    }

    hints::about_history(plan, &survey.target, name, findings);
    hints::about_cost(plan, rows, &survey.source.database, reader, findings);
    if plan.destination.fires_triggers {
        findings.warn(
            name,
            "the target's triggers fire; one that changes copied columns keeps the two sides unequal",
            None,
        );
    }

    let unvetted =
        plan.target.is_some() && plan.settings.deletes.is_none() && state.is_none_or(|state| state.is_inherited());
    if unvetted && target.row(target.read().any_row()).await.is_ok_and(|row| row.is_some()) {
        findings.note(
            name,
            "the target has rows from before; if the source lacks any of them, a run fails until `deletes` is set",
            None,
        );
    }
}

fn describe_changes(plan: &TablePlan, admission: &Admission, table: Subject, findings: &mut Findings) {
    const CHANGES: &str = "the next run changes the target";
    const REWRITES: &str =
        "the next run changes the target in a way that reads every row, and reports have to wait meanwhile";
    for note in &admission.notes {
        findings.warn_of(table, note);
    }
    for remark in &plan.changes.remarks {
        findings.note(table, remark, None);
    }
    if plan.target.is_none() {
        findings.note(table, "the next run creates the target; the command `plan` shows how, with --sql", None);
    } else if admission.ddl.iter().any(|change| change.loss() == Some(Loss::View)) {
        findings.note(table, "the next run drops the table's view, as `reload` has asked", None);
    } else if admission.loses_values {
        // These statements are safe only together with the state that a run stores, so they are not offered for pasting.
        findings.note(
            table,
            "the next run empties the target or some of its columns, and fills them again from the source",
            None,
        );
    } else {
        for change in &admission.ddl {
            let text = if change.reads_every_row() { REWRITES } else { CHANGES };
            findings.note(table, text, Some(change.sql(plan.dialect).trim_end().to_owned()));
        }
        for build in &plan.changes.builds {
            findings.note(table, CHANGES, Some(build.statement.trim_end().to_owned()));
        }
    }
}
