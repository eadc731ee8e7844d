package main

// These tests kill the client, the agent or a worker at random moments of a capture. Whatever was on disk
// before the kill must still be readable, and nothing may be left running.

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

var killCount = flag.Int("kills", 3, "how many times each of the client, the agent and a worker is killed")

// capturePhase is the part of a capture in which a process is killed.
type capturePhase int

const (
	phaseStarting  capturePhase = iota // The agent has been started, and there may be no trace yet.
	phaseRecording                     // Events are on disk, and more are on their way.
	phaseClosing                       // The client has been interrupted, and is finishing the trace.
	capturePhaseCount
)

// maxKillDelay is about how long each phase lasts. A kill comes at a random moment within that time.
// While it records, the client writes a segment each second.
var maxKillDelay = [capturePhaseCount]time.Duration{
	phaseStarting:  100 * time.Millisecond,
	phaseRecording: time.Second,
	phaseClosing:   80 * time.Millisecond,
}

// killCase says which process to kill, and what must follow from killing it in mid-recording.
type killCase struct {
	seed uint64
	// engine returns a loaded engine of two ranks that is ready for the next capture.
	engine func() server
	// victim returns the id of the process to kill.
	victim func(client *process, engine server) int
	// wantStatus is the client's exit status, or -1 if a signal ends it.
	wantStatus int
	// wantWarning is the id of the warning that the trace must have.
	wantWarning string
}

func TestKillingTheClientAtAnyMoment(t *testing.T) {
	t.Parallel()
	engine := startSurvivingEngine(t)
	killCase{
		seed:        1,
		engine:      engine,
		victim:      func(client *process, _ server) int { return client.Process.Pid },
		wantStatus:  -1,
		wantWarning: "unfinished-capture",
	}.run(t)
	engine().wantRecordableAgain()
}

func TestKillingTheAgentAtAnyMoment(t *testing.T) {
	t.Parallel()
	engine := startSurvivingEngine(t)
	killCase{
		seed:        2,
		engine:      engine,
		victim:      func(client *process, _ server) int { return waitForChild(t, client) },
		wantStatus:  1,
		wantWarning: "capture-cut-short",
	}.run(t)
	engine().wantRecordableAgain()
}

func TestKillingAWorkerAtAnyMoment(t *testing.T) {
	t.Parallel()
	killCase{
		seed:        3,
		engine:      func() server { return serve(t, 2).startLoad() },
		victim:      func(_ *process, engine server) int { return waitForChild(t, engine.process) },
		wantStatus:  0,
		wantWarning: "worker-lost",
	}.run(t)
}

// run makes as many captures as -kills says, and kills the victim in each phase in turn.
func (c killCase) run(t *testing.T) {
	random := rand.New(rand.NewPCG(c.seed, 12))
	for i := range *killCount {
		phase := capturePhase(i) % capturePhaseCount
		delay := time.Duration(random.Int64N(int64(maxKillDelay[phase])))
		t.Logf("kill %d comes %v into phase %d", i, delay, phase)
		c.killOnce(t, phase, delay)
	}
}

