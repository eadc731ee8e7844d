package importer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/fixtures/vendors"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

// profile describes a PyTorch profile whose host events come first, as in a real one, and whose base time comes last.
type profile struct {
	header      string
	start       int64 // It is in microseconds.
	pid         int
	extraEvents string // Each starts with a comma.
}

const (
	kernelsPerProfile = 40
	// profileBaseTime is in nanoseconds.
	profileBaseTime = 1790000000000000000
	// usualStart is in microseconds, and is weeks after the base time, as in a real profile.
	usualStart = 4_909_914_000_000
)

// launchAt returns a comma and a launch event.
func launchAt(pid int, microseconds int64) string {
	const event = `,{"ph":"X","cat":"cuda_runtime","name":"launch","pid":%d,"tid":1,"ts":%d,"dur":2}`
	return fmt.Sprintf(event, pid, microseconds)
}

// kernelAt returns a comma and a kernel event.
func kernelAt(microseconds, duration int64) string {
	return fmt.Sprintf(`,{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":%d,"dur":%d}`, microseconds, duration)
}

// String returns the profile's JSON.
func (p profile) String() string {
	var launches, kernels string
	for n := range int64(kernelsPerProfile) {
		launches += launchAt(p.pid, p.start+100*n)
		kernels += kernelAt(p.start+100*n+5, 50)
	}
	return fmt.Sprintf(`{"schemaVersion":1,%s"traceEvents":[%s],"baseTimeNanoseconds":%d}`,
		p.header, launches[1:]+kernels+p.extraEvents, profileBaseTime)
}

func profileOfRank(rank int) profile {
	return profile{header: fmt.Sprintf(`"distributedInfo":{"rank":%d},`, rank), start: usualStart, pid: 100 + rank}
}

// twoRanks returns the files of a healthy run, by name.
func twoRanks() map[string]string {
	return map[string]string{"rank0.json": profileOfRank(0).String(), "rank1.json": profileOfRank(1).String()}
}

// twoRanksWith returns a directory that holds twoRanks and one more file.
func twoRanksWith(t *testing.T, name, content string) string {
	t.Helper()
	files := twoRanks()
	files[name] = content
	return importtest.Directory(t, files)
}

// oneSecondProfile returns the JSON of a rank with one kernel, which lasts a second.
func oneSecondProfile(rank, startSecond int) string {
	const text = `{"distributedInfo":{"rank":%d},` +
		`"traceEvents":[{"ph":"X","cat":"kernel","name":"k","pid":0,"ts":%d000000,"dur":1000000}]}`
	return fmt.Sprintf(text, rank, startSecond)
}

func wantWorkersAndKernels(t *testing.T, got *importtest.Result, workers, kernels int) {
	t.Helper()
	if count := len(got.Workers()); count != workers {
		t.Errorf("got %d workers, want %d", count, workers)
	}
	if count := len(testenv.Events(t, got.Reader, trace.Query{Kinds: []trace.Kind{trace.Kernel}})); count != kernels {
		t.Errorf("got %d kernels, want %d", count, kernels)
	}
}

func wantSameEvents(t *testing.T, got, want *importtest.Result) {
	t.Helper()
	testenv.WantSameEvents(t, testenv.AllEvents(t, got.Reader), testenv.AllEvents(t, want.Reader))
}

// createTrace imports the paths with importer.Create, and returns the output's path.
func createTrace(t *testing.T, output string, paths ...string) string {
	t.Helper()
	testenv.Must(t, importer.Create(t.Context(), paths, output, trace.WriteOptions{}, importer.Options{}))
	return output
}

// kernelsPerVendorFile is the number of kernels in the files that forEachVendorFormat writes.
const kernelsPerVendorFile = 60

// forEachVendorFormat runs a subtest with the content of a file in each vendor's format.
func forEachVendorFormat(t *testing.T, check func(t *testing.T, format vendors.Format, content string)) {
	for _, format := range vendors.Formats {
		t.Run(format.Name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "input")
			testenv.Must(t, format.Write(path, kernelsPerVendorFile))
			content, err := os.ReadFile(path)
			testenv.Must(t, err)
			check(t, format, string(content))
		})
	}
}

func endsInAnyOf(text, characters string) bool {
	return strings.ContainsAny(text[len(text)-1:], characters)
}
