//go:build guest

package systemd

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/sandbox"
)

// selfTest runs this very test program in the machine, and then powers off.
const selfTest = `[Unit]
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff
[Service]
Type=oneshot
Environment=TEST_IN_MACHINE=1
ExecStart=/root/test -test.v -test.timeout 10m -test.run TestGuestInAMachine
StandardOutput=tty
TTYPath=/dev/ttyS0
`

// A container has automounts and device rules only if its host's kernel does. An
// emulated machine brings its own, but is too slow for the other tests.
func TestGuestInAMachine(t *testing.T) {
	if os.Getenv("TEST_IN_MACHINE") != "" {
		testAutomountsAndUnits(t)
		return
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	root := filepath.Join(t.TempDir(), "root")
	prepare(t, root, fmt.Sprintf(`cp %q root/test; chroot . sh -c 'dpkg -i /root/*.deb'; cat >etc/systemd/system/test.service <<END
%sEND
		mke2fs -q -t ext4 -d . ../disk 2G`, self, selfTest))
	console := sandbox.Local(t).With("PATH="+os.Getenv("PATH"), "HOME="+root).Run(`exec qemu-system-x86_64 -m 1G -smp 2 -cpu qemu64 \
		-nodefaults -display none -serial stdio -no-reboot -drive file=../disk,format=raw,if=virtio,cache=unsafe \
		-kernel boot/vmlinuz-* -initrd boot/initrd.img-* \
		-append 'root=/dev/vda rw quiet panic=-1 console=ttyS0 systemd.wants=test.service systemd.mask=serial-getty@ttyS0.service'`)
	if t.Log(console); !strings.Contains(console, "--- PASS: TestGuestInAMachine ") {
		t.Error("the test in the machine did not pass")
	}
}

func testAutomountsAndUnits(t *testing.T) {
	s := harness.NewStore(t, backend.S3)
	s.Bucket.Add("hello.txt", []byte("hello\n"))
	sh := sandbox.Local(t).With("HOME=/root", "PATH=/usr/sbin:/usr/bin", "REACH=key-file=/etc/key,endpoint="+s.URL)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(sh.Run("journalctl --no-hostname | grep -E 'objmount|mnt' | tail -60"))
		}
	})

	t.Run("an automount mounts on use, and again after it expires", func(t *testing.T) {
		sh := sh.For(t)
		sh.Run(writeKey + `/etc/key
			echo s3://bench /mnt/auto objmount _netdev,nofail,write-back,x-systemd.automount,x-systemd.idle-timeout=5,$REACH 0 0 >/etc/fstab
			systemctl daemon-reload; systemctl start mnt-auto.automount`)
		sh.Want("findmnt -n -o FSTYPE -M /mnt/auto; cat /mnt/auto/hello.txt; echo last >/mnt/auto/last", "autofs\nhello")
		sh.Await("sleep 1; systemctl show -p ActiveState mnt-auto.mount | grep =inactive")
		wantObject(t, s, "last", "last\n")
		sh.Want("cat /mnt/auto/last; umount /mnt/auto", "last")
		sh.Want("mount -a; cat /mnt/auto/hello.txt; grep -c fuse.objmount /proc/mounts", "hello\n1")
	})
	for kind, name := range map[string]string{"service": "a b%n$x'\"\\\nz", "automount": `a b%n$x'"\z`} {
		t.Run("a generated "+kind+" keeps odd names as text", func(t *testing.T) {
			s.Bucket.Add(name+"/inside", []byte("found"))
			sh.For(t).With("NAME="+name).Want(`mkdir /run/`+kind+`; cd /run/`+kind+`
				objmount unit --type `+kind+` -o $REACH "s3://bench/$NAME" "/mnt/$NAME" | `+saveUnits+`
				cp * /run/systemd/system; systemctl daemon-reload; systemctl start *.`+kind+`
				cat "/mnt/$NAME/inside"; systemctl stop *`, "found")
		})
	}
}
