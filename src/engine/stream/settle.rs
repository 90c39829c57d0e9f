//! Acknowledging entries, and giving them up.

use super::ids;
use super::write::references;
use crate::api::*;
use crate::engine::handler::{Handler, Keys, Outcome, ready};
use crate::engine::{Context, check};
use crate::structures::stream::{DELIVERIES_MAX, Deletion, Recount};

impl Handler for AckRequest {
    type Response = AckResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        ids::check_list(&self.ids)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (ids, now_ms) = (ids::list(&self.ids)?, context.now_ms());
        let dispatcher =
            context.stream_mut(&self.key)?.and_then(|it| it.dispatcher(&self.group, now_ms));
        let acknowledged = dispatcher.map_or(0, |mut dispatcher| {
            ids.into_iter().filter(|&id| dispatcher.group.acknowledge(id)).count()
        });
        ready(AckResponse { acknowledged: Some(acknowledged as u64) })
    }
}

impl Handler for AckDeleteRequest {
    type Response = AckDeleteResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        references(self.references)?;
        ids::check_list(&self.ids)
    }

    fn items(&self) -> usize {
        self.ids.len()
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (references, now_ms) = (references(self.references)?, context.now_ms());
        let mut results = vec![DeleteResult::Missing.into(); self.ids.len()];
        let Some(stream) = context.stream_mut(&self.key)? else {
            return ready(AckDeleteResponse { results });
        };
        for (id, result) in ids::list(&self.ids)?.into_iter().zip(&mut results) {
            if stream.dispatcher(&self.group, now_ms).is_some_and(|mut it| it.group.acknowledge(id))
            {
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

impl NackRequest {
    fn recount(&self) -> Result<Recount> {
        let by_mode = match check::known("mode", self.mode)? {
            NackMode::Unspecified | NackMode::Fail => Recount::Keep,
            NackMode::Silent => Recount::Add(-1),
            NackMode::Fatal => Recount::Set(DELIVERIES_MAX),
        };
        Ok(check::count("deliveries", self.deliveries)?.map_or(by_mode, Recount::Set))
    }
}

impl Handler for NackRequest {
    type Response = NackResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        self.recount()?;
        ids::check_list(&self.ids)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (recount, mut released) = (self.recount()?, 0);
        let mut dispatcher = context.dispatcher(&self.key, &self.group)?;
        for id in ids::list(&self.ids)? {
            released += u64::from(dispatcher.nack(id, recount, self.force)?);
        }
        ready(NackResponse { released: Some(released) })
    }
}
