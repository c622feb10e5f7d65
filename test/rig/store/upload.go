package store

import (
	"maps"
	"strconv"
	"time"
)

// upload is an unfinished S3 multipart upload, GCS resumable session or set of
// uncommitted Azure blocks.
type upload struct {
	key      string // empty for Azure's blocks
	props    Props
	allowed  precondition
	checksum string // the algorithm that S3 was promised, or the CRC32C that GCS was
	parts    map[string]part
	began    time.Time
	result   *object // of a finished GCS session
}

type part struct {
	data content
	etag string
}

// blocksOf is the ID under which a blob's uncommitted blocks are kept, whoever sent them.
func blocksOf(key string) string { return "blocks/" + key }

func (b *Bucket) beginUpload(u upload) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serial++
	id := "session" + strconv.FormatInt(b.serial, 36)
	u.parts, u.began = map[string]part{}, time.Now().UTC()
	b.uploads[id] = &u
	return id
}

// upload returns a snapshot of the upload.
func (b *Bucket) upload(id string) (snapshot upload, found bool) {
	found = b.changeUpload(id, func(u *upload) {
		snapshot = *u
		snapshot.parts = maps.Clone(u.parts)
	})
	return snapshot, found
}

// changeUpload calls change under the bucket's lock, unless the upload is gone.
func (b *Bucket) changeUpload(id string, change func(*upload)) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	u, found := b.uploads[id]
	if found {
		change(u)
	}
	return found
}

// putBlock stages an Azure block, unless its ID differs in length from the others'.
func (b *Bucket) putBlock(key, id string, data content) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	u := b.uploads[blocksOf(key)]
	if u == nil {
		u = &upload{parts: map[string]part{}}
		b.uploads[blocksOf(key)] = u
	}
	for other := range u.parts {
		if len(other) != len(id) {
			return false
		}
		break
	}
	u.parts[id] = part{data: data}
	return true
}

func (b *Bucket) endUpload(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.uploads, id)
}

func (b *Bucket) allUploads() map[string]*upload {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.uploads)
}

// Uploads counts the unfinished S3 uploads and GCS sessions. Azure's blocks do
// not count, since nobody can free them.
func (b *Bucket) Uploads() (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, u := range b.uploads {
		if u.key != "" && u.result == nil {
			n++
		}
	}
	return n
}

// ExpireUploads forgets every upload, session and uncommitted block, as a week's wait would.
func (b *Bucket) ExpireUploads() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.uploads)
}
