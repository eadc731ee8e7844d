GO ?= go

.PHONY: build demo test bench lint clean

# Static, so that the same binary can be an agent in any container.
build:
	CGO_ENABLED=0 $(GO) build -trimpath -o bin/kernelight ./cmd/kernelight

demo: build
	bin/kernelight demo

test:
	$(GO) test -race -timeout 20m $(TESTFLAGS) ./...

bench: build
	$(GO) run ./fixtures/bench -only '$(ONLY)'

lint:
	$(GO) vet ./...
	golangci-lint run
	golangci-lint fmt --diff
	ruff check fixtures
	ruff format --check fixtures
	mypy
	shellcheck .ci/run

clean:
	rm -rf bin
