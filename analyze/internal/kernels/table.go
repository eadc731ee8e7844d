package kernels

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/analyze/internal/roofline"
)

// source says where a kernel's sizes came from.
type source string

const (
	fromOperator source = "operator"
	fromEager    source = "eager_trace"
	fromModel    source = "model_config"
)

// reason says why a kernel has no estimate.
type reason string

const (
	isInGraph    reason = "graph"
	lacksShapes  reason = "no_shapes"
	lacksLengths reason = "no_lengths"
	lacksFormula reason = "no_formula"
	onlyAssists  reason = "helper"
	isCollective reason = "collective"
)

// sized is an operation, and how it became known. Its zero value is none.
type sized struct {
	operation roofline.Operation
	source    source
	title     string // what a borrowed operation is called
}

// shape tells apart the calls of one site.
type shape struct {
	sized
	lacks reason
}

// tally sums the calls of one shape.
type tally struct {
	shape
	durations
	roofline.Work
}

// rowKey is what the calls in a row of the report have in common.
type rowKey struct {
	*identity
	device *hardware.Device
	launch
	operator, inputs string
	shape
	precision hardware.Precision
	mixed     bool // it stands for all the shapes that the table had no room for
	untimed   bool
}

// maxRows bounds memory when nearly every step has shapes of its own.
const maxRows = 50_000

// table gathers the rows of all processes.
type table struct {
	mu       sync.Mutex
	rows     map[rowKey]*tally
	launches []measuredLaunch
}

func (t *table) add(s *site, from *tally) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := rowKey{
		identity: s.identity,
		device:   s.device,
		launch:   s.launch,
		operator: s.operator,
		inputs:   s.inputs,
		shape:    from.shape,
	}
	if from.operation != nil {
		key.precision = roofline.RunsAt(from.operation, s.Short)
	}
	key.untimed = s.measured != nil
	if key.untimed {
		for range from.count {
			t.launches = append(t.launches, measuredLaunch{key, s.measured})
		}
	} else if t.rows[key] == nil && len(t.rows) >= maxRows {
		key.launch, key.inputs, key.operation, key.mixed = launch{}, "", nil, true
	}
	if t.rows[key] == nil {
		t.rows[key] = &tally{}
	}
	row := t.rows[key]
	row.merge(&from.durations)
	row.FLOPs, row.Bytes = row.FLOPs+from.FLOPs, row.Bytes+from.Bytes
}

// countOnce sees that an operator's work is not counted for each of the kernels
// in one call. It goes to the longest, and is shared if that one runs several times.
func countOnce(tallies []*tally, calls int64) {
	slices.SortFunc(tallies, func(a, b *tally) int {
		return cmp.Or(cmp.Compare(b.total/b.count, a.total/a.count), cmp.Compare(b.count, a.count))
	})
	left := float64(calls)
	for _, t := range tallies {
		launches := max(math.Round(float64(t.count)/float64(calls)), 1)
		needed := float64(t.count) / launches
		if left < needed/2 { // a capture's edges cut some calls from their kernels
			t.shape, t.Work = shape{lacks: onlyAssists}, roofline.Work{}
			continue
		}
		left -= needed
		t.FLOPs, t.Bytes = t.FLOPs/launches, t.Bytes/launches
	}
}
