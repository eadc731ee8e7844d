package clock

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/kernelight/kernelight/trace"
)

func TestTheTruthLiesWithinTheBoundHoweverLopsidedTheLink(t *testing.T) {
	const ahead = int64(-3 * time.Second)
	for _, delays := range [][2]time.Duration{{2 * time.Millisecond, 0}, {0, 2 * time.Millisecond}, {}} {
		got, err := Measure(func() (int64, error) {
			time.Sleep(delays[0])
			defer time.Sleep(delays[1])
			return time.Now().UnixNano() + ahead, nil
		})
		const readingTwoClocks = int64(100 * time.Microsecond)
		if err != nil || distance(got.OffsetNS, ahead) > got.ErrorNS+readingTwoClocks {
			t.Errorf("with delays %v: %+v, %v", delays, got, err)
		}
	}
}

func TestHostsThatShareAClockKeepSharingIt(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 2))
	for range 500 {
		var truths []int64
		var readings []trace.ClockReading
		for range 1 + random.IntN(20) {
			truth, bound := int64(random.IntN(4)-1)*int64(time.Second), 1+random.Int64N(int64(50*time.Millisecond))
			truths = append(truths, truth)
			readings = append(
				readings,
				trace.ClockReading{OffsetNS: truth - bound + random.Int64N(2*bound+1), ErrorNS: bound},
			)
		}
		chosen := map[int64]int64{0: 0}
		for i, c := range ChooseOffsets(readings) {
			if shared, seen := chosen[truths[i]]; seen && shared != c.OffsetNS ||
				distance(c.OffsetNS, truths[i]) > c.ErrorNS {
				t.Fatalf("host %d of %v: %+v", i, truths, c)
			}
			chosen[truths[i]] = c.OffsetNS
		}
	}
}

func TestAClockThatMovesWidensTheBound(t *testing.T) {
	before := ChooseOffsets([]trace.ClockReading{{OffsetNS: 1000, ErrorNS: 10}})[0]
	if c, step := AddFinalReading(before, trace.ClockReading{OffsetNS: 1005, ErrorNS: 10}); c.ErrorNS != 15 || step != 0 {
		t.Errorf("%+v, %v", c, step)
	}
	if c, step := AddFinalReading(
		before,
		trace.ClockReading{OffsetNS: 500, ErrorNS: 10},
	); c.OffsetNS != 1000 || c.ErrorNS != 510 ||
		step != 480 {
		t.Errorf("%+v, %v", c, step)
	}
}
