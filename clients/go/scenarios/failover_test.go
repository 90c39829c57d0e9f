package scenarios

import (
	"net"
	"path"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"fourfold"
	pb "fourfold/gen"
)

// refusing starts a node that answers every call with UNAVAILABLE and the reason. It reports the
// method of each of the user's calls, and its fourfold-read header if it had one.
func (w *world) refusing(reason string) (string, chan string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.ok(err)
	calls, refusal := make(chan string, 100), w.withReason(codes.Unavailable, reason)
	node := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		header := metadata.ValueFromIncomingContext(stream.Context(), "fourfold-read")
		if method != pb.ClusterService_ListPartitions_FullMethodName {
			calls <- strings.Join(append([]string{path.Base(method)}, header...), " ")
		}
		return refusal
	}))
	go node.Serve(listener)
	w.t.Cleanup(node.Stop)
	return listener.Addr().String(), calls
}

func TestEveryPartPassesOverARefusingNodeAndADeadOne(t *testing.T) {
	for _, reason := range []string{"NO_QUORUM", "SHUTTING_DOWN"} {
		t.Run(reason, func(t *testing.T) {
			w, dead := newWorld(t), newWorld(t)
			refusing, calls := w.refusing(reason)
			dead.kill()
			fresh := func(local bool) *fourfold.Client {
				return w.connect(fourfold.Config{Addresses: []string{refusing, dead.address, w.address}, LocalReads: local})
			}

			_, err := fresh(false).Bitmap.SetBytes(w.ctx, &pb.SetBytesRequest{Key: "k", Data: []byte("v")})
			w.ok(err)
			export, err := fresh(true).Bitmap.Export(w.ctx, &pb.ExportRequest{Key: "k"})
			w.ok(err)
			frame, err := export.Recv()
			w.ok(err)
			w.equal(frame.Data, []byte("v"))

			id, err := fresh(false).NewProducer(fourfold.ProducerConfig{}).Send(w.ctx, "jobs", number(0))
			w.ok(err)
			w.equal(w.readAll(fresh(true), &pb.ReadRequest{Streams: fromStart("jobs"), Limit: 1}), []string{id})

			consumer := w.consume(fresh(false), w.bareWorkers(), succeed)
			consumer.expect(id + "#1")
			consumer.stop()
			w.equal(w.pending(), uint64(0))

			for _, call := range []string{"SetBytes", "Export local", "Add", "Read local", "ListGroups"} {
				w.equal(receive(w, calls), call)
			}
			w.equal(len(calls), 0)
		})
	}
}

func TestASilentNodeIsLeft(t *testing.T) {
	w, silent := newWorld(t), newWorld(t)
	w.add("log", 1)
	// The first node has nothing to send, and its heartbeat comes later than the timeout.
	client := w.connect(fourfold.Config{Addresses: []string{silent.address, w.address}, SilenceTimeout: time.Second})
	w.equal(w.readAll(client, &pb.ReadRequest{Streams: fromStart("log"), Limit: 1}), []string{"1-0"})
}
