package fourfold

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "fourfold/gen"
)

// keyFields hold a request's keys, or messages that do. The first that is set counts.
var keyFields = []protoreflect.Name{"key", "destination", "keys", "streams", "commands"}

// firstKey returns the key by which a request is routed, or "" if it has none.
func firstKey(request any) string {
	message, ok := request.(proto.Message)
	if !ok {
		return ""
	}
	fields := message.ProtoReflect()
	field := keyField(fields)
	if field == nil || field.IsMap() {
		return ""
	}
	value := fields.Get(field)
	if field.IsList() {
		value = value.List().Get(0)
	}
	switch field.Kind() {
	case protoreflect.StringKind:
		return value.String()
	case protoreflect.MessageKind:
		return firstKey(value.Message().Interface())
	}
	return ""
}

func keyField(message protoreflect.Message) protoreflect.FieldDescriptor {
	if _, ok := message.Interface().(*pb.Command); ok {
		return message.WhichOneof(message.Descriptor().Oneofs().ByName("request"))
	}
	for _, name := range keyFields {
		if field := message.Descriptor().Fields().ByName(name); field != nil && message.Has(field) {
			return field
		}
	}
	return nil
}
