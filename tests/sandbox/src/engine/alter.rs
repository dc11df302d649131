//! DDL on a table that exists.

use std::sync::Arc;

use super::define::Definer;
use crate::catalog::{Column, Enforcement, Index, Table, Trigger, same_name};
use crate::compile::Compiler;
use crate::error::{Result, fail};
use crate::parse::{ColumnSpec, ColumnTraits, Definition, Elements, IndexRole};
use crate::types::Kind;

impl Definer<'_> {
    pub fn alter(&mut self, table: &mut Table, definition: &Definition) -> Result<()> {
        match definition {
            Definition::CreateIndex(spec) => self.add_index(table, spec, spec.clustered == Some(true)),
            Definition::Rebuild { index, placement } => {
                let is_it = |known: &&mut Index| {
                    index.as_ref().map_or(known.is_clustered(), |name| same_name(&known.name, name))
                };
                let found = table.indexes.iter_mut().find(is_it);
                if found.is_none() && index.is_some() {
                    fail!(2727, "Cannot find the index.");
                }
                let base = found.as_ref().is_none_or(|index| index.is_clustered()).then_some(&mut table.layout);
                let layouts = found.map(|index| &mut index.layout).into_iter().chain(base);
                layouts.for_each(|layout| layout.compression = placement.compression.clone());
                Ok(())
            }
            Definition::DropIndex(name) => self.drop_index(table, name, false),
            Definition::Add { elements, validate } => self.add(table, elements, *validate),
            Definition::AlterColumn(spec) => self.alter_column(table, spec),
            Definition::DropColumn(name) => {
                let column = table.column(name)?.clone();
                self.refuse_dependents(table, &column, true, true)?;
                // SQLite keeps the column, under an id that is never used again.
                table.columns.retain(|known| known.id != column.id);
                Ok(())
            }
            Definition::DropConstraint(name) => self.drop_constraint(table, name),
            Definition::EnableConstraints { names, enable, validate } => {
                self.enable_constraints(table, names, *enable, *validate)
            }
            Definition::CreateTrigger { name, events, body } => {
                self.claim(table.object.schema_id, name)?;
                table.triggers.push(Trigger {
                    id: self.next_id(),
                    name: name.clone(),
                    events: events.clone(),
                    body: Arc::clone(body),
                    enabled: true,
                });
                Ok(())
            }
            Definition::EnableTriggers { names, enable } => {
                if let Some(name) =
                    names.iter().find(|name| !table.triggers.iter().any(|trigger| same_name(&trigger.name, name)))
                {
                    fail!(
                        4920,
                        "ALTER TABLE failed because trigger '{name}' on table '{}' does not exist.",
                        table.name()
                    );
                }
                table
                    .triggers
                    .iter_mut()
                    .filter(|trigger| listed(names, &trigger.name))
                    .for_each(|trigger| trigger.enabled = *enable);
                Ok(())
            }
            Definition::Truncate => self.truncate(table),
            Definition::TrackChanges(on) => self.track_table(table, *on),
            Definition::Switch { partition, target, target_partition } => {
                self.switch(table, partition.as_deref(), target, target_partition.as_deref())
            }
            _ => unreachable!("`apply` runs the other definitions"),
        }
    }

    fn add(&self, table: &mut Table, elements: &Elements, validate: bool) -> Result<()> {
        let (storage, stored) = (&self.session.storage, table.stored());
        let old_columns = table.columns.len();
        self.add_columns(table, elements)?;
        for column in &table.columns[old_columns..] {
            storage.run(&format!("ALTER TABLE {stored} ADD COLUMN {}", column.stored()))?;
            if column.computed.is_none() && (!column.nullable || column.ty.kind == Kind::RowVersion) {
                let mut rows = storage.query(&format!("SELECT rowid FROM {stored}"))?;
                if !rows.is_empty() && column.default.is_none() && column.identity.is_none() && !column.is_generated() {
                    fail!(
                        4901,
                        "ALTER TABLE only allows columns to be added that can contain nulls, or have a DEFAULT definition specified. Column '{}' cannot be added to non-empty table '{}'.",
                        column.name,
                        table.name()
                    );
                }
                let values = self.session.generate(self.database, column, rows.len())?;
                rows.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
                storage.run_each(&format!("UPDATE {stored} SET {} = ?2 WHERE rowid = ?1", column.stored()), &rows)?;
            }
        }
        self.session.compute(table, "1")?;
        self.add_constraints(table, elements, validate)
    }

    fn alter_column(&self, table: &mut Table, spec: &ColumnSpec) -> Result<()> {
        let old = table.column(&spec.name)?.clone();
        if old.is_generated() {
            fail!(4928, "Cannot alter column '{}' because it is computed or a timestamp.", old.name);
        }
        let new = Column {
            ty: self.column_type(table, spec)?,
            nullable: spec.nullable.unwrap_or(old.identity.is_none()),
            traits: ColumnTraits { padding_off: false, ..old.traits },
            ..old.clone()
        };
        let same_kind = new.ty.kind == old.ty.kind && new.ty.collation == old.ty.collation;
        let lengthens =
            same_kind && !new.ty.kind.is_padded() && old.ty.length.is_some() && new.ty.length > old.ty.length;
        let in_primary_key =
            table.indexes.iter().any(|index| index.role == IndexRole::PrimaryKey && index.has_key_column(old.id));
        if new.ty != old.ty || (old.nullable && !new.nullable) || (new.nullable && in_primary_key) {
            let harmless = lengthens && (new.nullable == old.nullable || (new.nullable && !in_primary_key));
            self.refuse_dependents(table, &old, !harmless, new.ty.kind != old.ty.kind)?;
        }
        let (storage, stored) = (&self.session.storage, table.stored());
        if !new.nullable && storage.exists(&format!("{stored} WHERE {} IS NULL", old.stored()))? {
            fail!(
                515,
                "Cannot insert the value NULL into column '{}', table '{}'; column does not allow nulls.",
                old.name,
                table.name()
            );
        }
        let mut compiler = Compiler::for_table(self.session, table, "a");
        let value = compiler.scalar(&sqlparser::ast::Expr::Identifier(old.name.as_str().into()))?;
        let value = compiler.store_in(value, &new)?;
        storage.run(&format!("UPDATE {stored} AS a SET {} = {}", old.stored(), compiler.sql(&value)))?;
        table.columns.iter_mut().filter(|column| column.id == old.id).for_each(|column| *column = new.clone());
        Ok(())
    }

    /// Foreign keys and computed columns stand in the way of any change to a column; indexes,
    /// checks and defaults only of some.
    fn refuse_dependents(
        &self,
        table: &Table,
        column: &Column,
        indexes_and_checks: bool,
        defaults: bool,
    ) -> Result<()> {
        let mut without = table.clone();
        without.columns.retain(|known| known.id != column.id);
        let compiler = || Compiler::for_table(self.session, &without, "a");
        let catalog = self.catalog();
        let mut dependents = Vec::new();
        dependents.extend(
            table
                .foreign_keys
                .iter()
                .filter(|key| key.columns.iter().any(|pair| pair.0 == column.id))
                .map(|key| &key.name),
        );
        dependents.extend(
            catalog
                .references_to(table.object.id)
                .filter(|(_, key)| key.columns.iter().any(|pair| pair.1 == column.id))
                .map(|(_, key)| &key.name),
        );
        dependents.extend(
            table
                .columns
                .iter()
                .filter(|c| c.computed.as_ref().is_some_and(|expr| compiler().scalar(expr).is_err()))
                .map(|c| &c.name),
        );
        dependents.extend(
            table.layout.partitioning.iter().filter(|(_, id)| *id == column.id).map(|(scheme, _)| &scheme.name),
        );
        dependents.extend(column.default.iter().filter(|_| defaults).map(|default| &default.name));
        if indexes_and_checks {
            dependents.extend(
                table
                    .indexes
                    .iter()
                    .filter(|index| {
                        let is_tested =
                            index.filter.as_ref().is_some_and(|filter| compiler().predicate(filter).is_err());
                        index.has_key_column(column.id) || index.included.contains(&column.id) || is_tested
                    })
                    .map(|index| &index.name),
            );
            dependents.extend(
                table
                    .checks
                    .iter()
                    .filter(|check| compiler().predicate(&check.condition).is_err())
                    .map(|check| &check.name),
            );
        }
        match dependents.first() {
            Some(name) => fail!(5074, "The object '{name}' is dependent on column '{}'.", column.name),
            None => Ok(()),
        }
    }

    fn drop_index(&self, table: &mut Table, name: &str, as_constraint: bool) -> Result<()> {
        let is_constraint = |role| matches!(role, IndexRole::PrimaryKey | IndexRole::UniqueConstraint);
        let Some(at) = table
            .indexes
            .iter()
            .position(|index| same_name(&index.name, name) && is_constraint(index.role) == as_constraint)
        else {
            fail!(
                if as_constraint { 3728 } else { 3701 },
                "Cannot drop '{name}', because table '{}' has no such index or constraint.",
                table.name()
            );
        };
        let index = table.indexes.remove(at);
        if index.role == IndexRole::PrimaryKey && table.tracking.is_some() {
            fail!(3735, "The primary key '{name}' cannot be dropped, because change tracking is enabled on the table.");
        }
        let catalog = self.catalog();
        let relies = |pairs: &[(i64, i64)]| {
            index.is_unique() && pairs.len() == index.key.len() && pairs.iter().all(|pair| index.has_key_column(pair.1))
        };
        if let Some((_, key)) = catalog.references_to(table.object.id).find(|(_, key)| relies(&key.columns)) {
            fail!(3725, "The constraint '{name}' is being referenced by foreign key constraint '{}'.", key.name);
        }
        if index.key.is_empty() { Ok(()) } else { self.session.storage.drop_index(table, index.id) }
    }

    fn drop_constraint(&self, table: &mut Table, name: &str) -> Result<()> {
        if let Some(at) = table.checks.iter().position(|check| same_name(&check.name, name)) {
            table.checks.remove(at);
        } else if let Some(at) = table.foreign_keys.iter().position(|key| same_name(&key.name, name)) {
            let key = table.foreign_keys.remove(at);
            self.session.storage.drop_index(table, key.id)?;
        } else if table
            .columns
            .iter_mut()
            .all(|column| column.default.take_if(|default| same_name(&default.name, name)).is_none())
        {
            self.drop_index(table, name, true)?;
        }
        Ok(())
    }

    fn enable_constraints(&self, table: &mut Table, names: &[String], enable: bool, validate: bool) -> Result<()> {
        if let Some(name) = names.iter().find(|name| !table.enforcements().any(|(known, _)| same_name(known, name))) {
            fail!(4917, "Constraint '{name}' does not exist.");
        }
        if enable && validate {
            let catalog = self.catalog();
            let rules = self.rules(&catalog, table);
            table.checks.iter().filter(|check| listed(names, &check.name)).try_for_each(|check| rules.check(check))?;
            table
                .foreign_keys
                .iter()
                .filter(|key| listed(names, &key.name))
                .try_for_each(|key| rules.foreign_key(key))?;
        }
        for (_, enforcement) in table.enforcements().filter(|(name, _)| listed(names, name)) {
            *enforcement = match *enforcement {
                _ if !enable => Enforcement::Disabled,
                _ if validate => Enforcement::Trusted,
                Enforcement::Disabled => Enforcement::Untrusted,
                unchanged => unchanged,
            };
        }
        Ok(())
    }

    fn truncate(&self, table: &mut Table) -> Result<()> {
        let id = table.object.id;
        if self.catalog().references_to(id).any(|(child, _)| child.object.id != id) {
            fail!(
                4712,
                "Cannot truncate table '{}' because it is being referenced by a FOREIGN KEY constraint.",
                table.name()
            );
        }
        // A new counter, so that a rollback brings back the old one.
        for counter in table.columns.iter_mut().flat_map(|column| &mut column.identity) {
            *counter = Arc::new(crate::catalog::Counter { seed: counter.seed, step: counter.step, last: None.into() });
        }
        if table.tracking.is_some() {
            self.start_log(table)?;
        }
        self.session.storage.run(&format!("DELETE FROM {}", table.stored()))
    }
}

/// An empty list stands for `ALL`.
fn listed(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|listed| same_name(listed, name))
}
