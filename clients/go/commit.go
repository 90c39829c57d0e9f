package fourfold

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"

	pb "fourfold/gen"
)

// How long a postponed entry keeps its slot, so that a full output slows the consumer down.
const postponedPause = 250 * time.Millisecond

// postponed is for an entry whose transaction was refused through no fault of its own.
var postponed = verdict{mode: pb.NackMode_NACK_MODE_SILENT, delay: time.Second}

// startCommit sends a handler's transaction with its acknowledgement. It keeps the handler's slot.
func (d *dispatcher) startCommit(item *holding, tx *Transaction) {
	item.stage, item.resent = committing, false
	d.commits++
	request := d.commitRequest(item.ref(), tx)
	go func() {
		err := d.commit(request)
		d.post(func() { d.commits--; d.committed(item, err) })
	}()
}

func (c *consumer) commitRequest(ref entryRef, tx *Transaction) *pb.TransactRequest {
	held := &pb.HeldCondition{Key: ref.key, Group: c.Group, Consumer: c.Name, Ids: []string{ref.id}}
	ack := &pb.AckRequest{Key: ref.key, Group: c.Group, Ids: []string{ref.id}}
	return &pb.TransactRequest{
		Conditions: slices.Insert(tx.conditions, 0, &pb.Condition{Test: &pb.Condition_Held{Held: held}}),
		Commands:   append(tx.commands, &pb.Command{Request: &pb.Command_StreamAck{StreamAck: ack}}),
		// Set here, since it must outlast one retry budget.
		RequestId: uuid.NewString(),
	}
}

// commit outlasts any outage, unless the consumer is stopping. It runs outside run's goroutine.
func (d *dispatcher) commit(request *pb.TransactRequest) error {
	for {
		_, err := d.client.Batch.Transact(d.callCtx, request)
		switch {
		case err == nil:
			return nil
		case d.client.channel.canRetry(err) && !d.isStopping():
			sleep(d.callCtx, longestPause)
			continue
		case !asError(err).isTransient() && !asError(err).blamesEntry():
			sleep(d.callCtx, postponedPause)
		}
		return err
	}
}

func (d *dispatcher) committed(item *holding, err error) {
	if err == nil {
		delete(d.held, item.ref())
		return
	}
	logger := d.logger.With("key", item.entry.Key, "id", item.entry.Id)
	switch refusal := asError(err); {
	case refusal.isTransient():
		delete(d.held, item.ref())
		d.stop(err)
	case refusal.Reason == "CONDITION_FAILED" && strings.HasPrefix(refusal.Message, "conditions[0]"):
		logger.Warn("fourfold: an entry is no longer held, so its transaction is dropped")
		d.released(item.entry.Key, []*holding{item})
	case refusal.blamesEntry():
		d.fail(item, fmt.Errorf("the transaction failed: %w", err))
	default:
		// A full output refuses every entry, again and again.
		level := slog.LevelDebug
		if time.Since(d.postponedWarnedAt) >= warningInterval {
			level, d.postponedWarnedAt = slog.LevelWarn, time.Now()
		}
		logger.Log(d.callCtx, level, "fourfold: an entry is postponed, and has not failed", "error", err)
		d.decide(item, postponed)
	}
}

// blamesEntry says whether a transaction's own commands or conditions were at fault.
func (e *Error) blamesEntry() bool {
	switch e.Code {
	case codes.Aborted, codes.AlreadyExists, codes.FailedPrecondition, codes.InvalidArgument, codes.NotFound:
		return e.Reason != "UPGRADE_PENDING"
	}
	return false
}
