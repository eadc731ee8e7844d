package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

const (
	outOfMemory = "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
	lostPeer    = "[rank0]: RuntimeError: [pair.cc:534] Connection closed by peer [127.0.0.2]:4431"
	licenceRule = `id: licence
summary: no licence
signs: [{any: [licence has run out]}]
advice: Renew it.
examples: [ERROR licence has run out]
`
)

// wantRootCause checks that the JSON of diagnose has the given root cause, and returns its first line of evidence.
func (p *process) wantRootCause(cause string) finding.Evidence {
	p.t.Helper()
	var diagnosis analyze.Diagnosis
	p.decodeStdout(&diagnosis)
	if diagnosis.RootCause == nil || diagnosis.RootCause.ID != cause {
		p.t.Fatalf("got %s, want the root cause %s", &p.stdout, cause)
	}
	return diagnosis.RootCause.Evidence[0]
}

func TestDiagnoseReadsDirectoriesAndStandardInputTogether(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	compressed := testenv.Gzip(t, "loading\n"+outOfMemory+"\n")
	causeLog := testenv.WriteFile(t, directory, "n42/server.log.1.gz", []byte(compressed))
	coreDump := bytes.Repeat([]byte("\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00"), 500)
	core := testenv.WriteFile(t, directory, "core", coreDump)
	testenv.WriteFile(t, directory, "notes.md", []byte("OSError: [Errno 98] Address already in use\n"))

	command := exec.Command(binary, "diagnose", "-", directory, "--json", "--fail-on", "error")
	command.Stdin = strings.NewReader(lostPeer + "\n")
	p := startCommand(t, command).wantExit(3)
	if line := p.wantRootCause("gpu-oom"); line.File != causeLog || line.Line != 2 {
		t.Errorf("got the cause at %s:%d, want %s:2", line.File, line.Line, causeLog)
	}
	wantPhrases(t, "the diagnosis", p.stdout.String(), `"stdin"`)
	if strings.Contains(p.stdout.String(), "port-in-use") {
		t.Errorf("got %s, want nothing from notes.md", &p.stdout)
	}
	start(t, "diagnose", core).wantExit(1, core, "binary")
	start(t, "diagnose", filepath.Join(directory, "absent")).wantExit(1, "absent: no such file")
	start(t, "diagnose", t.TempDir()).wantExit(1, "holds no log")
	start(t, "diagnose").wantExit(2, "name at least one log")
}

func TestDiagnoseTakesAUsersRules(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	log := testenv.WriteFile(t, directory, "server.log", []byte("ERROR the licence has run out\n"))
	rules := testenv.WriteFile(t, directory, "rules.yaml", []byte(licenceRule))
	start(t, "diagnose", log, "--rules", rules, "--json").wantExit(0).wantRootCause("licence")
	wantPhrases(t, "the diagnosis without the rule", stdoutOf(t, "diagnose", log), "unknown")
	start(t, "diagnose", log, "--rules", log).wantExit(1, log)
}

func TestAnalyzePutsALogsCauseOnTheTimeline(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	path := filepath.Join(directory, "run.trace")
	writer, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	writer.SetWorker(trace.Worker{ID: 7, Rank: trace.Some(1)})
	began := time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)
	kernel := trace.Event{Kind: trace.Kernel, Name: "gemm", Worker: 7, Start: began.UnixNano(), Duration: 9e9}
	testenv.Must(t, writer.Write(testenv.Batch(kernel)))
	testenv.Must(t, writer.Close())
	peerLog := testenv.WriteFile(t, directory, "a.log", []byte("2026-03-02T09:00:05Z "+lostPeer+"\n"))
	causeLog := testenv.WriteFile(t, directory, "b.log", []byte("2026-03-02T09:00:04.5Z "+outOfMemory+"\n"))

	for _, args := range [][]string{{path, "--logs", peerLog, causeLog}, {"--logs", peerLog, causeLog, path}} {
		first := analyzeTrace(t, args...).Findings[0]
		if first.ID != "gpu-oom" {
			t.Fatalf("%q: got the first finding %s, want gpu-oom", args, first.ID)
		}
		if got := trace.OptionalFrom(first.Evidence[0].TraceOffsetNS); got != trace.Some(4.5e9) {
			t.Errorf("%q: got the offset %v ns, want 4.5 s", args, got)
		}
		if got := trace.OptionalFrom(first.Evidence[0].Worker); got != trace.Some(7) {
			t.Errorf("%q: got the worker %v, want 7", args, got)
		}
	}
	if text := stdoutOf(t, "analyze", path, "--logs", causeLog); !strings.HasPrefix(text, "Root cause: gpu-oom") {
		t.Errorf("got\n%s\nwant it to begin with the root cause", text)
	}
	start(t, "analyze", causeLog).wantExit(1, "kernelight diagnose "+causeLog)
}

func TestAUsersRulesApplyToATracesOwnLogs(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	path := filepath.Join(directory, "run.trace")
	rules := testenv.WriteFile(t, directory, "rules.yaml", []byte(licenceRule))
	start(t, "import", modern, "-o", path).wantExit(0)
	for _, command := range [][]string{{"analyze", path, "--rules"}, {"export", path, "--format", "html", "--rules"}} {
		testenv.Must(t, os.RemoveAll(filepath.Join(path, "logs")))
		start(t, append(command, rules)...).wantExit(1, "--rules goes with --logs")
		log := testenv.WriteFile(t, path, "logs/server.log", []byte("ERROR the licence has run out\n"))
		wantPhrases(t, "the output of "+command[0], stdoutOf(t, append(command, rules)...), "Renew it.")
		start(t, append(command, log)...).wantExit(1, log)
	}
}

func TestBenchDiagnosesItsFailedReplies(t *testing.T) {
	t.Parallel()
	s := start(t, "serve", "--port", "0", "--e2e-timeout", "50ms").waitUntilServing()
	p := start(t, "bench", s.url, "--json", "-n", "2", "--input-tokens", "16", "--output-tokens", "2000")
	p.waitForExit()
	var report load.Report
	p.decodeStdout(&report)
	if !slices.ContainsFunc(report.Findings, func(f finding.Finding) bool { return f.ID == "e2e-timeout" }) {
		t.Errorf("got the findings %+v, want e2e-timeout\n%s", report.Findings, &p.stderr)
	}
}
