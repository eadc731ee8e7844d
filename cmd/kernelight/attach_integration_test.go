//go:build integration

package main

import (
	"path/filepath"
	"testing"
)

// This test is slow, because it runs the whole demo and then `go tool pprof`.
func TestTheDemo(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "demo.trace")
	demo := start(t, "demo", "-o", path).wantExit(0)
	wantPhrases(t, "the demo's output", demo.stdout.String(),
		"2 workers on CPU", "all_reduce", "Try next", "export "+path)
	for _, rank := range checkBothRanks(t, path).Ranks {
		if isRunning(int(rank.PID.Or(0))) {
			t.Errorf("%s outlived the demo", rank.Label)
		}
	}
	wantPhrases(t, "pprof's table", checkFlameGraphs(t, path), "gemm_gate_up")
}
