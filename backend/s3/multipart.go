package s3

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

// BeginUpload names no checksum algorithm. Each part is verified all the same,
// and stores that cannot checksum a copied part then accept one.
func (b *bucket) BeginUpload(ctx context.Context, w backend.Write, _ string) (backend.Upload, error) {
	h := headersOf(w.Props)
	out, err := call(ctx, b, w.Key, (*sdk.Client).CreateMultipartUpload, &sdk.CreateMultipartUploadInput{
		Bucket: &b.name, Key: &w.Key, RequestPayer: b.payer,
		StorageClass: h.class, Metadata: h.meta, Tagging: h.tags, Expires: h.expires, WebsiteRedirectLocation: h.redirect,
		ContentType: h.contentType, ContentEncoding: h.encoding, ContentDisposition: h.disposition,
		ContentLanguage: h.language, CacheControl: h.cacheControl,
		ServerSideEncryption: h.encryption, SSEKMSKeyId: h.kmsKey, BucketKeyEnabled: h.bucketKey,
	})
	if err != nil {
		return backend.Upload{}, err
	}
	id, err := transport.EncodeID(uploadID{ID: aws.ToString(out.UploadId), Props: w.Props})
	return backend.Upload{Key: w.Key, ID: id, PropsFixed: true}, err
}

// uploadID carries the properties to CompleteUpload, whose answer has none.
type uploadID struct {
	ID    string
	Props backend.Props
}

func (b *bucket) decodeID(u backend.Upload) (uploadID, error) {
	return transport.DecodeID[uploadID](b.URL(u.Key), u.ID)
}

func (b *bucket) PutPart(ctx context.Context, u backend.Upload, number int, _ int64, data backend.Data) (backend.Part, error) {
	id, err := b.decodeID(u)
	if err != nil {
		return backend.Part{}, err
	}
	part := backend.Part{Number: number, Size: data.Size}
	err = b.send(u.Key, data, func(p payload) (*string, error) {
		out, err := call(ctx, b, u.Key, (*sdk.Client).UploadPart, &sdk.UploadPartInput{
			Bucket: &b.name, Key: &u.Key, RequestPayer: b.payer, UploadId: &id.ID, PartNumber: new(int32(number)),
			Body: p.body, ContentLength: &data.Size, ChecksumCRC32C: p.crc32c, ContentMD5: p.md5,
		}, p.rewind, unsignedPayload)
		if err != nil {
			return nil, err
		}
		part.Tag = string(version(out.ETag))
		return out.ChecksumCRC32C, nil
	})
	return part, lost(err)
}

func lost(err error) error { return transport.Recast(err, backend.ErrNotFound, backend.ErrUploadGone) }

func (b *bucket) CopyPart(ctx context.Context, u backend.Upload, number int, src backend.Object, srcOff, n int64) (backend.Part, error) {
	id, err := b.decodeID(u)
	if err != nil {
		return backend.Part{}, err
	}
	in := &sdk.UploadPartCopyInput{
		Bucket: &b.name, Key: &u.Key, RequestPayer: b.payer, UploadId: &id.ID, PartNumber: new(int32(number)),
		CopySource: b.source(src.Key), CopySourceIfMatch: transport.Match(src.Version),
	}
	if n != src.Size { // S3 refuses any range of a source under 5 MB
		in.CopySourceRange = new(fmt.Sprintf("bytes=%d-%d", srcOff, srcOff+n-1))
	}
	out, err := call(transport.Patient(ctx, n), b, u.Key, (*sdk.Client).UploadPartCopy, in)
	if err != nil {
		return backend.Part{}, transport.Pinned(err)
	}
	return backend.Part{Number: number, Size: n, Tag: string(version(transport.Value(out.CopyPartResult).ETag))}, nil
}

func (b *bucket) StoredParts(ctx context.Context, u backend.Upload, parts []backend.Part) ([]backend.Part, error) {
	id, err := b.decodeID(u)
	if err != nil {
		return nil, err
	}
	held := map[backend.Part]bool{}
	in := &sdk.ListPartsInput{Bucket: &b.name, Key: &u.Key, RequestPayer: b.payer, UploadId: &id.ID}
	for {
		out, err := call(ctx, b, u.Key, (*sdk.Client).ListParts, in)
		if err != nil {
			return nil, lost(err)
		}
		for _, p := range out.Parts {
			held[backend.Part{Number: int(aws.ToInt32(p.PartNumber)), Size: aws.ToInt64(p.Size), Tag: string(version(p.ETag))}] = true
		}
		if !aws.ToBool(out.IsTruncated) || aws.ToString(out.NextPartNumberMarker) == aws.ToString(in.PartNumberMarker) {
			return slices.DeleteFunc(slices.Clone(parts), func(p backend.Part) bool { return !held[p] }), nil
		}
		in.PartNumberMarker = out.NextPartNumberMarker
	}
}

func (b *bucket) CompleteUpload(ctx context.Context, u backend.Upload, w backend.Write, parts []backend.Part) (backend.Object, error) {
	id, err := b.decodeID(u)
	if err != nil {
		return backend.Object{}, err
	}
	var size int64
	listed := make([]types.CompletedPart, len(parts))
	for i, p := range parts {
		listed[i] = types.CompletedPart{PartNumber: new(int32(p.Number)), ETag: transport.Match(backend.Version(p.Tag))}
		size += p.Size
	}
	in := &sdk.CompleteMultipartUploadInput{
		Bucket: &b.name, Key: &u.Key, RequestPayer: b.payer, UploadId: &id.ID,
		MultipartUpload: &types.CompletedMultipartUpload{Parts: listed},
	}
	in.IfMatch, in.IfNoneMatch = transport.Conditions(w.Replaces)
	out, err := call(transport.Patient(ctx, size), b, u.Key, (*sdk.Client).CompleteMultipartUpload, in)
	if err != nil {
		// After a race S3 wants a new upload, with every part sent again.
		return backend.Object{}, transport.Pinned(transport.Recast(err, errRace, backend.ErrUploadGone))
	}
	return b.written(u.Key, out.ETag, size, answeredAt(out.ResultMetadata), id.Props)
}

func (b *bucket) AbortUpload(ctx context.Context, u backend.Upload) error {
	id, err := b.decodeID(u)
	if err == nil {
		_, err = call(ctx, b, u.Key, (*sdk.Client).AbortMultipartUpload, &sdk.AbortMultipartUploadInput{
			Bucket: &b.name, Key: &u.Key, RequestPayer: b.payer, UploadId: &id.ID,
		})
	}
	if errors.Is(lost(err), backend.ErrUploadGone) {
		return nil
	}
	return err
}
