//! Entries on their way to a dead-letter stream, and back.

use bytes::Bytes;
use compact_str::CompactString;

use super::ids;
use super::read::select;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::{Context, check};
use crate::format::RedriveLetters;
use crate::structures::stream::{self, Allowance, DeadLetter, Direction, EntryId, Loader, Stream};

fn labelled(DeadLetter { item, payload }: DeadLetter, key: &str, group: &str) -> Fields {
    let values = [key, group, &item.id.to_text(), &item.deliveries.to_string(), item.reason()];
    let mut fields = Fields::from_bytes(payload);
    DeadLetterLabels::append(&mut fields, values);
    fields
}

pub(super) fn first_id(labels: &DeadLetterLabels) -> Option<EntryId> {
    EntryId::parse(str::from_utf8(labels.id).ok()?, 0)
}

/// The first ID and the fields of a dead letter, if it is one of this group's.
fn unlabelled(letter: &Fields, key: &str, group: &str) -> Option<(EntryId, Bytes)> {
    let (own, labels) = DeadLetterLabels::split(letter).filter(|it| it.1.are_of(key, group))?;
    Some((first_id(&labels)?, Bytes::copy_from_slice(Fields::from_iter(own).as_bytes())))
}

/// The groups that have work due, each with its dead-letter key.
pub(super) fn due_groups(
    stream: &Stream,
    now_ms: u64,
) -> Vec<(CompactString, Option<CompactString>)> {
    let due = stream.groups().due(now_ms);
    due.map(|(name, group)| (name.into(), group.policy().and_then(|it| it.dead_letter_key.clone())))
        .collect()
}

/// Does a group's due work. An entry leaves it only in the step that stores the dead letter.
pub(super) fn run_due(
    context: &mut Context,
    (key, group): (&str, &str),
    dead_letter_key: Option<&str>,
    allowance: &mut Allowance,
) -> Result<()> {
    // A rename can make a stream its own dead-letter stream.
    let is_usable = |it: &&str| {
        *it != key && context.stream(it).is_ok_and(|it| it.is_none_or(Stream::has_ids_left))
    };
    let dead_letter_key = dead_letter_key.filter(is_usable);
    let now = context.now();
    let (letters, read) =
        context.dispatcher(key, group)?.run_due(dead_letter_key.is_some(), allowance);
    if let Some(dead_letter_key) = dead_letter_key.filter(|_| !letters.is_empty()) {
        let dead_letter_key = context.stream_or_new(dead_letter_key)?;
        for letter in letters {
            dead_letter_key.append_next(labelled(letter, key, group).as_bytes(), now);
        }
    }
    Ok(read?)
}

fn wrong_key(given: &str, policys_key: Option<&str>) -> Error {
    let fault = match policys_key {
        _ if given.is_empty() => "is required, since the group's policy has none".into(),
        None => format!("is {}, which has no dead letter of this group", Quoted(given)),
        Some(key) => format!(
            "is {}, which has no dead letter of this group; the policy's is {}",
            Quoted(given),
            Quoted(key)
        ),
    };
    Error::invalid("dead_letter_key", fault)
}

/// A read of the key that a redrive defaults to, which must be known before it is logged.
pub struct DeadLetterKey {
    pub key: String,
    pub group: String,
}

impl Handler for DeadLetterKey {
    type Response = String;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<String>> {
        let policy = context.group(&self.key, &self.group)?.1.policy();
        let key = policy.and_then(|policy| policy.dead_letter_key.as_deref());
        ready(key.ok_or_else(|| wrong_key("", None))?.into())
    }
}

impl Handler for RedriveRequest {
    type Response = RedriveResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None).and(
            "dead_letter_key",
            Some(&self.dead_letter_key).filter(|key| !key.is_empty()),
            Access::Write,
            Indirect::None,
        )
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        ids::range(&self.start, &self.end).map(drop)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        context.group(&self.key, &self.group)?;
        let ids = ids::range(&self.start, &self.end)?;
        let letters = context.stream(&self.dead_letter_key)?;
        let is_stream = letters.is_some();
        let letters = letters.map(|it| select(context, it, ids, Direction::Forward, self.limit));
        let letters = letters.transpose()?.unwrap_or_default();
        let mut loader = Loader::default();
        let load =
            |letter: stream::Pinned| Ok((letter.id, Fields::from_bytes(loader.load(letter)?)));
        let page = Page {
            letters: letters.entries.into_iter().map(load),
            next_id: letters.next.map(String::from).unwrap_or_default(),
            is_stream,
        };
        ready(self.redrive(context, page, |context, id| {
            let letters = context.stream_or_new(&self.dead_letter_key)?;
            Ok(letters.delete(id, stream::References::Delete).map(drop)?)
        })?)
    }
}

/// What a redrive found under its dead-letter key.
struct Page<I> {
    letters: I,
    next_id: String,
    is_stream: bool,
}

impl RedriveRequest {
    /// `remove` is given each letter that has gone back to the group.
    fn redrive(
        &self,
        context: &mut Context,
        Page { letters, next_id, is_stream }: Page<impl Iterator<Item = Result<(EntryId, Fields)>>>,
        mut remove: impl FnMut(&mut Context, EntryId) -> Result<()>,
    ) -> Result<RedriveResponse> {
        let policy = context.group(&self.key, &self.group)?.1.policy();
        let policys_key = policy.and_then(|policy| policy.dead_letter_key.clone());
        let mut redriven = 0;
        let mut has_own_letters = false;
        for letter in letters {
            let (letter_id, fields) = letter?;
            let Some((id, payload)) = unlabelled(&fields, &self.key, &self.group) else { continue };
            has_own_letters = true;
            if context.dispatcher(&self.key, &self.group)?.redrive(id, payload)? {
                remove(context, letter_id)?;
                redriven += 1;
            }
        }
        // A key that the policy had earlier is right for as long as it has letters.
        let may_be_right =
            has_own_letters || !next_id.is_empty() || !self.start.is_empty() && is_stream;
        if context.now().is_current()
            && !may_be_right
            && policys_key.as_deref() != Some(&self.dead_letter_key)
        {
            return Err(wrong_key(&self.dead_letter_key, policys_key.as_deref()));
        }
        Ok(RedriveResponse { redriven: Some(redriven), next_id })
    }
}

impl RedriveLetters {
    /// Also returns the IDs of the letters that their own partition must remove.
    pub(in crate::engine) fn run(
        &self,
        context: &mut Context,
    ) -> Result<(RedriveResponse, Vec<String>)> {
        let RangeResponse { entries, next_id } = check::required("letters", self.letters.as_ref())?;
        let letters = entries.iter().map(|it| Ok((ids::exact("id", &it.id)?, it.fields.clone())));
        let page = Page { letters, next_id: next_id.clone(), is_stream: self.is_stream };
        let mut redriven = Vec::new();
        let request = check::required("request", self.request.as_ref())?;
        let response = request.redrive(context, page, |_, id| {
            redriven.push(id.into());
            Ok(())
        })?;
        Ok((response, redriven))
    }
}
