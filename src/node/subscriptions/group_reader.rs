//! Blocking XREADGROUP, as a stream and as one reply.

use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};
use tokio::sync::oneshot;

use super::check_distinct;
use super::offers::{Offer, Ticket};
use super::pace::{Lull, Pace};
use crate::api::internal::proposal::Action;
use crate::api::internal::{Delivery, Proposal};
use crate::api::*;
use crate::engine::stream::Outlook;
use crate::engine::{Answer, Handler, Patience, limit_or, validate};
use crate::node::queue::Verdict;
use crate::node::{Caller, Node};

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
    cursors: Vec<Cursor>,
    /// Outlasts heartbeats, so that they do not cost the reader its place in line.
    parked: Option<Parked>,
    /// While entries that the consumer held at the start remain: where they go on in each stream.
    history: Vec<Cursor>,
    /// Delivered, but not yet sent.
    ready: Vec<EntryBatch>,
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
        check_distinct("keys", keys.iter())?;
        let from = |after: &str| {
            keys.iter().map(|key| Cursor { key: key.clone(), after: after.into() }).collect()
        };
        let limit = limit_or(request.max_in_flight, MAX_IN_FLIGHT);
        let fetch = FetchGroupRequest {
            streams: from(">"),
            group,
            consumer,
            limit: limit_or(request.batch_size, limit).min(limit),
            no_ack,
            claim_idle,
            ..Default::default()
        };
        let like = [fetch.clone().into()];
        self.permit(&like)?;
        validate(&fetch, self.reply_bytes)?;

        let pace = Pace::of_stream(&self.node, request.limit, request.idle_timeout)?;
        let mut reader = GroupReader { history: from("0"), ..GroupReader::new(self, fetch, pace) };
        reader.limits.max_in_flight = limit;
        reader.limits.max_in_flight_bytes =
            limit_or(request.max_in_flight_bytes, MAX_IN_FLIGHT_BYTES);
        // This first delivery also finds the groups, and creates the consumer.
        reader.ready = reader.deliver_held().await?;
        let first = ReadGroupResponse { batches: Vec::new(), cursors: reader.cursors.clone() };
        let later = stream::try_unfold(reader, async |mut reader| {
            Ok(reader.next_frame().await?.map(|frame| (frame, reader)))
        });
        Ok(self.guard(move |caller| caller.permit(&like), stream::iter([Ok(first)]).chain(later)))
    }

    pub(in crate::node) async fn fetch_group_blocking(
        &self,
        fetch: FetchGroupRequest,
        request_id: String,
    ) -> Result<FetchGroupResponse> {
        validate(&fetch, self.reply_bytes)?;
        let pace = Pace::of_one_reply(&self.node, fetch.block)?;
        let first_try = self.proposal(Action::Command(fetch.clone().into()), request_id)?;
        let proposal =
            Proposal { action: None, request_id: first_try.request_id.clone(), ..first_try };
        let fetched = fetched(self.propose(first_try).await?);
        if !fetched.batches.is_empty() {
            return Ok(fetched);
        }
        let mut reader =
            GroupReader { proposal, is_greedy: true, ..GroupReader::new(self, fetch, pace) };
        Ok(reader.deliver_new().await?.unwrap_or(fetched))
    }
}

fn fetched(answer: Answer) -> FetchGroupResponse {
    FetchGroupRequest::response(answer.into_one()).expect("a delivery is answered as a group read")
}

