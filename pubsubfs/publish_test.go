package pubsubfs

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/fs/node"
)

func lastClose() bool { return false }

func (f *fixture) write(file node.Handle, pieces ...string) {
	f.Helper()
	for _, piece := range pieces {
		f.must(file.Write(f.Context(), []byte(piece), 0))
	}
}

func TestEachLineWrittenIsPublished(t *testing.T) {
	f := newFixture(t).start()
	file := f.openFile("orders/publish", os.O_WRONLY|os.O_TRUNC)
	f.write(file, "\xef\xbb", "\xbfone\r", "\n\r\n\n two \n\xff\x00\nun")
	f.must(file.Flush(t.Context(), func() bool { return true }))
	f.equal(f.unacknowledged(), 3)
	f.write(file, "ended")
	f.must(file.Flush(t.Context(), lastClose))
	f.equal(f.unacknowledged(), 4)
	f.equal(strings.Join(f.payloads(4), "|"), "one| two |\xff\x00|unended")
}

func TestCloseReturnsOnceTheServiceHasEveryLineInOrder(t *testing.T) {
	f := newFixture(t)
	lines := numbered(5500)
	f.options.Window = len(lines)
	file := f.start().openFile("orders/publish", os.O_WRONLY)
	for piece := range slices.Chunk([]byte(strings.Join(lines, "\n")), 20_000) {
		f.write(file, string(piece))
	}
	f.must(file.Flush(t.Context(), lastClose))
	f.equal(f.unacknowledged(), len(lines))
	for i, name := range f.shown(len(lines)) {
		f.equal(string(f.fs.topic(orders).window.find(name).body.Data), lines[i])
	}
}

func TestAnOversizedLineIsRefusedAndTheLargestIsNot(t *testing.T) {
	f := newFixture(t).start()
	file := f.openFile("orders/publish", os.O_WRONLY)
	largest := strings.Repeat("x", file.(*publisher).room()-framing)
	f.write(file, "small\n"+largest+"\nsmall\n")
	err := file.Write(t.Context(), []byte("before\n"+largest+"x\nafter\n"), 0)
	f.fails(err, syscall.EMSGSIZE)
	f.equal(strings.Contains(err.Error(), "line 5 is longer"), true)
	f.fails(file.Write(t.Context(), []byte("more\n"), 0), syscall.EMSGSIZE)
	f.fails(file.Flush(t.Context(), lastClose), syscall.EMSGSIZE)
	f.equal(f.unacknowledged(), 4)

	endless := f.openFile("orders/publish", os.O_WRONLY)
	f.write(endless, largest)
	f.fails(endless.Write(t.Context(), make([]byte, 1000), 0), syscall.EMSGSIZE)
}

func TestAFailureToPublishReachesTheWriter(t *testing.T) {
	f := newFixture(t).start()
	begun := f.openFile("orders/publish", os.O_WRONLY)
	f.write(begun, "first\n")
	f.refuse(codes.PermissionDenied, "Publish")
	f.write(begun, "second\n")
	f.fails(begun.Flush(t.Context(), lastClose), backend.ErrDenied)

	// echo looks only at what write returns.
	f.fails(f.openFile("orders/publish", os.O_WRONLY).Write(t.Context(), []byte("only\n"), 0), backend.ErrDenied)
}
