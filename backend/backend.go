// Package backend is the contract between objmount and an object store.
// Providers only translate it: retries, hedging, paging, part sizes and
// recovery live above them. Package backendtest checks every comment here.
package backend

import (
	"context"
	"io"
	"time"
)

// Backend is one bucket. Keys are whole keys, with any mounted prefix. All
// methods are safe for concurrent use, and end when their context does. Every
// failure of the store matches one of the kinds in errors.go.
type Backend interface {
	// Traits describes the store, and sends no request.
	Traits() Traits

	// URL names a key for people, as in "s3://bucket/key". It holds no secret.
	URL(key string) string

	// Stat returns the current object, Complete, or ErrNotFound.
	Stat(ctx context.Context, key string) (Object, error)

	// List returns one page. A page may be short or empty and still have a Next.
	List(ctx context.Context, q Query) (Page, error)

	// Read streams n > 0 stored bytes of key from off, never decoded. All belong
	// to version v: if v was replaced or deleted, the error is ErrChanged. An
	// empty v reads the current version. A range that crosses the object's end
	// is shortened; a body that is cut fails with ErrUnavailable, never io.EOF.
	Read(ctx context.Context, key string, v Version, off, n int64) (Body, error)

	// Put stores data in one request. Like every method that takes a Write, it
	// returns the new object, Complete, or ErrChanged if w.Replaces is wrong.
	Put(ctx context.Context, w Write, data Data) (Object, error)

	// Copy stores the bytes of that version of src at w.Key without downloading
	// them, up to Traits.MaxCopySize. A changed or missing src is ErrChanged.
	Copy(ctx context.Context, src Object, w Write) (Object, error)

	// Move renames that version of src atomically, with its properties, or
	// returns ErrUnsupported having changed nothing.
	Move(ctx context.Context, src Object, key string, replaces Version) (Object, error)

	// Update gives that version of old, which is Complete, new metadata and
	// keeps its bytes and other properties. The version may change. Where this
	// takes a copy, an object over Traits.MaxCopySize is ErrUnsupported.
	Update(ctx context.Context, old Object, meta Metadata) (Object, error)

	// Delete removes key if it is at version v, or at any version if v is empty.
	// Another version is ErrChanged. A key that is already gone is a success.
	Delete(ctx context.Context, key string, v Version) error

	Multipart
}

// Multipart builds an object from parts. Nothing shows at its key until
// CompleteUpload. An upload that the store has lost is ErrUploadGone.
type Multipart interface {
	// BeginUpload starts an upload for w. A provider that needs temporary
	// objects names them under scratch, a prefix that no other upload has.
	BeginUpload(ctx context.Context, w Write, scratch string) (Upload, error)

	// PutPart stores part number (from 1) at offset off of the object, in place
	// of any earlier part of that number.
	PutPart(ctx context.Context, u Upload, number int, off int64, data Data) (Part, error)

	// CopyPart makes a part of n bytes of src from srcOff without downloading
	// them, or returns ErrUnsupported. See Traits.CopiesRanges.
	CopyPart(ctx context.Context, u Upload, number int, src Object, srcOff, n int64) (Part, error)

	// StoredParts returns those of the given parts that the store still holds.
	StoredParts(ctx context.Context, u Upload, parts []Part) ([]Part, error)

	// CompleteUpload publishes the parts, in order, under w's condition. w has
	// the key that the upload began with. Its Props apply unless u.PropsFixed;
	// the returned object has those that did.
	CompleteUpload(ctx context.Context, u Upload, w Write, parts []Part) (Object, error)

	// AbortUpload frees what the upload still holds, completed or not. It never
	// touches a published object, and may be repeated.
	AbortUpload(ctx context.Context, u Upload) error
}

// Account is every bucket that one set of credentials reaches.
type Account interface {
	// Buckets lists their names.
	Buckets(ctx context.Context) ([]string, error)
	// Bucket sends no request: a missing bucket fails on first use.
	Bucket(name string) Backend
}

// Cloud is a family of stores, named by its URL scheme.
type Cloud string

// The clouds.
const (
	GCS   Cloud = "gs"
	S3    Cloud = "s3"
	Azure Cloud = "az"
)

// Traits is what the layers above must know about a store.
type Traits struct {
	Cloud Cloud

	ListsMetadata bool // listed objects carry their Meta
	ListsUnsorted bool // pages come in no order, and Query.After is refused
	PageSize      int  // most entries on a page

	MaxMetadata int   // bytes of metadata names and values on one object
	MaxSize     int64 // of an object
	MaxCopySize int64 // of a Copy, and of one CopyPart
	MinPartSize int64 // of every part but the last
	MaxPartSize int64
	MaxParts    int
	EqualParts  bool // every part but the last must have one size

	CopiesRanges bool // CopyPart takes any range, not only a whole object
}

// Query selects keys that start with Prefix, in byte order.
type Query struct {
	Prefix string
	// Shallow folds keys with a "/" after Prefix into Page.Prefixes.
	Shallow bool
	// After asks to start past this key, and Before to stop ahead of that one.
	// A store may ignore either, so callers check what they get.
	After, Before string
	// Limit caps the entries on the page; 0 asks for Traits.PageSize.
	Limit int
	// Token is the Next of the previous page of the same query.
	Token string
}

// Page is part of a listing. Objects and Prefixes are each sorted. A shallow
// page may also hold the marker object of one of its Prefixes.
type Page struct {
	Objects  []Object
	Prefixes []string // whole, ending in "/"
	Next     string   // empty on the last page
	// OmitsFolders says that this deep page may lack empty folders which a
	// shallow one would show, as in a GCS bucket with a hierarchical namespace.
	OmitsFolders bool
	// Asked is when the oldest request behind the page was sent. Package scan
	// sets it, since it fetches pages ahead of its caller.
	Asked time.Time
}

// Body is a download. The caller closes it.
type Body struct {
	io.ReadCloser
	// Meta is the object's metadata, where the store sends it with the bytes.
	Meta Metadata
}

// Write says where an object goes, and on what condition.
type Write struct {
	Key string
	// Replaces is the version now at Key. Empty means that Key must not exist,
	// and AnyVersion that there is no condition.
	Replaces Version
	Props    Props
	// KeepProps makes a Copy take the source's properties instead of Props, so
	// that a listed object can be copied with no Stat.
	KeepProps bool
}

// Data is bytes to store. They can be read again for a retry.
type Data struct {
	io.ReaderAt
	Size int64
	// CRC32C is the Castagnoli checksum of the bytes as they were written. The
	// provider has the store verify them with it, or with a checksum it derives.
	CRC32C uint32
}

// Upload identifies an unfinished upload, in this process or a later one. ID
// may be a credential: store it privately and never log it.
type Upload struct {
	Key string
	ID  string
	// PropsFixed says that the object gets the properties given to BeginUpload.
	PropsFixed bool
	// Sequential says that parts go one at a time, in order, once each, in
	// multiples of 256 KiB but for the last, and that none can be copied.
	Sequential bool
}

// Part is a stored part, as CompleteUpload needs it.
type Part struct {
	Number int
	Size   int64
	Tag    string // the provider's own
}
