package analyze

import (
	"io"
	"slices"

	"github.com/google/pprof/profile"
)

// WritePprof writes a gzipped pprof profile whose one sample type is device time.
func (f *Flame) WritePprof(w io.Writer) error {
	// A mapping that claims to be symbolized stops pprof from looking for a binary.
	mapping := &profile.Mapping{ID: 1, HasFunctions: true}
	p := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "device_time", Unit: "nanoseconds"}},
		Mapping:    []*profile.Mapping{mapping},
	}
	locations := map[string]*profile.Location{}
	for _, stack := range f.stacks {
		sample := &profile.Sample{Value: []int64{stack.nanoseconds}}
		for _, frame := range slices.Backward(stack.frames) {
			if locations[frame] == nil {
				id := uint64(len(p.Location) + 1)
				// With a SystemName equal to its Name, pprof would strip what looks like C++ arguments.
				function := &profile.Function{ID: id, Name: frameText(frame)}
				locations[frame] = &profile.Location{ID: id, Mapping: mapping, Line: []profile.Line{{Function: function}}}
				p.Function, p.Location = append(p.Function, function), append(p.Location, locations[frame])
			}
			sample.Location = append(sample.Location, locations[frame])
		}
		p.Sample = append(p.Sample, sample)
	}
	return p.Write(w)
}
