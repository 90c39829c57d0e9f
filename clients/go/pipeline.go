package fourfold

import (
	"context"
	"io"
	"runtime"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "fourfold/gen"
)

const (
	// As many as the server runs at once.
	commandsInFlight = 1024
	// A frame ends with the command that crosses this.
	frameBytes = 256 << 10
)

// pipeline carries a connection's commands over one stream, which it opens whenever a command finds
// none. The stream is not one of the connection's calls, so an idle one is not probed, and nobody
// hears of its end.
type pipeline struct {
	// ctx ends with the connection.
	ctx    context.Context
	client pb.BatchServiceClient
	// A command keeps its place while the server has it, even if its caller has gone.
	places  chan struct{}
	woken   chan struct{}
	streams sync.WaitGroup

	mutex   sync.Mutex
	open    bool
	unsent  []*ticket
	sent    map[uint64]*ticket
	lastTag uint64
}

// ticket is one attempt at a command.
type ticket struct {
	ctx     context.Context
	command *command
	// done is closed once one of the others is set.
	done  chan struct{}
	reply *pb.Reply
	err   error
}

func newPipeline(ctx context.Context, conn grpc.ClientConnInterface) *pipeline {
	return &pipeline{
		ctx:    ctx,
		client: pb.NewBatchServiceClient(conn),
		places: make(chan struct{}, commandsInFlight),
		woken:  make(chan struct{}, 1),
		sent:   map[uint64]*ticket{},
	}
}

func (p *pipeline) invoke(ctx context.Context, command *command, response proto.Message) error {
	select {
	case p.places <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	ticket := &ticket{ctx: ctx, command: command, done: make(chan struct{})}
	p.enqueue(ticket)
	select {
	case <-ticket.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if ticket.err != nil {
		return ticket.err
	}
	return command.unpack(ticket.reply, response)
}

func (p *pipeline) enqueue(ticket *ticket) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !p.open {
		if err := p.ctx.Err(); err != nil {
			p.finish(ticket, nil, err)
			return
		}
		p.open = true
		p.streams.Go(func() { p.failAll(p.exchange()) })
	}
	p.unsent = append(p.unsent, ticket)
	if len(p.unsent) == 1 {
		p.wake()
	}
}

func (p *pipeline) wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

func (p *pipeline) finish(ticket *ticket, reply *pb.Reply, err error) {
	<-p.places
	ticket.reply, ticket.err = reply, err
	close(ticket.done)
}

// exchange runs one stream, and returns what ended it.
func (p *pipeline) exchange() error {
	var sender sync.WaitGroup
	defer sender.Wait()
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	stream, err := p.client.Pipeline(ctx)
	if err != nil {
		return err
	}
	sender.Go(func() { p.send(ctx, stream) })
	for {
		frame, err := stream.Recv()
		if err == io.EOF {
			return status.Error(codes.Unavailable, "the pipeline has ended")
		}
		if err != nil {
			return err
		}
		p.deliver(frame.Results)
	}
}

// send needs no timer: commands gather while Send waits for room.
func (p *pipeline) send(ctx context.Context, stream pb.BatchService_PipelineClient) {
	for {
		select {
		case <-p.woken:
		case <-ctx.Done():
			return
		}
		// Callers that were answered together get to send together.
		runtime.Gosched()
		// Recv reports a failure too.
		if frame := p.takeFrame(); frame != nil && stream.Send(frame) != nil {
			return
		}
	}
}

// takeFrame returns nil if there is nothing to send.
func (p *pipeline) takeFrame() *pb.PipelineRequest {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	size := 0
	for _, ticket := range p.unsent {
		size += envelopeBytes + len(ticket.command.request)
	}
	encoded := make([]byte, 0, min(size, frameBytes))
	taken := 0
	for ; taken < len(p.unsent) && len(encoded) < frameBytes; taken++ {
		ticket := p.unsent[taken]
		// A write must not start after its caller has given up, as it could after a slow dial.
		if err := ticket.ctx.Err(); err != nil {
			p.finish(ticket, nil, err)
			continue
		}
		p.lastTag++
		p.sent[p.lastTag] = ticket
		encoded = ticket.command.appendTo(ticket.ctx, encoded, p.lastTag)
	}
	if p.unsent = slices.Delete(p.unsent, 0, taken); len(p.unsent) > 0 {
		p.wake()
	}
	if len(encoded) == 0 {
		return nil
	}
	// Unknown fields are written as they are.
	frame := &pb.PipelineRequest{}
	frame.ProtoReflect().SetUnknown(encoded)
	return frame
}

func (p *pipeline) deliver(results []*pb.TaggedReply) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, result := range results {
		if ticket, ok := p.sent[result.Tag]; ok {
			delete(p.sent, result.Tag)
			p.finish(ticket, result.Reply, nil)
		}
	}
}

func (p *pipeline) failAll(err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, ticket := range p.sent {
		p.finish(ticket, nil, err)
	}
	for _, ticket := range p.unsent {
		p.finish(ticket, nil, err)
	}
	clear(p.sent)
	p.open, p.unsent = false, nil
}

// wait returns when its goroutines have ended. The connection must have ended first.
func (p *pipeline) wait() {
	// With the mutex free after the end of ctx, no stream can start during the wait.
	p.mutex.Lock()
	open := p.open
	p.mutex.Unlock()
	if open {
		p.streams.Wait()
	}
}
