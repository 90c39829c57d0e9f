package fourfold

import (
	"slices"
	"time"
)

// timeToExtend is how long an entry of the key stays this consumer's with no extension. Zero is for ever.
func (d *dispatcher) timeToExtend(key string) time.Duration {
	deadline := d.deadlines[key]
	if deadline > 0 && d.terms.claimIdle > 0 {
		return min(deadline, d.terms.claimIdle)
	}
	return max(deadline, d.terms.claimIdle)
}

// scheduleExtension makes sure that an extension starts within a third of that time.
func (d *dispatcher) scheduleExtension(key string) {
	deadline := d.timeToExtend(key)
	if due := time.Now().Add(deadline / 3); deadline > 0 && (d.extensionAt.IsZero() || due.Before(d.extensionAt)) {
		d.extensionAt = due
	}
}

// startExtension extends every entry that is queued, running or committing, with one call for each key.
func (d *dispatcher) startExtension() {
	d.extensionAt = time.Time{}
	idsByKey := map[string][]string{}
	for ref, item := range d.held {
		if (item.stage == queued || item.stage == running || item.stage == committing) && d.timeToExtend(ref.key) > 0 {
			// A commit that is refused must still know whether its entry came again.
			item.resent = item.resent && item.stage == committing
			idsByKey[ref.key] = append(idsByKey[ref.key], ref.id)
		}
	}
	left := len(idsByKey)
	d.extending = left > 0
	for key, ids := range idsByKey {
		d.scheduleExtension(key)
		d.background.Go(func() {
			lost := d.extend(d.callCtx, key, ids)
			d.post(func() {
				left--
				d.extending = left > 0
				d.dropLost(key, lost)
			})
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
