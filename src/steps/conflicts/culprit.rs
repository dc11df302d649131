//! Finds what the server's refusal does not show: the row that breaks a CHECK constraint, and the unique index that is
//! in the way.

use anyhow::Result;

use super::gather::TableWrites;
use crate::{
    problem::{Problem, constraints},
    server::Error,
    sql::{Key, Params, Row, write::WorkTable},
    steps::{attempt::Attempt, context::Run},
};

/// Finds a row that breaks a CHECK constraint, by halving the rows that are refused. Returns `None` if there is none.
pub async fn explain(changes: &[TableWrites]) -> Result<Option<Problem>> {
    for TableWrites { table, upserts, .. } in changes {
        let mut rows = upserts.as_slice();
        let Some(mut why) = broken_check(table, rows).await? else { continue };
        while rows.len() > 1 {
            let (first, second) = rows.split_at(rows.len() / 2);
            rows = if broken_check(table, first).await?.is_some() { first } else { second };
        }
        why = broken_check(table, rows).await?.unwrap_or(why);
        let key = table.to.mapping.key_of(&rows[0]);
        let target = &table.to.mapping.target;
        return Ok(Some(constraints::check_broken(&key, target, &why)));
    }
    Ok(None)
}

/// Names the unique index that a duplicate was refused by. The server's message quotes the value, so it is never shown.
/// It is only searched for the names of the unique indexes in the targets of the table's family.
pub fn explain_duplicate(run: &Run, table: usize, error: &anyhow::Error, keys: &[Key]) -> Option<Problem> {
    let error = error.downcast_ref::<Error>().filter(|error| error.is_duplicate())?;
    let family = run.survey.plan.tables.iter().filter(|other| other.family == run.planned(table).family);
    let targets = family.filter_map(|other| run.survey.target.table(&other.target));
    let unique = targets.flat_map(|target| {
        target.indexes.iter().filter(|index| index.unique).map(move |index| (&target.name, &index.name))
    });
    // One name may be a part of another, and two tables may each have an index of one name.
    let named = unique.filter(|(_, index)| error.mentions(index));
    let (target, index) = named.max_by_key(|(target, index)| (index.len(), error.mentions(&target.name)))?;
    Some(constraints::duplicate(target, index, keys))
}

/// Writes the rows in a transaction that is never committed. Returns the server's message if they break a CHECK
/// constraint.
async fn broken_check(table: &Attempt, rows: &[Row]) -> Result<Option<String>> {
    let to = &table.to;
    let work = WorkTable::new(&table.to.mapping, 0);
    let mut transaction = table.begin(&[&work]).await?;
    transaction.stage(&work, &mut rows.to_vec().into()).await?;
    let Err(error) = transaction.run(to, &to.upsert(&work), Params::default()).await else { return Ok(None) };
    // The error of a foreign key has the same number as that of a CHECK constraint.
    let is_check = |message: &str| {
        let message = message.to_lowercase();
        let mut foreign_keys = to.references.iter().chain(&to.referenced_by);
        !foreign_keys.any(|key| message.contains(&key.name.to_lowercase()))
    };
    match error.downcast_ref() {
        Some(Error::Server { code: 547, message, .. }) if is_check(message) => {
            Ok(Some(message.trim_end_matches('.').to_owned()))
        }
        Some(Error::Server { .. }) => Ok(None),
        _ => Err(error),
    }
}
