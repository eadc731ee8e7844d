package ncu_test

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

func page(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(testenv.Fixture("ncu/" + name + ".csv"))
	testenv.Must(t, err)
	return string(text)
}

func open(t *testing.T, text string) (*trace.Reader, error) {
	t.Helper()
	reader, err := importer.Open(
		t.Context(),
		[]string{testenv.WriteFile(t, t.TempDir(), "k.csv", []byte(text))},
		importer.Options{},
	)
	if err == nil {
		t.Cleanup(func() { reader.Close() })
	}
	return reader, err
}

func events(t *testing.T, text string) []trace.Event {
	t.Helper()
	reader, err := open(t, text)
	testenv.Must(t, err)
	if ids := testenv.WarningIDs(reader); ids != nil {
		t.Errorf("warnings: %v", ids)
	}
	return testenv.AllEvents(t, reader)
}

func TestBothPagesGiveTheSameLaunches(t *testing.T) {
	got := events(t, page(t, "details"))
	testenv.SameEvents(t, events(t, page(t, "raw")), got)
	const attributes = `{"block":[512,1,1],"grid":[2048,1,1],"measured":{"achieved_occupancy":0.713,"compute_share":0.145,` +
		`"dram_bytes_per_second":2610000000000,"dram_share":0.781,"duration_ns":12480,"limit_registers":3,"memory_share":0.8125,` +
		`"shared_config_bytes":32768},"registers":40,"shared_bytes":128}`
	if len(got) != 2 || got[0].Attributes != attributes || got[0].Duration != 12_480 || got[1].Duration != 1_204_000 ||
		got[1].Name != "tile_gemm" {
		t.Errorf("got %+v", got)
	}
}

func TestASpreadsheetChangesNothing(t *testing.T) {
	for _, name := range []string{"details", "raw"} {
		text := page(t, name)
		want := events(t, text)
		for seed := range uint64(15) {
			testenv.SameEvents(
				t,
				events(
					t,
					importtest.Resave(t, text[max(strings.Index(text, `"ID"`), 0):], rand.New(rand.NewPCG(seed, 0))),
				),
				want,
			)
		}
	}
}

const shortHeader = "ID,Process ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n"

func TestDurationsInEveryUnitAndSpelling(t *testing.T) {
	for rows, want := range map[string]int64{
		`0,1,k,Duration,usecond,"1,234.50"`:                           1_234_500,
		`0,1,k,Duration (gpu__time_duration.sum),ms,1.42`:             1_420_000,
		`0,1,k,gpu__time_duration.sum,nsecond,"24,000"`:               24_000,
		`0,1,k,Duration,s,"2,5E-03"`:                                  2_500_000,
		"0,1,k,Duration,us,1.024\n0,1,k,Executed Ipc Active,,0.5":     1024,
		"0,1,k,Duration,us,1.024\n0,1,k,Executed Ipc Active,,\"0,5\"": 1_024_000,
	} {
		if got := events(t, shortHeader+rows)[0].Duration; got != want {
			t.Errorf("%s: %d ns, want %d", rows, got, want)
		}
	}
}

func TestRoundedKilobytesOfSharedMemoryAreRecovered(t *testing.T) {
	got := events(
		t,
		shortHeader+"0,1,k,Duration,ns,5\n0,1,k,Static Shared Memory Per Block,Kbyte/block,4.10\n0,1,k,Shared Memory Configuration Size,Kbyte,8.19",
	)
	if want := `{"measured":{"duration_ns":5,"shared_config_bytes":8192},"shared_bytes":4096}`; got[0].Attributes != want {
		t.Errorf("got %s, want %s", got[0].Attributes, want)
	}
}

func TestBadFilesNameTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		shortHeader + "0,1,k,Duration,us,1.024":                     `line 2: gpu__time_duration.sum: "1.024" is ambiguous`,
		"title\n" + shortHeader + "0,1,k,Duration,us,fast":          `line 3: gpu__time_duration.sum: "fast" is not a number`,
		shortHeader + "0,1,k,Duration,us,1e999":                     "impossibly large",
		shortHeader + "0,1,k,Duration,cycle,5":                      `unknown unit "cycle"`,
		"ID,Process ID,Kernel Name,gpu__time_duration.sum\n0,1,k,5": "has no unit",
		shortHeader:                            "no launches",
		"Process ID,Kernel Name,Invocations\n": "--print-summary",
		"==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - no access\n": "ERR_NVGPUCTRPERM",
		"==PROF== Connected\n  Duration  us  5\n":                      "--csv",
		"NVR\x00\x02": "ncu --import",
	} {
		if _, err := open(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestLossesAreWarnedOf(t *testing.T) {
	whole := page(t, "raw")
	for text, want := range map[string]string{
		whole[:len(whole)-4]:                    "malformed-events",
		shortHeader + "0,1,k,L2 Hit Rate,%,4.5": "missing-durations",
	} {
		reader, err := open(t, text)
		testenv.Must(t, err)
		if ids := testenv.WarningIDs(reader); !slices.Equal(ids, []string{want}) || reader.Len() != 1 {
			t.Errorf("%d events and %v, want 1 and %s", reader.Len(), ids, want)
		}
	}
}

func TestJoinedFilesKeepTheirLaunchesApart(t *testing.T) {
	const smallTable = "GPU ID,GPU Name,NUMA,CPUs,Memory\n7,H100,0,0-15,0\n"
	otherRun := strings.ReplaceAll(page(t, "raw"), `"81.25"`, `"81.5"`)
	otherRun = strings.ReplaceAll(otherRun, "tile_gemm", "other_gemm")
	if got := events(t, page(t, "details")+smallTable+otherRun); len(got) != 4 {
		t.Errorf("%d launches, want 4", len(got))
	}
}