// killOnce starts a capture, kills the victim some time into the given phase, and checks what is left.
func (c killCase) killOnce(t *testing.T, phase capturePhase, delay time.Duration) {
	engine := c.engine()
	path := filepath.Join(t.TempDir(), "run.trace")
	client := start(t, "attach", engine.pid(), "-d", "1h", "-o", path)
	agent := waitForChild(t, client)
	victim, err := os.FindProcess(c.victim(client, engine))
	testenv.Must(t, err)

	var eventsBefore int64
	if phase != phaseStarting {
		eventsBefore = waitForEventsOnDisk(t, path)
	}
	if phase == phaseClosing {
		client.interrupt()
	}
	time.Sleep(delay)
	err = victim.Kill()
	closedInTime := phase == phaseClosing && errors.Is(err, os.ErrProcessDone)
	if err != nil && !closedInTime {
		t.Fatalf("cannot kill process %d: %v; the client said:\n%s", victim.Pid, err, &client.stderr)
	}

	client.waitForExit()
	waitUntil(t, "the agent exits", func() bool { return !isRunning(agent) })
	if strings.Contains(client.stderr.String(), "goroutine ") {
		t.Fatalf("the client or the agent panicked:\n%s", &client.stderr)
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && phase == phaseStarting {
		return // Only a capture that had recorded nothing may leave no trace.
	}
	warnings := wantReadableTrace(t, path, eventsBefore)
	if phase == phaseRecording {
		client.wantExit(c.wantStatus)
		if !slices.Contains(warnings, c.wantWarning) {
			t.Errorf("the trace has the warnings %v, want %s", warnings, c.wantWarning)
		}
	}
}

// waitForChild waits until a process has a child that runs a command line of its own, and
// returns the child's id.
func waitForChild(t *testing.T, parent *process) int {
	t.Helper()
	var child int
	waitUntil(t, parent.Args[1]+" has started a child process", func() bool {
		for _, child = range childPIDs(parent.Process.Pid) {
			// Go's runtime also forks a short-lived copy of the parent, to test the kernel's features.
			commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", child))
			if len(commandLine) > 0 && string(commandLine) != strings.Join(parent.Args, "\x00")+"\x00" {
				return true
			}
		}
		return false
	})
	return child
}

// waitForEventsOnDisk waits until a trace that is being written has some events, and returns how many.
func waitForEventsOnDisk(t *testing.T, path string) (count int64) {
	t.Helper()
	waitUntil(t, "events are on disk", func() bool {
		if reader, err := trace.Open(path); err == nil {
			count = reader.Len()
			testenv.Must(t, reader.Close())
		}
		return count > 0
	})
	return count
}

// wantReadableTrace checks that a trace opens, is not damaged, and has at least minEvents events, all readable.
// It returns the ids of the trace's warnings.
func wantReadableTrace(t *testing.T, path string, minEvents int64) (warnings []string) {
	t.Helper()
	reader := testenv.Open(t, path)
	readable := int64(len(testenv.Events(t, reader, trace.Query{Columns: trace.ColumnName})))
	if readable != reader.Len() {
		t.Fatalf("%d of the trace's %d events can be read; its warnings: %v", readable, reader.Len(), reader.Warnings())
	}
	if readable < minEvents {
		t.Fatalf("the trace has %d events, want at least the %d that it had before the kill", readable, minEvents)
	}
	warnings = testenv.WarningIDs(reader)
	if slices.Contains(warnings, "damaged-segment") {
		t.Fatalf("the trace is damaged: %v", reader.Warnings())
	}
	return warnings
}

// startSurvivingEngine starts a loaded engine that must outlive every kill. The returned function checks that
// the engine still gives its first answer, waits until no capture holds its workers, and returns the engine.
func startSurvivingEngine(t *testing.T) func() server {
	engine := serve(t, 2).startLoad()
	const request = `{"prompt": "the same", "max_tokens": 6, "temperature": 0}`
	want := engine.completeOK(t, request).Choices[0].Text
	if want == "" {
		t.Fatal("the engine's answer is empty")
	}
	return func() server {
		if got := engine.completeOK(t, request).Choices[0].Text; got != want {
			t.Fatalf("the engine now answers %q, want %q as before", got, want)
		}
		waitUntil(t, "no capture holds the workers", func() bool {
			var listing struct{ Workers []struct{ Busy bool } }
			start(t, "ps", "--json", engine.pid()).wantExit(0).decodeStdout(&listing)
			if len(listing.Workers) != 2 {
				t.Fatalf("ps lists %d workers, want 2", len(listing.Workers))
			}
			return !listing.Workers[0].Busy && !listing.Workers[1].Busy
		})
		return engine
	}
}
