package backendtest_test

import (
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/azure"
	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/backend/gcs"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/s3"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

func account(s *harness.Store) backend.Account {
	switch s.Cloud {
	case backend.GCS:
		return gcs.New(gcs.Options{Endpoint: s.URL, Anonymous: true, Project: "test"})
	case backend.S3:
		return s3.New(s3.Options{Endpoint: s.URL, Region: "us-east-1", AccessKeyID: store.AccessKeyID, SecretAccessKey: store.SecretAccessKey})
	}
	return azure.New(azure.Options{Endpoint: s.URL + "/" + store.AzureAccount, Account: store.AzureAccount, Key: store.AzureKey})
}

func TestProvidersConformOnTheStrictStore(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		backendtest.Run(t, account(s).Bucket(store.Name), backendtest.Options{})
	})
}

func TestGCSConformsWithSessionsThatKeepPartialChunks(t *testing.T) {
	t.Parallel()
	s := harness.NewStore(t, backend.GCS)
	s.SetRules(store.Rules{Strict: true, NoTemporaries: true, PartialChunks: true, NoMove: true, IgnoresStartKey: true})
	backendtest.Run(t, account(s).Bucket(store.Name), backendtest.Options{})
}

func TestCopyAndUpdateKeepTheCloudsOwnProperties(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		want := store.Props{EncryptionKey: "key", StorageClass: map[backend.Cloud]string{backend.GCS: "NEARLINE", backend.S3: "STANDARD_IA", backend.Azure: "Cool"}[s.Cloud]}
		if s.Cloud != backend.GCS {
			want.Tags = map[string]string{"team": "a b"}
		}
		s.Bucket.Put("from", []byte("text"), want)
		b, ctx := account(s).Bucket(store.Name), t.Context()
		page, listErr := b.List(ctx, backend.Query{})
		source, statErr := b.Stat(ctx, "from")
		if err := errors.Join(listErr, statErr); err != nil {
			t.Fatal(err)
		}
		_, givenErr := b.Copy(ctx, source, backend.Write{Key: "given", Props: source.Props})
		_, keptErr := b.Copy(ctx, page.Objects[0], backend.Write{Key: "kept", KeepProps: true})
		_, putErr := b.Put(ctx, backend.Write{Key: "put", Props: source.Props}, mem.NewData([]byte("edit")))
		_, updateErr := b.Update(ctx, source, backend.Metadata{"a": "b"})
		if err := errors.Join(givenErr, keptErr, putErr, updateErr); err != nil {
			t.Fatal(err)
		}
		for _, key := range s.Bucket.Keys() {
			if got, _ := s.Bucket.Props(key); got.StorageClass != want.StorageClass || got.EncryptionKey != want.EncryptionKey || got.Tags["team"] != want.Tags["team"] {
				t.Errorf("%s has %+v, want %+v", key, got, want)
			}
		}
	})
}

func TestAnAccountListsItsBucketsAndMissesOthers(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		a := account(s)
		absent := a.Bucket("absent")
		if sent := s.TakeRequests(); len(sent) > 0 {
			t.Errorf("naming a bucket sent %v", sent)
		}
		if _, err := absent.List(t.Context(), backend.Query{}); !errors.Is(err, backend.ErrNoBucket) {
			t.Errorf("listing a missing bucket: %v", err)
		}
		if names, err := a.Buckets(t.Context()); err != nil || !slices.Equal(names, []string{store.Name}) {
			t.Errorf("the buckets are %q (%v)", names, err)
		}
	})
}

func TestEachFailureHasItsKindAndCostsOneRequest(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.Bucket.Add("f", harness.Bytes(1, 1<<20))
		b := account(s).Bucket(store.Name)
		for _, test := range []struct {
			fault store.Fault
			want  error
		}{
			{store.Fault{Status: 403, Code: "AccessDenied"}, backend.ErrDenied},
			{store.Fault{Status: 500, Code: "InternalError"}, backend.ErrUnavailable},
			{store.Fault{Status: 503, Code: "SlowDown"}, backend.ErrThrottled},
			{store.Fault{Status: 429, Code: "SlowDown", RetryAfter: 7 * time.Second}, backend.ErrThrottled},
			{store.Fault{Cut: true}, backend.ErrUnavailable},
		} {
			s.SetHook(func(store.Request) store.Fault { return test.fault })
			s.TakeRequests()
			body, err := b.Read(t.Context(), "f", "", 0, 1<<20)
			if err == nil {
				_, err = io.Copy(io.Discard, body)
				_ = body.Close()
			}
			var failure *backend.Error
			if !errors.Is(err, test.want) || !errors.As(err, &failure) || failure.RetryAfter != test.fault.RetryAfter {
				t.Errorf("%+v gave %#v, want %q", test.fault, err, test.want)
			}
			if sent := s.TakeRequests(); len(sent) != 1 {
				t.Errorf("%+v cost %v", test.fault, sent)
			}
		}
	})
}

func TestAnExpiredUploadIsGone(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		s.SetRules(store.Rules{Strict: true, NoTemporaries: true})
		b, w := account(s).Bucket(store.Name), backend.Write{Key: "f"}
		u, err := b.BeginUpload(t.Context(), w, "scratch/")
		if err != nil {
			t.Fatal(err)
		}
		part, err := b.PutPart(t.Context(), u, 1, 0, mem.NewData(make([]byte, 256<<10)))
		if err != nil {
			t.Fatal(err)
		}
		s.Bucket.ExpireUploads()
		if held, err := b.StoredParts(t.Context(), u, []backend.Part{part}); len(held) > 0 || err != nil && !errors.Is(err, backend.ErrUploadGone) {
			t.Errorf("the stored parts are %v (%v)", held, err)
		}
		if _, err := b.CompleteUpload(t.Context(), u, w, []backend.Part{part}); !errors.Is(err, backend.ErrUploadGone) {
			t.Errorf("CompleteUpload: %v", err)
		}
	})
}
