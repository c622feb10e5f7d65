// Package gcs is the backend for Google Cloud Storage.
package gcs

import "github.com/objmount/objmount/backend/transport"

// Options say which service to reach, and as whom.
type Options struct {
	// Endpoint is the URL of an emulator or a private endpoint. Without it,
	// STORAGE_EMULATOR_HOST names an emulator, which is used anonymously.
	Endpoint string

	Anonymous bool
	Key       Key

	// Project is the one whose buckets are listed; by default the credentials' own.
	Project string
	// BillingProject pays for the requests to a requester-pays bucket.
	BillingProject string

	HTTP transport.Options
}

// Key says where Google credentials are. With both fields empty they come from
// GOOGLE_APPLICATION_CREDENTIALS, then Application Default Credentials.
type Key struct {
	File string // read again whenever it is rewritten
	JSON string // the text of a key file; wins over File
}
