package option

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxConfigSize = 1 << 20

// readConfig adds the settings of the configuration file, if r names one.
func (p Parser) readConfig(r *Result) error {
	r.dropOverridden()
	var path string
	for _, s := range r.Settings {
		if s.Option.Name == ConfigOption {
			path = s.Value
		}
	}
	path, err := absolute(path, "")
	if path == "" || err != nil {
		return err
	}
	text, err := readText(path)
	if err != nil {
		return fmt.Errorf("cannot read the configuration file: %w; check --config", err)
	}
	return p.readLines(r, path, text)
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxConfigSize+1))
	if len(text) > maxConfigSize {
		return "", fmt.Errorf("%s is over %s", path, formatSize(maxConfigSize))
	}
	return string(text), err
}

var (
	lineEnd    = regexp.MustCompile(`\r\n|\r|\n`)
	assignment = regexp.MustCompile(`^(?:--)?([A-Za-z][\w-]*)[\s\p{Zs}]*([=:].*)?(?:\s#.*)?$`)
)

func (p Parser) readLines(r *Result, path, text string) error {
	seen := map[string]int{}
	for i, line := range lineEnd.Split(text, -1) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		where := fmt.Sprintf("%s:%d", path, i+1)
		match := assignment.FindStringSubmatch(line)
		if match == nil {
			// The line is not quoted: it may be part of a key.
			return fmt.Errorf("%s: write each setting on one line, as name = value", where)
		}
		name := Normalize(match[1])
		if o := find(p.Groups, name); seen[name] != 0 && o != nil && !o.Repeats {
			return fmt.Errorf("%s: %s is already set on line %d; keep one of them", where, name, seen[name])
		}
		seen[name] = i + 1
		if err := p.readSetting(r, name, match[2], filepath.Dir(path), where); err != nil {
			return fmt.Errorf("%s: %w", where, err)
		}
	}
	return nil
}

// readSetting takes what follows the name on its line: nothing, or a sign and a value.
func (p Parser) readSetting(r *Result, name, rest, folder, where string) error {
	o := find(p.Groups, name)
	isArgument := name == "source" || name == "mountpoint"
	switch {
	case name == ConfigOption:
		return errors.New("a configuration file cannot name another")
	case o == nil && find(p.Others, name) != nil:
		return nil
	case o == nil && !isArgument:
		if Nearest(name, []string{"source", "mountpoint"}) != "" {
			return fmt.Errorf("unknown option %q; the arguments are named source and mountpoint", name)
		}
		return p.unknown(name, name, "")
	}
	if rest == "" && o != nil && o.Arg == "" {
		rest = "=true"
	}
	written := strings.TrimSpace(rest[min(1, len(rest)):])
	value, err := p.unquote(written)
	switch {
	case err != nil && o != nil && o.Secret:
		return fmt.Errorf("%s names a variable that is not set, or has an open quote; put single quotes around a value that holds $", name)
	case err != nil:
		return fmt.Errorf("%s: %w", name, err)
	case written == "" || written[0] == '#':
		return fmt.Errorf("%s needs a value; write one, or remove the line", name)
	case name == "mountpoint" || o != nil && o.IsPath:
		if value, err = absolute(value, folder); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	switch {
	case o != nil:
		r.Settings = append(r.Settings, Setting{o, value, FromFile, where + ": " + name})
	case name == "source" && r.Source == "":
		r.Source = value
	case name == "mountpoint" && r.Mountpoint == "":
		r.Mountpoint = value
	default:
		return fmt.Errorf("%s is set twice; give each mount a file of its own", name)
	}
	return nil
}

var (
	quoted   = regexp.MustCompile(`^(?:'([^']*)'|"([^"]*)")(?:\s+#.*)?$`)
	comment  = regexp.MustCompile(`\s+#.*`)
	variable = regexp.MustCompile(`\$(?:\$|\{[^}]*\}?|[A-Za-z_]\w*)`)
)

// unquote takes the quotes or the comment off a value and, unless the quotes
// were single, replaces $NAME and ${NAME} as a shell would.
func (p Parser) unquote(written string) (string, error) {
	value := comment.ReplaceAllString(written, "")
	switch match := quoted.FindStringSubmatch(written); {
	case match != nil && written[0] == '\'':
		return match[1], nil
	case match != nil:
		value = match[2]
	case strings.IndexAny(written, `'"“”‘’`) == 0:
		return "", errors.New(`put the whole value between a pair of plain quotes, ' or "`)
	}
	var err error
	value = variable.ReplaceAllStringFunc(value, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		text, ok := p.Getenv(strings.Trim(reference, "${}"))
		if !ok || reference[1] == '{' && !strings.HasSuffix(reference, "}") {
			err = fmt.Errorf("%q is not set in the environment; set it, or write $$ for a dollar sign", reference)
		}
		return text
	})
	return value, err
}
