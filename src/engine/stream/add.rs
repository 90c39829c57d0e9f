//! Adding entries.

use bytes::Bytes;
use prost_types::Duration;

use super::effort;
use super::remove::trim;
use super::{delayed, ids};
use crate::api::stream_service_add_request::Due;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::stream::Allowance;
use crate::structures::stream::{EntryId, IdChoice, Stream};

/// With the rest of a reply, an entry of this size stays well below the 4 MiB that clients take.
const ENTRY_BYTES_MAX: usize = 1 << 20;

fn check_entry(entry: &NewEntry) -> Result<()> {
    ids::choice(&entry.id)?;
    check::not_empty("fields", entry.fields.as_bytes())?;
    let bytes = entry.fields.as_bytes().len();
    if bytes > ENTRY_BYTES_MAX {
        return Err(Error::too_large("fields", format!("{bytes} bytes"), ENTRY_BYTES_MAX));
    }
    for (at, field) in entry.fields.checked().enumerate() {
        field.map_err(|fault| Error::invalid(format!("fields[{at}]"), fault))?;
    }
    Ok(())
}

impl StreamServiceAddRequest {
    pub(super) fn has_only_automatic_ids(&self) -> bool {
        self.entries.iter().all(|entry| ids::choice(&entry.id) == Ok(IdChoice::Automatic))
    }

    fn due_ms(&self, now_ms: u64) -> Result<Option<u64>> {
        Ok(match self.due {
            None => None,
            Some(Due::DueTime(time)) => Some(check::timestamp_ms("due_time", time)?),
            Some(Due::Delay(delay)) => check::duration_ms("delay", Some(delay))?
                .map(|ms| check::deadline_after(now_ms, ms as i64)),
        })
    }

    /// The conditions that the request and the stream set.
    fn check_state(&self, stream: Option<&Stream>, now_ms: u64) -> Result<()> {
        let key = Quoted(&self.key);
        let last_id = stream.map_or(EntryId::MIN, |it| it.marks().last_id);
        if ids::optional("expected_last_id", &self.expected_last_id)?
            .is_some_and(|id| id != last_id)
        {
            let message = format!("expected_last_id does not match: key {key} is at {last_id}");
            return Err(Reason::LastIdMismatch.error(message));
        }
        let Some(stream) = stream.filter(|it| it.retention().is_some()) else { return Ok(()) };
        let is_repeat =
            |at| self.deduplication.as_ref().is_some_and(|it| it.knows(stream, self, at, now_ms));
        let fresh = self.entries.iter().enumerate().filter(|&(at, _)| !is_repeat(at));
        let (length, bytes) = fresh
            .fold((0, 0), |sum, (_, it)| (sum.0 + 1, sum.1 + it.fields.as_bytes().len() as u64));
        if length > 0 && !stream.has_room_for(length, bytes)? {
            let message = format!("key {key} is at the max_length or max_bytes of its retention");
            return Err(Reason::StreamFull.error(message));
        }
        Ok(())
    }

    /// Finds every ID before anything is added, so that one that is too small adds nothing.
    fn new_ids(&self, mut last: EntryId, now_ms: u64) -> Result<Vec<EntryId>> {
        check::each("entries", &self.entries, |entry| {
            last = ids::choice(&entry.id)?.after(last, now_ms).ok_or_else(|| {
                Reason::IdTooSmall.error(match last {
                    EntryId::MAX => "id cannot rise: the stream has exhausted its IDs".into(),
                    _ => format!("id is equal or smaller than the stream's last ID, {last}"),
                })
            })?;
            Ok(last)
        })
    }
}

impl Handler for StreamServiceAddRequest {
    type Response = StreamServiceAddResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("entries", &self.entries)?;
        self.trim.as_ref().map(trim).transpose()?;
        check::each("entries", &self.entries, check_entry)?;
        ids::optional("expected_last_id", &self.expected_last_id)?;
        if self.due_ms(0)?.is_some() {
            let fault =
                "cannot go with IDs or deduplication, since IDs are given when entries are due";
            check::require(
                self.has_only_automatic_ids() && self.deduplication.is_none(),
                "a delay",
                fault,
            )?;
        }
        let deduplication = self.deduplication.as_ref().map(|it| it.check(self));
        deduplication.unwrap_or(Ok(())).map_err(|error| error.within("deduplication"))
    }

    fn items(&self) -> usize {
        self.entries.len()
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn effort(&self, context: &Context) -> Effort {
        effort::on_stream(context, &self.key, |stream| {
            let bytes = self.entries.iter().map(|entry| entry.fields.as_bytes().len() as u64).sum();
            let added = Allowance { entries: self.entries.len() as u64, bytes };
            let trim = self.trim.as_ref().and_then(|rule| trim(rule).ok());
            trim.map_or(Effort::NONE, |trim| effort::to_trim(stream, trim, added.entries))
                + Effort::long_if(!stream.is_retention_at_hand(added, context.now_ms()))
        })
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let stream = context.stream(&self.key)?;
        let now = context.now();
        let now_ms = now.ms;
        if stream.is_none() && self.require_stream {
            return ready(StreamServiceAddResponse::default());
        }
        self.check_state(stream, now_ms)?;
        let last_id = stream.map_or(EntryId::MIN, |stream| stream.marks().last_id);
        let mut ids = self.new_ids(last_id, now_ms)?;
        let due_ms = self.due_ms(now_ms)?.filter(|&ms| ms > now_ms);

        let stream = context.stream_or_new(&self.key)?;
        let payloads = self.entries.iter().map(|entry| entry.fields.as_bytes());
        let mut handles = Vec::new();
        match (due_ms, &self.deduplication) {
            (Some(due_ms), _) => {
                let delayed = stream.delayed_mut();
                handles.extend(
                    payloads.map(|it| delayed.push(due_ms, Bytes::copy_from_slice(it), now)),
                );
                handles.retain(|_| now.is_current());
                ids.clear();
            }
            (None, Some(deduplication)) => ids = deduplication.append(stream, self, ids, now),
            (None, None) => {
                ids.iter().zip(payloads).for_each(|(&id, it)| stream.append(id, it, now))
            }
        }
        let were_all_repeats = due_ms.is_none() && stream.marks().last_id == last_id;
        let rule = self.trim.as_ref().filter(|_| !were_all_repeats).map(trim).transpose()?;
        let trimmed = rule.map(|rule| stream.trim(rule, now)).transpose();
        // The entries are in, so damage among the old ones must not have the caller send them again.
        if let Err(error) = trimmed.and_then(|_| stream.enforce_retention(now)) {
            context.note_if_unreadable(&error.into());
        }
        // Spelling the IDs is left to the caller's thread.
        Ok(Outcome::deferred(false, move || {
            let ids = ids.into_iter().map(String::from).collect();
            let due_time = due_ms.map(time::timestamp);
            let handles = handles.into_iter().map(delayed::handle_text).collect();
            Ok(StreamServiceAddResponse { ids, due_time, handles })
        }))
    }
}
