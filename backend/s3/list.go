package s3

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
	"github.com/objmount/objmount/backend/transport/xmlscan"
)

func (b *bucket) List(ctx context.Context, q backend.Query) (page backend.Page, err error) {
	in := &sdk.ListObjectsV2Input{
		Bucket: &b.name, RequestPayer: b.payer, Prefix: &q.Prefix, EncodingType: types.EncodingTypeUrl,
		MaxKeys:           new(int32(min(cmp.Or(q.Limit, pageSize), pageSize))),
		ContinuationToken: transport.Optional(q.Token),
	}
	if q.Token == "" {
		in.StartAfter = transport.Optional(q.After)
	}
	if q.Shallow {
		in.Delimiter = new("/")
	}
	decoding := transport.Divert(ctx, func(document []byte) (err error) {
		page, err = decodePage(document)
		return err
	})
	if _, err := call(decoding, b, q.Prefix, (*sdk.Client).ListObjectsV2, in); err != nil {
		return backend.Page{}, transport.Recast(err, backend.ErrNotFound, backend.ErrNoBucket)
	}
	return page, nil
}

func decodePage(document []byte) (backend.Page, error) {
	page := backend.Page{Objects: make([]backend.Object, 0, min(bytes.Count(document, []byte("<Key>")), pageSize))}
	var encoded, truncated bool
	s := xmlscan.Open(document, "ListBucketResult", "ListObjectsV2Result", "ListObjectsV2Output")
	for s.Next() {
		switch string(s.Name()) {
		case "Contents":
			page.Objects = append(page.Objects, decodeObject(s))
		case "CommonPrefixes":
			for s.Next() {
				if string(s.Name()) == "Prefix" {
					page.Prefixes = append(page.Prefixes, string(s.Text()))
				} else {
					s.Skip()
				}
			}
		case "NextContinuationToken":
			page.Next = string(s.Text())
		case "IsTruncated":
			truncated = string(s.Text()) == "true"
		case "EncodingType":
			encoded = string(s.Text()) == "url"
		default:
			s.Skip()
		}
	}
	if !truncated {
		page.Next = ""
	} else if page.Next == "" {
		s.Fail(errors.New("a listing is cut short with no token to go on from: the store lacks ListObjectsV2"))
	}
	if encoded {
		unescape := func(name *string) {
			if strings.ContainsAny(*name, "%+") {
				plain, err := url.QueryUnescape(*name)
				*name = plain
				s.Fail(err)
			}
		}
		for i := range page.Objects {
			unescape(&page.Objects[i].Key)
		}
		for i := range page.Prefixes {
			unescape(&page.Prefixes[i])
		}
	}
	transport.SortPage(page)
	return page, s.Err()
}

func decodeObject(s *xmlscan.Scanner) (o backend.Object) {
	for s.Next() {
		switch string(s.Name()) {
		case "Key":
			o.Key = string(s.Text())
		case "ETag":
			o.Version = transport.Version(string(s.Text()))
		case "Size":
			o.Size = s.Int()
		case "LastModified":
			// A time in another format is not worth hiding the file for.
			_ = o.Modified.UnmarshalText(s.Text())
			o.Modified = o.Modified.Truncate(time.Second) // as a HEAD gives it
		case "StorageClass":
			if class := s.Text(); string(class) != "STANDARD" { // which a HEAD leaves out
				o.StorageClass = string(class)
			}
		default:
			s.Skip()
		}
	}
	return o
}
