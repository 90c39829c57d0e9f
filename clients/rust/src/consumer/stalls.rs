//! How loudly to say that entries were given back.

use std::time::Duration;

use tokio::time::Instant;

use super::held::WAIT_MAX;
use super::member::Member;
use crate::log::log;

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Stalls {
    last_warning: Option<Instant>,
}

impl Stalls {
    /// It may be the only sign of a hung handler, so it is a warning now and then.
    pub fn log_give_back(&mut self, member: &Member, count: usize) {
        let may_warn = self.last_warning.is_none_or(|it| it.elapsed() >= WARNING_INTERVAL);
        let message = format!("{member}: giving back entries ({count}) that waited {WAIT_MAX:?}");
        if may_warn {
            self.last_warning = Some(Instant::now());
            log!(WARN, "{message}, since every handler is busy");
        } else {
            log!(DEBUG, "{message}");
        }
    }
}
