package attach

import "github.com/kernelight/kernelight/internal/finding"

// The probe sends these warnings, from tracing.c. It also sends clock-step, which package rpc registers.
var (
	_ = finding.Register("capture-spoiled", "capture",
		"Another profiler used CUPTI during the capture, so records are missing or wrongly timed.")
	_ = finding.Register("zero-timestamps", "capture",
		"CUPTI returned records with no timestamps, as it does when GPU memory is short. They were left out.")
	_ = finding.Register("unfinished-records", "capture",
		"Some device operations had not finished when the capture ended, as in a hung collective.")
	_ = finding.Register("unreadable-records", "capture",
		"CUPTI returned records in a layout that the probe does not know. They were left out.")
	_ = finding.Register("graph-launches-unlinked", "capture",
		"A bug in CUPTI before CUDA 13.1 Update 1 keeps a CUDA graph's kernels from being linked to their launch.")
)
