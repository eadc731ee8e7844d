package kineto

import (
	"encoding/json"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// header holds the file's members other than traceEvents. They may come before or after the events.
type header struct {
	isKineto         bool // The file has a member that other Chrome traces lack.
	schemaVersion    int64
	declaredBaseTime trace.Optional
	host             string
	versions         map[string]string
	deviceProperties []json.RawMessage
	distributed      struct {
		Backend     string          `json:"backend"`
		Rank        json.RawMessage `json:"rank"`
		WorldSize   json.RawMessage `json:"world_size"`
		NCCLVersion string          `json:"nccl_version"`
		Groups      json.RawMessage `json:"pg_config"`
	}
}

// readMember stores one member of the file. It ignores one that it cannot parse, because the events matter more.
func (h *header) readMember(key string, value []byte) {
	switch key {
	case "schemaVersion":
		h.schemaVersion, _ = jsonscan.Int(value)
		h.isKineto = true
	case "baseTimeNanoseconds":
		h.declaredBaseTime = jsonscan.OptionalInt(value)
	case "host_name":
		h.host = strings.Clone(jsonscan.Text(value))
	case "deviceProperties":
		_ = json.Unmarshal(value, &h.deviceProperties)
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

// newWorker returns what the header says of the file's process on one device. The device is unknown if the file has
// no device events.
func (h *header) newWorker(device trace.Optional) trace.Worker {
	if h.distributed.NCCLVersion != "" {
		h.setVersion("nccl", h.distributed.NCCLVersion)
	}
	worker := trace.Worker{
		Format:    "kineto-json",
		Host:      h.host,
		Versions:  h.versions,
		Device:    device,
		Rank:      jsonscan.OptionalInt(h.distributed.Rank),
		WorldSize: jsonscan.OptionalInt(h.distributed.WorldSize),
		Details:   map[string]json.RawMessage{},
	}
	if groups := h.distributed.Groups; len(groups) > 0 && string(groups) != "null" {
		worker.Details["process_groups"] = groups
	}
	if !device.Known() {
		worker.DeviceType = h.deviceTypeFromBackend()
		return worker
	}
	worker.DeviceType = "gpu"
	if name, properties := h.findDevice(device); properties != nil {
		worker.DeviceName = name
		worker.Details["device"] = properties
	}
	return worker
}

// deviceTypeFromBackend tells a rank that computes on the CPU from one whose GPU was not recorded. It returns ""
// for a process that is not a rank, because such a process may see the host's GPUs without using them.
func (h *header) deviceTypeFromBackend() string {
	backend := h.distributed.Backend
	switch {
	case strings.Contains(backend, "ccl") && backend != "ccl": // Plain "ccl" is Intel's, which also serves CPUs.
		return "gpu"
	case backend == "gloo":
		return "cpu"
	case backend != "" && len(h.deviceProperties) > 0:
		return "gpu"
	}
	return ""
}

// findDevice returns a device's name and its entry in deviceProperties, or nil. ROCm numbers the devices differently
// there than in events, so if no id matches and all entries are of one model, the first is returned.
func (h *header) findDevice(id trace.Optional) (name string, properties json.RawMessage) {
	allOneModel := true
	for i, raw := range h.deviceProperties {
		var entry struct {
			ID   json.RawMessage `json:"id"`
			Name string          `json:"name"`
		}
		if json.Unmarshal(raw, &entry) == nil && jsonscan.OptionalInt(entry.ID) == id {
			return entry.Name, raw
		}
		if i == 0 {
			name, properties = entry.Name, raw
		}
		allOneModel = allOneModel && entry.Name == name
	}
	if !allOneModel {
		return "", nil
	}
	return name, properties
}

// baseTime returns the time that relative timestamps count from, or 0 if the file has not given a usable one.
func (h *header) baseTime() int64 {
	if base := h.declaredBaseTime.Or(0); base > 0 && base < importkit.MaxTime-importkit.MaxDuration {
		return base
	}
	return 0
}
