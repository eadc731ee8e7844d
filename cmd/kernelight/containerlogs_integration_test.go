//go:build integration

package main

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// watchesAContainerThroughItsRestart checks that watch saves the log of a container that fails, and watches the
// container again when it is started.
func (s testLab) watchesAContainerThroughItsRestart() {
	const script = `kernelight serve --port 8000 & until [ -e /tmp/fail ]; do sleep 0.1; done; ` +
		`rm /tmp/fail; echo "$0" >&2; sleep 0.3`
	id := s.mustRun(
		s.Docker("run", "-d", "--name", "fragile", "--network", "none", "-v", s.staticBinary+":/bin/kernelight:ro",
			lab.Image, "sh", "-c", script, outOfMemory),
	)
	w := s.start(
		watchArguments(s.t, "--ssh", "n41", "--container", "fragile", "--cooldown", "1s")...).waitUntilWatching()
	// Other tests follow the logs of their own containers.
	follower := "logs\x00--follow\x00--tail=0\x00--timestamps\x00" + id[:12]
	isFollowed := func() bool { return anyProcessMentions(follower) }
	w.waitForMetric(`engine_kv_cache_usage\{host="n41"`)
	waitUntil(s.t, "its log is followed", isFollowed)
	time.Sleep(time.Second) // Nothing shows when the Docker client has reached its daemon.

	s.mustRun(s.Docker("exec", "fragile", "touch", "/tmp/fail"))
	saved := w.waitForSave("gpu-oom").Trace
	want := filepath.Join(saved, "logs", "n41-fragile.log")
	if got := findingIn(s.t, saved, "gpu-oom").Evidence[0].File; got != want {
		s.t.Errorf("the evidence is in %s, want %s", got, want)
	}
	w.waitForMetric(`place_up\{place="n41"\} 0`)

	s.mustRun(s.Docker("start", "fragile"))
	w.waitForStderr("Watching n41 again")
	w.waitForMetric(`engine_kv_cache_usage\{host="n41"`)
	waitUntil(s.t, "its log is followed again", isFollowed)
	w.interrupt().wantExit(0)
	waitUntil(s.t, "nothing follows its log", func() bool { return !isFollowed() })
}

// readsTheLogOfAStoppedContainer checks diagnose --container, directly and through SSH.
func (s testLab) readsTheLogOfAStoppedContainer() {
	// Docker reads stdout and stderr separately, so the second line waits until the first is in the log.
	const script = `echo loading; read -r _; echo "$0" >&2`
	run := s.Docker("run", "-i", "--name", "crashed", "--network", "none", lab.Image, "sh", "-c", script, outOfMemory)
	input, err := run.StdinPipe()
	testenv.Must(s.t, err)
	container := startCommand(s.t, run)
	waitUntil(s.t, "its first line is in the log", func() bool {
		log, _ := lab.Output(s.Docker("logs", "crashed")) // The container may not exist yet.
		return log == "loading"
	})
	testenv.Must(s.t, input.Close())
	container.wantExit(0)
	for _, hops := range [][]string{nil, {"--ssh", "n41"}} {
		args := append([]string{"diagnose", "--json", "--container", "crashed"}, hops...)
		line := s.start(args...).wantExit(0).wantRootCause("gpu-oom")
		if !strings.HasSuffix(line.File, "crashed") || line.Line != 2 {
			s.t.Errorf("got the cause at %s:%d, want crashed:2", line.File, line.Line)
		}
		if line.StartNS == nil {
			s.t.Error("the line has no time, want the one that Docker adds")
		}
	}
	s.start("diagnose", "--ssh", "n41", "--container", "absent").wantExit(1, "has none of that name")
}
