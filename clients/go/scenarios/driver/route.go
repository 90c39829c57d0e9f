package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"fourfold"
	pb "fourfold/gen"
)

func route(ctx context.Context, client *fourfold.Client) error {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		method, key, _ := strings.Cut(lines.Text(), " ")
		if err := callWithKey(ctx, client, method, key); err != nil {
			return err
		}
		emit("answer", event{})
	}
	return lines.Err()
}

func callWithKey(ctx context.Context, client *fourfold.Client, method, key string) (err error) {
	streams := []*pb.Cursor{{Key: key, After: "0"}}
	switch method {
	case "Add":
		entry := &pb.NewEntry{Fields: []*pb.Field{fourfold.Text("n", "0")}}
		_, err = client.Stream.Add(ctx, &pb.StreamServiceAddRequest{Key: key, Entries: []*pb.NewEntry{entry}})
	case "Exists":
		_, err = client.Key.Exists(ctx, &pb.ExistsRequest{Keys: []string{key}})
	case "Merge":
		_, err = client.HyperLogLog.Merge(ctx, &pb.MergeRequest{Destination: key + ":sum"})
	case "Fetch":
		_, err = client.Stream.Fetch(ctx, &pb.FetchRequest{Streams: streams})
	case "Execute":
		command := &pb.Command{Request: &pb.Command_KeyExists{KeyExists: &pb.ExistsRequest{Keys: []string{key}}}}
		_, err = client.Batch.Execute(ctx, &pb.ExecuteRequest{Commands: []*pb.Command{command}})
	case "Read":
		for _, err = range client.Read(ctx, &pb.ReadRequest{Streams: streams}) {
			break
		}
	default:
		err = fmt.Errorf("unknown method %q", method)
	}
	return err
}
