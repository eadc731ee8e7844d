package main

import (
	"bytes"
	"compress/gzip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

const (
	outOfMemory = "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
	licenceRule = "id: licence\nsummary: no licence\nsigns: [{any: [licence has run out]}]\nadvice: Renew it.\nexamples: [ERROR licence has run out]\n"
	lostPeer    = "[rank0]: RuntimeError: [pair.cc:534] Connection closed by peer [127.0.0.2]:4431"
)

// blames checks a diagnosis, and returns the line that shows its cause.
func (p *process) blames(cause string) finding.Evidence {
	p.t.Helper()
	var diagnosis analyze.Diagnosis
	p.decode(&diagnosis)
	if diagnosis.RootCause == nil || diagnosis.RootCause.ID != cause {
		p.t.Fatalf("want %s, got %s", cause, &p.stdout)
	}
	return diagnosis.RootCause.Evidence[0]
}

func TestDiagnoseReadsFoldersAndStandardInputTogether(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write([]byte("loading\n" + outOfMemory + "\n"))
	testenv.Must(t, packer.Close())
	cause := testenv.WriteFile(t, folder, "n42/server.log.1.gz", packed.Bytes())
	core := testenv.WriteFile(
		t,
		folder,
		"core",
		bytes.Repeat([]byte("\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00"), 500),
	)
	testenv.WriteFile(t, folder, "notes.md", []byte("OSError: [Errno 98] Address already in use\n"))

	command := exec.Command(binary, "diagnose", "-", folder, "--json", "--fail-on", "error")
	command.Stdin = strings.NewReader(lostPeer + "\n")
	p := startCommand(t, command).exits(3)
	if line := p.blames(
		"gpu-oom",
	); line.File != cause || line.Line != 2 || !strings.Contains(p.stdout.String(), `"stdin"`) ||
		strings.Contains(p.stdout.String(), "port-in-use") {
		t.Error(&p.stdout)
	}
	start(t, "diagnose", core).exits(1, core, "binary")
	start(t, "diagnose", filepath.Join(folder, "absent")).exits(1, "absent: no such file")
	start(t, "diagnose", t.TempDir()).exits(1, "holds no log")
	start(t, "diagnose").exits(2, "name at least one log")
}

func TestDiagnoseTakesAUsersRules(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	log := testenv.WriteFile(t, folder, "server.log", []byte("ERROR the licence has run out\n"))
	rules := testenv.WriteFile(t, folder, "rules.yaml", []byte(licenceRule))
	start(t, "diagnose", log, "--rules", rules, "--json").exits(0).blames("licence")
	if text := start(t, "diagnose", log).exits(0).stdout.String(); !strings.Contains(text, "unknown") {
		t.Error(text)
	}
	start(t, "diagnose", log, "--rules", log).exits(1, log)
}

func TestAnalyzePutsALogsCauseOnTheTimeline(t *testing.T) {
	t.Parallel()
	folder, began := t.TempDir(), time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)
	writer, err := trace.Create(filepath.Join(folder, "run.trace"), trace.WriteOptions{})
	testenv.Must(t, err)
	writer.SetWorker(trace.Worker{ID: 7, Rank: trace.Some(1)})
	testenv.Must(
		t,
		writer.Write(
			testenv.Batch(
				trace.Event{Kind: trace.Kernel, Name: "gemm", Worker: 7, Start: began.UnixNano(), Duration: 9e9},
			),
		),
	)
	testenv.Must(t, writer.Close())
	path := filepath.Join(folder, "run.trace")
	a := testenv.WriteFile(t, folder, "a.log", []byte("2026-03-02T09:00:05Z "+lostPeer+"\n"))
	b := testenv.WriteFile(t, folder, "b.log", []byte("2026-03-02T09:00:04.5Z "+outOfMemory+"\n"))
	for _, args := range [][]string{{path, "--logs", a, b}, {"--logs", a, b, path}} {
		found := verdictOf(t, args...).Findings[0]
		if line := found.Evidence[0]; found.ID != "gpu-oom" ||
			trace.OptionalFrom(line.TraceOffsetNS) != trace.Some(4.5e9) ||
			trace.OptionalFrom(line.Worker) != trace.Some(7) {
			t.Errorf("%+v", found)
		}
	}
	if text := start(
		t,
		"analyze",
		path,
		"--logs",
		b,
	).exits(
		0,
	).stdout.String(); !strings.HasPrefix(
		text,
		"Root cause: gpu-oom",
	) {
		t.Error(text)
	}
	start(t, "analyze", b).exits(1, "kernelight diagnose "+b)
}

func TestAUsersRulesApplyToATracesOwnLogs(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	path, rules := filepath.Join(folder, "run.trace"), testenv.WriteFile(t, folder, "rules.yaml", []byte(licenceRule))
	start(t, "import", modern, "-o", path).exits(0)
	for _, command := range [][]string{{"analyze", path, "--rules"}, {"export", path, "--format", "html", "--rules"}} {
		testenv.Must(t, os.RemoveAll(filepath.Join(path, "logs")))
		start(t, append(command, rules)...).exits(1, "--rules goes with --logs")
		log := testenv.WriteFile(t, path, "logs/server.log", []byte("ERROR the licence has run out\n"))
		if text := start(t, append(command, rules)...).exits(0).stdout.String(); !strings.Contains(text, "Renew it.") {
			t.Errorf("%s gives %.300s", command[0], text)
		}
		start(t, append(command, log)...).exits(1, log)
	}
}

func TestBenchDiagnosesItsFailedReplies(t *testing.T) {
	t.Parallel()
	s := start(t, "serve", "--port", "0", "--e2e-timeout", "50ms").ready()
	p := start(t, "bench", s.url, "--json", "-n", "2", "--input-tokens", "16", "--output-tokens", "2000")
	<-p.exited
	var report load.Report
	p.decode(&report)
	if !slices.Contains(doubtsOf(report), "e2e-timeout") {
		t.Errorf("%+v\n%s", report.Findings, &p.stderr)
	}
}

func (s site) readsTheLogOfAStoppedContainer() {
	s.output(
		s.Docker(
			"run",
			"--name",
			"crashed",
			"--network",
			"none",
			lab.Image,
			"sh",
			"-c",
			`echo loading; sleep 0.1; echo "$0" >&2`,
			outOfMemory,
		),
	)
	for _, hops := range [][]string{nil, {"--ssh", "n41"}} {
		line := s.start(
			append([]string{"diagnose", "--json", "--container", "crashed"}, hops...)...).exits(
			0,
		).blames(
			"gpu-oom",
		)
		if !strings.HasSuffix(line.File, "crashed") || line.Line != 2 || line.StartNS == nil {
			s.t.Errorf("%+v", line)
		}
	}
	s.start("diagnose", "--ssh", "n41", "--container", "absent").exits(1, "has none of that name")
}
