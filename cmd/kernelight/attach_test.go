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

	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// recording starts a long capture in a process group of its own, as a shell
// would, and returns once kernels of both ranks are on disk.
func (s server) recording() (client *process, path string) {
	s.t.Helper()
	path = filepath.Join(s.t.TempDir(), "run.trace")
	command := exec.Command(binary, "attach", s.pid(), "-d", "1h", "-o", path)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	client = startCommand(s.t, command)
	eventually(s.t, "events are on disk", func() bool {
		reader, err := trace.Open(path)
		return err == nil && len(testenv.Events(s.t, reader, trace.Query{Kinds: []trace.Kind{trace.Step}})) > 10
	})
	return client, path
}

func checkBothRanks(t *testing.T, path string, findings ...string) reportjson.Report {
	t.Helper()
	report := reportOf(t, path)
	if len(report.Ranks) != 2 || report.Dropped != 0 || !slices.Equal(findingIDs(report), findings) {
		t.Fatalf(
			"%d ranks, %d dropped, findings %+v; want %v",
			len(report.Ranks),
			report.Dropped,
			report.Findings,
			findings,
		)
	}
	for i, rank := range report.Ranks {
		if rank.Rank != trace.Some(int64(i)) || *rank.DeviceType != "cpu" || rank.CollectiveKernelCount == 0 ||
			rank.MemcpyBytes == 0 ||
			rank.Breakdown.ComputeNS == 0 {
			t.Errorf("rank %d = %+v", i, rank)
		}
	}
	return report
}

func (s server) canBeRecordedAgain() {
	s.t.Helper()
	s.stillServes()
	client, path := s.recording()
	// A terminal sends Ctrl-C to the whole group.
	testenv.Must(s.t, syscall.Kill(-client.Process.Pid, syscall.SIGINT))
	client.exits(0, "Recording 2 worker")
	checkBothRanks(s.t, path)
}

func TestPsListsEachRank(t *testing.T) {
	s := serve(t, 2)
	var listing struct {
		Workers []struct {
			PID    int
			Ranks  map[string]int
			Engine string
			Attach []string
		}
	}
	start(t, "ps", s.pid(), "--json").exits(0).decode(&listing)
	want := []int{s.Process.Pid, children(s.Process.Pid)[0]}
	for rank, w := range listing.Workers {
		if w.PID != want[rank] || w.Ranks["tp"] != rank || w.Engine != "kernelight" ||
			!slices.Equal(w.Attach, []string{"recorder"}) {
			t.Errorf("worker %d = %+v", rank, w)
		}
	}
	if table := start(
		t,
		"ps",
	).exits(
		0,
	).stdout.String(); len(listing.Workers) != 2 ||
		!strings.Contains(table, " "+strconv.Itoa(want[1])+" ") {
		t.Errorf("listed %+v, and without a pid:\n%s", listing, table)
	}
}

func TestACaptureHoldsExactlyTheWorkDone(t *testing.T) {
	s := serve(t, 2)
	path := filepath.Join(t.TempDir(), "run.trace")
	client := start(t, "attach", s.pid(), "-d", "1h", "-o", path)
	eventually(t, "recording begins", func() bool { return strings.Contains(client.stderr.String(), "Recording") })
	// Three steps: a prefill of five tokens, and two decodes.
	s.complete(t.Context(), `{"prompt": "abcd", "max_tokens": 3}`)
	eventually(t, "the last events are on disk", func() bool {
		kinds := []trace.Kind{trace.Step, trace.Request, trace.Counter}
		events := testenv.Events(t, testenv.Open(t, path), trace.Query{Kinds: kinds, Columns: trace.ColumnAttributes})
		isSampled := func(e trace.Event) bool { return e.Kind == trace.Counter && e.Attributes != "" }
		return len(slices.DeleteFunc(events, isSampled)) == 2*3+1+4*3
	})
	testenv.Must(t, client.Process.Signal(syscall.SIGTERM))
	client.exits(0)

	const layers, tokens, hidden = 4, 7, 192
	if follower := checkBothRanks(t, path).Ranks[1]; follower.CollectiveKernelCount != 3*2*layers ||
		follower.MemcpyBytes != tokens*layers*hidden*4 {
		t.Errorf("rank 1 = %+v", follower)
	}
	var phases []string
	for _, e := range testenv.Events(t, testenv.Open(t, path), trace.Query{Kinds: []trace.Kind{trace.Step}, Workers: []int32{1}, Columns: trace.AllColumns}) {
		var step struct{ Phase string }
		testenv.Must(t, json.Unmarshal([]byte(e.Attributes), &step))
		phases = append(phases, step.Phase)
	}
	folded := start(t, "export", path, "--format", "folded").exits(0).stdout.String()
	if !slices.Equal(phases, []string{"prefill", "decode", "decode"}) ||
		!strings.Contains(folded, "rank 1;prefill;mlp;down_proj;gemm_down ") ||
		strings.Contains(folded, "(no ") {
		t.Errorf("phases %v, stacks:\n%s", phases, folded)
	}
}

func TestTheWorkerOutlivesAKilledClient(t *testing.T) {
	s := serve(t, 2).load()
	client, path := s.recording()
	agent := children(client.Process.Pid)[0]
	testenv.Must(t, client.Process.Kill())
	eventually(t, "the agent exits", func() bool { return !running(agent) })
	checkBothRanks(t, path, "unfinished-capture")
	s.canBeRecordedAgain()
}

