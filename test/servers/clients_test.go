//go:build servers

package servers

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"cloud.google.com/go/storage"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"google.golang.org/api/iterator"
	"google.golang.org/api/option"

	"github.com/objmount/objmount/test/rig/store"
)

// client is the second client: a cloud's own SDK as it comes, with no code of
// objmount's. Making one creates the bucket.
type client struct {
	put  func(key string, data []byte) error
	open func(key string) (io.ReadCloser, error)
	keys func() ([]string, error)
}

func (c client) get(key string) ([]byte, error) {
	body, err := c.open(key)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func newS3Client(t *testing.T, url string) client {
	ctx, bucket := t.Context(), new(bucketName)
	c := s3.New(s3.Options{
		BaseEndpoint: &url, UsePathStyle: true, Region: "us-east-1",
		Credentials: credentials.NewStaticCredentialsProvider(store.AccessKeyID, store.SecretAccessKey, ""),
	})
	_, err := c.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: bucket})
	must(t, err)
	return client{
		put: func(key string, data []byte) error {
			_, err := c.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: &key, Body: bytes.NewReader(data)})
			return err
		},
		open: func(key string) (io.ReadCloser, error) {
			out, err := c.GetObject(ctx, &s3.GetObjectInput{Bucket: bucket, Key: &key})
			if err != nil {
				return nil, err
			}
			return out.Body, nil
		},
		keys: func() (keys []string, err error) {
			for pages := s3.NewListObjectsV2Paginator(c, &s3.ListObjectsV2Input{Bucket: bucket}); pages.HasMorePages(); {
				page, err := pages.NextPage(ctx)
				if err != nil {
					return nil, err
				}
				for _, o := range page.Contents {
					keys = append(keys, aws.ToString(o.Key))
				}
			}
			return keys, nil
		},
	}
}

func newAzureClient(t *testing.T, url string) client {
	ctx := t.Context()
	key, err := azblob.NewSharedKeyCredential(store.AzureAccount, store.AzureKey)
	must(t, err)
	c, err := azblob.NewClientWithSharedKeyCredential(url, key, nil)
	must(t, err)
	_, err = c.CreateContainer(ctx, bucketName, nil)
	must(t, err)
	return client{
		put: func(key string, data []byte) error {
			_, err := c.UploadBuffer(ctx, bucketName, key, data, nil)
			return err
		},
		open: func(key string) (io.ReadCloser, error) {
			out, err := c.DownloadStream(ctx, bucketName, key, nil)
			return out.Body, err
		},
		keys: func() (keys []string, err error) {
			for pages := c.NewListBlobsFlatPager(bucketName, nil); pages.More(); {
				page, err := pages.NextPage(ctx)
				if err != nil {
					return nil, err
				}
				for _, o := range page.Segment.BlobItems {
					keys = append(keys, *o.Name)
				}
			}
			return keys, nil
		},
	}
}

func newGCSClient(t *testing.T, url string) client {
	ctx := t.Context()
	c, err := storage.NewClient(ctx, option.WithoutAuthentication(), option.WithEndpoint(url+"/storage/v1/"), storage.WithJSONReads())
	must(t, err)
	bucket := c.Bucket(bucketName)
	must(t, bucket.Create(ctx, "emulator", nil))
	return client{
		put: func(key string, data []byte) error {
			w := bucket.Object(key).NewWriter(ctx)
			w.ChunkSize = 0 // one request, and no buffer of 16 MiB
			_, err := w.Write(data)
			return errors.Join(err, w.Close())
		},
		open: func(key string) (io.ReadCloser, error) { return bucket.Object(key).NewReader(ctx) },
		keys: func() (keys []string, err error) {
			for objects := bucket.Objects(ctx, nil); ; {
				o, err := objects.Next()
				if errors.Is(err, iterator.Done) {
					return keys, nil
				} else if err != nil {
					return nil, err
				}
				keys = append(keys, o.Name)
			}
		},
	}
}
