package upload

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/objmount/objmount/backend"
)

// The most that origins remember of synced files: each, and in all.
const (
	maxCachedFile  = 16 << 20
	maxCachedBytes = 64 << 20
)

// delete makes c, and settles it unless it fails.
func (s *Store) delete(ctx context.Context, c *change) error {
	if err := s.preserve(ctx, c.slot, c); err != nil {
		return err
	}
	s.mu.Lock()
	key, version, lenient := c.slot.key, c.slot.stored.Version, c.renamed || c.doubtful
	s.mu.Unlock()
	if version != "" {
		switch err := s.bucket.Delete(ctx, key, version); {
		case err == nil:
			s.notifyRemoved(key)
		case !lenient || !errors.Is(err, backend.ErrChanged):
			return err
		case s.options.Failed != nil:
			s.options.Failed(key) // our version is gone, and another client has used the name
		}
	}
	s.mu.Lock()
	defer s.unlock()
	c.slot.stored = backend.Object{}
	delete(s.missing, key)
	s.settle(c, nil)
	return nil
}

func (s *Store) notifyRemoved(key string) {
	if s.options.Removed != nil {
		s.options.Removed(key)
	}
}

func (s *Store) notifyStored(obj backend.Object) {
	if s.options.Stored != nil {
		s.options.Stored(obj)
	}
}

// outcome is what one step of a put achieved.
type outcome struct {
	object    backend.Object
	staleMeta bool   // the object has the bytes, but maybe not the metadata
	bytes     []byte // to remember
}

// put makes c, and settles it unless it fails.
func (s *Store) put(ctx context.Context, c *change) error {
	if err := s.resolveDoubts(ctx, c); err != nil {
		return err
	}
	for {
		if err := s.preserve(ctx, c.slot, c); err != nil {
			return err
		}
		out, err := s.publish(ctx, c)
		if errors.Is(err, backend.ErrChanged) {
			out, err = s.reconcile(ctx, c, err)
		}
		if err != nil {
			return err
		}
		if out.staleMeta {
			s.proceed(c, c, out.object)
			continue
		}
		s.notifyStored(out.object)
		s.mu.Lock()
		s.succeed(c, out.object)
		if o := s.origins[idOf(out.object)]; o != nil && o.bytes == nil {
			o.bytes = out.bytes
			s.cached += int64(len(out.bytes))
		}
		s.unlock()
		return nil
	}
}

// proceed notes that obj holds the revision of made, and readies c to go on from there.
func (s *Store) proceed(c, made *change, obj backend.Object) {
	s.notifyStored(obj)
	s.mu.Lock()
	defer s.unlock()
	s.advance(made, obj)
	if made == c {
		c.dropTransfer()
		c.token = newName()
	} else if made.slot.key == c.slot.key {
		c.slot.stored = obj
	}
	s.record(c.file.changes...)
	c.file.collect()
}

// resolveDoubts finds out whether an attempt that got no answer worked, and
// checks spools that have been through a crash.
func (s *Store) resolveDoubts(ctx context.Context, c *change) error {
	s.mu.Lock()
	var suspects []*change
	if earlier := c.file.doubtful; earlier != nil && earlier.slot.key == c.slot.key {
		suspects = append(suspects, earlier)
	}
	if c.doubtful {
		suspects = append(suspects, c)
	}
	s.mu.Unlock()
	for _, suspect := range suspects {
		obj, landed, err := s.landed(ctx, suspect)
		if err != nil {
			return err
		}
		if landed {
			s.proceed(c, suspect, obj)
		}
	}
	s.mu.Lock()
	c.file.doubtful = nil
	if !c.recovered {
		s.mu.Unlock()
		return nil
	}
	sealed := map[*spool][]run{}
	for _, e := range c.revision.content.all() {
		if p, ok := e.src.(*spool); ok {
			sealed[p] = p.sealed
		}
	}
	s.mu.Unlock()
	for p, runs := range sealed {
		if err := p.verify(runs); err != nil {
			return err
		}
	}
	c.recovered = false
	return nil
}

