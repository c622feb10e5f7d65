package pubsubfs

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
)

// scratch makes temporary subscriptions, and notes each in a folder so that the
// run after a crash can delete it. Failing that, they expire in a day.
type scratch struct {
	client    *Client
	dir       string
	log       *zap.Logger
	leftovers []os.DirEntry
}

func newScratch(client *Client, dir string, log *zap.Logger) *scratch {
	leftovers, _ := os.ReadDir(dir) // none before the first use
	return &scratch{client, dir, log, leftovers}
}

func (s *scratch) subscription(name, topic Name) *subscription {
	return &subscription{client: s.client, log: s.log.With(zap.Stringer("topic", topic)), name: name, topic: topic, origin: temporary, expiry: day}
}

// add names a new subscription in project. Its first feed creates it.
func (s *scratch) add(purpose, project string, topic Name) *subscription {
	name := Name{project, "objmount-" + purpose + "-" + strings.ToLower(rand.Text())}
	if err := errors.Join(os.MkdirAll(s.dir, 0o700), os.WriteFile(filepath.Join(s.dir, name.ID), []byte(project), 0o600)); err != nil {
		s.log.Warn("after a crash, a temporary subscription will stay for a day", zap.Error(err))
	}
	return s.subscription(name, topic)
}

func (s *scratch) remove(ctx context.Context, sub *subscription) {
	err := within(ctx, closeLimit, sub.consuming(), sub.delete)
	if backend.Retryable(err) || ctx.Err() != nil {
		s.log.Warn("a temporary subscription stays until the next mount, or for a day", zap.Error(err))
		return
	}
	_ = os.Remove(filepath.Join(s.dir, sub.name.ID)) // a note that stays costs one request later
}

// sweep deletes what earlier runs left.
func (s *scratch) sweep(ctx context.Context) {
	for _, note := range s.leftovers {
		if project, err := os.ReadFile(filepath.Join(s.dir, note.Name())); err == nil && ctx.Err() == nil {
			s.remove(ctx, s.subscription(Name{string(project), note.Name()}, Name{}))
		}
	}
}
