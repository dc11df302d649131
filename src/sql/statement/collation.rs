//! Statements that ask a server whether two texts are equal under a collation.

use itertools::Itertools;

use crate::sql::model::{ColumnDef, Params, Statement, text_literal};

/// Returns one bit: whether each pair of texts is equal in its column.
pub fn are_equal(pairs: &[(&ColumnDef, &str, &str)]) -> Statement {
    let mut params = Params::default();
    let tests = pairs
        .iter()
        .map(|&(column, one, other)| format!("{} = {}{}", params.bind(one), params.bind(other), column.collate()))
        .join(" AND ");
    params.finish(format!("SELECT CASE WHEN {tests} THEN 1 ELSE 0 END"))
}

/// Returns the position of each name that equals an earlier one in the database's collation, with the position of the
/// earlier one. The names are written as literals, since there may be more of them than a request can have parameters.
pub fn equal_names(names: &[&str]) -> String {
    let rows = names.iter().enumerate().map(|(place, name)| format!("({place}, {})", text_literal(name))).join(", ");
    format!(
        "WITH n AS (SELECT place, name FROM (VALUES {rows}) AS v (place, name)) \
         SELECT b.place, MIN(a.place) FROM n AS a JOIN n AS b ON a.name = b.name AND a.place < b.place GROUP BY b.place"
    )
}
