package fourfold

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "fourfold/gen"
)

const defaultClaimIdle = 30 * time.Second

// terms are what one ReadGroup call runs under.
type terms struct {
	// By key. A group with no policy has nil.
	policies map[string]*pb.GroupPolicy
	// Zero if the call claims nothing.
	claimIdle time.Duration
}

// groupReader makes a consumer's ReadGroup calls, one at a time.
type groupReader struct {
	*consumer
	// The policies of the groups that it has just created, which the first call need not read.
	created map[string]*pb.GroupPolicy
	// Whether it has compared the groups' policies with the code's.
	compared bool
	// Whether any call has received a frame.
	resumes bool
}

// read reports each call's terms before its frames. It returns nil when ctx ends.
func (r *groupReader) read(ctx context.Context, frames chan<- *pb.ReadGroupResponse, report func(terms)) error {
	err := subscription[pb.ReadGroupResponse]{
		client: r.client,
		key:    firstKey(r.request(terms{})),
		open: func(ctx context.Context, option grpc.CallOption) (grpc.ServerStreamingClient[pb.ReadGroupResponse], error) {
			terms, err := r.readTerms(ctx)
			if err != nil {
				return nil, err
			}
			report(terms)
			return r.client.Stream.ReadGroup(ctx, r.request(terms), option)
		},
		take: func(frame *pb.ReadGroupResponse) bool {
			r.resumes = true
			select {
			case frames <- frame:
				return true
			case <-ctx.Done():
				return false
			}
		},
	}.run(ctx)
	// gRPC can report a deadline a moment before the context does.
	if deadline, ok := ctx.Deadline(); ctx.Err() != nil || ok && !time.Now().Before(deadline) {
		return nil
	}
	return err
}

func (r *groupReader) readTerms(ctx context.Context) (terms, error) {
	found := terms{policies: map[string]*pb.GroupPolicy{}, claimIdle: r.ClaimIdle}
	for _, key := range r.Keys {
		policy, known := r.created[key]
		if !known {
			var err error
			if policy, err = r.readPolicy(ctx, key); err != nil {
				return terms{}, err
			}
		}
		found.policies[key] = policy
		// Nothing else would bring back the entries of a consumer that is gone.
		if policy.GetAckDeadline().AsDuration() == 0 && r.ClaimIdle == 0 {
			found.claimIdle = defaultClaimIdle
		}
	}
	if !r.compared {
		for _, key := range r.Keys {
			r.warnOfDifferences(key, found.policies[key])
		}
	}
	r.created, r.compared = nil, true
	return found, nil
}

func (r *groupReader) request(terms terms) *pb.ReadGroupRequest {
	request := &pb.ReadGroupRequest{
		Keys: r.Keys, Group: r.Group, Consumer: r.Name, Resumes: r.resumes, OnlyMovedCursors: true,
		MinInFlight: uint64(min(r.Concurrency, r.MaxInFlight)), MaxInFlight: uint64(r.MaxInFlight),
	}
	if terms.claimIdle > 0 {
		request.ClaimIdle = durationpb.New(terms.claimIdle)
	}
	return request
}
