// Package counter describes the counter events in a trace: what was sampled (an RDMA rail, a GPU, an engine or
// another source), which quantity, and in which unit. docs/counters.md says where each built-in counter comes from.
package counter

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

// MissingID is the id of a trace.Warning that says which counters could not be read.
// It is a note and not a fault, because many machines lack some counters.
const MissingID = "counters-missing"

// Measure is the name of a sampled quantity. A Definition gives its unit and kind.
type Measure string

// These are the measures of a rail, which is one port of an RDMA adapter.
// Its totals never fall, even if the adapter's own counters wrap or are reset.
const (
	Sent       Measure = "sent_bytes"
	Received   Measure = "received_bytes"
	Up         Measure = "up"
	LinkRate   Measure = "link_bits_per_second"
	LinkDowns  Measure = "link_downs_total"
	Waits      Measure = "wait_ticks_total"
	Congestion Measure = "congestion_notices_total"
	Drops      Measure = "drops_total"
	Retries    Measure = "retries_total"
	Errors     Measure = "errors_total"
)

// These are the measures of a GPU.
const (
	Utilization     Measure = "utilization"
	MemoryUsed      Measure = "memory_used_bytes"
	MemorySize      Measure = "memory_size_bytes"
	SMClock         Measure = "sm_clock_hertz"
	MaxSMClock      Measure = "max_sm_clock_hertz"
	MemoryClock     Measure = "memory_clock_hertz"
	Power           Measure = "power_watts"
	PowerLimit      Measure = "power_limit_watts"
	Temperature     Measure = "temperature_celsius"
	ThrottleReasons Measure = "throttle_reasons" // NVML's bit mask
	PCIeSent        Measure = "pcie_sent_bytes_per_second"
	PCIeReceived    Measure = "pcie_received_bytes_per_second"
	NVLinkSent      Measure = "nvlink_sent_bytes_per_second"
	NVLinkReceived  Measure = "nvlink_received_bytes_per_second"
	SMActivity      Measure = "sm_activity"
	TensorActivity  Measure = "tensor_activity"
	DRAMActivity    Measure = "dram_activity"
)

// These are the measures of an engine. One that embeds the recorder may report them itself, with no Source.
const (
	KVUsage      Measure = "kv_cache_usage"
	Running      Measure = "requests_running"
	Queued       Measure = "requests_queued"
	Preemptions  Measure = "preemptions_total"
	PromptTokens Measure = "prompt_tokens_total"
	CachedTokens Measure = "cached_tokens_total"
	OutputTokens Measure = "output_tokens_total"
)

// Source identifies what was sampled. It is stored as a sample's attributes. At most one of Rail, GPU,
// Engine and Type is set.
type Source struct {
	// Rail is the adapter's name, followed by the port's number if the adapter has several.
	Rail string `json:"rail,omitempty"`
	// GPU is a UUID, and Index is the number that nvidia-smi gives that GPU.
	GPU   string         `json:"gpu,omitempty"`
	Index trace.Optional `json:"index,omitzero"`
	// Engine is the address of the engine's /metrics page, and Role is "prefill", "decode" or empty.
	Engine string `json:"engine,omitempty"`
	Role   string `json:"role,omitempty"`
	// Type names any other sort of source, such as "fan". Instance says which one, if a host has several.
	Type     string `json:"source_type,omitempty"`
	Instance string `json:"instance,omitempty"`

	// Model is the model of the adapter or GPU, or the name of the engine.
	Model     string `json:"model,omitempty"`
	LinkLayer string `json:"link_layer,omitempty"`
	NVLink    bool   `json:"nvlink,omitempty"`
	Place
}

// Place is a card's position in its host: its PCI address, NUMA node and CPU socket.
type Place struct {
	PCI      string         `json:"pci,omitempty"`
	NUMANode trace.Optional `json:"numa_node,omitzero"`
	Socket   trace.Optional `json:"socket,omitzero"`
}

// GPUsDetail is a key in the Details of a worker whose role is trace.HostRole.
// Its value lists the Place of each GPU in that host.
const GPUsDetail = "gpus"

// namePrefix returns the text that comes before the measure in the names of the source's samples.
func (s Source) namePrefix() string {
	switch {
	case s.Rail != "":
		return "rail_" + s.Rail + "_"
	case s.GPU != "":
		return fmt.Sprintf("gpu%s_", s.Index)
	case s.Type != "" && s.Instance != "":
		return s.Type + "_" + s.Instance + "_"
	case s.Type != "":
		return s.Type + "_"
	}
	return ""
}

// Event returns a sample that lacks only its time, worker and value.
func (s Source) Event(measure Measure) trace.Event {
	attributes, _ := json.Marshal(s) // A Source always encodes.
	return trace.Event{Kind: trace.Counter, Name: s.namePrefix() + string(measure), Attributes: string(attributes)}
}

// Parse recovers the source and the measure from a sample that Source.Event made.
// For any other counter the source is empty, and the measure is the whole name.
func Parse(name, attributes string) (source Source, measure Measure) {
	if json.Unmarshal([]byte(attributes), &source) != nil || !strings.HasPrefix(name, source.namePrefix()) {
		source = Source{}
	}
	return source, Measure(strings.Clone(name[len(source.namePrefix()):]))
}
