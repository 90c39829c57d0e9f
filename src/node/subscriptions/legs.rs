//! A consumer's subscription or blocked read, over whichever replicas have its streams.
//!
//! Its streams in one partition are a *leg*. A leg that a split, a move or a failure ends is opened again
//! elsewhere, and the client sees none of that. Legs usually run side by side. But a `limit` or a timeout
//! is for all of them together, and entries that one took beyond it would be stranded. Such a reader
//! waits in all, which takes nothing, and then takes from one at a time.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, SelectAll, Stream, StreamExt};

use super::cursors::Cursors;
use super::group_reader::{fetched, group_fetch};
use super::pace::{Lull, Pace};
use crate::api::*;
use crate::engine::{Handler, distinct, validate};
use crate::format::proposal::Action;
use crate::format::session_request::Open;
use crate::format::{GroupLeg, Proposal, SessionResponse};
use crate::node::caller::Caller;
use crate::node::partitions::routing::Search;

/// How long a leg that takes its turn waits for more.
const TURN_MS: u64 = 10;
const TURN_ENTRIES: u64 = 1000;

type LegKeys = Arc<[String]>;
/// `None` is the leg's end.
type LegFrames = BoxStream<'static, (LegKeys, Option<Result<SessionResponse>>)>;

struct Legs {
    caller: Caller,
    /// Without its keys.
    request: ReadGroupRequest,
    keys: Vec<String>,
    pace: Pace,
    cursors: Cursors,
    running: SelectAll<LegFrames>,
    /// While it takes turns: the streams whose turns are due, and the waits in all partitions.
    turns: Option<VecDeque<Vec<String>>>,
    waits: SelectAll<LegFrames>,
    /// The streams in which the consumer may hold entries that it has not been sent.
    with_history: HashSet<String>,
}

impl Caller {
    pub async fn subscribe_group(
        &self,
        mut request: ReadGroupRequest,
    ) -> Result<impl Stream<Item = Result<ReadGroupResponse>> + use<>> {
        if request.keys.is_empty() {
            return Err(Error::invalid("keys", "is empty, and needs at least one item"));
        }
        distinct("keys", request.keys.iter())?;
        let fetch = group_fetch(&request)?;
        let equivalent = [fetch.clone().into()];
        self.permit(&equivalent)?;
        validate(&fetch, self.reply_bytes)?;
        let pace =
            Pace::of_stream(&self.node, &fetch.streams, request.limit, request.idle_timeout)?;

        let keys = std::mem::take(&mut request.keys);
        let unknown = keys.iter().map(|key| Cursor { key: key.clone(), after: String::new() });
        let mut legs = Legs {
            caller: self.clone(),
            cursors: Cursors::new(unknown.collect(), request.only_moved_cursors),
            with_history: keys.iter().cloned().collect(),
            request,
            keys: keys.clone(),
            pace,
            running: SelectAll::new(),
            turns: None,
            waits: SelectAll::new(),
        };
        legs.open(keys).await?;
        let first =
            ReadGroupResponse { batches: Vec::new(), cursors: legs.cursors.for_first_frame() };
        let later = stream::try_unfold(legs, async |mut legs| {
            Ok(legs.next_frame().await?.map(|frame| (frame, legs)))
        });
        Ok(self.guard(
            move |caller| caller.permit(&equivalent),
            stream::iter([Ok(first)]).chain(later),
        ))
    }

    pub(in crate::node) async fn fetch_group_blocking(
        &self,
        mut fetch: FetchGroupRequest,
        request_id: String,
    ) -> Result<FetchGroupResponse> {
        validate(&fetch, self.reply_bytes)?;
        let pace = Pace::of_one_reply(&self.node, &fetch.streams, fetch.block)?;
        let mut request =
            self.identify(Action::Command(Box::new(fetch.clone().into())), request_id)?;
        let mut search = Search::default();
        loop {
            let owner = self.node.map().layout.sole_owner(&fetch.keys());
            let reply = match owner {
                Ok(Some(slots)) => self.fetch_group_at(slots.first, &mut request).await,
                Ok(None) => self.fetch_group_across(&fetch, &request, &pace).await,
                Err(moved) => Err(moved),
            };
            match reply {
                // Without an ID, entries that it may have taken would be lost to the consumer unnoticed.
                Err(error)
                    if error.reason == Reason::OutcomeUnknown && request.request_id.is_empty() =>
                {
                    return Err(error);
                }
                Err(error)
                    if error.reason == Reason::NoQuorum && !self.is_served(&fetch.keys()) =>
                {
                    return Err(error);
                }
                Err(error) => self.check_may_reroute(error)?,
                reply => return reply,
            }
            search.restart_if_old();
            self.look_again(&mut search).await?;
            fetch.block = Some(pace.time_left());
            request.action = Some(Action::Command(Box::new(fetch.clone().into())));
        }
    }

