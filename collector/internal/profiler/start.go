package profiler

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/collector/internal/enginehttp"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/internal/engines"
)

// Start starts the engine's profiler. With deviceOnly, it asks SGLang for GPU activity alone.
// If it succeeds, the caller must call Run.
func Start(ctx context.Context, options Options, deviceOnly bool) (*Profile, error) {
	return startWithTiming(ctx, options, deviceOnly, defaultTiming)
}

// startWithTiming is Start with the given waits.
func startWithTiming(ctx context.Context, options Options, deviceOnly bool, timing timing) (*Profile, error) {
	engine, err := newClient(options).identifyEngine(ctx)
	if err != nil {
		return nil, err
	}
	// An unknown server is treated as vLLM, whose empty request is harmless to any other.
	p := &Profile{client: newClient(options), timing: timing, engine: cmp.Or(engine, engines.VLLM)}
	if p.engine == engines.VLLM {
		// Each of vLLM's HTTP processes has a profiler of its own, which only that process can stop.
		p.client = newSingleConnectionClient(options)
	}
	err = p.lockAndStart(ctx, deviceOnly)
	switch {
	case err == nil:
		return p, nil
	case engine == "":
		return nil, fmt.Errorf("the server does not say that it is vLLM or SGLang, "+
			"and any other is recorded without --engine-url. Taking it for vLLM: %w", err)
	}
	return nil, err
}

// lockAndStart takes the lock on the engine's profiler and starts it. On failure it holds no lock.
func (p *Profile) lockAndStart(ctx context.Context, deviceOnly bool) (err error) {
	p.launcher = p.client.findLauncher()
	key := engineKey(p.client.Options, p.launcher)
	p.runningMarker = newRunningMarker(key)
	p.unlock, err = lockProfiler(ctx, key, p.launcher)
	if err != nil {
		return err
	}
	if err := p.start(ctx, deviceOnly); err != nil {
		p.release()
		return err
	}
	return nil
}

// start posts to /start_profile, once it has checked that profiling will not lock the engine out of CUPTI.
func (p *Profile) start(ctx context.Context, deviceOnly bool) (err error) {
	p.workers, err = p.findLocalWorkers(ctx)
	if err != nil {
		return err
	}
	if err := checkProbeReleasedCUPTI(p.workers); err != nil {
		return err
	}
	if p.runningMarker.exists() { // A capture was killed together with its agent, and its profiler may still run.
		_ = p.stop(ctx) // If the engine has restarted since, it refuses.
	}
	var body []byte
	if p.engine == engines.VLLM {
		err = p.prepareVLLM(ctx)
	} else {
		body, err = p.prepareSGLang(ctx, deviceOnly)
	}
	if err != nil {
		return err
	}
	p.runningMarker.set()
	// Cancelling the request could leave the profiler started without our knowing.
	err = p.client.post(context.WithoutCancel(ctx), startTimeout, "start_profile", body)
	p.began = time.Now()
	if err != nil && !p.mayHaveStarted(err) {
		p.runningMarker.claim()
		return p.explainRefusal(err)
	}
	if p.hasCUDAWorkers() {
		p.launcher.SetMarker(launcher.ProfilerHasRun, true)
	}
	if err != nil {
		return p.undoStart(ctx, err)
	}
	return nil
}

// mayHaveStarted reports whether some rank may be recording although the start failed. vLLM answers 500
// when only its HTTP process's profiler fails. SGLang answers 500 when it is taking someone else's
// profile, which is not ours to stop.
func (p *Profile) mayHaveStarted(err error) bool {
	if p.engine == engines.SGLang && enginehttp.HasStatus(err, http.StatusInternalServerError) {
		return false
	}
	return !isAnswer(err) || isServerError(err)
}

