package fourfold

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "fourfold/gen"
)

const (
	batchBytes   = 1 << 20
	batchEntries = 1000
	// Roughly what a buffered entry takes besides its fields, so that tiny ones are bounded too.
	entryOverhead = 256
)

// ErrProducerClosed is returned for an entry that came after [Producer.Close].
var ErrProducerClosed = errors.New("fourfold: the producer is closed")

// ProducerConfig has a usable zero value.
type ProducerConfig struct {
	// BufferBytes bounds the entries that are not yet stored. Senders wait for room. The default,
	// for any value below 1, is 32 MiB.
	BufferBytes int64
}

// Producer appends entries in batches, and keeps each key's order. A key has one call in flight, and
// what arrives meanwhile is its next batch. It is safe for concurrent use.
type Producer struct {
	streams     pb.StreamServiceClient
	bufferBytes int64
	room        *semaphore.Weighted
	// Calls serve many senders, so they run under this context and not under any sender's.
	ctx      context.Context
	abandon  context.CancelFunc
	flushers sync.WaitGroup

	mutex sync.Mutex
	// A key is here exactly while its flusher runs.
	waiting map[string][]buffered
	closed  bool
}

type buffered struct {
	entry   *pb.NewEntry
	size    int64
	room    int64
	receipt *Receipt
}

// Receipt is the outcome of an entry that was enqueued.
type Receipt struct {
	done chan struct{}
	id   string
	err  error
}

// Wait returns the entry's ID once it is stored. Ending ctx does not withdraw the entry.
func (r *Receipt) Wait(ctx context.Context) (string, error) {
	select {
	case <-r.done:
		return r.id, r.err
	case <-ctx.Done():
		return "", asError(ctx.Err())
	}
}

// NewProducer returns a producer, which must be closed before the client is.
func (c *Client) NewProducer(config ProducerConfig) *Producer {
	if config.BufferBytes < 1 {
		config.BufferBytes = 32 << 20
	}
	ctx, abandon := context.WithCancel(context.Background())
	return &Producer{
		streams:     c.Stream,
		bufferBytes: config.BufferBytes,
		room:        semaphore.NewWeighted(config.BufferBytes),
		ctx:         ctx,
		abandon:     abandon,
		waiting:     map[string][]buffered{},
	}
}

// Send appends an entry and returns its ID. If ctx ends first, the entry may still be stored.
func (p *Producer) Send(ctx context.Context, key string, fields ...*pb.Field) (string, error) {
	receipt, err := p.Enqueue(ctx, key, fields...)
	if err != nil {
		return "", err
	}
	return receipt.Wait(ctx)
}

// Enqueue waits only for room in the buffer, so that one goroutine can fill batches in order. It
// copies the fields. If it fails, the entry is not sent.
func (p *Producer) Enqueue(ctx context.Context, key string, fields ...*pb.Field) (*Receipt, error) {
	entry := &pb.NewEntry{Fields: fields}
	size := int64(proto.Size(entry))
	// An entry larger than the buffer takes all of it, or it would wait for ever.
	room := min(size+int64(len(key))+entryOverhead, p.bufferBytes)
	if err := p.room.Acquire(ctx, room); err != nil {
		return nil, asError(err)
	}
	item := buffered{proto.CloneOf(entry), size, room, &Receipt{done: make(chan struct{})}}

	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.closed {
		p.room.Release(room)
		return nil, ErrProducerClosed
	}
	queue, flushing := p.waiting[key]
	p.waiting[key] = append(queue, item)
	if !flushing {
		p.flushers.Go(func() {
			for batch := p.nextBatch(key); batch != nil; batch = p.nextBatch(key) {
				p.store(key, batch)
			}
		})
	}
	return item.receipt, nil
}

// Close refuses new entries, and waits until each buffered one is stored or has failed, which its
// receipt tells. If ctx ends first, the rest fail and Close returns ctx's error.
func (p *Producer) Close(ctx context.Context) error {
	p.mutex.Lock()
	p.closed = true
	p.mutex.Unlock()

	defer p.abandon()
	stop := context.AfterFunc(ctx, p.abandon)
	p.flushers.Wait()
	if !stop() {
		return asError(ctx.Err())
	}
	return nil
}

// nextBatch forgets the key and returns nil if nothing waits.
func (p *Producer) nextBatch(key string) []buffered {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	queue := p.waiting[key]
	if len(queue) == 0 {
		delete(p.waiting, key)
		return nil
	}
	count, size := 1, queue[0].size
	for count < min(len(queue), batchEntries) && size+queue[count].size <= batchBytes {
		size += queue[count].size
		count++
	}
	p.waiting[key] = queue[count:]
	return queue[:count]
}

func (p *Producer) store(key string, batch []buffered) {
	request := &pb.StreamServiceAddRequest{Key: key}
	for _, item := range batch {
		request.Entries = append(request.Entries, item.entry)
	}
	reply, err := p.streams.Add(p.ctx, request)
	if err != nil && asError(err).Code == codes.InvalidArgument && len(batch) > 1 {
		// Nothing was added. Halving finds the bad entries and keeps the order of the rest.
		p.store(key, batch[:len(batch)/2])
		p.store(key, batch[len(batch)/2:])
		return
	}
	if err == nil && len(reply.Ids) != len(batch) {
		err = &Error{Code: codes.Internal, Message: fmt.Sprintf("%d IDs for %d entries", len(reply.Ids), len(batch))}
	}
	for i, item := range batch {
		if item.receipt.err = err; err == nil {
			item.receipt.id = reply.Ids[i]
		}
		close(item.receipt.done)
		p.room.Release(item.room)
	}
	// The queue shares this array, which would keep the entries in memory.
	clear(batch)
}
