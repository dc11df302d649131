//! Statements that read a table, on either side. The table is always `t`.

use itertools::Itertools;

use super::{Summing, sums};
use crate::sql::model::{
    ColumnName, END_LOAD, ENDED_BY, Key, KeyRange, Literal, Params, Side, Statement, TableMapping, quote,
};

/// Which rows a read takes.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// `None` means every row.
    pub condition: Option<String>,
    /// An expression that is added to each row as its last column.
    pub tag: Option<String>,
    /// A part of the condition that an index alone can answer, so that the keys can be read with no look-up.
    pub indexed: Option<String>,
    /// The parameter that holds a version of Change Tracking. With it, the read takes the keys that changed after that
    /// version.
    pub tracked_since: Option<String>,
    pub params: Params,
}

impl Selection {
    /// The rows that have a value in this column.
    pub fn with_value(column: &str) -> Self {
        Self { condition: Some(format!("t.{} IS NOT NULL", quote(column))), ..Self::default() }
    }

    /// The versions in a history that a delete ended after this load.
    pub fn deleted_after(load: i64) -> Self {
        Self::default().and(&format!("t.{ENDED_BY} = 'delete' AND t.{END_LOAD} > {load}"))
    }

    /// The keys that Change Tracking lists after this version.
    pub fn tracked_since(version: i64) -> Self {
        let mut params = Params::default();
        Self { tracked_since: Some(params.bind(version)), params, ..Self::default() }
    }

    /// The rows in these buckets of [`Read::sums`].
    pub fn in_buckets(mapping: &TableMapping, side: Side, summing: Summing, buckets: &[usize]) -> Self {
        // The buckets are given as a mask, since with `IN` the server may compute the bucket once for each member of
        // the list.
        let mask: String = (0..sums::BUCKETS).map(|bucket| if buckets.contains(&bucket) { '1' } else { '0' }).collect();
        let condition = format!("SUBSTRING('{mask}', CAST({} AS int) + 1, 1) = '1'", summing.bucket(mapping, side));
        // Where nearly all buckets are wanted, the condition would cost more than it spares.
        if buckets.len() >= sums::BUCKETS * 9 / 10 {
            return Self::default();
        }
        Self { condition: Some(condition), ..Self::default() }
    }

    /// Narrows the selection by a condition that has no parameters of its own.
    pub fn and(mut self, condition: &str) -> Self {
        self.condition = Some(match self.condition {
            Some(first) => format!("({first}) AND ({condition})"),
            None => condition.to_owned(),
        });
        self
    }
}

/// Which rows [`Read::set`] changes, by the value that they have in the column that it sets.
#[derive(Debug, Clone, Copy)]
pub enum RowsToSet {
    All,
    Empty,
    Filled,
    /// The value is NULL, or higher than the new one.
    EmptyOrHigher,
}

/// The two ends of a [`KeyRange`].
#[derive(Clone, Copy)]
enum Bound {
    After,
    Through,
}

/// A read under construction.
pub struct Read<'a> {
    pub(super) mapping: &'a TableMapping,
    pub(super) side: Side,
    pub(super) selection: Selection,
    /// The conditions that hold besides the selection's, such as the job's constants and a range of keys.
    conditions: Vec<String>,
    /// A list of values limits the rows, so one cached plan suits every such read.
    is_listed: bool,
}

impl<'a> Read<'a> {
    pub fn all(mapping: &'a TableMapping, side: Side) -> Self {
        Self::of(mapping, side, &Selection::default())
    }

    pub fn of(mapping: &'a TableMapping, side: Side, selection: &Selection) -> Self {
        let mut selection = selection.clone();
        let conditions = match side {
            Side::Source => Vec::new(),
            Side::Target => mapping.added.conditions_of_read(&mut selection.params),
        };
        Self { mapping, side, selection, conditions, is_listed: false }
    }

    /// Takes only the keys of a range. The server can seek on the leading columns that are the same at both ends of the
    /// range, and on the first column that is not.
    pub fn within(mut self, range: &KeyRange) -> Self {
        let shared = range.shared_columns();
        if let Some(after) = &range.after {
            self.require_prefix(after, shared);
            self.require_bound(after, shared, Bound::After);
        }
        if let Some(through) = &range.through {
            self.require_bound(through, shared, Bound::Through);
        }
        self
    }

