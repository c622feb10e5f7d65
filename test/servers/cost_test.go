//go:build servers

package servers

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/azure"
	"github.com/objmount/objmount/backend/gcs"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/s3"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// These benchmarks show what a provider costs in CPU, with the kernel's share:
//
//	go test -tags servers -run '^$' -bench . -cpu 1 ./test/servers

// replayed repeats the store's first answer to each request, which costs next to nothing.
func replayed(next http.Handler) http.HandlerFunc {
	var answers sync.Map
	return func(w http.ResponseWriter, r *http.Request) {
		known, ok := answers.Load(r.Method + r.RequestURI)
		if !ok {
			known = httptest.NewRecorder()
			next.ServeHTTP(known.(http.ResponseWriter), r)
			answers.Store(r.Method+r.RequestURI, known)
		}
		_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, r.Body, make([]byte, min(max(r.ContentLength, 1), 256<<10)))
		answer := known.(*httptest.ResponseRecorder)
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = w.Write(answer.Body.Bytes())
	}
}

func eachProvider(b *testing.B, measure func(*testing.B, *store.Bucket, backend.Backend)) {
	for _, cloud := range harness.Clouds {
		b.Run(string(cloud), func(b *testing.B) {
			s := harness.NewStore(b, cloud)
			s.SetHandler(replayed(s.Server))
			account := map[backend.Cloud]backend.Account{
				backend.GCS:   gcs.New(gcs.Options{Endpoint: s.URL, Anonymous: true}),
				backend.S3:    s3.New(s3.Options{Endpoint: s.URL, AccessKeyID: store.AccessKeyID, SecretAccessKey: store.SecretAccessKey}),
				backend.Azure: azure.New(azure.Options{Endpoint: s.URL + "/" + store.AzureAccount, Key: store.AzureKey}),
			}[cloud]
			b.ReportAllocs()
			measure(b, s.Bucket, account.Bucket(store.Name))
		})
	}
}

func BenchmarkList(b *testing.B) {
	const keys = 1000
	eachProvider(b, func(b *testing.B, other *store.Bucket, bucket backend.Backend) {
		for i := range keys {
			other.Add(fmt.Sprintf("tables/sales/part-%06d.parquet", i), []byte("x"))
		}
		for b.Loop() {
			if page, err := bucket.List(b.Context(), backend.Query{Prefix: "tables/"}); len(page.Objects) != keys {
				b.Fatalf("listed %d keys: %v", len(page.Objects), err)
			}
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N)/keys, "ns/key")
	})
}

func BenchmarkRead(b *testing.B) {
	for _, size := range []int64{4 << 10, 8 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			eachProvider(b, func(b *testing.B, other *store.Bucket, bucket backend.Backend) {
				block := make([]byte, size)
				other.Add("f", harness.Bytes(1, len(block)))
				b.SetBytes(size)
				for b.Loop() {
					body, err := bucket.Read(b.Context(), "f", "", 0, size)
					must(b, err)
					_, err = io.ReadFull(body, block)
					must(b, err)
					must(b, body.Close())
				}
			})
		})
	}
}

func BenchmarkPutPart(b *testing.B) {
	data := mem.NewData(harness.Bytes(1, 16<<20))
	eachProvider(b, func(b *testing.B, _ *store.Bucket, bucket backend.Backend) {
		u, err := bucket.BeginUpload(b.Context(), backend.Write{Key: "f"}, "scratch/")
		must(b, err)
		b.SetBytes(data.Size)
		for b.Loop() {
			_, err := bucket.PutPart(b.Context(), u, 1, 0, data)
			must(b, err)
		}
	})
}
