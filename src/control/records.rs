//! `StagecopyTargets`, with the record of each target. Jobs whose control tables are in one schema share it.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;
use serde::Deserialize;
use uuid::Uuid;

use crate::{
    catalog::Catalog,
    problem::{self, Problem},
    server::{Error, Server, scalar},
    shape::{RecordVersion, Records},
    sql::{ObjectName, Row, text_literal},
    state::{Property, Record, RecordPlace},
};

#[derive(Deserialize)]
struct RecordRow {
    id: String,
    version: i64,
    revision: i64,
    json: String,
}

/// Reads the records of a catalog's tables. If others may be changing those, see [`RecordRows`].
pub async fn read_records(target: &Server, catalog: &Catalog) -> Result<Records> {
    let properties = catalog.tables.iter().flat_map(|table| table.properties.values());
    Ok(RecordRows::read(target, properties).await?.of(catalog))
}

/// The rows of `StagecopyTargets`. Where others may be changing the targets, read these before the catalog. A change
/// that the catalog lacks is then missing from their revisions too, and so is noticed.
pub struct RecordRows(HashMap<RecordPlace, Result<(Record, RecordVersion), Problem>>);

impl RecordRows {
    pub fn of(&self, catalog: &Catalog) -> Records {
        Records::new(catalog, |place| self.0.get(place).cloned())
    }

    /// Reads the rows that these properties point at.
    pub async fn read(target: &Server, properties: impl Iterator<Item = &String>) -> Result<Self> {
        let mut rows = HashMap::new();
        let by_table =
            properties.filter_map(|json| Property::place_in(json)).into_group_map_by(|place| place.table.clone());
        for (table, places) in by_table {
            for places in places.chunks(2000) {
                let found = match select(target, &table, places).await {
                    Err(error) if error.is_denial() => {
                        rows.extend(
                            places.iter().map(|place| (place.clone(), Err(problem::sharing::record_denied(&table)))),
                        );
                        continue;
                    }
                    Err(error) if error.code() == Some(Error::NO_SUCH_OBJECT) => break,
                    found => found?,
                };
                for RecordRow { id, version, revision, json } in found {
                    let place = RecordPlace { table: table.clone(), id: id.parse()? };
                    let record =
                        serde_json::from_str(&json).map_err(|_| problem::sharing::record_damaged(&table, place.id));
                    rows.insert(
                        place.clone(),
                        record.map(|record| (record, RecordVersion { place, version, revision })),
                    );
                }
            }
        }
        Ok(Self(rows))
    }
}

/// Reads the rows at these places. It does not ask the catalog whether the table is there, since the catalog hides a
/// table on which the login has no right. It waits for a row that is being written, since the property that points at
/// the row may have been read uncommitted.
async fn select(target: &Server, table: &ObjectName, places: &[RecordPlace]) -> Result<Vec<RecordRow>, Error> {
    let query = format!(
        "SELECT ID AS id, Version AS version, Revision AS revision, Record AS json FROM {} WITH (READCOMMITTEDLOCK) \
         WHERE ID IN ({})",
        table.quoted(),
        places.iter().map(|place| literal(place.id)).join(", ")
    );
    target.connect().await?.records(query).await
}

pub(super) fn literal(id: Uuid) -> String {
    format!("N'{id}'")
}

/// A quick look at the target, which shows whether its catalog and its records have to be read again.
#[derive(Debug, Default)]
pub struct TargetCheck {
    /// This changes whenever a table's definition or a record does.
    pub fingerprint: Vec<Row>,
    /// These targets are being altered right now.
    pub busy: Vec<ObjectName>,
}

impl TargetCheck {
    /// `tables` hold records, and may be missing.
    pub async fn take(target: &Server, tables: &[ObjectName]) -> Result<Self> {
        let mut connection = target.connect().await?;
        let mut query = String::new();
        for table in tables {
            query += &format!(
                "IF OBJECT_ID({}) IS NOT NULL BEGIN
                 SELECT COUNT(*) AS stamp, SUM(CAST(Revision AS bigint)) FROM {1};
                 SELECT TargetTable AS busy FROM {1} WHERE APPLOCK_TEST('public', LockName, 'Shared', 'Session') = 0;
                 END;\n",
                text_literal(&table.quoted()),
                table.quoted()
            );
        }
        if connection.dialect().has_exact_catalog() {
            query += "SELECT COUNT(*) AS stamp, MAX(modify_date) FROM sys.tables WITH (NOLOCK);";
        }
        let mut check = Self::default();
        for row in connection.results(query).await?.into_iter().flat_map(|result| result.rows) {
            // The query for busy targets has one column, and those for the stamp have two.
            match &row[..] {
                [name] => {
                    if let Ok(table) = scalar::<String>(name)?.parse() {
                        check.busy.push(table);
                    }
                }
                _ => check.fingerprint.push(row),
            }
        }
        Ok(check)
    }
}
