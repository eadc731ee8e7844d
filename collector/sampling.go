package collector

import (
	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/collector/internal/sampling/gpu"
)

// Sampling adjusts what is sampled beside a capture's events. Its zero value samples all that can be found.
type Sampling struct {
	// Sysfs is a directory that stands in for /sys.
	Sysfs string `json:"sysfs,omitempty"`
	// MetricsURLs names the engines whose /metrics to read, in place of those found among the workers' processes.
	MetricsURLs []string `json:"metrics_urls,omitempty"`
	// NamedElsewhere says that another agent reads the named engines, so that this one looks for none.
	NamedElsewhere bool `json:"named_elsewhere,omitempty"`
	// OTLP is a host and port at which to receive the engines' OpenTelemetry spans, or "off". With "", it
	// is the endpoint that an engine was launched with, if that is on loopback and is free.
	OTLP string `json:"otlp,omitempty"`
}

// NVMLProgram is the name of the program that reads GPUs' counters. It is installed beside kernelight.
const NVMLProgram = gpu.ProgramName

// HostHasNVIDIA reports whether this machine has a GPU that NVMLProgram might read.
func (s Sampling) HostHasNVIDIA() bool {
	return gpu.HostHasNVIDIA(sampling.Options{Sysfs: s.Sysfs}.SysfsRoot())
}

// StoreNVMLInMemory keeps a copy of NVMLProgram in memory for the life of this process, and returns a path for
// CaptureOptions.NVMLPath.
func StoreNVMLInMemory(program []byte) (string, error) { return gpu.StoreInMemory(program) }
