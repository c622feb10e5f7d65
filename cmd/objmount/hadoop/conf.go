// Package hadoop reads Hadoop's core-site.xml files and URLs, and turns them
// into the providers' options. No error of its own repeats a secret's value.
package hadoop

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"regexp"
	"strings"
)

// DefaultFile is read when neither a source nor a file is named.
const DefaultFile = "/etc/hadoop/conf/core-site.xml"

// The protected properties, which never reach a provider.
const (
	defaultFS   = "fs.defaultfs"
	resources   = "cdp.configuration.resources"
	compression = "cdp.configuration.compression"
)

const (
	maxSubstitutions = 200
	maxValue         = 1 << 20
)

// Conf is a set of properties.
type Conf struct {
	properties map[string]property // by canonical name
}

type property struct {
	name, value string // as written
	final       bool
}

// canonical folds letter case, and the older name of fs.defaultFS.
func canonical(name string) string {
	if name = strings.ToLower(name); name == "fs.default.name" {
		return defaultFS
	}
	return name
}

// Overrides are the properties given as -D name=value.
type Overrides struct {
	// Files are those that cdp.configuration.resources names.
	Files      []string
	properties []property
}

// ParseOverrides reads name=value pairs.
func ParseOverrides(pairs []string) (Overrides, error) {
	var o Overrides
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		p := property{name: strings.TrimSpace(name), value: strings.TrimSpace(value)}
		switch {
		case !ok || p.name == "":
			return o, errors.New("write -D NAME=VALUE")
		case canonical(p.name) == defaultFS:
			return o, fmt.Errorf("%s is protected from -D; give its value as the source instead", p.name)
		case canonical(p.name) == resources:
			o.Files = append(o.Files, SplitList(p.value)...)
		default:
			o.properties = append(o.properties, p)
		}
	}
	return o, nil
}

// SplitList reads a list with commas between its items.
func SplitList(list string) []string {
	var items []string
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

var secretName = regexp.MustCompile(`(?i)secret|password|\.(session|refresh)\.token$|\.private\.key$|encryption\.key$|^fs\.azure\.(account\.key(\.|$)|sas\.)`)

// SpellsSecret reports whether a name=value pair holds a secret itself, rather
// than a ${reference} to one.
func SpellsSecret(pair string) bool {
	name, value, _ := strings.Cut(pair, "=")
	return secretName.MatchString(strings.TrimSpace(name)) && strings.TrimSpace(reference.ReplaceAllString(value, "")) != ""
}

// Load reads files, later over earlier unless a property is final. As in
// Hadoop, overrides apply even to final properties.
func Load(files []string, overrides Overrides) (*Conf, error) {
	c := &Conf{properties: map[string]property{}}
	for _, file := range files {
		if err := (&loader{conf: c}).load(file); err != nil {
			return nil, err
		}
	}
	if p, ok := c.properties[resources]; ok && p.value != "" {
		return nil, fmt.Errorf("%s cannot be set in a file; name the files with --hadoop-conf or -D", p.name)
	}
	for _, p := range overrides.properties {
		c.properties[canonical(p.name)] = p
	}
	return c, nil
}

// add takes a property of a file. As in Hadoop, one with no value changes none.
func (c *Conf) add(p property) {
	name := canonical(p.name)
	old := c.properties[name]
	if old.final {
		return
	}
	if p.value == "" {
		p.value = old.value
	}
	c.properties[name] = p
}

var reference = regexp.MustCompile(`\$\{[^}$ ]+\}`)

// get returns a property's value, or "", with every ${reference} expanded.
func (c *Conf) get(name string) (string, error) {
	p := c.properties[name]
	value := p.value
	for range maxSubstitutions {
		at := reference.FindStringIndex(value)
		if at == nil {
			return value, nil
		}
		text, ok := c.variable(value[at[0]+2 : at[1]-1])
		if !ok {
			return "", fmt.Errorf("%s refers to %s, which is not set", p.name, value[at[0]:at[1]])
		}
		if value = value[:at[0]] + text + value[at[1]:]; len(value) > maxValue {
			break
		}
	}
	return "", fmt.Errorf("%s refers to itself, or needs over %d substitutions or %d bytes", p.name, maxSubstitutions, maxValue)
}

// variable looks up a property, env.NAME, env.NAME-DEFAULT, env.NAME:-DEFAULT,
// or one of the Java properties that settings commonly use.
func (c *Conf) variable(name string) (string, bool) {
	if rest, ok := strings.CutPrefix(name, "env."); ok {
		variable, fallback, hasFallback := strings.Cut(rest, "-")
		variable, orEmpty := strings.CutSuffix(variable, ":")
		value, set := os.LookupEnv(variable)
		if hasFallback && (!set || orEmpty && value == "") {
			return fallback, true
		}
		return value, set
	}
	if p, ok := c.properties[canonical(name)]; ok {
		return p.value, true
	}
	switch name {
	case "user.home":
		home, err := os.UserHomeDir()
		return home, err == nil
	case "user.name":
		if me, err := user.Current(); err == nil {
			return me.Username, true
		}
	}
	return "", false
}

// DefaultFS returns fs.defaultFS, or "".
func (c *Conf) DefaultFS() (string, error) { return c.get(defaultFS) }

// Compression returns what cdp.configuration.compression asks for. If it asks
// to decode, an empty codec follows each file's extension.
func (c *Conf) Compression() (decode bool, codec string, err error) {
	value, err := c.get(compression)
	switch name := strings.ToLower(value); name {
	case "", "none":
		return false, "", err
	case "automatic":
		return true, "", nil
	case "default":
		return true, "deflate", nil
	case "bzip":
		return true, "bzip2", nil
	case "gzip", "lz4", "snappy":
		return true, name, nil
	}
	return false, "", fmt.Errorf("%s: %.40q is not supported; choose NONE, AUTOMATIC, DEFAULT, BZIP, GZIP, LZ4 or SNAPPY", compression, value)
}
