# make               build bin/objmount
# make demo          mount a sample bucket, with no account
# make test          every test that needs no server of another project
# make test-servers  the same ground on MinIO, Azurite and fake-gcs-server
# make test-cloud    the same on your own bucket: TEST_BUCKET=s3://bucket/prefix
# make test-systemd  packages and units, in a guest with systemd as PID 1 (root)
# make test-race     the packages that need no SDK, under the race detector
# make bench, soak   the benchmarks (root); ten minutes of faults and crashes
# make bench-pubsub bench-pipeline  Pub/Sub at full size: kills, a million messages, --watch
# make bench-pipeline  get, decompression and events against their peers (root)
# make lint, docs    golangci-lint, with go vet; write the option reference again
# make dist          tarballs, .deb and .rpm for amd64 and arm64, in dist/
# make install       honours PREFIX and DESTDIR

VERSION ?= $(or $(patsubst v%,%,$(shell git describe --tags --match 'v*' 2>/dev/null)),0.1.0)
ARCHS ?= amd64 arm64
PREFIX ?= /usr/local
# mount(8) looks for its helpers only in /sbin, whatever the prefix.
SBINDIR ?= /sbin

LINT_VERSION := 2.12.2
NFPM_VERSION := 2.48.0
TOOLS := $(CURDIR)/.tools
LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)/bin/golangci-lint
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm
GUEST := $(TOOLS)/guest
GUEST_PACKAGES := systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,linux-image-cloud-amd64,fuse3,plocate,git,make

# Every target compiles the SDKs with the same settings, and so only once. The
# tag leaves out the parts of Google's SDK that only its gRPC transport needs.
TAGS := disable_grpc_modules
export CGO_ENABLED := 0
export PATH := $(PATH):/usr/sbin:/sbin:$(TOOLS)/bin
export TEST_OBJMOUNT := $(CURDIR)/bin/objmount
GO_TEST := go test -vet=off -count=1

SOURCES := go.mod go.sum $(shell find . -path ./test -prune -o -path ./.tools -prune -o -path ./dist -prune -o \
	\( -name '*.go' ! -name '*_test.go' -o -name '*.service' \) -print)
RACE_PACKAGES := ./fs/vfs ./fs/events ./cache ./prefetch/... ./upload/... ./watchdog ./systemd \
	./backend/retry ./backend/scan ./backend/meter

.PHONY: build demo test test-servers test-cloud test-systemd test-race bench bench-pubsub bench-pipeline soak linter lint docs dist install uninstall clean
.DELETE_ON_ERROR:

build: bin/objmount

bin/objmount: $(SOURCES)
	go build -tags $(TAGS) -ldflags '-s -w -X main.release=$(VERSION)' -o $@ ./cmd/objmount
	@touch $@

demo: build
	@test/setup fuse
	@bin/objmount demo $(or $(TMPDIR),/tmp)/objmount-demo

# Most tests wait more than they compute, so more of them run than there are cores.
test: build
	@test/setup fuse tools
	$(GO_TEST) -tags $(TAGS) -p 4 -parallel 8 ./...

test-servers: build
	@test/setup fuse tools
	@test/servers/install
	$(GO_TEST) -tags $(TAGS),servers -parallel 8 -timeout 15m ./test/servers

test-cloud: build
	@test/setup fuse tools
	$(GO_TEST) -tags $(TAGS),cloud -parallel 8 -timeout 60m -run Cloud ./cmd/objmount
	$(GO_TEST) -tags $(TAGS) -timeout 60m -parallel 8 -run AsOnALocalDisk ./test/e2e

test-systemd: build $(NFPM) $(GUEST)
	@test/setup fuse guest
	systemd/package/build $(NFPM) $(VERSION) $(shell go env GOARCH) bin/objmount $(TOOLS)/package
	TEST_PACKAGES=$(TOOLS)/package TEST_GUEST=$(GUEST) \
		$(GO_TEST) -exec 'unshare --net' -tags $(TAGS),guest -timeout 30m -v -run TestGuest ./test/systemd

test-race:
	CGO_ENABLED=1 $(GO_TEST) -tags $(TAGS) -race $(RACE_PACKAGES)

bench: build
	@test/setup fuse tools bench
	go build -o bin/rig ./test/rig
	PATH="$(CURDIR)/bin:$$PATH" test/rig/bench $(BENCH)

bench-pubsub: build
	@test/setup fuse
	$(GO_TEST) -tags $(TAGS) -run '^$$' -bench . -benchtime 1x -timeout 30m ./test/pubsub

bench-pipeline: build
	@test/setup fuse tools bench
	go test -tags $(TAGS) -c -o bin/pipeline.test ./test/pipeline
	test/rig/confine bin/pipeline.test -test.run '^$$' -test.bench '$(or $(BENCH),.)' -test.benchtime 5x

soak: build
	@test/setup fuse
	SOAK=$(or $(SOAK),10m) $(GO_TEST) -tags $(TAGS) -timeout 0 -v ./test/soak

linter: $(LINT)

lint: linter
	$(LINT) run

docs: build
	$(GO_TEST) -tags $(TAGS) -run Reference ./test/docs -update

dist: build $(NFPM)
	for arch in $(ARCHS); do \
		GOOS=linux GOARCH=$$arch go build -trimpath -tags $(TAGS) -ldflags '-s -w -X main.release=$(VERSION)' \
			-o bin/objmount-$$arch ./cmd/objmount && \
		systemd/package/build $(NFPM) $(VERSION) $$arch bin/objmount-$$arch dist || exit; \
	done
	cd dist && sha256sum objmount* >SHA256SUMS

install: build
	systemd/package/install bin/objmount '$(DESTDIR)' '$(PREFIX)' '$(SBINDIR)'

uninstall:
	systemd/package/install --remove '$(DESTDIR)' '$(PREFIX)' '$(SBINDIR)'

clean:
	rm -rf bin dist

# conda-forge's build, where it is at hand, saves minutes of compiling.
$(LINT):
	if command -v micromamba >/dev/null; then \
		micromamba create -q -y -p $(TOOLS)/golangci-lint-$(LINT_VERSION) -c conda-forge golangci-lint=$(LINT_VERSION); \
	else \
		GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); \
	fi

$(NFPM):
	GOBIN=$(dir $@) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)

$(GUEST):
	@test/setup guest
	rm -rf $@.new
	debootstrap --variant=minbase --include=$(GUEST_PACKAGES) bookworm $@.new
	mv $@.new $@
