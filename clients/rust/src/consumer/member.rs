//! The calls that a consumer makes to its group.

use std::time::Duration;

use futures_util::stream::BoxStream;
use tonic::Status;

use super::Failure;
use crate::proto::{
    AckRequest, CreateGroupRequest, ExtendRequest, GroupPolicy, ListPendingRequest, NackMode,
    NackRequest, ReadGroupRequest, ReadGroupResponse,
};
use crate::subscription::subscribe;
use crate::{Client, Result};

/// Well within the server's limit on the items of a call.
const IDS_PER_CALL: usize = 10_000;
/// How often to look for entries that were given back and came straight to this consumer again,
/// because the server had yet to see its stream close.
const SWEEPS_MAX: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub client: Client,
    pub key: String,
    pub group: String,
    pub name: String,
    pub retry_delay: Option<Duration>,
}

impl Member {
    pub async fn create_group(&self, start: String, policy: GroupPolicy) -> Result<()> {
        let request = CreateGroupRequest {
            key: self.key.clone(),
            group: self.group.clone(),
            start,
            create_stream: true,
            policy: Some(policy),
            ..Default::default()
        };
        match self.client.stream().create_group(request).await {
            Err(error) if error.reason() != Some("BUSYGROUP") => Err(error),
            _ => Ok(()),
        }
    }

    pub fn read(&self, max_in_flight: usize) -> BoxStream<'static, Result<ReadGroupResponse>> {
        let request = ReadGroupRequest {
            keys: vec![self.key.clone()],
            group: self.group.clone(),
            consumer: self.name.clone(),
            max_in_flight: max_in_flight as u64,
            ..Default::default()
        };
        subscribe(&self.client, request)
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

    pub async fn nack(&self, id: &str, failure: &Failure) -> Result<()> {
        let delay = self.retry_delay.filter(|_| failure.mode == NackMode::Fail);
        let delay = delay.map(TryInto::try_into).transpose();
        let request = NackRequest {
            reason: failure.reason.clone(),
            delay: delay.map_err(|_| Status::invalid_argument("the retry delay is too long"))?,
            ..self.nack_request(vec![id.to_owned()], failure.mode)
        };
        self.client.stream().nack(request).await.map(drop)
    }

    /// Hands over entries that were not tried, without counting a delivery.
    pub async fn give_back(&self, ids: &[String]) -> Result<()> {
        for ids in ids.chunks(IDS_PER_CALL) {
            // With no delay at all, a group with no policy would keep them until a claim.
            let delay = Some(prost_types::Duration::default());
            let request =
                NackRequest { delay, ..self.nack_request(ids.to_vec(), NackMode::Silent) };
            self.client.stream().nack(request).await?;
        }
        Ok(())
    }

    /// Gives back what the server says that this consumer holds, such as entries that were still on
    /// their way when it stopped reading.
    pub async fn give_back_the_rest(&self) -> Result<()> {
        for _ in 0..SWEEPS_MAX {
            let ids = self.pending().await?;
            if ids.is_empty() {
                break;
            }
            self.give_back(&ids).await?;
        }
        Ok(())
    }

    async fn pending(&self) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        let mut start = String::new();
        loop {
            let request = ListPendingRequest {
                key: self.key.clone(),
                group: self.group.clone(),
                consumer: Some(self.name.clone()),
                start,
                ..Default::default()
            };
            let page = self.client.stream().list_pending(request).await?;
            ids.extend(page.entries.into_iter().map(|entry| entry.id));
            if page.next_id.is_empty() {
                return Ok(ids);
            }
            start = page.next_id;
        }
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
