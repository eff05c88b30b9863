//! Trying again, for a bounded time.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use tokio::time::Instant;

/// Jittered, so that a thousand nodes do not come back together.
fn pauses() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_jitter()
        .with_min_delay(Duration::from_millis(25))
        .with_factor(1.5)
        .with_max_delay(Duration::from_secs(1))
        .without_max_times()
}

/// Repeats `attempt` while it fails in a way that may pass, until `patience` runs out.
pub async fn persist<T, E, F: Future<Output = Result<T, E>>>(
    patience: Duration,
    attempt: impl FnMut() -> F,
    may_pass: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let start = Instant::now();
    attempt.retry(pauses()).when(|error| may_pass(error) && start.elapsed() < patience).await
}

/// Paces a loop that waits for something which raises no event. The step's deadline bounds it.
pub struct Pace(backon::ExponentialBackoff);

impl Pace {
    pub fn new() -> Self {
        Self(pauses().build())
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or_default()).await;
    }
}
