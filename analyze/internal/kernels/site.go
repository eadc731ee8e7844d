package kernels

import (
	"encoding/json"
	"strings"
	"sync"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

type identity struct {
	name string
	kernelclass.Class
}

// launch is how a kernel was launched. Its zero fields mean unknown.
type launch struct {
	Grid, Block [3]int64
	Registers   trace.Optional
	SharedBytes trace.Optional `json:"shared_bytes"`
}

// site is a kernel as one operator launches it in one way.
type site struct {
	*identity
	device *hardware.Device
	launch
	operator, inputs string
	own              roofline.Operation // from the operator's shapes, or nil
	lacks            reason             // if it has no operation
	measured         figures
	tallies          map[shape]*tally
	last             *tally // most calls repeat the shape of the one before
}

// catalogue keeps what is slow to work out, for all processes to share.
type catalogue struct{ identities, operations sync.Map }

func remembered[K comparable, V any](memory *sync.Map, key K, compute func() V) V {
	value, ok := memory.Load(key)
	if !ok {
		value, _ = memory.LoadOrStore(key, compute())
	}
	typed, _ := value.(V) // a nil interface stays nil
	return typed
}

func (c *catalogue) identify(kind trace.Kind, name string) *identity {
	return remembered(&c.identities, [2]string{kind.String(), name}, func() *identity {
		return &identity{name, kernelclass.Classify(kind.String(), name)}
	})
}

// text is an event's name and attributes.
type text struct{ name, attributes string }

func (c *catalogue) newSite(device *hardware.Device, kind trace.Kind, kernel, launchCall, operator text) *site {
	var recorded struct {
		launch
		Graph    trace.Optional
		Measured figures
	}
	inGraph := strings.Contains(launchCall.name, "GraphLaunch")
	// ROCm puts the grid on the launch. What cannot be read stays unknown.
	_ = json.Unmarshal([]byte(launchCall.attributes), &recorded.launch)
	_ = json.Unmarshal([]byte(kernel.attributes), &recorded)
	s := &site{
		identity: c.identify(kind, kernel.name), device: device, launch: recorded.launch,
		measured: recorded.Measured, tallies: map[shape]*tally{},
	}
	switch {
	case kind == trace.Collective:
		s.lacks = isCollective
	case inGraph || recorded.Graph.Known(): // an operator around the replay says nothing of one kernel
		s.lacks = isInGraph
	case !strings.Contains(operator.attributes, `"shapes"`):
		s.lacks = lacksShapes
	default:
		s.operator, s.inputs, s.lacks = operator.name, operator.attributes, lacksFormula
		s.own = remembered(&c.operations, [3]string{s.name, s.operator, s.inputs}, func() roofline.Operation {
			return roofline.OfOperator(s.operator, s.inputs, s.name, s.Class)
		})
	}
	if s.LayerOp == kernelclass.OpHelper {
		s.lacks = onlyAssists
	} else if s.LayerOp == kernelclass.OpExpertGEMM && s.lacks == lacksFormula { // the operator is the whole block, and omits the weights
		s.lacks = lacksShapes
	}
	return s
}

// count adds one call, with the sizes that were found for it.
func (s *site) count(c *call) {
	var work roofline.Work
	found := shape{lacks: s.lacks}
	if c.operation != nil {
		var known bool
		attention, attends := c.operation.(roofline.Attention)
		work, known = c.operation.Work(*c.load)
		if known && (!attends || !s.SlidingWindow || attention.Window > 0) {
			found = shape{sized: c.sized}
		} else {
			work, found.lacks = roofline.Work{}, lacksLengths
		}
	}
	if s.last == nil || s.last.shape != found {
		if s.tallies[found] == nil {
			s.tallies[found] = &tally{shape: found}
		}
		s.last = s.tallies[found]
	}
	s.last.add(c.duration)
	s.last.FLOPs, s.last.Bytes = s.last.FLOPs+work.FLOPs, s.last.Bytes+work.Bytes
}
