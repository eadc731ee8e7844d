package importer_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/fixtures/vendors"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

const kernels = 60

func inEachFormat(t *testing.T, check func(t *testing.T, format vendors.Format, text string)) {
	for _, format := range vendors.Formats {
		t.Run(format.Name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "input")
			testenv.Must(t, format.Write(path, kernels))
			text, err := os.ReadFile(path)
			testenv.Must(t, err)
			check(t, format, string(text))
		})
	}
}

func kernelsOf(t *testing.T, reader *trace.Reader) (found []vendors.Kernel) {
	for i, e := range testenv.Events(t, reader, trace.Query{Kinds: []trace.Kind{trace.Kernel}, Columns: trace.ColumnName}) {
		if reader.Workers()[0].Untimed {
			e.Start = vendors.Nth(int64(i + 1)).Start
		}
		found = append(found, vendors.Kernel{Name: e.Name, Start: e.Start, Duration: e.Duration})
	}
	return found
}

func firstKernels(count int) (want []vendors.Kernel) {
	for n := range int64(count) {
		want = append(want, vendors.Nth(n+1))
	}
	return want
}

func TestEachFormatIsKnownByItsContentAndLeavesNothingBehind(t *testing.T) {
	inEachFormat(t, func(t *testing.T, format vendors.Format, text string) {
		for _, content := range []string{text, importtest.Gzipped(t, text)} {
			folder, scratch := importtest.Folder(t, map[string]string{"odd #name?.txt": content}), t.TempDir()
			t.Setenv("TMPDIR", scratch)
			got := importtest.Import(t, folder)
			if w := got.Workers(); len(w) != 1 || w[0].Format != format.Name ||
				got.Len() != kernels*format.EventsPerKernel {
				t.Errorf("%d events of %+v", got.Len(), w)
			}
			if found := kernelsOf(t, got.Reader); !slices.Equal(found, firstKernels(kernels)) {
				t.Errorf("kernels = %v", found)
			}
			beside, _ := os.ReadDir(folder)
			if temporary, _ := os.ReadDir(
				scratch,
			); len(beside) != 1 ||
				len(temporary) != 1 { // the input, and the open trace
				t.Errorf("left %v and %v", beside, temporary)
			}
		}
	})
}

func TestACutFileGivesOnlyTrueKernelsOrAnError(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	inEachFormat(t, func(t *testing.T, format vendors.Format, text string) {
		kept := 0
		for _, content := range []string{text, text, text, text, importtest.Gzipped(t, text)} {
			cut := content[:len(content)/2+random.IntN(len(content)/2-4)]
			reader, err := importer.Open(t.Context(), []string{importtest.File(t, cut)}, importer.Options{})
			if err != nil {
				if !strings.Contains(err.Error(), "cut short") {
					t.Error(err)
				}
				continue
			}
			found := kernelsOf(t, reader)
			mayEndThere := strings.ContainsAny(cut[len(cut)-1:], "},\n\r")
			if format.IsTable && reader.Warnings() == nil && strings.ContainsAny(cut[len(cut)-1:], "0123456789") {
				found, mayEndThere = found[:len(found)-1], true // a cut in the last cell cannot be seen
			}
			kept += len(found)
			if !slices.Equal(found, firstKernels(len(found))) || reader.Warnings() == nil && !mayEndThere {
				t.Errorf("cut after %q: %v, and %v", cut[len(cut)-30:], reader.Warnings(), found)
			}
			testenv.Must(t, reader.Close())
		}
		if kept == 0 && !strings.HasPrefix(text, "SQLite") {
			t.Error("nothing was kept")
		}
	})
}

func TestASpreadsheetChangesNoTable(t *testing.T) {
	inEachFormat(t, func(t *testing.T, format vendors.Format, text string) {
		if !format.IsTable {
			return
		}
		want := testenv.AllEvents(t, importtest.Import(t, importtest.File(t, text)).Reader)
		for seed := range uint64(12) {
			saved := importtest.Resave(t, text, rand.New(rand.NewPCG(seed, 0)))
			testenv.SameEvents(t, testenv.AllEvents(t, importtest.Import(t, importtest.File(t, saved)).Reader), want)
		}
	})
}

func TestAnEndlessRowIsRefused(t *testing.T) {
	for _, format := range vendors.Formats {
		if !format.IsTable {
			continue
		}
		path := filepath.Join(t.TempDir(), "table")
		testenv.Must(t, format.Write(path, 3))
		text, err := os.ReadFile(path)
		testenv.Must(t, err)
		importtest.Refused(
			t,
			importtest.File(t, string(text)+`"`+strings.Repeat(strings.Repeat("a", 4095)+"\n", 1100)),
			"over the limit of 4 MiB",
		)
	}
}
