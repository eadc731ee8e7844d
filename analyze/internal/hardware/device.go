// Package hardware knows what a GPU can do: its peak FLOP/s and memory bandwidth, which make its roofline,
// and the occupancy that a kernel launch can reach on it.
package hardware

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"

	"github.com/kernelight/kernelight/trace"
)

// Capability is a CUDA compute capability as in sm_90: ten times the major version, plus the minor version.
type Capability int

// Device describes the GPU of a worker. Workers on the same model of GPU have equal Devices.
// A zero field is unknown.
type Device struct {
	Name   string
	NVIDIA bool
	// Capability is set only for NVIDIA's devices, because ROCm uses the same numbers for other hardware.
	Capability Capability
	// SMCount is the number of streaming multiprocessors (SMs).
	SMCount int
	Peaks   Peaks
}

var nvidiaName = regexp.MustCompile(`(?i)^(nvidia|tesla|quadro|geforce|grid) `)

// DeviceOf describes a worker's device. If model is not nil, its peaks replace those that the device's name gives.
func DeviceOf(worker trace.Worker, model *Model) Device {
	var properties struct {
		ComputeMajor, ComputeMinor, NumSms int
		TotalGlobalMem                     float64
	}
	_ = json.Unmarshal(worker.Details["device"], &properties) // A live capture has no properties.
	device := Device{Name: worker.DeviceName, SMCount: properties.NumSms}
	fromNVIDIATool := worker.Untimed || worker.Versions["cupti"] != ""
	device.NVIDIA = nvidiaName.MatchString(device.Name) || device.Name == "" && fromNVIDIATool
	if model == nil {
		// Some names leave out the memory size, which tells the variants of a model apart.
		model = FindModel(fmt.Sprintf("%s %.0fGB", device.Name, math.Ceil(properties.TotalGlobalMem/(1<<30))))
	}
	if model != nil {
		device.Peaks = model.Peaks
		isUndescribedGPU := device.Name == "" && properties.ComputeMajor == 0 && worker.DeviceType != "cpu"
		if device.NVIDIA || isUndescribedGPU {
			device.NVIDIA = device.NVIDIA || model.capability != 0
			device.Capability = model.capability
		}
	}
	if device.NVIDIA && properties.ComputeMajor > 0 {
		device.Capability = Capability(10*properties.ComputeMajor + properties.ComputeMinor)
	}
	return device
}
