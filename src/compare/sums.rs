//! Has both servers sum up the same rows, and says where the sums differ.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::Deserialize;

use crate::{
    sql::{Side, Statement, Summing, read::Selection},
    transfer::Reader,
};

#[derive(Debug)]
pub struct Sums {
    pub source_rows: u64,
    pub target_rows: u64,
    /// This counts the bytes in the source's long values.
    pub bytes: u64,
    pub differing_buckets: Vec<usize>,
    ours: BTreeMap<usize, Bucket>,
    theirs: BTreeMap<usize, Bucket>,
}

#[derive(Debug, Deserialize)]
struct Bucket {
    bucket: usize,
    row_count: u64,
    total: String,
    bytes: u64,
}

impl Sums {
    /// `sums` writes each side's statement.
    pub async fn of(source: &Reader, target: &Reader, sums: impl Fn(&Reader) -> Statement) -> Result<Self> {
        let (ours, theirs) = tokio::try_join!(source.records(sums(source)), target.records(sums(target)))?;
        Ok(Self::between(ours, theirs))
    }

    /// Sums up whole tables, each given by its source and its target, in one request to each server.
    pub async fn of_tables(tables: &[(Reader, Reader)], summing: Summing) -> Result<Vec<Self>> {
        let ask = async |readers: Vec<&Reader>| {
            let mut batch = Statement::from("");
            for reader in &readers {
                let next = reader
                    .select(&Selection { params: batch.params.into(), ..Selection::default() })
                    .sums(summing, None);
                batch = Statement { text: batch.text + &next.text + ";\n", ..next };
            }
            let results = readers[0].connect().await?.results(batch).await?;
            anyhow::Ok(results.iter().map(|result| result.records()).collect::<Result<Vec<_>, _>>()?)
        };
        let (sources, targets) = tables.iter().map(|(source, target)| (source, target)).unzip();
        let (ours, theirs) = tokio::try_join!(ask(sources), ask(targets))?;
        ensure!([ours.len(), theirs.len()] == [tables.len(); 2], "the server left out a table's sums");
        Ok(ours.into_iter().zip(theirs).map(|(ours, theirs)| Self::between(ours, theirs)).collect())
    }

    fn between(ours: Vec<Bucket>, theirs: Vec<Bucket>) -> Self {
        let by_number = |buckets: Vec<Bucket>| buckets.into_iter().map(|b| (b.bucket, b)).collect::<BTreeMap<_, _>>();
        let ours = by_number(ours);
        let theirs = by_number(theirs);
        // The bytes may differ between equal values of different types.
        let differs =
            |i: &usize| ours.get(i).map(|b| (b.row_count, &b.total)) != theirs.get(i).map(|b| (b.row_count, &b.total));
        Self {
            source_rows: ours.values().map(|bucket| bucket.row_count).sum(),
            target_rows: theirs.values().map(|bucket| bucket.row_count).sum(),
            bytes: ours.values().map(|bucket| bucket.bytes).sum(),
            differing_buckets: ours.keys().merge(theirs.keys()).dedup().copied().filter(differs).collect(),
            ours,
            theirs,
        }
    }

    /// Returns the number of rows that one side has in a bucket, and their sum.
    pub fn in_bucket(&self, side: Side, bucket: usize) -> (u64, &str) {
        let buckets = if side == Side::Source { &self.ours } else { &self.theirs };
        buckets.get(&bucket).map_or((0, "0"), |bucket| (bucket.row_count, &bucket.total))
    }

    pub fn rows(&self, side: Side) -> u64 {
        if side == Side::Source { self.source_rows } else { self.target_rows }
    }
}
