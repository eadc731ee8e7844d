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

// These convert NVML's units to ours.
const kibi, mebi, mega, milli = 1 << 10, 1 << 20, 1e6, 1e-3

// readings holds the counters of one GPU at one moment.
type readings map[counter.Measure]float64

// setIfOK stores a value if the call that gave it succeeded.
func (v readings) setIfOK(measure counter.Measure, value float64, result nvml.Return) {
	if result == nvml.SUCCESS {
		v[measure] = value
	}
}

// device is one GPU, with the earlier readings from which its rates are worked out.
type device struct {
	nvml.Device
	library nvml.Interface
	source  counter.Source
	// throttleReasons is whichever of NVML's two functions for that the driver has, or nil.
	throttleReasons func() (uint64, nvml.Return)

	// gpmSamples holds two buffers for GPU Performance Monitoring, the older first. They are nil without GPM.
	gpmSamples [2]nvml.GpmSample
	// hasGPMSample is set if the newer buffer holds a sample.
	hasGPMSample bool

	nvlinkTotals readings
	nvlinkReadAt time.Time
}

// newDevice opens the GPU with an index, and finds out what its driver can tell. It returns nil for a GPU that has
// fallen off the bus, or that we may not open.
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
	d.source.Model, _ = d.GetName() // It stays unknown on failure.
	if pci, result := d.GetPciInfo(); result == nvml.SUCCESS {
		d.source.PCI = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
	}
	for link := 0; link < nvml.NVLINK_MAX_LINKS && !d.source.NVLink; link++ {
		state, result := d.GetNvLinkState(link)
		d.source.NVLink = result == nvml.SUCCESS && state == nvml.FEATURE_ENABLED
	}
	// Calling a function that this driver lacks would kill the process.
	driverHas := func(name string) bool { return library.Extensions().LookupSymbol(name) == nil }
	if driverHas("nvmlDeviceGetCurrentClocksEventReasons") {
		d.throttleReasons = d.GetCurrentClocksEventReasons
	} else if driverHas("nvmlDeviceGetCurrentClocksThrottleReasons") {
		d.throttleReasons = d.GetCurrentClocksThrottleReasons
	}
	if driverHas("nvmlGpmQueryDeviceSupport") {
		d.prepareGPM()
	}
	return d
}

// prepareGPM allocates the two sample buffers, if the GPU supports GPU Performance Monitoring.
func (d *device) prepareGPM() {
	if support, result := d.GpmQueryDeviceSupport(); result != nvml.SUCCESS || support.IsSupportedDevice == 0 {
		return
	}
	older, olderResult := d.library.GpmSampleAlloc()
	newer, newerResult := d.library.GpmSampleAlloc()
	if newerResult == nvml.SUCCESS && olderResult == nvml.SUCCESS {
		d.gpmSamples = [2]nvml.GpmSample{older, newer}
	}
}

// read takes one reading of the GPU's counters. It leaves out whatever NVML does not give.
func (d *device) read() gpu.Message {
	now := time.Now()
	v := readings{}
	if rates, result := d.GetUtilizationRates(); result == nvml.SUCCESS {
		v[counter.Utilization] = float64(rates.Gpu) / 100
	}
	if memory, result := d.GetMemoryInfo(); result == nvml.SUCCESS {
		v[counter.MemoryUsed] = float64(memory.Used)
		v[counter.MemorySize] = float64(memory.Total)
	}
	clock, result := d.GetClockInfo(nvml.CLOCK_SM)
	v.setIfOK(counter.SMClock, float64(clock)*mega, result)
	clock, result = d.GetMaxClockInfo(nvml.CLOCK_SM)
	v.setIfOK(counter.MaxSMClock, float64(clock)*mega, result)
	clock, result = d.GetClockInfo(nvml.CLOCK_MEM)
	v.setIfOK(counter.MemoryClock, float64(clock)*mega, result)
	power, result := d.GetPowerUsage()
	v.setIfOK(counter.Power, float64(power)*milli, result)
	power, result = d.GetEnforcedPowerLimit()
	v.setIfOK(counter.PowerLimit, float64(power)*milli, result)
	celsius, result := d.GetTemperature(nvml.TEMPERATURE_GPU)
	v.setIfOK(counter.Temperature, float64(celsius), result)
	if d.throttleReasons != nil {
		if mask, result := d.throttleReasons(); result == nvml.SUCCESS {
			v[counter.ThrottleReasons] = float64(mask)
		}
	}
	d.readGPM(v)
	if _, known := v[counter.PCIeSent]; !known { // These calls are the fallback, because each counts for 20 ms.
		rate, result := d.GetPcieThroughput(nvml.PCIE_UTIL_TX_BYTES)
		v.setIfOK(counter.PCIeSent, float64(rate)*kibi, result)
		rate, result = d.GetPcieThroughput(nvml.PCIE_UTIL_RX_BYTES)
		v.setIfOK(counter.PCIeReceived, float64(rate)*kibi, result)
	}
	if _, known := v[counter.NVLinkSent]; !known && d.source.NVLink {
		d.readNVLink(v)
	}
	return gpu.Message{GPU: d.source, TimeNS: now.UnixNano(), Values: v}
}

