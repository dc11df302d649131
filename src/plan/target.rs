//! The part of a table's plan that concerns its target: the key, the shape, and what the changes to that would lose.

use itertools::Itertools;

use super::{KeyOrigin, Request, guards::excluded, key::find_key};
use crate::{
    catalog::{Column, Table},
    job::Settings,
    problem::{self, Hazard, Problem, Refusal},
    shape::{Actual, Diff, Neighbours, Shapes, Source, desired, diff, is_left_to_target, ordered_shapes},
    sql::{ColumnDef, ColumnName, Constants, ObjectName, TableMapping},
    state::{Claim, ControlRow, HistoryRange, Layout, Renames, Shaping, SourceShape, State},
};

pub(super) struct TargetPlan {
    pub diff: Diff,
    pub shaping: Shaping,
    pub source_shape: SourceShape,
    pub shapes_of_job: Vec<SourceShape>,
    /// These are all renames since the last run, another job's too.
    pub renames: Renames,
    pub key_origin: KeyOrigin,
    /// A job of ours created the target, or is about to.
    pub is_created: bool,
}

impl TargetPlan {
    /// `table` is the source table, and `name` is the name of its target.
    pub fn new(
        request: &Request,
        table: &Table,
        name: &ObjectName,
        settings: &Settings,
        neighbours: &Neighbours,
    ) -> Result<Self, Refusal> {
        let row = request.rows.find(&table.name);
        let existing = request.target.table(name);
        let state = row.and_then(|row| row.state_of(name));
        let (earlier, mut renames) = follow_renames_of_others(state, neighbours, existing);

        let columns = table.columns.iter().filter(|c| !settings.excludes(&c.def.name)).collect_vec();
        let earlier_key = match earlier.as_ref().and_then(|layout| layout.source.as_ref()) {
            Some(source) if existing.is_some() => source.key.iter().map(ColumnName::from).collect(),
            _ => Vec::new(),
        };
        let candidates = key_candidates(&columns, settings, existing);
        let try_plain_id = !request.without_plain_id.contains(&table.name);
        let (key, key_origin) = find_key(table, &candidates, settings.key.as_deref(), &earlier_key, try_plain_id)?;

        let source = Source { table, columns: &columns, key: &key };
        let (source_shape, remarks) = source.shape(settings, earlier.as_ref(), existing);
        let shapes = shapes(request, table, settings, neighbours, &source_shape);
        let desired = desired(settings, &source, &shapes)?;

        let is_created = neighbours.have_created_it()
            || existing.is_none_or(|existing| state.is_some() && row.is_some_and(|row| is_created_for(row, existing)));
        let of_another_target = if state.is_none() { row.and_then(|row| row.state.as_ref()) } else { None };
        let actual = Actual {
            catalog: request.target,
            name,
            histories: &histories(request, name, earlier.as_ref()),
            loads: request.published_loads,
            neighbours,
            is_created,
            state,
            earlier: earlier.as_ref(),
            view_of_another_target: of_another_target.and_then(|state| state.layout().reporting.view.as_ref()),
            key_has_moved: key_origin == KeyOrigin::Index && !table.is_unique_on(&earlier_key),
        };
        let mut diff = diff(&actual, &desired)?;
        diff.changes.remarks.extend(remarks);
        renames.then(&diff.changes.renames);

        add_source(&mut diff.mapping, table, settings);
        let no_shaping = Shaping::default();
        let earlier_shaping = diff.earlier.as_ref().map_or(&no_shaping, |layout| &layout.shaping);
        let shaping = Shaping::of(settings, &table.name, earlier_shaping);
        let hazards = hazards(request, table, settings, neighbours, &diff);
        diff.changes.hazards.extend(hazards);
        Ok(Self { diff, shaping, source_shape, shapes_of_job: shapes.of_job, renames, key_origin, is_created })
    }
}

/// Returns the last run's layout under the names that other jobs or databases have given its columns since, together
/// with those renames.
fn follow_renames_of_others(
    state: Option<&State>,
    neighbours: &Neighbours,
    target: Option<&Table>,
) -> (Option<Layout>, Renames) {
    let Some(state) = state else { return (None, Renames::default()) };
    let mut layout = state.layout().clone();
    let renames = neighbours.renames_since(&layout, target);
    layout.follow(&renames);
    (Some(layout), renames)
}

/// Lists the columns that can be part of the key, which are those whose values the job writes to the target.
fn key_candidates<'a>(columns: &[&'a Column], settings: &Settings, target: Option<&Table>) -> Vec<&'a ColumnDef> {
    let is_copied = |c: &&Column| !is_left_to_target(c, settings.target_name(&c.def.name), target, settings.creates());
    columns.iter().copied().filter(is_copied).map(|c| &c.def).collect()
}

/// We add a control row just before we create its target, so a target that is older than the row is not ours.
fn is_created_for(row: &ControlRow, target: &Table) -> bool {
    row.registered.zip(target.defined).is_some_and(|(registered, defined)| defined >= registered)
}

