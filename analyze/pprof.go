package analyze

import (
	"io"
	"slices"

	"github.com/google/pprof/profile"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/trace"
)

// WritePprof writes a gzipped pprof profile whose one sample type is device time.
// Its labels are worker, and where they are known rank, stream and phase.
func (f *Flame) WritePprof(w io.Writer) error {
	// A mapping that claims to be symbolized stops pprof from looking for a binary.
	mapping := &profile.Mapping{ID: 1, HasFunctions: true}
	p := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "device_time", Unit: "nanoseconds"}},
		Mapping:    []*profile.Mapping{mapping},
	}
	locations := map[string]*profile.Location{}
	for _, stack := range f.stacks {
		sample := stack.labelledSample()
		for _, frame := range slices.Backward(stack.Frames) {
			if locations[frame] == nil {
				id := uint64(len(p.Location) + 1)
				// With a SystemName equal to its Name, pprof would strip what looks like C++ arguments.
				function := &profile.Function{ID: id, Name: frameText(frame)}
				locations[frame] = &profile.Location{
					ID:      id,
					Mapping: mapping,
					Line:    []profile.Line{{Function: function}},
				}
				p.Function, p.Location = append(p.Function, function), append(p.Location, locations[frame])
			}
			sample.Location = append(sample.Location, locations[frame])
		}
		p.Sample = append(p.Sample, sample)
	}
	return p.Write(w)
}

func (s *weightedStack) labelledSample() *profile.Sample {
	sample := &profile.Sample{
		Value: []int64{s.Nanoseconds}, Label: map[string][]string{"worker": {frameText(s.Frames[0])}},
		NumLabel: map[string][]int64{}, NumUnit: map[string][]string{},
	}
	if s.Phase != steps.Unknown {
		sample.Label["phase"] = []string{frameText(s.Phase)}
	}
	// pprof's -tagfocus=rank=1 matches only a number, and a 0 is lost unless it has a unit.
	for key, number := range map[string]trace.Optional{"rank": s.rank, "stream": s.Stream} {
		if number.Known() {
			sample.NumLabel[key], sample.NumUnit[key] = []int64{number.Or(0)}, []string{"count"}
		}
	}
	return sample
}
