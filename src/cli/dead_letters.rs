//! Reading one group's dead letters, and giving a chosen set back to it. Nothing here prints.
//!
//! Groups can share a dead-letter stream, so every walk passes over the letters of others.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;

use super::lists;
use crate::api::reply::Response;
use crate::api::*;
use crate::grpc::Remote;
use crate::structures::stream::EntryId;

/// A walk reads this many entries at a time, or about 1 MiB.
const READ_ENTRIES: u64 = 1000;
/// A page ends after this many reads, even if all that they found was passed over.
const READS_PER_PAGE: usize = 32;
/// A reason can hold an order's number, and so be different in every letter.
const REASONS_MAX: usize = 1000;

#[derive(Clone, Debug)]
pub struct DeadLetter {
    /// In the dead-letter stream. Its first part is the time at which the group gave up.
    pub id: EntryId,
    /// In the stream that it came from.
    pub original_id: EntryId,
    pub deliveries: u64,
    pub reason: String,
    /// The entry's own.
    pub fields: Fields,
}

/// A letter must meet every condition that is set, so the default chooses all.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub reason: Option<String>,
    pub reason_part: Option<String>,
    pub ids: BTreeSet<EntryId>,
    pub original_ids: BTreeSet<EntryId>,
}

pub struct Page {
    /// Oldest first.
    pub letters: Vec<DeadLetter>,
    /// Where the next page starts. It can be set even if this one is short or empty.
    pub next: Option<EntryId>,
}

pub struct ReasonCount {
    pub reason: String,
    pub letters: u64,
    pub first_id: EntryId,
    pub last_id: EntryId,
}

#[derive(Default)]
pub struct Reasons {
    /// The most common first.
    pub counts: Vec<ReasonCount>,
    /// Letters whose reasons were left out, since there were too many different ones.
    pub others: u64,
    /// The walk stopped before the end.
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Redriven {
    pub redriven: u64,
    /// Chosen letters that stay: the group has their entries pending, or has yet to read them.
    pub left: u64,
}

/// The letters that one group had when this was opened. Later ones are left out, so a redrive ends
/// even if its entries fail again at once.
pub struct DeadLetters<'a> {
    remote: &'a Remote,
    key: String,
    group: String,
    pub dead_letter_key: String,
    /// `None` if the dead-letter stream is empty.
    last_id: Option<EntryId>,
}

impl Choice {
    fn takes(&self, letter: &DeadLetter) -> bool {
        self.reason.as_ref().is_none_or(|reason| letter.reason == *reason)
            && self.reason_part.as_ref().is_none_or(|part| letter.reason.contains(part))
            && (self.ids.is_empty() || self.ids.contains(&letter.id))
            && (self.original_ids.is_empty() || self.original_ids.contains(&letter.original_id))
    }
}

impl DeadLetter {
    /// `None` if the entry is not a dead letter of this group.
    pub fn of(entry: &Entry, key: &str, group: &str) -> Option<Self> {
        let (fields, labels) = DeadLetterLabels::split(&entry.fields)?;
        let text = String::from_utf8_lossy;
        labels.are_of(key, group).then_some(())?;
        Some(Self {
            id: EntryId::parse(&entry.id, 0)?,
            original_id: EntryId::parse(&text(labels.id), 0)?,
            deliveries: text(labels.deliveries).parse().unwrap_or(0),
            reason: text(labels.reason).into(),
            fields: Fields::from_iter(fields),
        })
    }
}

impl<'a> DeadLetters<'a> {
    /// `from` is the dead-letter stream, by default the policy's.
    pub async fn open(
        remote: &'a Remote,
        key: &str,
        group: &str,
        from: Option<&str>,
    ) -> Result<Self> {
        let info = lists::group(remote, key, group).await?;
        let Some(dead_letter_key) = from.or(info.dead_letter_key()) else {
            return Err(Error::invalid(
                format_args!("group {}", Quoted(group)),
                "has no dead_letter_key in its policy",
            ));
        };
        let newest = RangeRequest {
            key: dead_letter_key.into(),
            limit: 1,
            reverse: true,
            ..Default::default()
        };
        let newest = remote.call(newest).await?.entries.pop();
        if newest.is_none() && info.dead_letter_key() != Some(dead_letter_key) {
            let policys =
                info.dead_letter_key().map(|it| format!("; the policy's is {}", Quoted(it)));
            let fault = format!("has no dead letter{}", policys.unwrap_or_default());
            return Err(Error::invalid(format_args!("key {}", Quoted(dead_letter_key)), fault));
        }
        Ok(Self {
            remote,
            key: key.into(),
            group: group.into(),
            dead_letter_key: dead_letter_key.into(),
            last_id: newest.and_then(|entry| EntryId::parse(&entry.id, 0)),
        })
    }

    /// Up to `limit` of the chosen letters, from `start` on. Begin with `EntryId::MIN`.
    pub async fn page(&self, choice: &Choice, start: EntryId, limit: usize) -> Result<Page> {
        let mut page = Page { letters: Vec::new(), next: Some(start) };
        for _ in 0..READS_PER_PAGE {
            let Some(start) = page.next.filter(|_| page.letters.len() < limit) else { break };
            let read = self.read(choice, start).await?;
            page.letters.extend(read.letters.into_iter().filter(|letter| choice.takes(letter)));
            page.next = page.letters.get(limit).map(|letter| letter.id).or(read.next);
        }
        page.letters.truncate(limit);
        Ok(page)
    }

