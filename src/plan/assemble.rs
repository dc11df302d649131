//! Puts a table's plan together from its guards, its target's shape and its mode.

use itertools::Itertools;

use super::{
    PlannedMode, Request, TablePlan,
    guards::{excluded, reads},
    mode::insert_stamp,
    target::{self, TargetPlan},
};
use crate::{
    catalog::{Special, Table},
    job::Settings,
    problem::{self, Problem, Refusal},
    shape::{Destination, Diff, Neighbours, RecordUpdate, ShapeChanges},
    sql::{
        ColumnDef, ColumnMapping, ColumnName, Compression, ObjectName, Size, SqlType, TableMapping, has_subquery, quote,
    },
    state::{Claim, Filling, HistoryRange, Owner, Shaping, State},
};

impl TablePlan {
    /// `name` is the name of the target.
    pub(super) fn new(
        request: &Request,
        source: &Table,
        name: &ObjectName,
        settings: &Settings,
    ) -> Result<Self, Refusal> {
        let job = request.job;
        let database = &request.source.database;
        let row = request.rows.find(&source.name);
        // The state counts even if the target was dropped, since its history remains and has to follow a new shape.
        let stored = row.and_then(|row| row.state_of(name));
        let owner = Owner::of(job, settings, &source.name);
        let stated = Shaping::of(settings, &source.name, &Shaping::default());
        let neighbours = Neighbours::find(request.records, &owner, name, &stated, stored.map(State::layout))?;
        target::refuse_constants(request.target.table(name), &neighbours, &stated)?;
        refuse_reads(request, source, name, settings)?;

        let planned = TargetPlan::new(request, source, name, settings, &neighbours)?;
        let TargetPlan { diff, shaping, source_shape, shapes_of_job, renames, key_origin, is_created } = planned;
        let Diff { mut mapping, target, changes, key_change, earlier, histories, reporting, .. } = diff;

        let (mode, why) = choose_mode(request, source, settings, &mapping)?;
        let insert_stamp = usable_insert_stamp(request, source, settings, &mode)?;
        mapping.visible = columns_read(&mapping, &mode, insert_stamp.as_ref());
        let plain = source.plain_columns.iter().map(|plain| (plain.name.clone(), quote(source.name_of(plain))));
        mapping.expressions.extend(plain);
        mapping.expressions.extend(padded_again(&mapping, source, target.as_ref()));
        mapping.max_dop = job.limits.max_dop;
        let reads_snapshot = reads_snapshot(request, source, &mapping)?;

        let unchanged = before_changes(&mapping, request.target.table(name), &changes, stored).into();
        let deletes = settings.deletes.unwrap_or_default();
        let mut destination = Destination::new(mapping, target.as_ref(), request.target, settings.triggers, deletes)?;
        if target.is_none() && reporting.storage == Some(Compression::Columnstore) {
            destination.is_columnstore = true;
            destination.clustered_by_key = false;
        }
        let earlier_shaping = earlier.as_ref().map(|layout| layout.shaping.clone()).unwrap_or_default();
        let mut plan = Self {
            unchanged,
            destination,
            disagreement: neighbours.agree(&changes.asks, &shaping, &earlier_shaping).err(),
            record: None,
            neighbours: neighbours.apart.iter().copied().cloned().collect(),
            predecessors: neighbours.predecessors(),
            has_many_databases: neighbours.has_many_databases(),
            is_in_rounds: job.limits.round.is_some(),
            histories: histories.into_iter().map(|table| table.name).collect(),
            is_one_moment: job.snapshot,
            row_hash: database.dialect.row_hash(),
            dialect: database.dialect,
            settings: settings.clone(),
            source: source.clone(),
            reads_snapshot,
            takes_locks: !reads_snapshot && !database.has_read_committed_snapshot,
            shaping,
            source_shape,
            shapes_of_job,
            reporting,
            earlier,
            renames,
            target,
            mode,
            why,
            key_origin,
            insert_stamp,
            changes,
            key_change,
        };
        plan.record = plan.record_update(request, owner.clone(), &neighbours, is_created);
        Ok(plan)
    }

    /// Returns the target's record with this job's claim, or with only what the job asks for if other jobs disagree.
    fn record_update(
        &self,
        request: &Request,
        owner: Owner,
        neighbours: &Neighbours,
        is_created: bool,
    ) -> Option<RecordUpdate> {
        let constants = if self.has_many_databases {
            target::constants_as_written(&self.settings)
        } else {
            self.shaping.constants.clone()
        };
        if self.disagreement.is_some() {
            return neighbours.asking(request.target, constants, &self.changes.asks);
        }
        let claim = Claim {
            constants,
            shapes: self.shapes_of_job.clone(),
            ..Claim::new(owner, &self.layout(HistoryRange::Unknown))
        };
        let history = self.mapping().added.history.as_ref().map(|history| &history.table);
        // Only a shared table needs this in its record. Otherwise the job's control row shows who created the table.
        let is_created = is_created && self.is_shared();
        Some(neighbours.claiming(request.target, claim, is_created, &self.changes.renames, history))
    }
}

/// Returns the insert stamp, unless the job sets `snapshot`, or the stamp is excluded and the mode does not read it.
fn usable_insert_stamp(
    request: &Request,
    source: &Table,
    settings: &Settings,
    mode: &PlannedMode,
) -> Result<Option<ColumnDef>, Problem> {
    let Some(stamp) = insert_stamp(source, settings)? else { return Ok(None) };
    let is_read = !settings.excludes(source.name_of(stamp)) || mode.stamps().contains(stamp);
    Ok((is_read && !request.job.snapshot).then(|| stamp.clone()))
}