// job is a change as it stands, for use without the lock.
type job struct {
	write    backend.Write
	token    string
	base     backend.Object
	meta     backend.Metadata
	size     int64
	copyOf   backend.Object // holds exactly the revision's bytes, if it has a Version
	sameData bool           // copyOf is base
}

func (s *Store) describe(c *change) job {
	s.mu.Lock()
	defer s.mu.Unlock()
	content := c.revision.content
	j := job{
		write: backend.Write{Key: c.slot.key, Replaces: c.slot.stored.Version},
		token: c.token, base: c.file.base, meta: c.revision.meta, size: content.size,
	}
	if o := content.whole(); o != nil {
		j.copyOf = o.object
	} else if j.size == 0 && j.base.Size == 0 && (j.base.Key != j.write.Key || j.meta != nil) {
		j.copyOf = j.base
	}
	j.sameData = j.copyOf.Version != "" && idOf(j.copyOf) == idOf(j.base)
	return j
}

// publish stores c's revision by the cheapest means that the store offers.
func (s *Store) publish(ctx context.Context, c *change) (out outcome, err error) {
	j := s.describe(c)
	renamed := j.sameData && j.base.Key != j.write.Key
	// A plain rename needs no Stat.
	if !renamed || j.meta != nil || guessType(j.base.Key) != guessType(j.write.Key) {
		if j.base, err = c.file.completeBase(ctx); err != nil {
			return out, err
		}
	}
	j.write.Props = propsFor(j.base, j.write.Key, j.meta, j.token)
	sameProps := sameMeta(j.write.Props.Meta, j.base.Meta) && (!j.base.Complete || j.write.Props.ContentType == j.base.ContentType)

	err = backend.ErrUnsupported
	switch inPlace := j.sameData && !renamed && j.write.Replaces == j.base.Version; {
	case inPlace && sameProps:
		if j.size > 0 || c.doubtful {
			return outcome{object: j.base}, nil
		}
	case inPlace:
		out.object, err = s.bucket.Update(ctx, j.base, j.write.Props.Meta)
	case renamed && sameProps:
		out.object, err = s.move(ctx, c, j)
	case j.copyOf.Version != "" && j.size <= s.traits.MaxCopySize:
		out.object, err = s.bucket.Copy(ctx, j.copyOf, j.write)
	}
	if !errors.Is(err, backend.ErrUnsupported) {
		return out, err
	}
	if j.base, err = c.file.completeBase(ctx); err != nil {
		return out, err
	}
	j.write.Props = propsFor(j.base, j.write.Key, j.meta, j.token)
	return s.sendBytes(ctx, c, j.write)
}

// move renames an object with its properties: atomically if the store can, or
// else by a copy, which the change that vacates the old name follows.
func (s *Store) move(ctx context.Context, c *change, j job) (backend.Object, error) {
	s.mu.Lock()
	d := c.vacates
	alone := d != nil && !d.settled && d.slot.changes[0] == d && idOf(d.slot.stored) == idOf(j.base) &&
		!slices.ContainsFunc(d.waits, func(x *change) bool { return x != c && !x.settled })
	if o := s.origins[idOf(j.base)]; alone && o != nil {
		alone = !o.outlives(c)
	}
	s.mu.Unlock()
	if alone {
		obj, err := s.bucket.Move(ctx, j.base, j.write.Key, j.write.Replaces)
		if err == nil {
			s.notifyRemoved(j.base.Key)
			s.mu.Lock()
			d.slot.stored = backend.Object{}
			s.mu.Unlock()
		}
		if !errors.Is(err, backend.ErrUnsupported) {
			return obj, err
		}
	}
	if j.size > s.traits.MaxCopySize {
		return backend.Object{}, backend.ErrUnsupported
	}
	return s.bucket.Copy(ctx, j.base, backend.Write{Key: j.write.Key, Replaces: j.write.Replaces, KeepProps: true})
}

