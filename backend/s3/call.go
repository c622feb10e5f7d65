package s3

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

type option = func(*sdk.Options)

// call sends one request about key, and once more if the answer says that the
// bucket is in another region.
func call[In, Out any](ctx context.Context, b *bucket, key string,
	operation func(*sdk.Client, context.Context, In, ...option) (Out, error), in In, options ...option,
) (out Out, err error) {
	client, err := b.account.session.Get(ctx)
	if err != nil {
		return out, transport.Explain(ctx, b.URL(key), err)
	}
	var region string
	options = append(options, func(o *sdk.Options) {
		if known := b.region.Load(); known != nil {
			o.Region = *known
		}
		region = o.Region
	})
	for corrected := false; ; corrected = true {
		if out, err = operation(client, ctx, in, options...); err == nil {
			return out, nil
		}
		refusal := refusalIn(err)
		if refusal == nil {
			return out, transport.Explain(ctx, b.URL(key), unsendable(b.URL(key), err))
		}
		right := regionIn(refusal)
		if corrected || right == "" || right == region {
			return out, transport.Explain(ctx, b.URL(key), refusal)
		}
		b.region.Store(&right)
	}
}

// wary gives up a connection on which a write failed its condition. MinIO closes
// it unannounced, which would fail whichever request took it next.
type wary struct{ *http.Client }

func (c wary) Do(r *http.Request) (*http.Response, error) {
	response, err := c.Client.Do(r)
	if err == nil && response.StatusCode == http.StatusPreconditionFailed && r.Method == http.MethodPut {
		_ = response.Body.Close() // unread, which ends the connection; the status says it all
		response.Body = http.NoBody
	}
	return response, err
}

// unsignedPayload keeps the SDK from hashing a body that has its own checksum.
func unsignedPayload(o *sdk.Options) {
	o.APIOptions = append(o.APIOptions, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
}

// unsendable marks the errors of a request that the SDK would not build.
func unsendable(url string, err error) error {
	var (
		params smithy.InvalidParamsError
		encode *smithy.SerializationError
	)
	if errors.As(err, &params) || errors.As(err, &encode) || strings.Contains(err.Error(), "endpoint rule error") ||
		strings.Contains(err.Error(), "invalid header field") || strings.Contains(err.Error(), "invalid input region") {
		return &backend.Error{Kind: backend.ErrInvalid, URL: url, Reason: transport.Scrub(err.Error())}
	}
	return err
}

func refusalIn(err error) *transport.Refusal {
	var (
		setup  *transport.SetupError
		answer *smithyhttp.ResponseError
		api    smithy.APIError
	)
	if errors.As(err, &setup) || !errors.As(err, &answer) || answer.Response == nil || answer.Response.Response == nil {
		return nil
	}
	r := &transport.Refusal{Status: answer.HTTPStatusCode(), Header: answer.Response.Header}
	if errors.As(err, &api) {
		r.Code, r.Message = api.ErrorCode(), api.ErrorMessage()
	} else if r.Status < http.StatusMultipleChoices {
		return nil
	}
	if code := r.Header.Get("X-Minio-Error-Code"); code != "" { // the answer to a HEAD has no body
		r.Code = code
	}
	r.Meaning = meanings[r.Code]
	return r
}

var (
	regionName     = regexp.MustCompile(`^[\w-]+$`)
	expectedRegion = regexp.MustCompile(`expecting '([\w-]+)'`)
)

func regionIn(r *transport.Refusal) string {
	if r.Status != http.StatusBadRequest && r.Status/100 != 3 {
		return ""
	}
	if region := r.Header.Get("X-Amz-Bucket-Region"); regionName.MatchString(region) {
		return region
	}
	if match := expectedRegion.FindStringSubmatch(r.Message); match != nil {
		return match[1]
	}
	return ""
}

var (
	expired     = transport.Meaning{Kind: backend.ErrDenied, Remedy: "the session token has expired: renew the credentials"}
	wrongRegion = transport.Meaning{Kind: backend.ErrInvalid, Remedy: "check --region and --endpoint"}
	passing     = transport.Meaning{Kind: backend.ErrUnavailable}
	tooLarge    = transport.Meaning{Kind: backend.ErrTooLarge}
	uploadGone  = transport.Meaning{Kind: backend.ErrUploadGone}

	// errRace is a conditional write that overlapped another, and may be repeated.
	errRace = transport.Subkind(backend.ErrUnavailable, "another write to the key was under way")
)

var meanings = map[string]transport.Meaning{
	"NoSuchBucket":      {Kind: backend.ErrNoBucket, Remedy: "check the bucket's name and the endpoint"},
	"InvalidBucketName": {Kind: backend.ErrNoBucket, Remedy: "check the bucket's name"},
	"NoSuchKey":         {Kind: backend.ErrNotFound},
	"NoSuchUpload":      uploadGone,
	"InvalidPart":       uploadGone,

	"PreconditionFailed":         {Kind: backend.ErrChanged},
	"ConditionalRequestConflict": {Kind: errRace},
	"OperationAborted":           passing,
	"RequestTimeout":             passing,
	"IncompleteBody":             passing,
	"InternalError":              passing,
	"SlowDown":                   {Kind: backend.ErrThrottled},

	"BadDigest":                   transport.BadChecksum,
	"XAmzContentChecksumMismatch": transport.BadChecksum,
	"EntityTooLarge":              tooLarge,
	"MetadataTooLarge":            tooLarge,
	"KeyTooLongError":             tooLarge,
	"XMinioStorageFull":           {Kind: backend.ErrTooLarge, Remedy: "free space in the store"},
	"QuotaExceeded":               {Kind: backend.ErrTooLarge, Remedy: "free space in the bucket or raise its quota"},
	"NotImplemented":              {Kind: backend.ErrUnsupported},
	"InvalidObjectState":          {Kind: backend.ErrArchived, Remedy: "restore the object first"},
	"ObjectNotInActiveTierError":  {Kind: backend.ErrArchived, Remedy: "restore the object first"},

	"AccessDenied": {Kind: backend.ErrDenied, Remedy: "check that the credentials have the permissions in " +
		"docs/credentials.md; a requester-pays bucket also needs --requester-pays"},
	"InvalidAccessKeyId":    {Kind: backend.ErrDenied, Remedy: "check the access key ID, and that it belongs to this endpoint"},
	"SignatureDoesNotMatch": {Kind: backend.ErrDenied, Remedy: "check the secret access key"},
	"InvalidToken":          {Kind: backend.ErrDenied, Remedy: "check the session token"},
	"InvalidTokenId":        {Kind: backend.ErrDenied, Remedy: "check the session token"},
	"RequestTimeTooSkewed":  {Kind: backend.ErrDenied, Remedy: "this machine's clock is wrong: set it right"},
	"ExpiredToken":          expired,
	"TokenRefreshRequired":  expired,

	"PermanentRedirect":                  wrongRegion,
	"AuthorizationHeaderMalformed":       wrongRegion,
	"IllegalLocationConstraintException": wrongRegion,
}
