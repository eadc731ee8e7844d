package chrome

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// These are the args of an event that the importer reads.
const (
	argName = traceevent.FirstArgument + iota
	argRank
	argDevice
	argStream
	argThread
	argCorrelation
	argOperator
	argBytes
	argSequence
	argAttributes
	argStack
)

var argumentFields = map[string]traceevent.Field{
	"name":           argName,
	"rank":           argRank,
	"device":         argDevice,
	"stream":         argStream,
	"thread":         argThread,
	"correlation":    argCorrelation,
	"correlation_id": argCorrelation,
	"operator":       argOperator,
	"bytes":          argBytes,
	"sequence":       argSequence,
	"attributes":     argAttributes,
	"stack":          argStack,
}

// argumentField returns the field for a key of an event's args, or 0 if the importer ignores that key.
func argumentField(key []byte) traceevent.Field { return argumentFields[string(key)] }

// kindByCategory holds the categories that have a meaning: a trace's own kinds, and other GPU tools' names for them.
var kindByCategory = func() map[string]trace.Kind {
	kinds := map[string]trace.Kind{
		"gpu_kernel":          trace.Kernel,
		"cuda_kernel":         trace.Kernel,
		"gpu_op":              trace.Kernel,
		"gpu_memcpy":          trace.Memcpy,
		"gpu_memset":          trace.Memset,
		"cuda_runtime":        trace.Launch,
		"cuda_driver":         trace.Launch,
		"cuda_api":            trace.Launch,
		"hip_api":             trace.Launch,
		"cpu_op":              trace.Operator,
		"python_function":     trace.PythonFrame,
		"cuda_sync":           trace.Sync,
		"user_annotation":     trace.Annotation,
		"gpu_user_annotation": trace.Annotation,
		"nvtx":                trace.Annotation,
	}
	for kind := trace.Kernel; kind < trace.Counter; kind++ {
		kinds[kind.String()] = kind
	}
	return kinds
}()

// kindOfCategories returns the kind for the first known category in a comma-separated list, or 0 if there is none.
func kindOfCategories(categories string) trace.Kind {
	for category := range strings.SplitSeq(categories, ",") {
		if kind := kindByCategory[strings.ToLower(category)]; kind != 0 {
			return kind
		}
	}
	return 0
}

// kindOfDeviceWork tells a memcpy or a memset from a kernel by the start of its name.
func kindOfDeviceWork(name string) trace.Kind {
	start := name[:min(len(name), len("[CUDA memcpy"))]
	start = strings.ToLower(strings.TrimPrefix(start, "[CUDA "))
	switch {
	case strings.HasPrefix(start, "memcpy"):
		return trace.Memcpy
	case strings.HasPrefix(start, "memset"):
		return trace.Memset
	}
	return trace.Kernel
}

// newEvent converts a record on this track to an event, without its times. What the record's category and args do
// not say is taken from the track.
func (t *track) newEvent(r *traceevent.Record) trace.Event {
	e := trace.Event{
		Kind:        kindOfCategories(r.Text(traceevent.Category)),
		Name:        r.Text(traceevent.Name),
		Stack:       r.Text(argStack),
		Device:      r.Number(argDevice),
		Stream:      r.Number(argStream),
		Thread:      r.Number(argThread),
		Correlation: r.Number(argCorrelation),
		Operator:    r.Number(argOperator),
		Bytes:       r.Number(argBytes),
		Sequence:    r.Number(argSequence),
		Attributes:  safeAttributes(r.Raw(argAttributes)),
	}
	if e.Kind == 0 && t.holdsDeviceWork {
		e.Kind = kindOfDeviceWork(e.Name)
	}
	e.Kind = cmp.Or(e.Kind, trace.Annotation)
	switch {
	case e.Kind.OnDevice() && e.Thread.Known(): // It is a kernel that ran on a CPU thread, and has no stream.
	case e.Kind.OnDevice() || e.Kind == trace.Sync || t.summarizesDeviceWork:
		e.Device = cmp.Or(e.Device, t.device)
		e.Stream = cmp.Or(e.Stream, t.stream, trace.Some(t.number))
		if !e.Device.Known() && !t.process.hasHostWork {
			e.Device = t.process.pid
		}
	default:
		e.Thread = cmp.Or(e.Thread, trace.Some(t.number))
		if e.Kind == trace.Annotation || e.Kind == trace.Operator {
			e.MarkIfStep()
		}
	}
	return e
}

// safeAttributeKeys are the keys in docs/trace-format.md whose values are text or lists, yet hold nothing of a user's.
var safeAttributeKeys = []string{
	"grid", "block", "measured", "shapes", "dtypes",
	"collective", "dtype", "group", "group_ranks", "phase", "id", "outcome",
}

// safeAttributes returns an object with only those members that are numbers, are booleans or have a safe key, or ""
// if there are none. Any program may have written the file, and another member may hold a prompt, as text or tokens.
func safeAttributes(object []byte) string {
	if len(object) == 0 || !json.Valid(object) {
		return ""
	}
	var members []byte // Each starts with a comma.
	for key, value := range jsonscan.Members(object) {
		mayHoldPrompt := value[0] == '"' || value[0] == '[' || value[0] == '{'
		if mayHoldPrompt && !slices.Contains(safeAttributeKeys, string(key)) {
			continue
		}
		members = append(members, `,"`...)
		members = append(members, key...)
		members = append(members, `":`...)
		members = jsonscan.AppendCompact(members, value)
	}
	if members == nil {
		return ""
	}
	return "{" + string(members[1:]) + "}"
}
