//! Finds all rows that have to be written together. It starts from the rows that failed, reads the rows in their way
//! from the source afresh, then the rows in the way of those, and so on until no more turn up.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::{
    compare::{Comparison, Depth, TableSize},
    problem::{Problem, Refusal, constraints},
    sql::{ColumnName, ForeignKey, Key, KeyRange, ObjectName, Row, read::Selection, row_bytes},
    steps::attempt::Attempt,
    transfer::{Limit, Reader},
};

/// `Gathering::widen` adds about this many keys at most.
const MAX_WIDENED_KEYS: usize = 50_000;
/// All rows that are read for one conflict may take this much memory.
const MAX_BYTES: usize = 256 << 20;

/// At this step of a chain, the rows of the table's window are added.
const WINDOW_STEP: u64 = 2;
/// One step of a chain costs about as much as comparing this many rows.
const ROWS_PER_STEP: u64 = 5_000;

/// What has to change in one table.
pub struct TableWrites {
    pub table: Attempt,
    pub upserts: Vec<Row>,
    /// Each is a row of the key columns.
    pub deletes: Vec<Row>,
    /// These keys have been looked at already.
    seen: HashSet<Key>,
    /// This counts the times that rows of the table were in the way of others.
    steps: u64,
}

impl TableWrites {
    fn new(table: &Attempt) -> Self {
        Self { table: table.clone(), upserts: Vec::new(), deletes: Vec::new(), seen: HashSet::new(), steps: 0 }
    }
}

/// A row that differs between the two sides. A side that lacks it has `None`.
struct Difference {
    in_target: Option<Row>,
    in_source: Option<Row>,
}

/// The rows of a table whose `columns` have one of `values`.
struct RowLookup {
    table: usize,
    columns: Vec<usize>,
    values: Vec<Key>,
}

struct Gathering<'a> {
    origin: &'a Attempt,
    /// They are sorted by their place in the plan, so parents come first.
    tables: BTreeMap<usize, TableWrites>,
    queue: VecDeque<RowLookup>,
    /// These problems name what is in the way and cannot be moved.
    obstacles: Vec<Problem>,
    bytes: usize,
}

/// The rows that are in each other's way.
pub struct Tangle {
    /// Parents come first.
    pub changes: Vec<TableWrites>,
    /// These problems name what is in the way and cannot be moved.
    pub obstacles: Vec<Problem>,
}

pub async fn gather(origin: &Attempt, columns: &[usize], values: Vec<Key>) -> Result<Tangle> {
    let queue = VecDeque::from([RowLookup { table: origin.index, columns: columns.to_vec(), values }]);
    let mut gathering = Gathering { origin, tables: BTreeMap::new(), queue, obstacles: Vec::new(), bytes: 0 };
    while let Some(wanted) = gathering.queue.pop_front() {
        gathering.add(wanted).await?;
    }
    let changes = gathering.tables.into_values().filter(|c| !c.upserts.is_empty() || !c.deletes.is_empty()).collect();
    Ok(Tangle { changes, obstacles: gathering.obstacles })
}

