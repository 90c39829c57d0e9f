//! What the engine needs of a command.

use prost_types::Duration;

use super::effort::Effort;
use super::key_set::{DeclaredKey, Keys};
use super::{Context, check};
use crate::api::{Error, Result};

/// At least what a reply spends on each item of a request that it answers one by one.
const ITEM_BYTES: u64 = 32;

pub trait Handler {
    type Response: Send + 'static;

    /// For a write, how short of memory or disk a node may be and still admit it.
    const EFFECT: Effect = Effect::Write;

    /// Every key that `run` may touch. The request is a write exactly if it writes to one.
    fn keys(&self) -> Keys<'_>;

    /// Finds every fault that can be found without the state, so that it never reaches the log.
    /// Limits belong here and not in `run`, where a tighter one would change what old records do.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// An error must leave the state as it was, unless it is [`Reason::Unreadable`].
    ///
    /// [`Reason::Unreadable`]: crate::api::Reason::Unreadable
    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>>;

    /// How many items the reply answers one by one. Such a reply cannot be paged.
    fn items(&self) -> usize {
        0
    }

    /// For a write, the key that it was asked to make expire, and how soon.
    fn ttl(&self) -> Option<(&str, Duration)> {
        None
    }

    fn effect(&self) -> Effect {
        if self.keys().has_writes() { Self::EFFECT } else { Effect::Read }
    }

    /// Whether a small request can need much memory. Such a write waits for its share of that.
    fn amplifies(&self) -> bool {
        false
    }

    /// For a write that amplifies, about the most that it would ask for now. It must be quick.
    fn growth(&self, _: &Context) -> u64 {
        0
    }

    /// What `run` takes, if that is not in proportion to the request's size. It must be quick.
    fn effort(&self, _: &Context) -> Effort {
        Effort::NONE
    }
}

/// Checks a request whose reply may take `reply_bytes`.
pub fn validate(handler: &impl Handler, reply_bytes: u64) -> Result<()> {
    check_fully(handler)?;
    let items = handler.items() as u64;
    let limit = reply_bytes / ITEM_BYTES;
    if items > limit {
        return Err(Error::too_large("the request", format!("{items} items"), limit));
    }
    Ok(())
}

/// The handler's own checks, after those that all commands share.
pub(super) fn check_fully(handler: &impl Handler) -> Result<()> {
    for DeclaredKey { field, key, .. } in handler.keys().declared() {
        check::name(field, key)?;
    }
    if let Some((_, ttl)) = handler.ttl() {
        check::ttl_ms(ttl)?;
    }
    handler.check()
}

/// Runs the handler, and then sets the expiry that was asked for.
pub(super) fn run_fully<H: Handler>(
    handler: &H,
    context: &mut Context,
) -> Result<Outcome<H::Response>> {
    let outcome = handler.run(context)?;
    if let Some((key, ttl)) = handler.ttl() {
        let deadline_ms = check::deadline_after(context.now_ms(), check::ttl_ms(ttl)?);
        context.set_deadline(key, Some(deadline_ms));
    }
    Ok(outcome)
}

/// What a request does, from least to most.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Effect {
    Read,
    /// A write that gives space back, or takes next to none. It is admitted for as long as it can be logged.
    Frees,
    /// A write that consumers need in order to drain a stream. It may overdraw a limit somewhat.
    Upkeep,
    Write,
}

/// A response, or the work that gives it. That work needs no lock, and falls to the caller.
pub enum Outcome<T> {
    Ready(T),
    Deferred {
        /// It may wait for the disk, or take more than microseconds.
        is_slow: bool,
        finish: Box<dyn FnOnce() -> Result<T> + Send>,
    },
}

impl<T: Send + 'static> Outcome<T> {
    pub(super) fn deferred(
        is_slow: bool,
        finish: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        let finish = Box::new(finish);
        Self::Deferred { is_slow, finish }
    }

    pub fn is_slow(&self) -> bool {
        matches!(self, Self::Deferred { is_slow: true, .. })
    }

    pub fn finish(self) -> Result<T> {
        match self {
            Self::Ready(response) => Ok(response),
            Self::Deferred { finish, .. } => finish(),
        }
    }

    pub(super) fn map<U: Send + 'static>(self, change: fn(T) -> U) -> Outcome<U> {
        match self {
            Self::Ready(response) => Outcome::Ready(change(response)),
            Self::Deferred { is_slow, finish } => {
                Outcome::deferred(is_slow, move || finish().map(change))
            }
        }
    }
}

pub(super) fn ready<T>(response: T) -> Result<Outcome<T>> {
    Ok(Outcome::Ready(response))
}
