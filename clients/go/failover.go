package fourfold

import (
	"context"
	"log/slog"
	"sync"

	"google.golang.org/grpc/codes"
)

// failover keeps the connection that new calls take. When its node fails, it dials the next address,
// or the only one again, since a balancer may be behind that. gRPC's own balancer would stay with a
// node that is connected but answers UNAVAILABLE.
type failover struct {
	config Config
	logger *slog.Logger
	// ctx ends when the client is closed.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	mutex sync.Mutex
	// current is nil until a call needs it.
	current *connection
	next    int
	outage  bool
}

func newFailover(config Config, logger *slog.Logger) (*failover, error) {
	// A bad address is reported now, and not when its turn comes.
	for _, address := range config.Addresses {
		trial, err := dial(context.Background(), address, config)
		if err != nil {
			return nil, err
		}
		_ = trial.Close()
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &failover{config: config, logger: logger, ctx: ctx, cancel: cancel}, nil
}

// beginCall returns the connection for a call, which must then call its endCall.
func (f *failover) beginCall() (*connection, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.isClosed() {
		return nil, &Error{Code: codes.Canceled, Message: "the client is closed"}
	}
	if f.current == nil {
		conn, err := dial(f.ctx, f.config.Addresses[f.next], f.config)
		if err != nil {
			return nil, asError(err)
		}
		f.current = conn
		f.next = (f.next + 1) % len(f.config.Addresses)
		conn.leave = func(cause error) { f.leave(conn, cause) }
		f.background.Go(conn.run)
	}
	f.current.beginCall()
	return f.current, nil
}

// spawn starts work that close waits for. It returns false if the client is closed.
func (f *failover) spawn(work func()) bool {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.isClosed() {
		return false
	}
	f.background.Go(work)
	return true
}

// leave acts once for each connection, so that many calls that fail on it move on by one address.
func (f *failover) leave(conn *connection, cause error) {
	f.mutex.Lock()
	if f.current != conn || f.isClosed() {
		f.mutex.Unlock()
		return
	}
	f.current = nil
	began := !f.outage
	f.outage = true
	f.mutex.Unlock()

	conn.retire()
	if began {
		f.logger.Warn("fourfold: lost the connection", "address", conn.address, "error", cause)
	}
}

// answered ends an outage.
func (f *failover) answered(conn *connection) {
	f.mutex.Lock()
	ended := f.outage && f.current == conn
	if ended {
		f.outage = false
	}
	f.mutex.Unlock()

	if ended {
		f.logger.Info("fourfold: the connection is back", "address", conn.address)
	}
}

func (f *failover) isClosed() bool { return f.ctx.Err() != nil }

func (f *failover) close() {
	// Under the mutex, so that nothing starts during the wait.
	f.mutex.Lock()
	f.cancel()
	f.mutex.Unlock()
	f.background.Wait()
}
