package gcs

import (
	"context"
	"errors"
	"slices"

	"cloud.google.com/go/storage"
	"golang.org/x/sync/errgroup"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

// uploadID has Scratch if the parts are temporary objects, which can be sent in
// parallel and composed, and Session if they go to one resumable session.
type uploadID struct {
	Scratch string `json:",omitempty"`
	KMSKey  string `json:",omitempty"`

	Session  string          `json:",omitempty"`
	Replaces backend.Version `json:",omitempty"`
}

// uploader is one of the two ways to upload.
type uploader interface {
	putPart(ctx context.Context, number int, off int64, data backend.Data) (backend.Part, error)
	copyPart(ctx context.Context, number int, src backend.Object) (backend.Part, error)
	storedParts(ctx context.Context, parts []backend.Part) ([]backend.Part, error)
	complete(ctx context.Context, w backend.Write, parts []backend.Part) (backend.Object, error)
	abort(ctx context.Context) error
}

func (b *bucket) uploader(u backend.Upload) (uploader, error) {
	id, err := transport.DecodeID[uploadID](b.URL(u.Key), u.ID)
	if id.Session != "" {
		return session{b, u.Key, id}, err
	}
	return composite{b, u.Key, id}, err
}

func (b *bucket) BeginUpload(ctx context.Context, w backend.Write, scratch string) (u backend.Upload, err error) {
	id := uploadID{Scratch: scratch, KMSKey: w.Props.Native[nativeKMSKey]}
	parallel := standard(w.Props.StorageClass)
	if parallel {
		if parallel, err = b.suitsTemporaries(ctx, composite{b, w.Key, id}); err != nil {
			return u, err
		}
	}
	if !parallel {
		if id, err = b.beginSession(ctx, w); err != nil {
			return u, err
		}
	}
	u = backend.Upload{Key: w.Key, PropsFixed: !parallel, Sequential: !parallel}
	u.ID, err = transport.EncodeID(id)
	return u, err
}

// standard reports whether a class is free of fees for deleting an object early.
func standard(class string) bool {
	return slices.Contains([]string{"", "STANDARD", "MULTI_REGIONAL", "REGIONAL"}, class)
}

// suitsTemporaries reports whether temporary objects can be made, read and
// deleted again at no extra charge.
func (b *bucket) suitsTemporaries(ctx context.Context, c composite) (bool, error) {
	if known := b.composes.Load(); known != nil {
		return *known, nil
	}
	h, err := b.handle(ctx, c.key)
	if err != nil {
		return false, err
	}
	// Either question may be refused, and neither sees a grant for one prefix.
	var (
		asking  errgroup.Group
		attrs   *storage.BucketAttrs
		granted []string
		needed  = []string{"storage.objects.create", "storage.objects.get", "storage.objects.list", "storage.objects.delete"}
	)
	asking.Go(func() (err error) { attrs, err = h.Attrs(ctx); return err })
	asking.Go(func() (err error) { granted, err = h.IAM().TestPermissions(ctx, needed); return err })
	suits := asking.Wait() == nil && len(granted) == len(needed)
	if attrs != nil && (!standard(attrs.StorageClass) || attrs.RetentionPolicy != nil || attrs.DefaultEventBasedHold) {
		suits = false
	} else if !suits {
		if suits, err = c.try(ctx); errors.Is(err, backend.ErrDenied) {
			suits = false
		} else if err != nil {
			return false, err
		}
	}
	b.composes.Store(&suits)
	return suits, nil
}

func (b *bucket) PutPart(ctx context.Context, u backend.Upload, number int, off int64, data backend.Data) (backend.Part, error) {
	up, err := b.uploader(u)
	if err != nil {
		return backend.Part{}, err
	}
	return up.putPart(ctx, number, off, data)
}

func (b *bucket) CopyPart(ctx context.Context, u backend.Upload, number int, src backend.Object, srcOff, n int64) (backend.Part, error) {
	up, err := b.uploader(u)
	if err != nil {
		return backend.Part{}, err
	}
	if srcOff != 0 || n != src.Size || !standard(src.StorageClass) {
		return backend.Part{}, &backend.Error{Kind: backend.ErrUnsupported, URL: b.URL(src.Key), Reason: "GCS composes only whole objects of one storage class"}
	}
	return up.copyPart(ctx, number, src)
}

func (b *bucket) StoredParts(ctx context.Context, u backend.Upload, parts []backend.Part) ([]backend.Part, error) {
	up, err := b.uploader(u)
	if err != nil {
		return nil, err
	}
	return up.storedParts(ctx, slices.Clone(parts))
}

func (b *bucket) CompleteUpload(ctx context.Context, u backend.Upload, w backend.Write, parts []backend.Part) (backend.Object, error) {
	up, err := b.uploader(u)
	if err != nil {
		return backend.Object{}, err
	}
	return up.complete(ctx, w, parts)
}

func (b *bucket) AbortUpload(ctx context.Context, u backend.Upload) error {
	up, err := b.uploader(u)
	if err == nil {
		err = up.abort(ctx)
	}
	if errors.Is(err, backend.ErrUploadGone) {
		return nil
	}
	return err
}
