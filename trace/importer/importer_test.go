package importer_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

func open(t *testing.T, options importer.Options, paths ...string) *trace.Reader {
	t.Helper()
	reader, err := importer.Open(t.Context(), paths, options)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, reader.Close()) })
	return reader
}

func rankFile(rank int) []byte {
	text, _ := synthetic.NewRun(uint64(rank), 2).Kineto(rank, synthetic.Styles[rank%len(synthetic.Styles)])
	return text
}

func TestAFileAsPeopleSaveItGivesTheSameEvents(t *testing.T) {
	clean := rankFile(1)
	gzipped := func(content []byte) []byte {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, _ = writer.Write(content)
		testenv.Must(t, writer.Close())
		return packed.Bytes()
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(clean)
	testenv.Must(t, err)
	want := testenv.Sorted(synthetic.NewRun(1, 2).Events)
	for name, content := range map[string][]byte{
		"bom.json":          append([]byte("\xef\xbb\xbf"), clean...),
		"utf16.json":        utf16,
		"unpacked.json.gz":  clean,
		"packed.json":       gzipped(clean),
		"twice.json.gz":     gzipped(gzipped(clean)),
		"in-members.gz":     slices.Concat(gzipped(clean[:500]), gzipped(clean[500:])),
		"padded.json.gz":    append(gzipped(clean), make([]byte, 512)...),
		"padded-short.gz":   append(gzipped(clean), '\n'),
		"with-blanks.trace": slices.Concat([]byte("\n\n "), clean, []byte("\r\n\r\n")),
	} {
		t.Run(name, func(t *testing.T) {
			reader := open(t, importer.Options{}, testenv.WriteFile(t, t.TempDir(), name, content))
			testenv.SameEvents(t, testenv.AllEvents(t, reader), want)
			if len(reader.Warnings()) > 0 {
				t.Error(reader.Warnings())
			}
		})
	}
}

func TestAFolderOfRanks(t *testing.T) {
	folder := t.TempDir()
	for _, rank := range []int{10, 2, 1} {
		testenv.WriteFile(t, folder, fmt.Sprintf("host/rank%d.json", rank), rankFile(rank))
	}
	testenv.WriteFile(t, folder, "._rank1.json", []byte("\x00\x05\x16\x07"))
	testenv.WriteFile(t, folder, "a_summary.txt", []byte("Name  Self CPU"))
	testenv.WriteFile(t, folder, "host/rank3.json", nil)
	testenv.WriteFile(t, folder, "host/rank4.json.gz", make([]byte, 5000))
	testenv.Must(t, os.Symlink(folder, filepath.Join(folder, "host/circle")))
	testenv.Must(t, os.CopyFS(filepath.Join(folder, "earlier.trace"), os.DirFS(testenv.Fixture("traces/v1.trace"))))

	paths := []string{folder, filepath.Join(folder, "host/rank2.json")}
	reader := importtest.ImportAll(t, paths, "unreadable-input", "unreadable-input")
	var got []string
	for _, w := range reader.Workers() {
		got = append(got, fmt.Sprintf("%d:%s:%s", w.ID, w.Rank, w.File))
	}
	if want := []string{
		"0:1:host/rank1.json",
		"1:2:host/rank2.json",
		"2:10:host/rank10.json",
	}; !slices.Equal(
		got,
		want,
	) {
		t.Errorf("workers = %v, want %v", got, want)
	}
	reader.HasWarning("skipped-input", "earlier.trace (a Kernelight trace)")
	reader.HasWarning("duplicate-input", "rank2.json is given twice")
	reader.HasWarning("unreadable-input", "rank3.json: the file is empty")
	reader.HasWarning("unreadable-input", "rank4.json.gz")
}

func TestALinkedFolderIsFollowed(t *testing.T) {
	folder, elsewhere := t.TempDir(), t.TempDir()
	testenv.WriteFile(t, folder, "a.json", []byte(rankAt(0, 1)))
	testenv.WriteFile(t, elsewhere, "b.json", []byte(rankAt(1, 1)))
	testenv.Must(t, os.Symlink(elsewhere, filepath.Join(folder, "link")))
	importtest.Import(t, folder).HasWorkers("w0 kineto-json rank=0 device=0\nw1 kineto-json rank=1 device=0")
}

func TestATraceAndAFileTogether(t *testing.T) {
	stored := testenv.Fixture("traces/v1.trace")
	reader := open(t, importer.Options{}, testenv.WriteFile(t, t.TempDir(), "rank0.json", rankFile(0)), stored)
	want := testenv.AllEvents(t, testenv.Open(t, stored))
	for i := range want {
		want[i].Worker = 1
	}
	testenv.SameEvents(t, testenv.Events(t, reader, trace.Query{Columns: trace.AllColumns, Workers: []int32{1}}), want)
	if workers := reader.Workers(); len(workers) != 2 || workers[1].Host != "n41" {
		t.Errorf("workers = %+v", workers)
	}
}

// The stored trace was written by the release that introduced its format, and is never remade.
func TestATraceOfFormatVersion1OpensWhole(t *testing.T) {
	stored := testenv.Open(t, testenv.Fixture("traces/v1.trace"))
	testenv.SameEvents(
		t,
		testenv.AllEvents(t, stored),
		testenv.AllEvents(t, open(t, importer.Options{}, testenv.Fixture("kineto/modern.json"))),
	)
	if w := stored.Workers(); stored.Len() != 17 || len(stored.Warnings()) > 0 || w[0].Rank != trace.Some(3) ||
		w[0].DeviceName != "Example GPU" {
		t.Errorf("%d events, workers %+v, warnings %v", stored.Len(), w, stored.Warnings())
	}
}
