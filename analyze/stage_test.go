package analyze_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func pipeline(seed uint64, split ...int) synthetic.Cluster {
	c := healthy(seed)
	c.Ranks, c.Split, c.Steps, c.PauseNS, c.RandomNS = 1, split, 60, 10_000, 20_000
	return c
}

func TestPlantedBusySharesAreRecovered(t *testing.T) {
	eachSeed(t, 16, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := pipeline(seed, oneOf(random, []int{6, 2}, []int{3, 5, 3}, []int{4, 4, 2, 4}, []int{1, 3})...)
		roughen(&c, random)
		c.Ranks, c.Replicas = oneOf(random, 1, 1, 2), oneOf(random, 1, 2)
		if c.OffsetNS < 1e9 {
			c.OffsetNS = 0 // less than a pipeline's own delay cannot be seen
		}
		report, truths := analyzed(t, c)
		if len(report.Stages) != c.Replicas*len(c.Split) {
			t.Fatalf("%d stages", len(report.Stages))
		}
		for _, s := range report.Stages {
			near(t, "busy_share", &s.BusyShare, truths[int(s.Workers[0])/c.Ranks/len(c.Split)].Busy[s.Stage], 0.02)
		}
		for _, p := range report.Pipelines {
			if c.Split[p.BottleneckStage] != slices.Max(c.Split) || !c.Opaque && !slices.Equal(p.Split, c.Split) {
				t.Errorf("%+v", p)
			}
		}
		if ids := warnings(report); !slices.Equal(ids, []string{"stage-imbalance"}) {
			t.Error(ids)
		}
	})
}

func TestAProposedSplitGainsWhatWasPredicted(t *testing.T) {
	eachSeed(t, 8, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := pipeline(seed, oneOf(random, []int{9, 3}, []int{4, 8, 6}, []int{5, 5, 5, 8}, []int{2, 7})...)
		c.HeadNS, c.RaggedSteps, c.Launching = oneOf[int64](
			random,
			20_000,
			500_000,
		), oneOf(
			random,
			0.0,
			3,
		), oneOf(
			random,
			synthetic.Eager,
			synthetic.WholeGraph,
		)
		report, before := analyzed(t, c)
		p := report.Pipelines[0]
		if p.ProposedSplit == nil {
			t.Fatal("no split was proposed")
		}
		c.Split = p.ProposedSplit
		again, after := analyzed(t, c)
		near(
			t,
			"the predicted speed over the true",
			new((1+*p.PredictedGain)/(before[0].PeriodNS/after[0].PeriodNS)),
			1,
			0.05,
		)
		if again.Pipelines[0].ProposedSplit != nil {
			t.Errorf("%v is not the best", c.Split)
		}
	})
}

func TestALastStageThatIsAFewPointsIdler(t *testing.T) {
	for headNS, points := range map[int64]float64{130_000: 0.10, 250_000: 0.055} {
		c := pipeline(1, 10, 10, 10, 10, 10, 10, 10, 8)
		c.HeadNS, c.Steps = headNS, 100
		report, truths := analyzed(t, c)
		near(t, "the planted gap", new(truths[0].Busy[0]-truths[0].Busy[7]), points, 0.015)
		near(
			t,
			"the gap",
			new(report.Stages[0].BusyShare-report.Stages[7].BusyShare),
			truths[0].Busy[0]-truths[0].Busy[7],
			0.002,
		)
		_, text := findingOf(t, report.Findings, "stage-imbalance")
		says(t, text, "stage 7 is", "No split of the layers is better than 10,10,10,10,10,10,10,8")
	}
}

// duty makes a worker busy for a share of each of 100 milliseconds.
func duty(worker int32, share func(step int64) float64) (events []trace.Event) {
	for step := range int64(100) {
		events = append(
			events,
			trace.Event{
				Kind:     trace.Kernel,
				Name:     "forward",
				Worker:   worker,
				Start:    step * 1e6,
				Duration: int64(share(step) * 1e6),
			},
		)
	}
	return events
}

func always(share float64) func(int64) float64 { return func(int64) float64 { return share } }

func TestOnlyAGapThatPersistsIsAWarning(t *testing.T) {
	workers := []trace.Worker{{ID: 0, Ranks: map[string]int{"pp": 0}}, {ID: 1, Ranks: map[string]int{"pp": 1}}}
	brief := func(step int64) float64 { return 0.9 - 0.8*float64(1-min(step/25, 1)) }
	for want, second := range map[bool]func(int64) float64{true: always(0.7), false: brief} {
		report, text := summarize(
			t,
			testenv.Trace(t, workers, slices.Concat(duty(0, always(0.9)), duty(1, second))),
			analyze.Options{},
		)
		near(t, "the gap", &report.Pipelines[0].Gap, 0.2, 0.01)
		if slices.Contains(warnings(report), "stage-imbalance") != want {
			t.Error(text)
		}
	}
}

func TestPoolsAndHostsAreCompared(t *testing.T) {
	var workers []trace.Worker
	var events []trace.Event
	for id, w := range []struct {
		role, host string
		busy       float64
	}{{"prefill", "n1", 0.95}, {"prefill", "n2", 0.93}, {"decode", "n3", 0.6}, {"decode", "n4", 0.62}, {"decode", "n5", 0.28}} {
		workers, events = append(
			workers,
			trace.Worker{ID: int32(id), Role: w.role, Host: w.host},
		), append(
			events,
			duty(int32(id), always(w.busy))...)
	}
	report, _ := summarize(t, testenv.Trace(t, workers, events), analyze.Options{})
	_, text := findingOf(t, report.Findings, "pool-imbalance")
	says(t, text, "The prefill pool is 94% busy, and the decode pool 50%", "from decode to prefill")
	finding, text := findingOf(t, report.Findings, "host-imbalance")
	says(t, text, "Among the decode hosts, n4 computes 62% of the time and n5 only 28%")
	if len(finding.Evidence) != 1 {
		t.Error(text)
	}
}

