package hadoop

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend/gcs"
)

// GCS returns what the fs.gs and google.cloud properties say about a bucket.
func (c *Conf) GCS(bucket string) (gcs.Options, error) {
	s := c.newSection()
	s.layer("google.cloud.", "")
	s.layer("fs.gs.", "")

	o := gcs.Options{Project: s.get("project.id")}
	if root := strings.TrimSuffix(s.get("storage.root.url"), "/"); root != "https://storage.googleapis.com" {
		o.Endpoint = root
	}
	if path := s.get("storage.service.path"); path != "" && strings.Trim(path, "/") != "storage/v1" {
		s.refuse("storage.service.path", path)
	}
	if domain := s.get("universe.domain"); domain != "" && domain != "googleapis.com" {
		s.refuse("universe.domain", domain)
	}
	if paysFor(s, bucket) {
		o.BillingProject = cmp.Or(s.get("requester.pays.project.id"), o.Project)
	}
	gcsCredentials(s, &o)
	return o, s.finish()
}

func paysFor(s *section, bucket string) bool {
	switch mode := s.get("requester.pays.mode"); strings.ToUpper(mode) {
	case "", "DISABLED":
	case "ENABLED":
		return true
	case "CUSTOM":
		return slices.Contains(SplitList(s.get("requester.pays.buckets")), bucket)
	default: // AUTO would bill the project for buckets that do not ask for it
		s.fail("requester.pays.mode", "names %.40q, which is not supported; choose ENABLED, CUSTOM or DISABLED", mode)
	}
	return false
}

func gcsCredentials(s *section, o *gcs.Options) {
	keyFile := s.get("auth.service.account.json.keyfile")
	federationFile := s.get("auth.workload.identity.federation.credential.config.file")
	account := keyJSON(s, "service_account", "auth.service.account.email", "client_email",
		"auth.service.account.private.key.id", "private_key_id", "auth.service.account.private.key", "private_key")
	user := keyJSON(s, "authorized_user", "auth.client.id", "client_id",
		"auth.client.secret", "client_secret", "auth.refresh.token", "refresh_token")
	useAccount := s.flag("auth.service.account.enable", s.flag("enable.service.account.auth", true))
	allowNone := s.flag("auth.null.enable", false)

	kind := s.get("auth.type")
	switch strings.ToUpper(kind) {
	case "": // the connector's older settings
		if useAccount {
			o.Key = gcs.Key{File: keyFile, JSON: account}
		} else {
			o.Key.JSON, o.Anonymous = user, user == "" && allowNone
		}
		return
	case "COMPUTE_ENGINE", "APPLICATION_DEFAULT":
		return
	case "UNAUTHENTICATED":
		o.Anonymous = true
		return
	case "SERVICE_ACCOUNT_JSON_KEYFILE":
		o.Key.File = keyFile
	case "WORKLOAD_IDENTITY_FEDERATION_CREDENTIAL_CONFIG_FILE":
		o.Key.File = federationFile
	case "USER_CREDENTIALS":
		o.Key.JSON = user
	default:
		s.refuse("auth.type", kind)
	}
	if o.Key == (gcs.Key{}) {
		s.fail("auth.type", "is %s, but the credentials for that are not set", kind)
	}
}

// keyJSON writes a key file from pairs of a property and its field, or returns
// "" if none of them is set.
func keyJSON(s *section, kind string, pairs ...string) string {
	key := map[string]string{"type": kind}
	var set, unset string
	for pair := range slices.Chunk(pairs, 2) {
		if key[pair[1]] = strings.ReplaceAll(s.get(pair[0]), `\n`, "\n"); key[pair[1]] != "" {
			set = pair[0]
		} else {
			unset = pair[0]
		}
	}
	if set == "" {
		return ""
	}
	if unset != "" {
		s.fail(set, "needs fs.gs.%s too", unset)
	}
	text, _ := json.Marshal(key) // strings always marshal
	return string(text)
}
