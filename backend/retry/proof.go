package retry

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"

	"github.com/objmount/objmount/backend"
)

// carries is the proof of a tagged write. The content is compared too, since
// other clients keep metadata when they edit an object.
func carries(token string, content backend.Object) proof {
	return func(_ context.Context, now backend.Object) (bool, error) {
		return now.Meta[backend.TokenKey] == token && compare(now, content) != different, nil
	}
}

func describeData(data backend.Data) backend.Object {
	return backend.Object{Size: data.Size, Checksum: backend.Checksum{CRC32C: binary.BigEndian.AppendUint32(nil, data.CRC32C)}}
}

// copyOf is the proof of a copy that kept its source's metadata, and so has no
// token. The source is deleted on its strength, so where no checksum vouches
// for the copy, the bytes themselves are compared.
func (b *bucket) copyOf(src backend.Object, replaces backend.Version) proof {
	return func(ctx context.Context, now backend.Object) (bool, error) {
		if now.Version == replaces {
			return false, nil
		}
		if likeness := compare(now, src); likeness != unknown {
			return likeness == same, nil
		}
		want, err := b.digest(ctx, src)
		if err != nil {
			return false, err
		}
		got, err := b.digest(ctx, now)
		return err == nil && bytes.Equal(got, want), err
	}
}

// movedFrom is the proof of a move: the source has gone, and its like has arrived.
func (b *bucket) movedFrom(src backend.Object, replaces backend.Version) proof {
	return func(ctx context.Context, now backend.Object) (bool, error) {
		token, tagged := src.Meta[backend.TokenKey]
		if now.Version == replaces || compare(now, src) == different || tagged && now.Meta[backend.TokenKey] != token {
			return false, nil
		}
		left, err := b.Stat(ctx, src.Key)
		if errors.Is(err, backend.ErrNotFound) {
			return true, nil
		}
		return err == nil && left.Version != src.Version, err
	}
}

type likeness int

const (
	unknown likeness = iota
	same
	different
)

// compare judges two objects' bytes by what the store says of them.
func compare(a, b backend.Object) likeness {
	if a.Size != b.Size {
		return different
	}
	if a.Size == 0 {
		return same
	}
	for _, sums := range [][2][]byte{{a.Checksum.CRC32C, b.Checksum.CRC32C}, {a.Checksum.MD5, b.Checksum.MD5}} {
		switch {
		case sums[0] == nil || sums[1] == nil:
		case bytes.Equal(sums[0], sums[1]):
			return same
		default:
			return different
		}
	}
	return unknown
}

func (b *bucket) digest(ctx context.Context, obj backend.Object) ([]byte, error) {
	body, err := b.Read(ctx, obj.Key, obj.Version, 0, obj.Size)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	sum := sha256.New()
	_, err = io.Copy(sum, body)
	return sum.Sum(nil), err
}
