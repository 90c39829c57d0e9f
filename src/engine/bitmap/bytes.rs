//! A string as bytes.

use std::borrow::Cow;

use prost_types::Duration;

use super::resolve_ordered_ends;
use super::{make_room_to_clear, pages};
use crate::api::set_bytes_request::Expiry;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};

use crate::engine::value::Value;
use crate::engine::{Context, check};
use crate::structures::bitmap::{Bitmap, MAX_BYTES};

impl Handler for BitmapServiceLengthRequest {
    type Response = BitmapServiceLengthResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let length = Some(context.bitmap(&self.key)?.map_or(0, |bitmap| bitmap.len()));
        ready(BitmapServiceLengthResponse { length })
    }
}

impl Handler for GetBytesRequest {
    type Response = GetBytesResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn effort(&self, context: &Context) -> Effort {
        let len = context.bitmap(&self.key).ok().flatten().map_or(0, |it| it.len());
        let wanted = resolve_ordered_ends(self.start, self.end.unwrap_or(-1), len);
        Effort(wanted.end.saturating_sub(wanted.start) / 2048)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let Some(bitmap) = context.bitmap(&self.key)? else {
            return ready(GetBytesResponse::default());
        };
        let wanted = resolve_ordered_ends(self.start, self.end.unwrap_or(-1), bitmap.len());
        let end = wanted.end.min(wanted.start + context.reply_bytes_left());
        let data = bitmap.read_bytes(wanted.start..end);
        context.reserve(data.len());
        ready(GetBytesResponse {
            data,
            length: Some(bitmap.len()),
            next_start: (end < wanted.end).then_some(end),
        })
    }
}

impl SetBytesRequest {
    fn deadline_ms(&self, now_ms: u64, old_ms: Option<u64>) -> Result<Option<u64>> {
        Ok(match self.expiry {
            None | Some(Expiry::KeepTtl(false)) => None,
            Some(Expiry::KeepTtl(true)) => old_ms,
            Some(Expiry::ExpireTime(time)) => Some(check::timestamp_ms("expire_time", time)?),
            Some(Expiry::Ttl(ttl)) => Some(check::deadline_after(now_ms, check::ttl_ms(ttl)?)),
        })
    }

    fn previous(&self, context: &Context) -> Result<Option<Vec<u8>>> {
        let Some(bitmap) = context.bitmap(&self.key)? else {
            return Ok(None);
        };
        let len = bitmap.len();
        let left = context.reply_bytes_left();
        if len > left {
            return Err(Error::too_large("the previous value", format!("{len} bytes"), left));
        }
        context.reserve(len as usize);
        Ok(Some(bitmap.read_bytes(0..len)))
    }
}

impl Handler for SetBytesRequest {
    type Response = SetBytesResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::Fences)
    }

    fn effect(&self) -> Effect {
        let only_deletes = self.deadline_ms(0, None) == Ok(Some(0));
        if only_deletes { Effect::Frees } else { Effect::Write }
    }

    fn check(&self) -> Result<()> {
        check::known::<Presence>("only_if", self.only_if)?;
        self.deadline_ms(0, None).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        Effort(pages(context, self.return_previous.then_some(&self.key))) * 4
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let previous = if self.return_previous { self.previous(context)? } else { None };
        let old = context.object(&self.key);
        let deadline_ms = self.deadline_ms(context.now_ms(), old.and_then(|it| it.deadline_ms))?;
        let writes = check::allows(self.only_if(), old.is_some());
        if writes {
            context.put(&self.key, Value::Bitmap(Bitmap::from_bytes(&self.data)));
            context.set_deadline(&self.key, deadline_ms);
        }
        ready(SetBytesResponse { written: Some(writes), previous })
    }
}

impl Handler for WriteBytesRequest {
    type Response = WriteBytesResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let len = context.bitmap(&self.key)?.map_or(0, |bitmap| bitmap.len());
        // As in Redis, an empty APPEND creates the key and an empty SETRANGE does not.
        if self.data.is_empty() && self.offset.is_some() {
            return ready(WriteBytesResponse { length: Some(len) });
        }
        let offset = self.offset.unwrap_or(len);
        let end = offset.saturating_add(self.data.len() as u64);
        if end > MAX_BYTES {
            return Err(Error::too_large(
                "the string, with data at that offset,",
                format!("{end} bytes"),
                MAX_BYTES,
            ));
        }
        make_room_to_clear(context, &self.key, [offset * 8, end * 8])?;
        let bitmap = context.bitmap_or_new(&self.key)?;
        bitmap.write_bytes(offset, &self.data);
        ready(WriteBytesResponse { length: Some(bitmap.len()) })
    }
}

/// The frames of an export. It shares the string's pages, so later writes do not alter it.
pub struct BitmapSnapshot {
    /// `None` once there is nothing more to send.
    bitmap: Option<Bitmap>,
    offset: u64,
    frame_bytes: u64,
}

impl Handler for ExportRequest {
    type Response = BitmapSnapshot;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        ready(BitmapSnapshot {
            bitmap: context.bitmap(&self.key)?.map(Cow::into_owned),
            offset: 0,
            frame_bytes: context.reply_bytes_left(),
        })
    }
}

impl Iterator for BitmapSnapshot {
    type Item = ExportResponse;

    fn next(&mut self) -> Option<ExportResponse> {
        let bitmap = self.bitmap.as_ref()?;
        let frame = ExportResponse {
            offset: Some(self.offset),
            data: bitmap.read_bytes(self.offset..self.offset + self.frame_bytes),
            length: Some(bitmap.len()),
        };
        self.offset += self.frame_bytes;
        self.bitmap.take_if(|bitmap| self.offset >= bitmap.len());
        Some(frame)
    }
}
