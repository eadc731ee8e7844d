package stacks

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// A layer is numbered from 1, so that 0 can be none.
const outsideLayers = -1

func layerFrame(layer int32) string {
	if layer == outsideLayers {
		return "(outside the layers)"
	}
	return fmt.Sprintf("layer %03d", layer-1) // so that they sort
}

// layersOf gives each event's layer. One begins at the norm before its attention, and the last is as long as one before it.
func layersOf(t *timeline.Timeline, found steps.Found) []int32 {
	layers := make([]int32, len(t.Events))
	var starts []int
	for _, s := range found.Steps {
		earliest := 0
		starts = starts[:0]
		t.Layers(s.Events, func(attention int) {
			starts, earliest = append(starts, startOfLayer(t, s.Events[earliest:attention])+earliest), attention+1
		})
		if len(starts) == 0 {
			continue
		}
		end := len(s.Events)
		if last := len(starts) - 1; last > 2 { // two sorts of layer may alternate
			end = starts[last] + starts[last-1] - starts[last-2]
		} else if last > 0 {
			end = 2*starts[last] - starts[last-1]
		}
		begun := 0
		for place, i := range s.Events {
			for begun < len(starts) && starts[begun] <= place {
				begun++
			}
			layers[i] = int32(begun)
			if begun == 0 || place >= end {
				layers[i] = outsideLayers
			}
		}
	}
	return layers
}

// startOfLayer takes what was launched between two attentions.
func startOfLayer(t *timeline.Timeline, before []int32) int {
	projection := len(before)
	for place, i := range slices.Backward(before) {
		switch t.NameOf(&t.Events[i]).Family {
		case kernelclass.Norm:
			if projection < len(before) {
				return place
			}
		case kernelclass.GEMM:
			if projection > place+1 && projection < len(before) { // the last layer's
				return projection
			}
			projection = place
		case kernelclass.MoE, kernelclass.Collective:
			return projection
		}
	}
	return projection
}
