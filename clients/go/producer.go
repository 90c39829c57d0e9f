package fourfold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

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
	// Name is the scope of deduplication IDs. The default is "default", so that they hold across
	// restarts.
	Name string
}

// SendOptions are for one entry. It may have a Delay or a DeduplicationID, but not both.
type SendOptions struct {
	// Delay keeps the entry back for this long. Its sender gets a handle, which CancelDelayed takes,
	// in place of an ID.
	Delay time.Duration
	// DeduplicationID makes a repeat within the stream's deduplication time get the first entry's ID,
	// and add nothing.
	DeduplicationID string
}

func (o SendOptions) check() error {
	switch {
	case o.Delay < 0:
		return invalidArgument("Delay is negative")
	case o.Delay > 0 && o.DeduplicationID != "":
		return invalidArgument("a delayed entry cannot have a DeduplicationID")
	}
	return nil
}

// sharesCallWith says whether one Add can take both entries.
func (o SendOptions) sharesCallWith(other SendOptions) bool {
	return o.Delay == other.Delay && (o.DeduplicationID == "") == (other.DeduplicationID == "")
}

// Producer appends entries in batches, and keeps each key's order. A key has one call in flight, and
// what arrives meanwhile is its next batch. It is safe for concurrent use.
type Producer struct {
	streams     pb.StreamServiceClient
	name        string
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
	options SendOptions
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

// Wait returns the entry's ID, or its handle if it is delayed, once it is stored. Ending ctx does not
// withdraw the entry.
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
		name:        cmp.Or(config.Name, "default"),
		bufferBytes: config.BufferBytes,
		room:        semaphore.NewWeighted(config.BufferBytes),
		ctx:         ctx,
		abandon:     abandon,
		waiting:     map[string][]buffered{},
	}
}

// Send appends an entry and returns its ID. If ctx ends first, the entry may still be stored.
func (p *Producer) Send(ctx context.Context, key string, fields ...*pb.Field) (string, error) {
	return p.SendWith(ctx, key, SendOptions{}, fields...)
}

// SendWith is [Producer.Send] with a delay or a deduplication ID.
func (p *Producer) SendWith(ctx context.Context, key string, options SendOptions, fields ...*pb.Field) (string, error) {
	receipt, err := p.EnqueueWith(ctx, key, options, fields...)
	if err != nil {
		return "", err
	}
	return receipt.Wait(ctx)
}

// Enqueue waits only for room in the buffer, so that one goroutine can fill batches in order. It
// copies the fields. If it fails, the entry is not sent.
func (p *Producer) Enqueue(ctx context.Context, key string, fields ...*pb.Field) (*Receipt, error) {
	return p.EnqueueWith(ctx, key, SendOptions{}, fields...)
}

// EnqueueWith is [Producer.Enqueue] with a delay or a deduplication ID.
func (p *Producer) EnqueueWith(ctx context.Context, key string, options SendOptions, fields ...*pb.Field) (*Receipt, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	entry := &pb.NewEntry{Fields: fields}
	size := int64(proto.Size(entry) + len(options.DeduplicationID))
	// An entry larger than the buffer takes all of it, or it would wait for ever.
	room := min(size+int64(len(key))+entryOverhead, p.bufferBytes)
	if err := p.room.Acquire(ctx, room); err != nil {
		return nil, asError(err)
	}
	item := buffered{proto.CloneOf(entry), options, size, room, &Receipt{done: make(chan struct{})}}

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
	for _, item := range queue[1:min(len(queue), batchEntries)] {
		size += item.size
		if size > batchBytes || !item.options.sharesCallWith(queue[0].options) {
			break
		}
		count++
	}
	p.waiting[key] = queue[count:]
	return queue[:count]
}

func (p *Producer) request(key string, batch []buffered) *pb.StreamServiceAddRequest {
	request := &pb.StreamServiceAddRequest{Key: key}
	if delay := batch[0].options.Delay; delay > 0 {
		request.Due = &pb.StreamServiceAddRequest_Delay{Delay: durationpb.New(delay)}
	}
	var ids []string
	for _, item := range batch {
		request.Entries = append(request.Entries, item.entry)
		if id := item.options.DeduplicationID; id != "" {
			ids = append(ids, id)
		}
	}
	if len(ids) > 0 {
		request.Deduplication = &pb.Deduplication{Producer: p.name, Ids: ids}
	}
	return request
}

func (p *Producer) store(key string, batch []buffered) {
	reply, err := p.streams.Add(p.ctx, p.request(key, batch))
	if err != nil && asError(err).Code == codes.InvalidArgument && len(batch) > 1 {
		// Nothing was added. Halving finds the bad entries and keeps the order of the rest.
		p.store(key, batch[:len(batch)/2])
		p.store(key, batch[len(batch)/2:])
		return
	}
	ids := reply.GetIds()
	if len(ids) == 0 {
		ids = reply.GetHandles()
	}
	if err == nil && len(ids) != len(batch) {
		err = &Error{Code: codes.Internal, Message: fmt.Sprintf("%d IDs for %d entries", len(ids), len(batch))}
	}
	for i, item := range batch {
		if item.receipt.err = err; err == nil {
			item.receipt.id = ids[i]
		}
		close(item.receipt.done)
		p.room.Release(item.room)
	}
	// The queue shares this array, which would keep the entries in memory.
	clear(batch)
}
