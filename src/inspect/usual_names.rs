//! What the names of columns suggest.

use crate::{catalog::Table, sql::SqlType};

/// These are the usual names of stamps, in lower case and without underscores and `utc`. The likeliest come first.
const UPDATED: [&str; 20] = [
    "updatedt",
    "updatedat",
    "modifieddate",
    "modifiedat",
    "modifiedon",
    "updatedon",
    "updateddate",
    "updatedate",
    "lastmodified",
    "lastmodifieddate",
    "lastmodifiedat",
    "lastupdated",
    "lastupdate",
    "lasteditedwhen",
    "datemodified",
    "dateupdated",
    "modified",
    "updated",
    // These are the stamps of Dynamics GP and of Sage X3.
    "dexrowts",
    "upddattim",
];
const INSERTED: [&str; 11] = [
    "insertdt",
    "createdat",
    "insertedat",
    "createddate",
    "createdon",
    "createdate",
    "creationdate",
    "datecreated",
    "insertdate",
    "inserteddate",
    "created",
];

const SECRETS: [&str; 11] = [
    "password",
    "passwd",
    "secret",
    "token",
    "apikey",
    "privatekey",
    "cardnumber",
    "cvv",
    "socialsecurity",
    "nationalid",
    "iban",
];

/// In a temporal table the server itself sets the start of the period, so that column is a better stamp than any other.
pub fn update_stamp(table: &Table) -> Option<&str> {
    let period = table.columns.iter().find(|column| column.starts_period);
    period.map(|column| column.def.name.as_str()).or_else(|| stamp(table, &UPDATED))
}

pub fn insert_stamp(table: &Table) -> Option<&str> {
    stamp(table, &INSERTED)
}

/// Returns the date column whose name comes first in `usual`.
fn stamp<'a>(table: &'a Table, usual: &[&str]) -> Option<&'a str> {
    let dates = table.columns.iter().map(|c| &c.def).filter(|c| c.ty.is_moment());
    let rank = |name: &str| usual.iter().position(|usual| normalized(name).replace("utc", "") == *usual);
    dates.filter_map(|c| Some((rank(&c.name)?, c.name.as_str()))).min().map(|(_, name)| name)
}

/// Lists the columns whose names suggest a secret. A date or a flag, such as `PasswordChangedDT`, is none.
pub fn secrets(table: &Table) -> impl Iterator<Item = &str> {
    let looks_secret =
        |name: &str| SECRETS.iter().any(|word| name.contains(word)) || ["pwd", "pin", "ssn"].contains(&name);
    let columns = table.columns.iter().map(|c| &c.def).filter(|c| !c.ty.is_moment() && c.ty != SqlType::Bit);
    columns.filter(move |c| looks_secret(&normalized(&c.name))).map(|c| c.name.as_str())
}

fn normalized(name: &str) -> String {
    name.to_lowercase().replace(['_', ' '], "")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{catalog::Column, sql::ColumnDef};

    #[test]
    fn the_start_of_a_period_goes_before_any_name() {
        let column = |name| Column::from(ColumnDef::not_null(name, SqlType::DateTime2(7)));
        let mut table =
            Table { columns: ["ModifiedDate", "ValidFrom", "ValidTo"].map(column).into(), ..Table::default() };
        assert_eq!(update_stamp(&table), Some("ModifiedDate"));
        table.columns[1].starts_period = true;
        assert_eq!(update_stamp(&table), Some("ValidFrom"));
    }
}
