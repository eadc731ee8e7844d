package ascend

import (
	"context"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// maxLayers bounds the memory for a file that names endless pids. It allows 32 for each worker.
const maxLayers = 32 * importkit.MaxWorkers

// Since 2024 the pid of a layer has the real process above its lowest ten bits, and the device in its lowest five.
// Before that, its last two decimal digits were the device.
const (
	processShift     = 10
	deviceMask       = 1<<5 - 1
	oldDeviceModulus = 100
)

// timelineIndex is what a first pass over a recording's timelines finds. That pass is needed because names and flows
// come after the events that they describe.
type timelineIndex struct {
	layerOfPID  map[string]string
	deviceOfPID map[string]trace.Optional
	// operatorOfTaskStart gives the operator that queued a task. The id of their flow is the task's start time.
	operatorOfTaskStart importkit.IDMap
	// runtimeProcesses holds the real processes in the pids of the runtime layers.
	runtimeProcesses map[int64]bool
	// listsCollectives is set if the timeline lists collectives apart from the tasks that carry them out.
	listsCollectives bool
}

// indexTimelines makes the first pass over those of the files that are timelines.
func indexTimelines(ctx context.Context, files []profileFile) (*timelineIndex, error) {
	index := &timelineIndex{
		layerOfPID:       map[string]string{},
		deviceOfPID:      map[string]trace.Optional{},
		runtimeProcesses: map[int64]bool{},
	}
	dialect := traceevent.InOrderDialect(argumentField, index.observe, nil)
	dialect.WantsFlows = true
	for _, file := range files {
		timeline, isTimeline := file.(timelineFile)
		if !isTimeline {
			continue
		}
		if err := timeline.in.PlanPasses(ctx, 2); err != nil {
			return nil, err
		}
		if _, err := timeline.list.Read(ctx, dialect); err != nil {
			return nil, err
		}
	}
	return index, nil
}

// observe adds what a record says to the index. It always returns true.
func (x *timelineIndex) observe(r *traceevent.Record) bool {
	switch r.Phase() {
	case traceevent.PhaseFlowStart:
		if r.Text(traceevent.Category) != operatorFlowCategory {
			break
		}
		if operatorStart, hasTime := r.Time(traceevent.Microseconds); hasTime {
			x.operatorOfTaskStart.Add(r.Number(traceevent.ID).Or(0), operatorStart)
		}
	case traceevent.PhaseComplete:
		isTaskOrCall := r.Has(argTaskType) || r.Has(argLevel) || r.Has(traceevent.Category)
		if !isTaskOrCall && isCollective(r.Text(traceevent.Name)) {
			x.listsCollectives = true
		}
	case traceevent.PhaseMetadata:
		if len(x.layerOfPID) <= maxLayers {
			x.observeMetadata(r)
		}
	}
	return true
}

var deviceLabel = regexp.MustCompile(`^NPU ?(\d+)$`)

// observeMetadata notes the layer or the device that a metadata record gives to a pid.
func (x *timelineIndex) observeMetadata(r *traceevent.Record) {
	pid := strings.Clone(r.Text(traceevent.Process))
	value := r.Text(argName)
	switch r.Text(traceevent.Name) {
	case "process_name":
		x.layerOfPID[pid] = strings.Clone(value)
		if value == runtimeLayer {
			x.runtimeProcesses[r.Number(traceevent.Process).Or(0)>>processShift] = true
		}
	case "process_labels":
		if device := matchedNumber(deviceLabel, value); device.Known() {
			x.deviceOfPID[pid] = device
		}
	}
}

// deviceOf returns the device of a record. If no label names it, it is decoded from the record's pid.
func (x *timelineIndex) deviceOf(r *traceevent.Record) trace.Optional {
	if device, known := x.deviceOfPID[r.Text(traceevent.Process)]; known {
		return device
	}
	if !r.Number(traceevent.Process).Known() {
		return trace.Optional{}
	}
	pid := r.Number(traceevent.Process).Or(0)
	device := trace.Some(pid % oldDeviceModulus)
	if process := pid >> processShift; process > 0 && x.runtimeProcesses[process] {
		device = trace.Some(pid & deviceMask)
	}
	x.deviceOfPID[strings.Clone(r.Text(traceevent.Process))] = device
	return device
}
