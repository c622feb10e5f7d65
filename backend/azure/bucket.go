package azure

import (
	"cmp"
	"context"
	"crypto/md5"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/minio/crc64nvme"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

type bucket struct {
	account *account
	name    string

	needsMD5  atomic.Bool
	idLengths sync.Map // by Upload.ID, where other clients' blocks dictate one
	committed committedBlocks
}

func (b *bucket) Traits() backend.Traits {
	return backend.Traits{
		Cloud:         backend.Azure,
		ListsMetadata: true,
		ListsUnsorted: b.account.hierarchical.Load(),
		PageSize:      pageSize,
		MaxMetadata:   8 << 10,
		MaxSize:       blockblob.MaxBlocks * blockblob.MaxStageBlockBytes,
		MaxCopySize:   blockblob.MaxStageBlockBytes,
		MinPartSize:   1,
		MaxPartSize:   blockblob.MaxStageBlockBytes,
		MaxParts:      blockblob.MaxBlocks,
		CopiesRanges:  true,
	}
}

func (b *bucket) URL(key string) string { return "az://" + b.name + "/" + key }

// call makes requests about one blob, and explains their failure.
func call[Out any](ctx context.Context, b *bucket, key string, request func(*blockblob.Client) (Out, error)) (out Out, err error) {
	c, err := b.account.session.Get(ctx)
	if err == nil {
		out, err = request(c.blob(b.name, key))
	}
	if err != nil {
		err = explain(ctx, b.URL(key), err)
	}
	return out, err
}

// checkName refuses a key that Azure would silently take for another.
func (b *bucket) checkName(key string) error {
	if reason := backend.Azure.Refusal(key); reason != "" {
		return &backend.Error{Kind: backend.ErrInvalid, URL: b.URL(key), Reason: reason}
	}
	return nil
}

func (b *bucket) properties(ctx context.Context, key string) (blob.GetPropertiesResponse, error) {
	return call(ctx, b, key, func(c *blockblob.Client) (blob.GetPropertiesResponse, error) { return c.GetProperties(ctx, nil) })
}

func (b *bucket) Stat(ctx context.Context, key string) (backend.Object, error) {
	if err := b.checkName(key); err != nil {
		return backend.Object{}, transport.Recast(err, backend.ErrInvalid, backend.ErrNotFound)
	}
	var answer *http.Response
	p, err := b.properties(policy.WithCaptureResponse(ctx, &answer), key)
	if err != nil {
		return backend.Object{}, err
	}
	o := objectOf(key, p)
	if answer.Header.Get("X-Ms-Resource-Type") == "directory" {
		if strings.HasSuffix(key, "/") { // a Data Lake account answers for "dir/" with the blob "dir"
			return backend.Object{}, &backend.Error{Kind: backend.ErrNotFound, URL: b.URL(key)}
		}
		b.account.hierarchical.Store(true)
		o.Meta[folderKey] = "true"
	}
	if transport.Value(p.TagCount) > 0 {
		o.Tags, err = b.tags(ctx, key)
	}
	return o, err
}

// tags returns none to credentials that may not read them.
func (b *bucket) tags(ctx context.Context, key string) (map[string]string, error) {
	out, err := call(ctx, b, key, func(c *blockblob.Client) (blob.GetTagsResponse, error) { return c.GetTags(ctx, nil) })
	if errors.Is(err, backend.ErrDenied) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	tags := make(map[string]string, len(out.BlobTagSet))
	for _, tag := range out.BlobTagSet {
		tags[transport.Value(tag.Key)] = transport.Value(tag.Value)
	}
	return tags, nil
}

func (b *bucket) Read(ctx context.Context, key string, v backend.Version, off, n int64) (backend.Body, error) {
	r := transport.Range{URL: b.URL(key), Version: v, Off: off, N: n}
	out, err := call(ctx, b, key, func(c *blockblob.Client) (blob.DownloadStreamResponse, error) {
		return c.DownloadStream(ctx, &blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: off, Count: n}, AccessConditions: at(v)})
	})
	if err == nil && out.Body == nil { // how the SDK reports a 304
		err = &backend.Error{Kind: backend.ErrUnavailable, URL: r.URL, Reason: "the answer has no body"}
	}
	if err != nil {
		return r.Failed(err)
	}
	return r.Open(ctx, transport.Answer{
		Body:         out.Body,
		Version:      version(out.ETag),
		ContentRange: transport.Value(out.ContentRange),
		Length:       *cmp.Or(out.ContentLength, new(int64(-1))),
		Meta:         decodeMeta(out.Metadata),
	})
}

