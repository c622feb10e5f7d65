// Package get downloads objects into a local folder.
package get

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/view"
	"github.com/objmount/objmount/fs/decompress"
	"github.com/objmount/objmount/prefetch"
)

// Options say where objects go, and how.
type Options struct {
	Folder    string
	Flatten   bool
	DryRun    bool
	KeepGoing bool // after a failure

	Decompress      bool
	Codec           *decompress.Codec // nil follows each name's extension
	DecompressLimit int64

	BlockSize int64 // of the largest request
	// Engine reads ahead for what has to be read in order: by a decoder, or for an MD5.
	Engine *prefetch.Engine
	// Report hears of every object once, from one goroutine at a time.
	Report func(Result)
}

// Outcome is what became of an object.
type Outcome string

// The outcomes.
const (
	Downloaded Outcome = "downloaded"
	Skipped    Outcome = "skipped"
	Failed     Outcome = "failed"
	Stopped    Outcome = "stopped" // after a failure or an interrupt
	Planned    Outcome = "planned" // by a dry run
)

// Result is one line of the report.
type Result struct {
	URL     string  `json:"url"`
	Path    string  `json:"path"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	Size    int64   `json:"-"`
	Err     error   `json:"-"`
}

// Job is one run over a list of objects.
type Job struct {
	Options
	items    []*item
	root     *os.Root // nil until Folder exists
	decoders chan struct{}
	blocks   *semaphore.Weighted
	reportMu sync.Mutex

	files, bytes           atomic.Int64 // finished so far
	totalFiles, totalBytes atomic.Int64
}

// item is an object on its way to a file.
type item struct {
	bucket   backend.Backend
	key      string
	version  backend.Version
	size     int64
	modified time.Time
	checksum backend.Checksum
	// confirmed says that the fields above come from the store, not from a file.
	confirmed bool

	path  string            // inside the folder
	codec *decompress.Codec // nil keeps the stored bytes

	outcome Outcome // empty while there is work to do
	reason  string
	err     error
}

func (it *item) confirm(obj backend.Object) {
	it.version, it.size, it.modified, it.checksum, it.confirmed = obj.Version, obj.Size, obj.Modified, obj.Checksum, true
}

func (it *item) skip(reason string) { it.outcome, it.reason = Skipped, reason }
func (it *item) fail(err error)     { it.outcome, it.reason, it.err = Failed, err.Error(), err }

// New returns a job with no objects.
func New(o Options) *Job {
	return &Job{Options: o, decoders: make(chan struct{}, 2*runtime.GOMAXPROCS(0)), blocks: semaphore.NewWeighted(parallelBlocks)}
}

// AddObject adds an object that b has just listed.
func (j *Job) AddObject(b backend.Backend, obj backend.Object) {
	it := &item{bucket: b, key: obj.Key}
	it.confirm(obj)
	j.items = append(j.items, it)
}

// AddEntry adds a line of a listing, whose Key the caller has set.
func (j *Job) AddEntry(b backend.Backend, e view.Entry) {
	j.items = append(j.items, &item{bucket: b, key: e.Key, version: e.Version, size: e.Size, modified: e.Modified})
}

// Len is the number of objects.
func (j *Job) Len() int { return len(j.items) }

// Progress is how far a job has come. The totals are zero until downloads begin.
type Progress struct{ Files, TotalFiles, Bytes, TotalBytes int64 }

// Progress may be called during Run.
func (j *Job) Progress() Progress {
	return Progress{j.files.Load(), j.totalFiles.Load(), j.bytes.Load(), j.totalBytes.Load()}
}

// Run downloads the objects. It returns an error only if it could not begin:
// the fate of each object goes to Report.
func (j *Job) Run(ctx context.Context) (err error) {
	if j.root, err = os.OpenRoot(j.Folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer func() {
		if j.root != nil {
			_ = j.root.Close() // it is only a folder's descriptor
		}
	}()
	j.choosePaths()
	j.each(ctx, func(*item) int64 { return minWeight }, j.check, func(*item) {})
	if err := j.makeRoom(); err != nil {
		return err
	}
	j.each(ctx, (*item).weight, j.download, j.report)
	return nil
}

// check decides whether it has to be downloaded.
func (j *Job) check(ctx context.Context, it *item) error {
	// A file's figures cannot be trusted to bound a download, and hold no checksum.
	if !it.confirmed && (it.version == "" || !j.upToDate(it)) {
		obj, err := view.Confirm(ctx, it.bucket, it.key, it.version)
		if err != nil {
			return err
		}
		if view.IsFolder(obj) {
			it.skip(folderReason)
			return nil
		}
		listed := it.modified
		if it.confirm(obj); listed.Truncate(time.Second).Equal(obj.Modified) {
			it.modified = listed // a listing's time can be finer than a stat's
		}
	}
	if j.upToDate(it) {
		it.skip("the file has the object's size and time")
	}
	return nil
}

func (j *Job) upToDate(it *item) bool {
	if j.root == nil || it.codec != nil {
		return false
	}
	info, err := j.root.Lstat(it.path)
	return err == nil && info.Mode().IsRegular() && info.Size() == it.size && info.ModTime().Equal(it.modified)
}

// makeRoom checks that the downloads fit, and creates the folder.
func (j *Job) makeRoom() (err error) {
	var wanted []*item
	for _, it := range j.items {
		if it.outcome == Failed && !j.KeepGoing {
			break
		}
		if it.outcome == "" {
			wanted = append(wanted, it)
			j.totalFiles.Add(1)
			j.totalBytes.Add(max(it.size, 0))
		}
	}
	if err := j.checkSpace(wanted); err != nil || j.DryRun || j.root != nil {
		return err
	}
	if err := os.MkdirAll(j.Folder, 0o777); err != nil {
		return fmt.Errorf("make the folder: %w", err)
	}
	j.root, err = os.OpenRoot(j.Folder)
	return err
}

func (j *Job) report(it *item) {
	result := Result{URL: it.bucket.URL(it.key), Path: j.localPath(it), Outcome: it.outcome, Reason: it.reason, Size: it.size, Err: it.err}
	if it.outcome == "" {
		result.Outcome, result.Reason = Stopped, "the run ended before it was downloaded"
	}
	j.reportMu.Lock()
	defer j.reportMu.Unlock()
	j.Report(result)
}
