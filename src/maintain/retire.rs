//! `stagecopy retire`: the job stops copying a table. It needs only the target, since the source may be gone.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;

use super::result::{Maintained, Maintenance};
use crate::{
    catalog::Catalog,
    control::{Control, Lock, Readiness, check_layouts, create_tables},
    job::{Invalid, Job, Pattern, suggest},
    plan::Claims,
    server::Server,
    sql::{ObjectName, Params, Side, same_name},
    state::{ControlRow, Scope},
};

/// Without `tables`, the command line has named a database, and means all of it.
pub async fn retire(job: &Job<()>, tables: &[Pattern]) -> Result<Maintenance> {
    let (target, control) = (Server::new(&job.target, Side::Target, &job.limits), Control::of(job));
    let mut lock = Lock::acquire(&target, &job.control_table).await?;
    lock.begin_claiming(&target).await?;
    let catalog = Catalog::read(&target).await?;
    check_layouts(&control, &catalog)?;
    let all = control.peek(&target, &catalog).await?;
    // A database can be retired after the job has stopped matching it.
    let is_meant = |row: &&ControlRow| {
        job.only_databases.as_ref().zip(row.database.as_ref()).is_none_or(|(only, name)| only.covers(name))
    };
    let rows = all.iter().filter(is_meant).collect_vec();
    if let Some(only) = job.only_databases.as_ref().filter(|_| rows.is_empty()) {
        let hint = suggest(&only.names[0], all.iter().flat_map(|row| &row.database));
        return Err(
            Invalid(format!("{} is not among the databases in {}{hint}", only.summary(), job.control_table)).into()
        );
    }
    if let Some(unknown) = tables.iter().find(|wanted| !rows.iter().any(|row| wanted.matches(&row.name))) {
        let hint = suggest(&unknown.to_string(), rows.iter().map(|row| &row.name));
        return Err(Invalid(format!("{unknown} is not among the tables in {}{hint}", job.control_table)).into());
    }
    create_tables(&control, &target, &catalog).await?;

    let (mut claims, mut retired) = (Claims::of(&catalog), Vec::new());
    let (leaving, staying): (Vec<_>, Vec<_>) = all
        .iter()
        .partition(|row| is_meant(row) && (tables.is_empty() || tables.iter().any(|wanted| wanted.matches(&row.name))));
    let still_copied: HashSet<_> =
        staying.iter().filter(|row| !row.switched_off).map(|row| row.name.folded()).collect();
    for row in leaving {
        let database = row.database.clone().filter(|_| row.is_of_fleet);
        let given_up = claims.retire(&job.control_table, |_, claim| {
            claim.is_from(&row.name)
                && match &claim.scope {
                    Scope::Job => true,
                    Scope::Database(theirs) => database.as_ref().is_some_and(|ours| same_name(ours, theirs)),
                    Scope::Fleet { .. } => !still_copied.contains(&row.name.folded()),
                }
        });
        let stored = row
            .state
            .iter()
            .filter(|_| !row.switched_off)
            .filter_map(|state| state.layout().target.parse::<ObjectName>().ok());
        let (mut params, mut script) = (Params::default(), control.switch_off(row));
        script.extend(given_up.iter().map(|(table, claim)| claim.statement(table)));
        for table in given_up.iter().map(|(table, _)| table.clone()).chain(stored).unique() {
            script += &Readiness(&control.in_database(database.clone())).release(&catalog, &table, &mut params);
        }
        let mut connection = target.connect().await?;
        connection.begin("").await?;
        connection.execute(params.finish(script)).await?;
        connection.commit("").await?;
        let named = database
            .iter()
            .map(|name| format!("--database \"{name}\""))
            .chain((!tables.is_empty()).then(|| row.name.to_string()));
        let done =
            format!("it is retired, and its rows stay; to copy it again, use `stagecopy reload {}`", named.format(" "));
        retired.push(Maintained { database, name: row.name.to_string(), done: Some(done), ..Maintained::default() });
    }
    Ok(retired.into())
}
