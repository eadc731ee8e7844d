package clock

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/kernelight/kernelight/trace"
)

func TestTheTrueOffsetIsWithinTheBoundOnAnAsymmetricLink(t *testing.T) {
	const ahead = int64(-3 * time.Second)
	for _, delays := range [][2]time.Duration{{2 * time.Millisecond, 0}, {0, 2 * time.Millisecond}, {}} {
		got, err := Measure(func() (int64, error) {
			time.Sleep(delays[0])
			defer time.Sleep(delays[1])
			return time.Now().UnixNano() + ahead, nil
		})
		const readingTwoClocks = int64(100 * time.Microsecond)
		if err != nil {
			t.Fatal(err)
		}
		if absDifference(got.OffsetNS, ahead) > got.ErrorNS+readingTwoClocks {
			t.Errorf("with the delays %v: got %+v, want %d within its error", delays, got, ahead)
		}
	}
}

func TestHostsThatShareAClockKeepSharingIt(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 2))
	for range 500 {
		var truths []int64
		var readings []trace.ClockReading
		for range 1 + random.IntN(20) {
			truth := int64(random.IntN(4)-1) * int64(time.Second)
			bound := 1 + random.Int64N(int64(50*time.Millisecond))
			measured := truth - bound + random.Int64N(2*bound+1)
			truths = append(truths, truth)
			readings = append(readings, trace.ClockReading{OffsetNS: measured, ErrorNS: bound})
		}
		chosen := map[int64]int64{0: 0}
		for i, c := range ChooseOffsets(readings) {
			if shared, seen := chosen[truths[i]]; seen && shared != c.OffsetNS {
				t.Fatalf("host %d of %v: got the offset %d, want the shared %d", i, truths, c.OffsetNS, shared)
			}
			if absDifference(c.OffsetNS, truths[i]) > c.ErrorNS {
				t.Fatalf("host %d of %v: got %+v, want the truth within its error", i, truths, c)
			}
			chosen[truths[i]] = c.OffsetNS
		}
	}
}

func TestAClockThatMovesWidensTheBound(t *testing.T) {
	before := ChooseOffsets([]trace.ClockReading{{OffsetNS: 1000, ErrorNS: 10}})[0]
	for _, c := range []struct {
		afterNS, wantErrorNS int64
		wantStep             time.Duration
	}{{1005, 15, 0}, {500, 510, 480}} {
		got, step := AddFinalReading(before, trace.ClockReading{OffsetNS: c.afterNS, ErrorNS: 10})
		if got.OffsetNS != 1000 || got.ErrorNS != c.wantErrorNS {
			t.Errorf("after a reading of %d: got %+v, want 1000 ± %d", c.afterNS, got, c.wantErrorNS)
		}
		if step != c.wantStep {
			t.Errorf("after a reading of %d: got a step of %v, want %v", c.afterNS, step, c.wantStep)
		}
	}
}
