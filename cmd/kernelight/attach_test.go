package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// startRecording starts a long capture in a process group of its own, as a shell would.
// It adds the variables to the client's environment, and returns once the trace on disk has more than ten steps.
func (s server) startRecording(variables ...string) (client *process, path string) {
	s.t.Helper()
	path = filepath.Join(s.t.TempDir(), "run.trace")
	command := exec.Command(binary, "attach", s.pid(), "-d", "1h", "-o", path)
	command.Env = append(os.Environ(), variables...)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	client = startCommand(s.t, command)
	waitUntil(s.t, "events are on disk", func() bool {
		time.Sleep(100 * time.Millisecond) // The trace changes only once a second, and reading it is costly.
		reader, err := trace.Open(path)
		if err != nil {
			return false
		}
		defer reader.Close()
		return len(testenv.Events(s.t, reader, trace.Query{Kinds: []trace.Kind{trace.Step}})) > 10
	})
	return client, path
}

// checkBothRanks wants a trace of our engine to hold the work of two ranks, with no event dropped.
// The findings on what the trace lacks must be exactly the given ones. It returns the trace's report.
func checkBothRanks(t *testing.T, path string, findings ...string) reportjson.Report {
	t.Helper()
	report := analyzeCompleteness(t, path)
	if len(report.Ranks) != 2 {
		t.Fatalf("got %d ranks, want 2; the findings are %+v", len(report.Ranks), report.Findings)
	}
	if !slices.Equal(findingIDs(report), findings) {
		t.Fatalf("got the findings %+v, want %v", report.Findings, findings)
	}
	wantFigure(t, "dropped events", report.Dropped, 0)
	for i, rank := range report.Ranks {
		wantFigure(t, rank.Label+": rank", rank.Rank, trace.Some(int64(i)))
		wantFigure(t, rank.Label+": device type", *rank.DeviceType, "cpu")
		wantFigure(t, rank.Label+": has collectives", rank.CollectiveKernelCount > 0, true)
		wantFigure(t, rank.Label+": has copies", rank.MemcpyBytes > 0, true)
		wantFigure(t, rank.Label+": has compute time", rank.Breakdown.ComputeNS > 0, true)
	}
	return report
}

// wantRecordableAgain wants the engine to be unharmed: it serves, and a new capture of it is whole.
func (s server) wantRecordableAgain() {
	s.t.Helper()
	s.wantStillServing()
	client, path := s.startRecording()
	// A terminal sends Ctrl-C to the whole process group.
	testenv.Must(s.t, syscall.Kill(-client.Process.Pid, syscall.SIGINT))
	client.wantExit(0, "Recording 2 worker")
	checkBothRanks(s.t, path)
}

func TestPsListsEachRank(t *testing.T) {
	t.Parallel()
	s := serve(t, 2)
	var listing struct {
		Workers []struct {
			PID    int
			Ranks  map[string]int
			Engine string
			Attach []string
		}
	}
	start(t, "ps", s.pid(), "--json").wantExit(0).decodeStdout(&listing)
	if len(listing.Workers) != 2 {
		t.Fatalf("got %+v, want two workers", listing.Workers)
	}
	pids := []int{s.Process.Pid, childPIDs(s.Process.Pid)[0]}
	for rank, worker := range listing.Workers {
		wantFigure(t, "pid", worker.PID, pids[rank])
		wantFigure(t, "tensor-parallel rank", worker.Ranks["tp"], rank)
		wantFigure(t, "engine", worker.Engine, "kernelight")
		wantFigure(t, "ways to attach", strings.Join(worker.Attach, ","), "recorder")
	}
	wantPhrases(t, "the table of all workers", stdoutOf(t, "ps"), " "+strconv.Itoa(pids[1])+" ")
}

func TestACaptureHoldsExactlyTheWorkDone(t *testing.T) {
	t.Parallel()
	s := serve(t, 2)
	path := filepath.Join(t.TempDir(), "run.trace")
	client := start(t, "attach", s.pid(), "-d", "1h", "-o", path)
	client.waitForStderr("Recording")
	// This request takes three steps: a prefill of five tokens, and two decodes.
	const ranks, steps, countersPerStep = 2, 3, 4
	s.complete(t.Context(), `{"prompt": "abcd", "max_tokens": 3}`)
	waitUntil(t, "the last events are on disk", func() bool {
		kinds := []trace.Kind{trace.Step, trace.Request, trace.Counter}
		events := testenv.Events(t, testenv.Open(t, path), trace.Query{Kinds: kinds, Columns: trace.ColumnAttributes})
		isSampled := func(e trace.Event) bool { return e.Kind == trace.Counter && e.Attributes != "" }
		return len(slices.DeleteFunc(events, isSampled)) == ranks*steps+1+countersPerStep*steps
	})
	testenv.Must(t, client.Process.Signal(syscall.SIGTERM))
	client.wantExit(0)

	const layers, tokens, hiddenSize, bytesPerValue = 4, 7, 192, 4
	follower := checkBothRanks(t, path).Ranks[1]
	wantFigure(t, "rank 1's collectives", follower.CollectiveKernelCount, steps*2*layers)
	wantFigure(t, "rank 1's copied bytes", follower.MemcpyBytes, tokens*layers*hiddenSize*bytesPerValue)

	var phases []string
	query := trace.Query{Kinds: []trace.Kind{trace.Step}, Workers: []int32{1}, Columns: trace.AllColumns}
	for _, event := range testenv.Events(t, testenv.Open(t, path), query) {
		var step struct{ Phase string }
		testenv.Must(t, json.Unmarshal([]byte(event.Attributes), &step))
		phases = append(phases, step.Phase)
	}
	wantFigure(t, "phases", strings.Join(phases, " "), "prefill decode decode")
	folded := stdoutOf(t, "export", path, "--format", "folded")
	wantPhrases(t, "the folded stacks", folded, "rank 1;prefill;mlp;down_proj;gemm_down ")
	if strings.Contains(folded, "(no ") {
		t.Errorf("got these stacks, want every kernel under a step and an operator:\n%s", folded)
	}
}

