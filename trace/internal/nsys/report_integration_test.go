//go:build integration

package nsys_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/standin"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// recordRanges returns the path of the report that the real nsys makes of fixtures/nsys/ranges.c.
func recordRanges(t *testing.T) string {
	t.Helper()
	testenv.UseTools(t, "KERNELIGHT_TEST_NSYS")
	toolkits := standin.Toolkits()
	if _, err := exec.LookPath("nsys"); err != nil || len(toolkits) == 0 {
		testenv.SkipWithout(t, "nsys, and NVTX's headers in "+standin.ToolkitsVariable)
	}
	program := filepath.Join(t.TempDir(), "ranges")
	report := filepath.Join(t.TempDir(), "run.nsys-rep")
	for _, command := range [][]string{
		{"cc", "-I", filepath.Join(toolkits[0], "include"), "-o", program, testenv.Fixture("nsys/ranges.c"), "-ldl"},
		{"nsys", "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", "--output", report, program},
	} {
		if output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", command, err, output)
		}
	}
	return report
}

func TestReportIsReadThroughTheRealNsys(t *testing.T) {
	began := time.Now()
	path := recordRanges(t)
	report, err := os.ReadFile(path)
	testenv.Must(t, err)
	want := slices.Repeat([]string{"step step[DECODE bs=2]", "annotation attention"}, 3)
	for _, input := range []string{path, importtest.File(t, testenv.Gzip(t, string(report)))} {
		var got []string
		for _, e := range testenv.AllEvents(t, importtest.Import(t, input).Reader) {
			got = append(got, e.Kind.String()+" "+e.Name)
			if start := time.Unix(0, e.Start); start.Before(began) || start.After(time.Now()) {
				t.Errorf("%s starts at %v, outside the recording", e.Name, start)
			}
			if e.Duration < int64(2*time.Millisecond) {
				t.Errorf("%s lasts %d ns, less than the program slept", e.Name, e.Duration)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	importtest.WantImportError(t, importtest.File(t, string(report[:len(report)/2])), "nsys could not export it")
}
