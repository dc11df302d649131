//! Looks in the target for what a run would lose or falsify.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::inspection::Inspection;
use crate::{
    catalog::Table,
    control::Control,
    problem::{self, Hazard},
    server::Error,
    shape::KeyChange,
    sql::{ColumnName, Side, read::Selection, same_name},
    state::{HistoryRange, Owner, SentinelRow, Shaping, State},
};

pub struct Findings {
    pub hazards: Vec<Hazard>,
    /// The table has a new key that does not identify the target's rows, so those have to be loaded anew.
    pub empties_target: bool,
}

impl Inspection<'_> {
    pub async fn hazards(&self) -> Result<Findings> {
        let plan = self.plan;
        let mut hazards = plan.changes.hazards.clone();
        if plan.target.is_some()
            && let Some(watermark) = self.state.and_then(State::watermark)
            && plan.has_gone_back(watermark, &self.survey.clock)
        {
            hazards.push(Hazard::Restored);
        }
        if self.has_lost_rows().await? {
            hazards.push(Hazard::RowsLost);
        }
        hazards.extend(self.changed_constants());
        hazards.extend(self.values_of_others().await?);

        let mut empties_target = false;
        if let KeyChange::Moves { replaced } = &plan.key_change {
            let old_key = replaced.as_deref().unwrap_or_default();
            if !plan.is_keyed() {
                hazards.extend(self.values_lost_without_key(old_key).await?);
            } else if !self.key_identifies_rows().await? {
                empties_target = true;
                hazards.extend(self.hazard_of_emptying(old_key).await?);
            }
        }
        Ok(Findings { hazards, empties_target })
    }

    /// Returns a hazard if emptying the target for a new key loses anything, and fails if it cannot be emptied at all.
    async fn hazard_of_emptying(&self, old_key: &[ColumnName]) -> Result<Option<Hazard>> {
        let plan = self.plan;
        let key = plan.mapping().key_names();
        if plan.is_shared() {
            // A shared table is not truncated, and a DELETE could cascade.
            let may_be_referenced = !plan.destination.referenced_by.is_empty() || plan.destination.may_cascade();
            ensure!(!may_be_referenced && self.has_its_constants(), problem::keys::moved_beyond_shared_rows(&key));
        }
        if self.holds_only_copies(old_key).await? { Ok(None) } else { Ok(Some(Hazard::KeyMoved(key))) }
    }

    /// Says whether the target already has a filled column for each of the job's constants.
    fn has_its_constants(&self) -> bool {
        self.plan.unchanged.added.constants.len() == self.plan.mapping().added.constants.len()
    }

    /// Says whether a target that the job meets for the first time has rows which the job would take for its own.
    pub async fn has_rows_from_before(&self) -> Result<bool> {
        let Some(target) = self.target() else { return Ok(false) };
        let constants = self.plan.mapping().added.constants.iter().map(|(column, _)| &column.name);
        let missing = constants.filter(|name| target.column(name).is_none()).join(", ");
        let has_rows = self.rows_in(target).has_rows(&Selection::default()).await?;
        ensure!(missing.is_empty() || !has_rows, problem::sharing::rows_without_constants(&missing));
        if has_rows {
            self.refuse_colliding_rows().await?;
        }
        Ok(has_rows)
    }

    pub async fn has_versions(&self) -> Result<bool> {
        let Some(history) = self.histories().next() else { return Ok(false) };
        self.rows_in(history).has_rows(&Selection::default()).await
    }

    /// Returns the history range of the retired job that wrote these rows last, if this job can continue that history.
    pub async fn history_of_predecessor(&self) -> Result<Option<HistoryRange>> {
        let Some(last) = self.last_state_of_predecessors().await? else { return Ok(None) };
        let layout = last.layout();
        let as_predecessor = Inspection { state: Some(&last), ..*self };
        if layout.shaping.history != self.plan.shaping.history
            || !last.fills().is_empty()
            || as_predecessor.has_lost_rows().await?
        {
            return Ok(None);
        }
        let from_load = layout.history_range.first_load();
        Ok(from_load.map(|from_load| HistoryRange::Kept { from_load, sentinel: as_predecessor.sentinel().cloned() }))
    }

    /// Returns the state that a retired job stored last for the same target and constants. Returns `None` also if this
    /// login may not read the control table of one of those jobs.
    async fn last_state_of_predecessors(&self) -> Result<Option<State>> {
        let plan = self.plan;
        let own = &self.survey.control;
        let mut states = Vec::new();
        for Owner { control_table, source_table, .. } in &plan.predecessors {
            let is_readable =
                self.survey.target.table(control_table).is_some_and(|table| table.column("SourceDatabase").is_some());
            // Jobs share their load numbers only if their control tables are in the same schema.
            if !is_readable || !same_name(&control_table.schema, &own.table.schema) {
                continue;
            }
            let theirs = Control::new(control_table);
            match theirs.retired_states(&self.servers.target, source_table, own.source_database()).await {
                Err(error) if error.downcast_ref().is_some_and(Error::is_denial) => return Ok(None),
                found => states.extend(found?),
            }
        }
        states.retain(|(_, state)| {
            same_name(&state.layout().target, &plan.mapping().target.quoted())
                && state.layout().shaping.constants == plan.shaping.constants
        });
        Ok(states.into_iter().max_by_key(|(last_run, _)| *last_run).map(|(_, state)| state))
    }

    /// Lists the constants of the last run that no longer hold.
    pub fn constants_given_up(&self) -> String {
        let Some(state) = self.state else { return String::new() };
        let earlier = state.layout().shaping.constants.iter();
        let given_up = earlier.filter(|(name, value)| self.plan.shaping.constants.get(*name) != Some(*value));
        given_up.map(|(name, value)| format!("{name} = {value}")).join(", ")
    }

    fn changed_constants(&self) -> Option<Hazard> {
        let earlier = &self.state?.layout().shaping.constants;
        let has_changed = self.plan.target.is_some() && !self.constants_given_up().is_empty();
        has_changed.then(|| Hazard::ConstantsChanged {
            earlier: Shaping::list(earlier),
            now: Shaping::list(&self.plan.shaping.constants),
        })
    }

    /// Without a key all rows are written anew, and a column that is not copied comes back empty.
    async fn values_lost_without_key(&self, old_key: &[ColumnName]) -> Result<Option<Hazard>> {
        let (Some(target), Some(renamed_target)) = (self.target(), &self.plan.target) else { return Ok(None) };
        let mapping = self.plan.mapping();
        let mut lost = Vec::new();
        for name in renamed_target.columns.iter().filter(|c| !c.generated).map(|c| &c.def.name) {
            let is_written_again = mapping.target_position(name).is_some() || mapping.added.has_column(name);
            if !is_written_again && !old_key.contains(name) && self.has_values(target, &self.present_name(name)).await?
            {
                lost.push(name);
            }
        }
        Ok((!lost.is_empty()).then(|| Hazard::KeyDropped(lost.iter().join(", "))))
    }

    /// Returns the stored sentinel row, unless the key has changed since.
    pub fn sentinel(&self) -> Option<&SentinelRow> {
        let layout = self.state?.layout();
        let mapping = self.plan.mapping();
        let HistoryRange::Kept { sentinel: Some(sentinel), .. } = &layout.history_range else { return None };
        // In a case-sensitive source, a key that has moved from `a` to `A` has other values.
        let is_alike = layout.source.as_ref()?.key.iter().eq(mapping.key_columns().map(|c| c.source.name.as_str()));
        (is_alike && sentinel.key.0.len() == mapping.key.len()).then_some(sentinel)
    }

    /// Says whether rows have gone from the target without leaving a version in the history. It looks for the sentinel
    /// row, or for any row if there is no sentinel, in the target and among the deletes that the history has since.
    async fn has_lost_rows(&self) -> Result<bool> {
        let history =
            self.plan.mapping().added.history.as_ref().and_then(|history| self.survey.target.table(&history.table));
        let (Some(state), Some(history)) = (self.state, history) else { return Ok(false) };
        if !self.constants_given_up().is_empty() {
            return Ok(false);
        }
        let since = match &state.layout().history_range {
            HistoryRange::Kept { from_load, .. } => self.sentinel().map_or(from_load - 1, |sentinel| sentinel.load),
            HistoryRange::Unknown if state.layout().shaping.history.is_some() => 0,
            _ => return Ok(false),
        };
        if self.sentinel().is_none() && state.rows() == 0 {
            return Ok(false);
        }
        if let Some(target) = self.target()
            && self.finds_sentinel(target, Selection::default()).await?
        {
            return Ok(false);
        }
        Ok(!self.finds_sentinel(history, Selection::deleted_after(since)).await?)
    }

    /// Says whether the sentinel row is among these rows of a table. If there is no sentinel, any row counts.
    async fn finds_sentinel(&self, table: &Table, rows: Selection) -> Result<bool> {
        let reader = self.rows_in(table);
        let read = match self.sentinel() {
            Some(sentinel) => reader.select(&rows).matching(&reader.mapping.key, std::slice::from_ref(&sentinel.key)),
            None => reader.select(&rows),
        };
        Ok(reader.row(read.any_row()).await?.is_some())
    }

    /// Finds the columns that the job would write for the first time, and that have values.
    async fn values_of_others(&self) -> Result<Vec<Hazard>> {
        let plan = self.plan;
        let mapping = plan.mapping();
        let (Some(target), Some(renamed_target)) = (self.target(), &plan.target) else { return Ok(Vec::new()) };
        let Some(earlier) = plan.earlier.as_ref().filter(|layout| !layout.columns.is_empty()) else {
            return self.unknown_values_in_masked_columns(target).await;
        };
        // An earlier format did not record the columns that were once copied.
        if self.state.is_none_or(State::is_adopted) {
            return Ok(Vec::new());
        }
        let is_new =
            |name: &&ColumnName| !earlier.own_columns().contains(*name) && renamed_target.column(name).is_some();
        let written = mapping.columns.iter().map(|c| &c.target).chain(mapping.added.columns());
        let mut hazards = Vec::new();
        for name in written.map(|column| &column.name).filter(is_new).collect_vec() {
            let is_foreign = if mapping.added.is_constant(name) {
                self.has_values_other_than_constant(target, name).await?
            } else {
                self.has_values(target, name).await?
            };
            if is_foreign {
                hazards.push(Hazard::ForeignColumn(name.clone()));
            }
        }
        Ok(hazards)
    }

    /// A target that the job has taken over may have plain values in a column that has an expression. Those would live
    /// on in marked rows and in the history.
    async fn unknown_values_in_masked_columns(&self, target: &Table) -> Result<Vec<Hazard>> {
        let mut hazards = Vec::new();
        for column in &self.plan.mapping().columns {
            let name = &column.target.name;
            let is_masked = self.plan.settings.expressions.get(&column.source.name).is_some();
            if is_masked && self.has_values(target, &self.present_name(name)).await? {
                hazards.push(Hazard::UnknownValues(name.clone()));
            }
        }
        Ok(hazards)
    }

    /// Says whether any of the job's rows has another value in the column of a new constant than that constant.
    async fn has_values_other_than_constant(&self, target: &Table, name: &ColumnName) -> Result<bool> {
        let all = self.rows_in(target);
        let filled = Selection::with_value(name);
        let with_new_constant =
            self.plan.mapping().rows_in(&target.name, |other| other == name || all.mapping.added.is_constant(other));
        let matching = all.with_mapping(with_new_constant);
        Ok(all.count(&filled).await? > matching.count(&filled).await?)
    }

    /// Says whether the target's rows have the new key's columns, filled and unique.
    async fn key_identifies_rows(&self) -> Result<bool> {
        let is_there = |name| self.plan.target.as_ref().is_some_and(|table| table.column(name).is_some());
        let Some(target) = self.target().map(|table| self.rows_in(table)) else { return Ok(true) };
        Ok(self.plan.mapping().key_columns().all(|c| is_there(&c.target.name))
            && target.row(target.read().bad_key(Side::Target)).await?.is_none())
    }

    /// Says whether emptying the target loses nothing that the source cannot bring back.
    async fn holds_only_copies(&self, old_key: &[ColumnName]) -> Result<bool> {
        let plan = self.plan;
        let mapping = self.plan.mapping();
        let all = Selection::default();
        let (source, target) = self.servers.readers(plan);
        let (source_rows, target_rows) = tokio::try_join!(source.count(&all), target.count(&all))?;
        let columns = plan.target.as_ref().map_or(&[][..], |table| &table.columns);
        let mut only_copies = true;
        for name in columns.iter().filter(|c| !c.generated).map(|c| &c.def.name).collect_vec() {
            let is_written_again = mapping.target_position(name).is_some() || mapping.added.is_constant(name);
            if !is_written_again && !old_key.contains(name) {
                // In a shared table, the columns of other sources are empty in these rows.
                let table = self.target().expect("the plan has it");
                only_copies &= plan.is_shared() && !self.has_values(table, &self.present_name(name)).await?;
            }
        }
        let surplus_rows = target_rows.saturating_sub(source_rows);
        let may_delete = plan.destination.follows_deletes()
            && self.state.is_some_and(|state| !state.is_inherited())
            && plan.destination.referenced_by.is_empty()
            && plan.settings.max_delete.unwrap_or_default().allows(surplus_rows, target_rows);
        let has_loads_or_marks = mapping.added.load_column.is_some() || mapping.added.deleted_column.is_some();
        Ok(!has_loads_or_marks && (target_rows == 0 || only_copies && may_delete))
    }
}
