package cache

import (
	"maps"
	"strings"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/posix"
)

const (
	// maxVoids is how many changes a folder notes by name before all of it counts as changed.
	maxVoids = 4096
	// witnesses is how many names are looked at for a sign that a changed folder still exists.
	witnesses = 32
)

// isShown reports whether key is a file or folder of the mount.
func (c *Cache) isShown(key string) bool {
	rest, ok := strings.CutPrefix(key, c.Prefix)
	top, _, _ := strings.Cut(rest, "/")
	if !ok || top == backend.ReservedFolder {
		return false
	}
	for name := range strings.SplitSeq(strings.TrimSuffix(rest, "/"), "/") {
		if !IsName(name) {
			return false
		}
	}
	return true
}

// RootMarkerKey is the key of the mounted folder's marker. It is always under the
// prefix, which may be all that the credentials reach.
func (c *Cache) RootMarkerKey() string {
	if c.Prefix != "" && c.traits.Cloud != backend.Azure {
		return c.Prefix
	}
	return posix.MarkerKey(c.traits.Cloud, c.Prefix+backend.ReservedFolder+"/")
}

// markerKey is the key of the marker that the folder's record keeps.
func (f *Folder) markerKey() string {
	if f.prefix == f.cache.Prefix {
		return f.cache.RootMarkerKey()
	}
	return f.prefix
}

// markedBy returns the record of the folder whose own marker has that key, if any.
func (c *Cache) markedBy(key string) *Folder {
	if key == c.RootMarkerKey() {
		return c.changing(c.Prefix, true)
	}
	if strings.HasSuffix(key, "/") {
		return c.changing(key, true)
	}
	return nil
}

func (f *Folder) locked(change func()) {
	if f != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		change()
	}
}

// setOwn records this mount's change. News of another's that came while it was
// under way still counts, since nothing tells which of the two was later.
func (f *Folder) setOwn(e Entry, at instant) {
	s := single{Entry: e, at: at}
	if old := f.newest(e.Name); old.voided > old.at {
		s.voided = f.cache.now()
	}
	f.setSingle(s)
}

// Stored records an object that this mount wrote. ino is its inode number, or 0.
func (c *Cache) Stored(o backend.Object, ino uint64) {
	now, described := c.now(), o.Complete || c.traits.ListsMetadata
	c.complete.put(o, now)
	marked := c.markedBy(o.Key)
	marked.locked(func() {
		marked.noteMarker(EntryOf("", o, described), now)
		marked.retain()
	})
	if !c.isShown(o.Key) {
		return
	}
	prefix, _ := Split(o.Key)
	f, e := c.changing(prefix, true), EntryOf(prefix, o, described)
	f.locked(func() {
		old := f.newest(e.Name)
		if e.Ino = ino; ino == 0 && old.Kind == e.Kind {
			e.Ino = old.Ino
		}
		if e.Kind == Subfolder {
			e.Markers |= old.Markers
		}
		f.number(&e, Entry{})
		f.setOwn(e, now)
		f.noteAttrs(e)
	})
	// The folders above it exist now, whatever was known, though their markers have yet to be read.
	for known := false; !known && len(prefix) > len(c.Prefix); {
		var name string
		prefix, name = Split(prefix)
		above := c.changing(prefix, false)
		above.locked(func() {
			if known = above.newest(name).Kind == Subfolder; !known {
				above.setSingle(single{Entry: Entry{Name: name, Kind: Subfolder, Ino: c.NextIno()}, at: now, voided: c.now()})
			}
		})
	}
}

// Removed records that this mount deleted an object. Deleting a marker leaves its
// folder: see RemovedFolder.
func (c *Cache) Removed(key string) {
	now := c.now()
	marked := c.markedBy(key)
	marked.locked(func() { marked.noteMarker(Entry{}, now) })
	if !c.isShown(key) || marked != nil {
		return
	}
	prefix, name := Split(key)
	f := c.changing(prefix, true)
	f.locked(func() {
		if f.newest(name).Kind != Subfolder {
			f.setOwn(Entry{Name: name}, now)
		}
	})
}

// AddedFolder records that this mount has just made a folder, which is thus empty.
func (c *Cache) AddedFolder(prefix string) {
	// With write-back, an entry may be stored ahead of the marker, and must find its folder known.
	outside, name := Split(prefix)
	above := c.changing(outside, true)
	above.locked(func() {
		if above.newest(name).Kind != Subfolder {
			above.setOwn(Entry{Name: name, Kind: Subfolder, Ino: c.NextIno()}, c.now())
		}
	})
	f := c.changing(prefix, true)
	f.locked(func() {
		if f.current(f.horizon()) == nil && len(f.singles) == 0 {
			marker := f.marker
			f.install(backend.Page{}, c.now())
			if marker.at != 0 {
				f.marker = marker
			}
		}
	})
}

// RemovedFolder records that this mount has emptied and removed a folder.
func (c *Cache) RemovedFolder(prefix string) {
	above, name := Split(prefix)
	f := c.changing(above, true)
	f.locked(func() { f.setSingle(single{Entry: Entry{Name: name}, at: c.now()}) })
}

// Renumber gives the entry at key the inode number that it had under another name.
func (c *Cache) Renumber(key string, ino uint64) {
	prefix, name := Split(key)
	f := c.changing(prefix, false)
	f.locked(func() {
		if s := f.newest(name); s.Kind != Missing && s.Ino != ino {
			s.Ino = ino
			f.setSingle(s)
		}
	})
}

// ChangedTree voids what is known of the folder with that prefix, and all below it.
func (c *Cache) ChangedTree(prefix string) {
	var below []*Folder
	c.mu.Lock()
	for other, f := range c.folders {
		if strings.HasPrefix(other, prefix) {
			below = append(below, f.Value())
		}
	}
	c.mu.Unlock()
	for _, f := range below {
		f.locked(func() { f.floor = c.now() })
	}
}

// Changed voids what is known of key, and of the folders that may have come or gone with it.
func (c *Cache) Changed(key string) {
	marked := c.markedBy(key)
	marked.locked(func() { marked.marker = single{} })
	if !c.isShown(key) {
		return
	}
	for key = strings.TrimSuffix(key, posix.HadoopSuffix); len(key) > len(c.Prefix); {
		prefix, name := Split(key)
		f := c.changing(prefix, false)
		f.locked(func() { f.void(name) })
		if f != nil && f.knowsAmong(witnesses, func(Entry) bool { return true }) {
			return
		}
		key = prefix
	}
}

func (f *Folder) void(name string) {
	if f.voids++; f.voids > maxVoids {
		f.floor, f.voids = f.cache.now(), 0
		maps.DeleteFunc(f.singles, func(_ string, s single) bool { return s.voided > s.at })
	}
	s := f.newest(name)
	s.Name, s.voided = name, f.cache.now()
	f.setSingle(s)
}
