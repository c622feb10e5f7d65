// Package retry is the one layer that repeats requests. It backs off, resumes
// cut downloads, finds out what became of writes whose answers were lost,
// narrows concurrency when the store throttles, and hedges slow reads.
package retry

import (
	"context"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// Layer holds what all buckets of a mount share.
type Layer struct {
	opts    Options
	log     *stormLog
	gate    gate
	hedging hedging

	retries, resumes, recovered, gaveUp atomic.Int64
}

// New returns a layer with options that pass Validate.
func New(o Options, log *zap.Logger) *Layer {
	return &Layer{opts: o, log: &stormLog{log: log}, gate: gate{log: log}}
}

// Stats counts what the layer has done.
type Stats struct {
	Retries     int64 `json:"retries"`
	Resumes     int64 `json:"resumed_downloads"`
	LostAnswers int64 `json:"lost_answers"` // writes found to have worked
	GaveUp      int64 `json:"gave_up"`
	Hedges      int64 `json:"hedges"`
	HedgesWon   int64 `json:"hedges_won"`
	// Concurrency is the limit that throttling has set; 0 is none.
	Concurrency int `json:"concurrency_limit"`
}

// Stats never waits for a request.
func (l *Layer) Stats() Stats {
	return Stats{
		Retries:     l.retries.Load(),
		Resumes:     l.resumes.Load(),
		LostAnswers: l.recovered.Load(),
		GaveUp:      l.gaveUp.Load(),
		Hedges:      l.hedging.sent.Load(),
		HedgesWon:   l.hedging.won.Load(),
		Concurrency: l.gate.width(),
	}
}

// Backend decorates one bucket.
func (l *Layer) Backend(b backend.Backend) backend.Backend { return &bucket{l, b} }

// Account decorates the listing of buckets, and every bucket.
func (l *Layer) Account(a backend.Account) backend.Account { return account{l, a} }

type account struct {
	layer *Layer
	inner backend.Account
}

func (a account) Bucket(name string) backend.Backend { return a.layer.Backend(a.inner.Bucket(name)) }

func (a account) Buckets(ctx context.Context) ([]string, error) {
	r := a.layer.request("list", func(string) string { return "the account's buckets" }, "")
	return do(ctx, r, func(t *attempt) ([]string, error) { return a.inner.Buckets(t.ctx) })
}

type bucket struct {
	layer *Layer
	inner backend.Backend
}

func (b *bucket) Traits() backend.Traits { return b.inner.Traits() }
func (b *bucket) URL(key string) string  { return b.inner.URL(key) }

func (b *bucket) request(action, key string) *request { return b.layer.request(action, b.URL, key) }

func (b *bucket) Stat(ctx context.Context, key string) (backend.Object, error) {
	r := b.request("stat", key)
	r.peers = statPeers
	return do(ctx, r, func(t *attempt) (backend.Object, error) { return b.inner.Stat(t.ctx, key) })
}

func (b *bucket) List(ctx context.Context, q backend.Query) (backend.Page, error) {
	r := b.request("list", q.Prefix)
	r.peers = pagePeers
	if q.Limit > 0 && q.Limit <= probeEntries {
		r.peers = probePeers
	}
	return do(ctx, r, func(t *attempt) (backend.Page, error) { return b.inner.List(t.ctx, q) })
}
