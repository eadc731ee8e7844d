package stacks

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// Layers are numbered from 1 here, which leaves these two values free.
const (
	// noLayer is for an event in no step, or in a step whose layers cannot be recognized.
	noLayer = 0
	// outsideLayers is for an event before a step's first layer or after its last, such as the embedding.
	outsideLayers = -1
)

// layerFrame returns the name of a layer's frame. It counts from 0 as models do, and pads the number so that it sorts.
func layerFrame(layer int32) string {
	if layer == outsideLayers {
		return "(outside the layers)"
	}
	return fmt.Sprintf("layer %03d", layer-1)
}

// assignLayers returns the layer of each event in a timeline.
func assignLayers(t *timeline.Timeline, list steps.List) []int32 {
	layerOf := make([]int32, len(t.Events))
	for _, step := range list.Steps {
		starts := layerStarts(t, step.Events)
		if len(starts) == 0 {
			continue
		}
		end := endOfLastLayer(starts, len(step.Events))
		layer := 0
		for position, i := range step.Events {
			for layer < len(starts) && starts[layer] <= position {
				layer++
			}
			layerOf[i] = int32(layer)
			if layer == 0 || position >= end {
				layerOf[i] = outsideLayers
			}
		}
	}
	return layerOf
}

// layerStarts returns the position among a step's events at which each of its layers begins.
func layerStarts(t *timeline.Timeline, events []int32) (starts []int) {
	afterPreviousAttention := 0
	t.VisitLayerStarts(events, func(attention int) {
		offset := startBeforeAttention(t, events[afterPreviousAttention:attention])
		starts = append(starts, afterPreviousAttention+offset)
		afterPreviousAttention = attention + 1
	})
	return starts
}

// endOfLastLayer returns the position at which a step's last layer ends, by assuming that it is as long as an earlier
// layer. Where it can, it goes by the layer two before, because two kinds of layer may alternate.
func endOfLastLayer(starts []int, eventCount int) int {
	last := len(starts) - 1
	switch {
	case last > 2:
		return starts[last] + starts[last-1] - starts[last-2]
	case last > 0:
		return starts[last] + starts[last] - starts[last-1]
	}
	return eventCount
}

// startBeforeAttention takes the events between two attentions, and returns the position at which the later layer
// begins. That is the norm before the GEMMs that compute its queries, keys and values, or else the first such GEMM.
func startBeforeAttention(t *timeline.Timeline, events []int32) int {
	firstGEMM := len(events)
	for position, i := range slices.Backward(events) {
		sawGEMM := firstGEMM < len(events)
		switch t.NameOf(&t.Events[i]).Family {
		case kernelclass.Norm:
			if sawGEMM {
				return position
			}
		case kernelclass.GEMM:
			if sawGEMM && firstGEMM > position+1 {
				return firstGEMM // Something ran between the two GEMMs, so this one is the previous layer's.
			}
			firstGEMM = position
		case kernelclass.MoE, kernelclass.Collective:
			return firstGEMM
		}
	}
	return firstGEMM
}
