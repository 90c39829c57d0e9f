//! A consumer's subscription, which reads the group's policy before each call.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::member::Member;
use super::policy::differences;
use crate::log::log;
use crate::proto::stream_service_client::StreamServiceClient;
use crate::proto::{GroupPolicy, ListGroupsRequest, ReadGroupRequest, ReadGroupResponse};
use crate::subscription::{Opened, Resumable, subscribe};
use crate::{Client, Result};

#[derive(Clone)]
pub(super) struct Reading {
    member: Arc<Member>,
    request: ReadGroupRequest,
    /// The code's policy, until it has been compared with the group's.
    expected: Option<GroupPolicy>,
}

pub(super) type Frames = BoxStream<'static, Result<ReadGroupResponse>>;

impl Reading {
    pub fn new(
        member: &Arc<Member>,
        concurrency: usize,
        max_in_flight: usize,
        expected: Option<GroupPolicy>,
    ) -> Self {
        let request = ReadGroupRequest {
            only_moved_cursors: true,
            keys: vec![member.key.clone()],
            group: member.group.clone(),
            consumer: member.name.clone(),
            min_in_flight: concurrency.min(max_in_flight) as u64,
            max_in_flight: max_in_flight as u64,
            ..Default::default()
        };
        Self { member: member.clone(), request, expected }
    }

    pub fn start(&self) -> Frames {
        subscribe(&self.member.client, self.clone())
    }

    /// Subscribes after a pause. Like any running consumer, it outlasts an outage.
    pub fn resume(&self) -> Frames {
        let client = Client { retry_budget: Duration::MAX, ..self.member.client.clone() };
        let request = ReadGroupRequest { resumes: true, ..self.request.clone() };
        subscribe(&client, Self { member: self.member.clone(), request, expected: None })
    }

    /// A missing stream or group is left for `ReadGroup` to report.
    async fn read_policy(&mut self, client: &Client, channel: Channel) -> Result<(), Status> {
        let request =
            ListGroupsRequest { key: self.member.key.clone(), start: self.member.group.clone() };
        let mut service = StreamServiceClient::new(channel);
        let first = match service.list_groups(client.request(request)).await {
            Ok(page) => page.into_inner().groups.into_iter().next(),
            Err(status) if status.code() == Code::NotFound => None,
            Err(status) => return Err(status),
        };
        if let Some(group) = first.filter(|group| group.name == self.member.group) {
            let policy = group.policy.unwrap_or_default();
            self.compare(&policy);
            *self.member.policy() = policy;
        }
        Ok(())
    }

    fn compare(&mut self, policy: &GroupPolicy) {
        let Some(expected) = self.expected.take() else { return };
        let differences = differences(&expected, policy).join("; ");
        if differences.is_empty() {
            return;
        }
        let member = &self.member;
        let has = if *policy == GroupPolicy::default() { "no" } else { "another" };
        log!(
            WARN,
            "{member}: the code's policy is not applied, since the group exists and has {has} \
             policy: {differences}. UpdateGroupPolicy changes it"
        );
    }
}

impl Resumable for Reading {
    type Frame = ReadGroupResponse;

    fn key(&self) -> Option<&str> {
        Some(&self.member.key)
    }

    async fn open(&mut self, client: &Client, channel: Channel) -> Opened<ReadGroupResponse> {
        self.read_policy(client, channel.clone()).await?;
        let claim_idle = self.member.claim_idle().map(super::to_proto);
        let request = ReadGroupRequest { claim_idle, ..self.request.clone() };
        StreamServiceClient::new(channel).read_group(client.request(request)).await
    }

    /// The server keeps a group's place.
    fn advance(&mut self, _: &ReadGroupResponse) {
        self.request.resumes = true;
    }
}
