//! What one database of a job has to know of the others. Each thing is read at most once in a run, and only if it is
//! needed.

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
    /// Some database still copies these tables. The names are in lower case.
    active: HashSet<ObjectName>,
    /// The id and the database of each retired control row, by its table's name in lower case.
    retired: HashMap<ObjectName, Vec<(i64, String)>>,
    /// This field and the next keep the answers of the methods that have their names.
    retired_rows: Mutex<HashMap<ObjectName, Vec<RetiredRows>>>,
    excepted_tables: Mutex<Option<Vec<ObjectName>>>,
    search: Mutex<Search>,
    /// For each table by its name in lower case, these are the databases that have each shape.
    shapes: std::sync::Mutex<HashMap<ObjectName, BTreeMap<ShapeId, BTreeSet<ShapeHolder>>>>,
}

/// The search for a table name that has matched nothing so far. It lists the tables of one database after the other.
#[derive(Default)]
struct Search {
    /// The databases whose tables have not been listed yet.
    unasked: Vec<String>,
    /// The tables of the databases that have been asked.
    found: HashSet<ObjectName>,
}

/// The rows that a retired database has left in a target.
#[derive(Debug, Clone)]
pub struct RetiredRows {
    pub database: String,
    pub target: String,
    pub constants: Constants,
    /// The source columns that the database has copied without an expression.
    pub plain_columns: Vec<ColumnName>,
}

impl RetiredRows {
    fn of(database: &str, state: &State) -> Self {
        let layout = state.layout();
        let plain_columns = match &layout.source {
            Some(source) => {
                source.read.keys().filter(|name| layout.shaping.expression(name).is_none()).map_into().collect()
            }
            None => Vec::new(),
        };
        Self {
            database: database.to_owned(),
            target: layout.target.clone(),
            constants: layout.shaping.constants.clone(),
            plain_columns,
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
                    let retired = siblings.retired.entry(table.name.folded()).or_default();
                    retired.push((table.control_id, database.name.clone()));
                } else {
                    siblings.active.insert(table.name.folded());
                }
            }
        }
        siblings
    }

    /// Returns one database for each shape that a table has in the databases other than `database`.
    pub fn shape_holders(&self, table: &ObjectName, database: &str) -> Vec<ShapeHolder> {
        let shapes = self.shapes.lock().expect("no panic under this lock");
        let Some(by_shape) = shapes.get(&table.folded()) else { return Vec::new() };
        by_shape
            .values()
            .filter_map(|holders| holders.iter().find(|holder| !same_name(&holder.database, database)))
            .cloned()
            .collect()
    }

    /// Notes the shape that a database's control row has just been given, in place of its earlier one.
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

    /// Says whether any database has a control row for this table that is not retired.
    pub fn any_copies(&self, table: &ObjectName) -> bool {
        self.active.contains(&table.folded())
    }

    /// Describes the rows that each database which has retired this table has left in the target.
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
        let mut cached = self.excepted_tables.lock().await;
        if let Some(tables) = &*cached {
            return Ok(tables.clone());
        }
        let tables = control.excepted_tables(target, catalog).await?;
        *cached = Some(tables.clone());
        Ok(tables)
    }

    /// Says whether any database has a table of this name. A database that cannot be opened counts as having none, and
    /// its error is reported when the command gets to that database.
    pub async fn any_has(&self, home: &Server, name: &Pattern) -> bool {
        let mut search = self.search.lock().await;
        while !search.found.iter().any(|table| name.matches(table)) {
            let Some(database) = search.unasked.pop() else { return false };
            search.found.extend(list_tables(&home.in_database(&database)).await.unwrap_or_default());
        }
        true
    }
}
