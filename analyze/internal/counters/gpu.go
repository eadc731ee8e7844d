package counters

import (
	"fmt"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// GPU is one GPU's counters, as means over the capture unless a name says otherwise.
// docs/counters.md defines its fields.
type GPU struct {
	Host     *string        `json:"host"`
	Index    trace.Optional `json:"index"`
	UUID     string         `json:"uuid"`
	Name     *string        `json:"name"`
	NUMANode trace.Optional `json:"numa_node"`
	Socket   trace.Optional `json:"socket"`

	Utilization     *float64       `json:"utilization"`
	SMActivity      *float64       `json:"sm_activity"`
	TensorActivity  *float64       `json:"tensor_activity"`
	DRAMActivity    *float64       `json:"dram_activity"`
	PeakMemoryBytes trace.Optional `json:"peak_memory_bytes"`
	MemorySizeBytes trace.Optional `json:"memory_size_bytes"`
	SMClockHertz    *float64       `json:"sm_clock_hertz"`
	MaxSMClockHertz *float64       `json:"max_sm_clock_hertz"`
	PowerWatts      *float64       `json:"power_watts"`
	PowerLimitWatts *float64       `json:"power_limit_watts"`
	PeakCelsius     *float64       `json:"peak_temperature_celsius"`

	PCIeBytesPerSecond   *float64 `json:"pcie_bytes_per_second"`
	NVLinkBytesPerSecond *float64 `json:"nvlink_bytes_per_second"`

	ThrottledShare  *float64 `json:"throttled_share"`
	ThrottleReasons []string `json:"throttle_reasons"`

	source *source
}

// These are the bits of NVML's mask of clock event reasons that mean throttling.
const (
	applicationClocksBit = 0x2
	softwarePowerCapBit  = 0x4
	hardwareSlowdownBit  = 0x8
	softwareThermalBit   = 0x20
	hardwareThermalBit   = 0x40
	powerBrakeBit        = 0x80
)

// These are the values of GPU.ThrottleReasons. Each completes the phrase "throttled by ...".
const (
	reasonHeat         = "heat"
	reasonPowerBrake   = "the power supply's brake"
	reasonHardware     = "a hardware slowdown"
	reasonPowerCap     = "its power cap"
	reasonClockSetting = "a clock setting"
)

// throttleReasons gives the bits of each reason, the most serious first.
var throttleReasons = []struct {
	bits uint64
	name string
}{
	{softwareThermalBit | hardwareThermalBit, reasonHeat},
	{powerBrakeBit, reasonPowerBrake},
	{hardwareSlowdownBit, reasonHardware},
	{softwarePowerCapBit, reasonPowerCap},
	{applicationClocksBit, reasonClockSetting},
}

// isThrottled reports whether a sample of NVML's mask has any bit that means throttling.
func isThrottled(mask float64) bool {
	const anyThrottling = applicationClocksBit | softwarePowerCapBit | hardwareSlowdownBit |
		softwareThermalBit | hardwareThermalBit | powerBrakeBit
	return uint64(mask)&anyThrottling != 0
}

// measureGPUs returns the figures of each GPU, once even if several agents sampled it.
func measureGPUs(sources []*source) []*GPU {
	copiesByGPU := stats.GroupBy(sources, func(s *source) [2]string { return [2]string{s.worker.Host, s.GPU} })
	return stats.Map(stats.Map(copiesByGPU, withMostSamples), newGPU)
}

// newGPU computes a GPU's figures from its counters.
func newGPU(s *source) *GPU {
	mean := func(name counter.Measure) *float64 { return s.series[name].orNil(series.mean) }
	peak := func(name counter.Measure) *float64 { return s.series[name].orNil(series.peak) }
	g := &GPU{
		Host:                 format.NonEmpty(s.worker.Host),
		Index:                s.Index,
		UUID:                 s.GPU,
		Name:                 format.NonEmpty(s.Model),
		NUMANode:             s.NUMANode,
		Socket:               s.Socket,
		Utilization:          mean(counter.Utilization),
		SMActivity:           mean(counter.SMActivity),
		TensorActivity:       mean(counter.TensorActivity),
		DRAMActivity:         mean(counter.DRAMActivity),
		PeakMemoryBytes:      roundOrUnknown(peak(counter.MemoryUsed)),
		MemorySizeBytes:      roundOrUnknown(peak(counter.MemorySize)),
		SMClockHertz:         mean(counter.SMClock),
		MaxSMClockHertz:      peak(counter.MaxSMClock),
		PowerWatts:           mean(counter.Power),
		PowerLimitWatts:      peak(counter.PowerLimit),
		PeakCelsius:          peak(counter.Temperature),
		PCIeBytesPerSecond:   sumIfKnown(mean(counter.PCIeSent), mean(counter.PCIeReceived)),
		NVLinkBytesPerSecond: sumIfKnown(mean(counter.NVLinkSent), mean(counter.NVLinkReceived)),
		source:               s,
	}
	if masks := s.series[counter.ThrottleReasons]; len(masks) > 0 {
		g.ThrottledShare = new(masks.shareOfTime(isThrottled))
		g.ThrottleReasons = notableThrottleReasons(masks)
	}
	return g
}

// sumIfKnown returns a + b, or nil if either is nil.
func sumIfKnown(a, b *float64) *float64 {
	if a == nil || b == nil {
		return nil
	}
	return new(*a + *b)
}

// notableThrottleReasons returns the reasons that hold for more than a moment, the most serious first.
func notableThrottleReasons(masks series) []string {
	const minShareOfTime = 0.05
	names := []string{}
	for _, reason := range throttleReasons {
		// NVML sets the bit for a hardware slowdown together with the bits that say why.
		alreadyExplained := reason.name == reasonHardware && len(names) > 0
		share := masks.shareOfTime(func(mask float64) bool { return uint64(mask)&reason.bits != 0 })
		if !alreadyExplained && share >= minShareOfTime {
			names = append(names, reason.name)
		}
	}
	return names
}

// label names the GPU by its index and host.
func (g *GPU) label() string {
	if g.Host == nil {
		return "GPU " + g.Index.String()
	}
	return fmt.Sprintf("GPU %s of %s", g.Index, *g.Host)
}

// isBusy reports whether the GPU has real work. It is true if the utilization is unknown.
func (g *GPU) isBusy() bool {
	const minBusyUtilization = 0.2
	return g.Utilization == nil || *g.Utilization >= minBusyUtilization
}

// peerClockHertz returns the median clock of the other busy GPUs of the same model, or 0 if there are none.
// It prefers those of the same host, because a prefill host runs nearer its power cap than a decode host does.
func (g *GPU) peerClockHertz(all []*GPU) float64 {
	var anywhere, onSameHost []float64
	for _, other := range all {
		if other == g || other.source.Model != g.source.Model || other.SMClockHertz == nil || !other.isBusy() {
			continue
		}
		anywhere = append(anywhere, *other.SMClockHertz)
		if other.source.worker.Host == g.source.worker.Host {
			onSameHost = append(onSameHost, *other.SMClockHertz)
		}
	}
	if len(onSameHost) > 0 {
		return interpolatedMedian(onSameHost)
	}
	return interpolatedMedian(anywhere)
}

// usesNVLink reports whether the GPU talks to its peers over NVLink.
// It is false for a card whose NVLink bridge carries less than its PCIe link does.
func (g *GPU) usesNVLink() bool {
	if g.NVLinkBytesPerSecond == nil || g.PCIeBytesPerSecond == nil {
		return g.source.NVLink
	}
	return g.source.NVLink && *g.NVLinkBytesPerSecond >= *g.PCIeBytesPerSecond
}
