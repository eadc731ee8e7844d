package analyzertest

import (
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// ScriptDeviceStart is when the first kernel of a Script starts. That is long after the host has launched them all,
// so only their correlation ids can join kernels to steps.
const ScriptDeviceStart = 1_000_000_000

// Script builds the events of one worker, whose kernels run one after another. The zero value is ready to use.
type Script struct {
	Events []trace.Event

	hostTime, deviceTime int64
}

// Launch adds a kernel and the call that launched it.
func (s *Script) Launch(kernel string, durationNS int64) {
	id := trace.Some(int64(len(s.Events) + 1))
	s.Events = append(s.Events,
		trace.Event{
			Kind: trace.Launch, Name: "cudaLaunchKernel", Start: s.hostTime, Duration: 1,
			Thread: trace.Some(1), Correlation: id,
		},
		trace.Event{
			Kind: trace.Kernel, Name: kernel, Start: ScriptDeviceStart + s.deviceTime, Duration: durationNS,
			Correlation: id,
		},
	)
	s.hostTime += 10
	s.deviceTime += durationNS
}

// Idle leaves the device idle before the next kernel.
func (s *Script) Idle(durationNS int64) { s.deviceTime += durationNS }

// Step adds a step mark around the launches that inside makes.
func (s *Script) Step(name, phase string, inside func()) {
	start := s.hostTime
	inside()
	s.Events = append(s.Events, trace.Event{
		Kind: trace.Step, Name: name, Start: start, Duration: s.hostTime - start - 1,
		Attributes: `{"phase":"` + phase + `"}`,
	})
}

// Trace returns the events as a trace of rank 0.
func (s *Script) Trace(t *testing.T) *trace.Reader {
	t.Helper()
	return testenv.Trace(t, Ranks(1), s.Events)
}
