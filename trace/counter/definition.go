package counter

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// Kind says how to read a counter's values.
type Kind string

const (
	// Gauge is the kind of a counter whose value stands alone, such as a temperature.
	Gauge Kind = "gauge"
	// Total is the kind of a counter that only accumulates, so that its growth is what matters.
	Total Kind = "total"
)

// Unit is what a counter's values are measured in. It is empty for a plain number. A source may
// use a unit that is not listed here, such as "rpm".
type Unit string

// These are the units that Unit.Format scales.
const (
	Bytes          Unit = "bytes"
	BytesPerSecond Unit = "bytes_per_second"
	BitsPerSecond  Unit = "bits_per_second"
	Hertz          Unit = "hertz"
	Watts          Unit = "watts"
	Celsius        Unit = "celsius"
	Share          Unit = "share" // from 0 to 1
)

// Format writes a value with its unit, for a person to read.
func (u Unit) Format(value float64) string {
	switch u {
	case Bytes:
		return format.Bytes(int64(value))
	case BytesPerSecond:
		return format.Bandwidth(value)
	case BitsPerSecond:
		return format.Scaled(value, "b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s")
	case Hertz:
		return format.Scaled(value, "Hz", "kHz", "MHz", "GHz")
	case Watts:
		return format.Number(value) + " W"
	case Celsius:
		return format.Number(value) + " °C"
	case Share:
		return format.PrecisePercent(value)
	}
	number := format.Number(value)
	if math.Abs(value) < 1 { // Two decimals could round a small value to zero.
		number = strconv.FormatFloat(value, 'g', 3, 64)
	}
	return strings.TrimSpace(number + " " + format.Printable(string(u)))
}

// Definition declares one counter: its name, unit and kind.
type Definition struct {
	Measure Measure `json:"-"`
	Unit    Unit    `json:"unit,omitempty"`
	Kind    Kind    `json:"kind,omitempty"`
}

// These define the built-in counters. Their samples carry no unit or kind, since every reader knows them.
var (
	RailDefinitions = []Definition{
		{Sent, Bytes, Total},
		{Received, Bytes, Total},
		{Up, "", Gauge},
		{LinkRate, BitsPerSecond, Gauge},
		{LinkDowns, "", Total},
		{Waits, "", Total},
		{Congestion, "", Total},
		{Drops, "", Total},
		{Retries, "", Total},
		{Errors, "", Total},
	}
	GPUDefinitions = []Definition{
		{Utilization, Share, Gauge},
		{MemoryUsed, Bytes, Gauge},
		{MemorySize, Bytes, Gauge},
		{SMClock, Hertz, Gauge},
		{MaxSMClock, Hertz, Gauge},
		{MemoryClock, Hertz, Gauge},
		{Power, Watts, Gauge},
		{PowerLimit, Watts, Gauge},
		{Temperature, Celsius, Gauge},
		{ThrottleReasons, "", Gauge},
		{PCIeSent, BytesPerSecond, Gauge},
		{PCIeReceived, BytesPerSecond, Gauge},
		{NVLinkSent, BytesPerSecond, Gauge},
		{NVLinkReceived, BytesPerSecond, Gauge},
		{SMActivity, Share, Gauge},
		{TensorActivity, Share, Gauge},
		{DRAMActivity, Share, Gauge},
	}
	EngineDefinitions = []Definition{
		{KVUsage, Share, Gauge},
		{Running, "", Gauge},
		{Queued, "", Gauge},
		{Preemptions, "", Total},
		{PromptTokens, "", Total},
		{CachedTokens, "", Total},
		{OutputTokens, "", Total},
	}
)

// builtInDefinition looks a measure up among the built-in counters of the source's sort.
func (s Source) builtInDefinition(measure Measure) (Definition, bool) {
	var definitions []Definition
	switch {
	case s.Rail != "":
		definitions = RailDefinitions
	case s.GPU != "":
		definitions = GPUDefinitions
	case s.Type == "": // An engine that embeds the recorder gives its counters with no source.
		definitions = EngineDefinitions
	}
	i := slices.IndexFunc(definitions, func(d Definition) bool { return d.Measure == measure })
	if i < 0 {
		return Definition{}, false
	}
	return definitions[i], true
}

// DefinedEvent is like Event. Unless the counter is built in, it also stores the unit and the kind in the
// sample's attributes, so that a reader that has never heard of the counter can show it.
func (s Source) DefinedEvent(definition Definition) trace.Event {
	event := s.Event(definition.Measure)
	if _, builtIn := s.builtInDefinition(definition.Measure); !builtIn {
		attributes, _ := json.Marshal(struct { // These types always encode.
			Source
			Definition
		}{s, definition})
		event.Attributes = string(attributes)
	}
	return event
}

// Series describes the samples that share a name and attributes.
type Series struct {
	Source Source
	Definition
	// BuiltIn is set for the counters of RailDefinitions, GPUDefinitions and EngineDefinitions. Reports have
	// figures of their own for those, and show every other counter by its name, unit and kind.
	BuiltIn bool
}

// Describe says what a counter event measures, from its name and attributes. It accepts any counter. One
// that declares no kind is a Total if its name ends in "_total", as in Prometheus, and otherwise a Gauge.
func Describe(name, attributes string) Series {
	source, measure := Parse(name, attributes)
	if definition, builtIn := source.builtInDefinition(measure); builtIn {
		return Series{Source: source, Definition: definition, BuiltIn: true}
	}
	definition := Definition{Measure: measure}
	_ = json.Unmarshal([]byte(attributes), &definition) // Most imported counters have no attributes.
	if definition.Kind != Gauge && definition.Kind != Total {
		definition.Kind = Gauge
		if strings.HasSuffix(name, "_total") {
			definition.Kind = Total
		}
	}
	return Series{Source: source, Definition: definition}
}
