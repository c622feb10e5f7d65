package gcs

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

const (
	pageSize = 1000
	// listedFields is a fraction of what GCS would send of each object.
	listedFields = "nextPageToken,prefixes,items(name,size,generation,updated,crc32c,md5Hash,contentType,contentEncoding,metadata)"
)

type listing struct {
	NextPageToken string   `json:"nextPageToken"`
	Prefixes      []string `json:"prefixes"`
	Items         []struct {
		Name            string           `json:"name"`
		Size            int64            `json:"size,string"`
		Generation      backend.Version  `json:"generation"`
		Updated         time.Time        `json:"updated"`
		CRC32C          []byte           `json:"crc32c"`
		MD5             []byte           `json:"md5Hash"`
		ContentType     string           `json:"contentType"`
		ContentEncoding string           `json:"contentEncoding"`
		Metadata        backend.Metadata `json:"metadata"`
	} `json:"items"`
}

func (b *bucket) List(ctx context.Context, q backend.Query) (page backend.Page, err error) {
	listed := false
	if b.layout.Load() == nil { // ask alongside, on the bet that the bucket is flat
		var asking errgroup.Group
		asking.Go(func() error { return b.askLayout(ctx, q.Prefix) })
		page, err = b.list(ctx, q, false)
		if unknown := asking.Wait(); err != nil || unknown != nil {
			return backend.Page{}, cmp.Or(err, unknown)
		}
		listed = !b.hierarchical() || !q.Shallow
	}
	if !listed {
		if page, err = b.list(ctx, q, b.hierarchical()); err != nil {
			return page, err
		}
	}
	page.OmitsFolders = b.hierarchical() && !q.Shallow
	if b.mayBeFolder(q.Prefix) && len(page.Objects)+len(page.Prefixes) == 0 && q.After+q.Before+q.Token+page.Next == "" {
		folder, err := b.statFolder(ctx, q.Prefix)
		if err != nil {
			return page, transport.Gone(err)
		}
		folder.Complete = false
		page.Objects = append(page.Objects, folder)
	}
	return page, nil
}

func (b *bucket) list(ctx context.Context, q backend.Query, folders bool) (backend.Page, error) {
	query := url.Values{
		"fields": {listedFields}, "prettyPrint": {"false"},
		"maxResults": {strconv.Itoa(min(cmp.Or(q.Limit, pageSize), pageSize))},
	}
	for name, value := range map[string]string{"prefix": q.Prefix, "startOffset": q.After, "endOffset": q.Before, "pageToken": q.Token} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if q.Shallow {
		query.Set("delimiter", "/")
		query.Set("includeTrailingDelimiter", "true")
		if folders {
			query.Set("includeFoldersAsPrefixes", "true")
		}
	}
	response, err := b.send(ctx, q.Prefix, request{method: http.MethodGet, path: b.objectsPath(), query: query})
	if err != nil {
		return backend.Page{}, transport.Recast(err, backend.ErrNotFound, backend.ErrNoBucket)
	}
	var l listing
	if err := b.decode(ctx, q.Prefix, response, &l); err != nil {
		return backend.Page{}, err
	}
	page := backend.Page{Objects: make([]backend.Object, 0, len(l.Items)), Next: l.NextPageToken}
	page.Prefixes = slices.DeleteFunc(l.Prefixes, func(folder string) bool { return folder == q.Prefix })
	for _, item := range l.Items {
		if item.Name != q.After { // startOffset is inclusive
			page.Objects = append(page.Objects, backend.Object{
				Key: item.Name, Version: item.Generation, Size: item.Size, Modified: item.Updated,
				Checksum: backend.Checksum{CRC32C: item.CRC32C, MD5: item.MD5},
				Props:    backend.Props{ContentType: item.ContentType, ContentEncoding: item.ContentEncoding, Meta: item.Metadata},
			})
		}
	}
	transport.SortPage(page)
	return page, nil
}
