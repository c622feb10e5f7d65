package azure

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha512"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/minio/crc64nvme"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/crc32c"
	"github.com/objmount/objmount/backend/transport"
)

// Azure has no uploads, only uncommitted blocks that all writers of a name share.
// So a block's ID is a digest of the upload, the part and its content: no other
// writer, and no late request for an earlier part, can put other bytes under it.
// A part's Tag lists its blocks.
const (
	idLength  = 64          // as the SDK's own, which keeps the two from clashing
	idMark    = "objmount-" // begins an ID of that length, and ends on a base64 boundary
	separator = " "
)

type uploadID struct {
	Nonce string
	Scope string `json:",omitempty"` // which every block must name
}

func (b *bucket) BeginUpload(_ context.Context, w backend.Write, _ string) (backend.Upload, error) {
	if err := b.checkName(w.Key); err != nil {
		return backend.Upload{}, err
	}
	id, err := transport.EncodeID(uploadID{Nonce: rand.Text(), Scope: w.Props.Native[nativeScope]})
	return backend.Upload{Key: w.Key, ID: id}, err
}

func (b *bucket) scope(u backend.Upload) (*blob.CPKScopeInfo, error) {
	id, err := transport.DecodeID[uploadID](b.URL(u.Key), u.ID)
	return scopeOf(id.Scope), err
}

// stage has request store one block, whose content the text identifies.
func (b *bucket) stage(ctx context.Context, u backend.Upload, number int, content string, request func(id string, scope *blob.CPKScopeInfo) error) (string, error) {
	scope, err := b.scope(u)
	if err != nil {
		return "", err
	}
	digest := sha512.Sum512(fmt.Appendf(nil, "%s %d %s", u.ID, number, content))
	copy(digest[:], idMark)
	length := idLength
	if known, ok := b.idLengths.Load(u.ID); ok {
		length = known.(int)
	}
	id := base64.StdEncoding.EncodeToString(digest[idLength-length:])
	refused := request(id, scope)
	if !errors.Is(refused, errBlockLength) {
		return id, refused
	}
	// Another tool has left blocks. They last a week, and set the length of every ID.
	list, err := b.blockList(ctx, u.Key, blockblob.BlockListTypeAll)
	others := append(list.UncommittedBlocks, list.CommittedBlocks...)
	if err != nil || len(others) == 0 {
		return "", refused
	}
	other, err := base64.StdEncoding.DecodeString(transport.Value(others[0].Name))
	if err != nil || len(other) == length || len(other) > idLength || len(other) < shortestID {
		return "", refused
	}
	b.idLengths.Store(u.ID, len(other))
	id = base64.StdEncoding.EncodeToString(digest[idLength-len(other):])
	return id, request(id, scope)
}

// shortestID is the fewest bytes in which the blocks of a blob will not collide.
const shortestID = 6

func (b *bucket) blockList(ctx context.Context, key string, which blockblob.BlockListType) (blockblob.GetBlockListResponse, error) {
	return call(ctx, b, key, func(c *blockblob.Client) (blockblob.GetBlockListResponse, error) {
		return c.GetBlockList(ctx, which, nil)
	})
}

// PutPart reads data only once. Nobody sees an uncommitted block, so it is soon
// enough to compare checksums when the store answers with its own.
func (b *bucket) PutPart(ctx context.Context, u backend.Upload, number int, _ int64, data backend.Data) (backend.Part, error) {
	tag, err := b.stage(ctx, u, number, fmt.Sprint(data.Size, data.CRC32C), func(id string, scope *blob.CPKScopeInfo) error {
		sums := &summer{data: data, crc64: crc64nvme.New()}
		payload := transport.NewPayload(backend.Data{ReaderAt: sums, Size: data.Size})
		out, err := call(ctx, b, u.Key, func(c *blockblob.Client) (blockblob.StageBlockResponse, error) {
			return c.StageBlock(ctx, id, streaming.NopCloser(payload), &blockblob.StageBlockOptions{CPKScopeInfo: scope})
		})
		payload.Release()
		if err == nil && (sums.crc32c != data.CRC32C ||
			len(out.ContentCRC64) > 0 && !bytes.Equal(out.ContentCRC64, binary.LittleEndian.AppendUint64(nil, sums.crc64.Sum64()))) {
			return transport.Damaged(b.URL(u.Key))
		}
		return err
	})
	return backend.Part{Number: number, Size: data.Size, Tag: tag}, err
}

