// Package collectives matches each collective across the ranks that took part in it, and so divides its time into
// transfer and waiting. From that it finds stragglers, and tells persistent imbalance from random imbalance.
//
// On each rank, the collective's kernel runs from that rank's arrival until all ranks are done. So the shortest
// kernel is the transfer, the late rank is the one with that kernel, and the rest of every other kernel is waiting.
package collectives

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// seriesKey is the same on all ranks of a group. It has the group's name and members if the profiler recorded them,
// and otherwise the kernel's name.
type seriesKey struct{ group, members, kernel string }

// unknownBytes stands in Series.bytes for a collective whose size was not recorded.
const unknownBytes = -1

// Series is one worker's collectives that have one key, in the order of their ends.
// A row is the index of one collective in a series.
type Series struct {
	worker trace.Worker
	key    seriesKey
	// groupSize is the number of ranks that the profiler recorded for the group, or 0.
	groupSize int
	// onHost is set if the collectives are host operators, as with Gloo.
	onHost      bool
	kernelNames []string

	// These have one entry for each row.
	ends, durations []int64
	// steps has timeline.None for a collective outside the complete steps.
	steps []int32
	// timelineIndexes are indexes in the timeline's Collectives.
	timelineIndexes []int32
	// sequenceNumbers is nil unless every collective has one, and they rise.
	sequenceNumbers []int64
	// bytes is nil if no collective's size was recorded.
	bytes   []int64
	matched []bool

	// stepDurations has an entry for each of the worker's steps.
	stepDurations []int64
	// overlappedNS is the part of totalNS in which a compute kernel also ran.
	totalNS, overlappedNS int64
	// stepShare is the share of the complete steps' time that the collectives took, or nil if there is no such step.
	stepShare *float64
	// countPerStep is the number of collectives in a mean complete step.
	countPerStep float64
}

// ExtractSeries returns a timeline's collectives that can be matched across ranks, divided into series.
// It leaves out rooted collectives such as broadcast, and those that pointToPoint marks.
func ExtractSeries(t *timeline.Timeline, list steps.List, pointToPoint []bool) []*Series {
	streams := groupByKeyAndStream(t, pointToPoint)
	if len(streams) == 0 {
		return nil
	}
	builder := newSeriesBuilder(t, list)
	var all []*Series
	for _, sameKey := range stats.GroupBy(streams, func(stream *streamEvents) seriesKey { return stream.key }) {
		eventLists := stats.Map(sameKey, func(stream *streamEvents) []int32 { return stream.events })
		if !streamsSeparateGroups(sameKey) {
			eventLists = [][]int32{slices.Concat(eventLists...)}
		}
		for _, events := range eventLists {
			all = append(all, builder.build(sameKey[0].key, events))
		}
	}
	return all
}

// streamEvents is the collectives that have one key and ran on one stream.
type streamEvents struct {
	key    seriesKey
	events []int32
	// inGraph is set if any of them ran in a CUDA graph.
	inGraph bool
}

// groupByKeyAndStream divides the collectives that can be matched by key and stream, in order of first appearance.
func groupByKeyAndStream(t *timeline.Timeline, pointToPoint []bool) (streams []*streamEvents) {
	type keyAndStream struct {
		key    seriesKey
		stream trace.Optional
	}
	// eventType holds all that a key depends on. Caching by it avoids matching patterns for every event.
	type eventType struct {
		name, label int32
		stream      trace.Optional
	}
	byKey := map[keyAndStream]*streamEvents{}
	byType := map[eventType]*streamEvents{}
	for i := range t.Events {
		event := &t.Events[i]
		if event.Collective == timeline.None || pointToPoint[event.Collective] {
			continue
		}
		info := &t.Collectives[event.Collective]
		cacheKey := eventType{event.Name, info.Label, info.Stream}
		stream, cached := byType[cacheKey]
		if !cached {
			if key, matchable := keyOf(t.NameOf(event), t.Labels[info.Label]); matchable {
				stream = byKey[keyAndStream{key, info.Stream}]
				if stream == nil {
					stream = &streamEvents{key: key}
					byKey[keyAndStream{key, info.Stream}] = stream
					streams = append(streams, stream)
				}
			}
			byType[cacheKey] = stream
		}
		if stream != nil {
			stream.events = append(stream.events, int32(i))
			stream.inGraph = stream.inGraph || event.InGraph
		}
	}
	return streams
}

