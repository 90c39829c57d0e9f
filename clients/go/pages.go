package fourfold

import (
	"context"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "fourfold/gen"
)

// pages yields the items of a paged call, and fetches each page when the last is used up. It ends
// after an error. turn returns a page's items, and points the request at the next page if there is one.
func pages[Request, Page, Item any](
	ctx context.Context,
	call func(context.Context, *Request, ...grpc.CallOption) (*Page, error),
	first *Request,
	turn func(*Request, *Page) (items []Item, more bool),
) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		request := first
		for more := true; more; {
			page, err := call(ctx, request)
			if err != nil {
				var none Item
				yield(none, err)
				return
			}
			// The first request is the caller's, and gRPC may look at a later one after sending it.
			next := new(Request)
			proto.Merge(any(next).(proto.Message), any(request).(proto.Message))
			request = next
			var items []Item
			items, more = turn(request, page)
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

// Range yields the entries of Stream.Range, in either direction. Limit is the size of a page.
func (c *Client) Range(ctx context.Context, request *pb.RangeRequest) iter.Seq2[Entry, error] {
	return pages(ctx, c.Stream.Range, request, func(next *pb.RangeRequest, page *pb.RangeResponse) ([]Entry, bool) {
		if next.Reverse {
			next.End = page.NextId
		} else {
			next.Start = page.NextId
		}
		entries := make([]Entry, len(page.Entries))
		for i, entry := range page.Entries {
			entries[i] = Entry{next.Key, entry}
		}
		return entries, page.NextId != ""
	})
}

// ListPending yields the entries of Stream.ListPending. Limit is the size of a page.
func (c *Client) ListPending(ctx context.Context, request *pb.ListPendingRequest) iter.Seq2[*pb.PendingEntry, error] {
	return pages(ctx, c.Stream.ListPending, request, func(next *pb.ListPendingRequest, page *pb.ListPendingResponse) ([]*pb.PendingEntry, bool) {
		next.Start = page.NextId
		return page.Entries, page.NextId != ""
	})
}

// ListDelayed yields the entries of Stream.ListDelayed. Limit is the size of a page.
func (c *Client) ListDelayed(ctx context.Context, request *pb.ListDelayedRequest) iter.Seq2[*pb.DelayedEntry, error] {
	return pages(ctx, c.Stream.ListDelayed, request, func(next *pb.ListDelayedRequest, page *pb.ListDelayedResponse) ([]*pb.DelayedEntry, bool) {
		next.Start = page.NextHandle
		return page.Entries, page.NextHandle != ""
	})
}

// ListGroups yields the groups of Stream.ListGroups.
func (c *Client) ListGroups(ctx context.Context, request *pb.ListGroupsRequest) iter.Seq2[*pb.GroupInfo, error] {
	return pages(ctx, c.Stream.ListGroups, request, func(next *pb.ListGroupsRequest, page *pb.ListGroupsResponse) ([]*pb.GroupInfo, bool) {
		next.Start = page.GetNextName()
		return page.Groups, page.NextName != nil
	})
}

// ListConsumers yields the consumers of Stream.ListConsumers.
func (c *Client) ListConsumers(ctx context.Context, request *pb.ListConsumersRequest) iter.Seq2[*pb.ConsumerInfo, error] {
	return pages(ctx, c.Stream.ListConsumers, request, func(next *pb.ListConsumersRequest, page *pb.ListConsumersResponse) ([]*pb.ConsumerInfo, bool) {
		next.Start = page.GetNextName()
		return page.Consumers, page.NextName != nil
	})
}

// ScanKeys yields the keys of Key.Scan. Limit is how many each call looks at.
func (c *Client) ScanKeys(ctx context.Context, request *pb.KeyServiceScanRequest) iter.Seq2[string, error] {
	return pages(ctx, c.Key.Scan, request, func(next *pb.KeyServiceScanRequest, page *pb.KeyServiceScanResponse) ([]string, bool) {
		next.Cursor = page.GetCursor()
		return page.Keys, page.Cursor != nil
	})
}

// SearchMembers yields the matches of Geo.Search. Limit bounds them all, and not a page.
func (c *Client) SearchMembers(ctx context.Context, request *pb.SearchRequest) iter.Seq2[*pb.Match, error] {
	return pages(ctx, c.Geo.Search, request, func(next *pb.SearchRequest, page *pb.SearchResponse) ([]*pb.Match, bool) {
		next.PageToken = page.NextPageToken
		return page.Matches, page.NextPageToken != ""
	})
}

// ListMembers yields the members of Geo.List. Limit is the size of a page.
func (c *Client) ListMembers(ctx context.Context, request *pb.ListRequest) iter.Seq2[*pb.Member, error] {
	return pages(ctx, c.Geo.List, request, func(next *pb.ListRequest, page *pb.ListResponse) ([]*pb.Member, bool) {
		next.PageToken = page.NextPageToken
		return page.Members, page.NextPageToken != ""
	})
}

// ScanMembers yields the members of Geo.Scan. Limit is how many each call looks at.
func (c *Client) ScanMembers(ctx context.Context, request *pb.GeoServiceScanRequest) iter.Seq2[*pb.Member, error] {
	return pages(ctx, c.Geo.Scan, request, func(next *pb.GeoServiceScanRequest, page *pb.GeoServiceScanResponse) ([]*pb.Member, bool) {
		next.Cursor = page.GetCursor()
		return page.Members, page.Cursor != nil
	})
}

// ListFences yields the fences of Geo.ListFences.
func (c *Client) ListFences(ctx context.Context, request *pb.ListFencesRequest) iter.Seq2[*pb.Fence, error] {
	return pages(ctx, c.Geo.ListFences, request, func(next *pb.ListFencesRequest, page *pb.ListFencesResponse) ([]*pb.Fence, bool) {
		next.Start = page.GetNextName()
		return page.Fences, page.NextName != nil
	})
}

// CountCells yields the cells of Geo.CountCells.
func (c *Client) CountCells(ctx context.Context, request *pb.CountCellsRequest) iter.Seq2[*pb.CellCount, error] {
	return pages(ctx, c.Geo.CountCells, request, func(next *pb.CountCellsRequest, page *pb.CountCellsResponse) ([]*pb.CellCount, bool) {
		next.Start = page.GetNextStart()
		return page.Cells, page.NextStart != nil
	})
}

// ListBits yields the offsets of Bitmap.ListBits, for a request with no IdMap. Limit is the size of a page.
func (c *Client) ListBits(ctx context.Context, request *pb.ListBitsRequest) iter.Seq2[uint64, error] {
	if request.GetIdMap() != "" {
		return invalid[uint64]("id_map is set, so use ListBitIDs, which yields IDs")
	}
	return pages(ctx, c.Bitmap.ListBits, request, func(next *pb.ListBitsRequest, page *pb.ListBitsResponse) ([]uint64, bool) {
		next.Start = page.GetNextStart()
		return page.Offsets, page.NextStart != nil
	})
}

// ListBitIDs yields the IDs of Bitmap.ListBits, for a request with an IdMap. A set bit that has no ID is
// left out. Limit is the size of a page.
func (c *Client) ListBitIDs(ctx context.Context, request *pb.ListBitsRequest) iter.Seq2[string, error] {
	if request.GetIdMap() == "" {
		return invalid[string]("id_map is required to list bits by ID")
	}
	return pages(ctx, c.Bitmap.ListBits, request, func(next *pb.ListBitsRequest, page *pb.ListBitsResponse) ([]string, bool) {
		next.Start = page.GetNextStart()
		return page.Ids, page.NextStart != nil
	})
}

// ListIDs yields the IDs of Bitmap.ListIds. Limit is the size of a page.
func (c *Client) ListIDs(ctx context.Context, request *pb.ListIdsRequest) iter.Seq2[string, error] {
	return pages(ctx, c.Bitmap.ListIds, request, func(next *pb.ListIdsRequest, page *pb.ListIdsResponse) ([]string, bool) {
		next.Start = page.GetNextStart()
		return page.Ids, page.NextStart != nil
	})
}

// invalid yields only the error that refuses a request.
func invalid[Item any](message string) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var none Item
		yield(none, invalidArgument(message))
	}
}
