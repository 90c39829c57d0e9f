// Example tours the four families: go run ./example [ADDRESS]
//
// It replaces the keys that it uses, which all start with "example:".
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"fourfold"
	pb "fourfold/gen"
)

const (
	monday  = "example:sign:0512"
	tuesday = "example:sign:0513"
	visits  = "example:visitors"
	cars    = "example:cars"
	orders  = "example:orders"
)

func main() {
	address := "127.0.0.1:50051"
	if len(os.Args) > 1 {
		address = os.Args[1]
	}
	if err := tour(address); err != nil {
		log.Fatal(err)
	}
}

func tour(address string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := fourfold.New(fourfold.Config{Addresses: []string{address}})
	if err != nil {
		return err
	}
	defer client.Close()

	keys := []string{monday, tuesday, visits, cars, orders}
	if _, err := client.Key.Delete(ctx, &pb.KeyServiceDeleteRequest{Keys: keys}); err != nil {
		return err
	}
	for _, step := range []func(context.Context, *fourfold.Client) error{signIns, visitors, nearbyCars, placeOrders, billOrders} {
		if err := step(ctx, client); err != nil {
			return err
		}
	}
	return nil
}

func signIns(ctx context.Context, client *fourfold.Client) error {
	for day, users := range map[string][]uint64{monday: {100, 200}, tuesday: {100, 300}} {
		if _, err := client.Bitmap.SetBits(ctx, &pb.SetBitsRequest{Key: day, Offsets: users, Value: true}); err != nil {
			return err
		}
	}
	both, err := client.Bitmap.Combine(ctx, &pb.CombineRequest{
		Operation: pb.BitOperation_BIT_OPERATION_AND, Keys: []string{monday, tuesday},
	})
	if err != nil {
		return err
	}
	fmt.Println("signed in on both days:", both.GetCount())
	return nil
}

func visitors(ctx context.Context, client *fourfold.Client) error {
	_, err := client.HyperLogLog.Add(ctx, &pb.HyperLogLogServiceAddRequest{Key: visits, Elements: []string{"ann", "bo", "ann"}})
	if err != nil {
		return err
	}
	distinct, err := client.HyperLogLog.Count(ctx, &pb.HyperLogLogServiceCountRequest{Keys: []string{visits}})
	if err != nil {
		return err
	}
	fmt.Println("visitors:", distinct.GetCount())
	return nil
}

func nearbyCars(ctx context.Context, client *fourfold.Client) error {
	_, err := client.Geo.Add(ctx, &pb.GeoServiceAddRequest{Key: cars, Members: []*pb.NewMember{
		{Name: "33", Position: &pb.Position{Longitude: new(116.03), Latitude: new(39.03)}},
		{Name: "34", Position: &pb.Position{Longitude: new(117.2), Latitude: new(39.1)}},
	}})
	if err != nil {
		return err
	}
	nearby, err := client.Geo.Search(ctx, &pb.SearchRequest{
		Key:    cars,
		Center: &pb.SearchRequest_FromPosition{FromPosition: &pb.Position{Longitude: new(116.05), Latitude: new(39.03)}},
		Shape:  &pb.SearchRequest_Radius{Radius: 5},
		Unit:   pb.DistanceUnit_DISTANCE_UNIT_KILOMETERS,
	})
	for _, car := range nearby.GetMatches() {
		fmt.Printf("car %s is %.1f km away\n", car.Name, car.GetDistance())
	}
	return err
}

func placeOrders(ctx context.Context, client *fourfold.Client) error {
	producer := client.NewProducer(fourfold.ProducerConfig{})
	defer producer.Close(ctx)
	for _, state := range []string{"created", "paid", "shipped"} {
		if _, err := producer.Send(ctx, orders, fourfold.Text("order", "A"), fourfold.Text("state", state)); err != nil {
			return err
		}
	}
	return nil
}

func billOrders(ctx context.Context, client *fourfold.Client) error {
	// A service would stop on a signal, with signal.NotifyContext.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	policy := &pb.GroupPolicy{OrderByField: "order"}
	return client.Consume(ctx, fourfold.ConsumerConfig{
		Keys: []string{orders}, Group: "billing", Concurrency: 8,
		Create: &fourfold.GroupConfig{Policy: policy},
	}, func(_ context.Context, event fourfold.Entry) error {
		fmt.Println("order", event.Text("order"), "is", event.Text("state"))
		if event.Text("state") == "shipped" {
			stop()
		}
		return nil
	})
}
