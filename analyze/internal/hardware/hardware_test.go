package hardware

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/trace"
)

func workerOn(name, properties string) trace.Worker {
	return trace.Worker{DeviceName: name, Details: map[string]json.RawMessage{"device": json.RawMessage(properties)}}
}

func TestADeviceGetsOnlyItsOwnPeaks(t *testing.T) {
	for name, want := range map[string]string{
		"NVIDIA H100 80GB HBM3": "H100-SXM", "NVIDIA H100 PCIe": "H100-PCIe", "NVIDIA H800": "H800-SXM", "NVIDIA H200": "H200-SXM",
		"NVIDIA H20": "H20", "NVIDIA A100-SXM4-80GB": "A100-SXM-80GB", "NVIDIA A100 80GB PCIe": "A100-PCIe-80GB",
		"NVIDIA A100-PCIE-40GB": "A100-40GB", "NVIDIA GB200": "GB200", "NVIDIA B200": "B200", "NVIDIA L4": "L4", "NVIDIA L40S": "L40S",
		"Tesla T4": "T4", "AMD Instinct MI300X VF": "MI300X",
		"NVIDIA H100 NVL": "", "NVIDIA H200 NVL": "", "NVIDIA H800 PCIe": "", "NVIDIA GH200 480GB": "", "NVIDIA H20-3e": "", "NVIDIA L40": "",
		"NVIDIA A10": "", "NVIDIA T400": "", "Tesla V100S-PCIE-32GB": "", "NVIDIA A100-SXM4-80GB MIG 3g.40gb": "", "NVIDIA L40S-24Q": "", "": "",
	} {
		if got := Of(workerOn(name, ""), nil).Peaks.Model; got != want {
			t.Errorf("%q has the peaks of %q, want %q", name, got, want)
		}
	}
	if got := Of(
		workerOn("NVIDIA A100-PG509-200", `{"totalGlobalMem": 42297524224}`),
		nil,
	).Peaks.Model; got != "A100-40GB" {
		t.Errorf("an A100 with 40 GB has the peaks of %q", got)
	}
}

func TestEveryModelHasASourceAndCanBeNamed(t *testing.T) {
	for _, m := range models {
		if _, known := multiprocessors[m.capability]; m.Source == "" || m.Bandwidth == 0 || m.TFLOPS[FP16] == 0 ||
			!known && m.capability != 0 {
			t.Errorf("%s is incomplete", m.Model)
		}
		if found := Find(m.Model); found == nil || found.Model != m.Model {
			t.Errorf("%s finds %v", m.Model, found)
		}
	}
}

func TestOnlyNVIDIADevicesHaveACapability(t *testing.T) {
	const nine = `{"computeMajor": 9, "computeMinor": 0}`
	for want, workers := range map[Capability][]trace.Worker{
		90: {workerOn("NVIDIA H100 NVL", nine), workerOn("NVIDIA H200", "")},
		0:  {workerOn("AMD Instinct MI210", nine), workerOn("", nine), workerOn("NVIDIA RTX 9000", "")},
	} {
		for _, worker := range workers {
			if got := Of(worker, nil).Capability; got != want {
				t.Errorf("%q has capability %d, want %d", worker.DeviceName, got, want)
			}
		}
	}
}

func TestOccupancyNamesItsLimit(t *testing.T) {
	for _, c := range []struct {
		capability Capability
		launch     Launch
		share      float64
		limitedBy  []string
	}{
		{90, Launch{Threads: 256, Registers: 16}, 1, []string{"warps"}},
		{90, Launch{Threads: 32, Registers: 16}, 0.5, []string{"blocks"}},
		{90, Launch{Threads: 96, Registers: 33}, 0.75, []string{"registers"}},                               // 33 take the room of 40, so 12 warps fit on a scheduler
		{80, Launch{Threads: 128, Registers: 32, SharedBytes: 82 << 10}, 0.0625, []string{"shared_memory"}}, // two would fit, but for the driver's share
		{70, Launch{Threads: 128, Registers: 32, SharedBytes: 48 << 10}, 0.125, []string{"shared_memory"}},
		{86, Launch{Threads: 1024, Registers: 64}, 2.0 / 3, []string{"warps", "registers"}},
	} {
		if got := (Device{Capability: c.capability}).Occupancy(
			c.launch,
		); got == nil || got.Theoretical != c.share ||
			!slices.Equal(got.LimitedBy, c.limitedBy) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
	for _, impossible := range []Launch{{}, {Threads: 2048, Registers: 8}, {Threads: 1024, Registers: 255}, {Threads: 32, Registers: 8, SharedBytes: 1 << 20}} {
		if got := (Device{Capability: 90}).Occupancy(impossible); got != nil {
			t.Errorf("%+v: got %+v", impossible, got)
		}
	}
}
