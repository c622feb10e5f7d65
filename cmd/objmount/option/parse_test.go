package option

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

type values struct {
	Config, Name, Key, Secret, Level string
	ReadOnly, Fast                   bool
	Topics                           []string
	TTL                              time.Duration
	Size                             int64
	Count                            int
	Mode                             uint32
}

func (v *values) parser(env map[string]string) Parser {
	g := NewGroup("All")
	g.Path(&v.Config, ConfigOption, "FILE", "")
	g.String(&v.Name, "name", "TEXT", "")
	g.Path(&v.Key, "key-file", "FILE", "")
	g.Secret(&v.Secret, "secret", "")
	Choice(g, &v.Level, "level", "low", []string{"low", "high"}, "")
	g.Bool(&v.ReadOnly, "read-only", "")
	g.Bool(&v.Fast, "fast", "").Short = "f"
	g.List(&v.Topics, "topic", "NAME", "")
	g.Duration(&v.TTL, "cache-ttl", 5*time.Second, "")
	g.Size(&v.Size, "block-size", 8<<20, 1<<10, "")
	g.Int(&v.Count, "count", 6, 0, 100, "")
	g.Mode(&v.Mode, "mode", 0o644, "")
	other := NewGroup("Other")
	other.Bool(new(bool), "json", "")
	return Parser{Groups: []*Group{g}, Others: []*Group{other}, Getenv: func(name string) (string, bool) {
		value, ok := env[name]
		return value, ok
	}}
}

func parse(t *testing.T, file string, env map[string]string, args ...string) (values, *Result, error) {
	t.Helper()
	if file != "" {
		path := filepath.Join(t.TempDir(), "conf")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, "--config", path)
	}
	var v values
	r, err := v.parser(env).Parse(args)
	return v, r, err
}

func mustParse(t *testing.T, file string, env map[string]string, args ...string) (values, *Result) {
	t.Helper()
	v, r, err := parse(t, file, env, args...)
	if err != nil {
		t.Fatalf("file %q, arguments %q: %v", file, args, err)
	}
	return v, r
}

func TestOneDeclarationServesEveryWayToSetAnOption(t *testing.T) {
	for way, c := range map[string]struct {
		file string
		env  map[string]string
		args []string
	}{
		"flags":       {args: []string{"--cache-ttl", "1m", "--read_only", "--name=a,b"}},
		"-o":          {args: []string{"-o", `cache_ttl=1m,read-only,name="a,b"`}},
		"environment": {env: map[string]string{"OBJMOUNT_CACHE_TTL": "1m", "OBJMOUNT_READ_ONLY": "yes", "OBJMOUNT_NAME": "a,b"}},
		"file":        {file: "cache-ttl = 1m\nread-only\nname = a,b\n"},
	} {
		v, r := mustParse(t, c.file, c.env, c.args...)
		if v.TTL != time.Minute || !v.ReadOnly || v.Name != "a,b" || v.Size != 8<<20 || !r.Given("cache-ttl") || r.Given("count") {
			t.Errorf("%s: %+v", way, v)
		}
	}
}

func TestTheCommandLineOverridesTheEnvironmentWhichOverridesTheFile(t *testing.T) {
	v, _ := mustParse(t, "name=file\ncount=1\nlevel=high\ntopic=f1\ntopic=f2",
		map[string]string{"OBJMOUNT_NAME": "env", "OBJMOUNT_COUNT": "2", "OBJMOUNT_LEVEL": ""},
		"--name=flag", "--topic=a", "-o", "topic=b")
	if v.Name != "flag" || v.Count != 2 || v.Level != "high" || !reflect.DeepEqual(v.Topics, []string{"a", "b"}) {
		t.Errorf("%+v", v)
	}
}

func TestTheRWThatMountAddsDoesNotUndoReadOnly(t *testing.T) {
	for list, want := range map[string]bool{"rw,read-only": true, "read-only,rw": true, "ro": true, "ro,rw": false, "rw,ro": true} {
		if v, _ := mustParse(t, "", nil, "-o", list); v.ReadOnly != want {
			t.Errorf("-o %s: read-only is %v", list, v.ReadOnly)
		}
	}
	if v, _ := mustParse(t, "read-only = true", nil, "-o", "rw"); !v.ReadOnly {
		t.Error("rw undid the file's read-only")
	}
}

func TestGenericMountOptionsAreSetAside(t *testing.T) {
	_, r := mustParse(t, "", nil, "-o", "_netdev,nofail,x-systemd.automount,user=me,noexec,fast")
	if want := []string{"_netdev", "nofail", "x-systemd.automount", "user=me", "noexec"}; !reflect.DeepEqual(r.MountWords, want) {
		t.Errorf("%q", r.MountWords)
	}
}

func TestSizesAndTimesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int64{"8MiB": 8 << 20, "8 mib": 8 << 20, "8M": 8 << 20, "8Mi": 8 << 20, "8MB": 8e6, "1.5GiB": 3 << 29, "4096": 4096} {
		if v, _ := mustParse(t, "", nil, "--block-size", text); v.Size != want {
			t.Errorf("%s is %d", text, v.Size)
		}
	}
	for text, want := range map[string]time.Duration{"0": 0, "90S": 90 * time.Second, "1h 30m": 90 * time.Minute, "7d": 7 * day} {
		if v, _ := mustParse(t, "", nil, "--cache-ttl", text); v.TTL != want {
			t.Errorf("%s is %v", text, v.TTL)
		}
	}
}

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	utf16 := "\xff\xfe"
	for _, c := range "name = two words\r\nfast = true\r\n" {
		utf16 += string(c) + "\x00"
	}
	for _, file := range []string{
		"\ufeffname = two words\r\nfast = true\r\n",
		utf16,
		"name=two words\rfast",
		"\n# comment\n; another\n\t NAME\t=  two words   # why\n\nFast = Yes",
		"name: \"two words\" # why\n--fast # why",
		"name\u00a0=\u00a0'two words'\nfast=on\njson = true",
	} {
		if v, _ := mustParse(t, file, nil); v.Name != "two words" || !v.Fast {
			t.Errorf("%q: %+v", file, v)
		}
	}
}

