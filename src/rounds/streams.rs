//! Stream commands over several partitions. A stream may be far too large to copy, so each is read where it is.

use itertools::Itertools;

use super::draft::{Draft, Output, Pending, Placed, command, merge, placed};
use super::interface::Stop;
use crate::api::reply::Response;
use crate::api::*;
use crate::format::part_step::Step;
use crate::format::{RedriveLetters, Slots};
use crate::structures::stream::ENTRY_OVERHEAD;

/// What is left of a read's `total_limit` and `total_bytes`. `None` is no limit.
#[derive(Clone, Copy)]
struct Totals {
    entries: Option<u64>,
    bytes: Option<u64>,
}

impl Totals {
    fn new(total_limit: u64, total_bytes: u64) -> Self {
        let limit = |total| Some(total).filter(|&it| it > 0);
        Self { entries: limit(total_limit), bytes: limit(total_bytes) }
    }

    fn is_spent(self) -> bool {
        self.entries == Some(0) || self.bytes == Some(0)
    }

    fn are_counting(self) -> bool {
        self.entries.or(self.bytes).is_some() && !self.is_spent()
    }

    fn deduct(&mut self, batches: &[EntryBatch]) {
        for entry in batches.iter().flat_map(|batch| &batch.entries) {
            let bytes = entry.fields.as_bytes().len() as u64 + u64::from(ENTRY_OVERHEAD);
            self.entries = self.entries.map(|left| left.saturating_sub(1));
            self.bytes = self.bytes.map(|left| left.saturating_sub(bytes));
        }
    }
}

/// What both kinds of read answer.
#[derive(Default)]
struct Fetched {
    batches: Vec<EntryBatch>,
    cursors: Vec<Cursor>,
    truncated: bool,
}

impl From<Output> for Fetched {
    fn from(output: Output) -> Self {
        match output.into_response() {
            Response::StreamFetch(FetchResponse { batches, cursors, truncated })
            | Response::StreamFetchGroup(FetchGroupResponse { batches, cursors, truncated }) => {
                Self { batches, cursors, truncated }
            }
            _ => unreachable!("a fetch has its own kind of response"),
        }
    }
}

impl Fetched {
    /// `were_spent` has one for each output.
    fn join(outputs: Vec<Output>, were_spent: Vec<bool>) -> Self {
        let mut all = Self::default();
        for (mut piece, was_spent) in outputs.into_iter().map(Self::from).zip(were_spent) {
            // An empty batch would say that the consumer holds nothing more.
            piece.batches.retain(|it| !was_spent || !it.trimmed_through.is_empty());
            all.batches.append(&mut piece.batches);
            all.cursors.append(&mut piece.cursors);
            all.truncated |= piece.truncated && !was_spent;
        }
        all
    }
}

impl Draft<'_> {
    pub async fn fetch(&mut self, fetch: &FetchRequest) -> Result<Pending, Stop> {
        let piece = |streams, totals: Totals| FetchRequest {
            streams,
            total_limit: totals.entries.unwrap_or(0),
            total_bytes: totals.bytes.unwrap_or(0),
            ..*fetch
        };
        let totals = Totals::new(fetch.total_limit, fetch.total_bytes);
        let (steps, were_spent) = self.pieces(&fetch.streams, totals, piece).await?;
        Ok(self.later(
            steps,
            merge(|outputs| {
                let Fetched { batches, cursors, truncated } = Fetched::join(outputs, were_spent);
                FetchResponse { batches, cursors, truncated }.into()
            }),
        ))
    }

    pub async fn fetch_group(&mut self, fetch: &FetchGroupRequest) -> Result<Pending, Stop> {
        let rest = FetchGroupRequest { streams: Vec::new(), ..fetch.clone() };
        let piece = |streams, totals: Totals| FetchGroupRequest {
            streams,
            total_limit: totals.entries.unwrap_or(0),
            total_bytes: totals.bytes.unwrap_or(0),
            ..rest.clone()
        };
        let totals = Totals::new(fetch.total_limit, fetch.total_bytes);
        let (steps, were_spent) = self.pieces(&fetch.streams, totals, piece).await?;
        if !self.ends_on_error {
            // If one stream lacks the group, none of the others may deliver.
            self.probe(steps.clone()).await?;
        }
        Ok(self.later(
            steps,
            merge(|outputs| {
                let Fetched { batches, cursors, truncated } = Fetched::join(outputs, were_spent);
                FetchGroupResponse { batches, cursors, truncated }.into()
            }),
        ))
    }

    /// A read for each run of streams that are in one partition, and whether the totals were spent by then.
    async fn pieces<C: Into<Command>>(
        &mut self,
        streams: &[Cursor],
        mut totals: Totals,
        piece: impl Fn(Vec<Cursor>, Totals) -> C,
    ) -> Result<(Vec<Placed>, Vec<bool>), Stop> {
        let owners: Vec<Slots> =
            streams.iter().map(|it| self.layout.owner(&it.key)).try_collect()?;
        let owned = owners.into_iter().zip(streams).collect_vec();
        let mut steps = Vec::<Placed>::new();
        for run in owned.chunk_by(|a, b| a.0 == b.0) {
            if let Some(last) = steps.last().filter(|_| totals.are_counting()) {
                totals.deduct(&Fetched::from(self.probe_one(last.clone()).await?).batches);
            }
            let streams = run.iter().map(|it| it.1.clone()).collect();
            let mut step = command(run[0].0, piece(streams, totals));
            step.1.is_spent = totals.is_spent();
            steps.push(step);
        }
        let were_spent = steps.iter().map(|it| it.1.is_spent).collect();
        Ok((steps, were_spent))
    }

    pub async fn redrive(&mut self, redrive: &RedriveRequest) -> Result<Pending, Stop> {
        let RedriveRequest { dead_letter_key: key, start, end, limit, .. } = redrive.clone();
        let of_group = self.layout.owner(&redrive.key)?;
        let of_letters = self.layout.owner(&key)?;
        let range = RangeRequest { key: key.clone(), start, end, limit, ..Default::default() };
        let steps = vec![
            // As on one node, a missing group is reported first.
            command(
                of_group,
                ListPendingRequest {
                    key: redrive.key.clone(),
                    group: redrive.group.clone(),
                    limit: 1,
                    ..Default::default()
                },
            ),
            command(of_letters, range),
            command(of_letters, ExistsRequest { keys: vec![key.clone()] }),
        ];
        let [_, letters, exists] =
            self.probe(steps).await?.try_into().ok().expect("there are three");
        let revive = RedriveLetters {
            request: Some(redrive.clone()),
            letters: Some(letters.response_to::<RangeRequest>()),
            is_stream: exists.response_to::<ExistsRequest>().count() > 0,
        };
        let revive = placed(of_group, Step::Redrive(revive));
        let mut revived = self.probe_one(revive.clone()).await?;
        self.rely_on(revive);
        let ids = std::mem::take(&mut revived.texts);
        if !ids.is_empty() {
            let references = References::Delete.into();
            let delete = StreamServiceDeleteRequest { key, ids, references, ..Default::default() };
            self.rely_on(command(of_letters, delete));
        }
        Ok(Pending::done(Ok(revived.into_response())))
    }
}
