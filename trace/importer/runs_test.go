package importer_test

import (
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
)

func TestTwoRunsInADirectoryAreKeptApart(t *testing.T) {
	t.Parallel()
	dir := importtest.Directory(t, map[string]string{
		"a.json": oneSecondProfile(0, 500),
		"b.json": oneSecondProfile(1, 500),
		"c.json": oneSecondProfile(0, 10),
		"d.json": oneSecondProfile(1, 12),
	})
	got := importtest.Import(t, dir, "several-runs")
	got.WantWorkers(`
		w0 kineto-json replica=run 2 rank=0 device=0
		w1 kineto-json replica=run 2 rank=1 device=0
		w2 kineto-json replica=run 1 rank=0 device=0
		w3 kineto-json replica=run 1 rank=1 device=0`)
	got.WantWarning("several-runs", "run 1 is c.json, d.json; run 2 is a.json, b.json")
}

func TestRanksWhoseBootClocksDifferStayOneRun(t *testing.T) {
	t.Parallel()
	dir := importtest.Directory(t, map[string]string{
		"a.json": oneSecondProfile(0, 10),
		"b.json": oneSecondProfile(1, 3611),
	})
	got := importtest.Import(t, dir)
	got.WantWorkers("w0 kineto-json rank=0 device=0\nw1 kineto-json rank=1 device=0")
	got.WantWarning("skipped-input", "b.json begins 1h0m0s after a.json ends")
}

func TestRanksWithAGapInWallTimeAreAWarning(t *testing.T) {
	t.Parallel()
	late := profileOfRank(1)
	late.start += hour
	got := importtest.Import(t, twoRanksWith(t, "rank1.json", late.String()), "clock-gap")
	got.WantWarning("clock-gap", "rank1.json begins 1h0m0s after")
}

func TestGapInTheRanksIsReported(t *testing.T) {
	t.Parallel()
	dir := twoRanksWith(t, "rank3.json", profileOfRank(3).String())
	importtest.Import(t, dir).WantWarning("skipped-input", "no input holds rank 2")
}
