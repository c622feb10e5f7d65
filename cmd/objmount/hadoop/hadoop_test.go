package hadoop

import (
	"fmt"
	"html"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/objmount/objmount/backend/azure"
	"github.com/objmount/objmount/backend/gcs"
	"github.com/objmount/objmount/backend/s3"
)

// site writes name=value pairs as a core-site.xml. A name that ends in "!" is final.
func site(pairs ...string) string {
	text := "<configuration>\n"
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		name, final := strings.CutSuffix(name, "!")
		text += fmt.Sprintf("<property>\n<name>%s</name>\n<value>%s</value><final>%t</final>\n</property>\n", name, html.EscapeString(value), final)
	}
	return text + "</configuration>\n"
}

// load reads files with these texts, which are named 0.xml and so on.
func load(t testing.TB, texts []string, overrides ...string) (*Conf, error) {
	dir := t.TempDir()
	var files []string
	for i, text := range texts {
		files = append(files, filepath.Join(dir, fmt.Sprint(i, ".xml")))
		if err := os.WriteFile(files[i], []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	o, err := ParseOverrides(overrides)
	if err != nil {
		return nil, err
	}
	return Load(files, o)
}

func TestLaterFilesWinUnlessFinalAndOverridesWinAlways(t *testing.T) {
	t.Setenv("SET", "env")
	t.Setenv("EMPTY", "")
	c, err := load(t, []string{
		site("a=1", "b!=1", "c!=1", "d=1", "all=${a}${b}${c}${d} ${x${a}} ${env.SET:-no} ${env.EMPTY:-yes}${env.EMPTY-no}"),
		site("a=2", "b=2", "d=", "x2=nested"),
	}, "c=3")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := c.get("all"); err != nil || got != "2131 nested env yes" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAFileIsReadHoweverItWasSaved(t *testing.T) {
	clean := site("fs.defaultFS=s3a://b/é")
	utf16, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(`<?xml version="1.0" encoding="UTF-16"?>` + clean)
	included := filepath.Join(t.TempDir(), "included.xml")
	if err := os.WriteFile(included, []byte(clean), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"CRLF and a BOM": "\uFEFF\r\n" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":         utf16,
		"Latin-1":        `<?xml version="1.0" encoding="ISO-8859-1"?>` + strings.ReplaceAll(clean, "é", "\xe9"),
		"attributes":     `<configuration><property name="fs.default.name" value="s3a://b/é"/></configuration><!-- end -->`,
		"other case":     "<Configuration><Property><Name> FS.DEFAULTFS </Name><Value>\n<![CDATA[s3a://b/é]]>\n</Value></Property></Configuration>",
		"includes": `<configuration xmlns:xi="http://www.w3.org/2001/XInclude"><xi:include href="missing.xml">` +
			`<xi:fallback><xi:include href="` + included + `"/></xi:fallback></xi:include></configuration>`,
	} {
		c, err := load(t, []string{text})
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got, err := c.DefaultFS(); err != nil || got != "s3a://b/é" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestABadFileSaysWhyAndHidesItsSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "no <configuration>",
		"<project/>":                  "no <configuration>",
		site() + site():               "more follows",
		"<configuration>\n<property>": "line 2",
		"<configuration><value>a&hunter2</value>":                "&amp;",
		`<configuration><include href="0.xml"/></configuration>`: "includes itself",
		site("fs.defaultFS=${nobody}"):                           "${nobody}, which is not set",
		site("fs.defaultFS=${a}", "a=${a}${a}"):                  "refers to itself",
	} {
		c, err := load(t, []string{text})
		if err == nil {
			_, err = c.DefaultFS()
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestProtectedPropertiesAreNeverPassedOn(t *testing.T) {
	if _, err := ParseOverrides([]string{"fs.defaultFS=s3a://other"}); err == nil {
		t.Error("-D set fs.defaultFS")
	}
	if o, err := ParseOverrides([]string{"cdp.configuration.resources=a.xml, b.xml"}); err != nil || fmt.Sprint(o) != "{[a.xml b.xml] []}" {
		t.Errorf("got %v, %v", o, err)
	}
	for value, want := range map[string]string{"NONE": "false", "AUTOMATIC": "true", "DEFAULT": "true deflate", "BZIP": "true bzip2", "snappy": "true snappy"} {
		c, _ := load(t, nil, compression+"="+value)
		if decode, codec, err := c.Compression(); err != nil || strings.TrimSpace(fmt.Sprint(decode, " ", codec)) != want {
			t.Errorf("%s: got %t, %q, %v", value, decode, codec, err)
		}
	}
	c, _ := load(t, nil, compression+"=LZO")
	if _, _, err := c.Compression(); err == nil || !strings.Contains(err.Error(), `"LZO" is not supported`) {
		t.Errorf("LZO: got %v", err)
	}
}

func TestOnlyASpelledSecretIsOne(t *testing.T) {
	for pair, want := range map[string]bool{
		"fs.s3a.secret.key=abc": true, "fs.azure.account.key.a.dfs.core.windows.net=abc": true, "fs.s3a.session.token=abc": true,
		"fs.s3a.secret.key=${env.KEY}": false, "fs.s3a.secret.key=": false, "fs.s3a.access.key=abc": false,
		"fs.gs.auth.service.account.json.keyfile=k.json": false,
	} {
		if SpellsSecret(pair) != want {
			t.Errorf("%s: want %t", pair, want)
		}
	}
}

// optionsFor maps properties for the bucket or container "b" of a URL.
func optionsFor(t testing.TB, text string, pairs ...string) (any, error) {
	c, err := load(t, []string{site(pairs...)})
	if err != nil {
		return nil, err
	}
	switch u, err := ParseURL(text); {
	case err != nil:
		return nil, err
	case strings.HasPrefix(u.Source, "s3://b"):
		return c.S3("b")
	case strings.HasPrefix(u.Source, "gs://b"):
		return c.GCS("b")
	default:
		return c.Azure(u, "b", "")
	}
}

const (
	abfs = "abfss://b@acct.dfs.core.windows.net/p"
	host = ".acct.dfs.core.windows.net="
	blob = "https://acct.blob.core.windows.net"
)

func TestPropertiesBecomeTheProvidersOptions(t *testing.T) {
	tests := []struct {
		url   string
		pairs []string
		want  any
	}{
		{"s3a://b", []string{"fs.s3a.endpoint=other", "fs.s3a.bucket.b.endpoint=store:9000", "fs.s3a.connection.ssl.enabled=false",
			"fs.s3a.endpoint.region=eu-west-1", "fs.s3a.path.style.access=TRUE", "fs.s3a.access.key=id", "fs.s3a.secret.key=s",
			"fs.s3a.session.token=t", "fs.s3a.bucket.c.encryption.algorithm=SSE-C", "fs.s3a.connection.maximum=96",
			"fs.s3a.assumed.role.session.duration=30m", "fs.s3a.proxy.host=", "fs.azure.account.auth.type=Custom"},
			s3.Options{Endpoint: "http://store:9000", Region: "eu-west-1", Addressing: s3.AddressPath, AccessKeyID: "id", SecretAccessKey: "s", SessionToken: "t"}},
		{"s3a://b", []string{"fs.s3a.aws.credentials.provider=a.SimpleAWSCredentialsProvider,\n a.AnonymousAWSCredentialsProvider"}, s3.Options{Anonymous: true}},
		{"gs://b", []string{"fs.gs.storage.root.url=http://emulator/", "fs.gs.auth.type=UNAUTHENTICATED"}, gcs.Options{Endpoint: "http://emulator", Anonymous: true}},
		{"gs://b", []string{"google.cloud.auth.service.account.enable=true", "google.cloud.auth.service.account.json.keyfile=/k.json",
			"fs.gs.project.id=p", "fs.gs.requester.pays.mode=CUSTOM", "fs.gs.requester.pays.buckets=a,b"},
			gcs.Options{Key: gcs.Key{File: "/k.json"}, Project: "p", BillingProject: "p"}},
		{"gs://b", []string{"fs.gs.auth.service.account.email=e", "fs.gs.auth.service.account.private.key.id=i", `fs.gs.auth.service.account.private.key=a\nb`},
			gcs.Options{Key: gcs.Key{JSON: `{"client_email":"e","private_key":"a\nb","private_key_id":"i","type":"service_account"}`}}},
		{abfs, []string{"fs.azure.account.key" + host + "k", "fs.azure.account.key.other.dfs.core.windows.net=x", "fs.azure.account.auth.type.other.dfs.core.windows.net=Custom"},
			azure.Options{Endpoint: blob, Account: "acct", Key: "k"}},
		{"az://b", []string{"fs.azure.account.key" + host + "k"}, azure.Options{Endpoint: blob, Account: "acct", Key: "k"}},
		{"wasb://b@acct.blob.core.windows.net", []string{"fs.azure.sas.b.acct.blob.core.windows.net=sig=1", "fs.azure.sas.c.acct.blob.core.windows.net=sig=2"},
			azure.Options{Endpoint: blob, Account: "acct", SAS: "sig=1"}},
		{abfs, []string{"fs.azure.account.auth.type=OAuth", "fs.azure.account.oauth.provider.type=a.ClientCredsTokenProvider", "fs.azure.account.oauth2.client.id" + host + "id",
			"fs.azure.account.oauth2.client.secret=s", "fs.azure.account.oauth2.client.endpoint=https://login.microsoftonline.com/tenant/oauth2/token"},
			azure.Options{Endpoint: blob, Account: "acct", TenantID: "tenant", ClientID: "id", ClientSecret: "s"}},
	}
	for _, test := range tests {
		if got, err := optionsFor(t, test.url, test.pairs...); err != nil || !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s %q:\n got %+v, %v\nwant %+v", test.url, test.pairs, got, err, test.want)
		}
	}
}

func TestUnsupportedAccessAndEncryptionAreRefusedByName(t *testing.T) {
	for url, names := range map[string][]string{
		"s3a://b": {"fs.s3a.encryption.algorithm", "fs.s3a.server-side-encryption.key", "fs.s3a.bucket.b.assumed.role.arn", "fs.s3a.acl.default",
			"fs.s3a.proxy.host", "fs.s3a.delegation.token.binding", "fs.s3a.signing-algorithm", "fs.s3a.ext.raz.prefix", "fs.s3a.endpoint.fips",
			"fs.s3a.accesspoint.arn", "fs.s3a.secret.key", "hadoop.security.credential.provider.path", "fs.s3a.path.style.access"},
		"gs://b": {"fs.gs.encryption.key", "fs.gs.auth.impersonation.service.account", "fs.gs.proxy.address", "google.cloud.auth.service.account.keyfile"},
		abfs:     {"fs.azure.encryption.encoded.client-provided-key", "fs.azure.account.oauth2.client.id.acct.dfs.core.windows.net", "fs.azure.enable.delegation.token"},
	} {
		for _, name := range names {
			if _, err := optionsFor(t, url, name+"=hunter2"); err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: got %v", name, err)
			}
		}
	}
	for url, pair := range map[string]string{
		"s3a://b": "fs.s3a.aws.credentials.provider=a.AssumedRole", "gs://b": "fs.gs.auth.type=ACCESS_TOKEN_PROVIDER", abfs: "fs.azure.account.auth.type=Custom",
	} {
		name, value, _ := strings.Cut(pair, "=")
		if _, err := optionsFor(t, url, pair); err == nil || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), value) {
			t.Errorf("%s: got %v", pair, err)
		}
	}
}

func TestHadoopsSchemesAreTranslatedOrRefused(t *testing.T) {
	for text, want := range map[string]string{"S3A://b/p": "s3://b/p", abfs: "az://b/p", "gs://b": "gs://b", "hdfs://nn/p": "", "ofs://om/v": "", "abfs://b/p": ""} {
		if got, err := ParseURL(text); got.Source != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(site("fs.defaultFS=${a}", "a=${env.HOME:-x}", "fs.azure.account.key"+host+"k", "fs.s3a.bucket.b.endpoint=e"), abfs)
	f.Fuzz(func(t *testing.T, text, url string) {
		root, err := parse(strings.NewReader(text))
		c := &Conf{properties: map[string]property{}}
		if err != nil || strings.Contains(strings.ToLower(text), "include") || (&loader{conf: c}).addAll("", root) != nil {
			return
		}
		if value, err := c.DefaultFS(); err == nil && reference.MatchString(value) {
			t.Errorf("%q is not expanded", value)
		}
		u, _ := ParseURL(url)
		_, _ = c.S3("b")
		_, _ = c.GCS("b")
		_, _ = c.Azure(u, "b", "")
	})
}
