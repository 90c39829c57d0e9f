package fourfold

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	pb "fourfold/gen"
)

// How long a cancelled handler has to return, before it counts as stuck.
const cancellationGrace = 500 * time.Millisecond

type handlerState int

const (
	working handlerState = iota
	// It is past MaxHandlingTime, and its entry has failed.
	cancelled
	stuck
	returned
)

// handling is one run of the handler. It keeps its slot until it returns.
type handling struct {
	item   *holding
	tx     Transaction
	state  handlerState
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func (d *dispatcher) startHandlers() {
	for len(d.queue) > 0 && d.handlers+d.commits < d.Concurrency {
		item := d.queue[0]
		d.queue[0], d.queue = nil, d.queue[1:]
		if item.entry.Deleted {
			d.decide(item, acknowledged)
		} else {
			d.startHandler(item)
		}
	}
}

func (d *dispatcher) startHandler(item *holding) {
	item.stage = running
	d.handlers++
	// The handler owns the message from here on, and may change it.
	entry := item.entry
	item.entry.Entry = &pb.Entry{Id: entry.Id, Deliveries: entry.Deliveries}

	ctx, cancel := context.WithCancelCause(d.handlerCtx)
	run := &handling{item: item, cancel: cancel}
	run.timer = d.postAfter(d.MaxHandlingTime, func() { d.overran(run) })
	go d.handle(ctx, entry, &run.tx, func(err error) {
		d.post(func() { d.finished(run, err) })
	})
}

func (d *dispatcher) postAfter(delay time.Duration, action func()) *time.Timer {
	return time.AfterFunc(delay, func() { d.post(action) })
}

// handle reports from a deferred call, so that a panic or a Goexit does not strand the entry.
func (c *consumer) handle(ctx context.Context, entry Entry, tx *Transaction, report func(error)) {
	err := errors.New("the handler's goroutine exited")
	defer func() {
		if cause := recover(); cause != nil {
			c.logger.ErrorContext(ctx, "fourfold: a handler panicked",
				"key", entry.Key, "id", entry.Id, "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", cause)
		}
		tx.close()
		report(err)
	}()
	err = c.handler(ctx, entry, tx)
}

func (d *dispatcher) finished(run *handling, err error) {
	state := run.state
	run.state = returned
	run.timer.Stop()
	run.cancel(nil)
	d.handlers--
	d.finishedAt = time.Now()
	switch {
	case state == stuck:
		d.stuck--
	case state == cancelled:
	case err == nil && run.tx.isEmpty():
		d.decide(run.item, acknowledged)
	case err == nil:
		d.startCommit(run.item, &run.tx)
	case d.handlerCtx.Err() != nil && errors.Is(err, context.Canceled):
		d.decide(run.item, givenBack)
	default:
		d.fail(run.item, err)
	}
}

func (d *dispatcher) overran(run *handling) {
	if run.state != working {
		return
	}
	cause := fmt.Errorf("the handler ran for over %s", d.MaxHandlingTime)
	run.state = cancelled
	run.cancel(cause)
	d.fail(run.item, cause)
	run.timer = d.postAfter(cancellationGrace, func() {
		if run.state == cancelled {
			run.state = stuck
			d.stuck++
		}
	})
}

func (d *dispatcher) fail(item *holding, err error) {
	policy := d.terms.policies[item.entry.Key]
	d.decide(item, d.failed(item.entry, policy, err))
}
