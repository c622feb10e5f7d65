package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"go.uber.org/zap"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cmd/objmount/hadoop"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/systemd"
)

// command is one way to run objmount.
type command struct {
	option.Command
	// groups declares the command's options, beside the general ones.
	groups func(o *options) []*option.Group
	// run returns an option.UsageError for exit code 2, and an error that is
	// backend.Retryable for 75. ctx ends at SIGINT or SIGTERM.
	run func(ctx context.Context, a *app, args []string) error
}

// commands lists every command. The first is the one that needs no name.
func commands() []command {
	return []command{
		mountCommand(), demoCommand(), unmountCommand(), statusCommand(), lsCommand(), getCommand(), unitCommand(),
		clearDeadCommand(), describeCommand(),
	}
}

// app is what every command starts with.
type app struct {
	options
	parsed *option.Result
	log    *zap.Logger
	// request is set when mount(8) is the caller.
	request *systemd.Request
	account backend.Account // see provider
}

func run(ctx context.Context, args []string) error {
	if len(args) > 0 && args[0] == "help" {
		args = append(args[1:], "--help")
	}
	if len(args) == 0 && os.Getenv("OBJMOUNT_CONFIG") == "" && os.Getenv("OBJMOUNT_HADOOP_CONF") == "" {
		return errors.Join(manual().WriteUsage(os.Stderr), exitStatus(exitUsage))
	}
	c, args := choose(args)
	return new(app).execute(ctx, c, args)
}

func (a *app) execute(ctx context.Context, c command, args []string) error {
	parser := a.parser(c)
	parser.Sloppy = a.request != nil && a.request.Sloppy
	var err error
	if a.parsed, err = parser.Parse(args); errors.Is(err, option.ErrHelp) {
		return manual().WriteHelp(os.Stdout, c.Name)
	} else if err != nil {
		return err
	}
	if a.general.version {
		_, err := fmt.Println("objmount", version())
		return err
	}
	if a.log, err = a.general.newLogger(); err != nil {
		return err
	}
	for _, s := range a.parsed.Settings {
		if isSecret(s) {
			s.Value = "(secret)"
		}
		a.log.Debug("option", zap.String("name", s.Option.Name), zap.String("value", s.Value), zap.String("from", s.Where))
	}
	return c.run(ctx, a, a.parsed.Args)
}

func isSecret(s option.Setting) bool {
	switch s.Option.Name {
	case hadoopProperty:
		return hadoop.SpellsSecret(s.Value)
	case "endpoint":
		return strings.ContainsAny(s.Value, "@?")
	}
	return s.Option.Secret
}

// choose finds the command that args name, and returns the rest of them.
func choose(args []string) (command, []string) {
	all := commands()
	for _, c := range all {
		if len(args) > 0 && (args[0] == c.Name || args[0] == "umount" && c.Name == "unmount") {
			return c, args[1:]
		}
	}
	return all[0], args
}

// parser returns what sets o for command c.
func (o *options) parser(c command) option.Parser {
	p := option.Parser{Groups: append(c.groups(o), o.general.declare()), Getenv: os.LookupEnv}
	for _, other := range commands() {
		p.Others = append(p.Others, other.groups(new(options))...)
	}
	return p
}

// manual describes every command and its options.
func manual() option.Manual {
	m := option.Manual{Version: version()}
	for _, c := range commands() {
		c.Groups = new(options).parser(c).Groups
		m.Commands = append(m.Commands, c.Command)
	}
	return m
}

// mistypedCommand refuses a first argument that is no source and is close to a command's name.
func mistypedCommand(arg string) error {
	var names []string
	for _, c := range commands() {
		names = append(names, c.Name)
	}
	switch nearest := option.Nearest(arg, names); {
	case nearest == "" || strings.Contains(arg, "/"):
		return nil
	case nearest == arg:
		return option.Usagef("put the command first: objmount %s [flags]", arg)
	default:
		return option.Usagef("unknown command %q; did you mean %s?", arg, nearest)
	}
}
