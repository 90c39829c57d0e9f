package scenarios

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"fourfold"
	pb "fourfold/gen"
)

// logLines is a log that a test can wait on.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func (w *world) logged() (*fourfold.Client, logLines) {
	log := make(logLines, 1000)
	return w.connect(fourfold.Config{Logger: slog.New(slog.NewTextHandler(log, nil))}), log
}

func (w *world) awaitLine(log logLines, part string) {
	w.t.Helper()
	for !strings.Contains(receive(w, log), part) {
	}
}

func TestAnOverdueHandlerIsCancelledAndItsResultIgnored(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1)
	config := workers(&pb.GroupPolicy{MaxDeliveries: 1, DeadLetterKey: "dead"})
	config.MaxHandlingTime = 50 * time.Millisecond
	causes := make(chan error, 1)
	consumer := w.consume(w.Client, config, func(ctx context.Context, _ fourfold.Entry) error {
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return nil
	})
	consumer.expect("1-0#1")
	w.equal(receive(w, causes).Error(), "the handler ran for over 50ms")
	consumer.stop()
	letters := w.stored("dead")
	w.equal(len(letters), 1)
	w.equal(letters[0].Text("dead_letter.reason"), "the handler ran for over 50ms")
}

func TestAConsumerReadsAgainWhenAStuckHandlerReturns(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1, 2)
	client, log := w.logged()
	config, gate := workers(nil), make(chan struct{})
	config.MaxHandlingTime, config.RetryDelay = time.Second, time.Hour
	consumer := w.consume(client, config, func(context.Context, fourfold.Entry) error {
		w.await(gate)
		return nil
	})
	consumer.expect("1-0#1")
	w.awaitLine(log, "every handler is stuck")
	close(gate)
	consumer.expect("2-0#1")
	consumer.stop()
	// The first entry's late success has not acknowledged it.
	w.equal(w.pending(), uint64(1))
}

func TestAPolicyIsComparedAsTheServerKeepsIt(t *testing.T) {
	w := newWorld(t)
	client, log := w.logged()
	backoff := &pb.Backoff{Initial: durationpb.New(1500 * time.Microsecond)}
	config := workers(&pb.GroupPolicy{Backoff: backoff})
	run := func(n int) {
		w.add("jobs", n)
		consumer := w.consume(client, config, succeed)
		receive(w, consumer.started)
		consumer.stop()
	}
	run(1)
	run(2)
	w.equal(len(log), 0)

	backoff.Max = durationpb.New(time.Hour)
	run(3)
	w.equal(len(log), 1)
	w.awaitLine(log, `differences="backoff.max is 1h0m0s in code and `)
}
