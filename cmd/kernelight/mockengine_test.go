package main

import (
	"path/filepath"
	"testing"

	"github.com/kernelight/kernelight/fixtures/mockengine"
)

// profilerMock is a mock engine, with the helpers that record it through the real binary.
type profilerMock struct {
	*mockengine.Server
	t *testing.T
}

// startProfilerMock serves a mock engine until the test ends.
func startProfilerMock(t *testing.T, config mockengine.Config) profilerMock {
	return profilerMock{mockengine.Start(t, config), t}
}

// attach starts `kernelight attach --engine-url` on the mock, and returns the path of its trace.
func (m profilerMock) attach(duration string, flags ...string) (client *process, path string) {
	return m.attachWithEnv(nil, duration, flags...)
}

// attachWithEnv is attach with more variables in the client's environment.
func (m profilerMock) attachWithEnv(variables []string, duration string, flags ...string) (*process, string) {
	path := newTracePath(m.t)
	args := append([]string{"attach", "--engine-url", m.URL, "-d", duration, "-o", path}, flags...)
	return startWithEnv(m.t, variables, args...), path
}

// newTracePath returns a path for a trace, in an empty temporary directory.
func newTracePath(t *testing.T) string { return filepath.Join(t.TempDir(), "run.trace") }

// wantEqual reports an error unless two values are equal. The description says what they are.
func wantEqual[T comparable](t *testing.T, description string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", description, got, want)
	}
}
