// Package azure is the backend for Azure Blob Storage, with or without a
// hierarchical namespace.
package azure

import "github.com/objmount/objmount/backend/transport"

// Options say which account to reach, and as whom. The first of these that is
// set gives the credential: Anonymous, KeyFile, ConnectionString, Key, SAS,
// ClientSecret; AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_KEY,
// AZURE_STORAGE_SAS_TOKEN; the SDK's default credential.
type Options struct {
	// Endpoint is the account's URL; by default https://ACCOUNT.blob.core.windows.net.
	Endpoint string
	// Account is by default AZURE_STORAGE_ACCOUNT, or the one that Endpoint names.
	Account string

	Anonymous bool
	// KeyFile holds an account key, a connection string or a SAS. It is read
	// again whenever it is rewritten.
	KeyFile          string
	ConnectionString string
	Key              string
	SAS              string
	// TenantID, ClientID and ClientSecret sign in as a service principal.
	TenantID, ClientID, ClientSecret string

	HTTP transport.Options
}
