package lanes

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

const runLength = 100_000

// overlapping returns kernels in no order, and how many run in each nanosecond.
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

func load(t *testing.T, events []trace.Event, order Order) *Sheet {
	sheet, err := Load(t.Context(), testenv.Trace(t, nil, events), new(Namer), order)
	testenv.Must(t, err)
	return sheet
}

func TestColumnsAgreeWithCountingByHand(t *testing.T) {
	events, running := overlapping(1)
	for _, budget := range []int{1 << 20, 1500} {
		sheet := load(t, events, Order{To: runLength, Budget: budget})
		if (sheet.Grain == 0) != (budget > len(events)) {
			t.Fatalf("a budget of %d gives a grain of %d", budget, sheet.Grain)
		}
		for _, width := range []int64{1, 7, 900, 20_000} {
			axis, device, streams := Axis{
				From:  5,
				Width: width,
			}, make(
				[]Column,
				min(4000, runLength/width-1),
			), make(
				[]int64,
				4000,
			)
			sheet.Device.Sample(axis, device, nil)
			rows := int64(0)
			for _, lane := range sheet.Lanes {
				for _, row := range lane {
					columns := make([]Column, len(device))
					row.Sample(axis, columns, nil)
					for x, c := range columns {
						streams[x] += c.BusyNS
					}
					rows++
				}
			}
			for x, c := range device {
				var busy, total int64
				for _, n := range running[axis.At(x):axis.At(x+1)] {
					busy, total = busy+int64(min(n, 1)), total+int64(n)
				}
				if slack := sheet.Grain; max(c.BusyNS-busy, busy-c.BusyNS) > slack ||
					max(streams[x]-total, total-streams[x]) > rows*slack ||
					busy > 0 && c.BusyNS == 0 {
					t.Fatalf(
						"budget %d, column %d of %d ns: busy %d and %d in all, want %d and %d",
						budget,
						x,
						width,
						c.BusyNS,
						streams[x],
						busy,
						total,
					)
				}
			}
		}
	}
}

func TestACoarseSheetKeepsItsBudgetAndItsLongEvents(t *testing.T) {
	events, _ := overlapping(2)
	sheet, spans, long := load(t, events, Order{To: runLength, Budget: 1000}), 0, 0
	for _, lane := range sheet.Lanes {
		for _, row := range lane {
			for _, s := range row.spans {
				spans++
				if sheet.Labels[s.Label].Name == "long" && s.End-s.Start == 2500 {
					long++
				}
			}
		}
	}
	for _, e := range events {
		if e.Name == "long" {
			long--
		}
	}
	if spans+len(sheet.Device.spans) > 1000 || long != 0 {
		t.Errorf("%d spans, and %d long events too many", spans, long)
	}
	if fine := load(t, events, Order{To: runLength, Budget: 1000, Coarsest: 20}); fine.Grain != 20 {
		t.Errorf("the grain is %d", fine.Grain)
	}
}

func TestCountersKeepPeaksAndRatesWhenThinned(t *testing.T) {
	var events []trace.Event
	for i := range int64(3 * mostPoints) {
		gauge := trace.Event{Kind: trace.Counter, Name: "queued", Start: 1000 + i*1000, Value: 1}
		if i == 777 {
			gauge.Value = 50
		}
		events = append(
			events,
			gauge,
			trace.Event{
				Kind:  trace.Counter,
				Name:  "rail_r0_sent_bytes",
				Start: gauge.Start,
				Value: float64(i % 5000 * 2000),
			},
		) // reset once
	}
	sheet := load(t, events, Order{To: 1e9, Budget: 1000})
	gauge, total := sheet.Counter("queued"), sheet.Counter("rail_r0_sent_bytes")
	if len(gauge.points) > mostPoints || gauge.Over(700e3, 800e3) != 50 || gauge.Over(900e3, 901e3) != 1 ||
		!math.IsNaN(gauge.Over(0, 1000)) {
		t.Errorf("%d points, with %v and %v", len(gauge.points), gauge.Over(700e3, 800e3), gauge.Over(900e3, 901e3))
	}
	for _, p := range [][2]int64{{100_100, 100_200}, {2e6, 6e6}} {
		if rate := total.Over(p[0], p[1]); math.Abs(rate/2e9-1) > 0.01 || total.Rail() != "r0" {
			t.Errorf("%s carries %g in %v", total.Rail(), rate, p)
		}
	}
}
