package workerconn

import (
	"encoding/json"
	"fmt"

	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

// Hello is the description of itself that a worker sends on each new connection. Every field is optional.
type Hello struct {
	Engine     string            `json:"engine"`
	Role       string            `json:"role"`
	Replica    string            `json:"replica"`
	Rank       trace.Optional    `json:"rank"`
	WorldSize  trace.Optional    `json:"world_size"`
	Ranks      map[string]int    `json:"ranks"`
	Device     trace.Optional    `json:"device"`
	DeviceType string            `json:"device_type"`
	DeviceName string            `json:"device_name"`
	Versions   map[string]string `json:"versions"`
	// Busy is set while another capture is recording the worker.
	Busy bool `json:"busy"`
	// Probe is nil unless the worker is the CUDA probe.
	Probe *ProbeHello `json:"probe"`
}

// ProbeHello is what the CUDA probe adds to its Hello.
type ProbeHello struct {
	Devices     []Device          `json:"devices"`
	Environment map[string]string `json:"environment"`
	// Driver and Runtime are CUDA's version numbers, such as 12060 for 12.6. NCCL is one such as 22703 for
	// 2.27.3. Each is 0 if that library is not loaded.
	Driver  int `json:"cuda_driver"`
	Runtime int `json:"cuda_runtime"`
	NCCL    int `json:"nccl"`
	// CUPTIMissing says why a capture would find no CUPTI, or is "" if it would. An older probe leaves it nil.
	CUPTIMissing *string `json:"cupti_missing"`
	// HoldsCUPTI is set from a capture's start until CUPTI has been taken out of the process again.
	HoldsCUPTI bool `json:"holds_cupti"`
	// CUPTITaken is set if another tool held CUPTI when the probe last tried to start.
	CUPTITaken bool `json:"cupti_taken"`
}

// Device is one of the GPUs that a probed process can see.
type Device struct {
	Name   string `json:"name"`
	UUID   string `json:"uuid"`
	Active bool   `json:"active"` // The process has a CUDA context on it.
}

// Worker returns the fields that a trace stores.
func (h Hello) Worker() trace.Worker {
	return trace.Worker{
		Engine: h.Engine, Role: h.Role, Replica: h.Replica, Rank: h.Rank, WorldSize: h.WorldSize, Ranks: h.Ranks,
		Device: h.Device, DeviceType: h.DeviceType, DeviceName: h.DeviceName, Versions: h.Versions,
	}
}

// ReadHello reads the first frame of a connection. It fails if the worker speaks another version of the protocol.
func (c *Conn) ReadHello() (Hello, error) {
	payload, err := c.Expect(wire.Hello, AnswerTimeout)
	if err != nil {
		return Hello{}, err
	}
	version, description, err := wire.SplitNumbered(payload)
	if err != nil {
		return Hello{}, fmt.Errorf("its greeting is malformed: %w", err)
	}
	if version != wire.Version {
		return Hello{}, fmt.Errorf("it speaks protocol version %d, and this Kernelight %d; upgrade the older one",
			version, wire.Version)
	}
	var hello Hello
	if err := json.Unmarshal(description, &hello); err != nil {
		return Hello{}, fmt.Errorf("its greeting is malformed: %w", err)
	}
	return hello, nil
}
