//go:build servers

package servers

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// documentedPolicy returns the S3 policy in the manual, for the test's bucket.
func documentedPolicy(t *testing.T) string {
	page, err := os.ReadFile("../../docs/credentials.md")
	must(t, err)
	_, policy, _ := strings.Cut(string(page), "```json\n")
	policy, _, _ = strings.Cut(policy, "```")
	return strings.NewReplacer("BUCKET", bucketName, "PREFIX", "team").Replace(policy)
}

// as makes a MinIO user with a policy, and returns a target that signs as them.
func (s *server) as(t *testing.T, user, policy string) (target harness.Target, keyFile string) {
	dir := t.TempDir()
	keyFile, policyFile := filepath.Join(dir, "keys"), filepath.Join(dir, "policy")
	must(t, errors.Join(os.WriteFile(keyFile, []byte(user+":long-secret"), 0o600), os.WriteFile(policyFile, []byte(policy), 0o600)))
	s.admin(t, "user", "add", "local", user, "long-secret")
	s.admin(t, "policy", "create", "local", user, policyFile)
	s.admin(t, "policy", "attach", "local", user, "--user", user)
	return harness.Target{Source: s.Source + "/team", Flags: []string{"--endpoint", s.url, "--key-file", keyFile}, Env: s.Env}, keyFile
}

func (s *server) admin(t *testing.T, args ...string) {
	cmd := exec.Command(program(t, "minio/bin", "mc"), append([]string{"admin"}, args...)...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "MC_HOST_local=" + strings.Replace(s.url, "//", "//"+store.AccessKeyID+":"+store.SecretAccessKey+"@", 1)}
	if said, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("mc admin %q: %v\n%s", args, err, said)
	}
}

// refuses checks that a mount fails for good, in one line that holds the words.
func refuses(t *testing.T, target harness.Target, words string) {
	t.Helper()
	home := t.TempDir()
	cmd := exec.Command(harness.Binary(t), append(target.Flags, "--foreground", target.Source, t.TempDir())...)
	cmd.Env = append(target.Env, "HOME="+home, "XDG_RUNTIME_DIR="+home)
	said, _ := cmd.CombinedOutput()
	if text := string(said); cmd.ProcessState.ExitCode() != 1 || !strings.Contains(text, words) || strings.Count(text, "\n") != 1 {
		t.Errorf("exit code %d and %q, want 1 and %q", cmd.ProcessState.ExitCode(), said, words)
	}
}

func TestLimitedCredentials(t *testing.T) {
	t.Parallel()
	s, policy := startMinIO(t), documentedPolicy(t)
	must(t, errors.Join(s.other.put("team/given", []byte("given\n")), s.other.put("private/secret", nil)))

	t.Run("one prefix", func(t *testing.T) {
		target, _ := s.as(t, "writer", policy)
		m := target.Mount(t)
		m.Sh(`test ! -e absent; mkdir d; cp given d/f; chmod 600 d/f; head -c 20M /dev/urandom >d/large; echo x >>d/large; mv d e; rm e/large`)
		m.Remount()
		if got := m.Sh("find . -type f -printf '%p %m\n' | sort; cat e/f"); got != "./e/f 600\n./given 644\ngiven\n" {
			t.Errorf("the mount shows %q", got)
		}
		if strings.Contains(m.Log(), "denied") {
			t.Error("a request was denied")
		}
		target.Source = s.Source
		refuses(t, target, "docs/credentials.md")
	})

	t.Run("only reading", func(t *testing.T) {
		target, _ := s.as(t, "reader", regexp.MustCompile(`,\s*"s3:(Put|Delete|Abort|ListMultipart|GetObjectTagging)\w*"`).ReplaceAllString(policy, ""))
		m := target.Mount(t)
		for what, err := range map[string]error{
			"create": os.WriteFile(m.Path("new"), []byte("x"), 0o644), "overwrite": os.WriteFile(m.Path("given"), []byte("x"), 0o644),
			"remove": os.Remove(m.Path("given")), "rename": os.Rename(m.Path("given"), m.Path("other")), "mkdir": os.Mkdir(m.Path("folder"), 0o755),
		} {
			if !errors.Is(err, syscall.EACCES) {
				t.Errorf("%s: got %v, want EACCES", what, err)
			}
		}
		if got := m.Sh("cat given; test ! -e new; test ! -e other; test ! -e folder"); got != "given\n" {
			t.Errorf("the file reads %q", got)
		}
	})

	t.Run("renewed while mounted", func(t *testing.T) {
		target, keyFile := s.as(t, "old", policy)
		_, renewed := s.as(t, "new", policy)
		m := target.Mount(t, "--cache-ttl", "0s")
		s.admin(t, "user", "remove", "local", "old")
		if _, err := os.ReadFile(m.Path("given")); !errors.Is(err, syscall.EACCES) {
			t.Errorf("with a revoked key: %v", err)
		}
		refuses(t, target, "check the access key ID")
		must(t, os.Rename(renewed, keyFile))
		m.Sh("cat given")
	})
}

func TestTheUsualMistakesAreExplained(t *testing.T) {
	eachServer(t, func(t *testing.T, name string, s *server) {
		typo := s.Target
		typo.Source += "-typo"
		refuses(t, typo, "no such bucket")
		if name != "fake-gcs-server" { // which checks no credentials
			s.Env = append(s.Env, "AWS_SECRET_ACCESS_KEY=wrong", "AZURE_STORAGE_KEY=d3Jvbmc=")
			refuses(t, s.Target, map[string]string{"minio": "check the secret access key", "azurite": "check the account's key"}[name])
		}
	})
}
