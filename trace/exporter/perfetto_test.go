package exporter_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/exporter"
)

var awkwardNames = []string{
	"",
	"gemm<float, 4>",
	`"quoted" \ slash`,
	"two\nlines\x1b[2J",
	"=SUM(A1)",
	"a;b,c",
	"内核 \u2028",
	"1e5",
}

var someWorkers = []trace.Worker{
	{ID: 0, Host: "n1", Role: "decode", Rank: trace.Some(0), Ranks: map[string]int{"tp": 0}, Dropped: 3},
	{ID: 1, Host: "n1", Rank: trace.Some(1), SharesProcessWith: trace.Some(0)},
	{ID: 2, Host: "n2", Role: trace.HostRole},
}

// overlappingEvents returns random events of every kind, which overlap, touch and coincide.
func overlappingEvents(random *rand.Rand, count int) (events []trace.Event) {
	maybeBelow := func(limit int64) (value trace.Optional) {
		if random.IntN(3) > 0 {
			value = trace.Some(random.Int64N(limit))
		}
		return value
	}
	oneOf := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	for range count {
		e := trace.Event{
			Kind:       trace.Kind(1 + random.IntN(int(trace.Counter))),
			Name:       oneOf(awkwardNames...),
			Worker:     random.Int32N(3),
			Start:      synthetic.Base + 1001*random.Int64N(300),
			Device:     maybeBelow(2),
			Attributes: oneOf("", `{"a":[1,"<"]}`, "no JSON"),
		}
		if e.Kind == trace.Counter {
			e.Value = random.NormFloat64() * 1e12
		} else {
			e.Duration = 1001 * random.Int64N(30)
			e.Stream = maybeBelow(2)
			e.Thread = maybeBelow(2)
			e.Bytes = maybeBelow(1 << 62)
			e.Operator = maybeBelow(9)
			e.Sequence = maybeBelow(9)
			e.Stack = oneOf("", "a.py\nb.py")
		}
		events = append(events, e)
	}
	return events
}

// timelineEvent is one entry of an exported file's traceEvents.
type timelineEvent struct {
	Ph, Cat, Name string
	PID, TID, ID  int
	TS, Dur       float64
}

// timesAsPerfettoReadsThem converts the times to nanoseconds as older releases of Perfetto do, rounding down.
func (e timelineEvent) timesAsPerfettoReadsThem() (start, end int64) {
	return int64(e.TS * 1000), int64(e.TS*1000) + int64(e.Dur*1000)
}

// timelineOf returns a source's Perfetto export, as text and decoded.
func timelineOf(t *testing.T, s exporter.Source) (text string, events []timelineEvent) {
	t.Helper()
	var out bytes.Buffer
	var file struct{ TraceEvents []timelineEvent }
	testenv.Must(t, exporter.Perfetto(t.Context(), &out, s))
	testenv.Must(t, json.Unmarshal(out.Bytes(), &file))
	return out.String(), file.TraceEvents
}

func TestAnyEventsNestOnTheirTracksAndImportBack(t *testing.T) {
	t.Parallel()
	for seed := range uint64(8) {
		events := overlappingEvents(rand.New(rand.NewPCG(seed, 1)), 400)
		reader := testenv.Trace(t, someWorkers, events)
		shifts := map[int32]exporter.Worker{2: {ShiftNS: -1e12}}
		text, timeline := timelineOf(t, exporter.Source{Reader: reader, Workers: shifts})

		open := map[int][]int64{}
		slices.SortStableFunc(timeline, func(a, b timelineEvent) int { return cmp.Compare(a.TS, b.TS) })
		for _, e := range slices.DeleteFunc(timeline, func(e timelineEvent) bool { return e.Ph != "X" }) {
			start, end := e.timesAsPerfettoReadsThem()
			ends := slices.DeleteFunc(open[e.TID], func(other int64) bool { return other <= start })
			isMisplaced := len(ends) > 0 && (end > ends[len(ends)-1] || e.Cat == "kernel")
			if start < 0 || isMisplaced {
				t.Fatalf("seed %d: Perfetto would drop or hide %+v", seed, e)
			}
			open[e.TID] = append(ends, end)
		}

		back := importtest.Import(t, importtest.File(t, text))
		testenv.WantSameEvents(t, testenv.AllEvents(t, back.Reader), testenv.SortEvents(events))
		if !reflect.DeepEqual(back.Workers(), someWorkers) {
			t.Fatalf("got the workers %+v, want %+v", back.Workers(), someWorkers)
		}
	}
}

func TestFlowsJoinLaunchesToTheirFirstWork(t *testing.T) {
	t.Parallel()
	one, two := trace.Some(1), trace.Some(2)
	text, timeline := timelineOf(t, exporter.Source{Reader: testenv.Trace(t, someWorkers, []trace.Event{
		{Kind: trace.Launch, Name: "graph", Start: 1000, Duration: 500, Thread: one, Correlation: one},
		{Kind: trace.Launch, Name: "starts nothing", Start: 2000, Duration: 500, Thread: one, Correlation: two},
		{Kind: trace.Kernel, Name: "first", Start: 3000, Duration: 900, Stream: one, Correlation: one, Worker: 1},
		{Kind: trace.Kernel, Name: "second", Start: 3500, Duration: 900, Stream: one, Correlation: one, Worker: 1},
		{
			Kind:       trace.Counter,
			Name:       "rail_r0_sent_bytes",
			Attributes: `{"rail":"r0"}`,
			Start:      1000,
			Value:      10,
			Worker:     2,
		},
		{
			Kind:       trace.Counter,
			Name:       "rail_r0_sent_bytes",
			Attributes: `{"rail":"r0"}`,
			Start:      3000,
			Value:      16,
			Worker:     2,
		},
	})})
	var ends []string
	for i, e := range timeline {
		if e.Cat == "flow" {
			bound := slices.IndexFunc(
				timeline[:i],
				func(s timelineEvent) bool { return s.Ph == "X" && s.TID == e.TID && s.TS == e.TS },
			)
			ends = append(ends, fmt.Sprint(e.Ph, e.ID, " ", timeline[bound].Name))
		}
	}
	if want := []string{"s1 graph", "f1 first"}; !slices.Equal(ends, want) {
		t.Errorf("got the flow ends %q, want %q", ends, want)
	}
	for _, want := range []string{"stream 1 (overlap 1)", `_per_second","pid":3,"ts":0,"args":{"value":3e+06}`} {
		if !strings.Contains(text, want) {
			t.Errorf("got %s, want %s in it", text, want)
		}
	}
	importtest.Import(t, importtest.File(t, text[:len(text)-40]), "truncated-input")
	unknownProcess := strings.Replace(text, `"first","pid":2`, `"first","pid":9`, 1)
	importtest.Import(t, importtest.File(t, unknownProcess), "malformed-events")
	laterVersion := strings.Replace(text, `"version":1`, `"version":2`, 1)
	importtest.WantImportError(t, importtest.File(t, laterVersion), "upgrade")
}
