package fourfold

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// channel sits under every generated stub, and adds request IDs, retries, failover and routing.
type channel struct {
	*router
	retryBudget time.Duration
}

func (c *channel) canRetry(err error) bool { return !c.isClosed() && asError(err).isTransient() }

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
	if response, ok := reply.(proto.Message); ok && c.config.Pipelining {
		if command := asCommand(ctx, request, options); command != nil {
			return c.retry(ctx, request, func(conn *connection) error {
				return conn.pipeline.invoke(ctx, command, response)
			})
		}
	}
	request = withRequestID(request)
	return c.retry(ctx, request, func(conn *connection) error {
		return conn.Invoke(ctx, method, request, reply, options...)
	})
}

func (c *channel) retry(ctx context.Context, request any, send func(*connection) error) error {
	retries := retries{budget: c.retryBudget}
	for {
		failure := c.invokeOnce(ctx, request, send)
		if failure == nil {
			return nil
		}
		if err := c.awaitRetry(ctx, &retries, failure); err != nil {
			return err
		}
	}
}

func (c *channel) invokeOnce(ctx context.Context, request any, send func(*connection) error) *Error {
	conn, err := c.beginCall(func() string { return firstKey(request) })
	if err != nil {
		return asError(err)
	}
	failure := c.sendOn(ctx, conn, request, send)
	if failure == nil || !conn.direct || !failure.blamesNode() || ctx.Err() != nil {
		return failure
	}
	// This is not a retry: the user's addresses have yet to be tried.
	if conn, err = c.failover.beginCall(); err != nil {
		return asError(err)
	}
	return c.sendOn(ctx, conn, request, send)
}

func (c *channel) sendOn(ctx context.Context, conn *connection, request any, send func(*connection) error) *Error {
	defer conn.endCall()
	if err := send(conn); err != nil {
		return conn.failed(ctx, sendError(err, request))
	}
	c.answered(conn)
	return nil
}

// singleAttempt is a call option for a stream whose caller reconnects by itself. Only such a stream is
// routed by its key, since any other would fail with a leader that it could have outlived.
type singleAttempt struct {
	grpc.EmptyCallOption
	key string
}

// NewStream retries a server stream until its first frame. Resuming it later is up to its caller. A
// two-way stream is never sent again once it is open.
func (c *channel) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream := &channelStream{ctx: ctx, channel: c, oneRequest: !desc.ClientStreams}
	stream.start = func(conn *connection) (grpc.ClientStream, error) {
		endCall := sync.OnceFunc(conn.endCall)
		onFinish := grpc.OnFinish(func(error) { endCall() })
		started, err := conn.NewStream(ctx, desc, method, append(slices.Clip(options), onFinish)...)
		if err != nil {
			endCall()
		}
		return started, err
	}
	stream.retries.budget = c.retryBudget
	for _, option := range options {
		if single, ok := option.(singleAttempt); ok {
			stream.retries.budget = 0
			stream.key = single.key
		}
	}
	if err := stream.open(); err != nil {
		return nil, err
	}
	return stream, nil
}

type channelStream struct {
	grpc.ClientStream
	// The caller's context. The stream's own ends with any failure.
	ctx     context.Context
	channel *channel
	start   func(*connection) (grpc.ClientStream, error)
	key     string
	conn    *connection
	retries retries
	// If the stream takes only one request, that is kept for a retry until the first frame.
	oneRequest bool
	request    any
}

func (s *channelStream) open() error {
	for {
		conn, err := s.channel.beginCall(func() string { return s.key })
		if err != nil {
			return err
		}
		stream, err := s.start(conn)
		if err == nil {
			s.ClientStream, s.conn = stream, conn
			return nil
		}
		failure := conn.failed(s.ctx, asError(err))
		if err := s.channel.awaitRetry(s.ctx, &s.retries, failure); err != nil {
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
	return s.conn.failed(s.ctx, sendError(err, request))
}

func (s *channelStream) RecvMsg(frame any) error {
	for {
		err := s.ClientStream.RecvMsg(frame)
		if err == nil || err == io.EOF {
			s.request = nil
			s.channel.answered(s.conn)
			return err
		}
		failure := s.conn.failed(s.ctx, asError(err))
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
