//! Our extended properties, apart from the rest of the catalog.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::{
    Catalog, Table,
    read::bind_schemas,
    views::{PropertyRow, properties_without_waiting},
};
use crate::{
    server::Server,
    sql::{ObjectName, Params, same_name},
};

/// The extended properties that we have put on tables.
pub struct Properties<'a> {
    /// Each table's properties by their names, under the table's id.
    by_table: HashMap<i64, BTreeMap<String, String>>,
    /// The schemas that were read, or `None` if all were.
    schemas: Option<&'a BTreeSet<String>>,
}

impl<'a> Properties<'a> {
    /// Reads the properties of the tables in `schemas`, or with `None` those of all tables.
    pub async fn read(server: &Server, schemas: Option<&'a BTreeSet<String>>) -> Result<Self> {
        let mut params = Params::default();
        let query = properties_without_waiting(bind_schemas(schemas, &mut params).as_deref());
        let mut by_table: HashMap<_, BTreeMap<_, _>> = HashMap::new();
        for PropertyRow { major_id, name, value } in server.connect().await?.records(params.finish(query)).await? {
            let properties = by_table.entry(major_id).or_default();
            if let Some(value) = value {
                properties.insert(name, value);
            }
        }
        Ok(Self { by_table, schemas })
    }

    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.by_table.values().flat_map(BTreeMap::values)
    }

    /// Returns the tables that have other properties in a catalog which was read later.
    pub fn changed_in(&self, later: &Catalog) -> Vec<ObjectName> {
        let was_read = |table: &&Table| {
            self.schemas.is_none_or(|names| names.iter().any(|name| same_name(name, &table.name.schema)))
        };
        let has_changed =
            |table: &&Table| self.by_table.get(&table.id).unwrap_or(&BTreeMap::new()) != &table.properties;
        later.tables.iter().filter(was_read).filter(has_changed).map(|table| table.name.clone()).collect()
    }
}
