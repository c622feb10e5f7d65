package systemd

import (
	"testing"

	"github.com/objmount/objmount/test/sandbox"
)

func TestMakeInstallHonoursPrefixAndDestdir(t *testing.T) {
	t.Parallel()
	sh := sandbox.New(t).With("REPOSITORY=" + sandbox.Repository(t))
	// The binary under test stands in for the one that make would build.
	sh.Run(`cp -r "$REPOSITORY"/{Makefile,systemd,docs} .; mkdir bin; ln -s /run/bin/objmount bin`)
	const where = " --silent --old-file=bin/objmount PREFIX=/opt/om DESTDIR='/run/a stage'; cd '/run/a stage'; "
	sh.Want("make install"+where+`ls . sbin; readlink sbin/mount.objmount
		cd opt/om; cmp bin/objmount /run/bin/objmount; test -s share/man/man1/objmount.1
		grep -c =-*/opt/om/bin/objmount lib/systemd/*/objmount@.service`, `.:
opt
sbin

sbin:
mount.fuse.objmount
mount.objmount
umount.fuse.objmount
/opt/om/bin/objmount
lib/systemd/system/objmount@.service:2
lib/systemd/user/objmount@.service:2`)
	sh.Want("make uninstall"+where+"find . ! -type d", "")
}
