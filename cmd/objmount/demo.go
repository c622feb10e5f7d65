package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/sample"
	"github.com/objmount/objmount/cmd/objmount/source"
	"github.com/objmount/objmount/pubsubfs/emulator"
)

func demoCommand() command {
	return command{
		Command: option.Command{
			Name: "demo", Args: []string{"MOUNTPOINT"}, Summary: "a sample bucket and topic, no account",
			About: "Serves a sample bucket and a live topic from inside this process, on loopback, and mounts them until Ctrl-C. " +
				"Nothing is kept afterwards.",
			Examples: []string{"objmount demo /tmp/demo"},
		},
		groups: func(o *options) []*option.Group {
			// The demo's store is its own, so the options that choose one do not apply.
			return []*option.Group{o.mounting.declare(), o.reading.declare(), o.network.declare(), o.pipeline.declareForMount(), o.status.declareForMount()}
		},
		run: runDemo,
	}
}

const demoGreeting = `The sample bucket gs://demo is mounted. In another terminal, try:

  cd %s
  ls -l . sales
  head -3 sales/2026-01.csv
  time sha256sum large.bin
  echo hello > hello.txt
  ls .pubsub/orders/messages
  cat .pubsub/orders/tail
  objmount status

Other commands and mounts reach the same bucket and topic after:

  export STORAGE_EMULATOR_HOST=%s PUBSUB_EMULATOR_HOST=%s

Ctrl-C unmounts, and discards everything.
`

func runDemo(ctx context.Context, a *app, args []string) error {
	if len(args) != 1 {
		return option.Usagef("name one folder to mount on; write objmount demo MOUNTPOINT")
	}
	a.pubsub.declare() // for its defaults
	a.pubsub.topics = []string{emulator.DemoProject + "/" + emulator.DemoTopic}
	a.pubsub.watch = emulator.DemoProject + "/" + emulator.DemoChanges
	m := &mount{app: a, source: source.Source{Scheme: string(backend.GCS), Bucket: sample.Bucket}}
	if err := m.setPoint(args[0]); err != nil {
		return err
	}
	if os.Mkdir(m.point, 0o755) == nil {
		defer func() { _ = os.Remove(m.point) }()
	}
	if err := m.preparePoint(); err != nil {
		return err
	}
	if a.mounting.stateDir == "" {
		dir, err := os.MkdirTemp("", "objmount-demo-state-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		a.mounting.stateDir = dir
	}

	topics, err := emulator.StartDemo()
	if err != nil {
		return err
	}
	defer topics.Close()
	if err := os.Setenv("PUBSUB_EMULATOR_HOST", topics.Addr()); err != nil {
		return err
	}
	bucket, err := sample.Start(emulator.DemoProject, emulator.DemoChanges)
	if err != nil {
		return err
	}
	defer bucket.Stop()
	a.cloud.endpoint, a.cloud.anonymous = bucket.URL(), true

	return m.run(ctx, func() error {
		topics.Feed()
		_, err := fmt.Printf(demoGreeting, shellWord(m.point), bucket.URL(), topics.Addr())
		return err
	})
}

// shellWord quotes text so that it can be pasted into a shell.
func shellWord(text string) string {
	if !strings.ContainsFunc(text, func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune("/._-", c)
	}) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
