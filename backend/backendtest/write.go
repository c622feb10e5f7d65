package backendtest

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/objmount/objmount/backend"
)

var otherProps = backend.Props{ContentType: "image/png", Meta: backend.Metadata{"shape": "round"}}

// conditional checks that store, which writes text, obeys every form of Write.Replaces.
func (s *suite) conditional(text string, store func(backend.Write) (backend.Object, error)) {
	s.Helper()
	stale := s.put("to", "first").Version
	current := s.put("to", "second").Version
	gone := s.put("gone", "third")
	s.ok(s.b.Delete(s.ctx, gone.Key, ""))
	for what, w := range map[string]backend.Write{
		"a key that must not exist": s.write("to", ""),
		"a replaced version":        s.write("to", stale),
		"a deleted version":         s.write("gone", gone.Version),
	} {
		_, err := store(w)
		s.fails(what, err, backend.ErrChanged)
	}
	s.holds("to", "second")
	s.missing("gone")

	s.put("any", "fourth")
	for _, w := range []backend.Write{s.write("to", current), s.write("new", ""), s.write("any", backend.AnyVersion)} {
		_, err := store(w)
		s.ok(err)
		s.holds(strings.TrimPrefix(w.Key, s.root), text)
	}
}

// staleSources returns an object that has been replaced, and one that has been deleted.
func (s *suite) staleSources() map[string]backend.Object {
	replaced, deleted := s.put("replaced", "old"), s.put("deleted", "old")
	s.put("replaced", "new")
	s.ok(s.b.Delete(s.ctx, deleted.Key, ""))
	return map[string]backend.Object{"a replaced source": replaced, "a deleted source": deleted}
}

