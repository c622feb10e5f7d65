package pubsubfs

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"syscall"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/zap"

	"github.com/objmount/objmount/fs/node"
)

const (
	// The service's limits on one request.
	maxRequestBytes    = 10_000_000
	maxRequestMessages = 1000
	// framing is the most that encoding adds to one message, or to the topic's name.
	framing = 10
	// A writer gets ahead of the service by about two requests.
	maxQueuedBytes, maxQueuedMessages = 2 * maxRequestBytes, 2 * maxRequestMessages
)

var byteOrderMark = []byte("\uFEFF")

// publish is the file whose lines become messages.
type publish struct {
	sink
	topic *topic
}

func (p *publish) Open(_ context.Context, flags int) (node.Handle, error) {
	if flags&syscall.O_ACCMODE == syscall.O_RDONLY {
		return nil, syscall.EACCES
	}
	return &publisher{topic: p.topic}, nil
}

// publisher is an open publish. It sends one request at a time, so lines are
// published in their order. After a failure it takes no more.
type publisher struct {
	node.BaseHandle
	topic *topic

	mu       sync.Mutex
	changed  signal
	partial  []byte // a line that has not ended
	lines    int    // that have
	queue    []*pb.PubsubMessage
	queued   int // bytes
	sending  bool
	accepted int // by the service
	failure  error
	told     bool // the writer has been given the failure
}

func (*publisher) Caching() node.Caching { return node.Direct }

func (p *publisher) action() action {
	return action{"publish to topic", p.topic.name.String(), rolePublisher}
}

// room is what a request can hold besides the topic's name.
func (p *publisher) room() int { return maxRequestBytes - len(p.topic.name.in("topics")) - framing }

func (p *publisher) Write(ctx context.Context, data []byte, _ int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.failure == nil && len(data) > 0 {
		line, rest, ended := bytes.Cut(data, []byte("\n"))
		p.partial, data = append(p.partial, line...), rest
		if ended || len(p.partial) > maxRequestBytes {
			p.endLine()
		}
	}
	// A shell's echo ignores what close returns, so the first lines are waited for here.
	return p.await(ctx, func() bool {
		return p.failure == nil && p.accepted > 0 && p.queued < maxQueuedBytes && len(p.queue) < maxQueuedMessages
	})
}

// endLine needs mu. It skips a blank line, which the service would refuse.
func (p *publisher) endLine() {
	line := bytes.TrimSuffix(p.partial, []byte("\r"))
	if p.lines == 0 {
		line = bytes.TrimPrefix(line, byteOrderMark)
	}
	p.partial, p.lines = nil, p.lines+1
	if limit := p.room() - framing; len(line) > limit {
		p.failure = p.action().refused(syscall.EMSGSIZE, "line %d is longer than the %d bytes that a message can hold, so it and all after it were not published; "+
			"store it in the bucket and publish its name", p.lines, limit)
	} else if len(line) > 0 {
		p.queue, p.queued = append(p.queue, &pb.PubsubMessage{Data: line}), p.queued+len(line)
	}
}

// await needs mu. It sends the queue, and waits until that is done or enough holds.
func (p *publisher) await(ctx context.Context, enough func() bool) error {
	if len(p.queue) > 0 && !p.sending {
		p.sending = true
		go p.send()
	}
	for p.sending && !enough() {
		if err := p.changed.wait(ctx, &p.mu, nil); err != nil {
			return err
		}
	}
	p.told = p.failure != nil
	return p.failure
}

func (p *publisher) send() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.queue) > 0 {
		request, size := &pb.PublishRequest{Topic: p.topic.name.in("topics")}, 0
		for _, m := range p.queue[:min(len(p.queue), maxRequestMessages)] {
			if size+len(m.Data)+(len(request.Messages)+1)*framing > p.room() {
				break
			}
			request.Messages, size = append(request.Messages, m), size+len(m.Data)
		}
		p.mu.Unlock()
		client := p.topic.fs.client
		err := client.call(context.Background(), p.action(), client.pace.patient, func(ctx context.Context, api *api) error {
			_, err := api.topics.Publish(ctx, request)
			return err
		})
		p.mu.Lock()
		if err != nil {
			p.failure, p.queue = fmt.Errorf("%w; %d messages were published before that", err, p.accepted), nil
			break
		}
		sent := len(request.Messages)
		clear(p.queue[:sent])
		p.queue, p.queued, p.accepted = p.queue[sent:], p.queued-size, p.accepted+sent
		p.changed.notify()
	}
	p.sending = false
	p.changed.notify()
}

// Flush ends the last line only at the last close: a child's exit may come in the middle of one.
func (p *publisher) Flush(ctx context.Context, stillOpen func() bool) error {
	p.mu.Lock()
	unended := len(p.partial) > 0
	p.mu.Unlock()
	last := unended && !stillOpen()
	p.mu.Lock()
	defer p.mu.Unlock()
	if last && p.failure == nil {
		p.endLine()
	}
	return p.await(ctx, func() bool { return false })
}

func (p *publisher) Sync(ctx context.Context) error { return p.Flush(ctx, func() bool { return true }) }

func (p *publisher) Release() {
	p.mu.Lock()
	told := p.told
	p.mu.Unlock()
	if err := p.Flush(context.Background(), func() bool { return false }); err != nil && !told {
		p.topic.log.Error("lines were not published, and their writer has gone", zap.Error(err))
	}
}
