package backend

import (
	"maps"
	"time"
)

// Version is what a store's preconditions compare: a generation or an ETag. It
// is spelled the same in listings, stats and the answers to writes.
type Version string

// AnyVersion in Write.Replaces lifts the condition.
const AnyVersion Version = "*"

// Object is one version of a key.
type Object struct {
	Key      string
	Version  Version
	Size     int64
	Modified time.Time
	// Checksum is of the whole object, where the store gives one.
	Checksum Checksum
	Props
	// Complete says that Props holds all that a rewrite has to keep. A listed
	// object is not Complete.
	Complete bool
}

// Checksum holds the digests that a store vouches for; nil is unknown.
type Checksum struct {
	CRC32C []byte // big-endian
	MD5    []byte
}

// Metadata is an object's custom metadata. Names are in lower case wherever the
// store ignores case.
type Metadata map[string]string

// TokenKey names the metadata that is unique to one write. A retry that meets a
// failed precondition looks for it to tell its own lost answer from a rival.
const TokenKey = "objmount_write"

// Props is everything about an object that an edit or a rename keeps.
type Props struct {
	ContentType        string `json:",omitempty"`
	ContentEncoding    string `json:",omitempty"`
	ContentDisposition string `json:",omitempty"`
	ContentLanguage    string `json:",omitempty"`
	CacheControl       string `json:",omitempty"`
	StorageClass       string `json:",omitempty"`

	Meta Metadata          `json:",omitempty"`
	Tags map[string]string `json:",omitempty"`
	// Native holds what only one provider understands, such as the name of the
	// encryption key. Others carry it along unread.
	Native map[string]string `json:",omitempty"`
}

// Clone returns properties that share no map with p. Meta is never nil.
func (p Props) Clone() Props {
	meta := make(Metadata, len(p.Meta))
	maps.Copy(meta, p.Meta)
	p.Meta, p.Tags, p.Native = meta, maps.Clone(p.Tags), maps.Clone(p.Native)
	return p
}

// ReservedFolder, under the mounted prefix, holds temporary objects. Mounts hide it.
const ReservedFolder = ".objmount"
