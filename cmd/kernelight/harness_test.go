package main

// The tests in this directory run the real program, as a user would. This file builds the program, starts
// processes and waits for them. It has no build tag, because every tier of tests uses it.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// binary is the path of the kernelight program under test. It has the race detector if the tests have it.
// Its directory is removed after the last test, so tests keep their other shared builds there too.
var binary string

// linkerFlags leave out the debugger's tables, which makes the link faster. They also turn on the hooks through
// which a test changes the agent's timeouts or skews its clock. A released program has those hooks off.
const linkerFlags = "-ldflags=-w -X github.com/kernelight/kernelight/internal/testhook.enabled=true"

func TestMain(m *testing.M) {
	status, err := buildAndRunTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(status)
}

// buildAndRunTests builds kernelight in a temporary directory, runs the tests, and returns their exit status.
func buildAndRunTests(m *testing.M) (status int, err error) {
	directory, err := os.MkdirTemp("", "kernelight-test-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(directory)
	// Some tests run the program as another user.
	if err := os.Chmod(directory, 0o755); err != nil {
		return 0, err
	}
	binary = filepath.Join(directory, "kernelight")
	output, err := testenv.GoCommand("build", linkerFlags, "-o", binary, ".").CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("building kernelight: %w\n%s", err, output)
	}
	// A race in any child process must fail its test, and a clean exit should not sleep for a second.
	if err := os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0"); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// syncBuffer is a buffer that a test can read while a process writes to it.
type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// process is a program that a test started. It is killed when the test ends.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr syncBuffer
	exited         chan struct{} // closed when the process has exited and all its output has been read
}

// startCommand starts any command, and collects its stderr. It also collects stdout, unless the caller has set it.
func startCommand(t *testing.T, command *exec.Cmd) *process {
	t.Helper()
	p := &process{Cmd: command, t: t, exited: make(chan struct{})}
	p.WaitDelay = 5 * time.Second // A child of the process may keep its pipes open.
	p.Stderr = &p.stderr
	if p.Stdout == nil {
		p.Stdout = &p.stdout
	}
	testenv.Must(t, p.Start())
	go func() {
		_ = p.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.exited
	})
	return p
}

// start starts kernelight with the given arguments, and does not wait for it.
func start(t *testing.T, args ...string) *process {
	t.Helper()
	return startCommand(t, exec.Command(binary, args...))
}

// startWithEnv is start with more variables in kernelight's environment.
func startWithEnv(t *testing.T, variables []string, args ...string) *process {
	t.Helper()
	command := exec.Command(binary, args...)
	command.Env = append(os.Environ(), variables...)
	return startCommand(t, command)
}

// stdoutOf runs kernelight, requires exit status 0, and returns what it wrote to stdout.
func stdoutOf(t *testing.T, args ...string) string {
	t.Helper()
	return start(t, args...).wantExit(0).stdout.String()
}

// waitTimeout is the longest that a test waits for something that must happen. It is not a limit on speed:
// it is several times the longest real wait under the race detector on a busy machine.
const waitTimeout = 2 * time.Minute

// waitForExit waits until the process has exited, with any status.
func (p *process) waitForExit() {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(waitTimeout):
		p.t.Fatalf("%v has not exited after %v; stderr:\n%s", p.Args[1:], waitTimeout, &p.stderr)
	}
}

// hasExited reports whether the process has exited. It does not wait.
func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// wantExit waits until the process has exited. It fails the test unless the process has the given
// exit status and wrote each phrase to stderr.
func (p *process) wantExit(status int, phrases ...string) *process {
	p.t.Helper()
	p.waitForExit()
	if p.ProcessState.ExitCode() != status {
		p.t.Fatalf("%v: got %v, want exit status %d; stderr:\n%s", p.Args[1:], p.ProcessState, status, &p.stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(p.stderr.String(), phrase) {
			p.t.Fatalf("%v: want %q in stderr, got:\n%s", p.Args[1:], phrase, &p.stderr)
		}
	}
	return p
}

// waitForStderr waits until the process has written the phrase to stderr. It fails the test at once
// if the process exits with an error, or exits without writing the phrase.
func (p *process) waitForStderr(phrase string) {
	p.t.Helper()
	written := pollUntil(func() bool {
		if p.hasExited() {
			p.wantExit(0, phrase)
		}
		return strings.Contains(p.stderr.String(), phrase)
	})
	if !written {
		p.t.Fatalf("%v: want %q in stderr within %v, got:\n%s", p.Args[1:], phrase, waitTimeout, &p.stderr)
	}
}

// interrupt sends SIGINT to the process, as Ctrl-C would.
func (p *process) interrupt() *process {
	p.t.Helper()
	testenv.Must(p.t, p.Process.Signal(syscall.SIGINT))
	return p
}

// pid returns the process's id, as text for a command line.
func (p *process) pid() string { return strconv.Itoa(p.Process.Pid) }

// decodeStdout parses the JSON that the process wrote to stdout.
func (p *process) decodeStdout(into any) {
	p.t.Helper()
	decodeJSON(p.t, p.stdout.String(), into)
}

// decodeJSON parses JSON, and keeps untyped numbers as json.Number, because float64 would round nanoseconds.
func decodeJSON(t *testing.T, text string, into any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	testenv.Must(t, decoder.Decode(into))
}

// waitUntil waits until the condition is true, and fails the test if that takes too long.
// The description completes "gave up waiting until ...".
func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	if !pollUntil(condition) {
		t.Fatalf("after %v, gave up waiting until %s", waitTimeout, description)
	}
}

// pollUntil checks the condition every 10 ms, and reports whether it became true before the timeout.
func pollUntil(condition func() bool) bool {
	deadline := time.Now().Add(waitTimeout)
	for !condition() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(10 * time.Millisecond)
	}
	return true
}

// childPIDs returns the ids of a process's child processes. A process that has exited has none.
func childPIDs(pid int) (pids []int) {
	// Linux lists children by the thread that started them. The procfs library does not read these files.
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(field)
			pids = append(pids, child)
		}
	}
	return pids
}

// isRunning reports whether any thread of a process has yet to end. Once none has, its sockets and locks are free.
func isRunning(pid int) bool {
	const zombieOrDead = "ZX"
	return strings.Trim(threadStates(pid), zombieOrDead) != ""
}

// threadStates returns a letter for each thread of a process, such as R for running, T for stopped or Z for a zombie.
// It returns "" if the process does not exist.
func threadStates(pid int) string {
	var states strings.Builder
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		stat, _ := thread.Stat() // A thread that has just ended has no state.
		states.WriteString(stat.State)
	}
	return states.String()
}

// freezeProcess sends SIGSTOP, and waits until every thread has stopped. The signal goes to one thread, and the
// others go on working until that one is scheduled.
func freezeProcess(t *testing.T, pid int) {
	t.Helper()
	testenv.Must(t, syscall.Kill(pid, syscall.SIGSTOP))
	waitUntil(t, fmt.Sprintf("process %d has stopped", pid), func() bool {
		states := threadStates(pid)
		return states != "" && strings.Trim(states, "T") == ""
	})
}

// listDirectory returns the sorted names of a directory's entries, or nil if it is empty.
func listDirectory(t *testing.T, directory string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(directory)
	testenv.Must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// wantPhrases reports an error for each phrase that the text lacks. The description says what the text is.
func wantPhrases(t *testing.T, description, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("want %q in %s, got:\n%s", phrase, description, text)
		}
	}
}