    /// Counts the chosen letters by reason, in at most so many reads of about 1 MiB.
    pub async fn reasons(&self, choice: &Choice, reads_max: usize) -> Result<Reasons> {
        let mut counts = HashMap::<String, ReasonCount>::new();
        let mut others = 0;
        let mut next = Some(EntryId::MIN);
        for _ in 0..reads_max {
            let Some(start) = next else { break };
            let read = self.read(choice, start).await?;
            next = read.next;
            for DeadLetter { id, reason, .. } in
                read.letters.into_iter().filter(|it| choice.takes(it))
            {
                if let Some(count) = counts.get_mut(&reason) {
                    count.letters += 1;
                    count.last_id = id;
                } else if counts.len() < REASONS_MAX {
                    counts.insert(
                        reason.clone(),
                        ReasonCount { reason, letters: 1, first_id: id, last_id: id },
                    );
                } else {
                    others += 1;
                }
            }
        }
        let counts = counts.into_values().sorted_by_key(|it| (Reverse(it.letters), it.first_id));
        Ok(Reasons { counts: counts.collect(), others, is_partial: next.is_some() })
    }

    /// Gives back the oldest `limit` of the chosen letters. An error says how many went before it.
    pub async fn redrive(&self, choice: &Choice, limit: u64) -> Result<Redriven> {
        let mut done = Redriven::default();
        let mut next = Some(EntryId::MIN);
        while let Some(start) = next.filter(|_| done.redriven < limit) {
            next =
                self.redrive_from(choice, start, limit, &mut done).await.map_err(
                    |error| match done.redriven {
                        0 => error,
                        count => {
                            error.reason.error(format!("after {count} were redriven: {error}"))
                        }
                    },
                )?;
        }
        Ok(done)
    }

    /// One read's worth. Returns where the next starts.
    async fn redrive_from(
        &self,
        choice: &Choice,
        start: EntryId,
        limit: u64,
        done: &mut Redriven,
    ) -> Result<Option<EntryId>> {
        let Page { mut letters, mut next } = self.read(choice, start).await?;
        let wanted = usize::try_from(limit - done.redriven).unwrap_or(usize::MAX);
        let first_unwanted = letters.iter().positions(|it| choice.takes(it)).nth(wanted);
        if let Some(at) = first_unwanted {
            next = Some(letters[at].id);
            letters.truncate(at);
        }
        // The server takes ranges, and within them passes over the letters of other groups.
        let runs = letters.split(|letter| !choice.takes(letter)).filter(|run| !run.is_empty());
        let chosen = runs.clone().map(|run| run.len() as u64).sum::<u64>();
        let mut requests = runs.map(|run| self.request_for(run)).collect_vec();
        let redriven_before = done.redriven;
        while !requests.is_empty() {
            let commands = requests.iter().cloned().map(Command::from).collect();
            let outcomes = self.remote.execute_batch(commands).await?.into_outcomes();
            let mut failure = None;
            let mut unfinished = Vec::new();
            for (request, outcome) in requests.into_iter().zip(outcomes) {
                match outcome {
                    Ok(Response::StreamRedrive(reply)) => {
                        done.redriven += reply.redriven();
                        let rest = RedriveRequest { start: reply.next_id, ..request };
                        unfinished.extend((!rest.start.is_empty()).then_some(rest));
                    }
                    Ok(_) => unreachable!("a command has its own kind of response"),
                    Err(error) => failure = Some(error),
                }
            }
            requests = failure.map_or(Ok(unfinished), Err)?;
        }
        done.left += chosen.saturating_sub(done.redriven - redriven_before);
        Ok(next)
    }

    fn request_for(&self, run: &[DeadLetter]) -> RedriveRequest {
        RedriveRequest {
            key: self.key.clone(),
            group: self.group.clone(),
            dead_letter_key: self.dead_letter_key.clone(),
            start: run[0].id.into(),
            end: run[run.len() - 1].id.into(),
            ..Default::default()
        }
    }

    /// All of the group's letters in one read. The choice only narrows where that looks.
    async fn read(&self, choice: &Choice, start: EntryId) -> Result<Page> {
        let start =
            if choice.ids.is_empty() { Some(&start) } else { choice.ids.range(start..).next() };
        let end = self.last_id.map(|last| choice.ids.last().map_or(last, |&id| id.min(last)));
        let Some((&start, end)) = start.zip(end).filter(|&(&start, end)| start <= end) else {
            return Ok(Page { letters: Vec::new(), next: None });
        };
        let request = RangeRequest {
            key: self.dead_letter_key.clone(),
            start: start.into(),
            end: end.into(),
            limit: READ_ENTRIES,
            reverse: false,
        };
        let range = self.remote.call(request).await?;
        let letters =
            range.entries.iter().filter_map(|it| DeadLetter::of(it, &self.key, &self.group));
        Ok(Page { letters: letters.collect(), next: EntryId::parse(&range.next_id, 0) })
    }
}
