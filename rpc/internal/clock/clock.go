// Package clock measures how far other hosts' clocks are from ours.
package clock

import (
	"cmp"
	"slices"
	"time"

	"github.com/kernelight/kernelight/trace"
)

const (
	// Measure makes at least minRounds round trips, and up to maxRounds while they fit in timeBudget.
	minRounds  = 3
	maxRounds  = 16
	timeBudget = 150 * time.Millisecond
)

// Measure finds a host's clock offset. readRemote asks the host for its time, in nanoseconds since the epoch. The host
// reads its clock at some moment of the round trip, so half the quickest trip bounds the error.
func Measure(readRemote func() (int64, error)) (best trace.ClockReading, err error) {
	began := time.Now()
	for round := 0; round < maxRounds; round++ {
		if round >= minRounds && time.Since(began) >= timeBudget {
			break
		}
		sent := time.Now()
		remoteNS, err := readRemote()
		if err != nil {
			return best, err
		}
		half := int64(time.Since(sent)+1) / 2
		if round == 0 || half < best.ErrorNS {
			best = trace.ClockReading{OffsetNS: remoteNS - sent.UnixNano() - half, ErrorNS: half}
		}
	}
	return best, nil
}

// ChooseOffsets chooses the offset to subtract from each host's times. Hosts that may share a clock get the same
// offset, and 0 if that clock may be ours. A cluster's own synchronisation is finer than our measurement, whose noise
// would spoil it.
func ChooseOffsets(readings []trace.ClockReading) []trace.Clock {
	earliest := func(i int) int64 { return readings[i].OffsetNS - readings[i].ErrorNS }
	latest := func(i int) int64 { return readings[i].OffsetNS + readings[i].ErrorNS }
	ungrouped := make([]int, len(readings))
	for i := range ungrouped {
		ungrouped[i] = i
	}
	slices.SortFunc(ungrouped, func(a, b int) int { return cmp.Compare(earliest(a), earliest(b)) })

	clocks := make([]trace.Clock, len(readings))
	for len(ungrouped) > 0 {
		// A group is the hosts whose intervals all overlap. from and to are the ends of that overlap.
		from, to := earliest(ungrouped[0]), latest(ungrouped[0])
		members := 1
		for ; members < len(ungrouped) && earliest(ungrouped[members]) <= to; members++ {
			from = earliest(ungrouped[members])
			to = min(to, latest(ungrouped[members]))
		}
		offset := from + (to-from)/2
		if from <= 0 && 0 <= to {
			offset = 0
		}
		for _, i := range ungrouped[:members] {
			clocks[i] = trace.Clock{OffsetNS: offset, ErrorNS: errorBound(offset, readings[i]), Before: readings[i]}
		}
		ungrouped = ungrouped[members:]
	}
	return clocks
}

// AddFinalReading widens a clock's error bound to cover the reading that was taken after the capture. It also returns
// the least distance that the clock must have moved between the two readings.
func AddFinalReading(c trace.Clock, after trace.ClockReading) (trace.Clock, time.Duration) {
	c.After = &after
	c.ErrorNS = max(c.ErrorNS, errorBound(c.OffsetNS, after))
	moved := absDifference(after.OffsetNS, c.Before.OffsetNS) - after.ErrorNS - c.Before.ErrorNS
	return c, time.Duration(max(0, moved))
}

// errorBound returns how far the true offset can be from the chosen one, given a reading.
func errorBound(offset int64, reading trace.ClockReading) int64 {
	return absDifference(offset, reading.OffsetNS) + reading.ErrorNS
}

func absDifference(a, b int64) int64 { return max(a-b, b-a) }
