package live

import (
	"slices"
	"testing"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

var testStart = time.Date(2026, 3, 2, 6, 0, 0, 0, time.UTC)

const testLimit = 10 * time.Second

func atSecond(second int) time.Time { return testStart.Add(time.Duration(second) * time.Second) }

// engineSample returns a sample from the /metrics of the engine of a worker.
func engineSample(worker int32, measure counter.Measure, value float64) Sample {
	sample := Sample{Worker: worker, Value: value}
	sample.Source.Engine = "127.0.0.1:8000"
	sample.Measure = measure
	return sample
}

// checkForAMinute checks a detector once a second, and returns its alerts and the seconds at which they came.
func checkForAMinute(d *HangDetector, stateAt func(second int) (Workers, []Sample)) (alerts []Alert, seconds []int) {
	for second := range 60 {
		workers, samples := stateAt(second)
		for _, alert := range d.Check(atSecond(second), time.Second, workers, samples) {
			alerts = append(alerts, alert)
			seconds = append(seconds, second)
		}
	}
	return alerts, seconds
}

func TestOnlyAnEngineWithRequestsIsHung(t *testing.T) {
	hung := []finding.Severity{finding.Error}
	for name, test := range map[string]struct {
		running      map[int32]float64
		oneRankWorks bool
		want         []finding.Severity
	}{
		"hung":                     {map[int32]float64{0: 3}, false, hung},
		"idle":                     {map[int32]float64{0: 0}, false, nil},
		"one rank keeps working":   {map[int32]float64{0: 3}, true, nil},
		"its leader is idle":       {map[int32]float64{9: 0}, false, nil},
		"another engine has work":  {map[int32]float64{0: 0, 9: 5}, false, nil},
		"counters on another host": {map[int32]float64{9: 2}, false, hung},
		"no counters":              {nil, false, []finding.Severity{finding.Info}},
	} {
		detector := NewHangDetector(collector.Schedule{}, testLimit, 0)
		alerts, _ := checkForAMinute(detector, func(second int) (workers Workers, samples []Sample) {
			workers = Workers{
				0: {LastWorkArrived: testStart},
				1: {LastWorkArrived: testStart},
				9: {Worker: trace.Worker{Replica: "other"}},
			}
			if test.oneRankWorks {
				workers[1] = trace.ActiveWorker{LastWorkArrived: atSecond(second)}
			}
			for worker, count := range test.running {
				samples = append(samples, engineSample(worker, counter.Running, count))
			}
			return workers, samples
		})
		var got []finding.Severity
		for _, alert := range alerts {
			got = append(got, alert.Severity)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got alerts of severity %v, want %v", name, got, test.want)
		}
	}
}

func TestTheLaggingCountersOfAnIdleSGLangAreNotAHang(t *testing.T) {
	workers := Workers{0: {Worker: trace.Worker{Engine: "sglang"}, LastWorkArrived: testStart}}
	for secondsWithRequests, want := range map[int]int{30: 0, 60: 1} {
		detector := NewHangDetector(collector.Schedule{}, testLimit, 0)
		alerts, _ := checkForAMinute(detector, func(second int) (Workers, []Sample) {
			if second < secondsWithRequests {
				return workers, []Sample{engineSample(0, counter.Running, 1)}
			}
			return workers, []Sample{engineSample(0, counter.Running, 0)}
		})
		if len(alerts) != want {
			t.Errorf("with requests for %d s, got %d alerts, want %d", secondsWithRequests, len(alerts), want)
		}
	}
}

func TestOnlyRecordedTimeCountsTowardsAHang(t *testing.T) {
	schedule := collector.Schedule{Burst: 5 * time.Second, Period: 30 * time.Second, StartNS: testStart.UnixNano()}
	detector := NewHangDetector(schedule, testLimit, schedule.Burst)
	_, got := checkForAMinute(detector, func(second int) (Workers, []Sample) {
		lastWork := atSecond(min(second, 4)) // It works all through the first burst, and not in the second.
		return Workers{0: {LastWorkArrived: lastWork}}, []Sample{engineSample(0, counter.Running, 1)}
	})
	if want := []int{32}; !slices.Equal(got, want) {
		t.Errorf("got alerts at %v s, want %v", got, want)
	}
}

func TestAnEngineWhoseCountersStandStillIsHung(t *testing.T) {
	for name, test := range map[string]struct {
		engine      string
		running     float64
		growing     counter.Measure
		wantSeconds []int
	}{
		"hung":              {"vllm", 2, "", []int{10}},
		"idle":              {"vllm", 0, "", nil},
		"decoding":          {"vllm", 2, counter.OutputTokens, nil},
		"in a long prefill": {"vllm", 1, counter.KVUsage, nil},
		"a hung SGLang":     {"sglang", 2, "", []int{35}},
	} {
		detector := NewHangDetector(collector.Schedule{}, testLimit, 0)
		_, got := checkForAMinute(detector, func(second int) (workers Workers, samples []Sample) {
			values := map[counter.Measure]float64{
				counter.Running: test.running, counter.OutputTokens: 100, counter.KVUsage: 0.5,
			}
			values[test.growing] += float64(second)
			for measure, value := range values {
				samples = append(samples, engineSample(0, measure, value))
			}
			return Workers{0: {Worker: trace.Worker{Engine: test.engine}}}, samples
		})
		if !slices.Equal(got, test.wantSeconds) {
			t.Errorf("%s: got alerts at %v s, want %v", name, got, test.wantSeconds)
		}
	}
}

func TestALongRequestIsNotAHangWhereKVUsageIsUnknown(t *testing.T) {
	detector := NewHangDetector(collector.Schedule{}, testLimit, 0)
	alerts, _ := checkForAMinute(detector, func(int) (Workers, []Sample) {
		return Workers{0: {}}, []Sample{engineSample(0, counter.Running, 1), engineSample(0, counter.OutputTokens, 100)}
	})
	if len(alerts) > 0 {
		t.Errorf("got %+v, want no alert", alerts)
	}
}

func TestTheLatestBurstIsFoundAtAnyMoment(t *testing.T) {
	schedule := collector.Schedule{Burst: 5 * time.Second, Period: time.Minute, StartNS: testStart.UnixNano()}
	for second := -130; second < 130; second++ {
		now := atSecond(second)
		if got, _ := schedule.At(now); got != (now.Second() < 5) {
			t.Errorf("at %v, recording is %v, want the opposite", now, got)
		}
		if got, want := BurstStartNS(schedule, now), now.Truncate(time.Minute).UnixNano(); got != want {
			t.Errorf("at %v, the burst began at %d, want %d", now, got, want)
		}
	}
}
