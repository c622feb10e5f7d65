package mem

import "github.com/objmount/objmount/backend"

// GCS returns the traits of Google Cloud Storage. With them an Update keeps the
// version, Move works, and parts are objects under the upload's scratch prefix.
func GCS() backend.Traits {
	return backend.Traits{
		Cloud: backend.GCS, ListsMetadata: true, PageSize: 1000, MaxMetadata: 8 << 10,
		MaxSize: 5 << 40, MaxCopySize: 5 << 40, MinPartSize: 1, MaxPartSize: 5 << 30, MaxParts: 10_000,
	}
}

// S3 returns the traits of Amazon S3. With them a version follows from the bytes
// alone, as an ETag does, and an upload's properties are fixed when it begins.
func S3() backend.Traits {
	return backend.Traits{
		Cloud: backend.S3, PageSize: 1000, MaxMetadata: 2 << 10, CopiesRanges: true,
		MaxSize: 5 << 40, MaxCopySize: 5 << 30, MinPartSize: 5 << 20, MaxPartSize: 5 << 30, MaxParts: 10_000,
	}
}

// Azure returns the traits of Azure Blob Storage. With them any write to a key
// discards the parts of every unfinished upload to it.
func Azure() backend.Traits {
	return backend.Traits{
		Cloud: backend.Azure, ListsMetadata: true, PageSize: 5000, MaxMetadata: 8 << 10, CopiesRanges: true,
		MaxSize: 50_000 * 4000 << 20, MaxCopySize: 4000 << 20, MinPartSize: 1, MaxPartSize: 4000 << 20, MaxParts: 50_000,
	}
}

// Clouds returns the traits of all three clouds, for a test to range over.
func Clouds() []backend.Traits { return []backend.Traits{GCS(), S3(), Azure()} }

// Small returns t with pages of 7 entries and parts from 1 KiB at most, so that
// little data meets paging and multipart uploads. Any field may also be set by hand.
func Small(t backend.Traits) backend.Traits {
	t.PageSize, t.MinPartSize = 7, min(t.MinPartSize, 1<<10)
	return t
}
