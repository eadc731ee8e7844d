# The checks that can pass on a public runner: the linters, the build, and the hermetic tests with and without
# the race detector.
#
# This is less than .ci/run, which also runs `make test-integration` and `make test-engines`. The first needs
# third-party traces and logs in ../shared, which are not public. Both need root, and the second needs idle cores.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        targets: [build test, test-race]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-go@v7
        with:
          go-version-file: go.mod
          cache-dependency-path: go.sum
      - run: make ${{ matrix.targets }} TESTFLAGS=-count=1

  lint:
    name: make lint
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-go@v7
        with:
          go-version-file: go.mod
          cache-dependency-path: go.sum
      # These are the versions that .ci/tools installs. mypy needs the last two for their types.
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: linters
          create-args: python=3.12 golangci-lint=2.12 shellcheck=0.11 ruff=0.16 mypy=1.20 polars setproctitle
          cache-environment: true
      - run: go mod tidy -diff
      - run: make lint
        shell: bash -el {0} # A login shell activates the environment.
