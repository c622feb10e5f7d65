package pubsubfs

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/objmount/objmount/fs/node"
)

// nameTime has a fixed width, so that names sort by publish time, and no colon, which scp and tar misread.
const nameTime = "20060102T150405.000000000Z"

func fileName(m *pb.PubsubMessage) string {
	return m.GetPublishTime().AsTime().Format(nameTime) + "-" + url.PathEscape(m.GetMessageId())
}

func isFileName(name string) bool {
	published, _, _ := strings.Cut(name, "-")
	_, err := time.Parse(nameTime, published)
	return err == nil
}

// messages is the folder of waiting messages.
type messages struct {
	entry
	topic *topic
}

func (d *messages) list(ctx context.Context) (map[string]member, error) {
	if err := d.topic.prepare(ctx); err != nil {
		return nil, err
	}
	return d.topic.window.list(ctx)
}

func (d *messages) OpenDir(ctx context.Context) (node.DirReader, error) {
	shown, err := d.list(ctx)
	return listed(shown), err
}

func (d *messages) Peek(name string) (node.Node, node.Attr) {
	if m := d.topic.window.find(name); m != nil {
		return peeked(m)
	}
	return peeked(nil)
}

// Lookup also finds a name that was listed before a restart.
func (d *messages) Lookup(ctx context.Context, name string) (node.Node, node.Attr, error) {
	if m, attr := d.Peek(name); m != nil {
		return m, attr, nil
	}
	if !isFileName(name) {
		// A shell whose glob could not list the folder passes on the pattern.
		return nil, node.Attr{}, cmp.Or(d.topic.trouble(), error(syscall.ENOENT))
	}
	shown, err := d.list(ctx)
	if err != nil {
		return nil, node.Attr{}, err
	}
	return found(shown[name])
}

func (d *messages) Unlink(ctx context.Context, name string) error {
	m := d.topic.window.find(name)
	if m == nil {
		return syscall.ENOENT
	}
	return d.topic.window.consume(ctx, m)
}

func (d *messages) Rename(ctx context.Context, name string, to node.Node, newName string, noReplace bool) error {
	m := d.topic.window.find(name)
	if m == nil {
		return syscall.ENOENT
	}
	if err := d.topic.fs.store(ctx, bytes.NewReader(m.body.GetData()), m.attr, to, newName, noReplace); err != nil {
		return err
	}
	return d.topic.window.consume(ctx, m)
}

// message is one file in messages/. A redelivery changes only its lease.
type message struct {
	entry
	body *pb.PubsubMessage
	cost int

	// The window's mu guards these.
	shown    bool
	ackID    string
	leaseEnd time.Time
}

func (m *message) Open(_ context.Context, flags int) (node.Handle, error) {
	if !onlyReads(flags) {
		return nil, syscall.EACCES
	}
	return payload{data: m.body.GetData()}, nil
}

const (
	xattrPrefix  = "user.pubsub."
	maxXattrName = 255
)

func (m *message) xattrs() map[string][]byte {
	all := map[string][]byte{
		xattrPrefix + "id":           []byte(m.body.GetMessageId()),
		xattrPrefix + "publish_time": appendTime(nil, m.body),
		// This one also has those whose keys cannot be in an xattr's name.
		xattrPrefix + "attributes": appendAttributes(nil, m.body.GetAttributes()),
	}
	if key := m.body.GetOrderingKey(); key != "" {
		all[xattrPrefix+"ordering_key"] = []byte(key)
	}
	for key, value := range m.body.GetAttributes() {
		if name := xattrPrefix + "attr." + key; len(name) <= maxXattrName && !strings.ContainsRune(key, 0) {
			all[name] = []byte(value)
		}
	}
	return all
}

func (m *message) XattrNames(context.Context) ([]string, error) {
	return slices.Sorted(maps.Keys(m.xattrs())), nil
}

func (m *message) Xattr(_ context.Context, name string) ([]byte, error) {
	if value, ok := m.xattrs()[name]; ok {
		return value, nil
	}
	return nil, syscall.ENODATA
}

// payload is an open message.
type payload struct {
	node.BaseHandle
	data []byte
}

func (p payload) Read(_ context.Context, dest []byte, off int64) (node.Data, error) {
	rest := p.data[min(off, int64(len(p.data))):]
	return node.Data{Slices: [][]byte{rest[:min(len(dest), len(rest))]}}, nil
}
