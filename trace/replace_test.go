package trace_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// replacing returns a writer that has flushed the events, and is to replace what is at the path.
func replacing(t *testing.T, path string, events []trace.Event) *trace.Writer {
	t.Helper()
	w, err := trace.Create(path, trace.WriteOptions{Replace: true})
	testenv.Must(t, err)
	t.Cleanup(w.Abort)
	testenv.Must(t, w.Write(testenv.Batch(events...)))
	testenv.Must(t, w.Flush())
	return w
}

func checkRefused(t *testing.T, path, cause string) {
	t.Helper()
	_, err := trace.Create(path, trace.WriteOptions{Replace: true})
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("Create = %v, want an error with %q", err, cause)
	}
}

func TestACaptureReplacesATraceOnlyWhenItIsClosed(t *testing.T) {
	before, after := randomEvents(30, 50), randomEvents(31, 30)
	path := capture(t, before, true)
	w := replacing(t, path, after)
	checkTrace(t, path, before)
	testenv.Must(t, w.Close())
	checkTrace(t, path, after)
}

func TestAFailedCaptureIsKeptBesideTheOldTrace(t *testing.T) {
	before, after := randomEvents(32, 50), randomEvents(33, 30)
	path := capture(t, before, true)
	w := replacing(t, path, after)
	testenv.Must(t, w.CloseBeside())
	checkTrace(t, path, before)
	checkTrace(t, filepath.Join(filepath.Dir(path), "run-2.trace"), after)
}

func TestReplacingKeepsTheUsersFilesAndRemovesOurs(t *testing.T) {
	w, path := flushed(t, randomEvents(34, 50), perSegment)
	testenv.Must(t, w.AddFile("logs/engine.log", []byte("old"), 0o600))
	testenv.Must(t, w.Close())
	testenv.Must(t, trace.AddFile(path, "bench.json", []byte("{}"), 0o666))
	var theirs []string
	for _, name := range []string{"notes.txt", ".hidden", "plots/a.png", "events/README"} {
		theirs = append(theirs, testenv.WriteFile(t, path, name, []byte("mine")))
	}
	events := randomEvents(35, 30)
	testenv.Must(t, replacing(t, path, events).Close())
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
	path := capture(t, randomEvents(36, 10), true)
	testenv.WriteFile(t, path, "logs/server.log", nil)
	checkRefused(t, path, "logs/server.log")
}

func TestAManifestCannotHaveFilesOutsideItsTraceRemoved(t *testing.T) {
	folder := t.TempDir()
	outside := testenv.WriteFile(t, folder, "precious", nil)
	manifest := `{"format": "kernelight-trace", "version": 1, "files": ["../precious", "link/precious"]}`
	path := filepath.Dir(testenv.WriteFile(t, folder, "run.trace/manifest.json", []byte(manifest)))
	testenv.Must(t, os.Symlink("..", filepath.Join(path, "link")))
	testenv.Must(t, replacing(t, path, nil).Close())
	if _, err := os.Stat(outside); err != nil {
		t.Errorf("got %v, want the file kept", err)
	}
}

func TestATraceHasOneWriterAtATime(t *testing.T) {
	const cause = "still writing"
	w, path := create(t)
	checkRefused(t, path, cause) // Nothing is at the path yet.
	testenv.Must(t, w.Flush())
	checkRefused(t, path, cause)
	testenv.Must(t, w.Close())
	replacing(t, path, nil)
	checkRefused(t, path, cause)
}

func TestACaptureThatCannotReplaceATraceIsKeptBesideIt(t *testing.T) {
	before, after := randomEvents(40, 50), randomEvents(41, 30)
	path := capture(t, before, true)
	w := replacing(t, path, after)
	testenv.WriteFile(t, path, "logs/server.log", nil)
	if err := w.Close(); err == nil || !strings.Contains(err.Error(), "run-2.trace") {
		t.Errorf("Close = %v, want an error that names run-2.trace", err)
	}
	checkTrace(t, path, before)
	checkTrace(t, filepath.Join(filepath.Dir(path), "run-2.trace"), after)
}

func TestRemovingAnOlderWatchTraceTakesItsLogs(t *testing.T) {
	manifest := []byte(`{"format": "kernelight-trace", "version": 1, "complete": true}`)
	path := filepath.Dir(testenv.WriteFile(t, t.TempDir(), "watch.trace/manifest.json", manifest))
	testenv.WriteFile(t, path, "logs/server.log", nil)
	testenv.Must(t, trace.Remove(path))
	if _, err := os.Stat(path); err == nil {
		t.Error("the trace's folder is still there, want it removed")
	}
}
