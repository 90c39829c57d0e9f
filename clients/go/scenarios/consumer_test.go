package scenarios

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"fourfold"
	pb "fourfold/gen"
)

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
	config := workers(&pb.GroupPolicy{MaxDeliveries: 3, DeadLetterKey: "dead", Backoff: &pb.Backoff{Initial: durationpb.New(0)}})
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
	// With no policy and no claim, nothing would bring back a delivery that was dropped.
	config := w.bareWorkers()
	config.ClaimIdle = time.Hour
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
	var extensions atomic.Int64
	pastTheDeadline := make(chan struct{})
	client := w.intercepted(func(request any, send func() error) error {
		extend, ok := request.(*pb.ExtendRequest)
		if ok && slices.Contains(extend.Ids, "3-0") && extensions.Add(1) == 4 {
			close(pastTheDeadline)
		}
		return send()
	})
	// Four extensions outlast this deadline, and end before a queued entry is given back.
	config := workers(&pb.GroupPolicy{AckDeadline: durationpb.New(1200 * time.Millisecond)})
	slow := w.runOneAndQueueOne(client, config, pastTheDeadline)
	config.Name = "rival"
	rival := w.consume(w.Client, config, succeed)
	slow.expect("3-0#1")
	slow.stop()
	rival.stop()
	w.equal(w.pending(), uint64(0))
}

func TestShutdownFinishesRunningEntriesAndGivesBackTheRest(t *testing.T) {
	for name, group := range map[string]func(*world) fourfold.ConsumerConfig{
		"no policy": (*world).bareWorkers,
		"policy": func(*world) fourfold.ConsumerConfig {
			return workers(&pb.GroupPolicy{AckDeadline: durationpb.New(time.Hour)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			config, gate := group(w), make(chan struct{})
			config.ClaimIdle = time.Hour
			first := w.runOneAndQueueOne(w.Client, config, gate)
			first.cancel()

			config.Name = "second"
			second := w.consume(w.Client, config, succeed)
			close(gate)
			first.stop()
			second.expect("3-0#1")
			second.stop()
			w.equal(w.pending(), uint64(0))
		})
	}
}

func TestDrainTimeoutInterruptsAHandler(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1)
	config := w.bareWorkers()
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
	config := w.bareWorkers()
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
	config := w.bareWorkers()
	_, err := w.Stream.FetchGroup(w.ctx, &pb.FetchGroupRequest{Streams: []*pb.Cursor{{Key: "jobs"}}, Group: "workers", Consumer: "first"})
	w.ok(err)
	_, err = w.Stream.Delete(w.ctx, &pb.StreamServiceDeleteRequest{Key: "jobs", Ids: []string{"1-0"}})
	w.ok(err)

	consumer := w.consume(w.Client, config, succeed)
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
