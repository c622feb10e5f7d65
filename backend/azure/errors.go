package azure

import (
	"context"
	"encoding/xml"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

func explain(ctx context.Context, url string, err error) error {
	var (
		setup  *transport.SetupError
		answer *azcore.ResponseError
	)
	switch {
	case err == nil:
		return nil
	case errors.As(err, &setup):
	case errors.As(err, &answer) && answer.RawResponse != nil:
		err = refusalOf(answer)
	case strings.Contains(err.Error(), "invalid header field"):
		return &backend.Error{Kind: backend.ErrInvalid, URL: url, Reason: "a property or a metadata name cannot go in a header"}
	}
	return transport.Explain(ctx, url, err)
}

func refusalOf(answer *azcore.ResponseError) *transport.Refusal {
	response := answer.RawResponse
	// Only the message's first line is taken: the details quote signatures.
	var body struct{ Message string }
	if text, err := runtime.Payload(response); err == nil {
		_ = xml.Unmarshal(text, &body)
	}
	r := &transport.Refusal{Status: answer.StatusCode, Code: answer.ErrorCode, Header: response.Header, Meaning: meanings[answer.ErrorCode]}
	r.Message, _, _ = strings.Cut(strings.TrimSpace(body.Message), "\n")
	if source, known := meanings[response.Header.Get("X-Ms-Copy-Source-Error-Code")]; known {
		r.Meaning = source
	}
	if expiry, passed := sasExpired(response.Request); passed && r.Status == http.StatusForbidden {
		r.Remedy = "the SAS expired at " + expiry + ": renew it"
	}
	return r
}

func sasExpired(r *http.Request) (expiry string, passed bool) {
	if r == nil {
		return "", false
	}
	expiry = r.URL.Query().Get("se")
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", time.DateOnly} {
		if at, err := time.Parse(layout, expiry); err == nil {
			return expiry, at.Before(time.Now())
		}
	}
	return "", false
}

var (
	changed    = transport.Meaning{Kind: backend.ErrChanged}
	tooLarge   = transport.Meaning{Kind: backend.ErrTooLarge}
	archived   = transport.Meaning{Kind: backend.ErrArchived, Remedy: "rehydrate the blob first"}
	leased     = transport.Meaning{Kind: backend.ErrDenied, Remedy: "another client holds a lease on the blob: wait for it, or break it"}
	immutable  = transport.Meaning{Kind: backend.ErrDenied, Remedy: "the container's retention or a hold protects the blob: write under another name"}
	noBucket   = transport.Meaning{Kind: backend.ErrNoBucket, Remedy: "check the container's name and the account"}
	notAllowed = transport.Meaning{Kind: backend.ErrDenied, Remedy: "give the identity a Storage Blob Data role, or the SAS " +
		"the permissions in docs/credentials.md"}
	notPublic = transport.Meaning{Kind: backend.ErrDenied, Remedy: "the container is not public: give credentials"}

	// errBlockLength says that another client's uncommitted blocks have IDs of another length.
	errBlockLength = transport.Subkind(backend.ErrInvalid, "refused as a block of this blob")
	errFolderInUse = transport.Subkind(backend.ErrInvalid, "the folder is not empty")
	errNotEmulated = transport.Subkind(backend.ErrUnsupported, "not supported by the emulator")
)

var meanings = map[string]transport.Meaning{
	"ContainerNotFound":     noBucket,
	"ContainerBeingDeleted": noBucket,
	"BlobNotFound":          {Kind: backend.ErrNotFound},
	"ResourceNotFound":      {Kind: backend.ErrNotFound, Remedy: "check the name; a container that is not public needs credentials"},
	"BlobAlreadyExists":     changed,
	"PathAlreadyExists":     changed,
	"ConditionNotMet":       changed,
	"SourceConditionNotMet": changed,
	"TargetConditionNotMet": changed,
	"InvalidBlockList":      {Kind: backend.ErrUploadGone},
	"InvalidBlobOrBlock":    {Kind: errBlockLength},
	"DirectoryIsNotEmpty":   {Kind: errFolderInUse},
	"DirectoryNotEmpty":     {Kind: errFolderInUse},
	"PendingCopyOperation":  {Kind: backend.ErrUnavailable},
	"BlobArchived":          archived,
	"BlobBeingRehydrated":   archived,

	"Crc64Mismatch":          transport.BadChecksum,
	"Md5Mismatch":            transport.BadChecksum,
	"MetadataTooLarge":       tooLarge,
	"RequestBodyTooLarge":    tooLarge,
	"BlockCountExceedsLimit": tooLarge,
	"BlockListTooLong":       tooLarge,
	"FeatureNotSupported":    {Kind: errNotEmulated},
	"APINotImplemented":      {Kind: backend.ErrUnsupported},
	"FeatureNotYetSupportedForHierarchicalNamespaceAccounts": {Kind: backend.ErrUnsupported},
	"InvalidBlobType":                     {Kind: backend.ErrInvalid, Remedy: "append and page blobs cannot be rewritten: write under another name"},
	"SnapshotsPresent":                    {Kind: backend.ErrDenied, Remedy: "delete the blob's snapshots first"},
	"LeaseIdMissing":                      leased,
	"BlobImmutableDueToPolicy":            immutable,
	"BlobImmutableDueToLegalHold":         immutable,
	"BlobUsesCustomerSpecifiedEncryption": {Kind: backend.ErrDenied, Remedy: "blobs under customer-provided keys cannot be read through a mount"},

	"AuthenticationFailed":               {Kind: backend.ErrDenied, Remedy: "check the account's name, and its key or SAS"},
	"InvalidAuthenticationInfo":          {Kind: backend.ErrDenied, Remedy: "the token has expired or is for another tenant: sign in again"},
	"AuthorizationFailure":               {Kind: backend.ErrDenied, Remedy: "check the account's key, and that its firewall admits this machine"},
	"KeyBasedAuthenticationNotPermitted": {Kind: backend.ErrDenied, Remedy: "the account takes no keys: sign in with an identity instead"},
	"AuthorizationPermissionMismatch":    notAllowed,
	"AuthorizationResourceTypeMismatch":  notAllowed,
	"NoAuthenticationInformation":        notPublic,
	"PublicAccessNotPermitted":           notPublic,
}
