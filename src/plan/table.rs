//! The plan for one table.

use std::sync::Arc;

use chrono::TimeDelta;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Bounds, Cut, KeyOrigin, PlannedMode, Request, Stamps,
    guards::{DeleteRules, excluded, reads},
    mode::insert_stamp,
    target::{self, TargetPlan},
};
use crate::{
    catalog::{Index, Special, Table},
    job::{Period, Settings},
    problem::{self, Note, Problem, Refusal},
    server::{ClockReading, Dialect},
    shape::{Destination, Diff, KeyChange, Neighbours, RecordUpdate, ShapeChanges, by_hand},
    sql::{
        ColumnDef, ColumnMapping, ColumnName, Compression, Key, ObjectName, RowHash, Side, Size, SqlType, TableMapping,
        has_subquery, quote, read::Selection,
    },
    state::{
        Claim, Filling, HistoryRange, Layout, Owner, Renames, Reporting, Rules, Shaping, SourceShape, SourceTable,
        State, Watermark,
    },
};

#[derive(Debug)]
pub struct TablePlan {
    pub settings: Settings,
    pub source: Table,
    /// It has its columns as they are before `changes`, but under their new names and with its new key.
    pub target: Option<Table>,
    /// These tables hold versions of the target's rows.
    pub histories: Vec<ObjectName>,
    pub destination: Destination,
    /// It reads the target before `changes`.
    pub unchanged: Arc<TableMapping>,
    pub shaping: Shaping,
    pub source_shape: SourceShape,
    /// These are the shapes of the job's databases that the plan was made for.
    pub shapes_of_job: Vec<SourceShape>,
    pub reporting: Reporting,
    /// This is the last run's layout, under the names that its columns have after `changes`.
    pub earlier: Option<Layout>,
    /// These are all renames since the last run, another job's too.
    pub renames: Renames,
    pub mode: PlannedMode,
    /// The reason for the mode.
    pub why: String,
    pub key_origin: KeyOrigin,
    pub insert_stamp: Option<ColumnDef>,
    pub changes: ShapeChanges,
    pub key_change: KeyChange,
    /// This is the target's record as it has to be after `changes`.
    pub record: Option<RecordUpdate>,
    /// Jobs that share the target have yet to agree. `record` then only has what this one asks for.
    pub disagreement: Option<Problem>,
    /// These are the claims of the other jobs that have rows in the target.
    pub neighbours: Vec<Claim>,
    /// These jobs may have written its rows before this one did.
    pub predecessors: Vec<Owner>,
    /// The job's other databases write the target too.
    pub has_many_databases: bool,
    is_in_rounds: bool,
    pub reads_snapshot: bool,
    /// Reads of the source take locks, which its writers wait for.
    pub takes_locks: bool,
    /// The job sets `snapshot`, so the target has to equal the source at one moment.
    pub is_one_moment: bool,
    pub row_hash: RowHash,
    pub dialect: Dialect,
}

impl TablePlan {
    pub(super) fn new(
        request: &Request,
        source: &Table,
        name: &ObjectName,
        settings: &Settings,
    ) -> Result<Self, Refusal> {
        let job = request.job;
        let database = &request.source.database;
        let row = request.rows.find(&source.name);
        // The history outlives a target that was dropped, and still has to follow a new shape.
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
        let is_read = |stamp: &&ColumnDef| !settings.excludes(source.name_of(stamp)) || mode.stamps().contains(stamp);
        let insert_stamp = insert_stamp(source, settings)?.filter(is_read).filter(|_| !job.snapshot).cloned();
        let read = mapping.columns.iter().map(|c| &c.source).chain(mode.stamps()).chain(&insert_stamp);
        // A case-sensitive source can have both `a` and `A`.
        mapping.visible = read.map(|c| &c.name).unique_by(|name| name.as_str()).cloned().collect();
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
            takes_locks: !reads_snapshot && !database.versions_reads,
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
        // A job that has the table to itself knows by its control row whether it has created it.
        let is_created = is_created && self.is_shared();
        Some(neighbours.claiming(request.target, claim, is_created, &self.changes.renames, history))
    }

    /// Says whether other jobs or databases may write the target, and alter it, at any time.
    pub fn is_shared(&self) -> bool {
        !self.shaping.constants.is_empty()
    }