    /// Takes one part of a range: the keys that equal the range's start in the columns before `depth`, and exceed it in
    /// the column at `depth`.
    ///
    /// The parts, from the last column to the first, make up the range in key order, and each part is one seek. With
    /// [`Self::within`], every page under one leading value would scan from that value's first row.
    pub fn within_part(mut self, range: &KeyRange, depth: usize) -> Self {
        let Some(after) = &range.after else { return self.within(range) };
        let shared = range.shared_columns();
        self.require_prefix(after, depth.max(shared));
        let (column, param) = self.key_part(after, depth);
        self.conditions.push(format!("{column} > {param}"));
        if let Some(through) = &range.through {
            self.require_bound(through, shared, Bound::Through);
        }
        self
    }

    /// Takes only the keys whose first `columns` columns equal those of `key`.
    fn require_prefix(&mut self, key: &Key, columns: usize) {
        for i in 0..columns {
            let (column, param) = self.key_part(key, i);
            self.conditions.push(format!("{column} = {param}"));
        }
    }

    /// Takes only the keys on one side of `key`. The columns from `first` on are compared as a whole, as in a sort.
    fn require_bound(&mut self, key: &Key, first: usize, bound: Bound) {
        let (strict, in_last_column) = match bound {
            Bound::After => (">", ">"),
            Bound::Through => ("<", "<="),
        };
        let mut parts = (first..key.0.len()).map(|i| self.key_part(key, i)).collect_vec();
        let Some((column, param)) = parts.pop() else { return };
        let mut condition = format!("{column} {in_last_column} {param}");
        // Two columns give `a >= @1 AND (a > @1 OR (b > @2))`. The leading `>=` is what lets the server seek.
        for (column, param) in parts.into_iter().rev() {
            condition = format!("{column} {strict}= {param} AND ({column} {strict} {param} OR ({condition}))");
        }
        self.conditions.push(condition);
    }

    /// One key column and its value in `key`, both as the source sorts them.
    fn key_part(&mut self, key: &Key, i: usize) -> (String, String) {
        let column = &self.mapping.columns[self.mapping.key[i]];
        let typed_like = if column.collates_alike() { self.side } else { Side::Source };
        (column.collated(self.side, Side::Source), column.param(typed_like, &key.0[i], &mut self.selection.params))
    }

    /// Takes only the rows whose `columns` have one of `values`, by this side's idea of equality.
    pub fn matching(mut self, columns: &[usize], values: &[Key]) -> Self {
        let mapping = self.mapping;
        let side = self.side;
        let length = Self::padded_length(values.len(), columns.len());
        let values = values.iter().cycle().take(length).collect_vec();
        let mut param = |c: usize, value| mapping.columns[c].param(side, value, &mut self.selection.params);
        let name = |c: usize| mapping.columns[c].column(side).in_read();
        let condition = match *columns {
            [c] if !values.iter().any(|value| value.has_null()) => {
                format!("{} IN ({})", name(c), values.iter().map(|v| param(c, &v.0[0])).join(", "))
            }
            _ => {
                let mut equal = |(&c, part)| match part {
                    &Literal::Null => format!("{} IS NULL", name(c)),
                    _ => format!("{} = {}", name(c), param(c, part)),
                };
                let tuples =
                    values.iter().map(|v| format!("({})", columns.iter().zip(&v.0).map(&mut equal).join(" AND ")));
                format!("({})", tuples.format(" OR "))
            }
        };
        self.conditions.push(condition);
        self.is_listed = true;
        self
    }

    /// The server keeps a plan for each text, so a list is padded with repeated values to one of a few lengths.
    fn padded_length(values: usize, columns: usize) -> usize {
        let next_length = [1, 8, 64, 256].into_iter().find(|&length| length >= values).unwrap_or(usize::MAX);
        next_length.min(Self::match_limit(columns)).max(values)
    }

    /// The most values that `matching` takes at once; a request has at most 2,100 parameters.
    pub fn match_limit(columns: usize) -> usize {
        // A list of single values costs the server less than a list of alternatives.
        if columns == 1 { 2000 } else { (500 / columns).max(1) }
    }

    /// Reads every row, in no order.
    pub fn rows(self) -> Statement {
        let text = format!("SELECT {} {}", self.select_list(), self.table_and_where());
        self.finish(text)
    }

