//go:build integration

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kernelight/kernelight/fixtures/standin"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// These are the indexes of the CUDA toolkits that the stand-ins are built against.
const cuda12, cuda13 = 0, 1

// These are the sanitizers that they are built with.
const noSanitizer, addressSanitizer, threadSanitizer = "", "address,undefined", "thread"

// standinBuilds maps a toolkit and a sanitizer to a function that builds those stand-ins once.
var standinBuilds sync.Map

// standinBuild returns the stand-ins for one toolkit and sanitizer. The tests share each build.
func standinBuild(t *testing.T, toolkit int, sanitizer string) standin.Build {
	t.Helper()
	toolkits := standin.Toolkits()
	if len(toolkits) < 2 {
		testenv.SkipWithout(t, "a CUDA 12 and a CUDA 13 toolkit in "+standin.ToolkitsVariable)
	}
	// The name goes into the linker's flags, where a comma would split it.
	name := fmt.Sprint("standin-", toolkit, strings.ReplaceAll(sanitizer, ",", "-"))
	buildOnce, _ := standinBuilds.LoadOrStore(name, sync.OnceValues(func() (standin.Build, error) {
		return standin.Make(toolkits[toolkit], sanitizer, filepath.Join(filepath.Dir(binary), name))
	}))
	build, err := buildOnce.(func() (standin.Build, error))()
	testenv.Must(t, err)
	return build
}

// foldedStacksOfSteps returns the folded stacks of a number of the stand-in worker's steps.
func foldedStacksOfSteps(steps int) string {
	return fmt.Sprintf("worker 0;decode;Memset (Device) %d\nworker 0;decode;attention;blas::gemm %d\n"+
		"worker 0;decode;ncclDevKernel_AllReduce %d\nworker 0;decode;upload;Memcpy HtoD (Pinned -> Device) %d\n",
		steps*1000, steps*40_000, steps*10_000, steps*3000)
}

// gpuWorker is a process on the stand-in driver.
type gpuWorker struct {
	*process
	*standin.Conversation
}

// startGPUWorker starts a command that takes the stand-in worker's commands, with more variables in its environment.
func startGPUWorker(t *testing.T, command *exec.Cmd, variables ...string) gpuWorker {
	t.Helper()
	// The stand-in leaks by design, and the workers end with threads running.
	command.Env = slices.Concat(os.Environ(),
		[]string{"ASAN_OPTIONS=detect_leaks=0", "TSAN_OPTIONS=halt_on_error=1 atexit_sleep_ms=0"}, variables)
	conversation, err := standin.Talk(command)
	testenv.Must(t, err)
	w := gpuWorker{startCommand(t, command), conversation}
	t.Cleanup(func() { _ = w.Commands.Close() }) // This ends a worker that is not our own child.
	return w
}

// startProbedWorker starts a worker that has the probe, through the one variable that a Dockerfile would set.
func startProbedWorker(t *testing.T, build standin.Build, variables ...string) gpuWorker {
	t.Helper()
	w := startGPUWorker(t, exec.Command(build.Worker()), append(variables, "CUDA_INJECTION64_PATH="+build.Probe())...)
	w.do("init", "nvtx")
	return w
}

// do runs the commands in order, and returns the answer to the last.
func (w gpuWorker) do(commands ...string) (answer string) {
	w.t.Helper()
	for _, command := range commands {
		var err error
		answer, err = w.Do(command)
		if err != nil {
			w.waitForExit()
			w.t.Fatalf("%s: %v; the worker said:\n%s", command, w.ProcessState, &w.stderr)
		}
	}
	return answer
}

// attach starts a capture, and returns once the worker is being recorded.
func (w gpuWorker) attach(flags ...string) (client *process, path string) {
	w.t.Helper()
	path = newTracePath(w.t)
	args := append([]string{"attach", w.pid(), "-d", "1h", "-o", path}, flags...)
	// The probe may wait a second for its kernels, and the usual limit leaves only 200 ms for a pause of the machine.
	client = startWithEnv(w.t, []string{"LAB_INTERRUPTED_STOP_TIMEOUT=5s"}, args...)
	client.waitForStderr("Recording")
	return client, path
}

// record runs the commands during a capture, and returns the path of its trace.
func (w gpuWorker) record(commands ...string) string {
	w.t.Helper()
	client, path := w.attach()
	w.do(commands...)
	client.interrupt().wantExit(0)
	return path
}

// waitUntilFinalized runs steps until tracing is off, and CUPTI has been finalized the given number of times in all.
func (w gpuWorker) waitUntilFinalized(times int) {
	w.t.Helper()
	waitUntil(w.t, "CUPTI is finalized", func() bool {
		return w.do("step", "state") == fmt.Sprint("attached=0 tracing=0 calls=0 finalized=", times)
	})
}

// wantCleanExit makes the worker exit, and checks that it had status 0 and printed no complaint.
func (w gpuWorker) wantCleanExit() {
	w.t.Helper()
	testenv.Must(w.t, w.Commands.Close())
	w.wantExit(0)
	if w.stderr.String() != "" {
		w.t.Errorf("the worker said:\n%s", &w.stderr)
	}
}

// wantAttachError checks that attaching to the worker fails with each of the phrases.
func (w gpuWorker) wantAttachError(phrases ...string) {
	w.t.Helper()
	start(w.t, "attach", w.pid(), "-o", newTracePath(w.t)).wantExit(1, phrases...)
}
