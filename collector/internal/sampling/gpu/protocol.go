package gpu

import "github.com/kernelight/kernelight/trace/counter"

// Message is one line of JSON that kernelight-nvml writes: one GPU's readings, or a fault.
type Message struct {
	// Fault says why the program cannot go on. It is set only in the last message.
	Fault string `json:"fault,omitempty"`

	GPU    counter.Source              `json:"gpu,omitzero"`
	TimeNS int64                       `json:"time_ns,omitempty"`
	Values map[counter.Measure]float64 `json:"values,omitempty"`
}
