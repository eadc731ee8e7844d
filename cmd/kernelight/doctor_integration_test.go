//go:build integration

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/mockengine"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// This test is not parallel, because it moves a library of a stand-in build that other tests share.
func TestDoctorLooksIntoAWorkerWithoutTouchingIt(t *testing.T) {
	build := standinBuild(t, 0, "address,undefined")
	wantDoctor := func(worker gpuWorker, status int, phrases ...string) {
		t.Helper()
		wantPhrases(t, "doctor's output", start(t, "doctor", worker.pid()).wantExit(status).stdout.String(), phrases...)
		mapped, err := os.ReadFile("/proc/" + worker.pid() + "/maps")
		testenv.Must(t, err)
		if strings.Contains(string(mapped), "libcupti") {
			t.Error("doctor made the worker load CUPTI")
		}
	}
	worker := startProbedWorker(t, build)
	wantDoctor(worker, 0, "ok       driver       supports CUDA 13.1", "ok       CUPTI", "Ready")
	wantDoctor(startProbedWorker(t, build, "KERNELIGHT_CUPTI=/nowhere"),
		1, "FAILED   CUPTI", "KERNELIGHT_CUPTI: /nowhere")

	original := build.Cupti()
	moved := filepath.Join(t.TempDir(), filepath.Base(original))
	testenv.Must(t, os.Rename(original, moved))
	t.Cleanup(func() { testenv.Must(t, os.Rename(moved, original)) })
	wantDoctor(worker, 1, "FAILED   CUPTI", "Run `pip install 'nvidia-cuda-cupti-cu12==12.*'`")
	wantDoctor(startProbedWorker(t, build, "LD_LIBRARY_PATH=/nowhere::"+filepath.Dir(moved)), 0, "ok       CUPTI")

	command := exec.Command(build.Worker())
	command.Args[0] = "sglang::scheduler_TP0"
	withoutProbe := startGPUWorker(t, command)
	withoutProbe.do("init")
	wantDoctor(withoutProbe, 1, "FAILED   probe", "kernelight run -- COMMAND", "--engine-url")
}

// testOtherVendorsCards gives containers the device files of other vendors, and wants no advice that is for NVIDIA.
func testOtherVendorsCards(t *testing.T, s testLab) {
	// This runs two processes that have only the names and arguments of an SGLang server.
	const fakeSGLang = `exec -a sglang bash -c '(exec -a sglang::scheduler_TP0 /usr/bin/cat); :' x --port 30001`
	const advice = "--engine-url http://127.0.0.1:30001"
	tools := []string{"-v", "/usr/bin/bash:/bin/bash:ro", "-v", "/usr/bin/cat:/usr/bin/cat:ro"}
	for vendor, device := range map[string]string{"MetaX": "mxcd", "Ascend": "davinci_manager", "AMD": "kfd"} {
		s.startContainer(vendor, slices.Concat([]string{"-v", "/dev/null:/dev/" + device}, tools, lab.WithLibraries)...)
		output := s.wantDoctorFailure("worker", []string{vendor + "'s", "--engine-url"}, "--container", vendor)

		server := s.Docker("exec", "-i", vendor, "bash", "-c", fakeSGLang)
		_, err := server.StdinPipe()
		testenv.Must(t, err)
		startCommand(t, server)
		waitUntil(t, "the worker runs", func() bool { return len(s.listWorkers("--container", vendor)) == 1 })
		output += s.wantDoctorFailure("probe", []string{vendor + "'s", advice}, "--container", vendor)
		client, _ := s.startAttach("--container", vendor)
		output += client.wantExit(1, advice).stderr.String()
		output += s.start("doctor", "--container", vendor).wantExit(1).stdout.String()
		for _, unwanted := range []string{"cupti", "kernelight run"} {
			if strings.Contains(strings.ToLower(output), unwanted) {
				t.Errorf("%s: got this output, want no word of %q:\n%s", vendor, unwanted, output)
			}
		}
	}
}

func TestAnEnginesProfilerIsDrivenThroughSSH(t *testing.T) {
	t.Parallel()
	s := newTestLab(t)
	s.startHost("n41", lab.HostOptions{SharesPIDs: true})
	sources, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "traces/dlrm-8rank"), "*.gz"))
	const key = `"a-key-sent-over-ssh`
	engine := mockengine.Start(t, mockengine.Config{Engine: "sglang", Profiles: sources[:1], APIKey: key})
	attach := func() (*process, string) {
		variables := []string{"KERNELIGHT_API_KEY=" + key}
		client, path := s.attachWithVariables(variables, "--ssh", "n41", "--engine-url", engine.URL)
		client.waitForStderr("Recording")
		return client, path
	}
	client, path := attach()
	if anyProcessMentions(key) {
		t.Error("the key is in a command line")
	}
	client.interrupt().wantExit(0)
	report := analyzeCompleteness(t, path)
	if got, want := report.DeviceNS, analyzeCompleteness(t, sources[0]).DeviceNS; got != want {
		t.Errorf("got %v ns of device time, want the profile's %v", got, want)
	}
	if got := *report.Ranks[0].Host; got != "n41" {
		t.Errorf("got the host %q, want n41", got)
	}
	engine.WantState(mockengine.State{Starts: 1, Stops: 1})

	client, _ = attach()
	testenv.Must(t, client.Process.Kill())
	waitUntil(t, "the remote agent stops the profiler", func() bool {
		return engine.State() == mockengine.State{Starts: 2, Stops: 2}
	})
}
