package fourfold

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstPause   = 20 * time.Millisecond
	longestPause = 2 * time.Second
)

// pauses is an exponential back-off with jitter. The zero value is at its start.
type pauses struct{ ceiling time.Duration }

func (p *pauses) next() time.Duration {
	p.ceiling = min(max(2*p.ceiling, firstPause), longestPause)
	return p.ceiling/2 + rand.N(p.ceiling/2)
}

// sleep returns false if ctx ended first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
