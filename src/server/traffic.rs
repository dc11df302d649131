//! Counts the bytes on a server's sockets, and holds reading down to a rate.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::watch,
    time::Instant,
};

/// The bytes that have crossed the network. All connections to one database share one `Traffic`, as do the databases
/// that [`super::Server::in_database`] opens.
pub struct Traffic {
    received: AtomicU64,
    sent: AtomicU64,
    /// The limit on reading, in bytes a second.
    max_rate: Option<u64>,
    paced: Mutex<Paced>,
    /// The value is true while `pause_when` holds.
    pub(super) is_paused: watch::Sender<bool>,
}

/// How far [`Traffic::pace`] has accounted for the received bytes.
struct Paced {
    bytes: u64,
    /// From this moment on, those bytes are within the rate.
    until: Instant,
}

impl Traffic {
    pub(super) fn new(max_rate: Option<u64>) -> Self {
        Self {
            received: 0.into(),
            sent: 0.into(),
            max_rate,
            paced: Mutex::new(Paced { bytes: 0, until: Instant::now() }),
            is_paused: watch::Sender::new(false),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.received.load(Relaxed) + self.sent.load(Relaxed)
    }

    /// Waits until `pause_when` holds.
    pub async fn paused(&self) {
        self.is_paused.subscribe().wait_for(|&is_paused| is_paused).await.ok();
    }

    /// Waits until the bytes received so far are within the rate. Readers call it between pages,
    /// where they hold no lock.
    pub async fn pace(&self) {
        let Some(rate) = self.max_rate else { return };
        let until = {
            let mut paced = self.paced.lock().expect("no panic under this lock");
            let received = self.received.load(Relaxed);
            let now = Instant::now();
            let cost = Duration::from_secs_f64((received - paced.bytes) as f64 / rate as f64);
            // At most 100 ms of idle time count towards the cost, or a burst would follow each pause.
            let earliest_start = now.checked_sub(Duration::from_millis(100)).unwrap_or(now);
            paced.bytes = received;
            paced.until = paced.until.max(earliest_start) + cost;
            paced.until
        };
        tokio::time::sleep_until(until).await;
    }
}

/// A socket that counts its bytes in `traffic`.
pub(super) struct Metered<S> {
    pub socket: S,
    pub traffic: Arc<Traffic>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let polled = Pin::new(&mut self.socket).poll_read(context, buffer);
        self.traffic.received.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        polled
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.socket).poll_write(context, bytes);
        polled.map_ok(|written| {
            self.traffic.sent.fetch_add(written as u64, Relaxed);
            written
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
