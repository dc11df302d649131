//! Compares the rows of a table with no key in the client, for `verify`. No hash of a server's is trusted.

use std::{collections::HashMap, hash::Hash};

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use crate::{
    sql::{KeyRange, Literal, Row, read::Selection},
    transfer::Reader,
};

const BUCKETS: usize = 1 << 16;
/// The hashes of so many rows are held in memory.
const MOST_LISTED: u64 = 400_000;

#[derive(Debug, Default)]
pub struct BagDifference {
    /// This counts the source's rows.
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    /// Without this, the two numbers are only the least that can be.
    pub is_exact: bool,
    /// These are the first few.
    pub missing_rows: Vec<Row>,
    pub extra_rows: Vec<Row>,
}

/// Reads both sides once if they are equal. If not, it reads them again for the buckets that differ.
pub async fn compare_bags(source: &Reader, target: &Reader, shown: usize) -> Result<BagDifference> {
    let (wanted, held) = tokio::try_join!(digest(source), digest(target))?;
    let mut found =
        BagDifference { rows: wanted.iter().map(|(rows, _)| rows).sum(), is_exact: true, ..Default::default() };
    let mut is_listed = vec![false; BUCKETS];
    let mut listed_rows = 0;
    for bucket in (0..BUCKETS).filter(|&bucket| wanted[bucket] != held[bucket]) {
        let wanted = wanted[bucket].0;
        let held = held[bucket].0;
        if listed_rows < MOST_LISTED {
            is_listed[bucket] = true;
            listed_rows += held.max(1);
        } else {
            found.is_exact = false;
            found.missing += if wanted == held { 1 } else { wanted.saturating_sub(held) };
            found.extra += if wanted == held { 1 } else { held.saturating_sub(wanted) };
        }
    }
    if listed_rows == 0 {
        return Ok(found);
    }

    let mut unmatched: HashMap<u64, u64> = HashMap::new();
    each_row(target, |hash, _| {
        if is_listed[bucket_of(hash)] {
            *unmatched.entry(short(hash)).or_default() += 1;
        }
    })
    .await?;
    each_row(source, |hash, row| {
        if is_listed[bucket_of(hash)] && !take_one(&mut unmatched, hash) {
            found.missing += 1;
            found.missing_rows.extend((found.missing_rows.len() < shown).then_some(row));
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
    Ok(found)
}

/// Returns the number of rows in each bucket, and the sum of their hashes.
async fn digest(reader: &Reader) -> Result<Vec<(u64, u64)>> {
    let mut buckets = vec![(0_u64, 0_u64); BUCKETS];
    each_row(reader, |hash, _| {
        let (rows, sum) = &mut buckets[bucket_of(hash)];
        *rows += 1;
        *sum = sum.wrapping_add(short(hash));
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

fn short(hash: u128) -> u64 {
    hash as u64
}

fn take_one(unmatched: &mut HashMap<u64, u64>, hash: u128) -> bool {
    let left = unmatched.get_mut(&short(hash)).filter(|left| **left > 0);
    left.map(|left| *left -= 1).is_some()
}