    /// What the next run has to know of this plan.
    pub fn layout(&self, history_range: HistoryRange) -> Layout {
        let ids = self.source.columns.iter().map(|c| (c.def.name.to_string(), c.id));
        let (excluded, read) = ids.partition(|(name, _)| self.settings.excludes(name));
        let source = SourceTable {
            object_id: self.source.id,
            altered: self.source.defined.filter(|_| self.source.is_view),
            key: self.mapping().key_columns().map(|c| c.source.name.to_string()).collect(),
            read,
            excluded,
            earlier_objects: self.earlier_objects(),
        };
        let computed = self
            .earlier
            .iter()
            .flat_map(|layout| layout.shaping.idle_expressions.iter().chain(&layout.shaping.expressions));
        let idle = computed.filter(|(name, _)| self.mapping().source_position(name).is_none());
        let idle_expressions = idle.map(|(name, hash)| (name.clone(), hash.clone())).collect();
        let columns = self.mapping().columns.iter().map(|c| c.target.name.clone()).chain(self.lost_columns().cloned());
        let still_left = self.earlier.iter().flat_map(|layout| &layout.left_columns).filter(|name| self.is_idle(name));
        let left_columns =
            still_left.chain(self.newly_excluded().filter(|name| self.is_idle(name))).cloned().collect_vec();
        let mut shaping = Shaping { idle_expressions, ..self.shaping.clone() };
        // A column that is no longer written keeps its name, whatever `rename` says now.
        if let Some(earlier) = &self.earlier {
            for name in self.lost_columns().chain(&left_columns) {
                let source = earlier.shaping.source_name(name);
                if source != *name && self.mapping().source_position(&source).is_none() {
                    shaping.renamed.insert(source, name.clone());
                }
            }
        }
        Layout {
            target: self.mapping().target.quoted(),
            fingerprint: Some(self.fingerprint()),
            source: Some(source),
            source_shape: Some(self.source_shape.id.clone()),
            columns: columns.collect(),
            left_columns,
            shaping,
            history_range,
            reporting: self.reporting.clone(),
            renames_followed: None,
            masked_in_retired: None,
        }
    }

    /// A table that was swapped out may still be there under another name, with all that this one's settings withhold.
    fn earlier_objects(&self) -> Vec<i64> {
        const MOST: usize = 8;
        let earlier = self.earlier.iter().flat_map(|layout| &layout.source).filter(|_| self.settings.withholds());
        let ids = earlier.flat_map(|source| [&source.object_id].into_iter().chain(&source.earlier_objects));
        ids.copied().filter(|&id| id != self.source.id).take(MOST).collect()
    }

    /// `rows` is the table's size at the last count.
    pub fn rules(&self, rows: u64) -> Rules {
        let least_rows = if self.mapping().has_long_values() { 100 } else { 10_000 };
        Rules {
            mode: self.mode.name(),
            is_keyed: self.is_keyed(),
            deletes: self.settings.deletes.unwrap_or_default(),
            delete_check: self.settings.delete_check.filter(|_| !self.is_one_moment).unwrap_or_default(),
            audit: self.settings.audit().map(Period),
            least_rows,
            is_in_rounds: self.is_in_rounds,
            is_small: rows.max(self.source.estimated_rows) <= least_rows,
        }
    }

