//! How loudly to say that entries were given back.

use std::time::Duration;

use tokio::time::Instant;

use super::held::WAIT_MAX;
use super::member::Member;
use crate::Error;
use crate::log::log;

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Stalls {
    last_warning: Option<Instant>,
    last_postponed_warning: Option<Instant>,
}

impl Stalls {
    /// It may be the only sign of a hung handler, so it is a warning now and then.
    pub fn log_give_back(&mut self, member: &Member, count: usize) {
        let message = format!("{member}: giving back entries ({count}) that waited {WAIT_MAX:?}");
        if take_turn(&mut self.last_warning) {
            log!(WARN, "{message}, since every handler is busy");
        } else {
            log!(DEBUG, "{message}");
        }
    }

    /// A full output refuses every entry, again and again.
    pub fn log_postponed(&mut self, member: &Member, id: &str, error: &Error) {
        let cause = error.to_string();
        let message = format!("{member}: entry {id} is postponed, and has not failed: {cause:?}");
        if take_turn(&mut self.last_postponed_warning) {
            log!(WARN, "{message}");
        } else {
            log!(DEBUG, "{message}");
        }
    }
}

/// Whether the next warning is due. If so, it counts as given.
fn take_turn(last_warning: &mut Option<Instant>) -> bool {
    let is_due = last_warning.is_none_or(|it| it.elapsed() >= WARNING_INTERVAL);
    if is_due {
        *last_warning = Some(Instant::now());
    }
    is_due
}
