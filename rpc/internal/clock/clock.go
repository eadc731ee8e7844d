// Package clock measures how far other hosts' clocks are from ours.
package clock

import (
	"cmp"
	"slices"
	"time"

	"github.com/kernelight/kernelight/trace"
)

const (
	mostRounds  = 16
	leastRounds = 3
	budget      = 150 * time.Millisecond
)

// Measure asks a host for the time, in nanoseconds since the epoch. It read its
// clock at some moment of the round trip, so half the quickest trip bounds the error.
func Measure(ask func() (int64, error)) (best trace.ClockReading, err error) {
	began := time.Now()
	for round := 0; round < leastRounds || round < mostRounds && time.Since(began) < budget; round++ {
		sent := time.Now()
		theirs, err := ask()
		if err != nil {
			return best, err
		}
		half := int64(time.Since(sent)+1) / 2
		if round == 0 || half < best.ErrorNS {
			best = trace.ClockReading{OffsetNS: theirs - sent.UnixNano() - half, ErrorNS: half}
		}
	}
	return best, nil
}

// ChooseOffsets chooses the offset to take off each host. Hosts that may share a clock
// get the same one, and 0 if that may be ours: a cluster's own synchronisation
// is finer than our measurement, whose noise would spoil it.
func ChooseOffsets(readings []trace.ClockReading) []trace.Clock {
	earliest := func(i int) int64 { return readings[i].OffsetNS - readings[i].ErrorNS }
	latest := func(i int) int64 { return readings[i].OffsetNS + readings[i].ErrorNS }
	left := make([]int, len(readings))
	for i := range left {
		left[i] = i
	}
	slices.SortFunc(left, func(a, b int) int { return cmp.Compare(earliest(a), earliest(b)) })

	clocks := make([]trace.Clock, len(readings))
	for len(left) > 0 {
		from, to, members := earliest(left[0]), latest(left[0]), 1
		for ; members < len(left) && earliest(left[members]) <= to; members++ {
			from, to = earliest(left[members]), min(to, latest(left[members]))
		}
		offset := from + (to-from)/2
		if from <= 0 && 0 <= to {
			offset = 0
		}
		for _, i := range left[:members] {
			clocks[i] = trace.Clock{OffsetNS: offset, ErrorNS: bound(offset, readings[i]), Before: readings[i]}
		}
		left = left[members:]
	}
	return clocks
}

// AddFinalReading widens a clock's bound to cover the reading taken after the capture.
// It also returns how far the clock must have moved meanwhile.
func AddFinalReading(c trace.Clock, after trace.ClockReading) (trace.Clock, time.Duration) {
	c.After, c.ErrorNS = &after, max(c.ErrorNS, bound(c.OffsetNS, after))
	return c, time.Duration(max(0, distance(after.OffsetNS, c.Before.OffsetNS)-after.ErrorNS-c.Before.ErrorNS))
}

func bound(offset int64, reading trace.ClockReading) int64 {
	return distance(offset, reading.OffsetNS) + reading.ErrorNS
}

func distance(a, b int64) int64 { return max(a-b, b-a) }
