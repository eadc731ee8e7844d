package importer_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/fixtures/vendors"
)

// Lengths of time in microseconds.
const second, hour = 1_000_000, 3_600_000_000

func TestEventsWithFalseTimesAreLeftOutAndCounted(t *testing.T) {
	want := testenv.AllEvents(t, importtest.Import(t, importtest.File(t, rankProfile(0).String())).Reader)
	for name, events := range map[string]string{
		"start 0":            kernelAt(0, 50),
		"most kernels at 0":  strings.Repeat(kernelAt(0, 0), 3*profileKernels),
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
			damaged := rankProfile(0)
			damaged.extra = events
			file := importtest.File(t, damaged.String())
			for _, path := range []string{file, create(t, filepath.Join(t.TempDir(), "out.trace"), file)} {
				testenv.SameEvents(t, testenv.AllEvents(t, importtest.Import(t, path, "invalid-times").Reader), want)
			}
		})
	}
}

func TestUnusualButRealTimesStay(t *testing.T) {
	const nextDay = usualStart + 24*hour
	for name, p := range map[string]profile{
		"the clock starts at 0": {start: 10, extra: kernelAt(0, 3)},
		"idle after 0":          {start: 100 * second, extra: launchAt(0, 0) + kernelAt(0, 3)},
		"idle for a day":        {start: usualStart, extra: launchAt(0, nextDay) + kernelAt(nextDay+5, 3)},
		"a hung collective":     {start: usualStart, extra: kernelAt(usualStart+9000, hour/2)},
	} {
		t.Run(name, func(t *testing.T) {
			hasKernels(t, importtest.Import(t, importtest.File(t, p.String())), 1, profileKernels+1)
		})
	}
}

func TestAKernelAtZeroThatNothingLaunchedIsLeftOut(t *testing.T) {
	p := profile{start: 50 * second, extra: kernelAt(0, 3)}
	hasKernels(t, importtest.Import(t, importtest.File(t, p.String()), "invalid-times"), 1, profileKernels)
}

func TestAKernelThatEndsBeforeItBeginsIsCounted(t *testing.T) {
	p := profile{start: usualStart, extra: kernelAt(usualStart+9000, -usualStart)}
	got := importtest.Import(t, importtest.File(t, p.String()), "invalid-times")
	got.HasWarning("invalid-times", "1 kernel(s) or copies end before")
}

func TestAFalseTimeIsLeftOutOfEachTextFormat(t *testing.T) {
	inEachFormat(t, func(t *testing.T, format vendors.Format, text string) {
		// The 20th kernel begins 200,140 ns after the origin.
		damaged := strings.NewReplacer("1790000000000200140", "0", "1790000000000200.140", "0").Replace(text)
		if damaged == text || strings.HasPrefix(text, "SQLite") {
			return
		}
		if strings.HasPrefix(format.Name, "rocprofv3") { // These give the end, which is then too far.
			hasKernels(t, importtest.Import(t, importtest.File(t, damaged), "malformed-events"), 1, kernels-1)
			return
		}
		hasKernels(t, importtest.Import(t, importtest.File(t, damaged), "invalid-times"), 1, kernels-1)
	})
}

func TestSGLangsLaterStagesEndWithTheFirst(t *testing.T) {
	later := rankProfile(1)
	later.extra = kernelAt(usualStart+9000, 20*second)
	got := importtest.Import(t, importtest.Folder(t, map[string]string{
		"17.5-TP-0-PP-0.trace.json": rankProfile(0).String(), "17.5-TP-0-PP-1.trace.json": later.String(),
	}))
	hasKernels(t, got, 2, 2*profileKernels)
	got.HasWarning("skipped-input", "waited for the first stage to export")
}