func (s *Store) sendBytes(ctx context.Context, c *change, w backend.Write) (out outcome, err error) {
	s.mu.Lock()
	content := c.revision.content
	single := c.transfer == nil && content.size <= s.partSize
	var pieces []piece
	if single {
		pieces = content.pieces(0, content.size)
		single = !slices.ContainsFunc(pieces, func(p piece) bool { return p.remote() && s.copyable(p.extent) })
	}
	cache := c.cache && content.size <= maxCachedFile && s.cached+content.size <= maxCachedBytes
	s.mu.Unlock()
	if !single {
		out.object, out.staleMeta, err = s.sendParts(ctx, c, w)
		return out, err
	}
	data, done, err := s.gather(ctx, pieces)
	defer done()
	if err != nil {
		return out, err
	}
	if cache && data.Size > 0 {
		out.bytes = make([]byte, data.Size)
		if _, err := data.ReadAt(out.bytes, 0); err != nil {
			return out, err
		}
		data.ReaderAt = bytes.NewReader(out.bytes)
	}
	out.object, err = s.bucket.Put(ctx, w, data)
	return out, err
}

// reconcile looks at a failed condition, which is no conflict if the bucket
// holds what c was to store.
func (s *Store) reconcile(ctx context.Context, c *change, conflict error) (outcome, error) {
	j := s.describe(c)
	s.mu.Lock()
	unheard, doubtful := c.acknowledged, c.doubtful
	s.mu.Unlock()
	if j.size == 0 && j.write.Replaces == "" && (unheard && isFolderMarker(j.write.Key, j.meta) || j.sameData && isFolderMarker(j.write.Key, j.base.Meta)) {
		// Two clients have made the same folder.
		if obj, err := s.bucket.Stat(ctx, j.write.Key); err == nil && obj.Size == 0 {
			return outcome{object: obj}, nil
		}
	}
	// A request from before a crash may land after the first look.
	if doubtful || j.sameData && j.base.Key != j.write.Key {
		if obj, landed, err := s.landed(ctx, c); err != nil || landed {
			return outcome{object: obj, staleMeta: true}, err
		}
	}
	return outcome{}, conflict
}

// landed returns the object at c's key, and whether c put it there.
func (s *Store) landed(ctx context.Context, c *change) (backend.Object, bool, error) {
	j := s.describe(c)
	obj, err := s.bucket.Stat(ctx, j.write.Key)
	switch {
	case errors.Is(err, backend.ErrNotFound):
		return obj, false, nil
	case err != nil || obj.Size != j.size:
		// The token alone proves nothing: other clients keep it when they edit, and
		// an Azure copy has it before it has any bytes.
		return obj, false, err
	case hasToken(obj, j.token):
		return obj, true, nil
	case !j.sameData || j.base.Key == obj.Key || obj.Version == j.write.Replaces:
		return obj, false, nil
	}
	// A renamed object has its source's token, if any, so go by the bytes.
	same, err := s.sameBytes(ctx, j.base, obj)
	return obj, same, err
}

// sameBytes compares src with an object of its size. If src has gone, as after
// an atomic move, it goes by what is known of it.
func (s *Store) sameBytes(ctx context.Context, src, obj backend.Object) (bool, error) {
	switch a, b := src.Checksum, obj.Checksum; {
	case src.Size == 0 || src.Version == obj.Version && s.traits.Cloud == backend.S3:
		return true, nil
	case a.CRC32C != nil && b.CRC32C != nil:
		return bytes.Equal(a.CRC32C, b.CRC32C), nil
	case a.MD5 != nil && b.MD5 != nil:
		return bytes.Equal(a.MD5, b.MD5), nil
	}
	want, got := sha256.New(), sha256.New()
	err := s.fetch(ctx, want, src, 0, src.Size)
	if errors.Is(err, backend.ErrChanged) {
		token := src.Meta[backend.TokenKey]
		return token != "" && token == obj.Meta[backend.TokenKey], nil
	}
	if err == nil {
		err = s.fetch(ctx, got, obj, 0, obj.Size)
	}
	return err == nil && bytes.Equal(want.Sum(nil), got.Sum(nil)), err
}
