//go:build guest

package systemd

import (
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
	"github.com/objmount/objmount/test/sandbox"
)

// address is free, since the test has a network of its own, which the guest shares.
const address = "127.0.0.1:9000"

// guest is a copy of $TEST_GUEST that boots under systemd-nspawn. The store is
// outside it, and so outlives its shutdowns.
type guest struct {
	t     *testing.T
	root  string
	store *harness.Store
	sandbox.Shell
	nspawn *exec.Cmd
	server *http.Server
}

func newGuest(t *testing.T) *guest {
	if links, err := net.Interfaces(); err != nil || len(links) != 1 {
		t.Fatalf("run this as make test-systemd, which gives it only a loopback (%v)", err)
	}
	g := &guest{t: t, root: filepath.Join(t.TempDir(), "root"), store: harness.NewStore(t, backend.S3)}
	g.store.Bucket.Add("hello.txt", []byte("hello\n"))
	g.store.Bucket.Add("unread/file", []byte("x"))
	prepare(t, g.root, "ip link set lo up; mknod -m 666 ../fuse c 10 229")
	sandbox.Local(t).With("PATH="+os.Getenv("PATH"), "HOME="+g.root, "REPOSITORY="+sandbox.Repository(t)).
		Run(`git -c safe.directory='*' clone --bare --no-local "$REPOSITORY" srv/objmount`)
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := harness.Sh(g.root, "journalctl --root . --merge --no-hostname | grep -E 'objmount|mnt|reader' | grep -v 0x | tail -60")
			t.Logf("%s", journal)
		}
		g.shutDown()
	})
	return g
}

// prepare makes root a copy of $TEST_GUEST with the package in /root, and runs script there.
func prepare(t *testing.T, root, script string) {
	t.Helper()
	const copyGuest = `cp -a "$TEST_GUEST" "$ROOT"; cd "$ROOT"; cp "$TEST_PACKAGES"/*.deb root; `
	if _, err := harness.Sh("/", copyGuest+script, "ROOT="+root); err != nil {
		t.Fatal(err)
	}
}

func goEnv(t *testing.T, name string) string {
	value, err := exec.Command("go", "env", name).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(value))
}

// boot returns once systemd has started, with the store still down.
func (g *guest) boot() {
	args := []string{
		"--quiet", "--boot", "--register=no", "--console=passive", "--link-journal=no", "--machine=objmount-test", "--directory", g.root,
		"--bind", filepath.Join(g.root, "../fuse") + ":/dev/fuse",
		"--bind-ro", goEnv(g.t, "GOROOT") + ":/usr/local/go", "--bind-ro", goEnv(g.t, "GOMODCACHE"), "--bind", goEnv(g.t, "GOCACHE"),
	}
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		args = append(args, "--property", "DeviceAllow=/dev/fuse rwm")
	} else {
		args = append(args, "--keep-unit")
	}
	g.nspawn = exec.Command("systemd-nspawn", args...)
	g.nspawn.Stderr, g.nspawn.SysProcAttr = g.t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := g.nspawn.Start(); err != nil {
		g.t.Fatal(err)
	}
	harness.Eventually(g.t, "systemd starts", func() bool {
		children, _ := exec.Command("ps", "-o", "comm=", "--ppid", strconv.Itoa(g.nspawn.Process.Pid)).Output()
		return string(children) == "systemd\n"
	})
	g.Shell = sandbox.Enter(g.t, g.nspawn.Process, "--all").
		With("HOME=/root", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/usr/local/go/bin", "REACH=key-file=/etc/key,endpoint=http://"+address)
	g.Await("systemctl is-active basic.target")
}

func (g *guest) startStore() {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		g.t.Fatal(err)
	}
	g.server = &http.Server{Handler: g.store.Server}
	go func() { _ = g.server.Serve(listener) }()
}

// shutDown powers off in good order, and then stops the store.
func (g *guest) shutDown() {
	if g.nspawn != nil {
		if err := errors.Join(g.nspawn.Process.Signal(syscall.SIGTERM), g.nspawn.Wait()); err != nil {
			g.t.Errorf("shut down: %v", err)
		}
	}
	if g.server != nil {
		_ = g.server.Close()
	}
	g.nspawn, g.server = nil, nil
}

