//! A record that has been built and not yet committed, and the callers that wait for it.

use tokio::sync::oneshot;

use super::queue::Turn;
use crate::api::{Error, Result};
use crate::engine::WriteResult;
use crate::format::Record;

pub struct Draft<'a> {
    /// It has no time yet. The node that puts it in the log gives it one.
    pub record: Record,
    pub(super) responders: Responders,
    pub(super) turn: Turn<'a>,
}

#[derive(Default)]
pub(super) struct Responders {
    /// One for each proposal.
    pub replies: Vec<oneshot::Sender<WriteResult>>,
    pub ticks: Vec<oneshot::Sender<Result<()>>>,
}

impl Responders {
    pub fn refuse(self, error: &Error) {
        self.replies.into_iter().for_each(|reply| _ = reply.send(Err(error.clone())));
        // A tick is safe to repeat, so its caller need not know whether it was made.
        self.ticks.into_iter().for_each(|tick| _ = tick.send(Err(Error::no_quorum())));
    }
}
