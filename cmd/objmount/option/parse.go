package option

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/objmount/objmount/systemd"
)

// ErrHelp is returned by Parse when the user asks for help.
var ErrHelp = pflag.ErrHelp

// ConfigOption is the name of the option that names the configuration file.
const ConfigOption = "config"

// Parser reads one command's options.
type Parser struct {
	// Groups are the command's own options.
	Groups []*Group
	// Others are those of other commands. A configuration file may hold them,
	// so that one file serves several commands.
	Others []*Group
	// Getenv looks up an environment variable, as os.LookupEnv does.
	Getenv func(name string) (string, bool)
	// Sloppy lets an -o list hold unknown names, as mount -s does.
	Sloppy bool
}

// Origin is where a value was given. A greater one overrides a lesser.
type Origin int

// The origins.
const (
	FromFile Origin = iota + 1
	FromEnvironment
	FromCommandLine
)

// Setting is one value given for an option.
type Setting struct {
	Option *Option
	Value  string
	Origin Origin
	Where  string // for messages
}

// Result is what Parse found, beside the values that it set.
type Result struct {
	Args []string
	// Settings are those in force, in the order given.
	Settings []Setting
	// MountWords are the generic options of mount(8) that -o held, such as nosuid.
	MountWords []string
	// Source and Mountpoint are the arguments that the configuration file gives.
	Source, Mountpoint string
}

// Given reports whether the user set the option, in any way.
func (r *Result) Given(name string) bool {
	return slices.ContainsFunc(r.Settings, func(s Setting) bool { return s.Option.Name == name })
}

// Parse sets the options from args, the environment and the configuration file.
// Its errors are UsageErrors, or ErrHelp.
func (p Parser) Parse(args []string) (*Result, error) {
	r := new(Result)
	err := p.readCommandLine(r, args)
	if errors.Is(err, ErrHelp) {
		return nil, err
	}
	if err == nil {
		p.readEnvironment(r)
		err = p.readConfig(r)
	}
	if err == nil {
		err = r.apply()
	}
	if err != nil {
		return nil, UsageError{err}
	}
	return r, nil
}

func (p Parser) readCommandLine(r *Result, args []string) error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Usage = func() {}
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(Normalize(name))
	})
	const listFlag = "options"
	flags.StringP(listFlag, "o", "", "")
	for _, g := range p.Groups {
		for _, o := range g.Options {
			if o.Arg == "" {
				flags.BoolP(o.Name, o.Short, false, "")
			} else {
				flags.StringP(o.Name, o.Short, "", "")
			}
		}
	}
	err := flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if flag.Name == listFlag {
			return p.readList(r, value)
		}
		return r.addTyped(find(p.Groups, flag.Name), value, "--"+flag.Name)
	})
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if letters := unknown.GetSpecifiedShortnames(); letters != "" {
			name, _, _ := strings.Cut(letters, "=")
			return p.unknown("-"+name, name, "--")
		}
		return p.unknown("--"+unknown.GetSpecifiedName(), unknown.GetSpecifiedName(), "--")
	}
	if bare, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return fmt.Errorf("--%s needs a value; see --help", bare.GetFlag().Name)
	}
	r.Args = flags.Args()
	return err
}

// readList reads the argument of -o, which is also fstab's fourth field.
func (p Parser) readList(r *Result, list string) error {
	words, err := systemd.SplitOptions(list)
	if err != nil {
		return err
	}
	for _, word := range words {
		name, value, hasValue := strings.Cut(word, "=")
		if word == "ro" || word == "rw" {
			// mount(8) adds rw by itself, so it undoes nothing but an earlier ro.
			r.Settings = slices.DeleteFunc(r.Settings, func(s Setting) bool { return s.Where == "-o ro" })
			if o := find(p.Groups, "read-only"); o != nil && word == "ro" {
				r.Settings = append(r.Settings, Setting{o, "true", FromCommandLine, "-o ro"})
			}
			continue
		}
		switch o := find(p.Groups, name); {
		case o != nil && !hasValue && o.Arg != "":
			err = fmt.Errorf("-o %s needs a value: write %s=%s", name, name, o.Arg)
		case o != nil && !hasValue:
			err = r.addTyped(o, "true", "-o "+name)
		case o != nil:
			err = r.addTyped(o, value, "-o "+name)
		case systemd.IsGeneric(word):
			r.MountWords = append(r.MountWords, word)
		case !p.Sloppy:
			err = p.unknown(name, name, "")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Result) addTyped(o *Option, value, where string) error {
	if o.Secret {
		return fmt.Errorf("%s is a secret, and every user can read a command line; set %s or put it in the --config file",
			where, o.Variable())
	}
	r.Settings = append(r.Settings, Setting{o, value, FromCommandLine, where})
	return nil
}

func (p Parser) readEnvironment(r *Result) {
	for _, g := range p.Groups {
		for _, o := range g.Options {
			text, _ := p.Getenv(o.Variable())
			if text == "" {
				continue
			}
			values := []string{text}
			if o.Repeats {
				values = strings.FieldsFunc(text, func(c rune) bool { return c == '\n' })
			}
			for _, value := range values {
				r.Settings = append(r.Settings, Setting{o, value, FromEnvironment, o.Variable()})
			}
		}
	}
}

// dropOverridden keeps, for each option, the settings of its greatest origin.
func (r *Result) dropOverridden() {
	greatest := map[*Option]Origin{}
	for _, s := range r.Settings {
		greatest[s.Option] = max(greatest[s.Option], s.Origin)
	}
	r.Settings = slices.DeleteFunc(r.Settings, func(s Setting) bool { return s.Origin < greatest[s.Option] })
}

func (r *Result) apply() error {
	r.dropOverridden()
	for i := range r.Settings {
		s := &r.Settings[i]
		var err error
		if s.Option.IsPath {
			s.Value, err = absolute(s.Value, "")
		}
		if err == nil {
			err = s.Option.set(s.Value)
		}
		if err != nil {
			return fmt.Errorf("%s: bad value %q: %w", s.Where, s.Value, err)
		}
	}
	return nil
}

// absolute resolves path against folder, and that against the working folder.
// A leading ~/ is the home folder, since no shell expands it after an equals sign.
func absolute(path, folder string) (string, error) {
	if path == "" || path == "-" {
		return path, nil
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(folder, path)
	}
	return filepath.Abs(path)
}
