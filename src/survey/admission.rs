//! Takes a table from its stored state to the one with which a run begins, or refuses it. Nothing is written here, so
//! `check`, `plan` and `reload` use the same code as `run`.

use anyhow::{Result, bail, ensure};

use super::{
    Servers, Survey,
    hazards::Findings,
    inspection::Inspection,
    source_checks::{check_keys, check_own_sql, check_own_sql_on_all_rows},
};
use crate::{
    job::Restored,
    plan::{Planned, PlannedMode, TablePlan},
    problem::{self, Hazard, Note, Unaccepted},
    shape::Change,
    sql::{ColumnDef, ColumnName, ObjectName, Params, Side, TableMapping, read::Selection, write},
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

/// Takes one table through its guards. `load` is the number of the run, or 0 outside a run.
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
    if let Some(disagreement) = &plan.disagreement {
        return Err(disagreement.clone().into());
    }
    let known = survey.known_state(table, plan);
    let reload = row.and_then(|row| row.reload.as_ref());
    let inspection = Inspection { survey, servers, plan, state: known.as_ref() };
    inspection.refuse_colliding_claims().await?;
    // A mistake in the settings has to be found before the target or the stored state is changed to suit it.
    let has_new_settings = known.as_ref().is_none_or(|state| state.layout().fingerprint != Some(plan.fingerprint()));
    if has_new_settings {
        check_own_sql(servers, plan).await?;
        check_keys(servers, plan, &[Side::Source]).await?;
    }

    let Losses { accepted, empties_target, loses_values, fills_in_retired, masked_in_retired } =
        accept_losses(&inspection, consent, reload).await?;
    if loses_values {
        check_own_sql_on_all_rows(servers, plan).await?;
    }

    let state = match known.clone() {
        Some(state) => state,
        None => State::new(inspection.has_rows_from_before().await?),
    };
    let mut admission = Admission {
        state,
        ddl: plan.changes.ddl.clone(),
        notes: plan.notes_on_lost_columns().collect(),
        has_checked_source_key: has_new_settings,
        loses_values,
        accepted,
        continues_history: true,
    };
    let has_other_rows = admission.follow_constants(&inspection).await?;
    let history_range = admission.history_range(&inspection, has_other_rows, load).await?;
    admission.continues_history = if known.is_some() {
        history_range.first_load() == admission.state.layout().history_range.first_load()
    } else {
        admission.state.is_inherited()
    };
    admission.owe_fills(survey, plan, fills_in_retired);
    if empties_target {
        admission.empty_target_first(plan);
    }
    if loses_values || plan.target.is_none() || admission.accepted.iter().any(Hazard::has_lost_rows) {
        admission.state.lost_values();
    }
    admission.owe_compare(survey, plan, consent, reload)?;

    let rules = plan.rules(admission.state.rows());
    let layout = Layout { masked_in_retired, ..plan.layout(history_range) };
    admission.state.admitted(layout, rules, survey.clock.now.to_utc());
    admission.ddl = [&plan.changes.clearing[..], &admission.ddl, &plan.changes.views].concat();
    Ok(admission)
}

/// What a run takes out of the target. The user has accepted each hazard in that.
struct Losses {
    accepted: Vec<Hazard>,
    /// All of the job's rows are taken out, and loaded anew.
    empties_target: bool,
    /// The target is emptied, or one of its columns is.
    loses_values: bool,
    /// These empty columns in the rows of retired databases.
    fills_in_retired: Vec<Fill>,
    /// The new value of `Layout::masked_in_retired`.
    masked_in_retired: Option<String>,
}

/// Finds all hazards of a table, and fails unless the user has accepted them.
async fn accept_losses(inspection: &Inspection<'_>, consent: Consent, reload: Option<&Vec<String>>) -> Result<Losses> {
    let plan = inspection.plan;
    let Findings { mut hazards, empties_target } = inspection.hazards().await?;
    let emptying = inspection.emptying().await?;
    hazards.extend(emptying.hazards);
    let accepted = accept(hazards, plan, consent, reload)?;
    let empties_column =
        !plan.changes.emptied.is_empty() || accepted.iter().any(|hazard| matches!(hazard, Hazard::UnknownValues(_)));
    let accepted_fills = emptying.fills.into_iter().filter(|(hazard, _)| accepted.contains(hazard));
    Ok(Losses {
        fills_in_retired: accepted_fills.map(|(_, fill)| fill).collect(),
        accepted,
        empties_target,
        loses_values: empties_target || empties_column,
        masked_in_retired: emptying.masked_in_retired,
    })
}

