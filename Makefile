GO ?= go
PACKAGES ?= ./...
# go-nvml calls functions that NVML has deprecated, and the warnings would fill the screen.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

.PHONY: build kernelight nvml demo test test-race test-integration test-engines test-cluster test-collector
.PHONY: fuzz docs release bench gpu-check screenshot lint clean

build: kernelight nvml

# The binary is static, so that it can be the agent in any container. It is sent to every host
# and hashed there, so it leaves out the debugger's tables.
kernelight:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags=-w -o bin/kernelight ./cmd/kernelight

# GPUs' counters come from a second program, since NVML needs cgo. The rest works without it.
nvml:
ifeq ($(shell uname),Linux)
	CGO_ENABLED=1 CGO_CFLAGS='-O0 -w' $(GO) build -trimpath -ldflags='-s -w -extldflags=-Wl,-z,lazy' \
		-o bin/kernelight-nvml ./cmd/kernelight-nvml \
		|| echo 'Without kernelight-nvml, captures will have no GPU counters.' >&2
endif

demo: kernelight
	bin/kernelight demo

# The tree is compiled in only two ways: as `make build` does, and with the race detector.
GO_TEST = CGO_ENABLED=0 $(GO) test -trimpath

# Most tests that start processes spend their time waiting, so more of them run at once than there are cores.
PARALLEL ?= 6

# The quick, hermetic tier. It needs only Go, a C compiler and make, and no test in it skips.
test:
	$(GO_TEST) -parallel $(PARALLEL) $(TESTFLAGS) $(PACKAGES)

# Third-party compression, hashing and SQLite would take most of the race detector's time, so it does not watch them.
# A package that shares generic code with the rest, such as sync.Map's, cannot be left out: false races would follow.
# The flags go in GOFLAGS so that the programs that tests build get them too.
not_race_checked := compress/flate crypto/internal/fips140/sha256 modernc.org/sqlite/lib \
	$(addprefix github.com/klauspost/compress/,flate fse huff0 zstd/...)
race_goflags = $(GOFLAGS) -trimpath $(not_race_checked:%=-gcflags=%=-race=false)
# By default a program that is built with the race detector sleeps for a second when it exits.
RACE_ENV = CGO_ENABLED=1 GOFLAGS='$(race_goflags)' GORACE=atexit_sleep_ms=0

# The same tests under the race detector. This build has cgo, so it also has the tests of the NVML reader.
test-race:
	$(RACE_ENV) $(GO) test -race -timeout 30m -parallel $(PARALLEL) $(TESTFLAGS) $(PACKAGES)

# The tests that need ../shared, root or outside programs. `eval "$(.ci/tools)"` installs the programs.
# The script says which of them run under the race detector. Each test runs once.
integration_flags = -trimpath -timeout 30m -parallel $(PARALLEL) $(TESTFLAGS)
test-integration:
	CGO_ENABLED=0 .ci/integration-tests plain '$(PACKAGES)' $(GO) test $(integration_flags)
	$(RACE_ENV) .ci/integration-tests race '$(PACKAGES)' $(GO) test -race $(integration_flags)

# Real vLLM and SGLang servers on the CPU. `eval "$(.ci/tools)"` installs them.
# Python must be free to cache byte-code, or each of the servers' processes compiles thousands of modules again.
test-engines:
	PYTHONDONTWRITEBYTECODE= $(GO_TEST) -tags integration,engines -run '^TestReal' -count=1 -timeout 40m \
		$(TESTFLAGS) ./cmd/kernelight

# Captures through real Podman, Kubernetes and Slurm. It needs root.
test-cluster:
	fixtures/cluster/run $(TESTFLAGS)

# Exports spans to a real OpenTelemetry collector. Building the collector takes minutes.
test-collector:
	$(GO) build -C fixtures/otelcol -o $(CURDIR)/bin/otelcol .
	$(GO_TEST) -tags integration,collector -run TestARealCollector -count=1 ./cmd/kernelight

# Fuzzes each parser in turn. An input that fails is kept under testdata/, and is a test from then on.
FUZZTIME ?= 5m
fuzz:
	git grep -o '^func Fuzz[A-Za-z]*' | sed -E 's|(.*)/[^/]*:func |./\1 |' | while read -r package name; do \
		$(GO) test $$package -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s || exit; done

# Rewrites docs/commands.md and docs/findings.md from the code.
docs:
	$(GO_TEST) ./cmd/kernelight -run TestDocs -count=1 -update-docs

release:
	.ci/release

# Measures the goals for speed and memory. ONLY is a regular expression that picks benchmarks by name.
bench: build
	$(GO) run ./fixtures/bench -only '$(ONLY)'

# Copy the bundle to a GPU host, and run: python3 gpu-check.pyz OUTPUT_DIRECTORY
gpu-check: build
	fixtures/gpucheck/pack bin/kernelight bin/gpu-check.pyz

# The README's picture is the real program in tmux, on a public trace.
screenshot: kernelight
	$(GO) run ./fixtures/screenshot -width 120 -height 33 -keys c 'bin/kernelight view ../shared/traces/dlrm-8rank'

# The Go linters need cgo to see every file. They use the settings of test-race, to share its compiled packages.
lint:
	$(RACE_ENV) $(GO) vet -race -tags cluster,collector,engines,integration ./...
	GOOS=darwin $(GO) vet ./rpc/internal/shell ./rpc/internal/prompt
	GOOS=windows $(GO) vet ./rpc/internal/shell ./rpc/internal/prompt
	CGO_ENABLED=1 GOFLAGS='$(race_goflags) -race' golangci-lint run
	golangci-lint fmt --diff
	ruff check fixtures rpc
	ruff format --check fixtures rpc
	mypy
	shellcheck .ci/* fixtures/gpucheck/pack fixtures/cluster/* rpc/internal/deliver/cache.sh
	$(CC) -std=gnu11 -O2 -Wall -Wextra -Werror -fPIC -shared -o /dev/null collector/probe/src/*.c

clean:
	rm -rf bin dist
