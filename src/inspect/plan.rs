//! `stagecopy plan`: what a run would do.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::plan_sql::statements;
use crate::{
    compare::{Comparison, Depth, TableSize},
    job::{Job, Mode, Pattern},
    plan::{Planned, PlannedMode, Standing, TablePlan},
    problem::{self, Message, Place, Problem, with_code},
    report::{Listing, Status, is_a_line},
    server::ClockReading,
    shape::KeyChange,
    sql::{Key, KeyRange, read::Selection},
    state::{Budget, State, Step, Sweep, Watermark},
    steps::changes::{self, Reads, Sides},
    survey::{Admission, Consent, Servers, Survey, admit, each_database},
};

/// The tables are in the order of work.
pub type Preview = Listing<TablePreview>;
is_a_line!(TablePreview);

#[derive(Debug, Default, Serialize)]
pub struct TablePreview {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    pub name: String,
    pub target: String,
    pub group: i32,
    pub status: Status,
    pub mode: Option<Mode>,
    /// This says why the table has its mode, or why it is skipped.
    pub why: String,
    pub key: String,
    /// This says in a few words which rows the run will read.
    pub window: String,
    /// This counts the rows that the mode will read.
    pub rows: Option<u64>,
    pub audit_rows: Option<u64>,
    /// This counts the rows that the run will delete. It is `None` if the run will not look for deletes.
    pub deletes: Option<u64>,
    /// This is about how many rows the source has to read in a run with no changes.
    pub quiet_rows: Option<u64>,
    /// These are the steps that are due, in their order.
    pub steps: Vec<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sql: Vec<String>,
    pub notes: Vec<String>,
    #[serde(flatten, serialize_with = "with_code")]
    pub error: Option<Message>,
}

pub async fn preview(job: &Job, only: &[Pattern], with_sql: bool) -> Result<Preview> {
    each_database(job, &Servers::new(job), async |job, servers| preview_database(job, servers, only, with_sql).await)
        .await
}

async fn preview_database(job: &Job, servers: &Servers, only: &[Pattern], with_sql: bool) -> Result<Preview> {
    let survey = Survey::take(job, servers, only).await?;
    let mut tables = Vec::new();
    for table in &survey.plan.tables {
        let preview = match &table.standing {
            Standing::SwitchedOff => Ok(TablePreview {
                status: Status::Skipped,
                why: "retired, or switched off by IsDeleted".to_owned(),
                ..Default::default()
            }),
            Standing::Runnable(plan) => preview_table(job, servers, &survey, table, plan, only, with_sql).await,
            Standing::Refused(refusal) | Standing::Gone(refusal) => Err(refusal.clone().into()),
        };
        let failed = |error| TablePreview {
            status: Status::Failed,
            error: Some(Message::of(&error, &Place::of(job).table(&table.name))),
            ..Default::default()
        };
        tables.push(TablePreview {
            name: table.name.to_string(),
            target: table.target.to_string(),
            group: table.relations.group,
            ..preview.unwrap_or_else(failed)
        });
    }
    Ok(tables.into())
}

async fn preview_table(
    job: &Job,
    servers: &Servers,
    survey: &Survey,
    table: &Planned,
    plan: &TablePlan,
    only: &[Pattern],
    with_sql: bool,
) -> Result<TablePreview> {
    let mut admission = admit(survey, servers, table, plan, Consent::None, 0).await?;
    admission.state.update_builds(plan.changes.builds.len(), job.limits.max_time.is_some());
    let is_unchanged = admission.changes_nothing(survey.rows.find(&table.name));
    let Admission { mut state, ddl, .. } = admission;
    let mut notes = plan.changes.remarks.clone();
    if only.is_empty() && is_unchanged && survey.may_wait(table) {
        notes.push("its `every` is not over, so a run now copies it only if another table needs it".to_owned());
    }
    let (source, target) = servers.readers(plan);
    let sides = Sides { plan, clock: &survey.clock, source, target };
    let TargetRows { is_empty, last_key } = look_at_target(&sides).await?;
    let steps = due_steps(&mut state, &survey.clock, is_empty);

    let reads = reads(&sides, &state, last_key).await?;
    let mut rows = 0;
    for (selection, range) in &reads.parts {
        rows += sides.source.count_in(selection, range).await?;
    }
    let looks_for_deletes = can_read_target_by_key(plan) && !is_empty && plan.destination.follows_deletes();
    let deletes = if looks_for_deletes { count_deletes(&sides, &state, &steps).await? } else { None };
    let refusal = match deletes {
        Some(deletes @ 1..) => refusal_of_deletes(&sides, &state, deletes).await?,
        _ => None,
    };
    Ok(TablePreview {
        status: Status::ok_if(refusal.is_none()),
        mode: Some(plan.mode.name()),
        why: plan.why.clone(),
        key: plan.mapping().key_names(),
        rows: Some(rows),
        audit_rows: audit_rows(&steps, plan.rows(&state)),
        deletes,
        quiet_rows: Some(plan.quiet_rows(if is_empty { rows } else { plan.rows(&state) })),
        sql: if with_sql { statements(&sides, &ddl, &reads) } else { Vec::new() },
        steps: steps.into_iter().map(Step::name).collect(),
        notes,
        window: reads.summary,
        error: refusal.map(|why| problem::run::would_fail(why).message(&Place::of(job).table(&table.name))),
        ..Default::default()
    })
}

/// The target can be read by its key only once it has the key's columns.
fn can_read_target_by_key(plan: &TablePlan) -> bool {
    plan.target.is_some() && plan.key_change == KeyChange::None
}

