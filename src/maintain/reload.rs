//! `stagecopy reload`: the next runs compare and repair a table, and pass the hazards that it has now.
//! Only the control row changes here, so the cost is stated before anything is lost.

use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::result::{Maintained, Maintenance};
use crate::{
    control::{Control, DatabaseStanding, Lock, LockRequest, create_tables},
    job::{Job, Pattern},
    plan::{Planned, Standing, TablePlan},
    problem::{self, Hazard, Message, Place},
    report::Status,
    state::ControlRow,
    survey::{Consent, Servers, Survey, admit, each_database},
};

pub async fn reload(job: &Job, tables: &[Pattern], wait: Duration) -> Result<Maintenance> {
    let servers = Servers::new(job);
    let _lock = Lock::acquire(&servers.target, &Control::of(job), LockRequest::new("reload", wait)).await?;
    each_database(job, &servers, async |job, servers| reload_database(job, servers, tables).await).await
}

/// Without `tables`, the command line has named the database, and means all of it.
async fn reload_database(job: &Job, servers: &Servers, tables: &[Pattern]) -> Result<Maintenance> {
    // A pattern does not bring back what was retired on purpose. If only some databases have retired a table, its name
    // does not bring it back either, unless the command line names the databases too.
    let is_taken_up = |row: &ControlRow| {
        let is_named = tables.iter().any(|named| named.0.same_as(&row.name));
        tables.is_empty() || is_named && (job.only_databases.is_some() || !servers.siblings.any_copies(&row.name))
    };
    let mended = |row: ControlRow| ControlRow {
        switched_off: row.switched_off && !is_taken_up(&row),
        damage: if row.is_mendable { None } else { row.damage.clone() },
        ..row
    };
    let mut survey = Survey::take_as_if(job, servers, tables, mended).await?;
    create_tables(&survey.control, &servers.target, &survey.target).await?;
    if let Some(database) = survey.control.source_database() {
        survey.control.set_standings(&servers.target, &[(database.to_owned(), Some(DatabaseStanding::Active))]).await?;
    }
    survey.register(&servers.target).await?;

    let mut reloaded = Vec::new();
    for table in &survey.plan.tables {
        let costs = match &table.standing {
            Standing::Runnable(plan) => ask_for_reload(servers, &survey, table, plan).await,
            Standing::Refused(why) | Standing::Gone(why) => Err(why.clone().into()),
            Standing::SwitchedOff => continue,
        };
        let name = table.name.to_string();
        reloaded.push(match costs {
            Ok(costs) => Maintained {
                name,
                done: Some("the next runs compare and repair its rows".to_owned()),
                costs,
                ..Maintained::default()
            },
            Err(error) => {
                let error = Some(Message::of(&error, &Place::of(job).table(&table.name)));
                Maintained { name, status: Status::Failed, error, ..Maintained::default() }
            }
        });
    }
    Ok(reloaded.into())
}

/// Stores in the control row that the user has accepted the table's hazards. Returns what the next run gives up.
async fn ask_for_reload(servers: &Servers, survey: &Survey, table: &Planned, plan: &TablePlan) -> Result<Vec<String>> {
    let row = survey.rows.find(&table.name).with_context(problem::control::row_gone)?;
    let accepted = admit(survey, servers, table, plan, Consent::Anything, 0).await?.accepted;
    let names = accepted.iter().map(Hazard::name).chain(row.reload.clone().unwrap_or_default()).unique().collect_vec();
    survey.control.ask_for_reload(&servers.target, row, &names).await?;
    Ok(accepted.iter().map(Hazard::cost).unique().collect())
}
