//! Starting from the rows that failed, reads all rows in their way from the source afresh, and then
//! those in the way of these, until the set is closed.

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

const MAX_WIDENED: usize = 50_000;
const MAX_BYTES: usize = 256 << 20;

/// What has to change in one table.
pub struct TableWrites {
    pub table: Attempt,
    pub upserts: Vec<Row>,
    /// Each is a row of the key columns.
    pub deletes: Vec<Row>,
    seen: HashSet<Key>,
    /// This counts the times that rows of the table were in the way of others.
    steps: u64,
}

/// The rows of a table whose `columns` have one of `values`.
struct RowLookup {
    table: usize,
    columns: Vec<usize>,
    values: Vec<Key>,
}

struct Closure<'a> {
    origin: &'a Attempt,
    /// They are sorted by their place in the plan, so parents come first.
    tables: BTreeMap<usize, TableWrites>,
    queue: VecDeque<RowLookup>,
    /// What is in the way and cannot be moved.
    obstacles: Vec<Problem>,
    bytes: usize,
}

pub struct Tangle {
    /// Parents come first.
    pub changes: Vec<TableWrites>,
    /// These messages name what is in the way and cannot be moved.
    pub obstacles: Vec<Problem>,
}

pub async fn gather(origin: &Attempt, columns: &[usize], values: Vec<Key>) -> Result<Tangle> {
    let queue = VecDeque::from([RowLookup { table: origin.index, columns: columns.to_vec(), values }]);
    let mut closure = Closure { origin, tables: BTreeMap::new(), queue, obstacles: Vec::new(), bytes: 0 };
    while let Some(wanted) = closure.queue.pop_front() {
        closure.add(wanted).await?;
    }
    let changes = closure.tables.into_values().filter(|c| !c.upserts.is_empty() || !c.deletes.is_empty()).collect();
    Ok(Tangle { changes, obstacles: closure.obstacles })
}

