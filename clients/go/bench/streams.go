package main

import (
	"context"
	"strings"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"fourfold"
	pb "fourfold/gen"
)

var (
	key     = "rate:" + uuid.NewString()[:8]
	payload = strings.Repeat("x", 100)
)

// stream is one stream, through one of the clients.
type stream interface {
	add(context.Context) error
	length(context.Context) (uint64, error)
	delete(context.Context) error
}

func connect(mode, address string) (stream, error) {
	switch mode {
	case "unary", "pipelined":
		client, err := fourfold.New(fourfold.Config{Addresses: []string{address}, Pipelining: mode == "pipelined"})
		return fourfoldStream{client}, err
	case "redis":
		// This is faster here than a connection for each caller.
		client, err := redis.NewClient(&redis.Options{Addr: address}).AutoPipeline()
		return redisStream{client}, err
	}
	return nil, errUsage
}

type fourfoldStream struct{ client *fourfold.Client }

func (s fourfoldStream) add(ctx context.Context) error {
	entry := &pb.NewEntry{Fields: []*pb.Field{fourfold.Text("body", payload)}}
	_, err := s.client.Stream.Add(ctx, &pb.StreamServiceAddRequest{Key: key, Entries: []*pb.NewEntry{entry}})
	return err
}

func (s fourfoldStream) length(ctx context.Context) (uint64, error) {
	reply, err := s.client.Stream.Length(ctx, &pb.StreamServiceLengthRequest{Key: key})
	return reply.GetLength(), err
}

func (s fourfoldStream) delete(ctx context.Context) error {
	_, err := s.client.Key.Delete(ctx, &pb.KeyServiceDeleteRequest{Keys: []string{key}})
	return err
}

type redisStream struct{ client redis.Cmdable }

func (s redisStream) add(ctx context.Context) error {
	return s.client.XAdd(ctx, &redis.XAddArgs{Stream: key, Values: []string{"body", payload}}).Err()
}

func (s redisStream) length(ctx context.Context) (uint64, error) {
	return s.client.XLen(ctx, key).Uint64()
}

func (s redisStream) delete(ctx context.Context) error { return s.client.Del(ctx, key).Err() }