impl GroupReader {
    fn new(caller: &Caller, fetch: FetchGroupRequest, pace: Pace) -> Self {
        Self {
            caller: caller.clone(),
            fetch,
            limits: Delivery::unlimited(),
            proposal: Proposal::default(),
            is_greedy: false,
            pace,
            cursors: Vec::new(),
            parked: None,
            history: Vec::new(),
            ready: Vec::new(),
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
        self.pace.count(&batches);
        Ok(Some(ReadGroupResponse { batches, cursors: self.cursors.clone() }))
    }

    /// The next of the entries that the consumer held at the start. None means that they are done.
    async fn deliver_held(&mut self) -> Result<Vec<EntryBatch>> {
        self.caller.node.check_uninterrupted()?;
        let fetch = Some(FetchGroupRequest { streams: self.history.clone(), ..self.fetch.clone() });
        let action = Some(Action::Delivery(Delivery { fetch, ..self.next_limits() }));
        let mut fetched =
            fetched(self.caller.propose(Proposal { action, ..self.next_proposal() }).await?);
        for (cursor, batch) in self.history.iter_mut().zip(&fetched.batches) {
            batch.entries.last().inspect(|last| cursor.after = last.id.to_string());
        }
        fetched.batches.retain(|batch| !batch.entries.is_empty());
        if fetched.batches.is_empty() {
            self.history.clear();
        }
        self.cursors = fetched.cursors;
        Ok(fetched.batches)
    }

    /// Waits for entries. No batches means that a heartbeat is due, and `None` that time is up.
    async fn deliver_new(&mut self) -> Result<Option<FetchGroupResponse>> {
        loop {
            let mut parked = match self.parked.take() {
                Some(parked) => parked,
                None => self.park().await?,
            };
            let clock = &self.caller.node.settings.clock;
            let verdict = tokio::select! {
                biased;
                verdict = &mut parked.verdict => verdict,
                () = clock.reaches(parked.roll_call_ms.unwrap_or(0)), if parked.roll_call_ms.is_some() => {
                    if parked.withdraw() {
                        self.answer_roll_call().await?;
                        continue;
                    }
                    (&mut parked.verdict).await
                }
                lull = self.pace.lull(&self.caller.node) => match lull {
                    Lull::Heartbeat => {
                        self.parked = Some(parked);
                        return Ok(Some(FetchGroupResponse::default()));
                    }
                    Lull::TimedOut if parked.withdraw() => return Ok(None),
                    Lull::Interrupted(error) if parked.withdraw() => return Err(error),
                    Lull::TimedOut | Lull::Interrupted(_) => (&mut parked.verdict).await,
                },
            };
            let fetched = fetched(self.caller.conclude(verdict).await?);
            self.cursors.clone_from(&fetched.cursors);
            if !self.is_greedy {
                // Otherwise a busy first stream would take every share.
                self.fetch.streams.rotate_left(1);
            }
            if !fetched.batches.is_empty() {
                return Ok(Some(fetched));
            }
        }
    }

    /// A delivery of nothing, which has the groups note that the consumer is here.
    async fn answer_roll_call(&self) -> Result<()> {
        let delivery =
            Delivery { fetch: Some(self.fetch.clone()), total: 0, ..self.limits.clone() };
        let action = Some(Action::Delivery(delivery));
        self.caller.propose(Proposal { action, ..Proposal::default() }).await.map(drop)
    }

    async fn park(&self) -> Result<Parked> {
        let node = &self.caller.node;
        node.check_uninterrupted()?;
        node.check_room_to_deliver()?;
        let (reply, verdict) = oneshot::channel();
        let offer = Offer {
            fetch: self.fetch.clone(),
            delivery: self.next_limits(),
            proposal: self.next_proposal(),
            is_greedy: self.is_greedy,
            reply,
        };
        let mut unplaced = Some((offer, verdict));
        if let Some(parked) = Parked::place(node, &self.fetch, &mut unplaced, Patience::None) {
            return parked;
        }
        let (shared, fetch) = (node.clone(), self.fetch.clone());
        let place =
            move |_: &Node| Parked::place(&shared, &fetch, &mut unplaced, Patience::Unlimited);
        node.blocking(place).await.expect("with patience, the locks are taken")
    }

    fn next_proposal(&self) -> Proposal {
        Proposal { reply_bytes: self.caller.page_bytes(), ..self.proposal.clone() }
    }

    fn next_limits(&self) -> Delivery {
        Delivery { total: self.pace.remaining, ..self.limits.clone() }
    }
}

/// An offer in line. Dropping this withdraws it, so nothing is assigned to a reader that has gone.
struct Parked {
    node: Arc<Node>,
    ticket: Ticket,
    verdict: oneshot::Receiver<Verdict>,
    roll_call_ms: Option<u64>,
}

impl Parked {
    /// `None`, with the offer left where it was, if a lock would have to be waited for.
    fn place(
        node: &Arc<Node>,
        fetch: &FetchGroupRequest,
        unplaced: &mut Option<(Offer, oneshot::Receiver<Verdict>)>,
        patience: Patience,
    ) -> Option<Result<Self>> {
        let offers = &node.subscriptions.offers;
        let placed = node.engine.inspect(&fetch.keys(), patience, |context| {
            let (offer, verdict) = unplaced.take()?;
            let outlooks =
                fetch.streams.iter().flat_map(|it| Outlook::new(context, &it.key, &fetch.group));
            let roll_call_ms = outlooks.filter_map(|it| it.roll_call_ms(&fetch.consumer)).min();
            Some((offers.place(offer, context, node.now_ms()), verdict, roll_call_ms))
        });
        let (placed, verdict, roll_call_ms) = placed.ok()??;
        Some(placed.map(|(ticket, deliveries)| {
            node.queue.push_deliveries(deliveries);
            node.alarm.set(offers.next_due_ms());
            Self { node: node.clone(), ticket, verdict, roll_call_ms }
        }))
    }

    /// Returns false if it is too late, and a delivery is on its way.
    fn withdraw(&self) -> bool {
        self.node.subscriptions.offers.withdraw(self.ticket)
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        self.withdraw();
    }
}
