package get

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/objmount/objmount/fs/decompress"
)

const folderReason = "it is a folder, not a file"

// choosePaths gives each item a path that no other has, or an outcome.
func (j *Job) choosePaths() {
	owners := make(map[string]*item, len(j.items))
	folders := map[string]bool{}
	for i, it := range j.items {
		if it.key == "" || strings.HasSuffix(it.key, "/") {
			it.skip(folderReason)
			continue
		}
		name := it.key
		if j.Flatten {
			name = strconv.Itoa(i+1) + "/" + path.Base(it.key)
		}
		if slices.Contains(strings.Split(name, "/"), "..") || path.Base(name) == "." {
			it.fail(fmt.Errorf("%s: a key with such dots has no place inside the folder", it.bucket.URL(it.key)))
			continue
		}
		it.path = path.Clean("./" + name)
		switch owner := owners[it.path]; {
		case owner == nil:
			owners[it.path] = it
		case owner.bucket == it.bucket && owner.key == it.key && owner.version == it.version:
			it.skip("it is listed twice")
		default:
			it.fail(fmt.Errorf("%s: its path is that of %s too; --flatten keeps both", it.bucket.URL(it.key), owner.bucket.URL(owner.key)))
		}
		for folder := path.Dir(it.path); folder != "." && !folders[folder]; folder = path.Dir(folder) {
			folders[folder] = true
		}
	}
	for _, it := range j.items {
		if it.outcome != "" {
			continue
		}
		if j.Decompress {
			j.chooseCodec(it, func(plain string) bool { return owners[plain] != nil || folders[plain] })
			owners[it.path] = it
		}
		if folders[it.path] {
			it.fail(fmt.Errorf("%s: other keys need its name for a folder; --flatten keeps them all", it.bucket.URL(it.key)))
		}
	}
}

// chooseCodec decodes it unless its decoded name is taken.
func (j *Job) chooseCodec(it *item, taken func(string) bool) {
	plain, codec := decompress.Split(it.path)
	if plain != it.path && taken(plain) {
		it.reason = "kept compressed, since another object is " + plain
		return
	}
	it.path, it.codec = plain, cmp.Or(j.Codec, codec)
}

func (j *Job) localPath(it *item) string {
	if it.path == "" {
		return ""
	}
	return filepath.Join(j.Folder, it.path)
}

// checkSpace refuses downloads that cannot fit. A file that is replaced gives
// its room back, though only once its successor is whole.
func (j *Job) checkSpace(items []*item) error {
	var disk unix.Statfs_t
	folder := j.Folder
	err := unix.Statfs(folder, &disk)
	for errors.Is(err, fs.ErrNotExist) && folder != filepath.Dir(folder) {
		folder = filepath.Dir(folder)
		err = unix.Statfs(folder, &disk)
	}
	if err != nil || disk.Blocks == 0 {
		return nil // some file systems do not say
	}
	free := disk.Bavail * uint64(disk.Bsize)
	var needed, freed, largest uint64
	for _, it := range items {
		needed, largest = needed+uint64(max(it.size, 0)), max(largest, uint64(max(it.size, 0)))
	}
	if needed > free && j.root != nil {
		for _, it := range items {
			if old, err := j.root.Lstat(it.path); err == nil {
				freed += uint64(old.Size())
			}
		}
		needed = max(needed-min(needed, freed), largest)
	}
	if needed > free {
		return fmt.Errorf("%w: the download needs %s, and %s has %s free; make room or select less",
			unix.ENOSPC, humanize.IBytes(needed), folder, humanize.IBytes(free))
	}
	return nil
}
