package fourfold

import (
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "fourfold/gen"
)

// withRequestID returns the request, or for a write that has no ID, a shallow copy with a fresh one.
func withRequestID(request any) any {
	message, ok := request.(proto.Message)
	if !ok {
		return request
	}
	original := message.ProtoReflect()
	field := missingRequestID(original)
	if field == nil {
		return request
	}
	stamped := original.New()
	for field, value := range original.Range {
		stamped.Set(field, value)
	}
	stamped.SetUnknown(original.GetUnknown())
	stamped.Set(field, protoreflect.ValueOfString(uuid.NewString()))
	return stamped.Interface()
}

// missingRequestID returns the field to fill in, or nil if the request has an ID or needs none.
func missingRequestID(request protoreflect.Message) protoreflect.FieldDescriptor {
	if field := requestIDField(request); field != nil && !request.Has(field) && writes(request) {
		return field
	}
	return nil
}

func requestIDField(request protoreflect.Message) protoreflect.FieldDescriptor {
	field := request.Descriptor().Fields().ByName("request_id")
	if field == nil || field.Kind() != protoreflect.StringKind || field.IsList() {
		return nil
	}
	return field
}

// writes matters because the server logs any request that has an ID, which would make a read wait
// for the disk.
func writes(request protoreflect.Message) bool {
	switch request := request.Interface().(type) {
	case *pb.CombineRequest:
		return request != nil && request.Destination != nil
	case *pb.FieldsRequest:
		return slices.ContainsFunc(request.GetOperations(), func(operation *pb.FieldOperation) bool {
			return operation.GetAction() != nil
		})
	case *pb.ExecuteRequest:
		return slices.ContainsFunc(request.GetCommands(), commandWrites)
	case *pb.TransactRequest:
		return slices.ContainsFunc(request.GetCommands(), commandWrites)
	}
	return requestIDField(request) != nil
}

func commandWrites(command *pb.Command) bool {
	message := command.ProtoReflect()
	chosen := message.WhichOneof(message.Descriptor().Oneofs().ByName("request"))
	return chosen == nil || writes(message.Get(chosen).Message())
}
