//! Listing and cancelling the entries that wait for their time.

use std::fmt::Display;

use bytes::Bytes;

use super::pending::ITEM_BYTES;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::stream::Handle;

/// It does not look like an entry ID, so that neither is taken for the other.
pub(super) fn handle_text(Handle { due_ms, sequence }: Handle) -> String {
    format!("{due_ms}.{sequence}")
}

fn handle(field: impl Display, text: &str) -> Result<Handle> {
    let parse = |(due_ms, sequence): (&str, &str)| {
        Some(Handle { due_ms: due_ms.parse().ok()?, sequence: sequence.parse().ok()? })
    };
    let invalid =
        || Error::invalid(field, format!("is {}, which is no handle that Add gave", Quoted(text)));
    text.split_once('.').and_then(parse).ok_or_else(invalid)
}

impl ListDelayedRequest {
    fn first(&self) -> Result<Handle> {
        if self.start.is_empty() { Ok(Handle::default()) } else { handle("start", &self.start) }
    }
}

impl Handler for ListDelayedRequest {
    type Response = ListDelayedResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        self.first().map(drop)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::of(check::limit_or(self.limit, u64::MAX) as usize)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let Some(stream) = context.stream(&self.key)? else {
            return ready(ListDelayedResponse::default());
        };
        let delayed = stream.delayed().iter_from(self.first()?);
        let limit = check::limit_or(self.limit, u64::MAX);
        let (page, next) = context.page(delayed, limit, |(_, payload)| ITEM_BYTES + payload.len());
        let describe = |(handle, payload): (Handle, &Bytes)| DelayedEntry {
            handle: handle_text(handle),
            due_time: Some(time::timestamp(handle.due_ms)),
            entry: Some(NewEntry {
                id: String::new(),
                fields: Fields::from_bytes(payload.clone()),
            }),
        };
        ready(ListDelayedResponse {
            entries: page.into_iter().map(describe).collect(),
            next_handle: next.map(|(handle, _)| handle_text(handle)).unwrap_or_default(),
        })
    }
}

impl CancelDelayedRequest {
    fn parsed_handles(&self) -> Result<Vec<Handle>> {
        let parse = |(at, text): (usize, &String)| handle(format_args!("handles[{at}]"), text);
        self.handles.iter().enumerate().map(parse).collect()
    }
}

impl Handler for CancelDelayedRequest {
    type Response = CancelDelayedResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("handles", &self.handles)?;
        self.parsed_handles().map(drop)
    }

    fn items(&self) -> usize {
        self.handles.len()
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let now_ms = context.now_ms();
        let mut missing = self.parsed_handles()?;
        if let Some(stream) = context.stream_mut(&self.key)? {
            missing.retain(|&handle| !stream.delayed_mut().cancel(handle, now_ms));
        }
        ready(CancelDelayedResponse {
            cancelled: Some((self.handles.len() - missing.len()) as u64),
            missing_handles: missing.into_iter().map(handle_text).collect(),
        })
    }
}
