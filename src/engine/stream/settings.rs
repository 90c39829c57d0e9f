//! A stream's standing settings.

use crate::api::*;
use crate::engine::handler::{Handler, Keys, Outcome, ready};
use crate::engine::keys::no_such_key;
use crate::engine::{Context, check};

impl ConfigureRequest {
    fn keep_ms(&self) -> Result<Option<u64>> {
        let keep_ms = check::duration_ms("deduplication_time", self.deduplication_time)?;
        let fits = keep_ms.is_none_or(|ms| (1000..=86_400_000).contains(&ms));
        check::require(fits, "deduplication_time", "must be from 1 to 86400 seconds")
            .map(|()| keep_ms)
    }
}

impl Handler for ConfigureRequest {
    type Response = ConfigureResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::one(&self.key)
    }

    fn check(&self) -> Result<()> {
        self.keep_ms()?;
        let fits = self.deduplication_ids.is_none_or(|ids| (1..=10_000).contains(&ids));
        check::require(fits, "deduplication_ids", "must be from 1 to 10000")
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let stream = context.stream_mut(&self.key)?.ok_or_else(|| no_such_key(&self.key))?;
        let old = stream.receipts().terms();
        let limits = (
            self.keep_ms()?.unwrap_or(old.keep_ms),
            self.deduplication_ids.unwrap_or(old.keep_count),
        );
        if limits != (old.keep_ms, old.keep_count) {
            stream.receipts_mut().set_limits(limits.0, limits.1);
        }
        ready(ConfigureResponse {})
    }
}
