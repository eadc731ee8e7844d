package lanes

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

const runLength = 100_000

// overlapping returns kernels on two streams in random order, and how many of them run in each nanosecond.
func overlapping(seed uint64) (events []trace.Event, running [runLength]int) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range 3000 {
		e := trace.Event{
			Kind:     trace.Kernel,
			Name:     "gemm",
			Start:    random.Int64N(runLength - 3000),
			Duration: 1 + random.Int64N(30),
			Stream:   trace.Some(random.Int64N(2)),
		}
		if random.IntN(300) == 0 {
			e.Name, e.Duration = "long", 2500
		}
		for at := range e.Duration {
			running[e.Start+at]++
		}
		events = append(events, e)
	}
	return events, running
}

// streamBusyNS returns each column's busy time summed over all the rows of all lanes, and the number of those rows.
func streamBusyNS(layout *Layout, axis Axis, columnCount int) (busyNS []int64, rows int64) {
	busyNS = make([]int64, columnCount)
	for _, lane := range layout.Lanes {
		for _, row := range lane {
			columns := make([]Column, columnCount)
			row.Sample(axis, columns, nil)
			for x, c := range columns {
				busyNS[x] += c.BusyNS
			}
			rows++
		}
	}
	return busyNS, rows
}

func load(t *testing.T, events []trace.Event, options LoadOptions) *Layout {
	layout, err := Load(t.Context(), testenv.Trace(t, nil, events), new(LabelCache), options)
	testenv.Must(t, err)
	return layout
}

func TestColumnsAgreeWithCountingByHand(t *testing.T) {
	events, running := overlapping(1)
	for maxSpans, wantMerging := range map[int]bool{1 << 20: false, 1500: true} {
		layout := load(t, events, LoadOptions{To: runLength, MaxSpans: maxSpans})
		if got := layout.Resolution > 0; got != wantMerging {
			t.Fatalf("with %d spans, merging is %v, want %v", maxSpans, got, wantMerging)
		}
		for _, columnNS := range []int64{1, 7, 900, 20_000} {
			axis := Axis{From: 5, ColumnNS: columnNS}
			device := make([]Column, min(4000, runLength/columnNS-1))
			layout.Device.Sample(axis, device, nil)
			streams, rows := streamBusyNS(layout, axis, len(device))
			for x, column := range device {
				var wantBusy, wantTotal int64
				for _, count := range running[axis.TimeAt(x):axis.TimeAt(x+1)] {
					wantBusy += int64(min(count, 1))
					wantTotal += int64(count)
				}
				looksIdle := wantBusy > 0 && column.BusyNS == 0
				if stats.Abs(column.BusyNS-wantBusy) > layout.Resolution || looksIdle {
					t.Fatalf("%d spans, column %d of %d ns: the device is busy for %d ns, want %d",
						maxSpans, x, columnNS, column.BusyNS, wantBusy)
				}
				if stats.Abs(streams[x]-wantTotal) > rows*layout.Resolution {
					t.Fatalf("%d spans, column %d of %d ns: the streams are busy for %d ns, want %d",
						maxSpans, x, columnNS, streams[x], wantTotal)
				}
			}
		}
	}
}

func TestACoarseLayoutKeepsItsLimitAndItsLongEvents(t *testing.T) {
	events, _ := overlapping(2)
	layout := load(t, events, LoadOptions{To: runLength, MaxSpans: 1000})
	spans := len(layout.Device.spans)
	var gotLong, wantLong int
	for _, lane := range layout.Lanes {
		for _, row := range lane {
			spans += len(row.spans)
			for _, s := range row.spans {
				if layout.Labels[s.Label].Name == "long" && s.End-s.Start == 2500 {
					gotLong++
				}
			}
		}
	}
	for _, e := range events {
		if e.Name == "long" {
			wantLong++
		}
	}
	if spans > 1000 {
		t.Errorf("got %d spans, want at most 1000", spans)
	}
	if gotLong != wantLong {
		t.Errorf("%d long events are exact, want all %d", gotLong, wantLong)
	}
	if got := load(t, events, LoadOptions{To: runLength, MaxSpans: 1000, MaxResolution: 20}).Resolution; got != 20 {
		t.Errorf("got a resolution of %d, want its limit of 20", got)
	}
}

func TestCountersKeepPeaksAndRatesWhenDownsampled(t *testing.T) {
	var events []trace.Event
	for i := range int64(3 * maxPoints) {
		gauge := trace.Event{Kind: trace.Counter, Name: "queued", Start: 1000 + i*1000, Value: 1}
		if i == 777 {
			gauge.Value = 50
		}
		total := trace.Event{Kind: trace.Counter, Name: "rail_r0_sent_bytes", Start: gauge.Start}
		total.Value = float64(i % 5000 * 2000) // It is reset once.
		events = append(events, gauge, total)
	}
	layout := load(t, events, LoadOptions{To: 1e9, MaxSpans: 1000})
	gauge := layout.Counter("queued")
	if len(gauge.points) > maxPoints {
		t.Errorf("got %d points, want at most %d", len(gauge.points), maxPoints)
	}
	if got := gauge.ValueIn(700e3, 800e3); got != 50 {
		t.Errorf("got %v around the peak, want 50", got)
	}
	if got := gauge.ValueIn(900e3, 901e3); got != 1 {
		t.Errorf("got %v after the peak, want 1", got)
	}
	if got := gauge.ValueIn(0, 1000); !math.IsNaN(got) {
		t.Errorf("got %v before the first sample, want NaN", got)
	}
	total := layout.Counter("rail_r0_sent_bytes")
	if got := total.Rail(); got != "r0" {
		t.Errorf("got the rail %q, want r0", got)
	}
	for _, period := range [][2]int64{{100_100, 100_200}, {2e6, 6e6}} {
		if got := total.ValueIn(period[0], period[1]); math.Abs(got/2e9-1) > 0.01 {
			t.Errorf("got %g bytes a second in %v, want 2e9", got, period)
		}
	}
}

func TestAnUnknownCounterIsShownWithItsOwnUnitAndKind(t *testing.T) {
	definition := counter.Definition{Measure: "swapped", Unit: counter.Bytes, Kind: counter.Total}
	sample := counter.Source{}.DefinedEvent(definition)
	later := sample
	later.Start = 1e9
	later.Value = 5e6
	series := load(t, []trace.Event{sample, later}, LoadOptions{To: 2e9, MaxSpans: 1000}).Counter("swapped")
	if got := series.Format(series.ValueIn(0, 1e9)); got != "5.00 MB/s" {
		t.Errorf("got %q, want 5.00 MB/s", got)
	}
}
