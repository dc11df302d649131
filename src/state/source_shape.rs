//! What one source's table means for a target that it may share. The databases of a job mostly have the same shape,
//! and the target's record lists each shape once.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::sql::{ColumnName, Compression, IndexDef, SqlType};

/// A shape has no types, since the target's columns hold every source's values, and are never narrowed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceShape {
    pub id: ShapeId,
    /// Only retired databases have this shape.
    pub is_retired: bool,
    /// These are the columns that are copied.
    pub columns: BTreeSet<ColumnName>,
    /// These were copied until the source lost them.
    pub lost: BTreeSet<ColumnName>,
    pub key: Vec<ColumnName>,
    /// The indexes and the compression are `None` unless the job's settings ask for those of the source.
    pub indexes: Option<Vec<SourceIndex>>,
    pub compression: Option<Compression>,
}

/// A hash of a shape. The default id stands for the shape of every source that has not run since its target got a
/// record.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ShapeId(pub String);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceIndex {
    pub name: String,
    pub def: IndexDef,
    pub key_types: Vec<SqlType>,
    pub compression: Compression,
}

/// The first of a job's databases that has a shape.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShapeHolder {
    pub is_retired: bool,
    /// The name is in lower case.
    pub database: String,
    pub shape: ShapeId,
}

impl SourceShape {
    /// Gives the shape its id. The names of indexes do not count, since the server makes some up in each database.
    pub fn with_id(self) -> Self {
        let indexes = self.indexes.as_ref().map(|indexes| {
            let described =
                indexes.iter().map(|index| format!("{:?}", (&index.def, &index.key_types, index.compression)));
            described.collect::<BTreeSet<_>>()
        });
        let text = serde_json::to_string(&(&self.columns, &self.lost, &self.key, indexes, self.compression));
        let hash = xxh3_64(text.expect("it has no map").to_lowercase().as_bytes());
        Self { id: ShapeId(format!("{hash:016x}")), ..self }
    }

    /// The same shape with other names for its columns and its key.
    pub fn with_names(&self, name_of: impl Fn(&ColumnName) -> ColumnName) -> Self {
        Self {
            columns: self.columns.iter().map(&name_of).collect(),
            lost: self.lost.iter().map(&name_of).collect(),
            key: self.key.iter().map(&name_of).collect(),
            ..self.clone()
        }
    }
}