// step stops at the first failure, since each builds on those before.
func (g *guest) step(name string, do func(t *testing.T, sh sandbox.Shell)) {
	if !g.t.Run(name, func(t *testing.T) { do(t, g.For(t)) }) {
		g.t.FailNow()
	}
}

func property(name, unit string) string { return "systemctl show --value -p " + name + " " + unit }

const (
	service = "objmount@data"
	mainPID = "$(systemctl show --value -p MainPID " + service + ")"
)

// configure is what an administrator does once, before the boot under test.
const configure = `
	cat >/etc/objmount/data <<END
source = s3://bench
mountpoint = /mnt/service
endpoint = http://` + address + `
key-file = \$CREDENTIALS_DIRECTORY/key
write-back
END
	cd /etc/systemd/system
	mkdir objmount@data.service.d
	printf '[Service]\nLoadCredential=key:/etc/key\nWatchdogSec=5\n' >objmount@data.service.d/override.conf
	cat >reader.service <<END
[Unit]
Requires=objmount@data.service
After=objmount@data.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=cp /mnt/service/hello.txt /run/read-from-service
[Install]
WantedBy=multi-user.target
END
	sed 's,^Requires=.*,RequiresMountsFor=/mnt/fstab,; /^After/d; s,/service,/fstab,; s,-service,-fstab,' reader.service >fstab-reader.service
	systemctl enable objmount@data reader fstab-reader
	echo s3://bench /mnt/fstab objmount _netdev,nofail,write-back,$REACH 0 0 >/etc/fstab
	echo s3://bench /mnt/impatient objmount _netdev,nofail,wait=1s,$REACH 0 0 >>/etc/fstab`

// mountFromFstab is what must work after any installation.
func (g *guest) mountFromFstab(t *testing.T, sh sandbox.Shell) {
	sh.Run(`install -d -o ada /mnt/first /mnt/ada; cat >/etc/fstab <<END
s3://bench /mnt/first objmount _netdev,nofail,allow_other,cache-ttl=1m,$REACH 0 0
s3://bench /mnt/ada objmount user,noauto,$REACH 0 0
END
		systemctl daemon-reload`)
	sh.Want("mount -a; mount -a; cat /mnt/first/hello.txt; updatedb -U /mnt; plocate first; umount /mnt/first", "hello\n/mnt/first")
	sh.As("ada", "/home/ada").Want("mount /mnt/ada; cat /mnt/ada/hello.txt; umount /mnt/ada", "hello")
	if mounts := sh.Mounts(); mounts != "" {
		t.Errorf("still mounted: %s", mounts)
	}
}

