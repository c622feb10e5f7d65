package azure

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
	"github.com/objmount/objmount/backend/transport/xmlscan"
)

const (
	pageSize = 5000
	// folderKey marks the blob that stands for a folder of the same name.
	folderKey = "hdi_isfolder"
)

func (b *bucket) List(ctx context.Context, q backend.Query) (backend.Page, error) {
	c, err := b.account.session.Get(ctx)
	if err != nil {
		return backend.Page{}, explain(ctx, b.URL(q.Prefix), err)
	}
	options := container.ListBlobsFlatOptions{
		Include: container.ListBlobsInclude{Metadata: true}, Prefix: &q.Prefix, Marker: transport.Optional(q.Token),
		MaxResults: new(int32(min(cmp.Or(q.Limit, pageSize), pageSize))),
	}
	if !b.account.hierarchical.Load() {
		options.StartFrom = transport.Optional(startOf(q))
	}
	l := listing{after: q.After}
	decoding, blobs := transport.Divert(ctx, l.decode), c.NewContainerClient(b.name)
	if q.Shallow {
		_, err = blobs.NewListBlobsHierarchyPager("/", new(container.ListBlobsHierarchyOptions(options))).NextPage(decoding)
	} else {
		_, err = blobs.NewListBlobsFlatPager(&options).NextPage(decoding)
	}
	if err != nil {
		return backend.Page{}, transport.Recast(explain(ctx, b.URL(q.Prefix), err), backend.ErrNotFound, backend.ErrNoBucket)
	}
	if l.hierarchical {
		b.account.hierarchical.Store(true)
	}
	return l.Page, nil
}

// startOf is q.After, less any levels below those of a shallow listing, which
// Azure does not take.
func startOf(q backend.Query) string {
	if name, inside := strings.CutPrefix(q.After, q.Prefix); inside && q.Shallow {
		if folder, _, nested := strings.Cut(name, "/"); nested {
			return q.Prefix + folder
		}
	}
	return q.After
}

type listing struct {
	backend.Page
	after        string // left out, since StartFrom is inclusive
	hierarchical bool

	// Neighbours often have one type, and were written in one second.
	lastType     string
	lastTimeText []byte
	lastTime     time.Time
}

func (l *listing) decode(document []byte) error {
	l.Objects = make([]backend.Object, 0, min(bytes.Count(document, []byte("</Blob>")), pageSize))
	s := xmlscan.Open(document, "EnumerationResults")
	for s.Next() {
		switch string(s.Name()) {
		case "Blobs":
			for s.Next() {
				l.decodeEntry(s)
			}
		case "NextMarker":
			l.Next = string(s.Text())
		default:
			s.Skip()
		}
	}
	transport.SortPage(l.Page)
	return s.Err()
}

func (l *listing) decodeEntry(s *xmlscan.Scanner) {
	kind := s.Name()
	var o backend.Object
	for s.Next() {
		switch string(s.Name()) {
		case "Name":
			encoded := s.Flag("Encoded")
			if o.Key = string(s.Text()); encoded {
				var err error
				o.Key, err = url.PathUnescape(o.Key)
				s.Fail(err)
			}
		case "Properties":
			l.decodeProperties(s, &o)
		case "Metadata":
			for s.Next() {
				name := strings.ToLower(string(s.Name()))
				setMeta(&o, name, transport.DecodeValue(string(s.Text())))
			}
		default:
			s.Skip()
		}
	}
	switch string(kind) {
	case "BlobPrefix":
		l.Prefixes = append(l.Prefixes, o.Key)
		if o.Version == "" {
			return
		}
		// Only in a Data Lake account has a prefix properties. They are those of
		// the folder's blob, which a listing that is not shallow shows as any other.
		l.hierarchical, o.Key = true, strings.TrimSuffix(o.Key, "/")
		setMeta(&o, folderKey, "true")
	case "Blob":
	default:
		return
	}
	if o.Key != l.after {
		l.Objects = append(l.Objects, o)
	}
}

func setMeta(o *backend.Object, name, value string) {
	if o.Meta == nil {
		o.Meta = backend.Metadata{}
	}
	o.Meta[name] = value
}

func (l *listing) decodeProperties(s *xmlscan.Scanner, o *backend.Object) {
	for s.Next() {
		switch string(s.Name()) {
		case "Etag":
			o.Version = transport.Version(string(s.Text()))
		case "Content-Length":
			o.Size = s.Int()
		case "Content-Type":
			if text := s.Text(); string(text) != l.lastType {
				l.lastType = string(text)
			}
			o.ContentType = l.lastType
		case "Content-Encoding":
			o.ContentEncoding = string(s.Text())
		case "Last-Modified":
			if text := s.Text(); !bytes.Equal(text, l.lastTimeText) {
				l.lastTimeText = text
				l.lastTime, _ = http.ParseTime(string(text)) // another format is not worth hiding the file for
			}
			o.Modified = l.lastTime
		case "ResourceType":
			kind := string(s.Text())
			if l.hierarchical = l.hierarchical || kind != ""; kind == "directory" {
				setMeta(o, folderKey, "true")
			}
		default:
			s.Skip()
		}
	}
}
