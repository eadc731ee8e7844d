version: "2"

run:
  build-tags: [cluster, collector, engines, integration]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - lll
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    lll:
      line-length: 120
      tab-width: 4
    gocritic:
      enabled-checks: [initClause, ruleguard]
      settings:
        ruleguard:
          failOn: all
          rules: ${base-path}/fixtures/lintrules/rules.go
    # What each directory may import from this module; docs/architecture.md says why.
    depguard:
      rules:
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**", "!$test"]
          allow:
            - github.com/kernelight/kernelight/internal
          deny:
            - pkg: github.com/kernelight/kernelight
              desc: the shared packages in internal may import no other directory
        trace:
          list-mode: lax
          files: ["${base-path}/trace/**", "!$test"]
          allow:
            - github.com/kernelight/kernelight/internal
            - github.com/kernelight/kernelight/trace
          deny:
            - pkg: github.com/kernelight/kernelight
              desc: trace may import no other directory
        collector:
          list-mode: lax
          files: ["${base-path}/collector/**", "!$test"]
          allow:
            - github.com/kernelight/kernelight/internal
            - github.com/kernelight/kernelight/collector
            - github.com/kernelight/kernelight/trace
          deny:
            - pkg: github.com/kernelight/kernelight
              desc: collector may import trace only
        rpc:
          list-mode: lax
          files: ["${base-path}/rpc/**", "!$test"]
          allow:
            - github.com/kernelight/kernelight/internal
            - github.com/kernelight/kernelight/rpc
            - github.com/kernelight/kernelight/trace
            - github.com/kernelight/kernelight/collector
          deny:
            - pkg: github.com/kernelight/kernelight
              desc: rpc may import trace and collector only
        analyze:
          list-mode: lax
          files: ["${base-path}/analyze/**", "!$test"]
          allow:
            - github.com/kernelight/kernelight/internal
            - github.com/kernelight/kernelight/analyze
            - github.com/kernelight/kernelight/trace
          deny:
            - pkg: github.com/kernelight/kernelight
              desc: analyze may import trace only
        tui:
          list-mode: lax
          files: ["${base-path}/tui/**", "!$test"]
          allow:
            - github.com/kernelight/kernelight/internal
            - github.com/kernelight/kernelight/tui
            - github.com/kernelight/kernelight/trace
            - github.com/kernelight/kernelight/analyze
          deny:
            - pkg: github.com/kernelight/kernelight
              desc: tui may import trace and analyze only
        engine:
          list-mode: lax
          files: ["${base-path}/engine/**", "!$test"]
          allow:
            - github.com/kernelight/kernelight/internal
            - github.com/kernelight/kernelight/engine
            - github.com/kernelight/kernelight/collector/recorder
          deny:
            - pkg: github.com/kernelight/kernelight
              desc: engine may import collector/recorder only
        cmd:
          list-mode: lax
          files: ["${base-path}/cmd/**", "!$test"]
          deny:
            - pkg: github.com/kernelight/kernelight/fixtures
              desc: only tests may import fixtures
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
    - golines
  settings:
    golines:
      max-len: 120
      tab-len: 4
      reformat-tags: false
      chain-split-dots: false
    goimports:
      local-prefixes:
        - github.com/kernelight/kernelight
