//! Blocking XREADGROUP at one replica, as a leg of a stream and as one reply.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};

use super::cursors::Cursors;
use super::grace::Grace;
use super::pace::{Lull, Pace};
use super::waiting::{Subscription, Waiting};
use crate::api::*;
use crate::engine::{Answer, Effect, Handler, limit_or};
use crate::format::proposal::Action;
use crate::format::{Delivery, GroupLeg, Proposal, SessionResponse};
use crate::node::caller::Caller;
use crate::node::partitions::sessions::Frames;
use crate::partition::{OpenCall, Waiter};
use crate::structures::stream::EntryId;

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

/// What each delivery of a subscription asks for.
pub(super) fn group_fetch(request: &ReadGroupRequest) -> Result<FetchGroupRequest> {
    let limit = window(request).max_in_flight;
    if request.min_in_flight > limit {
        return Err(Error::invalid("min_in_flight", format!("is above max_in_flight, {limit}")));
    }
    Ok(FetchGroupRequest {
        streams: cursors_at(&request.keys, ">"),
        group: request.group.clone(),
        consumer: request.consumer.clone(),
        limit: limit_or(request.batch_size, limit).min(limit),
        no_ack: request.no_ack,
        claim_idle: request.claim_idle,
        ..Default::default()
    })
}

pub(super) fn window(request: &ReadGroupRequest) -> Delivery {
    Delivery {
        resumes: request.resumes,
        // With no_ack nothing is ever held or settled, and the limit only bounds a frame.
        min_in_flight: if request.no_ack { 0 } else { request.min_in_flight },
        max_in_flight: limit_or(request.max_in_flight, MAX_IN_FLIGHT),
        max_in_flight_bytes: limit_or(request.max_in_flight_bytes, MAX_IN_FLIGHT_BYTES),
        ..Delivery::unlimited()
    }
}

fn cursors_at(keys: &[String], after: &str) -> Vec<Cursor> {
    keys.iter().map(|key| Cursor { key: key.clone(), after: after.into() }).collect()
}

impl Caller {
    /// The first frame has every cursor, and later ones those that have moved.
    pub(in crate::node) async fn read_group_here(&self, leg: GroupLeg) -> Result<Frames> {
        let request = leg.request.unwrap_or_default();
        let pace = Pace::of_leg(request.limit, request.idle_timeout)?;
        let mut reader = GroupReader::new(self, group_fetch(&request)?, pace);
        let history_from = if leg.skips_history { EntryId::MAX } else { EntryId::MIN };
        reader.history = cursors_at(&request.keys, &history_from.to_text());
        reader.cursors = Cursors::new(cursors_at(&request.keys, ""), true);
        reader.limits = Delivery { node: reader.limits.node, ..window(&request) };
        if request.keys.len() > 1 {
            reader.subscription =
                Some(Subscription::start(self.partition(), &request.group, request.keys));
        }
        // This first delivery also finds the groups, and creates the consumer.
        reader.ready = reader.deliver_held().await.map_err(|error| self.unless_moved(error))?;
        let first = SessionResponse {
            delivered: Some(ReadGroupResponse {
                batches: Vec::new(),
                cursors: reader.cursors.for_first_frame(),
            }),
            is_past_history: reader.history.is_empty(),
            ..SessionResponse::default()
        };
        let later = stream::try_unfold(reader, async |mut reader| {
            let frame =
                reader.next_frame().await.map_err(|error| reader.caller.unless_moved(error))?;
            Ok(frame.map(|frame| (frame, reader)))
        });
        Ok(stream::iter([Ok(first)]).chain(later).boxed())
    }

    pub(in crate::node) async fn fetch_group_here(
        &self,
        proposal: Proposal,
    ) -> Result<FetchGroupResponse> {
        let command = proposal.whole().commands().first().and_then(|it| it.request.clone());
        let Some(command::Request::StreamFetchGroup(fetch)) = command else {
            return Err(Error::invalid("fetch_group", "has another command"));
        };
        let pace = Pace::of_block(fetch.block)?;
        let first_try = self.admit(proposal)?;
        let proposal = first_try.without_action();
        let fetched = self.deliver(first_try).await?;
        if !fetched.batches.is_empty() {
            return Ok(fetched);
        }
        let mut reader =
            GroupReader { proposal, is_greedy: true, ..GroupReader::new(self, fetch, pace) };
        Ok(reader.deliver_new().await.map_err(|error| self.unless_moved(error))?.unwrap_or(fetched))
    }

    /// Logs a delivery once no round holds its streams.
    async fn deliver(&self, proposal: Proposal) -> Result<FetchGroupResponse> {
        let _taken = self.replica().take_call();
        loop {
            let keys = proposal.whole().keys();
            self.wait_while_held(|| self.partition().engine().must_write_later(&keys)).await?;
            match self.propose(proposal.clone()).await {
                Err(error) if error.reason == Reason::Held => {}
                answer => return fetched(answer?),
            }
        }
    }

