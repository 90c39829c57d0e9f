package scenarios

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"fourfold"
	pb "fourfold/gen"
)

func workers(policy *pb.GroupPolicy) fourfold.ConsumerConfig {
	return fourfold.ConsumerConfig{
		Keys: []string{"jobs"}, Group: "workers", Name: "first", Create: &fourfold.GroupConfig{Start: "0", Policy: policy},
	}
}

// running is a consumer, and the "ID#delivery" of each entry that its handler has begun.
type running struct {
	w       *world
	started chan string
	cancel  context.CancelFunc
	done    chan error
}

func (w *world) consume(client *fourfold.Client, config fourfold.ConsumerConfig, handler fourfold.Handler) running {
	ctx, cancel := context.WithCancel(w.ctx)
	consumer := running{w, make(chan string, 10_000), cancel, make(chan error, 1)}
	go func() {
		consumer.done <- client.Consume(ctx, config, func(ctx context.Context, entry fourfold.Entry) error {
			consumer.started <- fmt.Sprintf("%s#%d", entry.Id, entry.Deliveries)
			return handler(ctx, entry)
		})
	}()
	return consumer
}

func (r running) expect(deliveries ...string) {
	r.w.t.Helper()
	for _, delivery := range deliveries {
		r.w.equal(receive(r.w, r.started), delivery)
	}
}

// stop also checks that the handler ran for nothing but what was expected.
func (r running) stop() {
	r.w.t.Helper()
	r.cancel()
	r.w.ok(receive(r.w, r.done))
	r.w.equal(len(r.started), 0)
}

func (w *world) pending() uint64 {
	w.t.Helper()
	summary, err := w.Stream.PendingSummary(w.ctx, &pb.PendingSummaryRequest{Key: "jobs", Group: "workers"})
	w.ok(err)
	return summary.GetPending()
}

func succeed(context.Context, fourfold.Entry) error { return nil }

func (w *world) after(gate <-chan struct{}) fourfold.Handler {
	return func(ctx context.Context, _ fourfold.Entry) error { w.await(gate); return ctx.Err() }
}

func TestHandlersRunUpToTheConcurrencyAndShareAcks(t *testing.T) {
	const total, concurrency = 96, 32
	w := newWorld(t)
	numbers := make([]int, total)
	for n := range numbers {
		numbers[n] = n + 1
	}
	w.add("jobs", numbers...)
	writes := func() uint64 {
		status, err := w.Admin.Status(w.ctx, &pb.StatusRequest{})
		w.ok(err)
		return status.GetAppliedIndex()
	}
	config, gate := workers(nil), make(chan struct{})
	config.Concurrency = concurrency
	consumer := w.consume(w.Client, config, w.after(gate))
	for range concurrency {
		receive(w, consumer.started)
	}
	before := writes()
	w.equal(len(consumer.started), 0)
	close(gate)
	for range total - concurrency {
		receive(w, consumer.started)
	}
	consumer.stop()
	w.equal(w.pending(), uint64(0))
	if made := writes() - before; made >= total {
		t.Fatalf("%d writes for %d entries", made, total)
	}
}

func TestFailuresBecomeDeadLetters(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1, 2, 3, 4)
	config := workers(&pb.GroupPolicy{MaxDeliveries: 3, DeadLetterKey: "dead"})
	consumer := w.consume(w.Client, config, func(_ context.Context, entry fourfold.Entry) error {
		switch entry.Text("n") {
		case "1":
			return errors.New("\xff" + strings.Repeat("拒", 400))
		case "2":
			return fmt.Errorf("billing: %w", fourfold.Fatal(errors.New("malformed")))
		case "3":
			panic("bug")
		}
		return nil
	})
	dead := map[string]string{}
	for letter, err := range w.Read(w.ctx, &pb.ReadRequest{Streams: fromStart("dead"), Limit: 3}) {
		w.ok(err)
		dead[letter.Text("n")] = letter.Text("dead_letter.deliveries") + " " + letter.Text("dead_letter.reason")
	}
	w.equal(dead, map[string]string{"1": "3 \uFFFD" + strings.Repeat("拒", 340), "2": "1 billing: malformed", "3": "3 panic: bug"})
	consumer.cancel()
	w.ok(receive(w, consumer.done))
	w.equal([]any{len(consumer.started), w.pending()}, []any{8, uint64(0)})
}

