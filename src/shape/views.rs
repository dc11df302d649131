//! The views that `publish` keeps over a target and its history.
//!
//! Whichever job alters a shared table defines all of its views anew, from the record. So every job has to
//! come to the same definition.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Actual, Change, Diff, Neighbours, ShapeChanges, desired::TargetShape};
use crate::{
    catalog::{Catalog, Table},
    problem::{self, Hazard, Problem, Refusal},
    sql::{
        ColumnDef, ColumnName, ObjectName, TableMapping,
        view::{self, PublishedView},
    },
    state::{Claim, Filling, Names, State, View},
};

/// Returns the view that the job itself publishes.
pub(super) fn own(actual: &Actual, desired: &TargetShape, diff: &Diff) -> Result<Option<View>, Problem> {
    let Some(name) = desired.view.clone() else { return Ok(None) };
    let history = diff.mapping.added.history.as_ref().ok_or_else(problem::reports::needs_history)?;
    let unfinished_fills = actual.state.map_or(&[][..], State::fills);
    let fills = diff.changes.fills.iter().chain(unfinished_fills);
    let is_filled =
        |name: &&ColumnName| !fills.clone().any(|fill| fill.with == Filling::Constant && fill.column == **name);
    let constants = desired.shaping.constants.keys().filter(is_filled).cloned().collect();
    let of_databases = actual.neighbours.of_databases().and_then(|claim| claim.names.deleted_column.as_ref());
    let others_have_marks = of_databases.is_some_and(|mark| diff.column(mark).is_some());
    let has_marks = diff.mapping.added.deleted_column.is_some() || others_have_marks;
    Ok(Some(View { name, history: history.table.clone(), constants, has_marks }))
}

pub(super) fn follow(actual: &Actual, desired: &TargetShape, diff: &mut Diff) -> Result<(), Refusal> {
    let publishing = Publishing {
        catalog: actual.catalog,
        loads: actual.loads,
        mapping: &diff.mapping,
        target: diff.target.as_ref(),
        histories: &diff.histories,
        stale_columns: &desired.stale_columns,
        own: diff.reporting.view.as_ref(),
        earlier: actual.earlier_reporting().and_then(|reporting| reporting.view.as_ref()),
        of_another_target: actual.view_of_another_target,
        neighbours: actual.neighbours,
    };
    publishing.follow(&mut diff.changes)
}

/// All that the views over one target are made from.
struct Publishing<'a> {
    catalog: &'a Catalog,
    /// This is the name of `LoadPublished`.
    loads: &'a ObjectName,
    mapping: &'a TableMapping,
    /// The target and the histories have the columns that stay, under their new names.
    target: Option<&'a Table>,
    histories: &'a [Table],
    stale_columns: &'a BTreeSet<ColumnName>,
    /// This is the view that the job publishes in this run.
    own: Option<&'a View>,
    /// This is the view of the last run.
    earlier: Option<&'a View>,
    /// The last run has published this view over another `target`.
    of_another_target: Option<&'a View>,
    neighbours: &'a Neighbours<'a>,
}