/// Returns the hazards that the user has accepted, and fails if there are others. `reload` has the names of the hazards
/// that an earlier `reload` command has accepted.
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

    /// Returns whether the job has given up any of its constants. It then owns other rows of the target, of which it
    /// knows as little as of a target that it meets for the first time.
    async fn follow_constants(&mut self, inspection: &Inspection<'_>) -> Result<bool> {
        let plan = inspection.plan;
        let earlier = &self.state.layout().shaping.constants;
        let given_up = inspection.constants_given_up();
        if given_up.is_empty() || plan.target.is_none() {
            return Ok(false);
        }
        ensure!(self.state.fills().is_empty(), problem::sharing::constants_changed_during_fill());
        let has_new_value = plan
            .shaping
            .constants
            .iter()
            .any(|(name, value)| earlier.get(name).is_some_and(|earlier| earlier != value));
        if has_new_value {
            let note = format!(
                "its constants have changed, so this job no longer updates any rows that only {given_up} matches"
            );
            self.notes.push(note.into());
        }
        inspection.refuse_colliding_rows().await?;
        let (_, target) = inspection.servers.readers(plan);
        self.state.inherits(target.has_rows(&Selection::default()).await?);
        Ok(true)
    }

    /// Decides from which load on the history can be relied on. `has_other_rows` says that the constants have changed.
    async fn history_range(
        &self,
        inspection: &Inspection<'_>,
        has_other_rows: bool,
        load: i64,
    ) -> Result<HistoryRange> {
        let kept_from = |from_load| HistoryRange::Kept { from_load, sentinel: None };
        if inspection.plan.mapping().added.history.is_none() {
            return Ok(HistoryRange::NotKept);
        }
        if has_other_rows || self.accepted.iter().any(Hazard::breaks_history) {
            return Ok(kept_from(load));
        }
        let earlier = self.state.layout();
        if let HistoryRange::Kept { from_load, .. } = earlier.history_range {
            return Ok(HistoryRange::Kept { from_load, sentinel: inspection.sentinel().cloned() });
        }
        if earlier.history_range == HistoryRange::Unknown && earlier.shaping.history.is_some() {
            return Ok(kept_from(1));
        }
        let is_new_target = inspection.state.is_none();
        if is_new_target {
            // A job that brings its first rows has none in earlier loads, whatever other jobs have in the table.
            if !self.state.is_inherited() && !inspection.has_versions().await? {
                return Ok(kept_from(1));
            }
            if let Some(history_range) = inspection.history_of_predecessor().await? {
                return Ok(history_range);
            }
        }
        Ok(kept_from(load))
    }

    /// Puts the fills that the plan and the accepted hazards call for into the state. A column that is to be emptied is
    /// made nullable first.
    fn owe_fills(&mut self, survey: &Survey, plan: &TablePlan, fills_in_retired: Vec<Fill>) {
        let mapping = plan.mapping();
        let mut fills = [plan.changes.fills.clone(), fills_in_retired].concat();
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
            if let Some(existing) = column_of(table, column)
                && !existing.nullable
            {
                self.ddl.push(Change::allow_null(table, &ColumnDef { name: column.clone(), ..existing.clone() }));
            }
            fills.push(Fill::new(table, column, Filling::Null));
        }
        self.state.renamed(&plan.renames);
        let is_still_possible = |fill: &Fill| {
            let has_column = fill.table.parse().is_ok_and(|table| column_of(&table, &fill.column).is_some());
            has_column && suits_added_columns(fill, mapping)
        };
        self.state.update_fills(&fills, is_still_possible);
    }

    /// Has the job's rows taken out of the target before any other change, since the new key does not identify them.
    fn empty_target_first(&mut self, plan: &TablePlan) {
        self.ddl.insert(0, removal_of_own_rows(plan));
        let key = plan.mapping().key_names();
        let note = format!("its new key ({key}) does not identify the target's rows, so the target is loaded anew");
        self.notes.push(note.into());
    }

    /// Makes the table owe a compare if the rows that were copied so far can no longer be relied on.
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
        let watermark = if is_restored || is_another_source { None } else { self.state.watermark() };
        let reached = Watermark::reached(&survey.clock, watermark);
        let is_replaced =
            layout.source.as_ref().zip(earlier.source.as_ref()).is_some_and(|(now, earlier)| now.replaces(earlier));
        let causes = [
            is_replaced.then_some("the source table, or a column of it, was replaced by another of the same name"),
            is_restored.then_some("the source was restored or set back"),
            watermark.and_then(|watermark| plan.mode.gap_after(watermark)),
        ];
        for cause in causes.into_iter().flatten() {
            self.notes.push(format!("{cause}, so every row is compared").into());
        }
        let has_windows = !matches!(plan.mode, PlannedMode::Compare | PlannedMode::Full);
        if has_windows && let Some(note) = reached.explain_long_transaction(&survey.clock) {
            self.notes.push(note.into());
        }

        let goes_on = watermark.is_some_and(|watermark| plan.mode.goes_on_from(watermark));
        let is_reshaped = earlier.fingerprint != layout.fingerprint || !self.ddl.is_empty() || !plan.changes.is_empty();
        if is_asked_for || is_reshaped || is_replaced || is_restored {
            self.state.starts_over(if goes_on { None } else { Some(reached) });
            return Ok(());
        }
        ensure!(self.state.has_keys_of(plan.mapping().key.len()), problem::control::state_damaged());
        if !goes_on {
            self.state.owes_compare(Some(reached));
        }
        Ok(())
    }
}

/// Says whether the job still has the constants or the load column that a stored fill depends on.
fn suits_added_columns(fill: &Fill, mapping: &TableMapping) -> bool {
    let added = &mapping.added;
    match fill.with {
        Filling::Null => {
            fill.of_retired.as_ref().is_none_or(|constants| constants.keys().all(|name| added.is_constant(name)))
        }
        Filling::Constant => added.is_constant(&fill.column),
        _ => added.load_column.as_ref().is_some_and(|column| fill.column == column.name),
    }
}

fn removal_of_own_rows(plan: &TablePlan) -> Change {
    let mapping = plan.mapping();
    if !plan.is_shared() {
        return Change::Truncate(mapping.target.clone());
    }
    let script = plan.destination.with_triggers_disabled(&write::delete_own(mapping));
    Change::DeleteRows(mapping.added.statement(&script, Params::default()))
}

fn refuse_another_source(survey: &Survey, row: Option<&ControlRow>) -> Result<()> {
    if let Some(row) = row
        && !row.belongs_to(&survey.identity)
        && let Some(source) = &row.source
    {
        bail!(problem::source::other_source(&source.database, &source.address));
    }
    Ok(())
}
