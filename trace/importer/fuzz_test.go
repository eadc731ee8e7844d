package importer_test

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/fixtures/vendors"
	"github.com/kernelight/kernelight/trace/importer"
)

// fuzzImport checks that any file which imports gives a report that can be printed. Its seeds are the given fixtures,
// and either the vendors' CSV files or their JSON files.
func fuzzImport(f *testing.F, seedTables bool, fixtures ...string) {
	dir := f.TempDir()
	addSeed := func(path string) {
		content, err := os.ReadFile(path)
		testenv.Must(f, err)
		f.Add(content)
	}
	for _, format := range vendors.Formats {
		if format.IsTable == seedTables && !format.IsSQLite() {
			path := filepath.Join(dir, format.Name)
			testenv.Must(f, format.Write(path, 3))
			addSeed(path)
		}
	}
	for _, name := range fixtures {
		addSeed(testenv.Fixture(name))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		path := testenv.WriteFile(t, dir, "input", content)
		reader, err := importer.Open(t.Context(), []string{path}, importer.Options{})
		if err != nil {
			return
		}
		defer reader.Close()
		report, err := analyze.Summarize(t.Context(), reader, analyze.Options{})
		testenv.Must(t, err)
		_, err = json.Marshal(report)
		testenv.Must(t, err)
		testenv.Must(t, report.WriteText(io.Discard))
	})
}

func FuzzJSON(f *testing.F) { fuzzImport(f, false, "kineto/modern.json", "kineto/schema-2021.json") }

func FuzzCSV(f *testing.F) { fuzzImport(f, true, "ncu/details.csv", "ncu/raw.csv") }
