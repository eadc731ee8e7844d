package collectives

import (
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// PointToPoint marks, for each of a timeline's Exchanges, whether it is a
// pipeline's send or receive. NCCL runs all-to-all through the same kernel, but
// that comes in every layer, around the experts.
func PointToPoint(t *timeline.Timeline, found steps.Found, inPipeline bool) []bool {
	marks := make([]bool, len(t.Exchanges))
	isGeneric, directions := make([]bool, len(t.Names)), make([]kernelclass.Role, len(t.Labels))
	for i, name := range t.Names {
		isGeneric[i] = kernelclass.IsGenericCollective(name.Short)
	}
	for i, label := range t.Labels {
		directions[i] = kernelclass.PointToPointRole(label.Operation)
	}
	var ambiguous, generics []int32
	for i := range t.Events {
		switch e := &t.Events[i]; {
		case e.Exchange == timeline.None:
		case t.Labels[t.Exchanges[e.Exchange].Label].Operation != "":
			marks[e.Exchange] = directions[t.Exchanges[e.Exchange].Label] != kernelclass.RoleNone
		case t.NameOf(e).Role == kernelclass.RoleSendRecv:
			ambiguous = append(ambiguous, int32(i))
		case isGeneric[e.Name]:
			generics = append(generics, int32(i))
		default:
			marks[e.Exchange] = t.NameOf(e).Role != kernelclass.RoleNone
		}
	}
	if len(ambiguous)+len(generics) == 0 {
		return marks
	}
	layers := 0
	t.Layers(t.LaunchOrder(), func(int) { layers++ })
	// A stage passes on two tensors at most: the hidden states and the residual.
	isRare := func(events []int32) bool { return len(events) < layers && len(events) <= 4*(len(found.Steps)+2) }
	if inPipeline && (isRare(generics) || len(generics) <= 2*(len(found.Steps)+2)) {
		ambiguous = append(ambiguous, generics...)
	} else if !inPipeline && (!isRare(ambiguous) || 4*len(ambiguous) > 3*layers) { // a capture can end within a layer
		return marks
	}
	for _, i := range ambiguous {
		marks[t.Events[i].Exchange] = true
	}
	if len(ambiguous) > layers {
		unmarkAllToAll(t, marks)
	}
	return marks
}

// unmarkAllToAll finds each dispatch, which the experts follow, and the combine that follows them.
func unmarkAllToAll(t *timeline.Timeline, marks []bool) {
	var pending []int32
	dispatched, afterExperts := false, false
	for _, i := range t.LaunchOrder() {
		e := &t.Events[i]
		switch name := t.NameOf(e); {
		case e.Exchange != timeline.None && marks[e.Exchange] && name.Role == kernelclass.RoleSendRecv:
			if dispatched && afterExperts {
				marks[e.Exchange], dispatched = false, false
			} else {
				pending = append(pending, e.Exchange)
			}
		case name.Family == kernelclass.MoE:
			for _, exchange := range pending {
				marks[exchange], dispatched = false, true
			}
			pending, afterExperts = pending[:0], true
		case name.Role == kernelclass.RoleAttention:
			pending, dispatched, afterExperts = pending[:0], false, false
		}
	}
}
