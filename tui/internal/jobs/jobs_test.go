package jobs

import (
	"context"
	"slices"
	"strings"
	"testing"
)

// recordingRunner is a Runner that records what its hooks are told.
type recordingRunner struct {
	*Runner
	retained       int
	errors, panics []error
}

func newRecordingRunner(t *testing.T) *recordingRunner {
	r := &recordingRunner{}
	r.Runner = NewRunner(t.Context(), Hooks{
		Retain: func() (release func()) {
			r.retained++
			return func() { r.retained-- }
		},
		OnError: func(err error) { r.errors = append(r.errors, err) },
		OnPanic: func(err error) { r.panics = append(r.panics, err) },
	})
	return r
}

// finish waits for all the jobs, and collects them.
func (r *recordingRunner) finish() {
	for r.Busy() && r.Wait() {
		r.Collect()
	}
}

func TestANewJobReplacesTheOneWithItsKey(t *testing.T) {
	r := newRecordingRunner(t)
	var applied []string
	r.Start(Seek, func(ctx context.Context) (func(), error) {
		<-ctx.Done()
		return func() { applied = append(applied, "old") }, ctx.Err()
	})
	r.Start(Seek, func(context.Context) (func(), error) {
		return func() { applied = append(applied, "new") }, nil
	})
	r.finish()
	if !slices.Equal(applied, []string{"new"}) {
		t.Errorf("the results %v were applied, want only the new one", applied)
	}
	if len(r.errors) > 0 {
		t.Errorf("got the errors %v, want none from a cancelled job", r.errors)
	}
	if r.retained != 0 {
		t.Errorf("%d jobs still hold the trace, want none", r.retained)
	}
}

func TestAPanicIsReportedOnTheOwningGoroutine(t *testing.T) {
	r := newRecordingRunner(t)
	r.Start(Seek, func(context.Context) (func(), error) { panic("out of range") })
	r.finish()
	if len(r.panics) != 1 || !strings.Contains(r.panics[0].Error(), "out of range") {
		t.Errorf("got the panics %v, want the job's", r.panics)
	}
}

func TestCloseWaitsForJobsEvenIfAnotherGoroutineTakesTheirSignal(t *testing.T) {
	r := newRecordingRunner(t)
	r.Start(Open, func(context.Context) (func(), error) { return nil, nil })
	r.Wait() // The terminal's goroutine does this, and its message is lost if the user has just quit.
	r.Close()
	if r.retained != 0 {
		t.Errorf("%d jobs still hold the trace, want none", r.retained)
	}
}
