package importer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// A worker is a duplicate if no label tells it from a worker of another input, and that other worker has all of its
// kernels, with the same names and times. A worker with no kernels is compared by its other events. So a file's name,
// compression and format do not matter, and a truncated copy or an export of a part is a duplicate too.

// workerLabel is a property in which two workers must agree to be duplicates.
type workerLabel struct {
	// value returns the property as text, or "" if it is unknown.
	value func(*trace.Worker) string
	// dependsOnFormat is set if two formats of one recording may disagree on it.
	dependsOnFormat bool
}

var workerLabels = []workerLabel{
	{value: func(w *trace.Worker) string { return strconv.FormatBool(w.Untimed) }},
	{value: func(w *trace.Worker) string { return textOrEmpty(w.Rank) }},
	{value: func(w *trace.Worker) string { return w.Host }},
	parallelRankLabel("tp"),
	parallelRankLabel("pp"),
	parallelRankLabel("dp"),
	parallelRankLabel("ep"),
	{value: func(w *trace.Worker) string { return w.Role }},
	{value: func(w *trace.Worker) string { return w.DeviceUUID }},
	{value: func(w *trace.Worker) string { return textOrEmpty(w.PID) }, dependsOnFormat: true},
	{value: func(w *trace.Worker) string { return textOrEmpty(w.Device) }, dependsOnFormat: true},
}

// textOrEmpty returns a number as text, or "" if it is unknown.
func textOrEmpty(number trace.Optional) string {
	if !number.Known() {
		return ""
	}
	return number.String()
}

// parallelRankLabel returns the label for a worker's rank in one kind of parallelism.
func parallelRankLabel(parallelism string) workerLabel {
	return workerLabel{value: func(w *trace.Worker) string {
		if rank, known := w.Ranks[parallelism]; known {
			return strconv.Itoa(rank)
		}
		return ""
	}}
}

// candidate is a worker that may be a duplicate, or may have one.
type candidate struct {
	*trace.Worker
	source *input
	// labels holds the worker's value for each of workerLabels.
	labels     []string
	eventCount int
	// kernelKeys and allKeys are sorted. allKeys is read only if some worker of the group has no kernels.
	kernelKeys, allKeys []eventKey
}

// mayDuplicate reports whether two candidates come from different inputs, and no known label tells them apart.
func (c *candidate) mayDuplicate(other *candidate) bool {
	for i, label := range workerLabels {
		if label.dependsOnFormat && c.Format != other.Format {
			continue
		}
		if a, b := c.labels[i], other.labels[i]; a != b && a != "" && b != "" {
			return false
		}
	}
	return c.source != other.source
}

// possibleDuplicates returns the groups of workers that neither their labels nor their inputs' times tell apart.
// For an ordinary directory of ranks there are none, and no events need to be compared.
func (t *importTask) possibleDuplicates(workers []trace.Worker) [][]*candidate {
	if len(t.sources) < 2 {
		return nil
	}
	var all []*candidate
	for i := range workers {
		c := &candidate{Worker: &workers[i], source: t.sourceOf(workers[i].ID)}
		for _, label := range workerLabels {
			c.labels = append(c.labels, label.value(c.Worker))
		}
		all = append(all, c)
	}
	return slices.DeleteFunc(splitByLabels(all), func(group []*candidate) bool { return !mayShareEvents(group) })
}

// splitByLabels divides a group by each label that is known for all of its workers. It returns no group of one.
func splitByLabels(group []*candidate) [][]*candidate {
	if len(group) < 2 {
		return nil
	}
	hasMixedFormats := slices.ContainsFunc(group, func(c *candidate) bool { return c.Format != group[0].Format })
	for i, label := range workerLabels {
		byValue := map[string][]*candidate{}
		for _, c := range group {
			byValue[c.labels[i]] = append(byValue[c.labels[i]], c)
		}
		isSometimesUnknown := byValue[""] != nil
		if len(byValue) == 1 || isSometimesUnknown || label.dependsOnFormat && hasMixedFormats {
			continue
		}
		var groups [][]*candidate
		for _, value := range slices.Sorted(maps.Keys(byValue)) {
			groups = append(groups, splitByLabels(byValue[value])...)
		}
		return groups
	}
	return [][]*candidate{group}
}

