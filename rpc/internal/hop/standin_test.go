package hop

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/hostlist"
)

// fakeProgram puts a script on the PATH in a client's place, and returns a function that lists its calls.
func fakeProgram(t *testing.T, program, script string) (calls func() string) {
	t.Helper()
	folder := t.TempDir()
	path := testenv.WriteFile(t, folder, program, []byte("#!/bin/sh\necho \"$*\" >>\"$0.calls\"\n"+script+"\n"))
	testenv.Must(t, os.Chmod(path, 0o700))
	t.Setenv("PATH", folder+":"+os.Getenv("PATH"))
	return func() string {
		text, _ := os.ReadFile(path + ".calls") // none if it never ran
		return string(text)
	}
}

// runsItsCommand ends a stand-in for srun or exec.
const runsItsCommand = `while [ "$1" != sh ]; do shift; done; exec "$@"`

func newTestAttempt(t *testing.T, plan Plan) *attempt {
	plan.Note = func(string) {}
	if plan.StepTimeout == 0 {
		plan.StepTimeout = time.Minute
	}
	j := (&Connector{Plan: plan, slots: make(chan struct{}, 1)}).newAttempt(t.Context(), hostlist.Host{})
	t.Cleanup(func() { j.finish(nil) })
	return j
}

func checkFailure(t *testing.T, checks []collector.Check, wanted ...string) {
	t.Helper()
	last := checks[len(checks)-1]
	for _, want := range wanted {
		if !last.Failed() || !strings.Contains(last.Detail+"\n"+last.Fix, want) {
			t.Errorf("want a failure with %q: %+v", want, last)
		}
	}
}
