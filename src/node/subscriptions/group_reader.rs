//! Blocking XREADGROUP, as a stream and as one reply.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};

use super::cursors::Cursors;
use super::grace::Grace;
use super::pace::{Lull, Pace};
use super::waiting::{Subscription, Waiting};
use crate::api::*;
use crate::engine::Effect;
use crate::engine::{Answer, distinct, limit_or, validate};
use crate::format::proposal::Action;
use crate::format::{Delivery, Proposal};
use crate::node::caller::Caller;
use crate::partition::{OpenCall, Waiter};

const MAX_IN_FLIGHT: u64 = 100;
const MAX_IN_FLIGHT_BYTES: u64 = 16 << 20;

struct GroupReader {
    caller: Caller,
    fetch: FetchGroupRequest,
    /// The limits of every delivery.
    limits: Delivery,
    /// The rest of every proposal.
    proposal: Proposal,
    is_greedy: bool,
    pace: Pace,
    /// The group's place in each stream, as of the last delivery.
    cursors: Cursors,
    /// Set if it reads several streams, for longer than one reply.
    subscription: Option<Subscription>,
    /// When it must show that it is still here, in the stream that needs that soonest.
    keepalive_ms: Option<u64>,
    /// Outlasts heartbeats, so that they do not cost the reader its place in line.
    waiting: Option<Waiting>,
    /// While entries that the consumer held at the start remain: where they go on in each stream.
    history: Vec<Cursor>,
    /// Delivered, but not yet sent.
    ready: Vec<EntryBatch>,
    /// Each stream's deadline, as the consumer was last told.
    ack_deadlines_ms: Arc<BTreeMap<String, Option<u64>>>,
    /// By stream.
    graces: BTreeMap<String, Grace>,
    _open_call: OpenCall,
}

impl Caller {
    pub async fn subscribe_group(
        &self,
        request: ReadGroupRequest,
    ) -> Result<impl Stream<Item = Result<ReadGroupResponse>> + use<>> {
        let ReadGroupRequest { keys, group, consumer, no_ack, claim_idle, .. } = request;
        if keys.is_empty() {
            return Err(Error::invalid("keys", "is empty, and needs at least one item"));
        }
        distinct("keys", keys.iter())?;
        let from = |after: &str| {
            keys.iter().map(|key| Cursor { key: key.clone(), after: after.into() }).collect()
        };
        let limit = limit_or(request.max_in_flight, MAX_IN_FLIGHT);
        if request.min_in_flight > limit {
            return Err(Error::invalid(
                "min_in_flight",
                format!("is above max_in_flight, {limit}"),
            ));
        }
        let fetch = FetchGroupRequest {
            streams: from(">"),
            group,
            consumer,
            limit: limit_or(request.batch_size, limit).min(limit),
            no_ack,
            claim_idle,
            ..Default::default()
        };
        let equivalent = [fetch.clone().into()];
        self.permit(&equivalent)?;
        validate(&fetch, self.reply_bytes)?;

        let pace =
            Pace::of_stream(&self.node, &fetch.streams, request.limit, request.idle_timeout)?;
        let mut reader = GroupReader { history: from("0"), ..GroupReader::new(self, fetch, pace) };
        reader.cursors = Cursors::new(from(""), request.only_moved_cursors);
        if keys.len() > 1 {
            let partition = self.node.partition();
            reader.subscription = Some(Subscription::start(partition, &reader.fetch.group, keys));
        }
        reader.limits.resumes = request.resumes;
        // With no_ack nothing is ever held or settled, and the limit only bounds a frame.
        reader.limits.min_in_flight = if no_ack { 0 } else { request.min_in_flight };
        reader.limits.max_in_flight = limit;
        reader.limits.max_in_flight_bytes =
            limit_or(request.max_in_flight_bytes, MAX_IN_FLIGHT_BYTES);
        // This first delivery also finds the groups, and creates the consumer.
        reader.ready = reader.deliver_held().await?;
        let first =
            ReadGroupResponse { batches: Vec::new(), cursors: reader.cursors.for_first_frame() };
        let later = stream::try_unfold(reader, async |mut reader| {
            Ok(reader.next_frame().await?.map(|frame| (frame, reader)))
        });
        Ok(self.guard(
            move |caller| caller.permit(&equivalent),
            stream::iter([Ok(first)]).chain(later),
        ))
    }

