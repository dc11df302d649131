//! What a target was made from, as of the last run. The next run compares its plan with that.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Renames, Reporting, ShapeId};
use crate::{
    job::Settings,
    sql::{ColumnName, Constants, Key, Literal, ObjectName},
};

/// A layout has the names that the target's columns had in the last run, and says which source column each stands for.
/// The target's record has their present names, so a rename by another job or database changes no layout.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    /// The table that the state describes.
    pub target: String,
    /// The rows copied so far are complete for as long as the plan has this fingerprint.
    #[serde(rename = "layout")]
    pub fingerprint: Option<String>,
    pub source: Option<SourceTable>,
    /// The target's record has the source's shape under this id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_shape: Option<ShapeId>,
    /// These target columns are copied, or were until the source lost them.
    pub columns: Vec<ColumnName>,
    /// These were copied until they were excluded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_columns: Vec<ColumnName>,
    #[serde(rename = "shape", skip_serializing_if = "Shaping::is_plain")]
    pub shaping: Shaping,
    #[serde(rename = "past")]
    pub history_range: HistoryRange,
    #[serde(skip_serializing_if = "Reporting::is_empty")]
    pub reporting: Reporting,
    /// Only format 4 counted the renames that a layout had followed. See [`Claim::resolve`](super::Claim::resolve).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renames_followed: Option<usize>,
    /// This is a hash of the retired databases, and of those of their columns that have an expression. The plain values
    /// in those columns have been dealt with, so no run has to look for them again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub masked_in_retired: Option<String>,
}

impl Layout {
    /// Lists the target's columns that the job has written.
    pub fn own_columns(&self) -> impl Iterator<Item = &ColumnName> {
        let Shaping { constants, load_column, idle_load_column, deleted_column, .. } = &self.shaping;
        let added = constants.keys().chain(load_column).chain(idle_load_column).chain(deleted_column);
        self.columns.iter().chain(&self.left_columns).chain(added)
    }

    /// Returns the target's names of the key's columns. Format 1 did not record them.
    pub fn key_in_target(&self) -> Option<Vec<ColumnName>> {
        Some(self.source.as_ref()?.key.iter().map(|name| self.shaping.target_name(&name.into())).collect())
    }

    /// Records that columns of the target have new names.
    pub fn follow(&mut self, renames: &Renames) {
        for name in self.columns.iter().chain(&self.left_columns).filter(|name| renames.of(name).is_some()) {
            let source = ColumnName::lower(&self.shaping.source_name(name));
            self.shaping.renamed.entry(source).or_insert_with(|| name.clone());
        }
        let Shaping { renamed, load_column, idle_load_column, deleted_column, .. } = &mut self.shaping;
        let added = load_column.iter_mut().chain(idle_load_column).chain(deleted_column);
        for name in self.columns.iter_mut().chain(&mut self.left_columns).chain(renamed.values_mut()).chain(added) {
            *name = renames.new_name(name);
        }
    }
}

/// The source table as the last run saw it. Names alone would not show a swap or a rename.
///
/// Its columns are plain text, since their letter case counts: for the order in which they are stored, for a change
/// of spelling, and for a case-sensitive source that has both `a` and `A`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceTable {
    pub object_id: i64,
    /// For a view, when it was last altered.
    pub altered: Option<NaiveDateTime>,
    pub key: Vec<String>,
    /// The ids of the columns that are read, and of those that are excluded.
    pub read: BTreeMap<String, i64>,
    pub excluded: BTreeMap<String, i64>,
    /// These are the ids of earlier tables of this name, the latest first. They are listed only if the settings keep
    /// something of the table from being copied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_objects: Vec<i64>,
}

impl SourceTable {
    /// Says whether the table, or a column of it, is another one under the same name.
    pub fn replaces(&self, earlier: &Self) -> bool {
        (self.object_id, self.altered) != (earlier.object_id, earlier.altered)
            || self.read.iter().any(|(name, id)| earlier.read.get(name).is_some_and(|earlier| earlier != id))
    }
}

