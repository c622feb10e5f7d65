package gcs

import "github.com/objmount/objmount/backend"

// New returns the account. It looks for credentials only on first use.
func New(Options) backend.Account { return nil }
