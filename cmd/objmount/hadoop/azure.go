package hadoop

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend/azure"
)

const publicCloud = "core.windows.net"

var (
	// accountSuffix matches the end of a property that is for one account.
	accountSuffix = regexp.MustCompile(`\.([a-z0-9-]+\.(?:privatelink\.)?(?:dfs|blob)\.[a-z0-9.-]+)$`)
	// foreignSecret matches a key or a SAS that is for another account or container.
	foreignSecret = regexp.MustCompile(`^account\.key\.|^sas\.[a-z0-9$-]+$`)
)

// Azure returns what u and the fs.azure properties say about a container. If u
// has no Host, the account is the given one, or else the only one that they name.
func (c *Conf) Azure(u URL, container, account string) (o azure.Options, err error) {
	if u.Host == "" {
		if u.Host, err = c.azureHost(account); err != nil {
			return o, err
		}
	}
	s := c.newSection()
	s.layer("fs.azure.", "")
	var domain string
	if o.Account, domain, _ = strings.Cut(u.Host, "."); o.Account != "" {
		blobDomain := strings.Replace("."+cmp.Or(domain, "blob."+publicCloud), ".dfs.", ".blob.", 1)
		o.Endpoint = "https://" + o.Account + blobDomain
		hosts := []string{o.Account + blobDomain, o.Account + strings.Replace(blobDomain, ".blob.", ".dfs.", 1), u.Host}
		for _, scope := range []string{".", "." + container + "."} {
			for _, host := range hosts {
				s.layer("fs.azure.", scope+host)
			}
		}
	}
	s.drop(func(short string) bool { return accountSuffix.MatchString(short) || foreignSecret.MatchString(short) })

	if endpoint := s.get("abfs.endpoint"); strings.Contains(endpoint, "://") {
		o.Endpoint = endpoint
	} else if endpoint != "" && u.AllowsHTTP && !s.flag("always.use.https", true) {
		o.Endpoint = "http://" + endpoint + "/" + o.Account
	} else if endpoint != "" {
		o.Endpoint = "https://" + endpoint + "/" + o.Account
	}
	azureCredentials(s, &o)
	return o, s.finish()
}

func (c *Conf) azureHost(account string) (string, error) {
	hosts := map[string]string{} // by account
	for _, name := range slices.Sorted(maps.Keys(c.properties)) {
		if match := accountSuffix.FindStringSubmatch(name); match != nil && strings.HasPrefix(name, "fs.azure.") {
			name, _, _ := strings.Cut(match[1], ".")
			hosts[name] = match[1]
		}
	}
	accounts := slices.Sorted(maps.Keys(hosts))
	switch {
	case account != "" || len(accounts) == 0:
		return hosts[account], nil
	case len(accounts) == 1:
		return hosts[accounts[0]], nil
	}
	return "", fmt.Errorf("the Hadoop settings name the accounts %s; choose one with --account or an abfs:// source", strings.Join(accounts, ", "))
}

func azureCredentials(s *section, o *azure.Options) {
	key := s.get("account.key")
	sas := cmp.Or(s.get("sas"), s.get("sas.fixed.token"))
	for setting, plain := range map[string]string{"account.keyprovider": "SimpleKeyProvider", "sas.token.provider.type": "FixedSASTokenProvider"} {
		if class := s.get(setting); class != "" && className(class) != plain {
			s.refuse(setting, class)
		}
	}
	switch kind := s.get("account.auth.type"); strings.ToLower(kind) {
	case "":
		if o.Key = key; key == "" {
			o.SAS = sas
		}
		return // leaving any OAuth settings to be refused
	case "sharedkey":
		o.Key = key
	case "sas":
		if o.SAS = sas; sas == "" {
			s.fail("account.auth.type", "is SAS, but fs.azure.sas.fixed.token is not set")
		}
	case "oauth":
		azureOAuth(s, o)
		return
	default:
		s.refuse("account.auth.type", kind)
	}
	// This account's type overrides OAuth settings that are meant for others.
	s.drop(func(short string) bool { return strings.HasPrefix(short, "account.oauth") })
}

func azureOAuth(s *section, o *azure.Options) {
	const provider, endpoint = "account.oauth.provider.type", "account.oauth2.client.endpoint"
	switch class := s.get(provider); className(class) {
	case "ClientCredsTokenProvider":
		o.ClientID, o.ClientSecret = s.get("account.oauth2.client.id"), s.get("account.oauth2.client.secret")
		address, err := url.Parse(s.get(endpoint))
		if err != nil || address.Host != "login.microsoftonline.com" && address.Host != "login.windows.net" {
			s.fail(endpoint, "must be https://login.microsoftonline.com/TENANT/oauth2/token")
			return
		}
		o.TenantID, _, _ = strings.Cut(strings.TrimPrefix(address.Path, "/"), "/")
		if o.ClientID == "" || o.ClientSecret == "" {
			s.fail(provider, "needs fs.azure.account.oauth2.client.id and fs.azure.account.oauth2.client.secret")
		}
	case "MsiTokenProvider", "WorkloadIdentityTokenProvider":
		// The SDK's default credential has these. A client ID stays unread, and so
		// is refused, since the default credential might sign in as another.
		s.get("account.oauth2.msi.tenant")
	default:
		s.refuse(provider, class)
	}
}
