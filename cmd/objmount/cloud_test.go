//go:build cloud

package main

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/upload"
)

// TestCloudConformance checks the user's own bucket, as a mount would reach it.
func TestCloudConformance(t *testing.T) {
	source := os.Getenv("TEST_BUCKET")
	if source == "" {
		t.Fatal("set TEST_BUCKET to a source such as s3://BUCKET/PREFIX, and TEST_BUCKET_FLAGS to any flags that it needs")
	}
	except := map[string]string{}
	for name := range strings.FieldsSeq(os.Getenv("TEST_BUCKET_EXCEPT")) {
		except[name] = "named in TEST_BUCKET_EXCEPT"
	}
	c := mountCommand()
	c.run = func(ctx context.Context, a *app, args []string) error {
		m, err := a.newMount(args)
		if err != nil {
			return err
		}
		if err := m.awaitStore(ctx); err != nil {
			return err
		}
		if m.store, err = m.openStore(m.source.Cloud()); err != nil {
			return err
		}
		if m.state, err = upload.OpenState(t.TempDir(), m.identity()); err != nil {
			return err
		}
		m.onClose(m.state.Close)
		t.Cleanup(func() {
			if err := m.close(); err != nil {
				t.Error(err)
			}
		})
		backendtest.Run(t, m.guardedBucket(m.source.Bucket, m.state), backendtest.Options{Prefix: m.source.Folder(), Except: except})
		return nil
	}
	// The suite owns its keys, and rewrites some faster than a store may allow.
	args := append([]string{"--retry-unsafe-writes", "--max-retry-delay", "2s", "--log-level", "error"}, strings.Fields(os.Getenv("TEST_BUCKET_FLAGS"))...)
	args = append(args, strings.TrimSuffix(source, "/")+"/objmount-test-"+rand.Text(), t.TempDir())
	if err := new(app).execute(t.Context(), c, args); err != nil {
		t.Fatal(err)
	}
}
