package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestSGLangsRanksAreCollectedWithTheirReferenceFigures(t *testing.T) {
	set := testenv.Shared(t, "traces/dlrm-8rank")
	sources, _ := filepath.Glob(filepath.Join(set, "*.gz"))
	m := (&mockEngine{t: t, kind: "sglang", sources: sources, key: "hunter2"}).serve()
	refused, _ := m.attach("10ms")
	refused.exits(1, "401", "KERNELIGHT_API_KEY")

	t.Setenv("KERNELIGHT_API_KEY", m.key)
	m.url += "/v1/"
	client, path := m.attach("10ms", "--set", "role=decode")
	if said := client.exits(
		0,
	).stderr.String(); !strings.HasPrefix(said, "warning: the engine pauses") ||
		strings.Contains(said, m.key) {
		t.Error(said)
	}
	var got referenceSet
	analysis := start(t, "analyze", path, "--json").exits(0)
	analysis.decode(&got)
	if analysis.stderr.String() != "" {
		t.Error(&analysis.stderr)
	}
	want := readReference(t, filepath.Join(set, "expected.json"))
	for rank, fields := range want.Ranks {
		number := json.Number(fmt.Sprint(rank))
		fields["file"], fields["engine"], fields["role"] = fmt.Sprintf(
			"1767.5-TP-%d-EP-%[1]d.trace.json.gz",
			rank,
		), "sglang", "decode"
		fields["ranks"] = map[string]any{"tp": number, "ep": number}
	}
	compareRanks(t, got, want)
	if state := m.state(); state != "1 1 false" || !strings.Contains(m.startBody, `"with_stack":false`) {
		t.Errorf("state %s after %s", state, m.startBody)
	}
	if _, err := os.Stat(m.folder); err == nil {
		t.Errorf("%s was left behind", m.folder)
	}
}

func TestVLLMsFolderIsFoundAndOnlyItsNewRankFilesTaken(t *testing.T) {
	source := testenv.Shared(t, "traces/vllm-b200-tp8-rank0/eager_trace.json.gz")
	m := (&mockEngine{t: t, kind: "vllm", sources: []string{source}, folder: t.TempDir()}).serve()
	unfound, _ := m.attach("10ms")
	unfound.exits(1, "--profile-dir", "--profiler-config.profiler=torch")

	launcher := exec.Command("bash", "-c", "read", "--port", m.port(),
		"--profiler-config", fmt.Sprintf(`{"profiler": "torch", "torch_profiler_dir": %q}`, filepath.Base(m.folder)))
	launcher.Args[0], launcher.Dir = "vllm", filepath.Dir(m.folder)
	startGPUWorker(t, launcher)
	want := reportOf(t, source).Ranks[0]
	for range 2 {
		client, path := m.attach("10ms")
		client.exits(0, "only 1 of the engine's 8 ranks")
		if report := reportOf(
			t,
			path,
		); len(report.Ranks) != 1 || report.Ranks[0].Breakdown != want.Breakdown ||
			!reflect.DeepEqual(report.Ranks[0].TopKernels, want.TopKernels) {
			t.Errorf("report = %+v", report)
		}
		if !strings.Contains(foldedOf(t, path), "rank 0;prefill;") {
			t.Error("the stacks did not survive")
		}
	}
	if state := m.state(); state != "2 2 false" || m.startBody != "" || len(namesIn(t, m.folder)) != 4 {
		t.Errorf("state %s after %q, leaving %v", state, m.startBody, namesIn(t, m.folder))
	}
}

