//! The plan for one table, and what follows from it. `assemble.rs` makes the plan.

use std::sync::Arc;

use chrono::TimeDelta;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::{Bounds, Deferral, KeyOrigin, PlannedMode, Stamps, guards::DeleteRules};
use crate::{
    catalog::{Index, Table},
    job::{Period, Settings},
    problem::{self, Note, Problem},
    server::{ClockReading, Dialect},
    shape::{Destination, KeyChange, RecordUpdate, ShapeChanges, statements_to_replace_key},
    sql::{ColumnDef, ColumnName, Key, ObjectName, RowHash, Side, TableMapping, read::Selection},
    state::{
        Claim, HistoryRange, Layout, Owner, Renames, Reporting, Rules, Shaping, SourceShape, SourceTable, State,
        Watermark,
    },
};

#[derive(Debug)]
pub struct TablePlan {
    pub settings: Settings,
    pub source: Table,
    /// The target, if it exists. It has its columns from before `changes`, but their new names and its new key.
    pub target: Option<Table>,
    /// These tables hold versions of the target's rows.
    pub histories: Vec<ObjectName>,
    pub destination: Destination,
    /// The mapping with which the target can be read before `changes` are made.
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
    /// These jobs may have written the same rows of the target before this job did.
    pub predecessors: Vec<Owner>,
    /// The job's other databases write the target too.
    pub has_many_databases: bool,
    /// The run is a round of `run --every`.
    pub(super) is_in_rounds: bool,
    /// The source table is read under SNAPSHOT isolation.
    pub reads_snapshot: bool,
    /// Reads of the source take locks, which its writers wait for.
    pub takes_locks: bool,
    /// The job sets `snapshot`, so the target has to equal the source at one moment.
    pub is_one_moment: bool,
    pub row_hash: RowHash,
    pub dialect: Dialect,
}

impl TablePlan {
    /// Says whether other jobs or databases may write the target, and alter it, at any time.
    pub fn is_shared(&self) -> bool {
        !self.shaping.constants.is_empty()
    }

