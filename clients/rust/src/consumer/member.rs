//! The calls that a consumer makes to its group.

use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::handlers::Attempt;
use super::{Failure, to_proto};
use crate::log::log;
use crate::proto::{
    AckRequest, CreateGroupRequest, ExtendRequest, GroupPolicy, NackMode, NackRequest,
};
use crate::{Client, Result};

/// Well within the server's limit on the items of a call.
const IDS_PER_CALL: usize = 10_000;
const DEFAULT_CLAIM_IDLE: Duration = Duration::from_secs(30);
/// How long an entry that can never succeed rests, in a group with no dead letters.
const FATAL_DELAY: Duration = Duration::from_hours(24);
const POSTPONED_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Member {
    pub client: Client,
    pub key: String,
    pub group: String,
    pub name: String,
    pub is_name_generated: bool,
    pub retry_delay: Option<Duration>,
    pub claim_idle: Option<Duration>,
    /// The group's, as of the last subscription. It is empty if the group has none.
    pub policy: Mutex<GroupPolicy>,
}

impl Member {
    pub fn policy(&self) -> MutexGuard<'_, GroupPolicy> {
        self.policy.lock().expect("nothing panics under this lock")
    }

    pub fn has_policy(&self) -> bool {
        *self.policy() != GroupPolicy::default()
    }

    /// Without a deadline, only a claim recovers the entries of a consumer that has gone.
    pub fn claim_idle(&self) -> Option<Duration> {
        let has_deadline = self.policy().ack_deadline.is_some();
        self.claim_idle.or((!has_deadline).then_some(DEFAULT_CLAIM_IDLE))
    }

    /// Returns whether it did, and did not find the group there.
    pub async fn create_group(&self, start: String, policy: GroupPolicy) -> Result<bool> {
        let request = CreateGroupRequest {
            key: self.key.clone(),
            group: self.group.clone(),
            start,
            create_stream: true,
            policy: Some(policy),
            ..Default::default()
        };
        match self.client.stream().create_group(request).await {
            Ok(_) => Ok(true),
            Err(error) if error.reason() == Some("BUSYGROUP") => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub async fn ack(&self, ids: &[String]) -> Result<()> {
        for ids in ids.chunks(IDS_PER_CALL) {
            let request = AckRequest {
                key: self.key.clone(),
                group: self.group.clone(),
                ids: ids.to_vec(),
                ..Default::default()
            };
            self.client.stream().ack(request).await?;
        }
        Ok(())
    }

    /// Returns the IDs that this consumer no longer holds.
    pub async fn extend(&self, ids: &[String]) -> Result<Vec<String>> {
        let mut lost = Vec::new();
        for ids in ids.chunks(IDS_PER_CALL) {
            let request = ExtendRequest {
                key: self.key.clone(),
                group: self.group.clone(),
                ids: ids.to_vec(),
                consumer: Some(self.name.clone()),
                ..Default::default()
            };
            lost.extend(self.client.stream().extend(request).await?.lost_ids);
        }
        Ok(lost)
    }

    pub async fn nack(&self, attempt: &Attempt, failure: &Failure) -> Result<()> {
        let (mode, delay) = match failure.mode {
            // A fatal nack would leave it to be claimed again at once.
            _ if self.has_nowhere_for(failure) => (NackMode::Fail, Some(FATAL_DELAY)),
            NackMode::Fail if self.has_policy() => (NackMode::Fail, self.retry_delay),
            NackMode::Fail => {
                (NackMode::Fail, self.retry_delay.or_else(|| Some(backoff(attempt.deliveries))))
            }
            mode => (mode, None),
        };
        let request = NackRequest {
            reason: failure.reason.clone(),
            delay: delay.map(to_proto),
            ..self.nack_request(vec![attempt.id.clone()], mode)
        };
        self.client.stream().nack(request).await.map(drop)
    }

    pub fn log_failure(&self, Attempt { id, .. }: &Attempt, failure: &Failure) {
        let reason = &failure.reason;
        if self.has_nowhere_for(failure) {
            log!(
                ERROR,
                "{self}: entry {id} failed for good, but the group has no dead_letter_key, so it \
                 is tried again in 24 h: {reason:?}"
            );
        } else {
            log!(WARN, "{self}: entry {id} failed: {reason:?}");
        }
    }

    fn has_nowhere_for(&self, failure: &Failure) -> bool {
        failure.mode == NackMode::Fatal && self.policy().dead_letter_key.is_empty()
    }

    /// Hands over entries that were not tried, without counting a delivery.
    pub async fn give_back(&self, ids: &[String]) -> Result<()> {
        for ids in ids.chunks(IDS_PER_CALL) {
            self.client.stream().nack(self.silent_nack(ids.to_vec())).await?;
        }
        Ok(())
    }

    pub async fn postpone(&self, id: &str) -> Result<()> {
        let delay = Some(to_proto(POSTPONED_DELAY));
        let request = NackRequest { delay, ..self.silent_nack(vec![id.into()]) };
        self.client.stream().nack(request).await.map(drop)
    }

    pub fn silent_nack(&self, ids: Vec<String>) -> NackRequest {
        // With no delay at all, a group with no policy would keep them until a claim.
        let delay = Some(prost_types::Duration::default());
        NackRequest { delay, ..self.nack_request(ids, NackMode::Silent) }
    }

    fn nack_request(&self, ids: Vec<String>, mode: NackMode) -> NackRequest {
        NackRequest {
            key: self.key.clone(),
            group: self.group.clone(),
            ids,
            mode: mode.into(),
            consumer: Some(self.name.clone()),
            ..Default::default()
        }
    }
}

/// Starts the consumer's lines in the log.
impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream {:?}, group {:?}", self.key, self.group)
    }
}

/// What the server does under a policy: 1 s, doubling to 64 s, give or take a quarter.
fn backoff(deliveries: u64) -> Duration {
    let doublings = deliveries.saturating_sub(1).min(6);
    Duration::from_secs(1 << doublings).mul_f64(0.75 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_up_to_a_limit() {
        for (deliveries, seconds) in [(0, 1.0), (1, 1.0), (3, 4.0), (7, 64.0), (u64::MAX, 64.0)] {
            let share = backoff(deliveries).as_secs_f64() / seconds;
            assert!((0.75..=1.25).contains(&share), "{share} after {deliveries}");
        }
    }
}
