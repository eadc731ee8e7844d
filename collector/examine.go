package collector

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Check is the outcome of one step on the way to a worker.
type Check struct {
	Name string `json:"name"`
	// Status is "ok", "failed", "warning" for a fault that does not block the
	// way, or "skipped" for a step that is not needed or cannot be seen.
	Status string `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Failed reports whether the way ends at this step.
func (c Check) Failed() bool { return c.Status == "failed" }

func passed(format string, args ...any) Check {
	return Check{Status: "ok", Detail: fmt.Sprintf(format, args...)}
}

func skipped(why string) Check       { return Check{Status: "skipped", Detail: why} }
func failed(cause, fix string) Check { return Check{Status: "failed", Detail: cause, Fix: fix} }

// examination holds the workers that the checks look at.
type examination struct {
	workers   []Process
	probed    []Process
	forbidden []Process
}

// Examine checks what a capture needs, up to the first thing that is missing.
// It starts no capture, and loads nothing into a worker.
func (s Scope) Examine(ctx context.Context) []Check {
	workers, err := s.Discover(ctx)
	if err != nil {
		return []Check{
			{Name: "worker", Status: "failed", Detail: err.Error(), Fix: "Leave out the pid to look at every worker."},
		}
	}
	if len(workers) == 0 {
		workers = s.acceleratorUsers()
		if len(workers) == 0 {
			return []Check{s.NoWorkers(ctx)}
		}
	}
	e := examination{workers: workers}
	for _, p := range workers {
		if p.forbidden {
			e.forbidden = append(e.forbidden, p)
		} else if p.probe != nil {
			e.probed = append(e.probed, p)
		}
	}
	var checks []Check
	for _, step := range []struct {
		name string
		run  func() Check
	}{{"worker", e.worker}, {"probe", e.probe}, {"driver", e.driver}, {"CUPTI", e.cupti}, {"permissions", e.permissions}} {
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

// acceleratorUsers finds programs that are no engine we know, and have no probe.
func (s Scope) acceleratorUsers() (users []Process) {
	for _, pid := range allPIDs() {
		if vendorOfRuntime(pid).name != "" && !s.excludes(pid) {
			users = append(users, unprepared(pid))
		}
	}
	return users
}

// NoWorkers explains why Discover found none.
func (s Scope) NoWorkers(ctx context.Context) Check {
	check := failed(
		"no workers found",
		"Launch one with `kernelight run -- COMMAND`, or record through the engine with --engine-url.",
	)
	check.Name = "worker"
	strangers := 0
	var users []int
	if seen, err := look(ctx); err == nil {
		seen.hangUp()
		users = s.unpreparedCUDAUsers(seen)
		strangers = seen.strangers + len(
			seen.forbidden,
		) + len(
			slices.DeleteFunc(seen.pids(), func(pid int) bool { return !s.excludes(pid) }),
		)
	}
	switch v := vendorOfDevices("/dev"); {
	case len(users) > 0:
		check.Detail += fmt.Sprintf(
			", but pid %s uses CUDA",
			strings.ReplaceAll(strings.Trim(fmt.Sprint(users), "[]"), " ", ", "),
		)
		check.Fix = "Name it, and " + offerInjection + "."
	case strangers > 0:
		check.Detail += fmt.Sprintf(" here, but %d in another container or job on the same host", strangers)
		check.Fix = "Name that one with --container or --slurm-job."
	case v.isForeign():
		check.Detail += "; " + v.cannotProbe()
		check.Fix = "Record vLLM or SGLang through its own profiler, with --engine-url URL."
	case v.name == "" && s.OwnContainer:
		check.Detail += ", and this container sees no GPU"
	}
	return check
}

func (e examination) worker() Check {
	const shown = 4
	var names []string
	for _, p := range e.workers[:min(len(e.workers), shown)] {
		names = append(names, p.String())
	}
	if len(e.workers) > shown {
		names = append(names, "...")
	}
	return passed("%d found: %s", len(e.workers), strings.Join(slices.Compact(names), ", "))
}

func (e examination) probe() Check {
	for _, p := range e.workers {
		switch {
		case p.Obstacle == "" || p.forbidden:
		case p.lockedOut:
			return onlyThroughEngine(
				p,
				p.String()+": "+strings.TrimSuffix(p.Obstacle, "; use --engine-url "+p.EngineURL),
				"Restart it to use the probe",
			)
		case p.socket.name != "":
			return failed(
				p.String()+": "+p.Obstacle,
				"If it is stopped, continue it; otherwise restart it with this version's `kernelight run`.",
			)
		default:
			return whyUnprepared(p)
		}
	}
	switch {
	case len(e.probed) > 0:
		return passed("loaded in %d worker(s)", len(e.probed))
	case len(e.forbidden) == len(e.workers):
		return skipped("cannot be seen without permission")
	}
	return passed("not needed: the workers embed the recorder")
}

// throughEngine says how to record a worker through its engine's own profiler.
func throughEngine(p Process) string {
	advice := "pass --engine-url " + cmp.Or(p.EngineURL, "URL") + " to record through the engine's own profiler"
	if relaunch := p.launcher.relaunchAdvice(); relaunch != "" {
		return relaunch + ", and " + advice
	}
	return advice
}

// onlyThroughEngine is the check of a worker that the probe cannot record. It is a warning if the engine's profiler can.
func onlyThroughEngine(p Process, cause, otherwise string) Check {
	check := failed(cause, "Instead, "+throughEngine(p)+".")
	if p.EngineURL != "" {
		check.Status = "warning"
	} else if otherwise != "" {
		check.Fix = otherwise + "."
	}
	return check
}

func whyUnprepared(p Process) Check {
	if v := vendorOf(p.pid()); v.isForeign() {
		return failed(v.cannotProbe(), "Instead, "+throughEngine(p)+".")
	}
	if runsOnCPU(p.pid()) {
		return onlyThroughEngine(p, p.String()+": "+usesNoGPU, "")
	}
	fix := "Restart it as `kernelight run -- COMMAND`, or " + throughEngine(p) + "."
	if p.injectable {
		fix += " Or give `attach` its pid, and " + offerInjection + "."
	}
	return failed(p.String()+" was not launched with `kernelight run`, or has not started CUDA yet", fix)
}

func (e examination) driver() Check {
	for _, p := range e.probed {
		switch version := p.Worker.Versions["cuda_driver"]; {
		case version == "":
			return failed(
				p.String()+" has loaded no NVIDIA driver",
				"Check that nvidia-smi works there; a container needs --gpus.",
			)
		case p.probe.Driver < 12000:
			return failed(
				"the driver supports CUDA "+version+", and the probe needs 12",
				"Upgrade the driver, or use --engine-url.",
			)
		}
	}
	if len(e.probed) == 0 {
		return Check{}
	}
	return passed("supports CUDA %s", e.probed[0].Worker.Versions["cuda_driver"])
}

func (e examination) cupti() Check {
	for _, p := range e.probed {
		switch missing := p.probe.CUPTIMissing; {
		case missing == nil:
			return skipped("the worker's probe is too old to say; `attach` will")
		case *missing != "":
			cause, fix, _ := strings.Cut(*missing, "; ")
			fix = cmp.Or(fix, "correct that variable in the worker's environment")
			return failed(p.String()+": "+cause, strings.ToUpper(fix[:1])+fix[1:]+".")
		case p.probe.Runtime > 0 && p.probe.Runtime < 12060:
			return failed(
				p.String()+" uses CUDA "+p.Worker.Versions["cuda_runtime"]+", and the probe needs 12.6 or later",
				"Use --engine-url.",
			)
		}
	}
	if len(e.probed) == 0 {
		return Check{}
	}
	return passed("installed; it is loaded at the first capture")
}

func (e examination) permissions() Check {
	if len(e.forbidden) > 0 {
		p := e.forbidden[0]
		cause, fix, _ := strings.Cut(p.Obstacle, "; ")
		fix = cmp.Or(fix, "log in as that user, or pass --sudo and leave out --container")
		return failed(
			fmt.Sprintf("as uid %d, cannot record %s: %s", os.Geteuid(), p, cause),
			strings.ToUpper(fix[:1])+fix[1:]+".",
		)
	}
	if i := slices.IndexFunc(e.workers, func(p Process) bool { return p.Busy }); i >= 0 {
		return failed("another capture is recording "+e.workers[i].String(), "Wait for it to end.")
	}
	return passed("uid %d may record every worker", os.Geteuid())
}
