GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)

DEMO_PACKAGES := qemu-system-x86 qemu-utils libvirt-daemon libvirt-daemon-driver-qemu e2fsprogs
# The race detector needs a C compiler; the binary itself does not.
TEST_PACKAGES := $(DEMO_PACKAGES) libvirt-clients mariadb-server-core mariadb-client-core rabbitmq-server \
	python3-openstackclient age jq chromium ovmf swtpm-tools systemd-boot-efi systemd gcc libc6-dev \
	fence-agents ipmitool openipmi ceph-mon ceph-osd ceph-common qemu-block-extra \
	ovn-central ovn-host openvswitch-switch iproute2 ethtool

# Under the race detector these libraries, which start no goroutines, would take most of the tests' time.
# The flags go in GOFLAGS so that a test which builds a program finds its packages in the cache.
UNWATCHED := $(foreach library,modernc.org/... golang.org/x/crypto/blowfish,'-gcflags=$(library)=-race=false -d=checkptr=0')
# `make lint` runs vet. Tables for debuggers and a tight heap would only cost the tests time.
GO_TEST = GOGC=400 go test -vet=off -ldflags=-w -count=1 -parallel 4 -timeout 30m
TEST = CGO_ENABLED=1 GOFLAGS="$$(go env GOFLAGS) $(UNWATCHED)" $(GO_TEST) -race

.PHONY: build package demo test test-faults test-packages test-guests test-libvirt bench soak compat hosts lint format clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags "-X github.com/ferry/ferry/internal/build.version=v$$(scripts/version)" -o bin/ferry ./cmd/ferry

package:
	rm -rf dist
	scripts/package dist amd64 arm64

demo:
	@scripts/install-packages $(DEMO_PACKAGES)
	@$(MAKE) --no-print-directory build
	bin/ferry demo

# Emulated guests would starve the other tests, so they run last.
test:
	@scripts/install-packages $(TEST_PACKAGES)
	@$(MAKE) --no-print-directory -j2 test-packages test-faults
	@$(MAKE) --no-print-directory -j2 test-guests test-libvirt

# The walks through every fault, and the tests of whole clouds with real guests, have the race detector only in
# `make soak`.
WALKS := ^(TestEveryStep|TestEveryDamagedPiece|TestCollectIsSafeAtEveryRequest)
test-faults:
	$(GO_TEST) -run '$(WALKS)' ./test/simcloud ./internal/backupstore

test-guests:
	$(GO_TEST) ./test/e2e

test-packages:
	$(TEST) -skip '$(WALKS)' ./test/simcloud $$(go list ./... | grep -v '/test/e2e\|/test/simcloud\|/virt/libvirt$$')

test-libvirt:
	$(TEST) ./virt/libvirt

# Each long run is a package of tests under its own build tag, with the Debian packages that it needs
# in its file "packages". ONLY=NAME picks one folder.
bench: SUITES = bench/$(or $(ONLY),*)
soak: SUITES = test/soak/$(or $(ONLY),*)
soak: AT_LENGTH = $(if $(ONLY),,EVERY_SCENARIO=1 RAPID_CHECKS=30 $(TEST) -timeout 3h \
	-run 'EveryStep|ConcurrentRequests|ContentEquals' ./test/simcloud ./compute && \
	$(TEST) ./internal/backupstore ./test/e2e && $(MODEL))
soak: FAILOVERS = $(if $(filter-out failover,$(ONLY)),,FAILURES=1000 go test -count=1 -timeout 30m -v \
	-run TestFailoverNeverRuns ./test/simcloud)
soak: MODEL = RAPID_CHECKS=10 go test -count=1 -timeout 2h -run AModelWhateverHappens ./test/e2e && \
	go test -tags soak -count=1 -timeout 30m -run 'FromCeph|LoseNoWrite|UnderOVN' ./test/e2e
compat: SUITES = $(filter %$(ONLY),test/compat test/compat/debian test/compat/install test/compat/s3 test/compat/servers test/e2e)
# Here ONLY picks a release, the cases that match, or both: debian13/PowerCut.
hosts: SUITES = test/hosts
bench soak compat hosts: build
	@scripts/install-packages $(TEST_PACKAGES) $(strip $(foreach list,$(wildcard $(addsuffix /packages,$(SUITES))),$(file <$(list))))
	go test -tags $@ -p 1 -count=1 -timeout 2h -v $(addprefix ./,$(wildcard $(SUITES)))
	$(FAILOVERS)
	$(AT_LENGTH)

lint: $(GOLANGCI_LINT)
	go vet ./...
	$(GOLANGCI_LINT) run

format: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) fmt

$(GOLANGCI_LINT):
	GOBIN=$(CURDIR)/.tools go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv .tools/golangci-lint $@

clean:
	rm -rf bin dist .tools
