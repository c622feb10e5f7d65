package s3

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

const (
	pageSize    = 1000
	maxCopySize = 5 << 30
)

type bucket struct {
	account *account
	name    string
	payer   types.RequestPayer

	region   atomic.Pointer[string] // once the store has corrected it
	needsMD5 atomic.Bool            // the store refused or ignored a CRC32C
}

func newBucket(a *account, name string) *bucket {
	b := &bucket{account: a, name: name}
	if a.options.RequesterPays {
		b.payer = types.RequestPayerRequester
	}
	return b
}

// directory says that this is an S3 Express directory bucket.
func (b *bucket) directory() bool { return strings.HasSuffix(b.name, "--x-s3") }

func (b *bucket) Traits() backend.Traits {
	return backend.Traits{
		Cloud:         backend.S3,
		ListsUnsorted: b.directory(),
		PageSize:      pageSize,
		MaxMetadata:   2 << 10,
		MaxSize:       5 << 40,
		MaxCopySize:   maxCopySize,
		MinPartSize:   5 << 20,
		MaxPartSize:   5 << 30,
		MaxParts:      10000,
		EqualParts:    within(b.account.options.endpoint(), "r2.cloudflarestorage.com"),
		CopiesRanges:  true,
	}
}

func (b *bucket) URL(key string) string {
	if b.name == "" {
		return "s3://"
	}
	return "s3://" + b.name + "/" + key
}

func (b *bucket) Stat(ctx context.Context, key string) (backend.Object, error) {
	out, err := call(ctx, b, key, (*sdk.Client).HeadObject, &sdk.HeadObjectInput{Bucket: &b.name, Key: &key, RequestPayer: b.payer})
	if errors.Is(err, backend.ErrDenied) || errors.Is(err, backend.ErrInvalid) {
		err = b.explainHead(ctx, key, err)
	}
	if err != nil {
		return backend.Object{}, err
	}
	o := headObject(key, out)
	o.Checksum.MD5 = b.md5In(out)
	if aws.ToInt32(out.TagCount) > 0 {
		o.Tags, err = b.tags(ctx, key)
	}
	return o, err
}

// explainHead asks a listing why a HEAD was refused. The answer to a HEAD gives
// no reason, and is 403 for a missing key unless the whole bucket may be listed.
func (b *bucket) explainHead(ctx context.Context, key string, refused error) error {
	if b.directory() {
		return refused
	}
	page, err := b.List(ctx, backend.Query{Prefix: key, Shallow: true, Limit: 1})
	switch {
	case err != nil:
		return err
	case len(page.Objects) > 0 && page.Objects[0].Key == key:
		return refused
	case len(page.Objects)+len(page.Prefixes) == 0 && page.Next != "":
		return refused
	}
	return &backend.Error{Kind: backend.ErrNotFound, URL: b.URL(key)}
}

