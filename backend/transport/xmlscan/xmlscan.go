// Package xmlscan reads the XML of a listing, some twenty times as fast as
// encoding/xml. It knows elements, attributes and text, which is all that the
// stores send, and it accepts the control characters that they put in names.
package xmlscan

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"
)

// Scanner walks one document. After a fault it finds nothing more; ask Err.
type Scanner struct {
	rest  []byte
	open  [][]byte // names of the elements that have been entered
	attrs []byte   // of the last one
	empty bool     // the last one closes itself
	err   error
}

// maxDepth is far beyond the five levels of a listing.
const maxDepth = 64

// Open enters the document's root element, which must have one of the names.
func Open(document []byte, names ...string) *Scanner {
	s := &Scanner{rest: document}
	if s.Next() {
		for _, name := range names {
			if string(s.Name()) == name {
				return s
			}
		}
	}
	s.err = fmt.Errorf("it is not a %s document", names[0])
	return s
}

// Err returns the first fault. A document is whole if Next has left its root
// and Err is nil.
func (s *Scanner) Err() error { return s.err }

// Fail records a fault in the document's content, unless err is nil.
func (s *Scanner) Fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

var errCut = errors.New("the document ends early")

// Next enters the next child of the current element. If there is none, it
// leaves the current element and returns false. The caller leaves each child
// with Text, Int, Skip, or Next until that returns false.
func (s *Scanner) Next() bool {
	if s.empty {
		s.empty, s.open = false, s.open[:len(s.open)-1]
		return false
	}
	for s.err == nil {
		if len(s.rest) > 0 && s.rest[0] == '<' {
			s.rest = s.rest[1:]
		} else {
			s.until("<")
		}
		switch {
		case len(s.rest) == 0:
			s.Fail(errCut)
		case s.rest[0] == '/':
			s.leave()
			return false
		case s.rest[0] == '?':
			s.until("?>")
		case s.rest[0] != '!':
			s.enter()
			return s.err == nil
		case bytes.HasPrefix(s.rest, []byte("!--")):
			s.until("-->")
		case bytes.HasPrefix(s.rest, []byte("![CDATA[")):
			s.until("]]>")
		default:
			s.until(">")
		}
	}
	return false
}

// until moves past the next mark, and returns what came before it.
func (s *Scanner) until(mark string) []byte {
	before, after, found := bytes.Cut(s.rest, []byte(mark))
	if s.rest = after; !found {
		s.Fail(errCut)
	}
	return before
}

func (s *Scanner) enter() {
	end := 0
	for end < len(s.rest) && s.rest[end] > ' ' && s.rest[end] != '>' && s.rest[end] != '/' {
		end++
	}
	name := s.rest[:end]
	s.rest = s.rest[end:]
	var quote byte
	for i, c := range s.rest {
		switch {
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '"' || c == '\'':
			quote = c
		case c == '>':
			if len(s.open) == maxDepth {
				s.Fail(errors.New("elements nest too deep"))
				return
			}
			s.attrs, s.rest = s.rest[:i], s.rest[i+1:]
			s.empty = i > 0 && s.attrs[i-1] == '/'
			s.open = append(s.open, name)
			return
		}
	}
	s.Fail(errCut)
}

func (s *Scanner) leave() {
	name := s.Name()
	if end := 1 + len(name); end < len(s.rest) && s.rest[end] == '>' && bytes.Equal(s.rest[1:end], name) {
		s.rest = s.rest[end+1:]
	} else if tag := s.until(">"); !bytes.Equal(bytes.TrimSpace(tag[1:]), name) {
		s.Fail(fmt.Errorf("element %.40q is not closed", name))
	}
	if len(s.open) > 0 {
		s.open = s.open[:len(s.open)-1]
	}
}

// Name is that of the current element.
func (s *Scanner) Name() []byte {
	if len(s.open) == 0 {
		return nil
	}
	return s.open[len(s.open)-1]
}

// Flag reports whether the element just entered has the attribute name="true".
func (s *Scanner) Flag(name string) bool {
	return len(s.attrs) > 0 && bytes.Contains(s.attrs, []byte(name+`="true"`))
}

// Skip leaves the current element, whatever it holds.
func (s *Scanner) Skip() {
	for s.Next() {
		s.Skip()
	}
}

// Text leaves the current element and returns its text, which may be part of
// the document: copy it to keep it.
func (s *Scanner) Text() []byte {
	var text []byte
	for !s.empty && s.err == nil {
		piece := s.unescape(s.until("<"))
		if text == nil {
			text = piece[:len(piece):len(piece)]
		} else {
			text = append(text, piece...)
		}
		switch {
		case len(s.rest) > 0 && s.rest[0] == '/':
			s.leave()
			return text
		case bytes.HasPrefix(s.rest, []byte("![CDATA[")):
			s.until("CDATA[")
			text = append(text, s.until("]]>")...)
		default:
			s.Fail(fmt.Errorf("element %.40q holds more than text", s.Name()))
		}
	}
	s.Next()
	return nil
}

// Int leaves the current element and returns its number, which is not negative.
func (s *Scanner) Int() int64 {
	n, err := strconv.ParseUint(string(bytes.TrimSpace(s.Text())), 10, 63)
	s.Fail(err)
	return int64(n)
}

func (s *Scanner) unescape(text []byte) []byte {
	if bytes.IndexByte(text, '&') < 0 {
		return text
	}
	out := make([]byte, 0, len(text))
	for {
		plain, after, found := bytes.Cut(text, []byte("&"))
		if out = append(out, plain...); !found {
			return out
		}
		var name []byte
		name, text, found = bytes.Cut(after, []byte(";"))
		r, known := entity(name)
		if !found || !known {
			s.Fail(fmt.Errorf("unknown entity %.20q", name))
			return nil
		}
		out = utf8.AppendRune(out, r)
	}
}

func entity(name []byte) (rune, bool) {
	switch string(name) {
	case "quot":
		return '"', true
	case "amp":
		return '&', true
	case "lt":
		return '<', true
	case "gt":
		return '>', true
	case "apos":
		return '\'', true
	}
	digits, numeric := bytes.CutPrefix(name, []byte("#"))
	base := 10
	if hex, ok := bytes.CutPrefix(digits, []byte("x")); ok {
		digits, base = hex, 16
	}
	n, err := strconv.ParseUint(string(digits), base, 21)
	return rune(n), numeric && err == nil
}
