package analyze_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestPlantedWaitingIsRecovered(t *testing.T) {
	eachSeed(t, 24, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := healthy(seed)
		roughen(&c, random)
		c.Ranks, c.Steps, c.Split = oneOf(random, 2, 2, 3, 4, 8, 8, 16), 70, []int{oneOf(random, 2, 3, 8)}
		if seed%24 == 0 {
			c.Ranks, c.Split = 64, []int{2}
		} else if c.Ranks <= 4 {
			c.Replicas = oneOf(random, 1, 2, 3)
		}
		c.Late, c.FixedNS, c.RandomNS = random.IntN(
			c.Ranks,
		), oneOf[int64](
			random,
			150_000,
			300_000,
		), oneOf[int64](
			random,
			0,
			40_000,
			200_000,
		)
		c.DropShare, c.PrefillEvery = oneOf(random, 0, 0, 0.03/float64(c.Ranks)), oneOf(random, 0, 0, 9)
		c.Opaque = c.Opaque && c.DropShare == 0 // steps are found by either names or regularity
		report, truths := analyzed(t, c)
		eachGroup(t, report, truths, func(got *reportjson.CollectiveGroup, want synthetic.GroupTruth) {
			if got.Matched != want.Matched || got.Unmatched != want.Unmatched {
				t.Errorf(
					"%d matched and %d not, want %d and %d",
					got.Matched,
					got.Unmatched,
					want.Matched,
					want.Unmatched,
				)
			}
			near(t, "wait_share", got.WaitShare, want.WaitShare, 0.01)
			near(t, "fixed_share", got.FixedShare, want.FixedShare, 0.05)
			if got.SlowestWorker != trace.Some(int64(want.Workers[c.Late])) ||
				got.SlowestRank != trace.Some(int64(c.Late)) {
				t.Errorf("the slowest is worker %v, rank %v", got.SlowestWorker, got.SlowestRank)
			}
		})
		if _, text := findingOf(t, report.Findings, "collective-wait"); !c.Opaque {
			says(t, text, "in fused_moe_kernel", "Rebalancing experts")
		}
	})
}

func TestTheWaitingOfEightExpertParallelRanks(t *testing.T) {
	for _, c := range []struct {
		transferNS int64
		waitShare  float64
	}{{39_000, 0.43}, {14_000, 0.68}} {
		cluster := healthy(1)
		cluster.Ranks, cluster.Replicas, cluster.Anonymous, cluster.Launching = 8, 2, true, synthetic.WholeGraph
		cluster.Late, cluster.FixedNS, cluster.RandomNS, cluster.TransferNS, cluster.OffsetNS, cluster.RaggedSteps = 2, 62_000, 100_000, c.transferNS, 1e9, 3
		report, truths := analyzed(t, cluster)
		eachGroup(t, report, truths, func(got *reportjson.CollectiveGroup, want synthetic.GroupTruth) {
			near(t, "the planted wait_share", &want.WaitShare, c.waitShare, 0.02)
			near(t, "the planted fixed_share", &want.FixedShare, 1.0/3, 0.04)
			near(t, "wait_share", got.WaitShare, want.WaitShare, 0.01)
			near(t, "fixed_share", got.FixedShare, want.FixedShare, 0.05)
		})
		_, text := findingOf(t, report.Findings, "collective-wait")
		says(t, text, "of allreduce time is waiting", "The latest is rank 2", "sharding each expert", "Also:")
	}
}

func TestBalancedRunsGiveNoWarning(t *testing.T) {
	eachSeed(t, 16, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := healthy(seed)
		roughen(&c, random)
		c.Ranks, c.Replicas, c.HeadNS = oneOf(random, 1, 2, 4), oneOf(random, 1, 2), 5000
		c.Split, c.RandomNS, c.PauseNS = oneOf(
			random,
			[]int{8},
			[]int{6, 6},
			[]int{4, 4, 4},
		), oneOf[int64](
			random,
			0,
			10_000,
		), oneOf[int64](
			random,
			0,
			100_000,
		)
		c.Anonymous = c.Anonymous && c.RandomNS > 0 // or else nothing tells the replicas apart
		report, truths := analyzed(t, c)
		if ids := warnings(report); len(ids) > 0 {
			t.Error(ids)
		}
		if c.Ranks > 1 {
			eachGroup(t, report, truths, func(got *reportjson.CollectiveGroup, want synthetic.GroupTruth) {
				near(t, "wait_share", got.WaitShare, want.WaitShare, 0.01)
			})
		}
	})
}