    async fn fetch_group_at(
        &self,
        first_slot: u32,
        request: &mut Proposal,
    ) -> Result<FetchGroupResponse> {
        if self.node.is_split() && !self.node.replica(first_slot).is_some_and(|it| it.takes_calls())
        {
            request.make_repeatable();
        }
        let mut session = self.open_session(first_slot, &Open::FetchGroup(request.clone())).await?;
        let _pause = (!session.is_here()).then(crate::node::stopwatch::pause);
        let reply = session.next(None).await?.and_then(|frame| frame.reply?.response);
        reply.and_then(FetchGroupRequest::response).ok_or_else(Error::moved)
    }

    async fn fetch_group_across(
        &self,
        fetch: &FetchGroupRequest,
        request: &Proposal,
        pace: &Pace,
    ) -> Result<FetchGroupResponse> {
        let at_once = FetchGroupRequest { block: None, ..fetch.clone() };
        let proposal = Proposal {
            action: Some(Action::Command(Box::new(at_once.into()))),
            ..request.without_action()
        };
        let keys = Vec::from_iter(fetch.streams.iter().map(|cursor| cursor.key.clone()));
        let wait = ReadGroupRequest {
            group: fetch.group.clone(),
            consumer: fetch.consumer.clone(),
            claim_idle: fetch.claim_idle,
            max_in_flight: u64::MAX,
            max_in_flight_bytes: u64::MAX,
            ..ReadGroupRequest::default()
        };
        loop {
            let fetched = fetched(self.route(proposal.clone()).await?)?;
            if !fetched.batches.is_empty() {
                return Ok(fetched);
            }
            let mut waits = self.await_group(&wait, &keys).await?;
            tokio::select! {
                _ = waits.next() => {}
                lull = pace.lull(self.node.drained()) => match lull {
                    Lull::Interrupted(error) => return Err(error),
                    Lull::TimedOut | Lull::Heartbeat => return Ok(fetched),
                },
            }
        }
    }

    /// Each gives a frame when its partition has something, or ends when it must be opened again.
    async fn await_group(
        &self,
        request: &ReadGroupRequest,
        keys: &[String],
    ) -> Result<SelectAll<LegFrames>> {
        let open_all = || async {
            let mut waits = SelectAll::new();
            for (slots, keys) in self.node.map().layout.group(keys.iter().cloned(), |key| key)? {
                let request = Some(ReadGroupRequest { keys: keys.clone(), ..request.clone() });
                let open = Open::AwaitGroup(GroupLeg { request, skips_history: true });
                waits.push(with_keys(
                    keys.into(),
                    self.open_session(slots.first, &open).await?.into_frames(),
                ));
            }
            Ok(waits)
        };
        self.by_the_map(open_all).await
    }
}

fn with_keys(
    keys: LegKeys,
    frames: impl Stream<Item = Result<SessionResponse>> + Send + 'static,
) -> LegFrames {
    // Nothing follows an error.
    let frames = stream::unfold(Some(frames.boxed()), async |frames| {
        let mut frames = frames?;
        let frame = frames.next().await;
        let goes_on = matches!(frame, Some(Ok(_)));
        Some((frame, goes_on.then_some(frames)))
    });
    frames.map(move |frame| (keys.clone(), frame)).boxed()
}

impl Legs {
    /// Opens legs for these streams, or finds that the reader must take turns.
    async fn open(&mut self, mut keys: Vec<String>) -> Result<()> {
        let mut search = Search::default();
        while !keys.is_empty() {
            match self.open_one(&mut keys).await {
                Err(error) if error.reason == Reason::Moved => {
                    self.caller.look_again(&mut search).await?
                }
                opened => opened?,
            }
        }
        Ok(())
    }

    /// Takes one partition's streams out of `keys`.
    async fn open_one(&mut self, keys: &mut Vec<String>) -> Result<()> {
        let slots = self.caller.node.map().layout.owner(&keys[0])?;
        let own = Vec::from_iter(keys.iter().filter(|key| slots.owns(key)).cloned());
        let is_bounded = self.request.limit > 0 || self.request.idle_timeout.is_some();
        if is_bounded && own.len() < self.keys.len() {
            // This only finds the groups, and where they stand.
            drop(self.start(slots.first, &own, true, |_| {}).await?);
            self.turns.get_or_insert_default().push_back(own);
        } else {
            let leg = self.start(slots.first, &own, !self.has_history(&own), |_| {}).await?;
            self.running.push(leg);
        }
        keys.retain(|key| !slots.owns(key));
        Ok(())
    }

    fn has_history(&self, keys: &[String]) -> bool {
        keys.iter().any(|key| self.with_history.contains(key))
    }

