package fourfold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"time"

	pb "fourfold/gen"
)

// Handler works on one entry. Returning nil acknowledges it. An error or a panic nacks it, with the
// error's text as the reason. Delivery is at least once, so the work must be safe to repeat.
type Handler func(ctx context.Context, entry Entry) error

// TransactionalHandler is a Handler that can attach commands to its acknowledgement. They are sent only
// if it returns nil in time.
type TransactionalHandler func(ctx context.Context, entry Entry, tx *Transaction) error

// ConsumerConfig needs Keys and Group.
type ConsumerConfig struct {
	Keys  []string
	Group string
	// Name must differ between running consumers. One that returns under its name after a crash
	// gets the entries that it held. The default is HOSTNAME-PID-RANDOM, and a consumer with such a
	// name deletes itself when it stops.
	Name string
	// Concurrency is how many handlers run at once. The default is 1, which keeps delivery order.
	Concurrency int
	// MaxInFlight bounds the unacknowledged entries of each key. Within it, the server keeps about a
	// second of work at the consumer. The default is 100, or twice Concurrency if that is more.
	MaxInFlight int
	// Create makes the group, and its streams, wherever it is missing.
	Create *GroupConfig
	// RetryDelay is the wait before a failed entry is delivered again, in place of the policy's
	// back-off. In a group with no policy, the default is about 1 s, doubling to about 64 s.
	RetryDelay time.Duration
	// ClaimIdle takes over entries that have been pending for this long without an extension. The
	// default is 30 s if a group has no ack_deadline, and otherwise not to claim.
	ClaimIdle time.Duration
	// MaxHandlingTime is how long a handler may run. Then its entry fails, its context is cancelled
	// and its result is ignored. The default is 15 min.
	MaxHandlingTime time.Duration
	// DrainTimeout is how long after shutdown begins the handlers' context is cancelled. By default
	// it never is.
	DrainTimeout time.Duration
}

// GroupConfig describes a group to create, and has a usable zero value. A group that exists is left as
// it is, with a warning if it differs from Policy.
type GroupConfig struct {
	// Start is the ID above which the group gets entries, or "$" for those added from now on. The
	// default is "0", for all entries.
	Start string
	// Policy's AckDeadline defaults to 30 s, and its IdleConsumerTimeout to 1 h.
	Policy *pb.GroupPolicy
}

// Fatal marks a handler's error as one that no retry can cure, so that the entry becomes a dead
// letter at once. In a group with no dead_letter_key, it waits for 24 h. The result may be wrapped
// further. Fatal(nil) is nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return fatalError{err}
}

type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// Consume runs handler on a group's entries, extends their deadlines meanwhile, and reconnects for as
// long as ctx lasts. When ctx ends, it stops reading, gives back the entries that it has not started,
// waits for running handlers, sends their outcomes and returns nil. An error that a retry cannot cure,
// such as NOGROUP, stops it in the same way and is returned.
//
// The handlers' context has ctx's values, but does not end with it. A handler that is past
// MaxHandlingTime is not waited for.
func (c *Client) Consume(ctx context.Context, config ConsumerConfig, handler Handler) error {
	if handler == nil {
		return errIncompleteConsumer
	}
	return c.ConsumeTransactional(ctx, config, func(ctx context.Context, entry Entry, _ *Transaction) error {
		return handler(ctx, entry)
	})
}

var errIncompleteConsumer = errors.New("fourfold: a consumer needs Keys, Group and a handler")

// ConsumeTransactional is Consume with a handler that gets a Transaction. Its commands and the
// acknowledgement take effect together, and only if this consumer still holds the entry. An entry with
// nothing attached is only acknowledged.
func (c *Client) ConsumeTransactional(ctx context.Context, config ConsumerConfig, handler TransactionalHandler) error {
	switch {
	case len(config.Keys) == 0 || config.Group == "" || handler == nil:
		return errIncompleteConsumer
	case min(config.Concurrency, config.MaxInFlight) < 0:
		return errors.New("fourfold: Concurrency and MaxInFlight may not be negative")
	case min(config.RetryDelay, config.ClaimIdle, config.MaxHandlingTime, config.DrainTimeout) < 0:
		return errors.New("fourfold: RetryDelay, ClaimIdle, MaxHandlingTime and DrainTimeout may not be negative")
	}
	consumer := newConsumer(c, config, handler)
	created, err := consumer.createGroups(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	reader := &groupReader{consumer: consumer, created: created}
	if err := newDispatcher(consumer, reader).run(ctx); err != nil {
		return err
	}
	return consumer.leave(context.WithoutCancel(ctx))
}

// consumer makes the calls of one Consume. It has no state that changes; the dispatcher has that.
type consumer struct {
	ConsumerConfig
	generatedName bool
	client        *Client
	logger        *slog.Logger
	handler       TransactionalHandler
}

func newConsumer(client *Client, config ConsumerConfig, handler TransactionalHandler) *consumer {
	c := &consumer{ConsumerConfig: config, generatedName: config.Name == "", client: client, handler: handler}
	if c.generatedName {
		c.Name = generateName()
	}
	c.Concurrency = max(c.Concurrency, 1)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, max(100, 2*c.Concurrency))
	c.MaxHandlingTime = cmp.Or(c.MaxHandlingTime, 15*time.Minute)
	c.logger = client.logger.With("group", c.Group, "consumer", c.Name)
	return c
}

func generateName() string {
	host, err := os.Hostname()
	if err != nil {
		host = "unknown"
	}
	return fmt.Sprintf("%s-%d-%06x", host, os.Getpid(), rand.N(1<<24))
}
