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
    state::{Claim, Filling, Names, View},
};

/// Returns the view that the job itself publishes.
pub(super) fn own(actual: &Actual, desired: &TargetShape, diff: &Diff) -> Result<Option<View>, Problem> {
    let Some(name) = desired.view.clone() else { return Ok(None) };
    let history = diff.mapping.added.history.as_ref().ok_or_else(problem::reports::needs_history)?;
    let fills = diff.changes.fills.iter().chain(actual.state.iter().flat_map(|state| state.fills()));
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

struct Publishing<'a> {
    catalog: &'a Catalog,
    /// This is the name of `LoadPublished`.
    loads: &'a ObjectName,
    mapping: &'a TableMapping,
    /// These two have the columns that stay, under their new names.
    target: Option<&'a Table>,
    histories: &'a [Table],
    stale_columns: &'a BTreeSet<ColumnName>,
    own: Option<&'a View>,
    /// This is the view of the last run.
    earlier: Option<&'a View>,
    /// The last run has published this view over another `target`.
    of_another_target: Option<&'a View>,
    neighbours: &'a Neighbours<'a>,
}

impl Publishing<'_> {
    fn follow(&self, changes: &mut ShapeChanges) -> Result<(), Refusal> {
        let of_databases = self.neighbours.of_databases().and_then(view_of);
        let given_up = self
            .earlier
            .into_iter()
            .chain(self.of_another_target)
            .chain(of_databases)
            .chain(self.neighbours.superseded().filter_map(view_of))
            .collect_vec();
        let others = self.neighbours.apart.iter().filter_map(|claim| view_of(claim)).collect_vec();
        let views = self.own.iter().chain(&others).unique_by(|view| view.name.folded()).collect_vec();
        if let Some(own) = self.own {
            self.refuse(own, given_up.iter().chain(&others).any(|view| view.name.same_as(&own.name)))?;
        }
        let is_there = |name: &&ObjectName| self.catalog.table(name).is_some_and(|held| held.is_view);
        let unused =
            given_up.iter().map(|view| &view.name).filter(|name| views.iter().all(|view| !view.name.same_as(name)));
        // Where another job keeps the view, this job's rows would still leave it.
        let left =
            self.earlier.map(|view| &view.name).filter(|name| self.own.is_none_or(|own| !own.name.same_as(name)));
        let lost = unused.clone().chain(left).filter(is_there).unique_by(|name| name.folded());
        changes.hazards.extend(lost.cloned().map(Hazard::ViewDropped));
        changes.clearing.extend(unused.filter(is_there).unique().cloned().map(Change::DropView));

        let dialect = self.catalog.database.dialect;
        for &view in views {
            let held = self.catalog.table(&view.name);
            let is_own = Some(view) == self.own;
            let columns = self.columns(view, changes);
            let is_right = held.is_some_and(|held| {
                BTreeSet::from_iter(held.columns.iter().map(|c| &c.def.name)) == BTreeSet::from_iter(&columns)
            });
            let is_due = match is_own {
                true => !changes.ddl.is_empty() || !is_right || of_databases.or(self.earlier) != self.own,
                false => !changes.ddl.is_empty() && held.is_some(),
            };
            let Some(query) = self.query(view, &columns, changes).filter(|_| is_due) else { continue };
            if is_own {
                changes.views.extend(self.prepare(view));
            }
            if held.is_some() && dialect.binds_views() {
                changes.clearing.push(Change::ReleaseView(view.name.clone()));
            }
            changes.views.push(match held {
                Some(_) => Change::AlterView { view: view.name.clone(), query },
                None => Change::CreateView { view: view.name.clone(), query },
            });
        }
        Ok(())
    }

    fn publishers<'a>(&'a self, view: &'a View) -> impl Iterator<Item = (&'a Claim, &'a View)> {
        let all = self.neighbours.apart.iter().filter_map(|&claim| Some((claim, view_of(claim)?)));
        all.filter(|(_, theirs)| theirs.name.same_as(&view.name))
    }

    fn refuse(&self, own: &View, is_known: bool) -> Result<(), Refusal> {
        let name = &own.name;
        let database = &self.catalog.database;
        if self.catalog.table(name).is_some_and(|held| !held.is_view || !is_known) {
            return Err(problem::reports::name_taken(name).into());
        }
        if !database.versions_reads {
            return Err(problem::reports::needs_row_versions(&database.name).into());
        }
        for (claim, theirs) in self.publishers(own).filter(|(claim, _)| !claim.is_retired) {
            let constants =
                self.mapping.added.constants.iter().map(|(column, value)| (column.name.clone(), value.clone()));
            let common = constants.filter(|(name, _)| own.constants.contains(name) && theirs.constants.contains(name));
            let other = &claim.owner.control_table;
            return Err(match theirs.history.same_as(&own.history) {
                true if claim.is_apart_from(&common.collect()) => continue,
                true => problem::sharing::view_lacks_constants(other, name),
                false => problem::sharing::view_of_other_history(other, name, &theirs.history),
            }
            .into());
        }
        Ok(())
    }

    /// A view of one job has its copied columns. One that is shared has those of the history, which all jobs feed.
    fn columns(&self, view: &View, changes: &ShapeChanges) -> Vec<ColumnName> {
        let mapping = self.mapping;
        let is_own = Some(view) == self.own;
        let own =
            mapping.columns.iter().map(|c| &c.target).chain(mapping.added.constants.iter().map(|(column, _)| column));
        let own = own.map(|column| &column.name).filter(|_| is_own);
        let history = self.histories.iter().find(|table| table.name.same_as(&view.history));
        let is_shared = self.publishers(view).next().is_some() || self.neighbours.has_many_databases();
        let is_data = |name: &&ColumnName| {
            let mut bookkeeping = self.neighbours.with_rows().flat_map(|claim| claim.names.bookkeeping());
            let is_theirs = bookkeeping.any(|theirs| changes.renames.new_name(theirs) == **name);
            let is_stale = self.stale_columns.contains(*name);
            let is_ours = mapping.added.has_column(name) && !mapping.added.is_constant(name);
            !is_theirs && !is_ours && !is_stale && history.is_some_and(|table| table.column(name).is_some())
        };
        let held = self.target.iter().filter(|_| is_shared).flat_map(|table| &table.columns).map(|c| &c.def.name);
        held.filter(is_data).chain(own).unique().cloned().collect()
    }

    /// Returns `None` for the view of another job that cannot be made, since a part of it is gone.
    fn query(&self, view: &View, columns: &[ColumnName], changes: &ShapeChanges) -> Option<String> {
        let added = &self.mapping.added;
        let is_own = Some(view) == self.own;
        let history = self.histories.iter().find(|table| table.name.same_as(&view.history));
        let named = |own: &Option<ColumnDef>, theirs: fn(&Names) -> &Option<ColumnName>| {
            let theirs =
                self.publishers(view).map(|(claim, _)| claim).chain(self.neighbours.of_databases()).find_map(|claim| {
                    let name = changes.renames.new_name(theirs(&claim.names).as_ref()?);
                    history?.column(&name).and(self.target?.column(&name)).map(|c| c.def.name.clone())
                });
            own.as_ref().filter(|_| is_own).map(|column| column.name.clone()).or(theirs)
        };
        let jobs = self.publishers(view).map(|(_, theirs)| theirs).chain(self.own.filter(|_| is_own)).collect_vec();
        let constant = |name: &ColumnName| {
            let own = added.constants.iter().map(|(column, _)| column).find(|column| *name == column.name);
            let column = own.or_else(|| Some(&self.target?.column(name)?.def))?;
            // The databases of one job take on a new constant one after the other.
            let mut with_databases = self
                .publishers(view)
                .map(|(claim, _)| claim)
                .chain(self.neighbours.of_databases())
                .filter(|claim| claim.owner.has_many_databases());
            let is_late = with_databases.any(|claim| !claim.varies_by_database(name));
            Some((column, !is_late && jobs.iter().all(|job| job.constants.contains(name))))
        };
        let definition = PublishedView {
            name: &view.name,
            target: &self.mapping.target,
            history: &view.history,
            loads: self.loads,
            columns,
            load_column: &named(&added.load_column, |names| &names.load_column)?,
            deleted_column: named(&added.deleted_column, |names| &names.deleted_column),
            constants: jobs.iter().flat_map(|job| &job.constants).unique().map(constant).collect::<Option<_>>()?,
            cast: self.catalog.database.dialect.cast_in_a_join(),
        };
        Some(definition.query())
    }

    /// Creates what the job's own view stands on.
    fn prepare(&self, view: &View) -> Vec<Change> {
        let loads = self.catalog.table(self.loads);
        let schema =
            (!self.catalog.has_schema(&view.name.schema)).then(|| Change::CreateSchema(view.name.schema.clone()));
        let table = loads.is_none().then(|| Change::CreateLoads(self.loads.clone()));
        let constants = view.constants.iter().map(|name| view::constant_column(name)).collect_vec();
        let new = constants.iter().filter(|name| loads.is_none_or(|table| table.column(name).is_none()));
        let unindexed =
            view::keys_of_loads(&constants).filter(|key| loads.is_none_or(|table| !table.has_index_on(key)));
        (schema.into_iter().chain(table))
            .chain(new.map(|name| Change::AddConstantToLoads { loads: self.loads.clone(), column: name.clone() }))
            .chain(
                unindexed
                    .map(|key| Change::IndexLoads { loads: self.loads.clone(), key: key.map(ColumnName::from).into() }),
            )
            .collect()
    }
}

fn view_of(claim: &Claim) -> Option<&View> {
    claim.reporting.view.as_ref()
}
