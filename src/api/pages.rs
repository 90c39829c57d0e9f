//! The reads whose pages join into one list, for Redis's commands, which have no pages.

use std::mem::take;

use super::command::Request;
use super::reply::Response;
use super::*;

/// What is left of a limit after a page, where 0 is no limit. `None` if it is used up.
fn spend<T>(limit: u64, page: &[T]) -> Option<u64> {
    if limit == 0 {
        return Some(0);
    }
    limit.checked_sub(page.len() as u64).filter(|&left| left > 0)
}

fn take_text(text: &mut String) -> Option<String> {
    Some(take(text)).filter(|it| !it.is_empty())
}

macro_rules! paged {
    ($($variant:ident, $items:ident, |$request:ident, $page:ident| $next:block)*) => {
        impl Command {
            pub fn has_pages(&self) -> bool {
                matches!(self.request, Some($(Request::$variant(_))|*))
            }

            /// The command for the next page, if there is one. `page` then looks like a last one.
            pub fn turn(&self, page: &mut Response) -> Option<Self> {
                match (self.request.as_ref()?, page) {
                    $((Request::$variant($request), Response::$variant($page)) => Some($next.into()),)*
                    _ => None,
                }
            }
        }

        impl Response {
            /// How many items a page has, or bytes.
            pub fn page_len(&self) -> usize {
                match self {
                    $(Self::$variant(page) => page.$items.len(),)*
                    _ => 0,
                }
            }

            pub fn append_page(&mut self, next: Self) {
                match (self, next) {
                    $((Self::$variant(page), Self::$variant(next)) => page.$items.extend(next.$items),)*
                    _ => {}
                }
            }
        }
    };
}

paged! {
    BitmapGetBytes, data, |request, page| {
        GetBytesRequest { start: page.next_start.take()? as i64, ..request.clone() }
    }
    BitmapListBits, offsets, |request, page| {
        let start = page.next_start.take()?;
        ListBitsRequest { start, limit: spend(request.limit, &page.offsets)?, ..request.clone() }
    }
    GeoSearch, matches, |request, page| {
        SearchRequest { page_token: take_text(&mut page.next_page_token)?, ..request.clone() }
    }
    GeoList, members, |request, page| {
        let page_token = take_text(&mut page.next_page_token)?;
        ListRequest { page_token, limit: spend(request.limit, &page.members)?, ..request.clone() }
    }
    StreamRange, entries, |request, page| {
        let next_id = take_text(&mut page.next_id)?;
        let limit = spend(request.limit, &page.entries)?;
        match request.reverse {
            false => RangeRequest { start: next_id, limit, ..request.clone() },
            true => RangeRequest { end: next_id, limit, ..request.clone() },
        }
    }
    StreamListPending, entries, |request, page| {
        let start = take_text(&mut page.next_id)?;
        ListPendingRequest { start, limit: spend(request.limit, &page.entries)?, ..request.clone() }
    }
    StreamListGroups, groups, |request, page| {
        ListGroupsRequest { start: page.next_name.take()?, ..request.clone() }
    }
    StreamListConsumers, consumers, |request, page| {
        ListConsumersRequest { start: page.next_name.take()?, ..request.clone() }
    }
}

impl Response {
    /// Whether more follows, which may also be for a limit in the request.
    pub fn is_partial(&self) -> bool {
        match self {
            Self::BitmapGetBytes(it) => it.next_start.is_some(),
            Self::BitmapListBits(it) => it.next_start.is_some(),
            Self::GeoSearch(SearchResponse { next_page_token: next, .. })
            | Self::GeoList(ListResponse { next_page_token: next, .. })
            | Self::StreamRange(RangeResponse { next_id: next, .. })
            | Self::StreamListPending(ListPendingResponse { next_id: next, .. }) => {
                !next.is_empty()
            }
            Self::StreamListGroups(it) => it.next_name.is_some(),
            Self::StreamListConsumers(it) => it.next_name.is_some(),
            _ => self.is_truncated(),
        }
    }

    /// Whether a read's reply was cut, and is of a kind whose pages do not join.
    pub fn is_truncated(&self) -> bool {
        match self {
            Self::StreamFetch(it) => it.truncated,
            Self::StreamInfo(it) => it.truncated,
            Self::StreamPendingSummary(it) => it.truncated,
            _ => false,
        }
    }
}
