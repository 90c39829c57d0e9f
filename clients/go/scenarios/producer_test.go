package scenarios

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"fourfold"
	pb "fourfold/gen"
)

// gatedProducer holds every Add until the gate is closed, and reports each one's size first.
func (w *world) gatedProducer(config fourfold.ProducerConfig) (*fourfold.Producer, chan struct{}, chan int) {
	gate, sizes := make(chan struct{}), make(chan int, 100)
	return w.intercepted(func(request any, send func() error) error {
		sizes <- len(request.(*pb.StreamServiceAddRequest).Entries)
		w.await(gate)
		return send()
	}).NewProducer(config), gate, sizes
}

func (w *world) enqueue(producer *fourfold.Producer, fields ...*pb.Field) *fourfold.Receipt {
	w.t.Helper()
	receipt, err := producer.Enqueue(w.ctx, "log", fields...)
	w.ok(err)
	return receipt
}

func TestWhatArrivesDuringACallIsTheNextBatch(t *testing.T) {
	w := newWorld(t)
	producer, gate, sizes := w.gatedProducer(fourfold.ProducerConfig{})
	receipts := []*fourfold.Receipt{w.enqueue(producer, number(0))}
	w.equal(receive(w, sizes), 1)
	for n := 1; n <= 1200; n++ {
		receipts = append(receipts, w.enqueue(producer, number(n)))
	}
	close(gate)
	w.ok(producer.Close(w.ctx))

	stored := w.stored("log")
	w.equal(numbersOf(stored), upTo(1201))
	w.equal([]int{receive(w, sizes), receive(w, sizes)}, []int{1000, 200})
	for n, receipt := range receipts {
		id, err := receipt.Wait(w.ctx)
		w.ok(err)
		w.equal(id, stored[n].Id)
	}
	_, err := producer.Send(w.ctx, "log", number(0))
	w.equal(err, fourfold.ErrProducerClosed)
}

func TestABatchHoldsOnlyNeighboursWithLikeOptions(t *testing.T) {
	w := newWorld(t)
	producer, gate, sizes := w.gatedProducer(fourfold.ProducerConfig{})
	w.enqueue(producer, number(0))
	receive(w, sizes)
	for n, options := range []fourfold.SendOptions{
		{DeduplicationID: "a"}, {DeduplicationID: "b"}, {DeduplicationID: "a"},
		{}, {Delay: time.Hour}, {Delay: time.Hour}, {Delay: 2 * time.Hour}, {},
	} {
		_, err := producer.EnqueueWith(w.ctx, "log", options, number(n+1))
		w.ok(err)
	}
	close(gate)
	w.ok(producer.Close(w.ctx))

	for _, size := range []int{3, 1, 2, 1, 1} {
		w.equal(receive(w, sizes), size)
	}
	w.equal(numbersOf(w.stored("log")), []string{"0", "1", "2", "4", "8"})
}

func TestABadEntryFailsAlone(t *testing.T) {
	w := newWorld(t)
	producer, gate, sizes := w.gatedProducer(fourfold.ProducerConfig{})
	w.enqueue(producer, number(0))
	receive(w, sizes)
	var bad []*fourfold.Receipt
	for n, fields := range [][]*pb.Field{
		{}, {{Name: "no value"}}, {fourfold.Text("not UTF-8", "\xff")}, {fourfold.Binary("large", make([]byte, 2<<20))},
	} {
		bad = append(bad, w.enqueue(producer, fields...))
		w.enqueue(producer, number(n+1))
	}
	close(gate)
	w.ok(producer.Close(w.ctx))

	w.equal(numbersOf(w.stored("log")), upTo(5))
	for _, receipt := range bad {
		_, err := receipt.Wait(w.ctx)
		w.equal(status.Code(err), codes.InvalidArgument)
	}
}

func TestAFullBufferMakesSendersWait(t *testing.T) {
	w := newWorld(t)
	producer, gate, _ := w.gatedProducer(fourfold.ProducerConfig{BufferBytes: 1000})
	w.enqueue(producer, number(0), fourfold.Binary("padding", make([]byte, 5000)))

	brief, cancel := context.WithTimeout(w.ctx, 50*time.Millisecond)
	defer cancel()
	_, err := producer.Enqueue(brief, "log", number(99))
	w.equal(errors.Is(err, context.DeadlineExceeded), true)

	close(gate)
	_, err = producer.Send(w.ctx, "log", number(1))
	w.ok(err)
	w.equal(numbersOf(w.stored("log")), upTo(2))
}

func TestCloseGivesUpWithItsContext(t *testing.T) {
	w := newWorld(t)
	w.kill()
	producer := w.NewProducer(fourfold.ProducerConfig{})
	receipt := w.enqueue(producer, number(0))
	ended, cancel := context.WithCancel(w.ctx)
	cancel()
	w.equal(errors.Is(producer.Close(ended), context.Canceled), true)
	_, err := receipt.Wait(w.ctx)
	w.equal([]any{err != nil, w.ctx.Err()}, []any{true, nil})
}
