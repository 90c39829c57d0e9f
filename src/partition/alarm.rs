//! The earliest time at which anything is due. It costs nothing until then.

use tokio::sync::watch;

use super::clock::Clock;

#[derive(Default)]
pub struct Alarm(watch::Sender<Option<u64>>);

impl Alarm {
    /// Has the alarm ring no later than this.
    pub fn set(&self, due_ms: Option<u64>) {
        let Some(due_ms) = due_ms else { return };
        self.0.send_if_modified(|set_ms| {
            let is_sooner = set_ms.is_none_or(|set_ms| due_ms < set_ms);
            if is_sooner {
                *set_ms = Some(due_ms);
            }
            is_sooner
        });
    }

    /// Resolves when the time has come, and clears the alarm. `now_ms` may be ahead of the clock.
    pub async fn rings(&self, clock: &Clock, now_ms: impl Fn() -> u64) {
        let mut alarm = self.0.subscribe();
        loop {
            let due_ms = *alarm.borrow_and_update();
            if due_ms.is_some_and(|due_ms| due_ms <= now_ms()) {
                self.0.send_replace(None);
                return;
            }
            tokio::select! {
                () = clock.reaches(due_ms.unwrap_or_default()), if due_ms.is_some() => {}
                _ = alarm.changed() => {}
            }
        }
    }
}