// explainRefusal turns the engine's refusal of /start_profile into an error that names the fix.
func (p *Profile) explainRefusal(err error) error {
	status := enginehttp.Status(err)
	switch {
	case status == http.StatusNotFound && p.engine == engines.SGLang:
		return errors.New("SGLang has no /start_profile at this address; if it is a router's, name one of its workers")
	case status == http.StatusNotFound:
		return fmt.Errorf("the engine has no /start_profile; relaunch vLLM with %s", engines.VLLMProfilerFlags)
	case status == http.StatusForbidden && p.engine == engines.SGLang:
		return fmt.Errorf("this SGLang lets only an administrator profile it; relaunch it with %s (%w)",
			engines.SGLangProfilerFlags, err)
	case isUnauthorized(err):
		return fmt.Errorf("%w; put the engine's key in KERNELIGHT_API_KEY, "+
			"and SGLang's --admin-api-key in KERNELIGHT_ADMIN_API_KEY", err)
	}
	return fmt.Errorf("the engine would not start its profiler, which may be running already; "+
		"if nobody else is profiling it, POST to its /stop_profile (%w)", err)
}

// undoStart stops the ranks that a failed start may have left recording, and waits for their export.
// It returns an error that tells the user of both the failure and the outcome.
func (p *Profile) undoStart(ctx context.Context, startErr error) error {
	ctx, cancel := context.WithTimeout(ctx, p.timing.undoStart)
	defer cancel()
	outcome := "it was stopped again, in case some ranks had started"
	if err := p.stop(ctx); isServerError(err) {
		_, _ = p.directory.waitForFiles(ctx, 1, p.timing.undoStart) // There are none if no rank had started.
	} else if err != nil {
		outcome = fmt.Sprintf("it may be running, so POST to its /stop_profile (%v)", err)
	}
	if p.engine == engines.VLLM && p.launcher.ProfilesFrontend() {
		outcome += ". Launch vLLM with --profiler-config.ignore_frontend=true, " +
			"so that its HTTP process cannot fail the start"
	}
	return fmt.Errorf("the engine's profiler did not start cleanly (%w); %s", startErr, outcome)
}

// prepareVLLM finds the directory to watch, and reads vLLM's step count. vLLM takes its profiler's settings
// at launch, so its start request has no body.
func (p *Profile) prepareVLLM(ctx context.Context) error {
	path := p.client.ProfileDirectory
	if configured := p.launcher.ProfileDirectory(p.launcher.Getenv); path == "" && configured != "" {
		path = proc.ResolvePath(p.launcher.PID, configured)
	}
	if path == "" {
		return fmt.Errorf("found no profile directory for the engine on this machine; "+
			"if it has one, name it with --profile-dir, and if not, relaunch vLLM with %s", engines.VLLMProfilerFlags)
	}
	p.directory = newProfileDirectory(path, p.timing)
	p.stepLimit = p.client.stepLimit(p.launcher.ProfilesStacks(p.launcher.Getenv))
	p.vllmSteps = newStepCounter(ctx, p.client)
	return nil
}

// prepareSGLang returns the body of the start request. It names a new directory, which keeps this profile
// apart from any other.
func (p *Profile) prepareSGLang(ctx context.Context, deviceOnly bool) ([]byte, error) {
	if engines.SGLangUsesProfilerV2(p.launcher.Getenv) {
		return nil, errors.New("SGLang runs with SGLANG_PROFILE_V2, " +
			"and its scheduler would raise an exception at our request; relaunch it without that")
	}
	device := gjson.GetBytes(p.client.sglangServerInfo(ctx), "device").Str
	p.serverReportsGPU = device != "" && device != "cpu"
	if deviceOnly && cmp.Or(device, p.launcher.Flag("--device")) == "cpu" {
		return nil, errors.New("the engine runs on the CPU, so --level device would record nothing")
	}
	enginesPath := cmp.Or(p.client.ProfileDirectory, "/tmp") + "/kernelight-" + strings.ToLower(rand.Text())
	ourPath := enginesPath
	if p.client.ProfileDirectory == "" { // The engine's /tmp may be in a container.
		ourPath = proc.ResolvePath(p.launcher.PID, enginesPath)
	}
	p.directory = newProfileDirectory(ourPath, p.timing)
	p.ownsDirectory = true
	request := map[string]any{"output_dir": enginesPath, "activities": []string{"CPU", "GPU"}, "with_stack": false}
	if deviceOnly {
		request["activities"] = []string{"GPU"}
	}
	p.stepLimit = p.client.stepLimit(false)
	if p.stepLimit > 0 {
		request["num_steps"] = p.stepLimit
	}
	return json.Marshal(request)
}
