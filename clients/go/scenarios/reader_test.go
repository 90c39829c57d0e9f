package scenarios

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"fourfold"
	pb "fourfold/gen"
)

func fromStart(key string) []*pb.Cursor { return []*pb.Cursor{{Key: key, After: "0"}} }

func (w *world) readAll(client *fourfold.Client, request *pb.ReadRequest) (events []string) {
	w.t.Helper()
	for event, err := range client.Read(w.ctx, request) {
		w.ok(err)
		if event.IsGap() {
			events = append(events, "gap through "+event.TrimmedThrough)
		} else {
			events = append(events, event.Id)
		}
	}
	return events
}

// onOpen runs before each stream is opened, with a count that starts at 1.
func onOpen(action func(count int64)) grpc.DialOption {
	var count atomic.Int64
	return grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn,
		method string, open grpc.Streamer, options ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		action(count.Add(1))
		return open(ctx, desc, conn, method, options...)
	})
}

func TestAReaderReportsAGap(t *testing.T) {
	w := newWorld(t)
	w.add("log", 1, 2, 3, 4)
	_, err := w.Stream.Trim(w.ctx, &pb.TrimRequest{Key: "log", Trim: &pb.TrimRule{Threshold: &pb.TrimRule_MaxLength{MaxLength: 1}}})
	w.ok(err)
	w.equal(w.readAll(w.Client, &pb.ReadRequest{Streams: []*pb.Cursor{{Key: "log", After: "1-0"}}, Limit: 1}),
		[]string{"gap through 3-0", "4-0"})
}

func TestASilentStreamIsResumedFromItsCursor(t *testing.T) {
	w := newWorld(t)
	w.add("log", 1)
	client := w.connect(fourfold.Config{SilenceTimeout: time.Second, DialOptions: []grpc.DialOption{
		onOpen(func(count int64) {
			if count == 2 {
				w.add("log", 2, 3, 4)
			}
		}),
	}})
	w.equal(w.readAll(client, &pb.ReadRequest{Streams: fromStart("log"), Limit: 3}), []string{"1-0", "2-0", "3-0"})
}

func TestTimeInTheLoopBodyIsNotSilence(t *testing.T) {
	const silence = time.Second
	w := newWorld(t)
	w.add("log", 1)
	var opened, openedByFirstEntry int64
	client := w.connect(fourfold.Config{SilenceTimeout: silence, DialOptions: []grpc.DialOption{
		onOpen(func(count int64) { opened = count }),
	}})
	for event, err := range client.Read(w.ctx, &pb.ReadRequest{Streams: fromStart("log")}) {
		w.ok(err)
		if event.Id == "2-0" {
			break
		}
		openedByFirstEntry = opened
		time.Sleep(silence * 3 / 2) // The slow work under test.
		w.add("log", 2)
	}
	w.equal(opened, openedByFirstEntry)
}

func TestAReaderEndsWithAnErrorThatNoRetryCures(t *testing.T) {
	w := newWorld(t)
	_, err := w.Bitmap.SetBit(w.ctx, &pb.SetBitRequest{Key: "bits"})
	w.ok(err)
	var reasons []string
	for _, key := range []string{"bits", "\xff"} {
		for _, err := range w.Read(w.ctx, &pb.ReadRequest{Streams: fromStart(key)}) {
			reasons = append(reasons, fourfold.Reason(err))
		}
	}
	w.equal(reasons, []string{"WRONGTYPE", "INVALID_ARGUMENT"})
}

func TestAWideReaderResumesEveryStream(t *testing.T) {
	w := newWorld(t)
	w.add("s1", 1)
	request := &pb.ReadRequest{Streams: fromStart("s1"), Limit: 5}
	w.add("s2", 1)
	for n := 2; n <= 500; n++ {
		request.Streams = append(request.Streams, &pb.Cursor{Key: "s" + strconv.Itoa(n), After: "$"})
	}
	var seen []string
	for event, err := range w.Read(w.ctx, request) {
		w.ok(err)
		switch seen = append(seen, event.Key+" "+event.Id); len(seen) {
		case 1:
			w.add("s300", 1)
		case 2:
			// The last frame had the cursor of none of these.
			w.kill()
			w.start()
			w.add("s1", 2)
			w.add("s2", 2)
			w.add("s500", 1)
		}
	}
	slices.Sort(seen)
	w.equal(seen, []string{"s1 1-0", "s1 2-0", "s2 2-0", "s300 1-0", "s500 1-0"})
}
