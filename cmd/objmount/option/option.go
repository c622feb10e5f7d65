// Package option declares each option once, and reads it from flags, -o lists,
// the environment and a configuration file. The help, the reference page, the
// man page and the completions are written from the same declarations.
package option

import (
	"fmt"
	"strings"
)

// Option is one declaration. The methods of Group make them.
type Option struct {
	Name  string
	Short string // a one-letter flag, if any
	Arg   string // names the value in help; empty for a switch
	// Default is shown in help. Set it after declaring to describe a computed one.
	Default string
	Help    string // whole sentences; `code` is marked as in Markdown

	Choices []string // the only values, if there is such a list
	IsPath  bool     // made absolute when it is set
	Repeats bool     // each use adds a value
	Secret  bool     // refused on a command line, and never shown

	set func(text string) error
}

// Variable is the name of the environment variable that sets o.
func (o *Option) Variable() string {
	return "OBJMOUNT_" + strings.ToUpper(strings.ReplaceAll(o.Name, "-", "_"))
}

// Group is the options of one topic.
type Group struct {
	Title   string
	Options []*Option
}

// NewGroup returns an empty group.
func NewGroup(title string) *Group { return &Group{Title: title} }

// Func declares an option of any type. An error from set says what a right
// value looks like; the caller adds the option's name and the wrong value.
func (g *Group) Func(name, arg, help string, set func(text string) error) *Option {
	o := &Option{Name: name, Arg: arg, Help: help, set: set}
	g.Options = append(g.Options, o)
	return o
}

// UsageError is a mistake in what the user typed or configured.
type UsageError struct{ error }

// Usagef formats a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

func (e UsageError) Unwrap() error { return e.error }

// Normalize spells an option's name as it is declared.
func Normalize(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "-")) }

func find(groups []*Group, name string) *Option {
	name = Normalize(name)
	for _, g := range groups {
		for _, o := range g.Options {
			if o.Name == name {
				return o
			}
		}
	}
	return nil
}