func TestARedeliveryThatOvertakesItsNackStillRuns(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1)
	secondEntry := make(chan struct{})
	client := w.intercepted(func(request any, send func() error) error {
		err := send()
		if _, ok := request.(*pb.NackRequest); ok {
			w.await(secondEntry)
		}
		return err
	})
	// With no policy and no deadline, nothing would bring back a delivery that was dropped.
	config := workers(nil)
	config.RetryDelay = time.Millisecond
	consumer := w.consume(client, config, func(_ context.Context, entry fourfold.Entry) error {
		if entry.Id == "1-0" && entry.Deliveries == 1 {
			return errors.New("busy")
		}
		return nil
	})
	consumer.expect("1-0#1")
	for redelivered := false; !redelivered; {
		list, err := w.Stream.ListPending(w.ctx, &pb.ListPendingRequest{Key: "jobs", Group: "workers"})
		w.ok(err)
		redelivered = list.Entries[0].GetDeliveries() == 2
	}
	w.add("jobs", 2)
	consumer.expect("2-0#1")
	close(secondEntry)
	consumer.expect("1-0#2")
	consumer.stop()
	w.equal(w.pending(), uint64(0))
}

func TestDeadlinesAreExtendedForRunningAndQueuedEntries(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1, 2)
	var extensions atomic.Int64
	pastTheDeadline := make(chan struct{})
	client := w.intercepted(func(request any, send func() error) error {
		if _, ok := request.(*pb.ExtendRequest); ok && extensions.Add(1) == 5 {
			close(pastTheDeadline)
		}
		return send()
	})
	config := workers(&pb.GroupPolicy{AckDeadline: durationpb.New(2 * time.Second)})
	slow := w.consume(client, config, w.after(pastTheDeadline))
	slow.expect("1-0#1")
	config.Name = "rival"
	rival := w.consume(w.Client, config, succeed)
	slow.expect("2-0#1")
	slow.stop()
	rival.stop()
	w.equal(w.pending(), uint64(0))
}

func TestShutdownFinishesRunningEntriesAndGivesBackTheRest(t *testing.T) {
	for name, policy := range map[string]*pb.GroupPolicy{"no policy": nil, "policy": {AckDeadline: durationpb.New(time.Hour)}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.add("jobs", 1, 2, 3)
			config, gate := workers(policy), make(chan struct{})
			first := w.consume(w.Client, config, w.after(gate))
			first.expect("1-0#1")
			first.cancel()

			config.Name = "second"
			second := w.consume(w.Client, config, succeed)
			close(gate)
			first.stop()
			second.expect("2-0#1", "3-0#1")
			second.stop()
			w.equal(w.pending(), uint64(0))
		})
	}
}

func TestDrainTimeoutInterruptsAHandler(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1)
	config := workers(nil)
	config.DrainTimeout = time.Millisecond
	stuck := w.consume(w.Client, config, func(ctx context.Context, _ fourfold.Entry) error { <-ctx.Done(); return ctx.Err() })
	stuck.expect("1-0#1")
	stuck.stop()

	config.Name = "second"
	second := w.consume(w.Client, config, succeed)
	second.expect("1-0#1")
	second.stop()
}

func TestAResentEntryDoesNotRunTwiceAtOnce(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1)
	gate := make(chan struct{})
	config := workers(nil)
	config.Concurrency = 4
	consumer := w.consume(w.Client, config, w.after(gate))
	consumer.expect("1-0#1")
	w.kill()
	w.start()
	// Entries that the consumer holds are resent before any new one.
	w.add("jobs", 2)
	consumer.expect("2-0#1")
	close(gate)
	consumer.stop()
	w.equal(w.pending(), uint64(0))
}

func TestADeletedEntryIsAcknowledgedUnseen(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1, 2)
	_, err := w.Stream.CreateGroup(w.ctx, &pb.CreateGroupRequest{Key: "jobs", Group: "workers", Start: "0"})
	w.ok(err)
	_, err = w.Stream.FetchGroup(w.ctx, &pb.FetchGroupRequest{Streams: []*pb.Cursor{{Key: "jobs"}}, Group: "workers", Consumer: "first"})
	w.ok(err)
	_, err = w.Stream.Delete(w.ctx, &pb.StreamServiceDeleteRequest{Key: "jobs", Ids: []string{"1-0"}})
	w.ok(err)

	consumer := w.consume(w.Client, workers(nil), succeed)
	consumer.expect("2-0#2")
	consumer.stop()
	w.equal(w.pending(), uint64(0))
}

func TestAMissingGroupEndsAConsumer(t *testing.T) {
	w := newWorld(t)
	config := workers(nil)
	config.Create = nil
	w.equal(fourfold.Reason(w.Consume(w.ctx, config, succeed)), "NOGROUP")
}