    pub fn delete_rules(&self, inherited: bool) -> DeleteRules<'_> {
        DeleteRules {
            table: &self.source.name,
            settings: &self.settings,
            inherited,
            may_cascade: self.destination.may_cascade(),
        }
    }

    /// Says whether the source has gone back since `watermark`, as after a restore.
    pub fn has_gone_back(&self, watermark: &Watermark, clock: &ClockReading) -> bool {
        let by_rowversion =
            matches!(self.mode, PlannedMode::RowVersion(_)) && watermark.rowversion > Some(clock.last_rowversion + 1);
        by_rowversion || watermark.is_ahead_of(clock, self.settings.overlap())
    }

    pub fn cut<'a>(&'a self, clock: &'a ClockReading) -> Cut<'a> {
        let stamp_clock = self.settings.clock.unwrap_or_default();
        // Change Tracking reports a row only once, so none may be left for later.
        Cut {
            insert_stamp: self.insert_stamp.as_ref().filter(|_| !self.mode.brings_deletes()),
            stamp_clock,
            mode: &self.mode,
            clock,
        }
    }

    /// The rows that were inserted since `watermark`, if the table has an insert stamp.
    pub fn inserted_since(&self, watermark: &Watermark, clock: &ClockReading) -> Option<Selection> {
        let stamps =
            Stamps { columns: vec![self.insert_stamp.clone()?], clock: self.settings.clock.unwrap_or_default() };
        Some(Bounds::new(&PlannedMode::Timestamp(stamps), watermark, clock, self.settings.overlap())?.rows())
    }

    /// How a user makes `changes` by hand, if the target's own key is in their way.
    pub fn changes_around_key(&self) -> Option<String> {
        let target = self.target.as_ref()?;
        let index = target.indexes.iter().find(|index| index.primary)?;
        let statements = self.changes.ddl.iter().map(|change| change.sql(self.dialect)).collect_vec();
        Some(by_hand(self.mapping(), target, index, &statements))
    }

    pub fn mapping(&self) -> &TableMapping {
        &self.destination.mapping
    }

    pub fn is_keyed(&self) -> bool {
        !self.mapping().key.is_empty()
    }

    /// Says whether the table has no key, and is compared by the hashes of its rows.
    pub fn is_bag(&self) -> bool {
        !self.is_keyed() && matches!(self.mode, PlannedMode::Compare)
    }

    /// Returns the position of a column along which a table with no key can be cut into ranges. It leads an index of the
    /// source, the clustered one if possible, and sorts alike on both sides.
    pub fn range_column(&self) -> Option<usize> {
        let indexes = self.source.indexes.iter().filter(|index| index.ordered && !index.filtered);
        let mut leading = indexes
            .sorted_by_key(|index| !index.clustered)
            .filter_map(|index| self.mapping().source_position(&index.columns[0]));
        leading.find(|&position| {
            let column = &self.mapping().columns[position];
            let is_stored = self.settings.expressions.get(&column.source.name).is_none();
            is_stored && column.source.ty == column.target.ty && column.collates_alike() && !column.is_long()
        })
    }

    /// Says whether the target can find a range of this column's values without a scan.
    pub fn target_seeks(&self, column: usize) -> bool {
        let name = &self.mapping().columns[column].target.name;
        let leads = |index: &Index| {
            let mut varying = index.columns.iter().skip_while(|name| self.mapping().added.is_constant(name));
            index.ordered && !index.filtered && varying.next() == Some(name)
        };
        self.target.iter().flat_map(|table| &table.indexes).any(leads)
    }

    pub fn bounds(&self, watermark: &Watermark, clock: &ClockReading) -> Option<Bounds> {
        Bounds::new(&self.mode, watermark, clock, self.settings.overlap())
    }

    /// Says whether an index has the order of the key. A new target gets one.
    pub fn seeks_key(&self, side: Side) -> bool {
        let table = if side == Side::Source { Some(&self.source) } else { self.target.as_ref() };
        let key = self.mapping().key_columns().map(|c| c.column(side).name.as_str()).collect_vec();
        table.is_none_or(|table| key.is_empty() || table.is_ordered_by(&key))
    }

    /// Returns about how many rows the table has.
    pub fn rows(&self, state: &State) -> u64 {
        state.rows().max(self.source.estimated_rows)
    }

    /// Estimates the rows that the source reads in a run with no changes, if runs are 30 minutes apart.
    pub fn quiet_rows(&self, rows: u64) -> u64 {
        let rules = self.rules(rows);
        let share = |period: TimeDelta| (rows as f64 * (1800.0 / period.as_seconds_f64()).min(1.0)) as u64;
        let audit = rules.audit_period().map_or(0, share);
        let keys = rules.key_period().map_or(0, share);
        match self.mode {
            PlannedMode::Compare | PlannedMode::Full => rows,
            // Without an index on its stamps, a window is a scan.
            _ => self.unindexed_stamps().next().map_or(0, |_| rows) + audit + if audit == rows { 0 } else { keys },
        }
    }

    /// Says whether the rows that the job sees on this side are all that the table has.
    pub fn sees_all_rows(&self, side: Side) -> bool {
        match side {
            Side::Source => self.mapping().filter.is_none() && !self.source.is_view && !self.source.filtered,
            Side::Target => self.mapping().added.constants.is_empty() && !self.mapping().added.marks,
        }
    }

    /// Returns the rows in each commit of a first load.
    pub fn load_batch_rows(&self, stated: Option<usize>) -> usize {
        // A columnstore compresses a batch directly only from 102,400 rows, and best as a full row group.
        stated.unwrap_or(if self.destination.is_columnstore { 1_048_576 } else { 100_000 })
    }

    /// The stamps that the source cannot seek on.
    pub fn unindexed_stamps(&self) -> impl Iterator<Item = &ColumnDef> {
        self.mode.stamps().iter().filter(|stamp| !self.source.has_index_led_by(&stamp.name))
    }

    /// The reads that find a window's rows: a seek for each stamp, or else one scan for all.
    pub fn window_reads(&self, window: &Bounds) -> Vec<Selection> {
        if self.unindexed_stamps().next().is_none() { window.rows_by_stamp() } else { vec![window.rows()] }
    }

    /// Says whether a row that differs in these columns, or is missing, has a new stamp or rowversion.
    pub fn marks_change(&self, differing: Option<&[usize]>) -> bool {
        let stamps: Option<Vec<_>> =
            self.mode.stamps().iter().map(|c| self.mapping().source_position(&c.name)).collect();
        differing.zip(stamps).is_none_or(|(differing, stamps)| stamps.iter().any(|c| differing.contains(c)))
    }

    /// Says whether the target has this column, and the job does not write it.
    fn is_idle(&self, name: &str) -> bool {
        let is_written = self.mapping().target_position(name).is_some() || self.mapping().added.has_column(name);
        !is_written && self.target.as_ref().is_some_and(|target| target.column(name).is_some())
    }

    /// Of the columns that were once copied, those that only the target still has.
    fn lost_columns(&self) -> impl Iterator<Item = &ColumnName> {
        let is_fed =
            |name: &ColumnName| self.source.columns.iter().any(|c| name == self.settings.target_name(&c.def.name));
        let copied = self.earlier.iter().flat_map(|layout| &layout.columns);
        copied.filter(move |name| self.is_idle(name) && !is_fed(name) && !self.newly_excluded().contains(name))
    }

    /// Of the columns that the last run copied, those that are excluded now.
    pub fn newly_excluded(&self) -> impl Iterator<Item = &ColumnName> {
        self.earlier.iter().flat_map(move |layout| {
            let is_excluded = |name: &&ColumnName| self.settings.excludes(&layout.shaping.source_name(name));
            layout.columns.iter().filter(is_excluded).filter(move |name| self.mapping().target_position(name).is_none())
        })
    }

    pub fn notes_on_lost_columns(&self) -> impl Iterator<Item = Note> {
        self.lost_columns().map(|column| problem::notes::column_lost(column, self.source.column(column).is_some()))
    }

    /// Changes with anything that makes the rows copied so far incomplete.
    pub fn fingerprint(&self) -> String {
        let mapping = self.mapping();
        let columns = mapping.columns.iter().map(|c| format!("{} {}", c.source.name, c.source.ty)).join(",");
        let stamps = self.mode.stamps().iter().map(|c| &c.name).join(",");
        let parts = [
            columns,
            mapping.key_names(),
            stamps,
            mapping.filter.clone().unwrap_or_default(),
            self.mode.name().to_string(),
        ];
        format!("{:016x}", xxh3_64(parts.into_iter().chain(self.shaping.fingerprint()).join("\n").as_bytes()))
    }

    /// Says whether nothing in the source keeps the key unique and not NULL.
    pub fn source_key_is_unenforced(&self) -> bool {
        let names = self.mapping().key_columns().map(|c| c.source.name.clone()).collect_vec();
        self.is_keyed()
            && (!self.source.is_unique_on(&names) || self.mapping().key_columns().any(|c| c.source.nullable))
    }

    pub fn target_key_is_unenforced(&self) -> bool {
        let mapping = self.mapping();
        let names = mapping.key_columns().map(|c| c.target.name.clone()).collect_vec();
        let enforced = match &self.target {
            Some(target) => target.is_unique_on(&names),
            None => mapping.key_columns().all(|c| c.target.ty.key_bytes().is_some()),
        };
        self.is_keyed() && !enforced
    }

    /// The keys to check before a copy: on which side, and as which side compares them.
    pub fn key_checks(&self) -> Vec<(Side, Side)> {
        let checks = [
            // A plain ID was checked when the plan was made.
            (Side::Source, Side::Source, self.source_key_is_unenforced() && self.key_origin != KeyOrigin::PlainId),
            (Side::Source, Side::Target, !self.mapping().key_columns().all(|c| c.collates_alike())),
            (
                Side::Target,
                Side::Target,
                self.target_key_is_unenforced() && self.target.is_some() && self.key_change == KeyChange::None,
            ),
        ];
        checks.into_iter().filter(|check| check.2).map(|(side, by, _)| (side, by)).collect()
    }

    /// Explains a key that one of [`Self::key_checks`] has found.
    pub fn explain_bad_key(&self, side: Side, by: Side, key: &Key) -> Problem {
        let names = self.mapping().key_names();
        match (side, by) {
            (Side::Source, Side::Source) => problem::keys::not_unique_in_source(&names, key),
            (Side::Source, Side::Target) => problem::keys::merged_by_collation(&names, key),
            (Side::Target, _) => problem::keys::not_unique_in_target(&names, key),
        }
    }

    /// Says whether the source has to evaluate any SQL of the user's.
    pub fn has_own_sql(&self) -> bool {
        self.mapping().filter.is_some() || !self.settings.expressions.is_empty()
    }
}

