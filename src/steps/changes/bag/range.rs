//! Makes one range of a table with no key equal.
//!
//! Both servers sum it up by buckets. For the buckets that differ, the target lists its hashes, and the source sends its
//! rows. A row that is updated between those reads moves to another bucket, and would be missed. So the rows that
//! arrive have to agree with the sums, or else the range is compared again, in the end by a single read of all its rows.

use anyhow::Result;
use tokio::time::Instant;

use crate::{
    compare::{Matching, Sums, Surplus},
    server::scalar,
    sql::{Buckets, KeyRange, Row, Side, read::Selection, row_bytes},
    state::State,
    steps::{attempt::Attempt, guards, indivisible, tally::Effect, write},
    transfer::{Locking, Reader, TargetTransaction},
};

/// The hashes of so many rows of the target are held in memory at once.
const LISTED_ROWS: u64 = 500_000;
/// Each delete scans the range, so it takes up to so many hashes.
const DELETED_HASHES: usize = 200_000;
/// A range is compared by its buckets so often, before all of its rows are read.
const TRIES: usize = 2;
/// A sort of more rows with long values would lock the source's writers out, unless the read takes no locks.
const SORTED_LONG_ROWS: u64 = 2_000;

pub struct RangeOfBag<'a> {
    pub attempt: &'a Attempt,
    pub in_source: Selection,
    pub in_target: Selection,
    /// The range is the whole table.
    pub is_whole: bool,
    pub expected_rows: u64,
    /// This attempt has found the whole target empty, so nobody is reading it.
    pub is_first_load: bool,
}

pub enum Compared {
    /// The source has so many rows in the range.
    Equal {
        rows: u64,
    },
    Paused,
    /// The source keeps changing, and the range is too large for a single read.
    Restless,
}

/// What has been found, and not yet written.
struct Unwritten {
    missing: Vec<Row>,
    bytes: usize,
    surplus: Vec<Surplus>,
    /// Deletes were last made at this moment.
    since: Instant,
}

