package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/objmount/objmount/cmd/objmount/hadoop"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/systemd"
)

const unitTypeOption = "type"

type unitOptions struct{ kind systemd.Kind }

func unitCommand() command {
	return command{
		Command: option.Command{
			Name: "unit", Args: []string{"SOURCE MOUNTPOINT"}, Summary: "print a systemd unit or an fstab line",
			About: "Takes the options of a mount, and prints what makes that mount at every boot. " +
				"A comment above each unit says where to save it. Secrets are never written: " +
				"give them in a `--key-file` or a `--config` file.",
			Examples: []string{
				"objmount unit --allow-other --key-file /etc/objmount/key.json gs://my-bucket /mnt/data",
				"objmount unit --type fstab s3://my-bucket /mnt/data | sudo tee -a /etc/fstab",
			},
		},
		groups: func(o *options) []*option.Group {
			g := option.NewGroup("Units")
			option.Choice(g, &o.unit.kind, unitTypeOption, systemd.Service, systemd.Kinds,
				"What to print. `automount` prints a mount unit and its automount unit.")
			return append([]*option.Group{g}, o.mountGroups()...)
		},
		run: runUnit,
	}
}

func runUnit(_ context.Context, a *app, args []string) error {
	m, err := a.newMount(args)
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	unit := systemd.Mount{Program: program, Source: m.source.String(), Mountpoint: m.point, Generic: a.parsed.MountWords}
	if len(args) > 0 && strings.Contains(args[0], "://") {
		unit.Source = args[0] // a Hadoop scheme may also name the account
	}
	for _, s := range a.parsed.Settings {
		switch name := s.Option.Name; {
		case s.Origin == option.FromFile, name == unitTypeOption, name == "foreground":
		case isSecret(s):
			fmt.Fprintf(os.Stderr, "objmount: %s is left out, since everybody can read a unit; give it in a file\n", name)
		case name == "hadoop-conf": // a list of paths, which a unit reads from another folder
			for _, file := range hadoop.SplitList(s.Value) {
				if file, err = filepath.Abs(file); err != nil {
					return err
				}
				unit.Options = append(unit.Options, name+"="+file)
			}
		case s.Option.Arg == "" && s.Value == "true":
			unit.Options = append(unit.Options, name)
		default:
			unit.Options = append(unit.Options, name+"="+s.Value)
		}
	}
	text, err := unit.Render(a.unit.kind)
	if err != nil {
		return option.Usagef("%w", err)
	}
	_, err = fmt.Print(text)
	return err
}
