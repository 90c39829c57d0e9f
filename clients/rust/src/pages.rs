//! The items of paged calls, as streams.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use tonic::Status;

use crate::{Result, proto};

/// Every item of a paged call. A page is fetched when the one before it is used up, and an error
/// ends the stream.
#[must_use = "nothing is fetched until it is polled"]
pub struct Items<T>(BoxStream<'static, Result<T>>);

impl<T: Send + 'static> Items<T> {
    /// `fetch` gives a page's items, and the request for the next page if there is one.
    fn new<R, F>(first: R, mut fetch: impl FnMut(R) -> F + Send + 'static) -> Self
    where
        R: Send + 'static,
        F: Future<Output = Result<(Vec<T>, Option<R>)>> + Send + 'static,
    {
        let pages = stream::try_unfold(Some(first), move |request| {
            let page = request.map(&mut fetch);
            async move {
                match page {
                    Some(page) => page.await.map(Some),
                    None => Ok(None),
                }
            }
        });
        let items = pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten();
        Self(items.fuse().boxed())
    }

    /// Has one item: the error that refuses the request.
    fn invalid(message: &str) -> Self {
        Self(stream::iter([Err(Status::invalid_argument(message).into())]).boxed())
    }

    /// The next item, with no need for a `StreamExt`. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<T>> {
        self.0.next().await
    }
}

impl<T> Stream for Items<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl<T> fmt::Debug for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").finish_non_exhaustive()
    }
}

/// A reply's field that says where to go on, or that the list is complete.
trait Continuation<T> {
    fn place(self) -> Option<T>;
}

impl Continuation<String> for String {
    fn place(self) -> Option<String> {
        (!self.is_empty()).then_some(self)
    }
}

impl<T> Continuation<T> for Option<T> {
    fn place(self) -> Option<T> {
        self
    }
}

/// Each row has the new method, the call, the reply's items, the reply's continuation, and the
/// request's field that takes it.
macro_rules! paged {
    ($service:ident { $(
        $method:ident: $call:ident($request:ident) -> $items:ident: $item:ty,
            $next:ident => |$it:ident| $place:expr;
    )+ }) => {
        impl proto::$service<'_> { $(
            #[doc = concat!("The items of every page of [`", stringify!($call), "`](Self::", stringify!($call), ").")]
            pub fn $method(self, request: proto::$request) -> Items<$item> {
                let client = self.0.clone();
                Items::new(request, move |mut $it| {
                    let client = client.clone();
                    async move {
                        let page = proto::$service(&client).$call($it.clone()).await?;
                        let next = page.$next.place().map(|place| {
                            $place = place;
                            $it
                        });
                        Ok((page.$items, next))
                    }
                })
            }
        )+ }
    };
}

paged!(StreamService {
    range_items: range(RangeRequest) -> entries: proto::Entry,
        next_id => |it| *if it.reverse { &mut it.end } else { &mut it.start };
    list_pending_items: list_pending(ListPendingRequest) -> entries: proto::PendingEntry,
        next_id => |it| it.start;
    list_delayed_items: list_delayed(ListDelayedRequest) -> entries: proto::DelayedEntry,
        next_handle => |it| it.start;
    list_groups_items: list_groups(ListGroupsRequest) -> groups: proto::GroupInfo,
        next_name => |it| it.start;
    list_consumers_items: list_consumers(ListConsumersRequest) -> consumers: proto::ConsumerInfo,
        next_name => |it| it.start;
});

paged!(KeyService {
    scan_items: scan(KeyServiceScanRequest) -> keys: String,
        cursor => |it| it.cursor;
});

paged!(GeoService {
    search_items: search(SearchRequest) -> matches: proto::Match,
        next_page_token => |it| it.page_token;
    list_items: list(ListRequest) -> members: proto::Member,
        next_page_token => |it| it.page_token;
    scan_items: scan(GeoServiceScanRequest) -> members: proto::Member,
        cursor => |it| it.cursor;
    list_fences_items: list_fences(ListFencesRequest) -> fences: proto::Fence,
        next_name => |it| it.start;
    count_cells_items: count_cells(CountCellsRequest) -> cells: proto::CellCount,
        next_start => |it| it.start;
});

paged!(BitmapService {
    list_ids_items: list_ids(ListIdsRequest) -> ids: String,
        next_start => |it| it.start;
});

impl proto::BitmapService<'_> {
    /// The offsets of every page of [`list_bits`](Self::list_bits), for a request with no `id_map`.
    pub fn list_bits_items(self, request: proto::ListBitsRequest) -> Items<u64> {
        if !request.id_map.is_empty() {
            return Items::invalid("id_map is set, so use list_bit_ids_items, which gives IDs");
        }
        self.bit_items(request, |page| page.offsets)
    }

    /// The IDs of every page of [`list_bits`](Self::list_bits), for a request with an `id_map`. A set
    /// bit that has no ID is left out.
    pub fn list_bit_ids_items(self, request: proto::ListBitsRequest) -> Items<String> {
        if request.id_map.is_empty() {
            return Items::invalid("id_map is required to list bits by ID");
        }
        self.bit_items(request, |page| page.ids)
    }

    fn bit_items<T: Send + 'static>(
        self,
        request: proto::ListBitsRequest,
        items: fn(proto::ListBitsResponse) -> Vec<T>,
    ) -> Items<T> {
        let client = self.0.clone();
        Items::new(request, move |request| {
            let client = client.clone();
            async move {
                let page = client.bitmap().list_bits(request.clone()).await?;
                let next = page.next_start.map(|start| proto::ListBitsRequest { start, ..request });
                Ok((items(page), next))
            }
        })
    }
}
