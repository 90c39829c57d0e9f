//! A group's policy, between the API and the structure that carries it out.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::api::*;
use crate::engine::handler::{Handler, Keys, Outcome, ready};
use crate::engine::{Context, check};
use crate::structures::stream::{self, Lane, Order, Policy};

const HELD_BACK: u64 = 100_000;
const HELD_BACK_MAX: u64 = 1_000_000;

/// By default, a back-off stops doubling at this many times its start.
const BACKOFF_GROWTH: u64 = 64;

fn lane_of(payload: Bytes, name: &str) -> Option<Lane> {
    let fields = Fields::from_bytes(payload);
    let value = fields.iter().find(|field| field.name == name)?.value;
    Some(Lane::MIN | xxh3_64(value.as_bytes()))
}

fn backoff(backoff: Backoff) -> Result<stream::Backoff> {
    let initial_ms =
        check::required("backoff.initial", check::span_ms("backoff.initial", backoff.initial)?)?;
    let max_ms = check::span_ms("backoff.max", backoff.max)?;
    check::require(max_ms.is_none_or(|ms| ms >= initial_ms), "backoff.max", "is below initial")?;
    let usual_ms = initial_ms.saturating_mul(BACKOFF_GROWTH).min(check::SPAN_MS_MAX);
    Ok(stream::Backoff { initial_ms, max_ms: max_ms.unwrap_or(usual_ms) })
}

impl GroupPolicy {
    /// `None` for an empty one.
    pub(in crate::engine) fn checked(&self) -> Result<Option<Policy>> {
        let text = |text: &str| (!text.is_empty()).then(|| text.into());
        let count = |count: u64| (count > 0).then_some(count);
        let max_held_back = check::limit_or(self.max_held_back, HELD_BACK);
        let policy = Policy {
            ack_deadline_ms: check::span_ms("ack_deadline", self.ack_deadline)?,
            backoff: self.backoff.map(backoff).transpose()?,
            max_deliveries: count(self.max_deliveries),
            dead_letter_key: text(&self.dead_letter_key),
            order: text(&self.order_by_field).map(|field| Order { field, max_held_back, lane_of }),
            max_pending: count(self.max_pending),
            consumer_timeout_ms: check::span_ms(
                "idle_consumer_timeout",
                self.idle_consumer_timeout,
            )?,
        };
        check::name("order_by_field", &self.order_by_field)?;
        let has_nowhere_to_go = policy.max_deliveries.is_some() && policy.dead_letter_key.is_none();
        check::require(
            !has_nowhere_to_go,
            "max_deliveries",
            "needs a dead_letter_key, or entries would be lost",
        )?;
        check::require(
            self.max_held_back == 0 || policy.order.is_some(),
            "max_held_back",
            "needs order_by_field",
        )?;
        check::require(
            max_held_back <= HELD_BACK_MAX,
            "max_held_back",
            format_args!("is above {HELD_BACK_MAX}"),
        )?;
        let is_hasty = policy.consumer_timeout_ms.is_some_and(|ms| ms < 1000);
        check::require(!is_hasty, "idle_consumer_timeout", "must be at least a second")?;
        Ok((*self != Self::default()).then_some(policy))
    }
}

impl From<&Policy> for GroupPolicy {
    fn from(policy: &Policy) -> Self {
        let order = policy.order.as_ref();
        Self {
            ack_deadline: policy.ack_deadline_ms.map(time::duration),
            max_deliveries: policy.max_deliveries.unwrap_or(0),
            dead_letter_key: policy.dead_letter_key.as_deref().unwrap_or("").into(),
            order_by_field: order.map(|it| it.field.to_string()).unwrap_or_default(),
            backoff: policy.backoff.map(|it| Backoff {
                initial: Some(time::duration(it.initial_ms)),
                max: Some(time::duration(it.max_ms)),
            }),
            max_pending: policy.max_pending.unwrap_or(0),
            max_held_back: order.map_or(0, |it| it.max_held_back),
            idle_consumer_timeout: policy.consumer_timeout_ms.map(time::duration),
        }
    }
}

/// The policy that a request gives for a group of `key`.
pub(super) fn checked(key: &str, policy: Option<&GroupPolicy>) -> Result<Option<Policy>> {
    let check = |policy: &GroupPolicy| {
        let is_own = !key.is_empty() && policy.dead_letter_key == key;
        check::require(!is_own, "dead_letter_key", "is the group's own stream")?;
        policy.checked()
    };
    policy.map_or(Ok(None), check).map_err(|error| error.within("policy"))
}

pub(super) fn keys<'a>(key: &'a str, policy: Option<&'a GroupPolicy>) -> Keys<'a> {
    let dead_letter_key = policy.map(|it| &it.dead_letter_key).filter(|key| !key.is_empty());
    Keys::one(key).union(Keys::many("policy.dead_letter_key", dead_letter_key))
}

/// Fails now for a dead-letter key that could take no letters.
pub(super) fn check_graveyard(context: &Context, policy: Option<&Policy>) -> Result<()> {
    policy
        .and_then(|it| it.dead_letter_key.as_ref())
        .map_or(Ok(()), |key| context.stream(key).map(drop))
}

impl Handler for SetGroupPolicyRequest {
    type Response = SetGroupPolicyResponse;

    fn keys(&self) -> Keys<'_> {
        keys(&self.key, self.policy.as_ref())
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        checked(&self.key, self.policy.as_ref()).map(drop)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let policy = checked(&self.key, self.policy.as_ref())?;
        check_graveyard(context, policy.as_ref())?;
        context.dispatcher(&self.key, &self.group)?.set_policy(policy)?;
        ready(SetGroupPolicyResponse {})
    }
}
