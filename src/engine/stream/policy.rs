//! A group's policy, between the API and the structure that carries it out.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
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

impl Backoff {
    fn check(self) -> Result<()> {
        if self.initial == Some(Default::default()) {
            let is_zero = self.max.is_none_or(|max| max == Default::default());
            return check::require(is_zero, "backoff.max", "needs an initial above zero");
        }
        let initial_ms = check::span_ms("backoff.initial", self.initial)?;
        check::required("backoff.initial", initial_ms)?;
        let max_ms = check::span_ms("backoff.max", self.max)?;
        check::require(max_ms.is_none() || max_ms >= initial_ms, "backoff.max", "is below initial")
    }

    fn built(self) -> Option<stream::Backoff> {
        let initial_ms = check::admitted_ms(self.initial)?;
        let usual_ms = initial_ms.saturating_mul(BACKOFF_GROWTH).min(check::SPAN_MS_MAX);
        Some(stream::Backoff {
            initial_ms,
            max_ms: check::admitted_ms(self.max).unwrap_or(usual_ms),
        })
    }
}

impl GroupPolicy {
    /// `key` is the group's stream.
    fn check_fields(&self, key: &str) -> Result<()> {
        let is_own = !key.is_empty() && self.dead_letter_key == key;
        check::require(!is_own, "dead_letter_key", "is the group's own stream")?;
        check::span_ms("ack_deadline", self.ack_deadline)?;
        self.backoff.map(Backoff::check).transpose()?;
        let timeout_ms = check::span_ms("idle_consumer_timeout", self.idle_consumer_timeout)?;
        check::name("order_by_field", &self.order_by_field)?;
        check::require(
            self.max_held_back <= HELD_BACK_MAX,
            "max_held_back",
            format_args!("is above {HELD_BACK_MAX}"),
        )?;
        let is_too_short = timeout_ms.is_some_and(|ms| ms < 1000);
        check::require(!is_too_short, "idle_consumer_timeout", "must be at least a second")
    }

    /// The fields that need one another.
    fn check_whole(&self) -> Result<()> {
        check::require(
            self.max_deliveries == 0 || !self.dead_letter_key.is_empty(),
            "max_deliveries",
            "needs a dead_letter_key, or entries would be lost",
        )?;
        check::require(
            self.max_held_back == 0 || !self.order_by_field.is_empty(),
            "max_held_back",
            "needs order_by_field",
        )
    }

    /// `None` for an empty one.
    pub(in crate::engine) fn built(&self) -> Option<Policy> {
        let text = |text: &str| (!text.is_empty()).then(|| text.into());
        let count = |count: u64| (count > 0).then_some(count);
        let max_held_back = check::limit_or(self.max_held_back, HELD_BACK);
        (*self != Self::default()).then(|| Policy {
            ack_deadline_ms: check::admitted_ms(self.ack_deadline),
            backoff: self.backoff.and_then(Backoff::built),
            max_deliveries: count(self.max_deliveries),
            dead_letter_key: text(&self.dead_letter_key),
            order: text(&self.order_by_field).map(|field| Order { field, max_held_back, lane_of }),
            max_pending: count(self.max_pending),
            consumer_timeout_ms: check::admitted_ms(self.idle_consumer_timeout),
        })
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

/// Checks the policy that a request gives for a group of `key`.
pub(super) fn check(key: &str, policy: Option<&GroupPolicy>) -> Result<()> {
    policy
        .map_or(Ok(()), |it| it.check_fields(key).and(it.check_whole()))
        .map_err(|error| error.within("policy"))
}

pub(super) fn keys<'a>(
    key: &'a str,
    indirect: Indirect<'a>,
    policy: Option<&'a GroupPolicy>,
) -> Keys<'a> {
    let dead_letter_key = policy.map(|it| &it.dead_letter_key).filter(|key| !key.is_empty());
    Keys::write(key, indirect).and(
        "policy.dead_letter_key",
        dead_letter_key,
        Access::Write,
        Indirect::Target,
    )
}

