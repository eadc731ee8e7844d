package flame

import (
	"io"
	"slices"

	"github.com/google/pprof/profile"

	"github.com/kernelight/kernelight/analyze/internal/stacks"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/trace"
)

// WritePprof writes a gzipped pprof profile whose only sample type is device time.
// Each sample has the label worker, and the labels rank, stream and phase where those are known.
func (g *Graph) WritePprof(w io.Writer) error {
	// A mapping that claims to be symbolized stops pprof from looking for a binary.
	mapping := &profile.Mapping{ID: 1, HasFunctions: true}
	output := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "device_time", Unit: "nanoseconds"}},
		Mapping:    []*profile.Mapping{mapping},
	}
	locations := map[string]*profile.Location{}
	locationOf := func(frame string) *profile.Location {
		if locations[frame] == nil {
			id := uint64(len(output.Location) + 1)
			// SystemName stays empty. If it were equal to Name, pprof would strip what looks like C++ arguments.
			function := &profile.Function{ID: id, Name: printableFrame(frame)}
			locations[frame] = &profile.Location{ID: id, Mapping: mapping, Line: []profile.Line{{Function: function}}}
			output.Function = append(output.Function, function)
			output.Location = append(output.Location, locations[frame])
		}
		return locations[frame]
	}
	for _, stack := range g.stacks {
		sample := newSample(stack)
		for _, frame := range slices.Backward(stack.Frames) {
			sample.Location = append(sample.Location, locationOf(frame))
		}
		output.Sample = append(output.Sample, sample)
	}
	return output.Write(w)
}

// newSample returns a pprof sample with a stack's time and labels, but without its locations.
func newSample(stack stacks.Stack) *profile.Sample {
	sample := &profile.Sample{
		Value:    []int64{stack.Nanoseconds},
		Label:    map[string][]string{"worker": {printableFrame(stack.Frames[0])}},
		NumLabel: map[string][]int64{},
		NumUnit:  map[string][]string{},
	}
	if stack.Phase != steps.UnknownPhase {
		sample.Label["phase"] = []string{printableFrame(stack.Phase)}
	}
	// pprof's -tagfocus=rank=1 matches only a numeric label, and pprof drops a 0 unless it has a unit.
	for key, number := range map[string]trace.Optional{"rank": stack.Rank, "stream": stack.Stream} {
		if number.Known() {
			sample.NumLabel[key] = []int64{number.Or(0)}
			sample.NumUnit[key] = []string{"count"}
		}
	}
	return sample
}