impl Gathering<'_> {
    /// Adds those of the wanted rows that differ, and asks for the rows that are in their way.
    async fn add(&mut self, RowLookup { table: index, columns, mut values }: RowLookup) -> Result<()> {
        let table = self.origin.relative(index);
        let mapping = &table.to.mapping;
        if columns == mapping.key
            && let Some(writes) = self.tables.get(&index)
        {
            values.retain(|key| !writes.seen.contains(key));
        }
        if values.is_empty() {
            return Ok(());
        }
        let mut differences = self.new_differences(&table, &columns, values).await?;
        if !table.to.follows_deletes() {
            let gone = differences.extract_if(.., |difference| difference.in_source.is_none());
            let kept = gone.filter_map(|difference| difference.in_target).map(|row| mapping.key_of(&row)).collect_vec();
            if !kept.is_empty() {
                self.obstacles.push(constraints::kept_rows_in_the_way(&mapping.target, &kept));
            }
        }
        self.want_rows_in_the_way(&table, &differences).await?;

        let writes = self.writes_of(&table);
        for Difference { in_target, in_source } in differences {
            if let Some(row) = in_source {
                writes.upserts.push(row);
            } else if let Some(row) = in_target {
                writes.deletes.push(mapping.key.iter().map(|&c| row[c].clone()).collect());
            }
        }
        writes.steps += 1;
        let steps = writes.steps;
        self.widen(&table, steps).await
    }

    fn writes_of(&mut self, table: &Attempt) -> &mut TableWrites {
        self.tables.entry(table.index).or_insert_with(|| TableWrites::new(table))
    }

    /// Reads the wanted rows on both sides, and returns those that differ and have not been seen before.
    async fn new_differences(
        &mut self,
        table: &Attempt,
        columns: &[usize],
        values: Vec<Key>,
    ) -> Result<Vec<Difference>> {
        let mapping = &table.to.mapping;
        let source_rows = self.fetch(&table.source(), columns, &values).await?;
        let mut keys = source_rows.iter().map(|row| mapping.key_of(row)).collect_vec();
        if columns == mapping.key {
            // These include the keys that the source no longer has.
            keys.extend(values);
        }
        let seen = &mut self.writes_of(table).seen;
        keys.retain(|key| seen.insert(key.clone()));

        let by_key =
            |rows: Vec<Row>| rows.into_iter().map(|row| (mapping.key_of(&row), row)).collect::<HashMap<_, _>>();
        let mut source_rows = by_key(source_rows);
        let mut target_rows = by_key(self.fetch(&table.target(), &mapping.key, &keys).await?);
        let pairs = keys
            .iter()
            .map(|key| Difference { in_target: target_rows.remove(key), in_source: source_rows.remove(key) });
        Ok(pairs.filter(|pair| pair.in_target != pair.in_source).collect())
    }

    /// Asks for the parents that these rows need, the rows that hold their unique values, and the children that
    /// reference what they give up.
    async fn want_rows_in_the_way(&mut self, table: &Attempt, differences: &[Difference]) -> Result<()> {
        let mapping = &table.to.mapping;
        let upserts = differences.iter().filter_map(|difference| difference.in_source.as_ref()).collect_vec();
        for key in &table.to.references {
            self.want_parents(table, &mapping.without_constants(key), &upserts).await?;
        }
        for unique in &table.to.unique {
            let values = upserts.iter().map(|row| Key::of(row, unique)).unique().collect_vec();
            let holders = self.fetch(&table.target(), unique, &values).await?;
            self.want(table.index, &mapping.key, holders.iter().map(|row| mapping.key_of(row)).collect());
        }
        for unique in &table.to.unique_among_marked {
            self.check_marked_holders(table, unique, &upserts).await?;
        }
        for key in &table.to.referenced_by {
            self.want_children(table, &mapping.without_constants(key), differences).await?;
        }
        Ok(())
    }

    /// In a chain, such as `Pos = Pos + 1` on a unique column, each step finds one more row. So after a
    /// few steps, the table's changed rows are taken at once: first those of its window, and all
    /// that differ when the steps have cost about as much as comparing the table does.
    async fn widen(&mut self, table: &Attempt, steps: u64) -> Result<()> {
        let plan = table.plan();
        let survey = &table.run.survey;
        let all = KeyRange::default();
        let state = table.stored_state();
        let watermark = state.watermark().copied();
        let rows = plan.rows(&state);
        let compare_step = (WINDOW_STEP + rows / ROWS_PER_STEP).max(WINDOW_STEP + 1);
        let keys = match watermark.and_then(|watermark| plan.bounds(&watermark, &survey.clock)) {
            Some(window) if steps == WINDOW_STEP => {
                let mut keys = table.source().keys_only().rows(&window.rows(), &all);
                keys.take(Limit::of(MAX_WIDENED_KEYS, usize::MAX)).await?.iter().map(Key::whole).collect()
            }
            _ if steps == compare_step => differing_keys(table, MAX_WIDENED_KEYS).await?,
            _ => Vec::new(),
        };
        // These keys go first, since they include the chain's next row.
        self.queue.push_front(RowLookup { table: table.index, columns: table.to.mapping.key.clone(), values: keys });
        Ok(())
    }

    /// A row that is marked as deleted keeps its unique values, and so is an obstacle. If its key is back in the
    /// source, the row is asked for instead, since it may have other values there.
    async fn check_marked_holders(&mut self, table: &Attempt, unique: &[usize], rows: &[&Row]) -> Result<()> {
        let mapping = &table.to.mapping;
        let values = rows.iter().map(|row| Key::of(row, unique)).unique().collect_vec();
        let holders = self.fetch(&table.target().with_marked_rows(), unique, &values).await?;
        let holders = holders.iter().map(|row| mapping.key_of(row)).collect_vec();
        let living = self.fetch(&table.source(), &mapping.key, &holders).await?;
        let living: HashSet<_> = living.iter().map(|row| mapping.key_of(row)).collect();
        let gone = holders.iter().filter(|key| !living.contains(key)).collect_vec();
        if let Some(mark) = &mapping.added.deleted_column
            && !gone.is_empty()
        {
            let columns = unique.iter().map(|&c| &mapping.columns[c].target.name).join(", ");
            self.obstacles.push(constraints::marked_rows_hold_values(&mapping.target, gone, &columns, &mark.name));
        }
        self.want(table.index, &mapping.key, living.into_iter().collect());
        Ok(())
    }

    /// Asks for the parents that these rows need and the target lacks.
    async fn want_parents(&mut self, child: &Attempt, key: &ForeignKey, rows: &[&Row]) -> Result<()> {
        let Some(own) = child.to.mapping.positions(&key.child_columns) else { return Ok(()) };
        let mut values =
            rows.iter().map(|row| Key::of(row, &own)).filter(|value| !value.has_null()).unique().collect_vec();
        let Some((parent, columns)) = self.relative(&key.parent, &key.parent_columns) else {
            return self.check_outside_parents(child, key, &own, &values).await;
        };
        let present: HashSet<_> =
            self.fetch(&parent.target(), &columns, &values).await?.iter().map(|row| Key::of(row, &columns)).collect();
        values.retain(|value| !present.contains(value));
        if !values.is_empty() && self.fetch(&parent.source(), &columns, &values).await?.len() < values.len() {
            self.obstacles.push(constraints::parents_missing(key, &values));
        }
        self.want(parent.index, &columns, values);
        Ok(())
    }

    /// This run does not write the parent table, so the rows that it lacks can only be reported.
    async fn check_outside_parents(
        &mut self,
        child: &Attempt,
        key: &ForeignKey,
        own: &[usize],
        values: &[Key],
    ) -> Result<()> {
        let parent = other_end(child, own, &key.parent, &key.parent_columns);
        let present: HashSet<_> =
            self.fetch(&parent, &parent.mapping.key, values).await?.iter().map(Key::whole).collect();
        let missing = values.iter().filter(|value| !present.contains(value)).collect_vec();
        if !missing.is_empty() {
            self.obstacles.push(constraints::parents_not_in_run(key, missing));
        }
        Ok(())
    }

    /// Asks for the children that point at values which these rows give up.
    async fn want_children(&mut self, parent: &Attempt, key: &ForeignKey, differences: &[Difference]) -> Result<()> {
        let Some(own) = parent.to.mapping.positions(&key.parent_columns) else { return Ok(()) };
        let value = |row: &Option<Row>| row.as_ref().map(|row| Key::of(row, &own));
        let mut given_up = Vec::new();
        for Difference { in_target, in_source } in differences {
            // A row that is only marked as deleted keeps its values.
            let is_marked = in_source.is_none() && parent.to.marks_deletes();
            if let Some(old) = value(in_target)
                && !old.has_null()
                && !is_marked
                && value(in_source).as_ref() != Some(&old)
            {
                given_up.push(old);
            }
        }
        let Some((child, columns)) = self.relative(&key.child, &key.child_columns) else {
            return self.check_outside_children(parent, key, &own, &given_up).await;
        };
        if child.to.marks_deletes()
            && !parent.to.marks_deletes()
            && !self.fetch(&child.target().with_marked_rows(), &columns, &given_up).await?.is_empty()
        {
            self.obstacles.push(constraints::referenced_by_marked_rows(key));
        }
        let children = self.fetch(&child.target(), &columns, &given_up).await?;
        if !children.is_empty() {
            self.check_children_have_left(parent, &own, &child, &columns, &given_up).await?;
            self.want(
                child.index,
                &child.to.mapping.key,
                children.iter().map(|row| child.to.mapping.key_of(row)).collect(),
            );
            // The children may stay as they are, if another parent has taken the value over.
            self.want(parent.index, &own, given_up);
        }
        Ok(())
    }

    /// This run does not write the child table, so the values that it still references can only be reported.
    async fn check_outside_children(
        &mut self,
        parent: &Attempt,
        key: &ForeignKey,
        own: &[usize],
        given_up: &[Key],
    ) -> Result<()> {
        let child = other_end(parent, own, &key.child, &key.child_columns);
        let mut feed = child.lookup(&Selection::default(), &child.mapping.key, given_up);
        let first_rows = feed.take(Limit::of(1000, usize::MAX)).await?;
        let referenced = first_rows.iter().map(Key::whole).unique().collect_vec();
        if !referenced.is_empty() {
            self.obstacles.push(constraints::still_referenced(&referenced, how_gone(parent), &key.child));
        }
        Ok(())
    }

    /// Reports the values that the source's children still reference, although no parent that the job reads has them.
    async fn check_children_have_left(
        &mut self,
        parent: &Attempt,
        own: &[usize],
        child: &Attempt,
        columns: &[usize],
        values: &[Key],
    ) -> Result<()> {
        let taken_over: HashSet<_> =
            self.fetch(&parent.source(), own, values).await?.iter().map(|row| Key::of(row, own)).collect();
        let lacking = values.iter().filter(|value| !taken_over.contains(value)).cloned().collect_vec();
        let children = self.fetch(&child.source(), columns, &lacking).await?;
        let referenced = children.iter().map(|row| Key::of(row, columns)).unique().collect_vec();
        if !referenced.is_empty() {
            self.obstacles.push(constraints::referenced_by_copied_rows(
                &referenced,
                &parent.to.mapping.source,
                how_gone(parent),
                &child.to.mapping.source,
            ));
        }
        Ok(())
    }

    /// Finds the table of this run that has this target, and the positions of these columns in its rows. Returns `None`
    /// unless the table may be written and has a key.
    fn relative(&self, table: &ObjectName, columns: &[ColumnName]) -> Option<(Attempt, Vec<usize>)> {
        let table = self.origin.relative(self.origin.run.writable(table)?);
        if !table.plan().is_keyed() {
            return None;
        }
        let columns = table.to.mapping.positions(columns)?;
        Some((table, columns))
    }

    fn want(&mut self, table: usize, columns: &[usize], values: Vec<Key>) {
        if !values.is_empty() {
            self.queue.push_back(RowLookup { table, columns: columns.to_vec(), values });
        }
    }

    async fn fetch(&mut self, reader: &Reader, columns: &[usize], values: &[Key]) -> Result<Vec<Row>> {
        let rows = reader
            .lookup(&Selection::default(), columns, values)
            .take(Limit { bytes: MAX_BYTES.saturating_sub(self.bytes).max(1), ..Limit::NONE })
            .await?;
        self.bytes += rows.iter().map(row_bytes).sum::<usize>();
        if self.bytes >= MAX_BYTES {
            bail!(Refusal::from(constraints::too_many_bytes(MAX_BYTES >> 20, &reader.mapping.target)));
        }
        Ok(rows)
    }
}

fn how_gone(table: &Attempt) -> &'static str {
    if table.to.mapping.filter.is_some() {
        "left out by its `where`, or gone from the source"
    } else {
        "gone from the source"
    }
}

/// Collects the keys of the rows that have to change, until there are more than `most`.
pub async fn differing_keys(table: &Attempt, most: usize) -> Result<Vec<Key>> {
    let size = TableSize::of(table.stored_state().rules());
    let comparison =
        Comparison::new(table.source(), table.target(), Depth::Rows(table.plan().row_hash), KeyRange::default(), size);
    comparison.differing_keys(table.to.follows_deletes(), most).await
}

/// Returns a reader for the far end of a foreign key, whose columns have the types of those at the near end.
fn other_end(near: &Attempt, own: &[usize], table: &ObjectName, names: &[ColumnName]) -> Reader {
    let mut mapping = (*near.to.mapping).clone();
    mapping.key = own.to_vec();
    mapping = mapping.keys_only();
    mapping.target = table.clone();
    mapping.added = Default::default();
    for (column, name) in mapping.columns.iter_mut().zip(names) {
        column.target.name = name.clone();
    }
    Reader { mapping: mapping.into(), ..near.target() }
}
