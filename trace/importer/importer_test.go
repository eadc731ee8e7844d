package importer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

// syntheticProfile returns a rank's PyTorch profile, which holds the events of synthetic.NewRun(rank, 2).
func syntheticProfile(rank int) string {
	text, _ := synthetic.NewRun(uint64(rank), 2).Kineto(rank, synthetic.Styles[rank%len(synthetic.Styles)])
	return string(text)
}

func encodeUTF16(t *testing.T, text string, mark unicode.BOMPolicy) string {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, mark).NewEncoder().String(text)
	testenv.Must(t, err)
	return encoded
}

func TestFileGivesTheSameEventsHoweverItIsSaved(t *testing.T) {
	t.Parallel()
	clean := syntheticProfile(1)
	gzipped := testenv.Gzip(t, clean)
	want := testenv.SortEvents(synthetic.NewRun(1, 2).Events)
	for name, content := range map[string]string{
		"bom.json":          "\ufeff" + clean,
		"utf16.json":        encodeUTF16(t, clean, unicode.UseBOM),
		"unpacked.json.gz":  clean,
		"packed.json":       gzipped,
		"twice.json.gz":     testenv.Gzip(t, gzipped),
		"in-members.gz":     testenv.Gzip(t, clean[:500]) + testenv.Gzip(t, clean[500:]),
		"padded.json.gz":    gzipped + strings.Repeat("\x00", 512),
		"padded-short.gz":   gzipped + "\n",
		"with-garbage.gz":   gzipped + "trailing garbage",
		"padded.json.zst":   compressZstd(clean) + strings.Repeat("\x00", 512),
		"with-blanks.trace": "\n\n " + clean + "\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			got := importtest.Import(t, testenv.WriteFile(t, t.TempDir(), name, []byte(content)))
			testenv.WantSameEvents(t, testenv.AllEvents(t, got.Reader), want)
			if warnings := got.Warnings(); len(warnings) > 0 {
				t.Errorf("got the warnings %v, want none", warnings)
			}
		})
	}
}

func TestTextThatIsNotUTF8NeedsItsEncodingNamed(t *testing.T) {
	t.Parallel()
	const text = `{"traceEvents":[{"ph":"X","cat":"cpu_op","name":"显存","tid":1,"ts":1,"dur":1}]}`
	const events = "w0 operator 显存 1000+1000 thread=1"
	inGBK := importtest.File(t, strings.Replace(text, "显存", "\xcf\xd4\xb4\xe6", 1))
	inUTF16 := importtest.File(t, encodeUTF16(t, text, unicode.IgnoreBOM))

	importtest.Import(t, inGBK).WantNote("--encoding")
	importtest.WantImportError(t, inUTF16, "--encoding")
	for path, encoding := range map[string]string{importtest.File(t, text): "", inGBK: "gbk", inUTF16: "utf-16le"} {
		got := importtest.ImportWith(t, importer.Options{Encoding: encoding}, []string{path})
		got.WantEvents(events)
		if len(got.Notes) > 0 {
			t.Errorf("encoding %q: got the notes %q, want none", encoding, got.Notes)
		}
	}
}

func TestDirectoryOfRanksIsReadInNaturalOrder(t *testing.T) {
	t.Parallel()
	dir := importtest.Directory(t, map[string]string{
		"host/rank10.json":   syntheticProfile(10),
		"host/rank2.json":    syntheticProfile(2),
		"host/rank1.json":    syntheticProfile(1),
		"host/rank3.json":    "",
		"host/rank4.json.gz": strings.Repeat("\x00", 5000),
		"._rank1.json":       "\x00\x05\x16\x07",
		"a_summary.txt":      "Name  Self CPU",
	})
	testenv.Must(t, os.Symlink(dir, filepath.Join(dir, "host/circle")))
	testenv.Must(t, os.CopyFS(filepath.Join(dir, "earlier.trace"), os.DirFS(testenv.Fixture("traces/v1.trace"))))

	paths := []string{dir, filepath.Join(dir, "host/rank2.json")}
	result := importtest.ImportAll(t, paths, "unreadable-input", "unreadable-input")
	var got []string
	for _, w := range result.Workers() {
		got = append(got, fmt.Sprintf("%d:%s:%s", w.ID, w.Rank, w.File))
	}
	want := []string{"0:1:host/rank1.json", "1:2:host/rank2.json", "2:10:host/rank10.json"}
	if !slices.Equal(got, want) {
		t.Errorf("got the workers %v, want %v", got, want)
	}
	result.WantWarning("skipped-input", "earlier.trace (a Kernelight trace)")
	result.WantWarning("duplicate-input", "rank2.json is given twice")
	result.WantWarning("unreadable-input", "rank3.json: the file is empty")
	result.WantWarning("unreadable-input", "rank4.json.gz")
}

func TestLinkToADirectoryIsFollowed(t *testing.T) {
	t.Parallel()
	dir := importtest.Directory(t, map[string]string{"a.json": oneSecondProfile(0, 1)})
	linked := importtest.Directory(t, map[string]string{"b.json": oneSecondProfile(1, 1)})
	testenv.Must(t, os.Symlink(linked, filepath.Join(dir, "link")))
	importtest.Import(t, dir).WantWorkers("w0 kineto-json rank=0 device=0\nw1 kineto-json rank=1 device=0")
}

func TestTraceIsMergedWithAFile(t *testing.T) {
	t.Parallel()
	stored := testenv.Fixture("traces/v1.trace")
	got := importtest.ImportAll(t, []string{importtest.File(t, syntheticProfile(0)), stored})
	want := testenv.AllEvents(t, testenv.Open(t, stored))
	for i := range want {
		want[i].Worker = 1
	}
	secondWorker := trace.Query{Columns: trace.AllColumns, Workers: []int32{1}}
	testenv.WantSameEvents(t, testenv.Events(t, got.Reader, secondWorker), want)
	workers := got.Workers()
	if len(workers) != 2 {
		t.Fatalf("got %d workers, want 2", len(workers))
	}
	if workers[1].Host != "n41" {
		t.Errorf("got the host %q, want n41", workers[1].Host)
	}
}

// The stored trace was written by the release that introduced its format, and is never written again.
func TestTraceOfFormatVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	stored := importtest.Import(t, testenv.Fixture("traces/v1.trace"))
	wantSameEvents(t, stored, importtest.Import(t, testenv.Fixture("kineto/modern.json")))
	stored.WantWorkers("w0 kineto-json host=n41 pid=500 rank=3 device=0 model=Example GPU")
	if stored.Len() != 17 {
		t.Errorf("got %d events, want 17", stored.Len())
	}
	if warnings := stored.Warnings(); len(warnings) > 0 {
		t.Errorf("got the warnings %v, want none", warnings)
	}
}
