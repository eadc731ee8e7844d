package importer_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/fixtures/vendors"
	"github.com/kernelight/kernelight/trace/importer"
)

// fuzzFiles wants whatever imports to give a report that can be printed.
func fuzzFiles(f *testing.F, tables bool, fixtures ...string) {
	folder := f.TempDir()
	add := func(path string) {
		content, err := os.ReadFile(path)
		testenv.Must(f, err)
		f.Add(content)
	}
	for _, format := range vendors.Formats {
		if format.IsTable == tables && !strings.HasSuffix(format.Name, "db") &&
			!strings.HasSuffix(format.Name, "sqlite") {
			testenv.Must(f, format.Write(filepath.Join(folder, format.Name), 3))
			add(filepath.Join(folder, format.Name))
		}
	}
	for _, name := range fixtures {
		add(testenv.Fixture(name))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		reader, err := importer.Open(
			t.Context(),
			[]string{testenv.WriteFile(t, folder, "input", content)},
			importer.Options{},
		)
		if err != nil {
			return
		}
		defer reader.Close()
		report, err := analyze.Summarize(t.Context(), reader, analyze.Options{})
		testenv.Must(t, err)
		_, err = json.Marshal(report)
		testenv.Must(t, err)
		testenv.Must(t, report.WriteText(new(strings.Builder)))
	})
}

func FuzzJSON(f *testing.F) { fuzzFiles(f, false, "kineto/modern.json", "kineto/schema-2021.json") }

func FuzzCSV(f *testing.F) { fuzzFiles(f, true, "ncu/details.csv", "ncu/raw.csv") }
