//go:build integration && linux && amd64

package collector

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/collector/internal/attach"
	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/inject"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/collector/internal/sink/sinktest"
	"github.com/kernelight/kernelight/fixtures/standin"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// targetProcess is a worker on the stand-in driver that has no probe.
type targetProcess struct {
	*standin.Conversation
	command *exec.Cmd
	stderr  bytes.Buffer
	pid     int
}

// startTarget starts a command, and returns once it answers.
func startTarget(t *testing.T, command *exec.Cmd) *targetProcess {
	t.Helper()
	w := &targetProcess{command: command}
	command.Stderr = &w.stderr
	var err error
	w.Conversation, err = standin.Talk(command)
	testenv.Must(t, err)
	testenv.Must(t, command.Start())
	t.Cleanup(func() { _ = command.Process.Kill() })
	w.pid = command.Process.Pid
	_, err = w.Do("ready")
	testenv.Must(t, err)
	return w
}

// end makes the worker exit, and fails if any of its threads noticed that it had been disturbed.
func (w *targetProcess) end() error {
	_ = w.Commands.Close()
	if err := w.command.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, &w.stderr)
	}
	return nil
}

// injectAndAttach injects the probe, and starts to record device work.
func (w *targetProcess) injectAndAttach(ctx context.Context, options discovery.InjectOptions) (*attach.Stream, error) {
	processes, err := discovery.Scope{PIDs: []int{w.pid}}.Inject(ctx, options)
	if err != nil {
		return nil, err
	}
	return attach.Start(ctx, processes[0], true)
}

// injectAndRecord records a command, and fails unless it launched the wanted number of kernels, each of 2 µs.
func (w *targetProcess) injectAndRecord(ctx context.Context, library []byte, command string, wantKernels int64) error {
	stream, err := w.injectAndAttach(ctx, discovery.InjectOptions{Library: library})
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := w.Do(command); err != nil {
		return err
	}
	stream.Stop()
	var got sinktest.Memory
	if err := stream.Run(stream.NewWorkerSet(got.NewWorkerID(), &got)); err != nil {
		return err
	}
	if warnings := got.Warnings(); len(warnings) > 0 {
		return fmt.Errorf("got the warnings %v, want none", warnings)
	}
	var kernels, nanoseconds int64
	for _, e := range got.Events() {
		if e.Kind == trace.Kernel {
			kernels++
			nanoseconds += e.Duration
		}
	}
	if kernels != wantKernels || nanoseconds != 2000*wantKernels {
		return fmt.Errorf("got %d kernels of %d ns in all, want %d of 2 µs each", kernels, nanoseconds, wantKernels)
	}
	return nil
}

// mappedProbes returns the path of each probe that the worker has loaded.
func (w *targetProcess) mappedProbes() []string {
	isOther := func(path string) bool { return !strings.Contains(path, inject.ProbePrefix) }
	return slices.Compact(slices.DeleteFunc(proc.MappedFiles(w.pid), isOther))
}

// wantRefusal checks that an injection fails with the phrase, and loads nothing.
func (w *targetProcess) wantRefusal(t *testing.T, options discovery.InjectOptions, phrase string) {
	t.Helper()
	if _, err := w.injectAndAttach(t.Context(), options); !strings.Contains(fmt.Sprint(err), phrase) {
		t.Errorf("got the error %v, want %q", err, phrase)
	}
	if probes := w.mappedProbes(); len(probes) > 0 {
		t.Errorf("it has loaded %v, want no probe", probes)
	}
}

// injectionFixture holds the stand-ins that all cases of TestInjection share.
type injectionFixture struct {
	build   standin.Build
	library []byte
}

// startBusyWorker starts a worker with one self-checking thread for each of the activities in busy_worker.c.
func (f injectionFixture) startBusyWorker(t *testing.T, activities ...string) *targetProcess {
	return startTarget(t, exec.Command(f.build.BusyWorker(), activities...))
}

