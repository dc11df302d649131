//! A model of a target database, for the property tests. It stands in for the server, and follows each [`Change`].

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::{Plan, Request, Standing, TablePlan};
use crate::{
    catalog::{Catalog, Column, Database, Index, KeyConstraint, Table},
    job::Job,
    problem::Refusal,
    shape::{Change, RecordVersion, Records},
    sql::{ColumnDef, ColumnName, IndexDef, ObjectName, SqlType},
    state::{ControlRow, ControlRows, HistoryRange, Property, Record, RecordPlace, ShapeHolder, SourceIdentity, State},
};

#[derive(Clone, Default)]
pub struct Target {
    schemas: Vec<String>,
    pub tables: BTreeMap<ObjectName, Table>,
    record: Option<(Record, RecordVersion)>,
    /// These are the stored states, by their control table and their database.
    states: HashMap<(ObjectName, String), State>,
    last_id: i64,
}

fn catalog(name: &str, schemas: &[String], tables: Vec<Table>) -> Catalog {
    let database = Database {
        name: name.to_owned(),
        shows_everything: true,
        has_read_committed_snapshot: true,
        ..Database::default()
    };
    Catalog::new(database, schemas.to_vec(), tables, Vec::new())
}

fn row_of(job: &Job) -> (ObjectName, String) {
    (job.control_table.clone(), job.source.database.clone())
}

impl Target {
    pub fn plan(&self, job: &Job, source: &Table) -> Result<Box<TablePlan>, Refusal> {
        let state = self.states.get(&row_of(job)).cloned();
        // The table is younger than its control row, as one that we have created is.
        let row = ControlRow {
            name: source.name.clone(),
            state,
            registered: Some(Default::default()),
            ..ControlRow::default()
        };
        let target = catalog("target", &self.schemas, self.tables.values().cloned().collect());
        let siblings = self.states.iter().filter(|(row, _)| row.0 == job.control_table && row.1 != job.source.database);
        let holders = siblings.map(|((_, database), state)| ShapeHolder {
            is_retired: false,
            database: database.clone(),
            shape: state.layout().source_shape.clone().unwrap(),
        });
        let holders = holders.collect_vec();
        let mut plan = Plan::new(&Request {
            job,
            source: &catalog(&job.source.database, &[], vec![source.clone()]),
            target: &target,
            rows: &ControlRows::new(job.control_table.clone(), vec![row]),
            records: &Records::new(&target, |_| self.record.clone().map(Ok)),
            shape_holders: &|_| holders.clone(),
            identity: &SourceIdentity::default(),
            own_tables: &[],
            published_loads: &"dbo.LoadPublished".parse().unwrap(),
            only: &[],
            without_plain_id: &[],
            columns_elsewhere: &[],
            tables_elsewhere: &[],
        })?;
        match plan.tables.remove(0).standing {
            Standing::Runnable(plan) => Ok(plan),
            Standing::Refused(why) => Err(why),
            other => unreachable!("{other:?}"),
        }
    }

    /// Commits the first `transactions` of a plan. The first has its changes, its record and its state, and each
    /// further one has a build. Fails if the record has changed since the plan was made.
    pub fn carry_out(&mut self, job: &Job, plan: &TablePlan, transactions: usize) -> Result<(), Stale> {
        if transactions == 0 {
            return Ok(());
        }
        let Some(update) = &plan.record else { return Ok(()) };
        if update.earlier.as_ref() != self.record.as_ref().map(|(_, version)| version) {
            return Err(Stale);
        }
        if plan.disagreement.is_none() {
            for change in plan.changes.in_order() {
                self.apply(change);
            }
            let state = self.states.entry(row_of(job)).or_default();
            state.admitted(plan.layout(HistoryRange::NotKept), plan.rules(0), chrono::DateTime::UNIX_EPOCH);
            for build in plan.changes.builds.iter().take(transactions - 1) {
                self.build(&build.statement);
            }
        }
        let place = RecordPlace { table: ObjectName::default(), id: uuid::Uuid::nil() };
        let revision = update.earlier.as_ref().map_or(1, |earlier| earlier.revision + 1);
        for table in update.tables() {
            let mut property = Property::new(&update.claim, &place, revision);
            if table.name != update.target.name {
                property = property.for_history_of(&update.target.name);
            }
            self.table(&table.name).properties =
                [(Property::NAME.to_owned(), serde_json::to_string(&property).unwrap())].into();
        }
        // The record goes through its stored form.
        let record = serde_json::from_str(&serde_json::to_string(&update.record).unwrap()).unwrap();
        self.record = Some((record, RecordVersion { place, version: revision, revision }));
        Ok(())
    }

