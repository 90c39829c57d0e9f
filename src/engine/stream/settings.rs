//! A stream's standing settings.

use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::stream;

impl Retention {
    fn check(self) -> Result<()> {
        check::span_ms("retention.max_age", self.max_age)?;
        let has_size = self.max_length.or(self.max_bytes).is_some();
        let fault = "needs max_length or max_bytes";
        check::require(has_size || !self.refuse_when_full, "retention.refuse_when_full", fault)?;
        let has_limit = self.built().is_some();
        let fault = "needs a limit; with a max_length of 0, entries go once they are acknowledged";
        check::require(has_limit || !self.only_acknowledged, "retention.only_acknowledged", fault)
    }

    /// `None` for one with no limit.
    pub(in crate::engine) fn built(self) -> Option<stream::Retention> {
        let Self { max_age, max_length, max_bytes, only_acknowledged, refuse_when_full } = self;
        let max_age_ms = check::admitted_ms(max_age);
        max_age_ms.or(max_length).or(max_bytes)?;
        Some(stream::Retention {
            max_age_ms,
            max_length,
            max_bytes,
            only_acknowledged,
            refuse_when_full,
        })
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

impl Handler for ConfigureRequest {
    type Response = ConfigureResponse;

    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        let keep_ms = check::duration_ms("deduplication_time", self.deduplication_time)?;
        let fits = keep_ms.is_none_or(|ms| (1000..=86_400_000).contains(&ms));
        check::require(fits, "deduplication_time", "must be from 1 to 86400 seconds")?;
        self.retention.map(Retention::check).transpose()?;
        let fits = self.deduplication_ids.is_none_or(|ids| (1..=10_000).contains(&ids));
        check::require(fits, "deduplication_ids", "must be from 1 to 10000")
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        if !self.create_stream {
            context.existing_stream(&self.key)?;
        }
        context.take_slack(|| {
            context.value(&self.key).map_or(size_of::<stream::Stream>() as u64, |_| 0)
        })?;
        let now = context.now();
        let stream = context.stream_or_new(&self.key)?;
        if let Some(retention) = self.retention {
            stream.set_retention(retention.built());
            stream.enforce_retention(now)?;
        }
        let old = stream.receipts().terms();
        let keep_ms = check::admitted_ms(self.deduplication_time).unwrap_or(old.keep_ms);
        let keep_count = self.deduplication_ids.unwrap_or(old.keep_count);
        if keep_ms != old.keep_ms || keep_count != old.keep_count {
            stream.receipts_mut().set_limits(keep_ms, keep_count);
        }
        ready(ConfigureResponse {})
    }
}
