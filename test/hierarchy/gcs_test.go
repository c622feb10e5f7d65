package hierarchy

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/objmount/objmount/test/harness"
)

// gcs keeps folders apart from objects. An object makes those above it, and
// they stay until each is deleted, empty, by a request of its own.
type gcs struct {
	*harness.Store
	mu    sync.Mutex
	known map[string]bool
}

func newGCS(s *harness.Store) namespace { return &gcs{Store: s, known: map[string]bool{}} }

func (g *gcs) mkdir(name string) {
	for _, folder := range above(name) {
		g.known[folder] = true
	}
}

func (g *gcs) folders() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.names()
}

func (g *gcs) names() []string {
	for _, key := range g.Bucket.Keys() {
		g.mkdir(key)
	}
	return slices.Sorted(maps.Keys(g.known))
}

func (g *gcs) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	folders := g.names()
	_, folder, aboutFolder := strings.Cut(r.URL.Path, "/folders/")
	inside := func(key string) bool { return strings.HasPrefix(key, folder) && key != folder }
	switch prefix := r.URL.Query().Get("prefix"); {
	case strings.HasSuffix(r.URL.Path, "/storageLayout"):
		_, _ = w.Write([]byte(`{"hierarchicalNamespace":{"enabled":true}}`))
	case aboutFolder && !g.known[folder]:
		w.WriteHeader(http.StatusNotFound)
	case aboutFolder && r.Method == http.MethodGet:
		_, _ = w.Write([]byte(`{"updateTime":"2026-01-01T00:00:00Z"}`))
	case aboutFolder && slices.ContainsFunc(append(folders, g.Bucket.Keys()...), inside):
		w.WriteHeader(http.StatusConflict)
	case aboutFolder:
		delete(g.known, folder)
		w.WriteHeader(http.StatusNoContent)
	case r.URL.Query().Has("includeFoldersAsPrefixes"):
		edited(g.Store, w, r, func(body []byte) []byte {
			var page map[string]any
			_ = json.Unmarshal(body, &page)
			page["prefixes"] = slices.DeleteFunc(folders, func(name string) bool {
				rest, below := strings.CutPrefix(name, prefix)
				return !below || strings.Count(rest, "/") != 1 || r.URL.Query().Has("pageToken")
			})
			body, _ = json.Marshal(page)
			return body
		})
	default:
		g.Store.ServeHTTP(w, r)
	}
}
