package main

import "github.com/objmount/objmount/cmd/objmount/option"

func demoCommand() command {
	return command{Command: option.Command{Name: "demo"}, groups: (*options).mountGroups, run: runMount}
}

// demo is the sample store that `objmount demo` serves.
type demo struct{}
