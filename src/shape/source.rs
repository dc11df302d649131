//! One database's table, as far as it shapes the target.

use itertools::Itertools;

use crate::{
    catalog::{Column, Index, Table},
    job::{Indexes, Settings, Storage},
    sql::{ColumnName, map_columns_in_filter},
    state::{Layout, ShapeHolder, ShapeId, SourceIndex, SourceShape},
};

pub struct Source<'a> {
    pub table: &'a Table,
    /// These columns are not excluded. They have the types of their expressions.
    pub columns: &'a [&'a Column],
    pub key: &'a [ColumnName],
}

impl Source<'_> {
    /// Returns the shape, and remarks on the indexes that no target can have. `earlier` is the last run's layout, under
    /// the present names of the columns of `target`.
    pub fn shape(
        &self,
        settings: &Settings,
        earlier: Option<&Layout>,
        target: Option<&Table>,
    ) -> (SourceShape, Vec<String>) {
        let mut shape = SourceShape {
            columns: self.columns.iter().map(|c| c.def.name.clone()).collect(),
            key: self.key.to_vec(),
            compression: (settings.storage == Some(Storage::Source)).then_some(self.table.compression),
            ..SourceShape::default()
        };
        if let Some((layout, target)) = earlier.zip(target) {
            for name in &layout.columns {
                let source = layout.shaping.source_name(name);
                if !shape.columns.contains(&source) && !settings.excludes(&source) && target.column(name).is_some() {
                    shape.lost.insert(source);
                }
            }
        }
        let mut remarks = Vec::new();
        if settings.indexes == Some(Indexes::Source) {
            shape.indexes = Some(self.indexes(settings, &mut remarks));
        }
        (shape.with_id(), remarks)
    }

    fn indexes(&self, settings: &Settings, remarks: &mut Vec<String>) -> Vec<SourceIndex> {
        for name in &self.table.other_indexes {
            remarks.push(left_out(name, "it is a columnstore, XML or spatial index"));
        }
        // A view shows the indexes of its table, under that table's names.
        if self.table.is_view {
            return Vec::new();
        }
        let mut indexes = Vec::new();
        for index in self.table.indexes.iter().filter(|index| !self.is_the_key(index)) {
            match self.index(index, settings) {
                Ok(index) => indexes.push(index),
                Err(why) => remarks.push(left_out(&index.name, &why)),
            }
        }
        indexes
    }

    /// Says whether the target's key does the work of this index. That holds even for a primary key that descends in
    /// all its columns, since an index can be read backwards.
    fn is_the_key(&self, index: &Index) -> bool {
        let directions = || index.def.keys.iter().map(|(_, descends)| *descends);
        let has_its_order = !directions().contains(&true) || (index.primary && directions().all_equal());
        index.has_key(self.key) && has_its_order && !index.filtered && index.def.included.is_empty()
    }

    fn index(&self, index: &Index, settings: &Settings) -> Result<SourceIndex, String> {
        let plain = |name: &ColumnName| match self.columns.iter().find(|c| c.def.name == *name) {
            Some(_) if settings.expressions.get(name).is_some() => Err(format!("an expression stands for {name}")),
            Some(column) => Ok(&column.def),
            None => Err(format!("{name} is not copied")),
        };
        let columns: Vec<_> = index.def.columns().map(plain).try_collect()?;
        let has_plain_columns =
            |filter: &str| map_columns_in_filter(filter, |name| Some(plain(name).ok()?.name.clone()));
        if index.filtered && index.def.filter.as_deref().and_then(has_plain_columns).is_none() {
            return Err("its filter is on a column that is not copied as it is".to_owned());
        }
        Ok(SourceIndex {
            name: index.name.clone(),
            def: index.def.clone(),
            key_types: columns[..index.def.keys.len()].iter().map(|column| column.ty.clone()).collect(),
            compression: index.compression,
        })
    }
}

pub(super) fn left_out(index: &str, why: &str) -> String {
    format!("the index {index} is left out, since {why}")
}

/// Lists the distinct shapes of a job's databases, in the order of the first database that has each. `own` is the shape
/// of `database`, `others` say which shapes the other databases have, and `recorded` are the shapes in the target's
/// record.
pub fn ordered_shapes(
    own: &SourceShape,
    database: &str,
    others: &[ShapeHolder],
    recorded: &[SourceShape],
) -> Vec<SourceShape> {
    let this = ShapeHolder { is_retired: false, database: database.to_lowercase(), shape: own.id.clone() };
    let find = |id: &ShapeId| recorded.iter().chain([own]).find(|shape| shape.id == *id);
    let mut shapes: Vec<SourceShape> = Vec::new();
    for holder in others.iter().chain([&this]).sorted() {
        // The shape with the default id stands in for any that the record lacks.
        let Some(shape) = find(&holder.shape).or_else(|| find(&ShapeId::default())) else { continue };
        if shapes.iter().all(|listed| listed.id != shape.id) {
            shapes.push(SourceShape { is_retired: holder.is_retired, ..shape.clone() });
        }
    }
    shapes
}
