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

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/collector/internal/inject"
	"github.com/kernelight/kernelight/fixtures/standin"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// injectee is a worker on the stand-in driver that has no probe.
type injectee struct {
	*standin.Conversation
	command *exec.Cmd
	stderr  bytes.Buffer
	pid     int
}

func startInjectee(t *testing.T, command *exec.Cmd) *injectee {
	t.Helper()
	w := &injectee{command: command}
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

func (w *injectee) end() error {
	_ = w.Commands.Close()
	if err := w.command.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, &w.stderr)
	}
	return nil
}

type kernelTally struct {
	Sink
	count, nanoseconds int64
}

func (*kernelTally) NewWorkerID() int32     { return 1 }
func (*kernelTally) SetWorker(trace.Worker) {}
func (k *kernelTally) Warn(trace.Warning)   { k.count = -1 << 32 }
func (k *kernelTally) Add(e *trace.Event) {
	if e.Kind == trace.Kernel {
		k.count, k.nanoseconds = k.count+1, k.nanoseconds+e.Duration
	}
}

// injectAndRecord wants the command to launch so many kernels of 2 µs.
func (w *injectee) injectAndRecord(ctx context.Context, library []byte, command string, kernels int64) error {
	processes, err := Scope{PIDs: []int{w.pid}}.Inject(ctx, library)
	if err != nil {
		return err
	}
	stream, err := Attach(ctx, processes[0], true)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := w.Do(command); err != nil {
		return err
	}
	stream.Stop()
	var tally kernelTally
	if err := stream.Run(&tally, 0); err != nil || tally.count != kernels || tally.nanoseconds != 2000*kernels {
		return fmt.Errorf("recorded %d kernels of %d ns, not %d (%w)", tally.count, tally.nanoseconds, kernels, err)
	}
	return nil
}

func (w *injectee) probes() (paths []string) {
	return slices.Compact(
		slices.DeleteFunc(
			mappedFiles(w.pid),
			func(path string) bool { return !strings.Contains(path, inject.ProbePrefix) },
		),
	)
}

func (w *injectee) refuses(t *testing.T, library []byte, phrase string) {
	t.Helper()
	processes, err := Scope{PIDs: []int{w.pid}}.Inject(t.Context(), library)
	if err == nil {
		_, err = Attach(t.Context(), processes[0], true)
	}
	if err == nil || !strings.Contains(err.Error(), phrase) || len(w.probes()) > 0 {
		t.Errorf("got %v and probes %v, want %q and none", err, w.probes(), phrase)
	}
}

