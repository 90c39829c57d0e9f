package fourfold

import (
	"cmp"
	"context"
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
	// Its handler's transaction is on its way.
	committing
	// Its verdict is waiting to be sent, or on its way.
	settling
	// It came again while its nack was on its way, and the server is being asked if that is so.
	confirming
)

type entryRef struct{ key, id string }

// holding is an entry that the server has delivered, and that is not yet settled.
type holding struct {
	entry    Entry
	stage    stage
	queuedAt time.Time
	// Whether the server has sent it again since the last call about it began.
	resent bool
}

func (h *holding) ref() entryRef { return entryRef{h.entry.Key, h.entry.Id} }

// settlementKind is what the entries of one call share.
type settlementKind struct {
	key     string
	verdict verdict
}

// settlement is entries that one call can settle.
type settlement struct {
	settlementKind
	entries []*holding
}

// dispatcher takes each entry from its delivery to its settlement. Only run's goroutine touches its
// fields: handlers and calls run elsewhere, and post what is to be done with their results.
type dispatcher struct {
	*consumer
	reader     *groupReader
	frames     chan *pb.ReadGroupResponse
	posts      chan func()
	background sync.WaitGroup

	// Each ends no later than the next: when shutdown begins, at DrainTimeout, and when run returns.
	ctx, handlerCtx, callCtx context.Context
	beginShutdown            context.CancelFunc
	failure                  error

	intake      intake
	unsubscribe context.CancelFunc
	terms       terms

	held  map[entryRef]*holding
	queue []*holding
	// The entries whose verdicts wait for a call, and the order in which their kinds get one.
	unsettled map[settlementKind][]*holding
	turns     []settlementKind
	calls     int

	// The handlers that have not returned, and how many of them ignore their cancellation.
	handlers int
	stuck    int
	// The transactions on their way, each in its handler's slot.
	commits int
	// When the log last warned of a postponed entry.
	postponedWarnedAt time.Time
	// When a handler last returned, and when the log last warned that none does.
	finishedAt time.Time
	warnedAt   time.Time

	// The groups' ack deadlines by key, and when the next extension is due, if one is.
	deadlines   map[string]time.Duration
	extensionAt time.Time
	extending   bool
}

func newDispatcher(consumer *consumer, reader *groupReader) *dispatcher {
	return &dispatcher{
		consumer:  consumer,
		reader:    reader,
		frames:    make(chan *pb.ReadGroupResponse),
		posts:     make(chan func()),
		held:      map[entryRef]*holding{},
		unsettled: map[settlementKind][]*holding{},
		deadlines: map[string]time.Duration{},
	}
}

// run returns once shutdown has begun and every entry that arrived is settled.
func (d *dispatcher) run(ctx context.Context) error {
	defer d.background.Wait()
	callCtx, stopCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer stopCalls()
	handlerCtx, stopHandlers := context.WithCancel(callCtx)
	defer stopHandlers()
	d.callCtx, d.handlerCtx = callCtx, handlerCtx
	d.ctx, d.beginShutdown = context.WithCancel(ctx)
	defer d.beginShutdown()
	d.background.Go(func() {
		<-d.ctx.Done()
		// This wakes a consumer that has no subscription to end.
		d.post(func() {})
		if d.DrainTimeout > 0 {
			sleep(callCtx, d.DrainTimeout)
			stopHandlers()
		}
	})

	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for d.advance(); !d.isDone(); d.advance() {
		// The server keeps to MaxInFlight, but stops counting entries that others have taken over.
		incoming := d.frames
		if len(d.held) >= d.MaxInFlight*len(d.Keys)+d.Concurrency {
			incoming = nil
		}
		alarm.Stop()
		if due := d.nextAlarm(); !due.IsZero() {
			alarm.Reset(time.Until(due))
		}
		select {
		case frame := <-incoming:
			d.admit(frame)
		case action := <-d.posts:
			action()
		case <-alarm.C:
		}
	}
	return d.failure
}

// post has run's goroutine take the action, unless run has returned.
func (d *dispatcher) post(action func()) {
	select {
	case d.posts <- action:
	case <-d.callCtx.Done():
	}
}

