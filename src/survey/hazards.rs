//! Looks in the target for what a run would lose or falsify.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::inspection::Inspection;
use crate::{
    control::Control,
    problem::{self, Hazard},
    server::Error,
    shape::KeyChange,
    sql::{ColumnName, Side, read::Selection, same_name},
    state::{HistoryRange, Owner, SentinelRow, Shaping, State},
};

impl Inspection<'_> {
    /// Also returns whether the target has to be emptied.
    pub async fn hazards(&self) -> Result<(Vec<Hazard>, bool)> {
        let plan = self.plan;
        let mut hazards = self.plan.changes.hazards.clone();
        let watermark = self.state.and_then(State::watermark).filter(|_| plan.target.is_some());
        hazards.extend(
            watermark.filter(|watermark| plan.has_gone_back(watermark, &self.survey.clock)).map(|_| Hazard::Restored),
        );
        hazards.extend(self.has_lost_rows().await?.then_some(Hazard::RowsLost));
        hazards.extend(self.changed_constants());
        hazards.extend(self.values_of_others().await?);
        let KeyChange::Moves { replaced } = &plan.key_change else { return Ok((hazards, false)) };
        if !plan.is_keyed() {
            hazards.extend(self.values_lost_without_key(replaced.as_deref().unwrap_or_default()).await?);
        }
        if !plan.is_keyed() || self.key_identifies_rows().await? {
            return Ok((hazards, false));
        }
        let key = plan.mapping().key_names();
        // A shared table is not truncated, and a DELETE could cascade.
        let may_be_referenced = !plan.destination.referenced_by.is_empty() || plan.destination.may_cascade();
        ensure!(
            !plan.is_shared() || !may_be_referenced && self.has_its_constants(),
            problem::keys::moved_beyond_shared_rows(&key)
        );
        hazards.extend(
            (!self.holds_only_copies(replaced.as_deref().unwrap_or_default()).await?).then_some(Hazard::KeyMoved(key)),
        );
        Ok((hazards, true))
    }

    /// Says whether the job's rows can be told by all of its constants.
    fn has_its_constants(&self) -> bool {
        self.plan.unchanged.added.constants.len() == self.plan.mapping().added.constants.len()
    }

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

    /// Returns what the history could vouch for under the job that had these rows last, if it still can.
    pub async fn history_of_predecessor(&self) -> Result<Option<HistoryRange>> {
        let plan = self.plan;
        let own = &self.survey.control;
        let mut states = Vec::new();
        // Only the jobs of one schema count their loads together.
        for Owner { control_table, source_table, .. } in &plan.predecessors {
            let is_readable =
                self.survey.target.table(control_table).is_some_and(|table| table.column("SourceDatabase").is_some());
            if !is_readable || !same_name(&control_table.schema, &own.table.schema) {
                continue;
            }
            match Control::new(control_table)
                .retired_states(&self.servers.target, source_table, own.source_database())
                .await
            {
                Err(error) if error.downcast_ref().is_some_and(Error::is_denial) => return Ok(None),
                found => states.extend(found?),
            }
        }
        states.retain(|(_, state)| {
            same_name(&state.layout().target, &plan.mapping().target.quoted())
                && state.layout().shaping.constants == plan.shaping.constants
        });
        let Some((_, last)) = states.into_iter().max_by_key(|(last_run, _)| *last_run) else { return Ok(None) };
        let layout = last.layout();
        let as_then = Inspection { state: Some(&last), ..*self };
        let goes_on = layout.shaping.history == plan.shaping.history
            && last.fills().is_empty()
            && !as_then.has_lost_rows().await?;
        let from_load = layout.history_range.first_load().filter(|_| goes_on);
        Ok(from_load.map(|from_load| HistoryRange::Kept { from_load, sentinel: as_then.sentinel().cloned() }))
    }

    /// Lists the constants of the last run that no longer hold.
    pub fn constants_given_up(&self) -> String {
        let earlier = self.state.iter().flat_map(|state| &state.layout().shaping.constants);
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
        let Some((target, kept)) = self.target().zip(self.plan.target.as_ref()) else { return Ok(None) };
        let mapping = self.plan.mapping();
        let mut lost = Vec::new();
        for name in kept.columns.iter().filter(|c| !c.generated).map(|c| &c.def.name) {
            let comes_back = mapping.target_position(name).is_some() || mapping.added.has_column(name);
            if !comes_back && !old_key.contains(name) && self.has_values(target, &self.present_name(name)).await? {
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

    /// Says whether rows have gone from the target that no history has.
    async fn has_lost_rows(&self) -> Result<bool> {
        let history =
            self.plan.mapping().added.history.as_ref().and_then(|history| self.survey.target.table(&history.table));
        let Some((state, history)) = self.state.zip(history).filter(|_| self.constants_given_up().is_empty()) else {
            return Ok(false);
        };
        let since = match &state.layout().history_range {
            HistoryRange::Kept { from_load, .. } => self.sentinel().map_or(from_load - 1, |sentinel| sentinel.load),
            HistoryRange::Unknown if state.layout().shaping.history.is_some() => 0,
            _ => return Ok(false),
        };
        if self.sentinel().is_none() && state.rows() == 0 {
            return Ok(false);
        }
        let places = self
            .target()
            .map(|target| (target, Selection::default()))
            .into_iter()
            .chain([(history, Selection::deleted_after(since))]);
        for (table, rows) in places.collect_vec() {
            let reader = self.rows_in(table);
            let read = match self.sentinel() {
                Some(sentinel) => {
                    reader.select(&rows).matching(&reader.mapping.key, std::slice::from_ref(&sentinel.key))
                }
                None => reader.select(&rows),
            };
            if reader.row(read.any_row()).await?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Finds the columns that the job would write for the first time, and that have values.
    async fn values_of_others(&self) -> Result<Vec<Hazard>> {
        let plan = self.plan;
        let mapping = self.plan.mapping();
        let mut hazards = Vec::new();
        let Some((target, kept)) = self.target().zip(plan.target.as_ref()) else { return Ok(hazards) };
        let Some(earlier) = plan.earlier.as_ref().filter(|layout| !layout.columns.is_empty()) else {
            // The target was given to us. But its values may be plain ones, which would live on in marked rows and the history.
            for column in &mapping.columns {
                let name = &column.target.name;
                let held = self.present_name(name);
                if plan.settings.expressions.get(&column.source.name).is_some()
                    && self.has_values(target, &held).await?
                {
                    hazards.push(Hazard::UnknownValues(name.clone()));
                }
            }
            return Ok(hazards);
        };
        // An earlier format did not record the columns that were once copied.
        let is_new = |name: &&ColumnName| {
            let is_known = earlier.own_columns().contains(*name);
            !is_known && kept.column(name).is_some() && self.state.is_some_and(|state| !state.is_adopted())
        };
        let written = mapping.columns.iter().map(|c| &c.target).chain(mapping.added.columns());
        for name in written.map(|column| &column.name).filter(is_new).collect_vec() {
            let is_foreign = match mapping.added.is_constant(name) {
                true => {
                    let all = self.rows_in(target);
                    let filled = Selection::with_value(name);
                    let ours = all.with_mapping(
                        mapping.rows_in(&target.name, |other| other == name || all.mapping.added.is_constant(other)),
                    );
                    all.count(&filled).await? > ours.count(&filled).await?
                }
                false => self.has_values(target, name).await?,
            };
            hazards.extend(is_foreign.then(|| Hazard::ForeignColumn(name.clone())));
        }
        Ok(hazards)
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
        let (wanted, held) = tokio::try_join!(source.count(&all), target.count(&all))?;
        let mut only_copies = true;
        for name in plan
            .target
            .iter()
            .flat_map(|table| &table.columns)
            .filter(|c| !c.generated)
            .map(|c| &c.def.name)
            .collect_vec()
        {
            let comes_back = mapping.target_position(name).is_some() || mapping.added.is_constant(name);
            if !comes_back && !old_key.contains(name) {
                // In a shared table, the columns of other sources are empty in these rows.
                let table = self.target().expect("the plan has it");
                only_copies &= plan.is_shared() && !self.has_values(table, &self.present_name(name)).await?;
            }
        }
        let may_delete = plan.destination.follows_deletes()
            && self.state.is_some_and(|state| !state.is_inherited())
            && plan.destination.referenced_by.is_empty()
            && plan.settings.max_delete.unwrap_or_default().allows(held.saturating_sub(wanted), held);
        let follows_rows = mapping.added.load_column.is_some() || mapping.added.deleted_column.is_some();
        Ok(!follows_rows && (held == 0 || only_copies && may_delete))
    }
}
