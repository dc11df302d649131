//! `stagecopy plan`: what a run would do.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use crate::{
    compare::{Comparison, Depth, TableSize},
    job::{Job, Mode, Pattern},
    plan::{Planned, PlannedMode, Standing, TablePlan},
    problem::{self, Message, Place, Problem, with_code},
    report::{Listing, Status, is_a_line},
    shape::{Change, KeyChange},
    sql::{
        Buckets, Duplicates, Key, KeyRange, Params, Side, Statement, TableMapping,
        read::Selection,
        write::{WorkTable, counted},
    },
    state::{Budget, State, Step, Sweep, Watermark},
    steps::changes::{self, Reads, Sides},
    survey::{Admission, Consent, Servers, Survey, admit, each_database},
    transfer::PAGE_ROWS,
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
    pub why: String,
    pub key: String,
    pub window: String,
    /// This counts the rows that the mode will read.
    pub rows: Option<u64>,
    pub audit_rows: Option<u64>,
    /// It is `None` if the run will not look for deletes.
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
        let details = match &table.standing {
            Standing::SwitchedOff => Ok(TablePreview {
                status: Status::Skipped,
                why: "retired, or switched off by IsDeleted".to_owned(),
                ..Default::default()
            }),
            Standing::Runnable(plan) => details(job, servers, &survey, table, plan, only, with_sql).await,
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
            ..details.unwrap_or_else(failed)
        });
    }
    Ok(tables.into())
}

async fn details(
    job: &Job,
    servers: &Servers,
    survey: &Survey,
    table: &Planned,
    plan: &TablePlan,
    only: &[Pattern],
    with_sql: bool,
) -> Result<TablePreview> {
    let mut admission = admit(survey, servers, table, plan, Consent::None, 0).await?;
    admission.state.owes_builds(plan.changes.builds.len(), job.limits.max_time.is_some());
    let is_unchanged = admission.changes_nothing(survey.rows.find(&table.name));
    let Admission { mut state, ddl, .. } = admission;
    let waits = (only.is_empty() && is_unchanged && survey.may_wait(table))
        .then(|| "its `every` is not over, so a run now copies it only if another table needs it".to_owned());
    let ((source, target), now) = (servers.readers(plan), survey.clock.now.to_utc());
    let sides = Sides { plan, clock: &survey.clock, source, target };
    // The target can be read by its key only once it has the key's columns.
    let is_keyed_alike = plan.target.is_some() && plan.key_change == KeyChange::None;
    let last_key = if is_keyed_alike { sides.target.key(sides.target.read().last_key()).await? } else { None };
    let is_empty = match plan.target {
        Some(_) if !is_keyed_alike => !sides.target.has_rows(&Selection::default()).await?,
        _ => last_key.is_none(),
    };
    let fills = state.steps(now).filter(|&step| step == Step::Fill).collect_vec();
    state.owes_fills(&[], |_| false);
    if is_empty {
        state.found_no_rows();
    } else {
        state.found_rows(Watermark::reached(&survey.clock, state.watermark()));
    }
    let steps = fills.into_iter().chain(state.steps(now)).collect_vec();

    let reads = reads(&sides, &state, last_key).await?;
    let mut rows = 0;
    for (selection, range) in &reads.parts {
        rows += sides.source.count_in(selection, range).await?;
    }
    let audit_rows = steps.iter().find_map(|step| match step {
        Step::Sweep(Sweep::Audit, Budget::Rows(due)) => Some(plan.rows(&state).min(*due)),
        Step::Sweep(Sweep::Audit, Budget::ToTheEnd) => Some(plan.rows(&state)),
        _ => None,
    });
    let looks_for_deletes = is_keyed_alike && !is_empty && plan.destination.follows_deletes();
    let deletes = if looks_for_deletes { count_deletes(&sides, &state, &steps).await? } else { None };
    let held = match deletes {
        Some(deletes @ 1..) => guard_that_trips(&sides, &state, deletes).await?,
        _ => None,
    };
    Ok(TablePreview {
        status: Status::ok_if(held.is_none()),
        mode: Some(plan.mode.name()),
        why: plan.why.clone(),
        key: plan.mapping().key_names(),
        rows: Some(rows),
        audit_rows,
        deletes,
        quiet_rows: Some(plan.quiet_rows(if is_empty { rows } else { plan.rows(&state) })),
        sql: if with_sql { statements(&sides, &ddl, &reads) } else { Vec::new() },
        steps: steps.into_iter().map(Step::name).collect(),
        notes: plan.changes.remarks.iter().cloned().chain(waits).collect(),
        window: reads.summary,
        error: held.map(|why| problem::run::would_fail(why).message(&Place::of(job).table(&table.name))),
        ..Default::default()
    })
}

