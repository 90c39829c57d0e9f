//! Putting in a group's consumers and pending entries as they were elsewhere.

use prost_types::Duration;

use super::ids;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};

/// The moment that was this long ago.
fn ago(field: &str, span: Option<Duration>, now_ms: u64) -> Result<Option<u64>> {
    Ok(check::duration_ms(field, span)?.map(|ms| now_ms.saturating_sub(ms)))
}

impl Handler for ImportGroupRequest {
    type Response = ImportGroupResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        check::each("consumers", &self.consumers, |consumer| {
            check::name("name", &consumer.name)?;
            ago("idle", consumer.idle, 0).and(ago("inactive", consumer.inactive, 0))
        })?;
        check::each("pending", &self.pending, |entry| {
            ids::exact("id", &entry.id)?;
            check::name("consumer", entry.consumer())?;
            check::count("deliveries", Some(entry.deliveries))?;
            check::require(
                entry.consumer.is_some() || entry.idle.is_none(),
                "idle",
                "needs a consumer",
            )?;
            ago("idle", entry.idle, 0)
        })?;
        Ok(())
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let now_ms = context.now_ms();
        let mut dispatcher = context.dispatcher(&self.key, &self.group)?;
        for consumer in &self.consumers {
            let slot = dispatcher
                .group
                .see(&consumer.name, ago("idle", consumer.idle, now_ms)?.unwrap_or(now_ms));
            if let Some(active_ms) = ago("inactive", consumer.inactive, now_ms)? {
                dispatcher.group.mark_active(slot, active_ms);
            }
        }
        for entry in &self.pending {
            let slot =
                |name| dispatcher.group.slot_of(name).unwrap_or_else(|| dispatcher.see(name));
            let owner = entry.consumer.as_deref().map(slot);
            let delivered_ms = ago("idle", entry.idle, now_ms)?.unwrap_or(now_ms);
            dispatcher.adopt(
                ids::exact("id", &entry.id)?,
                owner,
                delivered_ms,
                entry.deliveries,
            )?;
        }
        ready(ImportGroupResponse {})
    }
}