// exchanges makes the collectives of some ranks that end together. Rank 0 waits for 60 µs, and the others not at all.
func exchanges(random *rand.Rand, name string, from int64, workers ...int32) (events []trace.Event) {
	for i := range int64(100) {
		end := from + i*2e6 + random.Int64N(5e5)
		for n, worker := range workers {
			length := int64(20_000)
			if n == 0 {
				length += 60_000
			}
			events = append(
				events,
				trace.Event{
					Kind:     trace.Collective,
					Name:     name,
					Worker:   worker,
					Start:    end - length + int64(worker)*7e9,
					Duration: length,
				},
			)
		}
	}
	return events
}

func ranks(count int) (workers []trace.Worker) {
	for id := range count {
		workers = append(workers, trace.Worker{ID: int32(id), Rank: trace.Some(int64(id))})
	}
	return workers
}

func TestEachRankMayBeInTwoGroups(t *testing.T) {
	for _, second := range []string{"ncclDevKernel_AllReduce", "ncclDevKernel_AllGather"} {
		random := rand.New(rand.NewPCG(1, 1))
		events := slices.Concat(
			exchanges(
				random,
				"ncclDevKernel_AllReduce",
				0,
				0,
				1,
			),
			exchanges(random, "ncclDevKernel_AllReduce", 0, 2, 3),
			exchanges(random, second, 1e6, 0, 2),
			exchanges(random, second, 1e6, 3, 1),
		)
		report, text := summarize(t, testenv.Trace(t, ranks(4), events), analyze.Options{})
		var got [][]int32
		for _, g := range report.CollectiveGroups {
			got = append(got, g.Workers)
			if math.Abs(float64(g.Matched)-100) > 8 ||
				math.Abs(*g.WaitShare-0.6) > 0.02 { // a few end together by chance
				t.Errorf("%+v", g)
			}
		}
		slices.SortFunc(got, slices.Compare)
		if !slices.EqualFunc(got, [][]int32{{0, 1}, {0, 2}, {1, 3}, {2, 3}}, slices.Equal) {
			t.Errorf("groups %v\n%s", got, text)
		}
	}
}

func TestWhatDoesNotEndTogetherIsCountedAndNotForced(t *testing.T) {
	eachSeed(t, 4, func(t *testing.T, _ uint64, random *rand.Rand) {
		events := slices.Concat(
			exchanges(random, "ncclDevKernel_AllReduce", 0, 0),
			exchanges(random, "ncclDevKernel_AllReduce", 0, 1),
		)
		report, text := summarize(t, testenv.Trace(t, ranks(2), events), analyze.Options{})
		if g := report.CollectiveGroups[0]; len(report.CollectiveGroups) != 1 || g.Matched != 0 || g.Unmatched != 200 ||
			g.WaitShare != nil ||
			g.SlowestRank.Known() {
			t.Error(text)
		}
	})
}

func TestAMissingRankLeavesTheRestMatched(t *testing.T) {
	events := exchanges(rand.New(rand.NewPCG(1, 1)), "ncclDevKernel_AllReduce", 0, 0, 1, 3)
	for i := range events {
		events[i].Attributes, events[i].Bytes = `{"group":"3","group_size":4,"group_ranks":[0,1,2,3]}`, trace.Some(1e6)
	}
	report, _ := summarize(t, testenv.Trace(t, ranks(4), events), analyze.Options{})
	if g := report.CollectiveGroups[0]; g.Matched != 100 || *g.WaitShare != 0.5 || *g.BytesPerSecond != 5e10 ||
		*g.Name != "3" ||
		!slices.Equal(g.WaitNS, []int64{6e6, 0, 0}) {
		t.Errorf("%+v", g)
	}
}

