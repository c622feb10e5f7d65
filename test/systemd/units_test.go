package systemd

import (
	"testing"

	"github.com/objmount/objmount/test/sandbox"
)

// saveUnits writes each unit of its input to the file that its heading names, in the working folder.
const saveUnits = `awk '/^# [\/~].*\.(service|mount|automount)$/ { n = split($0, path, "/"); file = path[n] } { print >file }'`

// verify prints nothing for sound units. An empty /run/systemd keeps it from the machine's manager.
const verify = "XDG_RUNTIME_DIR=/run/home systemd-analyze verify --man=no --recursive-errors=no "

func TestSystemdAcceptsTheShippedUnits(t *testing.T) {
	sh, _ := start(t)
	sh = sh.With("REPOSITORY=" + sandbox.Repository(t))
	for _, scope := range []string{"system", "user"} {
		sh.Want(`sed s,/usr/bin/,/run/bin/, "$REPOSITORY/systemd/units/`+scope+`/objmount@.service" >objmount@.service
			`+verify+"--"+scope+" ./objmount@.service", "")
	}
}

func TestSystemdAcceptsEveryGeneratedUnit(t *testing.T) {
	sh, _ := start(t)
	for kind, c := range map[string]struct{ scope, name string }{
		"service":      {"system", "a b%n$x'\"\\\nExecStartPre=/absent"},
		"user-service": {"user", "a b%n$x'\"\\\nExecStartPre=/absent"},
		"mount":        {"system", "plain"},
		"automount":    {"system", `a b%n$x'"\é`},
	} {
		sh.With("NAME="+c.name).Want(`mkdir `+kind+`; cd `+kind+`
			objmount unit --type `+kind+` -o $REACH,noexec --allow-other "s3://bench/$NAME" "/mnt/$NAME" | `+saveUnits+`
			`+verify+"--"+c.scope+" ./*", "")
	}
	sh.Want("ls mount; ls automount | wc -l", "mnt-plain.mount\n2")
}

func TestNoSecretReachesAUnit(t *testing.T) {
	sh, _ := start(t)
	sh.Run("echo 'session-token = hunter2' >conf")
	sh.Says("OBJMOUNT_SECRET_ACCESS_KEY=hunter2 objmount unit --config conf s3://bench /mnt/data >unit", 0, "secret-access-key is left out")
	sh.Want("grep -c hunter2 unit || true; grep -c config=/run/home/conf unit", "0\n1")
	sh.Want("objmount unit --log-level debug --config conf s3://bench /mnt/data 2>&1 | grep -o -e hunter2 -e '(secret)'", "(secret)")
}
