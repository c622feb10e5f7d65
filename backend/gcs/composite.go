package gcs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"cloud.google.com/go/storage"
	"golang.org/x/sync/errgroup"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

const (
	maxSources = 32 // of one compose
	// fanOut bounds the requests in flight to join or delete one upload's parts.
	fanOut = 128
)

// composite uploads each part as a temporary object, whose generation is its Tag.
type composite struct {
	*bucket
	key string
	id  uploadID
}

// stem begins the name of every temporary object of this upload.
func (c composite) stem() string { return c.id.Scratch + "part-" }

func (c composite) partKey(number int) string { return fmt.Sprintf("%s%05d", c.stem(), number) }

func (c composite) temporary(key string) backend.Write {
	return backend.Write{Key: key, Replaces: backend.AnyVersion, Props: backend.Props{Native: map[string]string{nativeKMSKey: c.id.KMSKey}}}
}

// try makes and deletes a temporary object, and reports whether it was of a class to compose.
func (c composite) try(ctx context.Context) (bool, error) {
	o, err := c.store(ctx, c.partKey(0), backend.Data{})
	if err != nil {
		return false, err
	}
	return standard(o.StorageClass), c.abort(ctx)
}

func (c composite) store(ctx context.Context, key string, data backend.Data) (backend.Object, error) {
	payload := transport.NewPayload(data)
	defer payload.Release()
	r := c.insert("media", c.temporary(key))
	r.header = http.Header{"Content-Type": {octetStream}, "X-Goog-Hash": {"crc32c=" + transport.CRCText(data.CRC32C)}}
	r.body, r.size = payload, data.Size
	o, err := c.write(ctx, c.key, r)
	if err == nil && o.Checksum.CRC32C != nil && !bytes.Equal(o.Checksum.CRC32C, crcBytes(data.CRC32C)) {
		err = transport.Damaged(c.URL(c.key))
	}
	return o, transport.Recast(err, backend.ErrNotFound, backend.ErrNoBucket)
}

func (c composite) putPart(ctx context.Context, number int, _ int64, data backend.Data) (backend.Part, error) {
	o, err := c.store(ctx, c.partKey(number), data)
	return backend.Part{Number: number, Size: data.Size, Tag: string(o.Version)}, err
}

// copyPart composes a temporary object of src alone, which moves no bytes and
// outlives src.
func (c composite) copyPart(ctx context.Context, number int, src backend.Object) (backend.Part, error) {
	h, err := c.handle(ctx, c.key)
	if err != nil {
		return backend.Part{}, err
	}
	o, err := c.compose(transport.Patient(ctx, src.Size), h, c.temporary(c.partKey(number)), keepSources, target(h, src.Key, anyIfEmpty(src.Version)))
	// GCS calls a source of another class, or under another key, invalid.
	return backend.Part{Number: number, Size: src.Size, Tag: string(o.Version)},
		transport.Pinned(transport.Recast(err, backend.ErrInvalid, backend.ErrUnsupported))
}

// fate is what becomes of the sources of a compose that succeeds.
type fate bool

const keepSources, deleteSources fate = false, true

func (c composite) compose(ctx context.Context, h *storage.BucketHandle, w backend.Write, then fate, sources ...*storage.ObjectHandle) (backend.Object, error) {
	composer := target(h, w.Key, w.Replaces).ComposerFrom(sources...)
	composer.DeleteSourceObjects = then == deleteSources
	composer.ObjectAttrs = *resourceOf("", w.Props).attrs()
	composer.KMSKeyName = w.Props.Native[nativeKMSKey]
	if composer.ContentType == "" {
		composer.ContentType = octetStream
	}
	return c.result(ctx, c.key)(composer.Run(ctx))
}

func (c composite) temporaries(ctx context.Context) (map[string]backend.Version, error) {
	found := map[string]backend.Version{}
	for q := (backend.Query{Prefix: c.stem()}); ; {
		page, err := c.List(ctx, q)
		if err != nil {
			return nil, err
		}
		for _, o := range page.Objects {
			found[o.Key] = o.Version
		}
		if q.Token = page.Next; q.Token == "" {
			return found, nil
		}
	}
}

func (c composite) storedParts(ctx context.Context, parts []backend.Part) ([]backend.Part, error) {
	held, err := c.temporaries(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(parts, func(p backend.Part) bool { return held[c.partKey(p.Number)] != backend.Version(p.Tag) }), nil
}

// complete leaves the parts in place until it succeeds, so that it can be tried again.
func (c composite) complete(ctx context.Context, w backend.Write, parts []backend.Part) (backend.Object, error) {
	if len(parts) == 0 {
		return c.Put(ctx, w, backend.Data{})
	}
	h, err := c.handle(ctx, c.key)
	if err != nil {
		return backend.Object{}, err
	}
	var size int64
	sources := make([]*storage.ObjectHandle, len(parts))
	for i, p := range parts {
		// Named by generation, a lost part is a 404, and so never taken for w's condition.
		sources[i] = h.Object(c.partKey(p.Number)).Generation(generation(backend.Version(p.Tag)))
		size += p.Size
	}
	ctx = transport.Patient(ctx, size)
	for level := 1; len(sources) > maxSources && err == nil; level++ {
		sources, err = c.join(ctx, h, level, sources)
	}
	var o backend.Object
	if err == nil {
		o, err = c.compose(ctx, h, w, deleteSources, sources...)
	}
	return o, transport.Recast(err, backend.ErrNotFound, backend.ErrUploadGone)
}

// join composes each run of maxSources into one temporary object.
func (c composite) join(ctx context.Context, h *storage.BucketHandle, level int, sources []*storage.ObjectHandle) ([]*storage.ObjectHandle, error) {
	runs := slices.Collect(slices.Chunk(sources, maxSources))
	joined := make([]*storage.ObjectHandle, len(runs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut)
	for i, run := range runs {
		group.Go(func() error {
			key := fmt.Sprintf("%sjoin-%d-%d", c.stem(), level, i)
			o, err := c.compose(ctx, h, c.temporary(key), keepSources, run...)
			joined[i] = h.Object(key).Generation(generation(o.Version))
			return err
		})
	}
	return joined, group.Wait()
}

// abort deletes by generation, which keeps no old version in a versioned bucket.
func (c composite) abort(ctx context.Context) error {
	held, err := c.temporaries(ctx)
	if errors.Is(err, backend.ErrNoBucket) {
		return nil
	} else if err != nil {
		return err
	}
	h, err := c.handle(ctx, c.key)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(fanOut)
	for key, v := range held {
		group.Go(func() error {
			return transport.Gone(c.explain(ctx, key, h.Object(key).Generation(generation(v)).Delete(ctx)))
		})
	}
	if err := group.Wait(); err != nil || !c.mayBeFolder(c.id.Scratch) {
		return err
	}
	if err := c.deleteFolder(ctx, c.id.Scratch); !errors.Is(err, backend.ErrDenied) { // an empty folder costs nothing
		return err
	}
	return nil
}
