package ascend

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// The args that we keep.
const (
	label = traceevent.FirstArgument + iota
	taskType
	modelID
	connection
	level
	elementType
	elementCount
	byteCount
	forwardThread
	externalID
	shapes
	types
	callStack
)

var fields = map[string]traceevent.Field{
	"name":          label,
	"labels":        label,
	"Task Type":     taskType,
	"Model Id":      modelID,
	"connection_id": connection,
	"level":         level,
	"data_type":     elementType,
	"count":         elementCount,
	"size(B)":       byteCount,
	"Fwd thread id": forwardThread,
	"External id":   externalID,
	"Input Dims":    shapes,
	"Input type":    types,
	"Call stack":    callStack,
}

func argumentField(key []byte) traceevent.Field { return fields[string(key)] }

// timeline is trace_view.json, or msprof's own.
type timeline struct {
	input *intake.Input
	list  *traceevent.List
}

func findTimeline(_ context.Context, in *intake.Input) (form, error) {
	list, _ := traceevent.Find(in, nil) // a later format says what is wrong with it
	if list == nil {
		return nil, nil
	}
	ours, kineto := false, false
	list.Sample(argumentField, func(r *traceevent.Record) {
		kineto = kineto || r.Raw(externalID) != nil
		switch category, name := r.Text(traceevent.Category), r.Text(label); {
		case r.Phase() == 'M':
			ours = ours || name == hardwareTrack || name == "CANN"
		case r.Raw(taskType) != nil,
			r.Raw(connection) != nil && r.Raw(level) != nil,
			category == "async_npu",
			category == "async_task_queue":
			ours = true
		case category == "cpu_op" && list.Bare: // the device's events come after all of the host's
			ours = ours || r.Raw(forwardThread) != nil || strings.HasPrefix(string(r.Raw(traceevent.Timestamp)), `"`)
		}
	})
	if !ours || kineto {
		return nil, nil
	}
	return timeline{in, list}, nil
}

func (timeline) format() string { return "ascend-trace-view" }

// isKernel leaves out a collective's sub-tasks, and the tasks that only order streams.
func isKernel(r *traceevent.Record) bool {
	task := r.Text(taskType)
	return r.Text(traceevent.Name) != copyTask &&
		(task == "Other" || strings.HasPrefix(task, "AI_") || strings.HasPrefix(task, "MIX_") || strings.HasPrefix(task, "DSA") || strings.HasPrefix(task, "KERNEL_"))
}

func (t timeline) hasKernels(ctx context.Context) (found bool) {
	if t.input.WillRead(ctx, 3) != nil {
		return false
	}
	look := func(r *traceevent.Record) bool {
		found = found || r.Phase() == 'X' && isKernel(r)
		return true
	}
	_, _ = t.list.Read(ctx, traceevent.Each(argumentField, look, nil)) // importing it reports any failure
	t.input.Rest()
	return found
}

// seemsClosed looks at the end of a plain file. It takes a packed one to be whole.
func (t timeline) seemsClosed() bool {
	file, err := os.Open(t.input.Path)
	if err != nil {
		return false
	}
	defer file.Close()
	var first, last [2]byte
	size, _ := file.Seek(0, io.SeekEnd) // importing it reports any failure
	_, _ = file.ReadAt(first[:], 0)
	_, _ = file.ReadAt(last[:], size-2)
	return first[0] != '[' || bytes.Contains(last[:], []byte("]"))
}

const (
	hardwareTrack = "Ascend Hardware"
	copyTask      = "MEMCPY_ASYNC"
)

// tracks is what a first reading shows, since names and flows come after the events that they describe.
type tracks struct {
	names          map[string]string // by pid
	devices        map[string]trace.Optional
	operators      intake.Links // by the start of the work that they queued, which is a flow's id
	cannProcesses  map[int64]bool
	hasCollectives bool
}

var deviceLabel = regexp.MustCompile(`^NPU ?(\d+)$`)

