//! When to try again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{Error, Result};

const FIRST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Exponential back-off with jitter, over one run of failures.
pub(crate) struct Retry {
    budget: Duration,
    /// The budget runs from here and not from the call's start, since a call may block for long.
    first_failure: Option<Instant>,
    wait: Duration,
}

impl Retry {
    pub(crate) fn within(budget: Duration) -> Self {
        Self { budget, first_failure: None, wait: FIRST_WAIT }
    }

    pub(crate) fn forever() -> Self {
        Self::within(Duration::MAX)
    }

    /// Waits until the next try is due, or gives the error back if there is to be none.
    pub(crate) async fn after(&mut self, error: Error) -> Result<()> {
        let spent = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        let left = self.budget.saturating_sub(spent);
        if left.is_zero() || !error.is_transient() {
            return Err(error);
        }
        sleep(self.wait.mul_f64(0.5 + fastrand::f64() / 2.0).min(left)).await;
        self.wait = LONGEST_WAIT.min(self.wait * 2);
        Ok(())
    }
}