func TestTheWorkerOutlivesAKilledClient(t *testing.T) {
	t.Parallel()
	s := serve(t, 2).startLoad()
	client, path := s.startRecording()
	agent := childPIDs(client.Process.Pid)[0]
	testenv.Must(t, client.Process.Kill())
	waitUntil(t, "the agent exits", func() bool { return !isRunning(agent) })
	checkBothRanks(t, path, "unfinished-capture")
	s.wantRecordableAgain()
}

func TestTheWorkerOutlivesAKilledAgent(t *testing.T) {
	t.Parallel()
	s := serve(t, 2).startLoad()
	client, path := s.startRecording()
	testenv.Must(t, syscall.Kill(childPIDs(client.Process.Pid)[0], syscall.SIGKILL))
	client.wantExit(1, "lost the agent: it ended (signal: killed)", path)
	checkBothRanks(t, path, "capture-cut-short")
	s.wantRecordableAgain()
}

func TestTheWorkerOutlivesAFullDisk(t *testing.T) {
	t.Parallel()
	s := serve(t, 2).startLoad()
	path := filepath.Join(t.TempDir(), "run.trace")
	withSmallDisk(t, "attach", s.pid(), "-d", "1h", "-o", path).wantExit(1, "cannot write "+path)
	if _, err := os.Stat(path); err == nil { // The disk may have filled before any trace was there.
		wantFigure(t, "findings", strings.Join(findingIDs(analyzeCompleteness(t, path)), " "), "unfinished-capture")
	}
	s.wantRecordableAgain()
}

func TestAWorkerThatDiesLeavesWhatItSent(t *testing.T) {
	t.Parallel()
	s := serve(t, 2).startLoad()
	client, path := s.startRecording()
	victim := childPIDs(s.Process.Pid)[0]
	testenv.Must(t, syscall.Kill(victim, syscall.SIGKILL))
	client.wantExit(0, "lost pid "+strconv.Itoa(victim)+" (rank 1)", "it died")
	checkBothRanks(t, path, "worker-lost")
}

func TestAFrozenWorkerCannotHoldUpACapture(t *testing.T) {
	t.Parallel()
	s := serve(t, 2).startLoad()
	// The usual 300 ms would not outlast a pause of the agent. The client still gives up after 2.5 s in all, so an
	// agent that ignored the interrupt and waited its normal 3 s for the worker would fail this test.
	client, path := s.startRecording("LAB_LOST_WORKER_REPORT_TIME=1300ms")
	freezeProcess(t, childPIDs(s.Process.Pid)[0])
	client.interrupt().wantExit(0, "does not answer")
	checkBothRanks(t, path, "worker-lost")
}

func TestAttachingToNoWorkerSaysWhyAndKeepsTheOldTrace(t *testing.T) {
	t.Parallel()
	output := testenv.WriteFile(t, t.TempDir(), "run.trace", []byte("precious"))
	bystander := startCommand(t, exec.Command("sleep", "600"))
	start(t, "attach", bystander.pid(), "-o", output).wantExit(1, "--force")
	forced := start(t, "attach", bystander.pid(), "-o", output, "--force")
	forced.wantExit(1, "process "+bystander.pid()+" is not a worker")
	start(t, "attach", "2147483647", "-o", output, "--force").wantExit(1, "there is no process")
	content, err := os.ReadFile(output)
	testenv.Must(t, err)
	wantFigure(t, "the old output", string(content), "precious")
	wantFigure(t, "the directory's entries", strings.Join(listDirectory(t, filepath.Dir(output)), " "), "run.trace")
}

// startAsUser starts kernelight as another user, which only root can do.
func startAsUser(t *testing.T, uid uint32, args ...string) *process {
	t.Helper()
	command := exec.Command(binary, args...)
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	command.Dir = "/"
	return startCommand(t, command)
}

func TestAKilledDemoLeavesNoProcess(t *testing.T) {
	t.Parallel()
	demo := start(t, "demo", "-d", "1h", "-o", filepath.Join(t.TempDir(), "demo.trace"))
	demo.waitForStderr("Recording")
	family := childPIDs(demo.Process.Pid)
	for _, child := range family {
		family = append(family, childPIDs(child)...)
	}
	if len(family) != 3 {
		t.Fatalf("the demo started the processes %v, want an agent and two ranks", family)
	}
	testenv.Must(t, demo.Process.Kill())
	waitUntil(t, "the agent and both ranks exit", func() bool { return !slices.ContainsFunc(family, isRunning) })
}
