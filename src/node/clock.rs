use std::time::{Duration, SystemTime};

use tokio::sync::watch;

/// The wall clock can jump during a sleep, so it is looked at again this often.
const SLEEP_MS_MAX: u64 = 1000;

/// Milliseconds since 1970. The only source of the times that reach the log.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    manual: Option<watch::Receiver<u64>>,
}

impl Clock {
    /// A clock that shows what it is sent, so that tests need not wait.
    pub fn manual(time_ms: watch::Receiver<u64>) -> Self {
        Self { manual: Some(time_ms) }
    }

    #[expect(clippy::disallowed_methods, reason = "this is the one place")]
    pub fn now_ms(&self) -> u64 {
        match &self.manual {
            Some(time_ms) => *time_ms.borrow(),
            None => {
                let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
                since_1970.unwrap_or_default().as_millis() as u64
            }
        }
    }

    pub async fn reaches(&self, time_ms: u64) {
        if let Some(mut manual) = self.manual.clone() {
            _ = manual.wait_for(|&now_ms| now_ms >= time_ms).await;
        }
        while let left_ms @ 1.. = time_ms.saturating_sub(self.now_ms()) {
            tokio::time::sleep(Duration::from_millis(left_ms.min(SLEEP_MS_MAX))).await;
        }
    }
}
