//! Work that falls due. It acts through the log, and costs nothing while none is due.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Node;

/// The least time between rounds, so that deadlines close together share a sync.
const PAUSE: Duration = Duration::from_millis(5);

/// The earliest time at which anything is due.
pub struct Alarm(watch::Sender<Option<u64>>);

impl Default for Alarm {
    fn default() -> Self {
        Self(watch::Sender::new(None))
    }
}

impl Alarm {
    /// Has the alarm ring no later than this.
    pub fn set(&self, due_ms: Option<u64>) {
        if let Some(due_ms) = due_ms {
            self.0.send_if_modified(|set_ms| {
                set_ms.is_none_or(|set_ms| due_ms < set_ms)
                    && set_ms.replace(due_ms) != Some(due_ms)
            });
        }
    }
}

impl Node {
    pub(super) async fn run_timers(self: Arc<Self>) {
        let rounds = async {
            loop {
                self.alarm.set(self.engine.next_deadline_ms());
                self.alarm.set(self.subscriptions.offers.next_due_ms());
                self.alarm_rings().await;
                let now_ms = self.now_ms();
                let is_due = self.engine.next_deadline_ms().is_some_and(|due_ms| due_ms <= now_ms);
                // In a cluster, the leader's record does for all. If it fails, the work is still due.
                if is_due && !self.settings.clock.is_following() {
                    _ = self.queue.tick().await;
                }
                let keys = self.subscriptions.offers.take_due(now_ms);
                if !keys.is_empty() {
                    self.blocking(move |node| keys.iter().for_each(|key| node.serve_offers(key)))
                        .await;
                }
                tokio::time::sleep(PAUSE).await;
            }
        };
        self.draining.run_until_cancelled(rounds).await;
    }

    /// The time that a record stamped now would have.
    pub fn now_ms(&self) -> u64 {
        self.settings.clock.now_ms().max(self.engine.time_ms())
    }

    async fn alarm_rings(&self) {
        let mut alarm = self.alarm.0.subscribe();
        loop {
            let due_ms = *alarm.borrow_and_update();
            if due_ms.is_some_and(|due_ms| due_ms <= self.now_ms()) {
                self.alarm.0.send_replace(None);
                return;
            }
            tokio::select! {
                () = self.settings.clock.reaches(due_ms.unwrap_or_default()), if due_ms.is_some() => {}
                _ = alarm.changed() => {}
            }
        }
    }
}
