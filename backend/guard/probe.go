package guard

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/transport"
)

const (
	probeTimeout = 20 * time.Second
	// probeAgain is the wait after a probe that could not reach the store.
	probeAgain = time.Second
	// A few writes do not wait for the probe, and are checked instead. The rest of
	// a burst waits, up to burstWait, which saves a request for each.
	mostEarly = 16
	burstWait = time.Second
	// neverVersion has the shape of an ETag, and is no empty object's.
	neverVersion backend.Version = "0123456789abcdef0123456789abcdef"
)

// trust says which requests the store has been seen to refuse on a false condition.
type trust struct{ create, replace, copy, source, delete bool }

func (t trust) ignored() string {
	var names []string
	for _, request := range []struct {
		name    string
		trusted bool
	}{{"create", t.create}, {"overwrite", t.replace}, {"copy", t.copy && t.source}, {"delete", t.delete}} {
		if !request.trusted {
			names = append(names, request.name)
		}
	}
	return strings.Join(names, ", ")
}

// trust returns what is known, and starts the probe if that is nothing.
func (g *Guard) trust(ctx context.Context) trust {
	if g.trusted.Load() == nil {
		g.start(g.learn)
		if g.early.Add(1) > mostEarly {
			select {
			case <-g.firstProbe.Done():
			case <-time.After(burstWait):
			case <-ctx.Done():
			}
		}
	}
	return transport.Value(g.trusted.Load())
}

// start runs work in the background, unless other work is running.
func (g *Guard) start(work func()) {
	if g.working.TryLock() {
		go func() {
			defer g.working.Unlock()
			work()
		}()
	}
}

// Close waits for the probe, so that its objects are gone. Call it after the last
// write. It never fails, since no data is at stake.
func (g *Guard) Close() error {
	g.working.Lock()
	defer g.working.Unlock()
	if err := g.sweep(); err != nil {
		g.Log.Warn("an empty object may be left from probing the store's conditions; it is safe to delete", zap.Error(err))
	}
	return nil
}

func (g *Guard) learn() {
	if g.trusted.Load() != nil || time.Now().Before(g.nextProbe) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	known, err := g.probe(ctx)
	defer func() {
		g.endFirst()
		_ = g.sweep() // Close tries again, and reports
	}()
	if backend.Retryable(err) || err != nil && ctx.Err() != nil {
		g.Log.Debug("the probe of conditions got no answer", zap.Error(err))
		g.nextProbe = time.Now().Add(probeAgain)
		return
	}
	g.trusted.Store(&known)
	if err != nil {
		g.Log.Warn("cannot tell whether the store honours conditions, so each change is checked just before it is made", zap.Error(err))
	} else if ignored := known.ignored(); ignored != "" {
		g.Log.Warn("the store does not honour every condition, so those changes are checked just before they are made; "+
			"a change by another client within that round trip can be lost", zap.String("url", g.URL("")), zap.String("ignored on", ignored))
	}
}

// The probe's names: two that it makes, and two that it pretends to replace.
const (
	target     = "probe"
	doomed     = "probe-delete"
	absentPut  = "probe-put"
	absentCopy = "probe-copy"
)

// probe sends each kind of request with a false condition, all at once. They
// write the same bytes, none, so those that get through do not disturb the others.
func (g *Guard) probe(ctx context.Context) (known trust, err error) {
	if err := g.sweep(); err != nil {
		return known, err
	}
	if err := os.WriteFile(g.Note, nil, 0o600); err != nil {
		return known, err
	}
	write := func(name string, replaces backend.Version) backend.Write {
		return backend.Write{Key: g.Scratch + name, Replaces: replaces, Props: backend.Props{Meta: backend.Metadata{"probe": "1"}}}
	}
	put := func(name string, replaces backend.Version) func() error {
		return func() error {
			_, err := g.Backend.Put(ctx, write(name, replaces), backend.Data{ReaderAt: strings.NewReader("")})
			return err
		}
	}
	copyTo := func(from backend.Version, name string, replaces backend.Version) func() error {
		return func() error {
			_, err := g.Backend.Copy(ctx, backend.Object{Key: g.Scratch + target, Version: from}, write(name, replaces))
			return err
		}
	}
	var making, trying errgroup.Group
	making.Go(put(target, backend.AnyVersion))
	making.Go(put(doomed, backend.AnyVersion))
	if err := making.Wait(); errors.Is(err, backend.ErrDenied) {
		return known, errors.Join(err, os.Remove(g.Note))
	} else if err != nil {
		return known, err
	}

	var putOver, putAbsent, copyNew, copyOver, copyAbsent bool
	for honoured, request := range map[*bool]func() error{
		&known.create: put(target, ""),
		&putOver:      put(target, neverVersion),
		&putAbsent:    put(absentPut, neverVersion), // which MinIO long let through
		// Some stores give the same bytes a new ETag, so a copy that tests its target
		// must put no condition on its source.
		&copyNew:      copyTo(backend.AnyVersion, target, ""),
		&copyOver:     copyTo(backend.AnyVersion, target, neverVersion),
		&copyAbsent:   copyTo(backend.AnyVersion, absentCopy, neverVersion),
		&known.source: copyTo(neverVersion, target, backend.AnyVersion),
		&known.delete: func() error { return g.Backend.Delete(ctx, g.Scratch+doomed, neverVersion) },
	} {
		trying.Go(func() error {
			err := request()
			if *honoured = errors.Is(err, backend.ErrChanged); backend.Retryable(err) || ctx.Err() != nil {
				return err
			}
			return nil
		})
	}
	err = trying.Wait()
	known.replace, known.copy = putOver && putAbsent, copyNew && copyOver && copyAbsent
	return known, err
}

// sweep deletes the probe's objects, if the note says that there may be any.
func (g *Guard) sweep() error {
	if _, err := os.Stat(g.Note); err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	var deleting errgroup.Group
	for _, name := range []string{target, doomed, absentPut, absentCopy} {
		deleting.Go(func() error { return g.Backend.Delete(ctx, g.Scratch+name, "") })
	}
	if err := deleting.Wait(); err != nil {
		return err
	}
	return os.Remove(g.Note)
}
