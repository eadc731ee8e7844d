package watch

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

var dawn = time.Date(2026, 3, 2, 6, 0, 0, 0, time.UTC)

func idsOf(alarms []alarm) (ids []string) {
	for _, a := range alarms {
		ids = append(ids, a.ID)
	}
	return ids
}

func TestAStormOfAlarmsSavesSeldomAndLosesNoCause(t *testing.T) {
	a, random := newAlarms(time.Minute), rand.New(rand.NewPCG(9, 1))
	var lastSave time.Time
	lastOf, saves := map[string]time.Time{}, 0
	for now := dawn; now.Before(dawn.Add(10 * time.Minute)); now = now.Add(tickTime) {
		a.raiseAt(
			now,
			alarm{Finding: finding.Finding{ID: fmt.Sprint("cause-", random.IntN(8))}, reason: byLog, at: now},
		)
		due := a.due(now, false)
		if len(due) == 0 {
			continue
		}
		if now.Sub(lastSave) < leastGap {
			t.Fatalf("two saves %v apart", now.Sub(lastSave))
		}
		lastSave, saves = now, saves+1
		for _, raised := range due {
			if raised.at.Sub(lastOf[raised.ID]) < time.Minute || now.Sub(raised.at) > leastGap {
				t.Fatalf(
					"%s was saved %v after it came, and %v after the last",
					raised.ID,
					now.Sub(raised.at),
					raised.at.Sub(lastOf[raised.ID]),
				)
			}
			lastOf[raised.ID] = raised.at
		}
	}
	if len(lastOf) != 8 || saves < 9 || a.tally().passedOver[byLog] < 1000 {
		t.Errorf("%d saves of %d causes; %+v", saves, len(lastOf), a.tally())
	}
}

func TestAStepIsSlowOnlyForItsSize(t *testing.T) {
	step := func(milliseconds, tokens int64) analyze.StepTime {
		return analyze.StepTime{EndNS: milliseconds * 1e6, Tokens: trace.Some(tokens)}
	}
	for _, c := range []struct {
		before, milliseconds, tokens int64
		device                       string
		slow                         bool
	}{{40, 110, 100, "gpu", true}, {40, 90, 100, "gpu", false}, {40, 800, 4000, "gpu", false}, {40, 4100, 4000, "gpu", true}, {40, 400, 100, "cpu", false}, {10, 900, 100, "gpu", false}} {
		var usual usualSteps
		for range c.before {
			usual.judge(step(20, 100), trace.Worker{}, 5)
		}
		if slow := usual.judge(
			step(c.milliseconds, c.tokens),
			trace.Worker{DeviceType: c.device},
			5,
		); (slow != nil) != c.slow {
			t.Errorf("%+v", c)
		}
	}
}

func TestOverlappingLooksCountEachInferredStepOnce(t *testing.T) {
	c := synthetic.Cluster{
		Seed:       1,
		Replicas:   1,
		Ranks:      2,
		Split:      []int{8},
		Steps:      200,
		Launching:  synthetic.WholeGraph,
		Anonymous:  true,
		ExpertsNS:  100_000,
		HeadNS:     150_000,
		TransferNS: 25_000,
		Late:       1,
		FixedNS:    90_000,
		JitterNS:   1000,
		PauseNS:    100_000,
	}
	reader, err := trace.Temporary(func(w *trace.Writer) error { _, err := c.Write(w); return err })
	testenv.Must(t, err)
	defer reader.Close()
	events := testenv.Events(t, reader, trace.Query{})
	p, first, last := newPulse(collector.Schedule{}, 5, nil), events[0].Start, events[len(events)-1].Start
	for look := range int64(7) {
		until, workers := first+(last+1-first)*(look+1)/7, map[int32]member{}
		for _, w := range reader.Workers() {
			workers[w.ID] = member{Worker: w, workedUntil: until}
		}
		if alarms := p.take(t.Context(), reader.Narrow(trace.Query{To: trace.Some(until)}), workers); len(alarms) > 0 {
			t.Errorf("%+v", alarms)
		}
	}
	var steps int64
	for _, phase := range p.ranks[0].phases {
		steps += phase.steps
	}
	if steps < 197 || steps > 200 || p.ranks[1].lateNS < 5*p.ranks[0].lateNS ||
		p.ranks[0].waitNS < p.ranks[1].lateNS*9/10 {
		t.Errorf("%d steps; %+v, %+v", steps, p.ranks[0], p.ranks[1])
	}
}

