package azure

import (
	"cmp"
	"context"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

// The first and the longest wait between two looks at a pending copy.
const (
	firstPoll   = 20 * time.Millisecond
	longestPoll = 2 * time.Second
)

// Copy uses Copy Blob, which within an account moves no bytes. It takes no
// headers, so changing those costs a second request.
func (b *bucket) Copy(ctx context.Context, src backend.Object, w backend.Write) (backend.Object, error) {
	if err := b.checkName(w.Key); err != nil {
		return backend.Object{}, err
	}
	src, props, err := transport.CopyProps(ctx, b, src, w)
	if err != nil {
		return backend.Object{}, err
	}
	if b.isFolder(props) { // which Copy Blob refuses
		return b.Put(ctx, backend.Write{Key: w.Key, Replaces: w.Replaces, Props: backend.Props{Meta: props.Meta}}, backend.Data{})
	}
	if props.Native[nativeScope] != "" && src.Size > 0 { // which Copy Blob cannot name
		return b.copyByBlock(ctx, src, backend.Write{Key: w.Key, Replaces: w.Replaces, Props: props})
	}
	c, err := b.account.session.Get(ctx)
	if err != nil {
		return backend.Object{}, explain(ctx, b.URL(w.Key), err)
	}
	options := &blob.StartCopyFromURLOptions{
		BlobTags: props.Tags, Tier: tierOf(props), AccessConditions: replacing(w.Replaces),
		SourceModifiedAccessConditions: &blob.SourceModifiedAccessConditions{SourceIfMatch: match(src.Version)},
	}
	if !w.KeepProps {
		options.Metadata = encodeMeta(props.Meta)
	}
	out, err := c.blob(b.name, w.Key).StartCopyFromURL(transport.Patient(ctx, src.Size), c.blob(b.name, src.Key).URL(), options)
	if err != nil {
		return backend.Object{}, transport.Pinned(explain(ctx, b.URL(w.Key), err))
	}
	o := written(w.Key, out.ETag, out.LastModified, src.Size, props)
	if transport.Value(out.CopyStatus) != blob.CopyStatusTypeSuccess {
		if o, err = b.awaitCopy(ctx, o, transport.Value(out.CopyID)); err != nil {
			return backend.Object{}, err
		}
	}
	if !src.Complete || !sameHeaders(src.Props, props) {
		o, err = b.setHeaders(ctx, o)
	}
	if err == nil && len(props.Meta) == 0 && (!src.Complete || len(src.Meta) > 0) { // none given means the source's
		o, err = b.Update(ctx, o, nil)
	}
	return o, err
}

// awaitCopy outlasts failures to communicate. If it returned on one, the copy's
// empty destination could be taken for the finished object.
func (b *bucket) awaitCopy(ctx context.Context, o backend.Object, id string) (backend.Object, error) {
	for wait := firstPoll; ; wait = min(2*wait, longestPoll) {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return o, explain(ctx, b.URL(o.Key), ctx.Err())
		}
		p, err := b.properties(ctx, o.Key)
		switch status := transport.Value(p.CopyStatus); {
		case backend.Retryable(err):
		case err != nil:
			return o, transport.Pinned(err)
		case transport.Value(p.CopyID) != id:
			return o, &backend.Error{Kind: backend.ErrChanged, URL: b.URL(o.Key), Reason: "replaced while it was being copied"}
		case status == blob.CopyStatusTypeSuccess:
			return written(o.Key, p.ETag, p.LastModified, o.Size, o.Props), nil
		case status != blob.CopyStatusTypePending:
			// What a failed copy leaves is an empty blob, which nobody should take for the file.
			if err := b.Delete(ctx, o.Key, version(p.ETag)); err != nil {
				return o, err
			}
			reason := cmp.Or(transport.Value(p.CopyStatusDescription), string(status))
			return o, &backend.Error{Kind: backend.ErrUnavailable, URL: b.URL(o.Key), Reason: "the copy failed: " + transport.Scrub(reason)}
		}
	}
}

func (b *bucket) setHeaders(ctx context.Context, o backend.Object) (backend.Object, error) {
	out, err := call(ctx, b, o.Key, func(c *blockblob.Client) (blob.SetHTTPHeadersResponse, error) {
		return c.SetHTTPHeaders(ctx, *headersOf(o.Props), &blob.SetHTTPHeadersOptions{AccessConditions: at(o.Version)})
	})
	if err != nil {
		return backend.Object{}, transport.Pinned(err)
	}
	return written(o.Key, out.ETag, out.LastModified, o.Size, o.Props), nil
}

func (b *bucket) copyByBlock(ctx context.Context, src backend.Object, w backend.Write) (backend.Object, error) {
	u, err := b.BeginUpload(ctx, w, "")
	if err != nil {
		return backend.Object{}, err
	}
	defer b.idLengths.Delete(u.ID)
	part, err := b.CopyPart(ctx, u, 1, src, 0, src.Size)
	if err != nil {
		return backend.Object{}, err
	}
	o, err := b.CompleteUpload(ctx, u, w, []backend.Part{part})
	return o, transport.Recast(err, backend.ErrUploadGone, backend.ErrUnavailable)
}