// relay runs batches through stages whose receives spin from the very start. sizes scales each batch.
func relay(split []int, sizes []int64) (workers []trace.Worker, events []trace.Event) {
	free := make([]int64, len(split))
	run := func(stage int, kind trace.Kind, name string, length int64) {
		events = append(
			events,
			trace.Event{Kind: kind, Name: name, Worker: int32(stage), Start: free[stage], Duration: length},
		)
		free[stage] += length
	}
	for _, size := range sizes {
		run(0, trace.Kernel, "embedding_kernel", 1000)
		for stage, layers := range split {
			for range layers {
				run(stage, trace.Kernel, "flash_attention", 40_000*size)
				run(stage, trace.Kernel, "gemm", 60_000*size)
			}
			if stage+1 < len(split) {
				end := max(free[stage], free[stage+1]) + 5000
				run(stage, trace.Collective, "hcom_send_", end-free[stage])
				run(stage+1, trace.Collective, "hcom_receive_", end-free[stage+1])
			}
		}
		run(len(split)-1, trace.Kernel, "sampling_kernel", 1000)
	}
	for stage := range split {
		workers = append(workers, trace.Worker{ID: int32(stage), Ranks: map[string]int{"pp": stage}})
	}
	return workers, events
}

func TestFillingAPipelineIsNoImbalance(t *testing.T) {
	for last, points := range map[int]float64{5: 0, 4: 0.2 * 12 / 19} { // 12 batches take 19 turns to pass 8 stages
		workers, events := relay([]int{5, 5, 5, 5, 5, 5, 5, last}, slices.Repeat([]int64{1}, 12))
		report, text := summarize(t, testenv.Trace(t, workers, events), analyze.Options{})
		near(t, "the gap", &report.Pipelines[0].Gap, points, 0.01)
		if report.Pipelines[0].ProposedSplit != nil {
			t.Error(text)
		}
	}
}

func TestStagesAreComparedOnTheSameBatches(t *testing.T) {
	eachSeed(t, 6, func(t *testing.T, _ uint64, random *rand.Rand) {
		sizes := make([]int64, 40)
		for i := range sizes {
			sizes[i] = oneOf[int64](random, 1, 1, 2, 8)
		}
		workers, events := relay([]int{6, 4, 5, 5}, sizes)
		end := events[len(events)-1].Start
		for _, w := range workers {
			from, to := random.Int64N(end/8), end-random.Int64N(end/8)
			events = slices.DeleteFunc(
				events,
				func(e trace.Event) bool { return e.Worker == w.ID && (e.Start < from || e.Start > to) },
			)
		}
		report, text := summarize(t, testenv.Trace(t, workers, events), analyze.Options{})
		says(t, text, "Split the layers 5,5,5,5")
		near(t, "the gain", report.Pipelines[0].PredictedGain, 0.2, 0.01)
	})
}

func TestLayersAreNotCountedInStepsThatWereNotFound(t *testing.T) {
	workers, events := relay([]int{6, 4}, slices.Repeat([]int64{1}, 30))
	events = slices.DeleteFunc(
		events,
		func(e trace.Event) bool { return e.Worker == 0 && e.Name != "gemm" && e.Name != "flash_attention" },
	)
	for i, at := 0, int64(0); i < len(events); i++ {
		if e := &events[i]; e.Worker == 0 {
			e.Start, at = at, at+e.Duration
		}
	}
	if report, text := summarize(
		t,
		testenv.Trace(t, workers, events),
		analyze.Options{},
	); report.Pipelines[0].Split != nil ||
		report.Stages[0].Layers.Known() {
		t.Error(text)
	}
}

func TestAStageMayBeInAnyFileName(t *testing.T) {
	for files, want := range map[[2]string]string{
		{"stage0.json", "stage1.json"}:                       "Stage 0 of the pipeline is the bottleneck",
		{"pp2_run/PP_rank_0/a.gz", "pp2_run/PP_rank_1/a.gz"}: "Stage 0 of the pipeline is the bottleneck",
		{"tp1_pp2_rank0.json", "tp1_pp2_rank1.json"}:         "unknown-stages 2 workers send and receive",
		{"app0.json", "app1.json"}:                           "unknown-stages",
	} {
		_, events := relay([]int{6, 4}, slices.Repeat([]int64{1}, 12))
		_, text := summarize(
			t,
			testenv.Trace(t, []trace.Worker{{ID: 0, File: files[0]}, {ID: 1, File: files[1]}}, events),
			analyze.Options{},
		)
		says(t, text, want)
	}
}

func TestAPoolsOnlyReplicaIsNotMoved(t *testing.T) {
	workers := []trace.Worker{
		{ID: 0, Role: "prefill"},
		{ID: 1, Role: "decode", Rank: trace.Some(0)},
		{ID: 2, Role: "decode", Rank: trace.Some(1)},
	}
	_, text := summarize(
		t,
		testenv.Trace(t, workers, slices.Concat(duty(0, always(0.95)), duty(1, always(0.4)), duty(2, always(0.4)))),
		analyze.Options{},
	)
	says(t, text, "add a prefill replica")
}
