// Package docs holds the manual to what the program does.
package docs

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/sandbox"
)

var update = flag.Bool("update", false, "write the option reference again")

type page struct{ path, text string }

// block is fenced text. Its output is the text block that directly follows it, if any.
type block struct{ text, output string }

var fence = regexp.MustCompile("(?ms)^```([^\n]*)\n(.*?)^```\n(?:\n*```text\n(.*?)^```\n)?")

func (p page) blocks(kind string) (found []block) {
	for _, match := range fence.FindAllStringSubmatch(p.text, -1) {
		if match[1] == kind {
			found = append(found, block{match[2], strings.TrimSpace(match[3])})
		}
	}
	return found
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return page{path, string(text)}
}

func pages(t *testing.T) (all []page) {
	for _, pattern := range []string{"../../*.md", "../../docs/*.md"} {
		paths, _ := filepath.Glob(pattern) // the pattern is sound
		for _, path := range paths {
			all = append(all, readPage(t, path))
		}
	}
	if len(all) == 0 {
		t.Fatal("found no page")
	}
	return all
}

func objmount(t *testing.T, args ...string) string {
	t.Helper()
	said, err := exec.Command(harness.Binary(t), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("objmount %s: %v: %s", args, err, said)
	}
	return string(said)
}

func TestReferenceIsWhatTheCodeDeclares(t *testing.T) {
	const mark = "<!-- The rest is written by make docs. -->\n\n"
	p := readPage(t, "../../docs/configuration.md")
	introduction, _, _ := strings.Cut(p.text, mark)
	want := introduction + mark + objmount(t, "describe", "markdown")
	if *update {
		if err := os.WriteFile(p.path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if p.text != want {
		t.Error("docs/configuration.md is out of date; run make docs")
	}
}

// Each page gets a demo of its own, and its examples run in order.
func TestExamplesPrintWhatThePagesShow(t *testing.T) {
	t.Parallel()
	for _, p := range pages(t) {
		examples := p.blocks("sh demo")
		if len(examples) == 0 {
			continue
		}
		t.Run(filepath.Base(p.path), func(t *testing.T) {
			t.Parallel()
			sh := sandbox.New(t)
			sh.Run("objmount demo /mnt/demo >/run/greeting 2>/run/log & echo $! >/run/pid")
			sh.Await("grep -q Ctrl-C /run/greeting || ! kill -0 $(</run/pid)")
			sh = sh.With(strings.Fields(sh.Run("grep -o '[A-Z_]*_HOST=[^ ]*' /run/greeting || { cat /run/log; exit 1; }"))...)
			for _, example := range examples {
				got := sh.Run(example.text)
				shown := regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(example.output), `\.\.\.`, ".*") + "$")
				if example.output != "" && !shown.MatchString(got) {
					t.Errorf("%sprinted:\n%s\nbut the page shows:\n%s", example.text, got, example.output)
				}
			}
		})
	}
}

func TestFstabLinesAndConfigurationFilesAreAccepted(t *testing.T) {
	t.Parallel()
	sh := sandbox.New(t).With("CREDENTIALS_DIRECTORY=/run/credentials")
	for _, p := range pages(t) {
		for _, lines := range p.blocks("fstab") {
			sh.With("TEXT="+lines.text).Want(`echo "$TEXT" >/etc/fstab
				for point in $(findmnt --fstab --noheadings --output TARGET); do mkdir -p $point; mount --fake $point; done`, "")
		}
		for _, file := range p.blocks("ini objmount") {
			sh.With("TEXT=" + file.text).Run(`echo "$TEXT" >conf; objmount unit --config conf`)
		}
	}
}

var (
	commandLine = regexp.MustCompile(`(?m)(?:^|[ (/])objmount ([a-z]+ )?((?:[^|;&#\\\n]|\\\n?)*)`)
	longFlag    = regexp.MustCompile(`(?:^|\s)(--[a-z][a-z-]*)`)
)

func TestCommandsUseOnlyFlagsThatExist(t *testing.T) {
	t.Parallel()
	help := map[string]string{}
	for _, p := range pages(t) {
		for _, b := range p.blocks("sh") {
			for _, command := range commandLine.FindAllStringSubmatch(b.text, -1) {
				name := strings.TrimSpace(command[1])
				if help[name] == "" {
					help[name] = "--help " + objmount(t, strings.Fields("help "+name)...)
				}
				for _, used := range longFlag.FindAllStringSubmatch(command[2], -1) {
					if !regexp.MustCompile(used[1] + `\s`).MatchString(help[name]) {
						t.Errorf("%s: %s takes no %s", p.path, command[0], used[1])
					}
				}
			}
		}
	}
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func (p page) hasAnchor(anchor string) bool {
	for _, match := range heading.FindAllStringSubmatch(p.text, -1) {
		if strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, p := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(fence.ReplaceAllString(p.text, ""), -1) {
			target := p.path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(p.path), match[1])
			}
			if _, err := os.Stat(target); err != nil || match[2] != "" && !readPage(t, target).hasAnchor(match[2]) {
				t.Errorf("%s: nothing is at %s", p.path, match[0])
			}
		}
	}
}
