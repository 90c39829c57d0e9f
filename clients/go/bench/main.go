// Bench prints how many appends a second 64 callers make, each with one call at a time.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const callers = 64

var errUsage = errors.New("usage: rate unary|pipelined|redis ADDRESS SECONDS")

func main() {
	rate, err := run(context.Background(), os.Args[1:])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.0f\n", rate)
}

func run(ctx context.Context, args []string) (rate float64, err error) {
	if len(args) != 3 {
		return 0, errUsage
	}
	seconds, err := strconv.ParseFloat(args[2], 64)
	if err != nil || seconds <= 0 {
		return 0, errUsage
	}
	stream, err := connect(args[0], args[1])
	if err != nil {
		return 0, err
	}
	// This also connects before the clock starts.
	if err := stream.delete(ctx); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, stream.delete(ctx)) }()

	began := time.Now()
	calls, err := appendFor(ctx, stream, time.Duration(seconds*float64(time.Second)))
	if err != nil {
		return 0, err
	}
	rate = float64(calls) / time.Since(began).Seconds()
	length, err := stream.length(ctx)
	if err == nil && length != calls {
		err = fmt.Errorf("%d calls left %d entries", calls, length)
	}
	return rate, err
}

func appendFor(ctx context.Context, stream stream, duration time.Duration) (uint64, error) {
	var calls atomic.Uint64
	var group errgroup.Group
	end := time.Now().Add(duration)
	for range callers {
		group.Go(func() error {
			for time.Now().Before(end) {
				if err := stream.add(ctx); err != nil {
					return err
				}
				calls.Add(1)
			}
			return nil
		})
	}
	err := group.Wait()
	return calls.Load(), err
}
