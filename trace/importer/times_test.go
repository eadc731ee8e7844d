package importer_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/vendors"
)

// These lengths of time are in microseconds.
const (
	second = 1_000_000
	hour   = 3600 * second
)

func TestEventsWithFalseTimesAreLeftOutAndCounted(t *testing.T) {
	t.Parallel()
	want := importtest.Import(t, importtest.File(t, profileOfRank(0).String()))
	for name, events := range map[string]string{
		"start 0":            kernelAt(0, 50),
		"most kernels at 0":  strings.Repeat(kernelAt(0, 0), 3*kernelsPerProfile),
		"from 0 to its end":  kernelAt(0, usualStart+50),
		"negative":           kernelAt(-70, 50),
		"since the epoch":    kernelAt(1790000000*second, 50),
		"minutes late":       kernelAt(usualStart+300*second, 50),
		"a host call at 0":   launchAt(100, 0),
		"a host call early":  launchAt(100, usualStart-hour),
		"covers its stream":  kernelAt(usualStart+1, 5*second),
		"the last, for days": kernelAt(usualStart+9000, 100*hour),
	} {
		t.Run(name, func(t *testing.T) {
			damaged := profileOfRank(0)
			damaged.extraEvents = events
			file := importtest.File(t, damaged.String())
			for _, path := range []string{file, createTrace(t, filepath.Join(t.TempDir(), "out.trace"), file)} {
				wantSameEvents(t, importtest.Import(t, path, "invalid-times"), want)
			}
		})
	}
}

func TestUnusualButRealTimesAreKept(t *testing.T) {
	t.Parallel()
	const nextDay = usualStart + 24*hour
	for name, p := range map[string]profile{
		"the clock starts at 0": {start: 10, extraEvents: kernelAt(0, 3)},
		"idle after 0":          {start: 100 * second, extraEvents: launchAt(0, 0) + kernelAt(0, 3)},
		"idle for a day":        {start: usualStart, extraEvents: launchAt(0, nextDay) + kernelAt(nextDay+5, 3)},
		"a hung collective":     {start: usualStart, extraEvents: kernelAt(usualStart+9000, hour/2)},
	} {
		t.Run(name, func(t *testing.T) {
			wantWorkersAndKernels(t, importtest.Import(t, importtest.File(t, p.String())), 1, kernelsPerProfile+1)
		})
	}
}

func TestKernelAtZeroThatNothingLaunchedIsLeftOut(t *testing.T) {
	t.Parallel()
	p := profile{start: 50 * second, extraEvents: kernelAt(0, 3)}
	got := importtest.Import(t, importtest.File(t, p.String()), "invalid-times")
	wantWorkersAndKernels(t, got, 1, kernelsPerProfile)
}

func TestKernelThatEndsBeforeItBeginsIsCounted(t *testing.T) {
	t.Parallel()
	p := profile{start: usualStart, extraEvents: kernelAt(usualStart+9000, -usualStart)}
	got := importtest.Import(t, importtest.File(t, p.String()), "invalid-times")
	got.WantWarning("invalid-times", "1 kernel(s) or copies end before")
}

func TestFalseTimeIsLeftOutOfEachTextFormat(t *testing.T) {
	t.Parallel()
	// This is the start of the 20th kernel, in nanoseconds and in microseconds.
	zeroOneStart := strings.NewReplacer("1790000000000200140", "0", "1790000000000200.140", "0")
	forEachVendorFormat(t, func(t *testing.T, format vendors.Format, content string) {
		if format.IsSQLite() || format.Name == "ncu-csv-raw" { // Neither has its starts as text.
			return
		}
		warningID := "invalid-times"
		if strings.HasPrefix(format.Name, "rocprofv3") { // These give the end, so the duration becomes impossible.
			warningID = "malformed-events"
		}
		got := importtest.Import(t, importtest.File(t, zeroOneStart.Replace(content)), warningID)
		wantWorkersAndKernels(t, got, 1, kernelsPerVendorFile-1)
	})
}

func TestSGLangsLaterStagesEndWithTheFirst(t *testing.T) {
	t.Parallel()
	for name, wait := range map[string]int64{"a long export": 20 * second, "just over a second": 1.1 * second} {
		t.Run(name, func(t *testing.T) {
			laterStage := profileOfRank(1)
			laterStage.extraEvents = kernelAt(usualStart+9000, wait)
			got := importtest.Import(t, importtest.Directory(t, map[string]string{
				"17.5-TP-0-PP-0.trace.json": profileOfRank(0).String(),
				"17.5-TP-0-PP-1.trace.json": laterStage.String(),
			}))
			wantWorkersAndKernels(t, got, 2, 2*kernelsPerProfile)
			got.WantWarning("skipped-input", "waited for the first stage to export")
		})
	}
}