func (r *recording) surveyTimelines(ctx context.Context, parts []part) error {
	r.tracks = &tracks{
		names:         map[string]string{},
		devices:       map[string]trace.Optional{},
		cannProcesses: map[int64]bool{},
	}
	survey := traceevent.Each(argumentField, r.tracks.observe, nil)
	survey.Flows = true
	for _, p := range parts {
		if t, ok := p.form.(timeline); ok {
			if err := t.input.WillRead(ctx, 2); err != nil {
				return err
			}
			if _, err := t.list.Read(ctx, survey); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *tracks) observe(r *traceevent.Record) bool {
	switch pid, name := r.Text(traceevent.Process), r.Text(traceevent.Name); {
	case r.Phase() == 's' && r.Text(traceevent.Category) == "async_npu":
		if start, ok := r.Time(traceevent.Microseconds); ok {
			t.operators.Add(r.Number(traceevent.Key).Or(0), start)
		}
	case r.Phase() == 'X':
		t.hasCollectives = t.hasCollectives ||
			isCollective(name) && r.Raw(taskType) == nil && r.Raw(level) == nil && r.Raw(traceevent.Category) == nil
	case r.Phase() != 'M' || len(t.names) > intake.MaxWorkers*32:
	case name == "process_name":
		t.names[strings.Clone(pid)] = strings.Clone(r.Text(label))
		if r.Text(label) == "CANN" {
			t.cannProcesses[r.Number(traceevent.Process).Or(0)>>processShift] = true
		}
	case name == "process_labels":
		if match := deviceLabel.FindStringSubmatch(r.Text(label)); match != nil {
			t.devices[strings.Clone(pid)] = jsonscan.Optional([]byte(match[1]))
		}
	}
	return true
}

// Since 2024 a pid has the process above its low ten bits.
const processShift, deviceMask = 10, 31

// deviceOf falls back on the pid, whose low five bits hold the device, or before 2024 its last two digits.
func (t *tracks) deviceOf(r *traceevent.Record) trace.Optional {
	device, known := t.devices[r.Text(traceevent.Process)]
	if pid := r.Number(traceevent.Process); !known && pid.Known() {
		device = trace.Some(pid.Or(0) % 100)
		if process := pid.Or(0) >> processShift; process > 0 && t.cannProcesses[process] {
			device = trace.Some(pid.Or(0) & deviceMask)
		}
		t.devices[strings.Clone(r.Text(traceevent.Process))] = device
	}
	return device
}

type timelineReader struct {
	*recording
	launches intake.Launches
	inputs   inputs
}

func (t timeline) read(ctx context.Context, into *recording) error {
	reader := timelineReader{into, intake.Launches{}, inputs{}}
	ending, err := t.list.Read(ctx, traceevent.Each(argumentField, reader.add, into.Err))
	if err == nil {
		ending.Warn(into.Target, into.Len())
	}
	return err
}

func (t timelineReader) add(r *traceevent.Record) bool {
	track := t.tracks.names[r.Text(traceevent.Process)]
	if r.Phase() == 'C' &&
		(track == "NPU MEM" || track == "AI Core Freq") { // the other counters are of single units, by the thousand
		return r.Samples(func(e *trace.Event) {
			e.Device = t.tracks.deviceOf(r)
			t.Add(0, e)
		})
	}
	if r.Phase() != 'X' {
		return true
	}
	e := trace.Event{Name: r.Text(traceevent.Name), Correlation: idOf(r.Number(connection))}
	if !r.Span(&e, traceevent.Microseconds) {
		return false
	}
	switch {
	case track == hardwareTrack || r.Raw(taskType) != nil:
		t.addTask(r, &e)
	case track == "HCCL" || track == "Communication":
		if isCollective(e.Name) {
			e.Device, e.Operator = t.tracks.deviceOf(r), t.tracks.operators.Of(trace.Some(e.Start))
			e.Bytes = messageSize(e.Name, r.Text(elementType), r.Number(elementCount))
			t.addCollective(&e)
		}
	default:
		t.addHostEvent(r, &e, track)
	}
	return true
}

func (t timelineReader) addTask(r *traceevent.Record, e *trace.Event) {
	e.Device, e.Stream, e.Operator = t.tracks.deviceOf(
		r,
	), r.Number(
		traceevent.Thread,
	), t.tracks.operators.Of(
		trace.Some(e.Start),
	)
	switch {
	case e.Name == copyTask:
		e.Kind, e.Bytes = trace.Memcpy, r.Number(byteCount)
		t.Add(0, e)
	case isKernel(r) && (!t.tracks.hasCollectives || !isCarrier(e.Name) && !isCollective(e.Name)):
		t.addKernel(e, t.launches, trace.Optional{}, r.Number(modelID))
	}
}

func (t timelineReader) addHostEvent(r *traceevent.Record, e *trace.Event, track string) {
	switch category := r.Text(traceevent.Category); {
	case category == "cpu_op":
		t.inputs.completeOperator(e, r.Text(shapes), r.Text(types))
		e.Stack, t.worker.PID = traceevent.Stack(r.Text(callStack)), cmp.Or(t.worker.PID, r.Number(traceevent.Process))
	case category == "python_function":
		e.Kind = trace.PythonFrame
	case track == "CANN" || r.Raw(level) != nil:
		e.Kind = trace.Launch
	case category == "user_annotation", category == "GC", strings.HasPrefix(strings.ToLower(track), "msproftx"):
		e.Kind = trace.Annotation
		e.MarkIfStep()
	default: // the queue between threads, and figures that the profiler derived
		return
	}
	e.Thread = r.Number(traceevent.Thread)
	t.Add(0, e)
}
