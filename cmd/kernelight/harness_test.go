package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
)

// binary is the real program, built with the race detector if the tests are.
var binary string

func TestMain(m *testing.M) {
	folder, err := os.MkdirTemp("", "kernelight-test-")
	if err == nil {
		err = build(folder)
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(folder)
	os.Exit(status)
}

func build(folder string) error {
	binary = filepath.Join(folder, "kernelight")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	command := exec.Command("go", "build", "-race="+strconv.FormatBool(race), "-o", binary, ".")
	command.Stderr = os.Stderr
	// A race in any child must fail its test, and a clean exit should not wait a second.
	return errors.Join(command.Run(), os.Chmod(folder, 0o755), os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0"))
}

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

// process is a program that a test started, and that ends with the test.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr syncBuffer
	exited         chan struct{}
}

func startCommand(t *testing.T, command *exec.Cmd) *process {
	t.Helper()
	p := &process{Cmd: command, t: t, exited: make(chan struct{})}
	p.WaitDelay = 5 * time.Second // a child of its own may hold its pipes open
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

func start(t *testing.T, args ...string) *process {
	t.Helper()
	return startCommand(t, exec.Command(binary, args...))
}

// patience bounds a wait for something that must happen. It measures no speed.
const patience = 5 * time.Minute

// exits waits for the given status, and for stderr to mention each phrase.
func (p *process) exits(status int, phrases ...string) *process {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%v has not exited; stderr:\n%s", p.Args[1:], &p.stderr)
	}
	lacks := func(phrase string) bool { return !strings.Contains(p.stderr.String(), phrase) }
	if p.ProcessState.ExitCode() != status || slices.ContainsFunc(phrases, lacks) {
		p.t.Fatalf("%v: %v, want status %d and %q; stderr:\n%s", p.Args[1:], p.ProcessState, status, phrases, &p.stderr)
	}
	return p
}

func (p *process) decode(into any) {
	p.t.Helper()
	decodeExactly(p.t, p.stdout.String(), into)
}

// decodeExactly keeps nanoseconds out of float64.
func decodeExactly(t *testing.T, text string, into any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	testenv.Must(t, decoder.Decode(into))
}

func (p *process) pid() string { return strconv.Itoa(p.Process.Pid) }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for !holds() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func verdictOf(t *testing.T, inputs ...string) (report analyze.Report) {
	t.Helper()
	start(t, append([]string{"analyze", "--json"}, inputs...)...).exits(0).decode(&report)
	return report
}

// reportOf keeps only the findings on what the trace lacks, which have no cost.
func reportOf(t *testing.T, inputs ...string) analyze.Report {
	t.Helper()
	report := verdictOf(t, inputs...)
	report.Findings = slices.DeleteFunc(report.Findings, func(f finding.Finding) bool { return f.CostShare != nil })
	return report
}

func findingIDs(report analyze.Report) (ids []string) {
	for _, found := range report.Findings {
		ids = append(ids, found.ID)
	}
	return slices.Compact(ids)
}

// children lists the processes that one of ours has started.
func children(pid int) (pids []int) {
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

func running(pid int) bool {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // a zombie's is empty
	return len(command) > 0
}

func namesIn(t *testing.T, folder string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(folder)
	testenv.Must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
