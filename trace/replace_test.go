package trace_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// startReplacing returns a writer that has flushed the events, and will replace what is at path when it is closed.
func startReplacing(t *testing.T, path string, events []trace.Event) *trace.Writer {
	t.Helper()
	w, err := trace.Create(path, trace.WriteOptions{Replace: true})
	testenv.Must(t, err)
	t.Cleanup(w.Abort)
	testenv.Must(t, w.Write(testenv.Batch(events...)))
	testenv.Must(t, w.Flush())
	return w
}

// checkRefused checks that a trace cannot be created at path even with Replace, and that the error gives the cause.
func checkRefused(t *testing.T, path, cause string) {
	t.Helper()
	_, err := trace.Create(path, trace.WriteOptions{Replace: true})
	checkErrorMentions(t, err, cause)
}

func TestACaptureReplacesATraceOnlyWhenItIsClosed(t *testing.T) {
	t.Parallel()
	before := randomEvents(30, 50)
	after := randomEvents(31, 30)
	path := writeCapture(t, before, true)
	w := startReplacing(t, path, after)
	checkTrace(t, path, before)
	testenv.Must(t, w.Close())
	checkTrace(t, path, after)
}

func TestAFailedCaptureIsKeptBesideTheOldTrace(t *testing.T) {
	t.Parallel()
	before := randomEvents(32, 50)
	after := randomEvents(33, 30)
	path := writeCapture(t, before, true)
	w := startReplacing(t, path, after)
	testenv.Must(t, w.CloseBeside())
	checkTrace(t, path, before)
	checkTrace(t, filepath.Join(filepath.Dir(path), "run-2.trace"), after)
}

func TestReplacingKeepsTheUsersFilesAndRemovesOurs(t *testing.T) {
	t.Parallel()
	w, path := writeFlushed(t, randomEvents(34, 50), perSegment)
	testenv.Must(t, w.AddFile("logs/engine.log", []byte("old"), 0o600))
	testenv.Must(t, w.Close())
	testenv.Must(t, trace.AddFile(path, "bench.json", []byte("{}"), 0o666))
	var theirs []string
	for _, name := range []string{"notes.txt", ".hidden", "plots/a.png", "events/README"} {
		theirs = append(theirs, testenv.WriteFile(t, path, name, []byte("mine")))
	}
	events := randomEvents(35, 30)
	testenv.Must(t, startReplacing(t, path, events).Close())
	checkTrace(t, path, events)
	for _, file := range theirs {
		if content, err := os.ReadFile(file); string(content) != "mine" {
			t.Errorf("%s holds %q (%v), want it unchanged", file, content, err)
		}
	}
	for _, name := range []string{"logs", "bench.json"} {
		if _, err := os.Stat(filepath.Join(path, name)); err == nil {
			t.Errorf("the old trace's %s is still there, want it removed", name)
		}
	}
}

func TestATraceWithTheUsersLogsIsNotReplaced(t *testing.T) {
	t.Parallel()
	path := writeCapture(t, randomEvents(36, 10), true)
	testenv.WriteFile(t, path, "logs/server.log", nil)
	checkRefused(t, path, "logs/server.log")
}

func TestAManifestCannotHaveFilesOutsideItsTraceRemoved(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	outside := testenv.WriteFile(t, dir, "precious", nil)
	manifest := `{"format": "kernelight-trace", "version": 1, "files": ["../precious", "link/precious"]}`
	path := filepath.Dir(testenv.WriteFile(t, dir, "run.trace/manifest.json", []byte(manifest)))
	testenv.Must(t, os.Symlink("..", filepath.Join(path, "link")))
	testenv.Must(t, startReplacing(t, path, nil).Close())
	if _, err := os.Stat(outside); err != nil {
		t.Errorf("got %v, want the file kept", err)
	}
}

func TestATraceHasOneWriterAtATime(t *testing.T) {
	t.Parallel()
	const cause = "still writing"
	w, path := createWriter(t)
	checkRefused(t, path, cause) // Nothing is at the path yet.
	testenv.Must(t, w.Flush())
	checkRefused(t, path, cause)
	testenv.Must(t, w.Close())
	startReplacing(t, path, nil)
	checkRefused(t, path, cause)
}

func TestACaptureThatCannotReplaceATraceIsKeptBesideIt(t *testing.T) {
	t.Parallel()
	before := randomEvents(40, 50)
	after := randomEvents(41, 30)
	path := writeCapture(t, before, true)
	w := startReplacing(t, path, after)
	testenv.WriteFile(t, path, "logs/server.log", nil)
	checkErrorMentions(t, w.Close(), "run-2.trace")
	checkTrace(t, path, before)
	checkTrace(t, filepath.Join(filepath.Dir(path), "run-2.trace"), after)
}

func TestRemovingAnOlderWatchTraceTakesItsLogs(t *testing.T) {
	t.Parallel()
	manifest := []byte(`{"format": "kernelight-trace", "version": 1, "complete": true}`)
	path := filepath.Dir(testenv.WriteFile(t, t.TempDir(), "watch.trace/manifest.json", manifest))
	testenv.WriteFile(t, path, "logs/server.log", nil)
	testenv.Must(t, trace.Remove(path))
	if _, err := os.Stat(path); err == nil {
		t.Error("the trace's directory is still there, want it removed")
	}
}