/// Gives a mapping what concerns only the source: the table's name, its `where` and its expressions.
fn add_source(mapping: &mut TableMapping, table: &Table, settings: &Settings) {
    let computed = |c: &Column| Some((c.def.name.clone(), settings.expressions.get(&c.def.name)?.0.clone()));
    mapping.source = table.name.clone();
    mapping.filter = settings.filter.as_ref().map(|filter| filter.0.clone()).filter(|text| !text.trim().is_empty());
    mapping.expressions = table.columns.iter().filter_map(computed).collect();
}

/// Gathers the shapes of all sources that write the target.
fn shapes(request: &Request, table: &Table, settings: &Settings, neighbours: &Neighbours, own: &SourceShape) -> Shapes {
    let has_many_databases = neighbours.has_many_databases();
    let others = if has_many_databases { (request.shape_holders)(&table.name) } else { Vec::new() };
    let recorded = neighbours.own_claim().map_or(&[][..], |claim| &claim.shapes);
    Shapes {
        of_job: ordered_shapes(own, &settings.database, &others, recorded),
        of_others: neighbours.shapes_of_others(&Shaping::of(settings, &table.name, &Shaping::default())),
        has_many_databases,
    }
}

/// Lists the tables that hold versions of the target's rows.
fn histories(request: &Request, target: &ObjectName, earlier: Option<&Layout>) -> Vec<Table> {
    let names =
        request.records.histories_of(target).cloned().chain(earlier.and_then(|layout| layout.shaping.history()));
    names.filter_map(|name| request.target.table(&name)).unique_by(|table| table.id).cloned().collect()
}

/// Finds what the plan would lose or let out, as far as the catalogs tell.
fn hazards(
    request: &Request,
    source: &Table,
    settings: &Settings,
    neighbours: &Neighbours,
    diff: &Diff,
) -> Vec<Hazard> {
    let mapping = &diff.mapping;
    let mut hazards = Vec::new();
    let last_run = request.rows.find(&source.name).and_then(|row| row.state.as_ref());
    if let Some(state) = last_run {
        let history = settings.history_of(&source.name);
        hazards.extend(broken_history(request, state.layout(), &mapping.target, history.as_ref()));
    }
    if let Some(earlier) = &diff.earlier {
        let now = Shaping::of(settings, &source.name, &earlier.shaping);
        hazards.extend(excluded::moved_masks(&earlier.shaping, &now, mapping));
    }
    hazards.extend(excluded::misspelt_masks(source, settings, mapping, request.target.table(&mapping.target)));
    if last_run.is_none() {
        hazards.extend(excluded::withheld_before_renaming(source, settings, request.job, request.rows));
    }
    if diff.earlier.is_none() {
        hazards.extend(neighbours.of_databases().and_then(|claim| changed_constants(claim, settings)));
    }
    hazards
}

/// Fails if the job lacks a constant without which its target takes no row.
pub(super) fn refuse_constants(
    target: Option<&Table>,
    neighbours: &Neighbours,
    stated: &Shaping,
) -> Result<(), Problem> {
    let Some(target) = target else { return Ok(()) };
    neighbours.refuse_missing_constant(target)?;
    let Some(claim) = neighbours.own_claim() else { return Ok(()) };
    let lost = claim.constants.keys().filter(|name| !stated.constants.contains_key(name));
    match lost.filter_map(|name| target.column(name)).find(|c| !c.def.nullable && !c.has_default) {
        Some(column) => Err(problem::sharing::constant_lost(&column.def.name)),
        None => Ok(()),
    }
}

/// Returns the job's constants with `{database}` still in them.
pub(super) fn constants_as_written(settings: &Settings) -> Constants {
    settings.constants.iter().map(|(name, value)| (ColumnName::lower(name), value.0.clone())).collect()
}

/// A new database has no last run to compare with, but the claim of the others shows that the constants have changed.
fn changed_constants(claim: &Claim, settings: &Settings) -> Option<Hazard> {
    let now = constants_as_written(settings);
    let has_changed = claim.constants.iter().any(|(name, value)| now.get(name) != Some(value));
    has_changed.then(|| Hazard::ConstantsChanged { earlier: Shaping::list(&claim.constants), now: Shaping::list(&now) })
}

/// Finds what keeps a history from going on. If the user has renamed the history table, that table still has our
/// property, and the history goes on under its new name.
fn broken_history(
    request: &Request,
    stored: &Layout,
    target: &ObjectName,
    history: Option<&ObjectName>,
) -> Option<Hazard> {
    if !matches!(stored.history_range, HistoryRange::Kept { .. }) {
        return None;
    }
    let earlier = stored.shaping.history()?;
    let exists = |name: &ObjectName| request.target.table(name).is_some();
    let is_claimed = |name: &ObjectName| request.target.table(name).is_some_and(|table| !table.properties.is_empty());
    let earlier_target: ObjectName = stored.target.parse().ok()?;
    match history {
        None => exists(&earlier).then_some(Hazard::HistoryOff(earlier)),
        Some(history) if !history.same_as(&earlier) && exists(&earlier) => Some(Hazard::HistoryOff(earlier)),
        Some(history) if !exists(&earlier) && !is_claimed(history) => Some(Hazard::HistoryGone(earlier)),
        Some(_) => (!earlier_target.same_as(target)).then(|| Hazard::TargetMoved(earlier_target.to_string())),
    }
}
