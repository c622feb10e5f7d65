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
)

const (
	probeTimeout = 20 * time.Second
	// probeAgain is the wait after a probe that could not reach the store.
	probeAgain = time.Second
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
func (g *Guard) trust() trust {
	if known := g.trusted.Load(); known != nil {
		return *known
	}
	g.start(g.learn)
	return trust{}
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
	if swept := g.sweep(); backend.Retryable(swept) || backend.Retryable(err) || err != nil && ctx.Err() != nil {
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

// keys are the probe's: one that it makes, and one that it pretends to replace.
func (g *Guard) keys() (present, absent string) {
	return g.Scratch + "probe", g.Scratch + "probe-absent"
}

// probe sends each kind of request with a false condition. All write the same
// bytes, none, so those that get through do not disturb the others.
func (g *Guard) probe(ctx context.Context) (trust, error) {
	if err := g.sweep(); err != nil {
		return trust{}, err
	}
	if err := os.WriteFile(g.Note, nil, 0o600); err != nil {
		return trust{}, err
	}
	present, absent := g.keys()
	write := func(key string, replaces backend.Version) backend.Write {
		return backend.Write{Key: key, Replaces: replaces, Props: backend.Props{Meta: backend.Metadata{"probe": "1"}}}
	}
	nothing := backend.Data{ReaderAt: strings.NewReader("")}
	o, err := g.Backend.Put(ctx, write(present, backend.AnyVersion), nothing)
	if errors.Is(err, backend.ErrDenied) {
		return trust{}, errors.Join(err, os.Remove(g.Note))
	} else if err != nil {
		return trust{}, err
	}

	var group errgroup.Group
	try := func(honoured *bool, request func() error) {
		group.Go(func() error {
			err := request()
			if *honoured = errors.Is(err, backend.ErrChanged); backend.Retryable(err) || ctx.Err() != nil {
				return err
			}
			return nil
		})
	}
	tryPut := func(honoured *bool, w backend.Write) {
		try(honoured, func() error { _, err := g.Backend.Put(ctx, w, nothing); return err })
	}
	tryCopy := func(honoured *bool, from backend.Version, w backend.Write) {
		try(honoured, func() error {
			_, err := g.Backend.Copy(ctx, backend.Object{Key: present, Version: from, Props: o.Props}, w)
			return err
		})
	}
	var (
		known                                             trust
		putOver, putAbsent, copyNew, copyOver, copyAbsent bool
	)
	tryPut(&known.create, write(present, ""))
	tryPut(&putOver, write(present, neverVersion))
	tryPut(&putAbsent, write(absent, neverVersion)) // which MinIO long let through
	// Some stores give the same bytes a new ETag, so a copy that tests its target
	// must put no condition on its source.
	tryCopy(&copyNew, backend.AnyVersion, write(present, ""))
	tryCopy(&copyOver, backend.AnyVersion, write(present, neverVersion))
	tryCopy(&known.source, neverVersion, write(present, backend.AnyVersion))
	if err := group.Wait(); err != nil {
		return trust{}, err
	}
	if putAbsent && copyOver {
		tryCopy(&copyAbsent, backend.AnyVersion, write(absent, neverVersion))
		if err := group.Wait(); err != nil {
			return trust{}, err
		}
	}
	try(&known.delete, func() error { return g.Backend.Delete(ctx, present, neverVersion) })
	known.replace, known.copy = putOver && putAbsent, copyNew && copyAbsent
	err = group.Wait()
	return known, err
}

// sweep deletes the probe's objects, if the note says that there may be any.
func (g *Guard) sweep() error {
	if _, err := os.Stat(g.Note); err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	present, absent := g.keys()
	if err := errors.Join(g.Backend.Delete(ctx, present, ""), g.Backend.Delete(ctx, absent, "")); err != nil {
		return err
	}
	return os.Remove(g.Note)
}
