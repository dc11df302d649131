//! `stagecopy reload`: the next runs compare and repair a table, and pass the hazards that it has now.
//! Only the control row changes here, so the cost is stated before anything is lost.

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;

use super::result::{Maintained, Maintenance};
use crate::{
    control::{Lock, create_tables},
    job::{Job, Pattern},
    plan::{Hazard, Planned, Standing, TablePlan},
    report::Status,
    state::ControlRow,
    survey::{Consent, Servers, Survey, admit, each_database},
};

pub async fn reload(job: &Job, tables: &[Pattern]) -> Result<Maintenance> {
    let servers = Servers::new(job);
    let _lock = Lock::acquire(&servers.target, &job.control_table).await?;
    each_database(job, &servers, async |job, servers| reload_database(job, servers, tables).await).await
}

/// Without `tables`, the command line has named the database, and means all of it.
async fn reload_database(job: &Job, servers: &Servers, tables: &[Pattern]) -> Result<Maintenance> {
    // A pattern does not bring back what was retired on purpose.
    let mended = |row: ControlRow| ControlRow {
        switched_off: row.switched_off && !tables.is_empty() && !tables.iter().any(|named| named.0.same_as(&row.name)),
        damage: row.damage.clone().filter(|_| !row.is_mendable),
        ..row
    };
    let mut survey = Survey::take_as_if(job, servers, tables, mended).await?;
    create_tables(&survey.control, &servers.target, &survey.target).await?;
    survey.register(&servers.target).await?;

    let mut reloaded = Vec::new();
    for table in &survey.plan.tables {
        let (name, costs) = match &table.standing {
            Standing::Runnable(plan) => (table.name.to_string(), ask(servers, &survey, table, plan).await),
            Standing::Refused(why) | Standing::Gone(why) => (table.name.to_string(), Err(anyhow!(why.clone()))),
            Standing::SwitchedOff => continue,
        };
        reloaded.push(match costs {
            Ok(costs) => Maintained {
                name,
                done: Some("the next runs compare and repair its rows".to_owned()),
                costs,
                ..Maintained::default()
            },
            Err(error) => {
                Maintained { name, status: Status::Failed, error: Some(format!("{error:#}")), ..Maintained::default() }
            }
        });
    }
    Ok(reloaded.into())
}

/// Returns what the next run gives up.
async fn ask(servers: &Servers, survey: &Survey, table: &Planned, plan: &TablePlan) -> Result<Vec<String>> {
    let row = survey.rows.find(&table.name).context("its control row is gone")?;
    let accepted = admit(survey, servers, table, plan, Consent::Anything, 0).await?.accepted;
    let names = accepted.iter().map(Hazard::name).chain(row.reload.clone().unwrap_or_default()).unique().collect_vec();
    survey.control.ask_for_reload(&servers.target, row, &names).await?;
    Ok(accepted.iter().map(Hazard::cost).unique().collect())
}