impl Publishing<'_> {
    fn follow(&self, changes: &mut ShapeChanges) -> Result<(), Refusal> {
        let former = self.former_views();
        let others = self.neighbours.apart.iter().filter_map(|claim| view_of(claim)).collect_vec();
        if let Some(own) = self.own {
            let is_known = former.iter().chain(&others).any(|view| view.name.same_as(&own.name));
            self.refuse(own, is_known)?;
        }
        let wanted = self.own.into_iter().chain(others).unique_by(|view| view.name.folded()).collect_vec();
        self.drop_unused(&former, &wanted, changes);
        for view in wanted {
            self.define(view, changes);
        }
        Ok(())
    }

    /// Returns the view that the claim of the job's databases has on record.
    fn of_databases(&self) -> Option<&View> {
        self.neighbours.of_databases().and_then(view_of)
    }

    /// Lists the views that this job has published so far, and those of the jobs whose rows it takes over.
    fn former_views(&self) -> Vec<&View> {
        let mut views: Vec<&View> = Vec::new();
        views.extend(self.earlier);
        views.extend(self.of_another_target);
        views.extend(self.of_databases());
        views.extend(self.neighbours.superseded().filter_map(view_of));
        views
    }

    /// Drops the `former` views that no job wants any more. Each view that loses this job's rows is a hazard.
    fn drop_unused(&self, former: &[&View], wanted: &[&View], changes: &mut ShapeChanges) {
        let is_there = |name: &&ObjectName| self.catalog.table(name).is_some_and(|existing| existing.is_view);
        let unused =
            former.iter().map(|view| &view.name).filter(|name| wanted.iter().all(|view| !view.name.same_as(name)));
        // Where another job keeps the view, this job's rows would still leave it.
        let left =
            self.earlier.map(|view| &view.name).filter(|name| self.own.is_none_or(|own| !own.name.same_as(name)));
        let lost = unused.clone().chain(left).filter(is_there).unique_by(|name| name.folded());
        changes.hazards.extend(lost.cloned().map(Hazard::ViewDropped));
        changes.clearing.extend(unused.filter(is_there).unique().cloned().map(Change::DropView));
    }

    /// Creates or alters a view if that is due. The view of another job is only altered, when the tables change.
    fn define(&self, view: &View, changes: &mut ShapeChanges) {
        let existing = self.catalog.table(&view.name);
        let is_own = Some(view) == self.own;
        let columns = self.columns(view, changes);
        let tables_change = !changes.ddl.is_empty();
        let is_due = if is_own {
            let has_its_columns = existing.is_some_and(|existing| {
                BTreeSet::from_iter(existing.columns.iter().map(|c| &c.def.name)) == BTreeSet::from_iter(&columns)
            });
            let recorded = self.of_databases().or(self.earlier);
            tables_change || !has_its_columns || recorded != self.own
        } else {
            tables_change && existing.is_some()
        };
        if !is_due {
            return;
        }
        let Some(query) = self.query(view, &columns, changes) else { return };
        if is_own {
            changes.views.extend(self.prepare(view));
        }
        if existing.is_some() && self.catalog.database.dialect.binds_views() {
            changes.clearing.push(Change::ReleaseView(view.name.clone()));
        }
        changes.views.push(match existing {
            Some(_) => Change::AlterView { view: view.name.clone(), query },
            None => Change::CreateView { view: view.name.clone(), query },
        });
    }

    /// Lists the other jobs that publish a view of the same name, each with the view as its claim has it.
    fn publishers<'a>(&'a self, view: &'a View) -> impl Iterator<Item = (&'a Claim, &'a View)> {
        let all = self.neighbours.apart.iter().filter_map(|&claim| Some((claim, view_of(claim)?)));
        all.filter(|(_, theirs)| theirs.name.same_as(&view.name))
    }

    /// Returns the claims of the other jobs that publish this view, and the claim of this job's databases.
    fn claims_behind<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a Claim> {
        self.publishers(view).map(|(claim, _)| claim).chain(self.neighbours.of_databases())
    }

    fn history_of(&self, view: &View) -> Option<&Table> {
        self.histories.iter().find(|table| table.name.same_as(&view.history))
    }

    /// Fails if the job cannot publish its view. `is_known` says that a view of this name is on record for the target.
    fn refuse(&self, own: &View, is_known: bool) -> Result<(), Refusal> {
        let name = &own.name;
        let database = &self.catalog.database;
        if self.catalog.table(name).is_some_and(|existing| !existing.is_view || !is_known) {
            return Err(problem::reports::name_taken(name).into());
        }
        if !database.has_read_committed_snapshot {
            return Err(problem::reports::needs_row_versions(&database.name).into());
        }
        for (claim, theirs) in self.publishers(own).filter(|(claim, _)| !claim.is_retired) {
            let other = &claim.owner.control_table;
            if !theirs.history.same_as(&own.history) {
                return Err(problem::sharing::view_of_other_history(other, name, &theirs.history).into());
            }
            let constants =
                self.mapping.added.constants.iter().map(|(column, value)| (column.name.clone(), value.clone()));
            let common = constants.filter(|(name, _)| own.constants.contains(name) && theirs.constants.contains(name));
            if !claim.is_apart_from(&common.collect()) {
                return Err(problem::sharing::view_lacks_constants(other, name).into());
            }
        }
        Ok(())
    }

    /// Lists a view's columns. A view of one source has the columns that the source copies. A shared view has those of
    /// the history, which all sources write.
    fn columns(&self, view: &View, changes: &ShapeChanges) -> Vec<ColumnName> {
        let mapping = self.mapping;
        let history = self.history_of(view);
        let is_shared = self.publishers(view).next().is_some() || self.neighbours.has_many_databases();
        let is_data = |name: &&ColumnName| {
            let mut bookkeeping = self.neighbours.with_rows().flat_map(|claim| claim.names.bookkeeping());
            let is_theirs = bookkeeping.any(|theirs| changes.renames.new_name(theirs) == **name);
            let is_stale = self.stale_columns.contains(*name);
            let is_ours = mapping.added.has_column(name) && !mapping.added.is_constant(name);
            !is_theirs && !is_ours && !is_stale && history.is_some_and(|table| table.column(name).is_some())
        };
        let mut names: Vec<&ColumnName> = Vec::new();
        if is_shared && let Some(target) = self.target {
            names.extend(target.columns.iter().map(|c| &c.def.name).filter(is_data));
        }
        if Some(view) == self.own {
            names.extend(mapping.columns.iter().map(|c| &c.target.name));
            names.extend(mapping.added.constants.iter().map(|(column, _)| &column.name));
        }
        names.into_iter().unique().cloned().collect()
    }

    /// Returns `None` for the view of another job that cannot be made, since a part of it is gone.
    fn query(&self, view: &View, columns: &[ColumnName], changes: &ShapeChanges) -> Option<String> {
        let added = &self.mapping.added;
        let load_column = self.added_column(view, added.load_column.as_ref(), |names| &names.load_column, changes)?;
        let deleted_column =
            self.added_column(view, added.deleted_column.as_ref(), |names| &names.deleted_column, changes);
        let definition = PublishedView {
            name: &view.name,
            target: &self.mapping.target,
            history: &view.history,
            loads: self.loads,
            columns,
            load_column: &load_column,
            deleted_column,
            constants: self.constants(view)?,
            cast: self.catalog.database.dialect.cast_in_a_join(),
        };
        Some(definition.query())
    }

    /// Returns the name of a view's load column or mark. The job's own view uses the job's `own` column, if there is
    /// one. Otherwise `in_claim` picks the name from the first claim whose column both the target and the history have.
    fn added_column(
        &self,
        view: &View,
        own: Option<&ColumnDef>,
        in_claim: fn(&Names) -> &Option<ColumnName>,
        changes: &ShapeChanges,
    ) -> Option<ColumnName> {
        if Some(view) == self.own
            && let Some(column) = own
        {
            return Some(column.name.clone());
        }
        let history = self.history_of(view)?;
        let target = self.target?;
        let names = self.claims_behind(view).filter_map(|claim| in_claim(&claim.names).as_ref());
        names
            .map(|name| changes.renames.new_name(name))
            .filter(|name| history.column(name).is_some())
            .find_map(|name| target.column(&name))
            .map(|column| column.def.name.clone())
    }

    /// Lists the constants of all jobs that publish a view, each with whether every source has a value in it.
    /// Returns `None` if the target has lost the column of one.
    fn constants(&self, view: &View) -> Option<Vec<(&ColumnDef, bool)>> {
        let mut of_jobs = self.publishers(view).map(|(_, theirs)| theirs).collect_vec();
        if Some(view) == self.own {
            of_jobs.push(view);
        }
        let mut constants = Vec::new();
        for name in of_jobs.iter().flat_map(|job| &job.constants).unique() {
            let column = match self.mapping.added.constants.iter().find(|(column, _)| *name == column.name) {
                Some((own, _)) => own,
                None => &self.target?.column(name)?.def,
            };
            // The databases of one job take on a new constant one after the other.
            let some_may_lack_it = self
                .claims_behind(view)
                .any(|claim| claim.owner.has_many_databases() && !claim.varies_by_database(name));
            let all_jobs_have_it = of_jobs.iter().all(|job| job.constants.contains(name));
            constants.push((column, all_jobs_have_it && !some_may_lack_it));
        }
        Some(constants)
    }

    /// Returns the changes that the job's own view needs first: its schema, and `LoadPublished` with the columns and
    /// indexes for its constants.
    fn prepare(&self, view: &View) -> Vec<Change> {
        let mut changes = Vec::new();
        if !self.catalog.has_schema(&view.name.schema) {
            changes.push(Change::CreateSchema(view.name.schema.clone()));
        }
        let loads = self.catalog.table(self.loads);
        if loads.is_none() {
            changes.push(Change::CreateLoads(self.loads.clone()));
        }
        let constants = view.constants.iter().map(|name| view::constant_column(name)).collect_vec();
        for column in &constants {
            if loads.is_none_or(|table| table.column(column).is_none()) {
                changes.push(Change::AddConstantToLoads { loads: self.loads.clone(), column: column.clone() });
            }
        }
        for key in view::keys_of_loads(&constants) {
            if loads.is_none_or(|table| !table.has_index_on(&key)) {
                changes.push(Change::IndexLoads { loads: self.loads.clone(), key: key.map(ColumnName::from).into() });
            }
        }
        changes
    }
}

fn view_of(claim: &Claim) -> Option<&View> {
    claim.reporting.view.as_ref()
}
