package importer_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/fixtures/vendors"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/exporter"
)

func perfettoExport(t *testing.T, reader *trace.Reader) string {
	t.Helper()
	var text strings.Builder
	testenv.Must(t, exporter.Perfetto(t.Context(), &text, exporter.Source{Reader: reader}))
	return text.String()
}

func TestCopyInADirectoryIsCountedOnce(t *testing.T) {
	t.Parallel()
	clean := importtest.Import(t, importtest.Directory(t, twoRanks()))
	text := profileOfRank(1).String()
	middle := trace.Some(profileBaseTime + (usualStart+2000)*1000)
	for name, content := range map[string]string{
		"rank1.json.gz":           testenv.Gzip(t, text),
		"rank1 (1).json":          text,
		"backup/any name":         strings.ReplaceAll(text, ",", ",\n  "),
		"cut in the kernels.json": text[:len(text)*3/4],
		"cut before kernels.json": text[:len(text)/4],
		"export.json":             perfettoExport(t, clean.Reader),
		"export of a range.json":  perfettoExport(t, clean.Narrow(trace.Query{From: middle})),
		"export of a rank.json":   perfettoExport(t, clean.Narrow(trace.Query{Workers: []int32{1}})),
		"export of nothing.json":  perfettoExport(t, clean.Narrow(trace.Query{To: trace.Some(1)})),
	} {
		t.Run(name, func(t *testing.T) {
			dir := twoRanksWith(t, name, content)
			for _, path := range []string{dir, createTrace(t, filepath.Join(t.TempDir(), "out.trace"), dir)} {
				got := importtest.Import(t, path)
				wantSameEvents(t, got, clean)
				wantWorkersAndKernels(t, got, 2, 2*kernelsPerProfile)
				got.WantWarning("duplicate-input", name+" repeats")
			}
		})
	}
}

func TestLinksAndTracesAreCountedOnce(t *testing.T) {
	t.Parallel()
	dir := importtest.Directory(t, twoRanks())
	file := filepath.Join(dir, "rank0.json")
	linkDir := t.TempDir()
	testenv.Must(t, os.Link(file, filepath.Join(linkDir, "hard")))
	testenv.Must(t, os.Symlink(file, filepath.Join(linkDir, "soft")))
	inside := createTrace(t, filepath.Join(dir, "a.trace"), dir)
	outside := createTrace(t, filepath.Join(t.TempDir(), "b.trace"), dir)
	for _, paths := range [][]string{{dir, linkDir}, {file, dir}, {inside, inside}, {inside, outside}, {dir, inside}} {
		got := importtest.ImportAll(t, paths)
		wantWorkersAndKernels(t, got, 2, 2*kernelsPerProfile)
		got.WantWarning("duplicate-input", "counted once")
	}
}

func TestTraceIsPreferredToAPartialExportBesideIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	stored := testenv.Open(t, createTrace(t, filepath.Join(dir, "a.trace"), importtest.Directory(t, twoRanks())))
	text := perfettoExport(t, stored.Narrow(trace.Query{Workers: []int32{1}}))
	export := testenv.WriteFile(t, dir, "part.json", []byte(text))
	wantWorkersAndKernels(t, importtest.Import(t, dir), 2, 2*kernelsPerProfile)
	wantWorkersAndKernels(t, importtest.Import(t, export), 1, kernelsPerProfile)
}

func TestProfilesThatOnlyLookAlikeAreBothKept(t *testing.T) {
	t.Parallel()
	original := profileOfRank(0)
	otherProcess, otherRank := original, original
	otherProcess.pid++
	otherRank.header = profileOfRank(1).header
	for name, c := range map[string]struct {
		other    string
		warnings []string
	}{
		"another rank":    {other: otherRank.String()},
		"another process": {other: otherProcess.String()},
		"another run":     {strings.Replace(original.String(), "179000", "179001", 1), []string{"several-runs"}},
		"one duration":    {strings.Replace(original.String(), `"dur":50`, `"dur":51`, 1), []string{"repeated-rank"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := importtest.Directory(t, map[string]string{"a.json": original.String(), "a (1).json": c.other})
			wantWorkersAndKernels(t, importtest.Import(t, dir, c.warnings...), 2, 2*kernelsPerProfile)
		})
	}
}

func TestCopyOfEachFormatIsCountedOnce(t *testing.T) {
	t.Parallel()
	forEachVendorFormat(t, func(t *testing.T, _ vendors.Format, content string) {
		dir := importtest.Directory(t, map[string]string{
			"a":      content[:len(content)*3/4],
			"a.gz":   testenv.Gzip(t, content),
			"b/copy": content,
		})
		wantWorkersAndKernels(t, importtest.Import(t, dir), 1, kernelsPerVendorFile)
	})
}
