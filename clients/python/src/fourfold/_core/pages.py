"""How each paged call goes on to its next page."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from google.protobuf.message import Message

from fourfold import v1


class _Paging(NamedTuple):
    service: str
    method: str
    items: str
    """The reply's list."""
    next: str
    """The reply's field that is set if there is more."""
    start: str
    """The request's field that takes it."""


_PAGINGS: dict[type[Message], _Paging] = {
    v1.RangeRequest: _Paging("stream", "Range", "entries", "next_id", "start"),
    v1.ListPendingRequest: _Paging("stream", "ListPending", "entries", "next_id", "start"),
    v1.ListDelayedRequest: _Paging("stream", "ListDelayed", "entries", "next_handle", "start"),
    v1.ListGroupsRequest: _Paging("stream", "ListGroups", "groups", "next_name", "start"),
    v1.ListConsumersRequest: _Paging("stream", "ListConsumers", "consumers", "next_name", "start"),
    v1.KeyServiceScanRequest: _Paging("key", "Scan", "keys", "cursor", "cursor"),
    v1.SearchRequest: _Paging("geo", "Search", "matches", "next_page_token", "page_token"),
    v1.ListRequest: _Paging("geo", "List", "members", "next_page_token", "page_token"),
    v1.GeoServiceScanRequest: _Paging("geo", "Scan", "members", "cursor", "cursor"),
    v1.ListFencesRequest: _Paging("geo", "ListFences", "fences", "next_name", "start"),
    v1.CountCellsRequest: _Paging("geo", "CountCells", "cells", "next_start", "start"),
    v1.ListIdsRequest: _Paging("bitmap", "ListIds", "ids", "next_start", "start"),
    v1.ListBitsRequest: _Paging("bitmap", "ListBits", "offsets", "next_start", "start"),
}


class Pager:
    def __init__(self, client: object, request: Message) -> None:
        paging = _PAGINGS.get(type(request))
        if paging is None:
            raise TypeError(f"{type(request).__name__} is not the request of a paged call")
        if isinstance(request, v1.RangeRequest) and request.reverse:
            paging = paging._replace(start="end")
        if isinstance(request, v1.ListBitsRequest) and request.id_map:
            paging = paging._replace(items="ids")
        stub = getattr(client, paging.service)
        self.call = getattr(stub, paging.method)
        self.request = copy.deepcopy(request)
        self.more = True
        self._paging = paging

    def turn(self, reply: Message) -> Sequence[Any]:
        """Gives a page's items, and makes `request` ask for the next page."""
        present = {field.name: value for field, value in reply.ListFields()}
        self.more = self._paging.next in present
        if self.more:
            setattr(self.request, self._paging.start, present[self._paging.next])
        items: Sequence[Any] = present.get(self._paging.items, ())
        return items
