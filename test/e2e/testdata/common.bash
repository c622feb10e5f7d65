# Helpers for the scripts beside this file.

again() { :; }

# describe prints the names, types, modes and bytes below this folder. What matches $varies is left out.
describe() {
  find . -mindepth 1 -regex "${varies:-}" -prune -o \( -type f -printf '%p %m %s\n' -o -printf '%p %y %m %l\n' \) | sort
  find . -regex "${varies:-}" -prune -o -type f -exec cksum {} + | sort
}

# stamps PATH... prints the owners and times that a tool should have preserved.
stamps() { find "$@" -printf '%p %U:%G %T@\n' | sort; }

# sample FOLDER writes a small tree with many kinds of modes, names and times.
sample() (
  mkdir -p "$1"/{bin,docs/deep,empty,private}
  cd "$1"
  seq 60000 >docs/numbers.csv
  echo 'echo hello' >bin/hello
  echo secret >private/key
  echo text >'docs/deep/a b+c%20#é.txt'
  : >docs/nothing
  ln -s ../docs/numbers.csv bin/link
  ln -s nowhere dangling
  chmod 755 bin/hello
  chmod 400 private/key
  chmod 700 private
  if ((EUID == 0)); then chown 1234:5678 docs/numbers.csv docs/deep; fi
  find . -exec touch -h -d '2020-02-02 02:02:02' {} +
  touch -d '2001-01-01 01:01:01.123456789' docs/numbers.csv
)

# py runs the Python on standard input. In it, attempt(f, ...) prints f's errno.
py() {
  python3 -c '
import errno, os, sys
def attempt(call, *args):
    try:
        call(*args)
        print(call.__name__, "ok")
    except OSError as e:
        print(call.__name__, errno.errorcode[e.errno])
def put(name, data):
    with open(name, "wb") as f:
        f.write(data)
def get(name):
    with open(name, "rb") as f:
        return f.read()
exec(sys.stdin.read())'
}
