package collector

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Profile is a capture that an engine's own profiler is taking.
type Profile struct {
	client   engineClient
	kind     string
	launcher launcher
	workers  []Process // on this machine that may be its own
	usesGPU  bool      // as far as the server and its processes show
	folder   profileFolder
	ours     bool // we chose the folder, and so remove it

	mark      runningMark
	unlock    func()
	stepLimit int         // 0 for none
	steps     stepCounter // of vLLM
	began     time.Time
}

// StartProfile starts the engine's profiler. If it succeeds, Run must be called.
func (e Engine) StartProfile(ctx context.Context, deviceOnly bool) (*Profile, error) {
	kind, err := e.newClient().identify(ctx)
	if err != nil {
		return nil, err
	}
	profile, err := e.startProfile(
		ctx,
		cmp.Or(kind, vllm),
		deviceOnly,
	) // whose way, an empty request, is harmless to any other
	if err != nil && kind == "" {
		err = fmt.Errorf(
			"the server does not say that it is vLLM or SGLang, and any other is recorded without --engine-url. Taking it for vLLM: %w",
			err,
		)
	}
	return profile, err
}

func (e Engine) startProfile(ctx context.Context, kind string, deviceOnly bool) (*Profile, error) {
	p := &Profile{client: e.newClient(), kind: kind, launcher: e.localLauncher()}
	if kind == vllm { // Each of its HTTP processes has a profiler of its own, which only that process can stop.
		p.client = e.newPinnedClient()
	}
	key := e.key(p.launcher)
	p.mark = markFor(key)
	var err error
	p.unlock, err = lockProfiler(ctx, key, p.launcher)
	if err != nil {
		return nil, err
	}
	if err := p.start(ctx, deviceOnly); err != nil {
		p.release()
		return nil, err
	}
	return p, nil
}

func (p *Profile) release() {
	p.client.http.CloseIdleConnections()
	p.unlock()
}

func (p *Profile) start(ctx context.Context, deviceOnly bool) error {
	var err error
	p.workers, err = p.localWorkers(ctx)
	if err != nil {
		return err
	}
	if err := checkProbeHasLetGo(p.workers); err != nil {
		return err
	}
	if p.mark.exists() { // A capture was killed together with its agent, and its profiler may still run.
		_ = p.stop(ctx) // If the engine has restarted since, it refuses.
	}
	prepare := p.prepareSGLang
	if p.kind == vllm {
		prepare = p.prepareVLLM
	}
	body, err := prepare(ctx, deviceOnly)
	if err != nil {
		return err
	}
	p.mark.set()
	// Cancelling could leave the profiler started without our knowing.
	err = p.client.control(context.WithoutCancel(ctx), startTimeout, "start_profile", body)
	p.began = time.Now()
	if err != nil && !p.mayHaveStarted(err) {
		p.mark.take()
		return p.explainRefusal(err)
	}
	if p.hasCUDAWorkers() {
		p.launcher.remember(profilerHasRun, true)
	}
	if err != nil {
		return p.undoStart(ctx, err)
	}
	return nil
}

// hasCUDAWorkers is false unless the engine's own processes are in sight.
func (p *Profile) hasCUDAWorkers() bool {
	return slices.ContainsFunc(p.workers, func(w Process) bool {
		return p.launcher.isAncestorOf(w.pid()) && (w.probe != nil || usesCUDA(w.pid()))
	})
}

// mayHaveStarted reports whether some rank may be recording although the start failed. vLLM answers 500
// when only its HTTP process's profiler fails. SGLang answers 500 when it is taking someone else's
// profile, which is not ours to stop.
func (p *Profile) mayHaveStarted(err error) bool {
	if p.kind == sglang && refusedWith(err, http.StatusInternalServerError) {
		return false
	}
	return !refusedWith(err) || failedInServer(err)
}

func (p *Profile) explainRefusal(err error) error {
	switch {
	case refusedWith(err, http.StatusNotFound) && p.kind == sglang:
		return errors.New("SGLang has no /start_profile at this address; if it is a router's, name one of its workers")
	case refusedWith(err, http.StatusNotFound):
		return fmt.Errorf("the engine has no /start_profile; relaunch vLLM with %s", vllmFlags)
	case refusedWith(err, http.StatusForbidden) && p.kind == sglang:
		return fmt.Errorf(
			"this SGLang lets only an administrator profile it; relaunch it with %s (%w)",
			sglangFlags,
			err,
		)
	case isUnauthorized(err):
		return fmt.Errorf(
			"%w; put the engine's key in KERNELIGHT_API_KEY, and SGLang's --admin-api-key in KERNELIGHT_ADMIN_API_KEY",
			err,
		)
	}
	return fmt.Errorf(
		"the engine would not start its profiler, which may be running already; if nobody else is profiling it, POST to its /stop_profile (%w)",
		err,
	)
}

// undoStart stops the ranks that a failed start has left recording, and waits for their export.
func (p *Profile) undoStart(ctx context.Context, startErr error) error {
	// The client waits a minute for the agent's first word, and the start may have used most of that.
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	outcome := "it was stopped again, in case some ranks had started"
	if err := p.stop(ctx); failedInServer(err) {
		_, _ = p.folder.waitForFiles(ctx, 1, patience) // There are none if no rank had started.
	} else if err != nil {
		outcome = fmt.Sprintf("it may be running, so POST to its /stop_profile (%v)", err)
	}
	if p.kind == vllm && p.launcher.setting("--profiler-config", "ignore_frontend") != "true" {
		outcome += ". Launch vLLM with --profiler-config.ignore_frontend=true, so that its HTTP process cannot fail the start"
	}
	return fmt.Errorf("the engine's profiler did not start cleanly (%w); %s", startErr, outcome)
}

