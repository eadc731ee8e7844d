package kineto

import (
	"cmp"
	"math"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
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

// converter turns a stretch of records into events.
type converter struct {
	*traceevent.Record
	run        *run
	attributes attributeBuilder
	batch      trace.Batch
	pid        trace.Optional

	unknownRanges   int
	unknownCategory string
}

func (c *converter) Reset() {
	c.batch.Reset()
	c.pid, c.unknownRanges, c.unknownCategory = trace.Optional{}, 0, ""
}

func (c *converter) Add(r *traceevent.Record) bool {
	c.Record = r
	switch r.Phase() {
	case 'X':
		return c.appendSpan()
	case 'i', 'I':
		if c.Text(traceevent.Name) == "[memory]" {
			return c.appendMemory()
		}
	case 'C':
		return r.Samples(c.batch.Append)
	}
	return true // flows repeat what correlations say, and the rest only label a viewer's tracks
}

func (c *converter) Keep() error {
	if !c.run.pid.Known() {
		c.run.pid = c.pid
	}
	c.run.unknownRanges += c.unknownRanges
	c.run.unknownCategory = cmp.Or(c.run.unknownCategory, c.unknownCategory)
	return c.run.write(&c.batch)
}

func (c *converter) appendSpan() bool {
	category := c.Text(traceevent.Category)
	e := trace.Event{Kind: kindOf(category), Name: c.Text(traceevent.Name)}
	if e.Kind == 0 {
		c.countUnknown(category)
		return true
	}
	if !c.Span(&e, traceevent.Microseconds) {
		return false
	}
	e.Correlation, e.Bytes, e.Sequence = c.ID(correlation), c.Number(byteCount), c.Number(sequence)
	// From 2022 to 2023, launches and kernels repeated their correlation here.
	if id := c.ID(externalID); id != e.Correlation {
		e.Operator = id
	}
	e.Attributes = c.attributes.of(c.Record)

	switch {
	case e.Kind.OnDevice() || e.Kind == trace.Sync || category == "gpu_user_annotation":
		c.placeOnDevice(&e)
	case e.Kind != trace.Overhead:
		c.placeOnHost(&e)
		if !c.pid.Known() {
			c.pid = c.ID(traceevent.Process)
		}
	}
	if !e.Bytes.Known() && c.Raw(inElements) != nil {
		e.Bytes = c.messageSize()
	}
	c.batch.Append(&e)
	return true
}

func (c *converter) countUnknown(category string) {
	if category == "Trace" { // This range only spans the whole profile.
		return
	}
	if c.unknownRanges == 0 {
		c.unknownCategory = strings.Clone(category)
	}
	c.unknownRanges++
}

func (c *converter) placeOnDevice(e *trace.Event) {
	e.Device = c.Number(device)
	if !e.Device.Known() {
		e.Device = c.Number(traceevent.Process)
	}
	e.Stream = c.Number(stream)
	if !e.Stream.Known() {
		e.Stream = jsonscan.Optional([]byte(strings.TrimPrefix(c.Text(traceevent.Thread), "stream ")))
	}
}

func (c *converter) placeOnHost(e *trace.Event) {
	e.Thread = c.Number(traceevent.Thread)
	if e.Kind != trace.Operator && e.Kind != trace.Annotation {
		return
	}
	e.MarkIfStep()
	e.Stack = traceevent.Stack(c.Text(callStack))
}

// messageSize is the larger of a collective's input and output, as in nccl-tests.
func (c *converter) messageSize() trace.Optional {
	elements := max(c.Number(inElements).Or(-1), c.Number(outElements).Or(-1))
	var size int64
	switch dtype := c.Text(dtype); {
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
func (c *converter) appendMemory() bool {
	total := c.Number(totalAllocated)
	start, ok := c.Time(traceevent.Microseconds)
	if !ok || !total.Known() {
		return ok
	}
	e := trace.Event{
		Kind:  trace.Counter,
		Name:  "host_memory_allocated_bytes",
		Start: start,
		Value: float64(total.Or(0)),
	}
	const cpu = 0 // in c10::DeviceType
	if c.Number(deviceType).Or(cpu) != cpu {
		e.Name, e.Device = "device_memory_allocated_bytes", c.Number(deviceID)
	}
	c.batch.Append(&e)
	return true
}