// gpmMetrics lists the counters that come from GPM, each with the factor that converts it to our unit.
var gpmMetrics = []struct {
	id      nvml.GpmMetricId
	measure counter.Measure
	scale   float64
}{
	{nvml.GPM_METRIC_SM_UTIL, counter.SMActivity, 0.01},
	{nvml.GPM_METRIC_ANY_TENSOR_UTIL, counter.TensorActivity, 0.01},
	{nvml.GPM_METRIC_DRAM_BW_UTIL, counter.DRAMActivity, 0.01},
	{nvml.GPM_METRIC_PCIE_TX_PER_SEC, counter.PCIeSent, mebi},
	{nvml.GPM_METRIC_PCIE_RX_PER_SEC, counter.PCIeReceived, mebi},
	{nvml.GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, counter.NVLinkSent, mebi},
	{nvml.GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, counter.NVLinkReceived, mebi},
}

// readGPM takes a GPM sample, and adds to v the averages since the one before. The first call adds nothing.
func (d *device) readGPM(v readings) {
	if d.gpmSamples[0] == nil {
		return
	}
	d.gpmSamples[0], d.gpmSamples[1] = d.gpmSamples[1], d.gpmSamples[0]
	hasOlder := d.hasGPMSample
	d.hasGPMSample = d.GpmSampleGet(d.gpmSamples[1]) == nvml.SUCCESS
	if !d.hasGPMSample || !hasOlder {
		return
	}
	request := nvml.GpmMetricsGetType{
		NumMetrics: uint32(len(gpmMetrics)),
		Sample1:    d.gpmSamples[0],
		Sample2:    d.gpmSamples[1],
	}
	for i, metric := range gpmMetrics {
		request.Metrics[i].MetricId = uint32(metric.id)
	}
	if d.library.GpmMetricsGet(&request) != nvml.SUCCESS {
		return
	}
	for i, metric := range gpmMetrics {
		if got := request.Metrics[i]; got.Value >= 0 && !math.IsInf(got.Value, 0) {
			v.setIfOK(metric.measure, got.Value*metric.scale, nvml.Return(got.NvmlReturn))
		}
	}
}

// readNVLink adds to v the NVLink rates since the last call, from the links' totals. It serves a GPU without GPM. It
// gives no rate for an interval in which a total fell.
func (d *device) readNVLink(v readings) {
	const allLinks = math.MaxUint32
	fields := []nvml.FieldValue{
		{FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ScopeId: allLinks},
		{FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ScopeId: allLinks},
	}
	if d.GetFieldValues(fields) != nvml.SUCCESS {
		return
	}
	now := time.Now()
	totals := readings{}
	for i, measure := range []counter.Measure{counter.NVLinkSent, counter.NVLinkReceived} {
		if nvml.Return(fields[i].NvmlReturn) != nvml.SUCCESS ||
			nvml.ValueType(fields[i].ValueType) != nvml.VALUE_TYPE_UNSIGNED_LONG_LONG {
			continue
		}
		totals[measure] = kibi * float64(binary.NativeEndian.Uint64(fields[i].Value[:]))
		if before, known := d.nvlinkTotals[measure]; known && totals[measure] >= before {
			v[measure] = (totals[measure] - before) / now.Sub(d.nvlinkReadAt).Seconds()
		}
	}
	d.nvlinkTotals = totals
	d.nvlinkReadAt = now
}