// summer sums bytes as they are read, front to back.
type summer struct {
	data   backend.Data
	crc32c uint32
	crc64  hash.Hash64
}

func (s *summer) ReadAt(p []byte, off int64) (int, error) {
	if off == 0 {
		s.crc32c = 0
		s.crc64.Reset()
	}
	n, err := s.data.ReadAt(p, off)
	s.crc32c = crc32.Update(s.crc32c, crc32c.Table, p[:n])
	_, _ = s.crc64.Write(p[:n])
	return n, err
}

func (b *bucket) CopyPart(ctx context.Context, u backend.Upload, number int, src backend.Object, srcOff, n int64) (backend.Part, error) {
	if ids := b.reusable(ctx, u, src, srcOff, n); ids != nil {
		return backend.Part{Number: number, Size: n, Tag: strings.Join(ids, separator)}, nil
	}
	tag, err := b.stage(ctx, u, number, fmt.Sprintln(src.Key, src.Version, srcOff, n), func(id string, scope *blob.CPKScopeInfo) error {
		c, err := b.account.session.Get(ctx)
		if err != nil {
			return explain(ctx, b.URL(u.Key), err)
		}
		source, authorization, err := c.source(ctx, b.name, src.Key)
		if err == nil {
			_, err = c.blob(b.name, u.Key).StageBlockFromURL(transport.Patient(ctx, n), id, source, &blockblob.StageBlockFromURLOptions{
				Range: blob.HTTPRange{Offset: srcOff, Count: n}, CopySourceAuthorization: authorization, CPKScopeInfo: scope,
				SourceModifiedAccessConditions: &blob.SourceModifiedAccessConditions{SourceIfMatch: match(src.Version)},
			})
		}
		return explain(ctx, b.URL(u.Key), err)
	})
	// The store reads the source as an outside client, which the account's firewall
	// may refuse where it admits this machine.
	return backend.Part{Number: number, Size: n, Tag: tag}, transport.Pinned(transport.Recast(err, backend.ErrDenied, backend.ErrUnsupported))
}

func (b *bucket) StoredParts(ctx context.Context, u backend.Upload, parts []backend.Part) ([]backend.Part, error) {
	list, err := b.blockList(ctx, u.Key, blockblob.BlockListTypeAll)
	if transport.Gone(err) != nil {
		return nil, err
	}
	sizes := map[string]int64{}
	for _, block := range append(list.CommittedBlocks, list.UncommittedBlocks...) {
		sizes[transport.Value(block.Name)] = transport.Value(block.Size)
	}
	return slices.DeleteFunc(slices.Clone(parts), func(p backend.Part) bool {
		var held int64
		for id := range strings.SplitSeq(p.Tag, separator) {
			held += sizes[id]
		}
		return held != p.Size
	}), nil
}

func (b *bucket) CompleteUpload(ctx context.Context, u backend.Upload, w backend.Write, parts []backend.Part) (backend.Object, error) {
	scope, err := b.scope(u)
	if err != nil {
		return backend.Object{}, err
	}
	var (
		ids  []string
		size int64
	)
	for _, p := range parts {
		ids, size = append(ids, strings.Split(p.Tag, separator)...), size+p.Size
	}
	out, err := call(ctx, b, u.Key, func(c *blockblob.Client) (blockblob.CommitBlockListResponse, error) {
		return c.CommitBlockList(transport.Patient(ctx, size), ids, &blockblob.CommitBlockListOptions{
			HTTPHeaders: headersOf(w.Props), Metadata: encodeMeta(w.Props.Meta), Tags: w.Props.Tags, Tier: tierOf(w.Props),
			CPKScopeInfo: scope, AccessConditions: replacing(w.Replaces),
		})
	})
	if err != nil {
		return backend.Object{}, transport.Pinned(err)
	}
	b.idLengths.Delete(u.ID)
	return written(u.Key, out.ETag, out.LastModified, size, w.Props), nil
}

// AbortUpload sends nothing: uncommitted blocks cannot be deleted, and expire in a week.
func (b *bucket) AbortUpload(_ context.Context, u backend.Upload) error {
	b.idLengths.Delete(u.ID)
	return nil
}
