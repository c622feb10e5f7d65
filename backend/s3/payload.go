package s3

import (
	"crypto/md5"
	"encoding/base64"
	"errors"
	"io"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

// payload is a body and the one checksum that goes with it.
type payload struct {
	body        io.ReadSeeker
	crc32c, md5 *string
}

// rewind is an option, so that it runs again when a request goes to another region.
func (p payload) rewind(*sdk.Options) { _, _ = p.body.Seek(0, io.SeekStart) }

// send has the store verify data by its CRC32C, which costs nothing here. A
// store that checks one echoes it; any other gets an MD5 from then on.
func (b *bucket) send(key string, data backend.Data, request func(payload) (echo *string, err error)) error {
	if !b.needsMD5.Load() {
		body := transport.NewPayload(data)
		echo, err := request(payload{body: body, crc32c: new(transport.CRCText(data.CRC32C))})
		body.Release()
		if err == nil && echo == nil && data.Size > 0 {
			b.needsMD5.Store(true)
		}
		if !refusesCRC(err) {
			return err
		}
		b.needsMD5.Store(true)
	}
	digest := md5.New()
	if err := transport.Derive(b.URL(key), data, digest); err != nil {
		return err
	}
	body := transport.NewPayload(data)
	defer body.Release()
	_, err := request(payload{body: body, md5: new(base64.StdEncoding.EncodeToString(digest.Sum(nil)))})
	return err
}

func refusesCRC(err error) bool {
	var e *backend.Error
	if !errors.As(err, &e) || !errors.Is(e, backend.ErrInvalid) && !errors.Is(e, backend.ErrUnsupported) {
		return false
	}
	reason := strings.ToLower(e.Reason)
	return strings.Contains(reason, "checksum") || strings.Contains(reason, "crc32")
}
