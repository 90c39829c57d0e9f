package scenarios

import (
	"context"
	"fmt"

	"fourfold"
	pb "fourfold/gen"
)

func workers(policy *pb.GroupPolicy) fourfold.ConsumerConfig {
	return fourfold.ConsumerConfig{
		Keys: []string{"jobs"}, Group: "workers", Name: "first", Create: &fourfold.GroupConfig{Start: "0", Policy: policy},
	}
}

// bareWorkers creates the group with no policy, which a consumer never does.
func (w *world) bareWorkers() fourfold.ConsumerConfig {
	w.t.Helper()
	_, err := w.Stream.CreateGroup(w.ctx, &pb.CreateGroupRequest{Key: "jobs", Group: "workers", Start: "0", CreateStream: true})
	w.ok(err)
	config := workers(nil)
	config.Create = nil
	return config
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

// runOneAndQueueOne starts a consumer that runs 2-0 until the gate is closed, and holds 3-0 meanwhile.
func (w *world) runOneAndQueueOne(client *fourfold.Client, config fourfold.ConsumerConfig, gate <-chan struct{}) running {
	w.t.Helper()
	w.add("jobs", 1, 2, 3)
	consumer := w.consume(client, config, func(ctx context.Context, entry fourfold.Entry) error {
		// The server sends ahead only to a consumer that has acknowledged something lately.
		if entry.Id != "1-0" {
			w.await(gate)
		}
		return ctx.Err()
	})
	consumer.expect("1-0#1", "2-0#1")
	for held := false; !held; {
		list, err := w.Stream.ListPending(w.ctx, &pb.ListPendingRequest{Key: "jobs", Group: "workers", Start: "3-0"})
		w.ok(err)
		held = len(list.Entries) > 0
	}
	return consumer
}
