package importer_test

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/fixtures/vendors"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

// wantFirstKernels checks that the events are the first kernels of the vendors' run. An untimed format has no starts.
func wantFirstKernels(t *testing.T, events []trace.Event, untimed bool) {
	t.Helper()
	for i, e := range events {
		got, want := vendors.Kernel{Name: e.Name, Start: e.Start, Duration: e.Duration}, vendors.NthKernel(int64(i+1))
		if untimed {
			got.Start = want.Start
		}
		if got != want {
			t.Fatalf("kernel %d is %+v, want %+v", i+1, got, want)
		}
	}
}

func kernelEvents(t *testing.T, reader *trace.Reader) []trace.Event {
	t.Helper()
	return testenv.Events(t, reader, trace.Query{Kinds: []trace.Kind{trace.Kernel}, Columns: trace.ColumnName})
}

func wantEntryCount(t *testing.T, dir string, want int) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	testenv.Must(t, err)
	if len(entries) != want {
		t.Errorf("%s holds %v, want %d entries", dir, entries, want)
	}
}

func compressZstd(content string) string { return string(zstd.EncodeTo(nil, []byte(content))) }

func TestEachFormatIsRecognizedByContentAndLeavesNoFiles(t *testing.T) {
	const name = "odd #name?.txt"
	forEachVendorFormat(t, func(t *testing.T, format vendors.Format, content string) {
		for _, path := range []string{
			importtest.Directory(t, map[string]string{name: content}),
			importtest.Directory(t, map[string]string{name: testenv.Gzip(t, content)}),
			importtest.Directory(t, map[string]string{name: compressZstd(content)}),
			importtest.Directory(t, map[string]string{"a.zip": zipOf(t, map[string]string{name: content})}),
		} {
			tempDir := t.TempDir()
			t.Setenv("TMPDIR", tempDir)
			got := importtest.Import(t, path)
			wantWorkersAndKernels(t, got, 1, kernelsPerVendorFile)
			worker := got.Workers()[0]
			if worker.Format != format.Name {
				t.Errorf("got the format %s, want %s", worker.Format, format.Name)
			}
			if want := kernelsPerVendorFile * format.EventsPerKernel; got.Len() != want {
				t.Errorf("got %d events, want %d", got.Len(), want)
			}
			wantFirstKernels(t, kernelEvents(t, got.Reader), worker.Untimed)
			wantEntryCount(t, path, 1)    // It is the input.
			wantEntryCount(t, tempDir, 1) // It is the trace, which is still open.
		}
	})
}

func TestNamedEncodingLeavesEveryASCIIFormatAndDatabaseAlone(t *testing.T) {
	t.Parallel()
	forEachVendorFormat(t, func(t *testing.T, _ vendors.Format, content string) {
		path := importtest.File(t, testenv.Gzip(t, content))
		got := importtest.ImportWith(t, importer.Options{Encoding: "gbk"}, []string{path})
		wantSameEvents(t, got, importtest.Import(t, path))
	})
}

func TestTruncatedFileGivesOnlyTrueKernelsOrAnError(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 0))
	forEachVendorFormat(t, func(t *testing.T, format vendors.Format, content string) {
		keptKernels := 0
		for _, whole := range append(slices.Repeat([]string{content}, 4), testenv.Gzip(t, content)) {
			truncated := whole[:len(whole)/2+random.IntN(len(whole)/2-4)]
			keptKernels += checkTruncatedImport(t, format, truncated)
		}
		if keptKernels == 0 && !format.IsSQLite() {
			t.Error("no truncated copy gave any kernel")
		}
	})
}

// checkTruncatedImport checks that a truncated file is refused, or gives true kernels and a warning. It returns the
// number of those kernels.
func checkTruncatedImport(t *testing.T, format vendors.Format, truncated string) int {
	t.Helper()
	reader, err := importer.Open(t.Context(), []string{importtest.File(t, truncated)}, importer.Options{})
	if err != nil {
		if !strings.Contains(err.Error(), "cut short") {
			t.Errorf("got the error %v, want one that says that the file is cut short", err)
		}
		return 0
	}
	defer reader.Close()
	kernels := kernelEvents(t, reader)
	if reader.Warnings() == nil {
		switch {
		case format.IsTable && endsInAnyOf(truncated, "0123456789"): // A cut in the last cell cannot be seen.
			kernels = kernels[:len(kernels)-1]
		case !endsInAnyOf(truncated, "},\n\r"):
			t.Errorf("got no warning for a file that ends in %q", truncated[len(truncated)-30:])
		}
	}
	wantFirstKernels(t, kernels, reader.Workers()[0].Untimed)
	return len(kernels)
}

func TestSpreadsheetChangesNoTable(t *testing.T) {
	t.Parallel()
	forEachVendorFormat(t, func(t *testing.T, format vendors.Format, content string) {
		if !format.IsTable {
			return
		}
		want := importtest.Import(t, importtest.File(t, content))
		for seed := range uint64(12) {
			saved := importtest.ResaveAsSpreadsheet(t, content, rand.New(rand.NewPCG(seed, 0)))
			wantSameEvents(t, importtest.Import(t, importtest.File(t, saved)), want)
		}
	})
}

func TestEndlessRowIsRefused(t *testing.T) {
	t.Parallel()
	unclosedQuote := `"` + strings.Repeat(strings.Repeat("a", 4095)+"\n", 1100)
	forEachVendorFormat(t, func(t *testing.T, format vendors.Format, content string) {
		if format.IsTable {
			importtest.WantImportError(t, importtest.File(t, content+unclosedQuote), "over the limit of 4 MiB")
		}
	})
}
