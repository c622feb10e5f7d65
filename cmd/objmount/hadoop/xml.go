package hadoop

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 16 << 20
	maxIncludes = 100 // in all, so that a loop ends
)

// element is any XML element.
type element struct {
	XMLName  xml.Name
	Attrs    []xml.Attr `xml:",any,attr"`
	Children []element  `xml:",any"`
	Text     string     `xml:",chardata"`
}

func (e element) is(name string) bool { return strings.EqualFold(e.XMLName.Local, name) }

// field returns the text of a child, or else of an attribute: Hadoop takes both.
func (e element) field(name string) string {
	for _, child := range e.Children {
		if child.is(name) {
			return strings.TrimSpace(child.Text)
		}
	}
	for _, attr := range e.Attrs {
		if strings.EqualFold(attr.Name.Local, name) {
			return strings.TrimSpace(attr.Value)
		}
	}
	return ""
}

// parse returns the root of a document.
func parse(r io.Reader) (root element, err error) {
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(r, maxFileSize), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return root, err
	}
	decoder := xml.NewDecoder(bytes.NewReader(text))
	decoder.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		if strings.HasPrefix(strings.ToLower(label), "utf-16") {
			return input, nil // its byte order mark has done the work
		}
		encoding, err := htmlindex.Get(label)
		if err != nil {
			return nil, err
		}
		return encoding.NewDecoder().Reader(input), nil
	}
	if err = decoder.Decode(&root); err == nil && !errors.Is(decoder.Decode(new(element)), io.EOF) {
		return root, errors.New("more follows </configuration>; move it inside")
	}
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok && strings.Contains(syntax.Msg, "entity") {
		// The decoder's message would quote a part of what may be a secret.
		return root, fmt.Errorf("line %d has an & that starts no entity; write it as &amp;", syntax.Line)
	}
	if errors.Is(err, io.EOF) || err == nil && !root.is("configuration") {
		return root, errors.New("it holds no <configuration>")
	}
	return root, err
}

// loader reads one file, with those that it includes.
type loader struct {
	conf     *Conf
	includes int
}

func (l *loader) load(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("read the Hadoop settings: %w", err)
	}
	root, err := parse(file)
	_ = file.Close() // it was only read
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return l.addAll(path, root)
}

func (l *loader) addAll(path string, parent element) error {
	for _, e := range parent.Children {
		var err error
		switch {
		case e.is("property") && e.field("name") != "":
			l.conf.add(property{e.field("name"), e.field("value"), strings.EqualFold(e.field("final"), "true")})
		case e.is("property") && e.field("value") != "":
			err = fmt.Errorf("%s: a <property> has a value and no <name>", path)
		case e.is("include"):
			err = l.include(path, e)
		default:
			err = l.addAll(path, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// include follows an xi:include of a local file.
func (l *loader) include(from string, e element) error {
	path := strings.TrimPrefix(e.field("href"), "file://")
	if path == "" || strings.Contains(path, "://") {
		return fmt.Errorf("%s: an include's href must name a local file", from)
	}
	if l.includes++; l.includes > maxIncludes {
		return fmt.Errorf("%s includes itself, or over %d files", from, maxIncludes)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(from), path)
	}
	err := l.load(path)
	for _, child := range e.Children {
		if child.is("fallback") && errors.Is(err, fs.ErrNotExist) {
			return l.addAll(from, child)
		}
	}
	return err
}
