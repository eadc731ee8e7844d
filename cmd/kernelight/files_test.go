package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

var modern = testenv.Fixture("kineto/modern.json")

func TestUnreadableInputGetsOneLineAndStatus1(t *testing.T) {
	folder := t.TempDir()
	file := func(name, content string) string { return testenv.WriteFile(t, folder, name, []byte(content)) }
	for input, cause := range map[string]string{
		file("empty.json", ""):                   "empty",
		file("two\nlines.txt", "hello"):          "unknown format",
		file("stub.json.gz", "\x1f\x8b\x08"):     "gzip",
		filepath.Join(folder, "absent.json"):     "no such file",
		filepath.Dir(file("junk/a.txt", "text")): "no readable trace",
		filepath.Dir(file("new.trace/manifest.json", `{"format": "kernelight-trace", "version": 99}`)): "version 99 is newer",
	} {
		output := filepath.Join(t.TempDir(), "out")
		for _, command := range [][]string{{"analyze"}, {"import", "-o", output}, {"export", "--format", "pprof", "-o", output}} {
			p := start(t, append(command, input)...).exits(1, cause, strings.ReplaceAll(input, "\n", `\n`))
			if strings.Count(p.stderr.String(), "\n") != 1 || p.stdout.String() != "" ||
				namesIn(t, filepath.Dir(output)) != nil {
				t.Errorf(
					"%v: stdout %q, stderr %q, left %v",
					p.Args[1:],
					&p.stdout,
					&p.stderr,
					namesIn(t, filepath.Dir(output)),
				)
			}
		}
	}
}

func TestWrongUsageGetsStatus2(t *testing.T) {
	for _, line := range []string{
		"frobnicate", "analyze", "analyze x --nope", "analyze x --top -1", "analyze x --collective (", "analyze x --fail-on loud",
		"diff x", "diff x y z", "diff x y --min-change 0.05", "diff x y --min-change NaN",
		"import x", "export x", "export x --format gif", "attach abc", "attach 1 -d 10", "attach 1 -d -1s", "serve --tp 5", "serve --port 70000", "demo extra",
		"run", "run --print-env x", "attach 1 --level most", "attach 1 --set tp=x", "attach 1 --set colour=red", "attach 1 --engine-url 127.0.0.1:1", "attach 1 --profile-dir x",
	} {
		start(t, strings.Fields(line)...).exits(2, "--help")
	}
}

func TestACutFileWarnsNowAndInEveryLaterReport(t *testing.T) {
	content, err := os.ReadFile(modern)
	testenv.Must(t, err)
	folder := t.TempDir()
	cut := testenv.WriteFile(t, folder, "cut.json", content[:strings.Index(string(content), "ncclDevKernel")])
	imported := filepath.Join(folder, "cut.trace")
	start(t, "import", cut, "-o", imported).exits(0, "warning: "+cut+": it is cut short")
	if report := reportOf(
		t,
		imported,
	); report.Ranks[0].KernelCount != 1 ||
		!slices.Equal(findingIDs(report), []string{"truncated-input"}) {
		t.Errorf("report = %+v", report)
	}
	start(t, "export", imported, "--format", "folded").exits(0, "cut short")
	start(t, "analyze", imported, "--fail-on", "warning").exits(3)
	start(t, "analyze", imported, "--fail-on", "error").exits(0)
}

func TestDiffIsAGate(t *testing.T) {
	paths := map[int64]string{100_000: "", 130_000: ""}
	for expertsNS := range paths {
		paths[expertsNS] = filepath.Join(t.TempDir(), "run.trace")
		w, err := trace.Create(paths[expertsNS], trace.WriteOptions{})
		testenv.Must(t, err)
		_, err = synthetic.Cluster{
			Replicas:   1,
			Ranks:      2,
			Steps:      24,
			Split:      []int{4},
			ExpertsNS:  expertsNS,
			TransferNS: 20_000,
			RandomNS:   5000,
		}.Write(
			w,
		)
		testenv.Must(t, errors.Join(err, w.Close()))
	}
	quick, slow := paths[100_000], paths[130_000]
	if text := start(
		t,
		"diff",
		quick,
		slow,
		"--fail-on",
		"error",
	).exits(
		3,
	).stdout.String(); !strings.Contains(
		text,
		"+120 µs a step is fused_moe_kernel: slower calls",
	) {
		t.Error(text)
	}
	start(t, "diff", quick, slow, "--fail-on", "warning", "--min-change", "20%").exits(0)
	start(t, "diff", slow, quick, "--fail-on", "warning", "--json").exits(0)
	start(t, "diff", quick, "missing.trace").exits(1, "missing.trace")
}

func TestDamageIsReportedEvenWhereTheReportWouldNotHaveLooked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.trace")
	start(t, "import", modern, "-o", path).exits(0)
	segments, _ := filepath.Glob(filepath.Join(path, "counters", "*"))
	content, err := os.ReadFile(segments[0])
	testenv.Must(t, err)
	content[len(content)/2] ^= 1
	testenv.Must(t, os.WriteFile(segments[0], content, 0o666))
	if report := reportOf(
		t,
		path,
	); report.Ranks[0].KernelCount != 2 ||
		!slices.Equal(findingIDs(report), []string{"damaged-segment"}) {
		t.Errorf("report = %+v", report)
	}
}

