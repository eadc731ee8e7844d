package importer_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func zipOf(t *testing.T, files map[string]string) string { return testenv.Zip(t, testenv.FS(files)) }
func tarOf(t *testing.T, files map[string]string) string { return testenv.Tar(t, testenv.FS(files)) }

// tarGzOfOne returns a compressed tar archive with one member.
func tarGzOfOne(t *testing.T, name, content string) string {
	t.Helper()
	return testenv.Gzip(t, tarOf(t, map[string]string{name: content}))
}

// under returns the files with a directory put before each path.
func under(dir string, files map[string]string) map[string]string {
	moved := map[string]string{}
	for name, content := range files {
		moved[dir+"/"+name] = content
	}
	return moved
}

// pipeOf returns the path of a pipe from which the content can be read once.
func pipeOf(t *testing.T, content string) string {
	t.Helper()
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	t.Cleanup(func() { reader.Close() })
	go func() {
		_, _ = io.WriteString(writer, content) // The import fails if the content is incomplete.
		writer.Close()
	}()
	return fmt.Sprint("/dev/fd/", reader.Fd())
}

func wantSameTrace(t *testing.T, got, want *importtest.Result) {
	t.Helper()
	wantSameEvents(t, got, want)
	if !reflect.DeepEqual(got.Workers(), want.Workers()) {
		t.Errorf("got the workers %+v, want %+v", got.Workers(), want.Workers())
	}
	if !slices.Equal(got.Warnings(), want.Warnings()) {
		t.Errorf("got the warnings %v, want %v", got.Warnings(), want.Warnings())
	}
}

func TestArchiveIsImportedAsItsDirectory(t *testing.T) {
	t.Parallel()
	want := importtest.Import(t, importtest.Directory(t, twoRanks()))
	for name, content := range map[string]string{
		"zip":      zipOf(t, under("run", twoRanks())),
		"flat zip": zipOf(t, twoRanks()),
		"tar":      tarOf(t, under("home/run", twoRanks())),
		"tar.gz":   testenv.Gzip(t, tarOf(t, twoRanks())),
		"tar.zst":  compressZstd(tarOf(t, under("run", twoRanks()))),
	} {
		t.Run(name, func(t *testing.T) {
			wantSameTrace(t, importtest.Import(t, importtest.File(t, content)), want)
			created := createTrace(t, filepath.Join(t.TempDir(), "out.trace"), pipeOf(t, content))
			wantSameEvents(t, importtest.Import(t, created), want)
		})
	}
}

func TestArchiveOfATraceIsThatTrace(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "run.trace")
	writer, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	writer.SetWorker(trace.Worker{ID: 7, Host: "n41"})
	testenv.Must(t, writer.Write(testenv.Batch(trace.Event{Kind: trace.Kernel, Name: "k", Duration: 5, Worker: 7})))
	testenv.Must(t, writer.Close())

	archive := testenv.Zip(t, os.DirFS(dir))
	wantSameTrace(t, importtest.Import(t, importtest.File(t, archive)), importtest.Import(t, path))
}

func TestArchivesOfHostsAreReadAsSubdirectories(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"node0.tar.gz":  tarGzOfOne(t, "out/run.pt.trace.json", profileOfRank(0).String()),
		"node1.tar.gz":  tarGzOfOne(t, "out/run.pt.trace.json", profileOfRank(1).String()),
		"checkpoint.pt": zipOf(t, map[string]string{"archive/data.pkl": "weights"}),
	}
	for _, path := range []string{importtest.Directory(t, files), importtest.File(t, zipOf(t, files))} {
		got := importtest.Import(t, path)
		wantWorkersAndKernels(t, got, 2, 2*kernelsPerProfile)
		if file, want := got.Workers()[1].File, "node1.tar.gz/run.pt.trace.json"; file != want {
			t.Errorf("got the file %s, want %s", file, want)
		}
		got.WantWarning("skipped-input", "1 file(s) that add no worker: "+filepath.Join(path, "checkpoint.pt"))
	}
}

func TestMessagesNameMembersUnderTheArchivesPath(t *testing.T) {
	t.Parallel()
	files := twoRanks()
	files["rank1.json"] = files["rank1.json"][:2000]
	files["README"] = "The slow run"
	path := importtest.File(t, zipOf(t, under("run", files)))
	got := importtest.Import(t, path, "truncated-input")
	got.WantWarning("truncated-input", path+"/run/rank1.json: it is cut short")
	got.WantNote(path + "/run/README")

	path = importtest.File(t, zipOf(t, map[string]string{"run/a.json": ""}))
	importtest.WantImportError(t, path, path+": it holds no readable trace ("+path+"/run/a.json: the file is empty)")
	importtest.WantImportError(t, importtest.File(t, zipOf(t, nil)), "the archive holds no files")
}

func TestTruncatedTarKeepsTheRanksBeforeTheCut(t *testing.T) {
	t.Parallel()
	archive := tarOf(t, twoRanks())
	path := importtest.File(t, archive[:strings.Index(archive, "rank1.json")+100])
	got := importtest.Import(t, path, "unreadable-input")
	wantWorkersAndKernels(t, got, 1, kernelsPerProfile)
	got.WantWarning("unreadable-input", path+": the archive is damaged or cut short")
}

func TestRankComesFromTheArchivesNameAsFromADirectorys(t *testing.T) {
	t.Parallel()
	table := handMadeTables["Ascend"]
	archive := zipOf(t, map[string]string{"kernel_details.csv": table.header + table.rows})
	path := testenv.WriteFile(t, t.TempDir(), "rank3.zip", []byte(archive))
	importtest.Import(t, path).WantWorkers("w0 ascend-kernel-details rank=3")
}