/// Lists the source columns that a run reads: the copied ones and the stamps.
fn columns_read(mapping: &TableMapping, mode: &PlannedMode, insert_stamp: Option<&ColumnDef>) -> Vec<ColumnName> {
    let read = mapping.columns.iter().map(|c| &c.source).chain(mode.stamps()).chain(insert_stamp);
    // A case-sensitive source can have both `a` and `A`.
    read.map(|c| &c.name).unique_by(|name| name.as_str()).cloned().collect()
}

fn refuse_reads(request: &Request, source: &Table, name: &ObjectName, settings: &Settings) -> Result<(), Refusal> {
    let target = request.target.table(name);
    if target.is_none() && !settings.creates() {
        return Err(problem::target::missing(name).into());
    }
    if request.source.database.dialect != request.target.database.dialect {
        return Err(problem::source::mixed_servers().into());
    }
    if request.job.snapshot {
        reads::refuse_without_snapshots(source, &request.source.database)?;
    }
    let state = request.rows.find(&source.name).and_then(|row| row.state.as_ref());
    if let Some(earlier) = state.and_then(|state| state.layout().source.as_ref()) {
        excluded::refuse_renamed_column(source, settings, earlier)?;
        excluded::refuse_renamed_mask(source, settings, earlier)?;
    }
    if settings.as_seen != Some(true) {
        let copied = source.columns.iter().filter(|c| !settings.excludes(&c.def.name)).collect_vec();
        reads::refuse_hidden_data(request.source, source, target, settings, &copied)?;
    }
    Ok(())
}

/// Returns the mode, and the reason for it.
fn choose_mode(
    request: &Request,
    source: &Table,
    settings: &Settings,
    mapping: &TableMapping,
) -> Result<(PlannedMode, String), Problem> {
    let is_adopted = request.rows.find(&source.name).is_some_and(|row| row.registered.is_none());
    match PlannedMode::choose(source, mapping, settings, &request.source.database, is_adopted) {
        Ok((mode, why)) if request.job.snapshot => Ok(mode.for_snapshot(why)),
        Err(problem) if request.without_plain_id.contains(&source.name) => {
            Err(problem::keys::despite_plain_id(problem))
        }
        chosen => chosen,
    }
}

/// Says whether the table is read under SNAPSHOT. Fails if it cannot be read safely either way.
fn reads_snapshot(request: &Request, source: &Table, mapping: &TableMapping) -> Result<bool, Refusal> {
    let job = request.job;
    let database = &request.source.database;
    // A view or a subquery may read another database, which may not allow snapshots.
    let mut user_sql = mapping.filter.iter().chain(mapping.expressions.iter().map(|(_, text)| text));
    let may_leave_database = source.is_view || user_sql.any(|text| has_subquery(text));
    let reads_snapshot = database.allows_snapshot
        && source.special != Some(Special::MemoryOptimized)
        && (!may_leave_database || job.snapshot);
    if job.snapshot {
        reads::refuse_repeated_sort(source, mapping)?;
    }
    if !reads_snapshot {
        reads::refuse_locking_sort(source, mapping, database)?;
    }
    Ok(reads_snapshot)
}

/// Returns the expressions that pad the source's columns which were made under `ANSI_PADDING OFF`. The target pads such
/// values, so the source has to do the same, or the sums of both sides would differ.
fn padded_again(mapping: &TableMapping, source: &Table, target: Option<&Table>) -> Vec<(ColumnName, String)> {
    let trims = |table: Option<&Table>, name: &str| table.and_then(|table| table.column(name)).is_some_and(|c| c.trims);
    let is_fixed =
        |c: &&ColumnMapping| matches!(c.source.ty, SqlType::Char(Size::Fixed(_)) | SqlType::Binary(Size::Fixed(_)));
    // In a case-sensitive source, the expression for `a` does not stand for `A`.
    let is_plain =
        |c: &&ColumnMapping| mapping.expressions.iter().all(|(name, _)| name.as_str() != c.source.name.as_str());
    let columns = mapping.columns.iter().filter(is_fixed).filter(is_plain);
    let trimmed = columns.filter(|c| trims(Some(source), &c.source.name) && !trims(target, &c.target.name));
    trimmed.map(|c| (c.source.name.clone(), format!("CAST({} AS {})", quote(&c.source.name), c.source.ty))).collect()
}

/// Returns the mapping that reads the target before `changes` are made. It has the old names of the columns, and lacks
/// the constants and the mark that the rows have yet to get.
fn before_changes(
    mapping: &TableMapping,
    target: Option<&Table>,
    changes: &ShapeChanges,
    state: Option<&State>,
) -> TableMapping {
    let mut mapping = mapping.clone();
    let has = |name: &str| target.is_some_and(|table| table.column(name).is_some());
    let fills = changes.fills.iter().chain(state.map_or(&[][..], State::fills));
    let is_unfilled = |name: &str| fills.clone().any(|fill| fill.with == Filling::Constant && fill.column == name);
    for column in mapping.columns.iter_mut().map(|c| &mut c.target).chain(&mut mapping.added.deleted_column) {
        column.name = changes.renames.old_name(&column.name);
    }
    mapping.added.constants.retain(|(column, _)| has(&column.name) && !is_unfilled(&column.name));
    if mapping.added.deleted_column.as_ref().is_some_and(|column| !has(&column.name)) {
        mapping.added.deleted_column = None;
    }
    mapping
}