// tags returns none to credentials that may not read them.
func (b *bucket) tags(ctx context.Context, key string) (map[string]string, error) {
	out, err := call(ctx, b, key, (*sdk.Client).GetObjectTagging, &sdk.GetObjectTaggingInput{Bucket: &b.name, Key: &key, RequestPayer: b.payer})
	if errors.Is(err, backend.ErrDenied) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	tags := make(map[string]string, len(out.TagSet))
	for _, tag := range out.TagSet {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags, nil
}

func (b *bucket) Read(ctx context.Context, key string, v backend.Version, off, n int64) (backend.Body, error) {
	r := transport.Range{URL: b.URL(key), Version: v, Off: off, N: n}
	out, err := call(ctx, b, key, (*sdk.Client).GetObject, &sdk.GetObjectInput{
		Bucket: &b.name, Key: &key, RequestPayer: b.payer, Range: new(r.Header()), IfMatch: transport.Match(v),
	})
	if err != nil {
		return r.Failed(err)
	}
	return r.Open(ctx, transport.Answer{
		Body:         out.Body,
		Version:      version(out.ETag),
		ContentRange: aws.ToString(out.ContentRange),
		Length:       *cmp.Or(out.ContentLength, new(int64(-1))),
		Meta:         decodeMeta(out.Metadata),
	})
}

func (b *bucket) Put(ctx context.Context, w backend.Write, data backend.Data) (backend.Object, error) {
	h := headersOf(w.Props)
	in := &sdk.PutObjectInput{
		Bucket: &b.name, Key: &w.Key, RequestPayer: b.payer, ContentLength: &data.Size,
		ContentType: h.contentType, ContentEncoding: h.encoding, ContentDisposition: h.disposition,
		ContentLanguage: h.language, CacheControl: h.cacheControl, Expires: h.expires, WebsiteRedirectLocation: h.redirect,
		StorageClass: h.class, Metadata: h.meta, Tagging: h.tags,
		ServerSideEncryption: h.encryption, SSEKMSKeyId: h.kmsKey, BucketKeyEnabled: h.bucketKey,
	}
	in.IfMatch, in.IfNoneMatch = transport.Conditions(w.Replaces)
	var out *sdk.PutObjectOutput
	err := b.send(w.Key, data, func(p payload) (echo *string, err error) {
		in.Body, in.ChecksumCRC32C, in.ContentMD5 = p.body, p.crc32c, p.md5
		if out, err = call(ctx, b, w.Key, (*sdk.Client).PutObject, in, p.rewind, unsignedPayload); err != nil {
			return nil, err
		}
		return out.ChecksumCRC32C, nil
	})
	if err != nil {
		return backend.Object{}, transport.Pinned(err)
	}
	return b.written(w.Key, out.ETag, data.Size, answeredAt(out.ResultMetadata), w.Props)
}

func (b *bucket) Copy(ctx context.Context, src backend.Object, w backend.Write) (backend.Object, error) {
	src, props, err := transport.CopyProps(ctx, b, src, w)
	if err != nil {
		return backend.Object{}, err
	}
	h := headersOf(props)
	in := &sdk.CopyObjectInput{
		Bucket: &b.name, Key: &w.Key, RequestPayer: b.payer,
		CopySource: b.source(src.Key), CopySourceIfMatch: transport.Match(src.Version),
		StorageClass: h.class, WebsiteRedirectLocation: h.redirect,
		ServerSideEncryption: h.encryption, SSEKMSKeyId: h.kmsKey, BucketKeyEnabled: h.bucketKey,
	}
	in.IfMatch, in.IfNoneMatch = transport.Conditions(w.Replaces)
	if !w.KeepProps {
		in.MetadataDirective, in.Metadata = types.MetadataDirectiveReplace, h.meta
		in.ContentType, in.ContentEncoding, in.ContentDisposition = h.contentType, h.encoding, h.disposition
		in.ContentLanguage, in.CacheControl, in.Expires = h.language, h.cacheControl, h.expires
	}
	// Left alone, the tags are copied, which also suits stores that have none.
	if !maps.Equal(props.Tags, src.Tags) {
		in.TaggingDirective, in.Tagging = types.TaggingDirectiveReplace, h.tags
	}
	out, err := call(transport.Patient(ctx, src.Size), b, w.Key, (*sdk.Client).CopyObject, in)
	if err != nil {
		return backend.Object{}, transport.Pinned(err)
	}
	result := transport.Value(out.CopyObjectResult)
	return b.written(w.Key, result.ETag, src.Size, *cmp.Or(result.LastModified, new(answeredAt(out.ResultMetadata))), props)
}

// source names an object to copy.
func (b *bucket) source(key string) *string {
	return new(b.name + "/" + strings.ReplaceAll(transport.Escape(key), "%2F", "/"))
}

func (b *bucket) Move(_ context.Context, src backend.Object, _ string, _ backend.Version) (backend.Object, error) {
	return backend.Object{}, &backend.Error{Kind: backend.ErrUnsupported, URL: b.URL(src.Key), Reason: "S3 has no rename"}
}

func (b *bucket) Update(ctx context.Context, old backend.Object, meta backend.Metadata) (backend.Object, error) {
	if old.Size > maxCopySize {
		return backend.Object{}, &backend.Error{Kind: backend.ErrUnsupported, URL: b.URL(old.Key), Reason: "too large to copy in one request"}
	}
	props := old.Props
	props.Meta = meta
	return b.Copy(ctx, old, backend.Write{Key: old.Key, Replaces: old.Version, Props: props})
}

func (b *bucket) Delete(ctx context.Context, key string, v backend.Version) error {
	_, err := call(ctx, b, key, (*sdk.Client).DeleteObject, &sdk.DeleteObjectInput{
		Bucket: &b.name, Key: &key, RequestPayer: b.payer, IfMatch: transport.Match(v),
	})
	return transport.Deleted(ctx, b, key, err)
}
