package fourfold

import (
	"sync"

	"google.golang.org/protobuf/proto"

	pb "fourfold/gen"
)

// Transaction holds commands that take effect together with an entry's acknowledgement, and so exactly
// once. Goroutines may share it. Its methods copy their arguments, and panic once the handler has returned.
type Transaction struct {
	mutex      sync.Mutex
	conditions []*pb.Condition
	commands   []*pb.Command
	closed     bool
}

// Append appends an entry to the stream key.
func (t *Transaction) Append(key string, fields ...*pb.Field) {
	request := &pb.StreamServiceAddRequest{Key: key, Entries: []*pb.NewEntry{{Fields: fields}}}
	t.Attach(&pb.Command{Request: &pb.Command_StreamAdd{StreamAdd: request}})
}

// Attach adds any command that Batch.Transact takes.
func (t *Transaction) Attach(command *pb.Command) {
	t.change(func() { t.commands = append(t.commands, proto.CloneOf(command)) })
}

// Require adds a condition. If it is false, no command runs and the entry fails.
func (t *Transaction) Require(condition *pb.Condition) {
	t.change(func() { t.conditions = append(t.conditions, proto.CloneOf(condition)) })
}

func (t *Transaction) change(apply func()) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.closed {
		panic("fourfold: a Transaction was used after its handler returned")
	}
	apply()
}

// close makes the fields safe to read with no lock.
func (t *Transaction) close() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.closed = true
}

func (t *Transaction) isEmpty() bool { return len(t.conditions) == 0 && len(t.commands) == 0 }
