//! Erases rows and versions from the targets, children first, and then gives up the claims on those targets.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use itertools::Itertools;
use petgraph::{algo::tarjan_scc, graphmap::DiGraphMap};

use crate::{
    catalog::Catalog,
    control::{Alters, Control, RecordWrite, TargetLock, adopt_claims, read_records},
    problem::{self, Problem},
    report::Terminal,
    server::{Error, Server, retrying, scalar},
    shape::{Erasure, Holding, Leaving, RecordEnd},
    sql::{ColumnName, ForeignKey, ObjectName, Statement, ddl, erase::OwnedRows},
    state::State,
    transfer::MAX_LIVE_ROWS,
};

/// Another job may change a shared table's record just before we do.
const MOST_PLANS: usize = 20;

pub struct Eraser<'a> {
    pub leaving: &'a Leaving<'a>,
    pub target: &'a Server,
    pub terminal: &'a Terminal,
}

/// What erasing would do.
#[derive(Default)]
pub struct Estimate {
    /// What would be erased, by the id of each control row.
    pub counts: HashMap<i64, Counts>,
    /// The tables and views that would be dropped.
    pub dropped: Vec<ObjectName>,
    /// Each refusal comes with the id of the control row that cannot be forgotten.
    pub refusals: Vec<(i64, Problem)>,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The rows in the target.
    pub rows: u64,
    /// The rows in the target's histories.
    pub versions: u64,
}