    /// Panics where a server would refuse the change.
    fn apply(&mut self, change: &Change) {
        match change.clone() {
            Change::CreateSchema(schema) => self.schemas.push(schema),
            Change::CreateTable { table, columns, key, .. } => {
                self.create(&table, columns);
                self.add_key(&table, &key);
            }
            Change::IndexNewTable { table, column, .. } => self.add_index(&table, "IX", vec![column]),
            Change::AddColumn { table, column } => {
                assert!(column.nullable && self.table(&table).column(&column.name).is_none(), "{change:?}");
                let column = self.new_column(column);
                self.table(&table).columns.push(column);
            }
            Change::AlterColumn { table, from, to } => {
                self.assert_is_free(&table, &from.name, |index| index.primary || from.ty != to.ty);
                let held = self.table(&table).columns.iter_mut().find(|c| c.def.name == from.name).unwrap();
                assert_eq!(std::mem::replace(&mut held.def, to), from);
            }
            Change::RenameColumn { table, from, to } => {
                let table = self.table(&table);
                assert!(table.column(&from).is_some() && table.column(&to).is_none(), "{change:?}");
                table.rename_column(&from, &to);
                for index in &mut table.indexes {
                    index.def = IndexDef::ascending(index.columns.iter().map(ColumnName::as_str));
                }
            }
            Change::DropColumn { table, column } => {
                self.assert_is_free(&table, &column, |_| true);
                self.table(&table).columns.retain(|c| c.def.name != column);
            }
            Change::DropKey { table, .. } => self.table(&table).indexes.retain(|index| index.constraint.is_none()),
            Change::AddKey { table, key, .. } => self.add_key(&table, &key),
            Change::DropIndex { table, index } => self.drop_index(&table, &index),
            Change::CreateView { view, query } => self.create_view(&view, &query),
            Change::AlterView { view, query } => {
                self.tables.remove(&view).unwrap();
                self.create_view(&view, &query);
            }
            Change::DropView(view) => assert!(self.tables.remove(&view).is_some()),
            Change::CreateLoads(_) | Change::AddConstantToLoads { .. } | Change::IndexLoads { .. } => {}
            other => unreachable!("no plan for SQL Server has {other:?}"),
        }
    }

    fn build(&mut self, statement: &str) {
        let names = bracketed(statement);
        match (statement.split(' ').next(), &names[..]) {
            (Some("CREATE"), [index, schema, table, columns @ ..]) => {
                self.add_index(&ObjectName::new(schema, table), index, columns.iter().map_into().collect())
            }
            (Some("DROP"), [index, schema, table]) => self.drop_index(&ObjectName::new(schema, table), index),
            _ => assert!(statement.starts_with("UPDATE STATISTICS"), "{statement}"),
        }
    }

    /// Panics if an index for which `prevents_change` holds has the column. A primary key prevents any change of its
    /// columns, and other indexes prevent a change of type.
    fn assert_is_free(&mut self, table: &ObjectName, column: &ColumnName, prevents_change: impl Fn(&Index) -> bool) {
        let is_in_the_way = |index: &&Index| prevents_change(index) && index.columns.contains(column);
        let index = self.table(table).indexes.iter().find(is_in_the_way);
        assert!(index.is_none(), "{index:?} has {column}");
    }

    fn create(&mut self, name: &ObjectName, columns: Vec<ColumnDef>) {
        let columns = columns.into_iter().map(|def| self.new_column(def)).collect();
        let table = Table {
            id: self.last_id,
            name: name.clone(),
            columns,
            defined: Some(Default::default()),
            ..Table::default()
        };
        assert!(self.tables.insert(name.clone(), table).is_none());
    }

    fn create_view(&mut self, name: &ObjectName, query: &str) {
        let shown = bracketed(query.split_once(" FROM ").unwrap().0);
        self.create(name, shown.iter().map(|name| ColumnDef::nullable(name, SqlType::Int)).collect());
        self.table(name).is_view = true;
    }

    fn new_column(&mut self, def: ColumnDef) -> Column {
        self.last_id += 1;
        Column { id: self.last_id, ..def.into() }
    }

    fn add_key(&mut self, table: &ObjectName, key: &[ColumnDef]) {
        if key.is_empty() {
            return;
        }
        let table = self.table(table);
        assert!(table.constrained_key().is_empty());
        let primary = key.iter().all(|column| !column.nullable);
        assert!(!primary || key.iter().all(|column| !table.column(&column.name).unwrap().def.nullable));
        let constraint = Some(KeyConstraint { name: "PK".to_owned(), system_named: true });
        let columns = key.iter().map(|column| column.name.clone()).collect();
        table
            .indexes
            .insert(0, Index { columns, constraint, primary, unique: true, ordered: true, ..Index::default() });
    }

    fn add_index(&mut self, table: &ObjectName, name: &str, columns: Vec<ColumnName>) {
        let table = self.table(table);
        assert!(columns.iter().all(|name| table.column(name).is_some()), "{columns:?}");
        assert!(name.starts_with("IX") || table.indexes.iter().all(|index| index.name != name));
        let def = IndexDef::ascending(columns.iter().map(ColumnName::as_str));
        table.indexes.push(Index { name: name.to_owned(), def, columns, ..Index::default() });
    }

    fn drop_index(&mut self, table: &ObjectName, name: &str) {
        let indexes = &mut self.table(table).indexes;
        indexes.remove(indexes.iter().position(|index| index.name == name).unwrap());
    }

    fn table(&mut self, name: &ObjectName) -> &mut Table {
        self.tables.get_mut(name).unwrap()
    }

    /// Lists the columns of all tables. No id is used twice, so it stands for a column's values.
    pub fn columns(&self) -> impl Iterator<Item = (i64, &ColumnDef)> {
        self.tables.values().filter(|table| !table.is_view).flat_map(|table| &table.columns).map(|c| (c.id, &c.def))
    }

    /// Describes the columns and the indexes of each table and view, in an order that does not depend on their age.
    pub fn shape(&self) -> Vec<String> {
        let describe = |table: &Table| {
            let columns = table.columns.iter().map(|c| c.def.declaration()).sorted().join(", ");
            let key = table.constrained_key().iter().sorted().join(", ");
            let others = table.indexes.iter().filter(|index| index.constraint.is_none());
            format!(
                "{} ({columns}) KEY ({key}) {:?}",
                table.name,
                others.map(|index| &index.columns).sorted().collect_vec()
            )
        };
        self.tables.values().map(describe).collect()
    }
}

/// Another source has changed the target's record since the plan was made.
#[derive(Debug)]
pub struct Stale;

fn bracketed(sql: &str) -> Vec<String> {
    sql.split('[').skip(1).map(|rest| rest.split_once(']').unwrap().0.to_owned()).collect()
}
