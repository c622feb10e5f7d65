package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/objmount/objmount/cmd/objmount/option"
)

var descriptions = map[string]func(option.Manual) string{
	"markdown": option.Manual.Markdown,
	"man":      option.Manual.ManPage,
	"bash":     option.Manual.Bash,
	"zsh":      option.Manual.Zsh,
	"fish":     option.Manual.Fish,
}

func describeCommand() command {
	return command{
		Command: option.Command{
			Name: "describe", Args: []string{"FORMAT"}, Summary: "print the reference, the man page or completions", Hidden: true,
		},
		groups: func(*options) []*option.Group { return nil },
		run: func(_ context.Context, _ *app, args []string) error {
			if len(args) != 1 || descriptions[args[0]] == nil {
				return option.Usagef("name one of %v", slices.Sorted(maps.Keys(descriptions)))
			}
			_, err := fmt.Print(descriptions[args[0]](manual()))
			return err
		},
	}
}