// prepareVLLM finds the folder to watch. vLLM takes its settings at launch, so the request has no body.
func (p *Profile) prepareVLLM(ctx context.Context, _ bool) ([]byte, error) {
	folder := p.client.ProfileFolder
	if launched := p.launcher.profileFolder(); folder == "" && launched != "" {
		folder = seenBy(p.launcher.pid, launched)
	}
	if folder == "" {
		return nil, fmt.Errorf(
			"found no profile folder for the engine on this machine; if it has one, name it with --profile-dir, "+
				"and if not, relaunch vLLM with %s",
			vllmFlags,
		)
	}
	p.folder = watchFolder(folder)
	p.stepLimit = p.client.stepLimit(p.launcher.recordsStacks())
	p.steps = newStepCounter(ctx, p.client)
	return nil, nil
}

// prepareSGLang chooses a folder of its own, which keeps this profile apart from any other, and returns the request's body.
func (p *Profile) prepareSGLang(ctx context.Context, deviceOnly bool) ([]byte, error) {
	if slices.Contains(
		[]string{"1", "true", "yes", "y"},
		strings.ToLower(variable(p.launcher.pid, "SGLANG_PROFILE_V2")),
	) {
		return nil, errors.New(
			"SGLang runs with SGLANG_PROFILE_V2, and its scheduler would raise an exception at our request; relaunch it without that",
		)
	}
	device := gjson.GetBytes(p.client.serverInfo(ctx), "device").Str
	p.usesGPU = device != "" && device != "cpu"
	if deviceOnly && cmp.Or(device, p.launcher.flag("--device")) == "cpu" {
		return nil, errors.New("the engine runs on the CPU, so --level device would record nothing")
	}
	folder := cmp.Or(p.client.ProfileFolder, "/tmp") + "/kernelight-" + strings.ToLower(rand.Text())
	watched := folder
	if p.client.ProfileFolder == "" {
		watched = seenBy(p.launcher.pid, folder)
	}
	p.folder, p.ours = watchFolder(watched), true
	request := map[string]any{"output_dir": folder, "activities": []string{"CPU", "GPU"}, "with_stack": false}
	if deviceOnly {
		request["activities"] = []string{"GPU"}
	}
	p.stepLimit = p.client.stepLimit(false)
	if p.stepLimit > 0 {
		request["num_steps"] = p.stepLimit
	}
	return json.Marshal(request)
}

// Run stops the profiler when the window closes or a limit is reached, whatever else has happened.
// It calls ended at that moment. Unless ctx has ended, it then passes each rank's file to the sink.
func (p *Profile) Run(ctx, window context.Context, sink Sink, ended func()) error {
	defer p.release()
	stoppedItself := p.awaitEnd(window)
	sink.SetStatus("Waiting for the engine to export its profile")
	ended()
	export := export{Profile: p, sink: sink, recorded: time.Since(p.began), exportBegan: time.Now()}
	if stoppedItself { // When the export began is then not known.
		export.exportBegan = p.began
	}
	// SGLang logs a traceback at a stop that it does not need. Its data-parallel replicas each count their own steps.
	if !stoppedItself || p.folder.hasFileNamed("-DP-") {
		export.stopErr = p.stop(ctx)
	}
	if err := export.collect(ctx); err != nil {
		_ = p.stop(ctx) // This sends nothing if a stop has reached the engine already.
		return err
	}
	p.mark.take()
	return nil
}

// awaitEnd returns when the profile must end, and reports whether SGLang has begun to export it unasked.
func (p *Profile) awaitEnd(window context.Context) (stoppedItself bool) {
	if limit := p.client.TimeLimit(); limit > 0 {
		var cancel context.CancelFunc
		window, cancel = context.WithTimeout(window, limit)
		defer cancel()
	}
	if p.kind == vllm {
		p.steps.wait(window, p.stepLimit)
		return false
	}
	for window.Err() == nil {
		select {
		case <-window.Done():
		case <-time.After(pollInterval):
		}
		if p.stepLimit > 0 && len(p.folder.changed()) > 0 {
			return true
		}
	}
	return false
}

// StopProfile ends the profile that StartProfile began on this machine, if nobody has yet, and waits for its export.
func (e Engine) StopProfile(ctx context.Context) error {
	p := Profile{client: e.newClient(), mark: markFor(e.key(e.localLauncher()))}
	return p.stop(ctx)
}

func (p *Profile) stop(ctx context.Context) error {
	if !p.mark.take() {
		return nil
	}
	// The request must go out even when nobody is left to wait for the answer.
	call, cancel := withGracePeriod(ctx, 2*time.Second)
	defer cancel()
	err := p.client.control(call, stopTimeout, "stop_profile", nil)
	const retries = 3
	for retry := 0; retry < retries && mayNotHaveArrived(err); retry++ {
		select {
		case <-time.After(time.Duration(retry) * time.Second):
			err = p.client.newClient().control(call, stopTimeout, "stop_profile", nil)
		case <-call.Done():
		}
	}
	if mayNotHaveArrived(err) {
		p.mark.set()
	}
	return err
}

// mayNotHaveArrived reports whether the connection broke, or a proxy could not reach the engine.
func mayNotHaveArrived(err error) bool {
	if refusedWith(err) {
		return refusedWith(err, http.StatusBadGateway, http.StatusServiceUnavailable)
	}
	gaveUpWaiting := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	return err != nil && !gaveUpWaiting
}
