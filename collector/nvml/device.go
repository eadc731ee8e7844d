//go:build linux && cgo

package nvml

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/kernelight/kernelight/collector/internal/sampling/gpu"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

const kibi, mebi = 1 << 10, 1 << 20

type values map[counter.Measure]float64

type device struct {
	nvml.Device
	library nvml.Interface
	source  counter.Source
	reasons func() (uint64, nvml.Return) // nil if the driver has neither name

	gpm      [2]nvml.GpmSample // the older first; nil without GPM
	gpmBegun bool
	nvlink   values // its totals at nvlinkAt
	nvlinkAt time.Time
}

// newDevice returns nil for a GPU that has fallen off the bus, or that we may not open.
func newDevice(library nvml.Interface, index int) *device {
	handle, result := library.DeviceGetHandleByIndex(index)
	if result != nvml.SUCCESS {
		return nil
	}
	d := &device{Device: handle, library: library, source: counter.Source{Index: trace.Some(int64(index))}}
	d.source.GPU, result = d.GetUUID()
	if result != nvml.SUCCESS {
		return nil
	}
	d.source.Model, _ = d.GetName() // it stays unknown
	if pci, result := d.GetPciInfo(); result == nvml.SUCCESS {
		d.source.PCI = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
	}
	for link := 0; link < nvml.NVLINK_MAX_LINKS && !d.source.NVLink; link++ {
		state, result := d.GetNvLinkState(link)
		d.source.NVLink = result == nvml.SUCCESS && state == nvml.FEATURE_ENABLED
	}
	// Calling a function that this driver lacks would kill the process.
	has := func(name string) bool { return library.Extensions().LookupSymbol(name) == nil }
	if has("nvmlDeviceGetCurrentClocksEventReasons") {
		d.reasons = d.GetCurrentClocksEventReasons
	} else if has("nvmlDeviceGetCurrentClocksThrottleReasons") {
		d.reasons = d.GetCurrentClocksThrottleReasons
	}
	if has("nvmlGpmQueryDeviceSupport") {
		d.prepareGPM()
	}
	return d
}

func (d *device) prepareGPM() {
	if support, result := d.GpmQueryDeviceSupport(); result != nvml.SUCCESS || support.IsSupportedDevice == 0 {
		return
	}
	older, olderResult := d.library.GpmSampleAlloc()
	if newer, result := d.library.GpmSampleAlloc(); result == nvml.SUCCESS && olderResult == nvml.SUCCESS {
		d.gpm = [2]nvml.GpmSample{older, newer}
	}
}

// read leaves out whatever NVML does not give.
func (d *device) read() gpu.Message {
	now, v := time.Now(), values{}
	put := func(measure counter.Measure, unit float64) func(uint32, nvml.Return) {
		return func(value uint32, result nvml.Return) {
			if result == nvml.SUCCESS {
				v[measure] = float64(value) * unit
			}
		}
	}
	if rates, result := d.GetUtilizationRates(); result == nvml.SUCCESS {
		v[counter.Utilization] = float64(rates.Gpu) / 100
	}
	if memory, result := d.GetMemoryInfo(); result == nvml.SUCCESS {
		v[counter.MemoryUsed], v[counter.MemorySize] = float64(memory.Used), float64(memory.Total)
	}
	put(counter.SMClock, 1e6)(d.GetClockInfo(nvml.CLOCK_SM))
	put(counter.MaxSMClock, 1e6)(d.GetMaxClockInfo(nvml.CLOCK_SM))
	put(counter.MemoryClock, 1e6)(d.GetClockInfo(nvml.CLOCK_MEM))
	put(counter.Power, 1e-3)(d.GetPowerUsage())
	put(counter.PowerLimit, 1e-3)(d.GetEnforcedPowerLimit())
	put(counter.Temperature, 1)(d.GetTemperature(nvml.TEMPERATURE_GPU))
	if d.reasons != nil {
		if mask, result := d.reasons(); result == nvml.SUCCESS {
			v[counter.ThrottleReasons] = float64(mask)
		}
	}
	d.readGPM(v)
	if _, known := v[counter.PCIeSent]; !known { // each of these counts for 20 ms
		put(counter.PCIeSent, kibi)(d.GetPcieThroughput(nvml.PCIE_UTIL_TX_BYTES))
		put(counter.PCIeReceived, kibi)(d.GetPcieThroughput(nvml.PCIE_UTIL_RX_BYTES))
	}
	if _, known := v[counter.NVLinkSent]; !known && d.source.NVLink {
		d.readNVLink(v)
	}
	return gpu.Message{GPU: d.source, TimeNS: now.UnixNano(), Values: v}
}

var gpmMetrics = []struct {
	id      nvml.GpmMetricId
	measure counter.Measure
	unit    float64
}{
	{nvml.GPM_METRIC_SM_UTIL, counter.SMActivity, 0.01},
	{nvml.GPM_METRIC_ANY_TENSOR_UTIL, counter.TensorActivity, 0.01},
	{nvml.GPM_METRIC_DRAM_BW_UTIL, counter.DRAMActivity, 0.01},
	{nvml.GPM_METRIC_PCIE_TX_PER_SEC, counter.PCIeSent, mebi},
	{nvml.GPM_METRIC_PCIE_RX_PER_SEC, counter.PCIeReceived, mebi},
	{nvml.GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, counter.NVLinkSent, mebi},
	{nvml.GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, counter.NVLinkReceived, mebi},
}

func (d *device) readGPM(v values) {
	if d.gpm[0] == nil {
		return
	}
	d.gpm[0], d.gpm[1] = d.gpm[1], d.gpm[0]
	hasOlder := d.gpmBegun
	d.gpmBegun = d.GpmSampleGet(d.gpm[1]) == nvml.SUCCESS
	if !d.gpmBegun || !hasOlder {
		return
	}
	request := nvml.GpmMetricsGetType{NumMetrics: uint32(len(gpmMetrics)), Sample1: d.gpm[0], Sample2: d.gpm[1]}
	for i, metric := range gpmMetrics {
		request.Metrics[i].MetricId = uint32(metric.id)
	}
	if d.library.GpmMetricsGet(&request) != nvml.SUCCESS {
		return
	}
	for i, metric := range gpmMetrics {
		if got := request.Metrics[i]; nvml.Return(got.NvmlReturn) == nvml.SUCCESS && got.Value >= 0 &&
			!math.IsInf(got.Value, 0) {
			v[metric.measure] = got.Value * metric.unit
		}
	}
}

// readNVLink gives no rate for an interval in which a total fell.
func (d *device) readNVLink(v values) {
	const allLinks = math.MaxUint32
	fields := []nvml.FieldValue{
		{FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ScopeId: allLinks},
		{FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ScopeId: allLinks},
	}
	if d.GetFieldValues(fields) != nvml.SUCCESS {
		return
	}
	now, totals := time.Now(), values{}
	for i, measure := range []counter.Measure{counter.NVLinkSent, counter.NVLinkReceived} {
		if nvml.Return(fields[i].NvmlReturn) != nvml.SUCCESS ||
			nvml.ValueType(fields[i].ValueType) != nvml.VALUE_TYPE_UNSIGNED_LONG_LONG {
			continue
		}
		totals[measure] = kibi * float64(binary.NativeEndian.Uint64(fields[i].Value[:]))
		if before, known := d.nvlink[measure]; known && totals[measure] >= before {
			v[measure] = (totals[measure] - before) / now.Sub(d.nvlinkAt).Seconds()
		}
	}
	d.nvlink, d.nvlinkAt = totals, now
}
