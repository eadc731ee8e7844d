package collector

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// probeHello is what the CUDA probe adds to its greeting.
type probeHello struct {
	Devices     []device          `json:"devices"`
	Environment map[string]string `json:"environment"`
	Driver      int               `json:"cuda_driver"`
	Runtime     int               `json:"cuda_runtime"`
	NCCL        int               `json:"nccl"`
	// CUPTIMissing says why a capture would find no CUPTI. An older probe does not look.
	CUPTIMissing *string `json:"cupti_missing"`
	// HoldsCUPTI is set from a capture's start until CUPTI has been taken out of the process again.
	HoldsCUPTI bool `json:"holds_cupti"`
	// CUPTITaken is set if another tool held CUPTI when the probe last tried.
	CUPTITaken bool `json:"cupti_taken"`

	recording bool
}

type device struct {
	Name   string `json:"name"`
	UUID   string `json:"uuid"`
	Active bool   `json:"active"` // the process has a context on it
}

func (h *probeHello) describe(p *Process) {
	p.probe = h
	// With several, only the records can say which it works on.
	active := func(d device) bool { return d.Active }
	if first := slices.IndexFunc(h.Devices, active); first >= 0 && !slices.ContainsFunc(h.Devices[first+1:], active) {
		p.Worker = p.onDevice(p.Worker, int64(first))
	}
	for name, version := range map[string]int{"cuda_driver": h.Driver, "cuda_runtime": h.Runtime} {
		if version > 0 {
			setVersion(&p.Worker, name, fmt.Sprintf("%d.%d", version/1000, version%1000/10))
		}
	}
	if h.NCCL > 0 {
		setVersion(&p.Worker, "nccl", fmt.Sprintf("%d.%d.%d", h.NCCL/10000, h.NCCL/100%100, h.NCCL%100))
	}
}

func (p *Process) onDevice(w trace.Worker, number int64) trace.Worker {
	w.Device = trace.Some(number)
	if p.Via == "probe" {
		w.DeviceType, w.DeviceName, w.DeviceUUID = "gpu", "", ""
	}
	if p.probe != nil && number >= 0 && number < int64(len(p.probe.Devices)) {
		w.DeviceName, w.DeviceUUID = p.probe.Devices[number].Name, p.probe.Devices[number].UUID
	}
	return w
}

// interpreter does for the probe's events what is kept out of the worker: it
// demangles, finds collectives and steps, and tidies the names of calls.
type interpreter struct {
	classifier *kernelclass.Classifier
	known      map[rawName]*trace.Event
}

type rawName struct {
	kind trace.Kind
	id   uint32
}

func newInterpreter() *interpreter {
	return &interpreter{classifier: kernelclass.NewClassifier(), known: map[rawName]*trace.Event{}}
}

// CUPTI adds to a call's name the release that introduced it, and its kind of default stream.
var callSuffix = regexp.MustCompile(`(_ptsz|_ptds|_v\d+)+$`)

func (in *interpreter) interpret(e *trace.Event, nameID uint32) {
	const maxRemembered = 1 << 16
	meaning := in.known[rawName{e.Kind, nameID}]
	if meaning == nil {
		if len(in.known) == maxRemembered {
			clear(in.known)
		}
		meaning = in.meaningOf(trace.Event{Kind: e.Kind, Name: e.Name})
		in.known[rawName{e.Kind, nameID}] = meaning
	}
	e.Kind, e.Name = meaning.Kind, meaning.Name
	if e.Kind == trace.Step {
		e.Attributes, e.Sequence = meaning.Attributes, meaning.Sequence
	}
}

func (in *interpreter) meaningOf(e trace.Event) *trace.Event {
	switch e.Kind {
	case trace.Kernel:
		e.Name = kernelclass.Demangle(e.Name)
		if in.classifier.IsCollective(e.Name) {
			e.Kind = trace.Collective
		}
	case trace.Launch:
		e.Name = callSuffix.ReplaceAllString(e.Name, "")
	case trace.Annotation:
		e.MarkIfStep()
	}
	return &e
}
