package mem

import (
	"context"
	"maps"
	"slices"

	"github.com/objmount/objmount/backend"
)

// Account is a backend.Account of buckets by name.
type Account map[string]*Bucket

// Buckets implements backend.Account.
func (a Account) Buckets(ctx context.Context) ([]string, error) {
	return slices.Sorted(maps.Keys(a)), ctx.Err()
}

// Bucket implements backend.Account.
func (a Account) Bucket(name string) backend.Backend {
	if b := a[name]; b != nil {
		return b
	}
	missing := New(S3())
	missing.SetHooks(Hooks{Before: func(context.Context, Call) error {
		return &backend.Error{Kind: backend.ErrNoBucket, URL: name}
	}})
	return missing
}