impl Eraser<'_> {
    async fn plan(&self, catalog: &Catalog) -> Result<Erasure> {
        let mut records = read_records(self.target, catalog).await?;
        if self.leaving.rows.iter().flat_map(|row| &row.state).any(State::is_adopted) {
            adopt_claims(&mut records, self.target, catalog, |_| true).await?;
        }
        Ok(Erasure::plan(self.leaving, &records, catalog))
    }

    async fn count(&self, rows: &OwnedRows) -> Result<u64> {
        Ok(self.target.connect().await?.value(rows.count()).await?)
    }

    async fn has_result(&self, query: Statement) -> Result<bool> {
        let ask = || async { Ok(self.target.connect().await?.maybe_row(query.clone()).await?.is_some()) };
        retrying(self.leaving.job.limits.retries, "forget", ask).await
    }

    /// Finds out what erasing would do, and changes nothing.
    pub async fn estimate(&self, catalog: &Catalog) -> Result<Estimate> {
        let erasure = self.plan(catalog).await?;
        let mut estimate = Estimate { refusals: erasure.refusals.clone(), ..Estimate::default() };
        let mut erased_by_table: HashMap<&ObjectName, u64> = HashMap::new();
        let mut counted = Vec::new();
        for holding in &erasure.holdings {
            // A table's old name and its new one may both have had the same rows.
            if counted.contains(&&holding.rows) {
                continue;
            }
            counted.push(&holding.rows);
            let rows = self.count(&holding.rows).await?;
            let mut versions = 0;
            *erased_by_table.entry(&holding.rows.table).or_default() += rows;
            for history in &holding.versions {
                let count = self.count(history).await?;
                *erased_by_table.entry(&history.table).or_default() += count;
                versions += count;
            }
            let counts = estimate.counts.entry(holding.control_id).or_default();
            counts.rows += rows;
            counts.versions += versions;
            if rows > 0
                && let Some(why) = self.refusal(holding, &erasure, catalog).await?
            {
                estimate.refusals.push((holding.control_id, why));
            }
        }
        estimate.dropped.extend(erasure.views.values().flatten().cloned());
        for table in erasure.ends.iter().flat_map(|end| &end.created).filter(|table| is_unlinked(catalog, table)) {
            if erased_by_table.get(table).copied().unwrap_or(0) >= self.count(&OwnedRows::all(table)).await? {
                estimate.dropped.push(table.clone());
            }
        }
        estimate.dropped.sort();
        Ok(estimate)
    }

    async fn refusal(&self, holding: &Holding, erasure: &Erasure, catalog: &Catalog) -> Result<Option<Problem>> {
        if holding.may_have_foreign_rows {
            return Ok(Some(problem::forget::rows_from_before(&holding.rows.table)));
        }
        if !catalog.database.shows_everything {
            return Ok(Some(problem::deletes::may_cascade()));
        }
        for key in keys_referencing(catalog, &holding.rows.table) {
            let going =
                erasure.holdings.iter().map(|other| &other.rows).filter(|rows| rows.table == key.child).collect_vec();
            if self.has_result(holding.rows.any_child_that_stays(key, &going)).await? {
                return Ok(Some(problem::forget::referenced(key)));
            }
        }
        Ok(None)
    }

    pub async fn erase(&self) -> Result<()> {
        self.with_plan(async |erasure, catalog| match erasure.refusals.first() {
            Some((_, why)) => bail!(why.clone()),
            None => self.erase_rows(erasure, catalog).await,
        })
        .await?;
        // A target with several histories needs an update for each.
        let give_up = async |erasure: &Erasure, catalog: &Catalog| {
            self.give_up_claims(erasure, catalog).await?;
            Ok(erasure.updates.is_empty())
        };
        for _ in 0..MOST_PLANS {
            if self.with_plan(give_up).await? {
                return Ok(());
            }
        }
        bail!(problem::run::target_busy())
    }

    /// Makes a plan and calls `work` with it. Starts again if another job has changed a record meanwhile.
    async fn with_plan<T>(&self, work: impl AsyncFn(&Erasure, &Catalog) -> Result<T>) -> Result<T> {
        let attempt = || async {
            let catalog = Catalog::read(self.target).await?;
            work(&self.plan(&catalog).await?, &catalog).await
        };
        for _ in 0..MOST_PLANS {
            match retrying(self.leaving.job.limits.retries, "forget", attempt).await {
                Err(error) if error.downcast_ref().is_some_and(Error::puts_off) => {}
                done => return done,
            }
        }
        bail!(problem::run::target_busy())
    }

    async fn erase_rows(&self, erasure: &Erasure, catalog: &Catalog) -> Result<()> {
        let dropped: HashSet<_> = dropped_whole(erasure, catalog).collect();
        let by_table = erasure.holdings.iter().into_group_map_by(|holding| &holding.rows.table);
        let mut graph = DiGraphMap::<&ObjectName, ()>::new();
        for &table in by_table.keys().sorted() {
            graph.add_node(table);
        }
        for key in &catalog.foreign_keys {
            if by_table.contains_key(&key.child) && by_table.contains_key(&key.parent) {
                graph.add_edge(&key.parent, &key.child, ());
            }
        }
        // Tables whose foreign keys form a cycle come together, and after all tables that reference them. Any other
        // table is a cycle of its own.
        for cycle in tarjan_scc(&graph) {
            let holdings = cycle.iter().flat_map(|table| &by_table[table]).copied().collect_vec();
            let kept = holdings.iter().copied().filter(|holding| !dropped.contains(&holding.rows.table)).collect_vec();
            self.erase_cycle(&kept, catalog).await?;
            for holding in holdings {
                for versions in holding.versions.iter().filter(|versions| !dropped.contains(&versions.table)) {
                    self.erase_versions(holding, versions).await?;
                }
            }
        }
        Ok(())
    }

    /// Empties the foreign keys among these tables as far as they allow NULL. Rows that reference each other could
    /// otherwise never be deleted, and a long chain would go one row at a time.
    async fn unlink_rows(&self, holdings: &[&Holding], catalog: &Catalog) -> Result<()> {
        for &holding in holdings {
            let within = catalog.foreign_keys.iter().filter(|key| {
                key.child == holding.rows.table && holdings.iter().any(|other| other.rows.table == key.parent)
            });
            for column in within.filter_map(|key| column_to_empty(catalog, key, &holding.rows)).collect_vec() {
                while self.batch(holding, holding.rows.empty_column(column, MAX_LIVE_ROWS)).await? > 0 {}
            }
        }
        Ok(())
    }

    async fn erase_cycle(&self, holdings: &[&Holding], catalog: &Catalog) -> Result<()> {
        self.unlink_rows(holdings, catalog).await?;
        // A delete takes only rows that no other references, so deletes in one table may free rows in another.
        let mut has_deleted = true;
        while has_deleted {
            has_deleted = false;
            for &holding in holdings {
                let delete = holding.rows.delete(&keys_referencing(catalog, &holding.rows.table), MAX_LIVE_ROWS);
                loop {
                    let deleted = self.batch(holding, delete.clone()).await?;
                    if deleted == 0 {
                        break;
                    }
                    self.terminal.add_rows(deleted);
                    has_deleted = true;
                }
            }
        }
        for holding in holdings {
            if self.has_result(holding.rows.any()).await? {
                bail!(problem::forget::rows_in_a_circle(&holding.rows.table));
            }
        }
        Ok(())
    }

    async fn erase_versions(&self, holding: &Holding, versions: &OwnedRows) -> Result<()> {
        let mut from_load = i64::from(i32::MIN);
        loop {
            let first = self.target.connect().await?.maybe_row(versions.first_end_load(from_load)).await?;
            let Some(first) = first else { return Ok(()) };
            from_load = scalar(&first[0])?;
            self.terminal.add_rows(self.batch(holding, versions.delete_versions(from_load, MAX_LIVE_ROWS)).await?);
        }
    }

    /// Runs one statement in a transaction of its own, and returns how many rows it has changed.
    async fn batch(&self, holding: &Holding, statement: Statement) -> Result<u64> {
        let lock = holding.record.clone().map(|record| TargetLock::new(self.target, &holding.rows.table, record));
        let guard = lock.as_ref().map(TargetLock::for_erasing).unwrap_or_default();
        let attempt = || async {
            let mut connection = self.target.connect().await?;
            connection.begin(&guard).await?;
            let changed = connection.value(statement.clone()).await?;
            connection.commit("").await?;
            Ok(changed)
        };
        retrying(self.leaving.job.limits.retries, &holding.rows.table, attempt).await
    }

    async fn give_up_claims(&self, erasure: &Erasure, catalog: &Catalog) -> Result<()> {
        let control = Control::of(self.leaving.job);
        let dropped = dropped_whole(erasure, catalog).collect_vec();
        let drop_views = |target: &ObjectName| erasure.views[target].iter().map(ddl::drop_view).join("");
        for update in &erasure.updates {
            let views = Some(drop_views(&update.target.name)).filter(|script| !script.is_empty());
            RecordWrite::new(&control, self.target, update, Alters::Nothing)
                .commit(self.target, views.map(Into::into))
                .await?;
        }
        for RecordEnd { target, histories, created, record } in &erasure.ends {
            let mut script = drop_views(target);
            for table in histories.iter().chain([target]).filter_map(|name| catalog.table(name)) {
                let may_go = created.contains(&table.name) && is_unlinked(catalog, &table.name);
                if may_go
                    && (dropped.contains(&&table.name) || !self.has_result(OwnedRows::all(&table.name).any()).await?)
                {
                    script += &ddl::drop_table(&table.name);
                } else {
                    script.extend(table.properties.keys().map(|name| ddl::drop_property(&table.name, name)));
                }
            }
            let lock = record.clone().map(|record| TargetLock::new(self.target, target, record));
            let mut connection = self.target.connect().await?;
            connection.begin(&lock.as_ref().map(TargetLock::for_giving_up).unwrap_or_default()).await?;
            connection.execute(script).await?;
            connection.commit("").await?;
        }
        Ok(())
    }
}

