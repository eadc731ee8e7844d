package ascend

import (
	"encoding/json"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

// inputs remembers the attributes of operators, by their shapes and types.
type inputs map[[2]string]string

// completeOperator takes shapes as in "4096;32,9216;" and types likewise.
//
// torch_npu launches from a thread of its own, so no operator encloses a launch. Instead an
// operator's start serves as its id, which the work that it queued repeats.
func (known inputs) completeOperator(e *trace.Event, shapes, types string) {
	const maxKnown = 1 << 14
	attributes, ok := known[[2]string{shapes, types}]
	if !ok {
		attributes = attributesOf(shapes, types)
		if len(known) == maxKnown {
			clear(known)
		}
		known[[2]string{strings.Clone(shapes), strings.Clone(types)}] = attributes
	}
	e.Kind, e.Operator, e.Attributes = trace.Operator, trace.Some(e.Start), attributes
	e.MarkIfStep()
}

func attributesOf(shapes, types string) string {
	var described struct {
		Shapes [][]int64 `json:"shapes"`
		Types  []string  `json:"dtypes"`
	}
	for name := range strings.SplitSeq(types, ";") {
		described.Types = append(described.Types, strings.TrimSpace(name))
	}
	list := "[[" + strings.ReplaceAll(shapes, ";", "],[") + "]]"
	if types == "" || json.Unmarshal([]byte(list), &described.Shapes) != nil ||
		len(described.Shapes) != len(described.Types) {
		return "" // a list of tensors is spelt out with the same separator
	}
	text, _ := json.Marshal(described) // integers and strings always encode
	return string(text)
}
