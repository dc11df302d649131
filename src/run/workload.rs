//! Plans one database, and takes over its control rows.

use anyhow::Result;
use itertools::Itertools;
use tokio::sync::{OnceCell, Semaphore};

use super::request::RunRequest;
use crate::{
    control::{Alters, Fence, Load, Readiness, RecordWrite, RunLog, create_tables},
    problem::{self, Hazard, Place},
    server::{Error, Pause, Server},
    sql::Params,
    state::ControlRow,
    steps::{Options, Run, TableRun},
    survey::{Servers, Survey},
};

/// Another job may change a shared table's record just before we do.
const MOST_PLANS: usize = 10;

/// Makes the plan. If that retires any claims, they are written and the plan is made again from the new records.
async fn plan(RunRequest { job, options, .. }: RunRequest<'_>, servers: &Servers) -> Result<Survey> {
    for _ in 0..MOST_PLANS {
        let survey = Survey::take(job, servers, &options.only).await?;
        let control = &survey.control;
        let target = &servers.target;
        create_tables(control, target, &survey.target).await?;
        if survey.plan.retired_claims.is_empty() {
            return Ok(survey);
        }
        for update in &survey.plan.retired_claims {
            let mut params = Params::default();
            let release = Readiness(control).release(&survey.target, &update.target.name, &mut params);
            let release = (!release.is_empty()).then(|| params.finish(release));
            match RecordWrite::new(control, target, update, Alters::Nothing).commit(target, release).await {
                Err(error) if error.downcast_ref().is_some_and(Error::puts_off) => break,
                written => written?,
            }
        }
    }
    Err(problem::run::target_busy().into())
}

/// Makes the plan, and puts the run's token into the control rows of its tables. All databases share `load`.
pub(super) async fn select(
    request: RunRequest<'_>,
    servers: Servers,
    pause: Pause,
    load: &OnceCell<Load>,
) -> Result<Run> {
    tracing::debug!("select workload");
    let RunRequest { job, options, deadline, .. } = request;
    let mut survey = plan(request, &servers).await?;
    let target = &servers.target;
    let control = survey.control.clone();
    let signals_readiness = job.has_load_column() || has_signalled_before(&survey);
    if signals_readiness {
        Readiness(&control).create(target, &survey.target).await?;
    }
    survey.register(target).await?;

    let own_rows = own_rows(options, &survey, target).await?;
    let from = own_rows.iter().flatten().filter_map(|row| row.processed_to).min();
    let log = RunLog(&control);
    let load = load.get_or_try_init(|| log.open(target, &survey.target, from, survey.clock.now)).await?;
    let load = Load { began: survey.clock.now.to_utc(), ..load.clone() };
    let ids = own_rows.iter().flatten().map(|row| row.id).collect_vec();
    let rows = control.take_over(target, &ids, &load, survey.clock.now.naive_local(), &survey.identity).await?;
    let place = Place::of(job);
    let mut tables = Vec::new();
    for (planned, row) in survey.plan.tables.iter().zip(own_rows) {
        let fence = row.map(|row| Fence::new(&control, row.id, &load.token, signals_readiness));
        let may_wait = options.only.is_empty() && survey.may_wait(planned);
        tables.push(TableRun::new(planned, row, fence, may_wait, &place));
    }
    survey.rows = rows;

    if job.snapshot && survey.source.database.allows_snapshot {
        // The watermark was read before this, so the next run misses nothing that the snapshot does not show.
        servers.source.hold_snapshot().await?;
    }
    let runnable = survey.plan.tables.iter().enumerate().filter(|(_, table)| table.plan().is_some());
    Ok(Run {
        options: options.clone(),
        limits: job.limits,
        place,
        is_terse: job.databases.is_some() || job.limits.round.is_some(),
        deadline,
        signals_readiness,
        leaves_builds: false,
        by_target: runnable.map(|(i, table)| (table.target.clone(), i)).collect(),
        families: survey.plan.tables.iter().map(|table| (table.family, Default::default())).collect(),
        streams: Semaphore::new(job.limits.workers),
        servers,
        pause,
        survey,
        load,
        tables,
    })
}

/// A job that has lost its last load column still keeps `LoadReady` up, since that has to show when a history is
/// switched off.
fn has_signalled_before(survey: &Survey) -> bool {
    let [load_progress, ..] = Readiness(&survey.control).objects();
    let mut states = survey.rows.iter().flat_map(|row| &row.state);
    states.any(|state| state.layout().shaping.any_load_column().is_some())
        && survey.target.table(&load_progress).is_some()
}

/// Returns for each table of the plan the control row that the run takes over, if there is one. A damaged row, or one
/// of another source, stays as it is, and its table is refused. But with `--allow-new-source` the row of another source
/// is taken over, and is marked for a reload as after a restore.
async fn own_rows<'a>(options: &Options, survey: &'a Survey, target: &Server) -> Result<Vec<Option<&'a ControlRow>>> {
    let mut own_rows = Vec::new();
    for table in &survey.plan.tables {
        let row = survey.rows.find(&table.name).filter(|row| !row.switched_off && row.damage.is_none());
        match row {
            Some(row) if row.belongs_to(&survey.identity) => own_rows.push(Some(row)),
            Some(row) if options.allow_new_source => {
                let mut accepted = row.reload.clone().unwrap_or_default();
                accepted.push(Hazard::Restored.name());
                survey.control.ask_for_reload(target, row, &accepted).await?;
                own_rows.push(Some(row));
            }
            _ => own_rows.push(None),
        }
    }
    Ok(own_rows)
}
