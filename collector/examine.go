package collector

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/collector/internal/accelerator"
	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/internal/stats"
)

// Check is the outcome of one of the checks that `kernelight doctor` makes to see whether a worker can be recorded.
type Check struct {
	Name string `json:"name"`
	// Status is "ok", "failed", "warning" for a fault that still allows a capture, or "skipped" for a check that
	// is not needed or cannot be made.
	Status string `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Failed reports whether the check found something that prevents a capture.
func (c Check) Failed() bool { return c.Status == "failed" }

// passedCheck returns a Check with the status "ok" and a formatted detail. The caller sets its name.
func passedCheck(format string, args ...any) Check {
	return Check{Status: "ok", Detail: fmt.Sprintf(format, args...)}
}

// skippedCheck returns a Check with the status "skipped". The caller sets its name.
func skippedCheck(reason string) Check { return Check{Status: "skipped", Detail: reason} }

// failedCheck returns a Check with the status "failed". The caller sets its name.
func failedCheck(cause, fix string) Check { return Check{Status: "failed", Detail: cause, Fix: fix} }

// The probe needs these CUDA versions, written as cuDriverGetVersion and cudaRuntimeGetVersion give them.
const (
	minDriverVersion  = 12000
	minRuntimeVersion = 12060
)

// examination holds the workers that the checks look at. A check that does not apply returns the zero Check.
type examination struct {
	workers []discovery.Process
	probed  []discovery.Process // those whose probe has answered
	denied  []discovery.Process // those that this user may not record
}

// Examine checks what a capture needs, and stops at the first check that fails.
// It starts no capture, and loads nothing into a worker.
func (s Scope) Examine(ctx context.Context) []Check {
	workers, err := discovery.Scope(s).Discover(ctx)
	if err != nil {
		check := failedCheck(err.Error(), "Leave out the pid to look at every worker.")
		check.Name = "worker"
		return []Check{check}
	}
	if len(workers) == 0 {
		workers = discovery.Scope(s).AcceleratorUsers()
	}
	if len(workers) == 0 {
		return []Check{s.ExplainNoWorkers(ctx)}
	}
	e := examination{workers: workers}
	for _, p := range workers {
		if p.PermissionDenied {
			e.denied = append(e.denied, p)
		} else if p.Probe != nil {
			e.probed = append(e.probed, p)
		}
	}
	steps := []struct {
		name string
		run  func() Check
	}{
		{"worker", e.listWorkers},
		{"probe", e.checkProbe},
		{"driver", e.checkDriver},
		{"CUPTI", e.checkCUPTI},
		{"permissions", e.checkPermissions},
	}
	var checks []Check
	for _, step := range steps {
		check := step.run()
		check.Name = step.name
		if check.Status != "" {
			checks = append(checks, check)
		}
		if check.Failed() {
			break
		}
	}
	return checks
}

// ExplainNoWorkers returns a failed check that explains why Discover found no workers, and says what to try.
func (s Scope) ExplainNoWorkers(ctx context.Context) Check {
	check := failedCheck("no workers found",
		"Launch one with `kernelight run -- COMMAND`, or record through the engine with --engine-url.")
	check.Name = "worker"
	cudaUsers, workersElsewhere := discovery.Scope(s).NearMisses(ctx)
	vendor := accelerator.VendorOfDevices("/dev")
	switch {
	case len(cudaUsers) > 0:
		check.Detail += fmt.Sprintf(", but pid %s uses CUDA", strings.Join(stats.Map(cudaUsers, strconv.Itoa), ", "))
		check.Fix = "Name it, and " + discovery.InjectionAdvice + "."
	case workersElsewhere > 0:
		check.Detail += fmt.Sprintf(" here, but %d in another container or job on the same host", workersElsewhere)
		check.Fix = "Name that one with --container or --slurm-job."
	case vendor.IsUnsupported():
		check.Detail += "; " + vendor.UnsupportedMessage()
		check.Fix = "Record vLLM or SGLang through its own profiler, with --engine-url URL."
	case vendor == "" && s.OwnContainer:
		check.Detail += ", and this container sees no GPU"
	}
	return check
}

// listWorkers returns a passed check that counts the workers, and names the first few.
func (e examination) listWorkers() Check {
	const maxNamed = 4 // More would not fit on a line.
	names := stats.Map(e.workers[:min(len(e.workers), maxNamed)], discovery.Process.String)
	if len(e.workers) > maxNamed {
		names = append(names, "...")
	}
	return passedCheck("%d found: %s", len(e.workers), strings.Join(slices.Compact(names), ", "))
}

// checkProbe checks that each worker has a probe or a recorder that answers. It leaves a lack of rights to
// checkPermissions.
func (e examination) checkProbe() Check {
	for _, p := range e.workers {
		if p.Obstacle == "" || p.PermissionDenied {
			continue
		}
		switch {
		case p.CUPTIHeldByOtherTool:
			cause := strings.TrimSuffix(p.Obstacle, "; use --engine-url "+p.EngineURL)
			return profilerOnlyCheck(p, p.String()+": "+cause, "Restart it to use the probe")
		case p.HasSocket():
			return failedCheck(p.String()+": "+p.Obstacle,
				"If it is stopped, continue it; otherwise restart it with this version's `kernelight run`.")
		}
		return noProbeCheck(p)
	}
	switch {
	case len(e.probed) > 0:
		return passedCheck("loaded in %d worker(s)", len(e.probed))
	case len(e.denied) == len(e.workers):
		return skippedCheck("cannot be seen without permission")
	}
	return passedCheck("not needed: the workers embed the recorder")
}

// profilerAdvice says how to record a worker through its engine's built-in profiler.
func profilerAdvice(p discovery.Process) string {
	advice := "pass --engine-url " + cmp.Or(p.EngineURL, "URL") + " to record through the engine's own profiler"
	if relaunch := p.Launcher.RelaunchAdvice(); relaunch != "" {
		return relaunch + ", and " + advice
	}
	return advice
}

// profilerOnlyCheck returns the check of a worker that the probe cannot record. It is only a warning if the
// engine's profiler can. Otherwise it fails, and gives fixWithoutProfiler as the fix if that is not "".
func profilerOnlyCheck(p discovery.Process, cause, fixWithoutProfiler string) Check {
	check := failedCheck(cause, "Instead, "+profilerAdvice(p)+".")
	if p.EngineURL != "" {
		check.Status = "warning"
	} else if fixWithoutProfiler != "" {
		check.Fix = fixWithoutProfiler + "."
	}
	return check
}

// noProbeCheck returns the check of a worker that has no probe, with the ways in which it could be recorded.
func noProbeCheck(p discovery.Process) Check {
	if vendor := accelerator.VendorOf(p.PID()); vendor.IsUnsupported() {
		return failedCheck(vendor.UnsupportedMessage(), "Instead, "+profilerAdvice(p)+".")
	}
	if accelerator.RunsOnCPU(p.PID()) {
		return profilerOnlyCheck(p, p.String()+": "+accelerator.NoGPUMessage, "")
	}
	fix := "Restart it as `kernelight run -- COMMAND`, or " + profilerAdvice(p) + "."
	if p.Injectable {
		fix += " Or give `attach` its pid, and " + discovery.InjectionAdvice + "."
	}
	return failedCheck(p.String()+" was not launched with `kernelight run`, or has not started CUDA yet", fix)
}

// checkDriver checks that each probed worker has loaded an NVIDIA driver that is new enough.
func (e examination) checkDriver() Check {
	if len(e.probed) == 0 {
		return Check{}
	}
	for _, p := range e.probed {
		version := p.Worker.Versions["cuda_driver"]
		if version == "" {
			return failedCheck(p.String()+" has loaded no NVIDIA driver",
				"Check that nvidia-smi works there; a container needs --gpus.")
		}
		if p.Probe.Driver < minDriverVersion {
			return failedCheck("the driver supports CUDA "+version+", and the probe needs 12",
				"Upgrade the driver, or use --engine-url.")
		}
	}
	return passedCheck("supports CUDA %s", e.probed[0].Worker.Versions["cuda_driver"])
}

// checkCUPTI checks that each probe can find CUPTI, and that its worker's CUDA runtime is new enough.
func (e examination) checkCUPTI() Check {
	if len(e.probed) == 0 {
		return Check{}
	}
	for _, p := range e.probed {
		switch missing := p.Probe.CUPTIMissing; {
		case missing == nil:
			return skippedCheck("the worker's probe is too old to say; `attach` will")
		case *missing != "":
			cause, fix := splitCauseAndFix(*missing, "correct that variable in the worker's environment")
			return failedCheck(p.String()+": "+cause, fix)
		case p.Probe.Runtime > 0 && p.Probe.Runtime < minRuntimeVersion:
			version := p.Worker.Versions["cuda_runtime"]
			return failedCheck(p.String()+" uses CUDA "+version+", and the probe needs 12.6 or later",
				"Use --engine-url.")
		}
	}
	return passedCheck("installed; it is loaded at the first capture")
}

// checkPermissions checks that this user may record every worker, and that no other capture is recording one.
func (e examination) checkPermissions() Check {
	if len(e.denied) > 0 {
		p := e.denied[0]
		cause, fix := splitCauseAndFix(p.Obstacle, "log in as that user, or pass --sudo and leave out --container")
		return failedCheck(fmt.Sprintf("as uid %d, cannot record %s: %s", os.Geteuid(), p, cause), fix)
	}
	for _, p := range e.workers {
		if p.Busy {
			return failedCheck("another capture is recording "+p.String(), "Wait for it to end.")
		}
	}
	return passedCheck("uid %d may record every worker", os.Geteuid())
}

// splitCauseAndFix splits a message of the form "cause; fix", and makes a sentence of the fix.
// It uses defaultFix if the message has none.
func splitCauseAndFix(message, defaultFix string) (cause, fix string) {
	cause, fix, _ = strings.Cut(message, "; ")
	fix = cmp.Or(fix, defaultFix)
	return cause, strings.ToUpper(fix[:1]) + fix[1:] + "."
}
