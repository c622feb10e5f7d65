package retry

import (
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"
)

// Options say how hard a request is tried. Start from Defaults.
type Options struct {
	// MaxAttempts includes the first; 0 is unlimited.
	MaxAttempts int

	// Delay follows the first failure, and grows to MaxDelay. Jitter only shortens it.
	Delay           time.Duration
	DelayMultiplier float64
	MaxDelay        time.Duration

	// TotalTimeout bounds a request with its retries.
	TotalTimeout time.Duration

	// AttemptTimeout ends a first attempt that has not moved for this long. It
	// grows to MaxAttemptTimeout, which is raised to it if lower.
	AttemptTimeout           time.Duration
	AttemptTimeoutMultiplier float64
	MaxAttemptTimeout        time.Duration

	// ConnectTimeout and ReadTimeout are the transport's, which applies them; 0
	// is none. Here they are logged, and the watchdog derives its limits from them.
	ConnectTimeout, ReadTimeout time.Duration

	// RetryUnsafeWrites repeats unconditional writes whose outcome is unknown,
	// at the risk of undoing what another client did in between.
	RetryUnsafeWrites bool

	// Hedge sends a second request for a read, stat or listing that is far
	// slower than its recent peers.
	Hedge bool
}

// Defaults returns the settings of a mount that is given no options.
func Defaults() Options {
	return Options{
		MaxAttempts:              6,
		Delay:                    time.Second,
		DelayMultiplier:          2,
		MaxDelay:                 32 * time.Second,
		TotalTimeout:             50 * time.Minute,
		AttemptTimeout:           50 * time.Second,
		AttemptTimeoutMultiplier: 1,
		MaxAttemptTimeout:        50 * time.Second,
		ConnectTimeout:           20 * time.Second,
		ReadTimeout:              20 * time.Second,
		Hedge:                    true,
	}
}

// Validate refuses settings that make no sense, naming the flag to change.
func (o Options) Validate() error {
	for _, rule := range []struct {
		holds   bool
		problem string
	}{
		{o.MaxAttempts >= 0, "--max-attempts must be at least 1, or 0 for unlimited"},
		{o.Delay > 0, "--retry-delay must be above zero, as in 1s"},
		{o.DelayMultiplier >= 1, "--retry-multiplier must be at least 1"},
		{o.MaxDelay > 0, "--max-retry-delay must be above zero, as in 32s"},
		{o.TotalTimeout > 0, "--total-timeout must be above zero, as in 50m"},
		{o.AttemptTimeout > 0, "--attempt-timeout must be above zero, as in 50s"},
		{o.AttemptTimeoutMultiplier >= 1, "--attempt-timeout-multiplier must be at least 1"},
		{o.MaxAttemptTimeout >= 0, "--max-attempt-timeout must not be negative"},
		{o.ConnectTimeout >= 0, "--connect-timeout must be above zero, or 0 for none"},
		{o.ReadTimeout >= 0, "--read-timeout must be above zero, or 0 for none"},
	} {
		if !rule.holds {
			return errors.New(rule.problem)
		}
	}
	return nil
}

// DelayAfter is the longest wait after that many failures in a row, from 1.
func (o Options) DelayAfter(failures int) time.Duration {
	return grow(o.Delay, o.DelayMultiplier, failures-1, o.MaxDelay)
}

func (o Options) timeoutAfter(failures int) time.Duration {
	return grow(o.AttemptTimeout, o.AttemptTimeoutMultiplier, failures, max(o.AttemptTimeout, o.MaxAttemptTimeout))
}

func (o Options) timeoutFields(attempt time.Duration) []zap.Field {
	return []zap.Field{
		zap.Duration("connect_timeout", o.ConnectTimeout),
		zap.Duration("read_timeout", o.ReadTimeout),
		zap.Duration("attempt_timeout", attempt),
		zap.Duration("total_timeout", o.TotalTimeout),
	}
}

func grow(first time.Duration, multiplier float64, steps int, most time.Duration) time.Duration {
	if grown := float64(first) * math.Pow(multiplier, float64(steps)); grown < float64(most) {
		return time.Duration(grown)
	}
	return most
}

// jitter takes up to half off, so that requests which failed together part ways.
func jitter(d time.Duration) time.Duration { return d - rand.N(d/2+1) }
