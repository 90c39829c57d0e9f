//! Acknowledging entries, giving them up, and asking for more time.

use super::effort;
use super::ids;
use super::remove::references;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::value::PENDING_BYTES;
use crate::engine::{Context, check};
use crate::structures::stream::{Deletion, Dispatcher, EntryId, Failure, Nack};

const REASON_BYTES_MAX: usize = 1024;

impl Handler for AckRequest {
    type Response = AckResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        ids::check_list(&self.ids)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::of(self.ids.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let ids = ids::list(&self.ids)?;
        let now = context.now();
        let dispatcher =
            context.stream_mut(&self.key)?.and_then(|it| it.dispatcher(&self.group, now));
        let acknowledged = dispatcher.map_or(0, |mut dispatcher| {
            ids.into_iter().filter(|&id| dispatcher.acknowledge(id)).count()
        });
        ready(AckResponse { acknowledged: Some(acknowledged as u64) })
    }
}

impl Handler for AckDeleteRequest {
    type Response = AckDeleteResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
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
        let now = context.now();
        let mut results = vec![DeleteResult::Missing.into(); self.ids.len()];
        let Some(stream) = context.stream_mut(&self.key)? else {
            return ready(AckDeleteResponse { results });
        };
        for (id, result) in ids::list(&self.ids)?.into_iter().zip(&mut results) {
            if stream.dispatcher(&self.group, now).is_some_and(|mut it| it.acknowledge(id)) {
                // A pending entry that was deleted earlier has ended as it was asked to.
                *result = match stream.delete(id, references)? {
                    Deletion::Deleted | Deletion::Missing => DeleteResult::Deleted.into(),
                    Deletion::Referenced => DeleteResult::Referenced.into(),
                };
            }
        }
        ready(AckDeleteResponse { results })
    }
}

/// Whether the request names no consumer, or the one that holds the entry.
fn may_settle(dispatcher: &Dispatcher, id: EntryId, consumer: Option<&str>) -> bool {
    consumer.is_none_or(|name| dispatcher.is_held_by(id, dispatcher.group.slot_of(name)))
}

impl NackRequest {
    fn terms(&self) -> Result<Nack<'_>> {
        let failure = match check::known("mode", self.mode)? {
            NackMode::Unspecified | NackMode::Fail => Failure::Counted,
            NackMode::Silent => Failure::Excused,
            NackMode::Fatal => Failure::Fatal,
        };
        let delay_ms =
            check::duration_ms("delay", self.delay)?.map(|ms| ms.min(check::SPAN_MS_MAX));
        check::require(
            delay_ms.is_none() || failure != Failure::Fatal,
            "delay",
            "cannot go with NACK_MODE_FATAL",
        )?;
        check::require(!self.force || self.consumer.is_none(), "force", "cannot go with consumer")?;
        if self.reason.len() > REASON_BYTES_MAX {
            return Err(Error::too_large(
                "reason",
                format!("{} bytes", self.reason.len()),
                REASON_BYTES_MAX,
            ));
        }
        let deliveries = check::count("deliveries", self.deliveries)?;
        Ok(Nack { failure, deliveries, delay_ms, reason: &self.reason, force: self.force })
    }
}

impl Handler for NackRequest {
    type Response = NackResponse;

    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::DeadLetters(&self.group))
    }

    fn check(&self) -> Result<()> {
        super::check_names(&self.group, self.consumer())?;
        self.terms()?;
        ids::check_list(&self.ids)
    }

    fn effort(&self, context: &Context) -> Effort {
        if self.force {
            effort::to_find(context, &self.key, &self.ids)
        } else {
            Effort::of(self.ids.len()) * 4
        }
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let terms = self.terms()?;
        let each_bytes = self.reason.len() as u64 + if self.force { PENDING_BYTES } else { 0 };
        context.take_slack(|| each_bytes * self.ids.len() as u64)?;
        let mut released = 0;
        let mut dispatcher = context.dispatcher(&self.key, &self.group)?;
        for id in ids::list(&self.ids)? {
            let may_nack = may_settle(&dispatcher, id, self.consumer.as_deref());
            released += u64::from(may_nack && dispatcher.nack(id, terms)?);
        }
        ready(NackResponse { released: Some(released) })
    }
}

impl Handler for ExtendRequest {
    type Response = ExtendResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        super::check_names(&self.group, self.consumer())?;
        check::span_ms("ack_deadline", self.ack_deadline)?;
        ids::check_list(&self.ids)
    }

    fn items(&self) -> usize {
        self.ids.len()
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let time_ms = check::span_ms("ack_deadline", self.ack_deadline)?;
        let mut lost = ids::list(&self.ids)?;
        let mut dispatcher = context.dispatcher(&self.key, &self.group)?;
        lost.retain(|&id| {
            !(may_settle(&dispatcher, id, self.consumer.as_deref())
                && dispatcher.extend(id, time_ms))
        });
        let extended = Some((self.ids.len() - lost.len()) as u64);
        ready(ExtendResponse { extended, lost_ids: lost.into_iter().map(String::from).collect() })
    }
}
