package fourfold

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

const (
	quietBeforeProbe = 1500 * time.Millisecond
	probeTimeout     = 2500 * time.Millisecond
)

// errFrozen is the cause with which a connection ends when its node stops answering.
var errFrozen = fmt.Errorf("the node has not answered for %s", quietBeforeProbe+probeTimeout)

// connection is one dial of one address. It counts its calls, so that it can outlast its place in the
// channel until they end, and can probe a node that leaves them waiting.
type connection struct {
	*grpc.ClientConn
	address string
	// direct says that the address is from the cluster's map, and not from the user.
	direct bool
	// leave keeps further calls from taking this connection.
	leave func(cause error)
	ctx   context.Context
	end   context.CancelCauseFunc
	// woken tells watch that a call has begun on an idle connection.
	woken    chan struct{}
	socket   atomic.Pointer[socket]
	pipeline *pipeline

	mutex   sync.Mutex
	calls   int
	retired bool
	// quietSince is when the node was last heard, or first asked after that.
	quietSince time.Time
	// unanswered says that nothing has been heard since a call began.
	unanswered bool
}

// dial does no I/O: gRPC connects on the first call.
func dial(ctx context.Context, address string, config Config) (*connection, error) {
	c := &connection{address: address, woken: make(chan struct{}, 1)}
	conn, err := grpc.NewClient(address, config.dialOptions(listening{config.security(), c})...)
	if err != nil {
		return nil, fmt.Errorf("fourfold: address %q: %w", address, err)
	}
	c.ClientConn = conn
	c.ctx, c.end = context.WithCancelCause(ctx)
	c.pipeline = newPipeline(c.ctx, conn)
	return c, nil
}

func (c *connection) beginCall() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.calls++
	if c.calls > 1 {
		return
	}
	// Otherwise the quiet runs on, so that calls with short deadlines find a frozen node too.
	if !c.unanswered {
		c.unanswered = true
		c.quietSince = time.Now()
	}
	select {
	case c.woken <- struct{}{}:
	default:
	}
}

func (c *connection) endCall() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.calls--
	if c.retired && c.calls == 0 {
		c.end(nil)
	}
}

// retire ends the connection once its calls have ended.
func (c *connection) retire() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.retired = true
	if c.calls == 0 {
		c.end(nil)
	}
}

func (c *connection) heard() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.unanswered = false
	c.quietSince = time.Now()
}

func (c *connection) quiet() (duration time.Duration, busy bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return time.Since(c.quietSince), c.calls > 0
}

// run watches over the connection until it ends, and then closes it.
func (c *connection) run() {
	if frozen := c.watch(); frozen {
		c.leave(errFrozen)
		c.cut()
	}
	_ = c.Close()
	c.pipeline.wait()
}

// watch returns true if the node is frozen, and false once the connection has ended.
func (c *connection) watch() bool {
	for c.ctx.Err() == nil {
		switch quiet, busy := c.quiet(); {
		case !busy:
			select {
			case <-c.woken:
			case <-c.ctx.Done():
			}
		case quiet < quietBeforeProbe:
			sleep(c.ctx, quietBeforeProbe-quiet)
		case c.probe():
			c.heard()
		default:
			return true
		}
	}
	return false
}

// probe returns false if the node is frozen. It is a call, since gRPC pings at most every 10 s.
func (c *connection) probe() bool {
	ctx, cancel := context.WithTimeout(c.ctx, probeTimeout)
	defer cancel()
	_, err := healthpb.NewHealthClient(c).Check(ctx, &healthpb.HealthCheckRequest{})
	// A dial has its own timeout, which leaves out a slow DNS lookup.
	if status.Code(err) != codes.DeadlineExceeded || c.GetState() == connectivity.Connecting {
		return true
	}
	// On a slow network, the answer may be waiting behind a large message.
	quiet, _ := c.quiet()
	return quiet < probeTimeout
}

// cut fails every call at once. Close alone would first wait for room to write a GOAWAY.
func (c *connection) cut() {
	c.end(errFrozen)
	if socket := c.socket.Load(); socket != nil {
		_ = socket.Close()
	}
}

// failed leaves the node if the failure was its own, and not the caller's doing.
func (c *connection) failed(ctx context.Context, failure *Error) *Error {
	switch {
	case context.Cause(ctx) == errSilence:
		c.leave(errSilence)
	case ctx.Err() != nil:
	case failure.blamesNode():
		failure = c.explain(failure)
		c.leave(failure)
	}
	return failure
}

// explain gives the cause to a call that was cut.
func (c *connection) explain(failure *Error) *Error {
	if failure.blamesNode() && errors.Is(context.Cause(c.ctx), errFrozen) {
		return &Error{Code: codes.Unavailable, Message: errFrozen.Error()}
	}
	return failure
}

// listening puts a socket under the credentials. A dialer of our own would turn off gRPC's proxies.
type listening struct {
	credentials.TransportCredentials
	connection *connection
}

func (l listening) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	socket := &socket{conn, l.connection}
	l.connection.socket.Store(socket)
	return l.TransportCredentials.ClientHandshake(ctx, authority, socket)
}

func (l listening) Clone() credentials.TransportCredentials {
	return listening{l.TransportCredentials.Clone(), l.connection}
}

// socket tells its connection whenever bytes arrive.
type socket struct {
	net.Conn
	connection *connection
}

func (s *socket) Read(buffer []byte) (int, error) {
	count, err := s.Conn.Read(buffer)
	if count > 0 {
		s.connection.heard()
	}
	return count, err
}