func TestInjection(t *testing.T) {
	toolkits := standin.Toolkits()
	if len(toolkits) == 0 {
		testenv.Missing(t, "a CUDA toolkit in "+standin.ToolkitsVariable)
	}
	build, err := standin.Make(toolkits[0], "", t.TempDir())
	testenv.Must(t, err)
	library, err := os.ReadFile(build.Probe())
	testenv.Must(t, err)
	restless := func(t *testing.T, habits ...string) *injectee {
		return startInjectee(t, exec.Command(build.Restless(), habits...))
	}
	run := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
	}

	run("200 busy processes are unharmed", func(t *testing.T) {
		// A waiting thread is preferred, so half of the processes have none.
		working, waiting := []string{
			"allocate",
			"load",
			"compute",
		}, []string{
			"sleep",
			"poll",
			"read",
			"condition",
			"epoll",
			"signal",
		}
		random := rand.New(rand.NewPCG(11, 0))
		var group errgroup.Group
		group.SetLimit(2)
		for i := range 200 {
			habits := []string{
				working[random.IntN(len(working))],
				working[random.IntN(len(working))],
				"signal",
				waiting[random.IntN(len(waiting))],
			}
			if i%2 == 1 {
				habits = []string{habits[0], "compute"}
			}
			w := restless(t, habits...)
			group.Go(func() error {
				if err := errors.Join(w.injectAndRecord(t.Context(), library, "launch 7", 7), w.end()); err != nil {
					return fmt.Errorf("%v: %w", habits, err)
				}
				return nil
			})
		}
		testenv.Must(t, group.Wait())
	})

	run("each kind of thread resumes exactly", func(t *testing.T) {
		for _, habits := range [][]string{{}, {"allocate"}, {"sleep"}, {"poll"}, {"read"}, {"condition"}, {"epoll"}, {"timed-epoll"}} {
			w := restless(t, habits...)
			if err := errors.Join(w.injectAndRecord(t.Context(), library, "launch 3", 3), w.end()); err != nil {
				t.Errorf("%v: %v", habits, err)
			}
		}
	})

	run("20 PyTorch workers are unharmed", func(t *testing.T) {
		command := exec.Command(
			testenv.Python(t, "torch, setproctitle"),
			testenv.Fixture("cupti/torch_worker.py"),
			build.Driver(),
		)
		command.Env = append(os.Environ(), "KERNELIGHT_CUPTI="+build.Cupti(), "PYTHONWARNINGS=ignore")
		w := startInjectee(t, command)
		for range 20 {
			answer, err := w.Do("hand-over")
			testenv.Must(t, err)
			w.pid, _ = strconv.Atoi(answer)
			// A title wipes /proc/PID/environ. An engine's own would block the profiles that other packages' tests start.
			_, err = w.Do("title worker::scheduler_TP1")
			testenv.Must(t, errors.Join(err, w.injectAndRecord(t.Context(), library, "threads 5", 20)))
			if status, err := w.Do("end"); status != "0" || err != nil {
				t.Fatalf("the worker ended with %q, %v", status, err)
			}
		}
		testenv.Must(t, w.end())
	})

	run("nothing is loaded twice, or left on disk", func(t *testing.T) {
		w := restless(t, "sleep", "read")
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				if processes, err := (Scope{PIDs: []int{w.pid}}).Inject(
					t.Context(),
					library,
				); err != nil ||
					processes[0].Via != "probe" {
					t.Errorf("%+v, %v", processes, err)
				}
			})
		}
		group.Wait()
		testenv.Must(t, w.injectAndRecord(t.Context(), library, "launch 1", 1))
		if probes := w.probes(); len(probes) != 1 || !strings.HasSuffix(probes[0], " (deleted)") {
			t.Errorf("it has mapped %v", probes)
		}
		testenv.Must(t, w.end())
	})

	for habit, reason := range map[string]string{"loader": "it was in the C library", "handler": "it was in a signal handler"} {
		run("no safe point in a "+habit, func(t *testing.T) {
			w := restless(t, habit)
			w.refuses(
				t,
				library,
				"no thread came to a safe point in 5s, so nothing was loaded: when one was stopped, most often "+reason,
			)
			testenv.Must(t, w.end())
		})
	}

	run("a refusal names its cause", func(t *testing.T) {
		command := exec.Command(build.Restless(), "read")
		command.Env = append(os.Environ(), "KERNELIGHT_CUPTI=/no/libcupti.so")
		startInjectee(t, command).refuses(t, library, "its KERNELIGHT_CUPTI names /no/libcupti.so, which is not there")

		bare := t.TempDir() // the driver and the runtime, with no CUPTI near them
		testenv.Must(t, os.CopyFS(bare, os.DirFS(filepath.Dir(build.Driver()))))
		command = exec.Command(build.Restless(), "read")
		command.Env = []string{"LD_LIBRARY_PATH=" + bare}
		startInjectee(
			t,
			command,
		).refuses(
			t,
			library,
			"libcupti.so.12 is not installed; run `pip install 'nvidia-cuda-cupti-cu12==12.*'`",
		)

		startInjectee(t, exec.Command("cat")).refuses(t, library, "is not a worker")

		w := restless(t, "read")
		w.refuses(
			t,
			bytes.ReplaceAll(library, []byte("\x00secure_getenv\x00"), []byte("\x00secure_getenw\x00")),
			"could not load the probe: /",
		)
		testenv.Must(t, w.command.Process.Signal(syscall.SIGSTOP))
		_, err := syscall.Wait4(w.pid, nil, syscall.WUNTRACED, nil)
		testenv.Must(t, err)
		w.refuses(t, library, "it is stopped")
		testenv.Must(t, w.command.Process.Signal(syscall.SIGCONT))
		testenv.Must(t, errors.Join(w.injectAndRecord(t.Context(), library, "launch 1", 1), w.end()))
	})
}
