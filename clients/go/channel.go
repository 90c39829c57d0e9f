package fourfold

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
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

// note moves to the next address if the failure was the node's, and not the caller's doing.
func (c *channel) note(ctx context.Context, turn uint64, failure *Error) *Error {
	if ctx.Err() == nil && failure.blamesNode() || context.Cause(ctx) == errSilence {
		c.turn.CompareAndSwap(turn, turn+1)
	}
	return failure
}

func (c *channel) canRetry(err error) bool { return !c.closed.Load() && asError(err).isTransient() }

// retries is one call's run of failures.
type retries struct {
	budget time.Duration
	pauses pauses
	giveUp time.Time
}

// awaitRetry returns nil when the next attempt is due, or the error that ends the call.
func (c *channel) awaitRetry(ctx context.Context, r *retries, failure *Error) error {
	if r.giveUp.IsZero() {
		// Counted from here, since a blocking read may have waited for longer than the budget.
		r.giveUp = time.Now().Add(r.budget)
	}
	left := time.Until(r.giveUp)
	if left <= 0 || ctx.Err() != nil || !c.canRetry(failure) {
		return failure
	}
	if !sleep(ctx, min(r.pauses.next(), left)) {
		ended := asError(ctx.Err())
		return &Error{Code: ended.Code, Message: ended.Message + " while retrying after: " + failure.Message}
	}
	return nil
}

func (c *channel) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	request = withRequestID(request)
	retries := retries{budget: c.retryBudget}
	for {
		node, turn := c.current()
		err := node.Invoke(ctx, method, request, reply, options...)
		if err == nil {
			return nil
		}
		if err := c.awaitRetry(ctx, &retries, c.note(ctx, turn, sendError(err, request))); err != nil {
			return err
		}
	}
}

// singleAttempt is a call option for a stream whose caller reconnects by itself.
type singleAttempt struct{ grpc.EmptyCallOption }

// NewStream retries a server stream until its first frame. Resuming it later is up to its caller.
func (c *channel) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream := &channelStream{ctx: ctx, channel: c, oneRequest: !desc.ClientStreams}
	stream.dial = func(node *grpc.ClientConn) (grpc.ClientStream, error) {
		return node.NewStream(ctx, desc, method, options...)
	}
	if !slices.Contains(options, grpc.CallOption(singleAttempt{})) {
		stream.retries.budget = c.retryBudget
	}
	if err := stream.open(); err != nil {
		return nil, err
	}
	return stream, nil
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
	dial    func(*grpc.ClientConn) (grpc.ClientStream, error)
	turn    uint64
	retries retries
	// If the stream takes only one request, that is kept for a retry until the first frame.
	oneRequest bool
	request    any
}

func (s *channelStream) open() error {
	for {
		node, turn := s.channel.current()
		stream, err := s.dial(node)
		if err == nil {
			s.ClientStream, s.turn = stream, turn
			return nil
		}
		if err := s.channel.awaitRetry(s.ctx, &s.retries, s.channel.note(s.ctx, turn, asError(err))); err != nil {
			return err
		}
	}
}

func (s *channelStream) SendMsg(request any) error {
	if message, ok := request.(proto.Message); ok && s.oneRequest {
		// The caller may change its message before the first frame.
		s.request = proto.Clone(message)
	}
	err := s.ClientStream.SendMsg(request)
	if err == nil || err == io.EOF {
		return err
	}
	return s.channel.note(s.ctx, s.turn, sendError(err, request))
}

func (s *channelStream) RecvMsg(frame any) error {
	for {
		err := s.ClientStream.RecvMsg(frame)
		if err == nil || err == io.EOF {
			s.request = nil
			return err
		}
		failure := s.channel.note(s.ctx, s.turn, asError(err))
		if s.request == nil {
			return failure
		}
		if err := s.channel.awaitRetry(s.ctx, &s.retries, failure); err != nil {
			return err
		}
		if err := s.open(); err != nil {
			return err
		}
		// The next RecvMsg reports any failure of these.
		_ = s.ClientStream.SendMsg(s.request)
		_ = s.ClientStream.CloseSend()
	}
}
