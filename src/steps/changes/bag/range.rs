//! Makes one range of a table with no key equal.
//!
//! Both servers sum the range up by buckets. For the buckets that differ, the target lists its hashes, and the source
//! sends its rows. A row that is updated between those reads moves to another bucket, and would be missed. So the rows
//! that arrive have to agree with the sums. Otherwise the range is compared again, and the last time by a single read
//! of all its rows.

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

/// The hashes of at most this many rows of the target are held in memory at once.
const LISTED_ROWS: u64 = 500_000;
/// Each delete scans the range, so one delete takes up to this many hashes.
const DELETED_HASHES: usize = 200_000;
/// A range is compared by its buckets this many times, before all of its rows are read.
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
    /// The source has this many rows in the range.
    Equal {
        rows: u64,
    },
    Paused,
    /// The source keeps changing, and the range is too large for a single read.
    KeepsChanging,
}

/// The differences that have been found, and not yet written.
struct Unwritten {
    missing: Vec<Row>,
    /// This is the size of `missing`.
    bytes: usize,
    surplus: Vec<Surplus>,
    /// Deletes were last made at this moment.
    last_deletes: Instant,
}

/// One read of the source's rows in a group of buckets.
struct GroupRead<'a> {
    buckets: Buckets,
    group: &'a [usize],
    /// The rows come in the order of their buckets.
    is_by_bucket: bool,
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
            let _right_to_write = attempt.right_to_write().await;
            let (transaction, loaded, _) = TargetTransaction::insert(
                target,
                &attempt.opening_script(),
                &attempt.to,
                &mut feed,
                attempt.load_limit(),
                locking,
            )
            .await?;
            attempt.commit_with(state, transaction, Effect::FirstLoad, |_| Ok(())).await?;
            indivisible::note_progress(&attempt.run, attempt.index).await?;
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
            if tries == 0 {
                attempt.table().add_read(sums.source_rows);
            }
            if sums.differing_buckets.is_empty() {
                return Ok(Compared::Equal { rows: sums.source_rows });
            }
            self.note_size_before(&sums).await?;
            let is_small =
                sums.source_rows <= attempt.live_limit().rows.get() as u64 && !attempt.to.mapping.has_long_values();
            let reads_all = tries == TRIES || is_small;
            let groups =
                if reads_all && sums.target_rows <= LISTED_ROWS { vec![buckets.all()] } else { group_buckets(&sums) };
            match self.repair(state, &sums, buckets, &groups).await? {
                Compared::KeepsChanging => {}
                ended => return Ok(ended),
            }
        }
        Ok(Compared::KeepsChanging)
    }

    /// The net loss is measured against the table's size before the first write, in this run or in one that was cut
    /// off.
    async fn note_size_before(&self, sums: &Sums) -> Result<()> {
        let table = self.attempt.table();
        if table.tally().baseline.rows_before_deletes.is_none() {
            let rows = if self.is_whole { sums.target_rows } else { guards::count(self.attempt, Side::Target).await? };
            table.tally().baseline.rows_before_deletes = Some(rows);
        }
        Ok(())
    }

    /// Repairs the buckets in `groups`. Each group is a list of buckets, and costs each side a scan.
    async fn repair(
        &self,
        state: &mut State,
        sums: &Sums,
        buckets: Buckets,
        groups: &[Vec<usize>],
    ) -> Result<Compared> {
        let attempt = self.attempt;
        let mut found = Unwritten { missing: Vec::new(), bytes: 0, surplus: Vec::new(), last_deletes: Instant::now() };
        let mut is_unchanged = true;
        let mut source_rows = sums.source_rows;
        guards::authorize_net_loss(attempt, self.is_whole.then_some(source_rows)).await?;
        for group in groups {
            let summed_rows: u64 = group.iter().map(|&bucket| sums.in_bucket(Side::Source, bucket).0).sum();
            let mut matching = Matching::new(buckets, self.counted_hashes(buckets, group).await?);
            let read = GroupRead { buckets, group, is_by_bucket: self.reads_by_bucket(summed_rows) };
            let Some(read_rows) = self.match_source_rows(state, read, &mut matching, &mut found).await? else {
                return Ok(Compared::Paused);
            };
            found.surplus.extend(matching.take_surplus(None));
            source_rows = source_rows + read_rows - summed_rows;
            // A single read of all buckets cannot miss a row that moves between them.
            let has_all_buckets = group.len() == buckets.all().len();
            is_unchanged &= has_all_buckets || matching.agrees_with(sums, group);
            if is_unchanged && groups.last() != Some(group) && self.are_deletes_due(&found) {
                self.write_all(state, &mut found, None).await?;
            } else if !is_unchanged {
                // An old row must not go while its new form may be missing.
                self.insert(state, &mut found).await?;
                found.surplus.clear();
            }
        }
        if !is_unchanged {
            return Ok(Compared::KeepsChanging);
        }
        self.write_all(state, &mut found, self.is_whole.then_some(source_rows)).await?;
        Ok(Compared::Equal { rows: source_rows })
    }

    /// Says whether the source should send its rows in the order of the buckets. A read that is cut off then leaves
    /// the earlier buckets equal, and the next read skips them.
    fn reads_by_bucket(&self, rows: u64) -> bool {
        let source = self.attempt.source();
        let has_long_values = source.mapping.has_long_values();
        let would_lock = source.takes_locks && has_long_values && rows > SORTED_LONG_ROWS;
        (rows > self.attempt.live_limit().rows.get() as u64 || has_long_values) && !would_lock
    }

    /// Reads the source's rows in one group of buckets, and inserts the missing ones as they add up. Returns the number
    /// of rows that were read, or `None` if the run has to pause.
    async fn match_source_rows(
        &self,
        state: &mut State,
        GroupRead { buckets, group, is_by_bucket }: GroupRead<'_>,
        matching: &mut Matching,
        found: &mut Unwritten,
    ) -> Result<Option<u64>> {
        let attempt = self.attempt;
        let source = attempt.source();
        let limit = attempt.live_limit();
        attempt.step("read the rows of the buckets that differ");
        let query = source.select(&self.in_source).rows_with_hashes(buckets, group, is_by_bucket);
        let mut feed = source.queries(vec![query]);
        let mut read_rows = 0;
        while let Some(rows) = attempt.next_batch(&mut feed).await? {
            let mut bucket = 0;
            for mut row in rows {
                let hash = scalar(&row.pop().expect("it ends with its hash"))?;
                bucket = buckets.of_hash(hash);
                read_rows += 1;
                if matching.is_missing(hash) {
                    found.bytes += row_bytes(&row);
                    found.missing.push(row);
                }
                if found.missing.len() > limit.rows.get() || found.bytes > limit.bytes {
                    self.insert(state, found).await?;
                }
            }
            if is_by_bucket {
                found.surplus.extend(matching.take_surplus(Some(bucket)));
            }
            if feed.has_ended() {
                break;
            }
            if self.are_deletes_due(found) {
                self.write_all(state, found, None).await?;
            }
            if attempt.run.check_time().is_err() || attempt.run.pause.holds() {
                self.insert(state, found).await?;
                attempt.run.check_time()?;
                return Ok(None);
            }
        }
        Ok(Some(read_rows))
    }

    /// Returns each hash that the target has in these buckets, with its number of rows.
    async fn counted_hashes(&self, buckets: Buckets, group: &[usize]) -> Result<Vec<(i64, u32)>> {
        let target = self.attempt.target();
        let mut counted = Vec::new();
        let mut connection = target.connect().await?;
        let mut rows = connection.stream(&target.select(&self.in_target).counted_hashes(buckets, group)).await?;
        while let Some(row) = rows.next().await? {
            counted.push((scalar(&row[0])?, scalar(&row[1])?));
        }
        Ok(counted)
    }

    /// Deletes wait for the end, unless they are many, or the run or its link may not last until then.
    fn are_deletes_due(&self, found: &Unwritten) -> bool {
        // A third of the time from the last deletes to the deadline has passed.
        let is_late = self
            .attempt
            .run
            .deadline
            .is_some_and(|deadline| found.last_deletes.elapsed() * 3 > deadline - found.last_deletes);
        found.surplus.len() >= self.attempt.rows_for_link(DELETED_HASHES) || (is_late && !found.surplus.is_empty())
    }

    async fn insert(&self, state: &mut State, found: &mut Unwritten) -> Result<()> {
        self.write(state, found, &[]).await
    }

    /// Inserts the missing rows, and deletes the surplus. `source_rows` is the size of the whole source, if the reads
    /// have shown it.
    async fn write_all(&self, state: &mut State, found: &mut Unwritten, source_rows: Option<u64>) -> Result<()> {
        let surplus = std::mem::take(&mut found.surplus);
        // The source may have lost rows since it was summed up, unless all reads see one moment.
        if !surplus.is_empty() && !self.attempt.run.servers.source.holds_snapshot() {
            guards::authorize_net_loss(self.attempt, source_rows).await?;
        }
        self.write(state, found, &surplus).await?;
        found.last_deletes = Instant::now();
        Ok(())
    }

    async fn write(&self, state: &mut State, found: &mut Unwritten, surplus: &[Surplus]) -> Result<()> {
        if found.missing.is_empty() && surplus.is_empty() {
            return Ok(());
        }
        found.bytes = 0;
        write::exchange(self.attempt, state, std::mem::take(&mut found.missing), surplus, &self.in_target).await?;
        indivisible::note_progress(&self.attempt.run, self.attempt.index).await
    }

    /// Fails if the run's time is up. A turn does not end inside a range, since going on there would cost scans.
    fn has_to_pause(&self) -> Result<bool> {
        self.attempt.run.check_time()?;
        Ok(self.attempt.run.pause.holds())
    }
}

/// Divides the buckets that differ into groups, so that the target's hashes in each group fit into memory.
fn group_buckets(sums: &Sums) -> Vec<Vec<usize>> {
    let mut groups = Vec::<Vec<usize>>::new();
    let mut room = 0;
    for &bucket in &sums.differing_buckets {
        let (rows, _) = sums.in_bucket(Side::Target, bucket);
        if groups.is_empty() || rows > room {
            groups.push(Vec::new());
            room = LISTED_ROWS;
        }
        room = room.saturating_sub(rows);
        groups.last_mut().expect("one was pushed").push(bucket);
    }
    groups
}
