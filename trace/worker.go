package trace

import "encoding/json"

// ClientRole is the role of a load generator, which has requests and no device.
const ClientRole = "client"

// HostRole is the role of a worker that is no process. It holds what belongs to none
// that was recorded, such as the counters of its host's rails.
const HostRole = "host"

// Worker is one process on one device. Its zero fields mean unknown.
type Worker struct {
	// ID is unique in a trace.
	ID int32 `json:"id"`
	// SharesProcessWith is set when one process drives several devices. It is
	// the ID of the worker that holds the process's host events.
	SharesProcessWith Optional `json:"shares_process_with,omitzero"`

	Host    string   `json:"host,omitempty"`
	PID     Optional `json:"pid,omitzero"`
	Engine  string   `json:"engine,omitempty"`
	Role    string   `json:"role,omitempty"` // prefill, decode, ClientRole or HostRole
	Replica string   `json:"replica,omitempty"`
	// Rank is only a label: every replica has a rank 0.
	Rank      Optional `json:"rank,omitzero"`
	WorldSize Optional `json:"world_size,omitzero"`
	// Ranks holds the rank in each kind of parallelism: tp, pp, dp, ep.
	Ranks map[string]int `json:"ranks,omitempty"`

	Device     Optional `json:"device,omitzero"`
	DeviceType string   `json:"device_type,omitempty"` // gpu or cpu
	DeviceName string   `json:"device_name,omitempty"`
	// DeviceUUID identifies a GPU. Its number depends on CUDA_VISIBLE_DEVICES.
	DeviceUUID string `json:"device_uuid,omitempty"`

	// Container is its name, as POD/CONTAINER in Kubernetes, or else its id.
	Container string `json:"container,omitempty"`
	// Clock is set if the worker was on another machine than the trace's writer.
	Clock *Clock `json:"clock,omitempty"`

	Image    string            `json:"image,omitempty"`
	ImageID  string            `json:"image_id,omitempty"` // a tag such as latest can name several
	Versions map[string]string `json:"versions,omitempty"`
	// Arguments is the command line, with secrets masked.
	Arguments []string `json:"arguments,omitempty"`

	// File and Format say where an imported worker came from.
	File   string `json:"file,omitempty"`
	Format string `json:"format,omitempty"`
	// Untimed is set if the source measured kernels one at a time, apart from
	// any run. Their durations are real, and their starts give only their order.
	Untimed bool `json:"untimed,omitempty"`
	// Details keeps what else the source knew, such as the device's limits.
	Details map[string]json.RawMessage `json:"details,omitempty"`

	// CutSteps is set in a range of a longer trace. It gives the steps of which the range holds only a part.
	CutSteps []CutStep `json:"cut_steps,omitempty"`

	// Dropped counts records that were lost before they reached the trace.
	Dropped int64 `json:"dropped"`
}

// CutStep is a step as the whole trace had it, from its first device work to its last.
type CutStep struct {
	StartNS int64  `json:"start_ns"`
	EndNS   int64  `json:"end_ns"`
	Phase   string `json:"phase,omitempty"`
}

// Clock relates a host's clock to the trace's.
type Clock struct {
	// OffsetNS is how far the host's clock was ahead. It has been taken off the host's events.
	OffsetNS int64 `json:"offset_ns"`
	// ErrorNS bounds how far those events may still be from the trace's clock.
	ErrorNS int64 `json:"error_ns"`
	// Before and After were measured around the capture. A lost link leaves no After.
	Before ClockReading  `json:"before"`
	After  *ClockReading `json:"after,omitempty"`
}

// ClockReading is one measurement: the host's clock is OffsetNS ahead, within ErrorNS.
type ClockReading struct {
	OffsetNS int64 `json:"offset_ns"`
	ErrorNS  int64 `json:"error_ns"`
}

// Warning says why a trace may hold less than what happened.
type Warning struct {
	ID      string `json:"id"` // names the kind of loss, for programs
	Message string `json:"message"`
	Advice  string `json:"advice,omitempty"`
}

// The ids of the warnings that leave a trace's totals right.
const (
	// DuplicateInput is for content that was given more than once, and was read once.
	DuplicateInput = "duplicate-input"
	// SkippedInput is for what was left out, or is unusual, without harm to the totals.
	SkippedInput = "skipped-input"
)

// Harmless reports whether the warning leaves the trace's totals right, as a copy that was read once does.
func (w Warning) Harmless() bool { return w.ID == DuplicateInput || w.ID == SkippedInput }