fn keys_referencing<'a>(catalog: &'a Catalog, table: &ObjectName) -> Vec<&'a ForeignKey> {
    catalog.foreign_keys.iter().filter(|key| key.parent == *table).collect()
}

/// Says whether no foreign key touches the table. A run creates no foreign key, so a table that has one is partly
/// somebody else's work, and is not dropped.
fn is_unlinked(catalog: &Catalog, table: &ObjectName) -> bool {
    catalog.foreign_keys.iter().all(|key| key.parent != *table && key.child != *table)
}

/// Lists the tables whose rows need no deleting, since all of their rows are to go and the tables are dropped.
fn dropped_whole<'a>(erasure: &'a Erasure, catalog: &'a Catalog) -> impl Iterator<Item = &'a ObjectName> {
    let owned = erasure.holdings.iter().flat_map(|holding| holding.versions.iter().chain([&holding.rows]));
    let unshared: HashSet<_> = owned.filter(|rows| rows.constants.is_empty()).map(|rows| &rows.table).collect();
    erasure
        .ends
        .iter()
        .flat_map(|end| &end.created)
        .filter(move |table| unshared.contains(table) && is_unlinked(catalog, table))
}

/// Returns a column of the foreign key that can be emptied in many rows.
fn column_to_empty<'a>(catalog: &Catalog, key: &'a ForeignKey, rows: &OwnedRows) -> Option<&'a ColumnName> {
    let table = catalog.table(&key.child)?;
    key.child_columns.iter().find(|name| {
        // Both names are the catalog's, and in a case-sensitive target `a` and `A` are two columns.
        let is_constant = rows.constants.iter().any(|(column, _)| column.name.as_str() == name.as_str());
        let is_unique = table.indexes.iter().any(|index| index.unique && !index.filtered && index.has_in_key(name));
        table.column(name).is_some_and(|column| column.def.nullable && !column.generated) && !is_constant && !is_unique
    })
}
