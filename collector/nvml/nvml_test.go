//go:build linux && cgo

package nvml

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxh100"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/server"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace/counter"
)

// returning returns a mock call that succeeds with the value.
func returning(value uint32) func() (uint32, nvml.Return) {
	return func() (uint32, nvml.Return) { return value, nvml.SUCCESS }
}

// mockH100 returns a server and its first GPU. The others cannot be opened. Like a
// driver that lacks a function, the mock panics at a call that it was not given.
func mockH100() (*server.Server, *server.Device) {
	s := dgxh100.New()
	d := s.Devices[0].(*server.Device)
	s.DeviceGetHandleByIndexFunc = func(index int) (nvml.Device, nvml.Return) {
		if index > 0 {
			return nil, nvml.ERROR_GPU_IS_LOST
		}
		return d, nvml.SUCCESS
	}
	d.GetPciInfoFunc = func() (nvml.PciInfo, nvml.Return) {
		return nvml.PciInfo{Bus: 0xDB}, nvml.SUCCESS
	}
	d.GetNvLinkStateFunc = func(link int) (nvml.EnableState, nvml.Return) {
		return nvml.EnableState(min(link, 1)), nvml.SUCCESS
	}
	d.GetUtilizationRatesFunc = func() (nvml.Utilization, nvml.Return) {
		return nvml.Utilization{Gpu: 50}, nvml.SUCCESS
	}
	d.GetMemoryInfoFunc = func() (nvml.Memory, nvml.Return) {
		return nvml.Memory{Total: 80, Used: 8}, nvml.SUCCESS
	}
	d.GetClockInfoFunc = func(clock nvml.ClockType) (uint32, nvml.Return) {
		megahertz := map[nvml.ClockType]uint32{nvml.CLOCK_SM: 1200, nvml.CLOCK_MEM: 2600}
		return megahertz[clock], nvml.SUCCESS
	}
	d.GetMaxClockInfoFunc = func(nvml.ClockType) (uint32, nvml.Return) {
		return 1980, nvml.SUCCESS
	}
	d.GetPowerUsageFunc = returning(400_000)
	d.GetEnforcedPowerLimitFunc = returning(700_000)
	d.GetTemperatureFunc = func(nvml.TemperatureSensors) (uint32, nvml.Return) {
		return 0, nvml.ERROR_NOT_SUPPORTED
	}
	d.GetPcieThroughputFunc = func(way nvml.PcieUtilCounter) (uint32, nvml.Return) {
		return 1 + uint32(way), nvml.SUCCESS
	}
	d.GetFieldValuesFunc = func([]nvml.FieldValue) nvml.Return {
		return nvml.ERROR_NOT_SUPPORTED
	}
	return s, d
}

// baseReadingsWith returns what mockH100 gives without GPM, with more readings added.
func baseReadingsWith(more readings) readings {
	all := readings{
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
	s, d := mockH100()
	var taken []nvml.GpmSample
	d.GetCurrentClocksEventReasonsFunc = func() (uint64, nvml.Return) {
		return nvml.ClocksEventReasonSwPowerCap, nvml.SUCCESS
	}
	d.GpmQueryDeviceSupportFunc = func() (nvml.GpmSupport, nvml.Return) {
		return nvml.GpmSupport{IsSupportedDevice: 1}, nvml.SUCCESS
	}
	d.GpmSampleGetFunc = func(sample nvml.GpmSample) nvml.Return {
		taken = append(taken, sample)
		return nvml.SUCCESS
	}
	s.GpmSampleAllocFunc = func() (nvml.GpmSample, nvml.Return) {
		return new(mock.GpmSample), nvml.SUCCESS
	}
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
	devices, err := openDevices(s)
	testenv.Must(t, err)
	if len(devices) != 1 {
		t.Fatalf("got %d GPUs, want 1", len(devices))
	}
	source := devices[0].source
	got := fmt.Sprint(source.GPU, " at ", source.PCI, " with NVLink ", source.NVLink)
	if want := d.UUID + " at 0000:db:00.0 with NVLink true"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	later := baseReadingsWith(readings{
		counter.ThrottleReasons: 4,
		counter.SMActivity:      0.02,
		counter.DRAMActivity:    0.1,
		counter.PCIeSent:        20 << 20,
		counter.PCIeReceived:    21 << 20,
		counter.NVLinkReceived:  60 << 20,
		counter.NVLinkSent:      61 << 20,
	})
	for i, want := range []readings{baseReadingsWith(readings{counter.ThrottleReasons: 4}), later, later} {
		if got := devices[0].read().Values; !maps.Equal(got, want) {
			t.Errorf("reading %d is %v, want %v", i, got, want)
		}
	}
}

func TestAnOldDriverIsAskedOnlyForWhatItHas(t *testing.T) {
	s, d := mockH100()
	s.LookupSymbolFunc = func(string) error {
		return errors.New("undefined symbol")
	}
	var kibibytes uint64
	d.GetFieldValuesFunc = func(fields []nvml.FieldValue) nvml.Return {
		fields[0].ValueType = uint32(nvml.VALUE_TYPE_UNSIGNED_LONG_LONG)
		fields[1].NvmlReturn = uint32(nvml.ERROR_UNKNOWN)
		binary.NativeEndian.PutUint64(fields[0].Value[:], kibibytes)
		return nvml.SUCCESS
	}
	devices, _ := openDevices(s)
	for _, kibibytes = range []uint64{9000, 1000} { // Neither the first reading nor a reset gives a rate.
		if got := devices[0].read().Values; !maps.Equal(got, baseReadingsWith(nil)) {
			t.Errorf("got %v, want %v", got, baseReadingsWith(nil))
		}
	}
	kibibytes = 3601000
	devices[0].nvlinkReadAt = time.Now().Add(-time.Hour)
	if got := devices[0].read().Values[counter.NVLinkSent]; got > 1024000 || got < 1000000 {
		t.Errorf("NVLink sent %v bytes a second, want just under 1024000", got)
	}
}

// wantFault checks that serve fails with the library, and writes the text.
func wantFault(t *testing.T, library nvml.Interface, text string) {
	t.Helper()
	var out bytes.Buffer
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if serve(ctx, library, &out) == nil {
		t.Error("got no error")
	}
	if !strings.Contains(out.String(), text) {
		t.Errorf("got %s, want %s", &out, text)
	}
}

func TestADriverThatDoesNotStartIsCalledNoFurther(t *testing.T) {
	library := &mock.Interface{InitFunc: func() nvml.Return { return nvml.ERROR_LIB_RM_VERSION_MISMATCH }}
	wantFault(t, library, `{"fault":"NVML does not start: ERROR_LIB_RM_VERSION_MISMATCH"}`)
}

func TestAMissingDriverIsNamed(t *testing.T) {
	wantFault(t, nvml.New(nvml.WithLibraryPath("libnvidia-ml-absent.so.1")), "there is no libnvidia-ml.so.1")
}
