package ncu_test

import (
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// readPage returns the fixture for the page "details" or "raw".
func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(testenv.Fixture("ncu/" + name + ".csv"))
	testenv.Must(t, err)
	return string(text)
}

// importEvents returns the events of a file, which must import with no warning at all.
func importEvents(t *testing.T, text string) []trace.Event {
	t.Helper()
	got := importtest.Import(t, importtest.File(t, text))
	if warnings := got.Warnings(); len(warnings) > 0 {
		t.Errorf("got the warnings %v, want none", warnings)
	}
	return testenv.AllEvents(t, got.Reader)
}

func TestBothPagesGiveTheSameLaunches(t *testing.T) {
	t.Parallel()
	got := importEvents(t, readPage(t, "details"))
	testenv.WantSameEvents(t, importEvents(t, readPage(t, "raw")), got)
	if len(got) != 2 {
		t.Fatalf("got %d launches, want 2", len(got))
	}
	const attributes = `{"block":[512,1,1],"grid":[2048,1,1],"measured":{"achieved_occupancy":0.713,` +
		`"compute_share":0.145,"dram_bytes_per_second":2610000000000,"dram_share":0.781,"duration_ns":12480,` +
		`"limit_registers":3,"memory_share":0.8125,"shared_config_bytes":32768},"registers":40,"shared_bytes":128}`
	if got[0].Attributes != attributes {
		t.Errorf("got the attributes %s, want %s", got[0].Attributes, attributes)
	}
	for i, want := range []int64{12_480, 1_204_000} {
		if got[i].Duration != want {
			t.Errorf("launch %d lasts %d ns, want %d", i, got[i].Duration, want)
		}
	}
	if got[1].Name != "tile_gemm" {
		t.Errorf("got the name %q, want tile_gemm", got[1].Name)
	}
}

func TestSpreadsheetChangesNothing(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"details", "raw"} {
		text := readPage(t, name)
		want := importEvents(t, text)
		withoutLog := text[max(strings.Index(text, `"ID"`), 0):]
		for seed := range uint64(15) {
			saved := importtest.ResaveAsSpreadsheet(t, withoutLog, rand.New(rand.NewPCG(seed, 0)))
			testenv.WantSameEvents(t, importEvents(t, saved), want)
		}
	}
}

const shortHeader = "ID,Process ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n"

func TestDurationIsReadInEveryUnitAndSpelling(t *testing.T) {
	t.Parallel()
	for rows, want := range map[string]int64{
		`0,1,k,Duration,usecond,"1,234.50"`:                           1_234_500,
		`0,1,k,Duration (gpu__time_duration.sum),ms,1.42`:             1_420_000,
		`0,1,k,gpu__time_duration.sum,nsecond,"24,000"`:               24_000,
		`0,1,k,Duration,s,"2,5E-03"`:                                  2_500_000,
		"0,1,k,Duration,us,1.024\n0,1,k,Executed Ipc Active,,0.5":     1024,
		"0,1,k,Duration,us,1.024\n0,1,k,Executed Ipc Active,,\"0,5\"": 1_024_000,
	} {
		if got := importEvents(t, shortHeader+rows)[0].Duration; got != want {
			t.Errorf("%s: got %d ns, want %d", rows, got, want)
		}
	}
}

func TestRoundedKilobytesOfSharedMemoryAreRecovered(t *testing.T) {
	t.Parallel()
	const rows = "0,1,k,Duration,ns,5\n" +
		"0,1,k,Static Shared Memory Per Block,Kbyte/block,4.10\n" +
		"0,1,k,Shared Memory Configuration Size,Kbyte,8.19"
	const want = `{"measured":{"duration_ns":5,"shared_config_bytes":8192},"shared_bytes":4096}`
	if got := importEvents(t, shortHeader+rows)[0].Attributes; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBadFileIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ text, cause string }{
		{shortHeader + "0,1,k,Duration,us,1.024", `line 2: gpu__time_duration.sum: "1.024" is ambiguous`},
		{"title\n" + shortHeader + "0,1,k,Duration,us,fast", `line 3: gpu__time_duration.sum: "fast" is not a number`},
		{shortHeader + "0,1,k,Duration,us,1e999", "impossibly large"},
		{shortHeader + "0,1,k,Duration,cycle,5", `unknown unit "cycle"`},
		{"ID,Process ID,Kernel Name,gpu__time_duration.sum\n0,1,k,5", "has no unit"},
		{shortHeader, "no launches"},
		{"Process ID,Kernel Name,Invocations\n", "--print-summary"},
		{"==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - no access\n", "ERR_NVGPUCTRPERM"},
		{"==PROF== Connected\n  Duration  us  5\n", "--csv"},
		{"NVR\x00\x02", "ncu --import"},
	} {
		importtest.WantImportError(t, importtest.File(t, c.text), c.cause)
	}
}

func TestLossesAreAWarning(t *testing.T) {
	t.Parallel()
	whole := readPage(t, "raw")
	for text, warningID := range map[string]string{
		whole[:len(whole)-4]:                    "malformed-events",
		shortHeader + "0,1,k,L2 Hit Rate,%,4.5": "missing-durations",
	} {
		got := importtest.Import(t, importtest.File(t, text), warningID)
		if got.Len() != 1 {
			t.Errorf("%s: got %d events, want 1", warningID, got.Len())
		}
		if warnings := got.Warnings(); len(warnings) != 1 {
			t.Errorf("got the warnings %v, want only %s", warnings, warningID)
		}
	}
}

func TestConcatenatedFilesKeepTheirLaunchesApart(t *testing.T) {
	t.Parallel()
	const smallTable = "GPU ID,GPU Name,NUMA,CPUs,Memory\n7,H100,0,0-15,0\n"
	otherRun := strings.NewReplacer(`"81.25"`, `"81.5"`, "tile_gemm", "other_gemm").Replace(readPage(t, "raw"))
	if got := importEvents(t, readPage(t, "details")+smallTable+otherRun); len(got) != 4 {
		t.Errorf("got %d launches, want 4", len(got))
	}
}
