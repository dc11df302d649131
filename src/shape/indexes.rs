//! The indexes that we make beside the key: the source's, and the one by which a view seeks the history.
//!
//! The name of each begins with a tag, a hash of its definition. So the target itself says which indexes are
//! ours and whether they are still right, and jobs that want the same index want the same name.

use std::mem::discriminant;

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::{Change, Diff, ShapeChanges, desired::TargetShape, source::left_out};
use crate::{
    catalog::{Database, Index, Table},
    sql::{
        ColumnDef, ColumnName, Compression, END_LOAD, IndexDef, ObjectName, Size, SqlType,
        build::{self, BuildMode},
        map_columns_in_filter,
    },
    state::SourceIndex,
};

/// A tag is `sc`, eight hexadecimal digits and an underscore.
const TAG_CHARS: usize = 11;
/// These are SQL Server's limits for the key of a nonclustered index. A row that exceeds them is refused.
const MAX_KEY_BYTES: u32 = 1700;
const MAX_KEY_COLUMNS: usize = 32;

pub struct WantedIndex {
    pub tag: String,
    /// This follows the tag in the index's name. For an index of the source, it is the name that the index has there.
    label: String,
    def: IndexDef,
    compression: Compression,
    build_mode: BuildMode,
}

impl WantedIndex {
    fn new(label: &str, def: IndexDef, compression: Compression, build_mode: BuildMode) -> Self {
        let filter = def.filter.clone();
        let text = IndexDef { filter: None, ..def.clone() }.clause().to_lowercase() + &filter.unwrap_or_default();
        let tag = format!("sc{:08x}_", xxh3_64(text.as_bytes()) as u32);
        Self { tag, label: label.to_owned(), def, compression, build_mode }
    }
}

pub fn is_ours(name: &str) -> bool {
    tag_of(name).is_some()
}

/// Returns `None` for an index that is not ours.
fn tag_of(name: &str) -> Option<&str> {
    let tag = name.get(..TAG_CHARS)?;
    tag.strip_prefix("sc")?.strip_suffix('_')?.chars().all(|c| c.is_ascii_hexdigit()).then_some(tag)
}

/// Returns the source's indexes as the target has to have them, and remarks on those that it cannot have.
/// `tested` are the columns by which a published view chooses its rows. Each index holds those too, so that a query
/// which the index covers in the source is also covered through the view.
pub fn of_source(desired: &TargetShape, diff: &Diff, tested: &[&ColumnDef]) -> (Vec<WantedIndex>, Vec<String>) {
    let mut wanted = Vec::new();
    let mut remarks = Vec::new();
    if let Some(indexes) = desired.indexes.wanted() {
        for index in indexes {
            match translate(index, desired, diff, tested) {
                Ok(index) => wanted.push(index),
                Err(why) => remarks.push(left_out(&index.name, &why)),
            }
        }
    }
    if diff.has_own_key || diff.target.is_none() {
        let key = IndexDef::ascending(diff.key_with_constants().map(|column| column.name.as_str()));
        wanted.retain(|index| !key.covers(&index.def));
    }
    (wanted.into_iter().unique_by(|wanted| wanted.tag.clone()).collect(), remarks)
}

/// Returns an index of the source in terms of the target's columns, or the reason why the target cannot have it.
fn translate(
    index: &SourceIndex,
    desired: &TargetShape,
    diff: &Diff,
    tested: &[&ColumnDef],
) -> Result<WantedIndex, String> {
    let column = |name: &ColumnName| {
        diff.column(&desired.shaping.target_name(name)).ok_or_else(|| format!("{name} is not copied"))
    };
    let mut in_target: Vec<_> = index.def.keys.iter().map(|(name, _)| column(name)).try_collect()?;
    let mut included: Vec<_> = index.def.included.iter().map(column).try_collect()?;
    let rename = |filter: &str| {
        map_columns_in_filter(filter, |name| Some(column(name).ok()?.name.clone()))
            .ok_or("its filter is on a column that is not copied")
    };
    let filter = index.def.filter.as_deref().map(rename).transpose()?;

    if !fits_into_key(index, &in_target) || included.iter().any(|column| is_legacy(column)) {
        return Err("its columns are too wide in the target".to_owned());
    }
    // A value of one source means nothing among the rows of another, so the constants lead where they fit.
    let constants = diff.mapping.added.constants.iter().map(|(column, _)| column);
    let with_constants = constants.chain(in_target.iter().copied()).collect_vec();
    if with_constants.len() <= MAX_KEY_COLUMNS && key_bytes(&with_constants).is_some_and(|bytes| bytes <= MAX_KEY_BYTES)
    {
        in_target = with_constants;
    }
    included.extend(tested.iter().filter(|column| !in_target.contains(column)));
    let leading_constants = in_target.len() - index.def.keys.len();
    let descends =
        std::iter::repeat_n(false, leading_constants).chain(index.def.keys.iter().map(|(_, descends)| *descends));
    let build_modes = in_target.iter().chain(&included).map(|column| BuildMode::for_column(column));
    let mode_for_filter = filter.is_some().then_some(BuildMode::Online);
    let build_mode = build_modes.chain(mode_for_filter).min().unwrap_or(BuildMode::Offline);
    let def = IndexDef {
        keys: in_target.iter().map(|c| c.name.clone()).zip(descends).collect(),
        // The tag depends on this order. `ColumnName` would sort a name with a final sigma differently.
        included: included.iter().map(|c| c.name.clone()).sorted_by_key(|name| name.to_lowercase()).collect(),
        filter,
    };
    Ok(WantedIndex::new(&index.name, def, index.compression, build_mode))
}

