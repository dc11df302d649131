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
    in_source: BTreeMap<usize, Bucket>,
    in_target: BTreeMap<usize, Bucket>,
}

#[derive(Debug, Deserialize)]
struct Bucket {
    bucket: usize,
    row_count: u64,
    total: String,
    bytes: u64,
}

impl Sums {
    /// `statement` writes the query for each side.
    pub async fn of(source: &Reader, target: &Reader, statement: impl Fn(&Reader) -> Statement) -> Result<Self> {
        let (in_source, in_target) =
            tokio::try_join!(source.records(statement(source)), target.records(statement(target)))?;
        Ok(Self::between(in_source, in_target))
    }

    /// Sums up whole tables, each given by its source and its target, in one request to each server.
    pub async fn of_tables(tables: &[(Reader, Reader)], summing: Summing) -> Result<Vec<Self>> {
        let (sources, targets) = tables.iter().map(|(source, target)| (source, target)).unzip();
        let (in_source, in_target) =
            tokio::try_join!(sum_up_tables(sources, summing), sum_up_tables(targets, summing))?;
        ensure!(
            in_source.len() == tables.len() && in_target.len() == tables.len(),
            "the server left out a table's sums"
        );
        Ok(in_source
            .into_iter()
            .zip(in_target)
            .map(|(in_source, in_target)| Self::between(in_source, in_target))
            .collect())
    }

    fn between(in_source: Vec<Bucket>, in_target: Vec<Bucket>) -> Self {
        let by_number = |buckets: Vec<Bucket>| buckets.into_iter().map(|b| (b.bucket, b)).collect::<BTreeMap<_, _>>();
        let in_source = by_number(in_source);
        let in_target = by_number(in_target);
        // The bytes are not compared, since they may differ between equal values of different types.
        let differs = |i: &usize| {
            in_source.get(i).map(|b| (b.row_count, &b.total)) != in_target.get(i).map(|b| (b.row_count, &b.total))
        };
        Self {
            source_rows: in_source.values().map(|bucket| bucket.row_count).sum(),
            target_rows: in_target.values().map(|bucket| bucket.row_count).sum(),
            bytes: in_source.values().map(|bucket| bucket.bytes).sum(),
            differing_buckets: in_source.keys().merge(in_target.keys()).dedup().copied().filter(differs).collect(),
            in_source,
            in_target,
        }
    }

    /// Returns the number of rows that one side has in a bucket, and their sum.
    pub fn in_bucket(&self, side: Side, bucket: usize) -> (u64, &str) {
        let buckets = if side == Side::Source { &self.in_source } else { &self.in_target };
        buckets.get(&bucket).map_or((0, "0"), |bucket| (bucket.row_count, &bucket.total))
    }

    pub fn rows(&self, side: Side) -> u64 {
        if side == Side::Source { self.source_rows } else { self.target_rows }
    }
}

/// Returns the buckets of each table, in one request. All readers have to be on one server.
async fn sum_up_tables(readers: Vec<&Reader>, summing: Summing) -> Result<Vec<Vec<Bucket>>> {
    let mut batch = Statement::from("");
    for reader in &readers {
        // Each statement numbers its parameters after those of the statements before it.
        let every_row = Selection { params: batch.params.into(), ..Selection::default() };
        let next = reader.select(&every_row).sums(summing, None);
        batch = Statement { text: batch.text + &next.text + ";\n", ..next };
    }
    let results = readers[0].connect().await?.results(batch).await?;
    Ok(results.iter().map(|result| result.records()).collect::<Result<Vec<_>, _>>()?)
}
