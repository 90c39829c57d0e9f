//! The steps that each command takes, when its keys are in several partitions.

use super::draft::{Draft, Pending, command, merge};
use super::gather::{copies_for, gather};
use super::interface::{Stop, compute};
use crate::api::command::Request;
use crate::api::expire_request::Expiry;
use crate::api::*;
use crate::engine::{Copied, Effect, Evaluated, Handler, Indirect, evaluate, page_of_ids};
use crate::format::part_step::Step;

/// The most offsets whose IDs one page looks up in another partition.
const PAGE_IDS_MAX: u64 = 1 << 15;

impl Draft<'_> {
    pub async fn add(&mut self, whole: &Command) -> Result<Pending, Stop> {
        let keys = whole.keys();
        if let Some(owner) = self.layout.sole_owner(&keys)? {
            return Ok(self.later_as_is(command(owner, whole.clone())));
        }
        let has_targets = keys.declared().iter().any(|it| it.indirect == Indirect::Target);
        match &whole.request {
            Some(Request::StreamFetch(it)) => self.fetch(it).await,
            Some(Request::StreamFetchGroup(it)) => self.fetch_group(it).await,
            Some(Request::StreamRedrive(it)) => self.redrive(it).await,
            Some(Request::BitmapSetBits(it)) => self.set_bits_by_id(it).await,
            Some(Request::BitmapGetBits(it)) => self.get_bits_by_id(it).await,
            Some(Request::BitmapListBits(it)) if !it.id_map.is_empty() => self.list_ids(it).await,
            Some(Request::GeoCombine(it)) if it.is_in_place() => {
                self.with_visitors(whole, &it.destination, |_| true).await
            }
            // A stream that is to get entries is found as its outbox. Any other type must be refused.
            _ if has_targets => {
                self.with_visitors(whole, keys.declared()[0].key, |it| !it.is_stream()).await
            }
            Some(Request::KeyDelete(_) | Request::KeyFlush(_)) => self.gathered(whole),
            _ if whole.effect() == Effect::Read => self.gathered(whole),
            _ => self.on_copies(whole).await,
        }
    }

    fn gathered(&mut self, whole: &Command) -> Result<Pending, Stop> {
        let (steps, merge) = gather(whole, self.layout)?;
        Ok(self.later(steps, merge))
    }

    /// Runs the command here, and sends each key that it changed to its partition.
    async fn on_copies(&mut self, whole: &Command) -> Result<Pending, Stop> {
        let copies = self.copies(whole, |_| true).await?;
        let whole = whole.clone();
        let limits = self.limits();
        let evaluated = compute(self.partitions, move || evaluate(&whole, copies, limits)).await;
        let Evaluated { response, changes } = evaluated?;
        for copy in changes {
            self.send(self.layout.owner(&copy.key)?, copy, Step::Put).await?;
        }
        Ok(Pending::done(Ok(response)))
    }

    /// Runs the command in the partition of `key`, which is shown copies of the other keys.
    async fn with_visitors(
        &mut self,
        whole: &Command,
        key: &str,
        visits: fn(&Copied) -> bool,
    ) -> Result<Pending, Stop> {
        let home = self.layout.owner(key)?;
        let mut copies = self.copies(whole, |key| !home.owns(key)).await?;
        copies.retain(visits);
        if !copies.is_empty() {
            let encode = move || copies.iter().map(Copied::to_logged).collect::<Result<Vec<_>>>();
            for copy in compute(self.partitions, encode).await? {
                self.send(home, copy, Step::Visit).await?;
            }
        }
        Ok(self.later_as_is(command(home, whole.clone())))
    }

    async fn copies(
        &mut self,
        whole: &Command,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Copied>, Stop> {
        let outputs = self.probe(copies_for(whole, self.layout, is_wanted)?).await?;
        Ok(outputs.into_iter().flat_map(|output| output.copies).collect())
    }
}

