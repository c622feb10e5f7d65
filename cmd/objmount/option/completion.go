package option

import (
	"fmt"
	"slices"
	"strings"
)

// flags returns the options that c takes on its command line.
func (c Command) flags() []*Option {
	var flags []*Option
	for _, g := range c.Groups {
		flags = append(flags, g.Options...)
	}
	return slices.DeleteFunc(flags, func(o *Option) bool { return o.Secret })
}

// hint is the first sentence of the help, with nothing that a shell would read as syntax.
func (o *Option) hint() string {
	sentence, _, _ := strings.Cut(o.Help, ". ")
	return strings.NewReplacer("`", "", "'", "", `\`, "", "[", "(", "]", ")", ":", "").Replace(strings.TrimSuffix(sentence, "."))
}

// named returns the names of the commands that need one.
func (m Manual) named() string {
	var names []string
	for _, c := range m.shown()[1:] {
		names = append(names, c.Name)
	}
	return strings.Join(names, " ")
}

// cases returns the commands by their shell patterns, the one that needs no name last.
func (m Manual) cases() []Command {
	commands := m.shown()
	commands[0].Name = "*"
	return append(commands[1:], commands[0])
}

// Bash is the completion script for bash.
func (m Manual) Bash() string {
	var b strings.Builder
	b.WriteString(`_objmount() {
	local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD-1]} words=
	if [[ $before == = ]]; then before=${COMP_WORDS[COMP_CWORD-2]}; elif [[ $word == = ]]; then word=; fi
	case ${COMP_WORDS[1]} in
`)
	for _, c := range m.cases() {
		fmt.Fprintf(&b, "\t%s)\n\t\tcase $before in\n", c.Name)
		all := []string{"--help"}
		for _, o := range c.flags() {
			all = append(all, "--"+o.Name)
			if len(o.Choices) > 0 {
				fmt.Fprintf(&b, "\t\t--%s) words='%s' ;;\n", o.Name, strings.Join(o.Choices, " "))
			}
		}
		fmt.Fprintf(&b, "\t\t*) [[ $word == -* ]] && words='%s' ;;\n\t\tesac ;;\n", strings.Join(all, " "))
	}
	fmt.Fprintf(&b, `	esac
	[[ $COMP_CWORD == 1 ]] && words+=' %s'
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _objmount objmount
`, m.named())
	return b.String()
}

// Zsh is the completion script for zsh.
func (m Manual) Zsh() string {
	var b strings.Builder
	b.WriteString("#compdef objmount\n\ncase $words[2] in\n")
	for _, c := range m.cases() {
		fmt.Fprintf(&b, "%s)\n\t_arguments -s \\\n", c.Name)
		for _, o := range c.flags() {
			value := ""
			switch {
			case len(o.Choices) > 0:
				value = ":value:(" + strings.Join(o.Choices, " ") + ")"
			case o.IsPath:
				value = ":path:_files"
			case o.Arg != "":
				value = ":value: "
			}
			flag := "--" + o.Name
			if o.Arg != "" {
				flag += "="
			}
			if o.Repeats {
				flag = "*" + flag
			}
			fmt.Fprintf(&b, "\t\t'%s[%s]%s' \\\n", flag, o.hint(), value)
		}
		if c.Name == "*" {
			fmt.Fprintf(&b, "\t\t'1:command or source:(%s)' \\\n", m.named())
		}
		b.WriteString("\t\t'*:path:_files' ;;\n")
	}
	b.WriteString("esac\n")
	return b.String()
}

// Fish is the completion script for fish.
func (m Manual) Fish() string {
	var b strings.Builder
	for _, c := range m.cases() {
		condition := "not __fish_seen_subcommand_from " + m.named()
		if c.Name != "*" {
			condition = "__fish_seen_subcommand_from " + c.Name
			fmt.Fprintf(&b, "complete -c objmount -n __fish_use_subcommand -a %s -d %q\n", c.Name, c.Summary)
		}
		for _, o := range c.flags() {
			value := ""
			switch {
			case len(o.Choices) > 0:
				value = " -x -a '" + strings.Join(o.Choices, " ") + "'"
			case o.IsPath:
				value = " -r"
			case o.Arg != "":
				value = " -x"
			}
			fmt.Fprintf(&b, "complete -c objmount -n '%s' -l %s%s -d '%s'\n", condition, o.Name, value, o.hint())
		}
	}
	return b.String()
}
