package option

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// parsed declares an option that parse turns into *p.
func parsed[T any](g *Group, p *T, name, arg, help string, parse func(string) (T, error)) *Option {
	return g.Func(name, arg, help, func(text string) error {
		value, err := parse(text)
		if err == nil {
			*p = value
		}
		return err
	})
}

// Bool declares a switch, which is off unless *p is already true.
func (g *Group) Bool(p *bool, name, help string) *Option {
	return parsed(g, p, name, "", help, parseBool)
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("write true or false")
}

// String declares text, which is empty by default.
func (g *Group) String(p *string, name, arg, help string) *Option {
	return parsed(g, p, name, arg, help, func(text string) (string, error) { return text, nil })
}

// Path declares a file or folder. It arrives absolute, unless it is "-".
func (g *Group) Path(p *string, name, arg, help string) *Option {
	o := g.String(p, name, arg, help)
	o.IsPath = true
	return o
}

// Secret declares text that only the environment or a configuration file may give.
func (g *Group) Secret(p *string, name, help string) *Option {
	o := g.String(p, name, "SECRET", help)
	o.Secret = true
	return o
}

// List declares text that may be given many times.
func (g *Group) List(p *[]string, name, arg, help string) *Option {
	o := g.Func(name, arg, help, func(text string) error {
		*p = append(*p, text)
		return nil
	})
	o.Repeats = true
	return o
}

// Choice declares one of a few words, in any letter case.
func Choice[T ~string](g *Group, p *T, name string, value T, choices []T, help string) *Option {
	*p = value
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	o := parsed(g, p, name, "NAME", help, func(text string) (T, error) {
		i := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, text) })
		if i < 0 {
			return "", fmt.Errorf("choose one of %s", strings.Join(words, ", "))
		}
		return choices[i], nil
	})
	o.Default, o.Choices = string(value), words
	return o
}

// Int declares a whole number from least to most.
func (g *Group) Int(p *int, name string, value, least, most int, help string) *Option {
	*p = value
	o := parsed(g, p, name, "N", help, func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("write a whole number from %d to %d, in plain digits", least, most)
		}
		return n, nil
	})
	o.Default = strconv.Itoa(value)
	return o
}

// Factor declares a multiplier, from 1 to 100.
func (g *Group) Factor(p *float64, name string, value float64, help string) *Option {
	*p = value
	o := parsed(g, p, name, "FACTOR", help, func(text string) (float64, error) {
		if n, err := strconv.ParseFloat(text, 64); err == nil && n >= 1 && n <= 100 {
			return n, nil
		}
		return 0, errors.New("write a number from 1 to 100, such as 1.5")
	})
	o.Default = strconv.FormatFloat(value, 'g', -1, 64)
	return o
}

// Mode declares permission bits, in octal.
func (g *Group) Mode(p *uint32, name string, value uint32, help string) *Option {
	*p = value
	o := parsed(g, p, name, "MODE", help, func(text string) (uint32, error) {
		mode, err := strconv.ParseUint(text, 8, 12)
		if err != nil {
			return 0, errors.New("write permissions in octal, such as 0640")
		}
		return uint32(mode), nil
	})
	o.Default = fmt.Sprintf("%04o", value)
	return o
}

// Duration declares a time span of zero or more.
func (g *Group) Duration(p *time.Duration, name string, value time.Duration, help string) *Option {
	*p = value
	o := parsed(g, p, name, "TIME", help, parseDuration)
	o.Default = formatDuration(value)
	return o
}

var wholeDays = regexp.MustCompile(`^(\d{1,5})d$`)

func parseDuration(text string) (time.Duration, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if match := wholeDays.FindStringSubmatch(text); match != nil {
		days, _ := strconv.Atoi(match[1])
		return time.Duration(days) * day, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("write a time with its unit, such as 500ms, 5s, 10m, 2h or 7d")
	}
	return d, nil
}

const day = 24 * time.Hour

func formatDuration(d time.Duration) string {
	switch {
	case d == 0:
		return "0"
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return d.String()
}

// Size declares a count of bytes, no less than least. If value is 0, so may the option be.
func (g *Group) Size(p *int64, name string, value, least int64, help string) *Option {
	*p = value
	o := parsed(g, p, name, "SIZE", help, func(text string) (int64, error) {
		n, err := parseSize(text)
		if err == nil && n < least && (n != 0 || value != 0) {
			err = fmt.Errorf("write at least %s, with its unit", formatSize(least))
		}
		return n, err
	})
	if value != 0 {
		o.Default = formatSize(value)
	}
	return o
}

// sizeSyntax has no comma, which groups digits for some people and is the
// decimal mark for others.
var sizeSyntax = regexp.MustCompile(`(?i)^\d+(\.\d+)? ?(b|([kmgtp])|[kmgtp]i?b|[kmgtp]i)?$`)

func parseSize(text string) (int64, error) {
	wrong := errors.New("write a size such as 512KiB, 8MiB or 1.5GiB")
	match := sizeSyntax.FindStringSubmatch(text)
	if match == nil {
		return 0, wrong
	}
	if match[3] != "" {
		text += "iB" // 8M is binary, as it is to dd and systemd
	}
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 {
		return 0, wrong
	}
	return int64(n), nil
}

func formatSize(n int64) string {
	return strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(n)))
}
