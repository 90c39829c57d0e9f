//! A stream's standing settings.

use crate::api::*;
use crate::engine::handler::{Handler, Keys, Outcome, ready};
use crate::engine::{Context, check};
use crate::structures::stream;

impl Retention {
    /// `None` for an empty one.
    pub(in crate::engine) fn checked(self) -> Result<Option<stream::Retention>> {
        let Self { max_age, max_length, max_bytes, only_acknowledged, refuse_when_full } = self;
        let max_age_ms = check::span_ms("retention.max_age", max_age)?;
        let has_size = max_length.or(max_bytes).is_some();
        let has_limit = has_size || max_age.is_some();
        check::require(
            has_size || !refuse_when_full,
            "retention.refuse_when_full",
            "needs max_length or max_bytes",
        )?;
        let fault = "needs a limit; with a max_length of 0, entries go once they are acknowledged";
        check::require(has_limit || !only_acknowledged, "retention.only_acknowledged", fault)?;
        Ok(has_limit.then_some(stream::Retention {
            max_age_ms,
            max_length,
            max_bytes,
            only_acknowledged,
            refuse_when_full,
        }))
    }
}

impl From<stream::Retention> for Retention {
    fn from(retention: stream::Retention) -> Self {
        let stream::Retention {
            max_age_ms,
            max_length,
            max_bytes,
            only_acknowledged,
            refuse_when_full,
        } = retention;
        Self {
            max_age: max_age_ms.map(time::duration),
            max_length,
            max_bytes,
            only_acknowledged,
            refuse_when_full,
        }
    }
}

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
        self.retention.map(Retention::checked).transpose()?;
        let fits = self.deduplication_ids.is_none_or(|ids| (1..=10_000).contains(&ids));
        check::require(fits, "deduplication_ids", "must be from 1 to 10000")
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        if !self.create_stream {
            context.existing_stream(&self.key)?;
        }
        let now_ms = context.now_ms();
        let stream = context.stream_or_new(&self.key)?;
        if let Some(retention) = self.retention {
            stream.set_retention(retention.checked()?);
            stream.enforce_retention(now_ms)?;
        }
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
