//! Takes a table from its stored state to the one with which a run begins, or refuses it. It only
//! reads, so `check`, `plan` and `reload` go the same way.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::{
    Servers, Survey,
    inspection::Inspection,
    source_checks::{check_keys, check_own_sql, check_own_sql_on_all_rows},
};
use crate::{
    job::Restored,
    plan::{Planned, PlannedMode, TablePlan},
    problem::{self, Hazard, Note, Unaccepted},
    shape::Change,
    sql::{ColumnDef, ColumnName, ObjectName, Params, Side, read::Selection, write},
    state::{ControlRow, Fill, Filling, HistoryRange, Layout, State, Watermark},
};

/// What the command line has agreed to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consent {
    None,
    /// `run --full`.
    Full,
    /// `run --full TABLE`, which also vouches for the values that the table has.
    FullByName,
    /// `reload`.
    Anything,
}

/// What a run does to a table that has passed its guards, before it copies a row.
pub struct Admission {
    /// The state to store, in one transaction with `ddl`.
    pub state: State,
    pub ddl: Vec<Change>,
    pub notes: Vec<Note>,
    /// The run need not check the source's key again.
    pub has_checked_source_key: bool,
    /// `ddl` or a fill takes values out of the target.
    pub loses_values: bool,
    pub accepted: Vec<Hazard>,
    /// Earlier loads can still be read, so a view may go on showing one.
    pub continues_history: bool,
}

/// `load` is the run's, or 0 outside one.
pub async fn admit(
    survey: &Survey,
    servers: &Servers,
    table: &Planned,
    plan: &TablePlan,
    consent: Consent,
    load: i64,
) -> Result<Admission> {
    let row = survey.rows.find(&table.name);
    refuse_another_source(survey, row)?;
    plan.disagreement.clone().map_or(Ok(()), Err)?;
    let known = survey.known_state(table, plan);
    let reload = row.and_then(|row| row.reload.as_ref());
    let inspection = Inspection { survey, servers, plan, state: known.as_ref() };
    inspection.refuse_colliding_claims().await?;
    // A slip in the settings has to show before the target or the stored state follows it.
    let has_new_settings = known.as_ref().is_none_or(|state| state.layout().fingerprint != Some(plan.fingerprint()));
    if has_new_settings {
        check_own_sql(servers, plan).await?;
        check_keys(servers, plan, &[Side::Source]).await?;
    }

    let (mut hazards, empties_target) = inspection.hazards().await?;
    let emptying = inspection.emptying().await?;
    hazards.extend(emptying.hazards);
    let accepted = accept(hazards, plan, consent, reload)?;
    let empties_column =
        !plan.changes.emptied.is_empty() || accepted.iter().any(|hazard| matches!(hazard, Hazard::UnknownValues(_)));
    if empties_target || empties_column {
        check_own_sql_on_all_rows(servers, plan).await?;
    }
    let of_retired =
        emptying.fills.into_iter().filter(|(hazard, _)| accepted.contains(hazard)).map(|(_, fill)| fill).collect_vec();

    let state = match known.clone() {
        Some(state) => state,
        None => State::new(inspection.has_rows_from_before().await?),
    };
    let mut admission = Admission {
        state,
        ddl: plan.changes.ddl.clone(),
        notes: plan.notes_on_lost_columns().collect(),
        has_checked_source_key: has_new_settings,
        loses_values: empties_target || empties_column,
        accepted,
        continues_history: true,
    };
    let has_other_rows = admission.follow_constants(&inspection).await?;
    let history_range = match &admission.state.layout().history_range {
        _ if plan.mapping().added.history.is_none() => HistoryRange::NotKept,
        _ if has_other_rows || admission.accepted.iter().any(Hazard::breaks_history) => {
            HistoryRange::Kept { from_load: load, sentinel: None }
        }
        HistoryRange::Kept { from_load, .. } => {
            HistoryRange::Kept { from_load: *from_load, sentinel: inspection.sentinel().cloned() }
        }
        HistoryRange::Unknown if admission.state.layout().shaping.history.is_some() => {
            HistoryRange::Kept { from_load: 1, sentinel: None }
        }
        // A job that brings its first rows has none in earlier loads, whatever its neighbours have.
        _ if known.is_none() && !admission.state.is_inherited() && !inspection.has_versions().await? => {
            HistoryRange::Kept { from_load: 1, sentinel: None }
        }
        _ if known.is_none()
            && let Some(history_range) = inspection.history_of_predecessor().await? =>
        {
            history_range
        }
        _ => HistoryRange::Kept { from_load: load, sentinel: None },
    };
    admission.continues_history = match &known {
        Some(_) => history_range.first_load() == admission.state.layout().history_range.first_load(),
        None => admission.state.is_inherited(),
    };
    admission.owe_fills(survey, plan, of_retired, empties_target);
    admission.owe_compare(survey, plan, consent, reload)?;
    let rules = plan.rules(admission.state.rows());
    let layout = Layout { masked_in_retired: emptying.masked_in_retired, ..plan.layout(history_range) };
    admission.state.admitted(layout, rules, survey.clock.now.to_utc());
    admission.ddl = [&plan.changes.clearing[..], &admission.ddl, &plan.changes.views].concat();
    Ok(admission)
}