func TestInjection(t *testing.T) {
	toolkits := standin.Toolkits()
	if len(toolkits) == 0 {
		testenv.SkipWithout(t, "a CUDA toolkit in "+standin.ToolkitsVariable)
	}
	build, err := standin.Make(toolkits[0], "", t.TempDir())
	testenv.Must(t, err)
	library, err := os.ReadFile(build.Probe())
	testenv.Must(t, err)
	f := injectionFixture{build, library}
	for name, test := range map[string]func(*testing.T){
		"200 busy processes are unharmed":         f.testManyBusyProcesses,
		"each kind of thread resumes exactly":     f.testEachKindOfThread,
		"20 PyTorch workers are unharmed":         f.testPyTorchWorkers,
		"nothing is loaded twice or left on disk": f.testConcurrentInjections,
		"a process with no safe point is refused": f.testNoSafePoint,
		"a refusal names its cause":               f.testRefusals,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (f injectionFixture) testManyBusyProcesses(t *testing.T) {
	working := []string{"allocate", "load", "compute"}
	waiting := []string{"sleep", "poll", "read", "condition", "epoll", "signal"}
	random := rand.New(rand.NewPCG(11, 0))
	pick := func(activities []string) string { return activities[random.IntN(len(activities))] }
	var group errgroup.Group
	group.SetLimit(2)
	for i := range 200 {
		activities := []string{pick(working), pick(working), "signal", pick(waiting)}
		if i%2 == 1 { // Injection prefers a waiting thread, so half of the processes have none.
			activities = []string{activities[0], "compute"}
		}
		w := f.startBusyWorker(t, activities...)
		group.Go(func() error {
			if err := errors.Join(w.injectAndRecord(t.Context(), f.library, "launch 7", 7), w.end()); err != nil {
				return fmt.Errorf("%v: %w", activities, err)
			}
			return nil
		})
	}
	testenv.Must(t, group.Wait())
}

func (f injectionFixture) testEachKindOfThread(t *testing.T) {
	for _, activity := range []string{"", "allocate", "sleep", "poll", "read", "condition", "epoll", "timed-epoll"} {
		w := f.startBusyWorker(t, strings.Fields(activity)...)
		if err := errors.Join(w.injectAndRecord(t.Context(), f.library, "launch 3", 3), w.end()); err != nil {
			t.Errorf("%q: %v", activity, err)
		}
	}
}

func (f injectionFixture) testPyTorchWorkers(t *testing.T) {
	python := testenv.Python(t, "torch, setproctitle")
	command := exec.Command(python, testenv.Fixture("cupti/torch_worker.py"), f.build.Driver())
	command.Env = append(os.Environ(), "KERNELIGHT_CUPTI="+f.build.Cupti(), "PYTHONWARNINGS=ignore")
	w := startTarget(t, command)
	for range 20 {
		childPID, err := w.Do("hand-over")
		testenv.Must(t, err)
		w.pid, err = strconv.Atoi(childPID)
		testenv.Must(t, err)
		// Setting a title wipes /proc/PID/environ. A real engine's title would block the profiles that other
		// packages' tests start.
		_, err = w.Do("title worker::scheduler_TP1")
		testenv.Must(t, errors.Join(err, w.injectAndRecord(t.Context(), f.library, "threads 5", 20)))
		status, err := w.Do("end")
		testenv.Must(t, err)
		if status != "0" {
			t.Fatalf("the worker ended with status %q, want 0", status)
		}
	}
	testenv.Must(t, w.end())
}

func (f injectionFixture) testConcurrentInjections(t *testing.T) {
	w := f.startBusyWorker(t, "sleep", "read")
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			processes, err := Scope{PIDs: []int{w.pid}}.Inject(t.Context(), f.library)
			if err != nil {
				t.Error(err)
			} else if processes[0].Via != "probe" {
				t.Errorf("got %+v, want a worker with the probe", processes)
			}
		})
	}
	group.Wait()
	testenv.Must(t, w.injectAndRecord(t.Context(), f.library, "launch 1", 1))
	if probes := w.mappedProbes(); len(probes) != 1 || !strings.HasSuffix(probes[0], " (deleted)") {
		t.Errorf("it has mapped %v, want one deleted file", probes)
	}
	testenv.Must(t, w.end())
}

func (f injectionFixture) testNoSafePoint(t *testing.T) {
	options := discovery.InjectOptions{Library: f.library, SearchTimeout: time.Second}
	const refusal = "no thread came to a safe point in 1s, so nothing was loaded: when one was stopped, most often "
	for activity, reason := range map[string]string{
		"loader":  "it was in the C library",
		"handler": "it was in a signal handler",
	} {
		w := f.startBusyWorker(t, activity)
		w.wantRefusal(t, options, refusal+reason)
		testenv.Must(t, w.end())
	}
}

func (f injectionFixture) testRefusals(t *testing.T) {
	options := discovery.InjectOptions{Library: f.library}
	command := exec.Command(f.build.BusyWorker(), "read")
	command.Env = append(os.Environ(), "KERNELIGHT_CUPTI=/no/libcupti.so")
	startTarget(t, command).wantRefusal(t, options, "its KERNELIGHT_CUPTI names /no/libcupti.so, which is not there")

	withoutCUPTI := t.TempDir() // It gets only the driver and the runtime.
	testenv.Must(t, os.CopyFS(withoutCUPTI, os.DirFS(filepath.Dir(f.build.Driver()))))
	command = exec.Command(f.build.BusyWorker(), "read")
	command.Env = []string{"LD_LIBRARY_PATH=" + withoutCUPTI}
	const advice = "libcupti.so.12 is not installed; run `pip install 'nvidia-cuda-cupti-cu12==12.*'`"
	startTarget(t, command).wantRefusal(t, options, advice)

	startTarget(t, exec.Command("cat")).wantRefusal(t, options, "is not a worker")

	w := f.startBusyWorker(t, "read")
	unloadable := bytes.ReplaceAll(f.library, []byte("\x00secure_getenv\x00"), []byte("\x00secure_getenw\x00"))
	w.wantRefusal(t, discovery.InjectOptions{Library: unloadable}, "could not load the probe: /")

	testenv.Must(t, w.command.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(w.pid, nil, syscall.WUNTRACED, nil)
	testenv.Must(t, err)
	w.wantRefusal(t, options, "it is stopped")
	testenv.Must(t, w.command.Process.Signal(syscall.SIGCONT))
	testenv.Must(t, errors.Join(w.injectAndRecord(t.Context(), f.library, "launch 1", 1), w.end()))
}
