package fourfold

import pb "fourfold/gen"

// Text makes a field whose value must be valid UTF-8.
func Text(name, value string) *pb.Field {
	return &pb.Field{Name: name, Value: &pb.Field_Text{Text: value}}
}

// Binary makes a field that holds any bytes.
func Binary(name string, value []byte) *pb.Field {
	return &pb.Field{Name: name, Value: &pb.Field_Binary{Binary: value}}
}

// Entry is an entry of the stream Key. Its protobuf message gives Id, Fields and Deliveries.
type Entry struct {
	Key string
	*pb.Entry
}

// Field returns the first field with this name, or nil.
func (e Entry) Field(name string) *pb.Field {
	for _, field := range e.GetFields() {
		if field.Name == name {
			return field
		}
	}
	return nil
}

// Text returns a field's value as a string, in whichever form it was written, or "" if it is missing.
func (e Entry) Text(name string) string {
	field := e.Field(name)
	return field.GetText() + string(field.GetBinary())
}

// Bytes returns a field's value as bytes, in whichever form it was written, or nil if it is missing.
func (e Entry) Bytes(name string) []byte {
	field := e.Field(name)
	if text, ok := field.GetValue().(*pb.Field_Text); ok {
		return []byte(text.Text)
	}
	return field.GetBinary()
}