func TestOnlyAnEngineWithRequestsHasStalled(t *testing.T) {
	for name, c := range map[string]struct {
		running map[int32]float64
		works   bool
		want    string
	}{
		"hung":                 {map[int32]float64{0: 3}, false, "[error]"},
		"idle":                 {map[int32]float64{0: 0}, false, "[]"},
		"one rank works on":    {map[int32]float64{0: 3}, true, "[]"},
		"its leader is idle":   {map[int32]float64{9: 0}, false, "[]"},
		"another one has work": {map[int32]float64{0: 0, 9: 5}, false, "[]"},
		"named by its URL":     {map[int32]float64{9: 2}, false, "[error]"},
		"no counters":          {nil, false, "[info]"},
	} {
		s, got := stalls{limit: 10 * time.Second}, []finding.Severity{}
		workers := map[int32]member{0: {worked: dawn}, 1: {worked: dawn}, 9: {Worker: trace.Worker{Replica: "other"}}}
		for second := range 60 {
			now := dawn.Add(time.Duration(second) * time.Second)
			if c.works {
				workers[1] = member{worked: now}
			}
			for _, a := range s.check(workers, c.running, time.Second, now) {
				got = append(got, a.Severity)
			}
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestAnIdleSGLangsStaleCountersAreNoStall(t *testing.T) {
	workers := map[int32]member{0: {Worker: trace.Worker{Engine: "sglang"}, worked: dawn}}
	for staleFor, want := range map[int]int{30: 0, 60: 1} {
		s, got := stalls{limit: 10 * time.Second}, 0
		for second := range 60 {
			got += len(
				s.check(
					workers,
					map[int32]float64{0: float64(min(max(staleFor-second, 0), 1))},
					time.Second,
					dawn.Add(time.Duration(second)*time.Second),
				),
			)
		}
		if got != want {
			t.Errorf("%d alarms, with requests for %d s", got, staleFor)
		}
	}
}

func TestACooldownIsSpentOnlyByTheSameFindingSaved(t *testing.T) {
	a, now := newAlarms(time.Hour), dawn
	saves := func(severity finding.Severity, subject string, err error) bool {
		now = now.Add(time.Minute)
		a.raiseAt(now, alarm{Finding: finding.Finding{ID: "steps-stopped", Severity: severity}, subject: subject})
		due := a.due(now, true)
		if len(due) > 0 {
			a.settle(due, Saved{}, err)
		}
		return len(due) > 0
	}
	if !saves("info", "a", nil) || !saves("error", "a", errTooLarge) || !saves("error", "a", nil) ||
		!saves("error", "b", nil) ||
		saves("error", "a", nil) {
		t.Error(a.raised)
	}
}

func TestAlarmsOfTwoEnginesShareATrace(t *testing.T) {
	a := newAlarms(time.Hour)
	for _, stall := range [][2]string{{"info", "a"}, {"error", "b"}, {"error", "c"}, {"error", "b"}} {
		a.raiseAt(
			dawn,
			alarm{
				Finding: finding.Finding{ID: "steps-stopped", Severity: finding.Severity(stall[0])},
				subject: stall[1],
			},
		)
	}
	if due := a.due(dawn, true); len(due) != 3 || due[1].subject != "b" || due[2].subject != "c" {
		t.Errorf("due = %+v", due)
	}
}

func TestALogRaisesEachCauseOnceThroughRotationAndFloods(t *testing.T) {
	const oom, port = "torch.OutOfMemoryError: CUDA out of memory.\n", "OSError: [Errno 98] Address already in use\n"
	folder := t.TempDir()
	path := testenv.WriteFile(t, folder, "server.log", []byte(port))
	l, err := openLogs(t.Context(), []string{folder}, nil)
	testenv.Must(t, err)
	defer l.close()
	now := time.Now()
	after := func(text string, flags int, want ...string) {
		t.Helper()
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flags, 0o666)
		testenv.Must(t, err)
		_, _ = file.WriteString(text)
		testenv.Must(t, file.Close())
		now = now.Add(listTime)
		if got := idsOf(l.check(now, time.Hour, false)); !slices.Equal(got, want) {
			t.Errorf("after %.40q: %v", text, got)
		}
	}
	after("INFO ready\n"+oom[:9], os.O_APPEND)
	after(oom[9:], os.O_APPEND, "gpu-oom")
	after("ERROR something that no rule knows\n", os.O_APPEND)
	testenv.Must(t, os.Rename(path, path+".old"))
	after(strings.Repeat("INFO the request has finished\n", 50_000)+oom, 0, "gpu-oom")
	testenv.WriteFile(t, folder, "server.log.2", []byte(port)) // a rotation that copies
	after("INFO ready\n", os.O_APPEND)
	after(oom, os.O_TRUNC, "gpu-oom")
	if kept := l.tails[path].text; len(kept) > bytesOfOneLog || len(l.tails) != 1 ||
		!strings.HasPrefix(string(kept), "INFO") {
		t.Errorf("it keeps %d bytes, of %d logs", len(kept), len(l.tails))
	}
}

func TestAnyNameOfALogStaysInItsFolder(t *testing.T) {
	taken := map[string][]byte{}
	for name, want := range map[string]string{"n41:/var/log/x.log": "n41-x", "../../etc/passwd": "etc-passwd", "..": "unnamed", `a\b`: "a-b", "/tmp/y": "y"} {
		if got := fileNameFor(name, taken); got != "logs/"+want+".log" {
			t.Errorf("%s: %s", name, got)
		}
	}
	if got := fileNameFor("y", map[string][]byte{"logs/y.log": {}}); got != "logs/y-2.log" {
		t.Error(got)
	}
}

func TestLabelsAreBounded(t *testing.T) {
	metrics := make(chan prometheus.Metric, 3*seriesOfOneMetric)
	p := &page{into: metrics, seen: map[string]map[string]bool{}}
	for i := range 2 * seriesOfOneMetric {
		p.add("many", "", 1, "host", fmt.Sprint(i))
		p.add("long", "", 1, "host", fmt.Sprint(strings.Repeat("宽", 50), i))
	}
	if len(metrics) != seriesOfOneMetric+1 {
		t.Error(len(metrics))
	}
}

func TestTheLatestBurstIsFoundAtAnyMoment(t *testing.T) {
	s := collector.Schedule{Burst: 5 * time.Second, Period: time.Minute, StartNS: dawn.UnixNano()}
	for second := -130; second < 130; second++ {
		now := dawn.Add(time.Duration(second) * time.Second)
		if on, _ := s.At(
			now,
		); on != (now.Second() < 5) ||
			startOfBurst(s, now) != now.Truncate(time.Minute).UnixNano() {
			t.Errorf("at %v: %v", now, on)
		}
	}
}

func TestAnEngineWhoseCountersStandStillHasStalled(t *testing.T) {
	for name, c := range map[string]struct {
		engine  string
		running float64
		moving  counter.Measure
		want    []int // the seconds at which it raises an alarm
	}{
		"hung":              {"vllm", 2, "", []int{10}},
		"idle":              {"vllm", 0, "", nil},
		"decoding":          {"vllm", 2, counter.OutputTokens, nil},
		"in a long prefill": {"vllm", 1, counter.KVUsage, nil},
		"a hung SGLang":     {"sglang", 2, "", []int{35}},
	} {
		frozen := frozenCounters{limit: 10 * time.Second}
		workers := map[int32]member{0: {Worker: trace.Worker{Engine: c.engine}}}
		var got []int
		for second := range 60 {
			values := map[counter.Measure]float64{
				counter.Running:      c.running,
				counter.OutputTokens: 100,
				counter.KVUsage:      0.5,
			}
			values[c.moving] += float64(second)
			var readings []reading
			for measure, value := range values {
				readings = append(
					readings,
					reading{source: counter.Source{Engine: "127.0.0.1:8000"}, measure: measure, value: value},
				)
			}
			if len(frozen.check(workers, readings, dawn.Add(time.Duration(second)*time.Second))) > 0 {
				got = append(got, second)
			}
		}
		if fmt.Sprint(got) != fmt.Sprint(c.want) {
			t.Errorf("%s: alarms at %v s, want %v", name, got, c.want)
		}
	}
}

func TestALongRequestIsNoStallWhereKVUseIsNotShown(t *testing.T) {
	frozen := frozenCounters{limit: 10 * time.Second}
	source := counter.Source{Engine: "127.0.0.1:8080"}
	readings := []reading{
		{source: source, measure: counter.Running, value: 1},
		{source: source, measure: counter.OutputTokens, value: 100},
	}
	for second := range 60 {
		if alarms := frozen.check(
			map[int32]member{0: {}},
			readings,
			dawn.Add(time.Duration(second)*time.Second),
		); len(
			alarms,
		) > 0 {
			t.Fatalf("at %d s: %+v", second, alarms)
		}
	}
}

func TestASlowStepStartsNoRecordingThatWouldReplaceIt(t *testing.T) {
	a := newAlarms(time.Hour)
	a.raise(alarm{Finding: finding.Finding{ID: "slow-step"}, reason: bySlowStep})
	if a.needKernels() {
		t.Error("a slow step calls for a new recording")
	}
	a.ask()
	if !a.needKernels() {
		t.Error("a request to save calls for no recording")
	}
}
