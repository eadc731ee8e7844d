//go:build linux && cgo

package nvml

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxh100"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/server"

	"github.com/kernelight/kernelight/trace/counter"
)

func gives(value uint32) func() (uint32, nvml.Return) {
	return func() (uint32, nvml.Return) { return value, nvml.SUCCESS }
}

// h100 returns a server and its first GPU. The others cannot be opened. Like a
// driver that lacks a function, the mock panics at a call that it was not given.
func h100() (*server.Server, *server.Device) {
	s := dgxh100.New()
	d := s.Devices[0].(*server.Device)
	s.DeviceGetHandleByIndexFunc = func(index int) (nvml.Device, nvml.Return) {
		if index > 0 {
			return nil, nvml.ERROR_GPU_IS_LOST
		}
		return d, nvml.SUCCESS
	}
	d.GetPciInfoFunc = func() (nvml.PciInfo, nvml.Return) { return nvml.PciInfo{Bus: 0xDB}, nvml.SUCCESS }
	d.GetNvLinkStateFunc = func(link int) (nvml.EnableState, nvml.Return) { return nvml.EnableState(min(link, 1)), nvml.SUCCESS }
	d.GetUtilizationRatesFunc = func() (nvml.Utilization, nvml.Return) { return nvml.Utilization{Gpu: 50}, nvml.SUCCESS }
	d.GetMemoryInfoFunc = func() (nvml.Memory, nvml.Return) { return nvml.Memory{Total: 80, Used: 8}, nvml.SUCCESS }
	d.GetClockInfoFunc = func(clock nvml.ClockType) (uint32, nvml.Return) {
		return map[nvml.ClockType]uint32{nvml.CLOCK_SM: 1200, nvml.CLOCK_MEM: 2600}[clock], nvml.SUCCESS
	}
	d.GetMaxClockInfoFunc = func(nvml.ClockType) (uint32, nvml.Return) { return 1980, nvml.SUCCESS }
	d.GetPowerUsageFunc, d.GetEnforcedPowerLimitFunc = gives(400_000), gives(700_000)
	d.GetTemperatureFunc = func(nvml.TemperatureSensors) (uint32, nvml.Return) { return 0, nvml.ERROR_NOT_SUPPORTED }
	d.GetPcieThroughputFunc = func(way nvml.PcieUtilCounter) (uint32, nvml.Return) { return 1 + uint32(way), nvml.SUCCESS }
	d.GetFieldValuesFunc = func([]nvml.FieldValue) nvml.Return { return nvml.ERROR_NOT_SUPPORTED }
	return s, d
}

func basics(more values) values {
	all := values{
		counter.Utilization:  0.5,
		counter.MemoryUsed:   8,
		counter.MemorySize:   80,
		counter.SMClock:      1.2e9,
		counter.MaxSMClock:   1.98e9,
		counter.MemoryClock:  2.6e9,
		counter.Power:        400,
		counter.PowerLimit:   700,
		counter.PCIeSent:     1024,
		counter.PCIeReceived: 2048,
	}
	maps.Copy(all, more)
	return all
}

func TestAGPUWithGPM(t *testing.T) {
	s, d := h100()
	var taken []nvml.GpmSample
	d.GetCurrentClocksEventReasonsFunc = func() (uint64, nvml.Return) { return nvml.ClocksEventReasonSwPowerCap, nvml.SUCCESS }
	d.GpmQueryDeviceSupportFunc = func() (nvml.GpmSupport, nvml.Return) { return nvml.GpmSupport{IsSupportedDevice: 1}, nvml.SUCCESS }
	d.GpmSampleGetFunc = func(sample nvml.GpmSample) nvml.Return { taken = append(taken, sample); return nvml.SUCCESS }
	s.GpmSampleAllocFunc = func() (nvml.GpmSample, nvml.Return) { return new(mock.GpmSample), nvml.SUCCESS }
	s.GpmMetricsGetFunc = func(request *nvml.GpmMetricsGetType) nvml.Return {
		if request.Sample1 != taken[len(taken)-2] || request.Sample2 != taken[len(taken)-1] ||
			request.Sample1 == request.Sample2 {
			return nvml.ERROR_INVALID_ARGUMENT
		}
		for i := range request.NumMetrics {
			if metric := &request.Metrics[i]; metric.MetricId == uint32(nvml.GPM_METRIC_ANY_TENSOR_UTIL) {
				metric.NvmlReturn = uint32(nvml.ERROR_NOT_SUPPORTED)
			} else {
				metric.Value = float64(metric.MetricId)
			}
		}
		return nvml.SUCCESS
	}
	devices, err := open(s)
	if err != nil || len(devices) != 1 || devices[0].source.PCI != "0000:db:00.0" || !devices[0].source.NVLink ||
		devices[0].source.GPU != d.UUID {
		t.Fatalf("%v, %+v", err, devices)
	}
	later := basics(values{
		counter.ThrottleReasons: 4,
		counter.SMActivity:      0.02,
		counter.DRAMActivity:    0.1,
		counter.PCIeSent:        20 << 20,
		counter.PCIeReceived:    21 << 20,
		counter.NVLinkReceived:  60 << 20,
		counter.NVLinkSent:      61 << 20,
	})
	for i, want := range []values{basics(values{counter.ThrottleReasons: 4}), later, later} {
		if got := devices[0].read().Values; !maps.Equal(got, want) {
			t.Errorf("reading %d is %v, want %v", i, got, want)
		}
	}
}

func TestAnOldDriverIsAskedOnlyForWhatItHas(t *testing.T) {
	s, d := h100()
	s.LookupSymbolFunc = func(string) error { return errors.New("undefined symbol") }
	var kibibytes uint64
	d.GetFieldValuesFunc = func(fields []nvml.FieldValue) nvml.Return {
		fields[0].ValueType, fields[1].NvmlReturn = uint32(
			nvml.VALUE_TYPE_UNSIGNED_LONG_LONG,
		), uint32(
			nvml.ERROR_UNKNOWN,
		)
		binary.NativeEndian.PutUint64(fields[0].Value[:], kibibytes)
		return nvml.SUCCESS
	}
	devices, _ := open(s)
	for _, kibibytes = range []uint64{9000, 1000} { // neither the first reading nor a reset gives a rate
		if got := devices[0].read().Values; !maps.Equal(got, basics(nil)) {
			t.Errorf("%v", got)
		}
	}
	kibibytes, devices[0].nvlinkAt = 3601000, time.Now().Add(-time.Hour)
	if got := devices[0].read().Values[counter.NVLinkSent]; got > 1024000 || got < 1000000 {
		t.Errorf("NVLink sent %v bytes a second", got)
	}
}

func TestADriverThatDoesNotStartIsCalledNoFurther(t *testing.T) {
	var out bytes.Buffer
	library := &mock.Interface{InitFunc: func() nvml.Return { return nvml.ERROR_LIB_RM_VERSION_MISMATCH }}
	if err := serve(
		t.Context(),
		library,
		&out,
	); err == nil ||
		!strings.Contains(out.String(), `{"fault":"NVML does not start: ERROR_LIB_RM_VERSION_MISMATCH"}`) {
		t.Errorf("%v: %s", err, &out)
	}
}

func TestWithNoDriverAtAll(t *testing.T) {
	var out bytes.Buffer
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if err := serve(
		ctx,
		nvml.New(nvml.WithLibraryPath("libnvidia-ml-absent.so.1")),
		&out,
	); err == nil ||
		!strings.Contains(out.String(), "there is no libnvidia-ml.so.1") {
		t.Errorf("%v: %s", err, &out)
	}
}
