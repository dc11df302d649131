//! Gives a target that fits its source what reports need: its storage, its indexes and its view.

use itertools::Itertools;

use super::{
    Fit, Fitting, KeyChange,
    indexes::{self, Indexing},
    storage::{self, Rebuilding},
    views::Publishing,
};
use crate::{
    job::Indexes,
    plan::guards::Refusal,
    sql::{
        Compression, ObjectName,
        build::{self, Manner},
        same_name,
    },
    state::{Filling, Reporting, State, View},
};

impl Fitting<'_> {
    /// `loads` is the name of `LoadPublished`.
    pub fn furnish(&self, fit: &mut Fit, state: Option<&State>, loads: &ObjectName) -> Result<Reporting, Refusal> {
        let storage = self.follow_storage(fit)?;
        let view = self.view(fit, state)?;
        let indexes = self.follow_indexes(fit, state, storage.is_some(), view.as_ref());
        if !self.builds {
            fit.changes.builds.clear();
        }
        let publishing = Publishing {
            catalog: self.catalog,
            loads,
            mapping: &fit.mapping,
            target: fit.target.as_ref(),
            histories: &fit.histories,
            own: view.as_ref(),
            earlier: self.earlier.and_then(|layout| layout.reporting.view.as_ref()),
            neighbours: self.neighbours,
        };
        publishing.follow(&mut fit.changes)?;
        let wishes = [self.settings.storage.is_some(), self.settings.indexes.is_some(), view.is_some()];
        match fit.changes.statements().next().filter(|_| !self.settings.creates() && wishes.contains(&true)) {
            Some(change) => {
                Err(Refusal::with_fix("the target has to change, and create = false; set it to true, or", change))
            }
            None => Ok(Reporting { indexes, storage, view }),
        }
    }

    /// A paused build lets no other statement change the table's definition, and some writes have to.
    fn best_manner(&self, fit: &Fit) -> Manner {
        let Some(table) = &fit.target else { return Manner::Resumable };
        let has_keys = self.catalog.foreign_keys.iter().any(|key| [&key.child, &key.parent].contains(&&table.name));
        if has_keys || !table.triggers.is_empty() || table.partitioned_on.is_some() {
            Manner::Online
        } else {
            Manner::Resumable
        }
    }

    /// Returns the storage that the job has a say on. One that it has set is taken back with the setting.
    fn follow_storage(&self, fit: &mut Fit) -> Result<Option<Compression>, Refusal> {
        let stated = storage::wanted(self.settings, self.source);
        if stated == Some(Compression::Columnstore) {
            storage::refuse_unfit_columns(fit.mapping.columns.iter().map(|c| &c.target))?;
        }
        let earlier =
            self.neighbours.fleet().map(|claim| &claim.reporting).or(self.earlier.map(|layout| &layout.reporting));
        let was_set = earlier.is_some_and(|reporting| reporting.storage.is_some());
        let Some((table, wanted)) =
            fit.target.as_ref().filter(|_| self.builds).zip(stated.or(was_set.then_some(Compression::None)))
        else {
            return Ok(stated);
        };
        let mut others = self.neighbours.active().filter_map(|claim| Some((claim, claim.reporting.storage?)));
        if let Some((claim, theirs)) = others.find(|&(_, theirs)| theirs != wanted) {
            let remark =
                format!("its storage stays as it is, since the job of {} wants it to be {theirs}", claim.control_table);
            fit.changes.remarks.extend(stated.map(|_| remark));
            return Ok(stated);
        }
        // A key that this run replaces has a name that is not yet known, so the next run sees to the storage.
        if fit.key_change == KeyChange::None && fit.changes.builds.is_empty() {
            let (database, has_own_key, best) = (&self.catalog.database, fit.has_own_key, self.best_manner(fit));
            Rebuilding { table, database, has_own_key, best }.to(wanted, &mut fit.changes)?;
        }
        Ok(stated.or((table.compression != wanted).then_some(wanted)))
    }

    /// Returns the tags of the indexes that other jobs have to leave alone.
    fn follow_indexes(
        &self,
        fit: &mut Fit,
        state: Option<&State>,
        compresses: bool,
        view: Option<&View>,
    ) -> Vec<String> {
        let follows_source = self.settings.indexes == Some(Indexes::Source);
        let is_published = view.is_some() || self.neighbours.active().any(|claim| claim.reporting.view.is_some());
        let tested = fit.mapping.added.columns().filter(|_| is_published).collect_vec();
        let on_target = match follows_source {
            true => indexes::of_source(self.source, &fit.mapping, &tested, self.settings, &mut fit.changes),
            false => Vec::new(),
        };
        let on_history = Vec::from_iter(view.and_then(|_| indexes::of_history(&fit.mapping)));
        let (held, database) = (self.catalog.table(self.name), &self.catalog.database);
        let spared = self
            .neighbours
            .active()
            .chain(self.neighbours.fleet().filter(|_| !self.builds))
            .flat_map(|claim| &claim.reporting.indexes)
            .collect_vec();
        let is_disputed = self.neighbours.active().any(|claim| claim.reporting.storage.is_some());
        let is_columnstore = [held.map(|table| table.compression), storage::wanted(self.settings, self.source)]
            .contains(&Some(Compression::Columnstore));
        let target = Indexing {
            name: self.name,
            held,
            database,
            wanted: &on_target,
            spared: &spared,
            // Not every release builds online on a columnstore.
            best: if is_columnstore { Manner::Offline } else { self.best_manner(fit) },
            compresses: compresses && !is_disputed,
        };
        let first = fit.changes.builds.len();
        target.follow(&mut fit.changes);
        // The catalog does not show that statistics are owed, but then the last run owed one build more than it shows.
        let is_first_load = state.is_none_or(|state| !state.is_loaded())
            || state.is_some_and(|state| state.builds_owed() > fit.changes.builds.len());
        if follows_source && is_first_load && database.dialect.updates_statistics() {
            fit.changes.builds.insert(first, build::update_statistics(self.name).into());
        }

        let own_history = fit.mapping.added.history.as_ref().map(|history| &history.table);
        for name in fit.histories.iter().map(|table| &table.name).chain(own_history).unique() {
            let held = self.catalog.table(name);
            let history =
                Indexing { name, held, wanted: &on_history, best: Manner::Resumable, compresses: false, ..target };
            if Some(name) == own_history {
                history.follow(&mut fit.changes)
            } else {
                _ = history.make_way(&mut fit.changes)
            }
        }
        let is_shared = !fit.mapping.added.constants.is_empty();
        on_target.iter().chain(&on_history).filter(|_| is_shared).map(|wanted| wanted.tag.clone()).collect()
    }

    fn view(&self, fit: &Fit, state: Option<&State>) -> Result<Option<View>, Refusal> {
        let Some(name) = self.settings.view_of(&self.source.name) else { return Ok(None) };
        let Some(history) = &fit.mapping.added.history else {
            return Err(
                "`publish` shows earlier versions while a run is under way; set history = \"history.*\" too".into()
            );
        };
        let fills = fit.changes.fills.iter().chain(state.iter().flat_map(|state| state.fills()));
        let is_filled =
            |name: &&String| !fills.clone().any(|fill| fill.with == Filling::Constant && same_name(&fill.column, name));
        let constants = self.shape.constants.keys().filter(is_filled).cloned().collect();
        let of_fleet =
            self.neighbours.fleet().and_then(|claim| fit.target.as_ref()?.column(claim.deleted_column.as_ref()?));
        let has_marks = fit.mapping.added.deleted_column.is_some() || of_fleet.is_some();
        Ok(Some(View { name, history: history.table.clone(), constants, has_marks }))
    }
}
