//! Compares the rows of a table with no key in the client, for `verify`. No hash of a server's is trusted.

use std::{collections::HashMap, hash::Hash};

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use crate::{
    sql::{KeyRange, Literal, Row, read::Selection},
    transfer::Reader,
};

const BUCKETS: usize = 1 << 16;
/// The hashes of about this many rows may be held in memory.
const MOST_LISTED: u64 = 400_000;

#[derive(Debug, Default)]
pub struct BagDifference {
    /// This counts the source's rows.
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    /// If this is false, `missing` and `extra` are only lower bounds.
    pub is_exact: bool,
    /// This and `extra_rows` hold the first few rows, as examples.
    pub missing_rows: Vec<Row>,
    pub extra_rows: Vec<Row>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct BucketSum {
    rows: u64,
    sum_of_hashes: u64,
}

/// Reads both sides once if they are equal. If not, it reads them again for the buckets that differ.
pub async fn compare_bags(source: &Reader, target: &Reader, shown: usize) -> Result<BagDifference> {
    let (in_source, in_target) = tokio::try_join!(sum_up(source), sum_up(target))?;
    let rows = in_source.iter().map(|bucket| bucket.rows).sum();
    let mut found = BagDifference { rows, is_exact: true, ..Default::default() };
    let mut is_listed = vec![false; BUCKETS];
    let mut listed_rows = 0;
    for bucket in (0..BUCKETS).filter(|&bucket| in_source[bucket] != in_target[bucket]) {
        let source_rows = in_source[bucket].rows;
        let target_rows = in_target[bucket].rows;
        if listed_rows < MOST_LISTED {
            is_listed[bucket] = true;
            listed_rows += target_rows.max(1);
            continue;
        }
        found.is_exact = false;
        if source_rows == target_rows {
            // The sums differ, so each side has at least one row that the other lacks.
            found.missing += 1;
            found.extra += 1;
        } else {
            found.missing += source_rows.saturating_sub(target_rows);
            found.extra += target_rows.saturating_sub(source_rows);
        }
    }
    if listed_rows > 0 {
        match_rows(source, target, &is_listed, shown, &mut found).await?;
    }
    Ok(found)
}

/// Matches the rows of the listed buckets one by one, and adds those that are left over to `found`.
async fn match_rows(
    source: &Reader,
    target: &Reader,
    is_listed: &[bool],
    shown: usize,
    found: &mut BagDifference,
) -> Result<()> {
    let mut unmatched: HashMap<u64, u64> = HashMap::new();
    each_row(target, |hash, _| {
        if is_listed[bucket_of(hash)] {
            *unmatched.entry(low_half(hash)).or_default() += 1;
        }
    })
    .await?;
    each_row(source, |hash, row| {
        if is_listed[bucket_of(hash)] && !take_one(&mut unmatched, hash) {
            found.missing += 1;
            if found.missing_rows.len() < shown {
                found.missing_rows.push(row);
            }
        }
    })
    .await?;
    let extra: u64 = unmatched.values().sum();
    found.extra += extra;
    if extra > 0 {
        each_row(target, |hash, row| {
            if found.extra_rows.len() < shown && take_one(&mut unmatched, hash) {
                found.extra_rows.push(row);
            }
        })
        .await?;
    }
    Ok(())
}

async fn sum_up(reader: &Reader) -> Result<Vec<BucketSum>> {
    let mut buckets = vec![BucketSum::default(); BUCKETS];
    each_row(reader, |hash, _| {
        let bucket = &mut buckets[bucket_of(hash)];
        bucket.rows += 1;
        bucket.sum_of_hashes = bucket.sum_of_hashes.wrapping_add(low_half(hash));
    })
    .await?;
    Ok(buckets)
}

async fn each_row(reader: &Reader, mut take: impl FnMut(u128, Row)) -> Result<()> {
    let mut feed = reader.rows(&Selection::default(), &KeyRange::default());
    let mut hasher = Xxh3::new();
    while let Some(row) = feed.next().await? {
        hasher.reset();
        // Each value is hashed with its kind and its end, so ('ab', 'c') is not ('a', 'bc').
        for value in &row {
            Literal::from(value).hash(&mut hasher);
        }
        take(hasher.digest128(), row);
    }
    Ok(())
}

fn bucket_of(hash: u128) -> usize {
    (hash >> 64) as usize % BUCKETS
}

fn low_half(hash: u128) -> u64 {
    hash as u64
}

/// Takes one row with this hash out of `unmatched`, and says whether there was one.
fn take_one(unmatched: &mut HashMap<u64, u64>, hash: u128) -> bool {
    match unmatched.get_mut(&low_half(hash)) {
        Some(left) if *left > 0 => {
            *left -= 1;
            true
        }
        _ => false,
    }
}