func (b *bucket) Put(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	if err := b.checkName(w.Key); err != nil {
		return backend.Object{}, err
	}
	o, err := b.putVerified(ctx, w, data)
	if !errors.Is(err, backend.ErrChanged) || w.Replaces != "" || !isMarker(w.Props) {
		return o, err
	}
	// A Data Lake account makes a folder by itself for the first blob inside it.
	made, statErr := b.Stat(ctx, w.Key)
	if statErr != nil || !b.isFolder(made.Props) || len(made.Meta) > 1 {
		return o, cmp.Or(transport.Gone(statErr), err)
	}
	return b.Update(ctx, made, w.Props.Meta)
}

func isMarker(p backend.Props) bool { return strings.EqualFold(p.Meta[folderKey], "true") }

// isFolder reports whether a blob with these properties is a Data Lake account's folder.
func (b *bucket) isFolder(p backend.Props) bool { return b.account.hierarchical.Load() && isMarker(p) }

// putVerified has the store verify a CRC-64, which takes a tenth of the time of
// an MD5, unless that is an emulator which knows only the latter.
func (b *bucket) putVerified(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	if !b.needsMD5.Load() {
		digest := crc64nvme.New() // Azure's CRC-64 under its later name
		o, err := b.put(ctx, w, data, digest, func() blob.TransferValidationType { return blob.TransferValidationTypeCRC64(digest.Sum64()) })
		if !errors.Is(err, errNotEmulated) {
			return o, err
		}
		b.needsMD5.Store(true)
	}
	digest := md5.New()
	return b.put(ctx, w, data, digest, func() blob.TransferValidationType { return blob.TransferValidationTypeMD5(digest.Sum(nil)) })
}

func (b *bucket) put(ctx context.Context, w backend.Write, data backend.Data, digest io.Writer, sum func() blob.TransferValidationType) (backend.Object, error) {
	if err := transport.Derive(b.URL(w.Key), data, digest); err != nil {
		return backend.Object{}, err
	}
	payload := transport.NewPayload(data)
	defer payload.Release()
	out, err := call(ctx, b, w.Key, func(c *blockblob.Client) (blockblob.UploadResponse, error) {
		return c.Upload(ctx, streaming.NopCloser(payload), &blockblob.UploadOptions{
			HTTPHeaders: headersOf(w.Props), Metadata: encodeMeta(w.Props.Meta), Tags: w.Props.Tags, Tier: tierOf(w.Props),
			CPKScopeInfo: scopeOf(w.Props.Native[nativeScope]), AccessConditions: replacing(w.Replaces), TransactionalValidation: sum(),
		})
	})
	if err != nil {
		return backend.Object{}, transport.Pinned(err)
	}
	return written(w.Key, out.ETag, out.LastModified, data.Size, w.Props), nil
}

func (b *bucket) Move(_ context.Context, src backend.Object, _ string, _ backend.Version) (backend.Object, error) {
	return backend.Object{}, &backend.Error{Kind: backend.ErrUnsupported, URL: b.URL(src.Key), Reason: "the Blob API has no rename"}
}

func (b *bucket) Update(ctx context.Context, old backend.Object, meta backend.Metadata) (backend.Object, error) {
	out, err := call(ctx, b, old.Key, func(c *blockblob.Client) (blob.SetMetadataResponse, error) {
		return c.SetMetadata(ctx, encodeMeta(meta), &blob.SetMetadataOptions{
			AccessConditions: at(old.Version), CPKScopeInfo: scopeOf(old.Native[nativeScope]),
		})
	})
	if err != nil {
		return backend.Object{}, transport.Pinned(err)
	}
	old.Meta = meta
	return written(old.Key, out.ETag, out.LastModified, old.Size, old.Props), nil
}

func (b *bucket) Delete(ctx context.Context, key string, v backend.Version) error {
	_, err := call(ctx, b, key, func(c *blockblob.Client) (blob.DeleteResponse, error) {
		return c.Delete(ctx, &blob.DeleteOptions{AccessConditions: at(v)})
	})
	if errors.Is(err, errFolderInUse) { // it stays, as it would if its marker were gone
		return nil
	}
	return transport.Deleted(ctx, b, key, err)
}
