// Relay is this client's end of the test that passes entries between languages.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"fourfold"
)

func main() {
	roles := map[string]func(*fourfold.Client, string, int) error{"produce": produce, "consume": consume}
	if len(os.Args) != 5 || roles[os.Args[1]] == nil {
		log.Fatal("usage: relay produce|consume ADDR KEY N")
	}
	count, err := strconv.Atoi(os.Args[4])
	if err != nil || count < 1 {
		log.Fatalf("N is %q, and must be a positive number", os.Args[4])
	}
	client, err := fourfold.New(fourfold.Config{Addresses: strings.Split(os.Args[2], ",")})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if err := roles[os.Args[1]](client, os.Args[3], count); err != nil {
		log.Fatal(err)
	}
}

func produce(client *fourfold.Client, key string, count int) error {
	ctx := context.Background()
	producer := client.NewProducer(fourfold.ProducerConfig{})
	var receipts []*fourfold.Receipt
	for n := range count {
		receipt, err := producer.Enqueue(ctx, key,
			fourfold.Text("n", strconv.Itoa(n)), fourfold.Text("text", "订单"), fourfold.Binary("raw", []byte{0x00, 0xff, 0x80}))
		if err != nil {
			return err
		}
		receipts = append(receipts, receipt)
	}
	for _, receipt := range receipts {
		if _, err := receipt.Wait(ctx); err != nil {
			return err
		}
	}
	return producer.Close(ctx)
}

func consume(client *fourfold.Client, key string, count int) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	return client.Consume(ctx, fourfold.ConsumerConfig{
		Keys: []string{key}, Group: "relay", Name: "go", Create: &fourfold.GroupConfig{Start: "0"},
	}, func(_ context.Context, entry fourfold.Entry) error {
		// Each value is read in its own form, so that one written in the other would show.
		fmt.Printf("%s %s %x\n", entry.Field("n").GetText(), entry.Field("text").GetText(), entry.Field("raw").GetBinary())
		if count--; count == 0 {
			stop()
		}
		return nil
	})
}