/// Returns the hazards that the user has accepted, and fails if there are others. `reload` is what that command has stored.
fn accept(
    hazards: Vec<Hazard>,
    plan: &TablePlan,
    consent: Consent,
    reload: Option<&Vec<String>>,
) -> Result<Vec<Hazard>> {
    let is_vouched_for = |hazard: &Hazard| {
        consent == Consent::FullByName && matches!(hazard, Hazard::ExcludedValues { .. } | Hazard::UnknownValues(_))
    };
    let expects_restore = consent >= Consent::Full || plan.settings.restored == Some(Restored::Compare);
    let is_accepted = |hazard: &Hazard| {
        consent == Consent::Anything
            || reload.is_some_and(|names| names.contains(&hazard.name()))
            || *hazard == Hazard::Restored && expects_restore
    };
    let (accepted, refused): (Vec<_>, Vec<_>) =
        hazards.into_iter().filter(|hazard| !is_vouched_for(hazard)).partition(is_accepted);
    ensure!(refused.is_empty(), Unaccepted(refused));
    Ok(accepted)
}

impl Admission {
    /// Says whether the table is as its last run left it, so that it may wait for its `every`.
    pub fn changes_nothing(&self, row: Option<&ControlRow>) -> bool {
        self.ddl.is_empty() && row.is_some_and(|row| row.state.as_ref() == Some(&self.state) && row.reload.is_none())
    }

    /// Other constants mean other rows, which are as unknown as a target that we meet for the first time.
    async fn follow_constants(&mut self, inspection: &Inspection<'_>) -> Result<bool> {
        let plan = inspection.plan;
        let earlier = &self.state.layout().shaping.constants;
        let given_up = inspection.constants_given_up();
        if given_up.is_empty() || plan.target.is_none() {
            return Ok(false);
        }
        ensure!(self.state.fills().is_empty(), problem::sharing::constants_changed_during_fill());
        if plan.shaping.constants.iter().any(|(name, value)| earlier.get(name).is_some_and(|earlier| earlier != value))
        {
            self.notes.push(
                format!(
                    "its constants have changed, so this job no longer updates any rows that only {given_up} matches"
                )
                .into(),
            );
        }
        inspection.refuse_colliding_rows().await?;
        self.state.inherits(inspection.servers.readers(plan).1.has_rows(&Selection::default()).await?);
        Ok(true)
    }

