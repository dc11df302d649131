//! `LoadPublished`: the load as of which each view shows a job's rows.

use std::{cmp::min_by_key, collections::HashMap};

use anyhow::Result;
use chrono::NaiveDateTime;
use itertools::Itertools;
use serde::Deserialize;

use super::{Control, Load};
use crate::{
    catalog::Catalog,
    server::Server,
    sql::{Literal, ObjectName, Params, Statement, view},
    state::Layout,
};

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Published {
    control_id: i64,
    /// It is `None` while the view shows none of the job's rows.
    pub load: Option<i64>,
    pub current_to: Option<NaiveDateTime>,
    /// Somebody has copied the row, and the view reads both.
    #[serde(skip)]
    pub is_doubled: bool,
}

pub struct Publication<'a>(pub &'a Control);

impl Publication<'_> {
    pub fn table(&self) -> ObjectName {
        self.0.table.sibling("LoadPublished")
    }

    /// Returns what is published of these control rows, by their ids.
    pub async fn read(&self, target: &Server, catalog: &Catalog, ids: &[i64]) -> Result<HashMap<i64, Published>> {
        if catalog.table(&self.table()).is_none() {
            return Ok(HashMap::new());
        }
        let mut published = Vec::new();
        for ids in ids.chunks(2000) {
            let mut params = Params::default();
            let text = format!(
                "SELECT ControlID AS control_id, LoadID AS [load], CurrentToUtc AS current_to FROM {} WHERE {}",
                self.table().quoted(),
                self.rows_of(ids, &mut params)
            );
            published.extend(target.connect().await?.records::<Published>(params.finish(text)).await?);
        }
        let by_id = published.into_iter().into_grouping_map_by(|row| row.control_id);
        Ok(by_id.reduce(|one, _, other| Published { is_doubled: true, ..min_by_key(one, other, |row| row.load) }))
    }

    fn rows_of(&self, ids: &[i64], params: &mut Params) -> String {
        format!("ControlTable = {} AND ControlID IN ({})", params.bind(self.0.table.quoted()), ids.iter().join(", "))
    }

    /// Returns the statements that give a table its row, or take the row away if the table has no view. The new row
    /// replaces that of a retired job with the same rows. If `is_continued`, it keeps the replaced row's load, so that
    /// reports go on.
    pub fn register(&self, control_id: i64, layout: &Layout, is_continued: bool) -> Statement {
        let table = self.table().quoted();
        let mut params = Params::default();
        let own = self.rows_of(&[control_id], &mut params);
        let Some(view) = &layout.reporting.view else {
            return params.finish(format!("DELETE FROM {table} WHERE {own};"));
        };
        let text = |value: &Literal| if let Literal::Text(text) = value { text.clone() } else { value.to_string() };
        let constants = view
            .constants
            .iter()
            .map(|name| (view::constant_column(name), params.bind(text(&layout.shaping.constants[name]))));
        let (columns, values): (Vec<_>, Vec<_>) = constants.unzip();
        let overlap = columns
            .iter()
            .zip(&values)
            .map(|(column, value)| format!(" AND ({column} IS NULL OR LOWER({column}) = LOWER({value}))"));
        let name = params.bind(view::key(&view.name));
        let control = params.bind(self.0.table.quoted());
        let replaced = format!("({own}) OR (ViewName = {name}{})", overlap.format(""));
        let columns = columns.iter().map(|column| format!(", {column}")).join("");
        let values = values.iter().map(|value| format!(", {value}")).join("");
        let kept = |column| {
            if is_continued {
                format!("(SELECT MIN({column}) FROM {table} WHERE {replaced})")
            } else {
                "NULL".to_owned()
            }
        };
        params.finish(format!(
            "DECLARE @load int = {}, @time datetime2(3) = {};
             DELETE FROM {table} WHERE {replaced};
             INSERT INTO {table} (ViewName, ControlTable, ControlID, LoadID, CurrentToUtc{columns}) \
             VALUES ({name}, {control}, {control_id}, @load, @time{values});",
            kept("LoadID"),
            kept("CurrentToUtc"),
        ))
    }

    /// Returns the statement that takes the rows of these control rows out of their views, if there are any views.
    pub(super) fn release_rows(&self, catalog: &Catalog, ids: &[i64]) -> Option<Statement> {
        catalog.table(&self.table())?;
        let mut params = Params::default();
        let text = format!("DELETE FROM {} WHERE {};", self.table().quoted(), self.rows_of(ids, &mut params));
        Some(params.finish(text))
    }

    /// Returns the statement that moves the views of these control rows to this load. A view that is empty stays so
    /// until its table is complete.
    pub(super) fn advance(&self, load: &Load, ids: &[i64], params: &mut Params) -> String {
        let time = format!("(SELECT c.CurrentToUtc FROM {} AS c WHERE c.ID = ControlID)", self.0.table.quoted());
        format!(
            "UPDATE {} SET LoadID = {}, CurrentToUtc = {time} WHERE {} AND (LoadID IS NOT NULL \
             OR {time} IS NOT NULL) AND {};\n",
            self.table().quoted(),
            load.id,
            self.rows_of(ids, params),
            self.0.is_latest(load, params)
        )
    }
}
