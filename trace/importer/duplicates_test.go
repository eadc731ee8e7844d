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
	"github.com/kernelight/kernelight/trace/exporter"
	"github.com/kernelight/kernelight/trace/importer"
)

// profile is a PyTorch profile whose host events come first, as in a real one, and whose base time comes last.
type profile struct {
	header string
	start  int64 // in microseconds
	pid    int
	extra  string // more events, each after a comma
}

const profileKernels = 40

func launchAt(pid int, microseconds int64) string {
	const event = `,{"ph":"X","cat":"cuda_runtime","name":"launch","pid":%d,"tid":1,"ts":%d,"dur":2}`
	return fmt.Sprintf(event, pid, microseconds)
}

func kernelAt(microseconds, duration int64) string {
	return fmt.Sprintf(`,{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":%d,"dur":%d}`, microseconds, duration)
}

func (p profile) String() string {
	var launches, kernels string
	for n := range int64(profileKernels) {
		launches += launchAt(p.pid, p.start+100*n)
		kernels += kernelAt(p.start+100*n+5, 50)
	}
	return fmt.Sprintf(`{"schemaVersion":1,%s"traceEvents":[%s],"baseTimeNanoseconds":1790000000000000000}`,
		p.header, launches[1:]+kernels+p.extra)
}

// usualStart is weeks after the base time, as in a real profile.
const usualStart = 4_909_914_000_000

func rankProfile(rank int) profile {
	return profile{header: fmt.Sprintf(`"distributedInfo":{"rank":%d},`, rank), start: usualStart, pid: 100 + rank}
}

func twoRanks() map[string]string {
	return map[string]string{"rank0.json": rankProfile(0).String(), "rank1.json": rankProfile(1).String()}
}

func hasKernels(t *testing.T, got *importtest.Result, workers, kernels int) {
	t.Helper()
	if count := len(got.Workers()); count != workers {
		t.Errorf("got %d workers, want %d", count, workers)
	}
	if count := len(testenv.Events(t, got.Reader, trace.Query{Kinds: []trace.Kind{trace.Kernel}})); count != kernels {
		t.Errorf("got %d kernels, want %d", count, kernels)
	}
}

func exported(t *testing.T, reader *trace.Reader) string {
	t.Helper()
	var text strings.Builder
	testenv.Must(t, exporter.Perfetto(t.Context(), &text, exporter.Source{Reader: reader}))
	return text.String()
}

func create(t *testing.T, output string, paths ...string) string {
	t.Helper()
	testenv.Must(t, importer.Create(t.Context(), paths, output, trace.WriteOptions{}, importer.Options{}))
	return output
}

func TestACopyInAFolderIsCountedOnce(t *testing.T) {
	clean := importtest.Import(t, importtest.Folder(t, twoRanks()))
	text := rankProfile(1).String()
	middle := trace.Some(1790000000000000000 + (usualStart+2000)*1000)
	for name, content := range map[string]string{
		"rank1.json.gz":           importtest.Gzipped(t, text),
		"rank1 (1).json":          text,
		"backup/any name":         strings.ReplaceAll(text, ",", ",\n  "),
		"cut in the kernels.json": text[:len(text)*3/4],
		"cut before kernels.json": text[:len(text)/4],
		"export.json":             exported(t, clean.Reader),
		"export of a range.json":  exported(t, clean.Narrow(trace.Query{From: middle})),
		"export of a rank.json":   exported(t, clean.Narrow(trace.Query{Workers: []int32{1}})),
		"export of nothing.json":  exported(t, clean.Narrow(trace.Query{To: trace.Some(1)})),
	} {
		t.Run(name, func(t *testing.T) {
			files := twoRanks()
			files[name] = content
			folder := importtest.Folder(t, files)
			for _, path := range []string{folder, create(t, filepath.Join(t.TempDir(), "out.trace"), folder)} {
				got := importtest.Import(t, path)
				testenv.SameEvents(t, testenv.AllEvents(t, got.Reader), testenv.AllEvents(t, clean.Reader))
				hasKernels(t, got, 2, 2*profileKernels)
				got.HasWarning("duplicate-input", name+" repeats")
			}
		})
	}
}

func TestLinksAndTracesAreCountedOnce(t *testing.T) {
	folder, elsewhere := importtest.Folder(t, twoRanks()), t.TempDir()
	file := filepath.Join(folder, "rank0.json")
	testenv.Must(t, os.Link(file, filepath.Join(elsewhere, "hard")))
	testenv.Must(t, os.Symlink(file, filepath.Join(elsewhere, "soft")))
	inside := create(t, filepath.Join(folder, "a.trace"), folder)
	outside := create(t, filepath.Join(t.TempDir(), "b.trace"), folder)
	for _, paths := range [][]string{
		{folder, elsewhere}, {file, folder}, {inside, inside}, {inside, outside}, {folder, inside},
	} {
		got := importtest.ImportAll(t, paths)
		hasKernels(t, got, 2, 2*profileKernels)
		got.HasWarning("duplicate-input", "counted once")
	}
}

func TestAnExportOfAPartGivesWayToItsTraceBesideIt(t *testing.T) {
	folder := t.TempDir()
	stored := testenv.Open(t, create(t, filepath.Join(folder, "a.trace"), importtest.Folder(t, twoRanks())))
	text := exported(t, stored.Narrow(trace.Query{Workers: []int32{1}}))
	part := testenv.WriteFile(t, folder, "part.json", []byte(text))
	hasKernels(t, importtest.Import(t, folder), 2, 2*profileKernels)
	hasKernels(t, importtest.Import(t, part), 1, profileKernels)
}

func TestProfilesThatOnlyLookAlikeBothStay(t *testing.T) {
	rank, replica := rankProfile(0), rankProfile(0)
	replica.pid++
	otherRank := rank
	otherRank.header = rankProfile(1).header
	for name, c := range map[string]struct {
		other    string
		warnings []string
	}{
		"another rank":    {other: otherRank.String()},
		"another process": {other: replica.String()},
		"another run":     {strings.Replace(rank.String(), "179000", "179001", 1), []string{"several-runs"}},
		"one duration":    {strings.Replace(rank.String(), `"dur":50`, `"dur":51`, 1), []string{"repeated-rank"}},
	} {
		t.Run(name, func(t *testing.T) {
			folder := importtest.Folder(t, map[string]string{"a.json": rank.String(), "a (1).json": c.other})
			hasKernels(t, importtest.Import(t, folder, c.warnings...), 2, 2*profileKernels)
		})
	}
}

func TestACopyOfEachFormatIsCountedOnce(t *testing.T) {
	inEachFormat(t, func(t *testing.T, _ vendors.Format, text string) {
		files := map[string]string{"a": text[:len(text)*3/4], "a.gz": importtest.Gzipped(t, text), "b/copy": text}
		hasKernels(t, importtest.Import(t, importtest.Folder(t, files)), 1, kernels)
	})
}
