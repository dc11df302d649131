//! The part of a table that mode `tail` reloads.

use super::read::Selection;
use crate::sql::model::{Literal, Params, Side, TableMapping};

/// The newest rows of a table: those whose value in one column is at or above a bound.
#[derive(Debug, Clone)]
pub struct Slice {
    /// The column's position in the mapping.
    pub column: usize,
    pub from: Literal,
    /// Rows whose value equals `from` belong to the slice.
    pub inclusive: bool,
}

impl Slice {
    pub(super) fn condition(&self, mapping: &TableMapping, side: Side, params: &mut Params) -> String {
        let mapped = &mapping.columns[self.column];
        let operator = if self.inclusive { ">=" } else { ">" };
        format!("{} {operator} {}", mapped.column(side).in_read(), mapped.bound(side, &self.from, params))
    }

    /// This condition holds for the rows outside the slice, which include those with NULL.
    pub(super) fn complement(&self, mapping: &TableMapping, side: Side, params: &mut Params) -> String {
        let column = mapping.columns[self.column].column(side).in_read();
        format!("({column} IS NULL OR NOT ({}))", self.condition(mapping, side, params))
    }

    /// The rows of a slice; with no slice, every row.
    pub fn inside(slice: Option<&Self>, mapping: &TableMapping, side: Side) -> Selection {
        let mut params = Params::default();
        let condition = slice.map(|slice| slice.condition(mapping, side, &mut params));
        Selection { condition, params, ..Selection::default() }
    }

    pub fn outside(&self, mapping: &TableMapping, side: Side) -> Selection {
        let mut params = Params::default();
        Selection { condition: Some(self.complement(mapping, side, &mut params)), params, ..Selection::default() }
    }
}
