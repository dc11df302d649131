//! What has to hold in the source before a run takes anything away from the target.

use anyhow::{Result, bail};

use super::Servers;
use crate::{
    plan::TablePlan,
    problem,
    server::{Error, Recovery},
    sql::{Side, Statement},
    transfer::Reader,
};

/// Fails if a key that no index enforces does not identify one row, on any of these sides.
pub async fn check_keys(servers: &Servers, plan: &TablePlan, sides: &[Side]) -> Result<()> {
    for (side, by) in plan.key_checks().into_iter().filter(|(side, _)| sides.contains(side)) {
        let reader = servers.reader(side, plan, &plan.destination.mapping);
        if let Some(key) = reader.key(reader.read().bad_key(by)).await? {
            bail!(plan.explain_bad_key(side, by, &key));
        }
    }
    Ok(())
}

/// Fails if the source refuses the user's `where` or expressions as they are written.
pub(super) async fn check_own_sql(servers: &Servers, plan: &TablePlan) -> Result<()> {
    try_own_sql(servers, plan, source_reader(servers, plan).read().no_rows()).await
}

/// Fails if the user's `where` or expressions fail on any row. The check reads the whole table, so it is only for a run
/// that is about to empty something.
pub(super) async fn check_own_sql_on_all_rows(servers: &Servers, plan: &TablePlan) -> Result<()> {
    try_own_sql(servers, plan, source_reader(servers, plan).read().trial()).await
}

async fn try_own_sql(servers: &Servers, plan: &TablePlan, statement: Statement) -> Result<()> {
    if !plan.has_own_sql() {
        return Ok(());
    }
    let Err(error) = source_reader(servers, plan).row(statement).await else { return Ok(()) };
    let is_caused_by_own_sql =
        Recovery::is_plain_refusal(&error) && !error.downcast_ref().is_some_and(Error::is_denial);
    if is_caused_by_own_sql { Err(error.context(problem::source::own_sql_refused())) } else { Err(error) }
}

fn source_reader(servers: &Servers, plan: &TablePlan) -> Reader {
    servers.reader(Side::Source, plan, &plan.unchanged)
}