func TestGuestInAContainer(t *testing.T) {
	g := newGuest(t)
	g.boot()
	g.startStore()
	g.step("the deb mounts from fstab", func(t *testing.T, sh sandbox.Shell) {
		sh.Run("useradd -m ada; dpkg -i *.deb; " + writeKey + "/etc/key")
		g.mountFromFstab(t, sh)
	})
	g.Run(configure)
	g.shutDown()

	g.boot()
	g.step("a boot outlasts a store that is ten seconds late", func(t *testing.T, sh sandbox.Shell) {
		time.Sleep(10 * time.Second)
		sh.Says("systemctl status "+service, 3, "activating", "waiting for the store")
		sh.Want("ls /run | grep read-from || true", "")
		sh.Await("systemctl is-active mnt-impatient.mount")
		g.startStore()
		sh.Await("systemctl is-active reader && systemctl is-active fstab-reader")
		sh.Want("cat /run/read-from-*; "+property("NRestarts", service), "hello\nhello\n0")
		sh.Want("cat /mnt/impatient/hello.txt", "hello")
		sh.Says("journalctl -b -p warning -o verbose -u "+service, 0, "PRIORITY=4", "OBJMOUNT_ERROR=")
		sh.Says("objmount status /mnt/service", 0, "journal")
	})
	g.step("kill -9 is followed by a restart that resumes uploads", func(t *testing.T, sh sandbox.Shell) {
		g.store.SetHook(func(r store.Request) store.Fault { return store.Fault{Hang: r.Op.Changes()} })
		sh.Run("echo survived >/mnt/service/crash")
		sh.Await(property("StatusText", service) + " | grep '1 upload'")
		sh.Run("kill -9 " + mainPID)
		g.store.SetHook(nil)
		sh.Await("test $(" + property("NRestarts", service) + ") = 1 && systemctl is-active " + service)
		sh.Want("sync /mnt/service/crash; findmnt -n /mnt/service | wc -l", "1")
		wantObject(t, g.store, "crash", "survived\n")
	})
	g.step("the watchdog ignores an outage, and ends a frozen process", func(t *testing.T, sh sandbox.Shell) {
		g.store.SetHook(func(store.Request) store.Fault { return store.Fault{Hang: true} })
		sh.Says("timeout 12 cat /mnt/service/unread/file", 124)
		sh.Want(property("NRestarts", service), "1")
		g.store.SetHook(nil)
		sh.Run("kill -STOP " + mainPID)
		sh.Await("test $(" + property("NRestarts", service) + ") = 2 && systemctl is-active " + service)
		sh.Says("cat /mnt/service/hello.txt; journalctl -b -u "+service, 0, "hello", "Watchdog timeout")
	})
	g.step("a lasting failure shows its reason and does not loop", func(t *testing.T, sh sandbox.Shell) {
		sh.Run("sed 's,//bench,//absent,; s,/service,/absent,; s,= $CRED.*,= /etc/key,' /etc/objmount/data >/etc/objmount/absent")
		sh.Says("systemctl start objmount@absent", 1)
		sh.Says("sleep 3; systemctl status objmount@absent", 3, "failed", "no such bucket")
		sh.Want(property("NRestarts", "objmount@absent"), "0")
	})
	g.step("a user's own service mounts and restarts", func(t *testing.T, sh sandbox.Shell) {
		uid := sh.Run("systemctl start user@$(id -u ada); id -u ada")
		ada := sh.As("ada", "/home/ada").With("XDG_RUNTIME_DIR=/run/user/" + uid)
		ada.Want(`mkdir -p .config/objmount
			printf 'source = s3://bench\nmountpoint = ~/data\n%s\n' "${REACH/,/$'\n'}" >.config/objmount/data
			systemctl --user start objmount@data; cat data/hello.txt; systemctl --user kill -s KILL objmount@data`, "hello")
		ada.Await("systemctl --user show -p NRestarts objmount@data | grep =1 && cat data/hello.txt")
		ada.Want("systemctl --user stop objmount@data; ls data", "")
	})

	g.store.SetNetwork(store.Network{StreamMBps: 4})
	g.Run("head -c 40M /dev/urandom >/root/large; cp large /mnt/service/by-service; cp large /mnt/fstab/by-fstab")
	g.step("a shutdown waits for uploads", func(t *testing.T, _ sandbox.Shell) {
		if _, early := g.store.Bucket.Get("by-fstab"); early {
			t.Fatal("the upload ended before the shutdown began")
		}
		g.shutDown()
		large, err := os.ReadFile(filepath.Join(g.root, "root/large"))
		if err != nil {
			t.Fatal(err)
		}
		wantObject(t, g.store, "by-service", string(large))
		wantObject(t, g.store, "by-fstab", string(large))
	})

	g.startStore()
	g.boot()
	g.step("make install from a clone mounts from fstab", func(t *testing.T, sh sandbox.Shell) {
		sh.Run(`systemctl is-system-running --wait || true
			systemctl stop objmount@data mnt-{fstab,impatient}.mount; dpkg -P objmount; test ! -L /sbin/mount.objmount`)
		sh.With("GOPROXY=off", "GOMODCACHE="+goEnv(t, "GOMODCACHE"), "GOCACHE="+goEnv(t, "GOCACHE")).
			Run("git clone file:///srv/objmount /opt/clone; make -C /opt/clone install")
		sh.As("ada", "/home/ada").Run("make -C /opt/clone install PREFIX=~/.local; .local/bin/objmount --version")
		sh.Run("rm -r /opt/clone")
		g.mountFromFstab(t, sh)
		sh.Want("systemctl start objmount@data; cat /mnt/service/hello.txt", "hello")
	})
}
