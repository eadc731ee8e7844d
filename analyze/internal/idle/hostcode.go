package idle

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// hostProfile is what a worker's host was doing at some sampled moments.
type hostProfile struct {
	// functions are the Python frames or operators that the host was in, the most frequent first.
	functions []hostFunction
	// tracedStacks is set if the profiler recorded every Python call, which slows the host.
	tracedStacks bool
	// overheadShare is the share of the samples in which the profiler says that it was doing its own work.
	overheadShare float64
	// awaitingWorkShare is the share of the samples in which the host was waiting for something to do.
	awaitingWorkShare float64
}

// hostFunction is host code that ran while the device was idle, and its share of the samples.
type hostFunction struct {
	name  string
	share float64
}

var (
	// libraryFrame matches Python frames that only carry out what their caller asked for.
	libraryFrame = regexp.MustCompile(
		`^<|^nn\.Module|(^|/)(torch|triton|numpy|contextlib|functools|threading|typing|enum|abc|logging)(/|\.py)`)
	// awaitingWorkFrame matches Python frames in which an engine waits for requests.
	awaitingWorkFrame = regexp.MustCompile(
		`(^|/)(queue\.py\(\d+\): get|zmq/.*: (poll|recv\w*)|selectors\.py.*: select|` +
			`shm_broadcast\.py.*: (dequeue|acquire_read|recv))$|: (_process_input_queue|recv_requests|maybe_sleep\w*)$`)
)

// frameInfo is what the name of a Python frame, operator or annotation tells about it.
type frameInfo struct {
	name string
	// isApplication is set for a Python frame of the program itself, and not of a library.
	isApplication bool
	awaitsWork    bool
}

// frameCache classifies each name only once, because one range can cover many samples.
type frameCache map[frameKey]*frameInfo

// frameKey is the name of a host range, and whether that range is a Python frame.
type frameKey struct {
	name     string
	isPython bool
}

// lookup returns the classification of a name, which it computes on first use.
func (cache frameCache) lookup(name string, isPython bool) *frameInfo {
	info := cache[frameKey{name, isPython}]
	if info == nil {
		name = strings.Clone(name) // The batch's memory is reused.
		info = &frameInfo{
			name:          name,
			isApplication: isPython && !libraryFrame.MatchString(name),
			awaitsWork:    isPython && awaitingWorkFrame.MatchString(name),
		}
		cache[frameKey{name, isPython}] = info
	}
	return info
}

// innermostRange keeps the shortest of the named ranges that it is offered, and of equally short ones the last.
type innermostRange struct {
	name     string
	duration int64
}

// offer replaces the kept range if the given one has a name and is no longer.
func (r *innermostRange) offer(name string, duration int64) {
	if name != "" && (r.name == "" || duration <= r.duration) {
		*r = innermostRange{name, duration}
	}
}

// hostState is what the host was doing at one sampled moment.
type hostState struct {
	applicationFrame, anyRange innermostRange
	awaitsWork, inProfiler     bool
}

// addRange records a range of the given duration that covers the moment.
func (s *hostState) addRange(frame *frameInfo, duration int64) {
	s.awaitsWork = s.awaitsWork || frame.awaitsWork
	s.anyRange.offer(frame.name, duration)
	if frame.isApplication {
		s.applicationFrame.offer(frame.name, duration)
	}
}

// profileHost finds the code that a worker's host was in at each of the samples, which must be in order of time.
func profileHost(ctx context.Context, reader *trace.Reader, w trace.Worker, samples []hostSample) (hostProfile, error) {
	if len(samples) == 0 {
		return hostProfile{}, nil
	}
	query := trace.Query{
		Workers: []int32{timeline.HostWorker(w)},
		Kinds:   []trace.Kind{trace.PythonFrame, trace.Operator, trace.Annotation, trace.Overhead},
		Columns: trace.ColumnName | trace.ColumnThread | trace.ColumnStack,
		From:    trace.Some(samples[0].atNS),
		To:      trace.Some(samples[len(samples)-1].atNS + 1),
	}
	states := make([]hostState, len(samples))
	frames := frameCache{}
	tracedStacks := false
	err := reader.Scan(ctx, query, func(b *trace.Batch) error {
		for row, kind := range b.Kind {
			tracedStacks = tracedStacks || kind == trace.PythonFrame || b.Stack.At(row) != ""
			start, duration, thread := b.Start[row], b.Duration[row], b.Thread[row]
			first := sort.Search(len(samples), func(i int) bool { return samples[i].atNS >= start })
			for i := first; i < len(samples) && samples[i].atNS < start+duration; i++ {
				if kind == trace.Overhead {
					states[i].inProfiler = true
					continue
				}
				mayBeLaunchingThread := thread == samples[i].thread || !samples[i].thread.Known()
				if !thread.Known() || !mayBeLaunchingThread {
					continue
				}
				states[i].addRange(frames.lookup(b.Name.At(row), kind == trace.PythonFrame), duration)
				for frame := range strings.Lines(b.Stack.At(row)) {
					states[i].addRange(frames.lookup(strings.TrimSpace(frame), true), duration)
				}
			}
		}
		return nil
	})
	profile := summarizeHostStates(states)
	profile.tracedStacks = tracedStacks
	return profile, err
}

// summarizeHostStates counts the samples by the code that is responsible for each:
// the innermost frame of the application, or else the innermost range of any kind.
func summarizeHostStates(states []hostState) (profile hostProfile) {
	var names []string
	var awaitingWork, inProfiler int
	for _, state := range states {
		if state.awaitsWork {
			awaitingWork++
		}
		if state.inProfiler {
			inProfiler++
		}
		if name := cmp.Or(state.applicationFrame.name, state.anyRange.name); name != "" {
			names = append(names, name)
		}
	}
	profile.awaitingWorkShare = stats.Share(awaitingWork, len(states))
	profile.overheadShare = stats.Share(inProfiler, len(states))
	for _, same := range stats.GroupBy(names, func(name string) string { return name }) {
		profile.functions = append(profile.functions, hostFunction{same[0], stats.Share(len(same), len(states))})
	}
	slices.SortStableFunc(profile.functions, func(a, b hostFunction) int { return cmp.Compare(b.share, a.share) })
	return profile
}

// sitePackagesPrefix matches the part of a Python path before the package's own directory.
var sitePackagesPrefix = regexp.MustCompile(`^.*/(site|dist)-packages/`)

// describe names the most frequent functions in one sentence.
func (p hostProfile) describe() string {
	const maxFunctions, minShare, nameWidth = 3, 0.05, 80
	var texts []string
	for i, function := range p.functions[:min(len(p.functions), maxFunctions)] {
		if i == 0 || function.share >= minShare {
			name := format.TruncateStart(sitePackagesPrefix.ReplaceAllString(function.name, ""), nameWidth)
			texts = append(texts, fmt.Sprintf("%s (%s)", name, format.Percent(function.share)))
		}
	}
	if len(texts) == 0 {
		return "The trace has no stacks or operators to name the host code."
	}
	return "The host was in " + format.List(texts) + "."
}
