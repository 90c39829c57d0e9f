package fourfold

import (
	"context"
	"time"

	pb "fourfold/gen"
)

const (
	// How long an entry may wait for a handler, when another consumer may be free.
	longestWait     = 2 * time.Second
	warningInterval = 30 * time.Second
)

// intake is the state of a consumer's subscription. It goes round these in order.
type intake int

const (
	// The server holds nothing for this consumer that the dispatcher must give back.
	swept intake = iota
	subscribed
	unsubscribing
	unsubscribed
	// Entries that were on their way when the subscription closed are being given back.
	sweeping
)

// advanceIntake keeps the subscription open for as long as some handler could take an entry.
func (d *dispatcher) advanceIntake() {
	allStuck := d.stuck == d.Concurrency
	switch {
	case d.intake == swept && !allStuck && !d.isStopping():
		d.subscribe()
	case d.intake == subscribed && allStuck:
		d.logger.Warn("fourfold: every handler is stuck, so the consumer takes no entries until one returns")
		d.intake = unsubscribing
		d.unsubscribe()
	case d.intake == unsubscribed && len(d.held) > 0:
		// Any sooner, and the server would hand them straight back to this consumer.
		d.giveBackQueue()
	case d.intake == unsubscribed && !d.isStopping():
		d.sweep()
	}
}

func (d *dispatcher) subscribe() {
	ctx, cancel := context.WithCancel(d.ctx)
	d.intake, d.unsubscribe = subscribed, cancel
	d.background.Go(func() {
		defer cancel()
		err := d.reader.read(ctx, d.frames, func(terms terms) {
			d.post(func() { d.terms = terms })
		})
		d.post(func() {
			if err != nil || d.intake == subscribed {
				d.stop(err)
			}
			d.intake = unsubscribed
		})
	})
}

func (d *dispatcher) sweep() {
	d.intake = sweeping
	d.background.Go(func() {
		for _, key := range d.Keys {
			if _, err := d.giveBackUnseen(d.ctx, key); err != nil && !d.isStopping() {
				d.logger.Warn("fourfold: could not give entries back", "key", key, "error", err)
			}
		}
		d.post(func() { d.intake = swept })
	})
}

func (d *dispatcher) admit(frame *pb.ReadGroupResponse) {
	for _, batch := range frame.Batches {
		if batch.TrimmedThrough != "" {
			d.logger.Warn("fourfold: retention or a trim overtook the group, and removed entries that it had not read",
				"key", batch.Key, "trimmed_through", batch.TrimmedThrough)
		}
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
			d.enqueue(item)
		}
	}
}

func (d *dispatcher) enqueue(item *holding) {
	item.stage, item.queuedAt = queued, time.Now()
	d.queue = append(d.queue, item)
}

// giveBackStale gives back an entry that has waited too long, with those that would then overtake it.
func (d *dispatcher) giveBackStale() {
	if len(d.queue) == 0 || time.Since(d.queue[0].queuedAt) < longestWait {
		return
	}
	count, finishedAt := len(d.queue), d.finishedAt
	d.logger.Debug("fourfold: gave back entries that had not started", "entries", count)
	d.giveBackQueue()
	// A handler often hangs a moment after the entries behind it arrived, so its 2 s end later than theirs.
	d.postAfter(time.Until(finishedAt.Add(longestWait)), func() {
		if d.finishedAt.Equal(finishedAt) && time.Since(d.warnedAt) >= warningInterval {
			d.warnedAt = time.Now()
			d.logger.Warn("fourfold: gave back entries that had not started, and no handler has finished for 2 s", "entries", count)
		}
	})
}

func (d *dispatcher) giveBackQueue() {
	for _, item := range d.queue {
		d.decide(item, givenBack)
	}
	d.queue = nil
}
