package fourfold

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "fourfold/gen"
)

// Handler works on one entry. Returning nil acknowledges it. An error or a panic nacks it, with the
// error's text as the reason. Delivery is at least once, so the work must be safe to repeat.
type Handler func(ctx context.Context, entry Entry) error

// ConsumerConfig needs Keys, Group and Name.
type ConsumerConfig struct {
	Keys  []string
	Group string
	// Name must differ between running consumers. One that returns under its name after a crash
	// gets the entries that it held.
	Name string
	// Concurrency is how many handlers run at once. The default is 1, which keeps delivery order.
	Concurrency int
	// MaxInFlight bounds the unacknowledged entries of each key. The default is 100, or twice
	// Concurrency if that is more.
	MaxInFlight int
	// Create makes the group, and its streams, wherever it is missing.
	Create *GroupConfig
	// RetryDelay is the wait before a failed entry is delivered again, in place of the policy's
	// back-off. In a group with no policy, a failed entry needs this or a claim to come back.
	RetryDelay time.Duration
	// DrainTimeout is how long after shutdown begins the handlers' context is cancelled. By default
	// it never is.
	DrainTimeout time.Duration
}

// GroupConfig describes a group to create. A group that exists is left as it is.
type GroupConfig struct {
	// Start is "0" for all entries, or empty for those added from now on.
	Start  string
	Policy *pb.GroupPolicy
}

// Fatal marks a handler's error as one that no retry can cure, so that the entry becomes a dead
// letter at once. The result may be wrapped further. Fatal(nil) is nil.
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
// The handlers' context has ctx's values, but does not end with it.
func (c *Client) Consume(ctx context.Context, config ConsumerConfig, handler Handler) error {
	switch {
	case len(config.Keys) == 0 || config.Group == "" || config.Name == "" || handler == nil:
		return errors.New("fourfold: a consumer needs Keys, Group, Name and a handler")
	case config.Concurrency < 0 || config.MaxInFlight < 0 || config.RetryDelay < 0 || config.DrainTimeout < 0:
		return errors.New("fourfold: Concurrency, MaxInFlight, RetryDelay and DrainTimeout may not be negative")
	}
	config.Concurrency = max(config.Concurrency, 1)
	if config.MaxInFlight == 0 {
		config.MaxInFlight = max(100, 2*config.Concurrency)
	}
	consumer := &consumer{client: c, ConsumerConfig: config, handler: handler}
	if err := consumer.createGroups(ctx); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	return newDispatcher(consumer).run(ctx)
}

// consumer makes the calls of one Consume. It has no state that changes; the dispatcher has that.
type consumer struct {
	ConsumerConfig
	client  *Client
	handler Handler
}

func (c *consumer) createGroups(ctx context.Context) error {
	if c.Create == nil {
		return nil
	}
	for _, key := range c.Keys {
		_, err := c.client.Stream.CreateGroup(ctx, &pb.CreateGroupRequest{
			Key: key, Group: c.Group, Start: c.Create.Start, Policy: c.Create.Policy, CreateStream: true,
		})
		if err != nil && Reason(err) != "BUSYGROUP" {
			return err
		}
	}
	return nil
}

// read returns nil when ctx ends.
func (c *consumer) read(ctx context.Context, frames chan<- *pb.ReadGroupResponse) error {
	request := &pb.ReadGroupRequest{Keys: c.Keys, Group: c.Group, Consumer: c.Name, MaxInFlight: uint64(c.MaxInFlight)}
	err := subscription[pb.ReadGroupResponse]{
		client: c.client,
		open: func(ctx context.Context, option grpc.CallOption) (grpc.ServerStreamingClient[pb.ReadGroupResponse], error) {
			return c.client.Stream.ReadGroup(ctx, request, option)
		},
		take: func(frame *pb.ReadGroupResponse) bool {
			select {
			case frames <- frame:
				return true
			case <-ctx.Done():
				return false
			}
		},
	}.run(ctx)
	// gRPC can report a deadline a moment before the context does.
	if deadline, ok := ctx.Deadline(); ctx.Err() != nil || ok && !time.Now().Before(deadline) {
		return nil
	}
	return err
}

// handle reports from a deferred call, so that a panic or a Goexit does not strand the entry.
func (c *consumer) handle(ctx context.Context, entry Entry, report func(verdict)) {
	outcome := failed(errors.New("the handler's goroutine exited"))
	defer func() {
		if cause := recover(); cause != nil {
			c.client.logger.ErrorContext(ctx, "fourfold: a handler panicked",
				"key", entry.Key, "id", entry.Id, "panic", cause, "stack", string(debug.Stack()))
			outcome = failed(fmt.Errorf("panic: %v", cause))
		}
		report(outcome)
	}()
	switch err := c.handler(ctx, entry); {
	case err == nil:
		outcome = acknowledged
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		outcome = givenBack
	default:
		outcome = failed(err)
	}
}

func (c *consumer) delayAfter(outcome verdict) *durationpb.Duration {
	switch {
	case outcome == givenBack:
		// With no delay at all, a group that has no policy would keep the entry for a claim.
		return durationpb.New(0)
	case outcome.mode == pb.NackMode_NACK_MODE_FAIL && c.RetryDelay > 0:
		return durationpb.New(c.RetryDelay)
	}
	return nil
}
