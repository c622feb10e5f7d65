package systemd

import (
	"strings"
	"testing"
)

func TestNamesStayTextInUnitsAndFstab(t *testing.T) {
	m := Mount{Program: "/usr/bin/objmount", Source: `gs://b/100% "$HOME"`, Mountpoint: "/mnt/a b", Options: []string{"regex=a,\\d"}, Generic: []string{"noexec"}}
	odd := m
	odd.Mountpoint = "/mnt/a\nExecStart=/bin/false"
	for _, c := range []struct {
		m    Mount
		kind Kind
		line string
	}{
		{m, Service, `ExecStart=/usr/bin/objmount --foreground "--regex=a,\x5cd" -o noexec "gs://b/100%% \x22$$HOME\x22" "/mnt/a b"`},
		{odd, UserService, `ExecStopPost=-/usr/bin/objmount clear-dead "/mnt/a\x0aExecStart=/bin/false"`},
		{odd, Service, `Description=gs://b/100%% "$HOME" on /mnt/a?ExecStart=/bin/false`},
		{m, MountUnit, `Where=/mnt/a b`},
		{m, Automount, `# /etc/systemd/system/mnt-a\x20b.automount`},
		{odd, Fstab, `gs://b/100%\040"$HOME" /mnt/a\012ExecStart=/bin/false objmount _netdev,nofail,noexec,regex="a,\134d" 0 0`},
	} {
		if text, err := c.m.Render(c.kind); err != nil || !strings.Contains("\n"+text, "\n"+c.line+"\n") {
			t.Errorf("%s lacks %s (%v):\n%s", c.kind, c.line, err, text)
		}
	}
	if text, err := odd.Render(MountUnit); err == nil {
		t.Errorf("a mount unit has no way to write a newline, but got:\n%s", text)
	}
}
