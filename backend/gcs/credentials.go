package gcs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"

	"github.com/objmount/objmount/backend/transport"
)

const (
	scope = "https://www.googleapis.com/auth/cloud-platform"
	// tokenTimeout bounds a request for a token, which other requests wait for.
	tokenTimeout = 30 * time.Second
)

// Credentials returns credentials for any Google API. They are looked for on
// first use, and again when their file is rewritten. A failure to get a token is
// a *transport.SetupError, which transport.Explain gives its kind.
func (k Key) Credentials(network transport.Options) *auth.Credentials {
	file := k.File
	if k.JSON == "" && file == "" {
		file = os.Getenv("GOOGLE_APPLICATION_CREDENTIALS")
	}
	watched := cmp.Or(file, filepath.Join(os.Getenv("HOME"), ".config/gcloud/application_default_credentials.json"))
	session := transport.NewSession(func() (*auth.Credentials, error) { return find(k.JSON, file, network) }, watched)
	property := func(get func(*auth.Credentials, context.Context) (string, error)) auth.CredentialsPropertyFunc {
		return func(ctx context.Context) (string, error) {
			found, err := session.Get(ctx)
			if err != nil {
				return "", err
			}
			return get(found, ctx)
		}
	}
	return auth.NewCredentials(&auth.CredentialsOptions{
		TokenProvider:          tokens{session},
		ProjectIDProvider:      property((*auth.Credentials).ProjectID),
		QuotaProjectIDProvider: property((*auth.Credentials).QuotaProjectID),
	})
}

func find(text, file string, network transport.Options) (*auth.Credentials, error) {
	client, err := transport.NewClient(network)
	if err != nil {
		return nil, err
	}
	client.Timeout = tokenTimeout
	options := &credentials.DetectOptions{Scopes: []string{scope}, Client: client}
	name := "the key's text"
	switch {
	case text != "":
		text = transport.CleanKey(text)
	case file != "":
		name = "the key file " + file
		if text, err = transport.ReadKeyFile(file); err != nil {
			return nil, err
		}
	default:
		found, err := credentials.DetectDefault(options)
		if err != nil {
			return nil, fmt.Errorf("found no Google credentials (%w); give --key-file, run "+
				"`gcloud auth application-default login`, or use --anonymous for a public bucket", err)
		}
		return found, nil
	}
	var key struct{ Type credentials.CredType }
	if json.Unmarshal([]byte(text), &key) != nil || key.Type == "" { // the parser's message may quote the key
		return nil, fmt.Errorf("%s is not a Google JSON key; download the service account's key again, as JSON", name)
	}
	found, err := credentials.NewCredentialsFromJSON(key.Type, []byte(text), options)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be used: %w", name, err)
	}
	return found, nil
}

type tokens struct {
	session *transport.Session[*auth.Credentials]
}

func (t tokens) Token(ctx context.Context) (*auth.Token, error) {
	found, err := t.session.Get(ctx)
	if err != nil {
		return nil, err
	}
	token, err := found.Token(ctx)
	if err == nil {
		return token, nil
	}
	var answer *auth.Error
	passing := transport.Unreachable(err)
	if errors.As(err, &answer) && answer.Response != nil {
		passing = answer.Response.StatusCode >= 500 || answer.Response.StatusCode == http.StatusTooManyRequests
	}
	remedy := "the key may be revoked or the sign-in expired: renew it"
	switch {
	case passing:
		remedy = "check the network"
	case strings.Contains(err.Error(), "reasonable timeframe"):
		remedy = "this machine's clock is wrong: set it right"
	}
	return nil, &transport.SetupError{Passing: passing, Err: fmt.Errorf("cannot get a Google token: %w; %s", err, remedy)}
}
