package transport

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// chunk is large enough to make system calls rare, and small enough to stay in
// the processor's cache between being filled and being sent.
type chunk [256 << 10]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// conn sends request bodies in larger writes than net/http's 32 KiB.
type conn struct{ *net.TCPConn }

func dialer(d *net.Dialer) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := d.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return conn{c.(*net.TCPConn)}, nil
	}
}

func (c conn) ReadFrom(r io.Reader) (int64, error) { return copyChunks(c, r) }

// answerTime lets net/http read an answer that has already arrived.
const answerTime = 100 * time.Millisecond

// Write is slow to fail. A store may refuse an upload early and hang up, and
// net/http reports whichever it meets first: the refusal or the broken pipe.
func (c conn) Write(p []byte) (int, error) {
	n, err := c.TCPConn.Write(p)
	if err != nil {
		time.Sleep(answerTime)
	}
	return n, err
}

func copyChunks(w io.Writer, r io.Reader) (int64, error) {
	buffer := chunks.Get().(*chunk)
	defer chunks.Put(buffer)
	// The bare interfaces keep io.CopyBuffer from finding a way round the buffer.
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, buffer[:])
}

// acknowledged counts the bytes that the peer has taken from c, or is 0 if the
// kernel does not say.
func acknowledged(c net.Conn) (n uint64) {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	socket, ok := c.(conn)
	if !ok {
		return 0
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				n = info.Bytes_acked
			}
		})
	}
	return n
}
