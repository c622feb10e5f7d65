package pubsubfs

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"

	"github.com/objmount/objmount/fs/node"
)

func (f *fixture) follow(tail node.Handle, lines int) []string {
	f.Helper()
	var text []byte
	for buffer, seen := make([]byte, 5000), 0; seen < lines; {
		data, err := tail.Read(f.Context(), buffer, 0)
		f.must(err)
		text, seen = append(text, data.Slices[0]...), seen+strings.Count(string(data.Slices[0]), "\n")
	}
	return f.dataOf(string(text[:bytes.LastIndexByte(text, '\n')+1]))
}

func TestTailFollowsNewMessagesAndConsumesNothing(t *testing.T) {
	f := newFixture(t).start()
	f.publish("old")
	first, second := f.openFile("orders/tail", os.O_RDONLY), f.openFile("orders/tail", os.O_RDONLY)
	many := numbered(2 * tailBuffer / 100)
	f.publish(many...)
	f.equal(f.follow(first, len(many)), many)
	f.equal(f.follow(second, 1)[0], many[0]) // and never reads the rest

	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	_, err := first.Read(interrupted, make([]byte, 1), 0)
	f.fails(err, context.Canceled)

	first.Release()
	second.Release()
	f.equal(len(f.server.Subscriptions()), 1)
	f.equal(f.unacknowledged(), 1+len(many))
}

func TestATailsSubscriptionIsDeletedAtUnmountingOrAfterACrash(t *testing.T) {
	f := newFixture(t).start()
	tail := f.openFile("orders/tail", os.O_RDONLY)
	f.must(f.fs.Close())
	data, err := tail.Read(t.Context(), make([]byte, 1), 0)
	f.equal([]any{len(data.Slices[0]), err, len(f.server.Subscriptions())}, []any{0, nil, 1})

	f.start().openFile("orders/tail", os.O_RDONLY)
	f.crash()
	f.equal(len(f.server.Subscriptions()), 2)
	f.start().eventually("the leftover is deleted", func() bool { return len(f.server.Subscriptions()) == 1 })
}
