package azure

import (
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

const (
	// nativeScope, in Props.Native, names the encryption scope.
	nativeScope = "encryption-scope"
	// accountScope is how a blob under the account's own key may report it. A
	// request must not name it.
	accountScope = "$account-encryption-key"
)

func headersOf(p backend.Props) *blob.HTTPHeaders {
	return &blob.HTTPHeaders{
		BlobContentType:        transport.Optional(p.ContentType),
		BlobContentEncoding:    transport.Optional(p.ContentEncoding),
		BlobContentDisposition: transport.Optional(p.ContentDisposition),
		BlobContentLanguage:    transport.Optional(p.ContentLanguage),
		BlobCacheControl:       transport.Optional(p.CacheControl),
	}
}

func sameHeaders(a, b backend.Props) bool {
	return a.ContentType == b.ContentType && a.ContentEncoding == b.ContentEncoding && a.CacheControl == b.CacheControl &&
		a.ContentDisposition == b.ContentDisposition && a.ContentLanguage == b.ContentLanguage
}

func tierOf(p backend.Props) *blob.AccessTier {
	return transport.Optional(blob.AccessTier(p.StorageClass))
}

func scopeOf(name string) *blob.CPKScopeInfo {
	return &blob.CPKScopeInfo{EncryptionScope: transport.Optional(name)}
}

func encodeMeta(meta backend.Metadata) map[string]*string {
	sent := make(map[string]*string, len(meta))
	for name, value := range meta {
		sent[name] = new(transport.EncodeValue(value))
	}
	return sent
}

func decodeMeta(sent map[string]*string) backend.Metadata {
	meta := make(backend.Metadata, len(sent))
	for name, value := range sent {
		meta[strings.ToLower(name)] = transport.DecodeValue(transport.Value(value))
	}
	return meta
}

func version(etag *azcore.ETag) backend.Version {
	return transport.Version(string(transport.Value(etag)))
}

func match(v backend.Version) *azcore.ETag { return (*azcore.ETag)(transport.Match(v)) }

// at is the condition that a blob is at version v, or at any if v is empty.
func at(v backend.Version) *blob.AccessConditions {
	return &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfMatch: match(v)}}
}

func replacing(v backend.Version) *blob.AccessConditions {
	conditions := at(v)
	_, noneMatch := transport.Conditions(v)
	conditions.ModifiedAccessConditions.IfNoneMatch = (*azcore.ETag)(noneMatch)
	return conditions
}

func objectOf(key string, p blob.GetPropertiesResponse) backend.Object {
	o := written(key, p.ETag, p.LastModified, transport.Value(p.ContentLength), backend.Props{
		ContentType:        transport.Value(p.ContentType),
		ContentEncoding:    transport.Value(p.ContentEncoding),
		ContentDisposition: transport.Value(p.ContentDisposition),
		ContentLanguage:    transport.Value(p.ContentLanguage),
		CacheControl:       transport.Value(p.CacheControl),
		Meta:               decodeMeta(p.Metadata),
	})
	// A tier that comes from the account's default must go on following it.
	if !transport.Value(p.AccessTierInferred) && transport.Value(p.BlobType) == blob.BlobTypeBlockBlob {
		o.StorageClass = transport.Value(p.AccessTier)
	}
	if scope := transport.Value(p.EncryptionScope); scope != "" && scope != accountScope {
		o.Native = map[string]string{nativeScope: scope}
	}
	// Content-MD5 is left out of Checksum: any client may set it to anything.
	return o
}

func written(key string, etag *azcore.ETag, modified *time.Time, size int64, props backend.Props) backend.Object {
	return backend.Object{
		Key: key, Version: version(etag), Size: size, Modified: transport.Value(modified).UTC(), Props: props.Clone(), Complete: true,
	}
}