    /// Returns what the next run has to know of this plan.
    pub fn layout(&self, history_range: HistoryRange) -> Layout {
        let columns = self.mapping().columns.iter().map(|c| c.target.name.clone()).chain(self.lost_columns().cloned());
        let left_earlier = self.earlier.as_ref().map_or(&[][..], |layout| &layout.left_columns);
        let left_columns =
            left_earlier.iter().chain(self.newly_excluded()).filter(|name| self.is_idle(name)).cloned().collect_vec();
        let shaping = self.shaping_to_store(&left_columns);
        Layout {
            target: self.mapping().target.quoted(),
            fingerprint: Some(self.fingerprint()),
            source: Some(self.source_to_store()),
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

    fn source_to_store(&self) -> SourceTable {
        let ids = self.source.columns.iter().map(|c| (c.def.name.to_string(), c.id));
        let (excluded, read) = ids.partition(|(name, _)| self.settings.excludes(name));
        SourceTable {
            object_id: self.source.id,
            altered: if self.source.is_view { self.source.defined } else { None },
            key: self.mapping().key_columns().map(|c| c.source.name.to_string()).collect(),
            read,
            excluded,
            earlier_objects: self.earlier_objects(),
        }
    }

    /// Returns the plan's shaping, together with the expressions and names of the columns that are no longer written.
    fn shaping_to_store(&self, left_columns: &[ColumnName]) -> Shaping {
        let mut shaping = Shaping { idle_expressions: Default::default(), ..self.shaping.clone() };
        let Some(Layout { shaping: earlier, .. }) = &self.earlier else { return shaping };
        let computed = earlier.idle_expressions.iter().chain(&earlier.expressions);
        let idle = computed.filter(|(name, _)| self.mapping().source_position(name).is_none());
        shaping.idle_expressions = idle.map(|(name, hash)| (name.clone(), hash.clone())).collect();
        // A column that is no longer written keeps its name, whatever `rename` says now.
        for name in self.lost_columns().chain(left_columns) {
            let source = earlier.source_name(name);
            if source != *name && self.mapping().source_position(&source).is_none() {
                shaping.renamed.insert(source, name.clone());
            }
        }
        shaping
    }

    /// Lists the ids of the source tables that have had this table's name before. Such a table may still be there under
    /// another name, with all the data that this table's settings withhold.
    fn earlier_objects(&self) -> Vec<i64> {
        const MOST: usize = 8;
        let Some(earlier) = self.earlier.as_ref().and_then(|layout| layout.source.as_ref()) else { return Vec::new() };
        if !self.settings.withholds() {
            return Vec::new();
        }
        let ids = [&earlier.object_id].into_iter().chain(&earlier.earlier_objects);
        ids.copied().filter(|&id| id != self.source.id).take(MOST).collect()
    }

    /// `rows` is the table's size at the last count.
    pub fn rules(&self, rows: u64) -> Rules {
        let least_rows = if self.mapping().has_long_values() { 100 } else { 10_000 };
        let delete_check = if self.is_one_moment { None } else { self.settings.delete_check };
        Rules {
            mode: self.mode.name(),
            is_keyed: self.is_keyed(),
            deletes: self.settings.deletes.unwrap_or_default(),
            delete_check: delete_check.unwrap_or_default(),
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

    pub fn deferral<'a>(&'a self, clock: &'a ClockReading) -> Deferral<'a> {
        let stamp_clock = self.settings.clock.unwrap_or_default();
        // Change Tracking reports a row only once, so none may be left for later.
        let insert_stamp = if self.mode.brings_deletes() { None } else { self.insert_stamp.as_ref() };
        Deferral { insert_stamp, stamp_clock, mode: &self.mode, clock }
    }

    /// Selects the rows that were inserted since `watermark`, if the table has an insert stamp.
    pub fn inserted_since(&self, watermark: &Watermark, clock: &ClockReading) -> Option<Selection> {
        let stamps =
            Stamps { columns: vec![self.insert_stamp.clone()?], clock: self.settings.clock.unwrap_or_default() };
        Some(Bounds::new(&PlannedMode::Timestamp(stamps), watermark, clock, self.settings.overlap())?.rows())
    }

    /// Returns the script with which a user can make `changes` by hand, if the target's primary key prevents them.
    pub fn script_for_changes_by_hand(&self) -> Option<String> {
        let target = self.target.as_ref()?;
        let index = target.indexes.iter().find(|index| index.primary)?;
        let statements = self.changes.ddl.iter().map(|change| change.sql(self.dialect)).collect_vec();
        Some(statements_to_replace_key(self.mapping(), target, index, &statements))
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

    /// Returns the position of a column along which a table with no key can be cut into ranges. The column leads an
    /// index of the source, the clustered one if possible, and sorts alike on both sides.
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
        self.target.as_ref().is_some_and(|table| table.indexes.iter().any(leads))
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
        if matches!(self.mode, PlannedMode::Compare | PlannedMode::Full) {
            return rows;
        }
        // Without an index on its stamps, a window is a scan.
        let window = if self.unindexed_stamps().next().is_some() { rows } else { 0 };
        // An audit of the whole table checks its keys too.
        let keys = if audit == rows { 0 } else { keys };
        window + audit + keys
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

    /// Lists the stamps that the source cannot seek on.
    pub fn unindexed_stamps(&self) -> impl Iterator<Item = &ColumnDef> {
        self.mode.stamps().iter().filter(|stamp| !self.source.has_index_led_by(&stamp.name))
    }

    /// Returns the reads that find a window's rows: a seek for each stamp, or else one scan for all.
    pub fn window_reads(&self, window: &Bounds) -> Vec<Selection> {
        if self.unindexed_stamps().next().is_none() { window.rows_by_stamp() } else { vec![window.rows()] }
    }

    /// Says whether a row that differs in these columns has a new stamp or rowversion. The answer is yes for a missing
    /// row, which has no `differing` columns, and if a stamp is not copied and so cannot be compared.
    pub fn has_new_stamp(&self, differing: Option<&[usize]>) -> bool {
        let stamps: Option<Vec<_>> =
            self.mode.stamps().iter().map(|c| self.mapping().source_position(&c.name)).collect();
        differing.zip(stamps).is_none_or(|(differing, stamps)| stamps.iter().any(|c| differing.contains(c)))
    }

    /// Says whether the target has this column, and the job does not write it.
    fn is_idle(&self, name: &str) -> bool {
        let is_written = self.mapping().target_position(name).is_some() || self.mapping().added.has_column(name);
        !is_written && self.target.as_ref().is_some_and(|target| target.column(name).is_some())
    }

    /// Lists the columns that were once copied, and that only the target still has.
    fn lost_columns(&self) -> impl Iterator<Item = &ColumnName> {
        let is_in_source =
            |name: &ColumnName| self.source.columns.iter().any(|c| name == self.settings.target_name(&c.def.name));
        let copied = self.earlier.iter().flat_map(|layout| &layout.columns);
        copied.filter(move |name| self.is_idle(name) && !is_in_source(name) && !self.newly_excluded().contains(name))
    }

    /// Lists the columns that the last run copied, and that are excluded now.
    pub fn newly_excluded(&self) -> impl Iterator<Item = &ColumnName> {
        self.earlier.iter().flat_map(move |layout| {
            let is_excluded = |name: &&ColumnName| self.settings.excludes(&layout.shaping.source_name(name));
            layout.columns.iter().filter(is_excluded).filter(move |name| self.mapping().target_position(name).is_none())
        })
    }

    pub fn notes_on_lost_columns(&self) -> impl Iterator<Item = Note> {
        self.lost_columns().map(|column| problem::notes::column_lost(column, self.source.column(column).is_some()))
    }

    /// Returns a hash that changes with anything that makes the rows copied so far incomplete.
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

    /// Lists the checks of the key that have to precede a copy. Each is the side whose rows are read, and the side by
    /// whose collation their keys are compared.
    pub fn key_checks(&self) -> Vec<(Side, Side)> {
        let mut checks = Vec::new();
        // A plain ID was checked when the plan was made.
        if self.source_key_is_unenforced() && self.key_origin != KeyOrigin::PlainId {
            checks.push((Side::Source, Side::Source));
        }
        if !self.mapping().key_columns().all(|c| c.collates_alike()) {
            checks.push((Side::Source, Side::Target));
        }
        if self.target_key_is_unenforced() && self.target.is_some() && self.key_change == KeyChange::None {
            checks.push((Side::Target, Side::Target));
        }
        checks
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
