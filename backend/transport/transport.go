// Package transport is the HTTP client that all providers share, and their
// common reading of what goes wrong on the way to a store.
package transport

import "time"

// Options are the network settings. The zero value verifies certificates
// against the system's authorities, and has no timeouts.
type Options struct {
	// ConnectTimeout bounds connecting, and the TLS handshake after it.
	ConnectTimeout time.Duration
	// ReadTimeout ends a request that moves no byte, either way, for this long.
	ReadTimeout time.Duration
	// CABundle names a PEM file of authorities to trust beside the system's.
	CABundle string
	// NoVerify accepts any certificate.
	NoVerify bool
}