async fn reads(sides: &Sides<'_>, state: &State, last_key: Option<Key>) -> Result<Reads> {
    let rest = |summary: &str, ranges: &[KeyRange]| Reads {
        summary: format!("the rest of {summary}"),
        parts: ranges.iter().map(|range| (Selection::default(), range.clone())).collect(),
    };
    Ok(match (state.load_ranges(), state.cursor(Sweep::Compare)) {
        (ranges @ [_, ..], _) if state.rows() > 0 => rest("the first load", ranges),
        _ if !state.is_loaded() => Reads::all("first load"),
        _ if matches!(sides.plan.mode, PlannedMode::Compare | PlannedMode::Full) => Reads::all("every row"),
        (_, Some((range, _))) if state.is_comparing() => rest("a full compare", std::slice::from_ref(range)),
        _ if state.is_comparing() => Reads::all("every row, once"),
        _ => changes::choose(sides, state, last_key).await?,
    })
}

/// Counts the deletes that are pending, or that these steps would find. Returns `None` if they look for none.
async fn count_deletes(
    sides @ Sides { plan, source, target, .. }: &Sides<'_>,
    state: &State,
    steps: &[Step],
) -> Result<Option<u64>> {
    if !plan.is_keyed() {
        // Without a key, only a net loss can be counted.
        let all = Selection::default();
        return Ok(Some(target.count(&all).await?.saturating_sub(source.count(&all).await?)));
    }
    let pending = state.pending_deletes().iter().map(|set| set.finds.rows).reduce(u64::saturating_add);
    let sweep = steps.iter().find_map(|step| match *step {
        Step::Replace | Step::Sweep(_, Budget::ToTheEnd) => Some((KeyRange::default(), None)),
        Step::Sweep(Sweep::Keys, Budget::Rows(rows)) => {
            Some((state.cursor(Sweep::Keys).map(|(rest, _)| rest.clone()).unwrap_or_default(), Some(rows)))
        }
        _ => None,
    });
    let Some((range, mut wanted)) = sweep else {
        let Some(watermark) = state.watermark().filter(|_| plan.mode.brings_deletes()) else { return Ok(pending) };
        return Ok(Some(pending.unwrap_or(0) + changes::count_deletes(sides, watermark).await?));
    };
    let mut deletes = wanted.and(pending).unwrap_or(0);
    let mut comparison =
        Comparison::new(source.clone(), target.clone(), Depth::Keys, range, TableSize::of(state.rules()));
    while wanted != Some(0)
        && let Some(chunk) = comparison.next(wanted).await?
    {
        (deletes, wanted) =
            (deletes + chunk.extra.len() as u64, wanted.map(|rows| rows.saturating_sub(chunk.compared)));
    }
    Ok(Some(deletes))
}

async fn guard_that_trips(sides: &Sides<'_>, state: &State, deletes: u64) -> Result<Option<Problem>> {
    let rows_before = match state.baseline().rows_before_deletes.filter(|&rows| rows >= deletes) {
        Some(rows) => rows,
        None => sides.target.count(&Selection::default()).await?,
    };
    Ok(sides.plan.delete_rules(state.is_inherited()).refusal(deletes, rows_before))
}

