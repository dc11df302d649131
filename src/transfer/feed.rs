//! Rows on their way from a reading task to a writer.

use std::{collections::VecDeque, num::NonZeroUsize, sync::Arc};

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::queue::{Chunk, Queue, Room};
use crate::{
    server::{Activity, Traffic},
    sql::{Row, row_bytes},
};

/// Where a batch ends.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    /// A batch with no rows would be taken for the end.
    pub rows: NonZeroUsize,
    pub bytes: usize,
    /// At this moment the batch ends with the rows that it has, so that they can still be committed.
    pub deadline: Option<Instant>,
    /// The batch also ends early when `pause_when` begins to hold.
    pub ends_at_pause: bool,
}

impl Limit {
    pub const NONE: Self = Self { rows: NonZeroUsize::MAX, bytes: usize::MAX, deadline: None, ends_at_pause: false };

    pub fn of(rows: usize, bytes: usize) -> Self {
        Self { rows: NonZeroUsize::new(rows).unwrap_or(NonZeroUsize::MIN), bytes, ..Self::NONE }
    }

    /// Returns the same limit for work that can be resumed from any row, and so may stop at a deadline or a pause.
    pub fn until(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ends_at_pause: true, ..self }
    }
}

/// Rows of less than this size would fill less than half of an extent, which has 64 kB.
const HANDFUL_BYTES: usize = 32 << 10;

type RowFilter = Box<dyn FnMut(&mut Row) -> bool + Send + Sync>;

/// The writer's end of a read. Dropping it stops the reading task.
pub struct Feed {
    ready: VecDeque<Row>,
    room: Room,
    filter: Option<RowFilter>,
    /// It is `None` for rows that are in memory already.
    traffic: Option<Arc<Traffic>>,
    /// This is the reading task with its channel. It is `None` once the task has ended, or if there never was one.
    reading: Option<(mpsc::UnboundedReceiver<Chunk>, AbortOnDropHandle<Result<()>>)>,
}

impl From<Vec<Row>> for Feed {
    fn from(rows: Vec<Row>) -> Self {
        Self { ready: rows.into(), room: Room::of(0), filter: None, traffic: None, reading: None }
    }
}

impl Feed {
    pub(super) fn spawn<F: Future<Output = Result<()>> + Send + 'static>(
        traffic: &Arc<Traffic>,
        queue_bytes: usize,
        read: impl FnOnce(Queue) -> F,
    ) -> Self {
        let (queue, receiver) = Queue::new(traffic.clone(), queue_bytes);
        let room = queue.room.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(Activity::pass_on(read(queue))));
        Self {
            ready: VecDeque::new(),
            room,
            filter: None,
            traffic: Some(traffic.clone()),
            reading: Some((receiver, task)),
        }
    }

    /// Passes on only the rows for which `keeps` returns true. `keeps` may change a row.
    pub fn filtered(self, keeps: impl FnMut(&mut Row) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Some(Box::new(keeps)), ..self }
    }

    /// Lets the reader run further ahead, for a consumer that takes many rows and is then busy.
    pub fn read_ahead(&self, bytes: usize) {
        self.room.grow(bytes);
    }

    /// Waits until there is a row or the read has ended. If the read has failed, this returns its error.
    pub async fn has_more(&mut self) -> Result<bool> {
        while self.ready.is_empty() {
            let Some((chunks, task)) = &mut self.reading else { return Ok(false) };
            match chunks.recv().await {
                Some((mut rows, _room)) => {
                    if let Some(keeps) = &mut self.filter {
                        rows.retain_mut(keeps);
                    }
                    self.ready = rows.into();
                }
                None => {
                    let ended = task.await;
                    self.reading = None;
                    ended??;
                }
            }
        }
        Ok(true)
    }

    /// Says whether the rows that have arrived would leave most of an extent empty. A bulk load may reserve a new one,
    /// however few its rows are, and so waste 64 kB in each round of `run --every`.
    pub fn is_a_handful(&self) -> bool {
        let mut bytes = 0;
        for row in &self.ready {
            bytes += row_bytes(row);
            if bytes >= HANDFUL_BYTES {
                return false;
            }
        }
        true
    }

    /// Says whether the feed is known to have no more rows.
    pub fn has_ended(&self) -> bool {
        self.ready.is_empty() && self.reading.is_none()
    }

    pub async fn next(&mut self) -> Result<Option<Row>> {
        self.has_more().await?;
        Ok(self.ready.pop_front())
    }

    /// Returns the next row for a batch that already has `rows` and `bytes`, or `None` if the batch ends here.
    pub(super) async fn next_within(&mut self, limit: Limit, rows: usize, bytes: usize) -> Result<Option<Row>> {
        if rows >= limit.rows.get() || (rows > 0 && bytes >= limit.bytes) {
            return Ok(None);
        }
        if rows == 0 || !self.ready.is_empty() {
            return self.next().await;
        }
        if limit.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(None);
        }
        let traffic = if limit.ends_at_pause { self.traffic.clone() } else { None };
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(traffic.as_deref().map(Traffic::paused)) => Ok(None),
            Some(()) = OptionFuture::from(limit.deadline.map(sleep_until)) => Ok(None),
            row = self.next() => row,
        }
    }

    /// Collects all rows of a feed that is known to be short.
    pub async fn all(mut self) -> Result<Vec<Row>> {
        self.take(Limit::NONE).await
    }

    /// Collects one batch, which is empty only at the end.
    pub async fn take(&mut self, limit: Limit) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let mut bytes = 0;
        while let Some(row) = self.next_within(limit, rows.len(), bytes).await? {
            bytes += row_bytes(&row);
            rows.push(row);
        }
        Ok(rows)
    }
}
