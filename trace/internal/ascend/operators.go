package ascend

import (
	"encoding/json"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

// operatorInputs is the profiler's text for the shapes of an operator's inputs, as in "4096;32,9216;", and for their
// types, with the same separator.
type operatorInputs struct{ shapes, dtypes string }

// operatorCache holds the attributes for the inputs seen so far, of which a profile has few.
type operatorCache map[operatorInputs]string

// setOperatorFields makes an event an operator or a step, with the shapes and types of its inputs.
//
// torch_npu launches from a thread of its own, so no operator encloses a launch. Instead an operator's start time
// serves as its id, which the tasks that it queued are given too.
func (cache operatorCache) setOperatorFields(e *trace.Event, shapes, dtypes string) {
	const maxEntries = 1 << 14 // It bounds the memory for a profile whose shapes all differ.
	attributes, cached := cache[operatorInputs{shapes, dtypes}]
	if !cached {
		if len(cache) == maxEntries {
			clear(cache)
		}
		inputs := operatorInputs{strings.Clone(shapes), strings.Clone(dtypes)}
		attributes = inputs.encode()
		cache[inputs] = attributes
	}
	e.Kind = trace.Operator
	e.Operator = trace.Some(e.Start)
	e.Attributes = attributes
	e.MarkIfStep()
}

// encode returns the inputs as an event's JSON attributes. It returns "" if the shapes and the types do not pair up,
// which happens because the tensors of a list are written with the same separator as the inputs.
func (inputs operatorInputs) encode() string {
	if inputs.dtypes == "" {
		return ""
	}
	var attributes struct {
		Shapes [][]int64 `json:"shapes"`
		Dtypes []string  `json:"dtypes"`
	}
	for dtype := range strings.SplitSeq(inputs.dtypes, ";") {
		attributes.Dtypes = append(attributes.Dtypes, strings.TrimSpace(dtype))
	}
	shapesJSON := "[[" + strings.ReplaceAll(inputs.shapes, ";", "],[") + "]]"
	err := json.Unmarshal([]byte(shapesJSON), &attributes.Shapes)
	if err != nil || len(attributes.Shapes) != len(attributes.Dtypes) {
		return ""
	}
	encoded, _ := json.Marshal(attributes) // Integers and strings always encode.
	return string(encoded)
}