impl RangeOfBag<'_> {
    /// Copies the range into a target that has none of it.
    pub async fn load(&self, state: &mut State) -> Result<Compared> {
        let Self { attempt, .. } = *self;
        if attempt.fallbacks.resolves_conflicts {
            return self.compare(state).await;
        }
        attempt.step("bulk-copy new rows");
        let plan = attempt.plan();
        let target = &attempt.run.servers.target;
        let mut rows = 0;
        let locking = if self.is_first_load && !plan.is_shared() { Locking::Table } else { Locking::Rows };
        let _no_escalation = if locking == Locking::Rows { attempt.prevent_escalation_if_large().await? } else { None };
        let mut feed = attempt.source().rows(&self.in_source, &KeyRange::default());
        while feed.has_more().await? {
            if rows > 0 && self.has_to_pause()? {
                return Ok(Compared::Paused);
            }
            let _turn = attempt.right_to_write().await;
            let (transaction, loaded, _) = TargetTransaction::insert(
                target,
                &attempt.guard(),
                &attempt.to,
                &mut feed,
                attempt.load_limit(),
                locking,
            )
            .await?;
            attempt.commit_with(state, transaction, Effect::FirstLoad, |_| Ok(())).await?;
            indivisible::got_on(&attempt.run, attempt.index).await?;
            attempt.table().add_read(loaded);
            rows += loaded;
        }
        Ok(Compared::Equal { rows })
    }

    pub async fn compare(&self, state: &mut State) -> Result<Compared> {
        let attempt = self.attempt;
        let source = self.attempt.source();
        let target = self.attempt.target();
        let buckets = Buckets::of(&attempt.to.mapping, attempt.plan().row_hash, self.expected_rows);
        let sum_up = |reader: &Reader| {
            reader
                .select(if reader.side == Side::Source { &self.in_source } else { &self.in_target })
                .bucket_sums(buckets)
        };
        for tries in 0..=TRIES {
            attempt.step("sum up the rows");
            let sums = Sums::of(&source, &target, sum_up).await?;
            if tries == 0 && sums.target_rows == 0 && sums.source_rows > 0 && !attempt.fallbacks.resolves_conflicts {
                self.note_size_before(&sums).await?;
                return Box::pin(self.load(state)).await;
            }
            attempt.table().add_read(if tries == 0 { sums.source_rows } else { 0 });
            if sums.differing_buckets.is_empty() {
                return Ok(Compared::Equal { rows: sums.source_rows });
            }
            self.note_size_before(&sums).await?;
            let reads_all = tries == TRIES
                || sums.source_rows <= attempt.live_limit().rows.get() as u64 && !attempt.to.mapping.has_long_values();
            let slices = if reads_all && sums.target_rows <= LISTED_ROWS { vec![buckets.all()] } else { slices(&sums) };
            match self.repair(state, &sums, buckets, &slices).await? {
                Compared::Restless => {}
                ended => return Ok(ended),
            }
        }
        Ok(Compared::Restless)
    }

    /// The net loss is measured against the table's size before the first write, in this run or in one that was cut off.
    async fn note_size_before(&self, sums: &Sums) -> Result<()> {
        let table = self.attempt.table();
        if table.tally().baseline.rows_before_deletes.is_none() {
            let rows = if self.is_whole { sums.target_rows } else { guards::count(self.attempt, Side::Target).await? };
            table.tally().baseline.rows_before_deletes = Some(rows);
        }
        Ok(())
    }

    /// Each of `slices` is a list of buckets, and costs each side a scan.
    async fn repair(
        &self,
        state: &mut State,
        sums: &Sums,
        buckets: Buckets,
        slices: &[Vec<usize>],
    ) -> Result<Compared> {
        let attempt = self.attempt;
        let source = self.attempt.source();
        let mut found = Unwritten { missing: Vec::new(), bytes: 0, surplus: Vec::new(), since: Instant::now() };
        let mut is_still = true;
        let mut source_rows = sums.source_rows;
        guards::authorize_net_loss(attempt, self.is_whole.then_some(source_rows)).await?;
        for slice in slices {
            let summed_rows: u64 = slice.iter().map(|&bucket| sums.in_bucket(Side::Source, bucket).0).sum();
            let limit = attempt.live_limit();
            // In the order of the buckets, a read that is cut off leaves those before it equal, and the next skips them.
            let would_lock = source.takes_locks && source.mapping.has_long_values() && summed_rows > SORTED_LONG_ROWS;
            let is_by_bucket =
                (summed_rows > limit.rows.get() as u64 || source.mapping.has_long_values()) && !would_lock;
            let mut matching = Matching::new(buckets, self.counted_hashes(buckets, slice).await?);
            attempt.step("read the rows of the buckets that differ");
            let mut feed =
                source.queries(vec![source.select(&self.in_source).rows_with_hashes(buckets, slice, is_by_bucket)]);
            let mut read_rows = 0;
            while let Some(rows) = attempt.next_batch(&mut feed).await? {
                let mut bucket = 0;
                for mut row in rows {
                    let hash = scalar(&row.pop().expect("it ends with its hash"))?;
                    (bucket, read_rows) = (buckets.of_hash(hash), read_rows + 1);
                    if matching.is_missing(hash) {
                        found.bytes += row_bytes(&row);
                        found.missing.push(row);
                    }
                    if found.missing.len() > limit.rows.get() || found.bytes > limit.bytes {
                        self.insert(state, &mut found).await?;
                    }
                }
                if is_by_bucket {
                    found.surplus.extend(matching.take_surplus(Some(bucket)));
                }
                if feed.has_ended() {
                    break;
                }
                if self.are_deletes_due(&found) {
                    self.write_all(state, &mut found, None).await?;
                }
                if attempt.run.check_time().is_err() || attempt.run.pause.holds() {
                    self.insert(state, &mut found).await?;
                    return self.has_to_pause().map(|_| Compared::Paused);
                }
            }
            found.surplus.extend(matching.take_surplus(None));
            source_rows = source_rows + read_rows - summed_rows;
            is_still &= slice.len() == buckets.all().len() || matching.agrees_with(sums, slice);
            if is_still && slices.last() != Some(slice) && self.are_deletes_due(&found) {
                self.write_all(state, &mut found, None).await?;
            } else if !is_still {
                // An old row must not go while its new form may be missing.
                self.insert(state, &mut found).await?;
                found.surplus.clear();
            }
        }
        if !is_still {
            return Ok(Compared::Restless);
        }
        self.write_all(state, &mut found, self.is_whole.then_some(source_rows)).await?;
        Ok(Compared::Equal { rows: source_rows })
    }

    async fn counted_hashes(&self, buckets: Buckets, slice: &[usize]) -> Result<Vec<(i64, u32)>> {
        let target = self.attempt.target();
        let mut counted = Vec::new();
        let mut connection = target.connect().await?;
        let mut rows = connection.stream(&target.select(&self.in_target).counted_hashes(buckets, slice)).await?;
        while let Some(row) = rows.next().await? {
            counted.push((scalar(&row[0])?, scalar(&row[1])?));
        }
        Ok(counted)
    }

    /// Deletes wait for the end, unless they are many, or the run or its link may not last until then.
    fn are_deletes_due(&self, found: &Unwritten) -> bool {
        let is_late =
            self.attempt.run.deadline.is_some_and(|deadline| found.since.elapsed() * 3 > deadline - found.since);
        found.surplus.len() >= self.attempt.limit(DELETED_HASHES, 0).rows.get() || is_late && !found.surplus.is_empty()
    }

    async fn insert(&self, state: &mut State, found: &mut Unwritten) -> Result<()> {
        self.write(state, found, &[]).await
    }

    /// `source_rows` is the size of the whole source, if the reads have shown it.
    async fn write_all(&self, state: &mut State, found: &mut Unwritten, source_rows: Option<u64>) -> Result<()> {
        let surplus = std::mem::take(&mut found.surplus);
        // The source may have lost rows since it was summed up, unless all reads see one moment.
        if !surplus.is_empty() && !self.attempt.run.servers.source.holds_snapshot() {
            guards::authorize_net_loss(self.attempt, source_rows).await?;
        }
        self.write(state, found, &surplus).await?;
        found.since = Instant::now();
        Ok(())
    }

    async fn write(&self, state: &mut State, found: &mut Unwritten, surplus: &[Surplus]) -> Result<()> {
        if found.missing.is_empty() && surplus.is_empty() {
            return Ok(());
        }
        found.bytes = 0;
        write::exchange(self.attempt, state, std::mem::take(&mut found.missing), surplus, &self.in_target).await?;
        indivisible::got_on(&self.attempt.run, self.attempt.index).await
    }

    /// Fails if the run's time is up. A turn does not end inside a range, since going on there would cost scans.
    fn has_to_pause(&self) -> Result<bool> {
        self.attempt.run.check_time()?;
        Ok(self.attempt.run.pause.holds())
    }
}

/// Shares the buckets that differ out, so that the target's hashes in each share fit into memory.
fn slices(sums: &Sums) -> Vec<Vec<usize>> {
    let mut slices = Vec::<Vec<usize>>::new();
    let mut room = 0;
    for &bucket in &sums.differing_buckets {
        let (rows, _) = sums.in_bucket(Side::Target, bucket);
        if slices.is_empty() || rows > room {
            slices.push(Vec::new());
            room = LISTED_ROWS;
        }
        room = room.saturating_sub(rows);
        slices.last_mut().expect("one was pushed").push(bucket);
    }
    slices
}
