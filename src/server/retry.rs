//! Tries again after a failure that passes.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use super::Recovery;

/// Runs `attempt` again, with back-off, for as long as it fails in a way that passes.
pub async fn retrying<T, F>(
    retries: usize,
    what: &(impl std::fmt::Display + Sync + ?Sized),
    attempt: impl FnMut() -> F,
) -> anyhow::Result<T>
where
    F: Future<Output = anyhow::Result<T>>,
{
    attempt
        .retry(retry_delays(retries))
        .when(|error| Recovery::of(error) == Recovery::Retry)
        .notify(|error, pause| tracing::warn!("{what}: {error:#}; trying again in {:.1}s", pause.as_secs_f32()))
        .await
}

/// The growing pauses before each of `retries` retries.
pub fn retry_delays(retries: usize) -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_factor(3.0)
        .with_max_delay(Duration::from_secs(30))
        .with_max_times(retries)
        .with_jitter()
}
