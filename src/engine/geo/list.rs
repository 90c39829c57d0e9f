//! Listing a set, in order or by scan.

use std::ops::Range as Ranks;

use either::Either;

use super::page_token::PageToken;
use super::ranks::{effort_to_rank, order};
use super::{MEMBER_BYTES, attributes, position};
use crate::api::list_request::Range;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::Keys;
use crate::engine::keys::{scan_effort, scan_limit};
use crate::engine::{Context, check};
use crate::structures::geo::{self, GeoSet};
use crate::structures::glob;
use crate::structures::names::ByBytes;

/// What a member's two times take in a reply.
const TIMES_BYTES: usize = 32;

fn describe(set: &GeoSet, slot: u32, with_details: bool) -> Member {
    let member = set.member(slot);
    let times = if with_details { set.times(slot) } else { geo::Times::default() };
    Member {
        name: member.name().into(),
        position: Some(position(member.score())),
        score: Some(member.score()),
        attributes: attributes::describe(set, slot, with_details),
        expire_time: times.expires_ms.map(time::timestamp),
        observed_time: times.observed_ms.map(time::timestamp),
    }
}

fn reply_bytes(set: &GeoSet, slot: u32, with_details: bool) -> usize {
    let details = if with_details { TIMES_BYTES + attributes::reply_bytes(set, slot) } else { 0 };
    MEMBER_BYTES + set.member(slot).name().len() + details
}

fn each_effort(context: &Context, key: &str, with_details: bool) -> u64 {
    1 + if with_details { attributes::effort_to_describe(context, key) } else { 0 }
}

impl ListRequest {
    /// The members to list, as ranks from the lowest score.
    fn ranks(&self, set: &GeoSet, token: PageToken) -> Ranks<usize> {
        let len = set.len();
        let mut ranks = match &self.range {
            None => 0..len,
            Some(Range::Ranks(range)) => match range.ranks(set) {
                ranks if self.reverse => len - ranks.end..len - ranks.start,
                ranks => ranks,
            },
            Some(Range::Scores(range)) => range.ranks(set),
            Some(Range::Names(range)) => range.ranks(set),
        };
        let offset = self.offset as usize;
        let last = token.last.map(|(score, name)| (score, ByBytes(name)));
        match (last, self.reverse) {
            (None, false) => ranks.start = ranks.start.saturating_add(offset),
            (None, true) => ranks.end = ranks.end.saturating_sub(offset),
            (Some(last), false) => {
                ranks.start = ranks.start.max(set.partition_point(|it| order(it) <= last));
            }
            (Some(last), true) => {
                ranks.end = ranks.end.min(set.partition_point(|it| order(it) < last));
            }
        }
        ranks.start.min(ranks.end)..ranks.end
    }
}

impl Handler for ListRequest {
    type Response = ListResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        if let Some(Range::Scores(scores)) = self.range {
            scores.check()?;
        }
        PageToken::parse(&self.page_token).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        let Ok(Some(set)) = context.geo(&self.key) else { return Effort::NONE };
        let listed = Effort::of(set.len().min(check::limit_or(self.limit, u64::MAX) as usize));
        effort_to_rank(set) + listed * each_effort(context, &self.key, self.with_details)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let Some(set) = context.geo(&self.key)? else {
            return ready(ListResponse::default());
        };
        let token = PageToken::parse(&self.page_token)?;
        let rising = set.by_rank(self.ranks(set, token));
        let members = if self.reverse { Either::Left(rising.rev()) } else { Either::Right(rising) };
        let limit = check::limit_or(self.limit, u64::MAX);
        let (page, next) =
            context.page(members, limit, |it| reply_bytes(set, it.0, self.with_details));
        let last = page.last().map(|(_, it)| (it.score(), it.name()));
        ready(ListResponse {
            next_page_token: next
                .map(|_| token.after(page.len(), last).to_string())
                .unwrap_or_default(),
            members: page.into_iter().map(|it| describe(set, it.0, self.with_details)).collect(),
        })
    }
}

impl Handler for GeoServiceScanRequest {
    type Response = GeoServiceScanResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::name("pattern", self.pattern())
    }

    fn effort(&self, context: &Context) -> Effort {
        let long_bytes = context.geo(&self.key).ok().flatten().map_or(0, GeoSet::long_name_bytes);
        scan_effort(self.limit, self.pattern.as_ref(), long_bytes.clamp(24, check::NAME_BYTES_MAX))
            * each_effort(context, &self.key, self.with_details)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let set = context.geo(&self.key)?;
        let Some((set, cursor)) = set.zip(self.cursor.try_into().ok()) else {
            return ready(GeoServiceScanResponse::default());
        };
        let is_wanted = glob::matcher(self.pattern.as_deref());
        let seen = set.scan_from(cursor).map(|(slot, it)| (slot, is_wanted(it.name())));
        let bytes_of = |&(slot, is_wanted): &(u32, bool)| {
            if is_wanted { reply_bytes(set, slot, self.with_details) } else { 0 }
        };
        let (page, next) = context.page(seen, scan_limit(self.limit), bytes_of);
        let wanted = page.into_iter().filter(|&(_, is_wanted)| is_wanted);
        ready(GeoServiceScanResponse {
            members: wanted.map(|(slot, _)| describe(set, slot, self.with_details)).collect(),
            cursor: next.map(|(slot, _)| slot.into()),
        })
    }
}
