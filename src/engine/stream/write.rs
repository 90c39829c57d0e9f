//! Adding and removing entries.

use prost_types::Duration;

use super::ids;
use crate::api::trim_rule::Threshold as RuleThreshold;
use crate::api::*;
use crate::engine::handler::{Handler, Keys, Outcome, ready};
use crate::engine::keys::no_such_key;
use crate::engine::{Context, check};
use crate::structures::stream::{self, Deletion, EntryId, Marks, Threshold, Trim};

/// With the rest of a reply, an entry of this size stays well below the 4 MiB that clients take.
const ENTRY_BYTES_MAX: usize = 1 << 20;

pub(super) fn references(number: i32) -> Result<stream::References> {
    Ok(match check::known("references", number)? {
        References::Unspecified | References::Keep => stream::References::Keep,
        References::Delete => stream::References::Delete,
        References::Acked => stream::References::Respect,
    })
}

impl From<Deletion> for DeleteResult {
    fn from(deletion: Deletion) -> Self {
        match deletion {
            Deletion::Deleted => Self::Deleted,
            Deletion::Missing => Self::Missing,
            Deletion::Referenced => Self::Referenced,
        }
    }
}

fn trim(rule: &TrimRule) -> Result<Trim> {
    let convert = || {
        let threshold = match check::required("max_length or min_id", rule.threshold.as_ref())? {
            RuleThreshold::MaxLength(length) => Threshold::MaxLength(*length),
            RuleThreshold::MinId(id) => Threshold::MinId(ids::exact("min_id", id)?),
        };
        let limit = check::limit_or(rule.limit, u64::MAX);
        Ok(Trim { threshold, limit, references: references(rule.references)? })
    };
    convert().map_err(|error: Error| error.within("trim"))
}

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
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("entries", &self.entries)?;
        self.trim.as_ref().map(trim).transpose()?;
        check::each("entries", &self.entries, check_entry)?;
        let deduplication = self.deduplication.as_ref().map(|it| it.check(&self.entries));
        deduplication.unwrap_or(Ok(())).map_err(|error| error.within("deduplication"))
    }

    fn items(&self) -> usize {
        self.entries.len()
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let last_id = match context.stream(&self.key)? {
            Some(stream) => stream.marks().last_id,
            None if self.require_stream => return ready(StreamServiceAddResponse::default()),
            None => EntryId::MIN,
        };
        let now_ms = context.now_ms();
        let mut ids = self.new_ids(last_id, now_ms)?;
        let stream = context.stream_or_new(&self.key)?;
        if let Some(deduplication) = &self.deduplication {
            ids = deduplication.append(stream, &self.entries, ids, now_ms);
        } else {
            for (&id, entry) in ids.iter().zip(&self.entries) {
                stream.append(id, entry.fields.as_bytes());
            }
        }
        if let Some(rule) = self.trim.as_ref().filter(|_| stream.marks().last_id > last_id) {
            stream.trim(trim(rule)?)?;
        }
        // Spelling the IDs is left to the caller's thread.
        Ok(Outcome::deferred(false, move || {
            Ok(StreamServiceAddResponse { ids: ids.into_iter().map(String::from).collect() })
        }))
    }
}

impl Handler for StreamServiceDeleteRequest {
    type Response = StreamServiceDeleteResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        references(self.references)?;
        ids::check_list(&self.ids)
    }

    fn items(&self) -> usize {
        self.ids.len()
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let references = references(self.references)?;
        let mut deletions = vec![Deletion::Missing; self.ids.len()];
        if let Some(stream) = context.stream_mut(&self.key)? {
            for (id, deletion) in ids::list(&self.ids)?.into_iter().zip(&mut deletions) {
                *deletion = stream.delete(id, references)?;
            }
        }
        ready(StreamServiceDeleteResponse {
            deleted: Some(deletions.iter().filter(|&&it| it == Deletion::Deleted).count() as u64),
            results: deletions.into_iter().map(|it| DeleteResult::from(it).into()).collect(),
        })
    }
}

impl Handler for TrimRequest {
    type Response = TrimResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        trim(check::required("trim", self.trim.as_ref())?).map(drop)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let trim = trim(check::required("trim", self.trim.as_ref())?)?;
        let removed = context.stream_mut(&self.key)?.map_or(Ok(0), |stream| stream.trim(trim))?;
        ready(TrimResponse { removed: Some(removed) })
    }
}

impl SetLastIdRequest {
    /// The last ID, and the highest deleted one. As in Redis, "0-0" leaves that as it is.
    fn checked_ids(&self) -> Result<(EntryId, Option<EntryId>)> {
        let last = ids::exact("last_id", &self.last_id)?;
        let deleted = ids::optional("max_deleted_id", &self.max_deleted_id)?;
        check::require(deleted <= Some(last), "last_id", "is smaller than max_deleted_id")?;
        Ok((last, deleted.filter(|&id| id != EntryId::MIN)))
    }
}

impl Handler for SetLastIdRequest {
    type Response = SetLastIdResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::count("entries_added", self.entries_added)?;
        self.checked_ids().map(drop)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (last_id, max_deleted_id) = self.checked_ids()?;
        let stream = context.stream_mut(&self.key)?.ok_or_else(|| no_such_key(&self.key))?;
        let (old, entries) = (stream.marks(), stream.entries());
        let entries_added = self.entries_added.unwrap_or(old.entries_added);
        let fault = if last_id < old.max_deleted_id {
            format!("last_id is smaller than the highest deleted ID, {}", old.max_deleted_id)
        } else if let Some(top) = entries.last_id().filter(|&top| last_id < top) {
            format!("last_id is smaller than the stream's top entry, {top}")
        } else if entries_added < entries.len() {
            format!("entries_added is smaller than the stream's length, {}", entries.len())
        } else {
            let max_deleted_id = max_deleted_id.unwrap_or(old.max_deleted_id);
            stream.set_marks(Marks { last_id, max_deleted_id, entries_added, ..old });
            return ready(SetLastIdResponse {});
        };
        Err(Reason::IdTooSmall.error(fault))
    }
}