func TestAnOutputIsReplacedOnlyWithForceAndNeverOverAnInput(t *testing.T) {
	for _, command := range [][]string{{"import"}, {"export", "--format", "folded"}} {
		output := testenv.WriteFile(t, t.TempDir(), "out", []byte("precious"))
		start(t, append(command, modern, "-o", output)...).exits(1, output, "--force")
		start(t, append(command, output, "-o", output, "--force")...).exits(1, "would replace the input")
		start(t, append(command, "absent.json", "-o", output, "--force")...).exits(1, "no such file")
		if content, _ := os.ReadFile(output); string(content) != "precious" {
			t.Fatalf("%v overwrote its output with %q", command, content)
		}
		start(t, append(command, modern, "-o", output, "--force")...).exits(0)
		if content, _ := os.ReadFile(output); string(content) == "precious" {
			t.Errorf("%v did not replace its output", command)
		}
	}
}

func TestForceSparesWhatIsInsideAnInput(t *testing.T) {
	folder := t.TempDir()
	testenv.Must(t, os.CopyFS(folder, os.DirFS(testenv.Fixture("kineto"))))
	stored := filepath.Join(folder, "run.trace")
	for range 2 {
		start(t, "import", folder, "-o", stored, "--force").exits(0)
	}
	start(
		t,
		"import",
		folder,
		"-o",
		filepath.Join(folder, "modern.json"),
		"--force",
	).exits(
		1,
		"would replace the input",
	)
	table := testenv.WriteFile(t, folder, "1_kernel_trace.csv", nil)
	for _, output := range []string{table, table + "/", table + "/."} {
		start(t, "import", folder, "-o", output, "--force").exits(1, "would replace the input")
	}
	start(
		t,
		"export",
		stored,
		"--format",
		"folded",
		"-o",
		filepath.Join(stored, "manifest.json"),
		"--force",
	).exits(
		1,
		"would replace the input",
	)
}

func TestAStalledPipeCanBeInterrupted(t *testing.T) {
	pipe, folder := filepath.Join(t.TempDir(), "pipe"), t.TempDir()
	testenv.Must(t, syscall.Mkfifo(pipe, 0o600))
	p := start(t, "import", pipe, "-o", filepath.Join(folder, "out"))
	eventually(t, "the import begins", func() bool { return namesIn(t, folder) != nil })
	testenv.Must(t, p.Process.Signal(syscall.SIGTERM))
	p.exits(1, "interrupted")
	if namesIn(t, folder) != nil {
		t.Errorf("left behind: %v", namesIn(t, folder))
	}
}

func TestADashReadsStandardInput(t *testing.T) {
	if p := startCommand(
		t,
		exec.Command("sh", "-c", `cat "$1" | "$0" analyze -`, binary, modern),
	).exits(
		0,
	); !strings.Contains(
		p.stdout.String(),
		"2 kernels",
	) {
		t.Error(p.stdout.String())
	}
}

// withSmallDisk fails any write that takes a file past 4 KiB.
func withSmallDisk(t *testing.T, args ...string) *process {
	t.Helper()
	return startCommand(
		t,
		exec.Command("sh", append([]string{"-c", `ulimit -f 8; exec "$0" "$@"`, binary}, args...)...),
	)
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	text, _ := synthetic.NewRun(1, 100).Kineto(0, synthetic.Styles[0])
	input := testenv.WriteFile(t, t.TempDir(), "in.json", text)
	stored, folder := filepath.Join(t.TempDir(), "in.trace"), t.TempDir()
	start(t, "import", input, "-o", stored).exits(0)
	t.Setenv("TMPDIR", folder)

	output := filepath.Join(folder, "out")
	withSmallDisk(t, "import", input, "-o", output).exits(1, "cannot write "+output, "too large")
	withSmallDisk(t, "export", stored, "--format", "folded", "-o", output).exits(1, "cannot write "+output, "too large")
	withSmallDisk(t, "analyze", input).exits(1, "cannot write a temporary trace")
	start(t, "analyze", input).exits(0)
	if left := namesIn(t, folder); left != nil {
		t.Errorf("left behind: %v", left)
	}
}

func TestAUsersPatternIsStoredByImport(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.trace")
	start(t, "import", modern, "-o", path, "--collective", "BLAS::gemm<float, 64>").exits(0)
	if rank := reportOf(t, path).Ranks[0]; rank.CollectiveKernelCount != 2 {
		t.Errorf("rank = %+v", rank)
	}
}

func TestEveryReportTakesAUsersPattern(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "run.trace")
	start(t, "import", modern, "-o", path).exits(0)
	for _, command := range [][]string{{"kernels", "--json"}, {"export", "--format", "csv"}, {"diff", "--json", path}} {
		collectives := func(more ...string) int {
			return strings.Count(
				start(t, slices.Concat(command, []string{path}, more)...).exits(0).stdout.String(),
				"collective",
			)
		}
		if plain, with := collectives(), collectives("--collective", "BLAS::gemm"); with <= plain {
			t.Errorf("%s: %d collectives with the pattern, and %d without", command[0], with, plain)
		}
	}
}