impl Closure<'_> {
    async fn add(&mut self, RowLookup { table: index, columns, mut values }: RowLookup) -> Result<()> {
        let table = self.origin.relative(index);
        let mapping = table.to.mapping.clone();
        if let Some(changes) = self.tables.get(&index).filter(|_| columns == mapping.key) {
            values.retain(|key| !changes.seen.contains(key));
        }
        if values.is_empty() {
            return Ok(());
        }
        let fresh = self.fetch(&table.source(), &columns, &values).await?;
        let mut keys = fresh.iter().map(|row| mapping.key_of(row)).collect_vec();
        if columns == mapping.key {
            keys.extend(values);
        }
        let entry = || TableWrites {
            table: table.clone(),
            upserts: Vec::new(),
            deletes: Vec::new(),
            seen: HashSet::new(),
            steps: 0,
        };
        let seen = &mut self.tables.entry(index).or_insert_with(entry).seen;
        keys.retain(|key| seen.insert(key.clone()));

        let by_key =
            |rows: Vec<Row>| rows.into_iter().map(|row| (mapping.key_of(&row), row)).collect::<HashMap<_, _>>();
        let mut fresh = by_key(fresh);
        let mut held = by_key(self.fetch(&table.target(), &mapping.key, &keys).await?);
        let mut changed =
            keys.iter().map(|key| (held.remove(key), fresh.remove(key))).filter(|(old, new)| old != new).collect_vec();
        if !table.to.follows_deletes() {
            let kept = changed
                .extract_if(.., |(_, new)| new.is_none())
                .filter_map(|(old, _)| Some(mapping.key_of(&old?)))
                .collect_vec();
            if !kept.is_empty() {
                self.obstacles.push(constraints::kept_rows_in_the_way(&mapping.target, &kept));
            }
        }

        let upserts = changed.iter().filter_map(|(_, new)| new.as_ref()).collect_vec();
        for key in &table.to.references {
            self.want_parents(&table, &mapping.without_constants(key), &upserts).await?;
        }
        for unique in &table.to.unique {
            let holders = self
                .fetch(&table.target(), unique, &upserts.iter().map(|row| Key::of(row, unique)).unique().collect_vec())
                .await?;
            self.want(index, &mapping.key, holders.iter().map(|row| mapping.key_of(row)).collect());
        }
        for unique in &table.to.unique_among_marked {
            self.check_marked_holders(&table, unique, &upserts).await?;
        }
        for key in &table.to.referenced_by {
            self.want_children(&table, &mapping.without_constants(key), &changed).await?;
        }

        let changes = self.tables.entry(index).or_insert_with(entry);
        for pair in changed {
            match pair {
                (_, Some(new)) => changes.upserts.push(new),
                (Some(old), None) => changes.deletes.push(mapping.key.iter().map(|&c| old[c].clone()).collect()),
                (None, None) => {}
            }
        }
        changes.steps += 1;
        let steps = changes.steps;
        self.widen(&table, steps).await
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
        let keys = match watermark.and_then(|watermark| plan.bounds(&watermark, &survey.clock)) {
            Some(window) if steps == 2 => {
                let mut keys = table.source().keys_only().rows(&window.rows(), &all);
                keys.take(Limit::of(MAX_WIDENED, usize::MAX)).await?.iter().map(Key::whole).collect()
            }
            // The second step is the window's, so the third is the earliest.
            _ if steps == (2 + rows / 5_000).max(3) => differing_keys(table, MAX_WIDENED).await?,
            _ => Vec::new(),
        };
        // They go first, since they include the chain's next row.
        self.queue.push_front(RowLookup { table: table.index, columns: table.to.mapping.key.clone(), values: keys });
        Ok(())
    }

    /// A row that is marked as deleted keeps its unique values, unless its key is back with others.
    async fn check_marked_holders(&mut self, table: &Attempt, unique: &[usize], rows: &[&Row]) -> Result<()> {
        let mapping = &table.to.mapping;
        let values = rows.iter().map(|row| Key::of(row, unique)).unique().collect_vec();
        let holders = self.fetch(&table.target().with_marked_rows(), unique, &values).await?;
        let holders = holders.iter().map(|row| mapping.key_of(row)).collect_vec();
        let living = self.fetch(&table.source(), &mapping.key, &holders).await?;
        let living: HashSet<_> = living.iter().map(|row| mapping.key_of(row)).collect();
        let gone = holders.iter().filter(|key| !living.contains(key)).collect_vec();
        if let Some(mark) = mapping.added.deleted_column.as_ref().filter(|_| !gone.is_empty()) {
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

    /// A parent table that this run does not write can only be named.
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
    async fn want_children(
        &mut self,
        parent: &Attempt,
        key: &ForeignKey,
        changed: &[(Option<Row>, Option<Row>)],
    ) -> Result<()> {
        let Some(own) = parent.to.mapping.positions(&key.parent_columns) else { return Ok(()) };
        let value = |row: &Option<Row>| row.as_ref().map(|row| Key::of(row, &own));
        let given_up = changed
            .iter()
            .filter(|(old, new)| value(old) != value(new) && (new.is_some() || !parent.to.marks_deletes()))
            .filter_map(|(old, _)| value(old))
            .filter(|v| !v.has_null())
            .collect_vec();
        let Some((child, columns)) = self.relative(&key.child, &key.child_columns) else {
            let child = other_end(parent, &own, &key.child, &key.child_columns);
            let first = child
                .lookup(&Selection::default(), &child.mapping.key, &given_up)
                .take(Limit::of(1000, usize::MAX))
                .await?;
            let referenced = first.iter().map(Key::whole).unique().collect_vec();
            if !referenced.is_empty() {
                self.obstacles.push(constraints::still_referenced(&referenced, how_gone(parent), &key.child));
            }
            return Ok(());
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
            // They may stay as they are, because another parent has taken the value over.
            self.want(parent.index, &own, given_up);
        }
        Ok(())
    }

    /// Names the values that the source's children still reference, although no parent that is read has them.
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
        let referenced = self
            .fetch(&child.source(), columns, &lacking)
            .await?
            .iter()
            .map(|row| Key::of(row, columns))
            .unique()
            .collect_vec();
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

    /// A keyed table of this run, and where these columns are in its rows.
    fn relative(&self, table: &ObjectName, columns: &[ColumnName]) -> Option<(Attempt, Vec<usize>)> {
        let table = self.origin.relative(self.origin.run.writable(table)?);
        let columns = table.to.mapping.positions(columns).filter(|_| table.plan().is_keyed())?;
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

/// A reader for the far end of a foreign key, whose columns have the types of those at this end.
fn other_end(near: &Attempt, own: &[usize], table: &ObjectName, names: &[ColumnName]) -> Reader {
    let mut mapping = (*near.to.mapping).clone();
    mapping.key = own.to_vec();
    mapping = mapping.keys_only();
    (mapping.target, mapping.added) = (table.clone(), Default::default());
    mapping.columns.iter_mut().zip(names).for_each(|(column, name)| column.target.name = name.clone());
    Reader { mapping: mapping.into(), ..near.target() }
}
