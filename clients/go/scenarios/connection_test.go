package scenarios

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"fourfold"
	pb "fourfold/gen"
)

func TestABlockedFetchOutlastsProbesAndANewDial(t *testing.T) {
	w := newWorld(t)
	probed := make(chan struct{}, 100)
	var fetches, lengths atomic.Int64
	connections := make(chan *grpc.ClientConn, 2)
	client := w.connect(fourfold.Config{DialOptions: []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any,
			conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
		) error {
			switch request.(type) {
			case *healthpb.HealthCheckRequest:
				probed <- struct{}{}
			case *pb.FetchRequest:
				fetches.Add(1)
			case *pb.StreamServiceLengthRequest:
				connections <- conn
				if lengths.Add(1) == 1 {
					return status.Error(codes.Unavailable, "no quorum")
				}
			}
			return invoke(ctx, method, request, reply, conn, options...)
		}),
	}})
	fetched := make(chan error, 1)
	go func() {
		_, err := client.Stream.Fetch(w.ctx, &pb.FetchRequest{Streams: fromStart("log"), Block: durationpb.New(0)})
		fetched <- err
	}()
	receive(w, probed)
	_, err := client.Stream.Length(w.ctx, &pb.StreamServiceLengthRequest{Key: "log"})
	w.ok(err)
	old, fresh := receive(w, connections), receive(w, connections)
	w.equal(old == fresh, false)
	// By the third probe, a node that did not answer would have been left.
	receive(w, probed)
	receive(w, probed)

	w.add("log", 1)
	w.ok(receive(w, fetched))
	w.equal(fetches.Load(), int64(1))
	for state := old.GetState(); state != connectivity.Shutdown; state = old.GetState() {
		w.equal(old.WaitForStateChange(w.ctx, state), true)
	}
}

func TestCallsWithShortDeadlinesLeaveAFrozenNode(t *testing.T) {
	w, frozen := newWorld(t), newWorld(t)
	w.add("log", 1)
	client := w.connect(fourfold.Config{Addresses: []string{frozen.address, w.address}})
	request := &pb.StreamServiceLengthRequest{Key: "log"}
	_, err := client.Stream.Length(w.ctx, request)
	w.ok(err)
	w.ok(frozen.server.Process.Signal(syscall.SIGSTOP))

	for length := uint64(0); length != 1; {
		w.ok(w.ctx.Err())
		brief, cancel := context.WithTimeout(w.ctx, 200*time.Millisecond)
		reply, err := client.Stream.Length(brief, request)
		cancel()
		w.equal(err == nil || errors.Is(err, context.DeadlineExceeded), true)
		length = reply.GetLength()
	}
}