func TestAscendsFoldersAreCollectedAndParsedIfTheyAreRaw(t *testing.T) {
	set := testenv.Shared(t, "traces/ascend-2rank")
	m := &mockEngine{t: t, kind: "vllm", folder: t.TempDir()}
	testenv.Must(
		t,
		os.CopyFS(filepath.Join(m.folder, "earlier_ascend_pt"), os.DirFS(filepath.Join(set, "rank1_ascend_pt"))),
	)
	m.folders = func(into string) {
		testenv.WriteFile(t, into, "dp0_pp0_tp1_rank1_2026_ascend_pt/FRAMEWORK/torch.op_range", []byte("\x00raw"))
		testenv.Must(
			t,
			os.CopyFS(
				filepath.Join(into, "dp0_pp0_tp0_rank0_2026_ascend_pt"),
				os.DirFS(filepath.Join(set, "rank0_ascend_pt")),
			),
		)
	}
	tools := t.TempDir()
	python := fmt.Sprintf(
		"#!/bin/sh\ncase $2 in *torch_npu*) cp -r --no-preserve=mode %q/. \"$3\";; esac",
		filepath.Join(set, "rank1_ascend_pt"),
	)
	testenv.Must(t, os.WriteFile(filepath.Join(tools, "python3"), []byte(python), 0o777))
	t.Setenv("PATH", tools+":"+os.Getenv("PATH"))

	client, path := m.serve().attach("10ms", "--profile-dir", m.folder)
	client.exits(0)
	got, want := reportOf(t, path).Ranks, reportOf(t, set).Ranks
	if len(got) != 2 || got[0].Breakdown != want[0].Breakdown || got[1].Breakdown != want[1].Breakdown ||
		got[1].Rank != want[1].Rank ||
		got[1].Ranks["tp"] != 1 {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAnEngineWithoutTheRoutesGetsItsFlags(t *testing.T) {
	client, path := (&mockEngine{t: t, kind: "vllm", noRoute: true}).serve().attach(
		"10ms",
		"--profile-dir",
		t.TempDir(),
	)
	client.exits(1, "--profiler-config.profiler=torch --profiler-config.torch_profiler_dir=", "VLLM_TORCH_PROFILER_DIR")
	if left := namesIn(t, filepath.Dir(path)); left != nil {
		t.Errorf("left behind: %v", left)
	}
}

func TestAnotherServerIsNotTakenForVLLM(t *testing.T) {
	t.Parallel()
	p := start(
		t,
		"attach",
		"--engine-url",
		serve(t, 1).url,
		"-o",
		filepath.Join(t.TempDir(), "run.trace"),
	).exits(
		1,
		"does not say that it is vLLM or SGLang",
	)
	if strings.Contains(p.stderr.String(), "pauses serving") {
		t.Error(&p.stderr)
	}
}

func TestAStartWhoseAnswerIsLostIsStopped(t *testing.T) {
	m := (&mockEngine{t: t, kind: "sglang", proxied: true}).serve()
	client, _ := m.attach("1h")
	client.exits(1, "504")
	if m.state() != "1 1 false" {
		t.Errorf("state = %s", m.state())
	}
}

func TestWhatWasStartedIsAlwaysStoppedAndNothingElse(t *testing.T) {
	for name, c := range map[string]struct {
		end    func(client *process) error
		status int
	}{
		"Ctrl-C":          {func(client *process) error { return client.Process.Signal(syscall.SIGINT) }, 0},
		"a killed client": {func(client *process) error { return client.Process.Kill() }, -1},
		"a killed agent":  {func(client *process) error { return syscall.Kill(children(client.Process.Pid)[0], syscall.SIGKILL) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			m := (&mockEngine{t: t, kind: "sglang", sources: []string{modern}}).serve()
			client, path := m.attach("1h", "--max-profile-time", "0")
			client.waitFor("Recording through")
			second, _ := m.attach("10ms")
			second.exits(1, "another `kernelight attach --engine-url`")
			if m.state() != "1 0 true" {
				t.Fatalf("a refused attach left the state %s", m.state())
			}
			testenv.Must(t, c.end(client))
			client.exits(c.status)
			eventually(t, "the profiler is stopped", func() bool { return m.state() == "1 1 false" })
			testenv.Must(t, collector.Engine{URL: m.url}.StopProfile(t.Context())) // as a second agent would
			if m.state() != "1 1 false" {
				t.Errorf("it was stopped twice: %s", m.state())
			}
			if c.status == 0 &&
				(!slices.Equal(findingIDs(reportOf(t, path)), []string{"missing-ranks"}) || len(namesIn(t, m.folder)) != 1) {
				t.Errorf("report = %+v", reportOf(t, path))
			}
		})
	}
}
