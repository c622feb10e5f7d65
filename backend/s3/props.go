package s3

import (
	"cmp"
	"crypto/md5"
	"encoding/hex"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

// The names in Props.Native.
const (
	nativeEncryption = "encryption"
	nativeKMSKey     = "kms-key"
	nativeBucketKey  = "bucket-key"
	nativeExpires    = "expires"
	nativeRedirect   = "redirect"
)

// headers is Props as the SDK takes them.
type headers struct {
	contentType, encoding, disposition, language, cacheControl, redirect, tags, kmsKey *string

	expires    *time.Time
	class      types.StorageClass
	encryption types.ServerSideEncryption
	bucketKey  *bool
	meta       map[string]string
}

func headersOf(p backend.Props) headers {
	h := headers{
		contentType:  transport.Optional(p.ContentType),
		encoding:     transport.Optional(p.ContentEncoding),
		disposition:  transport.Optional(p.ContentDisposition),
		language:     transport.Optional(p.ContentLanguage),
		cacheControl: transport.Optional(p.CacheControl),
		redirect:     transport.Optional(p.Native[nativeRedirect]),
		kmsKey:       transport.Optional(p.Native[nativeKMSKey]),
		bucketKey:    transport.Optional(p.Native[nativeBucketKey] != ""),
		class:        types.StorageClass(p.StorageClass),
		encryption:   types.ServerSideEncryption(p.Native[nativeEncryption]),
		meta:         make(map[string]string, len(p.Meta)),
	}
	if expires, err := http.ParseTime(p.Native[nativeExpires]); err == nil {
		h.expires = &expires
	}
	for name, value := range p.Meta {
		h.meta[name] = transport.EncodeValue(value)
	}
	var tags []string
	for _, name := range slices.Sorted(maps.Keys(p.Tags)) {
		tags = append(tags, transport.Escape(name)+"="+transport.Escape(p.Tags[name]))
	}
	h.tags = transport.Optional(strings.Join(tags, "&"))
	return h
}

func decodeMeta(sent map[string]string) backend.Metadata {
	meta := make(backend.Metadata, len(sent))
	for name, value := range sent {
		meta[strings.ToLower(name)] = transport.DecodeValue(value)
	}
	return meta
}

func version(etag *string) backend.Version { return transport.Version(aws.ToString(etag)) }

func headObject(key string, out *sdk.HeadObjectOutput) backend.Object {
	native := map[string]string{
		nativeEncryption: string(out.ServerSideEncryption),
		nativeKMSKey:     aws.ToString(out.SSEKMSKeyId),
		nativeExpires:    aws.ToString(out.ExpiresString),
		nativeRedirect:   aws.ToString(out.WebsiteRedirectLocation),
	}
	if aws.ToBool(out.BucketKeyEnabled) {
		native[nativeBucketKey] = "true"
	}
	if maps.DeleteFunc(native, func(_, value string) bool { return value == "" }); len(native) == 0 {
		native = nil
	}
	return backend.Object{
		Key:      key,
		Version:  version(out.ETag),
		Size:     aws.ToInt64(out.ContentLength),
		Modified: aws.ToTime(out.LastModified),
		Complete: true,
		Props: backend.Props{
			ContentType:        aws.ToString(out.ContentType),
			ContentEncoding:    aws.ToString(out.ContentEncoding),
			ContentDisposition: aws.ToString(out.ContentDisposition),
			ContentLanguage:    aws.ToString(out.ContentLanguage),
			CacheControl:       aws.ToString(out.CacheControl),
			StorageClass:       string(out.StorageClass),
			Meta:               decodeMeta(out.Metadata),
			Native:             native,
		},
	}
}

// md5In returns the ETag where S3 documents it as the MD5 of the bytes.
func (b *bucket) md5In(out *sdk.HeadObjectOutput) []byte {
	sum, err := hex.DecodeString(string(version(out.ETag)))
	plain := out.ServerSideEncryption == "" || out.ServerSideEncryption == types.ServerSideEncryptionAes256 &&
		amazon(b.account.options.endpoint())
	if err != nil || len(sum) != md5.Size || !plain || b.directory() {
		return nil
	}
	return sum
}

// answeredAt stands in for the time of a write, which its answer leaves out.
func answeredAt(result middleware.Metadata) time.Time {
	at, _ := awsmiddleware.GetServerTime(result)
	return cmp.Or(at, time.Now())
}

// written describes the object that a write made. Its time is in whole seconds,
// as a HEAD will give it.
func (b *bucket) written(key string, etag *string, size int64, at time.Time, props backend.Props) (backend.Object, error) {
	if version(etag) == "" {
		return backend.Object{}, &backend.Error{Kind: backend.ErrUnavailable, URL: b.URL(key), Reason: "the answer to a write has no ETag"}
	}
	return backend.Object{
		Key: key, Version: version(etag), Size: size, Modified: at.UTC().Truncate(time.Second), Props: props.Clone(), Complete: true,
	}, nil
}
