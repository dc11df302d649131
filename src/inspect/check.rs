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
    sql::{Side, ddl, quote},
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
    try_both_connections(&servers).await?;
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

/// If neither server can be reached, the error names both.
async fn try_both_connections(servers: &Servers) -> Result<()> {
    match tokio::join!(servers.source.connect(), servers.target.connect()) {
        (Ok(_), Ok(_)) => Ok(()),
        (Err(source), Err(target)) => Err(anyhow!(target).context(format!("{source}\nand"))),
        (Err(error), Ok(_)) | (Ok(_), Err(error)) => Err(error.into()),
    }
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
        for table in &mut self.tables {
            table.database = Some(database.to_owned());
        }
        for finding in &mut self.findings {
            finding.database = Some(database.to_owned());
        }
        self
    }

    fn merge(mut self, other: Self) -> Self {
        self.tables.extend(other.tables);
        self.findings.extend(other.findings);
        self
    }
}

/// `logged` holds each table's newest entry in the log of runs. The first database reads the log for all.
async fn check_database(job: &Job, servers: &Servers, logged: &OnceCell<Vec<LoggedRun>>) -> Result<Checkup> {
    let survey = Survey::take(job, servers, &[]).await?;
    let source_user = user(&job.source.login);
    let target_user = user(&job.target.login);
    let mut findings = Findings::new(Place::of(job));
    check_source(&survey, source_user, &mut findings);
    check_target(&survey, target_user, &mut findings);
    for permission in permissions::missing(job, &servers.target, &survey).await? {
        findings.problem(
            Subject::Target,
            &problem::target::lacks_permission(permission.name, permission.grant(target_user)),
        );
    }
    let mut tables = Vec::new();
    for table in survey.plan.tables.iter().filter(|table| !table.is_switched_off()) {
        let errors_before = findings.errors();
        match &table.standing {
            Standing::SwitchedOff => {}
            Standing::Runnable(plan) => check_table(servers, &survey, table, plan, source_user, &mut findings).await,
            Standing::Refused(refusal) | Standing::Gone(refusal) => {
                findings.refusal(Subject::Table(&table.name, 0), refusal)
            }
        }
        let status = Status::ok_if(findings.errors() == errors_before);
        tables.push(CheckedTable { database: None, name: table.name.to_string(), status });
    }
    let log = RunLog(&survey.control);
    let logged = logged.get_or_try_init(|| log.last_logged(&servers.target, &survey.target, 0)).await?;
    hints::about_costliest_tables(&survey, logged, &mut findings);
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

fn grant_view_definition(user: &str) -> String {
    Permission { name: "VIEW DEFINITION", on: Securable::Database }.grant(user)
}

fn check_source(survey: &Survey, source_user: &str, findings: &mut Findings) {
    let source = &survey.source.database;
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
            quote(source_user)
        );
        findings.warn(Subject::Source, problem, Some(fix));
    }
    if !source.shows_everything {
        let is_refused = survey.plan.tables.iter().any(|table| table.settings.as_seen != Some(true));
        if is_refused {
            findings
                .problem(Subject::Source, &problem::source::cannot_see_policies(grant_view_definition(source_user)));
        } else {
            let problem = "the login cannot see security policies, so it cannot tell whether they hide rows from it";
            findings.warn(Subject::Source, problem, Some(grant_view_definition(source_user)));
        }
    }
    if !source.allows_snapshot && !source.has_read_committed_snapshot {
        let fix = ddl::allow_snapshots(&source.name);
        let problem = "snapshot isolation and READ_COMMITTED_SNAPSHOT are both off, so reads wait for writers, \
            and can hold them up briefly";
        findings.note(Subject::Source, problem, Some(fix));
    }
}

fn check_target(survey: &Survey, target_user: &str, findings: &mut Findings) {
    let target = &survey.target.database;
    if target.read_only {
        findings.problem(Subject::Target, &problem::target::read_only());
    }
    if !target.shows_everything && survey.plan.runnable().any(|(_, plan)| plan.destination.follows_deletes()) {
        findings
            .problem(Subject::Target, &problem::target::cannot_see_foreign_keys(grant_view_definition(target_user)));
    }
}

async fn check_table(
    servers: &Servers,
    survey: &Survey,
    table: &Planned,
    plan: &TablePlan,
    source_user: &str,
    findings: &mut Findings,
) {
    let state = survey.known_state(table, plan);
    let rows = plan.rows(&state.clone().unwrap_or_default());
    let subject = Subject::Table(&table.name, rows);
    match pass_guards(servers, survey, table, plan, source_user).await {
        Ok(admission) => describe_changes(plan, &admission, subject, findings),
        Err(error) => findings.error(subject, &error),
    }

    hints::about_history(plan, &survey.target, subject, findings);
    hints::about_cost(plan, rows, &survey.source.database, source_user, findings);
    if plan.destination.fires_triggers {
        let problem = "the target's triggers fire; one that changes copied columns keeps the two sides unequal";
        findings.warn(subject, problem, None);
    }

    let may_have_inherited_rows = plan.target.is_some() && state.is_none_or(|state| state.is_inherited());
    if may_have_inherited_rows && plan.settings.deletes.is_none() {
        let (_, target) = servers.readers(plan);
        if target.row(target.read().any_row()).await.is_ok_and(|row| row.is_some()) {
            let problem =
                "the target has rows from before; if the source lacks any of them, a run fails until `deletes` is set";
            findings.note(subject, problem, None);
        }
    }
}

/// Takes a table through the guards that a run would apply, and checks its key on both sides.
async fn pass_guards(
    servers: &Servers,
    survey: &Survey,
    table: &Planned,
    plan: &TablePlan,
    source_user: &str,
) -> Result<Admission> {
    let (source, _) = servers.readers(plan);
    // A guard would fail on a table that the login may not read. Trying a read first lets us name the missing grant.
    let trial_read = source.row(source.read().no_rows()).await;
    if trial_read.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(Error::is_denial)) {
        let grant = Permission { name: "SELECT", on: Securable::Table(table.name.clone()) }.grant(source_user);
        return Err(problem::source::cannot_read(grant).into());
    }
    let admission = admit(survey, servers, table, plan, Consent::None, 0).await?;
    // Any other error of the trial counts only if no guard has refused the table.
    trial_read?;
    let sides: &[_] = if admission.has_checked_source_key { &[Side::Target] } else { &[Side::Source, Side::Target] };
    check_keys(servers, plan, sides).await?;
    Ok(admission)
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
        // The statements are not offered for pasting, since they are safe only with the state that a run stores.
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
