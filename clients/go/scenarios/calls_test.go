package scenarios

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"fourfold"
	pb "fourfold/gen"
)

func TestExampleCoversTheFourFamilies(t *testing.T) {
	w := newWorld(t)
	output, err := exec.CommandContext(w.ctx, "go", "run", "../example", w.address).CombinedOutput()
	w.equal(string(output), "signed in on both days: 1\nvisitors: 2\ncar 33 is 1.7 km away\n"+
		"order A is created\norder A is paid\norder A is shipped\n")
	w.ok(err)
}

func TestEveryGeneratedServiceIsAFieldOfTheClient(t *testing.T) {
	client := reflect.ValueOf(newWorld(t).Client).Elem()
	found := 0
	protoregistry.GlobalFiles.RangeFilesByPackage("fourfold.v1", func(file protoreflect.FileDescriptor) bool {
		for at := range file.Services().Len() {
			name := strings.TrimSuffix(string(file.Services().Get(at).Name()), "Service")
			if field := client.FieldByName(name); !field.IsValid() || field.IsNil() {
				t.Errorf("the client has no %s", name)
			}
			found++
		}
		return true
	})
	if found == 0 {
		t.Error("no service is registered")
	}
}

func TestTextBytesAndLargeNumbersComeBackExactly(t *testing.T) {
	w := newWorld(t)
	const id, offset = "9007199254740993-18446744073709551615", uint64(1<<31 + 5)
	raw := []byte{0x00, 0xff, 0x80}
	_, err := w.Stream.Add(w.ctx, &pb.StreamServiceAddRequest{Key: "订单", Entries: []*pb.NewEntry{
		{Id: id, Fields: []*pb.Field{fourfold.Text("状态", "已支付"), fourfold.Binary("raw", raw)}},
	}})
	w.ok(err)
	entry := w.stored("订单")[0]
	w.equal([]any{entry.Id, entry.Text("状态"), entry.Bytes("状态"), entry.Bytes("raw"), entry.Text("missing")},
		[]any{id, "已支付", []byte("已支付"), raw, ""})

	_, err = w.Bitmap.SetBit(w.ctx, &pb.SetBitRequest{Key: "bits", Offset: offset, Value: true})
	w.ok(err)
	found, err := w.Bitmap.Find(w.ctx, &pb.FindRequest{Key: "bits", Value: true})
	w.ok(err)
	w.equal(found.GetOffset(), offset)
}

func TestAnErrorHasItsReasonAndIsNotRetried(t *testing.T) {
	w := newWorld(t)
	w.add("log", 1)
	attempts := 0
	client := w.intercepted(func(_ any, send func() error) error { attempts++; return send() })

	_, err := client.Bitmap.SetBit(w.ctx, &pb.SetBitRequest{Key: "log"})
	failure, ok := errors.AsType[*fourfold.Error](err)
	w.equal(ok, true)
	w.equal([]any{failure.Code, status.Code(err), failure.Reason, failure.Message != "", attempts},
		[]any{codes.FailedPrecondition, codes.FailedPrecondition, "WRONGTYPE", true, 1})

	_, err = client.Bitmap.SetBit(w.ctx, &pb.SetBitRequest{Key: "\xff"})
	w.equal([]any{status.Code(err), attempts}, []any{codes.InvalidArgument, 2})
}

func (w *world) withReason(code codes.Code, reason string) error {
	detailed, err := status.New(code, reason).WithDetails(&errdetails.ErrorInfo{Domain: "fourfold", Reason: reason})
	w.ok(err)
	return detailed.Err()
}

func TestALostReplyIsRetriedUnderTheSameID(t *testing.T) {
	w := newWorld(t)
	failures := []error{
		status.Error(codes.Unavailable, "broken"), status.Error(codes.Internal, "reset"),
		w.withReason(codes.ResourceExhausted, "OVERLOADED"), w.withReason(codes.Unknown, "OUTCOME_UNKNOWN"),
	}
	client := w.intercepted(func(_ any, send func() error) (err error) {
		if err = send(); err == nil && len(failures) > 0 {
			err, failures = failures[0], failures[1:]
		}
		return err
	})
	request := &pb.StreamServiceAddRequest{Key: "log", Entries: []*pb.NewEntry{{Fields: []*pb.Field{number(0)}}}}
	_, err := client.Stream.Add(w.ctx, request)
	w.ok(err)
	w.equal([]any{len(failures), request.RequestId, len(w.stored("log"))}, []any{0, "", 1})
}

