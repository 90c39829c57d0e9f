package fourfold

import (
	"context"
	"errors"
	"slices"
	"strings"

	pb "fourfold/gen"
)

const (
	reasonBytes = 1 << 10
	idsPerCall  = 10_000
	// How often a stopping consumer looks for entries that were on their way to it.
	sweeps = 3
)

// verdict is what to tell the server about an entry. With no mode, it is an acknowledgement.
type verdict struct {
	mode   pb.NackMode
	reason string
}

var (
	acknowledged = verdict{}
	givenBack    = verdict{mode: pb.NackMode_NACK_MODE_SILENT}
)

func failed(err error) verdict {
	reason := strings.ToValidUTF8(err.Error(), "\uFFFD")
	// The cut may split a character, whose first bytes are then dropped.
	reason = strings.ToValidUTF8(reason[:min(len(reason), reasonBytes)], "")
	if _, fatal := errors.AsType[fatalError](err); fatal {
		return verdict{pb.NackMode_NACK_MODE_FATAL, reason}
	}
	return verdict{pb.NackMode_NACK_MODE_FAIL, reason}
}

// settle acknowledges or nacks entries.
func (c *consumer) settle(ctx context.Context, key string, outcome verdict, ids []string) (err error) {
	for ids := range slices.Chunk(ids, idsPerCall) {
		if outcome == acknowledged {
			_, err = c.client.Stream.Ack(ctx, &pb.AckRequest{Key: key, Group: c.Group, Ids: ids})
		} else {
			_, err = c.client.Stream.Nack(ctx, &pb.NackRequest{
				Key: key, Group: c.Group, Consumer: &c.Name, Ids: ids,
				Mode: outcome.mode, Reason: outcome.reason, Delay: c.delayAfter(outcome),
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
			if !errors.Is(err, context.Canceled) {
				c.client.logger.WarnContext(ctx, "fourfold: could not extend deadlines", "key", key, "error", err)
			}
			break
		}
		lost = append(lost, reply.LostIds...)
	}
	return lost
}

// giveBackUnseen releases what the server assigned before it saw the stream end. Those entries never
// arrived, so only the server can name them.
func (c *consumer) giveBackUnseen(ctx context.Context) error {
	for _, key := range c.Keys {
		for range sweeps {
			held, err := c.client.Stream.ListPending(ctx, &pb.ListPendingRequest{Key: key, Group: c.Group, Consumer: &c.Name})
			if err != nil {
				return err
			}
			if len(held.Entries) == 0 {
				break
			}
			var ids []string
			for _, entry := range held.Entries {
				ids = append(ids, entry.Id)
			}
			if err := c.settle(ctx, key, givenBack, ids); err != nil {
				return err
			}
		}
	}
	return nil
}
