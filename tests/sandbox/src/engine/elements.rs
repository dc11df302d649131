//! Adding columns, indexes and constraints to a table, new or old.

use std::sync::Arc;

use sqlparser::ast::Expr;

use super::TEMPDB;
use super::constraints::Rules;
use super::define::Definer;
use crate::catalog::{
    Catalog, Check, Column, ColumnId, Counter, DefaultValue, Enforcement, ForeignKey, Index, Layout, Table, same_name,
};
use crate::compile::Compiler;
use crate::error::{Result, fail};
use crate::parse::{ColumnSpec, ColumnTraits, Elements, ForeignKeySpec, IndexRole, IndexSpec, Placement};
use crate::types::{Collation, Family, Kind, Type};

fn unnested(mut expr: &Expr) -> Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr.clone()
}

impl Definer<'_> {
    /// The rules for every row that a table already has.
    pub fn rules<'a>(&'a self, catalog: &'a Catalog, table: &'a Table) -> Rules<'a> {
        Rules { session: self.session, catalog, table, rows: "1", verb: "ALTER TABLE" }
    }

    pub fn column_type(&self, table: &Table, spec: &ColumnSpec) -> Result<Type> {
        let ty = match (spec.ty, &spec.computed) {
            (_, Some(expr)) => {
                return Ok(Compiler::for_table(self.session, table, "a").scalar(expr)?.ty);
            }
            (ty, None) => ty.unwrap_or(Kind::Int.into()),
        };
        Ok(ty.collate(match &spec.collation {
            None => self.database.collation,
            Some(_) if !ty.is_collated() => {
                fail!(447, "Expression type {ty} is invalid for COLLATE clause.")
            }
            Some(name) if same_name(name, "DATABASE_DEFAULT") => self.session.database.collation,
            Some(name) => Collation::named(name)?,
        }))
    }

    /// Changes only the definition.
    pub fn add_columns(&self, table: &mut Table, elements: &Elements) -> Result<()> {
        let primary_key =
            elements.indexes.iter().filter(|index| index.role == IndexRole::PrimaryKey).flat_map(|index| &index.key);
        // Computed columns go last, since they may refer to a column that comes after them.
        let mut specs: Vec<_> = (table.last_column_id + 1..).zip(&elements.columns).collect();
        specs.sort_by_key(|(_, spec)| spec.computed.is_some());
        for (id, spec) in specs {
            let ty = self.column_type(table, spec)?;
            let has = |test: fn(&Column) -> bool| table.columns.iter().any(test);
            if table.column(&spec.name).is_ok() {
                fail!(
                    2705,
                    "Column names in each table must be unique. Column name '{}' is specified more than once.",
                    spec.name
                );
            } else if spec.identity.is_some() && has(|column| column.identity.is_some()) {
                fail!(2744, "Multiple identity columns specified for table '{}'.", table.name());
            } else if spec.identity.is_some()
                && (spec.nullable == Some(true)
                    || ty.scale > 0
                    || !matches!(ty.family(), Family::Integer | Family::Exact))
            {
                fail!(2749, "Identity column '{}' must be a whole number that cannot be NULL.", spec.name);
            } else if ty.kind == Kind::RowVersion && has(|column| column.ty.kind == Kind::RowVersion) {
                fail!(2738, "A table can only have one timestamp column.");
            }
            let in_primary_key = primary_key.clone().any(|part| same_name(&part.column, &spec.name));
            let nullable =
                spec.nullable.unwrap_or(!in_primary_key && spec.identity.is_none() && ty.kind != Kind::RowVersion);
            table.columns.push(Column {
                identity: spec.identity.map(|(seed, step)| Arc::new(Counter { seed, step, last: None.into() })),
                computed: spec.computed.as_ref().map(unnested),
                traits: ColumnTraits { padding_off: self.session.settings.padding_off, ..spec.traits },
                ..Column::new(id, spec.name.clone(), ty, nullable)
            });
        }
        table.last_column_id += elements.columns.len() as i64;
        table.columns.sort_by_key(|column| column.id);
        for (name, column, value) in &elements.defaults {
            let column_id = table.column(column)?.id;
            let (id, name) = self.name_constraint(table, name, "DF")?;
            for column in table.columns.iter_mut().filter(|column| column.id == column_id) {
                column.default = Some(DefaultValue { id, name: name.clone(), value: unnested(value) });
                Compiler::new(self.session).default_of(column)?;
            }
        }
        Ok(())
    }

    fn name_constraint(&self, table: &Table, given: &Option<String>, prefix: &str) -> Result<(i64, String)> {
        let id = self.next_id();
        let Some(name) = given else {
            return Ok((id, format!("{prefix}__{:.8}__{id:08X}", table.name())));
        };
        self.claim(table.object.schema_id, name)?;
        Ok((id, name.clone()))
    }

    pub fn add_constraints(&self, table: &mut Table, elements: &Elements, validate: bool) -> Result<()> {
        let enforcement = if validate { Enforcement::Trusted } else { Enforcement::Untrusted };
        let another_is_clustered = elements.indexes.iter().any(|index| index.clustered == Some(true));
        for spec in &elements.indexes {
            let by_default =
                spec.role == IndexRole::PrimaryKey && !another_is_clustered && table.clustered_index().is_none();
            self.add_index(table, spec, spec.clustered.unwrap_or(by_default))?;
        }
        let mut catalog = Catalog::clone(&self.catalog());
        // A foreign key may point at the table itself, and at the indexes just added.
        catalog.put(table.clone());
        for (name, condition) in &elements.checks {
            let (id, name) = self.name_constraint(table, name, "CK")?;
            let check = Check { id, name, condition: unnested(condition), enforcement };
            if validate {
                self.rules(&catalog, table).check(&check)?;
            }
            table.checks.push(check);
        }
        // SQL Server ignores foreign keys on `#temp` tables.
        for spec in elements.foreign_keys.iter().filter(|_| self.database.id != TEMPDB) {
            let key = self.foreign_key(&catalog, table, spec, enforcement)?;
            // Without it, each delete from the parent would scan the child.
            self.session.storage.create_index(
                table,
                key.id,
                key.columns.iter().map(|pair| table.column_by_id(pair.0)),
            )?;
            if validate {
                self.rules(&catalog, table).foreign_key(&key)?;
            }
            table.foreign_keys.push(key);
        }
        Ok(())
    }

    pub fn layout(&self, table: &Table, placement: &Placement) -> Result<Layout> {
        let partitioning = match &placement.scheme {
            Some((name, column)) => {
                let Some(scheme) =
                    self.catalog().partition_schemes.iter().find(|scheme| same_name(&scheme.name, name)).cloned()
                else {
                    fail!(1921, "Invalid partition scheme '{name}' specified.");
                };
                let column = table.column(column)?;
                if column.ty != scheme.function.ty {
                    fail!(
                        7726,
                        "Partition column '{}' has data type {} which is different from the partition function's {}.",
                        column.name,
                        column.ty,
                        scheme.function.ty
                    );
                }
                Some((scheme, column.id))
            }
            None if placement.on_filegroup => None,
            None => table.layout.partitioning.clone(),
        };
        let layout = Layout { partitioning, compression: placement.compression.clone() };
        let mut named = layout.compression.0.iter().flat_map(|setting| &setting.1);
        if let Some(number) =
            named.find(|&&number| layout.partitioning.is_none() || !(1..=layout.partitions()).contains(&number))
        {
            fail!(
                if layout.partitioning.is_some() { 7722 } else { 7729 },
                "Invalid partition number {number} specified for table '{}'.",
                table.name()
            );
        }
        Ok(layout)
    }

    pub fn add_index(&self, table: &mut Table, spec: &IndexSpec, clustered: bool) -> Result<()> {
        let (id, name) = match spec.role {
            IndexRole::PrimaryKey => self.name_constraint(table, &spec.name, "PK")?,
            IndexRole::UniqueConstraint => self.name_constraint(table, &spec.name, "UQ")?,
            _ => (self.next_id(), spec.name.clone().unwrap_or_default()),
        };
        let is_primary = spec.role == IndexRole::PrimaryKey;
        if table.indexes.iter().any(|index| same_name(&index.name, &name)) {
            fail!(
                1913,
                "The operation failed because an index with name '{name}' already exists on table '{}'.",
                table.name()
            );
        } else if clustered && table.clustered_index().is_some() {
            fail!(1902, "Cannot create more than one clustered index on table '{}'.", table.name());
        } else if is_primary && table.indexes.iter().any(|index| index.role == IndexRole::PrimaryKey) {
            fail!(1779, "Table '{}' already has a primary key defined on it.", table.name());
        }
        let mut key = Vec::new();
        for part in &spec.key {
            let column = table.column(&part.column)?;
            if column.ty.is_max() || !column.ty.kind.is_comparable() {
                fail!(
                    1919,
                    "Column '{}' in table '{}' is of a type that is invalid for use as a key column in an index.",
                    column.name,
                    table.name()
                );
            } else if is_primary && column.nullable {
                fail!(8111, "Cannot define PRIMARY KEY constraint on nullable column in table '{}'.", table.name());
            }
            key.push((column.id, part.descending));
        }
        let mut layout = self.layout(table, &spec.placement)?;
        if clustered {
            if layout.compression.0.is_empty() && !key.is_empty() {
                layout.compression = table.layout.compression.clone();
            }
            table.layout = layout.clone();
        }
        let index = Index {
            id,
            number: if clustered { 1 } else { table.indexes.iter().map(|index| index.number).max().unwrap_or(1) + 1 },
            name,
            role: spec.role,
            key,
            included: spec.included.iter().map(|name| Ok(table.column(name)?.id)).collect::<Result<_>>()?,
            filter: spec.filter.as_ref().map(unnested),
            layout,
        };
        if !index.key.is_empty() {
            self.session.storage.create_index(table, id, index.key.iter().map(|part| table.column_by_id(part.0)))?;
        }
        if index.is_unique() {
            if index.layout.partitioning.as_ref().is_some_and(|(_, column)| !index.has_key_column(*column)) {
                fail!(
                    1908,
                    "Partition columns for the unique index '{}' must be a subset of the index key.",
                    index.name
                );
            } else if let Some(key) = self.rules(&self.catalog(), table).duplicate(&index)? {
                fail!(
                    1505,
                    "The CREATE UNIQUE INDEX statement terminated because a duplicate key was found for the index name '{}'. The duplicate key value is ({key}).",
                    index.name
                );
            }
        }
        table.indexes.push(index);
        Ok(())
    }

    fn foreign_key(
        &self,
        catalog: &Catalog,
        table: &Table,
        spec: &ForeignKeySpec,
        enforcement: Enforcement,
    ) -> Result<ForeignKey> {
        let (id, name) = self.name_constraint(table, &spec.name, "FK")?;
        let Some(parent) = catalog.table(&spec.parent) else {
            fail!(1767, "Foreign key '{name}' references invalid table '{}'.", spec.parent)
        };
        let ids = |table: &Table, names: &[String]| {
            names.iter().map(|name| Ok(table.column(name)?.id)).collect::<Result<Vec<ColumnId>>>()
        };
        let (from, mut to) = (ids(table, &spec.columns)?, ids(parent, &spec.parent_columns)?);
        if to.is_empty() {
            to.extend(parent.primary_key().iter().map(|column| column.id));
        }
        let matches = |index: &Index| {
            index.is_unique()
                && index.filter.is_none()
                && index.key.len() == to.len()
                && to.iter().all(|&id| index.has_key_column(id))
        };
        if from.len() != to.len() || !parent.indexes.iter().any(matches) {
            fail!(
                1776,
                "There are no primary or candidate keys in the referenced table '{}' that match the referencing column list in the foreign key '{name}'.",
                spec.parent
            );
        }
        let columns: Vec<_> = from.into_iter().zip(to).collect();
        for (from, to) in columns.iter().map(|&(from, to)| (table.column_by_id(from), parent.column_by_id(to))) {
            if from.ty != to.ty {
                fail!(
                    1778,
                    "Column '{}' is not the same data type as referencing column '{}' in foreign key '{name}'.",
                    to.name,
                    from.name
                );
            }
        }
        Ok(ForeignKey {
            id,
            name,
            parent_id: parent.object.id,
            columns,
            on_delete: spec.on_delete,
            on_update: spec.on_update,
            enforcement,
        })
    }
}
