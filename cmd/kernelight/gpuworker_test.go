package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/standin"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

var standinBuilds = map[string]standin.Build{}

// standins builds against the oldest toolkit (0) or the newest (1), once.
func standins(t *testing.T, toolkit int, sanitizer string) standin.Build {
	t.Helper()
	toolkits := standin.Toolkits()
	if len(toolkits) < 2 {
		testenv.Missing(t, "a CUDA 12 and a CUDA 13 toolkit in "+standin.ToolkitsVariable)
	}
	key, name := fmt.Sprint(toolkit, sanitizer), fmt.Sprint("standin-", len(standinBuilds))
	if standinBuilds[key] == "" {
		build, err := standin.Make(toolkits[toolkit], sanitizer, filepath.Join(filepath.Dir(binary), name))
		testenv.Must(t, err)
		standinBuilds[key] = build
	}
	return standinBuilds[key]
}

// gpuWorker is a process on the stand-in driver.
type gpuWorker struct {
	*process
	*standin.Conversation
}

func startGPUWorker(t *testing.T, command *exec.Cmd, variables ...string) gpuWorker {
	t.Helper()
	// The stand-in leaks by design, and the workers end with threads running.
	command.Env = slices.Concat(
		os.Environ(),
		[]string{"ASAN_OPTIONS=detect_leaks=0", "TSAN_OPTIONS=halt_on_error=1 atexit_sleep_ms=0"},
		variables,
	)
	conversation, err := standin.Talk(command)
	testenv.Must(t, err)
	w := gpuWorker{startCommand(t, command), conversation}
	t.Cleanup(func() { _ = w.Commands.Close() }) // ends a worker that is not our own child
	return w
}

// prepared starts a worker with the one variable that a Dockerfile would set.
func prepared(t *testing.T, build standin.Build, variables ...string) gpuWorker {
	t.Helper()
	w := startGPUWorker(t, exec.Command(build.Worker()), append(variables, "CUDA_INJECTION64_PATH="+build.Probe())...)
	w.do("init", "nvtx")
	return w
}

func (w gpuWorker) do(commands ...string) (answer string) {
	w.t.Helper()
	for _, command := range commands {
		var err error
		answer, err = w.Do(command)
		if err != nil {
			<-w.exited
			w.t.Fatalf("%s: %v; the worker said:\n%s", command, w.ProcessState, &w.stderr)
		}
	}
	return answer
}

// attach returns once the worker is being recorded.
func (w gpuWorker) attach(flags ...string) (client *process, path string) {
	w.t.Helper()
	path = filepath.Join(w.t.TempDir(), "run.trace")
	client = start(w.t, append([]string{"attach", w.pid(), "-d", "1h", "-o", path}, flags...)...)
	client.waitFor("Recording")
	return client, path
}

// record returns the trace of the commands.
func (w gpuWorker) record(commands ...string) string {
	w.t.Helper()
	client, path := w.attach()
	w.do(commands...)
	client.interrupt().exits(0)
	return path
}

// goesDormant works until CUPTI has been taken out of the worker so many times.
func (w gpuWorker) goesDormant(times int) {
	w.t.Helper()
	eventually(w.t, "CUPTI is finalized", func() bool {
		return w.do("step", "state") == fmt.Sprint("attached=0 tracing=0 calls=0 finalized=", times)
	})
}

func (w gpuWorker) endsCleanly() {
	w.t.Helper()
	testenv.Must(w.t, w.Commands.Close())
	w.exits(0)
	if w.stderr.String() != "" {
		w.t.Errorf("the worker said:\n%s", &w.stderr)
	}
}
