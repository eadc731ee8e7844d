package kineto

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/stepname"
)

const (
	microsecondDigits = 3
	// No real event lasts a year. Longer ones would overflow a sum.
	maxDuration = 365 * 24 * 3600 * 1_000_000_000
	maxTime     = math.MaxInt64 / 2
)

// kindOf maps a category, of the 2021 schema too, to a kind, or to 0.
func kindOf(category string) trace.Kind {
	switch category {
	case "kernel", "Kernel":
		return trace.Kernel
	case "gpu_memcpy", "Memcpy":
		return trace.Memcpy
	case "gpu_memset", "Memset":
		return trace.Memset
	case "cpu_op", "Operator":
		return trace.Operator
	case "python_function":
		return trace.PythonFrame
	case "user_annotation", "gpu_user_annotation":
		return trace.Annotation
	case "overhead":
		return trace.Overhead
	}
	// Other vendors' builds put their own name first: xpu_runtime, musa_sync.
	switch {
	case category == "Runtime", strings.HasSuffix(category, "_runtime"), strings.HasSuffix(category, "_driver"):
		return trace.Launch
	case strings.HasSuffix(category, "_sync"):
		return trace.Sync
	}
	return 0
}

// converter turns records into events.
type converter struct {
	recordReader
	attributes attributeBuilder
}

func newConverter() *converter { return &converter{recordReader: newRecordReader()} }

// appendTo adds the record's events to a parse. It returns false if the record
// is one that we keep but its times are unreadable.
func (c *converter) appendTo(p *parse) bool {
	switch string(c.raw(phase)) {
	case `"X"`:
		return c.appendSpan(p)
	case `"i"`, `"I"`:
		if c.string(name) == "[memory]" {
			return c.appendMemory(p)
		}
	case `"C"`:
		return c.appendCounters(p)
	}
	return true // flows repeat what correlations say, and the rest only label a viewer's tracks
}

func (c *converter) start() (int64, bool) {
	start, ok := jsonscan.Scaled(c.raw(timestamp), microsecondDigits)
	return start, ok && start > -maxTime && start < maxTime
}

func (c *converter) appendSpan(p *parse) bool {
	category := c.string(category)
	e := trace.Event{Kind: kindOf(category), Name: c.string(name)}
	if e.Kind == 0 {
		return true
	}
	var startOK, durationOK bool
	e.Start, startOK = c.start()
	e.Duration, durationOK = jsonscan.Scaled(c.raw(duration), microsecondDigits)
	if !startOK || !durationOK || e.Duration > maxDuration {
		return false
	}
	e.Duration = max(e.Duration, 0) // as newer Kineto does itself
	e.Correlation, e.Bytes, e.Sequence = c.id(correlation), c.number(byteCount), c.number(sequence)
	// From 2022 to 2023, launches and kernels repeated their correlation here.
	if id := c.id(externalID); id != e.Correlation {
		e.Operator = id
	}
	e.Attributes = c.attributes.of(&c.record)

	switch {
	case e.Kind.OnDevice() || e.Kind == trace.Sync || category == "gpu_user_annotation":
		c.placeOnDevice(&e)
	case e.Kind != trace.Overhead:
		c.placeOnHost(&e)
		if !p.pid.Known() {
			p.pid = c.id(pid)
		}
	}
	if !e.Bytes.Known() && c.raw(inElements) != nil {
		e.Bytes = c.messageSize()
	}
	p.batch.Append(&e)
	return true
}

func (c *converter) placeOnDevice(e *trace.Event) {
	if e.Device = c.number(device); !e.Device.Known() {
		e.Device = c.number(pid)
	}
	if e.Stream = c.number(stream); !e.Stream.Known() {
		e.Stream = optional([]byte(strings.TrimPrefix(c.string(tid), "stream ")))
	}
}

func (c *converter) placeOnHost(e *trace.Event) {
	e.Thread = c.number(tid)
	if e.Kind != trace.Operator && e.Kind != trace.Annotation {
		return
	}
	stepname.Mark(e)
	if stack := c.string(callStack); stack != "" {
		frames := strings.Split(strings.TrimSuffix(stack, ";"), ";") // innermost first
		slices.Reverse(frames)
		e.Stack = strings.Join(frames, "\n")
	}
}

// messageSize is the larger of a collective's input and output, as in nccl-tests.
func (c *converter) messageSize() trace.Optional {
	elements := max(c.number(inElements).Or(-1), c.number(outElements).Or(-1))
	var size int64
	switch dtype := c.string(dtype); {
	case dtype == "Byte", dtype == "Char", dtype == "Bool", strings.HasPrefix(dtype, "Float8_"):
		size = 1
	case dtype == "Half", dtype == "BFloat16", dtype == "Short":
		size = 2
	case dtype == "Float", dtype == "Int":
		size = 4
	case dtype == "Double", dtype == "Long":
		size = 8
	}
	if size == 0 || elements < 0 || elements > math.MaxInt64/size {
		return trace.Optional{}
	}
	return trace.Some(elements * size)
}

// appendMemory keeps the allocator's running total, which the 2021 schema lacks.
func (c *converter) appendMemory(p *parse) bool {
	total := c.number(totalAllocated)
	start, ok := c.start()
	if !ok || !total.Known() {
		return ok
	}
	e := trace.Event{Kind: trace.Counter, Name: "host_memory_allocated_bytes", Start: start, Value: float64(total.Or(0))}
	const cpu = 0 // in c10::DeviceType
	if c.number(deviceType).Or(cpu) != cpu {
		e.Name, e.Device = "device_memory_allocated_bytes", c.number(deviceID)
	}
	p.batch.Append(&e)
	return true
}

// appendCounters adds a sample for each series of a Chrome counter event.
func (c *converter) appendCounters(p *parse) bool {
	start, ok := c.start()
	series := jsonscan.Cursor{Data: c.raw(args)}
	for ok = ok && series.Enter('{'); ok; {
		key, more := series.Key()
		if !more {
			break
		}
		if value, err := strconv.ParseFloat(jsonscan.Text(series.Value()), 64); err == nil {
			label := strings.TrimSpace(c.string(name) + " " + string(key))
			p.batch.Append(&trace.Event{Kind: trace.Counter, Name: cmp.Or(label, "counter"), Start: start, Value: value})
		}
	}
	return ok
}
