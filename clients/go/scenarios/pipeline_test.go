package scenarios

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"fourfold"
	pb "fourfold/gen"
)

func appendOf(key string, field *pb.Field) *pb.StreamServiceAddRequest {
	return &pb.StreamServiceAddRequest{Key: key, Entries: []*pb.NewEntry{{Fields: []*pb.Field{field}}}}
}

func TestOnlyOrdinaryCallsShareThePipeline(t *testing.T) {
	w := newWorld(t)
	var own []string
	client := w.connect(fourfold.Config{Pipelining: true, DialOptions: []grpc.DialOption{
		interceptor(func(request any, send func() error) error {
			own = append(own, string(proto.MessageName(request.(proto.Message)).Name()))
			return send()
		}),
	}})
	id, err := client.NewProducer(fourfold.ProducerConfig{}).Send(w.ctx, "log", number(0))
	w.ok(err)
	fetched, err := client.Stream.Fetch(w.ctx, &pb.FetchRequest{Streams: fromStart("log")})
	w.ok(err)
	w.equal(fetched.Batches[0].Entries[0].Id, id)
	w.equal(len(own), 0)

	_, err = client.Stream.Fetch(w.ctx, &pb.FetchRequest{Streams: fromStart("log"), Block: durationpb.New(0)})
	w.ok(err)
	_, err = client.Stream.Add(w.ctx, appendOf("log", fourfold.Binary("large", make([]byte, 17<<10))))
	w.ok(err)
	_, err = client.Stream.Info(metadata.AppendToOutgoingContext(w.ctx, "trace", "1"), &pb.InfoRequest{Key: "log"})
	w.ok(err)
	_, err = client.Stream.Range(w.ctx, &pb.RangeRequest{Key: "log"}, grpc.Header(&metadata.MD{}))
	w.ok(err)
	state, err := client.Admin.Status(w.ctx, &pb.StatusRequest{})
	w.ok(err)
	w.equal(state.GetSubscriptions(), uint64(1))
	w.equal(own, []string{"FetchRequest", "StreamServiceAddRequest", "InfoRequest", "RangeRequest", "StatusRequest"})
}

func TestPipelinedErrorsAreThoseOfPlainCalls(t *testing.T) {
	w := newWorld(t)
	w.add("log", 1)
	client := w.connect(fourfold.Config{Pipelining: true})
	for key, reason := range map[string]string{"log": "WRONGTYPE", "\xff": "INVALID_ARGUMENT"} {
		_, plain := w.Bitmap.SetBit(w.ctx, &pb.SetBitRequest{Key: key})
		_, pipelined := client.Bitmap.SetBit(w.ctx, &pb.SetBitRequest{Key: key})
		w.equal(fourfold.Reason(pipelined), reason)
		w.equal(pipelined.Error(), plain.Error())
		w.equal(proto.Equal(status.Convert(pipelined).Proto(), status.Convert(plain).Proto()), true)
	}
}

func TestPipelinedWritesAreAppliedOnceThroughAKill(t *testing.T) {
	// More than the pipeline has places for.
	const callers, each = 1500, 4
	w := newWorld(t)
	client := w.connect(fourfold.Config{Pipelining: true})
	ids := make([]string, callers*each)
	progress := make(chan struct{}, len(ids))
	var group errgroup.Group
	for caller := range callers {
		group.Go(func() error {
			for n := caller * each; n < (caller+1)*each; n++ {
				reply, err := client.Stream.Add(w.ctx, appendOf("log", number(n)))
				if err != nil {
					return err
				}
				ids[n] = reply.Ids[0]
				progress <- struct{}{}
			}
			return nil
		})
	}
	for range callers {
		receive(w, progress)
	}
	w.kill()
	w.start()
	w.ok(group.Wait())

	stored := w.stored("log")
	w.equal(len(stored), len(ids))
	for _, entry := range stored {
		n, err := strconv.Atoi(entry.Text("n"))
		w.ok(err)
		w.equal(entry.Id, ids[n])
	}
}

// scriptedNode hands each pipeline to the test, and ends it with what the test sends to end.
type scriptedNode struct {
	pb.UnimplementedBatchServiceServer
	streams chan pb.BatchService_PipelineServer
	end     chan error
}

func (n *scriptedNode) Pipeline(stream pb.BatchService_PipelineServer) error {
	n.streams <- stream
	select {
	case err := <-n.end:
		return err
	case <-stream.Context().Done():
		return nil
	}
}

