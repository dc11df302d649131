//! Statements that read a table, on either side. The table is always `t`.

use itertools::Itertools;

use super::{Summing, sums};
use crate::sql::model::{
    ColumnMapping, ColumnName, END_LOAD, ENDED_BY, Key, KeyRange, Literal, Params, Side, Statement, TableMapping, quote,
};

/// Which rows a read takes.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// `None` means every row.
    pub condition: Option<String>,
    /// An expression that is added to each row as its last column.
    pub tag: Option<String>,
    /// An index alone can answer this part of the condition, so the keys can be read with no look-up.
    pub indexed: Option<String>,
    /// This parameter is a version of Change Tracking. The read then takes the keys that changed after it.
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
        // Before a list, the server may compute the bucket once for each member.
        let mask: String = (0..sums::BUCKETS).map(|bucket| if buckets.contains(&bucket) { '1' } else { '0' }).collect();
        let condition = format!("SUBSTRING('{mask}', CAST({} AS int) + 1, 1) = '1'", summing.bucket(mapping, side));
        // Where nearly all buckets are wanted, the condition would cost more than it spares.
        Self { condition: (buckets.len() < sums::BUCKETS * 9 / 10).then_some(condition), ..Self::default() }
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

/// The rows that [`Read::set`] changes, by what they have in its column.
#[derive(Debug, Clone, Copy)]
pub enum Setting {
    All,
    Empty,
    Filled,
    EmptyOrHigher,
}

