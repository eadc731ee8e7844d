package importer_test

import (
	"archive/tar"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

const zstdMagic = "\x28\xb5\x2f\xfd"

func tarOf(t *testing.T, member string) string {
	t.Helper()
	var text strings.Builder
	writer := tar.NewWriter(&text)
	testenv.Must(t, errors.Join(writer.WriteHeader(&tar.Header{Name: member}), writer.Close()))
	return importtest.Gzipped(t, text.String())
}

func TestAFileThatMayBeARanksIsAWarning(t *testing.T) {
	for name, content := range map[string]string{
		"rank2.json.zst":     zstdMagic,
		"node2.xz":           "\xfd7zXZ\x00",
		"node2.tgz":          tarOf(t, "out/rank2.json"),
		"rank2.json":         `{"error":"not found"}`,
		"rank2.json.part":    "",
		".rank2.json.x7Ab2c": "{",
		"other.nsys-rep":     "",
		"rank3.json":         `{"distributedInfo":{"rank":2},"traceEvents":[]}`,
	} {
		t.Run(name, func(t *testing.T) {
			files := twoRanks()
			files[name] = content
			importtest.Import(t, importtest.Folder(t, files), "unreadable-input").HasWarning("unreadable-input", name)
		})
	}
}

func TestDocumentsAreNoFinding(t *testing.T) {
	files := twoRanks()
	maps.Copy(files, map[string]string{
		"README": "The slow run", "rank2.log": "", "server.log.1.zst": zstdMagic,
		"expected.json": "{}", "bench_results.json": "{}",
	})
	got := importtest.Import(t, importtest.Folder(t, files))
	if warnings := got.Warnings(); len(warnings) > 0 {
		t.Errorf("got %v, want no finding", warnings)
	}
	if want := "skipped 5 file(s)"; !strings.Contains(strings.Join(got.Notes, "\n"), want) {
		t.Errorf("got notes %q, want %q", got.Notes, want)
	}
}

func TestOtherFilesAreStoredButAreNoWarning(t *testing.T) {
	for name, content := range map[string]string{
		"stats.csv":      "Name,Calls\n",
		"rank1.json.zst": zstdMagic,
		"all.tar.gz":     tarOf(t, "out/rank1.json"),
	} {
		t.Run(name, func(t *testing.T) {
			files := twoRanks()
			files[name] = content
			importtest.Import(t, importtest.Folder(t, files)).HasWarning("skipped-input", name)
		})
	}
}

func TestADanglingLinkIsAWarningUnlessItIsToALog(t *testing.T) {
	folder := importtest.Folder(t, twoRanks())
	for _, name := range []string{"node2", "latest.log"} {
		testenv.Must(t, os.Symlink("nowhere", filepath.Join(folder, name)))
	}
	importtest.Import(t, folder, "unreadable-input").HasWarning("unreadable-input", "node2: no such file")
}

func TestAGapInTheRanksIsStored(t *testing.T) {
	files := twoRanks()
	files["rank3.json"] = rankProfile(3).String()
	importtest.Import(t, importtest.Folder(t, files)).HasWarning("skipped-input", "no input holds rank 2")
}

func TestRanksWithAGapInWallTimeAreAWarning(t *testing.T) {
	late := rankProfile(1)
	late.start += 3600e6
	files := twoRanks()
	files["rank1.json"] = late.String()
	got := importtest.Import(t, importtest.Folder(t, files), "clock-gap")
	got.HasWarning("clock-gap", "rank1.json begins 1h0m0s after")
}

func TestAnotherRanksFileOfTheSameNameIsAWarning(t *testing.T) {
	for name, content := range map[string]string{
		"node1.tar.gz":                       tarOf(t, "out/node1/run.pt.trace.json"),
		"node1/.run.pt.trace.json.gz.Ab12Cd": "half",
	} {
		t.Run(name, func(t *testing.T) {
			files := map[string]string{"node0/run.pt.trace.json": rankProfile(0).String(), name: content}
			importtest.Import(t, importtest.Folder(t, files), "unreadable-input")
		})
	}
}
