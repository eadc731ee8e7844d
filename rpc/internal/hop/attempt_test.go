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

// fakeProgram puts a script on the PATH in place of a program, and returns a function that lists its calls.
func fakeProgram(t *testing.T, program, script string) (calls func() string) {
	t.Helper()
	directory := t.TempDir()
	const recordCall = `echo "$*" >>"$0.calls"`
	path := testenv.WriteFile(t, directory, program, []byte("#!/bin/sh\n"+recordCall+"\n"+script+"\n"))
	testenv.Must(t, os.Chmod(path, 0o700))
	t.Setenv("PATH", directory+":"+os.Getenv("PATH"))
	return func() string {
		text, _ := os.ReadFile(path + ".calls") // The file is missing if the program never ran.
		return string(text)
	}
}

// runsItsCommand ends a script that stands in for srun or for a runtime's exec.
const runsItsCommand = `while [ "$1" != sh ]; do shift; done; exec "$@"`

// newTestAttempt returns an attempt that has crossed no hop, and that ends with the test.
func newTestAttempt(t *testing.T, plan Plan) *attempt {
	plan.Note = func(string) {}
	if plan.StepTimeout == 0 {
		plan.StepTimeout = time.Minute
	}
	a := (&Connector{Plan: plan, slots: make(chan struct{}, 1)}).newAttempt(t.Context(), hostlist.Host{})
	t.Cleanup(func() { a.finish(nil) })
	return a
}

// checkFailure wants the last check to have failed, with each phrase in its cause or fix.
func checkFailure(t *testing.T, checks []collector.Check, wanted ...string) {
	t.Helper()
	last := checks[len(checks)-1]
	for _, want := range wanted {
		if !last.Failed() || !strings.Contains(last.Detail+"\n"+last.Fix, want) {
			t.Errorf("got the check %+v, want a failure that says %q", last, want)
		}
	}
}

func TestATargetIsNamedByNoMoreThanTellsItApart(t *testing.T) {
	n1, n2 := hostlist.Host{Name: "n1"}, hostlist.Host{Name: "n2"}
	ops := hostlist.Host{User: "ops", Name: "n1"}
	one, two := []hostlist.Host{n1}, []hostlist.Host{n1, n2}
	for _, c := range []struct {
		plan Plan
		host hostlist.Host
		to   destination
		want string
	}{
		{Plan{}, hostlist.Host{}, destination{}, ""},
		{Plan{Containers: []string{"a"}}, hostlist.Host{}, destination{container: "a"}, "a"},
		{Plan{Hosts: one, Containers: []string{"a"}}, n1, destination{container: "a"}, "n1"},
		{Plan{Hosts: one, Containers: []string{"a", "b"}}, n1, destination{container: "a"}, "n1/a"},
		{Plan{Hosts: []hostlist.Host{n1, ops}}, ops, destination{}, "ops@n1"},
		{Plan{Hosts: one}, n1, destination{node: "gpu1"}, "gpu1"},
		{Plan{Hosts: two}, n1, destination{node: "gpu1", job: "7", hasSiblingJobs: true}, "n1/gpu1/7"},
	} {
		if got := c.plan.newTarget(c.host, c.to).Name; got != c.want {
			t.Errorf("%+v on %+v: got the name %q, want %q", c.to, c.host, got, c.want)
		}
	}
}