// advance starts whatever is due.
func (d *dispatcher) advance() {
	d.advanceIntake()
	if d.intake == subscribed && !d.isStopping() {
		d.startHandlers()
		d.giveBackStale()
	}
	if !d.extending && !d.extensionAt.IsZero() && time.Until(d.extensionAt) <= 0 {
		d.startExtension()
	}
	d.startSettlements()
}

// nextAlarm is zero if nothing waits for a time.
func (d *dispatcher) nextAlarm() (due time.Time) {
	if d.intake == subscribed && !d.isStopping() && len(d.queue) > 0 {
		due = d.queue[0].queuedAt.Add(longestWait)
	}
	if !d.extending && !d.extensionAt.IsZero() && (due.IsZero() || d.extensionAt.Before(due)) {
		due = d.extensionAt
	}
	return due
}

func (d *dispatcher) isStopping() bool { return d.ctx.Err() != nil }

func (d *dispatcher) isDone() bool {
	return d.isStopping() && len(d.held) == 0 && (d.intake == unsubscribed || d.intake == swept)
}

func (d *dispatcher) stop(err error) {
	d.failure = cmp.Or(d.failure, err)
	d.beginShutdown()
}

func (d *dispatcher) decide(item *holding, outcome verdict) {
	item.stage, item.resent = settling, false
	d.awaitCall(settlementKind{item.entry.Key, outcome}, item)
}

func (d *dispatcher) awaitCall(kind settlementKind, items ...*holding) {
	if d.unsettled[kind] == nil {
		d.turns = append(d.turns, kind)
	}
	d.unsettled[kind] = append(d.unsettled[kind], items...)
}

func (d *dispatcher) startSettlements() {
	for len(d.turns) > 0 && d.calls < settlingCalls {
		batch := settlement{d.turns[0], d.unsettled[d.turns[0]]}
		d.turns = d.turns[1:]
		delete(d.unsettled, batch.settlementKind)
		ids := idsOf(batch.entries)
		d.calls++
		go func() {
			err := d.settle(d.callCtx, batch.key, batch.verdict, ids)
			d.post(func() { d.calls--; d.settled(batch, err) })
		}()
	}
}

func (d *dispatcher) settled(batch settlement, err error) {
	if err != nil && !d.isStopping() && d.client.channel.canRetry(err) {
		// The stream outlasts any outage, so the verdicts must too, or their places stay taken.
		d.logger.Debug("fourfold: could not settle entries yet", "key", batch.key, "error", err)
		d.calls++
		go func() {
			sleep(d.callCtx, longestPause)
			d.post(func() { d.calls--; d.awaitCall(batch.settlementKind, batch.entries...) })
		}()
		return
	}
	if err != nil {
		d.stop(err)
	}
	if batch.verdict != acknowledged {
		d.released(batch.key, batch.entries)
		return
	}
	for _, item := range batch.entries {
		delete(d.held, item.ref())
	}
}

// released forgets entries that the server has taken back, unless they have come again.
func (d *dispatcher) released(key string, items []*holding) {
	var returned []*holding
	for _, item := range items {
		if item.resent && d.intake == subscribed {
			returned = append(returned, item)
		} else {
			delete(d.held, item.ref())
		}
	}
	if len(returned) > 0 {
		d.confirm(key, returned)
	}
}

// confirm queues entries that came again during their nack or commit, if this consumer holds them. Each is
// either the next delivery, which overtook the reply, or a reconnect's copy of the last one.
func (d *dispatcher) confirm(key string, items []*holding) {
	for _, item := range items {
		item.stage, item.resent = confirming, false
	}
	ids := idsOf(items)
	go func() {
		lost := d.extend(d.callCtx, key, ids)
		d.post(func() {
			for _, item := range items {
				d.enqueue(item)
			}
			d.dropLost(key, lost)
			d.scheduleExtension(key)
		})
	}()
}

func idsOf(items []*holding) []string {
	ids := make([]string, len(items))
	for i, item := range items {
		ids[i] = item.entry.Id
	}
	return ids
}