func TestTheWorkerOutlivesAKilledAgent(t *testing.T) {
	s := serve(t, 2).load()
	client, path := s.recording()
	testenv.Must(t, syscall.Kill(children(client.Process.Pid)[0], syscall.SIGKILL))
	client.exits(1, "lost the agent: it ended (signal: killed)", path)
	checkBothRanks(t, path, "capture-cut-short")
	s.canBeRecordedAgain()
}

func TestTheWorkerOutlivesAFullDisk(t *testing.T) {
	s := serve(t, 2).load()
	path := filepath.Join(t.TempDir(), "run.trace")
	withSmallDisk(t, "attach", s.pid(), "-d", "1h", "-o", path).exits(1, "cannot write "+path)
	if _, err := os.Stat(
		path,
	); err == nil &&
		!slices.Equal(findingIDs(reportOf(t, path)), []string{"unfinished-capture"}) {
		t.Error("the trace looks whole")
	}
	s.canBeRecordedAgain()
}

func TestAWorkerThatDiesLeavesWhatItSent(t *testing.T) {
	s := serve(t, 2).load()
	client, path := s.recording()
	victim := children(s.Process.Pid)[0]
	testenv.Must(t, syscall.Kill(victim, syscall.SIGKILL))
	client.exits(0, "lost pid "+strconv.Itoa(victim)+" (rank 1)", "it died")
	checkBothRanks(t, path, "worker-lost")
}

func TestAFrozenWorkerCannotHoldUpACapture(t *testing.T) {
	s := serve(t, 2).load()
	client, path := s.recording()
	testenv.Must(t, syscall.Kill(children(s.Process.Pid)[0], syscall.SIGSTOP))
	client.interrupt().exits(0, "does not answer")
	checkBothRanks(t, path, "worker-lost")
}

func TestAttachingToNoWorkerSaysWhyAndKeepsTheOldTrace(t *testing.T) {
	output := testenv.WriteFile(t, t.TempDir(), "run.trace", []byte("precious"))
	bystander := startCommand(t, exec.Command("sleep", "600"))
	start(t, "attach", bystander.pid(), "-o", output).exits(1, "--force")
	start(t, "attach", bystander.pid(), "-o", output, "--force").exits(1, "process "+bystander.pid()+" is not a worker")
	start(t, "attach", "2147483647", "-o", output, "--force").exits(1, "there is no process")
	if content, _ := os.ReadFile(output); string(content) != "precious" || len(namesIn(t, filepath.Dir(output))) != 1 {
		t.Errorf("the folder holds %v", namesIn(t, filepath.Dir(output)))
	}
}

func asUser(t *testing.T, uid uint32, args ...string) *process {
	t.Helper()
	command := exec.Command(binary, args...)
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	command.Dir = "/"
	return startCommand(t, command)
}

func TestOnlyTheWorkersUserOrRootMayAttach(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, to run as other users")
	}
	const owner, stranger = 61001, 61002
	folder := filepath.Join(filepath.Dir(binary), "open-to-all")
	testenv.Must(t, os.MkdirAll(folder, 0o777))
	testenv.Must(t, os.Chmod(folder, 0o777))
	engine := asUser(t, owner, "serve", "--port", "0").ready()

	for uid, status := range map[uint32]int{0: 0, owner: 0, stranger: 1} {
		path := filepath.Join(folder, engine.pid()+"-"+strconv.Itoa(int(uid)))
		client := asUser(t, uid, "attach", engine.pid(), "-d", "50ms", "-o", path).exits(status)
		listing := asUser(t, uid, "ps", engine.pid()).exits(0)
		for _, text := range []string{client.stderr.String(), listing.stdout.String()} {
			if strings.Contains(text, "only its own user (uid 61001) or root") != (uid == stranger) {
				t.Errorf("uid %d was told: %s", uid, text)
			}
		}
	}
}

func TestTheDemo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "demo.trace")
	demo := start(t, "demo", "-o", path).exits(0)
	for _, want := range []string{"2 workers on CPU", "all_reduce", "Try next", "export " + path} {
		if !strings.Contains(demo.stdout.String(), want) {
			t.Errorf("the demo's output lacks %q:\n%s", want, &demo.stdout)
		}
	}
	for _, rank := range checkBothRanks(t, path).Ranks {
		if running(int(rank.PID.Or(0))) {
			t.Errorf("%s outlived the demo", rank.Label)
		}
	}
	if table := checkFlameGraphs(t, path); !strings.Contains(table, "gemm_gate_up") {
		t.Errorf("pprof says:\n%s", table)
	}
}

func TestAKilledDemoLeavesNoProcess(t *testing.T) {
	demo := start(t, "demo", "-d", "1h", "-o", filepath.Join(t.TempDir(), "demo.trace"))
	eventually(t, "recording begins", func() bool { return strings.Contains(demo.stderr.String(), "Recording") })
	family := children(demo.Process.Pid)
	for _, child := range family {
		family = append(family, children(child)...)
	}
	testenv.Must(t, demo.Process.Kill())
	eventually(
		t,
		"the agent and both ranks exit",
		func() bool { return len(family) == 3 && !slices.ContainsFunc(family, running) },
	)
}
