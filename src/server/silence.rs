//! Looks into a statement that has been silent for a while, and logs it.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Activity, Blocker, Dialect};

/// After this much silence, the monitor first looks for a session that blocks the statement.
const FIRST_LOOK: Duration = Duration::from_secs(3);
/// Each look costs a login, so the looks are far enough apart that a long scan causes few.
const BETWEEN_LOOKS: Duration = Duration::from_secs(12);
/// A silence is logged a moment short of 30 seconds, since at 30 seconds the server ends a wait for a lock.
const LOGGED_AFTER: Duration = Duration::from_millis(29_500);

/// Asks the server, on another connection, who blocks the session with this id.
pub(super) type FindBlocker = Box<dyn Fn(i64, Dialect) -> BoxFuture<'static, Option<Blocker>> + Send + Sync>;

/// Watches the statements on one database.
pub(super) struct SilenceMonitor {
    /// The database as the log names it, such as "the source, Shop on oltp1".
    pub server: String,
    pub find_blocker: FindBlocker,
}

/// The blocker that `status` shows for one statement. Dropping this takes the blocker away, when the silence ends.
struct ShownBlocker(Option<Blocker>);

impl ShownBlocker {
    fn set(&mut self, blocker: Option<Blocker>) {
        // Another statement for the same table may have shown a blocker of its own, which must not be cleared here.
        Activity::change(|work| {
            if blocker.is_some() || work.blocker == self.0 {
                work.blocker.clone_from(&blocker);
            }
        });
        self.0 = blocker;
    }
}

impl Drop for ShownBlocker {
    fn drop(&mut self) {
        self.set(None);
    }
}

impl SilenceMonitor {
    /// Awaits `answer`. If the server stays silent for long, the session is watched until the answer comes.
    pub async fn during<T>(self: &Arc<Self>, session: i64, dialect: Dialect, answer: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let mut answer = std::pin::pin!(answer);
        if let Ok(answer) = timeout(FIRST_LOOK, &mut answer).await {
            return answer;
        }
        tokio::select! {
            answer = answer => answer,
            never = Box::pin(self.watch(session, dialect, began)) => match never {},
        }
    }

    /// Looks for a blocker again and again, and logs the silence once.
    async fn watch(&self, session: i64, dialect: Dialect, began: Instant) -> std::convert::Infallible {
        let mut shown = ShownBlocker(None);
        let mut log_at = Some(began + LOGGED_AFTER);
        loop {
            let next_look = Instant::now() + BETWEEN_LOOKS;
            let until = log_at.map_or(next_look, |at| at.min(next_look));
            if let Ok(blocker) = tokio::time::timeout_at(until, (self.find_blocker)(session, dialect)).await {
                shown.set(blocker);
            }
            if let Some(at) = log_at.take_if(|at| *at <= next_look) {
                sleep_until(at).await;
                self.log(shown.0.as_ref());
            }
            sleep_until(next_look).await;
        }
    }

    fn log(&self, blocker: Option<&Blocker>) {
        let table = Activity::change(|work| work.table.clone()).flatten();
        let table = table.map(|table| format!("{table}: ")).unwrap_or_default();
        let blocked = blocker.map(|blocker| format!("; it is blocked by {blocker}")).unwrap_or_default();
        tracing::warn!("{table}a statement has been silent for 30s on {}{blocked}", self.server);
    }
}