var writeChecks = map[string]func(*suite){
	"PutKeepsBytesAndProperties": func(s *suite) {
		s.stored(s.putProps("f", "text", s.props), "f", "text", s.props)
		s.stored(s.putProps("f", "other", otherProps), "f", "other", otherProps)
		s.stored(s.put("empty", ""), "empty", "", backend.Props{})
	},
	"PutIsConditional": func(s *suite) {
		s.conditional("mine", func(w backend.Write) (backend.Object, error) { return s.b.Put(s.ctx, w, data("mine")) })
	},
	"OneOfManyRacingPutsWins": func(s *suite) {
		var racers sync.WaitGroup
		errs := make([]error, 6)
		for i := range errs {
			racers.Go(func() { _, errs[i] = s.b.Put(s.ctx, s.write("f", ""), data(fmt.Sprint(i))) })
		}
		racers.Wait()
		winners := 0
		for i, err := range errs {
			if err == nil {
				winners++
				s.holds("f", fmt.Sprint(i))
			} else if !backend.Retryable(err) {
				s.fails("a loser", err, backend.ErrChanged)
			}
		}
		if winners != 1 {
			s.Errorf("%d writers won", winners)
		}
	},
	"PutRefusesBytesThatMissTheirChecksum": func(s *suite) {
		damaged := data("as written")
		damaged.ReaderAt = strings.NewReader("as spoiled")
		if _, err := s.b.Put(s.ctx, s.write("f", ""), damaged); err == nil {
			s.Error("damaged bytes were accepted")
		}
		s.missing("f")
	},
	"MetadataValuesMayBeAnyText": func(s *suite) {
		props := backend.Props{Meta: backend.Metadata{"plain": `a=b; "c" 100%`, "unicode": "é日本"}}
		s.stored(s.putProps("f", "x", props), "f", "x", props)
	},
	"MetadataIsLimited": func(s *suite) {
		props := backend.Props{Meta: backend.Metadata{"big": strings.Repeat("x", s.traits.MaxMetadata-100)}}
		s.stored(s.putProps("fits", "x", props), "fits", "x", props)
		props.Meta["big"] += strings.Repeat("x", 200)
		_, err := s.b.Put(s.ctx, backend.Write{Key: s.root + "over", Props: props}, data("x"))
		if !errors.Is(err, backend.ErrInvalid) {
			s.fails("too much metadata", err, backend.ErrTooLarge)
		}
	},
	"CopyTakesTheGivenProperties": func(s *suite) {
		source := s.putProps("from", "text", s.props)
		for name, props := range map[string]backend.Props{"other": otherProps, "same": s.props, "none": {}} {
			o, err := s.b.Copy(s.ctx, source, backend.Write{Key: s.root + name, Props: props})
			s.ok(err)
			s.stored(o, name, "text", props)
		}
		s.stored(source, "from", "text", s.props)
	},
	"CopyKeepsThePropertiesOfAListedObject": func(s *suite) {
		s.putProps("from", "text", s.props)
		o, err := s.b.Copy(s.ctx, s.listAll(backend.Query{}).Objects[0], backend.Write{Key: s.root + "to", KeepProps: true})
		s.ok(err)
		if !o.Complete { // the store did not say what it kept
			version := o.Version
			o = s.stat("to")
			o.Version = version
		}
		s.stored(o, "to", "text", s.props)
	},
	"CopyIsConditional": func(s *suite) {
		source := s.put("from", "copied")
		s.conditional("copied", func(w backend.Write) (backend.Object, error) { return s.b.Copy(s.ctx, source, w) })
	},
	"CopyOfAChangedSourceIsChanged": func(s *suite) {
		for what, source := range s.staleSources() {
			_, err := s.b.Copy(s.ctx, source, s.write("to", ""))
			s.fails(what, err, backend.ErrChanged)
		}
		s.missing("to")
	},
	"MoveIsAtomicOrUnsupported": func(s *suite) {
		source := s.putProps("from", "text", s.props)
		o, err := s.b.Move(s.ctx, source, s.root+"moved", "")
		if errors.Is(err, backend.ErrUnsupported) {
			s.stored(source, "from", "text", s.props)
			s.missing("moved")
			return
		}
		s.ok(err)
		s.stored(o, "moved", "text", s.props)
		s.missing("from")
		for what, source := range s.staleSources() {
			_, err := s.b.Move(s.ctx, source, s.root+"nowhere", "")
			s.fails(what, err, backend.ErrChanged)
		}
		s.holds("replaced", "new")
		s.conditional("moving", func(w backend.Write) (backend.Object, error) {
			o, err := s.b.Move(s.ctx, s.put("from", "moving"), w.Key, w.Replaces)
			if err != nil {
				s.holds("from", "moving")
			}
			return o, err
		})
	},
	"UpdateReplacesOnlyTheMetadata": func(s *suite) {
		o, want := s.putProps("f", "text", s.props), s.props
		for _, want.Meta = range []backend.Metadata{{"colour": "red", "size": "9"}, {"size": "10"}, {}} {
			var err error
			o, err = s.b.Update(s.ctx, o, want.Meta)
			s.ok(err)
			s.stored(o, "f", "text", want)
		}
	},
	"UpdateIsConditional": func(s *suite) {
		for what, old := range s.staleSources() {
			_, err := s.b.Update(s.ctx, old, otherProps.Meta)
			s.fails(what, err, backend.ErrChanged)
		}
		s.stored(s.stat("replaced"), "replaced", "new", backend.Props{})
		s.missing("deleted")
	},
	"DeleteMayBeRepeated": func(s *suite) {
		o := s.put("exact", "x")
		s.put("any", "y")
		for range 2 {
			s.ok(s.b.Delete(s.ctx, o.Key, o.Version))
			s.ok(s.b.Delete(s.ctx, s.root+"any", ""))
			s.lists(backend.Query{})
		}
	},
	"DeleteIsConditional": func(s *suite) {
		old := s.put("f", "old")
		s.put("f", "new")
		s.fails("a replaced version", s.b.Delete(s.ctx, old.Key, old.Version), backend.ErrChanged)
		s.holds("f", "new")
	},
}
