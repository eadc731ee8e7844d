package counters

import (
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// GPU is one GPU's counters, as means over the capture unless a name says otherwise.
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

	*subject `json:"-"`
}

// The reasons for which NVML says that a clock is held down.
const (
	PowerCap   = "its power cap"
	Heat       = "heat"
	PowerBrake = "the power supply's brake"
	Hardware   = "a hardware slowdown"
	SetClock   = "a clock setting"
)

var throttleBits = []struct {
	mask   uint64
	reason string
}{{0x20 | 0x40, Heat}, {0x80, PowerBrake}, {0x8, Hardware}, {0x4, PowerCap}, {0x2, SetClock}}

func isThrottled(p point) bool { return uint64(p.value)&(0x2|0x4|0x8|0x20|0x40|0x80) != 0 }

func measureGPUs(subjects []*subject) []*GPU {
	return stats.Map(
		stats.GroupBy(subjects, func(s *subject) [2]string { return [2]string{s.worker.Host, s.GPU} }),
		func(copies []*subject) *GPU {
			s := fullest(copies)
			mean := func(measure counter.Measure) *float64 { return s.series[measure].figure(series.mean) }
			peak := func(measure counter.Measure) *float64 { return s.series[measure].figure(series.peak) }
			both := func(sent, received *float64) *float64 {
				if sent == nil || received == nil {
					return nil
				}
				return new(*sent + *received)
			}
			g := &GPU{
				Host: known(
					s.worker.Host,
				),
				Index:    s.Index,
				UUID:     s.GPU,
				Name:     known(s.Model),
				NUMANode: s.NUMANode,
				Socket:   s.Socket,
				subject:  s,
				Utilization: mean(
					counter.Utilization,
				),
				SMActivity:      mean(counter.SMActivity),
				TensorActivity:  mean(counter.TensorActivity),
				DRAMActivity:    mean(counter.DRAMActivity),
				PeakMemoryBytes: count(peak(counter.MemoryUsed)),
				MemorySizeBytes: count(peak(counter.MemorySize)),
				SMClockHertz:    mean(counter.SMClock),
				MaxSMClockHertz: peak(counter.MaxSMClock),
				PowerWatts: mean(
					counter.Power,
				),
				PowerLimitWatts:      peak(counter.PowerLimit),
				PeakCelsius:          peak(counter.Temperature),
				PCIeBytesPerSecond:   both(mean(counter.PCIeSent), mean(counter.PCIeReceived)),
				NVLinkBytesPerSecond: both(mean(counter.NVLinkSent), mean(counter.NVLinkReceived)),
			}
			g.findThrottling()
			return g
		},
	)
}

func (g *GPU) findThrottling() {
	masks := g.series[counter.ThrottleReasons]
	if len(masks) == 0 {
		return
	}
	const notable = 0.05
	g.ThrottledShare, g.ThrottleReasons = new(masks.share(isThrottled)), []string{}
	for _, bits := range throttleBits {
		// NVML sets its bit for a hardware slowdown beside those that say why.
		explained := bits.reason == Hardware && len(g.ThrottleReasons) > 0
		if !explained && masks.share(func(p point) bool { return uint64(p.value)&bits.mask != 0 }) >= notable {
			g.ThrottleReasons = append(g.ThrottleReasons, bits.reason)
		}
	}
}

// Holder is the worker on whose timeline its counters are.
func (g *GPU) Holder() int32 { return g.worker.ID }

// Throttled says when it was. It needs a ThrottledShare.
func (g *GPU) Throttled() Span { return g.series[counter.ThrottleReasons].when(isThrottled) }

// IsBusy is true where that is unknown.
func (g *GPU) IsBusy() bool { return g.Utilization == nil || *g.Utilization >= 0.2 }

// PeerClock returns the median clock of the other busy GPUs of its model, or 0.
func (g *GPU) PeerClock(all []*GPU) float64 {
	peers := slices.DeleteFunc(
		slices.Clone(all),
		func(o *GPU) bool { return o == g || o.Model != g.Model || o.SMClockHertz == nil || !o.IsBusy() },
	)
	// A prefill host runs nearer its power cap than a decode host, so its own GPUs are the better measure.
	if near := slices.DeleteFunc(
		slices.Clone(peers),
		func(o *GPU) bool { return o.worker.Host != g.worker.Host },
	); len(
		near,
	) > 0 {
		peers = near
	}
	return median(stats.Map(peers, func(o *GPU) float64 { return *o.SMClockHertz }))
}

// TalksOverNVLink is false for a card whose bridge carries less than its PCIe link does.
func (g *GPU) TalksOverNVLink() bool {
	return g.NVLink &&
		(g.NVLinkBytesPerSecond == nil || g.PCIeBytesPerSecond == nil || *g.NVLinkBytesPerSecond >= *g.PCIeBytesPerSecond)
}