    /// Adds what the plan and the accepted hazards do to the rows that are there.
    fn owe_fills(&mut self, survey: &Survey, plan: &TablePlan, of_retired: Vec<Fill>, empties_target: bool) {
        let mapping = plan.mapping();
        let mut fills = [plan.changes.fills.clone(), of_retired].concat();
        let column_of = |table: &ObjectName, name: &ColumnName| {
            Some(&survey.target.table(table)?.column(&plan.changes.renames.old_name(name))?.def)
        };
        for hazard in &self.accepted {
            let (table, column) = match hazard {
                Hazard::ExcludedValues { column, table, .. } => (table, column),
                Hazard::UnknownValues(column) if mapping.key_columns().all(|c| c.target.name != *column) => {
                    (&mapping.target, column)
                }
                _ => continue,
            };
            let strict = column_of(table, column).filter(|held| !held.nullable);
            self.ddl.extend(
                strict.map(|held| Change::allow_null(table, &ColumnDef { name: column.clone(), ..held.clone() })),
            );
            fills.push(Fill::new(table, column, Filling::Null));
        }
        self.state.renamed(&plan.renames);
        self.state.owes_fills(&fills, |fill| {
            let is_there = fill.table.parse().is_ok_and(|table| column_of(&table, &fill.column).is_some());
            is_there
                && match fill.with {
                    Filling::Null => {
                        fill.of_retired.iter().flat_map(BTreeMap::keys).all(|name| mapping.added.is_constant(name))
                    }
                    Filling::Constant => mapping.added.is_constant(&fill.column),
                    _ => mapping.added.load_column.iter().any(|column| fill.column == column.name),
                }
        });
        if empties_target {
            self.ddl.insert(0, emptying(plan));
            let key = mapping.key_names();
            self.notes.push(
                format!("its new key ({key}) does not identify the target's rows, so the target is loaded anew").into(),
            );
        }
        if self.loses_values || plan.target.is_none() || self.accepted.iter().any(Hazard::voids_the_time) {
            self.state.lost_values();
        }
    }

    /// Finds out whether the rows that were copied so far can still be relied on.
    fn owe_compare(
        &mut self,
        survey: &Survey,
        plan: &TablePlan,
        consent: Consent,
        reload: Option<&Vec<String>>,
    ) -> Result<()> {
        let is_asked_for = consent != Consent::None || reload.is_some();
        let is_another_source = reload.is_some_and(|names| names.contains(&Hazard::Restored.name()));
        let earlier = self.state.layout();
        let layout = plan.layout(HistoryRange::Unknown);
        let is_restored = self.accepted.contains(&Hazard::Restored);
        let watermark = self.state.watermark().filter(|_| !is_restored && !is_another_source);
        let reached = Watermark::reached(&survey.clock, watermark);
        let is_replaced =
            layout.source.as_ref().zip(earlier.source.as_ref()).is_some_and(|(now, earlier)| now.replaces(earlier));
        let causes = [
            is_replaced.then_some("the source table, or a column of it, was replaced by another of the same name"),
            is_restored.then_some("the source was restored or set back"),
            watermark.and_then(|watermark| plan.mode.gap_after(watermark)),
        ];
        let notes = causes.iter().flatten().map(|cause| format!("{cause}, so every row is compared"));
        let has_windows = !matches!(plan.mode, PlannedMode::Compare | PlannedMode::Full);
        self.notes
            .extend(notes.chain(reached.explain_long_transaction(&survey.clock).filter(|_| has_windows)).map_into());

        let goes_on = watermark.is_some_and(|watermark| plan.mode.goes_on_from(watermark));
        let is_reshaped = earlier.fingerprint != layout.fingerprint || !self.ddl.is_empty() || !plan.changes.is_empty();
        if is_asked_for || is_reshaped || is_replaced || is_restored {
            self.state.starts_over((!goes_on).then_some(reached));
            return Ok(());
        }
        ensure!(self.state.has_keys_of(plan.mapping().key.len()), problem::control::state_damaged());
        if !goes_on {
            self.state.owes_compare(Some(reached));
        }
        Ok(())
    }
}

fn emptying(plan: &TablePlan) -> Change {
    let mapping = plan.mapping();
    if !plan.is_shared() {
        return Change::Truncate(mapping.target.clone());
    }
    let script = plan.destination.with_triggers_disabled(&write::delete_own(mapping));
    Change::DeleteRows(mapping.added.statement(&script, Params::default()))
}

fn refuse_another_source(survey: &Survey, row: Option<&ControlRow>) -> Result<()> {
    match row.filter(|row| !row.belongs_to(&survey.identity)).and_then(|row| row.source.as_ref()) {
        Some(source) => bail!(problem::source::other_source(&source.database, &source.address)),
        None => Ok(()),
    }
}
