// Driver is this client's end of the scenarios that all clients share. It takes one JSON argument, and
// prints a JSON event on each line.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"sync"
	"time"

	"fourfold"
	pb "fourfold/gen"
)

type job struct {
	Role       string
	Addresses  []string
	Key        string
	Group      string
	Pipelining bool

	NoDirectRouting bool `json:"no_direct_routing"`

	Name          string
	Create        bool
	Transactional bool
	Policy        *policy
	Concurrency   int
	ClaimIdleMs   milliseconds `json:"claim_idle_ms"`
	MaxHandlingMs milliseconds `json:"max_handling_ms"`

	Entries []struct {
		N               string
		DelayMs         milliseconds `json:"delay_ms"`
		DeduplicationID string       `json:"deduplication_id"`
	}

	Call  string
	Page  uint64
	IDMap string `json:"id_map"`
}

type milliseconds int64

func (ms milliseconds) duration() time.Duration { return time.Duration(ms) * time.Millisecond }

type event map[string]any

var stdout sync.Mutex

func emit(name string, details event) {
	stdout.Lock()
	defer stdout.Unlock()
	details["event"] = name
	if err := json.NewEncoder(os.Stdout).Encode(details); err != nil {
		panic(err)
	}
}

func main() {
	if err := run(); err != nil {
		emit("error", event{"reason": fourfold.Reason(err), "message": err.Error()})
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) != 2 {
		return errors.New("usage: driver JSON")
	}
	var job job
	if err := json.Unmarshal([]byte(os.Args[1]), &job); err != nil {
		return err
	}
	client, err := fourfold.New(fourfold.Config{Addresses: job.Addresses, Pipelining: job.Pipelining, NoDirectRouting: job.NoDirectRouting})
	if err != nil {
		return err
	}
	defer client.Close()
	ctx := context.Background()
	switch job.Role {
	case "consume":
		return consume(ctx, client, job)
	case "produce":
		return produce(ctx, client, job)
	case "list":
		return list(ctx, client, job)
	case "route":
		return route(ctx, client)
	case "call":
		return call(ctx, client, job)
	}
	return fmt.Errorf("unknown role %q", job.Role)
}

func produce(ctx context.Context, client *fourfold.Client, job job) error {
	producer := client.NewProducer(fourfold.ProducerConfig{})
	var receipts []*fourfold.Receipt
	for _, entry := range job.Entries {
		options := fourfold.SendOptions{Delay: entry.DelayMs.duration(), DeduplicationID: entry.DeduplicationID}
		receipt, err := producer.EnqueueWith(ctx, job.Key, options, fourfold.Text("n", entry.N))
		if err != nil {
			return errors.Join(err, producer.Close(ctx))
		}
		receipts = append(receipts, receipt)
	}
	for i, receipt := range receipts {
		id, err := receipt.Wait(ctx)
		if err != nil {
			return err
		}
		emit("sent", event{"n": job.Entries[i].N, "id": id})
	}
	return producer.Close(ctx)
}

func list(ctx context.Context, client *fourfold.Client, job job) error {
	switch job.Call {
	case "range":
		request := &pb.RangeRequest{Key: job.Key, Limit: job.Page}
		return emitItems(client.Range(ctx, request), fourfold.Entry.GetId)
	case "pending":
		request := &pb.ListPendingRequest{Key: job.Key, Group: job.Group, Limit: job.Page}
		return emitItems(client.ListPending(ctx, request), (*pb.PendingEntry).GetId)
	case "delayed":
		request := &pb.ListDelayedRequest{Key: job.Key, Limit: job.Page}
		return emitItems(client.ListDelayed(ctx, request), (*pb.DelayedEntry).GetHandle)
	case "keys":
		request := &pb.KeyServiceScanRequest{Limit: job.Page}
		return emitItems(client.ScanKeys(ctx, request), func(key string) string { return key })
	case "ids":
		request := &pb.ListIdsRequest{Key: job.Key, Limit: job.Page}
		return emitItems(client.ListIDs(ctx, request), func(id string) string { return id })
	case "bit_ids":
		request := &pb.ListBitsRequest{Source: &pb.ListBitsRequest_Key{Key: job.Key}, IdMap: job.IDMap, Limit: job.Page}
		return emitItems(client.ListBitIDs(ctx, request), func(id string) string { return id })
	case "cells":
		request := &pb.CountCellsRequest{Key: job.Key, Precision: 10}
		return emitItems(client.CountCells(ctx, request), (*pb.CellCount).GetGeohash)
	}
	return fmt.Errorf("unknown call %q", job.Call)
}

func emitItems[Item any](items iter.Seq2[Item, error], id func(Item) string) error {
	for item, err := range items {
		if err != nil {
			return err
		}
		emit("item", event{"id": id(item)})
	}
	return nil
}

func call(ctx context.Context, client *fourfold.Client, job job) error {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		reply, err := client.Stream.Length(ctx, &pb.StreamServiceLengthRequest{Key: job.Key})
		if err != nil {
			return err
		}
		emit("answer", event{"length": reply.GetLength()})
	}
	return lines.Err()
}
