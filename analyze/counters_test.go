package analyze_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

const railTicks = 30

// madeRail is one rail over three seconds. perTick gives the bytes that it sends, and also receives.
type madeRail struct {
	counter.Source
	gigabits, lifetime float64
	perTick            func(tick int) float64
	downFrom           int
	// troubles grow by so much a tick.
	troubles map[counter.Measure]float64
}

func steadily(bytes float64) func(int) float64 { return func(int) float64 { return bytes } }

func evenRails() []madeRail {
	rails := make([]madeRail, 8)
	for i := range rails {
		source := counter.Source{Rail: fmt.Sprint("r", i), Place: counter.Place{NUMANode: trace.Some(int64(i / 4))}}
		rails[i] = madeRail{
			Source:   source,
			gigabits: 400,
			lifetime: 1e13,
			perTick:  steadily(1e9),
			downFrom: railTicks + 1,
		}
	}
	return rails
}

func sampleOf(source counter.Source, measure counter.Measure, worker int32, at int64, value float64) trace.Event {
	e := source.Event(measure)
	e.Worker, e.Start, e.Value = worker, synthetic.Base+at, value
	return e
}

func railEvents(worker int32, rails []madeRail) (events []trace.Event) {
	for i, r := range rails {
		total := r.lifetime
		for tick := range railTicks + 1 {
			add := func(measure counter.Measure, value float64) {
				events = append(events, sampleOf(r.Source, measure, worker, int64(tick)*1e8+int64(i)*1e5, value))
			}
			if r.perTick != nil {
				add(counter.Sent, total)
				add(counter.Received, total)
				total += r.perTick(tick)
			}
			if tick%10 == 0 {
				add(counter.Up, map[bool]float64{true: 1}[tick < r.downFrom])
				add(counter.LinkRate, r.gigabits*1e9)
				for measure, growth := range r.troubles {
					add(measure, 7+growth*float64(tick))
				}
			}
		}
	}
	return events
}

func hostWorker(id int32, name string) trace.Worker {
	return trace.Worker{ID: id, Role: trace.HostRole, Host: name}
}

func railReport(t *testing.T, rails []madeRail) (*analyze.Report, string) {
	t.Helper()
	return summarize(t, testenv.Trace(t, []trace.Worker{hostWorker(0, "n41")}, railEvents(0, rails)), analyze.Options{})
}

func verdicts(findings []finding.Finding) string {
	var all []string
	for _, f := range findings {
		all = append(all, fmt.Sprint(f.Severity, " ", f.ID))
	}
	return strings.Join(all, ", ")
}

