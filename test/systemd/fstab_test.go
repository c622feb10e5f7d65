// Package systemd tests objmount under mount(8) and the service manager.
package systemd

import (
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
	"github.com/objmount/objmount/test/sandbox"
)

// writeKey makes the only credentials that a mount with no environment has.
const writeKey = "printf '[default]\naws_access_key_id=" + store.AccessKeyID + "\naws_secret_access_key=" + store.SecretAccessKey + "\n' >"

// start returns a sandbox, and a bucket with one file. $REACH holds the mount
// options that reach it, and bare runs a command with no environment.
func start(t *testing.T) (sandbox.Shell, *harness.Store) {
	t.Parallel()
	s := harness.NewStore(t, backend.S3)
	s.Bucket.Add("hello.txt", []byte("hello\n"))
	sh := sandbox.New(t).With("REACH=key-file=/run/key,endpoint=" + s.URL)
	sh.Run(writeKey + `/run/key; printf '#!/bin/sh\nexec env -i "$@"' >/run/bin/bare; chmod +x /run/bin/bare`)
	return sh, s
}

func wantObject(t *testing.T, s *harness.Store, key, want string) {
	t.Helper()
	if got, ok := s.Bucket.Get(key); !ok || string(got) != want {
		t.Errorf("%s holds %.40q, want %.40q", key, got, want)
	}
}

func TestFstabMountsOnceWithNoEnvironment(t *testing.T) {
	sh, _ := start(t)
	sh.Run(`mkdir '/mnt/other one'; cat >/etc/fstab <<END
s3://bench /mnt/data objmount _netdev,nofail,allow_other,cache-ttl=1m,file_mode=0600,x-systemd.automount,$REACH 0 0
S3://bench/ /mnt/other\040one fuse.objmount defaults,ro,noexec,nosuid,noatime,$REACH 0 0
END
		bare mount -a; bare mount -a`)
	if got, want := sh.Mounts(), "s3://bench /mnt/data\ns3://bench /mnt/other\\x20one"; got != want {
		t.Errorf("mounted:\n%s", got)
	}
	sh.Want("cat /mnt/*/hello.txt; stat -c %a /mnt/data/hello.txt; ls /var/lib/objmount | wc -l", "hello\nhello\n600\n2")
	sh.Says("findmnt -o OPTIONS '/mnt/other one'", 0, "ro,", "noexec", "nosuid", "noatime")
	sh.Says("objmount status /mnt/data", 0, "/var/lib/objmount/")
	sh.Want("bare umount /mnt/data '/mnt/other one'", "")
	sh.WantNothingLeft()
}

func TestMountsOwnFlagsDoWhatItsManualSays(t *testing.T) {
	sh, _ := start(t)
	const mount = "bare mount -t objmount s3://bench /mnt/data -o $REACH"
	sh.Says(mount+",cache_tll=1m", 2, "did you mean cache-ttl?")
	sh.Want(mount+" --fake", "")
	sh.WantNothingLeft()
	sh.Says(mount+",unheard-of -s --verbose --no-mtab --read-only", 0, "s3://bench mounted on /mnt/data")
	sh.Says("touch /mnt/data/new", 1, "Read-only file system")
	sh.Says("mount -o remount,rw /mnt/data", 2, "unmount it")
	sh.Run("umount /mnt/data")
	sh.WantNothingLeft()
}

// Without an option of its own to remember, such as _netdev, umount(8) takes the
// type for plain fuse and finds no helper.
func TestUmountWaitsForTheBucket(t *testing.T) {
	sh, s := start(t)
	s.SetNetwork(store.Network{WriteMs: 500})
	sh.Run("mount -t objmount -o _netdev,write-back,$REACH s3://bench /mnt/data; echo last >/mnt/data/last; bare umount /mnt/data")
	wantObject(t, s, "last", "last\n")
	sh.WantNothingLeft()
}

func TestUmountRefusesABusyMountUnlessLazyAndClearsADeadOne(t *testing.T) {
	sh, _ := start(t)
	const mount = "mount -t objmount -o _netdev,$REACH s3://bench /mnt/data; "
	sh.Says(mount+"exec 3</mnt/data/hello.txt; umount /mnt/data 3<&-", 32, "busy")
	sh.Want("unshare --mount umount /mnt/data; cat /mnt/data/hello.txt", "hello") // only a copy
	sh.Want("exec 3</mnt/data/hello.txt; umount --lazy /mnt/data; ls /mnt/data; cat <&3", "hello")
	sh.WantNothingLeft()

	sh.Run(mount + "kill -9 $(objmount status --json /mnt/data | jq '.. | .pid? // empty')")
	sh.Await("! stat -f /mnt/data")
	sh.Want("umount /mnt/data", "")
	sh.WantNothingLeft()
}

func TestAnOrdinaryUserMountsALineOfFstab(t *testing.T) {
	root, s := start(t)
	user := root.As("nobody", "/run/nobody")
	root.Run("chown nobody /mnt/data; echo s3://bench /mnt/data objmount user,noauto,state-dir=/run/nobody/state,$REACH 0 0 >/etc/fstab")
	user.Want("mount /mnt/data; cd /mnt/data; stat -c %U hello.txt; echo mine >mine", "nobody")
	wantObject(t, s, "mine", "mine\n")
	root.Says("findmnt -o OPTIONS /mnt/data", 0, "nosuid,nodev,noexec")
	user.Want("umount /mnt/data", "")
	root.WantNothingLeft()
}

func TestAGeneratedLineKeepsOddNamesAsText(t *testing.T) {
	sh, s := start(t)
	const odd = "a b%n$x'\"#,\\\n\tz"
	s.Bucket.Add(odd+"/inside", []byte("found"))
	sh.With("ODD="+odd).Want(`mkdir "/mnt/$ODD"
		objmount unit --type fstab -o $REACH --state-dir "/run/$ODD" "s3://bench/$ODD" "/mnt/$ODD" >/etc/fstab
		bare mount -a; cat "/mnt/$ODD/inside"; test -d "/run/$ODD/spool"; umount "/mnt/$ODD"`, "found")
	sh.WantNothingLeft()
}
