package fourfold

import (
	"context"

	pb "fourfold/gen"
)

// How often a consumer that has closed its subscription looks for entries that were on their way to it.
const sweeps = 3

// leave ends a clean stop.
func (c *consumer) leave(ctx context.Context) error {
	for _, key := range c.Keys {
		empty, err := c.giveBackUnseen(ctx, key)
		if err != nil {
			return err
		}
		if !empty || !c.generatedName {
			continue
		}
		request := &pb.DeleteConsumerRequest{Key: key, Group: c.Group, Consumer: c.Name, OnlyIfEmpty: true}
		if _, err := c.client.Stream.DeleteConsumer(ctx, request); err != nil {
			c.logger.WarnContext(ctx, "fourfold: could not delete the consumer", "key", key, "error", err)
		}
	}
	return nil
}

// giveBackUnseen releases what the server assigned before it saw the stream end. Those entries never
// arrived, so only the server can name them.
func (c *consumer) giveBackUnseen(ctx context.Context, key string) (empty bool, err error) {
	for range sweeps {
		held, err := c.client.Stream.ListPending(ctx, &pb.ListPendingRequest{Key: key, Group: c.Group, Consumer: &c.Name})
		if err != nil {
			return false, err
		}
		if len(held.Entries) == 0 {
			return true, nil
		}
		var ids []string
		for _, entry := range held.Entries {
			ids = append(ids, entry.Id)
		}
		if err := c.settle(ctx, key, givenBack, ids); err != nil {
			return false, err
		}
	}
	return false, nil
}
