package gcs

import (
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/storage"

	"github.com/objmount/objmount/backend"
)

// The names in Props.Native.
const (
	nativeKMSKey     = "kms-key"
	nativeCustomTime = "custom-time"
)

// resource is an object in the JSON API, for the direct requests. It converts to
// and from the SDK's ObjectAttrs, which alone is converted to a backend.Object.
type resource struct {
	Name               string            `json:"name,omitempty"`
	Size               int64             `json:"size,string,omitempty"`
	Generation         int64             `json:"generation,string,omitempty"`
	Updated            time.Time         `json:"updated,omitzero"`
	CRC32C             []byte            `json:"crc32c,omitempty"`
	MD5                []byte            `json:"md5Hash,omitempty"`
	ContentType        string            `json:"contentType,omitempty"`
	ContentEncoding    string            `json:"contentEncoding,omitempty"`
	ContentDisposition string            `json:"contentDisposition,omitempty"`
	ContentLanguage    string            `json:"contentLanguage,omitempty"`
	CacheControl       string            `json:"cacheControl,omitempty"`
	StorageClass       string            `json:"storageClass,omitempty"`
	KMSKeyName         string            `json:"kmsKeyName,omitempty"`
	CustomTime         time.Time         `json:"customTime,omitzero"`
	Metadata           map[string]string `json:"metadata,omitempty"`
	Contexts           struct {
		Custom map[string]contextValue `json:"custom"`
	} `json:"contexts,omitzero"`
}

type contextValue struct {
	Value string `json:"value"`
}

// resourceOf leaves out the encryption key, which goes in a request's query.
func resourceOf(key string, p backend.Props) resource {
	r := resource{
		Name: key, Metadata: p.Meta, StorageClass: p.StorageClass, CustomTime: customTime(p),
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, ContentDisposition: p.ContentDisposition,
		ContentLanguage: p.ContentLanguage, CacheControl: p.CacheControl,
	}
	if len(p.Tags) > 0 {
		r.Contexts.Custom = make(map[string]contextValue, len(p.Tags))
		for name, value := range p.Tags {
			r.Contexts.Custom[name] = contextValue{value}
		}
	}
	return r
}

func customTime(p backend.Props) time.Time {
	at, _ := time.Parse(time.RFC3339, p.Native[nativeCustomTime])
	return at
}

func (r resource) attrs() *storage.ObjectAttrs {
	a := &storage.ObjectAttrs{
		Name: r.Name, Size: r.Size, Generation: r.Generation, Updated: r.Updated, MD5: r.MD5,
		Metadata: r.Metadata, StorageClass: r.StorageClass, KMSKeyName: r.KMSKeyName, CustomTime: r.CustomTime,
		ContentType: r.ContentType, ContentEncoding: r.ContentEncoding, ContentDisposition: r.ContentDisposition,
		ContentLanguage: r.ContentLanguage, CacheControl: r.CacheControl,
	}
	if len(r.CRC32C) == 4 {
		a.CRC32C = binary.BigEndian.Uint32(r.CRC32C)
	}
	if len(r.Contexts.Custom) > 0 {
		a.Contexts = &storage.ObjectContexts{Custom: map[string]storage.ObjectCustomContextPayload{}}
		for name, c := range r.Contexts.Custom {
			a.Contexts.Custom[name] = storage.ObjectCustomContextPayload{Value: c.Value}
		}
	}
	return a
}

func objectOf(a *storage.ObjectAttrs) backend.Object {
	o := backend.Object{
		Key: a.Name, Version: version(a.Generation), Size: a.Size, Modified: a.Updated, Complete: true,
		Props: backend.Props{
			ContentType: a.ContentType, ContentEncoding: a.ContentEncoding, ContentDisposition: a.ContentDisposition,
			ContentLanguage: a.ContentLanguage, CacheControl: a.CacheControl, StorageClass: a.StorageClass, Meta: a.Metadata,
		},
	}
	if a.CRC32C != 0 || a.Size == 0 { // the SDK gives 0 for one that is not known
		o.Checksum.CRC32C = crcBytes(a.CRC32C)
	}
	if len(a.MD5) > 0 {
		o.Checksum.MD5 = a.MD5
	}
	native := map[string]string{}
	if a.KMSKeyName != "" { // the answer names a version of the key, and a request must not
		native[nativeKMSKey], _, _ = strings.Cut(a.KMSKeyName, "/cryptoKeyVersions/")
	}
	if !a.CustomTime.IsZero() {
		native[nativeCustomTime] = a.CustomTime.Format(time.RFC3339Nano)
	}
	if len(native) > 0 {
		o.Native = native
	}
	if a.Contexts != nil && len(a.Contexts.Custom) > 0 {
		o.Tags = map[string]string{}
		for name, c := range a.Contexts.Custom {
			o.Tags[name] = c.Value
		}
	}
	return o
}

func crcBytes(sum uint32) []byte { return binary.BigEndian.AppendUint32(nil, sum) }

func version(generation int64) backend.Version {
	return backend.Version(strconv.FormatInt(generation, 10))
}

// generation gives a version that GCS never issued a number that none has.
func generation(v backend.Version) int64 {
	if n, err := strconv.ParseInt(string(v), 10, 64); err == nil && n > 0 {
		return n
	}
	return 1
}
