package kineto

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// header holds the members around traceEvents, which come on either side of it.
type header struct {
	isKineto      bool // it has a member that other Chrome traces lack
	schemaVersion int64
	baseTime      trace.Optional
	host          string
	versions      map[string]string
	devices       []json.RawMessage
	distributed   struct {
		Backend     string          `json:"backend"`
		Rank        json.RawMessage `json:"rank"`
		WorldSize   json.RawMessage `json:"world_size"`
		NCCLVersion string          `json:"nccl_version"`
		Groups      json.RawMessage `json:"pg_config"`
	}
}

// set passes over a member that it cannot read: the events matter more.
func (h *header) set(key string, value []byte) {
	switch key {
	case "schemaVersion":
		h.schemaVersion, _ = jsonscan.Int(value)
		h.isKineto = true
	case "baseTimeNanoseconds":
		h.baseTime = jsonscan.Optional(value)
	case "host_name":
		h.host = strings.Clone(jsonscan.Text(value))
	case "deviceProperties":
		_ = json.Unmarshal(value, &h.devices)
		h.isKineto = true
	case "distributedInfo":
		_ = json.Unmarshal(value, &h.distributed)
		h.isKineto = true
	case "cupti_version", "cuda_runtime_version", "cuda_driver_version",
		"roctracer_version", "hip_runtime_version", "hip_driver_version", "vllm_version":
		h.setVersion(strings.TrimSuffix(key, "_version"), strings.Clone(jsonscan.Text(value)))
	}
}

func (h *header) setVersion(name, version string) {
	if h.versions == nil {
		h.versions = map[string]string{}
	}
	h.versions[name] = version
}

// worker describes the file's process on one device.
func (h *header) worker(device trace.Optional) trace.Worker {
	if h.distributed.NCCLVersion != "" {
		h.setVersion("nccl", h.distributed.NCCLVersion)
	}
	worker := trace.Worker{
		Format: "kineto-json", Host: h.host, Versions: h.versions, Device: device,
		Rank: jsonscan.Optional(h.distributed.Rank), WorldSize: jsonscan.Optional(h.distributed.WorldSize),
		Details: map[string]json.RawMessage{},
	}
	if groups := h.distributed.Groups; len(groups) > 0 && !bytes.Equal(groups, []byte("null")) {
		worker.Details["process_groups"] = groups
	}
	if device.Known() {
		worker.DeviceType = "gpu"
		if name, properties := h.device(device); properties != nil {
			worker.DeviceName, worker.Details["device"] = name, properties
		}
	} else {
		worker.DeviceType = h.deviceTypeWithoutEvents()
	}
	return worker
}

// deviceTypeWithoutEvents tells a rank that computes on the CPU from one whose GPU was not recorded. A
// process that is no rank may only see the host's GPUs, so its type stays unknown.
func (h *header) deviceTypeWithoutEvents() string {
	switch backend := h.distributed.Backend; {
	case strings.Contains(backend, "ccl") && backend != "ccl": // Plain "ccl" is Intel's, which also serves CPUs.
		return "gpu"
	case backend == "gloo":
		return "cpu"
	case backend != "" && len(h.devices) > 0:
		return "gpu"
	}
	return ""
}

// device finds a device's properties. ROCm numbers devices differently there
// than in events, so any entry will do when all are the same model.
func (h *header) device(id trace.Optional) (name string, properties json.RawMessage) {
	allAlike := true
	for i, raw := range h.devices {
		var entry struct {
			ID   json.RawMessage `json:"id"`
			Name string          `json:"name"`
		}
		if json.Unmarshal(raw, &entry) == nil && jsonscan.Optional(entry.ID) == id {
			return entry.Name, raw
		}
		if i == 0 {
			name, properties = entry.Name, raw
		}
		allAlike = allAlike && entry.Name == name
	}
	if !allAlike {
		return "", nil
	}
	return name, properties
}

// base returns the time that relative timestamps count from, or 0.
func (h *header) base() int64 {
	if base := h.baseTime.Or(0); base > 0 && base < intake.MaxTime-intake.MaxDuration {
		return base
	}
	return 0
}
