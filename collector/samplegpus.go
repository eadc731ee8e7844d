package collector

import (
	"time"

	"github.com/kernelight/kernelight/collector/internal/gpu"
	"github.com/kernelight/kernelight/trace/counter"
)

// NVMLProgram is the name of the program that reads GPUs' counters, beside kernelight.
const NVMLProgram = "kernelight-nvml"

const nvmlRetryTime = 30 * time.Second

// SeesNVIDIA reports whether this machine has a GPU that NVML might read.
func (s Sampling) SeesNVIDIA() bool {
	_, onTheBus := s.root().GPUs()
	return onTheBus || vendorOfDevices("/dev").name == nvidia
}

// HoldNVML keeps a copy of NVMLProgram in memory, and returns a path for SampleGPUs.
func HoldNVML(program []byte) (string, error) { return gpu.Hold(program) }

// SampleGPUs begins to sample through a copy of NVMLProgram. With "", it notes the lack of one.
func (s *Sampler) SampleGPUs(program string) {
	s.group.Go(func() {
		s.mu.Lock()
		expected := len(s.gpus) > 0
		s.mu.Unlock()
		expected = expected || s.options.SeesNVIDIA()
		if program == "" && expected {
			s.noteMissing(
				"GPU counters need the program %s beside kernelight: `make build` and the release archives have it",
				NVMLProgram,
			)
		}
		for program != "" {
			heard, err := s.followGPUs(program)
			switch {
			case !heard && !expected:
				return
			case err != nil && heard:
				s.noteMissing("GPU counters broke off: %v", err)
			case err != nil:
				s.noteMissing("there are no GPU counters: %v", err)
			case !heard && time.Since(s.began) > time.Second:
				s.noteMissing("there are no GPU counters: NVML had not answered when the capture ended")
			}
			expected = true
			if !s.wait(time.After(nvmlRetryTime)) {
				return
			}
		}
	})
}

func (s *Sampler) followGPUs(program string) (heard bool, err error) {
	gpus := map[string]*samples{}
	err = gpu.Follow(s.ctx, program, func(m gpu.Message) {
		uuid := m.GPU.GPU
		if gpus[uuid] == nil {
			m.GPU.Place = s.root.Card(m.GPU.PCI)
			gpus[uuid] = s.samplesOf(m.GPU)
		}
		if _, known := m.Values[counter.SMClock]; !known {
			s.noteMissing("NVML does not give the clocks of GPU %s", m.GPU.Index)
		}
		s.mu.Lock()
		worker, isUsed := s.gpus[uuid]
		s.mu.Unlock()
		if !isUsed {
			worker = s.host()
		}
		for measure, value := range m.Values {
			gpus[uuid].add(worker, m.TimeNS, measure, value)
		}
	})
	return len(gpus) > 0, err
}
