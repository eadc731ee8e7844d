package importer_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
)

// rankAt is a rank's file that holds one second of work.
func rankAt(rank, second int) string {
	return fmt.Sprintf(
		`{"distributedInfo":{"rank":%d},"traceEvents":[{"ph":"X","cat":"kernel","name":"k","pid":0,"ts":%d000000,"dur":1000000}]}`,
		rank,
		second,
	)
}

func TestTwoRunsInAFolderAreKeptApart(t *testing.T) {
	got := importtest.Import(t, importtest.Folder(t, map[string]string{
		"a.json": rankAt(0, 500), "b.json": rankAt(1, 500), "c.json": rankAt(0, 10), "d.json": rankAt(1, 12),
	}), "several-runs")
	got.HasWorkers(`
		w0 kineto-json replica=run 2 rank=0 device=0
		w1 kineto-json replica=run 2 rank=1 device=0
		w2 kineto-json replica=run 1 rank=0 device=0
		w3 kineto-json replica=run 1 rank=1 device=0`)
	if message := got.Warnings()[0].Message; !strings.Contains(
		message,
		"run 1 is c.json, d.json; run 2 is a.json, b.json",
	) {
		t.Error(message)
	}
}

func TestRanksWhoseClocksDifferStayOneRunWithAFinding(t *testing.T) {
	got := importtest.Import(
		t,
		importtest.Folder(t, map[string]string{"a.json": rankAt(0, 10), "b.json": rankAt(1, 3611)}),
	)
	got.HasWorkers("w0 kineto-json rank=0 device=0\nw1 kineto-json rank=1 device=0")
	got.HasWarning("skipped-input", "b.json begins 1h0m0s after a.json ends")
}

func TestManyOtherFilesShareAFinding(t *testing.T) {
	files := map[string]string{"rank0.json": rankAt(0, 1)}
	for i := range 40 {
		files[fmt.Sprint("data", i)] = "text"
	}
	importtest.Import(t, importtest.Folder(t, files)).HasWarning("skipped-input", "skipped 40 file(s)")
}
