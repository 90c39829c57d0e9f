//! Trying a call again while the server is away or busy.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::api::{Reason, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A server that has frozen leaves its connections open, and gives no error.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::Args)]
pub struct Retry {
    /// How long to try a call again while the server is away or busy
    #[arg(long, global = true, value_name = "TIME", default_value = "1m")]
    #[arg(value_parser = humantime::parse_duration)]
    retry_for: Duration,
}

fn is_transient(reason: Reason) -> bool {
    use Reason::*;
    matches!(reason, Overloaded | ShuttingDown | NoQuorum | OutcomeUnknown)
}

impl Retry {
    /// `call` must be harmless when it is made twice.
    pub async fn run<T, F: Future<Output = Result<T>>>(self, call: impl Fn() -> F) -> Result<T> {
        let mut first_failure = None;
        let mut pause = FIRST_PAUSE;
        loop {
            let no_answer = |_| Err(Reason::OutcomeUnknown.error("the server does not answer"));
            let error = match timeout(CALL_TIMEOUT, call()).await.unwrap_or_else(no_answer) {
                Err(error) if is_transient(error.reason) => error,
                outcome => return outcome,
            };
            if first_failure.get_or_insert_with(Instant::now).elapsed() >= self.retry_for {
                return Err(error);
            }
            if pause == FIRST_PAUSE {
                eprintln!("trying again: {error}");
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
