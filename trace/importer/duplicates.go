package importer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// A worker is a duplicate if no label tells it from a worker of another input, and that one has all of its kernels,
// with the same names and times. A worker with no kernels is compared by its other events. So the name, packing and
// format of a file do not matter, and neither does a copy's being cut short or an export's being of a part.

// label is something in which two different workers may differ. It is "" where it is unknown.
type label struct {
	of func(*trace.Worker) string
	// byFormat is set if two formats of one recording may disagree on it.
	byFormat bool
}

var labels = []label{
	{of: func(w *trace.Worker) string { return fmt.Sprint(w.Untimed) }},
	{of: func(w *trace.Worker) string { return numberLabel(w.Rank) }},
	{of: func(w *trace.Worker) string { return w.Host }},
	{of: rankLabel("tp")}, {of: rankLabel("pp")}, {of: rankLabel("dp")}, {of: rankLabel("ep")},
	{of: func(w *trace.Worker) string { return w.Role }},
	{of: func(w *trace.Worker) string { return w.DeviceUUID }},
	{of: func(w *trace.Worker) string { return numberLabel(w.PID) }, byFormat: true},
	{of: func(w *trace.Worker) string { return numberLabel(w.Device) }, byFormat: true},
}

func numberLabel(number trace.Optional) string {
	if !number.Known() {
		return ""
	}
	return number.String()
}

func rankLabel(parallelism string) func(*trace.Worker) string {
	return func(w *trace.Worker) string {
		if rank, known := w.Ranks[parallelism]; known {
			return fmt.Sprint(rank)
		}
		return ""
	}
}

// candidate is a worker that may be a duplicate, or have one.
type candidate struct {
	*trace.Worker
	source *input
	labels []string
	events int
	// kernels and others are sorted. The others are read only if a worker of the group has no kernels.
	kernels, others []eventKey
}

func (c *candidate) differsFrom(other *candidate) bool {
	for i, l := range labels {
		a, b := c.labels[i], other.labels[i]
		if a != b && a != "" && b != "" && (!l.byFormat || c.Format == other.Format) {
			return true
		}
	}
	return c.source == other.source
}

// possibleDuplicates returns the groups of workers that neither their labels nor their inputs' times tell apart.
// The ranks of an ordinary folder leave none.
func (j *job) possibleDuplicates(workers []trace.Worker) [][]*candidate {
	if len(j.sources) < 2 {
		return nil
	}
	var all []*candidate
	for i := range workers {
		c := &candidate{Worker: &workers[i], source: j.sourceOf(workers[i].ID)}
		for _, l := range labels {
			c.labels = append(c.labels, l.of(c.Worker))
		}
		all = append(all, c)
	}
	return slices.DeleteFunc(splitByLabels(all), func(group []*candidate) bool { return !mayShareEvents(group) })
}

// splitByLabels divides workers by each label that all of them have. It returns no group of one.
func splitByLabels(group []*candidate) (groups [][]*candidate) {
	if len(group) < 2 {
		return nil
	}
	mixed := slices.ContainsFunc(group, func(c *candidate) bool { return c.Format != group[0].Format })
	for i, l := range labels {
		parts := map[string][]*candidate{}
		for _, c := range group {
			parts[c.labels[i]] = append(parts[c.labels[i]], c)
		}
		if len(parts) == 1 || parts[""] != nil || l.byFormat && mixed {
			continue
		}
		for _, value := range slices.Sorted(maps.Keys(parts)) {
			groups = append(groups, splitByLabels(parts[value])...)
		}
		return groups
	}
	return [][]*candidate{group}
}

// mayShareEvents is false if the group's inputs were all recorded at different times.
func mayShareEvents(group []*candidate) bool {
	inputs := map[*intake.Target]bool{}
	for _, c := range group {
		inputs[c.source.target] = true
	}
	byStart := func(a, b *intake.Target) int { return cmp.Compare(a.First, b.First) }
	targets := slices.SortedFunc(maps.Keys(inputs), byStart)
	last := int64(math.MinInt64)
	for _, t := range targets {
		// A copy that is cut before its base time has the other's events at other times.
		lacksBase := t.Base() != 0 && targets[0].Base() == 0
		if t.Events == 0 || t.First <= last || lacksBase {
			return len(targets) > 1
		}
		last = t.Last
	}
	return false
}

// maxKeys is how many events are compared at a time, unless one group has more. Each takes 16 bytes.
const maxKeys = 1 << 22

// findDuplicates returns, for each worker that is a duplicate, the worker that has its events.
func (j *job) findDuplicates(ctx context.Context, staged *trace.Reader) (map[int32]int32, error) {
	events := map[int32]int{}
	for _, extent := range staged.Extents() {
		events[extent.Worker] += extent.Events
	}
	originals := map[int32]int32{}
	for groups := j.possibleDuplicates(staged.Workers()); len(groups) > 0; {
		taken := 0
		for keys := 0; taken < len(groups) && keys < maxKeys; taken++ {
			for _, c := range groups[taken] {
				c.events = events[c.ID]
				keys += c.events
			}
		}
		if err := readKeys(ctx, staged, groups[:taken]); err != nil {
			return nil, err
		}
		for _, group := range groups[:taken] {
			if err := matchGroup(ctx, group, originals); err != nil {
				return nil, err
			}
		}
		groups = groups[taken:]
	}
	return originals, nil
}

// betterFirst orders the copies of a worker: the fullest, the profiler's own, the best labelled, the shortest name.
func betterFirst(a, b *candidate) int {
	count := func(c *candidate) (faults, labels int) {
		if c.source.isExport || c.source.isTrace {
			faults++
		}
		for _, value := range c.labels {
			labels += min(len(value), 1)
		}
		return faults + len(c.source.target.Warnings()), labels
	}
	if order := cmp.Or(cmp.Compare(len(b.kernels), len(a.kernels)), cmp.Compare(b.events, a.events)); order != 0 {
		return order
	}
	aFaults, aLabels := count(a)
	bFaults, bLabels := count(b)
	return cmp.Or(cmp.Compare(aFaults, bFaults), cmp.Compare(bLabels, aLabels),
		cmp.Compare(len(a.source.Name), len(b.source.Name)),
		cmp.Compare(a.source.target.FirstID, b.source.target.FirstID))
}

// matchGroup adds the group's duplicates to originals, and lets go of its keys.
func matchGroup(ctx context.Context, group []*candidate, originals map[int32]int32) error {
	slices.SortStableFunc(group, betterFirst)
	index := newKeyIndex(group)
	byLabels := map[string]*candidate{}
	for _, c := range group {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		identity := fmt.Sprintf("%q", c.labels)
		var original *candidate
		if c.events > 0 {
			original = index.originalOf(c)
		} else if same := byLabels[identity]; same != nil && same.source != c.source {
			original = same // An export of a part lists the workers that did nothing in it too.
		}
		if original != nil {
			originals[c.ID] = original.ID
			continue
		}
		index.add(c)
		byLabels[identity] = c
	}
	for _, c := range group {
		c.kernels, c.others = nil, nil
	}
	return nil
}