    /// Reads the first rows in key order.
    pub fn page(self, rows: usize) -> Statement {
        // Windows differ by orders of magnitude from run to run, so no cached plan suits them.
        let hint = if self.selection.condition.is_some() && !self.is_listed { Some("RECOMPILE") } else { None };
        let text = format!(
            "SELECT TOP ({rows}) {} {} ORDER BY {}",
            self.select_list(),
            self.table_and_where(),
            self.order("")
        );
        self.finish_with(text, hint)
    }

    /// Reads the `n`th key, counted from 1.
    pub fn nth_key(self, n: u64) -> Statement {
        let keys = self.key_list();
        let from = self.table_and_where();
        let order = self.order("");
        let text = format!("SELECT {keys} {from} ORDER BY {order} OFFSET {} ROWS FETCH NEXT 1 ROWS ONLY", n - 1);
        self.finish(text)
    }

    /// Reads about `rows` keys from a sample of the source table's pages, in key order.
    pub fn sampled_keys(self, rows: u64) -> Statement {
        let table = self.mapping.source.quoted();
        let text = format!(
            "SELECT TOP ({}) {} FROM {table} AS t TABLESAMPLE ({rows} ROWS) ORDER BY {}",
            4 * rows,
            self.key_list(),
            self.order("")
        );
        self.finish(text)
    }

    /// Shows whether the table can be read at all.
    pub fn no_rows(self) -> Statement {
        let text = format!("SELECT TOP (0) {} {}", self.select_list(), self.table_and_where());
        self.finish(text)
    }

    /// Has the source evaluate the user's `where` and expressions for every row, and returns none of their values.
    pub fn trial(self) -> Statement {
        // A case-sensitive source may have both `a` and `A`, of which only one is read.
        let is_read = |name: &&ColumnName| self.mapping.visible.iter().any(|read| read.as_str() == name.as_str());
        let computed = self.mapping.expressions.iter().map(|(name, _)| name).filter(is_read);
        let lengths = computed.map(|name| format!(", MAX(DATALENGTH(t.{}))", quote(name))).join("");
        let text = format!("SELECT COUNT_BIG(*){lengths} {}", self.table_and_where());
        self.finish(text)
    }

    /// Reads a text column of any one row.
    pub fn any_text(self, column: &str) -> Statement {
        let text = format!("SELECT TOP (1) CAST(t.{} AS nvarchar(4000)) {}", quote(column), self.table_and_where());
        self.finish(text)
    }

    pub fn any_row(self) -> Statement {
        let text = format!("SELECT TOP (1) 1 {}", self.table_and_where());
        self.finish(text)
    }

    /// Reads the highest key. For a table with no key, it works like [`Self::any_row`].
    pub fn last_key(self) -> Statement {
        if self.mapping.key.is_empty() {
            return self.any_row();
        }
        let text =
            format!("SELECT TOP (1) {} {} ORDER BY {}", self.key_list(), self.table_and_where(), self.order(" DESC"));
        self.finish(text)
    }

    pub fn count(self) -> Statement {
        let text = format!("SELECT COUNT_BIG(*) {}", self.table_and_where());
        self.finish(text)
    }

    /// Reads the sums of the rows, by bucket. With `most`, only that many rows are summed, the first in key order, so
    /// the cost is bounded whatever the range holds.
    pub fn sums(mut self, summing: Summing, most: Option<u64>) -> Statement {
        let from = match most {
            Some(_) => format!("{} ORDER BY {}", self.table_and_where(), self.order("")),
            None => self.table_and_where(),
        };
        let text = summing.query(self.mapping, self.side, most, &from, &mut self.selection.params);
        self.finish(text)
    }

    /// Sets a column of the target in those of the rows that `which` names.
    pub fn set(mut self, column: &str, value: Literal, which: RowsToSet) -> (String, Params) {
        let name = quote(column);
        let value = self.selection.params.bind(value);
        match which {
            RowsToSet::All => {}
            RowsToSet::Empty => self.conditions.push(format!("t.{name} IS NULL")),
            RowsToSet::Filled => self.conditions.push(format!("t.{name} IS NOT NULL")),
            RowsToSet::EmptyOrHigher => self.conditions.push(format!("(t.{name} IS NULL OR t.{name} > {value})")),
        }
        (format!("UPDATE t SET {name} = {value} {};\n", self.table_and_where()), self.selection.params)
    }

