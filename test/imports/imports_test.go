// Package imports holds the packages to the order of ARCHITECTURE.md.
package imports

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/objmount/objmount/"
)

// layers runs from the top. A package belongs to the longest name that is it or
// holds it, and may import its own layer and those below.
var layers = []string{
	"test", "cmd/objmount", "fs", "fs/vfs", "cache", "prefetch", "upload", "watchdog", "backend", "pubsubfs", "systemd",
}

// contract is what the trees implement and the adapter serves, so any layer may import it.
const contract = "fs/node"

// owners says which packages alone may import a library.
var owners = map[string][]string{
	"github.com/hanwen/go-fuse":         {"fs"},
	"github.com/aws/":                   {"backend/s3"},
	"github.com/Azure/":                 {"backend/azure"},
	"cloud.google.com/go/storage":       {"backend/gcs"},
	"github.com/fsouza/fake-gcs-server": {"cmd/objmount/sample"},
}

func layerOf(pkg string) int {
	found := -1
	for i, name := range layers {
		if (pkg == name || strings.HasPrefix(pkg, name+"/")) && (found < 0 || len(name) > len(layers[found])) {
			found = i
		}
	}
	return found
}

// eachImport calls visit for every import of every file but tests.
func eachImport(t *testing.T, visit func(pkg, imported string)) {
	t.Helper()
	files := 0
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, path), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			visit(filepath.Dir(path), imported)
		}
		return nil
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d files: %v", files, err)
	}
}

func TestImportsRunDownTheList(t *testing.T) {
	eachImport(t, func(pkg, imported string) {
		target, ours := strings.CutPrefix(imported, module)
		switch {
		case layerOf(pkg) < 0:
			t.Errorf("%s is in no layer; nest it under the package that it serves", pkg)
		case !ours || target == contract:
		case pkg == contract:
			t.Errorf("%s imports %s, but must import nothing of ours", pkg, target)
		case strings.HasPrefix(pkg, "pubsubfs") && layerOf(target) == layerOf("backend"):
			// Topics share the kinds of failure and Google's credentials.
		case layerOf(target) < layerOf(pkg):
			t.Errorf("%s imports %s, which is above it", pkg, target)
		}
	})
}

func TestOnlyItsOwnerImportsFUSEOrAnSDK(t *testing.T) {
	eachImport(t, func(pkg, imported string) {
		for library, allowed := range owners {
			if strings.HasPrefix(imported, library) && !slices.Contains(allowed, pkg) && layerOf(pkg) != layerOf("test") {
				t.Errorf("%s imports %s, which is only for %v", pkg, imported, allowed)
			}
		}
	})
}

func TestModuleHasNoReplace(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(root, "go.mod"))
	if err != nil || strings.Contains(string(text), "\nreplace") {
		t.Errorf("go install refuses a module with a replace (%v)", err)
	}
}