/// A read under construction.
pub struct Read<'a> {
    pub(super) mapping: &'a TableMapping,
    pub(super) side: Side,
    pub(super) selection: Selection,
    conditions: Vec<String>,
    /// A list of values bounds its rows, so one plan suits every such read.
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

    /// Takes only the keys of a range. The server can seek on the leading columns that are the same
    /// at both of its ends, and on the first that is not.
    pub fn within(mut self, range: &KeyRange) -> Self {
        let shared = range.shared_columns();
        if let Some(after) = &range.after {
            self.begins_like(after, shared);
            self.bounded(after, shared, ">", ">");
        }
        range.through.iter().for_each(|through| self.bounded(through, shared, "<", "<="));
        self
    }

    /// The part of a range whose keys first exceed its start in the column at `depth`. Its parts,
    /// from the last column to the first, make up the range in key order, and each is one seek.
    /// With [`Self::within`], every page under one leading value would scan from that value's first row.
    pub fn within_part(mut self, range: &KeyRange, depth: usize) -> Self {
        let Some(after) = &range.after else { return self.within(range) };
        let shared = range.shared_columns();
        self.begins_like(after, depth.max(shared));
        let (column, param) = self.key_part(after, depth);
        self.conditions.push(format!("{column} > {param}"));
        range.through.iter().for_each(|through| self.bounded(through, shared, "<", "<="));
        self
    }

    fn begins_like(&mut self, key: &Key, columns: usize) {
        for i in 0..columns {
            let (column, param) = self.key_part(key, i);
            self.conditions.push(format!("{column} = {param}"));
        }
    }

    /// Compares the key's columns from `first` on, as a whole.
    fn bounded(&mut self, key: &Key, first: usize, strict: &str, last: &str) {
        let mut parts = (first..key.0.len()).map(|i| self.key_part(key, i)).collect_vec().into_iter().rev();
        let innermost = parts.next().map(|(column, param)| format!("{column} {last} {param}"));
        // The leading `>=` is what lets the server seek.
        self.conditions.extend(innermost.map(|inner| {
            parts.fold(inner, |rest, (c, p)| format!("{c} {strict}= {p} AND ({c} {strict} {p} OR ({rest}))"))
        }));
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
        // The server keeps a plan for each text, so the lists have few lengths.
        let padded = [1, 8, 64, 256].into_iter().find(|&length| length >= values.len()).unwrap_or(usize::MAX);
        let values =
            values.iter().cycle().take(padded.min(Self::match_limit(columns.len())).max(values.len())).collect_vec();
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

    /// The most values that `matching` takes at once; a request has at most 2,100 parameters.
    pub fn match_limit(columns: usize) -> usize {
        // A list of single values costs the server less than a list of alternatives.
        if columns == 1 { 2000 } else { (500 / columns).max(1) }
    }

    /// Reads every row, in no order.
    pub fn rows(self) -> Statement {
        let text = format!("SELECT {} {}", self.select_list(), self.source());
        self.finish(text)
    }

    /// Reads the first rows in key order.
    pub fn page(self, rows: usize) -> Statement {
        // Windows differ by orders of magnitude from run to run, so no cached plan suits them.
        let hint = (self.selection.condition.is_some() && !self.is_listed).then_some("RECOMPILE");
        let text = format!("SELECT TOP ({rows}) {} {} ORDER BY {}", self.select_list(), self.source(), self.order(""));
        self.finish_with(text, hint)
    }

    /// Reads the `n`th key, counted from 1.
    pub fn nth_key(self, n: u64) -> Statement {
        let keys = self.key_list();
        let from = self.source();
        let order = self.order("");
        let text = format!("SELECT {keys} {from} ORDER BY {order} OFFSET {} ROWS FETCH NEXT 1 ROWS ONLY", n - 1);
        self.finish(text)
    }

    /// Reads the keys on a sample of the table's pages, about so many and in their order.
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
        let text = format!("SELECT TOP (0) {} {}", self.select_list(), self.source());
        self.finish(text)
    }

    /// Has the source evaluate the user's `where` and expressions for every row, and returns none of their values.
    pub fn trial(self) -> Statement {
        // A case-sensitive source may have both `a` and `A`, of which only one is read.
        let is_computed = |name: &&ColumnName| self.mapping.visible.iter().any(|read| read.as_str() == name.as_str());
        let computed = self.mapping.expressions.iter().map(|(name, _)| name).filter(is_computed);
        let lengths = computed.map(|name| format!(", MAX(DATALENGTH(t.{}))", quote(name))).join("");
        let text = format!("SELECT COUNT_BIG(*){lengths} {}", self.source());
        self.finish(text)
    }

    /// Reads a text column of any one row.
    pub fn any_text(self, column: &str) -> Statement {
        let text = format!("SELECT TOP (1) CAST(t.{} AS nvarchar(4000)) {}", quote(column), self.source());
        self.finish(text)
    }

    pub fn any_row(self) -> Statement {
        let text = format!("SELECT TOP (1) 1 {}", self.source());
        self.finish(text)
    }

    /// Reads the highest key, or from a table with no key, any sign of a row.
    pub fn last_key(self) -> Statement {
        if self.mapping.key.is_empty() {
            return self.any_row();
        }
        let text = format!("SELECT TOP (1) {} {} ORDER BY {}", self.key_list(), self.source(), self.order(" DESC"));
        self.finish(text)
    }

    pub fn count(self) -> Statement {
        let text = format!("SELECT COUNT_BIG(*) {}", self.source());
        self.finish(text)
    }

    /// With `most`, no more rows than that are read, so the cost is bounded whatever the range holds.
    pub fn sums(mut self, summing: Summing, most: Option<u64>) -> Statement {
        let (select, from) = match most {
            Some(rows) => (format!("SELECT TOP ({rows})"), format!("{} ORDER BY {}", self.source(), self.order(""))),
            None => ("SELECT".to_owned(), self.source()),
        };
        let text = summing.query(self.mapping, self.side, &select, &from, &mut self.selection.params);
        self.finish(text)
    }

    /// Sets a column of the target in those of the rows that `which` names.
    pub fn set(mut self, column: &str, value: Literal, which: Setting) -> (String, Params) {
        let name = quote(column);
        let value = self.selection.params.bind(value);
        self.conditions.extend(match which {
            Setting::All => None,
            Setting::Empty => Some(format!("t.{name} IS NULL")),
            Setting::Filled => Some(format!("t.{name} IS NOT NULL")),
            Setting::EmptyOrHigher => Some(format!("(t.{name} IS NULL OR t.{name} > {value})")),
        });
        (format!("UPDATE t SET {name} = {value} {};\n", self.source()), self.selection.params)
    }

    /// Finds the first key that has a NULL, or that two rows share as the `by` side compares keys.
    pub fn bad_key(self, by: Side) -> Statement {
        let group = |c: &ColumnMapping| c.collated(self.side, by);
        let named = self.mapping.key_columns().enumerate().map(|(i, c)| format!("{} AS k{i}", group(c))).join(", ");
        let names = || (0..self.mapping.key.len()).map(|i| format!("k{i}"));
        let text = format!(
            "SELECT TOP (1) {} FROM (SELECT {named} {}) AS a GROUP BY {} HAVING COUNT_BIG(*) > 1 OR {}",
            names().join(", "),
            self.source(),
            names().join(", "),
            names().map(|name| format!("{name} IS NULL")).join(" OR "),
        );
        self.finish(text)
    }

    /// Reads the lowest among the `n` highest values of a column, if it is below `below`.
    pub fn nth_highest(mut self, column: usize, n: u64, below: Option<&Literal>) -> Statement {
        let mapped = &self.mapping.columns[column];
        let name = mapped.column(self.side).in_read();
        self.conditions.push(format!("{name} IS NOT NULL"));
        let highest = format!("SELECT TOP ({n}) {name} {} ORDER BY {name} DESC", self.source());
        let below =
            below.map(|v| format!(" WHERE {name} < {}", mapped.param(self.side, v, &mut self.selection.params)));
        let value = mapped.read(self.side);
        let below = below.unwrap_or_default();
        self.finish(format!("SELECT TOP (1) {value} FROM ({highest}) AS t{below} ORDER BY {name}"))
    }

    pub(super) fn finish(self, text: String) -> Statement {
        self.finish_with(text, None)
    }

    fn finish_with(self, text: String, hint: Option<&str>) -> Statement {
        let max_dop =
            (self.side == Side::Source && self.mapping.max_dop > 0).then(|| format!("MAXDOP {}", self.mapping.max_dop));
        let hints = max_dop.as_deref().into_iter().chain(hint).join(", ");
        self.selection.params.finish(if hints.is_empty() { text } else { format!("{text} OPTION ({hints})") })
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
    pub(super) fn source(&self) -> String {
        let mapping = self.mapping;
        let table = match self.side {
            Side::Target => mapping.target.quoted(),
            _ if let Some(version) = &self.selection.tracked_since => {
                format!("CHANGETABLE(CHANGES {}, {version})", mapping.source.quoted())
            }
            _ if mapping.filter.is_none() && mapping.expressions.is_empty() => mapping.source.quoted(),
            // The line break ends a trailing comment in the user's text.
            _ => {
                let column = |name: &ColumnName| {
                    // In a case-sensitive source, the expression for `a` does not stand for `A`.
                    match mapping.expressions.iter().find(|(computed, _)| computed.as_str() == name.as_str()) {
                        Some((_, text)) => computed_column(name, text),
                        None => quote(name),
                    }
                };
                let filter = mapping.filter.iter().map(|filter| format!(" WHERE ({filter}\n)")).join("");
                format!(
                    "(SELECT {} FROM {}{filter})",
                    mapping.visible.iter().map(column).join(", "),
                    mapping.source.quoted()
                )
            }
        };
        let mut conditions = self.conditions.clone();
        conditions.extend(self.selection.condition.iter().map(|condition| format!("({condition})")));
        match conditions.is_empty() {
            true => format!("FROM {table} AS t"),
            false => format!("FROM {table} AS t WHERE {}", conditions.join(" AND ")),
        }
    }
}

/// A user's expression as an item of a select list.
pub fn computed_column(name: &str, expression: &str) -> String {
    format!("({expression}\n) AS {}", quote(name))
}