/// Says whether the values of an index's key columns fit into an index key, as the target stores them.
fn fits_into_key(index: &SourceIndex, in_target: &[&ColumnDef]) -> bool {
    let mut types = index.key_types.iter().zip(in_target);
    let is_recoded = types.any(|(ty, column)| discriminant(&ty.stored()) != discriminant(&column.ty));
    // The source has shown that its values fit, however wide their columns are.
    let in_source = index.key_types.iter().map(SqlType::key_bytes).sum::<Option<u32>>().unwrap_or(0);
    let limit = if is_recoded { MAX_KEY_BYTES } else { in_source.max(MAX_KEY_BYTES) };
    key_bytes(in_target).is_some_and(|bytes| bytes <= limit)
}

/// Returns `None` if one of the columns cannot be part of an index key.
fn key_bytes(columns: &[&ColumnDef]) -> Option<u32> {
    columns.iter().map(|column| column.ty.key_bytes()).sum()
}

/// Says whether a column is `text`, `ntext` or `image`.
fn is_legacy(column: &ColumnDef) -> bool {
    matches!(column.ty, SqlType::Char(Size::Legacy) | SqlType::NChar(Size::Legacy) | SqlType::Binary(Size::Legacy))
}

/// Returns the index on the history's key and `END_LOAD`, or `None` if there is no history or the key is too wide.
/// Without this index, a lookup by key through a view would scan the history.
pub fn of_history(diff: &Diff) -> Option<WantedIndex> {
    let history = diff.mapping.added.history.as_ref()?;
    // A column of another source's key comes into the history when that source next runs.
    let existing = diff.histories.iter().find(|table| table.name == history.table);
    // The index names the column as the target spells it, which a case-sensitive history has to match.
    let is_received = |c: &ColumnDef| history.columns.iter().any(|name| name.as_str() == c.name.as_str());
    let is_there = |c: &&ColumnDef| is_received(c) || existing.is_some_and(|table| table.column(&c.name).is_some());
    let key = diff.key_with_constants().filter(is_there).collect_vec();
    let end_load_bytes = 4;
    let bytes = key_bytes(&key)? + end_load_bytes;
    let def = IndexDef::ascending(key.iter().map(|c| c.name.as_str()).chain([END_LOAD]));
    (bytes <= MAX_KEY_BYTES).then(|| WantedIndex::new("key", def, Compression::None, BuildMode::Resumable))
}

/// One target or history, and our indexes on it.
pub struct Indexing<'a> {
    pub name: &'a ObjectName,
    /// This is the table as the run has found it, or `None` for one that is yet to be created.
    pub existing: Option<&'a Table>,
    pub database: &'a Database,
    pub wanted: &'a [WantedIndex],
    /// These are the tags that other jobs want.
    pub spared: &'a [&'a String],
    /// The table allows no better build mode than this.
    pub best_mode: BuildMode,
    /// The job decides on the compression, so an index that has another is rebuilt.
    pub compresses: bool,
}

impl Indexing<'_> {
    /// Drops our indexes that are in the way of a change to a column, and returns all indexes that stay. A job that
    /// wants a dropped index builds it again.
    pub fn drop_those_in_the_way(&self, changes: &mut ShapeChanges) -> Vec<&Index> {
        let Some(existing) = self.existing else { return Vec::new() };
        let changed = changes.ddl.iter().filter_map(|change| change.column_of(self.name)).collect_vec();
        let (gone, kept): (Vec<_>, Vec<_>) = existing
            .indexes
            .iter()
            .partition(|index| is_ours(&index.name) && changed.iter().any(|column| index.def.depends_on(column)));
        for index in gone {
            changes.clearing.push(Change::DropIndex { table: self.name.clone(), index: self.name_on_server(index) });
        }
        kept
    }

    /// Builds what is missing, and then drops what nobody wants, so that no report is without an index meanwhile.
    pub fn follow(&self, changes: &mut ShapeChanges) {
        let kept = self.drop_those_in_the_way(changes);
        let builder = self.database.builder;
        let (ours, mut others): (Vec<_>, Vec<_>) = kept.into_iter().partition(|index| is_ours(&index.name));
        if changes.ddl.iter().any(|change| matches!(change, Change::DropKey { table, .. } if table == self.name)) {
            others.retain(|index| index.constraint.is_none());
        }
        for wanted in self.wanted {
            let best_mode = self.best_mode.min(wanted.build_mode);
            if let Some(index) = ours.iter().find(|index| index.name.starts_with(&wanted.tag)) {
                if self.compresses && index.compression != wanted.compression {
                    changes.builds.push(builder.rebuild(self.name, Some(&index.name), wanted.compression, best_mode));
                }
            } else if !others.iter().any(|index| index.def.covers(&wanted.def)) {
                let name = self.full_name(&wanted.tag, &wanted.label);
                changes.builds.push(builder.create(self.name, &name, &wanted.def, wanted.compression, best_mode));
            }
        }
        let unwanted = ours.iter().filter(|index| !self.is_wanted(&index.name[..TAG_CHARS]));
        changes.builds.extend(unwanted.map(|index| build::drop_index(self.name, &self.name_on_server(index)).into()));
    }

    fn is_wanted(&self, tag: &str) -> bool {
        self.wanted.iter().any(|wanted| wanted.tag == tag) || self.spared.iter().any(|&spared| spared == tag)
    }

    fn full_name(&self, tag: &str, label: &str) -> String {
        if self.database.dialect.keeps_index_names() {
            tag.chars().chain(label.chars().take(100)).collect()
        } else {
            tag.to_owned()
        }
    }

    fn name_on_server(&self, index: &Index) -> String {
        if self.database.dialect.keeps_index_names() { index.name.clone() } else { index.name[..TAG_CHARS].to_owned() }
    }
}
