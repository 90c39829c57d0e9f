package fourfold

import (
	"context"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "fourfold/gen"
)

// Event is an entry, or a gap in the stream Key, which has no entry.
type Event struct {
	Entry
	// TrimmedThrough marks a gap: entries up to this ID were removed before they could be read.
	TrimmedThrough string
}

// IsGap says whether the event reports a gap in place of an entry.
func (e Event) IsGap() bool { return e.TrimmedThrough != "" }

// Read follows streams, and reconnects with no skip or repeat for as long as ctx lasts. The sequence
// ends at the request's Limit or IdleTimeout, or with one error: ctx's, or one that a retry cannot
// cure. Nothing is sent, and "$" is not resolved, until the iteration starts.
func (c *Client) Read(ctx context.Context, request *pb.ReadRequest) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		rest := &pb.ReadRequest{}
		proto.Merge(rest, request)
		rest.OnlyMovedCursors = true
		cursors := make(map[string]*pb.Cursor, len(rest.Streams))
		for _, cursor := range rest.Streams {
			cursors[cursor.Key] = cursor
		}
		err := subscription[pb.ReadResponse]{
			client: c,
			key:    firstKey(rest),
			open: func(ctx context.Context, option grpc.CallOption) (grpc.ServerStreamingClient[pb.ReadResponse], error) {
				// gRPC may look at a message after sending it, and rest keeps changing.
				return c.Stream.Read(ctx, proto.CloneOf(rest), option)
			},
			take: func(frame *pb.ReadResponse) bool {
				for _, moved := range frame.Cursors {
					if cursor, ok := cursors[moved.Key]; ok {
						cursor.After = moved.After
					}
				}
				for _, batch := range frame.Batches {
					if !yieldBatch(batch, yield) {
						return false
					}
					if rest.Limit > 0 {
						rest.Limit -= min(rest.Limit, uint64(len(batch.Entries)))
						if rest.Limit == 0 {
							return false
						}
					}
				}
				return true
			},
		}.run(ctx)
		if err != nil {
			yield(Event{}, err)
		}
	}
}

func yieldBatch(batch *pb.EntryBatch, yield func(Event, error) bool) bool {
	gap := Event{Entry: Entry{Key: batch.Key}, TrimmedThrough: batch.TrimmedThrough}
	if gap.IsGap() && !yield(gap, nil) {
		return false
	}
	for _, entry := range batch.Entries {
		if !yield(Event{Entry: Entry{batch.Key, entry}}, nil) {
			return false
		}
	}
	return true
}
