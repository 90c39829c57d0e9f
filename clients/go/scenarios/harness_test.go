// Package scenarios tests the client through its public API, against servers started from
// $FOURFOLD_BIN.
package scenarios

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"fourfold"
	pb "fourfold/gen"
)

var readyLine = regexp.MustCompile(` ready .*grpc=(\S+)`)

// world is one test's server, and a client of it.
type world struct {
	*fourfold.Client
	t       *testing.T
	ctx     context.Context
	address string
	flags   []string
	server  *exec.Cmd
}

func newWorld(t *testing.T, flags ...string) *world {
	t.Helper()
	if os.Getenv("FOURFOLD_BIN") == "" {
		t.Fatal("FOURFOLD_BIN is not set: run clients/test go")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	w := &world{t: t, ctx: ctx, address: "127.0.0.1:0", flags: append(flags, "--data-dir", t.TempDir())}
	t.Cleanup(w.kill)
	w.start()
	w.Client = w.connect(fourfold.Config{})
	return w
}

func (w *world) start() {
	w.t.Helper()
	w.server = exec.CommandContext(w.ctx, os.Getenv("FOURFOLD_BIN"), append([]string{"serve", "--listen", w.address}, w.flags...)...)
	log, err := w.server.StderrPipe()
	w.ok(err)
	w.ok(w.server.Start())
	var seen []string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if match := readyLine.FindStringSubmatch(lines.Text()); match != nil {
			w.address = match[1]
			go io.Copy(io.Discard, log)
			return
		}
		seen = append(seen, lines.Text())
	}
	w.t.Fatalf("the server did not start: %q", seen)
}

func (w *world) kill() {
	if w.server != nil && w.server.Process != nil {
		_ = w.server.Process.Kill()
		_ = w.server.Wait()
	}
}

func (w *world) connect(config fourfold.Config) *fourfold.Client {
	w.t.Helper()
	if config.Addresses == nil {
		config.Addresses = []string{w.address}
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.NewTextHandler(w.t.Output(), nil)))
	client, err := fourfold.New(config)
	w.ok(err)
	w.t.Cleanup(func() { client.Close() })
	return client
}

// intercepted returns a client whose every attempt at a unary call, other than the client's own, goes through around.
func (w *world) intercepted(around func(request any, send func() error) error) *fourfold.Client {
	return w.connect(fourfold.Config{DialOptions: []grpc.DialOption{interceptor(around)}})
}

func interceptor(around func(request any, send func() error) error) grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any,
		conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
	) error {
		send := func() error { return invoke(ctx, method, request, reply, conn, options...) }
		if method == healthpb.Health_Check_FullMethodName || method == pb.ClusterService_ListPartitions_FullMethodName {
			return send()
		}
		return around(request, send)
	})
}

func (w *world) ok(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) equal(got, want any) {
	w.t.Helper()
	if !reflect.DeepEqual(got, want) {
		w.t.Fatalf("got %#v, want %#v", got, want)
	}
}

// add appends entries whose IDs are "n-0" and whose field n is n.
func (w *world) add(key string, numbers ...int) {
	w.t.Helper()
	request := &pb.StreamServiceAddRequest{Key: key}
	for _, n := range numbers {
		request.Entries = append(request.Entries, &pb.NewEntry{Id: fmt.Sprintf("%d-0", n), Fields: []*pb.Field{number(n)}})
	}
	_, err := w.Stream.Add(w.ctx, request)
	w.ok(err)
}

func (w *world) stored(key string) (entries []fourfold.Entry) {
	w.t.Helper()
	for entry, err := range w.Range(w.ctx, &pb.RangeRequest{Key: key}) {
		w.ok(err)
		entries = append(entries, entry)
	}
	return entries
}

func number(n int) *pb.Field { return fourfold.Text("n", strconv.Itoa(n)) }

func numbersOf(entries []fourfold.Entry) (numbers []string) {
	for _, entry := range entries {
		numbers = append(numbers, entry.Text("n"))
	}
	return numbers
}

func upTo(count int) (numbers []string) {
	for n := range count {
		numbers = append(numbers, strconv.Itoa(n))
	}
	return numbers
}

func receive[T any](w *world, channel <-chan T) T {
	w.t.Helper()
	select {
	case value := <-channel:
		return value
	case <-w.ctx.Done():
		w.t.Fatal("timed out")
		panic("unreachable")
	}
}

// await is for goroutines other than the test's. If time runs out, the test's own waits fail.
func (w *world) await(gate <-chan struct{}) {
	select {
	case <-gate:
	case <-w.ctx.Done():
	}
}
