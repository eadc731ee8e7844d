package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestDoctorLooksIntoAWorkerWithoutTouchingIt(t *testing.T) {
	build := standins(t, 0, "address,undefined")
	examine := func(w gpuWorker, status int, phrases ...string) {
		t.Helper()
		text := start(t, "doctor", w.pid()).exits(status).stdout.String()
		for _, phrase := range phrases {
			if !strings.Contains(text, phrase) {
				t.Errorf("doctor lacks %q:\n%s", phrase, text)
			}
		}
		if mapped, _ := os.ReadFile("/proc/" + w.pid() + "/maps"); strings.Contains(string(mapped), "libcupti") {
			t.Error("doctor loaded CUPTI")
		}
	}
	w := prepared(t, build)
	examine(w, 0, "ok       driver       supports CUDA 13.1", "ok       CUPTI", "Ready")
	examine(prepared(t, build, "KERNELIGHT_CUPTI=/nowhere"), 1, "FAILED   CUPTI", "KERNELIGHT_CUPTI: /nowhere")

	elsewhere := filepath.Join(t.TempDir(), filepath.Base(build.Cupti()))
	home := build.Cupti()
	testenv.Must(t, os.Rename(home, elsewhere))
	t.Cleanup(func() { testenv.Must(t, os.Rename(elsewhere, home)) })
	examine(w, 1, "FAILED   CUPTI", "Run `pip install 'nvidia-cuda-cupti-cu12==12.*'`")
	examine(prepared(t, build, "LD_LIBRARY_PATH=/nowhere::"+filepath.Dir(elsewhere)), 0, "ok       CUPTI")

	titled := exec.Command(build.Worker())
	titled.Args[0] = "sglang::scheduler_TP0"
	bare := startGPUWorker(t, titled)
	bare.do("init")
	examine(bare, 1, "FAILED   probe", "kernelight run -- COMMAND", "--engine-url")
}

func TestOtherVendorsCardsLeadToTheEnginesProfiler(t *testing.T) {
	s := newSite(t)
	testenv.Must(t, s.StartDocker())
	for vendor, device := range map[string]string{"MetaX": "mxcd", "Ascend": "davinci_manager", "AMD": "kfd"} {
		s.container(
			vendor,
			append(
				[]string{
					"-v",
					"/dev/null:/dev/" + device,
					"-v",
					"/usr/bin/bash:/bin/bash:ro",
					"-v",
					"/usr/bin/cat:/usr/bin/cat:ro",
				},
				lab.WithLibraries...)...)
		said := s.stopsAt("worker", []string{vendor + "'s", "--engine-url"}, "--container", vendor)

		launcher := s.Docker(
			"exec",
			"-i",
			vendor,
			"bash",
			"-c",
			`exec -a sglang bash -c '(exec -a sglang::scheduler_TP0 /usr/bin/cat); :' x --port 30001`,
		)
		_, err := launcher.StdinPipe()
		testenv.Must(t, err)
		startCommand(t, launcher)
		eventually(t, "the worker runs", func() bool { return len(s.ps("--container", vendor)) == 1 })
		said += s.stopsAt(
			"probe",
			[]string{vendor + "'s", "--engine-url http://127.0.0.1:30001"},
			"--container",
			vendor,
		)
		client, _ := s.attach("--container", vendor)
		said += client.exits(
			1,
			"--engine-url http://127.0.0.1:30001",
		).stderr.String() + s.start(
			"doctor",
			"--container",
			vendor,
		).exits(
			1,
		).stdout.String()
		if strings.Contains(strings.ToLower(said), "cupti") || strings.Contains(said, "kernelight run") {
			t.Error(said)
		}
	}
}

func TestAnEnginesProfilerIsDrivenThroughSSH(t *testing.T) {
	s := newSite(t)
	s.host("n41", lab.HostOptions{SharesPIDs: true})
	sources, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "traces/dlrm-8rank"), "*.gz"))
	m := (&mockEngine{t: t, kind: "sglang", sources: sources[:1], key: `"hunter2`}).serve()
	t.Setenv("KERNELIGHT_API_KEY", m.key)
	client, path := s.attach("--ssh", "n41", "--engine-url", m.url)
	client.waitFor("Recording")
	if anyProcessMentions(m.key) {
		t.Error("the key is in a command line")
	}
	client.interrupt().exits(0)
	if got, want := reportOf(
		t,
		path,
	), reportOf(
		t,
		sources[0],
	); got.DeviceNS != want.DeviceNS || *got.Ranks[0].Host != "n41" ||
		m.state() != "1 1 false" {
		t.Errorf("got %+v, want %+v; the engine: %s", got, want, m.state())
	}

	client, _ = s.attach("--ssh", "n41", "--engine-url", m.url)
	client.waitFor("Recording")
	testenv.Must(t, client.Process.Kill())
	eventually(t, "the far side stops the profiler", func() bool { return m.state() == "2 2 false" })
}
