//! What a group does by itself.

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{ValueEnum, value_parser};
use prost_types::Duration;

use super::common::{GroupName, Session};
use crate::api::*;
use crate::cli::lists;
use crate::cli::report::{Record, Value};
use crate::cli::times::parse_duration;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    name: GroupName,

    #[command(flatten)]
    fields: PolicyFlags,

    /// Put a field back to its default
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    clear: Vec<Setting>,
}

#[derive(clap::Args)]
pub struct PolicyFlags {
    /// An entry that is not acknowledged in this time goes to another consumer
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    ack_deadline: Option<Duration>,

    /// An entry becomes a dead letter after this many failures
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_deliveries: Option<u64>,

    /// The stream that takes dead letters
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    dead_letter_key: Option<String>,

    /// Deliver the entries with one value of this field one at a time
    #[arg(long, value_name = "FIELD", value_parser = NonEmptyStringValueParser::new())]
    order_by_field: Option<String>,

    /// The wait after an entry's first failure, which then doubles. 0s is none
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    backoff: Option<Duration>,

    /// The longest wait [default: 64 times --backoff]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "backoff")]
    backoff_max: Option<Duration>,

    /// The most entries that the consumers hold together
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_pending: Option<u64>,

    /// The group reads no further while this many entries wait for their turn
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_held_back: Option<u64>,

    /// Delete a consumer that holds nothing and has been away this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    idle_consumer_timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Setting {
    AckDeadline,
    MaxDeliveries,
    DeadLetterKey,
    OrderByField,
    Backoff,
    MaxPending,
    MaxHeldBack,
    IdleConsumerTimeout,
    /// Every one that is not given
    All,
}

impl Setting {
    fn field(self) -> Option<PolicyField> {
        let name = self.to_possible_value()?.get_name().to_uppercase().replace('-', "_");
        PolicyField::from_str_name(&format!("POLICY_FIELD_{name}"))
    }
}

impl PolicyFlags {
    /// `None` if no field is given.
    pub fn policy(self) -> Option<GroupPolicy> {
        let policy = GroupPolicy {
            ack_deadline: self.ack_deadline,
            max_deliveries: self.max_deliveries.unwrap_or(0),
            dead_letter_key: self.dead_letter_key.unwrap_or_default(),
            order_by_field: self.order_by_field.unwrap_or_default(),
            backoff: self.backoff.map(|_| Backoff { initial: self.backoff, max: self.backoff_max }),
            max_pending: self.max_pending.unwrap_or(0),
            max_held_back: self.max_held_back.unwrap_or(0),
            idle_consumer_timeout: self.idle_consumer_timeout,
        };
        (policy != GroupPolicy::default()).then_some(policy)
    }
}

fn record(policy: Option<GroupPolicy>) -> Record {
    let policy = policy.unwrap_or_default();
    let count = |count: u64| (count > 0).then_some(count).into();
    let name = |name: String| (!name.is_empty()).then_some(name).into();
    let backoff = policy.backoff.unwrap_or_default();
    vec![
        ("ack-deadline", Value::Span(policy.ack_deadline)),
        ("max-deliveries", count(policy.max_deliveries)),
        ("dead-letter-key", name(policy.dead_letter_key)),
        ("order-by-field", name(policy.order_by_field)),
        ("backoff", Value::Span(backoff.initial)),
        ("backoff-max", Value::Span(backoff.max)),
        ("max-pending", count(policy.max_pending)),
        ("max-held-back", count(policy.max_held_back)),
        ("idle-consumer-timeout", Value::Span(policy.idle_consumer_timeout)),
    ]
}

/// The longest wait, if someone chose it and it suits the new first one. The server replaces both at once.
fn chosen_max(old: Backoff, initial: Option<Duration>) -> Option<Duration> {
    let ms = |it: Option<Duration>| it.and_then(time::duration_ms).unwrap_or(0);
    let is_default = ms(old.max) == ms(old.initial).saturating_mul(64);
    old.max.filter(|_| !is_default && (1..=ms(old.max)).contains(&ms(initial)))
}

pub async fn run(session: &Session, Flags { name, fields, clear }: Flags) -> Result<()> {
    let GroupName { key, group } = name;
    let remote = &session.remote;
    let mut policy = fields.policy();
    let policy = if clear.contains(&Setting::All) {
        let set = SetGroupPolicyRequest {
            key: key.clone(),
            group: group.clone(),
            policy,
            ..Default::default()
        };
        remote.call(set).await?;
        lists::group(remote, &key, &group).await?.policy
    } else if policy.is_some() || !clear.is_empty() {
        if let Some(backoff) = policy.as_mut().and_then(|it| it.backoff.as_mut()) {
            let old = lists::group(remote, &key, &group).await?.policy.and_then(|it| it.backoff);
            backoff.max = backoff.max.or(old.and_then(|old| chosen_max(old, backoff.initial)));
        }
        let clear = clear.iter().map(|it| it.field().map(i32::from)).collect::<Option<_>>();
        let clear = clear.context("a policy has no such field")?;
        let update = UpdateGroupPolicyRequest { key, group, policy, clear, ..Default::default() };
        remote.call(update).await?.policy
    } else {
        // Only to look needs no right to write.
        lists::group(remote, &key, &group).await?.policy
    };
    Ok(session.report.one(&record(policy), "no policy")?)
}
