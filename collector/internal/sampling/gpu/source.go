// Package gpu is the counter source for NVIDIA GPUs. It takes their readings from the program kernelight-nvml.
// That is a process of its own, because NVML, the driver's management library, can kill or hang its caller.
package gpu

import (
	"time"

	"github.com/kernelight/kernelight/collector/internal/accelerator"
	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/collector/internal/sysfs"
	"github.com/kernelight/kernelight/trace/counter"
)

// ProgramName is the name of the program that reads NVML. It is installed beside kernelight.
const ProgramName = "kernelight-nvml"

const (
	// restartDelay keeps a broken driver from being loaded again and again.
	restartDelay = 30 * time.Second
	// minTimeToAnswer is the shortest capture after which NVML's silence is worth a note.
	minTimeToAnswer = time.Second
)

// Source samples every NVIDIA GPU of the host.
type Source struct{}

// Counters returns the built-in counters of a GPU.
func (Source) Counters() []counter.Definition { return counter.GPUDefinitions }

// Start runs kernelight-nvml, and restarts it if it fails. On a machine with no sign of a GPU it tries only
// once, and leaves no note.
func (Source) Start(session sampling.Session) {
	session.Go(func() {
		expectsGPU := session.HasGPUWorkers() || HostHasNVIDIA(session.Options.SysfsRoot())
		if session.Options.NVMLPath == "" {
			if expectsGPU {
				session.NoteMissing("GPU counters need the program %s beside kernelight: "+
					"`make build` and the release archives have it", ProgramName)
			}
			return
		}
		for {
			gotReadings, err := sampleUntilExit(session)
			switch {
			case !gotReadings && !expectsGPU:
				return
			case err != nil && gotReadings:
				session.NoteMissing("GPU counters broke off: %v", err)
			case err != nil:
				session.NoteMissing("there are no GPU counters: %v", err)
			case !gotReadings && time.Since(session.Began) > minTimeToAnswer:
				session.NoteMissing("there are no GPU counters: NVML had not answered when the capture ended")
			}
			expectsGPU = true
			if !session.Wait(time.After(restartDelay)) {
				return
			}
		}
	})
}

// HostHasNVIDIA reports whether this machine has an NVIDIA GPU on its PCI bus, or that driver's device file.
func HostHasNVIDIA(root sysfs.Root) bool {
	_, onBus := root.GPUs()
	return onBus || accelerator.VendorOfDevices("/dev") == accelerator.NVIDIA
}

// sampleUntilExit runs kernelight-nvml once, and writes its readings until it fails or sampling ends.
func sampleUntilExit(session sampling.Session) (gotReadings bool, err error) {
	writers := map[string]*sampling.Writer{} // by UUID
	err = runProgram(session.Context(), session.Options.NVMLPath, func(m Message) {
		uuid := m.GPU.GPU
		if writers[uuid] == nil {
			m.GPU.Place = session.Options.SysfsRoot().CardPosition(m.GPU.PCI)
			writers[uuid] = session.NewWriter(m.GPU)
		}
		if _, hasClock := m.Values[counter.SMClock]; !hasClock {
			session.NoteMissing("NVML does not give the clocks of GPU %s", m.GPU.Index)
		}
		worker := session.GPUWorker(uuid)
		for measure, value := range m.Values {
			writers[uuid].Add(worker, time.Unix(0, m.TimeNS), measure, value)
		}
	})
	return len(writers) > 0, err
}
