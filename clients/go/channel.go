package fourfold

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
)

// channel sits under every generated stub, and adds request IDs, retries and failover. It keeps a
// connection for each address, because gRPC's own balancer stays with a node that is connected but
// answers UNAVAILABLE.
type channel struct {
	nodes       []*grpc.ClientConn
	retryBudget time.Duration
	// turn only rises, so that many calls failing on one node move on by one address together.
	turn   atomic.Uint64
	closed atomic.Bool
}

func (c *channel) current() (*grpc.ClientConn, uint64) {
	turn := c.turn.Load()
	return c.nodes[turn%uint64(len(c.nodes))], turn
}

func (c *channel) leave(turn uint64) { c.turn.CompareAndSwap(turn, turn+1) }

// note moves to the next address if the failure was the node's, and not the caller's doing.
func (c *channel) note(ctx context.Context, turn uint64, failure *Error) *Error {
	if ctx.Err() == nil && failure.blamesNode() {
		c.leave(turn)
	}
	return failure
}

func (c *channel) canRetry(err error) bool { return !c.closed.Load() && asError(err).isTransient() }

func (c *channel) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	request = withRequestID(request)
	var pauses pauses
	var giveUp time.Time
	for {
		node, turn := c.current()
		err := node.Invoke(ctx, method, request, reply, options...)
		if err == nil {
			return nil
		}
		failure := c.note(ctx, turn, sendError(err, request))
		if giveUp.IsZero() {
			// Counted from here, since a blocking read may have waited for longer than the budget.
			giveUp = time.Now().Add(c.retryBudget)
		}
		left := time.Until(giveUp)
		if left <= 0 || ctx.Err() != nil || !c.canRetry(failure) {
			return failure
		}
		if !sleep(ctx, min(pauses.next(), left)) {
			ended := asError(ctx.Err())
			return &Error{Code: ended.Code, Message: ended.Message + " while retrying after: " + failure.Message}
		}
	}
}

// NewStream tries each address once. Resuming a stream that broke is up to its caller.
func (c *channel) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	for attempt := 1; ; attempt++ {
		node, turn := c.current()
		stream, err := node.NewStream(ctx, desc, method, options...)
		if err == nil {
			return &channelStream{ClientStream: stream, ctx: ctx, channel: c, turn: turn}, nil
		}
		failure := c.note(ctx, turn, asError(err))
		if attempt == len(c.nodes) || ctx.Err() != nil || !failure.blamesNode() {
			return nil, failure
		}
	}
}

func (c *channel) close() error {
	if c.closed.Swap(true) {
		return nil
	}
	var failures []error
	for _, node := range c.nodes {
		failures = append(failures, node.Close())
	}
	return errors.Join(failures...)
}

type channelStream struct {
	grpc.ClientStream
	// The caller's context. The stream's own ends with any failure.
	ctx     context.Context
	channel *channel
	turn    uint64
}

func (s *channelStream) SendMsg(request any) error {
	err := s.ClientStream.SendMsg(request)
	if err == nil || err == io.EOF {
		return err
	}
	return s.channel.note(s.ctx, s.turn, sendError(err, request))
}

func (s *channelStream) RecvMsg(frame any) error {
	err := s.ClientStream.RecvMsg(frame)
	if err == nil || err == io.EOF {
		return err
	}
	return s.channel.note(s.ctx, s.turn, asError(err))
}
