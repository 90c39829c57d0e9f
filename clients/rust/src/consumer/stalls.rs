//! How loudly to say that entries were given back.

use std::time::Duration;

use tokio::time::Instant;

use super::held::WAIT_MAX;
use super::member::Member;
use crate::log::log;

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Stalls {
    last_finish: Option<Instant>,
    last_warning: Option<Instant>,
}

impl Stalls {
    pub fn handler_finished(&mut self) {
        self.last_finish = Some(Instant::now());
    }

    /// It is routine while handlers finish, and otherwise worth a warning now and then.
    pub fn log_give_back(&mut self, member: &Member, count: usize) {
        let is_stalled = self.last_finish.is_none_or(|it| it.elapsed() >= WAIT_MAX);
        let may_warn = self.last_warning.is_none_or(|it| it.elapsed() >= WARNING_INTERVAL);
        let message = format!("{member}: giving back entries ({count}) that waited {WAIT_MAX:?}");
        if is_stalled && may_warn {
            self.last_warning = Some(Instant::now());
            log!(WARN, "{message}, in which no handler has finished");
        } else {
            log!(DEBUG, "{message}");
        }
    }
}
