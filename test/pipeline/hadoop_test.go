package pipeline

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// writeSite writes a core-site.xml from pairs of a name and a value.
func (sh *shell) writeSite(name string, pairs ...string) {
	text := "<configuration>\n"
	for pair := range slices.Chunk(pairs, 2) {
		text += fmt.Sprintf("<property><name>%s</name><value>%s</value></property>\n", pair[0], pair[1])
	}
	if err := os.WriteFile(sh.dir+"/"+name, []byte(text+"</configuration>\n"), 0o600); err != nil {
		sh.Fatal(err)
	}
}

func TestHadoopSettingsAloneReachTheStore(t *testing.T) {
	harness.EachCloud(t, func(t *testing.T, s *harness.Store) {
		const host = store.AzureAccount + ".dfs.core.windows.net"
		site := map[backend.Cloud][]string{
			backend.S3: {"fs.defaultFS", "s3a://" + store.Name + "/in", "fs.s3a.endpoint", "${address}", "fs.s3a.endpoint.region", "eu-west-3",
				"fs.s3a.access.key", "from-hadoop", "fs.s3a.secret.key", store.SecretAccessKey},
			backend.GCS: {"fs.defaultFS", "gs://" + store.Name + "/in", "fs.gs.storage.root.url", "${address}", "fs.gs.auth.type", "UNAUTHENTICATED"},
			backend.Azure: {"fs.defaultFS", "abfs://" + store.Name + "@" + host + "/in", "fs.azure.abfs.endpoint", "${address}",
				"fs.azure.account.key." + host, store.AzureKey},
		}[s.Cloud]
		sh := newShell(t, s, "in/a", "other")
		sh.writeSite("core.xml", site...)
		sh.writeSite("local.xml", "address", s.Flags[1])
		sh.env = slices.DeleteFunc(sh.env, func(pair string) bool {
			return strings.HasPrefix(pair, "OBJMOUNT_") || strings.HasPrefix(pair, "AZURE_STORAGE_")
		})
		var signature atomic.Value
		s.SetHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			signature.Store(r.Header.Get("Authorization"))
			s.ServeHTTP(w, r)
		}))

		const conf = ` --hadoop-conf core.xml,local.xml `
		sh.prints(`objmount ls --json`+conf+`| objmount get --from -`+conf+`out; cat out/in/a`, "in/a")
		want := map[backend.Cloud]string{backend.S3: "Credential=from-hadoop/", backend.Azure: "SharedKey " + store.AzureAccount + ":"}[s.Cloud]
		if got := signature.Load().(string); !strings.Contains(got, want) || s.Cloud == backend.S3 && !strings.Contains(got, "/eu-west-3/") {
			t.Errorf("requests are signed as %q", got)
		}
		sh.prints(`objmount get`+conf+`default; files default`, "in/a")
		sh.prints(`objmount ls --json`+conf+`$B/ot | jq -r .key`, "other")

		target := harness.Target{Source: site[1], Env: sh.env}
		if got := target.Mount(t, "--hadoop-conf", sh.dir+"/core.xml", "-D", "address="+s.Flags[1]).Sh("cat a"); got != "in/a\n" {
			t.Errorf("a mount reads %q", got)
		}
	})
}

func TestHadoopSettingsThatCannotBeHonouredAreRefusedByName(t *testing.T) {
	t.Parallel()
	sh := newShell(t, harness.NewStore(t, backend.S3))
	sh.writeSite("hdfs.xml", "fs.defaultFS", "hdfs://127.0.0.1:1")
	for arguments, want := range map[string]string{
		`-D fs.s3a.encryption.algorithm=SSE-C $B`: "fs.s3a.encryption.algorithm",
		`-D cdp.configuration.compression=LZO $B`: `"LZO" is not supported`,
		`-D fs.defaultFS=$B`:                      "protected",
		`-D fs.s3a.secret.key=x $B`:               "is a secret",
		`-D cdp.configuration.resources=hdfs.xml`: "hdfs:// is not supported",
		`ofs://volume/bucket`:                     "ofs:// is not supported",
	} {
		sh.says(`exits 2 objmount ls `+arguments, want)
	}
	if requests := sh.TakeRequests(); len(requests) > 0 {
		t.Errorf("it sent %v", requests)
	}
}
