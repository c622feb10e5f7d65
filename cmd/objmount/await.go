package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/retry"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/systemd"
)

// fstabWait and one more attempt fit into the 90 s that systemd gives a mount unit.
const fstabWait = 30 * time.Second

// startDelays are shorter than a request's, since someone is waiting to start.
var startDelays = retry.Options{Delay: 250 * time.Millisecond, DelayMultiplier: 2, MaxDelay: 4 * time.Second}

// awaitStore returns once the source can be listed. It comes before the state
// folder is touched, so that a typo leaves nothing behind, and recovered uploads
// do not spend their attempts on a network that is not up yet.
func (m *mount) awaitStore(ctx context.Context) error {
	if err := m.network.retry.Validate(); err != nil {
		return option.Usagef("%w", err)
	}
	account, err := m.provider(m.source.Cloud())
	if err != nil {
		return err
	}
	return m.await(ctx, func(ctx context.Context) error { return m.probe(ctx, account) })
}

// await repeats probe for as long as the way of starting allows.
func (m *mount) await(ctx context.Context, probe func(context.Context) error) error {
	m.notifier.Waiting("connecting to "+m.source.String(), m.network.retry.AttemptTimeout)
	began := time.Now()
	for failures := 1; ; failures++ {
		err := probe(ctx)
		if !backend.Retryable(err) {
			return err
		}
		if !m.keepsWaiting(failures, time.Since(began)) {
			if m.request != nil && systemd.InMountUnit() {
				// systemd never starts a failed mount unit again, and a mount outlives outages.
				m.log.Warn("the store does not answer yet; mounting all the same", zap.Error(err))
				m.storeIsAway = true
				return nil
			}
			return fmt.Errorf("%w; giving up after %s (--wait keeps trying)", err, time.Since(began).Round(time.Second))
		}
		if m.notifier != nil && failures&(failures-1) == 0 { // ever more seldom
			m.log.Warn("waiting for the store", zap.Error(err))
		}
		delay := startDelays.DelayAfter(failures)
		m.notifier.Waiting("waiting for the store: "+err.Error(), delay+m.network.retry.AttemptTimeout)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
}

func (m *mount) keepsWaiting(failures int, spent time.Duration) bool {
	o := m.network.retry
	switch {
	case m.parsed.Given("wait"):
		return spent < m.mounting.wait
	case m.notifier != nil:
		return true
	case m.request != nil:
		return spent < fstabWait
	}
	// A few slow failures say as much as all the quick ones.
	return o.MaxAttempts == 0 || failures < o.MaxAttempts && spent < fstabWait
}

// probe sends one request that needs the bucket and the credentials to be right.
func (m *mount) probe(ctx context.Context, account backend.Account) (err error) {
	attempt, cancel := context.WithTimeout(ctx, m.network.retry.AttemptTimeout)
	defer cancel()
	if m.source.Bucket == "" {
		_, err = account.Buckets(attempt)
	} else {
		_, err = account.Bucket(m.source.Bucket).List(attempt, backend.Query{Prefix: m.source.Folder(), Shallow: true, Limit: 1})
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && attempt.Err() != nil:
		return &backend.Error{Kind: backend.ErrUnavailable, URL: m.source.String(), Reason: "check the network and --endpoint"}
	case errors.Is(err, backend.ErrDenied) && m.parsed.Given("from"):
		return nil // a view of a listing only reads objects
	}
	return err
}
