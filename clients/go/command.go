package fourfold

import (
	"context"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "fourfold/gen"
)

const (
	// A larger command gains little in a pipeline, and would hold up the others.
	largestCommand = 16 << 10
	// Room for an encoded request_id, and for what a frame adds to a request.
	requestIDBytes = 40
	envelopeBytes  = 48
)

// replyFields has the field of Reply for each type of request in Command. The two share a number.
var replyFields = sync.OnceValue(func() map[protoreflect.FullName]protoreflect.FieldDescriptor {
	requests := (&pb.Command{}).ProtoReflect().Descriptor().Fields()
	replies := (&pb.Reply{}).ProtoReflect().Descriptor().Fields()
	fields := map[protoreflect.FullName]protoreflect.FieldDescriptor{}
	for i := range requests.Len() {
		fields[requests.Get(i).Message().FullName()] = replies.ByNumber(requests.Get(i).Number())
	}
	return fields
})

// command is a call in the form that a pipeline carries, with its request ID. It is encoded at once,
// since its caller may leave and change the request before it is sent.
type command struct {
	field   protoreflect.FieldDescriptor
	request []byte
}

// asCommand returns nil for a call that must be one of its own.
func asCommand(ctx context.Context, request any, options []grpc.CallOption) *command {
	message, ok := request.(proto.Message)
	if !ok || blocks(message) || isCustomized(ctx, options) {
		return nil
	}
	field := replyFields()[proto.MessageName(message)]
	size := proto.Size(message)
	if field == nil || size > largestCommand {
		return nil
	}
	encoded, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(make([]byte, 0, size+requestIDBytes), message)
	if err != nil {
		// The call of its own reports this.
		return nil
	}
	// This is cheaper than a copy of the message.
	if id := missingRequestID(message.ProtoReflect()); id != nil {
		encoded = protowire.AppendString(protowire.AppendTag(encoded, id.Number(), protowire.BytesType), uuid.NewString())
	}
	return &command{field, encoded}
}

// blocks matters because the server can cancel only a call of its own.
func blocks(request proto.Message) bool {
	fetch, ok := request.(interface{ GetBlock() *durationpb.Duration })
	return ok && fetch.GetBlock() != nil
}

// isCustomized says whether the call has headers or options, which a shared stream cannot honour.
func isCustomized(ctx context.Context, options []grpc.CallOption) bool {
	for _, option := range options {
		// Every generated stub passes this one.
		if _, ok := option.(grpc.StaticMethodCallOption); !ok {
			return true
		}
	}
	headers, _ := metadata.FromOutgoingContext(ctx)
	return len(headers) > 0
}

// appendTo adds the command to an encoded PipelineRequest. The numbers are those of TaggedCommand's
// fields, and then of commands.
func (c *command) appendTo(ctx context.Context, frame []byte, tag uint64) []byte {
	head := make([]byte, 0, envelopeBytes)
	head = protowire.AppendVarint(protowire.AppendTag(head, 1, protowire.VarintType), tag)
	if deadline, ok := ctx.Deadline(); ok {
		timeout, _ := proto.Marshal(durationpb.New(max(0, time.Until(deadline))))
		head = protowire.AppendBytes(protowire.AppendTag(head, 3, protowire.BytesType), timeout)
	}
	head = appendHeader(head, 2, protowire.SizeTag(c.field.Number())+protowire.SizeBytes(len(c.request)))
	head = appendHeader(head, c.field.Number(), len(c.request))
	frame = appendHeader(frame, 1, len(head)+len(c.request))
	return append(append(frame, head...), c.request...)
}

func appendHeader(to []byte, field protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(to, field, protowire.BytesType), uint64(length))
}

// unpack fills in the response, or returns what the call would have failed with by itself.
func (c *command) unpack(reply *pb.Reply, response proto.Message) error {
	if failure := reply.GetError(); failure.GetCode() != int32(codes.OK) {
		return commandError(failure)
	}
	if !reply.ProtoReflect().Has(c.field) {
		// This code is not retried.
		return status.Error(codes.DataLoss, "the reply is not of the kind that the command asks for")
	}
	proto.Reset(response)
	proto.Merge(response, reply.ProtoReflect().Get(c.field).Message().Interface())
	return nil
}

func commandError(failure *pb.CommandError) error {
	plain := status.New(codes.Code(failure.Code), failure.Message)
	if failure.Reason == "" {
		return plain.Err()
	}
	detailed, err := plain.WithDetails(&errdetails.ErrorInfo{Domain: "fourfold", Reason: failure.Reason})
	if err != nil {
		return plain.Err()
	}
	return detailed.Err()
}
