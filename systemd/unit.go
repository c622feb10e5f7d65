package systemd

import (
	_ "embed" // for the shipped services
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coreos/go-systemd/v22/unit"
)

// The shipped services are also the models of the generated ones.
var (
	//go:embed units/system/objmount@.service
	systemService string
	//go:embed units/user/objmount@.service
	userService string
)

// Kind is a way to have a mount made at boot.
type Kind string

// The kinds.
const (
	Service     Kind = "service"
	UserService Kind = "user-service"
	MountUnit   Kind = "mount"
	Automount   Kind = "automount"
	Fstab       Kind = "fstab"
)

// Kinds lists them.
var Kinds = []Kind{Service, UserService, MountUnit, Automount, Fstab}

// Mount is what a unit or an fstab line describes. It holds no secret.
type Mount struct {
	Program            string // the absolute path of objmount
	Source, Mountpoint string
	Options            []string // objmount's own, as name or name=value
	Generic            []string // those of mount(8)
}

// Render returns the text of a unit, headed by where to save it, or a line for fstab.
func (m Mount) Render(kind Kind) (string, error) {
	name := unit.UnitNamePathEscape(m.Mountpoint)
	const maxName = 255
	if kind != Fstab && len("objmount-"+name+".automount") > maxName {
		return "", fmt.Errorf("the mount point is too long to name a unit after; choose a shorter one, or use objmount@NAME.service")
	}
	switch kind {
	case Service:
		return heading("/etc/systemd/system", "objmount-"+name+".service") + m.service(systemService), nil
	case UserService:
		return heading("~/.config/systemd/user", "objmount-"+name+".service") + m.service(userService), nil
	case Fstab:
		return fmt.Sprintf("%s %s objmount %s 0 0\n", mangle(m.Source), mangle(m.Mountpoint), mangle(m.optionList())), nil
	}
	for _, text := range []string{m.Source, m.Mountpoint, m.optionList()} {
		if !fitsSetting(text) {
			return "", fmt.Errorf("a mount unit cannot hold %q, for its control characters or its last character; ask for a service instead", text)
		}
	}
	mount := heading("/etc/systemd/system", name+".mount") + fmt.Sprintf(mountUnit,
		m.description(), literal(m.Source), literal(m.Mountpoint), literal(m.optionList()))
	if kind == MountUnit {
		return mount, nil
	}
	return mount + "\n" + heading("/etc/systemd/system", name+".automount") +
		fmt.Sprintf(automountUnit, m.description(), literal(m.Mountpoint)), nil
}

const mountUnit = `[Unit]
Description=%s
Documentation=man:objmount(1)

[Mount]
What=%s
Where=%s
Type=objmount
Options=%s

[Install]
WantedBy=remote-fs.target
`

const automountUnit = `[Unit]
Description=%s
Documentation=man:objmount(1)

[Automount]
Where=%s

[Install]
WantedBy=remote-fs.target
`

func heading(folder, file string) string { return "# " + folder + "/" + file + "\n" }

func (m Mount) service(model string) string {
	start := []string{m.Program, "--foreground"}
	for _, o := range m.Options {
		start = append(start, "--"+o)
	}
	if len(m.Generic) > 0 {
		start = append(start, "-o", JoinOptions(m.Generic))
	}
	values := map[string]string{
		"Description":  m.description(),
		"ExecStart":    commandLine(append(start, m.Source, m.Mountpoint)),
		"ExecStopPost": "-" + commandLine([]string{m.Program, "clear-dead", m.Mountpoint}),
	}
	lines := strings.Split(model, "\n")
	for i, line := range lines {
		if name, _, _ := strings.Cut(line, "="); values[name] != "" {
			lines[i] = name + "=" + values[name]
		}
	}
	return strings.Join(lines, "\n")
}

func (m Mount) description() string {
	return literal(strings.Map(func(c rune) rune {
		if unicode.IsControl(c) || c == '\\' {
			return '?'
		}
		return c
	}, m.Source+" on "+m.Mountpoint))
}

func (m Mount) optionList() string {
	words := slices.Concat(m.Generic, m.Options)
	// A bucket needs the network, and its absence must not stop the boot.
	for _, word := range []string{"nofail", "_netdev"} {
		if !slices.Contains(words, word) {
			words = slices.Insert(words, 0, word)
		}
	}
	return JoinOptions(words)
}

// fitsSetting reports whether text can be the value of a setting that has no escapes.
func fitsSetting(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl) &&
		text == strings.TrimSpace(text) && !strings.HasSuffix(text, `\`)
}

// literal keeps systemd from reading specifiers in text.
func literal(text string) string { return strings.ReplaceAll(text, "%", "%%") }

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// commandLine quotes words as ExecStart reads them.
func commandLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if i > 0 { // the program's path is not searched for variables
			word = strings.ReplaceAll(word, "$", "$$")
		}
		if !plainWord.MatchString(word) {
			word = `"` + escapeBytes(word, `"\`, `\x%02x`) + `"`
		}
		quoted[i] = literal(word)
	}
	return strings.Join(quoted, " ")
}

// mangle writes a field of fstab.
func mangle(text string) string { return escapeBytes(text, ` \#`, `\%03o`) }

// escapeBytes formats the control characters of text, its bytes that are not
// UTF-8, and those in special.
func escapeBytes(text, special, format string) string {
	var b strings.Builder
	for len(text) > 0 {
		c, size := utf8.DecodeRuneInString(text)
		if c < ' ' || c == 0x7f || c == utf8.RuneError && size == 1 || strings.ContainsRune(special, c) {
			fmt.Fprintf(&b, format, text[0])
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}
