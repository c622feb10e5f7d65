package option

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// sharedGroup is a group, with the commands that take it.
type sharedGroup struct {
	*Group
	commands []string
}

// groups lists each group once, in the order of first use.
func (m Manual) groups() []sharedGroup {
	var all []sharedGroup
	for _, c := range m.shown() {
		for _, g := range c.Groups {
			i := slices.IndexFunc(all, func(s sharedGroup) bool { return s.Title == g.Title && sameOptions(s.Group, g) })
			if i < 0 {
				i, all = len(all), append(all, sharedGroup{Group: g})
			}
			all[i].commands = append(all[i].commands, c.Name)
		}
	}
	return all
}

func sameOptions(a, b *Group) bool {
	return slices.EqualFunc(a.Options, b.Options, func(x, y *Option) bool { return x.Name == y.Name && x.Help == y.Help })
}

// Markdown is the reference: a table of commands, and one for each group.
func (m Manual) Markdown() string {
	var b strings.Builder
	cell := strings.NewReplacer("|", `\|`).Replace
	b.WriteString("## Commands\n\n| Command | What it does |\n|---|---|\n")
	for _, c := range m.shown() {
		fmt.Fprintf(&b, "| `%s` | %s |\n", cell(strings.Join(m.usages(c), "`<br>`")), c.Summary)
	}
	for _, g := range m.groups() {
		fmt.Fprintf(&b, "\n## %s\n\nFor `%s`.\n\n| Option | Default | Meaning |\n|---|---|---|\n", g.Title, strings.Join(g.commands, "`, `"))
		for _, o := range g.Options {
			fmt.Fprintf(&b, "| `%s` | %s | %s |\n", cell(o.synopsis()), cell(o.Default), cell(o.description()))
		}
	}
	return b.String()
}

var codeSpan = regexp.MustCompile("`([^`]*)`")

// roff keeps text from being read as markup, and sets its code in bold.
func roff(text string) string {
	text = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "~", `\(ti`).Replace(text)
	return `\&` + codeSpan.ReplaceAllString(text, `\fB$1\fR`)
}

// ManPage is objmount(1).
func (m Manual) ManPage() string {
	var b strings.Builder
	fmt.Fprintf(&b, ".TH OBJMOUNT 1 \"\" \"objmount %s\"\n.ad l\n.nh\n", m.Version)
	b.WriteString(".SH NAME\nobjmount \\- mount GCS, S3 and Azure buckets\n.SH COMMANDS\n")
	for _, c := range m.shown() {
		fmt.Fprintf(&b, ".TP\n%s\n%s\n", roff("`"+strings.Join(m.usages(c), "`, `")+"`"), roff(strings.ToUpper(c.Summary[:1])+c.Summary[1:]+"."))
		for paragraph := range strings.SplitSeq(c.About, "\n\n") {
			if paragraph != "" {
				fmt.Fprintf(&b, ".IP\n%s\n", roff(paragraph))
			}
		}
	}
	fmt.Fprintf(&b, ".SH OPTIONS\n%s\n", roff(waysToSet))
	for _, g := range m.groups() {
		fmt.Fprintf(&b, ".SS %s\n", roff(g.Title+" ("+strings.Join(g.commands, ", ")+")"))
		for _, o := range g.Options {
			fmt.Fprintf(&b, ".TP\n%s\n%s\n", roff("`"+o.synopsis()+"`"), roff(o.description()+o.defaultSentence()))
		}
	}
	b.WriteString(".SH EXAMPLES\n.nf\n")
	for _, c := range m.shown() {
		for _, example := range c.Examples {
			b.WriteString(roff(example) + "\n")
		}
	}
	b.WriteString(".fi\n.SH FILES\n")
	for _, file := range [][2]string{
		{"/etc/fstab", "A line such as `gs://bucket /mnt/data objmount _netdev,nofail,allow_other 0 0` mounts at boot."},
		{"/etc/objmount/NAME", "The configuration of `objmount@NAME.service`. The user's service reads `~/.config/objmount/NAME`."},
		{"~/.local/state/objmount, /var/lib/objmount", "The state folders, with uploads that are not finished, and the logs."},
	} {
		fmt.Fprintf(&b, ".TP\n%s\n%s\n", roff("`"+file[0]+"`"), roff(file[1]))
	}
	b.WriteString(".SH SEE ALSO\nmount(8), fstab(5), systemd.mount(5), fusermount3(1)\n")
	return b.String()
}