func (w *world) scripted(config fourfold.Config) (*scriptedNode, *fourfold.Client) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.ok(err)
	node := &scriptedNode{streams: make(chan pb.BatchService_PipelineServer, 10), end: make(chan error)}
	server := grpc.NewServer()
	pb.RegisterBatchServiceServer(server, node)
	go server.Serve(listener)
	w.t.Cleanup(server.Stop)
	config.Addresses, config.Pipelining = []string{listener.Addr().String()}, true
	return node, w.connect(config)
}

func startAppend(ctx context.Context, client *fourfold.Client) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		_, err := client.Stream.Add(ctx, appendOf("log", number(0)))
		outcome <- err
	}()
	return outcome
}

func (w *world) nextCommand(stream pb.BatchService_PipelineServer) *pb.TaggedCommand {
	frame, err := stream.Recv()
	w.ok(err)
	w.equal(len(frame.Commands), 1)
	return frame.Commands[0]
}

func (w *world) answer(stream pb.BatchService_PipelineServer, tag uint64, reply *pb.Reply) {
	w.ok(stream.Send(&pb.PipelineResponse{Results: []*pb.TaggedReply{{Tag: tag, Reply: reply}}}))
}

var added = &pb.Reply{Response: &pb.Reply_StreamAdd{StreamAdd: &pb.StreamServiceAddResponse{}}}

func TestACommandIsRetriedAfterItsStreamButNotAfterAnUnknownReply(t *testing.T) {
	w := newWorld(t)
	node, client := w.scripted(fourfold.Config{Token: "secret", LocalReads: true})
	outcome := startAppend(w.ctx, client)
	first := w.nextCommand(receive(w, node.streams))
	w.equal(first.Command.GetStreamAdd().RequestId != "", true)
	w.equal(first.Timeout.AsDuration() > 0 && first.Timeout.AsDuration() < time.Minute, true)
	node.end <- nil

	stream := receive(w, node.streams)
	w.equal(metadata.ValueFromIncomingContext(stream.Context(), "authorization"), []string{"Bearer secret"})
	w.equal(metadata.ValueFromIncomingContext(stream.Context(), "fourfold-read"), []string{"local"})
	second := w.nextCommand(stream)
	w.equal(proto.Equal(second.Command, first.Command), true)
	w.answer(stream, second.Tag, &pb.Reply{})
	w.equal(status.Code(receive(w, outcome)), codes.DataLoss)
}

func TestAbandonedCommandsKeepTheirPlaces(t *testing.T) {
	w := newWorld(t)
	node, client := w.scripted(fourfold.Config{})
	ctx, cancel := context.WithCancel(w.ctx)
	var outcomes []<-chan error
	for range 1024 {
		outcomes = append(outcomes, startAppend(ctx, client))
	}
	stream := receive(w, node.streams)
	var commands []*pb.TaggedCommand
	for len(commands) < len(outcomes) {
		frame, err := stream.Recv()
		w.ok(err)
		commands = append(commands, frame.Commands...)
	}
	cancel()
	for _, outcome := range outcomes {
		w.equal(errors.Is(receive(w, outcome), context.Canceled), true)
	}

	brief, cancel := context.WithTimeout(w.ctx, 50*time.Millisecond)
	defer cancel()
	_, err := client.Key.Exists(brief, &pb.ExistsRequest{})
	w.equal(errors.Is(err, context.DeadlineExceeded), true)
	outcome := startAppend(w.ctx, client)
	w.answer(stream, commands[0].Tag, added)
	next := w.nextCommand(stream)
	w.equal(next.Command.GetStreamAdd().GetKey(), "log")
	w.answer(stream, next.Tag, added)
	w.ok(receive(w, outcome))
}

// awaitNoPipeline polls, since nothing tells of a goroutine's end.
func (w *world) awaitNoPipeline() {
	stacks := make([]byte, 1<<20)
	for strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "fourfold.(*pipeline)") {
		w.ok(w.ctx.Err())
		runtime.Gosched()
	}
}

func TestAnIdlePipelineIsReopenedQuietlyAndClosingEndsIt(t *testing.T) {
	w := newWorld(t)
	var log strings.Builder
	node, client := w.scripted(fourfold.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	outcome := startAppend(w.ctx, client)
	stream := receive(w, node.streams)
	w.answer(stream, w.nextCommand(stream).Tag, added)
	w.ok(receive(w, outcome))
	node.end <- status.Error(codes.Unavailable, "stopping")
	w.awaitNoPipeline()

	outcome = startAppend(w.ctx, client)
	stream = receive(w, node.streams)
	w.nextCommand(stream)
	w.ok(client.Close())
	w.equal(status.Code(receive(w, outcome)), codes.Canceled)
	receive(w, stream.Context().Done())
	w.awaitNoPipeline()
	w.equal(log.String(), "")
}
