//! Deletes that were found and not yet made. They are saved with the cursor that found them, so neither a retry nor a
//! deadline can drop them. Deletes that a guard refuses are dropped, and the next pass finds them again.

use serde::{Deserialize, Serialize};

use super::{Sweep, Time};
use crate::sql::{Key, KeyRange, Stuck};

/// Keys are listed up to this many bytes of text. Beyond that only their range is kept, and is compared again.
const LISTED_BYTES: usize = 100_000;
/// Sets pile up while deletes wait for those of other tables. Once there are this many, later finds join the last set.
const MAX_SETS: usize = 16;
/// This many keys are kept as a sample for messages, if there are too many to list.
const SAMPLE_KEYS: usize = 6;

/// Keys that only the target has, as one chunk of a pass finds them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GoneKeys {
    /// This counts the keys. It is 0 for the marked rows, which nobody has counted.
    pub rows: u64,
    /// These are all of the keys, or else the first few.
    pub keys: Vec<Key>,
    /// This is the size of all keys as text. It is over `LISTED_BYTES` whenever `keys` is not the whole list.
    bytes: usize,
}

impl GoneKeys {
    pub fn extend(&mut self, keys: impl IntoIterator<Item = Key>) {
        for key in keys {
            self.rows += 1;
            self.bytes = self.bytes.saturating_add(key.to_string().len() + 1);
            self.keys.push(key);
            self.shorten();
        }
    }

    fn append(&mut self, more: Self) {
        self.rows += more.rows;
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.keys.extend(more.keys);
        self.shorten();
    }

    fn shorten(&mut self) {
        if !self.are_listed() {
            self.keys.truncate(SAMPLE_KEYS);
        }
    }

    pub fn are_listed(&self) -> bool {
        self.bytes <= LISTED_BYTES
    }

    /// Returns a number of keys with no list of them.
    pub(super) fn counted(rows: u64) -> Self {
        Self { rows, keys: Vec::new(), bytes: LISTED_BYTES + 1 }
    }
}

/// What has found a set of deletes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Finder {
    Changes,
    Sweep(Sweep),
    /// `deletes` has changed to "mirror", so the rows that are marked as deleted have to go.
    Marks,
}

/// What one pass found in one run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeleteSet {
    pub(super) finder: Finder,
    pub(super) pass_began: Time,
    /// This is the start of the run that found them.
    pub(super) at: Time,
    /// Until these rows are gone, the table is current to no later time than this.
    pub(super) holds_at: Option<Time>,
    pub range: KeyRange,
    pub finds: GoneKeys,
    /// The pass saw every key in that run, so these are all the deletes that there were.
    pub is_all: bool,
}

impl DeleteSet {
    /// Says whether these are the rows that have a mark, which are neither listed nor counted.
    pub fn is_marked_rows(&self) -> bool {
        self.finder == Finder::Marks
    }
}

/// What `max_delete` measures against. It starts anew whenever the time that the table is current to moves on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// This many rows were inserted. They are left out of the table's size, so as not to dilute the deletes' share.
    pub gained: u64,
    /// This is the table's size, once a guard has had to count it.
    pub rows_before_deletes: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PendingDeletes {
    /// The oldest come first.
    pub sets: Vec<DeleteSet>,
    /// A guard has refused some deletes. The source may get those rows back, so a new pass has to find them again.
    pub were_refused: bool,
    pub baseline: Baseline,
}

impl PendingDeletes {
    pub fn add(&mut self, mut found: DeleteSet) {
        let is_full = self.sets.len() >= MAX_SETS;
        let listed = self.sets.iter().filter(|set| set.finds.are_listed());
        let listed_bytes: usize = listed.map(|set| set.finds.bytes).sum();
        match self.sets.last_mut().filter(|last| !last.is_marked_rows() && !found.is_marked_rows()) {
            Some(last) if (last.finder, last.pass_began, last.at) == (found.finder, found.pass_began, found.at) => {
                // A range that is open at its end stays open.
                last.range.through = last.range.through.take().and(found.range.through);
                last.finds.append(found.finds);
            }
            Some(last) if is_full => {
                last.at = found.at;
                last.range = KeyRange::default();
                last.is_all = false;
                last.finds.append(found.finds);
            }
            _ => {
                // The state is saved with every chunk, so all lists together have to stay short.
                if listed_bytes > LISTED_BYTES {
                    found.finds = GoneKeys::counted(found.finds.rows);
                }
                self.sets.push(found);
            }
        }
    }

    /// Keeps only the range of each set that lists more than this many keys.
    pub fn list_at_most(&mut self, keys: usize) {
        for set in self.sets.iter_mut().filter(|set| set.finds.are_listed() && set.finds.keys.len() > keys) {
            set.finds.bytes = LISTED_BYTES + 1;
            set.finds.shorten();
        }
    }

    pub fn has_any_of(&self, finder: Finder) -> bool {
        self.sets.iter().any(|set| set.finder == finder)
    }

    /// Notes that a pass has seen every key in one run.
    pub fn found_all(&mut self, finder: Finder, now: Time) {
        let is_alone = self.sets.len() == 1;
        for set in &mut self.sets {
            if set.finder == finder && set.pass_began == now {
                set.is_all = is_alone;
            }
        }
    }

    /// Takes rows off the oldest set: those up to a key, or with `None` all of them.
    pub fn made(&mut self, through: Option<Key>, rows: u64) -> Result<(), Stuck> {
        let Some(key) = through else {
            self.sets.remove(0);
            return Ok(());
        };
        self.sets[0].finds.rows = self.sets[0].finds.rows.saturating_sub(rows);
        self.sets[0].range.advance(key)
    }

    /// Forgets the deletes that a pass can find again. No pass would find the marked rows, so their set stays.
    pub fn discard(&mut self) {
        self.sets.retain(DeleteSet::is_marked_rows);
    }
}
