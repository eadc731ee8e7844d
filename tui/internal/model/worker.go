package model

import (
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// detailSpans bounds the detailed layout of each worker on the screen. A span takes 32 bytes.
const detailSpans = 1 << 15

// MaxParallelLoads returns how many layouts may be read at once.
func MaxParallelLoads() int { return min(max(runtime.GOMAXPROCS(0), 2), 8) }

// Worker is one worker of a dataset, with the layouts of its events that have been loaded so far.
type Worker struct {
	trace.Worker
	// Label is the worker's short name, such as "rank 3".
	Label   string
	Extents []trace.Extent

	// Overview lays out all of the worker's events. Until it is there, PartialOverview holds what has been read.
	Overview        *lanes.Layout
	PartialOverview atomic.Pointer[lanes.Layout]
	// Detail lays out the events around the visible range more finely. DetailWindow is the window of the detail that
	// is loaded or is being loaded.
	Detail       *lanes.Layout
	DetailWindow Window
	// Steps lays out the steps that the analysis found. It is nil if there are none.
	Steps *lanes.Layout
}

// RunsModel reports whether the worker is a rank of an engine, and not a client or a holder of counters.
func (w *Worker) RunsModel() bool { return w.Rank.Known() || w.Device.Known() || w.DeviceType != "" }

// OverviewSoFar returns as much of the worker's overview as has been read, or nil.
func (w *Worker) OverviewSoFar() *lanes.Layout {
	if w.Overview != nil {
		return w.Overview
	}
	return w.PartialOverview.Load()
}

// BestLayout returns the finest layout that covers so many columns of an axis, or else whichever there is.
// It returns nil if nothing has been read yet.
func (w *Worker) BestLayout(axis lanes.Axis, columns int) *lanes.Layout {
	overview := w.OverviewSoFar()
	switch {
	case overview == nil:
		return w.Detail
	case !w.Detail.Covers(axis, columns):
		return overview
	case overview.Covers(axis, columns) && overview.Resolution < w.Detail.Resolution:
		return overview
	}
	return w.Detail
}

// Window is a period for which a detailed layout is loaded, and the shortest column in which that can be drawn.
// The zero value means that there is none.
type Window struct {
	Period
	MinColumnNS int64
}

// WindowAround returns a window around the visible columns, with room to pan by a screen and to zoom in twice.
func WindowAround(axis lanes.Axis, columns int) Window {
	return Window{
		Period:      Period{From: axis.TimeAt(-columns), To: axis.TimeAt(2 * columns)},
		MinColumnNS: max(axis.ColumnNS/3, 1),
	}
}

// IsEnoughFor reports whether a layout of the window can draw so many columns of an axis exactly.
func (w Window) IsEnoughFor(axis lanes.Axis, columns int) bool {
	isFineEnough := w.MinColumnNS != 0 && w.MinColumnNS <= axis.ColumnNS
	return isFineEnough && w.From <= axis.From && axis.TimeAt(columns) <= w.To
}

// LoadOptions returns the options that load one worker's layout of the window.
func (w Window) LoadOptions(worker int32) lanes.LoadOptions {
	return lanes.LoadOptions{
		Worker:        worker,
		From:          w.From,
		To:            w.To,
		MaxSpans:      detailSpans,
		MaxResolution: w.MinColumnNS,
	}
}

// StepsLayout returns a layout with one row of steps, under the zero lanes.Key. It returns nil if there are no steps.
func StepsLayout(steps []inspect.StepTime) *lanes.Layout {
	if len(steps) == 0 {
		return nil
	}
	layout := &lanes.Layout{From: AllTime.From, To: AllTime.To}
	spans := make([]lanes.Span, len(steps))
	for i, step := range steps {
		class := lanes.Step
		if step.Phase != "" && step.Phase != "decode" {
			class = lanes.Prefill
		}
		spans[i] = lanes.Span{Start: step.StartNS, End: step.EndNS, Label: int32(i), Class: class}
		layout.Labels = append(layout.Labels, StepLabel(i, step.StepSpan))
	}
	layout.Lanes = map[lanes.Key][]*lanes.Row{{}: {lanes.NewRow(spans)}}
	return layout
}

// StepName returns a name such as "step 3 decode" for the step with the given index.
func StepName(index int, step trace.StepSpan) string {
	return strings.TrimSpace(fmt.Sprint("step ", index+1, " ", step.Phase))
}

// StepLabel returns the label of a step's bar: its name and its length.
func StepLabel(index int, step trace.StepSpan) lanes.Label {
	return lanes.Label{Short: StepName(index, step) + "  " + format.Duration(step.DurationNS())}
}
