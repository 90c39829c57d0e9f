package scenarios

import (
	"context"
	"testing"

	"fourfold"
	pb "fourfold/gen"
)

func TestAKilledServerLosesAndRepeatsNothing(t *testing.T) {
	const total = 3000
	w := newWorld(t)

	handled := make(chan string, 2*total)
	config := workers(nil)
	config.Concurrency = 8
	consumer := w.consume(w.Client, config, func(_ context.Context, entry fourfold.Entry) error {
		handled <- entry.Text("n")
		return nil
	})

	read := make(chan string, total)
	go func() {
		for event, err := range w.Read(w.ctx, &pb.ReadRequest{Streams: fromStart("jobs"), Limit: total}) {
			if err != nil {
				read <- err.Error()
				return
			}
			read <- event.Text("n")
		}
	}()

	// The small buffer keeps the loop level with the server, so that each kill meets calls in flight.
	producer := w.NewProducer(fourfold.ProducerConfig{BufferBytes: 16 << 10})
	var receipts []*fourfold.Receipt
	for n := range total {
		receipt, err := producer.Enqueue(w.ctx, "jobs", number(n))
		w.ok(err)
		receipts = append(receipts, receipt)
		if n == total/3 || n == 2*total/3 {
			w.kill()
			w.start()
		}
	}
	w.ok(producer.Close(w.ctx))

	stored := w.stored("jobs")
	w.equal(numbersOf(stored), upTo(total))
	for n, receipt := range receipts {
		id, err := receipt.Wait(w.ctx)
		w.ok(err)
		w.equal(id, stored[n].Id)
		w.equal(receive(w, read), stored[n].Text("n"))
	}
	for seen := map[string]bool{}; len(seen) < total; {
		seen[receive(w, handled)] = true
	}
	consumer.cancel()
	w.ok(receive(w, consumer.done))
	w.equal(w.pending(), uint64(0))
}
