package fourfold

import (
	"context"
	"slices"
	"sync"
	"time"
)

// scheduleExtension makes sure that an extension starts within a third of the key's ack deadline.
func (d *dispatcher) scheduleExtension(key string) {
	deadline := d.deadlines[key]
	if due := time.Now().Add(deadline / 3); deadline > 0 && (d.extensionAt.IsZero() || due.Before(d.extensionAt)) {
		d.extensionAt = due
	}
}

// startExtension extends every entry that is queued or running, with one call for each key.
func (d *dispatcher) startExtension(ctx context.Context, background *sync.WaitGroup) {
	d.extensionAt = time.Time{}
	idsByKey := map[string][]string{}
	for ref, item := range d.held {
		if (item.stage == queued || item.stage == running) && d.deadlines[ref.key] > 0 {
			item.resent = false
			idsByKey[ref.key] = append(idsByKey[ref.key], ref.id)
		}
	}
	left := len(idsByKey)
	d.extending = left > 0
	for key, ids := range idsByKey {
		d.scheduleExtension(key)
		background.Go(func() {
			lost := d.extend(ctx, key, ids)
			select {
			case d.posts <- func() { left--; d.extending = left > 0; d.dropLost(key, lost) }:
			case <-ctx.Done():
			}
		})
	}
}

// dropLost forgets queued entries that have gone to another consumer, unless they have come back.
func (d *dispatcher) dropLost(key string, ids []string) {
	if len(ids) == 0 {
		return
	}
	for _, id := range ids {
		if item, ok := d.held[entryRef{key, id}]; ok && item.stage == queued && !item.resent {
			delete(d.held, item.ref())
		}
	}
	d.queue = slices.DeleteFunc(d.queue, func(item *holding) bool { return d.held[item.ref()] != item })
}
