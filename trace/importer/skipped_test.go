package importer_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// truncatedZstd is a zstd file that ends after its magic number.
const truncatedZstd = "\x28\xb5\x2f\xfd"

func TestUnreadFileThatMayBeARanksIsAWarning(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"rank2.json.zst":     truncatedZstd,
		"node2.xz":           "\xfd7zXZ\x00",
		"node2.7z":           "7z\xbc\xaf\x27\x1c",
		"node2.tgz":          tarGzOfOne(t, "out/rank2.json", ""),
		"node2.zip":          zipOf(t, twoRanks())[:100],
		"rank2.json":         `{"error":"not found"}`,
		"rank2.json.part":    "",
		".rank2.json.x7Ab2c": "{",
		"other.nsys-rep":     "",
		"rank3.json":         `{"distributedInfo":{"rank":2},"traceEvents":[]}`,
	} {
		t.Run(name, func(t *testing.T) {
			got := importtest.Import(t, twoRanksWith(t, name, content), "unreadable-input")
			got.WantWarning("unreadable-input", name)
		})
	}
}

func TestDocumentsGetOnlyANote(t *testing.T) {
	t.Parallel()
	files := twoRanks()
	maps.Copy(files, map[string]string{
		"README":             "The slow run",
		"rank2.log":          "",
		"server.log.1.zst":   truncatedZstd,
		"expected.json":      "{}",
		"bench_results.json": "{}",
	})
	got := importtest.Import(t, importtest.Directory(t, files))
	if warnings := got.Warnings(); len(warnings) > 0 {
		t.Errorf("got the warnings %v, want none", warnings)
	}
	got.WantNote("skipped 5 file(s)")
}

func TestOtherFilesGetAHarmlessWarning(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"stats.csv":      "Name,Calls\n",
		"rank1.json.zst": truncatedZstd,
		"all.tar.gz":     tarGzOfOne(t, "out/rank1.json", ""),
	} {
		t.Run(name, func(t *testing.T) {
			importtest.Import(t, twoRanksWith(t, name, content)).WantWarning("skipped-input", name)
		})
	}
}

func TestManyOtherFilesShareOneWarning(t *testing.T) {
	t.Parallel()
	files := map[string]string{"rank0.json": oneSecondProfile(0, 1)}
	for i := range 40 {
		files[fmt.Sprint("data", i)] = "text"
	}
	importtest.Import(t, importtest.Directory(t, files)).WantWarning("skipped-input", "skipped 40 file(s)")
}

func TestDanglingLinkIsAWarningUnlessItIsToALog(t *testing.T) {
	t.Parallel()
	dir := importtest.Directory(t, twoRanks())
	for _, name := range []string{"node2", "latest.log"} {
		testenv.Must(t, os.Symlink("nowhere", filepath.Join(dir, name)))
	}
	importtest.Import(t, dir, "unreadable-input").WantWarning("unreadable-input", "node2: no such file")
}

func TestUnreadFileOfAnotherHostWithTheSameNameIsAWarning(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"node1.tar.gz":                       tarGzOfOne(t, "out/node1/run.pt.trace.json", ""),
		"node1/.run.pt.trace.json.gz.Ab12Cd": "half",
	} {
		t.Run(name, func(t *testing.T) {
			files := map[string]string{"node0/run.pt.trace.json": profileOfRank(0).String(), name: content}
			importtest.Import(t, importtest.Directory(t, files), "unreadable-input")
		})
	}
}
