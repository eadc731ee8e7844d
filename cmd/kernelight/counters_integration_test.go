//go:build integration

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/rdma"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// buildWithNVML returns a directory that has kernelight, kernelight-nvml and a stand-in for NVIDIA's library.
var buildWithNVML = sync.OnceValues(func() (string, error) {
	directory := filepath.Join(filepath.Dir(binary), "with-nvml")
	withCgo := func(verb string, args ...string) (string, error) {
		command := testenv.GoCommand(verb, args...)
		command.Env = append(command.Env, "CGO_ENABLED=1")
		return lab.Output(command)
	}
	headers, err := withCgo("list", "-m", "-f", "{{.Dir}}/pkg/nvml", "github.com/NVIDIA/go-nvml")
	err = errors.Join(err, os.Mkdir(directory, 0o755), os.Link(binary, filepath.Join(directory, "kernelight")))
	if err != nil {
		return "", err
	}
	_, buildErr := withCgo("build", "-ldflags=-s -w", "-o", directory,
		"github.com/kernelight/kernelight/cmd/kernelight-nvml")
	library := filepath.Join(directory, "libnvidia-ml.so.1")
	source := testenv.Fixture("nvml/standin.c")
	_, compileErr := lab.Output(
		exec.Command("cc", "-Wall", "-Werror", "-shared", "-fPIC", "-I"+headers, "-o", library, source),
	)
	return directory, errors.Join(buildErr, compileErr)
})

// startWithNVML starts a kernelight that finds the stand-in for NVML, with one more variable in its environment.
func startWithNVML(t *testing.T, variable string, args ...string) *process {
	t.Helper()
	directory, err := buildWithNVML()
	testenv.Must(t, err)
	command := exec.Command(filepath.Join(directory, "kernelight"), args...)
	command.Env = append(os.Environ(), "LD_LIBRARY_PATH="+directory, variable)
	return startCommand(t, command)
}

// hasCounterNote reports whether a trace has a note on missing counters that contains the phrase.
func hasCounterNote(reader *trace.Reader, phrase string) bool {
	return slices.ContainsFunc(reader.Warnings(), func(w trace.Warning) bool {
		return w.ID == counter.MissingID && strings.Contains(w.Message, phrase)
	})
}

func TestAGPUsCountersLieBesideItsKernels(t *testing.T) {
	t.Parallel()
	w := startProbedWorker(t, standinBuild(t, cuda13, noSanitizer))
	host := rdma.Host(t.TempDir())
	testenv.Must(t, errors.Join(host.WriteRails(), host.AddGPU("0000:3b:00.0", 2)))
	path := newTracePath(t)
	client := startWithNVML(t, "LD_BIND_NOW=1", "attach", w.pid(), "-d", "1h", "-o", path, "--sysfs", string(host))
	waitForEvent(t, path, "gpu0_power_watts")
	waitForEvent(t, path, "gpu1_power_watts")
	w.do("step 1")
	client.interrupt().wantExit(0)
	wantPhrases(t, "the output", client.stdout.String(), "1 worker,")

	report := analyzeTrace(t, path)
	hot := report.GPUs[1]
	wantEqual(t, "ranks", len(report.Ranks), 1)
	wantEqual(t, "SM clock", *hot.SMClockHertz, 1.2e9)
	wantEqual(t, "power", *hot.PowerWatts, 412.5)
	wantEqual(t, "SM activity without GPM", hot.SMActivity, nil)
	wantEqual(t, "socket", hot.Socket, trace.Some(1))
	wantEqual(t, "NUMA node of the GPU that sysfs lacks", report.GPUs[0].NUMANode, trace.Optional{})
	wantPhrases(t, "the findings", fmt.Sprint(report.Findings), "is throttled by heat")
	for _, e := range eventsOf(t, path, trace.Counter) {
		if strings.HasPrefix(e.Name, "gpu1_") != (e.Worker == report.Ranks[0].Worker) {
			t.Fatalf("%s is on worker %d; only GPU 1's counters belong on the recorded worker", e.Name, e.Worker)
		}
	}
}

func TestABrokenDriverCostsOnlyItsCounters(t *testing.T) {
	t.Parallel()
	s := serve(t, 1)
	host := startRails(t, t.TempDir(), rdma.Skewed(0)[:1])
	testenv.Must(t, host.AddGPU("0000:3b:00.0", 0))
	notes := map[string]string{"STANDIN_NVML=crash": "GPU counters broke off: kernelight-nvml ended (signal: killed)"}
	if _, err := os.Stat("/dev/nvidiactl"); err != nil { // A machine with a GPU would find the real library.
		notes["LD_LIBRARY_PATH="] = "there is no libnvidia-ml.so.1"
	}
	for variable, note := range notes {
		path := newTracePath(t)
		client := startWithNVML(t, variable,
			"attach", s.pid(), "-d", "1h", "-o", path, "--sysfs", string(host), "--fail-on", "warning")
		waitForTrace(t, path, note, func(reader *trace.Reader) bool { return hasCounterNote(reader, note) })
		waitForEvent(t, path, "cached_tokens_total") // Only /metrics has that counter.
		s.wantStillServing()
		client.interrupt().wantExit(0, "note: ")
		report := analyzeTrace(t, path)
		if report.Ranks[0].KernelCount == 0 {
			t.Errorf("%s: the trace has no kernels", variable)
		}
		wantEqual(t, "rails", len(report.Rails), 1)
		wantEqual(t, "the engine's address", *report.Engines[0].Address, strings.TrimPrefix(s.url, "http://"))
	}
}

func TestCountersComeFromHostsBehindSSH(t *testing.T) {
	s := newTestLab(t)
	s.startHost("n41", lab.HostOptions{})
	s.startHost("n42", lab.HostOptions{})
	host := startRails(t, s.Path("sys"), rdma.Skewed(0))
	var report reportjson.RailReport
	rails := s.start("rails", "--ssh", "n[41-42]", "--sysfs", string(host), "-d", "1s", "--json")
	rails.wantExit(0).decodeStdout(&report)
	if len(report.Rails) != 16 {
		t.Fatalf("got %d rails, want 16", len(report.Rails))
	}
	wantEqual(t, "rail 13's host", *report.Rails[13].Host, "n42")
	wantEqual(t, "rail 13's lifetime ratio", *report.Rails[13].LifetimeRatio, 1.35)
	wantPhrases(t, "the findings", railFindings(report), "1 more like it")

	// Only kernelight-nvml can say what is wrong with the driver, so it must have been sent along with the agent.
	directory, err := buildWithNVML()
	testenv.Must(t, errors.Join(err, host.AddGPU("0000:3b:00.0", 0)))
	besideClient := filepath.Join(filepath.Dir(s.staticBinary), "kernelight-nvml")
	testenv.Must(t, os.Link(filepath.Join(directory, "kernelight-nvml"), besideClient))
	defer os.Remove(besideClient)
	s.startEngineOn("n41")
	path := newTracePath(t)
	client := s.start("attach", "--ssh", "n41", "--sysfs", string(host), "-d", "1h", "-o", path)
	waitForTrace(t, path, "a reading or an error from NVML", func(reader *trace.Reader) bool {
		return hasCounterNote(reader, "GPU counters") ||
			len(reader.Workers()) > 0 && len(analyzeTrace(t, path).GPUs) > 0
	})
	if stderr := client.interrupt().wantExit(0).stderr.String(); strings.Contains(stderr, "kernelight-nvml") {
		t.Errorf("kernelight-nvml did not run on the remote host:\n%s", stderr)
	}
}
