package hierarchy

import (
	"bytes"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

// dataLake has a blob for each folder, which a blob inside it makes. A folder
// cannot be copied, nor deleted until it is empty, and sorts before its siblings.
type dataLake struct {
	*harness.Store
	mu sync.Mutex
}

func newDataLake(s *harness.Store) namespace { return &dataLake{Store: s} }

func (d *dataLake) isFolder(key string) bool {
	props, _ := d.Bucket.Props(strings.TrimSuffix(key, "/"))
	return props.Meta["hdi_isfolder"] == "true"
}

func (d *dataLake) mkdir(name string) {
	for _, folder := range above(name) {
		if !d.isFolder(folder) {
			d.Bucket.Put(strings.TrimSuffix(folder, "/"), nil, store.Props{Meta: map[string]string{"hdi_isfolder": "true"}})
		}
	}
}

func (d *dataLake) folders() (names []string) {
	for _, key := range d.Bucket.Keys() {
		if d.isFolder(key) {
			names = append(names, key+"/")
		}
	}
	slices.Sort(names)
	return names
}

func keyIn(path string) string {
	_, key, _ := strings.Cut(path, "/"+store.Name+"/")
	return key
}

func (d *dataLake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	refuse := func(status int, code string) {
		w.Header().Set("X-Ms-Error-Code", code)
		w.WriteHeader(status)
	}
	r.URL.Path, r.URL.RawPath = strings.TrimSuffix(r.URL.Path, "/"), ""
	key := keyIn(r.URL.Path)
	source, _ := url.PathUnescape(r.Header.Get("X-Ms-Copy-Source"))
	switch {
	case r.URL.Query().Get("comp") == "list":
		edited(d.Store, w, r, func(body []byte) []byte { return d.relist(body, r.URL.Query().Has("delimiter")) })
	case r.Method == http.MethodDelete && slices.ContainsFunc(d.Bucket.Keys(), func(k string) bool { return strings.HasPrefix(k, key+"/") }):
		refuse(http.StatusConflict, "DirectoryIsNotEmpty")
	case d.isFolder(keyIn(source)):
		refuse(http.StatusConflict, "FeatureNotYetSupportedForHierarchicalNamespaceAccounts")
	default:
		edited(d.Store, w, r, func(body []byte) []byte {
			if r.Method == http.MethodPut {
				d.mkdir(key)
			} else if d.isFolder(key) {
				w.Header().Set("X-Ms-Resource-Type", "directory")
			}
			return body
		})
	}
}

var (
	listedBlobs = regexp.MustCompile(`(?s)<Blobs>.*</Blobs>`)
	listedBlob  = regexp.MustCompile(`(?s)<Blob><Name>(.*?)</Name><Properties>(.*?)</Blob>`)
)

// relist rewrites a page of the flat store's.
func (d *dataLake) relist(body []byte, shallow bool) []byte {
	blobs := listedBlob.FindAllSubmatch(body, -1)
	slices.SortFunc(blobs, func(a, b [][]byte) int {
		return slices.CompareFunc(bytes.Split(a[1], []byte("/")), bytes.Split(b[1], []byte("/")), bytes.Compare)
	})
	entries := ""
	for _, blob := range blobs {
		element, name, kind := "Blob", string(blob[1]), "file"
		if d.isFolder(name) {
			if kind = "directory"; shallow {
				element, name = "BlobPrefix", name+"/"
			}
		}
		entries += "<" + element + "><Name>" + name + "</Name><Properties><ResourceType>" + kind + "</ResourceType>" + string(blob[2]) + "</" + element + ">"
	}
	return listedBlobs.ReplaceAllLiteral(body, []byte("<Blobs>"+entries+"</Blobs>"))
}
