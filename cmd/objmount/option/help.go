package option

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// Manual is everything that help, the reference page, the man page and the
// completions are written from.
type Manual struct {
	Version string
	// Commands starts with the one that needs no name.
	Commands []Command
}

// Command describes a subcommand.
type Command struct {
	Name     string
	Args     []string // each way to give the arguments
	Summary  string   // a few words in lower case
	About    string   // paragraphs, with a blank line between them
	Examples []string // command lines
	Groups   []*Group
	Hidden   bool // only for objmount's own units and build
}

const (
	helpWidth  = 80
	helpIndent = 30
)

// usages returns each way to run c.
func (m Manual) usages(c Command) []string {
	start := "objmount " + c.Name
	if c.Name == m.Commands[0].Name {
		start = "objmount"
	}
	var lines []string
	for _, args := range c.Args {
		lines = append(lines, start+" [flags] "+args)
	}
	return lines
}

func (m Manual) shown() []Command {
	return slices.DeleteFunc(slices.Clone(m.Commands), func(c Command) bool { return c.Hidden })
}

func (m Manual) usageTable(commands []Command) string {
	var b strings.Builder
	b.WriteString("Usage:\n")
	for _, c := range commands {
		for i, usage := range m.usages(c) {
			if i == 0 {
				usage = fmt.Sprintf("%-40s %s", usage, c.Summary)
			}
			fmt.Fprintf(&b, "  %s\n", usage)
		}
	}
	return b.String()
}

// WriteUsage writes one line for each command.
func (m Manual) WriteUsage(w io.Writer) error {
	_, err := io.WriteString(w, m.usageTable(m.shown())+"\nobjmount --help has examples, and every option.\n")
	return err
}

// WriteHelp writes what --help shows for the command of that name.
func (m Manual) WriteHelp(w io.Writer, name string) error {
	i := slices.IndexFunc(m.Commands, func(c Command) bool { return c.Name == name })
	c, shown := m.Commands[i], m.Commands[i:i+1]
	if i == 0 {
		shown = m.shown()
	}
	var b strings.Builder
	b.WriteString(m.usageTable(shown))
	for paragraph := range strings.SplitSeq(c.About, "\n\n") {
		if paragraph != "" {
			fmt.Fprintf(&b, "\n%s\n", wrap(paragraph, 0))
		}
	}
	if len(c.Examples) > 0 {
		fmt.Fprintf(&b, "\nExamples:\n  %s\n", strings.Join(c.Examples, "\n  "))
	}
	for _, g := range c.Groups {
		fmt.Fprintf(&b, "\n%s:\n", g.Title)
		for _, o := range g.Options {
			head := "  " + o.synopsis()
			if len(head) > helpIndent-2 {
				b.WriteString(head + "\n")
				head = ""
			}
			fmt.Fprintf(&b, "%-*s%s\n", helpIndent, head, wrap(o.description()+o.defaultSentence(), helpIndent))
		}
	}
	fmt.Fprintf(&b, "\n%s\n", wrap(waysToSet, 0))
	_, err := io.WriteString(w, b.String())
	return err
}

const waysToSet = "Every option also works as `-o name=value`, as the environment variable `OBJMOUNT_NAME`, " +
	"and as a line `name = value` in the `--config` file. " +
	"The exit code is 0 when done, 1 after a lasting failure, 2 for bad usage, and 75 when it is worth trying again."

// synopsis is the option as it is typed.
func (o *Option) synopsis() string {
	if o.Secret {
		return o.Variable()
	}
	text := strings.TrimSpace("--" + o.Name + " " + o.Arg)
	if o.Short != "" {
		text = "-" + o.Short + ", " + text
	}
	return text
}

func (o *Option) description() string {
	text := o.Help
	if len(o.Choices) > 0 {
		text += " One of `" + strings.Join(o.Choices, "`, `") + "`."
	}
	if o.Repeats {
		text += " May be repeated."
	}
	if o.Secret {
		text += " In the `--config` file, `" + o.Name + "`; never a flag."
	}
	return text
}

func (o *Option) defaultSentence() string {
	if o.Default == "" {
		return ""
	}
	return " Default: " + o.Default + "."
}

// wrap fills lines with text, without its code marks. All but the first are indented.
func wrap(text string, indent int) string {
	var b strings.Builder
	column := indent
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, "`", "")) {
		switch {
		case column == indent:
		case column+1+len(word) > helpWidth:
			b.WriteString("\n" + strings.Repeat(" ", indent))
			column = indent
		default:
			b.WriteByte(' ')
			column++
		}
		b.WriteString(word)
		column += len(word)
	}
	return b.String()
}
