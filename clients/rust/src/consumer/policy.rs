//! A group's policy: the defaults for a new group, and how the code's differs from the group's.

use std::fmt::Debug;
use std::time::Duration;

use crate::proto::GroupPolicy;

const ACK_DEADLINE: prost_types::Duration = prost_types::Duration { seconds: 30, nanos: 0 };
const IDLE_CONSUMER_TIMEOUT: prost_types::Duration =
    prost_types::Duration { seconds: 3600, nanos: 0 };

pub(super) fn with_defaults(policy: &GroupPolicy) -> GroupPolicy {
    GroupPolicy {
        ack_deadline: policy.ack_deadline.or(Some(ACK_DEADLINE)),
        idle_consumer_timeout: policy.idle_consumer_timeout.or(Some(IDLE_CONSUMER_TIMEOUT)),
        ..policy.clone()
    }
}

/// A phrase for each field that the code set, and that has another value in the group.
pub(super) fn differences(code: &GroupPolicy, group: &GroupPolicy) -> Vec<String> {
    let pairs = fields(code).into_iter().zip(fields(group));
    let phrases = pairs.filter_map(|((name, ours), (_, theirs))| {
        let ours = ours?;
        let theirs = theirs.as_deref().unwrap_or("unset");
        (ours != theirs).then(|| format!("{name} is {ours} in the code and {theirs} in the group"))
    });
    phrases.collect()
}

/// Each field's name, and its value as text if it is set.
fn fields(policy: &GroupPolicy) -> [(&'static str, Option<String>); 9] {
    let backoff = policy.backoff.unwrap_or_default();
    [
        ("ack_deadline", duration(policy.ack_deadline)),
        ("max_deliveries", scalar(&policy.max_deliveries)),
        ("dead_letter_key", scalar(&policy.dead_letter_key)),
        ("order_by_field", scalar(&policy.order_by_field)),
        ("backoff.initial", duration(backoff.initial)),
        ("backoff.max", duration(backoff.max)),
        ("max_pending", scalar(&policy.max_pending)),
        ("max_held_back", scalar(&policy.max_held_back)),
        ("idle_consumer_timeout", duration(policy.idle_consumer_timeout)),
    ]
}

fn scalar<T: Debug + Default + PartialEq>(value: &T) -> Option<String> {
    (*value != T::default()).then(|| format!("{value:?}"))
}

/// Rounded up to the millisecond, as the server keeps it.
fn duration(value: Option<prost_types::Duration>) -> Option<String> {
    let exact = Duration::try_from(value?).ok()?;
    let millis = u64::try_from(exact.as_nanos().div_ceil(1_000_000)).ok()?;
    Some(format!("{:?}", Duration::from_millis(millis)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Backoff;

    fn micros(micros: u64) -> Option<prost_types::Duration> {
        Duration::from_micros(micros).try_into().ok()
    }

    #[test]
    fn only_fields_that_the_code_set_can_differ() {
        let code = GroupPolicy {
            ack_deadline: micros(1500),
            max_deliveries: 5,
            dead_letter_key: "a\nb".into(),
            backoff: Some(Backoff { initial: micros(0), max: None }),
            ..Default::default()
        };
        let group = GroupPolicy {
            ack_deadline: micros(2000),
            max_deliveries: 3,
            backoff: Some(Backoff { initial: micros(1000), max: micros(64_000) }),
            max_pending: 7,
            ..Default::default()
        };
        assert_eq!(
            differences(&code, &group),
            [
                "max_deliveries is 5 in the code and 3 in the group",
                r#"dead_letter_key is "a\nb" in the code and unset in the group"#,
                "backoff.initial is 0ns in the code and 1ms in the group",
            ]
        );
    }
}
