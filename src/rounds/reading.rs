//! Running the parts of a read with no hold and no record.
//!
//! If every part is unchanged after the last has been read, they were all true at that moment. A part that
//! was read last and alone needs no check, so one key that is written all the time does no harm: on the
//! second try, its partition goes last.

use futures_util::future::try_join_all;

use super::interface::{Partitions, Runner, Stop};
use crate::api::Result;
use crate::engine::PartReply;
use crate::format::partition_call::Request;
use crate::format::{KeyCopy, Part, PartRead, Slots};

pub struct Reading<'a> {
    partitions: &'a dyn Partitions,
    goes_last: Option<Slots>,
    /// In the order in which they were made. Those in one list were made together.
    reads: Vec<Vec<PartRead>>,
    time_ms: u64,
}

impl<'a> Reading<'a> {
    pub fn new(partitions: &'a dyn Partitions, goes_last: Option<Slots>) -> Self {
        Self { partitions, goes_last, reads: Vec::new(), time_ms: u64::MAX }
    }

    /// The partitions whose parts may have changed.
    pub async fn check(mut self) -> Result<Vec<Slots>> {
        self.reads.pop_if(|last| last.len() == 1);
        let check = async |read: PartRead| {
            let slots = read.slots.unwrap_or_default();
            let reply = self.partitions.call(slots.first, Request::Check(read)).await?;
            Result::<_>::Ok((!reply.fields.is_confirmed).then_some(slots))
        };
        let mut changed = Vec::from_iter(
            try_join_all(self.reads.concat().into_iter().map(check)).await?.into_iter().flatten(),
        );
        changed.sort_by_key(|slots| slots.first);
        changed.dedup();
        Ok(changed)
    }

    async fn read_together(&mut self, parts: Vec<(Slots, Part)>) -> Result<Vec<PartReply>> {
        let read = |(slots, part)| PartRead { part: Some(part), slots: Some(slots), token: 0 };
        let mut reads = Vec::from_iter(parts.into_iter().map(read));
        let call = |it: &PartRead| {
            self.partitions.call(it.slots.unwrap_or_default().first, Request::Read(it.clone()))
        };
        let replies = try_join_all(reads.iter().map(call).collect::<Vec<_>>()).await?;
        for (read, reply) in reads.iter_mut().zip(&replies) {
            read.token = reply.fields.token;
            // No copy has expired by the earliest of the times.
            self.time_ms = self.time_ms.min(reply.fields.time_ms);
        }
        self.reads.extend((!reads.is_empty()).then_some(reads));
        Ok(replies)
    }
}

#[tonic::async_trait]
impl Runner for Reading<'_> {
    async fn run(
        &mut self,
        mut parts: Vec<(Slots, Part)>,
        _: bool,
    ) -> Result<Vec<PartReply>, Stop> {
        let last = parts.iter().position(|it| Some(it.0) == self.goes_last);
        let last = last.map(|at| (at, parts.remove(at)));
        let mut replies = self.read_together(parts).await.map_err(Stop::Call)?;
        if let Some((at, part)) = last {
            replies.insert(at, self.read_together(vec![part]).await.map_err(Stop::Call)?.remove(0));
        }
        Ok(replies)
    }

    async fn stage(&mut self, _: Slots, _: &mut KeyCopy) -> Result<(), Stop> {
        unreachable!("a read sends no copy")
    }

    fn time_ms(&self) -> u64 {
        self.time_ms
    }
}
