package fourfold

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "fourfold/gen"
)

const (
	reasonBytes = 1 << 10
	idsPerCall  = 10_000
	// How long an entry that can never succeed waits, if its group has nowhere to put it.
	fatalDelay = 24 * time.Hour
)

// verdict is what to tell the server about an entry. With no mode, it is an acknowledgement.
type verdict struct {
	mode   pb.NackMode
	reason string
	// For a failure, zero leaves the wait to the policy.
	delay time.Duration
}

var (
	acknowledged = verdict{}
	givenBack    = verdict{mode: pb.NackMode_NACK_MODE_SILENT}
)

func (v verdict) nackDelay() *durationpb.Duration {
	// A zero is sent for what is given back, or a group with no policy would keep it for a claim.
	if v.delay == 0 && v != givenBack {
		return nil
	}
	return durationpb.New(v.delay)
}

// failed logs a handler's failure, and says what becomes of its entry. The policy may be nil.
func (c *consumer) failed(entry Entry, policy *pb.GroupPolicy, err error) verdict {
	logger := c.logger.With("key", entry.Key, "id", entry.Id, "error", err)
	outcome := verdict{mode: pb.NackMode_NACK_MODE_FAIL, reason: reasonFor(err)}
	_, fatal := errors.AsType[fatalError](err)
	switch {
	case fatal && policy.GetDeadLetterKey() == "":
		// After a fatal nack, this consumer would claim it again at once.
		outcome.delay = fatalDelay
		logger.Error("fourfold: a handler failed fatally and the group has no dead_letter_key, so the entry waits for 24 h")
		return outcome
	case fatal:
		outcome.mode = pb.NackMode_NACK_MODE_FATAL
	case c.RetryDelay > 0:
		outcome.delay = c.RetryDelay
	case policy == nil:
		outcome.delay = retryDelay(entry.Deliveries)
	}
	logger.Warn("fourfold: a handler failed")
	return outcome
}

func reasonFor(err error) string {
	reason := strings.ToValidUTF8(err.Error(), "\uFFFD")
	// The cut may split a character, whose first bytes are then dropped.
	return strings.ToValidUTF8(reason[:min(len(reason), reasonBytes)], "")
}

// retryDelay doubles from 1 s to 64 s, give or take a quarter.
func retryDelay(deliveries uint64) time.Duration {
	doublings := min(max(deliveries, 1)-1, 6)
	delay := time.Second << doublings
	return delay*3/4 + rand.N(delay/2)
}

// settle acknowledges or nacks entries.
func (c *consumer) settle(ctx context.Context, key string, outcome verdict, ids []string) (err error) {
	for ids := range slices.Chunk(ids, idsPerCall) {
		if outcome == acknowledged {
			_, err = c.client.Stream.Ack(ctx, &pb.AckRequest{Key: key, Group: c.Group, Ids: ids})
		} else {
			_, err = c.client.Stream.Nack(ctx, &pb.NackRequest{
				Key: key, Group: c.Group, Consumer: &c.Name, Ids: ids,
				Mode: outcome.mode, Reason: outcome.reason, Delay: outcome.nackDelay(),
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// extend returns the IDs that this consumer no longer holds. A failure only risks a second delivery,
// so it is logged and no more.
func (c *consumer) extend(ctx context.Context, key string, ids []string) (lost []string) {
	for ids := range slices.Chunk(ids, idsPerCall) {
		reply, err := c.client.Stream.Extend(ctx, &pb.ExtendRequest{Key: key, Group: c.Group, Consumer: &c.Name, Ids: ids})
		if err != nil {
			// An outage has its own warning.
			if ctx.Err() == nil && !asError(err).blamesNode() {
				c.logger.WarnContext(ctx, "fourfold: could not extend deadlines", "key", key, "error", err)
			}
			break
		}
		lost = append(lost, reply.LostIds...)
	}
	return lost
}
