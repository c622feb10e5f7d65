package transport

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"
)

const (
	// idleConnections is above the most requests that a mount has in flight, so
	// that a burst never pays for its handshakes twice.
	idleConnections = 512
	idleTimeout     = 55 * time.Second
)

// UserAgent names objmount to the stores.
const UserAgent = "objmount"

// NewClient returns a client that speaks HTTP/1.1, so that parallel requests
// get a connection each. It follows no redirect and decodes no body.
func NewClient(o Options) (*http.Client, error) {
	config, err := o.TLS()
	if err != nil {
		return nil, err
	}
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	var trips http.RoundTripper = &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dialer(&net.Dialer{Timeout: o.ConnectTimeout}),
		TLSClientConfig:     config,
		TLSHandshakeTimeout: o.ConnectTimeout,
		Protocols:           &protocols,
		DisableCompression:  true,
		MaxIdleConnsPerHost: idleConnections,
		IdleConnTimeout:     idleTimeout,
	}
	if o.ReadTimeout > 0 {
		trips = stallGuard{next: trips, timeout: o.ReadTimeout}
	}
	return &http.Client{
		Transport:     diverter{trips},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

// TLS returns the settings for a connection to a store or to its token service.
func (o Options) TLS() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: o.NoVerify, ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	if o.CABundle == "" {
		return config, nil
	}
	pem, err := os.ReadFile(o.CABundle)
	if err != nil {
		return nil, fmt.Errorf("cannot read the CA bundle: %w", err)
	}
	if config.RootCAs, err = x509.SystemCertPool(); err != nil {
		return nil, fmt.Errorf("cannot read the system's certificate authorities: %w", err)
	}
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("the CA bundle %s holds no certificate; it must be in PEM format", o.CABundle)
	}
	return config, nil
}