struct TargetRows {
    is_empty: bool,
    /// This is the highest key, if the target has rows and can be read by its key.
    last_key: Option<Key>,
}

async fn look_at_target(Sides { plan, target, .. }: &Sides<'_>) -> Result<TargetRows> {
    if can_read_target_by_key(plan) {
        let last_key = target.key(target.read().last_key()).await?;
        return Ok(TargetRows { is_empty: last_key.is_none(), last_key });
    }
    let has_rows = plan.target.is_some() && target.has_rows(&Selection::default()).await?;
    Ok(TargetRows { is_empty: !has_rows, last_key: None })
}

/// Lists the steps that are due. It leaves `state` as a run would have it once it has made the fills, and has seen
/// whether the target has rows.
fn due_steps(state: &mut State, clock: &ClockReading, is_target_empty: bool) -> Vec<Step> {
    let now = clock.now.to_utc();
    let mut steps = state.steps(now).filter(|&step| step == Step::Fill).collect_vec();
    // This drops every fill from the state, as if it had been made.
    state.update_fills(&[], |_| false);
    if is_target_empty {
        state.found_no_rows();
    } else {
        state.found_rows(Watermark::reached(clock, state.watermark()));
    }
    steps.extend(state.steps(now));
    steps
}

/// Returns how many of a table's rows the audit will compare, or `None` if no audit is due.
fn audit_rows(steps: &[Step], table_rows: u64) -> Option<u64> {
    steps.iter().find_map(|step| match step {
        Step::Sweep(Sweep::Audit, Budget::Rows(due)) => Some(table_rows.min(*due)),
        Step::Sweep(Sweep::Audit, Budget::ToTheEnd) => Some(table_rows),
        _ => None,
    })
}

/// Says which rows of the source the next run will read.
async fn reads(sides: &Sides<'_>, state: &State, last_key: Option<Key>) -> Result<Reads> {
    if !state.load_ranges().is_empty() && state.rows() > 0 {
        return Ok(rest_of("the first load", state.load_ranges()));
    }
    if !state.is_loaded() {
        return Ok(Reads::all("first load"));
    }
    if matches!(sides.plan.mode, PlannedMode::Compare | PlannedMode::Full) {
        return Ok(Reads::all("every row"));
    }
    if state.is_comparing() {
        return Ok(match state.cursor(Sweep::Compare) {
            Some((range, _)) => rest_of("a full compare", std::slice::from_ref(range)),
            None => Reads::all("every row, once"),
        });
    }
    changes::choose(sides, state, last_key).await
}

fn rest_of(work: &str, ranges: &[KeyRange]) -> Reads {
    Reads {
        summary: format!("the rest of {work}"),
        parts: ranges.iter().map(|range| (Selection::default(), range.clone())).collect(),
    }
}

/// Counts the deletes that are pending, or that these steps would find. Returns `None` if the steps look for none, and
/// none is pending.
async fn count_deletes(sides: &Sides<'_>, state: &State, steps: &[Step]) -> Result<Option<u64>> {
    let Sides { plan, source, target, .. } = sides;
    if !plan.is_keyed() {
        // Without a key, only a net loss can be counted.
        let all = Selection::default();
        return Ok(Some(target.count(&all).await?.saturating_sub(source.count(&all).await?)));
    }
    let pending = state.pending_deletes().iter().map(|set| set.finds.rows).reduce(u64::saturating_add);
    for step in steps {
        match *step {
            // A pass over all keys finds the pending deletes again, so they are not added.
            Step::Replace | Step::Sweep(_, Budget::ToTheEnd) => {
                return Ok(Some(count_extra_keys(sides, state, KeyRange::default(), None).await?));
            }
            Step::Sweep(Sweep::Keys, Budget::Rows(rows)) => {
                let rest = state.cursor(Sweep::Keys).map(|(rest, _)| rest.clone()).unwrap_or_default();
                let found = count_extra_keys(sides, state, rest, Some(rows)).await?;
                return Ok(Some(pending.unwrap_or(0) + found));
            }
            _ => {}
        }
    }
    if plan.mode.brings_deletes()
        && let Some(watermark) = state.watermark()
    {
        return Ok(Some(pending.unwrap_or(0) + changes::count_deletes(sides, watermark).await?));
    }
    Ok(pending)
}

/// Counts the keys in a range that only the target has. With a `limit`, it stops when that many rows are compared.
async fn count_extra_keys(sides: &Sides<'_>, state: &State, range: KeyRange, limit: Option<u64>) -> Result<u64> {
    let size = TableSize::of(state.rules());
    let mut comparison = Comparison::new(sides.source.clone(), sides.target.clone(), Depth::Keys, range, size);
    let mut extra = 0;
    let mut rows_left = limit;
    while rows_left != Some(0)
        && let Some(chunk) = comparison.next(rows_left).await?
    {
        extra += chunk.extra.len() as u64;
        rows_left = rows_left.map(|rows| rows.saturating_sub(chunk.compared));
    }
    Ok(extra)
}

/// Returns the problem with which a guard would stop this many deletes, if one would.
async fn refusal_of_deletes(sides: &Sides<'_>, state: &State, deletes: u64) -> Result<Option<Problem>> {
    let rows_before = match state.baseline().rows_before_deletes.filter(|&rows| rows >= deletes) {
        Some(rows) => rows,
        None => sides.target.count(&Selection::default()).await?,
    };
    Ok(sides.plan.delete_rules(state.is_inherited()).refusal(deletes, rows_before))
}
