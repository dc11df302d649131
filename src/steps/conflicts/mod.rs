//! Rows that cannot be written because of others.
//!
//! A live source moves on while its tables are read one after the other, so a row may need a
//! parent that has not come yet, or a unique value that another row has not yet given up. `gather`
//! finds all rows that are in each other's way, and `untangle` writes them in one transaction.

mod culprit;
mod gather;
mod untangle;

use anyhow::{Context, Result};
pub(super) use culprit::explain_duplicate;
pub(super) use gather::differing_keys;
use itertools::Itertools;

use self::gather::{TableWrites, Tangle};
use super::{attempt::Attempt, guards};
use crate::{
    problem::{Refusal, constraints},
    sql::Key,
};

/// The source may change between two of the reads, so a set that fails is gathered again.
const ROUNDS: usize = 3;

/// Makes the target's rows whose `columns` have these values equal to the source's. Where the constraints allow no
/// way to do that, the error is a [`Refusal`].
pub(super) async fn resolve(origin: &Attempt, columns: &[usize], values: Vec<Key>) -> Result<()> {
    origin.step(format_args!("resolve conflicts around {} rows", values.len()));
    let mut why = Vec::new();
    for round in 1..=ROUNDS {
        let Tangle { changes, obstacles } = Box::pin(gather::gather(origin, columns, values.clone())).await?;
        for TableWrites { table, deletes, .. } in &changes {
            let sample = deletes.iter().take(6).map(Key::whole).collect_vec();
            let authorized = guards::authorize_deletes(table, deletes.len() as u64, &sample).await;
            authorized.with_context(|| format!("rows of {} are in the way", table.to.mapping.target))?;
        }
        let Err(refusal) = Box::pin(untangle::apply(origin, &changes, obstacles.is_empty())).await? else {
            return Ok(());
        };
        why = obstacles.into_iter().unique_by(ToString::to_string).take(3).collect();
        if why.is_empty() && round == ROUNDS {
            let culprit = Box::pin(culprit::explain(&changes)).await?;
            let culprit = culprit.or_else(|| explain_duplicate(&origin.run, origin.index, &refusal, &values));
            why.push(culprit.unwrap_or_else(|| constraints::no_order_of_writes(&values, &format!("{refusal:#}"))));
        }
    }
    Err(Refusal(why).into())
}