func TestOnlyWritesGetARequestID(t *testing.T) {
	w := newWorld(t)
	var id string
	client := w.intercepted(func(request any, send func() error) error {
		id = request.(interface{ GetRequestId() string }).GetRequestId()
		return send()
	})
	sentID := func(_ any, err error) string { t.Helper(); w.ok(err); return id }

	combine := &pb.CombineRequest{Operation: pb.BitOperation_BIT_OPERATION_OR, Keys: []string{"a"}}
	fields := &pb.FieldsRequest{Key: "a", Operations: []*pb.FieldOperation{{Bits: 8}}}
	batch := &pb.ExecuteRequest{Commands: []*pb.Command{{Request: &pb.Command_BitmapFields{BitmapFields: fields}}}}
	w.equal(sentID(client.Bitmap.Combine(w.ctx, combine)), "")
	w.equal(sentID(client.Bitmap.Fields(w.ctx, fields)), "")
	w.equal(sentID(client.Batch.Execute(w.ctx, batch)), "")
	transaction := &pb.TransactRequest{Commands: batch.Commands}
	w.equal(sentID(client.Batch.Transact(w.ctx, transaction)), "")

	combine.Destination = new("b")
	fields.Operations[0].Action = &pb.FieldOperation_Increment{Increment: 1}
	w.equal(len(sentID(client.Bitmap.Combine(w.ctx, combine))), 36)
	w.equal(len(sentID(client.Bitmap.Fields(w.ctx, fields))), 36)
	w.equal(len(sentID(client.Batch.Execute(w.ctx, batch))), 36)
	w.equal(len(sentID(client.Batch.Transact(w.ctx, transaction))), 36)
	w.equal(len(sentID(client.Bitmap.AssignOffsets(w.ctx, &pb.AssignOffsetsRequest{Key: "users", Ids: []string{"ann"}}))), 36)

	combine.RequestId = "mine"
	w.equal(sentID(client.Bitmap.Combine(w.ctx, combine)), "mine")
}

func TestRetriesEndWithTheBudgetTheDeadlineOrTheClient(t *testing.T) {
	w := newWorld(t)
	w.kill()
	_, err := w.connect(fourfold.Config{RetryBudget: 100 * time.Millisecond}).Admin.Status(w.ctx, &pb.StatusRequest{})
	w.equal(status.Code(err), codes.Unavailable)

	brief, cancel := context.WithTimeout(w.ctx, 100*time.Millisecond)
	defer cancel()
	_, err = w.Admin.Status(brief, &pb.StatusRequest{})
	w.equal(errors.Is(err, context.DeadlineExceeded), true)

	w.ok(w.Close())
	_, err = w.Admin.Status(w.ctx, &pb.StatusRequest{})
	w.equal([]any{status.Code(err), w.ctx.Err()}, []any{codes.Canceled, nil})
}

func TestANodeThatAnswersUnavailableIsPassedOver(t *testing.T) {
	w, first := newWorld(t), newWorld(t)
	w.add("log", 1)
	attempts := 0
	client := w.connect(fourfold.Config{
		Addresses: []string{first.address, w.address},
		DialOptions: []grpc.DialOption{interceptor(func(_ any, send func() error) error {
			err := send()
			if attempts++; attempts == 1 {
				return status.Error(codes.Unavailable, "no quorum")
			}
			return err
		})},
	})
	reply, err := client.Stream.Length(w.ctx, &pb.StreamServiceLengthRequest{Key: "log"})
	w.ok(err)
	w.equal(reply.GetLength(), uint64(1))
}

func TestTLSWithAToken(t *testing.T) {
	fixture := func(name string) string { return filepath.Join(os.Getenv("FOURFOLD_FIXTURES"), name) }
	w := newWorld(t, "--tls-cert", fixture("server.pem"), "--tls-key", fixture("server.key"), "--tokens", fixture("tokens"))
	tls, err := fourfold.LoadTLS(fixture("ca.pem"), "", "")
	w.ok(err)

	w.Client = w.connect(fourfold.Config{TLS: tls, Token: "secret"})
	w.add("log", 1)
	w.equal(w.readAll(w.Client, &pb.ReadRequest{Streams: fromStart("log"), Limit: 1}), []string{"1-0"})

	_, err = w.connect(fourfold.Config{TLS: tls, Token: "wrong"}).Key.Count(w.ctx, &pb.KeyServiceCountRequest{})
	w.equal(status.Code(err), codes.Unauthenticated)
}