    /// Finds the first key that has a NULL, or that two rows share as the `by` side compares keys.
    pub fn bad_key(self, by: Side) -> Statement {
        let columns = self.mapping.key_columns().enumerate();
        let named = columns.map(|(i, c)| format!("{} AS k{i}", c.collated(self.side, by))).join(", ");
        let names = (0..self.mapping.key.len()).map(|i| format!("k{i}")).collect_vec();
        let has_null = names.iter().map(|name| format!("{name} IS NULL")).join(" OR ");
        let names = names.join(", ");
        let from = self.table_and_where();
        self.finish(format!(
            "SELECT TOP (1) {names} FROM (SELECT {named} {from}) AS a GROUP BY {names} HAVING COUNT_BIG(*) > 1 OR {has_null}"
        ))
    }

    /// Reads the lowest among the `n` highest values of a column, if it is below `below`.
    pub fn nth_highest(mut self, column: usize, n: u64, below: Option<&Literal>) -> Statement {
        let mapped = &self.mapping.columns[column];
        let name = mapped.column(self.side).in_read();
        self.conditions.push(format!("{name} IS NOT NULL"));
        let highest = format!("SELECT TOP ({n}) {name} {} ORDER BY {name} DESC", self.table_and_where());
        let below = match below {
            Some(limit) => format!(" WHERE {name} < {}", mapped.param(self.side, limit, &mut self.selection.params)),
            None => String::new(),
        };
        let value = mapped.read(self.side);
        self.finish(format!("SELECT TOP (1) {value} FROM ({highest}) AS t{below} ORDER BY {name}"))
    }

    pub(super) fn finish(self, text: String) -> Statement {
        self.finish_with(text, None)
    }

    fn finish_with(self, mut text: String, hint: Option<&str>) -> Statement {
        let mut hints = Vec::new();
        if self.side == Side::Source && self.mapping.max_dop > 0 {
            hints.push(format!("MAXDOP {}", self.mapping.max_dop));
        }
        if let Some(hint) = hint {
            hints.push(hint.to_owned());
        }
        if !hints.is_empty() {
            text += &format!(" OPTION ({})", hints.join(", "));
        }
        self.selection.params.finish(text)
    }

    fn select_list(&self) -> String {
        let columns = self.mapping.select_list(self.side);
        match &self.selection.tag {
            Some(tag) => format!("{columns}, {tag}"),
            None => columns,
        }
    }

    fn key_list(&self) -> String {
        self.mapping.key_columns().map(|c| c.read(self.side)).join(", ")
    }

    /// Both sides are walked in the source's order, or their ranges would not line up.
    fn order(&self, direction: &str) -> String {
        self.mapping.key_columns().map(|c| format!("{}{direction}", c.collated(self.side, Side::Source))).join(", ")
    }

    /// Writes the `FROM` and `WHERE` clauses.
    pub(super) fn table_and_where(&self) -> String {
        let table = match self.side {
            Side::Source => self.source_table(),
            Side::Target => self.mapping.target.quoted(),
        };
        let mut conditions = self.conditions.clone();
        if let Some(condition) = &self.selection.condition {
            conditions.push(format!("({condition})"));
        }
        if conditions.is_empty() {
            format!("FROM {table} AS t")
        } else {
            format!("FROM {table} AS t WHERE {}", conditions.join(" AND "))
        }
    }

    /// Writes what a read of the source selects from: the table, its tracked changes, or a derived table that applies
    /// the user's `where` and expressions.
    fn source_table(&self) -> String {
        let mapping = self.mapping;
        let table = mapping.source.quoted();
        if let Some(version) = &self.selection.tracked_since {
            return format!("CHANGETABLE(CHANGES {table}, {version})");
        }
        if mapping.filter.is_none() && mapping.expressions.is_empty() {
            return table;
        }
        let column = |name: &ColumnName| {
            // In a case-sensitive source, the expression for `a` does not stand for `A`.
            match mapping.expressions.iter().find(|(computed, _)| computed.as_str() == name.as_str()) {
                Some((_, text)) => computed_column(name, text),
                None => quote(name),
            }
        };
        let columns = mapping.visible.iter().map(column).join(", ");
        match &mapping.filter {
            // The line break ends a trailing comment in the user's text.
            Some(filter) => format!("(SELECT {columns} FROM {table} WHERE ({filter}\n))"),
            None => format!("(SELECT {columns} FROM {table})"),
        }
    }
}

/// Writes a user's expression as an item of a select list. The line break ends a trailing comment in the expression.
pub fn computed_column(name: &str, expression: &str) -> String {
    format!("({expression}\n) AS {}", quote(name))
}
