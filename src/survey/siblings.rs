//! What one database of a job has to know of the others. Each thing is read at most once in a run, and only if it is needed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use itertools::Itertools;
use tokio::sync::Mutex;

use crate::{
    catalog::{Catalog, list_tables},
    control::{Control, KnownDatabase},
    job::Pattern,
    server::Server,
    sql::{ColumnName, Constants, ObjectName, same_name},
    state::{ShapeHolder, ShapeId, State},
};

#[derive(Default)]
pub struct Siblings {
    /// These tables have a control row in some database.
    pub tables: HashSet<ObjectName>,
    /// Some database still copies these. The names are in lower case.
    active: HashSet<ObjectName>,
    /// These are the retired control rows with their databases, by their table's name in lower case.
    retired: HashMap<ObjectName, Vec<(i64, String)>>,
    retired_rows: Mutex<HashMap<ObjectName, Vec<RetiredRows>>>,
    excepted_tables: Mutex<Option<Vec<ObjectName>>>,
    search: Mutex<Search>,
    /// For each table by its name in lower case, these are the databases that have each shape.
    shapes: std::sync::Mutex<HashMap<ObjectName, BTreeMap<ShapeId, BTreeSet<ShapeHolder>>>>,
}

/// A look into one database after the other for a table that none has been known to have.
#[derive(Default)]
struct Search {
    unasked: Vec<String>,
    found: HashSet<ObjectName>,
}

/// The rows that a retired database has left in a target.
#[derive(Debug, Clone)]
pub struct RetiredRows {
    pub database: String,
    pub target: String,
    pub constants: Constants,
    /// It has copied these columns of the source as they were.
    pub plain_columns: Vec<ColumnName>,
}

impl RetiredRows {
    fn of(database: &str, state: &State) -> Self {
        let layout = state.layout();
        let read = layout.source.iter().flat_map(|source| source.read.keys());
        Self {
            database: database.to_owned(),
            target: layout.target.clone(),
            constants: layout.shaping.constants.clone(),
            plain_columns: read.filter(|name| layout.shaping.expression(name).is_none()).map_into().collect(),
        }
    }

    pub fn has_plain(&self, column: &ColumnName) -> bool {
        self.plain_columns.contains(column)
    }
}

impl Siblings {
    /// `online` are the names of the job's databases that can be read.
    pub fn new(known: &[KnownDatabase], online: Vec<String>) -> Self {
        let mut siblings = Self { search: Search { unasked: online, ..Search::default() }.into(), ..Self::default() };
        for database in known {
            for table in &database.tables {
                siblings.tables.insert(table.name.clone());
                if table.has_state {
                    let holder = ShapeHolder {
                        is_retired: table.is_retired,
                        database: database.name.to_lowercase(),
                        shape: table.shape.clone(),
                    };
                    let shapes = siblings.shapes.get_mut().expect("it is new").entry(table.name.folded()).or_default();
                    shapes.entry(table.shape.clone()).or_default().insert(holder);
                }
                if table.is_retired {
                    siblings
                        .retired
                        .entry(table.name.folded())
                        .or_default()
                        .push((table.control_id, database.name.clone()));
                } else {
                    siblings.active.insert(table.name.folded());
                }
            }
        }
        siblings
    }

    /// For each shape that a table has in other databases than this one, returns the first of those.
    pub fn shape_holders(&self, table: &ObjectName, database: &str) -> Vec<ShapeHolder> {
        let shapes = self.shapes.lock().expect("no panic under this lock");
        let holders = shapes.get(&table.folded()).into_iter().flat_map(BTreeMap::values);
        holders
            .filter_map(|holders| holders.iter().find(|holder| !same_name(&holder.database, database)))
            .cloned()
            .collect()
    }

    /// Takes in the shape that a database's control row now has.
    pub fn note_shape(&self, table: &ObjectName, database: &str, shape: &ShapeId) {
        let active = |shape: &ShapeId| ShapeHolder {
            is_retired: false,
            database: database.to_lowercase(),
            shape: shape.clone(),
        };
        let mut shapes = self.shapes.lock().expect("no panic under this lock");
        let shapes = shapes.entry(table.folded()).or_default();
        for (earlier, holders) in shapes.iter_mut() {
            holders.remove(&ShapeHolder { is_retired: true, ..active(earlier) });
            holders.remove(&active(earlier));
        }
        shapes.entry(shape.clone()).or_default().insert(active(shape));
    }

    pub fn any_copies(&self, table: &ObjectName) -> bool {
        self.active.contains(&table.folded())
    }

    pub async fn retired_rows(
        &self,
        control: &Control,
        target: &Server,
        table: &ObjectName,
    ) -> Result<Vec<RetiredRows>> {
        let Some(retired) = self.retired.get(&table.folded()) else { return Ok(Vec::new()) };
        let mut read = self.retired_rows.lock().await;
        if let Some(rows) = read.get(&table.folded()) {
            return Ok(rows.clone());
        }
        let mut rows = Vec::new();
        for retired in retired.chunks(200) {
            let databases: HashMap<_, _> = retired.iter().cloned().collect();
            let states = control.states(target, &databases.keys().copied().collect_vec()).await?;
            rows.extend(states.iter().map(|(id, state)| RetiredRows::of(&databases[id], state)));
        }
        rows.sort_by(|a, b| a.database.cmp(&b.database));
        read.insert(table.folded(), rows.clone());
        Ok(rows)
    }

    /// Lists the tables that a name in `except` has matched in an earlier run.
    pub async fn excepted_tables(
        &self,
        control: &Control,
        target: &Server,
        catalog: &Catalog,
    ) -> Result<Vec<ObjectName>> {
        match &mut *self.excepted_tables.lock().await {
            Some(tables) => Ok(tables.clone()),
            unread => Ok(unread.insert(control.excepted_tables(target, catalog).await?).clone()),
        }
    }

    /// Says whether any database has a table of this name now. One that cannot be opened fails by itself, and has none.
    pub async fn any_has(&self, home: &Server, name: &Pattern) -> bool {
        let mut search = self.search.lock().await;
        while !search.found.iter().any(|table| name.matches(table)) {
            let Some(database) = search.unasked.pop() else { return false };
            search.found.extend(list_tables(&home.in_database(&database)).await.unwrap_or_default());
        }
        true
    }
}