/// An ID map can be far larger than any bitmap, so only IDs and offsets travel.
impl Draft<'_> {
    async fn set_bits_by_id(&mut self, set: &SetBitsRequest) -> Result<Pending, Stop> {
        let of_bitmap = self.layout.owner(&set.key)?;
        let ids = set.ids.to_strings();
        let by_offset = |offsets| command(of_bitmap, set.by_offsets(offsets));
        if set.value {
            let assign =
                AssignOffsetsRequest { key: set.id_map.clone(), ids, ..Default::default() };
            let assign = command(self.layout.owner(&set.id_map)?, assign);
            let is_bitmap = command(of_bitmap, GetBitRequest { key: set.key.clone(), offset: 0 });
            let assigned = self.probe(vec![is_bitmap, assign.clone()]).await?.remove(1);
            self.rely_on(assign);
            let offsets = assigned.response_to::<AssignOffsetsRequest>().offsets;
            return Ok(self.later_as_is(by_offset(offsets)));
        }
        let offsets = self.offsets(&set.key, &set.id_map, ids).await?;
        let known = Vec::from_iter(offsets.iter().flatten().copied());
        if known.is_empty() {
            if let Some(ttl) = set.ttl {
                let expiry = Some(Expiry::Ttl(ttl));
                let expire = ExpireRequest { key: set.key.clone(), expiry, ..Default::default() };
                self.rely_on(command(of_bitmap, expire));
            }
            let previous = vec![false; offsets.len()];
            return Ok(Pending::done(Ok(SetBitsResponse { previous }.into())));
        }
        Ok(self.later(
            vec![by_offset(known)],
            merge(move |mut outputs| {
                let previous = outputs.remove(0).response_to::<SetBitsRequest>().previous;
                SetBitsResponse { previous: for_each_id(&offsets, previous) }.into()
            }),
        ))
    }

    async fn get_bits_by_id(&mut self, get: &GetBitsRequest) -> Result<Pending, Stop> {
        let offsets = self.offsets(&get.key, &get.id_map, get.ids.clone()).await?;
        let known = offsets.iter().flatten().copied().collect();
        let by_offset =
            GetBitsRequest { key: get.key.clone(), offsets: known, ..Default::default() };
        Ok(self.later(
            vec![command(self.layout.owner(&get.key)?, by_offset)],
            merge(move |mut outputs| {
                let values = outputs.remove(0).response_to::<GetBitsRequest>().values;
                GetBitsResponse { values: for_each_id(&offsets, values) }.into()
            }),
        ))
    }

    /// As on one node, a bitmap of the wrong type is reported before a map.
    async fn offsets(
        &mut self,
        bitmap: &str,
        id_map: &str,
        ids: Vec<String>,
    ) -> Result<Vec<Option<u64>>, Stop> {
        let steps = vec![
            command(self.layout.owner(bitmap)?, GetBitRequest { key: bitmap.into(), offset: 0 }),
            command(self.layout.owner(id_map)?, GetOffsetsRequest { key: id_map.into(), ids }),
        ];
        let found = self.probe(steps).await?.remove(1).response_to::<GetOffsetsRequest>();
        Ok(found.results.into_iter().map(|it| it.offset).collect())
    }

    async fn list_ids(&mut self, list: &ListBitsRequest) -> Result<Pending, Stop> {
        let limit =
            Some(list.limit).filter(|it| (1..PAGE_IDS_MAX).contains(it)).unwrap_or(PAGE_IDS_MAX);
        let by_offset = ListBitsRequest { id_map: String::new(), limit, ..list.clone() };
        let (steps, listed) = gather(&by_offset.into(), self.layout)?;
        let page = ListBitsRequest::response(self.answer_now(steps, listed).await?);
        let ListBitsResponse { offsets, next_start, .. } = page.unwrap_or_default();
        let get = GetIdsRequest { key: list.id_map.clone(), offsets: offsets.clone() };
        let step = command(self.layout.owner(&list.id_map)?, get);
        Ok(self.later(
            vec![step],
            Box::new(move |mut outputs, limits| {
                let ids = outputs.remove(0).response_to::<GetIdsRequest>().results;
                let found = offsets.into_iter().zip(ids.into_iter().map(|it| it.id));
                Ok(page_of_ids(found, next_start, &mut limits.reply_bytes).into())
            }),
        ))
    }
}

/// `values` has one for each ID that has an offset. The others get false.
fn for_each_id(offsets: &[Option<u64>], values: Vec<bool>) -> Vec<bool> {
    let mut values = values.into_iter();
    offsets.iter().map(|offset| offset.is_some() && values.next() == Some(true)).collect()
}
