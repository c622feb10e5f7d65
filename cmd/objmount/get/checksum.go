package get

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"hash"
	"hash/crc32"

	"github.com/objmount/objmount/backend/crc32c"
	"github.com/objmount/objmount/backend/view"
)

var errChecksum = errors.New("the bytes that arrived do not have the checksum that the store gives; nothing was written")

// checksum is the running digest of a download, and what it should come to.
type checksum struct {
	digest hash.Hash // nil where the store has none
	want   []byte
	// guessed says that want is a version that looks like an MD5. An S3 listing
	// does not tell whether it is one.
	guessed bool
}

func checksumOf(it *item) checksum {
	if it.checksum.CRC32C != nil {
		return checksum{digest: crc32.New(crc32c.Table), want: it.checksum.CRC32C}
	}
	if it.checksum.MD5 != nil {
		return checksum{digest: md5.New(), want: it.checksum.MD5}
	}
	if want, err := hex.DecodeString(string(it.version)); err == nil && len(want) == md5.Size {
		return checksum{digest: md5.New(), want: want, guessed: true}
	}
	return checksum{}
}

// joins reports whether the sums of blocks give that of the whole.
func (c checksum) joins() bool { return c.digest == nil || c.digest.Size() == crc32.Size }

func (c checksum) add(p []byte) {
	if c.digest != nil {
		c.digest.Write(p)
	}
}

// verify spends a request only on a guess that fails.
func (c checksum) verify(ctx context.Context, it *item) error {
	if c.digest == nil || bytes.Equal(c.digest.Sum(nil), c.want) {
		return nil
	}
	if c.guessed {
		if obj, err := view.Confirm(ctx, it.bucket, it.key, it.version); err != nil || obj.Checksum.MD5 == nil {
			return err
		}
	}
	return errChecksum
}