    /// A stream that a split has taken looks like one that was deleted.
    fn unless_moved(&self, error: Error) -> Error {
        if error.reason == Reason::NoGroup && self.has_split() { Error::moved() } else { error }
    }
}

pub(super) fn fetched(answer: Answer) -> Result<FetchGroupResponse> {
    let response = FetchGroupRequest::response(answer.into_one()?);
    Ok(response.expect("a delivery is answered as a group read"))
}

impl GroupReader {
    fn new(caller: &Caller, fetch: FetchGroupRequest, pace: Pace) -> Self {
        let keys = fetch.streams.iter().map(|cursor| cursor.key.as_str());
        Self {
            _open_call: caller.partition().presence.open(keys, &fetch.group, &fetch.consumer),
            caller: caller.clone(),
            fetch,
            limits: Delivery { node: caller.node.settings.node_id(), ..Delivery::unlimited() },
            proposal: Proposal::default(),
            is_greedy: false,
            pace,
            cursors: Cursors::default(),
            subscription: None,
            keepalive_ms: None,
            history: Vec::new(),
            ready: Vec::new(),
            ack_deadlines_ms: Arc::default(),
            graces: BTreeMap::new(),
        }
    }

    async fn next_frame(&mut self) -> Result<Option<SessionResponse>> {
        if self.pace.remaining == 0 {
            return Ok(None);
        }
        let mut batches = std::mem::take(&mut self.ready);
        if batches.is_empty() && !self.history.is_empty() {
            batches = self.deliver_held().await?;
            if batches.is_empty() {
                return Ok(Some(SessionResponse {
                    is_past_history: true,
                    ..SessionResponse::default()
                }));
            }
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
        let delivered = Some(ReadGroupResponse { batches, cursors: self.cursors.for_next_frame() });
        Ok(Some(SessionResponse { delivered, ..SessionResponse::default() }))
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
        self.caller.check_uninterrupted()?;
        let fetch = Some(FetchGroupRequest { streams: self.history.clone(), ..self.fetch.clone() });
        let action = Some(Action::Delivery(Delivery { fetch, ..self.next_limits() }.into()));
        let mut fetched = self.caller.deliver(Proposal { action, ..self.next_proposal() }).await?;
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

    /// Waits for entries. `None` means that time is up.
    async fn deliver_new(&mut self) -> Result<Option<FetchGroupResponse>> {
        loop {
            let mut waiting = self.start_waiting().await?;
            let clock = self.caller.partition().clock();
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
                lull = self.pace.lull(self.caller.interruption()) => match lull {
                    Lull::TimedOut if waiting.withdraw() => return Ok(None),
                    Lull::Interrupted(error) if waiting.withdraw() => return Err(error),
                    _ => (&mut waiting.result).await,
                },
            };
            let fetched = match self.caller.answer(result).await {
                Err(error) if error.reason == Reason::Held => {
                    let keys = self.fetch.keys();
                    self.caller
                        .wait_while_held(|| {
                            self.caller.partition().engine().must_write_later(&keys)
                        })
                        .await?;
                    continue;
                }
                answer => fetched(answer?)?,
            };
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
        self.caller.deliver(Proposal { action, ..Proposal::default() }).await.map(drop)
    }

    async fn start_waiting(&mut self) -> Result<Waiting> {
        let subscriber = self.subscription.as_ref().map(|it| it.id);
        // Deliveries show the consumer only to the streams that they name.
        let now_ms = self.caller.partition().clock().now_ms();
        if subscriber.is_some() && self.keepalive_ms.is_some_and(|due_ms| due_ms <= now_ms) {
            self.send_keepalive().await?;
        }
        let partition = self.caller.partition();
        self.caller.check_uninterrupted()?;
        self.caller.quota().check_memory(Effect::Upkeep)?;
        let FetchGroupRequest { streams, group, consumer, request_id, .. } = &self.fetch;
        let fetch = FetchGroupRequest {
            streams: subscriber.map_or_else(|| streams.clone(), |id| partition.awake_streams(id)),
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
        let waiting = Waiting::start(partition, &fetch, waiter).await?;
        let of_quiet_streams_ms = self.keepalive_ms.filter(|_| subscriber.is_some());
        self.keepalive_ms = waiting.keepalive_ms.into_iter().chain(of_quiet_streams_ms).min();
        Ok(waiting)
    }

    fn next_proposal(&self) -> Proposal {
        let slack_bytes = Some(self.caller.quota().slack_bytes(Effect::Upkeep));
        Proposal { slack_bytes, reply_bytes: self.caller.reply_bytes, ..self.proposal.clone() }
    }

    fn next_limits(&self) -> Delivery {
        Delivery { total: self.pace.remaining, ..self.limits.clone() }
    }
}
