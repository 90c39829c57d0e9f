//! Commands over gRPC. Redis's replies have no pages, so those that do are joined here.

use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::*;
use crate::engine::validate;
use crate::grpc::{REPLY_BYTES, Remote};
use crate::redis::Backend;

impl Backend for Remote {
    fn check(&self, command: &Command) -> Result<()> {
        validate(command, REPLY_BYTES)
    }

    async fn execute(&self, command: Command) -> Result<Response> {
        let response = match command.request {
            Some(Request::BitmapGetBytes(it)) => Response::BitmapGetBytes(join(self, it).await?),
            Some(Request::GeoSearch(it)) => Response::GeoSearch(join(self, it).await?),
            Some(Request::GeoList(it)) => Response::GeoList(join(self, it).await?),
            Some(Request::StreamRange(it)) => Response::StreamRange(join(self, it).await?),
            Some(Request::StreamListPending(it)) => {
                Response::StreamListPending(join(self, it).await?)
            }
            Some(Request::StreamListGroups(it)) => {
                Response::StreamListGroups(join(self, it).await?)
            }
            Some(Request::StreamListConsumers(it)) => {
                Response::StreamListConsumers(join(self, it).await?)
            }
            _ => Self::execute(self, command).await?,
        };
        if let Response::StreamFetch(FetchResponse { truncated: true, .. })
        | Response::StreamFetchGroup(FetchGroupResponse { truncated: true, .. })
        | Response::StreamClaim(ClaimResponse { untried: 1.., .. }) = response
        {
            eprintln!("note: this reply was cut near 1 MiB, and more entries remain");
        }
        Ok(response)
    }

    async fn execute_all(&self, commands: Vec<Command>) -> Result<ExecuteResponse> {
        self.execute_batch(commands).await
    }

    async fn status(&self) -> Result<StatusResponse> {
        self.unary("AdminService/Status", StatusRequest {}).await
    }
}

trait Paged: Call + Clone {
    type Item;

    fn items(page: &mut Self::Response) -> &mut Vec<Self::Item>;

    /// Makes this the request for the next page. `None` if there is none.
    fn turn(&mut self, page: &Self::Response) -> Option<()>;
}

async fn join<C: Paged>(remote: &Remote, mut request: C) -> Result<C::Response> {
    let mut items = Vec::new();
    loop {
        let mut page = remote.call(request.clone()).await?;
        let is_last = request.turn(&page).is_none();
        items.append(C::items(&mut page));
        if is_last {
            *C::items(&mut page) = items;
            return Ok(page);
        }
    }
}

/// Takes a page from a limit, where 0 is none. `None` if that uses it up.
fn spend<T>(limit: &mut u64, page: &[T]) -> Option<()> {
    if *limit > 0 {
        *limit = limit.checked_sub(page.len() as u64).filter(|&left| left > 0)?;
    }
    Some(())
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

macro_rules! paged {
    ($($type:ident, $items:ident: $item:ty, |$request:ident, $page:ident| $turn:block)*) => {$(
        impl Paged for $type {
            type Item = $item;

            fn items(page: &mut Self::Response) -> &mut Vec<$item> {
                &mut page.$items
            }

            fn turn(&mut self, $page: &Self::Response) -> Option<()> {
                let $request = self;
                $turn
                Some(())
            }
        }
    )*};
}

paged! {
    GetBytesRequest, data: u8, |request, page| {
        request.start = page.next_start? as i64;
    }
    SearchRequest, matches: Match, |request, page| {
        request.page_token = unless_empty(&page.next_page_token)?;
    }
    ListRequest, members: Member, |request, page| {
        request.page_token = unless_empty(&page.next_page_token)?;
        spend(&mut request.limit, &page.members)?;
    }
    RangeRequest, entries: Entry, |request, page| {
        let near_end = if request.reverse { &mut request.end } else { &mut request.start };
        *near_end = unless_empty(&page.next_id)?;
        spend(&mut request.limit, &page.entries)?;
    }
    ListPendingRequest, entries: PendingEntry, |request, page| {
        request.start = unless_empty(&page.next_id)?;
        spend(&mut request.limit, &page.entries)?;
    }
    ListGroupsRequest, groups: GroupInfo, |request, page| {
        request.start = page.next_name.clone()?;
    }
    ListConsumersRequest, consumers: ConsumerInfo, |request, page| {
        request.start = page.next_name.clone()?;
    }
}