/// Lists the reads of the source and every statement that writes, as the code of a run makes them.
fn statements(Sides { plan, source, target, .. }: &Sides, ddl: &[Change], reads: &Reads) -> Vec<String> {
    let to = &plan.destination;
    let keys = plan.mapping().keys_only();
    let rows = WorkTable::new(&to.mapping, 0);
    let keys = WorkTable::new(&keys, 0);
    let shown =
        |place: &str, statement: Statement| format!("-- in the {place}\n{}\nGO\n", statement.declared().trim_end());
    let aborts = plan.changes.aborts_before(ddl).cloned();
    let builds = plan.changes.builds.iter().map(|build| build.statement.clone());
    let changes = aborts.chain(ddl.iter().map(|change| change.sql(plan.dialect))).chain(builds);
    let mut statements = changes.map(|change| shown("target", change.into())).collect_vec();
    for (selection, range) in &reads.parts {
        let source = if selection.tracked_since.is_some() { source.keys_only() } else { source.clone() };
        let read = source.select(selection).within(range);
        statements.push(shown("source", if plan.is_keyed() { read.page(PAGE_ROWS as usize) } else { read.rows() }));
    }
    let sweeps = [(Depth::Keys, "to check the keys"), (Depth::Rows(plan.row_hash), "to compare or audit the rows")];
    for (depth, purpose) in sweeps.into_iter().filter(|_| plan.is_keyed()) {
        let comparison = Comparison::new(
            source.clone(),
            target.with_mapping(plan.mapping().clone()),
            depth,
            KeyRange::default(),
            TableSize::Any,
        );
        for (side, place) in [(Side::Source, "source"), (Side::Target, "target")] {
            statements.extend(
                comparison.statement(side).map(|sums| shown(&format!("{place}, {purpose}, a range at a time"), sums)),
            );
        }
    }

    let buckets = Buckets::of(plan.mapping(), plan.row_hash, plan.source.estimated_rows);
    if plan.is_bag() {
        statements.push(shown("source, to compare the rows", source.read().bucket_sums(buckets)));
        statements.push(shown(
            "target, to compare the rows",
            target.with_mapping(plan.mapping().clone()).read().bucket_sums(buckets),
        ));
    }

    let staged = |purpose: &str, work: &WorkTable, script: String| {
        let script = format!("{}-- bulk load into {}\n{script}{}", work.create(), work.name(), work.drop());
        shown(&format!("target, {purpose}"), to.mapping.added.statement(&counted(&script), Params::default()))
    };
    let replaces = matches!(plan.mode, PlannedMode::Full | PlannedMode::Tail { .. }) && to.follows_deletes();
    let writes = [
        Some(match to.takes_bulk() {
            true => format!("-- in the target, for new rows\n-- bulk load into {}\n", to.mapping.target.quoted()),
            false => staged("for new rows", &rows, to.insert(&rows)),
        }),
        plan.is_keyed().then(|| staged("for rows that it may have already", &rows, to.upsert(&rows))),
        plan.is_bag().then(|| {
            let listed = TableMapping::of_surplus();
            let hashes = WorkTable::new(&listed, 1);
            let script = to.exchange(&rows, &hashes, plan.row_hash, &Selection::default(), Duplicates::SomeStay);
            staged("for rows that differ", &rows, hashes.create() + &script + &hashes.drop())
        }),
        replaces.then(|| staged("to replace rows", &rows, to.replace(&rows, None, &mut Params::default()))),
        (plan.is_keyed() && to.follows_deletes())
            .then(|| staged("for rows that the source has lost", &keys, to.delete(&keys, &to.blocking_keys()))),
    ];
    statements.into_iter().chain(writes.into_iter().flatten()).collect()
}
