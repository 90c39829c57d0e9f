//! Stream commands over several partitions. A stream may be far too large to copy, so each is read where it is.

use itertools::Itertools;

use super::draft::{Draft, Output, Pending, Placed, command, merge, placed};
use super::interface::Stop;
use crate::api::reply::Response;
use crate::api::*;
use crate::format::part_step::Step;
use crate::format::{GroupShare, RedriveLetters, Slots, Standing};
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

    fn as_fields(self) -> (u64, u64) {
        (self.entries.unwrap_or(0), self.bytes.unwrap_or(0))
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

/// Streams that follow each other in a read, and are in one partition.
type Run = (Slots, Vec<Cursor>);

impl Draft<'_> {
    pub async fn fetch(&mut self, fetch: &FetchRequest) -> Result<Pending, Stop> {
        let piece = |_, streams, totals: Totals| {
            let (total_limit, total_bytes) = totals.as_fields();
            Step::Command(FetchRequest { streams, total_limit, total_bytes, ..*fetch }.into())
        };
        let totals = Totals::new(fetch.total_limit, fetch.total_bytes);
        let steps = self.pieces(&self.runs(&fetch.streams)?, totals, piece).await?;
        Ok(self.join(steps, |Fetched { batches, cursors, truncated }| {
            FetchResponse { batches, cursors, truncated }.into()
        }))
    }

    /// Whether an entry is delivered alone depends on all the streams. See `structures::stream::blame`.
    pub async fn fetch_group(&mut self, fetch: &FetchGroupRequest) -> Result<Pending, Stop> {
        let rest = FetchGroupRequest { streams: Vec::new(), ..fetch.clone() };
        let of = |streams| FetchGroupRequest { streams, ..rest.clone() };
        let runs = self.runs(&fetch.streams)?;
        let in_each_run = |step: fn(FetchGroupRequest) -> Step| {
            runs.iter().map(move |(slots, streams)| placed(*slots, step(of(streams.clone()))))
        };

        let before = self.probe(in_each_run(Step::Standing).collect()).await?;
        let runs_with = |standing: Standing| {
            before
                .iter()
                .positions(move |it| it.texts.iter().any(|it| it == standing.as_str_name()))
        };
        let is_holding = runs_with(Standing::Holding).next().is_some();
        let only_open = runs_with(Standing::SuspectWaits).next().filter(|_| !is_holding);
        let piece = |run, streams, totals: Totals| {
            let (total_limit, total_bytes) = totals.as_fields();
            Step::Deliver(GroupShare {
                fetch: Some(FetchGroupRequest { total_limit, total_bytes, ..of(streams) }),
                yields: only_open.is_some_and(|it| it != run),
                holds_elsewhere: is_holding && !runs_with(Standing::Holding).contains(&run),
            })
        };
        let steps =
            self.pieces(&runs, Totals::new(fetch.total_limit, fetch.total_bytes), piece).await?;

        // If one stream lacks the group, this fails, and none of the others delivers.
        let after =
            self.probe(steps.iter().cloned().chain(in_each_run(Step::Standing)).collect()).await?;
        let standings = after.iter().flat_map(|it| &it.texts).zip(&fetch.streams);
        let holding = standings.filter(|it| it.0 == Standing::Holding.as_str_name());
        let has_company = !holding.map(|(_, cursor)| &cursor.key).all_equal();
        let pending = self.join(steps, |Fetched { batches, cursors, truncated }| {
            FetchGroupResponse { batches, cursors, truncated }.into()
        });
        in_each_run(Step::Company).filter(|_| has_company).for_each(|step| self.rely_on(step));
        Ok(pending)
    }

    fn runs(&self, streams: &[Cursor]) -> Result<Vec<Run>> {
        let owners: Vec<_> = streams.iter().map(|it| self.layout.owner(&it.key)).try_collect()?;
        let runs = owners.into_iter().zip(streams.iter().cloned()).chunk_by(|it| it.0);
        Ok(runs.into_iter().map(|(slots, run)| (slots, run.map(|it| it.1).collect())).collect())
    }

    /// A read for each run, with what the earlier ones leave of the totals.
    async fn pieces(
        &mut self,
        runs: &[Run],
        mut totals: Totals,
        piece: impl Fn(usize, Vec<Cursor>, Totals) -> Step,
    ) -> Result<Vec<Placed>, Stop> {
        let mut steps = Vec::<Placed>::new();
        for (run, (slots, streams)) in runs.iter().enumerate() {
            if let Some(last) = steps.last().filter(|_| totals.are_counting()) {
                totals.deduct(&Fetched::from(self.probe_one(last.clone()).await?).batches);
            }
            let mut step = placed(*slots, piece(run, streams.clone(), totals));
            step.1.is_spent = totals.is_spent();
            steps.push(step);
        }
        Ok(steps)
    }

    fn join(&mut self, pieces: Vec<Placed>, respond: fn(Fetched) -> Response) -> Pending {
        let were_spent = pieces.iter().map(|it| it.1.is_spent).collect();
        self.later(pieces, merge(move |outputs| respond(Fetched::join(outputs, were_spent))))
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
