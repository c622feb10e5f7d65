package guard

import (
	"context"
	"errors"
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

// trust returns what is known, and starts the probe if that is nothing.
func (g *Guard) trust() trust {
	if known := g.trusted.Load(); known != nil {
		return *known
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.probing == nil && g.trusted.Load() == nil && !time.Now().Before(g.nextProbe) {
		done := make(chan struct{})
		g.probing = done
		go func() {
			defer close(done)
			g.learn()
			g.mu.Lock()
			defer g.mu.Unlock()
			g.probing, g.nextProbe = nil, time.Now().Add(probeAgain)
		}()
	}
	return trust{}
}

// Close waits for the probe, so that its object is gone. Call it after the last
// write. It never fails, since no data is at stake.
func (g *Guard) Close() error {
	g.mu.Lock()
	done := g.probing
	g.mu.Unlock()
	if done != nil {
		<-done
	}
	if err := g.sweep(); err != nil {
		g.log.Warn("an empty object is left from probing the store's conditions; it is safe to delete", zap.Error(err))
	}
	return nil
}

func (g *Guard) learn() {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	known, err := g.probe(ctx)
	if swept := g.sweep(); backend.Retryable(swept) || backend.Retryable(err) || err != nil && ctx.Err() != nil {
		return // until a later write
	}
	g.trusted.Store(&known)
	if err != nil {
		g.log.Warn("cannot tell whether the store honours conditions, so each change is checked just before it is made", zap.Error(err))
	} else if ignored := known.ignored(); ignored != "" {
		g.log.Warn("the store does not honour every condition, so those changes are checked just before they are made; "+
			"a change by another client within that round trip can be lost", zap.String("url", g.URL("")), zap.String("ignored on", ignored))
	}
}

func (t trust) ignored() string {
	var names []string
	for _, request := range []struct {
		name    string
		trusted bool
	}{{"put", t.put}, {"copy", t.copy && t.source}, {"delete", t.delete}} {
		if !request.trusted {
			names = append(names, request.name)
		}
	}
	return strings.Join(names, ", ")
}

// probe sends each kind of request with a false condition. All write the same
// bytes, none, so those that get through do not disturb the others.
func (g *Guard) probe(ctx context.Context) (trust, error) {
	b, nothing := g.Backend, backend.Data{ReaderAt: strings.NewReader("")}
	write := func(replaces backend.Version) backend.Write {
		return backend.Write{Key: g.probeKey, Replaces: replaces, Props: backend.Props{Meta: backend.Metadata{"probe": "1"}}}
	}
	o, err := b.Put(ctx, write(backend.AnyVersion), nothing)
	if g.littered.Store(!errors.Is(err, backend.ErrDenied)); err != nil {
		return trust{}, err
	}
	// Some stores give the same bytes a new ETag, so a copy that tests its target
	// must put no condition on its source.
	stale, anyVersion := o, o
	stale.Version, anyVersion.Version = neverVersion, backend.AnyVersion

	var (
		group                                              errgroup.Group
		putNew, putOver, copyNew, copyOver, source, remove bool
	)
	try := func(honoured *bool, request func() (backend.Object, error)) {
		group.Go(func() error {
			_, err := request()
			if *honoured = errors.Is(err, backend.ErrChanged); backend.Retryable(err) || ctx.Err() != nil {
				return err
			}
			return nil
		})
	}
	try(&putNew, func() (backend.Object, error) { return b.Put(ctx, write(""), nothing) })
	try(&putOver, func() (backend.Object, error) { return b.Put(ctx, write(neverVersion), nothing) })
	try(&copyNew, func() (backend.Object, error) { return b.Copy(ctx, anyVersion, write("")) })
	try(&copyOver, func() (backend.Object, error) { return b.Copy(ctx, anyVersion, write(neverVersion)) })
	try(&source, func() (backend.Object, error) { return b.Copy(ctx, stale, write(backend.AnyVersion)) })
	if err := group.Wait(); err != nil {
		return trust{}, err
	}
	try(&remove, func() (backend.Object, error) { return o, b.Delete(ctx, g.probeKey, neverVersion) })
	err = group.Wait()
	return trust{put: putNew && putOver, copy: copyNew && copyOver, source: source, delete: remove}, err
}

func (g *Guard) sweep() error {
	if !g.littered.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	err := g.Backend.Delete(ctx, g.probeKey, "")
	g.littered.Store(err != nil)
	return err
}
