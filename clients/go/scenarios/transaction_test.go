package scenarios

import (
	"context"
	"testing"

	"fourfold"
	pb "fourfold/gen"
)

// The shared scenarios cover what a transaction does. This is about its misuse.
func TestACommandIsCopiedAndNoneComesAfterTheHandler(t *testing.T) {
	w := newWorld(t)
	w.add("jobs", 1)
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	var kept *fourfold.Transaction
	w.ok(w.ConsumeTransactional(ctx, workers(nil), func(_ context.Context, _ fourfold.Entry, tx *fourfold.Transaction) error {
		stop()
		kept = tx
		field := number(0)
		tx.Append("out", field)
		field.Value = &pb.Field_Text{Text: "1"}
		tx.Append("out", field)
		return nil
	}))
	w.equal(numbersOf(w.stored("out")), upTo(2))

	defer func() { w.equal(recover() != nil, true) }()
	kept.Append("out", number(2))
}
