GO ?= go

.PHONY: build demo test bench gpu-check lint clean

# Static, so that the same binary can be an agent in any container.
build:
	CGO_ENABLED=0 $(GO) build -trimpath -o bin/kernelight ./cmd/kernelight

demo: build
	bin/kernelight demo

test:
	$(GO) test -race -timeout 20m $(TESTFLAGS) ./...

bench: build
	$(GO) run ./fixtures/bench -only '$(ONLY)'

# Copy the bundle to a GPU host, and run: python3 gpu-check.pyz OUT_FOLDER
gpu-check: build
	fixtures/gpucheck/pack bin/kernelight bin/gpu-check.pyz

lint:
	$(GO) vet ./...
	golangci-lint run
	golangci-lint fmt --diff
	ruff check fixtures
	ruff format --check fixtures
	mypy
	shellcheck .ci/run .ci/tools fixtures/gpucheck/pack
	$(CC) -std=gnu11 -O2 -Wall -Wextra -Werror -fPIC -shared -o /dev/null collector/probe/src/*.c

clean:
	rm -rf bin
