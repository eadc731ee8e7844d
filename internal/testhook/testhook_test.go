package testhook

import (
	"testing"
	"time"
)

func TestTheEnvironmentCountsOnlyWhenTheLinkerEnablesHooks(t *testing.T) {
	const variable = "LAB_TIMEOUT"
	t.Setenv(variable, "2s")
	if got := Duration(variable, time.Minute); got != time.Minute {
		t.Errorf("without hooks: got %v, want the normal 1m", got)
	}
	enabled = "true"
	t.Cleanup(func() { enabled = "" })
	if got := Duration(variable, time.Minute); got != 2*time.Second {
		t.Errorf("with hooks: got %v, want the variable's 2s", got)
	}
}