/// How the job file shapes the target.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shaping {
    /// This maps a source column to its name in the target. The maps of expressions go by source column too.
    pub renamed: BTreeMap<ColumnName, ColumnName>,
    /// Only a hash of each expression is stored, since its text may hold a secret salt.
    pub expressions: BTreeMap<ColumnName, String>,
    /// These columns are no longer copied, and their last values were computed.
    pub idle_expressions: BTreeMap<ColumnName, String>,
    pub constants: Constants,
    pub load_column: Option<ColumnName>,
    /// The load column is switched off, and the target still has it.
    pub idle_load_column: Option<ColumnName>,
    /// This and `history` stay set when they are switched off, because the target still has marks and versions.
    pub deleted_column: Option<ColumnName>,
    pub history: Option<String>,
}

impl Shaping {
    pub fn of(settings: &Settings, source: &ObjectName, earlier: &Self) -> Self {
        let hash = |text: &str| format!("{:016x}", xxh3_64(text.replace("\r\n", "\n").as_bytes()));
        let load_column = settings.load_column().map(ColumnName::lower);
        Self {
            renamed: settings.rename.iter().map(|(name, new)| (ColumnName::lower(name), new.0.clone())).collect(),
            expressions: settings
                .expressions
                .iter()
                .map(|(name, text)| (ColumnName::lower(name), hash(&text.0)))
                .collect(),
            idle_expressions: BTreeMap::new(),
            constants: settings.constants().map(|(name, value)| (ColumnName::lower(name), value)).collect(),
            idle_load_column: if load_column.is_some() { None } else { earlier.any_load_column().cloned() },
            load_column,
            deleted_column: settings.deleted_column().map(ColumnName::lower).or(earlier.deleted_column.clone()),
            history: settings.history_of(source).map(|table| table.quoted()).or(earlier.history.clone()),
        }
    }

    /// Returns the hash of the expression that last wrote a column.
    pub fn expression(&self, source: &str) -> Option<&String> {
        let source = source.into();
        self.expressions.get(&source).or(self.idle_expressions.get(&source))
    }

    /// Writes constants as a message shows them.
    pub fn list<'a>(constants: impl IntoIterator<Item = (&'a ColumnName, &'a Literal)>) -> String {
        let listed: Vec<_> = constants.into_iter().map(|(name, value)| format!("{name} = {value}")).collect();
        if listed.is_empty() { "none".to_owned() } else { listed.join(", ") }
    }

    pub fn any_load_column(&self) -> Option<&ColumnName> {
        self.load_column.as_ref().or(self.idle_load_column.as_ref())
    }

    pub fn history(&self) -> Option<ObjectName> {
        self.history.as_ref()?.parse().ok()
    }

    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    pub fn target_name(&self, source: &ColumnName) -> ColumnName {
        self.renamed.get(source).unwrap_or(source).clone()
    }

    pub fn source_name(&self, target: &ColumnName) -> ColumnName {
        self.renamed.iter().find(|(_, new)| *new == target).map_or(target, |(name, _)| name).clone()
    }

    /// Returns the lines that the shaping adds to a table's fingerprint. A plain table has none.
    pub fn fingerprint(&self) -> impl Iterator<Item = String> {
        let renamed = self.renamed.iter().map(|(name, new)| format!("{name} as {}", new.to_lowercase()));
        let computed = self.expressions.iter().map(|(name, hash)| format!("{name} from {hash}"));
        renamed.chain(computed).chain(self.constants.iter().map(|(name, value)| format!("{name} = {value:?}")))
    }
}

/// The loads as of which the table can be read from its history.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryRange {
    /// The control row is of an earlier format, which did not record it.
    #[default]
    Unknown,
    NotKept,
    /// Every version from this load on is in the target or in its history.
    Kept {
        from_load: i64,
        #[serde(rename = "witness")]
        sentinel: Option<SentinelRow>,
    },
}

impl HistoryRange {
    /// Returns the first load as of which the table can be read.
    pub fn first_load(&self) -> Option<i64> {
        if let Self::Kept { from_load, .. } = self { Some(*from_load) } else { None }
    }
}

/// A row that the target had in a load. If the row is gone, and the history has no later delete of it, somebody else
/// has taken it out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SentinelRow {
    pub key: Key,
    pub load: i64,
}