fn refuse_reads(request: &Request, source: &Table, name: &ObjectName, settings: &Settings) -> Result<(), Refusal> {
    let held = request.target.table(name);
    if held.is_none() && !settings.creates() {
        return Err(problem::target::missing(name).into());
    }
    if request.source.database.dialect != request.target.database.dialect {
        return Err(problem::source::mixed_servers().into());
    }
    if request.job.snapshot {
        reads::refuse_without_snapshots(source, &request.source.database)?;
    }
    if let Some(earlier) = request.rows.find(&source.name).and_then(|row| row.state.as_ref()?.layout().source.as_ref())
    {
        excluded::refuse_renamed_column(source, settings, earlier)?;
        excluded::refuse_renamed_mask(source, settings, earlier)?;
    }
    if settings.as_seen != Some(true) {
        let copied = source.columns.iter().filter(|c| !settings.excludes(&c.def.name)).collect_vec();
        reads::refuse_hidden_data(request.source, source, held, settings, &copied)?;
    }
    Ok(())
}

/// Also returns the reason for it.
fn choose_mode(
    request: &Request,
    source: &Table,
    settings: &Settings,
    mapping: &TableMapping,
) -> Result<(PlannedMode, String), Problem> {
    let is_adopted = request.rows.find(&source.name).is_some_and(|row| row.registered.is_none());
    match PlannedMode::choose(source, mapping, settings, &request.source.database, is_adopted) {
        Ok((mode, why)) if request.job.snapshot => Ok(mode.exact(why)),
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
    // Another database may not allow snapshots.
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

/// A column that was made under `ANSI_PADDING OFF` has lost its padding. Its copy has it again, and so must its sums.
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

/// The mapping without the constants that the rows have yet to get, and with the names that its columns still have.
fn before_changes(
    mapping: &TableMapping,
    target: Option<&Table>,
    changes: &ShapeChanges,
    state: Option<&State>,
) -> TableMapping {
    let mut mapping = mapping.clone();
    let has = |name: &str| target.is_some_and(|table| table.column(name).is_some());
    let fills = changes.fills.iter().chain(state.iter().flat_map(|state| state.fills()));
    let is_unfilled = |name: &str| fills.clone().any(|fill| fill.with == Filling::Constant && fill.column == name);
    for column in mapping.columns.iter_mut().map(|c| &mut c.target).chain(&mut mapping.added.deleted_column) {
        column.name = changes.renames.old_name(&column.name);
    }
    mapping.added.constants.retain(|(column, _)| has(&column.name) && !is_unfilled(&column.name));
    mapping.added.deleted_column.take_if(|column| !has(&column.name));
    mapping
}