// mayShareEvents reports whether a group comes from several inputs, of which any two may cover the same time.
func mayShareEvents(group []*candidate) bool {
	targetSet := map[*importkit.Target]bool{}
	for _, c := range group {
		targetSet[c.source.target] = true
	}
	if len(targetSet) < 2 {
		return false
	}
	byStart := func(a, b *importkit.Target) int { return cmp.Compare(a.Start, b.Start) }
	targets := slices.SortedFunc(maps.Keys(targetSet), byStart)
	previousEnd := int64(math.MinInt64)
	for _, target := range targets {
		// A copy that was truncated before its base time has the same events as its original, at earlier times.
		firstLacksBaseTime := target.BaseTime() != 0 && targets[0].BaseTime() == 0
		if target.Events == 0 || target.Start <= previousEnd || firstLacksBaseTime {
			return true
		}
		previousEnd = target.End
	}
	return false
}

// maxKeysInMemory is how many events are compared at a time, unless one group has more. Each takes 16 bytes.
const maxKeysInMemory = 1 << 22

// findDuplicates compares the events in a staged trace. It maps the id of each duplicate worker to the id of the
// worker that has its events.
func (t *importTask) findDuplicates(ctx context.Context, staged *trace.Reader) (map[int32]int32, error) {
	eventCounts := map[int32]int{}
	for _, extent := range staged.Extents() {
		eventCounts[extent.Worker] += extent.Events
	}
	originalOf := map[int32]int32{}
	remaining := t.possibleDuplicates(staged.Workers())
	for len(remaining) > 0 {
		groupCount := 0
		for keys := 0; groupCount < len(remaining) && keys < maxKeysInMemory; groupCount++ {
			for _, c := range remaining[groupCount] {
				c.eventCount = eventCounts[c.ID]
				keys += c.eventCount
			}
		}
		groups := remaining[:groupCount]
		remaining = remaining[groupCount:]
		if err := readEventKeys(ctx, staged, groups); err != nil {
			return nil, err
		}
		for _, group := range groups {
			if err := findDuplicatesInGroup(ctx, group, originalOf); err != nil {
				return nil, err
			}
		}
	}
	return originalOf, nil
}

// byPreference orders the copies of a worker so that the one to keep comes first. That is the one with the most
// events, then with the fewest defects, then with the most labels, and then with the shortest name.
func byPreference(a, b *candidate) int {
	order := cmp.Or(cmp.Compare(len(b.kernelKeys), len(a.kernelKeys)), cmp.Compare(b.eventCount, a.eventCount))
	if order != 0 {
		return order
	}
	return cmp.Or(
		cmp.Compare(a.countDefects(), b.countDefects()),
		cmp.Compare(b.countKnownLabels(), a.countKnownLabels()),
		cmp.Compare(len(a.source.Name), len(b.source.Name)),
		cmp.Compare(a.source.target.FirstID, b.source.target.FirstID),
	)
}

// countDefects counts the warnings of the candidate's input, and one more if that is not the profiler's own file.
func (c *candidate) countDefects() int {
	defects := len(c.source.target.Warnings())
	if c.source.isFromKernelight() {
		defects++
	}
	return defects
}

func (c *candidate) countKnownLabels() int {
	count := 0
	for _, value := range c.labels {
		if value != "" {
			count++
		}
	}
	return count
}

// findDuplicatesInGroup adds the group's duplicates to originalOf, and then frees the group's event keys.
func findDuplicatesInGroup(ctx context.Context, group []*candidate, originalOf map[int32]int32) error {
	slices.SortStableFunc(group, byPreference)
	index := newSampleIndex(group)
	keptByLabels := map[string]*candidate{}
	for _, c := range group {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		labels := fmt.Sprintf("%q", c.labels)
		var original *candidate
		if c.eventCount > 0 {
			original = index.findOriginal(c)
		} else if kept := keptByLabels[labels]; kept != nil && kept.source != c.source {
			original = kept // An export of a range of time also lists the workers that did nothing in it.
		}
		if original != nil {
			originalOf[c.ID] = original.ID
			continue
		}
		index.addKept(c)
		keptByLabels[labels] = c
	}
	for _, c := range group {
		c.kernelKeys, c.allKeys = nil, nil
	}
	return nil
}
