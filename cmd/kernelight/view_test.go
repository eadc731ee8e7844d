package main

import (
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestViewWithoutATerminalSuggestsAnalyze(t *testing.T) {
	t.Parallel()
	start(t, "view", testenv.Fixture("traces/v1.trace")).wantExit(1, "needs a terminal", "kernelight analyze")
}
