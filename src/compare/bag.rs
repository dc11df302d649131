//! Matches the source's rows in some buckets of a table with no key to the target's, by their hashes. No I/O.

use std::collections::HashMap;

use super::Sums;
use crate::sql::{Buckets, Side};

/// The target has more rows with this hash than the source.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Surplus {
    pub hash: i64,
    /// This many of those rows have to be deleted.
    pub going: u64,
    /// The source has this many, so they stay.
    pub staying: u64,
}

pub struct Matching {
    buckets: Buckets,
    /// They are sorted by bucket, and then by value.
    target_hashes: Vec<TargetHash>,
    /// `take_surplus` has dealt with this many of `target_hashes`.
    settled: usize,
    /// For each bucket, these are the number and the sum of the source's rows that have arrived so far.
    source_sums: HashMap<usize, (u64, i128)>,
}

struct TargetHash {
    hash: i64,
    rows: u32,
    /// This many of the target's `rows` have been matched with a row of the source.
    matched: u32,
}

impl Matching {
    pub fn new(buckets: Buckets, counted_hashes: Vec<(i64, u32)>) -> Self {
        let mut target_hashes: Vec<_> =
            counted_hashes.into_iter().map(|(hash, rows)| TargetHash { hash, rows, matched: 0 }).collect();
        target_hashes.sort_unstable_by_key(|held| (buckets.of_hash(held.hash), held.hash));
        Self { buckets, target_hashes, settled: 0, source_sums: HashMap::new() }
    }

    /// Counts one row of the source, and says whether the target lacks it.
    pub fn is_missing(&mut self, hash: i64) -> bool {
        let buckets = self.buckets;
        let bucket = buckets.of_hash(hash);
        let (rows, total) = self.source_sums.entry(bucket).or_default();
        *rows += 1;
        *total += buckets.hash.term(hash);
        let place =
            self.target_hashes.binary_search_by_key(&(bucket, hash), |held| (buckets.of_hash(held.hash), held.hash));
        let Ok(place) = place else { return true };
        let held = &mut self.target_hashes[place];
        if held.matched == held.rows {
            return true;
        }
        held.matched += 1;
        false
    }

    /// Returns the surplus in the buckets below `before` that has not been returned yet. All source rows of those
    /// buckets must have arrived. `None` means all buckets.
    pub fn take_surplus(&mut self, before: Option<usize>) -> Vec<Surplus> {
        let end = self
            .target_hashes
            .partition_point(|held| before.is_none_or(|bucket| self.buckets.of_hash(held.hash) < bucket));
        let start = std::mem::replace(&mut self.settled, end);
        let unmatched = self.target_hashes[start..end].iter().filter(|held| held.matched < held.rows);
        unmatched
            .map(|held| Surplus {
                hash: held.hash,
                going: (held.rows - held.matched).into(),
                staying: held.matched.into(),
            })
            .collect()
    }

    /// Says whether the source still had the same rows in these buckets as when it was summed up.
    pub fn agrees_with(&self, sums: &Sums, buckets: &[usize]) -> bool {
        buckets.iter().all(|bucket| {
            let (rows, total) = self.source_sums.get(bucket).copied().unwrap_or_default();
            sums.in_bucket(Side::Source, *bucket) == (rows, &total.to_string())
        })
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::sql::{RowHash, TableMapping};

    #[test]
    fn the_missing_rows_and_the_surplus_make_the_target_equal() {
        let mut rng = fastrand::Rng::with_seed(31);
        for _ in 0..5000 {
            let buckets = Buckets::of(&TableMapping::default(), RowHash::Sha256OfBytes, rng.u64(..100));
            let hashes = [i64::MIN, i64::MAX, 0, 1, -1, 8, -8, 9, rng.i64(..)];
            let mut bag = || (0..rng.usize(..20)).map(|_| hashes[rng.usize(..hashes.len())]).collect_vec();
            let mut source = bag();
            let mut target = bag();
            let common: usize = source
                .iter()
                .counts()
                .iter()
                .map(|(hash, &n)| n.min(target.iter().filter(|held| held == hash).count()))
                .sum();

            let mut matching =
                Matching::new(buckets, target.iter().counts().into_iter().map(|(&hash, n)| (hash, n as u32)).collect());
            source.sort_by_key(|&hash| buckets.of_hash(hash));
            let mut missing = Vec::new();
            let mut surplus = Vec::new();
            for &hash in &source {
                if matching.is_missing(hash) {
                    missing.push(hash);
                }
                if rng.bool() {
                    surplus.extend(matching.take_surplus(Some(buckets.of_hash(hash))));
                }
            }
            surplus.extend(matching.take_surplus(None));

            assert_eq!(missing.len(), source.len() - common);
            assert_eq!(surplus.iter().map(|surplus| surplus.going as usize).sum::<usize>(), target.len() - common);
            for Surplus { hash, staying, .. } in surplus {
                target.retain(|&held| held != hash);
                target.extend(std::iter::repeat_n(hash, staying as usize));
            }
            assert_eq!(
                target.into_iter().chain(missing).sorted().collect_vec(),
                source.into_iter().sorted().collect_vec()
            );
        }
    }
}