func TestAFileMayNameVariablesAndPathsBesideIt(t *testing.T) {
	env := map[string]string{"A": "x$B # y", "B": "b"}
	v, r := mustParse(t, "name = ${A}-$B$$#\nsecret = 'p$A #'\nkey-file = keys/k\nsource = az://$$web\nmountpoint = /mnt/$B", env)
	if v.Name != "x$B # y-b$#" || v.Secret != "p$A #" || v.Key != filepath.Join(filepath.Dir(v.Config), "keys/k") ||
		r.Source != "az://$web" || r.Mountpoint != "/mnt/b" {
		t.Errorf("%+v, %+v", v, r)
	}
}

func TestAMistakeIsRefusedWithItsPlaceAndRemedy(t *testing.T) {
	for _, c := range []struct{ file, arg, want string }{
		{arg: "--cach-ttl=1s", want: "did you mean --cache-ttl?"},
		{arg: "--readonly", want: "did you mean --read-only?"},
		{arg: "-read-only", want: "did you mean --read-only?"},
		{arg: "--ttl=1s", want: "did you mean --cache-ttl?"},
		{arg: "-ocahce_ttl=1s", want: "did you mean cache-ttl?"},
		{arg: "-onetdev", want: "did you mean _netdev?"},
		{arg: "--zebra", want: "--help"},
		{arg: "--json", want: "another command"},
		{arg: "--name", want: "--name needs a value"},
		{arg: "-oname", want: "write name=TEXT"},
		{arg: `-oname="a`, want: "open quote"},
		{arg: "--cache-ttl=5", want: "with its unit"},
		{arg: "--cache-ttl=-5s", want: "with its unit"},
		{arg: "--block-size=8", want: "at least 1KiB"},
		{arg: "--block-size=1,5MiB", want: "such as"},
		{arg: "--block-size=99999999PiB", want: "such as"},
		{arg: "--count=101", want: "from 0 to 100"},
		{arg: "--mode=999", want: "octal"},
		{arg: "--level=mid", want: "low, high"},
		{arg: "--fast=maybe", want: "true or false"},
		{arg: "--secret=hunter2", want: "OBJMOUNT_SECRET"},
		{arg: "-osecret=hunter2", want: "OBJMOUNT_SECRET"},
		{arg: "--secrett=hunter2", want: "did you mean"},
		{arg: "--config=/no/such/file", want: "check --config"},
		{file: "\ncont = 1", want: `conf:2: unknown option "cont"; did you mean count?`},
		{file: "mount-point = /mnt", want: "source and mountpoint"},
		{file: "count = many", want: "conf:1: count: bad value"},
		{file: "count = 1\ncount = 2", want: "already set on line 1"},
		{file: "source = gs://a\nsource = gs://b", want: "set twice"},
		{file: "name =", want: "needs a value"},
		{file: "fast =", want: "needs a value"},
		{file: "name = # later", want: "needs a value"},
		{file: "name = $NOPE", want: `"$NOPE" is not set`},
		{file: "name = \"a", want: "plain quotes"},
		{file: "name = “a”", want: "plain quotes"},
		{file: "secret = a$hunter2", want: "single quotes"},
		{file: "secret hunter2", want: "name = value"},
		{file: "config = other", want: "cannot name another"},
		{file: strings.Repeat("#\n", maxConfigSize), want: "over 1MiB"},
	} {
		_, _, err := parse(t, c.file, nil, strings.Fields(c.arg)...)
		if _, usage := errors.AsType[UsageError](err); !usage || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q %s: %v; want %q", c.file, c.arg, err, c.want)
		}
	}
}

func FuzzCommandLine(f *testing.F) {
	for _, seed := range []string{"--count=3\x00-f", "-o\x00ro,name=\"a,b\",x-y", "-fo=topic=1\x00--\x00--x", "--block-size\x001.5K"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(strings.ToLower(line), ConfigOption) {
			return // it would read any file of this machine
		}
		var first, second values
		r, err := first.parser(nil).Parse(strings.Split(line, "\x00"))
		if err != nil {
			return
		}
		// What was understood means the same when it is written into a unit.
		var again []string
		for _, s := range r.Settings {
			again = append(again, "--"+s.Option.Name+"="+s.Value)
		}
		if _, err := second.parser(nil).Parse(again); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%q gave %+v, and %q gave %+v, %v", line, first, again, second, err)
		}
		if first.Secret != "" || first.TTL < 0 || first.Size < 1<<10 {
			t.Errorf("%q gave %+v", line, first)
		}
	})
}

func FuzzFile(f *testing.F) {
	for _, seed := range []string{"name = 'a' # b\nfast", "topic: ${A}$$\r\nsource=s3://b", "cache-ttl=1d\n;"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var results [2]values
		var failed [2]bool
		for i, variant := range []string{text, "\n# heading\n" + strings.ReplaceAll(text, "\n", " \r\n") + "\n"} {
			r := new(Result)
			failed[i] = results[i].parser(map[string]string{"A": "a"}).readLines(r, "/conf", variant) != nil || r.apply() != nil
		}
		if failed[0] != failed[1] || !reflect.DeepEqual(results[0], results[1]) {
			t.Errorf("%q reads differently with CRLF and a comment: %+v", text, results)
		}
	})
}