/// Fails now for a dead-letter key that could take no letters.
pub(super) fn check_dead_letter_key(context: &Context, policy: Option<&Policy>) -> Result<()> {
    policy
        .and_then(|it| it.dead_letter_key.as_ref())
        .map_or(Ok(()), |key| context.stream(key).map(drop))
}

impl Handler for SetGroupPolicyRequest {
    type Response = SetGroupPolicyResponse;

    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        keys(&self.key, Indirect::None, self.policy.as_ref())
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        check(&self.key, self.policy.as_ref())
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let policy = self.policy.as_ref().and_then(GroupPolicy::built);
        check_dead_letter_key(context, policy.as_ref())?;
        context.dispatcher(&self.key, &self.group)?.set_policy(policy)?;
        ready(SetGroupPolicyResponse {})
    }
}

impl UpdateGroupPolicyRequest {
    fn cleared_fields(&self) -> Result<Vec<PolicyField>> {
        check::each("clear", &self.clear, |&field| {
            let field = check::known("field", field)?;
            check::require(field != PolicyField::Unspecified, "field", "is required")
                .map(|()| field)
        })
    }
}

impl GroupPolicy {
    fn clear_field(&mut self, field: PolicyField) {
        match field {
            PolicyField::Unspecified => {}
            PolicyField::AckDeadline => self.ack_deadline = None,
            PolicyField::MaxDeliveries => self.max_deliveries = 0,
            PolicyField::DeadLetterKey => self.dead_letter_key.clear(),
            PolicyField::OrderByField => {
                self.order_by_field.clear();
                self.max_held_back = 0;
            }
            PolicyField::Backoff => self.backoff = None,
            PolicyField::MaxPending => self.max_pending = 0,
            PolicyField::MaxHeldBack => self.max_held_back = 0,
            PolicyField::IdleConsumerTimeout => self.idle_consumer_timeout = None,
        }
    }

    /// This policy, with each field that is unset taken from `old`.
    fn over(self, old: Self) -> Self {
        let text = |new: String, old: String| if new.is_empty() { old } else { new };
        Self {
            ack_deadline: self.ack_deadline.or(old.ack_deadline),
            max_deliveries: check::limit_or(self.max_deliveries, old.max_deliveries),
            dead_letter_key: text(self.dead_letter_key, old.dead_letter_key),
            order_by_field: text(self.order_by_field, old.order_by_field),
            backoff: self.backoff.or(old.backoff),
            max_pending: check::limit_or(self.max_pending, old.max_pending),
            max_held_back: check::limit_or(self.max_held_back, old.max_held_back),
            idle_consumer_timeout: self.idle_consumer_timeout.or(old.idle_consumer_timeout),
        }
    }
}

impl Handler for UpdateGroupPolicyRequest {
    type Response = UpdateGroupPolicyResponse;

    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        keys(&self.key, Indirect::DeadLetters(&self.group), self.policy.as_ref())
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)?;
        let changes = self.policy.clone().unwrap_or_default();
        let mut kept = changes.clone();
        self.cleared_fields()?.into_iter().for_each(|field| kept.clear_field(field));
        check::require(kept == changes, "clear", "has a field that policy sets")?;
        changes.check_fields(&self.key).map_err(|error| error.within("policy"))
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let changes = self.policy.clone().unwrap_or_default();
        check_dead_letter_key(context, changes.built().as_ref())?;
        let mut dispatcher = context.dispatcher(&self.key, &self.group)?;
        let mut old = dispatcher.group.policy().map(GroupPolicy::from).unwrap_or_default();
        self.cleared_fields()?.into_iter().for_each(|field| old.clear_field(field));
        let new = changes.over(old);
        new.check_whole().map_err(|error| error.within("policy"))?;
        dispatcher.set_policy(new.built())?;
        ready(UpdateGroupPolicyResponse {
            policy: dispatcher.group.policy().map(GroupPolicy::from),
        })
    }
}
