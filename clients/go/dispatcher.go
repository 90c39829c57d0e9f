package fourfold

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	pb "fourfold/gen"
)

// How many Ack and Nack calls a consumer has in flight. What finishes meanwhile is the next batch.
const settlingCalls = 4

type stage int

const (
	queued stage = iota
	running
	// Its verdict is waiting to be sent, or on its way.
	settling
	// It came again while its nack was on its way, and the server is being asked if that is so.
	confirming
)

type entryRef struct{ key, id string }

// holding is an entry that the server has delivered, and that is not yet settled.
type holding struct {
	entry Entry
	stage stage
	// Whether the server has sent it again since the last call about it began.
	resent bool
}

func (h *holding) ref() entryRef { return entryRef{h.entry.Key, h.entry.Id} }

// settlement is entries that one call can settle.
type settlement struct {
	key     string
	verdict verdict
	entries []*holding
}

// dispatcher takes each entry from its delivery to its settlement. Only run's goroutine touches its
// fields: handlers and calls run elsewhere, and post what is to be done with their results.
type dispatcher struct {
	*consumer
	posts chan func()

	held      map[entryRef]*holding
	queue     []*holding
	unsettled []settlement
	handlers  int
	calls     int

	// The groups' ack deadlines by key, and when the next extension is due, if one is.
	deadlines   map[string]time.Duration
	extensionAt time.Time
	extending   bool

	stopReading context.CancelFunc
	reading     bool
	failure     error
}

func newDispatcher(consumer *consumer) *dispatcher {
	return &dispatcher{
		consumer:  consumer,
		posts:     make(chan func()),
		held:      map[entryRef]*holding{},
		deadlines: map[string]time.Duration{},
	}
}

func (d *dispatcher) run(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	callCtx, stopCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer stopCalls()
	handlerCtx, stopHandlers := context.WithCancel(callCtx)
	defer stopHandlers()
	ctx, d.stopReading = context.WithCancel(ctx)
	defer d.stopReading()
	if d.DrainTimeout > 0 {
		background.Go(func() {
			<-ctx.Done()
			sleep(callCtx, d.DrainTimeout)
			stopHandlers()
		})
	}

	frames := make(chan *pb.ReadGroupResponse)
	d.reading = true
	go func() {
		err := d.read(ctx, frames)
		d.posts <- func() { d.reading = false; d.stop(err) }
	}()

	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for d.reading || len(d.held) > 0 {
		// The server keeps to MaxInFlight, but stops counting entries that others have taken over.
		incoming := frames
		if len(d.held) >= d.MaxInFlight*len(d.Keys)+d.Concurrency {
			incoming = nil
		}
		alarm.Stop()
		if !d.extending && !d.extensionAt.IsZero() {
			alarm.Reset(time.Until(d.extensionAt))
		}
		select {
		case frame := <-incoming:
			d.admit(frame)
		case post := <-d.posts:
			post()
		case <-alarm.C:
			d.startExtension(callCtx, &background)
		}
		if ctx.Err() == nil {
			d.startHandlers(handlerCtx)
		} else if !d.reading {
			// Any sooner, and the server would hand them straight back to this consumer.
			for _, item := range d.queue {
				d.decide(item, givenBack)
			}
			d.queue = nil
		}
		d.startSettlements(callCtx)
	}
	if d.failure != nil {
		return d.failure
	}
	return d.giveBackUnseen(callCtx)
}

func (d *dispatcher) stop(err error) {
	d.failure = cmp.Or(d.failure, err)
	d.stopReading()
}

func (d *dispatcher) admit(frame *pb.ReadGroupResponse) {
	for _, batch := range frame.Batches {
		d.deadlines[batch.Key] = batch.AckDeadline.AsDuration()
		d.scheduleExtension(batch.Key)
		for _, entry := range batch.Entries {
			if item, ok := d.held[entryRef{batch.Key, entry.Id}]; ok {
				item.entry.Entry, item.resent = entry, true
				continue
			}
			// It counts as resent, in case an extension that finds an earlier delivery lost is on its way.
			item := &holding{entry: Entry{batch.Key, entry}, resent: true}
			d.held[item.ref()] = item
			d.queue = append(d.queue, item)
		}
	}
}

func (d *dispatcher) startHandlers(ctx context.Context) {
	for len(d.queue) > 0 && d.handlers < d.Concurrency {
		item := d.queue[0]
		d.queue[0], d.queue = nil, d.queue[1:]
		if item.entry.Deleted {
			d.decide(item, acknowledged)
			continue
		}
		item.stage = running
		d.handlers++
		// The handler owns the message from here on, and may change it.
		entry := item.entry
		item.entry.Entry = &pb.Entry{Id: entry.Id}
		go d.handle(ctx, entry, func(outcome verdict) {
			d.posts <- func() { d.handlers--; d.decide(item, outcome) }
		})
	}
}

func (d *dispatcher) decide(item *holding, outcome verdict) {
	item.stage, item.resent = settling, false
	at := slices.IndexFunc(d.unsettled, func(batch settlement) bool {
		return batch.key == item.entry.Key && batch.verdict == outcome
	})
	if at < 0 {
		at = len(d.unsettled)
		d.unsettled = append(d.unsettled, settlement{key: item.entry.Key, verdict: outcome})
	}
	d.unsettled[at].entries = append(d.unsettled[at].entries, item)
}

func (d *dispatcher) startSettlements(ctx context.Context) {
	for len(d.unsettled) > 0 && d.calls < settlingCalls {
		batch := d.unsettled[0]
		d.unsettled = slices.Delete(d.unsettled, 0, 1)
		ids := idsOf(batch.entries)
		d.calls++
		go func() {
			err := d.settle(ctx, batch.key, batch.verdict, ids)
			d.posts <- func() { d.calls--; d.settled(ctx, batch, err) }
		}()
	}
}

func (d *dispatcher) settled(ctx context.Context, batch settlement, err error) {
	if err != nil && d.reading && d.client.channel.canRetry(err) {
		// The stream outlasts any outage, so the verdicts must too, or their places stay taken.
		d.client.logger.WarnContext(ctx, "fourfold: could not settle entries yet", "key", batch.key, "error", err)
		d.calls++
		go func() {
			sleep(ctx, longestPause)
			d.posts <- func() { d.calls--; d.unsettled = append(d.unsettled, batch) }
		}()
		return
	}
	if err != nil {
		d.stop(err)
	}
	var returned []*holding
	for _, item := range batch.entries {
		if item.resent && batch.verdict != acknowledged && d.reading {
			returned = append(returned, item)
		} else {
			delete(d.held, item.ref())
		}
	}
	if len(returned) > 0 {
		d.confirm(ctx, batch.key, returned)
	}
}

// confirm queues entries that came again during their nack, if this consumer holds them. Each is
// either the next delivery, which overtook the nack's reply, or a reconnect's copy of the last one.
func (d *dispatcher) confirm(ctx context.Context, key string, items []*holding) {
	for _, item := range items {
		item.stage, item.resent = confirming, false
	}
	ids := idsOf(items)
	go func() {
		lost := d.extend(ctx, key, ids)
		d.posts <- func() {
			for _, item := range items {
				item.stage = queued
			}
			d.queue = append(d.queue, items...)
			d.dropLost(key, lost)
			d.scheduleExtension(key)
		}
	}()
}

func idsOf(items []*holding) []string {
	ids := make([]string, len(items))
	for i, item := range items {
		ids[i] = item.entry.Id
	}
	return ids
}