// keyOf returns the key of a collective. It returns false for a rooted collective, whose ends need not agree.
func keyOf(name *timeline.Name, label timeline.CollectiveLabel) (key seriesKey, matchable bool) {
	switch {
	case kernelclass.IsRootedCollective(cmp.Or(label.Operation, strings.ToLower(name.Short))):
		return seriesKey{}, false
	case label.Group != "" || label.Members != "":
		return seriesKey{group: cmp.Or(label.Group, label.Members), members: label.Members}, true
	}
	return seriesKey{kernel: kernelclass.CollectiveBaseName(name.Short)}, true
}

// maxGroupsPerKernel is the most groups that one rank is expected to run through one kernel.
const maxGroupsPerKernel = 4

// streamsSeparateGroups reports whether each of these streams, which all have one key, is a group of its own.
// PyTorch gives each group a stream, but a CUDA graph runs on any stream, and a named group needs no such guess.
func streamsSeparateGroups(streams []*streamEvents) bool {
	anyInGraph := slices.ContainsFunc(streams, func(stream *streamEvents) bool { return stream.inGraph })
	return streams[0].key.group == "" && !anyInGraph && len(streams) <= maxGroupsPerKernel
}

// seriesBuilder holds what all the series of one worker need from its timeline.
type seriesBuilder struct {
	timeline *timeline.Timeline
	compute  busyIntervals
	// stepDurations and isComplete have an entry for each step.
	stepDurations []int64
	isComplete    []bool
	// completeCount and completeNS are the number and the total time of the complete steps.
	completeCount, completeNS int64
}

func newSeriesBuilder(t *timeline.Timeline, list steps.List) *seriesBuilder {
	builder := &seriesBuilder{timeline: t, compute: computeIntervals(t), isComplete: make([]bool, len(list.Steps))}
	complete := list.CompleteSteps()
	for i := range list.Steps {
		step := &list.Steps[i]
		builder.stepDurations = append(builder.stepDurations, step.Duration())
		if len(complete) > 0 && complete[0] == step {
			complete = complete[1:]
			builder.isComplete[i] = true
			builder.completeCount++
			builder.completeNS += step.Duration()
		}
	}
	return builder
}

// build returns the series of the given events, which it sorts by their ends.
func (b *seriesBuilder) build(key seriesKey, events []int32) *Series {
	t := b.timeline
	slices.SortFunc(events, func(i, j int32) int {
		return cmp.Or(cmp.Compare(t.Events[i].End, t.Events[j].End), cmp.Compare(i, j))
	})
	series := &Series{
		worker:          t.Worker,
		key:             key,
		onHost:          t.HostOnly,
		ends:            make([]int64, len(events)),
		durations:       make([]int64, len(events)),
		steps:           make([]int32, len(events)),
		timelineIndexes: make([]int32, len(events)),
		matched:         make([]bool, len(events)),
		sequenceNumbers: risingSequenceNumbers(t, events),
		stepDurations:   b.stepDurations,
	}
	var countInSteps, timeInSteps int64
	seenNames := map[int32]bool{}
	for row, i := range events {
		event := &t.Events[i]
		info := &t.Collectives[event.Collective]
		series.ends[row] = event.End
		series.durations[row] = event.Duration()
		series.timelineIndexes[row] = event.Collective
		series.totalNS += event.Duration()
		series.overlappedNS += b.compute.busyTimeIn(event.Start, event.End)
		series.groupSize = max(series.groupSize, t.Labels[info.Label].Size)

		series.steps[row] = timeline.None
		if event.Step != timeline.None && b.isComplete[event.Step] {
			series.steps[row] = event.Step
			countInSteps++
			timeInSteps += event.Duration()
		}
		if !seenNames[event.Name] {
			seenNames[event.Name] = true
			series.kernelNames = append(series.kernelNames, t.NameOf(event).Short)
		}
		if info.Bytes.Known() {
			if series.bytes == nil {
				series.bytes = slices.Repeat([]int64{unknownBytes}, len(events))
			}
			series.bytes[row] = info.Bytes.Or(0)
		}
	}
	series.stepShare = stats.KnownShare(timeInSteps, b.completeNS)
	series.countPerStep = stats.Share(countInSteps, b.completeCount)
	return series
}

// risingSequenceNumbers returns the collectives' sequence numbers, or nil unless all have one and they rise.
func risingSequenceNumbers(t *timeline.Timeline, events []int32) (numbers []int64) {
	for row, i := range events {
		sequence := t.Collectives[t.Events[i].Collective].Sequence
		if !sequence.Known() || row > 0 && sequence.Or(0) <= numbers[row-1] {
			return nil
		}
		numbers = append(numbers, sequence.Or(0))
	}
	return numbers
}