    pub(in crate::node) async fn fetch_group_blocking(
        &self,
        fetch: FetchGroupRequest,
        request_id: String,
    ) -> Result<FetchGroupResponse> {
        validate(&fetch, self.reply_bytes)?;
        let pace = Pace::of_one_reply(&self.node, &fetch.streams, fetch.block)?;
        let first_try = self.admit(Action::Command(Box::new(fetch.clone().into())), request_id)?;
        let proposal = Proposal {
            action: None,
            request_id: first_try.request_id.clone(),
            token: first_try.token.clone(),
            ..first_try
        };
        let fetched = fetched(self.propose(first_try).await?)?;
        if !fetched.batches.is_empty() {
            return Ok(fetched);
        }
        let mut reader =
            GroupReader { proposal, is_greedy: true, ..GroupReader::new(self, fetch, pace) };
        Ok(reader.deliver_new().await?.unwrap_or(fetched))
    }
}

fn fetched(answer: Answer) -> Result<FetchGroupResponse> {
    let response = FetchGroupRequest::response(answer.into_one()?);
    Ok(response.expect("a delivery is answered as a group read"))
}

impl GroupReader {
    fn new(caller: &Caller, fetch: FetchGroupRequest, pace: Pace) -> Self {
        let keys = fetch.streams.iter().map(|cursor| cursor.key.as_str());
        Self {
            _open_call: caller.node.partition().presence.open(keys, &fetch.group, &fetch.consumer),
            caller: caller.clone(),
            fetch,
            limits: Delivery { node: caller.node.settings.node_id(), ..Delivery::unlimited() },
            proposal: Proposal::default(),
            is_greedy: false,
            pace,
            cursors: Cursors::default(),
            subscription: None,
            keepalive_ms: None,
            waiting: None,
            history: Vec::new(),
            ready: Vec::new(),
            ack_deadlines_ms: Arc::default(),
            graces: BTreeMap::new(),
        }
    }

    async fn next_frame(&mut self) -> Result<Option<ReadGroupResponse>> {
        if self.pace.remaining == 0 {
            return Ok(None);
        }
        let mut batches = std::mem::take(&mut self.ready);
        if batches.is_empty() && !self.history.is_empty() {
            batches = self.deliver_held().await?;
        }
        if batches.is_empty() {
            let Some(fetched) = self.deliver_new().await? else {
                return Ok(None);
            };
            batches = fetched.batches;
        }
        self.note_deadlines(&batches);
        batches.retain(|batch| !batch.entries.is_empty());
        self.pace.count(&batches);
        Ok(Some(ReadGroupResponse { batches, cursors: self.cursors.for_next_frame() }))
    }

    fn note_deadlines(&mut self, batches: &[EntryBatch]) {
        for batch in batches {
            let new_ms = batch.ack_deadline.and_then(time::duration_ms).map(|ms| ms as u64);
            if let Some(old_ms) =
                Arc::make_mut(&mut self.ack_deadlines_ms).insert(batch.key.clone(), new_ms)
                && let Some(new_ms) = new_ms
                && old_ms.is_none_or(|old_ms| new_ms < old_ms)
            {
                self.graces.insert(
                    batch.key.clone(),
                    Grace::start(&self.caller, &self.fetch, batch, new_ms),
                );
            }
        }
    }

    /// The next of the entries that the consumer held at the start. None means that they are done.
    async fn deliver_held(&mut self) -> Result<Vec<EntryBatch>> {
        self.caller.node.check_uninterrupted()?;
        let fetch = Some(FetchGroupRequest { streams: self.history.clone(), ..self.fetch.clone() });
        let action = Some(Action::Delivery(Delivery { fetch, ..self.next_limits() }.into()));
        let mut fetched =
            fetched(self.caller.propose(Proposal { action, ..self.next_proposal() }).await?)?;
        for (cursor, batch) in self.history.iter_mut().zip(&fetched.batches) {
            batch.entries.last().inspect(|last| cursor.after = last.id.to_string());
        }
        fetched.batches.retain(|batch| !batch.entries.is_empty());
        if fetched.batches.is_empty() {
            self.history.clear();
        }
        fetched.cursors.into_iter().for_each(|cursor| self.cursors.set(cursor));
        Ok(fetched.batches)
    }