    fn note_history(&mut self, keys: &[String], frame: &SessionResponse) {
        if frame.is_past_history {
            keys.iter().for_each(|key| _ = self.with_history.remove(key));
        }
    }

    async fn start(
        &mut self,
        first_slot: u32,
        keys: &[String],
        skips_history: bool,
        adjust: impl FnOnce(&mut ReadGroupRequest),
    ) -> Result<LegFrames> {
        let mut request = ReadGroupRequest {
            keys: keys.into(),
            limit: self.pace.remaining,
            ..self.request.clone()
        };
        adjust(&mut request);
        let open = Open::ReadGroup(GroupLeg { request: Some(request), skips_history });
        let mut session = self.caller.open_session(first_slot, &open).await?;
        let first = session
            .next(None)
            .await
            .or_else(|error| self.caller.check_may_reroute(error).and(Err(Error::moved())))?;
        let first = first.unwrap_or_default();
        if !skips_history {
            self.note_history(keys, &first);
        }
        let cursors = first.delivered.unwrap_or_default().cursors;
        cursors.into_iter().for_each(|cursor| self.cursors.set(cursor));
        Ok(with_keys(keys.into(), session.into_frames()))
    }

    async fn next_frame(&mut self) -> Result<Option<ReadGroupResponse>> {
        let batches = loop {
            if self.pace.remaining == 0 {
                return Ok(None);
            }
            if self.running.is_empty() {
                match self.take_turn().await? {
                    None => continue,
                    Some(Lull::Heartbeat) => break Vec::new(),
                    Some(Lull::TimedOut) => return Ok(None),
                    Some(Lull::Interrupted(error)) => return Err(error),
                }
            }
            // Only a leg knows whether a delivery is on its way, so each times out and is interrupted by itself.
            let next = tokio::select! {
                biased;
                next = self.running.next() => next,
                () = self.pace.heartbeat() => break Vec::new(),
            };
            match next {
                Some((keys, Some(Ok(frame)))) => {
                    self.note_history(&keys, &frame);
                    let ReadGroupResponse { batches, cursors } =
                        frame.delivered.unwrap_or_default();
                    cursors.into_iter().for_each(|cursor| self.cursors.set(cursor));
                    if !frame.is_past_history {
                        break batches;
                    }
                }
                Some((keys, Some(Err(error)))) => self.reroute(&keys, error).await?,
                Some((_, None)) if self.turns.is_some() => {}
                Some((_, None)) => return Ok(None),
                None => {}
            }
        };
        self.pace.count(&batches);
        Ok(Some(ReadGroupResponse { batches, cursors: self.cursors.for_next_frame() }))
    }

    async fn reroute(&mut self, keys: &[String], error: Error) -> Result<()> {
        if !matches!(error.reason, Reason::Moved | Reason::ShuttingDown) {
            // A delivery may have been made, and its frame lost.
            self.with_history.extend(keys.iter().cloned());
        }
        self.caller.check_may_reroute(error)?;
        // Entries that are sent again have not failed.
        self.request.resumes = true;
        self.open(keys.into()).await
    }

    /// Starts the next leg, once one has something. `None` says to look again.
    async fn take_turn(&mut self) -> Result<Option<Lull>> {
        if let Some(keys) = self.turns.get_or_insert_default().pop_front() {
            let skips_history = !self.has_history(&keys);
            let adjust = |it: &mut ReadGroupRequest| {
                it.idle_timeout = Some(time::duration(TURN_MS));
                // A history that was cut would begin again.
                it.limit = it.limit.min(if skips_history { TURN_ENTRIES } else { u64::MAX });
            };
            let started = match self.caller.node.map().layout.owner(&keys[0]) {
                Ok(slots) => self.start(slots.first, &keys, skips_history, adjust).await,
                Err(moved) => Err(moved),
            };
            match started {
                Ok(leg) => self.running.push(leg),
                Err(error) if error.reason == Reason::Moved => self.open(keys).await?,
                Err(error) => return Err(error),
            }
            return Ok(None);
        }
        if self.waits.is_empty() {
            self.waits = self.caller.await_group(&self.request, &self.keys).await?;
        }
        let first = tokio::select! {
            biased;
            first = self.waits.next() => first,
            lull = self.pace.lull(self.caller.node.drained()) => return Ok(Some(lull)),
        };
        // All that are ready get a turn, so that none is starved.
        let waits = std::mem::take(&mut self.waits)
            .take_until(tokio::time::sleep(Duration::from_millis(1)));
        let ready = first.into_iter().chain(waits.collect::<Vec<_>>().await);
        let ready = ready.filter(|(_, frame)| frame.is_some()).map(|(keys, _)| keys.to_vec());
        self.turns = Some(ready.collect());
        Ok(None)
    }
}
