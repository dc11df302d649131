//! Keys, and ranges of them.

use std::{fmt, iter::Rev, ops::Range};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Literal, Row};

/// The values of some columns of one row. Keys are equal only if they are spelt alike.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(pub Vec<Literal>);

impl Key {
    pub fn of(row: &Row, columns: &[usize]) -> Self {
        Self(columns.iter().map(|&c| Literal::from(&row[c])).collect())
    }

    pub fn whole(row: &Row) -> Self {
        Self(row.iter().map(Literal::from).collect())
    }

    pub fn has_null(&self) -> bool {
        self.0.contains(&Literal::Null)
    }

    /// The first few keys, for a message.
    pub fn sample<'a>(keys: impl IntoIterator<Item = &'a Key>) -> String {
        let mut keys = keys.into_iter();
        let shown = keys.by_ref().take(5).join(", ");
        if keys.next().is_some() { format!("{shown}, ...") } else { shown }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [only] => write!(f, "{only}"),
            parts => write!(f, "({})", parts.iter().join(", ")),
        }
    }
}

/// The keys above `after` up to and including `through`, in the source's order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Option<Key>,
    pub through: Option<Key>,
}

/// A cursor did not advance from this key, so going on would read the same rows for ever.
#[derive(Debug, thiserror::Error)]
#[error(
    "a pass did not get beyond the key {0}, which the server must sort differently than it compares it; set another `key`"
)]
pub struct Stuck(Key);

impl KeyRange {
    /// Leaves out the keys up to and including this one.
    pub fn advance(&mut self, through: Key) -> Result<(), Stuck> {
        if self.after.as_ref() == Some(&through) {
            return Err(Stuck(through));
        }
        self.after = Some(through);
        Ok(())
    }

    pub fn after(key: Option<Key>) -> Self {
        Self { after: key, through: None }
    }

    /// How many leading columns are the same at both ends, and so in every key between them. The last column never
    /// counts.
    pub(in crate::sql) fn shared_columns(&self) -> usize {
        let (Some(after), Some(through)) = (&self.after, &self.through) else { return 0 };
        let equal_columns = after.0.iter().zip(&through.0).take_while(|(a, b)| a == b).count();
        equal_columns.min(after.0.len() - 1)
    }

    /// The depths of the range's parts, in key order; see `Read::within_part`.
    pub fn parts(&self) -> Rev<Range<usize>> {
        let columns = self.after.as_ref().map_or(1, |after| after.0.len());
        (self.shared_columns()..columns).rev()
    }
}