    /// Waits for entries. No batches means that a heartbeat is due, and `None` that time is up.
    async fn deliver_new(&mut self) -> Result<Option<FetchGroupResponse>> {
        loop {
            let mut waiting = match self.waiting.take() {
                Some(waiting) => waiting,
                None => self.start_waiting().await?,
            };
            let clock = self.caller.node.partition().clock();
            let result = tokio::select! {
                biased;
                result = &mut waiting.result => result,
                () = clock.reaches(self.keepalive_ms.unwrap_or(0)), if self.keepalive_ms.is_some() => {
                    if waiting.withdraw() {
                        self.send_keepalive().await?;
                        continue;
                    }
                    (&mut waiting.result).await
                }
                lull = self.pace.lull(&self.caller.node) => match lull {
                    Lull::Heartbeat => {
                        self.waiting = Some(waiting);
                        return Ok(Some(FetchGroupResponse::default()));
                    }
                    Lull::TimedOut if waiting.withdraw() => return Ok(None),
                    Lull::Interrupted(error) if waiting.withdraw() => return Err(error),
                    Lull::TimedOut | Lull::Interrupted(_) => (&mut waiting.result).await,
                },
            };
            let fetched = fetched(self.caller.answer(result).await?)?;
            fetched.cursors.iter().for_each(|cursor| self.cursors.set(cursor.clone()));
            if !fetched.batches.is_empty() {
                return Ok(Some(fetched));
            }
        }
    }

    /// A delivery of nothing, which has the groups note that the consumer is here.
    async fn send_keepalive(&mut self) -> Result<()> {
        self.keepalive_ms = None;
        let delivery =
            Delivery { fetch: Some(self.fetch.clone()), total: 0, ..self.limits.clone() };
        let action = Some(Action::Delivery(delivery.into()));
        self.caller.propose(Proposal { action, ..Proposal::default() }).await.map(drop)
    }

    async fn start_waiting(&mut self) -> Result<Waiting> {
        let subscriber = self.subscription.as_ref().map(|it| it.id);
        // Deliveries show the consumer only to the streams that they name.
        let now_ms = self.caller.node.partition().clock().now_ms();
        if subscriber.is_some() && self.keepalive_ms.is_some_and(|due_ms| due_ms <= now_ms) {
            self.send_keepalive().await?;
        }
        let node = &self.caller.node;
        node.check_uninterrupted()?;
        node.check_quota(Effect::Upkeep)?;
        let FetchGroupRequest { streams, group, consumer, request_id, .. } = &self.fetch;
        let fetch = FetchGroupRequest {
            streams: subscriber
                .map_or_else(|| streams.clone(), |id| node.partition().awake_streams(id)),
            group: group.clone(),
            consumer: consumer.clone(),
            request_id: request_id.clone(),
            ..self.fetch
        };
        let waiter = |reply| Waiter {
            fetch: fetch.clone(),
            delivery: Delivery { holds_elsewhere: subscriber.is_some(), ..self.next_limits() },
            proposal: self.next_proposal(),
            is_greedy: self.is_greedy,
            ack_deadlines_ms: self.ack_deadlines_ms.clone(),
            subscriber,
            reply,
        };
        let waiting = Waiting::start(node.partition(), &fetch, waiter).await?;
        let of_quiet_streams_ms = self.keepalive_ms.filter(|_| subscriber.is_some());
        self.keepalive_ms = waiting.keepalive_ms.into_iter().chain(of_quiet_streams_ms).min();
        Ok(waiting)
    }

    fn next_proposal(&self) -> Proposal {
        let slack_bytes = Some(self.caller.node.slack_bytes(Effect::Upkeep));
        Proposal { slack_bytes, reply_bytes: self.caller.reply_bytes, ..self.proposal.clone() }
    }

    fn next_limits(&self) -> Delivery {
        Delivery { total: self.pace.remaining, ..self.limits.clone() }
    }
}