func TestRootedCollectivesAndSendsAreLeftOut(t *testing.T) {
	for name, matched := range map[string]bool{
		"ncclDevKernel_Broadcast_RING_LL": false, "ncclDevKernel_Reduce_Sum_f32_RING_LL": false, "hcom_broadcast__12_3_1": false, "hcom_send__12_3_1": false,
		"ncclDevKernel_ReduceScatter_Sum_f32_RING_LL": true, "ncclDevKernel_AllGather_RING_LL": true, "hcom_reduceScatter__12_3_1": true, "cross_device_reduce_2stage": true,
	} {
		report, _ := summarize(
			t,
			testenv.Trace(t, ranks(2), exchanges(rand.New(rand.NewPCG(1, 1)), name, 0, 0, 1)),
			analyze.Options{},
		)
		if groups := report.CollectiveGroups; (len(groups) == 1 && groups[0].Matched == 100) != matched ||
			!matched && len(groups) > 0 {
			t.Errorf("%s: %+v", name, groups)
		}
	}
}

func TestOneStallIsNoImbalance(t *testing.T) {
	events := exchanges(rand.New(rand.NewPCG(1, 1)), "ncclDevKernel_AllReduce", 0, 0, 1)
	for i := range events {
		if events[i].Worker == 0 {
			events[i].Start, events[i].Duration = events[i].Start+60_000, 20_000
		}
	}
	events[0].Start, events[0].Duration = events[0].Start-5e8, events[0].Duration+5e8
	if report, text := summarize(
		t,
		testenv.Trace(t, ranks(2), events),
		analyze.Options{},
	); *report.CollectiveGroups[0].WaitShare < 0.9 ||
		len(warnings(report)) > 0 {
		t.Error(text)
	}
}

func TestTooFewStepsLeaveTheFixedShareUnknown(t *testing.T) {
	for steps, known := range map[int]bool{19: false, 20: true} {
		c := healthy(1)
		c.Steps, c.FixedNS = steps, 200_000
		if report, _ := analyzed(t, c); (report.CollectiveGroups[0].FixedShare != nil) != known {
			t.Errorf("%d steps", steps)
		}
	}
}

func TestLostRecordsDoNotHideFixedWaiting(t *testing.T) {
	eachSeed(t, 2, func(t *testing.T, seed uint64, _ *rand.Rand) {
		c := healthy(seed)
		c.Ranks, c.Split, c.Steps, c.FixedNS, c.RandomNS, c.DropShare, c.Launching = 3, []int{
			24,
		}, 30, 100_000, 50_000, 0.02, synthetic.NoLaunches
		report, truths := analyzed(t, c)
		near(t, "fixed_share", report.CollectiveGroups[0].FixedShare, truths[0].Groups[0].FixedShare, 0.05)
	})
}

func TestMissingRanksAreNamed(t *testing.T) {
	for size, want := range map[int64]string{3: "", 5: "has 3 of 5 ranks", 64: "9, 10 and 53 more"} {
		workers := ranks(3)
		for i := range workers {
			workers[i].WorldSize = trace.Some(size)
		}
		_, text := summarize(
			t,
			testenv.Trace(t, workers, exchanges(rand.New(rand.NewPCG(1, 1)), "allreduce", 0, 0, 1, 2)),
			analyze.Options{},
		)
		says(t, text, want)
		if strings.Contains(text, "missing-ranks") != (want != "") {
			t.Error(text)
		}
	}
}

func TestAHoleInOneRanksRecordsIsNoStall(t *testing.T) {
	c := healthy(1)
	c.Launching = synthetic.NoLaunches
	reader, _ := planted(t, c)
	events := slices.DeleteFunc(testenv.AllEvents(t, reader), func(e trace.Event) bool {
		return e.Worker == 2 && e.Start > synthetic.Base+10e6 && e.Start < synthetic.Base+20e6
	})
	report, _ := summarize(t, testenv.Trace(t, reader.Workers(), events), analyze.Options{})
	if _, text := findingOf(
		t,
		report.Findings,
		"long-stall",
	); len(warnings(report)) > 0 ||
		!strings.Contains(text, "records of that time were lost") {
		t.Error(warnings(report), text)
	}
}

func TestBandwidthWithNoPeerIsOnlyALowerBound(t *testing.T) {
	lone := trace.Event{Kind: trace.Collective, Name: "allreduce", Duration: 1e6, Bytes: trace.Some(2e6)}
	report, text := summarize(t, testenv.Trace(t, ranks(1), []trace.Event{lone}), analyze.Options{})
	g := report.CollectiveGroups[0]
	if g.BytesPerSecond != nil {
		t.Errorf("bytes_per_second = %v, want null", *g.BytesPerSecond)
	}
	near(t, "min_bytes_per_second", g.MinBytesPerSecond, 2e9, 1)
	says(t, text, "≥ 2.00 GB/s")
}
