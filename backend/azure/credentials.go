package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/objmount/objmount/backend/transport"
)

// identity is where the account is and how to prove who asks. With no key and no
// SAS, and unless anonymous, that is by a token.
type identity struct {
	endpoint, account string
	key, sas          string
}

// Azurite's well-known account, which UseDevelopmentStorage=true stands for.
const (
	developmentAccount = "devstoreaccount1"
	developmentKey     = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
)

var accountName = regexp.MustCompile(`^[a-z0-9-]+$`)

func (o Options) identify() (id identity, err error) {
	if id, err = o.secret(); err != nil {
		return id, err
	}
	id.account = strings.ToLower(cmp.Or(id.account, o.Account))
	if id.endpoint = cmp.Or(o.Endpoint, id.endpoint); id.endpoint == "" {
		if id.account = cmp.Or(id.account, os.Getenv("AZURE_STORAGE_ACCOUNT")); !accountName.MatchString(id.account) {
			return id, errors.New("no storage account is named; give its name with --account or AZURE_STORAGE_ACCOUNT, or its URL with --endpoint")
		}
		id.endpoint = "https://" + id.account + ".blob.core.windows.net"
	}
	u, err := transport.ParseEndpoint(id.endpoint)
	if err != nil {
		return id, err
	}
	if id.key == "" && !o.Anonymous {
		id.sas = cmp.Or(id.sas, u.RawQuery)
	}
	u.RawQuery = ""
	u.Host = strings.Replace(u.Host, ".dfs.core.", ".blob.core.", 1) // a Data Lake account answers at both
	id.endpoint = u.String()
	id.account = cmp.Or(id.account, os.Getenv("AZURE_STORAGE_ACCOUNT"), accountIn(u))
	return id, nil
}

// accountIn reads the account from the path of an emulator's URL, or else the host.
func accountIn(u *url.URL) string {
	if first, _, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/"); first != "" || net.ParseIP(u.Hostname()) != nil {
		return first
	}
	first, _, _ := strings.Cut(u.Hostname(), ".")
	return strings.TrimSuffix(first, "-secondary")
}

func (o Options) secret() (identity, error) {
	if o.Anonymous {
		return identity{}, nil
	}
	if o.KeyFile != "" {
		text, err := transport.ReadKeyFile(o.KeyFile)
		switch lower := strings.ToLower(text); {
		case err != nil:
			return identity{}, err
		case text == "":
			return identity{}, fmt.Errorf("the key file %s is empty; it must hold an account key, a connection string or a SAS", o.KeyFile)
		case strings.Contains(text, ";") || strings.HasPrefix(lower, "usedevelopmentstorage="):
			return parseConnectionString(text)
		case strings.Contains(text, "sig="):
			return parseSAS(text)
		}
		return identity{key: text}, nil
	}
	if o.ConnectionString+o.Key+o.SAS+o.ClientSecret == "" {
		o.ConnectionString, o.Key, o.SAS = os.Getenv("AZURE_STORAGE_CONNECTION_STRING"), os.Getenv("AZURE_STORAGE_KEY"), os.Getenv("AZURE_STORAGE_SAS_TOKEN")
	}
	switch {
	case o.ConnectionString != "":
		return parseConnectionString(transport.CleanKey(o.ConnectionString))
	case o.Key != "":
		return identity{key: transport.CleanKey(o.Key)}, nil
	case o.SAS != "":
		return parseSAS(transport.CleanKey(o.SAS))
	}
	return identity{}, nil
}

// parseSAS takes the token alone, or the URL that the portal shows it in.
func parseSAS(text string) (id identity, err error) {
	address, token, found := strings.Cut(text, "?")
	if !found {
		address, token = "", text
	}
	if query, err := url.ParseQuery(token); err != nil || !query.Has("sig") {
		return id, errors.New("the SAS has no signature; copy all of it, and quote it in a shell")
	}
	if u, err := url.Parse(address); err == nil && strings.Contains(u.Host, ".core.") {
		id.endpoint = u.Scheme + "://" + u.Host
	}
	id.sas = token
	return id, nil
}

// parseConnectionString is not the SDK's, which keeps the key to itself: a copy
// needs it to sign the source's URL.
func parseConnectionString(text string) (id identity, err error) {
	fields := map[string]string{}
	for field := range strings.SplitSeq(strings.Trim(text, `"'`), ";") {
		name, value, _ := strings.Cut(field, "=")
		fields[strings.ToLower(strings.TrimSpace(name))] = strings.TrimSpace(value)
	}
	if strings.EqualFold(fields["usedevelopmentstorage"], "true") {
		return identity{endpoint: "http://127.0.0.1:10000/" + developmentAccount, account: developmentAccount, key: developmentKey}, nil
	}
	if id.key = fields["accountkey"]; id.key == "" {
		if fields["sharedaccesssignature"] == "" {
			return id, errors.New("the connection string has neither AccountKey nor SharedAccessSignature; copy all of it, and quote it in a shell")
		}
		if id, err = parseSAS(fields["sharedaccesssignature"]); err != nil {
			return id, err
		}
	}
	id.account, id.endpoint = fields["accountname"], fields["blobendpoint"]
	if id.endpoint == "" && accountName.MatchString(id.account) {
		id.endpoint = cmp.Or(fields["defaultendpointsprotocol"], "https") + "://" + id.account + ".blob." + cmp.Or(fields["endpointsuffix"], "core.windows.net")
	}
	return id, nil
}

func (o Options) tokens(client *http.Client) (source azcore.TokenCredential, err error) {
	options := azcore.ClientOptions{Transport: client, Retry: policy.RetryOptions{MaxRetries: -1}}
	if o.ClientSecret != "" {
		source, err = azidentity.NewClientSecretCredential(o.TenantID, o.ClientID, o.ClientSecret, &azidentity.ClientSecretCredentialOptions{ClientOptions: options})
	} else {
		source, err = azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{ClientOptions: options, TenantID: o.TenantID})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot sign in to Azure: %w; %s", err, signInRemedy)
	}
	return explainedTokens{source}, nil
}

const signInRemedy = "give an account key, a connection string or a SAS with --key-file, run `az login`, or use --anonymous for a public container"

// explainedTokens marks a failure to get a token as one, and says whether trying
// again can help.
type explainedTokens struct{ source azcore.TokenCredential }

// networkFault is how azidentity words them, having dropped the errors themselves.
var networkFault = regexp.MustCompile(`dial tcp|no such host|connection reset|timeout|deadline exceeded|: EOF`)

func (t explainedTokens) GetToken(ctx context.Context, o policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := t.source.GetToken(ctx, o)
	if err == nil {
		return token, nil
	}
	var failed *azidentity.AuthenticationFailedError
	passing := transport.Unreachable(err)
	if errors.As(err, &failed) && failed.RawResponse != nil {
		passing = failed.RawResponse.StatusCode >= 500 || failed.RawResponse.StatusCode == http.StatusTooManyRequests
	} else if failed != nil {
		passing = networkFault.MatchString(err.Error())
	}
	return token, &transport.SetupError{Passing: passing, Err: fmt.Errorf("cannot get an Azure token: %w; %s", err, signInRemedy)}
}
