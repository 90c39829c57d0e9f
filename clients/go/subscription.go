package fourfold

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

// errSilence is the cause with which a silent stream is cancelled.
var errSilence = errors.New("the stream fell silent")

// subscription keeps a server stream going across broken and silent connections.
type subscription[Frame any] struct {
	client *Client
	// key is the one by which the stream is routed.
	key  string
	open func(context.Context, grpc.CallOption) (grpc.ServerStreamingClient[Frame], error)
	// take returns false to end the subscription.
	take func(*Frame) bool
}

// run returns nil once the server or take ends the stream, and otherwise ctx's error or the first
// that a retry cannot cure.
func (s subscription[Frame]) run(ctx context.Context) error {
	var pauses pauses
	for {
		frames, err := s.attempt(ctx)
		if err == nil || err == io.EOF {
			return nil
		}
		if ctx.Err() != nil {
			return asError(ctx.Err())
		}
		if !s.client.channel.canRetry(err) {
			return err
		}
		// The first frame only confirms the request, and a server that fails after it is not well.
		if frames > 1 {
			pauses.ceiling = 0
		}
		s.client.logger.DebugContext(ctx, "fourfold: reconnecting a stream", "error", err)
		if !sleep(ctx, pauses.next()) {
			return asError(ctx.Err())
		}
	}
}

func (s subscription[Frame]) attempt(ctx context.Context) (frames int, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := s.client.silenceTimeout
	watchdog := time.AfterFunc(timeout, func() { cancel(errSilence) })
	defer watchdog.Stop()

	stream, err := s.open(ctx, singleAttempt{key: s.key})
	for err == nil {
		var frame *Frame
		if frame, err = stream.Recv(); err != nil {
			break
		}
		frames++
		// Time in the user's code says nothing about the server.
		watchdog.Stop()
		if !s.take(frame) {
			return frames, nil
		}
		watchdog.Reset(timeout)
	}
	if context.Cause(ctx) == errSilence {
		return frames, &Error{Code: codes.Unavailable, Message: fmt.Sprintf("no frame for %s", timeout)}
	}
	return frames, err
}
