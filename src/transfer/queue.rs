//! A queue of rows that is bounded in bytes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{
    server::{Connection, Traffic},
    sql::{Row, Statement, row_bytes},
};

const CHUNK_BYTES: usize = 128 << 10;
pub(super) const QUEUE_BYTES: usize = 1 << 20;

/// Rows that go through the queue together. The permit holds their room in the queue until it is dropped.
pub(super) type Chunk = (Vec<Row>, OwnedSemaphorePermit);

/// The reading task's end of a feed.
pub(super) struct Queue {
    sender: mpsc::UnboundedSender<Chunk>,
    traffic: Arc<Traffic>,
    pub room: Room,
    /// These rows have not been sent yet. `fill` always leaves its last row here, so that its key can be looked at.
    pub chunk: Vec<Row>,
    chunk_bytes: usize,
    /// A chunk is sent on once it has this many bytes.
    pub chunk_limit: usize,
    /// `rows` and `bytes` count all that has been read, in every chunk.
    pub rows: u64,
    pub bytes: u64,
}

impl Queue {
    pub fn new(traffic: Arc<Traffic>, bytes: usize) -> (Self, mpsc::UnboundedReceiver<Chunk>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let room = Room::of(bytes);
        let queue = Self {
            sender,
            traffic,
            room,
            chunk: Vec::new(),
            chunk_bytes: 0,
            chunk_limit: CHUNK_BYTES,
            rows: 0,
            bytes: 0,
        };
        (queue, receiver)
    }

    /// Runs the statement, and returns how many rows the server sent. Unless `key` is empty, the rows have to come in
    /// its order.
    pub async fn fill(&mut self, connection: &mut Connection, statement: &Statement, key: &[usize]) -> Result<u64> {
        let mut stream = connection.stream(statement).await?;
        let mut sent = 0;
        while let Some(row) = stream.next().await? {
            sent += 1;
            // A locking scan can meet a row twice. The newer version belongs to the next run.
            if !key.is_empty() && self.chunk.last().is_some_and(|last| key.iter().all(|&c| last[c] == row[c])) {
                continue;
            }
            if self.chunk_bytes >= self.chunk_limit {
                self.flush().await?;
            }
            let bytes = row_bytes(&row);
            self.chunk.push(row);
            self.chunk_bytes += bytes;
            self.rows += 1;
            self.bytes += bytes as u64;
        }
        Ok(sent)
    }

    pub async fn flush(&mut self) -> Result<()> {
        let room = self.room.take(std::mem::take(&mut self.chunk_bytes)).await?;
        self.sender.send((std::mem::take(&mut self.chunk), room)).ok().context("the writer has stopped")?;
        self.traffic.pace().await;
        Ok(())
    }
}

/// The bytes that a queue may hold.
#[derive(Clone)]
pub(super) struct Room {
    size: Arc<AtomicUsize>,
    free: Arc<Semaphore>,
}

impl Room {
    pub fn of(bytes: usize) -> Self {
        Self { size: Arc::new(bytes.into()), free: Arc::new(Semaphore::new(bytes)) }
    }

    pub fn grow(&self, bytes: usize) {
        self.free.add_permits(bytes);
        self.size.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Waits for room. A chunk that is larger than the queue waits until the queue is empty.
    async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let permits = bytes.min(self.size.load(Ordering::Relaxed));
        Ok(self.free.clone().acquire_many_owned(permits as u32).await?)
    }
}
