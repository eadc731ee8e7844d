GO ?= go
PACKAGES ?= ./...
# go-nvml calls what NVML has deprecated, and would fill the screen with that.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

.PHONY: build kernelight nvml demo test test-engines test-cluster test-collector fuzz release bench gpu-check screenshot lint clean

build: kernelight nvml

# Static, so that the same binary can be an agent in any container. It is sent
# and hashed on every host, so it leaves out the debugger's tables.
kernelight:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags=-w -o bin/kernelight ./cmd/kernelight

# GPUs' counters come from a second program, since NVML needs cgo. The rest works without it.
nvml:
ifeq ($(shell uname),Linux)
	CGO_ENABLED=1 CGO_CFLAGS='-O0 -w' $(GO) build -trimpath -ldflags='-s -w -extldflags=-Wl,-z,lazy' -o bin/kernelight-nvml ./cmd/kernelight-nvml \
		|| echo 'Without kernelight-nvml, captures will have no GPU counters.' >&2
endif

demo: kernelight
	bin/kernelight demo

# Others' compression, hashing and SQLite would take most of the race detector's time. A package that
# shares generic code with the rest, such as sync.Map's, cannot be left out: false races follow.
unwatched := compress/flate crypto/internal/fips140/sha256 $(addprefix github.com/klauspost/compress/,flate fse huff0 zstd/...) modernc.org/sqlite/lib
test: export GOFLAGS += $(unwatched:%=-gcflags=%=-race=false)
test:
	$(GO) test -race -timeout 60m $(TESTFLAGS) $(PACKAGES)

# Real vLLM and SGLang servers on the CPU. `eval "$(.ci/tools)"` installs them.
test-engines:
	$(GO) test -tags engines -run TestReal -count=1 -timeout 40m $(TESTFLAGS) ./cmd/kernelight

# Podman, Kubernetes and Slurm, each the real one. It needs root.
test-cluster:
	fixtures/cluster/run $(TESTFLAGS)

# A real OpenTelemetry collector takes the spans. Building it takes minutes.
test-collector:
	$(GO) build -C fixtures/otelcol -o $(CURDIR)/bin/otelcol .
	$(GO) test -tags collector -run TestARealCollector -count=1 ./cmd/kernelight

# Each parser in turn. What fails is kept under testdata/, and is a test from then on.
FUZZTIME ?= 5m
fuzz:
	git grep -o '^func Fuzz[A-Za-z]*' | sed -E 's|(.*)/[^/]*:func |./\1 |' | while read -r package name; do \
		$(GO) test $$package -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s || exit; done

release:
	.ci/release

bench: build
	$(GO) run ./fixtures/bench -only '$(ONLY)'

# Copy the bundle to a GPU host, and run: python3 gpu-check.pyz OUT_FOLDER
gpu-check: build
	fixtures/gpucheck/pack bin/kernelight bin/gpu-check.pyz

# The README's picture is the real program in tmux, on a public trace.
screenshot: kernelight
	$(GO) run ./fixtures/screenshot -width 120 -height 33 -keys c 'bin/kernelight view ../shared/traces/dlrm-8rank'

lint:
	$(GO) vet -tags cluster,collector,engines ./...
	GOOS=darwin $(GO) vet ./rpc/internal/shell ./rpc/internal/prompt
	GOOS=windows $(GO) vet ./rpc/internal/shell ./rpc/internal/prompt
	golangci-lint run
	golangci-lint fmt --diff
	ruff check fixtures rpc
	ruff format --check fixtures rpc
	mypy
	shellcheck .ci/* fixtures/gpucheck/pack fixtures/cluster/* rpc/internal/deliver/cache.sh
	$(CC) -std=gnu11 -O2 -Wall -Wextra -Werror -fPIC -shared -o /dev/null collector/probe/src/*.c

clean:
	rm -rf bin dist
