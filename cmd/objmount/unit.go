package main

import "github.com/objmount/objmount/cmd/objmount/option"

type unitOptions struct{}

func unitCommand() command {
	return command{Command: option.Command{Name: "unit"}, groups: (*options).mountGroups, run: runMount}
}