func TestWhatIsFoundInRails(t *testing.T) {
	type rails = []madeRail
	all := func(r rails, perTick func(int) float64) {
		for i := range r {
			r[i].perTick = perTick
		}
	}
	burst := func(base float64) func(int) float64 {
		return func(tick int) float64 { return base + map[bool]float64{true: 4e9}[tick >= 10 && tick < 18] }
	}
	for name, c := range map[string]struct {
		change       func(r rails)
		want, phrase string
	}{
		"even":                  {func(rails) {}, "", "r7 400 Gb/s 1 20.0 GB/s"},
		"two hot":               {func(r rails) { r[0].perTick, r[5].perTick = steadily(1.35e9), steadily(1.35e9) }, "warning rail-skew", "r0 and r5 carry 1.35 times"},
		"just under":            {func(r rails) { r[0].perTick = steadily(1.19e9) }, "", "1.19"},
		"old skew":              {func(r rails) { all(r, steadily(0)); r[0].lifetime, r[5].lifetime = 1.35e13, 1.35e13 }, "info rail-skew", "r0 and r5 have carried 1.35 times"},
		"one burst":             {func(r rails) { r[2].perTick = burst(1e9) }, "", "r2 is out of line in only a part"},
		"a burst on idle rails": {func(r rails) { all(r, steadily(0)); r[2].perTick = burst(0) }, "", "out of line in only a part"},
		"a trickle":             {func(r rails) { all(r, steadily(1e3)); r[0].perTick = steadily(9e3) }, "", "too little traffic"},
		"one unused":            {func(r rails) { r[3].perTick = steadily(500) }, "warning rail-skew", "r3 carries next to nothing"},
		"only two used":         {func(r rails) { all(r[2:], steadily(0)) }, "warning rail-skew", "On n41, r2, r3, r4, r5, r6 and r7 carry next to nothing"},
		"a spare port":          {func(r rails) { r[7].downFrom, r[7].lifetime, r[7].perTick = 0, 0, steadily(0) }, "info rail-down", "spare port"},
		"a dead rail":           {func(r rails) { r[7].downFrom, r[7].perTick = 0, steadily(0) }, "warning rail-down", "r7 is down"},
		"a rail that dies":      {func(r rails) { r[7].downFrom, r[7].perTick = 10, burst(0) }, "warning rail-down", "It is still down"},
		"management":            {func(r rails) { r[7].gigabits, r[7].lifetime, r[7].perTick = 25, 1e11, steadily(1e8) }, "", "25 Gb/s"},
		"a bonded pair for management": {func(r rails) {
			r[6].gigabits, r[6].perTick, r[7].gigabits, r[7].perTick = 25, steadily(0), 25, steadily(1e8)
		}, "", "25 Gb/s"},
		"storage of another model": {func(r rails) { r[0].Model, r[7].Model, r[7].gigabits = "cx8", "bf3", 200 }, "", "200 Gb/s"},
		"idle storage ports of the same rate": {func(r rails) {
			all(r[5:], steadily(0))
			r[5].Model, r[6].Model, r[7].Model = "dual-port", "dual-port", "dual-port"
			r[5].lifetime, r[6].lifetime, r[7].lifetime = 1e11, 1e6, 1e6
		}, "", "r7 400 Gb/s"},
		"uneven Ethernet ports of the same rate": {func(r rails) {
			r[5].LinkLayer, r[6].LinkLayer, r[7].LinkLayer = "Ethernet", "Ethernet", "Ethernet"
			r[5].perTick, r[6].perTick, r[7].perTick = steadily(3e9), steadily(1e8), steadily(0)
		}, "", "r7 400 Gb/s"},
		"a hot rail with a replaced adapter": {func(r rails) { r[2].Model, r[2].perTick = "newer", steadily(1.35e9) }, "warning rail-skew", "r2 carries 1.35 times"},
		"trained down":                       {func(r rails) { r[7].gigabits, r[7].perTick = 200, steadily(9e8) }, "warning rail-slow", "r7's link runs at 200 Gb/s"},
		"unreadable":                         {func(r rails) { r[1].perTick = nil }, "", "r1 400 Gb/s 0 - - - -"},
		"a few notices": {func(r rails) {
			r[1].troubles = map[counter.Measure]float64{counter.Congestion: 90, counter.Waits: 1e5, counter.Retries: 1}
		}, "", ""},
		"congested":   {func(r rails) { r[1].troubles = map[counter.Measure]float64{counter.Congestion: 2e4} }, "warning rail-congested", "600,000 congestion notices"},
		"a bad cable": {func(r rails) { r[1].troubles = map[counter.Measure]float64{counter.Errors: 2} }, "warning rail-errors", "60 symbol"},
	} {
		t.Run(name, func(t *testing.T) {
			made := evenRails()
			c.change(made)
			report, text := railReport(t, made)
			says(t, text, c.phrase)
			if verdicts(report.Findings) != c.want || len(report.Ranks) != 0 || len(report.Rails) != 8 {
				t.Errorf("want %q, in\n%s", c.want, text)
			}
			if _, err := json.Marshal(report); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestSkewIsToldFromNoiseAndSpurts(t *testing.T) {
	eachSeed(t, 30, func(t *testing.T, seed uint64, random *rand.Rand) {
		rails, hot, every := evenRails(), random.IntN(8), oneOf(random, 1, 1, 4, 9)
		for i := range rails {
			weight := map[bool]float64{true: 1.5, false: 1}[i == hot && seed%2 == 0]
			rails[i].perTick = func(tick int) float64 {
				return map[bool]float64{true: 1e9 * weight * (0.85 + 0.3*random.Float64())}[tick%every == 0]
			}
		}
		report, text := railReport(t, rails)
		if seed%2 == 0 {
			says(t, text, fmt.Sprintf("warning rail-skew On n41, r%d carries", hot))
		} else if len(report.Findings) > 0 {
			t.Error(text)
		}
	})
}

func TestEachHostIsJudgedOnceAndByItself(t *testing.T) {
	skewed, lighter := evenRails(), evenRails()
	skewed[4].perTick = steadily(2e9)
	for i := range lighter {
		lighter[i].perTick = steadily(1e8)
	}
	workers := []trace.Worker{
		hostWorker(0, "n41"),
		hostWorker(1, "n41"),
		hostWorker(2, "n42"),
	} // as from two containers on n41
	workers[0].Details = map[string]json.RawMessage{
		counter.GPUsDetail: []byte(`[{"pci": "a", "numa_node": 1}, {"pci": "b", "numa_node": 2}, {"pci": "c"}]`),
	}
	report, text := summarize(
		t,
		testenv.Trace(t, workers, slices.Concat(railEvents(0, skewed), railEvents(1, skewed), railEvents(2, lighter))),
		analyze.Options{},
	)
	if verdicts(report.Findings) != "warning rail-skew, info gpu-without-rail" || len(report.Rails) != 16 ||
		report.Rails[4].Bytes != trace.Some(12e10) ||
		*report.Rails[12].Ratio != 1 {
		t.Error(text)
	}
	says(t, text, "A likely cause: NUMA node 2 has 1 GPU (b) and no rail")
}

func TestTheKVCachesHeadroom(t *testing.T) {
	for _, c := range []struct {
		usage       []float64
		preemptions float64
		phrase      string
	}{
		{[]float64{0.85, 0.99, 0.88, 0.88}, 0, "90% full on average and 99% at its peak: 10% of headroom is left, and 1% at the peak"},
		{[]float64{0.4, 0.9, 0.5, 0.4}, 2, "preempted 6 requests"},
		{[]float64{0.3, 0.97, 0.3, 0.3}, 0, ""},
	} {
		var events []trace.Event
		for i, usage := range c.usage {
			for measure, value := range map[counter.Measure]float64{counter.KVUsage: usage, counter.Running: 9, counter.Queued: 0, counter.Preemptions: 50 + c.preemptions*float64(i)} {
				events = append(
					events,
					sampleOf(
						counter.Source{Engine: "127.0.0.1:30000", Role: "decode"},
						measure,
						0,
						int64(i)*1e9,
						value,
					),
				)
			}
		}
		report, text := summarize(t, testenv.Trace(t, []trace.Worker{hostWorker(0, "n42")}, events), analyze.Options{})
		says(t, text, c.phrase, "decode engine")
		if verdicts(report.Findings) != map[bool]string{true: "warning kv-saturation"}[c.phrase != ""] ||
			report.Engines[0].CacheHitShare != nil {
			t.Error(text)
		}
	}
}

// withGPUs gives each of a cluster's ranks a GPU with steady counters.
func withGPUs(
	t *testing.T,
	c synthetic.Cluster,
	describe func(rank int, gpu *counter.Source, values map[counter.Measure]float64),
) *analyze.Report {
	t.Helper()
	reader, err := trace.Temporary(func(w *trace.Writer) error {
		_, err := c.Write(w)
		for rank, worker := range c.Workers() {
			worker.DeviceUUID, worker.Host = fmt.Sprint("GPU-", rank), "n42"
			w.SetWorker(worker)
			gpu := counter.Source{
				GPU:   worker.DeviceUUID,
				Index: trace.Some(int64(rank)),
				Place: counter.Place{Socket: trace.Some(0)},
			}
			values := map[counter.Measure]float64{
				counter.Utilization:     1,
				counter.SMClock:         1.8e9,
				counter.MaxSMClock:      1.98e9,
				counter.ThrottleReasons: 0,
			}
			describe(rank, &gpu, values)
			for measure, value := range values {
				testenv.Must(
					t,
					w.Write(
						testenv.Batch(
							sampleOf(gpu, measure, worker.ID, 0, value),
							sampleOf(gpu, measure, worker.ID, 1e9, value),
						),
					),
				)
			}
		}
		return err
	})
	testenv.Must(t, err)
	defer reader.Close()
	report, _ := summarize(t, reader, analyze.Options{})
	return report
}

func TestTheLateRankIsTheThrottledOne(t *testing.T) {
	c := healthy(1)
	c.Late, c.FixedNS = 2, 150_000
	for _, hot := range []int{2, 1} {
		report := withGPUs(t, c, func(rank int, _ *counter.Source, values map[counter.Measure]float64) {
			if rank == hot {
				values[counter.SMClock], values[counter.ThrottleReasons] = 0.9e9, 0x48
			}
		})
		_, own := findingOf(t, report.Findings, "gpu-throttled")
		says(
			t,
			own,
			fmt.Sprintf("GPU %d of n42 (r0 rank %[1]d) is throttled by heat for 100%%", hot),
			"50% under its peers' 1,800 MHz",
		)
		_, wait := findingOf(t, report.Findings, "collective-wait")
		if tied := hot == c.Late; strings.Contains(wait, "The late rank is the throttled one") != tied ||
			strings.Contains(wait, "Rebalancing") == tied {
			t.Errorf("with GPU %d hot: %s", hot, wait)
		}
	}
}

func TestWhatIsFoundInHealthyRanksGPUs(t *testing.T) {
	type values = map[counter.Measure]float64
	split := func(rank int, gpu *counter.Source, _ values) { gpu.Socket = trace.Some(int64(rank / 2)) }
	for _, c := range []struct {
		transferNS int64
		describe   func(int, *counter.Source, values)
		want       string
	}{
		{25_000, func(_ int, _ *counter.Source, v values) { v[counter.ThrottleReasons] = 0x4 }, "info gpu-throttled"},
		{25_000, func(_ int, _ *counter.Source, v values) { v[counter.ThrottleReasons] = 0x1 }, ""},
		{5_000, split, "info cross-socket-collectives"},
		{90_000, split, "warning cross-socket-collectives"},
		{90_000, func(rank int, gpu *counter.Source, v values) { split(rank, gpu, v); gpu.NVLink = true }, ""},
	} {
		cluster := healthy(2)
		cluster.TransferNS, cluster.RandomNS = c.transferNS, 500
		if got := verdicts(withGPUs(t, cluster, c.describe).Findings); got != c.want {
			t.Errorf("found %q, want %q", got, c.want)
		}
	}
}
