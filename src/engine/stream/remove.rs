//! Removing entries, and setting what a stream remembers of them.

use super::effort;
use super::ids;
use crate::api::trim_rule::Threshold as RuleThreshold;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::keys::no_such_key;
use crate::engine::{Context, check};
use crate::structures::stream::{self, Deletion, EntryId, Marks, Threshold, Trim};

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

pub(super) fn trim(rule: &TrimRule) -> Result<Trim> {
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

impl Handler for StreamServiceDeleteRequest {
    type Response = StreamServiceDeleteResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        references(self.references)?;
        ids::check_list(&self.ids)
    }

    fn items(&self) -> usize {
        self.ids.len()
    }

    fn effort(&self, context: &Context) -> Effort {
        effort::to_find(context, &self.key, &self.ids)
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

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        trim(check::required("trim", self.trim.as_ref())?).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        let Some(trim) = self.trim.as_ref().and_then(|rule| trim(rule).ok()) else {
            return Effort::NONE;
        };
        effort::on_stream(context, &self.key, |stream| effort::to_trim(stream, trim, 0))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let trim = trim(check::required("trim", self.trim.as_ref())?)?;
        let now = context.now();
        let removed =
            context.stream_mut(&self.key)?.map_or(Ok(0), |stream| stream.trim(trim, now))?;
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

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::count("entries_added", self.entries_added)?;
        self.checked_ids().map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        effort::on_stream(context, &self.key, |stream| Effort(stream.groups().count() / 4))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (last_id, max_deleted_id) = self.checked_ids()?;
        let stream = context.stream_mut(&self.key)?.ok_or_else(|| no_such_key(&self.key))?;
        let old = stream.marks();
        let entries = stream.entries();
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
