package pubsubfs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	pullers    = 8
	perPull    = 1000 // the most that the service returns
	maxUnacked = 64 * perPull
	// pullBytes is what one pull aims at, once the first has shown how large messages are.
	pullBytes, firstPull = 1 << 20, 16
	// syncInterval lets one fsync serve many pulls, and is far shorter than a lease.
	syncInterval = 50 * time.Millisecond
)

// pull fills a spool. It uses plain pulls, not streams, since those can ask for
// exactly what is lacking and leave nothing leased at the end.
type pull struct {
	sub   *subscription
	began time.Time

	mu       sync.Mutex
	changed  signal
	parts    partWriter
	seen     recentIDs
	unasked  int      // room in the batch that no running pull may fill
	running  int      // pulls
	portion  int      // messages that make about pullBytes
	unacked  []string // written, and not yet taken for a checkpoint
	backlog  bool     // some has arrived since the last checkpoint
	progress time.Time
	finished bool // no more will be written
}

// fillSpool returns once the parts are synced and their messages acknowledged.
func fillSpool(ctx context.Context, sub *subscription, dir string, files, perFile int) (messages int, err error) {
	now := time.Now()
	p := &pull{sub: sub, began: now, progress: now, parts: partWriter{dir: dir, perPart: perFile}, portion: firstPull, unasked: files * perFile}
	defer p.parts.close()

	all, running := errgroup.WithContext(ctx)
	pulling, drained := context.WithCancel(running)
	defer drained()
	all.Go(func() error { return p.keepAcknowledging(running, drained) })
	all.Go(func() error {
		group, ctx := errgroup.WithContext(pulling)
		for range pullers {
			group.Go(func() error { return p.keepPulling(ctx) })
		}
		err := group.Wait()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.finished = true
		return err
	})
	if err := cmp.Or(all.Wait(), ctx.Err()); err != nil {
		return 0, err
	}
	switch p.parts.lines {
	case files * perFile:
	case 0:
		err = sub.probe(ctx)
	default:
		err = sub.reachable(ctx)
	}
	return p.parts.lines, err
}

// keepPulling ends quietly with ctx: whoever ended it knows why.
func (p *pull) keepPulling(ctx context.Context) error {
	var lines []byte
	var ends []int
	for {
		asked := p.reserve(ctx)
		if asked == 0 {
			return nil
		}
		received, err := p.ask(ctx, asked)
		if err != nil && ctx.Err() == nil {
			return err
		}
		p.noteAnswer(asked, received)
		lines, ends = lines[:0], ends[:0]
		for _, r := range received {
			lines = appendLine(lines, r.Message)
			ends = append(ends, len(lines))
		}
		if err := p.write(asked, received, lines, ends); err != nil {
			return spoolFailure(err)
		}
		if len(received) == 0 {
			_ = gax.Sleep(ctx, routinePause) // some emulators answer an empty pull at once
		}
	}
}

// reserve returns how many messages to ask for, or 0 if the batch is full or ctx has ended.
func (p *pull) reserve(ctx context.Context) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.unasked == 0 && p.running > 0 || len(p.unacked) >= maxUnacked {
		if p.changed.wait(ctx, &p.mu, nil) != nil {
			return 0
		}
	}
	if p.unasked == 0 || ctx.Err() != nil {
		return 0
	}
	asked := min(p.unasked, p.portion)
	p.unasked, p.running = p.unasked-asked, p.running+1
	return asked
}

func (p *pull) ask(ctx context.Context, count int) (received []*pb.ReceivedMessage, err error) {
	err = p.sub.client.call(ctx, p.sub.consuming(), p.sub.client.pace.patient, func(ctx context.Context, api *api) error {
		response, err := api.subscriptions.Pull(ctx, &pb.PullRequest{Subscription: p.sub.path(), MaxMessages: int32(count)})
		received = response.GetReceivedMessages()
		switch status.Code(err) {
		case codes.OK, codes.DeadlineExceeded, codes.Canceled:
			return nil
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.progress = time.Now().Add(maxPause) // a failing topic is not a drained one
		return err
	})
	return received, err
}

// noteAnswer counts only a backlog as progress, or a steady trickle would keep the batch open for days.
func (p *pull) noteAnswer(asked int, received []*pb.ReceivedMessage) {
	backlog := len(received) == asked && asked > 1 || slices.ContainsFunc(received, func(r *pb.ReceivedMessage) bool {
		return r.Message.GetPublishTime().AsTime().Before(p.began)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backlog = p.backlog || backlog
}

func (p *pull) write(asked int, received []*pb.ReceivedMessage, lines []byte, ends []int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.changed.notify()
	p.unasked, p.running = p.unasked+asked, p.running-1
	if len(received) > 0 {
		p.portion = min(1+pullBytes*len(received)/len(lines), perPull)
	}
	start := 0
	for i, r := range received {
		if p.seen.add(r.Message.GetMessageId()) {
			if err := p.parts.write(lines[start:ends[i]]); err != nil {
				return err
			}
			p.unasked--
		}
		start, p.unacked = ends[i], append(p.unacked, r.AckId)
	}
	return nil
}

// keepAcknowledging acknowledges what is on disk, and calls drained when the backlog has stopped coming.
func (p *pull) keepAcknowledging(ctx context.Context, drained func()) error {
	ticker := time.NewTicker(syncInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		p.mu.Lock()
		ids, finished, backlog, makeDurable := p.unacked, p.finished, p.backlog, p.parts.checkpoint()
		p.unacked, p.backlog = nil, false
		p.changed.notify()
		p.mu.Unlock()
		if err := makeDurable(); err != nil {
			return spoolFailure(err)
		}
		// With exactly-once delivery, a late acknowledgement is refused and the message comes again.
		if err := p.sub.acknowledge(ctx, ids); err != nil && codeOf(err) != codes.InvalidArgument {
			return err
		}
		if finished {
			return nil
		}
		p.mu.Lock()
		if now := time.Now(); backlog && now.After(p.progress) {
			p.progress = now // only now, since an ordered subscription sends more once acknowledged
		} else if now.Sub(p.progress) > p.sub.client.pace.quiet && !p.backlog {
			drained()
		}
		p.mu.Unlock()
	}
}

func spoolFailure(err error) error {
	return fmt.Errorf("spool a batch: %w; free space there, or point --state-dir at a larger disk", err)
}
