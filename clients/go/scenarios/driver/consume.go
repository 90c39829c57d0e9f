package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"fourfold"
	pb "fourfold/gen"
)

type policy struct {
	AckDeadlineMs *milliseconds `json:"ack_deadline_ms"`
	MaxDeliveries uint64        `json:"max_deliveries"`
	DeadLetterKey string        `json:"dead_letter_key"`
	BackoffMs     *milliseconds `json:"backoff_ms"`
	OrderByField  string        `json:"order_by_field"`
}

func (p *policy) message() *pb.GroupPolicy {
	if p == nil {
		return nil
	}
	message := &pb.GroupPolicy{MaxDeliveries: p.MaxDeliveries, DeadLetterKey: p.DeadLetterKey, OrderByField: p.OrderByField}
	if p.AckDeadlineMs != nil {
		message.AckDeadline = durationpb.New(p.AckDeadlineMs.duration())
	}
	if p.BackoffMs != nil {
		message.Backoff = &pb.Backoff{Initial: durationpb.New(p.BackoffMs.duration())}
	}
	return message
}

func consume(ctx context.Context, client *fourfold.Client, job job) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	config := fourfold.ConsumerConfig{
		Keys: []string{job.Key}, Group: job.Group, Name: job.Name, Concurrency: job.Concurrency,
		ClaimIdle: job.ClaimIdleMs.duration(), MaxHandlingTime: job.MaxHandlingMs.duration(),
	}
	if job.Create || job.Policy != nil {
		config.Create = &fourfold.GroupConfig{Policy: job.Policy.message()}
	}
	if job.Transactional {
		return client.ConsumeTransactional(ctx, config, attachAndHandle)
	}
	return client.Consume(ctx, config, handle)
}

func attachAndHandle(ctx context.Context, entry fourfold.Entry, tx *fourfold.Transaction) error {
	if key := entry.Text("mark"); key != "" {
		tx.Attach(&pb.Command{Request: &pb.Command_BitmapSetBit{BitmapSetBit: &pb.SetBitRequest{Key: key, Value: true}}})
	}
	if key := entry.Text("to"); key != "" {
		tx.Append(key, fourfold.Text("n", entry.Text("n")))
	}
	if key := entry.Text("unless"); key != "" {
		tx.Require(&pb.Condition{Test: &pb.Condition_Exists{Exists: &pb.ExistsCondition{Key: key, Absent: true}}})
	}
	return handle(ctx, entry)
}

func handle(ctx context.Context, entry fourfold.Entry) error {
	emit("start", event{"id": entry.Id, "n": entry.Text("n")})
	if ms := entry.Text("ms"); ms != "" {
		work, err := time.ParseDuration(ms + "ms")
		if err != nil {
			return err
		}
		select {
		case <-time.After(work):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	failure := errors.New("made to fail")
	switch entry.Text("do") {
	case "fail":
		return failure
	case "fail-once":
		if entry.Deliveries == 1 {
			return failure
		}
	case "fatal":
		return fourfold.Fatal(failure)
	case "crash":
		os.Exit(9)
	case "hang":
		select {}
	}
	emit("done", event{"id": entry.Id, "n": entry.Text("n")})
	return nil
}
